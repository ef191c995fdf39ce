//! Failures have kinds, and the kind decides what the engine does next.

use std::fmt;

/// The result of a component's method.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// What a failure means for the tuple at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It may work next time: the tuple is retried, `max_retries` times. A panic counts as this.
    Failed,
    /// It can never work: the tuple goes to the `errors` stream at once.
    Rejected,
    /// A service is away: the call is repeated until it works, under backpressure.
    Outage,
    /// The task cannot go on: the topology stops, or rolls back on a cluster.
    Fatal,
    /// Nobody reads the output any more: the run ends quietly.
    Closed,
}

/// A component's failure. `?` turns any standard error into one of kind [`ErrorKind::Failed`].
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// A failure of the given kind.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Box::new((kind, cause.to_string())))
    }

    /// See [`ErrorKind::Failed`].
    pub fn fail(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    /// See [`ErrorKind::Rejected`].
    pub fn reject(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Rejected, cause)
    }

    /// See [`ErrorKind::Outage`].
    pub fn outage(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Outage, cause)
    }

    /// See [`ErrorKind::Fatal`].
    pub fn fatal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fatal, cause)
    }

    /// What the engine does about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::fail(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}
