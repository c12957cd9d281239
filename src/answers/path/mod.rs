//! The link that a real path amounts to, worked out from one TCP stream across it.
//!
//! A path shows its bandwidth only when it is full. The sure sign is a queue, which lengthens the round trip.
//! Where the queue is too short to see, the packets that overflow it are lost at the same window each time. BBR
//! causes neither, and finds the bandwidth by itself. A path that was never full has an unknown bandwidth.
//!
//! A loss is the stream's own doing if the queue was full when it happened. The others count as random, which is
//! what the setting `loss` means.

mod losses;
#[cfg(test)]
mod tests;

use std::time::Duration;

use losses::LossEvent;

use super::tcp::Flow;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Rate, Size};

/// A busy host and delayed acknowledgements add up to this much to a round trip, with no queue on the path.
const HOST_DELAY: Duration = Duration::from_millis(1);
/// A shorter stretch would hold too few samples to give a rate.
const SHORTEST_STRETCH: Duration = Duration::from_millis(200);
/// A stream that reaches this share of its cap was held by it.
pub const AT_THE_CAP: f64 = 0.95;

/// The round trip of a path that carries nothing of ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdleDelay {
    pub rtt: Duration,
    /// As the setting means it: each way's delay is uniform within this much.
    pub jitter: Duration,
}

/// The sender's socket at one moment.
#[derive(Debug, Clone, Copy)]
pub struct TcpSample {
    pub at: Moment,
    pub tcp: TcpInfo,
}

/// A stream whose sender always had data, and whose receiver always read it.
pub struct Stream<'a> {
    pub idle: IdleDelay,
    pub samples: &'a [TcpSample],
    pub warmup_ends: Moment,
    pub uses_bbr: bool,
    pub cap: Option<Rate>,
    /// An end was short of CPU, which delays acknowledgements as a queue does.
    pub was_busy: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Path {
    /// The TCP payload that it carries when it is full. None if it never was.
    pub capacity: Option<Rate>,
    /// None if it never overflowed.
    pub queue: Option<Size>,
    /// The longest queue that was seen.
    pub longest_queue: Size,
    /// The share of the segments that was sent again, for any reason.
    pub resent: f64,
    /// The share that was lost although the queue had room.
    pub random_loss: f64,
    /// How many of those are lost in a row.
    pub loss_burst: u32,
    /// How many separate losses those two figures rest on.
    pub random_losses: usize,
}

/// A few round trips of a stream, in which nothing was lost or repaired.
struct Stretch {
    length: Duration,
    rate: Rate,
    rtt: Duration,
}

impl Path {
    /// The factor by which the true loss may be higher or lower than `random_loss`, 19 times in 20.
    pub fn loss_uncertainty(&self) -> f64 {
        (2.0 / (self.random_losses.max(1) as f64).sqrt()).exp()
    }
}

impl IdleDelay {
    /// None for no round trips.
    pub fn of(round_trips: &[Duration]) -> Option<Self> {
        /// The middle half of a sum of two uniform delays spans this many times their jitter.
        const MIDDLE_HALF: f64 = 1.17;
        // Quartiles, because a lost packet makes one round trip far longer.
        let at = |share| quantile(round_trips.iter().copied(), share);
        let (rtt, spread) = (at(0.5)?, at(0.75)? - at(0.25)?);
        Some(Self {
            rtt,
            jitter: spread.div_f64(MIDDLE_HALF).min(rtt / 2),
        })
    }

    /// A stream's round trips are never shorter than idle ones. If they were, something disturbed the idle ones.
    pub fn within(self, stream: &[TcpSample]) -> Self {
        let Some(short) = quantile(stream.iter().map(|it| it.tcp.rtt), 0.25) else {
            return self;
        };
        let rtt = self.rtt.min(short);
        Self {
            rtt,
            jitter: self.jitter.min(short - rtt).min(rtt / 2),
        }
    }

    /// In a stream each packet waits for those before it, so all have nearly the longest delay.
    fn of_a_stream(self) -> Duration {
        self.rtt + self.jitter * 2
    }

    /// The part of `rtt` that was spent in a queue, if that is enough to be sure of.
    fn queueing(self, rtt: Duration) -> Option<Duration> {
        let delay = rtt.saturating_sub(self.of_a_stream());
        (delay > self.rtt / 10 + self.jitter + HOST_DELAY).then_some(delay)
    }
}

