//! Sorts Storm's settings into keys of the topology, keys of its components, and free `config`.

use serde_json::Value;

use super::text::{Keys, has_null, plain};

/// Settings with these prefixes are Storm's own.
const STORM_PREFIXES: [&str; 6] = ["topology.", "storm.", "nimbus.", "supervisor.", "worker.", "drpc."];

#[derive(Default)]
pub struct Sorted {
    pub topology: Keys,
    pub component: Keys,
    pub config: Keys,
}

/// `owner` is the component whose settings they are, if they are not the topology's.
pub fn sort(settings: Keys, owner: Option<&str>, notes: &mut Vec<String>) -> Sorted {
    let mut sorted = Sorted::default();
    let whose = owner.map(|name| format!(" of `{name}`")).unwrap_or_default();
    for (name, value) in settings {
        let is_storms = STORM_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let (seconds, is_zero) = (Value::from(plain(&value) + "s"), value == 0);
        let (keys, key, value) = match (name.as_str(), owner) {
            _ if value.is_null() && is_storms => continue,
            _ if has_null(&value) => {
                notes.push(format!("the setting `{name}`{whose}: a topology file cannot hold null"));
                continue;
            }
            ("topology.max.spout.pending" | "topology.tick.tuple.freq.secs", _) if is_zero => continue,
            ("topology.tick.tuple.freq.secs", _) => (&mut sorted.component, "tick", seconds),
            ("topology.subprocess.timeout.secs", _) => (&mut sorted.component, "timeout", seconds),
            ("topology.environment", _) => (&mut sorted.component, "env", value),
            ("topology.workers", None) => (&mut sorted.topology, "workers", value),
            ("topology.debug", None) => (&mut sorted.topology, "debug", value),
            ("topology.max.spout.pending", None) => (&mut sorted.topology, "max_spout_pending", value),
            ("topology.message.timeout.secs", None) => (&mut sorted.topology, "message_timeout", seconds),
            ("topology.acker.executors", None) if is_zero => {
                (&mut sorted.topology, "guarantee", "at-most-once".into())
            }
            // Each spout task has its own acker.
            ("topology.acker.executors" | "topology.name", None) => continue,
            _ => {
                if is_storms {
                    notes.push(format!(
                        "the setting `{name}`{whose} has no effect; components still see it in `conf`"
                    ));
                }
                (&mut sorted.config, name.as_str(), value)
            }
        };
        keys.insert(key.to_owned(), value);
    }
    sorted
}
