use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::component::{Managed, Settings};
use crate::tuple::{KEY_GROUPS, Value};

type Ids = Vec<usize>;
/// Key, start, end and the ids of the tuples.
type Emitted = (Key, i64, i64, Ids);

#[derive(Clone, Debug)]
enum Step {
    /// A tuple, this far ahead of the watermark.
    Tuple(u8, i64),
    Advance(i64),
    Restore,
}

fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

fn attached<A>(window: Window) -> Windows<A>
where
    A: Merge + Clone,
    Windows<A>: Managed,
{
    let mut windows = Windows::new(window);
    windows.attach(0..KEY_GROUPS, true);
    windows
}

/// Plays the engine. With `rehearses`, every call is made, undone and made again.
struct Driver {
    windows: Windows<Ids>,
    rehearses: bool,
    emitted: Vec<Emitted>,
}

impl Driver {
    fn call<T>(&mut self, call: impl Fn(&mut Windows<Ids>, &mut dyn FnMut(&Key, Windowed<Ids>)) -> T) -> T {
        self.windows.begin();
        if self.rehearses {
            call(&mut self.windows, &mut |_, _| {});
            assert!(self.windows.undo());
        }
        call(&mut self.windows, &mut |key, mut window| {
            window.value.sort_unstable();
            self.emitted.push((key.clone(), window.start, window.end, window.value));
        })
    }

    /// Whether the tuple is late.
    fn add(&mut self, key: &Key, time: i64, watermark: i64, id: usize) -> bool {
        self.call(|windows, emit| {
            match windows.add_at(key.as_ref(), time, watermark, Vec::new, |ids| ids.push(id)) {
                Added::Filled(window) => emit(key, window),
                added => return added == Added::Late,
            }
            false
        })
    }

    fn advance(&mut self, watermark: i64) {
        while let Some((time, key)) = self.windows.pop_timer(watermark) {
            self.call(|windows, emit| windows.close_at(key.as_ref(), time, watermark, |it| emit(&key, it)));
        }
    }

    fn end_input(&mut self) {
        let timers: Vec<_> = std::iter::from_fn(|| self.windows.pop_timer(i64::MAX)).collect();
        for (time, key) in timers {
            self.call(|windows, emit| windows.close_at(key.as_ref(), time, i64::MAX, |it| emit(&key, it)));
        }
        self.call(|windows, emit| windows.finish_with(emit));
    }

    fn restore(&mut self) {
        let mut bytes = Vec::new();
        let groups = self.windows.save(true, &mut bytes).unwrap();
        self.windows = attached(self.windows.window());
        for (group, range) in groups.into_iter().filter(|(_, range)| !range.is_empty()) {
            self.windows.load(group, &bytes[range]).unwrap();
        }
    }
}

/// Keeps every window whole, and for ever.
#[derive(Default)]
struct Oracle {
    windows: Vec<Emitted>,
    counted: BTreeMap<Key, Vec<(i64, usize)>>,
}

impl Oracle {
    /// Whether the tuple is late.
    fn add(&mut self, shape: Shape, key: &Key, time: i64, watermark: i64, id: usize) -> bool {
        match shape {
            Shape::Count(_) => self.counted.entry(key.clone()).or_default().push((time, id)),
            Shape::Time(grid) => {
                let starts = (time - grid.size + 1..=time).filter(|start| start % grid.every == 0);
                let open: Vec<_> = starts.filter(|start| start + grid.size > watermark).collect();
                for &start in &open {
                    match self.windows.iter_mut().find(|it| it.0 == *key && it.1 == start) {
                        Some(window) => window.3.push(id),
                        None => self.windows.push((key.clone(), start, start + grid.size, vec![id])),
                    }
                }
                return open.is_empty();
            }
            Shape::Session { gap } => {
                let own = || self.windows.iter().filter(|it| it.0 == *key);
                let is_inside = own().any(|it| it.2 > watermark && (it.1..it.2).contains(&time));
                let is_over = time + gap <= watermark || own().any(|it| it.2 <= watermark && time < it.2);
                if is_over && !is_inside {
                    return true;
                }
                let mut session = (key.clone(), time, time + gap, vec![id]);
                for it in self.windows.extract_if(.., |it| it.0 == *key && it.1 < time + gap && time < it.2) {
                    (session.1, session.2) = (session.1.min(it.1), session.2.max(it.2));
                    session.3.extend(it.3);
                }
                session.3.sort_unstable();
                self.windows.push(session);
            }
        }
        false
    }

    fn closed_by(&self, shape: Shape, watermark: i64) -> Vec<Emitted> {
        let mut closed: Vec<_> = self.windows.iter().filter(|it| it.2 <= watermark).cloned().collect();
        let Shape::Count(grid) = shape else { return closed };
        let (size, every) = (grid.size as usize, grid.every as usize);
        for (key, tuples) in &self.counted {
            let last = if watermark == i64::MAX { tuples.len() + every - 1 } else { tuples.len() };
            for end in (every..=last).step_by(every) {
                let tuples = &tuples[end.saturating_sub(size)..end.min(tuples.len())];
                let (times, ids): (Vec<_>, Vec<_>) = tuples.iter().copied().unzip();
                closed.push((
                    key.clone(),
                    *times.iter().min().unwrap(),
                    times.iter().max().unwrap() + 1,
                    ids,
                ));
            }
        }
        closed
    }
}

