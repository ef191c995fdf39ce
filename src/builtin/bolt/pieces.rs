//! What `split`, `parse` and `explode` share: each takes one field apart, and carries others along.

use arrow_array::UInt32Array;
use serde::Deserialize;

use crate::component::{DEFAULT_STREAM, Input, Output, Parallelism, Spec, list_of};
use crate::tuple::{Column, Field, Type, ValueRef};

#[derive(Deserialize)]
pub struct PieceKeys {
    field: Option<String>,
    #[serde(default)]
    keep: Vec<String>,
}

pub struct Pieces {
    /// The field that is taken apart.
    field: Field,
    position: usize,
    kept: Vec<usize>,
}

/// The key `into`: a name, which may have a type.
pub fn named(into: Option<&String>, untyped: Type, spec: &mut Spec<'_>) -> Option<Field> {
    Field::parse(into?, untyped).map_err(|cause| _ = spec.problem("into", cause)).ok()
}

impl PieceKeys {
    /// Declares the kept fields, then those that `made` gives. The field must be `any` or of one of `types`.
    pub fn declare(
        &self,
        types: &[Type],
        made: impl FnOnce(&Field) -> Vec<Field>,
        spec: &mut Spec<'_>,
    ) -> Option<Pieces> {
        spec.parallelism(Parallelism::Auto);
        let input = spec.input_fields()?;
        let position = match &self.field {
            Some(name) => spec.position("field", input, name),
            None if input.len() == 1 => Some(0),
            None => {
                spec.problem("", "the key `field` is missing")
                    .help(format!("choose from {}", list_of(input.names())));
                None
            }
        };
        let kept = spec.positions("keep", input, &self.keep);
        let (position, kept) = (position?, kept?);
        let field = input[position].clone();
        if field.ty != Type::Any && !types.contains(&field.ty) {
            let wanted = if types.is_empty() { "a list" } else { "text" };
            spec.problem(
                "field",
                format!("`{}` is of type {}, and this bolt takes {wanted}", field.name, field.ty),
            )
            .help("choose another field, or convert this one first");
        }
        spec.typed_stream(
            DEFAULT_STREAM,
            kept.iter().map(|&at| input[at].clone()).chain(made(&field)).collect(),
        );
        if spec.inputs().iter().any(|input| input.is_updates) {
            spec.emits_updates();
        }
        Some(Pieces { field, position, kept })
    }
}

impl Pieces {
    pub fn column<'a>(&self, input: &Input<'a>) -> &'a Column {
        &input.batch().columns()[self.position]
    }

    /// The cause for rejecting a tuple whose field holds something else than `wanted`.
    pub fn misfit(&self, value: ValueRef<'_>, wanted: &str) -> String {
        format!("field `{}` is {}, not {wanted}", self.field.name, value.describe())
    }

    /// Emits the rows of `made`, each with the kept fields of the input row that `anchors` names.
    pub fn emit(&self, input: &Input<'_>, made: &[Column], anchors: Vec<u32>, out: &mut Output<'_>) {
        let mut columns = Vec::new();
        if !self.kept.is_empty() {
            let rows = UInt32Array::from(anchors.clone());
            columns.extend(self.kept.iter().map(|&at| input.batch().columns()[at].take(&rows)));
        }
        columns.extend_from_slice(made);
        out.with().flat_map(columns, anchors);
    }
}
