//! What the sender's and the receiver's loops have in common: time, wake-ups, and ways to end.

mod cascade;
mod journal;
mod latch;
mod leapt;
mod stopwatch;
#[cfg(any(test, fuzzing))]
mod virtual_clock;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use cascade::Cascade;
pub use journal::{Action, Entry, Gauges, Journal, Recording};
pub use latch::Latch;
pub use leapt::Leapt;
pub use stopwatch::Stopwatch;
#[cfg(any(test, fuzzing))]
pub use virtual_clock::VirtualClock;

use crate::protocol::wire::Violation;
use crate::values::failure::Failure;
use crate::values::units::Moment;
use crate::wal::message_rules::BadMessage;

pub trait Clock {
    fn now(&self) -> Moment;

    /// Returns at once for a moment that has passed, and never for [`Moment::NEVER`].
    async fn sleep_until(&self, moment: Moment);

    async fn sleep(&self, time: Duration) {
        if !time.is_zero() {
            self.sleep_until(self.now() + time).await;
        }
    }
}

/// Why a stream stopped before its end.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    /// The connection is gone, but a new one may work.
    #[error("{0}")]
    Lost(String),
    /// Connecting again would not help.
    #[error(transparent)]
    Fatal(#[from] Failure),
}

impl From<BadMessage> for Break {
    fn from(bad: BadMessage) -> Self {
        Self::Fatal(bad.into())
    }
}

impl From<Violation> for Break {
    fn from(violation: Violation) -> Self {
        Self::Fatal(Failure::invariant(violation))
    }
}

/// `start + time`, where a time of zero turns the timer off, as in PostgreSQL's settings.
pub fn deadline(start: Moment, time: Duration) -> Moment {
    if time.is_zero() {
        Moment::NEVER
    } else {
        start + time
    }
}

/// Sleeps until `ready`, the latch or the deadline, whichever comes first.
pub async fn wait(
    ready: impl Future<Output = ()>,
    latch: &Latch,
    clock: &impl Clock,
    deadline: Moment,
) {
    tokio::select! {
        biased;
        () = latch.wait() => {}
        () = ready => {}
        () = clock.sleep_until(deadline) => {}
    }
}

/// A value that several threads share behind a lock, such as a loop and those that watch it.
#[derive(Debug, Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
