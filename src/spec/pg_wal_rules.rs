//! When WAL is finite, and what may be combined with that.

use std::time::Duration;

use super::Setting as S;
use super::rules::{Exclusion, cannot_obey, neutral};
use super::{Setting, Settings};
use crate::network::link::LinkKind;
use crate::network::shaper::Outage;
use crate::network::topology::{NodeId, Topology};
use crate::replication::pg_wal::{Archive, Config, Follower, WalSize};
use crate::replication::primary::{Script, WalRate};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, RateLimit, Size};

/// With all of these at their defaults, the primary keeps its WAL for ever.
const OF_PG_WAL: &[Setting] = &[
    S::UseSlot,
    S::MaxSlotWalKeepSize,
    S::WalKeepSize,
    S::MaxWalSize,
    S::CheckpointTimeout,
    S::PgWalSize,
    S::DataSize,
    S::ArchiveRate,
    S::ArchiveTimeout,
    S::ArchiveOutage,
    S::RestoreRate,
];

/// The lines of a real server's configuration that follow from those.
const OF_THE_SERVER: &[&str] = &[
    "max_slot_wal_keep_size",
    "wal_keep_size",
    "max_wal_size",
    "checkpoint_timeout",
    "checkpoint_completion_target",
    "archive_mode",
    "archive_command",
    "archive_library",
    "archive_timeout",
    "restore_command",
];

/// A `pg_wal` that takes longer to reach its size is not waited for.
const LONGEST_FILLING: Duration = Duration::from_hours(30 * 24);

pub const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: |settings| settings.clients == 0 && settings.wal_rate == WalRate::Backlog,
        settings: OF_PG_WAL,
        reason: "only a primary that is writing removes WAL; add --wal-rate or --clients",
    },
    Exclusion {
        holds: |settings| settings.rows.is_some() || settings.connections.is_some(),
        settings: OF_PG_WAL,
        reason: "it is for WAL, which rows and connections replace",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_some() && settings.workload != Script::Messages,
        settings: OF_PG_WAL,
        reason: "under a workload, real servers have slots without a limit and take max_wal_size \
                 from postgres_conf; give the workload's wal_rate in its place",
    },
    Exclusion {
        holds: |settings| settings.workload != Script::Messages,
        settings: &[S::MaxWalSize, S::CheckpointTimeout],
        reason: "a simulated workload's page images follow PostgreSQL's default checkpoints; give \
                 its wal_rate in its place",
    },
    Exclusion {
        holds: |settings| settings.archive_rate.is_none(),
        settings: &[S::ArchiveTimeout, S::ArchiveOutage, S::RestoreRate],
        reason: "there is no archive; add --archive-rate",
    },
    Exclusion {
        holds: limits_wal,
        settings: &[S::Volume, S::WalDir, S::Directory],
        reason: "where WAL is finite a standby may never get all of it, so the run streams \
                 synthetic WAL for a duration, and stores none",
    },
];

fn limits_wal(settings: &Settings) -> bool {
    let is_live = settings.clients > 0 || settings.wal_rate != WalRate::Backlog;
    OF_PG_WAL.iter().any(|&it| settings.get(it) != neutral(it))
        || (is_live && settings.base_backup.is_some())
}

impl Settings {
    /// None where the primary keeps its WAL for ever.
    pub(super) fn pg_wal(&self, topology: &Topology) -> Option<Config> {
        let standbys = || topology.standbys().map(|id| (id, self.of_standby(id)));
        standbys().find(|(_, own)| limits_wal(own))?;
        let follower = |own: Self| Follower {
            uses_slot: own.use_slot,
            restore_rate: own.restore_rate,
            apply_rate: own.apply_rate,
            retry_interval: own.wal_retrieve_retry_interval,
            stalls: own
                .replay_pause
                .iter()
                .chain(own.disk_stall.iter())
                .collect(),
            outages: own.outage,
            copy: None,
        };
        Some(Config {
            major_version: self.pg_version.major(),
            segment_size: self.wal_segment_size,
            max_wal_size: self.max_wal_size,
            checkpoint_timeout: self.checkpoint_timeout,
            wal_keep_size: self.wal_keep_size,
            max_slot_wal_keep_size: self.max_slot_wal_keep_size,
            pg_wal_size: self.pg_wal_size,
            archive: self.archive_rate.map(|rate| Archive {
                rate,
                timeout: self.archive_timeout,
                outages: self.archive_outage.clone(),
            }),
            standbys: standbys().map(|(id, own)| (id, follower(own))).collect(),
        })
    }

