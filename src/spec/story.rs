//! All that a run describes over time, and so how long it has to last.

use std::time::Duration;

use super::failover::FailoverTime;
use super::{Setting, Settings};
use crate::network::link::LinkKind;
use crate::network::shaper::{Outage, Outages};
use crate::network::tcp_settings::Congestion;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::WalRate;

/// What `duration = auto` measures of a load that does not vary.
pub const STEADY_DURATION: Duration = Duration::from_secs(10);
/// Under loss, TCP's window saws up and down for minutes, and the worst moments decide the lag.
pub const LOSSY_DURATION: Duration = Duration::from_mins(10);
/// The model plays a backlog for about this many losses. Two cells with the same seed then have a ratio that
/// differs by about 1% from that with another seed.
const LOSSES_FOR_A_RATE: f64 = 150.0;
/// `link = auto` takes the model for a story that is longer.
pub const LONGEST_UNASKED_WAIT: Duration = Duration::from_mins(2);

/// Something that is made to happen at a set time. It never falls into the warm-up, and the run lasts until the
/// standbys that it held up have recovered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlannedEvent {
    /// The setting that asks for it.
    pub setting: Setting,
    /// The standby that it holds up, and with it all that follow that one. The primary stands for every standby.
    pub holds_up: Option<NodeId>,
    pub span: Outage,
}

