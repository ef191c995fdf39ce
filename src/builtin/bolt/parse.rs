//! The `parse` bolt: reads the text in one field as a record of some format.

use serde::Deserialize;

use super::pieces::{PieceKeys, Pieces};
use crate::builtin::format::{Decoder, ReadKeys};
use crate::component::{Bolt, Input, Output, Result, Spec};
use crate::tuple::{Type, ValueRef};

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "..")]
    keys: PieceKeys,
    #[serde(rename = "..read")]
    read: ReadKeys,
}

pub struct Parse {
    pieces: Pieces,
    decoder: Decoder,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Parse> {
    if config.read.format.is_none() && config.read.pattern.is_none() {
        spec.problem("", "the key `format` is missing").help("choose from `jsonl`, `csv`, `tsv`, `regex`");
        return None;
    }
    if config.read.header == Some(true) {
        spec.problem("header", "single values have no header").help("list the cells in order in `fields`");
    }
    let decoder =
        config.read.decoder(None, || Err("a bolt has no file to take them from".to_owned()), spec)?;
    let pieces = config.keys.declare(&[Type::String, Type::Bytes], |_| decoder.fields().to_vec(), spec)?;
    Some(Parse { pieces, decoder })
}

impl Bolt for Parse {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let mut anchors = Vec::with_capacity(input.batch().len());
        for (row, value) in self.pieces.column(input).values().enumerate() {
            let text = match value {
                ValueRef::String(text) => Some(text),
                ValueRef::Bytes(bytes) => str::from_utf8(bytes).ok(),
                _ => None,
            };
            let text = text.ok_or_else(|| self.pieces.misfit(value, "text"));
            match text.and_then(|text| self.decoder.push(text.trim_end_matches(['\r', '\n']))) {
                Ok(true) => anchors.push(row as u32),
                Ok(false) => {}
                Err(cause) => out.reject(input.tuple(row), cause),
            }
        }
        self.pieces.emit(input, self.decoder.finish().columns(), anchors, out);
        Ok(())
    }
}
