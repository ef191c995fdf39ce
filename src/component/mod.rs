//! What users implement: [`Spout`], [`Bolt`] and [`Sink`]. The built-ins use nothing else.
//!
//! A component is described once, by its settings, and built from them again for every task. While it
//! is built it fills in a [`Spec`], from which the topology is checked and planned.

mod bolt;
mod context;
mod emits;
mod error;
mod expression;
mod forecast;
mod grouping;
mod held;
mod input;
mod local;
mod output;
mod problem;
mod registry;
mod settings;
mod sink;
mod spec;
mod spout;
mod spout_output;
mod state;
mod units;
mod window;

pub use bolt::Bolt;
pub use context::{ComponentInfo, Context, Services, Subscription, Takeover, TaskId, TopologyInfo};
pub(crate) use emits::{AnchoredEmit, Anchors, Emits, OutStream, Piece};
pub use error::{Error, ErrorKind, Result};
pub use expression::{Evaluated, Expression, ExpressionCompiler};
pub(crate) use forecast::{FIRST_TICKET, Forecast, NO_TARGET};
pub use grouping::{CustomGrouping, Grouping};
pub use held::Held;
pub(crate) use held::{HeldId, Settlements};
pub use input::{FieldRef, Input, Source, Tuple};
pub use local::Local;
pub(crate) use local::as_if_elsewhere;
pub use output::{Emit, Output};
pub use problem::{Problem, closest, list_of};
pub use registry::{Instance, Registry, Role};
pub use settings::Settings;
pub use sink::{AnySink, ParcelId, Sink, Staged};
pub use spec::{
    DEFAULT_STREAM, Declaration, ERRORS_STREAM, Folders, Guarantee, InputSpec, LATE_STREAM, Parallelism,
    Spec, Stage, Stream, error_fields,
};
pub use spout::{MessageId, Next, Position, Spout};
pub use spout_output::{Partition, SpoutEmit, SpoutOutput};
pub(crate) use spout_output::{SpoutBuffer, SpoutEvent};
pub use state::{Managed, State};
pub use units::{Interval, Size};
pub use window::{Added, Merge, Window, Windowed, Windows};
