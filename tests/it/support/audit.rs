//! Compares output with what it should be, where every record is unique.

use std::collections::HashMap;

/// How many records went wrong, in each of the ways that they can.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    /// Expected, and not there.
    pub lost: usize,
    /// Copies after the first.
    pub repeated: usize,
    /// There, and not expected. A torn line is one of these.
    pub invented: usize,
}

impl Audit {
    /// Every record is there once.
    pub const EXACT: Self = Self { lost: 0, repeated: 0, invented: 0 };

    /// Audits `output`, which has a record on each line.
    pub fn of(output: &str, expected: impl IntoIterator<Item: ToString>) -> Self {
        let mut copies: HashMap<_, usize> = expected.into_iter().map(|it| (it.to_string(), 0)).collect();
        let mut invented = 0;
        for line in output.lines() {
            *copies.get_mut(line).unwrap_or(&mut invented) += 1;
        }
        Self {
            lost: copies.values().filter(|&&count| count == 0).count(),
            repeated: copies.values().map(|count| count.saturating_sub(1)).sum(),
            invented,
        }
    }
}
