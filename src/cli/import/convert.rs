//! Turns a Flux definition into the text of a topology file. It has no I/O.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Source;
use super::flux::{Component, Method, Stream};
use super::settings;
use super::text::{self, Keys, plain};
use crate::component::{DEFAULT_STREAM, ERRORS_STREAM, Role};
use crate::topology::tidy_name;

pub const NOTES_HEADING: &str = "Not carried over, or not as it was:";
/// What streamparse writes into Flux for a bolt without fields.
const NO_FIELDS: &str = "NONE_BUT_FLUX_WANTS_SOMETHING_HERE";

struct Converter<'a> {
    streams: &'a [Stream],
    /// The keys that every shell component gets.
    shared: Keys,
    notes: Vec<String>,
}

/// The file, for saving in `folder`, and what it lacks.
pub fn convert(Source { flux, scripts, needed }: Source, folder: &Path) -> (String, Vec<String>) {
    let mut notes = flux.notes;
    let sorted = settings::sort(flux.config.unwrap_or_default(), None, &mut notes);
    notes.extend(flux.rest.keys().map(|key| format!("`{key}`: only Java components have a use for it")));
    let mut converter = Converter { streams: &flux.streams, shared: sorted.component, notes };
    let mut top =
        Keys::from_iter([("name".to_owned(), converter.name(&flux.name.unwrap_or_default()).into())]);
    top.extend(sorted.topology);
    let dir = scripts.strip_prefix(folder).unwrap_or(&scripts);
    if dir.is_absolute() {
        converter.notes.push(format!(
            "`submit` cannot send the scripts in {}, which is outside this file's folder",
            dir.display()
        ));
    } else if !needed.is_empty() {
        let paths = needed.iter().map(|part| dir.iter().chain(part).collect::<PathBuf>());
        let shown =
            paths.map(|path| if path == Path::new("") { ".".into() } else { path.display().to_string() });
        top.insert("resources".to_owned(), shown.collect());
    }
    if dir != Path::new("") {
        converter.shared.insert("dir".to_owned(), dir.to_string_lossy().into());
    }
    let mut tables = vec![text::lines(&top)];
    tables.extend((!sorted.config.is_empty()).then(|| format!("[config]\n{}", text::lines(&sorted.config))));
    tables.extend(flux.spouts.iter().map(|spout| converter.table(Role::Spout, spout)));
    tables.extend(flux.bolts.iter().map(|bolt| converter.table(Role::Bolt, bolt)));

    let Converter { mut notes, .. } = converter;
    let lost = flux.streams.iter().filter(|stream| flux.bolts.iter().all(|bolt| bolt.id != stream.to));
    notes.extend(
        lost.map(|it| format!("the stream from `{}` to `{}`: there is no such bolt", it.from, it.to)),
    );
    if !notes.is_empty() {
        tables.insert(0, commented(&format!("{NOTES_HEADING}\n- {}", notes.join("\n- "))));
    }
    (tables.join("\n").trim_end().to_owned(), notes)
}

fn commented(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect()
}