impl PlannedEvent {
    /// What a sentence calls it.
    pub fn noun(&self) -> &'static str {
        match self.setting {
            Setting::ReplayPause => "pause",
            Setting::DiskStall => "stall",
            Setting::BaseBackup => "copy",
            Setting::Crash => "primary's downtime",
            Setting::ArchiveOutage => "archive's outage",
            _ => "outage",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Story {
    /// That of a load which varies.
    pub period: Option<Duration>,
    /// In the order in which they begin.
    pub events: Vec<PlannedEvent>,
    /// The time of a failover, which ends the run whatever else goes on.
    pub primary_lost: Option<Duration>,
    /// The times in which any link is down, in order.
    pub outages: Vec<Outage>,
    /// Losses come at random under a live load, and the model can wait for enough of them.
    pub waits_for_losses: bool,
    /// How long the model needs to find the rate of a backlog under loss.
    pub time_for_losses: Option<Duration>,
}

impl Story {
    pub(super) fn of(settings: &Settings, topology: &Topology) -> Self {
        Self::with_copy(settings, topology, None)
    }

    /// `copy` is the time of the base backup, which only playing it can tell.
    pub(super) fn with_copy(
        settings: &Settings,
        topology: &Topology,
        copy: Option<Outage>,
    ) -> Self {
        let mut links = topology.links();
        let is_live = settings.wal_rate != WalRate::Backlog || settings.clients > 0;
        let events = planned_events(settings, topology, copy);
        let is_plain_backlog = !is_live && events.is_empty() && settings.link == LinkKind::Model;
        let times = topology.standbys().map(|it| time_for_losses(topology, it));
        Self {
            period: settings.wal_rate.varies_over(),
            time_for_losses: times.flatten().max().filter(|_| is_plain_backlog),
            events,
            primary_lost: settings.failover.and_then(FailoverTime::ends_the_run),
            outages: topology.outages_of(topology.standbys()),
            waits_for_losses: is_live
                && settings.link == LinkKind::Model
                && links.any(|link| topology.link(link).loss.fraction() > 0.0),
        }
    }

    /// What `duration = auto` stands for. The events and the recovery lengthen any duration.
    pub fn usual_duration(&self) -> Duration {
        self.time_for_losses.unwrap_or(self.time_for_the_load())
    }

    fn time_for_the_load(&self) -> Duration {
        let least = if self.waits_for_losses {
            LOSSY_DURATION
        } else {
            STEADY_DURATION
        };
        self.period.map_or(least, |period| period.max(least))
    }

    /// A duration that holds the period is made up to whole periods.
    pub fn in_whole_periods(&self, duration: Duration) -> Duration {
        let period = self.period.filter(|&period| period <= duration);
        period.map_or(duration, |period| {
            period.mul_f64(duration.div_duration_f64(period).ceil())
        })
    }

    pub fn last_outage_ends(&self) -> Duration {
        self.outages.last().map_or(Duration::ZERO, |it| it.end())
    }

    pub fn last_event_ends(&self) -> Duration {
        let ends = self.events.iter().map(|it| it.span.end());
        ends.max().unwrap_or_default()
    }

    /// The times in which any of `standbys` is held up. They are in order, and no two overlap.
    pub fn setbacks(&self, standbys: impl Iterator<Item = NodeId>) -> Vec<Outage> {
        let nodes: Vec<_> = standbys.chain([NodeId::PRIMARY]).map(Some).collect();
        let felt = self.events.iter().filter(|it| nodes.contains(&it.holds_up));
        Outage::joined(felt.map(|it| it.span))
    }

    /// The events that put the first standby of `path` behind. An upstream forwards WAL whether or not it replays it.
    pub fn events_behind(
        &self,
        path: impl Iterator<Item = NodeId>,
    ) -> impl Iterator<Item = &PlannedEvent> {
        let nodes: Vec<_> = path.chain([NodeId::PRIMARY]).map(Some).collect();
        self.events.iter().filter(move |it| match it.setting {
            Setting::ReplayPause => it.holds_up == nodes[0],
            _ => nodes.contains(&it.holds_up),
        })
    }

    /// Whether its load or its events keep a run of `duration` going for long. A steady run that is only asked to
    /// last long has no story.
    pub(super) fn is_long(&self, duration: Duration) -> bool {
        let told = duration.min(self.time_for_the_load());
        let whole = told.max(self.last_event_ends());
        self.primary_lost.unwrap_or(whole) > LONGEST_UNASKED_WAIT
    }
}

/// By the formula of Mathis and others, a round trip carries 1.22 / sqrt(p) segments where a share p is lost.
fn time_for_losses(topology: &Topology, standby: NodeId) -> Option<Duration> {
    let link = topology.link_to(standby);
    let loss = Some(link.loss.fraction() / f64::from(link.loss_burst)).filter(|&it| it > 0.0)?;
    let seconds = match topology.sender_tcp(standby).congestion {
        // Its rate does not follow single losses.
        Congestion::Bbr => 0.0,
        _ => LOSSES_FOR_A_RATE * link.rtt.as_secs_f64() / (1.22 * loss.sqrt()),
    };
    Some(Duration::from_secs(seconds as u64).clamp(STEADY_DURATION, LOSSY_DURATION))
}

fn planned_events(
    settings: &Settings,
    topology: &Topology,
    copy: Option<Outage>,
) -> Vec<PlannedEvent> {
    let mut events = Vec::new();
    let mut plan = |setting, holds_up, spans: &Outages| {
        events.extend(spans.iter().map(|span| PlannedEvent {
            setting,
            holds_up,
            span,
        }));
    };
    for standby in topology.standbys() {
        let own = settings.of_standby(standby);
        plan(
            Setting::BaseBackup,
            Some(standby),
            &Outages::from_iter(copy),
        );
        plan(Setting::Outage, Some(standby), &own.outage);
        plan(Setting::ReplayPause, Some(standby), &own.replay_pause);
        plan(Setting::DiskStall, Some(standby), &own.disk_stall);
    }
    let failover = settings.failover.and_then(FailoverTime::elapsed);
    let length = Duration::ZERO;
    let failover = failover.map(|start| Outage { start, length });
    plan(Setting::Failover, None, &Outages::from_iter(failover));
    plan(Setting::Crash, Some(NodeId::PRIMARY), &settings.crash);
    plan(Setting::ArchiveOutage, None, &settings.archive_outage);
    let end = events.iter().map(|it| it.span.end()).max();
    let last_checkpoint = settings.last_checkpoint(topology, end.unwrap_or_default());
    let plays_on = settings.failover.is_none_or(|it| it.is_worst);
    events.extend(
        last_checkpoint
            .filter(|_| plays_on)
            .map(|span| PlannedEvent {
                setting: Setting::CheckpointTimeout,
                holds_up: None,
                span,
            }),
    );
    tiny_sort::stable::sort_by_key(&mut events, |it| it.span.start);
    events
}
