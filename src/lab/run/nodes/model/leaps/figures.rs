//! A sample's counts and levels as rows of numbers, so that all of them can be averaged and scaled alike.

use std::time::Duration;

use crate::lab::run::sample::Sample;
use crate::network::shaper::{TCP_IP_HEADERS, Tally};
use crate::protocol::wire::stream::WAL_HEADER;
use crate::values::units::Size;

trait Figure {
    fn get(&self) -> f64;
    fn set(&mut self, value: f64);
}

impl Figure for u64 {
    fn get(&self) -> f64 {
        *self as f64
    }

    fn set(&mut self, value: f64) {
        *self = value as u64;
    }
}

impl Figure for u32 {
    fn get(&self) -> f64 {
        f64::from(*self)
    }

    fn set(&mut self, value: f64) {
        *self = value.round() as u32;
    }
}

impl Figure for Size {
    fn get(&self) -> f64 {
        self.0.get()
    }

    fn set(&mut self, value: f64) {
        self.0.set(value);
    }
}

impl Figure for Duration {
    fn get(&self) -> f64 {
        self.as_nanos() as u64 as f64
    }

    fn set(&mut self, value: f64) {
        *self = Self::from_nanos(value as u64);
    }
}

/// What a sample does not have stays missing.
impl<T: Figure> Figure for Option<T> {
    fn get(&self) -> f64 {
        self.as_ref().map_or(0.0, Figure::get)
    }

    fn set(&mut self, value: f64) {
        if let Some(figure) = self {
            figure.set(value);
        }
    }
}

/// The first `BY_VOLUME` of its `N` figures grow with the WAL that flows, and the others do not.
#[derive(Debug, Clone, Copy)]
pub struct Row<const N: usize, const BY_VOLUME: usize>([f64; N]);

pub type Levels = Row<14, 6>;

impl<const N: usize, const BY_VOLUME: usize> Default for Row<N, BY_VOLUME> {
    fn default() -> Self {
        Self([0.0; N])
    }
}

impl<const N: usize, const BY_VOLUME: usize> Row<N, BY_VOLUME> {
    fn read(figures: [&mut dyn Figure; N]) -> Self {
        Self(figures.map(|it| it.get()))
    }

    fn add_to(&self, figures: [&mut dyn Figure; N]) {
        for (figure, added) in figures.into_iter().zip(self.0) {
            figure.set(figure.get() + added);
        }
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        self.add_scaled(other, factor, factor);
    }

    pub fn add_scaled(&mut self, other: &Self, by_volume: f64, others: f64) {
        for (index, (sum, figure)) in self.0.iter_mut().zip(other.0).enumerate() {
            *sum += figure * if index < BY_VOLUME { by_volume } else { others };
        }
    }
}

/// The counts that a leap has to extend, apart from those that follow from a standby's position.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub forward: Traffic,
    back: Traffic,
    /// The bytes that the receiver has read.
    received: f64,
    of_loops: Row<8, 0>,
    /// These start again with each connection.
    of_connection: Row<6, 3>,
}

/// What one direction of a link was offered and has dropped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub segments: f64,
    bytes: f64,
    pub loss_drops: f64,
    pub queue_drops: f64,
}

impl Traffic {
    fn of(tally: Tally) -> Self {
        Self {
            segments: tally.offered_segments.get(),
            bytes: tally.offered_bytes.get(),
            loss_drops: tally.loss_drops.get(),
            queue_drops: tally.queue_drops.get(),
        }
    }

    fn add(&mut self, other: &Self, factor: f64) {
        self.segments += other.segments * factor;
        self.bytes += other.bytes * factor;
        self.loss_drops += other.loss_drops * factor;
        self.queue_drops += other.queue_drops * factor;
    }

    /// Nothing is on its way at the ends of a leap, so all that is not dropped is delivered.
    fn add_to(&self, tally: &mut Tally) {
        let [segments, lost, refused] =
            [self.segments, self.loss_drops, self.queue_drops].map(|it| it as u64);
        let delivered = segments.saturating_sub(lost + refused);
        tally.offered_segments += segments;
        tally.offered_bytes += self.bytes as u64;
        tally.loss_drops += lost;
        tally.queue_drops += refused;
        tally.delivered_segments += delivered;
        tally.delivered_bytes += (self.bytes * delivered as f64 / self.segments.max(1.0)) as u64;
    }
}

impl Counts {
    const MESSAGES: usize = 0;
    const ACKED: usize = 0;
    const SENT_SEGMENTS: usize = 1;
    const RETRANSMITTED: usize = 2;

