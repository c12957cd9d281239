//! A sample's counts and levels as rows of numbers, so that all of them can be averaged and scaled alike.

use std::ops::Range;
use std::time::Duration;

use crate::lab::run::sample::Sample;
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

pub type Counts = Row<25, 10>;
pub type Levels = Row<14, 6>;

impl<const N: usize, const BY_VOLUME: usize> Default for Row<N, BY_VOLUME> {
    fn default() -> Self {
        Self([0.0; N])
    }
}

impl<const N: usize, const BY_VOLUME: usize> Row<N, BY_VOLUME> {
    pub fn add(&mut self, other: &Self, factor: f64) {
        self.add_scaled(other, factor, factor);
    }

    pub fn add_scaled(&mut self, other: &Self, by_volume: f64, others: f64) {
        for (index, (sum, figure)) in self.0.iter_mut().zip(other.0).enumerate() {
            *sum += figure * if index < BY_VOLUME { by_volume } else { others };
        }
    }
}

impl Counts {
    /// These start again with each connection.
    const OF_CONNECTION: Range<usize> = 7..13;

    /// The bytes that the standby has flushed are not among them, since those follow from its position.
    fn visit<T>(sample: &mut Sample, visit: impl FnOnce([&mut dyn Figure; 25]) -> T) -> T {
        let (mut no_tcp, mut no_link, mut no_sender, mut no_disk) = Default::default();
        let tcp = sample.tcp.as_mut().unwrap_or(&mut no_tcp);
        let link = sample.link.as_mut().unwrap_or(&mut no_link);
        let sender = sample.sender.as_mut().unwrap_or(&mut no_sender);
        let disk = sample.disk.as_mut().unwrap_or(&mut no_disk);
        visit([
            &mut sample.wire_bytes,
            &mut link.forward.offered_segments,
            &mut link.forward.offered_bytes,
            &mut link.forward.delivered_segments,
            &mut link.forward.delivered_bytes,
            &mut link.forward.loss_drops,
            &mut link.forward.queue_drops,
            &mut tcp.acked,
            &mut tcp.sent_segments,
            &mut tcp.retransmitted_segments,
            &mut tcp.busy,
            &mut tcp.rwnd_limited,
            &mut tcp.sndbuf_limited,
            &mut link.back.offered_segments,
            &mut link.back.offered_bytes,
            &mut link.back.delivered_segments,
            &mut link.back.delivered_bytes,
            &mut sample.progress.messages,
            &mut sample.progress.last.index,
            &mut sample.receiver_waiting,
            &mut sender.reading,
            &mut sender.blocked,
            &mut sender.caught_up,
            &mut disk.fsyncs,
            &mut disk.syncing,
        ])
    }

    pub fn of(mut sample: Sample) -> Self {
        Self::visit(&mut sample, |figures| Self(figures.map(|it| it.get())))
    }

    pub fn add_to(&self, sample: &mut Sample) {
        Self::visit(sample, |figures| {
            for (figure, added) in figures.into_iter().zip(self.0) {
                figure.set(figure.get() + added);
            }
        });
    }

    pub fn forget_connection(&mut self) {
        self.0[Self::OF_CONNECTION].fill(0.0);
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
        Self::visit(&mut sample, |figures| Self(figures.map(|it| it.get())))
    }

    pub fn put_in(&self, sample: &mut Sample) {
        Self::visit(sample, |figures| {
            for (figure, level) in figures.into_iter().zip(self.0) {
                figure.set(level);
            }
        });
    }
}
