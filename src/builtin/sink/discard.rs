//! The `discard` sink: a plain bolt, so that it is chained and needs no checkpoint. The engine does the counting.

use serde::Deserialize;

use crate::builtin::format::picked_fields;
use crate::component::{Bolt, Input, Output, Parallelism, Result, Spec};

#[derive(Deserialize)]
pub struct Config {
    fields: Option<Vec<String>>,
}

pub struct Discard;

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Discard> {
    spec.parallelism(Parallelism::Auto);
    if let Some(fields) = &config.fields {
        picked_fields(Some(fields), spec)?;
    }
    Some(Discard)
}

impl Bolt for Discard {
    fn execute_batch(&mut self, _: &Input<'_>, _: &mut Output<'_>) -> Result {
        Ok(())
    }
}
