//! The record of the stream to one standby.

use super::doubts::why_unsettled;
use super::events::EventWatch;
use super::schedule::Schedule;
use super::timeline::{Stage, Timeline};
use super::totals::Totals;
use crate::answers::trend;
use crate::lab::run::sample::{LiveLoad, Sample, StreamFacts};
use crate::network::shaper::Impairments;
use crate::network::topology::NodeId;
use crate::replication::primary::{StageLag, Stages};
use crate::results::{Failover, Following, KeptWal, MeasuredWindow, StreamMeasurement};
use crate::spec::RunSpec;
use crate::values::progress::Delivery;
use crate::values::units::{Moment, Rate, Size};

/// A part of the run that begins at a delivery, and lasts to the end.
pub struct Window {
    pub from: Delivery,
    /// The last sample before it.
    pub opened: Sample,
    stage: Stage,
}

pub struct StreamRecord<'a> {
    pub spec: &'a RunSpec,
    pub standby: NodeId,
    pub last: Sample,
    /// From the start of streaming.
    pub whole: Option<Window>,
    /// From the end of the warm-up.
    pub measured: Option<Window>,
    pub timeline: Timeline,
    pub events: EventWatch,
}

/// A standby goes on showing the time of its last lag until it gets further. That time is left out while it is
/// still the one from before the window `opened`.
fn without_stale_times(mut load: LiveLoad, opened: LiveLoad) -> LiveLoad {
    let written = load.primary.flushed - opened.primary.flushed;
    load.lags = load.lags.zip(opened.lags).map(|(lag, first)| {
        let is_stale = lag.time == first.time && written + first.bytes == lag.bytes;
        StageLag {
            time: lag.time.filter(|_| !is_stale),
            ..lag
        }
    });
    load
}

impl<'a> StreamRecord<'a> {
    pub fn new(spec: &'a RunSpec, standby: NodeId) -> Self {
        Self {
            spec,
            standby,
            last: Sample::default(),
            whole: None,
            measured: None,
            timeline: Timeline::new(spec.planned_length().unwrap_or_default()),
            events: EventWatch::new(spec, standby),
        }
    }

