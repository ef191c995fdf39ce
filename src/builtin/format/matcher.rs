//! A fast first attempt at a regular expression.
//!
//! A backtracking search tries its choices in order of preference, and the first path that works is the match.
//! This matcher walks only the most preferred path, from the start of the text, and skips a choice only when that
//! is certain to fail. So when it succeeds it has the very match that `regex` would find, and when it does not,
//! the caller asks `regex`. Patterns for records are mostly runs between literals, where the first path is right.

use memchr::memmem;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::scan;

#[derive(Debug)]
enum Step {
    Literal(Box<[u8]>),
    Run(Box<Run>),
    /// Notes the position as bound `2 * group` or `2 * group + 1`.
    Mark(usize),
    Either(Vec<Vec<Step>>),
    /// Greedy, and with a body that cannot be empty.
    Repeat {
        body: Vec<Step>,
        min: usize,
        max: usize,
    },
    Start,
    End,
}

/// Characters of one class.
#[derive(Debug)]
struct Run {
    /// The bytes that continue the run.
    members: [bool; 256],
    /// The only bytes that end it, if they are this few.
    stops: Option<[u8; 2]>,
    /// Whether a byte beyond ASCII, though no member, may start a character of the class.
    is_partial: bool,
    min: usize,
    max: usize,
    is_greedy: bool,
    /// The literal that follows, where the run could swallow it.
    next: Option<Box<[u8]>>,
}

impl Run {
    fn new(class: &Class, min: usize, max: usize, is_greedy: bool) -> Option<Self> {
        let ranges = match class {
            Class::Unicode(class) => class.clone(),
            Class::Bytes(class) => class.to_unicode_class()?,
        };
        let has = |low: char, high: char| ranges.iter().any(|it| it.start() <= low && high <= it.end());
        // Bytes can stand in for characters only where nothing is counted.
        let takes_rest = has('\u{80}', char::MAX) && min <= 1 && max == usize::MAX && is_greedy;
        let members: [bool; 256] = std::array::from_fn(|byte| match char::from(byte as u8) {
            ascii @ ..'\u{80}' => has(ascii, ascii),
            _ => takes_rest,
        });
        let stops = match (0..=u8::MAX).filter(|&it| !members[usize::from(it)]).collect::<Vec<_>>()[..] {
            [one] => Some([one, one]),
            [one, other] => Some([one, other]),
            _ => None,
        };
        Some(Self {
            members,
            stops,
            is_partial: !takes_rest && !ranges.is_ascii(),
            min,
            max,
            is_greedy,
            next: None,
        })
    }

    /// Where the longest run from `at` ends.
    #[inline(always)]
    fn longest(&self, text: &[u8], at: usize) -> usize {
        if let Some([one, other]) = self.stops {
            return scan::find(text, at, |it| scan::equal(it, one) | scan::equal(it, other));
        }
        at + text[at..].iter().take(self.max).take_while(|&&it| self.members[usize::from(it)]).count()
    }

    /// The preferred end, among `shortest..=longest`, that `next` follows.
    fn end_before(&self, next: &[u8], text: &[u8], shortest: usize, longest: usize) -> Option<usize> {
        let window = &text[shortest..text.len().min(longest + next.len())];
        Some(
            shortest
                + if self.is_greedy { memmem::rfind(window, next)? } else { memmem::find(window, next)? },
        )
    }
}

#[derive(Debug)]
pub struct Matcher {
    steps: Vec<Step>,
    walk: Walk,
}

#[derive(Debug, Default)]
struct Walk {
    /// Bounds of groups and their positions; a later one replaces an earlier one.
    marks: Vec<(usize, usize)>,
    /// Whether another path may lead further, so that a failure proves nothing.
    has_choices: bool,
}

impl Matcher {
    /// `None` if the pattern has parts that only `regex` knows.
    pub fn new(pattern: &str) -> Option<Self> {
        Some(Self { steps: compile(&regex_syntax::parse(pattern).ok()?)?, walk: Walk::default() })
    }

    /// The bounds of the match's groups as `(2 * group + is_end, position)`, or `None` if `regex` must decide.
    #[inline]
    pub fn attempt(&mut self, text: &str) -> Option<&[(usize, usize)]> {
        self.walk.marks.clear();
        self.walk.follow(&self.steps, text.as_bytes(), 0)?;
        Some(&self.walk.marks)
    }
}

impl Walk {
    fn follow(&mut self, steps: &[Step], text: &[u8], mut at: usize) -> Option<usize> {
        for step in steps {
            match step {
                Step::Literal(literal) => {
                    at += scan::starts_with(&text[at..], literal).then_some(literal.len())?
                }
                Step::Run(run) => at = self.run(run, text, at)?,
                Step::Mark(bound) => self.marks.push((*bound, at)),
                Step::Either(branches) => {
                    let mut ends = branches.iter().map(|branch| self.attempt(branch, text, at));
                    at = ends.find(|end| *end != Some(None))???;
                }
                Step::Repeat { body, min, max } => {
                    let mut count = 0;
                    while count < *max
                        && let Some(end) = self.attempt(body, text, at)?
                    {
                        (at, count) = (end, count + 1);
                    }
                    (count >= *min).then_some(())?;
                }
                Step::Start => (at == 0).then_some(())?,
                Step::End => (at == text.len()).then_some(())?,
            }
        }
        Some(at)
    }

    /// Tries a part that may be passed over. `Some(None)` if it cannot match here, and `None` if that is unknown.
    fn attempt(&mut self, steps: &[Step], text: &[u8], at: usize) -> Option<Option<usize>> {
        let (marks, had_choices) = (self.marks.len(), std::mem::take(&mut self.has_choices));
        let end = self.follow(steps, text, at);
        if end.is_none() {
            if self.has_choices {
                return None;
            }
            self.marks.truncate(marks);
        }
        self.has_choices = had_choices || end.is_some();
        Some(end)
    }

