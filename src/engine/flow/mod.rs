//! How batches, watermarks and barriers travel between executors.

mod aligner;
mod channel;
mod forecast;
mod pace;
mod router;
mod signal;

pub use aligner::Aligner;
pub use channel::{Channel, Gauge, Message, Watermark};
pub use forecast::forecast;
pub use pace::Pace;
pub use router::Router;
pub use signal::Signal;
