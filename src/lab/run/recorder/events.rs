//! What happens to one standby: its link goes down and comes back, it loses its connection, and it catches up.

use std::time::Duration;

use crate::lab::run::sample::Sample;
use crate::network::shaper::Outage;
use crate::network::topology::NodeId;
use crate::replication::pg_wal::Retention;
use crate::replication::primary::StageLag;
use crate::results::{Event, EventKind};
use crate::spec::{PRIMARY_NAME, PlannedEvent, RunSpec, Setting};
use crate::values::units::{Moment, Rate, Size};

/// A standby that hangs up and tries again for days has shown its pattern long before this.
const MOST_EVENTS: usize = 50_000;

pub struct EventWatch {
    name: String,
    is_first: bool,
    /// The starts and the ends of its own outages and stalls.
    planned: Vec<(Moment, EventKind)>,
    /// The times in which an event holds up its WAL.
    setbacks: Vec<Outage>,
    /// How many of those it has caught up after.
    overcome: usize,
    /// The lag in time that the round trips and the disks explain.
    explained_lag: Duration,
    /// The least lag in time that WAL has had. A disk's rate or a large message can make that longer.
    least_lag: Option<Duration>,
    /// Under a load that varies, the standby may be behind from the first moment that is measured.
    varies: bool,
    /// Unless its replay is paused, a standby has caught up only when that has.
    replays: bool,
    events: Vec<(Moment, EventKind)>,
    caught_up: Option<Moment>,
    /// When it was first seen that it can never stream again.
    pub stranded: Option<Moment>,
}

/// The primary's events are told once, with those of the first standby.
fn edges(event: &PlannedEvent, standby: NodeId) -> Vec<(Moment, EventKind)> {
    let [start, end] = [event.span.start, event.span.end()].map(|it| Moment::START + it);
    let (began, ended) = match event.setting {
        Setting::Crash if standby == NodeId::FIRST_STANDBY => {
            return vec![(start, EventKind::Crashed)];
        }
        _ if event.holds_up != Some(standby) => return Vec::new(),
        Setting::Outage => (EventKind::OutageBegan, EventKind::OutageEnded),
        Setting::BaseBackup => (EventKind::CopyBegan, EventKind::CopyEnded),
        Setting::ReplayPause => (EventKind::ReplayPaused, EventKind::ReplayResumed),
        Setting::DiskStall => (EventKind::DiskStalled, EventKind::DiskResumed),
        _ => return Vec::new(),
    };
    vec![(start, began), (end, ended)]
}

/// A standby that had all the WAL at a crash has no lag at the restart, although it does not stream yet.
fn follows_the_restarted_primary(sample: &Sample) -> bool {
    let uptime = sample.load.map(|it| it.primary.uptime).unwrap_or_default();
    !uptime.is_down && (uptime.restart).is_none_or(|it| sample.flush_position > it.position)
}

impl EventWatch {
    pub fn new(spec: &RunSpec, standby: NodeId) -> Self {
        let topology = &spec.topology;
        let explained_lag = |node| {
            let link = topology.link_to(node);
            let fsync = spec.wal().map_or(Duration::ZERO, |wal| {
                wal.standbys[&node].fsync.simulated_time()
            });
            // A flush may have to wait for the one before it.
            (link.rtt + link.jitter * 2) * 3 / 2 + fsync * 2 + Duration::from_millis(20)
        };
        Self {
            name: spec.name(standby),
            is_first: standby == NodeId::FIRST_STANDBY,
            planned: (spec.story.events.iter())
                .flat_map(|it| edges(it, standby))
                .collect(),
            setbacks: Outage::joined(
                spec.story
                    .events_behind(topology.path(standby))
                    .map(|it| it.span),
            ),
            overcome: 0,
            explained_lag: topology.path(standby).map(explained_lag).sum(),
            least_lag: None,
            varies: spec.story.period.is_some(),
            replays: spec
                .wal()
                .is_some_and(|wal| wal.standbys[&standby].apply_rate.rate() != Some(Rate::ZERO)),
            events: Vec::new(),
            caught_up: None,
            stranded: None,
        }
    }

    /// None without a live load.
    pub fn lag(&self, sample: &Sample) -> Option<StageLag> {
        let lags = sample.load?.lags;
        Some(if self.replays { lags.apply } else { lags.flush })
    }

