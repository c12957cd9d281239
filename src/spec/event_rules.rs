//! What may be combined with a failover, a stall and a shared uplink.

use std::time::Duration;

use super::Setting as S;
use super::cluster::unknown;
use super::failover::FailoverTime;
use super::rules::{Exclusion, cannot_obey};
use super::{Replication, Settings, Story};
use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::replication::primary::{Script, WalRate};
use crate::replication::receiver::ReceiverFlush;
use crate::values::failure::Result;
use crate::values::units::{OrAuto, Rate, RateLimit, Spelling};
use crate::values::words;

/// The standbys need this long to connect.
pub(super) const TIME_TO_CONNECT: Duration = Duration::from_secs(2);
const LEAST_UPLINK: Rate = Rate::from_bits_per_second(8_000);
const OF_A_FAILOVER: &[S] = &[
    S::Failover,
    S::FailoverTo,
    S::MaxDataLoss,
    S::MaxFailoverTime,
];

pub(super) fn is_backlog(settings: &Settings) -> bool {
    settings.clients == 0 && settings.wal_rate == WalRate::Backlog
}

pub const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: is_backlog,
        settings: OF_A_FAILOVER,
        reason: "a failover needs a primary that is writing; add --wal-rate or --clients",
    },
    Exclusion {
        holds: is_backlog,
        settings: &[S::ReplayPause, S::DiskStall, S::PricePerGib, S::StartsAt],
        reason: "it needs a primary that is writing; add --wal-rate or --clients",
    },
    Exclusion {
        holds: |settings| settings.volume.is_some() || settings.wal_dir.is_some(),
        settings: OF_A_FAILOVER,
        reason: "the WAL could end before the failover; leave out volume and wal_dir",
    },
    Exclusion {
        holds: |settings| settings.base_backup.is_some(),
        settings: OF_A_FAILOVER,
        reason: "a standby that is being seeded cannot be promoted; leave out base_backup",
    },
    Exclusion {
        holds: |settings| settings.base_backup.is_some(),
        settings: &[S::ReplayPause, S::DiskStall],
        reason: "a standby that is being seeded cannot be stalled; leave out base_backup",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_some() && settings.workload != Script::Messages,
        settings: OF_A_FAILOVER,
        reason: "pgbench does not say which transactions it committed, so the lost ones cannot be \
                 looked for; leave out --workload",
    },
    Exclusion {
        holds: |settings| settings.replication == Replication::Logical,
        settings: &[S::ReplayPause, S::DiskStall],
        reason: "it is for a physical standby",
    },
    Exclusion {
        holds: |settings| matches!(settings.link, LinkKind::Loopback | LinkKind::Unix),
        settings: &[S::Uplink],
        reason: "loopback and unix have no bandwidth limit; use --link auto",
    },
    Exclusion {
        holds: |settings| settings.link == LinkKind::Netem,
        settings: &[S::Uplink],
        reason: "netem gives each link a router of its own; use --link tun",
    },
];

impl Settings {
    /// Whoever asks about a failover and names no time means any time.
    pub(super) fn imply_failover(&mut self) {
        let is_asked = |setting: &S| {
            self.get(*setting) != setting.declaration().default || self.named.any_has(*setting)
        };
        if self.failover.is_none() && OF_A_FAILOVER.iter().any(is_asked) {
            self.failover = Some(FailoverTime::WORST);
        }
    }

    /// None unless `failover_to` names a standby.
    pub(super) fn standby_to_promote(&self) -> Option<NodeId> {
        let wanted = self.failover_to.clone().given()?;
        let names = self.standby_names();
        let index = names
            .iter()
            .position(|it| it.eq_ignore_ascii_case(&wanted.0));
        index.map(NodeId::standby)
    }
}

pub fn check(settings: &Settings) -> Result<()> {
    let refuse = |setting, reason: &str| Err(cannot_obey(settings, setting, reason));
    if settings.uplink.rate().is_some_and(|it| it < LEAST_UPLINK) {
        let least = LEAST_UPLINK.spell();
        return refuse(S::Uplink, &format!("it must be at least {least}"));
    }
    if let OrAuto::Given(name) = &settings.failover_to
        && settings.standby_to_promote().is_none()
    {
        let reason = unknown(&name.0, &settings.standby_names()).0;
        return refuse(S::FailoverTo, &reason);
    }
    if settings.failover.is_some_and(|it| it.is_worst) && settings.postgres.is_some() {
        let reason = "a real primary can be lost only once; give failover a time, such as the one \
                      that a run without --postgres finds";
        return refuse(S::Failover, reason);
    }
    let elapsed = settings.with_elapsed_times()?;
    let story = Story::of(&elapsed, &elapsed.topology());
    let Some(lost) = elapsed.failover.and_then(FailoverTime::elapsed) else {
        return Ok(());
    };
    if lost < TIME_TO_CONNECT {
        let reason = "the standbys need the first 2 s of the run to connect; give a later time";
        return refuse(S::Failover, reason);
    }
    let mut others = story.events.iter().filter(|it| it.setting != S::Failover);
    match others.find(|it| story.primary_lost.is_some() && it.span.start >= lost) {
        Some(late) => refuse(
            S::Failover,
            &format!(
                "it ends the run after {}, and the {} begins only after {}; leave that out, give \
                 a later time, or put worst/ before this one to play on",
                words::time(lost),
                late.setting.name(),
                words::time(late.span.start)
            ),
        ),
        None => Ok(()),
    }
}

/// `own` has the settings of one standby.
pub fn check_standby(own: &Settings) -> Result<()> {
    let never_replays = own.apply_rate == RateLimit::At(Rate::ZERO);
    let rules = [
        (
            S::ReplayPause,
            never_replays && !own.replay_pause.is_empty(),
            "apply_rate = 0 pauses replay for the whole run; give the rate at which it resumes",
        ),
        (
            S::Failover,
            never_replays && own.failover.is_some(),
            "with apply_rate = 0 no promotion would end; give the rate of replay, and a \
             replay_pause",
        ),
        (
            S::DiskStall,
            own.receiver_flush == ReceiverFlush::Background && !own.disk_stall.is_empty(),
            "only the receiver's own fsyncs can be stalled; leave out receiver_flush",
        ),
    ];
    match rules.into_iter().find(|(_, is_broken, _)| *is_broken) {
        Some((setting, _, reason)) => Err(cannot_obey(own, setting, reason)),
        None => Ok(()),
    }
}
