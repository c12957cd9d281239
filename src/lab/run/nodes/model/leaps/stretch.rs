//! What was seen in a stretch of time that was played packet by packet.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::figures::{Counts, Levels};
use crate::lab::run::sample::{Sample, Samples};
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::latency_histogram;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

/// How far the upstream of `standby` has flushed. A backlog has no end.
pub fn supply(topology: &Topology, samples: &Samples, standby: NodeId) -> Option<Lsn> {
    match topology.upstream_standby(standby) {
        Some(upstream) => Some(samples[&upstream].flush_position),
        None => Some(samples[&standby].load?.primary.flushed),
    }
}

/// What a standby has said is flushed, and not yet replayed.
pub fn unreplayed(sample: &Sample) -> Size {
    let lags = sample.load.unwrap_or_default().lags;
    lags.apply.bytes - lags.flush.bytes
}

/// The slope of the straight line that fits a growing count best. Things arrive in lumps, so the first and the last
/// point alone would need a far longer stretch for the same accuracy.
#[derive(Debug, Clone, Copy, Default)]
pub struct Trend {
    pub points: u64,
    mean_time: f64,
    mean_count: f64,
    variance: f64,
    covariance: f64,
}

impl Trend {
    fn add(&mut self, at: Moment, count: u64) {
        let (time, count) = (at.since_start().as_secs_f64(), count as f64);
        self.points += 1;
        let from_mean = time - self.mean_time;
        self.mean_time += from_mean / self.points as f64;
        self.mean_count += (count - self.mean_count) / self.points as f64;
        self.variance += from_mean * (time - self.mean_time);
        self.covariance += from_mean * (count - self.mean_count);
    }

    /// Takes in the slope of another line. No point may be added afterwards.
    fn absorb(&mut self, other: &Self) {
        self.points += other.points;
        self.variance += other.variance;
        self.covariance += other.covariance;
    }

    pub fn per_second(&self) -> f64 {
        self.covariance / self.variance.max(f64::MIN_POSITIVE)
    }
}

/// The length of a queue over a stretch.
#[derive(Debug, Clone, Copy)]
pub struct Queue {
    pub least: Size,
    sum: f64,
    samples: u64,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            least: Size(u64::MAX),
            sum: 0.0,
            samples: 0,
        }
    }
}

impl Queue {
    fn add(&mut self, length: Size) {
        self.absorb(&Self {
            least: length,
            sum: length.bytes() as f64,
            samples: 1,
        });
    }

    fn absorb(&mut self, other: &Self) {
        self.least = self.least.min(other.least);
        self.sum += other.sum;
        self.samples += other.samples;
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.samples as f64
    }
}

#[derive(Debug, Clone, Default)]
pub struct StreamStretch {
    pub counts: Counts,
    /// Summed over time, in seconds.
    pub levels: Levels,
    pub flushed: Size,
    pub deliveries: Trend,
    /// The most that was flushed from one sample to the next.
    pub largest_flush: Size,
    pub messages: u64,
    pub wire_bytes: Size,
    /// What the upstream has flushed and the standby has not.
    pub unflushed: Queue,
    pub unreplayed: Queue,
    in_flight: Queue,
    congestion_window: Queue,
    /// The largest window of the peer's, and the largest send buffer.
    pub buffers: [Size; 2],
    /// The sender had nothing to send for a time.
    pub has_caught_up: bool,
    /// The receiver had nothing to read for a time.
    pub has_waited: bool,
    /// The time in which TCP had data to send.
    pub busy: Duration,
    /// The round trips in which TCP sent something again.
    pub losses: u64,
    last_loss: Moment,
}

impl StreamStretch {
    fn add(&mut self, before: &Sample, now: &Sample, supply: Option<Lsn>) {
        self.counts.add(&Counts::of(*now), 1.0);
        self.counts.add(&Counts::of(*before), -1.0);
        self.levels
            .add(&Levels::of(*now), (now.at - before.at).as_secs_f64());
        let flushed = now.flush_position - before.flush_position;
        self.flushed += flushed;
        self.largest_flush = self.largest_flush.max(flushed);
        if now.progress.last != before.progress.last {
            let delivery = now.progress.last;
            self.deliveries.add(delivery.at, delivery.total.bytes());
        }
        self.messages += now.progress.messages - before.progress.messages;
        self.wire_bytes +=
            now.wire_bytes.unwrap_or_default() - before.wire_bytes.unwrap_or_default();
        self.unflushed
            .add(supply.unwrap_or(Lsn::MAX) - now.flush_position);
        self.unreplayed.add(unreplayed(now));
        self.has_caught_up |= has_caught_up(before, now);
        self.has_waited |= now.receiver_waiting > before.receiver_waiting;
        let (earlier, tcp) = (before.tcp.unwrap_or_default(), now.tcp.unwrap_or_default());
        self.in_flight.add(tcp.in_flight);
        self.congestion_window.add(tcp.cwnd);
        self.note_buffers([tcp.peer_window.unwrap_or_default(), tcp.send_buffer]);
        self.busy += tcp.busy.saturating_sub(earlier.busy);
        if tcp.retransmitted_segments > earlier.retransmitted_segments {
            self.losses += u64::from(now.at - self.last_loss > tcp.rtt);
            self.last_loss = now.at;
        }
    }