    fn visit<T>(
        sample: &mut Sample,
        visit: impl FnOnce([&mut dyn Figure; 8], [&mut dyn Figure; 6]) -> T,
    ) -> T {
        let (mut no_tcp, mut no_sender, mut no_disk) = Default::default();
        let tcp = sample.tcp.as_mut().unwrap_or(&mut no_tcp);
        let sender = sample.sender.as_mut().unwrap_or(&mut no_sender);
        let disk = sample.disk.as_mut().unwrap_or(&mut no_disk);
        visit(
            [
                &mut sample.progress.messages,
                &mut sample.progress.last.index,
                &mut sample.receiver_waiting,
                &mut sender.reading,
                &mut sender.blocked,
                &mut sender.caught_up,
                &mut disk.fsyncs,
                &mut disk.syncing,
            ],
            [
                &mut tcp.acked,
                &mut tcp.sent_segments,
                &mut tcp.retransmitted_segments,
                &mut tcp.busy,
                &mut tcp.rwnd_limited,
                &mut tcp.sndbuf_limited,
            ],
        )
    }

    pub fn of(mut sample: Sample) -> Self {
        let (link, received) = (sample.link.unwrap_or_default(), sample.wire_bytes.get());
        Self::visit(&mut sample, |of_loops, of_connection| Self {
            forward: Traffic::of(link.forward),
            back: Traffic::of(link.back),
            received,
            of_loops: Row::read(of_loops),
            of_connection: Row::read(of_connection),
        })
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        self.forward.add(&other.forward, factor);
        self.back.add(&other.back, factor);
        self.received += other.received * factor;
        self.of_loops.add(&other.of_loops, factor);
        self.of_connection.add(&other.of_connection, factor);
    }

    /// Adds the counts of a leap that brought `flushed` of WAL, and lasted `by_time` times as long as `seen` did.
    ///
    /// What was sent in a stretch and what was received in it differ by what was on its way. So the bytes follow
    /// from the WAL, and the segments from the bytes.
    pub fn extend(&mut self, seen: &Self, by_time: f64, flushed: Size, standbys_on_link: u32) {
        let messages = seen.of_loops.0[Self::MESSAGES] * by_time;
        let received = flushed.get() + messages * WAL_HEADER.get();
        let [sent, again] =
            [Self::SENT_SEGMENTS, Self::RETRANSMITTED].map(|it| seen.of_connection.0[it]);
        let payload = seen.forward.bytes - seen.forward.segments * f64::from(TCP_IP_HEADERS);
        let by_volume = match standbys_on_link {
            1 => received / (payload * (1.0 - again / sent.max(1.0))).max(1.0),
            _ => received / seen.received.max(1.0),
        };
        let acked = self.of_connection.0[Self::ACKED] + received;
        self.forward.add(&seen.forward, by_volume);
        self.back.add(&seen.back, by_time);
        self.received += received;
        self.of_loops.add(&seen.of_loops, by_time);
        self.of_connection
            .add_scaled(&seen.of_connection, by_volume, by_time);
        self.of_connection.0[Self::ACKED] = acked;
    }

    pub fn add_to(&self, sample: &mut Sample) {
        if let Some(link) = &mut sample.link {
            self.forward.add_to(&mut link.forward);
            self.back.add_to(&mut link.back);
        }
        sample
            .wire_bytes
            .set(sample.wire_bytes.get() + self.received);
        Self::visit(sample, |of_loops, of_connection| {
            self.of_loops.add_to(of_loops);
            self.of_connection.add_to(of_connection);
        });
    }

    pub fn forget_connection(&mut self) {
        self.of_connection = Row::default();
    }
}

impl Levels {
    fn visit<T>(sample: &mut Sample, visit: impl FnOnce([&mut dyn Figure; 14]) -> T) -> T {
        let (mut no_tcp, mut no_load) = Default::default();
        let tcp = sample.tcp.as_mut().unwrap_or(&mut no_tcp);
        let load = sample.load.as_mut().unwrap_or(&mut no_load);
        visit([
            &mut load.lags.sent.bytes,
            &mut load.lags.write.bytes,
            &mut load.lags.flush.bytes,
            &mut load.lags.apply.bytes,
            &mut tcp.in_flight,
            &mut tcp.unsent,
            &mut load.lags.sent.time,
            &mut load.lags.write.time,
            &mut load.lags.flush.time,
            &mut load.lags.apply.time,
            &mut tcp.rtt,
            &mut tcp.cwnd,
            &mut tcp.peer_window,
            &mut load.primary.waiting_for_rows,
        ])
    }

    pub fn of(mut sample: Sample) -> Self {
        Self::visit(&mut sample, Self::read)
    }

    pub fn put_in(&self, sample: &mut Sample) {
        Self::visit(sample, |figures| {
            for (figure, level) in figures.into_iter().zip(self.0) {
                figure.set(level);
            }
        });
    }
}
