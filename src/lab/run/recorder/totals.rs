//! Samples added up over a stretch of a run.
//!
//! A new connection starts its counters again, so each sample adds only what it gained on the one before.

use std::time::Duration;

use crate::lab::run::sample::{Cpu, LatencySums, Sample, SenderTimes};
use crate::replication::primary::{StageLag, Stages};
use crate::results::{self, Activity, CpuCost, Lag, RoundTripRate, Second, TcpSummary, TimeShares};
use crate::sys::ThreadTimes;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Rate, Size};

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Totals that can take in those of the stretch after them.
trait Merge {
    fn merge(&mut self, later: &Self);
}

impl<T: Merge + Clone> Merge for Option<T> {
    fn merge(&mut self, later: &Self) {
        match (self.as_mut(), later) {
            (Some(own), Some(later)) => own.merge(later),
            (None, later) => self.clone_from(later),
            (_, None) => {}
        }
    }
}

macro_rules! merge_by_adding {
    ($($type:ty),+) => {$(
        impl Merge for $type {
            fn merge(&mut self, later: &Self) {
                *self += *later;
            }
        }
    )+};
}
merge_by_adding!(u64, Size, Duration, LatencySums);

/// Merges a struct field by field. Those after the semicolon take the later value.
macro_rules! merge_fields {
    ($type:ty: $($field:ident),+ $(; $($latest:ident),+)?) => {
        impl Merge for $type {
            fn merge(&mut self, later: &Self) {
                $(self.$field.merge(&later.$field);)+
                $($(self.$latest = later.$latest;)+)?
            }
        }
    };
}
merge_fields!(SenderTimes: reading, blocked, caught_up; is_polled);
merge_fields!(ThreadTimes: running, waiting_for_core);
merge_fields!(Cpu: sender, receiver, emulator);
merge_fields!(Stages<LagTotals>: sent, write, flush, apply);
merge_fields!(LagTotals: bytes, ms);
merge_fields!(TcpTotals: in_flight, unsent, cwnd, window, rtt_ms, acked, sent, retransmitted,
    rwnd_limited, sndbuf_limited; send_buffer);
merge_fields!(Totals: time, delivered, written, commits, waiting_for_rows, tcp, sender, fsyncs,
    syncing, waiting, lags, cpu, round_trips);

/// A sampled level over a stretch. Samples may be far apart on the model, so each counts for its time.
#[derive(Debug, Clone, Copy)]
struct Level {
    /// The level times the seconds for which it held.
    area: f64,
    seconds: f64,
    least: f64,
    peak: f64,
    last: f64,
}

impl Level {
    fn held(value: f64, time: Duration) -> Self {
        Self::moving(value, value, time)
    }

    /// It went from `from` to `to` in a straight line. `from` belongs to the stretch before.
    fn moving(from: f64, to: f64, time: Duration) -> Self {
        Self {
            area: from.midpoint(to) * time.as_secs_f64(),
            seconds: time.as_secs_f64(),
            least: to,
            peak: to,
            last: to,
        }
    }

    fn mean(self) -> f64 {
        if self.seconds > 0.0 {
            (self.area / self.seconds).min(self.peak)
        } else {
            self.last
        }
    }
}

impl Merge for Level {
    fn merge(&mut self, later: &Self) {
        *self = Self {
            area: self.area + later.area,
            seconds: self.seconds + later.seconds,
            least: self.least.min(later.least),
            peak: self.peak.max(later.peak),
            last: later.last,
        };
    }
}

#[derive(Debug, Clone, Copy)]
struct TcpTotals {
    in_flight: Level,
    unsent: Level,
    cwnd: Level,
    window: Option<Level>,
    rtt_ms: Level,
    send_buffer: Size,
    acked: Size,
    sent: u64,
    retransmitted: u64,
    rwnd_limited: Duration,
    sndbuf_limited: Duration,
}