    #[inline(always)]
    fn run(&mut self, run: &Run, text: &[u8], at: usize) -> Option<usize> {
        let (shortest, longest) = (at + run.min, run.longest(text, at));
        if run.is_partial && longest - at < run.max && text.get(longest).is_some_and(|it| !it.is_ascii()) {
            self.has_choices = true;
            return None;
        }
        self.has_choices |= longest > shortest;
        match &run.next {
            _ if longest < shortest => None,
            Some(next) => run.end_before(next, text, shortest, longest),
            None => Some(if run.is_greedy { longest } else { shortest }),
        }
    }
}

fn compile(hir: &Hir) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    append(hir, &mut steps)?;
    let mut next: Option<Box<[u8]>> = None;
    for step in steps.iter_mut().rev() {
        match step {
            Step::Literal(literal) => next = Some(literal.clone()),
            Step::Mark(_) => {}
            Step::Run(run) => {
                run.next = next.take().filter(|it| !run.is_greedy || run.members[usize::from(it[0])])
            }
            _ => next = None,
        }
    }
    Some(steps)
}

fn append(hir: &Hir, steps: &mut Vec<Step>) -> Option<()> {
    match hir.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => steps.push(Step::Literal(literal.0.clone())),
        HirKind::Class(class) => steps.push(Step::Run(Run::new(class, 1, 1, true)?.into())),
        HirKind::Look(Look::Start) => steps.push(Step::Start),
        HirKind::Look(Look::End) => steps.push(Step::End),
        HirKind::Look(_) => return None,
        HirKind::Repetition(Repetition { min, max, greedy, sub }) => {
            let (min, max) = (*min as usize, max.map_or(usize::MAX, |max| max as usize));
            steps.push(match sub.kind() {
                HirKind::Class(class) => Step::Run(Run::new(class, min, max, *greedy)?.into()),
                _ if *greedy && sub.properties().minimum_len()? > 0 => {
                    Step::Repeat { body: compile(sub)?, min, max }
                }
                _ => return None,
            });
        }
        HirKind::Capture(group) => {
            steps.push(Step::Mark(2 * group.index as usize));
            append(&group.sub, steps)?;
            steps.push(Step::Mark(2 * group.index as usize + 1));
        }
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| append(part, steps))?,
        HirKind::Alternation(branches) => {
            steps.push(Step::Either(branches.iter().map(compile).collect::<Option<_>>()?));
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex::Regex;

    use super::super::seeded;
    use super::*;

    /// Checks each answer against `regex`, and counts the texts that got one.
    fn answered(pattern: &str, texts: &[impl AsRef<str>]) -> usize {
        let Some(mut matcher) = Matcher::new(pattern) else { return 0 };
        let regex = Regex::new(pattern).unwrap();
        let check = |text: &&str| {
            let Some(marks) = matcher.attempt(text) else { return false };
            let bound = |bound| marks.iter().rfind(|mark| mark.0 == bound).map(|mark| mark.1);
            let groups = regex.captures(text).unwrap_or_else(|| panic!("{pattern} does not match {text:?}"));
            for (at, group) in groups.iter().enumerate().skip(1) {
                let expected = group.map(|it| (it.start(), it.end()));
                assert_eq!(bound(2 * at).zip(bound(2 * at + 1)), expected, "{pattern} on {text:?}");
            }
            true
        };
        texts.iter().map(AsRef::as_ref).filter(check).count()
    }

    #[test]
    fn usual_patterns_need_no_second_attempt() {
        for (pattern, text) in [
            (r#"^(\S+) \[([^\]]+)\] "(GET|POST) ([^"]*)" (\d{3}) (\d+|-)$"#, r#"a [1 é] "POST /ü" 200 -"#),
            (r"^((?:\d+\.){3}\d+)(?::(\d+))? (.*?): (.*) in (\w+)ms$", "10.0.0.1 db: log in in 12ms"),
            (r#"(\w+)="((?:[^"\\]|\\.)*)""#, r#"say="a \"b\"" more"#),
        ] {
            assert_eq!(answered(pattern, &[text]), 1, "{pattern}");
        }
    }

    fn pattern() -> impl Strategy<Value = String> {
        let atoms =
            ["a", "b", "ab", " ", "é", "[ab]", "[^a]", "[^ b]", "[^é]", ".", r"\d", r"\S", "[aé]", "(?i:a)"];
        let counts =
            || prop::sample::select(vec!["", "", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}", "{2,}"]);
        let leaf = (prop::sample::select(atoms.to_vec()), counts())
            .prop_map(|(atom, count)| format!("{atom}{count}"));
        let body = leaf.prop_recursive(3, 10, 3, move |inner| {
            let parts = prop::collection::vec(inner, 1..4);
            prop_oneof![
                parts.clone().prop_map(|it| it.concat()),
                (parts.clone(), counts()).prop_map(|(it, count)| format!("({}){count}", it.concat())),
                (parts, counts()).prop_map(|(it, count)| format!("({}){count}", it.join("|"))),
            ]
        });
        (r"\^?", body.clone(), body, r"\$?")
            .prop_map(|(start, one, other, end)| format!("{start}({one})({other}){end}"))
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn every_answer_is_that_of_regex(
            pattern in pattern(),
            texts in prop::collection::vec("[aab é1]{0,6}|[ab]{14,20}[ é]{0,2}", 40),
        ) {
            answered(&pattern, &texts);
        }
    }
}