    /// The moment by which `pg_wal` has reached its size, and a checkpoint has followed all that happens until `end`.
    pub(super) fn last_checkpoint(&self, topology: &Topology, end: Duration) -> Option<Outage> {
        let (config, load) = (self.pg_wal(topology)?, self.load());
        let rate = load.least_rate().max(config.least_rate());
        let interval = config.checkpoint_interval(rate);
        let archived = self.archive_rate.and_then(RateLimit::rate).unwrap_or(rate);
        let piling_up = rate.bytes_per_second() - archived.bytes_per_second();
        let time = |rate: Rate, size: WalSize| {
            Some(rate.time_for(size.0)).filter(|&time| time <= LONGEST_FILLING)
        };
        let filling = time(rate, self.wal_keep_size).max(time(
            Rate::from_bytes_per_second(piling_up.max(0.0)),
            self.pg_wal_size,
        ));
        let period = load.wal_rate.varies_over().unwrap_or_default();
        Some(Outage {
            start: (filling.unwrap_or_default() + interval).max(end.max(period)) + interval,
            length: Duration::ZERO,
        })
    }
}

pub fn check(settings: &Settings) -> Result<()> {
    let topology = settings.topology();
    let Some(config) = settings.pg_wal(&topology) else {
        return Ok(());
    };
    for standby in topology.standbys() {
        let own = settings.of_standby(standby);
        let rules = ranges(&own).into_iter().chain(set_up(&own, &config));
        let is_direct = topology.uplink(standby).upstream == NodeId::PRIMARY;
        let reason = "only the primary's pg_wal can be finite, not that of a standby in a cascade";
        let mut rules = rules.chain([(S::Upstream, is_direct, reason)]);
        if let Some((setting, _, reason)) = rules.find(|(_, holds, _)| !holds) {
            return Err(cannot_obey(&own, setting, reason));
        }
    }
    let mut names = settings.postgres_conf.0.iter().map(|(name, _)| name);
    match names.find(|name| OF_THE_SERVER.contains(&name.as_str())) {
        Some(name) => Err(Failure::input(format!(
            "postgres_conf may not set {name} where WAL is finite: it follows from walsim's own \
             settings"
        ))),
        None => Ok(()),
    }
}

/// A setting, whether its value can be obeyed, and why not.
type Rule = (Setting, bool, &'static str);

fn ranges(settings: &Settings) -> [Rule; 11] {
    const MEGABYTES: &str = "PostgreSQL counts it in whole megabytes, and under 2048TiB";
    const SEGMENTS: &str = "it must hold at least two segments";
    const NOT_ZERO: &str = "it must be more than 0; write none for no archive";
    let is_whole = |size: WalSize| {
        size <= WalSize::LARGEST && size.0.bytes().is_multiple_of(Size::mib(1).bytes())
    };
    let segment = settings.wal_segment_size.size();
    let is_within = |time: Duration, least, most| {
        time.subsec_nanos() == 0 && (least..=most).contains(&time.as_secs())
    };
    let moves = |rate| rate != Some(RateLimit::At(Rate::ZERO));
    let (slot_limit, most) = (settings.max_slot_wal_keep_size, settings.max_wal_size);
    [
        (
            S::MaxSlotWalKeepSize,
            slot_limit.limit().is_none() || is_whole(slot_limit),
            MEGABYTES,
        ),
        (S::WalKeepSize, is_whole(settings.wal_keep_size), MEGABYTES),
        (S::MaxWalSize, is_whole(most), MEGABYTES),
        (S::MaxWalSize, most.0 >= segment + segment, SEGMENTS),
        (
            S::PgWalSize,
            settings.pg_wal_size.0 >= segment + segment,
            SEGMENTS,
        ),
        (
            S::DataSize,
            (settings.data_size).is_none_or(|it| super::seeding_rules::SIZES.contains(&it)),
            "it must be from 1MiB to 1024TiB",
        ),
        (
            S::CheckpointTimeout,
            is_within(settings.checkpoint_timeout, 30, 86_400),
            "PostgreSQL takes whole seconds, from 30 s to a day",
        ),
        (
            S::ArchiveTimeout,
            is_within(settings.archive_timeout, 0, i32::MAX as u64 / 2),
            "PostgreSQL takes whole seconds",
        ),
        (S::ArchiveRate, moves(settings.archive_rate), NOT_ZERO),
        (S::RestoreRate, moves(settings.restore_rate), NOT_ZERO),
        (
            S::RestoreRate,
            settings.restore_rate.is_none() || moves(Some(settings.apply_rate)),
            "a standby whose replay is paused restores nothing",
        ),
    ]
}

fn set_up(settings: &Settings, config: &Config) -> [Rule; 3] {
    [
        (
            S::Link,
            settings.postgres.is_none() || matches!(settings.link, LinkKind::Tun | LinkKind::Netem),
            "real servers with finite WAL need --link tun or netem",
        ),
        (
            S::PgVersion,
            config.major_version >= Config::OLDEST_VERSION,
            "finite WAL follows the rules of version 13 and later",
        ),
        (
            S::WalRecycle,
            settings.postgres.is_none() || !settings.wal_recycle,
            "where WAL is finite, real servers recycle segments at their own checkpoints",
        ),
    ]
}