fn any_window() -> impl Strategy<Value = Window> {
    prop_oneof![
        (1..12_i64).prop_map(|size| Window::tumbling(ms(size))),
        (1..6_i64, 0..30_i64).prop_map(|(every, more)| Window::sliding(ms(every + more), ms(every))),
        (1..12_i64).prop_map(|gap| Window::session(ms(gap))),
        (1..5_u32, 0..12_u32).prop_map(|(every, more)| Window::sliding_count(every + more, every)),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        40 => (0..2_u8, -25..20_i64).prop_map(|(key, ahead)| Step::Tuple(key, ahead)),
        15 => (0..5_i64).prop_map(Step::Advance),
        1 => (0..80_i64).prop_map(Step::Advance),
        1 => Just(Step::Restore),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Config::default() })]

    #[test]
    fn windows_close_as_the_oracle_says(
        window in any_window(),
        steps in prop::collection::vec(any_step(), 0..150),
        rehearses: bool,
        input_ends: bool,
    ) {
        let mut driver = Driver { windows: attached(window), rehearses, emitted: Vec::new() };
        let (mut oracle, mut watermark) = (Oracle::default(), -50);
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Tuple(key, ahead) => {
                    let (key, time) = (Key::of([i64::from(key)]), watermark + ahead);
                    let is_late = oracle.add(window.0, &key, time, watermark, id);
                    prop_assert_eq!(driver.add(&key, time, watermark, id), is_late);
                }
                Step::Advance(by) => {
                    watermark += by;
                    driver.advance(watermark);
                    prop_assert_eq!(driver.emitted.len(), oracle.closed_by(window.0, watermark).len());
                }
                Step::Restore => driver.restore(),
            }
        }
        if input_ends || window.is_count() { driver.end_input() } else { driver.advance(watermark + 1000) }
        let mut expected = oracle.closed_by(window.0, i64::MAX);
        expected.sort();
        driver.emitted.sort();
        prop_assert_eq!(driver.emitted, expected);
        prop_assert_eq!(driver.windows.keys(), []);
    }
}

thread_local!(static OPERATIONS: Cell<usize> = const { Cell::new(0) });

#[derive(Default, Serialize, Deserialize)]
struct Costly;

impl Clone for Costly {
    fn clone(&self) -> Self {
        OPERATIONS.set(OPERATIONS.get() + 1);
        Self
    }
}

impl Merge for Costly {
    fn merge(&mut self, _: &Self) {
        OPERATIONS.set(OPERATIONS.get() + 1);
    }
}

#[test]
fn clones_and_merges_do_not_grow_with_overlap() {
    const STEPS: i64 = 10_000;
    for overlap in [10, 2000] {
        let (mut windows, key) = (attached::<Costly>(Window::sliding(ms(overlap), ms(1))), KeyRef::EMPTY);
        OPERATIONS.set(0);
        for now in 0..STEPS {
            windows.begin();
            for time in [now, now - 2] {
                assert!(matches!(windows.add_at(key, time, now, || Costly, |_| {}), Added::Open));
            }
            while let Some((time, _)) = windows.pop_timer(now + 1) {
                windows.close_at(key, time, now + 1, drop);
            }
        }
        let each = OPERATIONS.get() / STEPS as usize;
        assert!(each <= 12, "{each} operations a window at an overlap of {overlap}");
    }
}

#[test]
fn extreme_times_and_long_gaps_cost_nothing() {
    let window = Window::sliding(ms(3), ms(1));
    let mut driver = Driver { windows: attached(window), rehearses: false, emitted: Vec::new() };
    for (id, time) in [i64::MIN, 0, i64::MAX].into_iter().enumerate() {
        assert!(!driver.add(&Key::of([1]), time, i64::MIN, id));
    }
    driver.end_input();
    assert_eq!(driver.emitted.iter().map(|it| it.3[0]).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 2, 2, 2]);
}

fn read(text: &str) -> Result<Window, String> {
    let Ok(Value::Map(keys)) = toml::from_str(&text.replace(", ", "\n")) else { panic!("not a table") };
    let mut problems = Vec::new();
    Settings::Keys(keys).read(&[], &mut problems).ok_or_else(|| problems[0].to_string())
}

#[test]
fn a_window_is_read_shown_and_packed_alike() {
    for text in
        [r#"tumbling = "1m""#, r#"sliding = "5m", every = "1m""#, r#"session = "30s""#, "tumbling = 7"]
    {
        let window = read(text).unwrap();
        assert_eq!(window.to_string(), format!("{{ {text} }}"));
        let packed = Settings::pack(&Windows::<i64>::new(window)).unwrap();
        assert_eq!(packed.read::<Windows<i64>>(&[], &mut Vec::new()).unwrap().window(), window);
    }
    assert_eq!(read(r#"tumbling = "7""#), Ok(Window::tumbling_count(7)));
}

#[test]
fn a_wrong_window_says_why() {
    for (text, cause) in [
        ("", "exactly one of"),
        (r#"sliding = "5m""#, "needs `every`"),
        (r#"tumbling = "5m", every = "1m""#, "belongs to a sliding window"),
        (r#"sliding = "1m", every = "5m""#, "in no window"),
        (r#"sliding = 10, every = "5m""#, "must both be"),
        ("session = 30", "such as \"30s\""),
        ("tumbling = 0", "more than zero"),
        (r#"tumbling = "10us""#, "whole milliseconds"),
        (r#"tumbling = "soon""#, "not a duration"),
    ] {
        let message = read(text).unwrap_err();
        assert!(message.contains(cause), "{text}: {message}");
    }
}