    pub fn link(&self) -> &'a Impairments {
        self.spec.topology.link_to(self.standby)
    }

    pub fn add(&mut self, sample: &Sample) {
        let before = std::mem::replace(&mut self.last, *sample);
        // Between bursts the flushed position is exact at any moment, but within one a few milliseconds
        // decide whether all of it is counted.
        if self.spec.story.period.is_some() && self.is_idle() {
            self.last.progress.last.at = sample.at;
        }
        if let (None, Some(at)) = (&self.whole, sample.progress.started) {
            self.whole = Some(Window {
                from: Delivery {
                    at,
                    ..Delivery::default()
                },
                opened: before,
                stage: Stage::Warmup,
            });
        }
        if let Some(opened) = self.measured.as_ref().and_then(|it| it.opened.load) {
            self.last.load = sample.load.map(|load| without_stale_times(load, opened));
        }
        let window = self.measured.as_ref().or(self.whole.as_ref());
        let stage = window.map_or(Stage::Connecting, |window| window.stage);
        self.timeline.add(stage, &before, &self.last);
        self.events.watch(&before, sample, stage == Stage::Measured);
    }

    /// The window opens at the latest delivery, or with no warm-up at the start of streaming.
    pub fn open_window(&mut self, at_start: bool) {
        self.measured = self.whole.as_ref().map(|whole| Window {
            from: if at_start {
                whole.from
            } else {
                self.last.progress.last
            },
            opened: self.last,
            stage: Stage::Measured,
        });
    }

    pub fn totals(&self, window: &Window) -> Totals {
        self.timeline.totals_from(window.stage)
    }

    /// It can never stream again, so nothing is to be waited for.
    pub fn is_stranded(&self) -> bool {
        self.last.retention.is_some_and(|it| it.is_stranded)
    }

    /// The standby has flushed all that a live load has written.
    pub fn is_idle(&self) -> bool {
        self.last.progress.last.index > 0
            && self
                .last
                .load
                .is_some_and(|load| load.lags.flush.bytes == Size::ZERO)
    }

    /// The measured window, unless the data ran out before that could tell much.
    pub fn telling_window(&self, gave_up: bool) -> Option<&Window> {
        let (window, last) = (self.measured.as_ref()?, self.last.progress.last);
        // A live load that goes on has not run out, and the whole would lay slow start's lag on it.
        let is_long_enough = self.spec.measuring.warmup.is_some()
            || self.spec.live_load().is_some() && !self.last.is_complete
            || last.at - window.from.at >= self.link().rtt * 10;
        (gave_up || (last.index > window.from.index && is_long_enough)).then_some(window)
    }

    pub fn usable_window(&self, gave_up: bool) -> Option<&Window> {
        self.telling_window(gave_up).or(self.whole.as_ref())
    }

    /// A stream that fell silent is measured to the end of its silence.
    pub fn window_end(&self, gave_up: bool) -> Moment {
        if gave_up {
            self.last.at
        } else {
            self.last.progress.last.at
        }
    }

    pub fn measurement(
        &self,
        schedule: &Schedule,
        facts: StreamFacts,
        peak_memory: Option<Size>,
        failover: Option<Failover>,
    ) -> StreamMeasurement {
        let progress = self.last.progress;
        let window = self
            .whole
            .as_ref()
            .zip(self.usable_window(schedule.gave_up))
            .map(|(whole, window)| {
                let (totals, length) = (
                    &self.totals(window),
                    self.window_end(schedule.gave_up) - window.from.at,
                );
                let tcp = totals.tcp(facts.receive_buffer);
                let flushed = Rate::of(progress.last.total - window.from.total, length);
                // Replay that keeps pace with the stream has the stream's rate.
                let applied = facts
                    .applied
                    .map_or(flushed, |applied| applied.min(flushed));
                MeasuredWindow {
                    bytes_per_second: flushed.bytes_per_second(),
                    applied_bytes_per_second: (self.spec.postgres_nodes().and(self.spec.wal()))
                        .map(|_| applied.bytes_per_second()),
                    warmup: window.from.at - whole.from.at,
                    length,
                    settled: why_unsettled(self, schedule, window).is_none()
                        && self.measured.is_some()
                        && !schedule.gave_up,
                    fsyncs: totals.fsyncs,
                    loaded_rtt_ms: totals.loaded_rtt_ms(),
                    send_buffer: facts
                        .send_buffer
                        .or(tcp.as_ref().map(|tcp| Size(tcp.send_buffer_bytes))),
                    tcp,
                    link: (self.last.link)
                        .map(|counters| counters.since(&window.opened.link.unwrap_or_default())),
                    activity: totals.activity(),
                    cpu: facts.cpu.clone().or_else(|| totals.cpu(peak_memory)),
                    following: self.following(window, totals, schedule, &facts),
                }
            });
        StreamMeasurement {
            standby: self.standby,
            bytes: progress.bytes,
            wire_bytes: self.last.wire_bytes,
            messages: progress.messages,
            records: progress.records,
            fsyncs: self.last.disk.map(|disk| disk.fsyncs),
            largest_message: progress.largest_message,
            reconnects: progress.connections.saturating_sub(1),
            idle_rtt: facts.idle_rtt,
            link: self.last.link,
            io: facts.io,
            series: self.timeline.series(),
            events: self.events.events(self.last.at),
            kept_wal: self.last.retention.map(|it| KeptWal {
                peak_pg_wal: it.volume.peak,
                peak_unarchived: it.volume.peak_unarchived,
                peak_needed: it.peak_needed,
                restored: it.restored,
                lacks_wal: it.lacks_wal,
                is_stranded: it.is_stranded,
                stranded_at: self.events.stranded.map(Moment::since_start),
            }),
            failover,
            replay: facts.replay,
            window,
        }
    }

    fn following(
        &self,
        window: &Window,
        totals: &Totals,
        schedule: &Schedule,
        facts: &StreamFacts,
    ) -> Option<Following> {
        let (from, to) = (window.from.at, self.last.at);
        let grew = |stage: fn(Stages<Size>) -> Size| {
            let lags = |from, to| {
                let stretches = self.timeline.between(from, to).iter();
                stretches.filter_map(move |it| it.totals.least_lags().map(stage))
            };
            let half = from + (to - from) / 2;
            trend::rise(lags(from, half), lags(half, to), totals.written).is_some()
        };
        Some(Following {
            lag: totals.lag(facts.untimed)?,
            wal_bytes_per_second: Rate::of(totals.written, totals.time).bytes_per_second(),
            flush_lag_grew: grew(|lags| lags.flush),
            apply_lag_grew: grew(|lags| lags.apply),
            recovered: schedule.recovery.outcome,
            catch_up: self.events.catch_up(),
        })
    }
}
