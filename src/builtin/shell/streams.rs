//! Checks a child's emits against its streams, so that a wrong one harms only its tuple.

use std::collections::HashSet;

use super::log::Log;
use super::message::Emitted;
use crate::builtin::format::Notation;
use crate::component::{Context, ERRORS_STREAM, Grouping, Stream, TaskId};
use crate::tuple::{ColumnBuilder, Field, ToValue, Type, Value};

/// So many undeclared streams are warned of at most.
const MOST_WARNINGS: usize = 16;

/// What is to become of an emit.
pub enum Fate {
    /// Its values now fit the stream. A direct emit has a task.
    Send(Option<TaskId>),
    /// Nobody takes it.
    Drop,
    /// It was emitted on the `errors` stream.
    Report,
    /// It cannot be sent, for this reason.
    Refuse(String),
}

struct Outlet {
    stream: Stream,
    is_taken: bool,
    /// The tasks that take it, if its grouping is direct.
    direct: Vec<std::ops::Range<TaskId>>,
}

pub struct Streams {
    outlets: Vec<Outlet>,
    undeclared: HashSet<String>,
}

impl Streams {
    pub const REPORTED: &str = "the child emitted it on the `errors` stream";

    pub fn new(context: &Context) -> Self {
        let own = context.component();
        let outlet = |stream: &Stream| {
            let components = context.topology().components.iter();
            let inputs = components.flat_map(|bolt| bolt.inputs.iter().map(move |input| (bolt, input)));
            let takers = inputs.filter(|(_, input)| input.from == own.name && input.stream == stream.name);
            let direct = takers.clone().filter(|(_, input)| input.grouping == Grouping::Direct);
            let direct = direct.map(|(bolt, _)| bolt.tasks.clone()).collect();
            Outlet { stream: stream.clone(), is_taken: takers.count() > 0, direct }
        };
        let declared = own.streams.iter().filter(|stream| stream.name != ERRORS_STREAM);
        Self { outlets: declared.map(outlet).collect(), undeclared: HashSet::new() }
    }

    pub fn judge(&mut self, emit: &mut Emitted, log: &Log) -> Fate {
        let name = &emit.stream;
        let Some(outlet) = self.outlets.iter().find(|outlet| outlet.stream.name == *name) else {
            if name == ERRORS_STREAM {
                return Fate::Report;
            }
            let is_worth_a_word = !self.outlets.is_empty() && self.undeclared.len() < MOST_WARNINGS;
            if is_worth_a_word && self.undeclared.insert(name.clone()) {
                tracing::warn!(
                    "{} emits on the stream `{name}`, which it does not declare: dropped",
                    log.task
                );
            }
            return Fate::Drop;
        };
        let fitted = fit(&mut emit.values, &outlet.stream.fields);
        let fate = fitted.and_then(|()| match (&emit.task, &outlet.direct[..]) {
            (None, []) => Ok(Fate::Send(None)),
            (None, _) => Err("its grouping is direct, so each emit must name a task".to_owned()),
            (Some(_), []) => Err("it names a task, but the grouping is not direct".to_owned()),
            (Some(task), takers) => {
                let task = task.to_string().parse().ok();
                let task = task.filter(|task| takers.iter().any(|tasks| tasks.contains(task)));
                Ok(task.map_or(Fate::Drop, |task| Fate::Send(Some(task))))
            }
        });
        match fate {
            Ok(fate) => fate,
            Err(_) if !outlet.is_taken => Fate::Drop,
            Err(cause) => Fate::Refuse(format!("a wrong emit on the stream `{name}`: {cause}")),
        }
    }
}

impl Emitted {
    /// Its values, once it has been judged fit to send.
    pub fn tuple(&self) -> &[Value] {
        if let Value::List(values) = &self.values { values } else { &[] }
    }
}

/// Gives each value the type of its field, as reading it from a JSON file would.
fn fit(values: &mut Value, fields: &crate::tuple::Fields) -> Result<(), String> {
    let values = match values {
        Value::List(values) if values.len() == fields.len() => values,
        other => return Err(format!("{} does not fit the fields {fields}", other.visit(|it| it.describe()))),
    };
    for (value, Field { name, ty }) in values.iter_mut().zip(fields.iter()) {
        if *ty != Type::Any && *value != Value::Null && value.visit(|value| value.ty()) != *ty {
            let mut column = ColumnBuilder::new(*ty);
            let pushed = Notation::PLAIN.push(&value.to_string(), *ty, &mut column);
            pushed.map_err(|cause| format!("field `{name}`: {cause}"))?;
            *value = column.finish().get(0).to_value();
        }
    }
    Ok(())
}