    pub fn fills_window(&self) -> bool {
        self.in_flight.mean() >= 0.9 * self.congestion_window.mean()
    }

    fn note_buffers(&mut self, [window, buffer]: [Size; 2]) {
        self.buffers = [self.buffers[0].max(window), self.buffers[1].max(buffer)];
    }

    fn absorb(&mut self, other: &Self) {
        self.counts.add(&other.counts, 1.0);
        self.levels.add(&other.levels, 1.0);
        self.flushed += other.flushed;
        self.deliveries.absorb(&other.deliveries);
        self.largest_flush = self.largest_flush.max(other.largest_flush);
        self.messages += other.messages;
        self.wire_bytes += other.wire_bytes;
        self.unflushed.absorb(&other.unflushed);
        self.unreplayed.absorb(&other.unreplayed);
        self.in_flight.absorb(&other.in_flight);
        self.congestion_window.absorb(&other.congestion_window);
        self.note_buffers(other.buffers);
        self.has_caught_up |= other.has_caught_up;
        self.has_waited |= other.has_waited;
        self.busy += other.busy;
        self.losses += other.losses;
    }
}

/// The sender has had nothing to send at some time between two samples.
pub fn has_caught_up(before: &Sample, now: &Sample) -> bool {
    let caught_up = |sample: &Sample| sample.sender.unwrap_or_default().caught_up;
    caught_up(now) > caught_up(before)
}

#[derive(Debug, Clone)]
pub struct Stretch {
    pub length: Duration,
    /// In the order of the standbys.
    pub streams: Vec<StreamStretch>,
    /// What the primary flushed.
    pub written: Size,
    pub commits: Trend,
    /// Of the commits that returned, in microseconds.
    pub latencies: Histogram<u64>,
    /// The least by which the clients were behind their commit rate.
    pub overdue: Duration,
}

impl Stretch {
    pub fn new(topology: &Topology) -> Self {
        Self {
            length: Duration::ZERO,
            streams: vec![StreamStretch::default(); topology.standby_count() as usize],
            written: Size::ZERO,
            commits: Trend::default(),
            latencies: latency_histogram(),
            overdue: Duration::MAX,
        }
    }

    pub fn add(&mut self, topology: &Topology, before: &Samples, now: &Samples) {
        for (stream, (&standby, sample)) in self.streams.iter_mut().zip(now.iter()) {
            stream.add(&before[&standby], sample, supply(topology, now, standby));
        }
        let [before, now] = [before, now].map(|samples| &samples[&NodeId::FIRST_STANDBY]);
        self.length += now.at - before.at;
        if let Some((earlier, load)) = before.load.zip(now.load) {
            self.written += load.primary.flushed - earlier.primary.flushed;
            self.commits.add(now.at, load.primary.commits);
        }
    }

    pub fn add_commits(&mut self, latencies: impl Iterator<Item = Duration>, overdue: Duration) {
        for latency in latencies {
            self.latencies += latency.as_micros() as u64;
        }
        self.overdue = self.overdue.min(overdue);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.length += other.length;
        for (stream, other) in self.streams.iter_mut().zip(&other.streams) {
            stream.absorb(other);
        }
        self.written += other.written;
        self.commits.absorb(&other.commits);
        self.latencies += &other.latencies;
        self.overdue = self.overdue.min(other.overdue);
    }

    /// How fast a standby flushed. Where the rate wanders, the ends of the stretch tell more than a line does.
    pub fn rate(&self, standby: NodeId, wanders: bool) -> Rate {
        let stream = &self.streams[standby.standby_index()];
        if wanders {
            Rate::of(stream.flushed, self.length)
        } else {
            Rate::from_bytes_per_second(stream.deliveries.per_second())
        }
    }

    pub fn commits_per_second(&self, wanders: bool) -> f64 {
        if wanders {
            self.latencies.len() as f64 / self.length.as_secs_f64()
        } else {
            self.commits.per_second()
        }
    }
}