impl Converter<'_> {
    fn name(&mut self, id: &str) -> String {
        let name = tidy_name(id);
        if name != id {
            self.notes.push(format!("the name `{id}` is now `{name}`"));
        }
        name
    }

    fn table(&mut self, role: Role, component: &Component) -> String {
        let Component { id, class_name, .. } = component;
        let header = format!("[{}.{}]\n", role.table(), text::key(&self.name(id)));
        let is_logger = class_name.ends_with(".flux.wrappers.bolts.LogInfoBolt");
        let kind = component.command().map_or(if is_logger { "stdout" } else { "" }, |_| "shell");
        let mut keys = Keys::from_iter([("type".to_owned(), kind.into())]);
        let mut inputs: Vec<_> =
            self.streams.iter().filter(|it| it.to == *id).map(|it| self.input(it)).collect();
        match inputs.len() {
            0 => None,
            1 => keys.insert("input".to_owned(), inputs.remove(0)),
            _ => keys.insert("input".to_owned(), inputs.into()),
        };
        // Under Storm, what a task keeps and what a grouping reaches go by tasks and not by threads.
        let tasks =
            [&component.num_tasks, &component.parallelism].into_iter().flatten().find(|it| **it != -1);
        keys.extend(
            tasks.filter(|it| **it != 1 && !is_logger).map(|it| ("parallelism".to_owned(), it.clone())),
        );
        if let Some(command) = component.command() {
            keys.insert("command".to_owned(), command.iter().map(plain).collect());
            self.add_shell_keys(role, component, &mut keys);
        } else if is_logger {
            self.notes.push(format!("`{id}` was a LogInfoBolt, and is now a `stdout` sink"));
        } else {
            self.notes
                .push(format!("`{id}` is Java ({class_name}): put a built-in or your own code in its place"));
            return commented(&(header + &text::lines(&keys)));
        }
        header + &text::lines(&keys)
    }

    fn input(&mut self, Stream { from, to, grouping }: &Stream) -> Value {
        let mut input = json!({ "from": tidy_name(from) });
        if let Some(stream) = grouping.stream_id.as_deref().filter(|stream| *stream != DEFAULT_STREAM) {
            input["stream"] = stream.into();
        }
        let kind = grouping.kind.to_lowercase().replace('_', "-");
        match kind.as_str() {
            "fields" if grouping.args.is_empty() => input["grouping"] = "global".into(),
            "fields" => {
                input["grouping"] = kind.into();
                input["fields"] = grouping.args.iter().map(plain).collect();
            }
            "shuffle" | "all" | "global" | "direct" | "none" | "local-or-shuffle" => {
                input["grouping"] = kind.into()
            }
            _ => {
                // Left as it is, so that `check` refuses it: a shuffle in its place could give wrong results.
                let class = grouping.custom_class["className"].as_str().unwrap_or(&grouping.kind);
                self.notes.push(format!("the grouping from `{from}` to `{to}` ({class}): choose another"));
                input["grouping"] = class.into();
            }
        }
        input
    }

    fn add_shell_keys(&mut self, role: Role, component: &Component, keys: &mut Keys) {
        let (id, mut streams, mut own) = (&component.id, Keys::new(), Keys::new());
        let mut declare = |name: &str, fields: &Value| {
            let fields = fields.as_array().map_or(std::slice::from_ref(fields), Vec::as_slice);
            // A colon in a name would start a type.
            let field = |name: String| if name.contains(':') { name + ":any" } else { name };
            streams.insert(
                name.to_owned(),
                fields.iter().map(plain).filter(|it| it != NO_FIELDS).map(field).collect(),
            );
        };
        component.constructor_args.get(1).into_iter().for_each(|fields| declare(DEFAULT_STREAM, fields));
        for Method { name, args } in &component.config_methods {
            match (name.as_str(), &args[..]) {
                ("setDefaultStream", [fields]) => declare(DEFAULT_STREAM, fields),
                ("setNamedStream", [stream, fields]) => declare(&plain(stream), fields),
                ("addComponentConfig", [key, value]) => _ = own.insert(plain(key), value.clone()),
                _ => self.notes.push(format!("the call of `{name}` on `{id}`")),
            }
        }
        self.notes.extend(component.rest.keys().map(|key| format!("`{key}` of `{id}`")));
        if streams.shift_remove(ERRORS_STREAM).is_some() {
            self.notes.push(format!(
                "`{id}` emits on `errors`, which is streamd's own stream: the values are in its field `record`"
            ));
        }
        let fields = streams.shift_remove(DEFAULT_STREAM).filter(|fields| *fields != json!([]));
        keys.extend(fields.map(|fields| ("fields".to_owned(), fields)));
        let sorted = settings::sort(own, Some(id), &mut self.notes);
        keys.extend(self.shared.clone().into_iter().chain(sorted.component));
        if role == Role::Spout {
            keys.shift_remove("tick");
        }
        let tables =
            [("streams", streams), ("config", sorted.config)].into_iter().filter(|(_, it)| !it.is_empty());
        keys.extend(tables.map(|(key, table)| (key.to_owned(), table.into())));
    }
}