    /// The most lag of a standby that is not behind.
    pub fn usual_lag(&self) -> Duration {
        self.explained_lag
            .max(self.least_lag.unwrap_or_default() * 2)
    }

    pub fn is_level(&self, sample: &Sample) -> bool {
        self.lag(sample).is_none_or(|lag| {
            lag.bytes == Size::ZERO || lag.time.is_some_and(|time| time <= self.usual_lag())
        })
    }

    /// `is_measured` says that the warm-up is over.
    pub fn watch(&mut self, before: &Sample, now: &Sample, is_measured: bool) {
        self.watch_restarts(before, now);
        self.watch_retention(before, now);
        let was_streaming = before.progress.connections > 0 && !before.is_disconnected;
        let is_new = now.progress.connections > before.progress.connections.max(1);
        if was_streaming && (now.is_disconnected || is_new) && !now.is_complete {
            self.note(now.at, EventKind::Disconnected);
        }
        if is_new {
            self.note(now.at, EventKind::Reconnected);
            // A connection may begin and end between two samples.
            if now.is_disconnected && !now.is_complete {
                self.note(now.at, EventKind::Disconnected);
            }
        }
        let Some(lag) = self.lag(now) else { return };
        let elapsed = now.at.since_start();
        let begun = self.setbacks.partition_point(|it| it.start <= elapsed);
        if begun == 0 && (is_measured || self.varies) {
            self.least_lag = self.least_lag.into_iter().chain(lag.time).min();
        } else if begun > self.overcome
            && self.setbacks[begun - 1].end() <= elapsed
            && self.is_level(now)
            && follows_the_restarted_primary(now)
        {
            (self.overcome, self.caught_up) = (begun, Some(now.at));
            self.note(now.at, EventKind::CaughtUp);
        }
    }

    fn watch_restarts(&mut self, before: &Sample, now: &Sample) {
        let [known, latest] = [before, now].map(|it| it.load?.primary.uptime.restart);
        if let Some(restart) = latest.filter(|_| self.is_first && latest != known) {
            self.note(restart.at, EventKind::Restarted);
            if restart.abandoned_a_record {
                self.note(restart.at, EventKind::RecordAbandoned);
            }
        }
    }

    fn watch_retention(&mut self, before: &Sample, now: &Sample) {
        let Some(retention) = now.retention else {
            return;
        };
        self.stranded = self.stranded.or(retention.is_stranded.then_some(now.at));
        let moments = |it: Retention| {
            [
                (it.slot_lost_at, EventKind::SlotLost),
                (it.wal_removed_at, EventKind::WalRemoved),
                (it.restoring_since, EventKind::Restoring),
                (it.volume.full_at, EventKind::PgWalFull),
            ]
        };
        let known = moments(before.retention.unwrap_or_default());
        for event in moments(retention)
            .into_iter()
            .filter(|it| !known.contains(it))
        {
            if let (Some(at), kind) = event {
                self.note(at, kind);
            }
        }
    }

    fn note(&mut self, at: Moment, kind: EventKind) {
        if self.events.len() < MOST_EVENTS {
            self.events.push((at, kind));
        }
    }

    /// A setback is still to come, or the standby has not caught up since.
    pub fn has_setback_ahead(&self) -> bool {
        self.overcome < self.setbacks.len()
    }

    /// When it had caught up after its last setback.
    pub fn caught_up(&self) -> Option<Moment> {
        self.caught_up.filter(|_| !self.has_setback_ahead())
    }

    /// From the end of the last setback until then.
    pub fn catch_up(&self) -> Option<Duration> {
        Some(self.caught_up()? - (Moment::START + self.setbacks.last()?.end()))
    }

    /// In order of time, up to `end`.
    pub fn events(&self, end: Moment) -> Vec<Event> {
        let mut events: Vec<_> = self
            .planned
            .iter()
            .copied()
            .filter(|&(at, _)| at <= end)
            .collect();
        events.extend(&self.events);
        tiny_sort::stable::sort_by_key(&mut events, |&(at, _)| at);
        let event = |(at, kind): (Moment, _)| Event {
            at_seconds: at.since_start().as_millis() as f64 / 1e3,
            kind,
            standby: match kind {
                EventKind::PgWalFull
                | EventKind::Crashed
                | EventKind::Restarted
                | EventKind::RecordAbandoned => PRIMARY_NAME.to_owned(),
                _ => self.name.clone(),
            },
        };
        events.into_iter().map(event).collect()
    }
}