impl Stream<'_> {
    pub fn path(&self) -> Path {
        let events = losses::events(self.samples);
        let settled: Vec<_> = events
            .iter()
            .filter(|event| event.began >= self.warmup_ends)
            .collect();
        let stretches = self.stretches(&events);
        let ceiling = losses::common_window(&settled).filter(|_| !self.uses_bbr);
        let after_a_queue = settled
            .iter()
            .filter(|event| self.idle.queueing(event.rtt).is_some());
        let queues_cause_losses = after_a_queue.count() * 5 > settled.len() * 4;
        let capacity = self.capacity(&stretches, ceiling.is_some(), queues_cause_losses);
        // A host that stalls makes a few longer round trips, which are no queue.
        let longest_rtt = quantile(self.samples.iter().map(|it| it.tcp.rtt), 0.99);
        let longest_wait = longest_rtt.and_then(|rtt| self.idle.queueing(rtt));
        let wait_before = |event: &LossEvent| self.idle.queueing(event.rtt);
        let full_wait = events
            .iter()
            .filter_map(wait_before)
            .max()
            .min(longest_wait);
        let found_it_full = |event: &&LossEvent| {
            let waits = wait_before(event).zip(longest_wait);
            capacity.is_some()
                && (waits.is_some_and(|(wait, longest)| wait >= longest.mul_f64(0.75))
                    || ceiling.is_some_and(|window| event.is_near(window)))
        };
        let overflows: Vec<_> = events.iter().filter(found_it_full).collect();
        // Repairing a large overflow takes more than one round trip.
        let overflowed = |event: &LossEvent| {
            let latest =
                overflows[..overflows.partition_point(|it| it.began <= event.began)].last();
            latest.is_some_and(|it| event.began <= it.repaired + it.rtt)
        };
        let held = |wait| capacity.map_or(Size::ZERO, |rate| rate.size_in(wait));
        let queue = (!overflows.is_empty()).then(|| {
            let unseen = (self.idle.rtt / 20).max(HOST_DELAY);
            held(full_wait.unwrap_or(unseen))
        });

        let window = &self.samples[self.samples.partition_point(|it| it.at < self.warmup_ends)..];
        let gain = |count: fn(&TcpInfo) -> u64| {
            let ends = window.first().zip(window.last());
            ends.map_or(0, |(first, last)| {
                count(&last.tcp).saturating_sub(count(&first.tcp))
            })
        };
        let sent = gain(|tcp| tcp.sent_segments).max(1) as f64;
        let random: Vec<_> = settled.into_iter().filter(|it| !overflowed(it)).collect();
        let resent = gain(|tcp| tcp.retransmitted_segments);
        let lost = resent.min(random.iter().map(|event| event.segments).sum());
        Path {
            capacity,
            queue,
            longest_queue: held(longest_wait.unwrap_or_default()),
            resent: (resent as f64 / sent).min(1.0),
            random_loss: (lost as f64 / sent).min(1.0),
            loss_burst: losses::burst(&random, window),
            random_losses: random.len(),
        }
    }

    fn capacity(
        &self,
        stretches: &[Stretch],
        has_ceiling: bool,
        queues_cause_losses: bool,
    ) -> Option<Rate> {
        /// A queue that stands for this much of the time is no accident. Nor is a brief one before each loss.
        const LASTING: f64 = 0.25;
        let queued = stretches
            .iter()
            .filter(|it| self.idle.queueing(it.rtt).is_some());
        let (time, rates) = (
            queued.clone().map(|it| it.length).sum::<Duration>(),
            queued.map(|it| it.rate),
        );
        let measured = self.samples.last()?.at - self.warmup_ends;
        let best = quantile(stretches.iter().map(|it| it.rate), 0.9);
        // Behind a queue of its own making a stream stays at its best rate. Behind a busy host's delays it does not.
        let is_level = quantile(rates.clone(), 0.25)
            .zip(best)
            .is_some_and(|(low, best)| share(low, best) > 0.85);
        let with_queue = quantile(rates, 0.5)
            .filter(|_| is_level && (queues_cause_losses || time >= measured.mul_f64(LASTING)));
        let capacity = match with_queue {
            Some(rate) => rate,
            None if has_ceiling => best?,
            None if self.uses_bbr && !self.ran_out_of_window() => self.rate_of_bbr()?,
            None => return None,
        };
        let is_the_cap = self
            .cap
            .is_some_and(|cap| share(capacity, cap) >= AT_THE_CAP);
        (!is_the_cap && !self.was_busy && capacity > Rate::ZERO).then_some(capacity)
    }

    fn settled(&self) -> impl Iterator<Item = &TcpSample> {
        self.samples.iter().filter(|it| it.at >= self.warmup_ends)
    }

    fn ran_out_of_window(&self) -> bool {
        let samples = self.settled().map(|it| (it.at - self.warmup_ends, &it.tcp));
        Flow::of(&samples.collect::<Vec<_>>(), self.idle.rtt)
            .is_some_and(|it| it.full_buffer().is_some())
    }

    /// BBR keeps its pace through losses, so every stretch counts. The median leaves out its pauses.
    fn rate_of_bbr(&self) -> Option<Rate> {
        let stretches = self.stretches(&[]);
        quantile(stretches.iter().map(|it| it.rate), 0.6)
    }

    fn stretches(&self, events: &[LossEvent]) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        let mut rest = &self.samples[self.samples.partition_point(|it| it.at < self.warmup_ends)..];
        while let Some(first) = rest.first() {
            // Packets come in clumps that repeat with each round trip, so a stretch is a whole number of them.
            let rtt = first.tcp.rtt.max(HOST_DELAY);
            let length = rtt.mul_f64(SHORTEST_STRETCH.div_duration_f64(rtt).ceil());
            let Some(end) = rest.iter().position(|it| it.at >= first.at + length) else {
                break;
            };
            let last = rest[end];
            // The acknowledgement that ends a repair covers all that arrived meanwhile.
            let is_disturbed = |it: &LossEvent| it.began <= last.at && it.repaired >= first.at;
            if events.iter().any(is_disturbed) {
                rest = &rest[1..];
                continue;
            }
            stretches.push(Stretch {
                length: last.at - first.at,
                rate: Rate::of(last.tcp.acked - first.tcp.acked, last.at - first.at),
                rtt: quantile(rest[..=end].iter().map(|it| it.tcp.rtt), 0.25).unwrap_or(rtt),
            });
            rest = &rest[end..];
        }
        stretches
    }
}

pub fn share(part: Rate, whole: Rate) -> f64 {
    part.bytes_per_second() / whole.bytes_per_second()
}

/// The value that `share` of the values lie below.
pub fn quantile<T: Ord + Copy>(values: impl Iterator<Item = T>, share: f64) -> Option<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    let last = values.len().checked_sub(1)?;
    Some(values[(last as f64 * share).round() as usize])
}
