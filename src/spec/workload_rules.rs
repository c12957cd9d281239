//! What may be combined with a workload that changes rows, and with logical replication.

use super::Setting as S;
use super::rules::{Exclusion, cannot_obey};
use super::{Replication, Settings};
use crate::replication::primary::{Outline, Script};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};

/// A second or two of replay, which pgbench's own scripts take up to a minute or two to write.
pub const DEFAULT_VOLUME: Size = Size::mib(128);
/// pgbench takes more, but real tables of this scale already fill 1.5TB.
const LARGEST_SCALE: u32 = 100_000;

pub const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: |settings| settings.workload == Script::Messages,
        settings: &[S::Scale, S::InitSql, S::DataReadLatency, S::Replication],
        reason: "the workload messages uses no table; add --workload tpcb-like, or another",
    },
    Exclusion {
        holds: |settings| settings.workload != Script::Messages,
        settings: &[S::CommitSize],
        reason: "the workload's own statements decide how much WAL a commit writes",
    },
    Exclusion {
        holds: catches_up,
        settings: &[S::WalRate, S::PrimaryFsync, S::MaxLag],
        reason: "without clients, the workload writes all its WAL before the standby starts; add \
                 --clients",
    },
    Exclusion {
        holds: catches_up,
        settings: &[S::ApplyRate],
        reason: "a real standby that catches up replays at its own speed, which the run measures; \
                 give that rate to a run without --postgres",
    },
    Exclusion {
        holds: |settings| runs_pgbench(settings) && settings.clients > 0,
        settings: &[S::Volume],
        reason: "pgbench's clients run for a duration; leave out --clients to catch up with a \
                 volume",
    },
    Exclusion {
        holds: runs_pgbench,
        settings: &[S::WalRecycle],
        reason: "under a workload, the servers recycle segments at their own checkpoints; set \
                 max_wal_size in postgres_conf",
    },
    Exclusion {
        holds: |settings| settings.replication == Replication::Logical,
        settings: &[S::MaxWalSend, S::WalRate, S::ApplyRate, S::DiskRate],
        reason: "it is for physical replication, and a subscriber is sent rows",
    },
    Exclusion {
        holds: |settings| settings.replication == Replication::Logical,
        settings: &[S::Standbys],
        reason: "logical replication runs with one subscriber",
    },
];

fn runs_pgbench(settings: &Settings) -> bool {
    settings.postgres.is_some() && settings.workload != Script::Messages
}

/// Real servers first write a volume of WAL, and the run times the standby's catching up.
pub fn catches_up(settings: &Settings) -> bool {
    runs_pgbench(settings) && settings.clients == 0
}

pub fn check(settings: &Settings) -> Result<()> {
    if !(1..=LARGEST_SCALE).contains(&settings.scale) {
        return Err(Failure::input(format!(
            "scale must be from 1 to {LARGEST_SCALE}, not {}",
            settings.scale
        )));
    }
    if settings.postgres.is_none() && settings.workload != Script::Messages {
        if Outline::of(&settings.workload).is_none() {
            let reason = "only real servers can run it; add --postgres BIN";
            return Err(cannot_obey(settings, S::Workload, reason));
        }
        if settings.clients == 0 {
            let reason = "nobody runs it; add --clients, or --postgres BIN to time a real \
                          standby's catching up with its WAL";
            return Err(cannot_obey(settings, S::Workload, reason));
        }
    }
    if let Script::File(path) = &settings.workload {
        path.metadata()
            .or_refuse(format_args!("workload {}", settings.workload.spell()))?;
    }
    Ok(())
}