impl TcpTotals {
    fn between(before: TcpInfo, now: TcpInfo, time: Duration) -> Self {
        let level = |size: Size| Level::held(size.bytes() as f64, time);
        Self {
            in_flight: level(now.in_flight),
            unsent: level(now.unsent),
            cwnd: level(now.cwnd),
            window: now.peer_window.map(level),
            rtt_ms: Level::held(millis(now.rtt), time),
            send_buffer: now.send_buffer,
            acked: now.acked - before.acked,
            sent: now.sent_segments.saturating_sub(before.sent_segments),
            retransmitted: now
                .retransmitted_segments
                .saturating_sub(before.retransmitted_segments),
            rwnd_limited: now.rwnd_limited.saturating_sub(before.rwnd_limited),
            sndbuf_limited: now.sndbuf_limited.saturating_sub(before.sndbuf_limited),
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct LagTotals {
    bytes: Level,
    ms: Option<Level>,
}

impl LagTotals {
    fn between(before: StageLag, now: StageLag, time: Duration) -> Self {
        let ms = |lag| Level::moving(millis(before.time.unwrap_or(lag)), millis(lag), time);
        Self {
            bytes: Level::moving(before.bytes.bytes() as f64, now.bytes.bytes() as f64, time),
            ms: now.time.map(ms),
        }
    }

    fn summary(self, is_untimed: bool) -> results::StageLag {
        let ms = self.ms.filter(|_| !is_untimed);
        results::StageLag {
            mean_bytes: self.bytes.mean(),
            max_bytes: self.bytes.peak as u64,
            mean_ms: ms.map(Level::mean),
            max_ms: ms.map(|ms| ms.peak),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub time: Duration,
    delivered: Size,
    /// What the primary flushed.
    pub written: Size,
    /// None until a commit has returned.
    pub commits: Option<u64>,
    waiting_for_rows: Option<Level>,
    tcp: Option<TcpTotals>,
    sender: Option<SenderTimes>,
    pub fsyncs: u64,
    syncing: Option<Duration>,
    waiting: Duration,
    lags: Option<Stages<LagTotals>>,
    cpu: Option<Cpu>,
    round_trips: Option<LatencySums>,
}

impl Totals {
    pub fn between(before: &Sample, now: &Sample) -> Self {
        let time = now.at - before.at;
        let (disk, sender) = (
            before.disk.unwrap_or_default(),
            before.sender.unwrap_or_default(),
        );
        let loads = now.load.map(|load| (before.load.unwrap_or(load), load));
        let primaries = loads.map(|(earlier, load)| (earlier.primary, load.primary));
        Self {
            time,
            delivered: now.progress.last.total - before.progress.last.total,
            written: primaries.map_or(Size::ZERO, |(earlier, now)| now.flushed - earlier.flushed),
            commits: primaries
                .filter(|(_, now)| now.commits > 0)
                .map(|(earlier, now)| now.commits.saturating_sub(earlier.commits)),
            waiting_for_rows: primaries
                .and_then(|(_, now)| Some(Level::held(now.waiting_for_rows?.into(), time))),
            tcp: now
                .tcp
                .map(|tcp| TcpTotals::between(before.tcp.unwrap_or_default(), tcp, time)),
            sender: now.sender.map(|now| SenderTimes {
                reading: now.reading.saturating_sub(sender.reading),
                blocked: now.blocked.saturating_sub(sender.blocked),
                caught_up: now.caught_up.saturating_sub(sender.caught_up),
                is_polled: now.is_polled,
            }),
            fsyncs: now
                .disk
                .map_or(0, |it| it.fsyncs.saturating_sub(disk.fsyncs)),
            syncing: now.disk.map(|it| it.syncing.saturating_sub(disk.syncing)),
            waiting: now.receiver_waiting.saturating_sub(before.receiver_waiting),
            lags: loads.map(|(earlier, load)| {
                let lags = earlier.lags.zip(load.lags);
                lags.map(|(before, now)| LagTotals::between(before, now, time))
            }),
            cpu: before.cpu.zip(now.cpu).map(|(earlier, cpu)| Cpu {
                sender: thread_times(earlier.sender, cpu.sender),
                receiver: thread_times(earlier.receiver, cpu.receiver),
                emulator: (earlier.emulator.zip(cpu.emulator))
                    .map(|(earlier, running)| running.saturating_sub(earlier)),
            }),
            round_trips: now
                .round_trips
                .map(|sums| sums.since(before.round_trips.unwrap_or_default())),
        }
    }

    pub fn merge(&mut self, later: &Self) {
        Merge::merge(self, later);
    }

    /// Bytes across the link, as smoothly as they can be seen.
    pub fn crossed(&self) -> Size {
        self.tcp.map_or(self.delivered, |tcp| tcp.acked)
    }

    pub fn least_lags(&self) -> Option<Stages<Size>> {
        Some(self.lags?.map(|lag| Size(lag.bytes.least as u64)))
    }

    fn share(&self, time: Duration) -> f64 {
        if self.time.is_zero() {
            0.0
        } else {
            time.div_duration_f64(self.time).min(1.0)
        }
    }

    pub fn second(&self, end: Moment, warmup: bool) -> Second {
        let per_second = |size| Rate::of(size, self.time).bytes_per_second();
        let apply = self.lags.map(|lags| lags.apply);
        // An idle standby goes on showing the time of its last lag.
        let had_wal = self.written > Size::ZERO || apply.is_some_and(|lag| lag.bytes.peak > 0.0);
        Second {
            seconds: end.since_start().as_millis() as f64 / 1e3,
            warmup,
            written_bytes_per_second: self.lags.map(|_| per_second(self.written)),
            bytes_per_second: per_second(self.delivered),
            wire_bytes_per_second: self.tcp.map(|tcp| per_second(tcp.acked)),
            in_flight_bytes: self.tcp.map(|tcp| tcp.in_flight.mean().round()),
            rtt_ms: self.loaded_rtt_ms(),
            sender_blocked: self.activity().timed().map(|shares| shares.sender_blocked),
            receiver_syncing: self.syncing.map(|time| self.share(time)),
            flush_lag_bytes: self.lags.map(|lags| lags.flush.bytes.last as u64),
            apply_lag_bytes: apply.map(|lag| lag.bytes.last as u64),
            max_apply_lag_bytes: apply.map(|lag| lag.bytes.peak as u64),
            apply_lag_ms: apply.and_then(|lag| Some(lag.ms.filter(|_| had_wal)?.peak)),
            commits: self.commits,
            round_trips: self.round_trips(),
        }
    }

    pub fn clients_waiting_for_rows(&self) -> Option<f64> {
        self.waiting_for_rows.map(Level::mean)
    }

    pub fn loaded_rtt_ms(&self) -> Option<f64> {
        Some(self.tcp?.rtt_ms.mean())
    }

    pub fn tcp(&self, receive_buffer: Option<Size>) -> Option<TcpSummary> {
        let (tcp, mean) = (self.tcp?, |level: Level| level.mean().round());
        Some(TcpSummary {
            acked_bytes_per_second: Rate::of(tcp.acked, self.time).bytes_per_second(),
            mean_in_flight_bytes: mean(tcp.in_flight),
            max_in_flight_bytes: tcp.in_flight.peak as u64,
            mean_unsent_bytes: mean(tcp.unsent),
            mean_congestion_window_bytes: mean(tcp.cwnd),
            mean_receive_window_bytes: tcp.window.map_or(0.0, mean),
            max_receive_window_bytes: tcp.window.map_or(0, |it| it.peak as u64),
            send_buffer_bytes: tcp.send_buffer.bytes(),
            receive_buffer_bytes: receive_buffer.map(Size::bytes),
            sent_segments: tcp.sent,
            retransmitted_segments: tcp.retransmitted,
            rwnd_limited: self.share(tcp.rwnd_limited),
            sndbuf_limited: self.share(tcp.sndbuf_limited),
        })
    }

    pub fn round_trips(&self) -> Option<RoundTripRate> {
        Some(self.round_trips?.rate(self.time))
    }

    pub fn activity(&self) -> Activity {
        let Some(sender) = self.sender else {
            return Activity::Unknown;
        };
        let shares = TimeShares {
            sender_reading: self.share(sender.reading),
            sender_blocked: self.share(sender.blocked),
            sender_caught_up: self.share(sender.caught_up),
            receiver_syncing: self.share(self.syncing.unwrap_or_default()),
            receiver_waiting: self.share(self.waiting),
        };
        if sender.is_polled {
            Activity::Polled(shares)
        } else {
            Activity::Timed(shares)
        }
    }

    pub fn lag(&self, untimed: Stages<bool>) -> Option<Lag> {
        let stages = self.lags?.zip(untimed);
        let Stages {
            sent,
            write,
            flush,
            apply,
        } = stages.map(|(totals, is_untimed)| totals.summary(is_untimed));
        Some(Lag {
            sent,
            write,
            flush,
            apply,
        })
    }

    pub fn cpu(&self, peak_memory: Option<Size>) -> Option<CpuCost> {
        let Cpu {
            sender,
            receiver,
            emulator,
        } = self.cpu?;
        let gib = self.delivered.as_mib() / 1024.0;
        let per_gib = |thread: ThreadTimes| {
            if gib > 0.0 {
                thread.running.as_secs_f64() / gib
            } else {
                0.0
            }
        };
        Some(CpuCost {
            sender: self.share(sender.running),
            receiver: self.share(receiver.running),
            emulator: emulator.map(|running| self.share(running)),
            waiting_for_core: Some(
                self.share(sender.waiting_for_core.max(receiver.waiting_for_core)),
            ),
            sender_seconds_per_gib: per_gib(sender),
            receiver_seconds_per_gib: per_gib(receiver),
            peak_memory_bytes: peak_memory.map(Size::bytes),
        })
    }
}

fn thread_times(before: ThreadTimes, now: ThreadTimes) -> ThreadTimes {
    ThreadTimes {
        running: now.running.saturating_sub(before.running),
        waiting_for_core: now.waiting_for_core.saturating_sub(before.waiting_for_core),
    }
}
