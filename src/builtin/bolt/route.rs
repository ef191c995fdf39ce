//! `route`: passes each tuple on to the first stream whose condition holds.
//!
//! Once a tuple has its stream, later conditions can no longer fail it.

use serde::Deserialize;

use crate::builtin::expr::{Condition, report};
use crate::component::{Bolt, DEFAULT_STREAM, Input, Output, Parallelism, Result, Spec};

#[derive(Deserialize)]
pub struct Config {
    /// A map that keeps the order of the file.
    streams: serde_json::Map<String, serde_json::Value>,
}

pub struct Route(Vec<(String, Condition)>);

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Route> {
    let fields = spec.input_fields()?;
    if config.streams.is_empty() {
        spec.problem("streams", "there are no streams").help("write `streams = { NAME = \"condition\" }`");
    }
    if !config.streams.contains_key(DEFAULT_STREAM) {
        spec.typed_stream(DEFAULT_STREAM, fields.clone());
    }
    let mut routes = Vec::new();
    for (name, text) in config.streams {
        spec.typed_stream(&name, fields.clone());
        let text = text.as_str().map_or_else(|| text.to_string(), str::to_owned);
        let condition = report(spec, &format!("streams.{name}"), Condition::parse(&text, fields));
        routes.extend(condition.map(|condition| (name, condition)));
    }
    spec.parallelism(Parallelism::Auto);
    Some(Route(routes))
}

impl Bolt for Route {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let batch = input.batch();
        let mut is_open = vec![true; batch.len()];
        for (stream, condition) in &mut self.0 {
            let holds = condition.test(batch, &mut |row, cause| {
                if std::mem::take(&mut is_open[row]) {
                    out.reject(input.tuple(row), cause);
                }
            });
            let rows = holds.set_indices_u32().filter(|&row| std::mem::take(&mut is_open[row as usize]));
            out.to(stream).pass(batch, rows.collect());
        }
        let rest = (0..batch.len() as u32).filter(|&row| is_open[row as usize]);
        if out.is_subscribed(DEFAULT_STREAM) {
            out.with().pass(batch, rest.collect());
        } else {
            let cause = "no condition holds, and no bolt takes the `default` stream";
            rest.for_each(|row| out.reject(input.tuple(row as usize), cause));
        }
        Ok(())
    }
}
