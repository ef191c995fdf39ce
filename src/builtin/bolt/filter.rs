//! `filter`: passes on the tuples for which a condition holds.

use serde::Deserialize;

use crate::builtin::expr::{Condition, report};
use crate::component::{Bolt, DEFAULT_STREAM, Input, Output, Parallelism, Result, Spec};

#[derive(Deserialize)]
pub struct Config {
    r#where: String,
}

/// `None` only in a topology that has problems, which never runs.
pub struct Filter(Option<Condition>);

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Filter> {
    let fields = spec.input_fields()?;
    spec.typed_stream(DEFAULT_STREAM, fields.clone()).parallelism(Parallelism::Auto);
    Some(Filter(report(spec, "where", Condition::parse(&config.r#where, fields))))
}

impl Bolt for Filter {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let condition = self.0.as_mut().expect("the topology has been checked");
        let holds = condition.test(input.batch(), &mut |row, cause| out.reject(input.tuple(row), cause));
        out.with().pass(input.batch(), holds.set_indices_u32().collect());
        Ok(())
    }
}
