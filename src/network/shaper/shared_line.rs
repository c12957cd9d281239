//! A line that several links begin on, such as the primary's uplink. Their segments wait in its one queue.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Impairments;
use super::lane::Bottleneck;
use crate::values::units::{Moment, Size};

/// Its clones are the same line. It counts time from the start of the run, as outages do.
#[derive(Debug, Clone)]
pub struct SharedLine(Arc<Mutex<Queues>>);

#[derive(Debug)]
struct Queues {
    present: Bottleneck,
    before_the_leap: Option<Bottleneck>,
}

impl SharedLine {
    /// None if its bandwidth has no limit.
    pub fn new(line: &Impairments) -> Option<Self> {
        let queues = Queues {
            present: Bottleneck::new(line.bandwidth.rate().zip(line.queue_size())?),
            before_the_leap: None,
        };
        Some(Self(Arc::new(Mutex::new(queues))))
    }

    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How long a segment takes to get through. None if the queue has no room for it.
    pub(super) fn transmit(&self, since_start: Duration, size: Size) -> Option<Duration> {
        let (queue, now) = (&mut self.lock().present, Moment::START + since_start);
        // The emulators of two links may read the clock in one order, and get here in the other.
        let (sent, _) = queue.transmit(now.max(queue.as_of), size)?;
        Some(sent - now)
    }

    /// Takes up to `most` segments that follow one another, if they get through `within` that time. Returns their
    /// number, and how long the last takes.
    pub(super) fn transmit_up_to(
        &self,
        since_start: Duration,
        size: Size,
        most: u64,
        within: Duration,
    ) -> Option<(u64, Duration)> {
        let (queue, now) = (&mut self.lock().present, Moment::START + since_start);
        let count = most.min(queue.room_for(size, now + within));
        let (sent, _) = queue.transmit(now.max(queue.as_of), Size(count * size.0))?;
        Some((count, sent - now))
    }

    /// The model stops a link for a leap. Its segments stay in the queue, while idle links go on using the line.
    pub fn hold(&self) {
        let queues = &mut *self.lock();
        queues.before_the_leap.get_or_insert(queues.present);
    }

    /// Ends a leap of `length`, with the queue as it was held.
    pub fn leap(&self, length: Duration) {
        let queues = &mut *self.lock();
        if let Some(mut held) = queues.before_the_leap.take() {
            held.as_of += length;
            queues.present = held;
        }
    }
}
