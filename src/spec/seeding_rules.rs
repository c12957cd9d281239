//! What may be combined with a base backup.

use super::Setting as S;
use super::Settings;
use super::rules::Exclusion;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};

pub const SIZES: std::ops::RangeInclusive<Size> = Size::mib(1)..=Size::mib(1 << 30);

fn seeds(settings: &Settings) -> bool {
    settings.base_backup.is_some()
}

pub const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: seeds,
        settings: &[S::Volume, S::Rows, S::Connections],
        reason: "a base_backup is followed by the WAL that the primary has written meanwhile",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::Outage],
        reason: "pg_basebackup cannot resume after an outage, so a base_backup is played without \
                 one",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::MaxLag],
        reason: "a new standby is as far behind as its base_backup takes; ask about the lag \
                 without it",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::Postgres],
        reason: "base_backup is played with a simulated standby; give a real standby's replay as \
                 apply_rate",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::Workload],
        reason: "a workload's first seconds write far more page images than the hours of a \
                 base_backup would; give the primary's wal_rate",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::Standbys],
        reason: "base_backup is played for one standby that has the link to itself; give a run \
                 only that link and the load, as in --rtt 140ms --wal-rate 12MiB/s --base-backup \
                 3TB",
    },
    Exclusion {
        holds: seeds,
        settings: &[S::SynchronousCommit],
        reason: "commits cannot wait for a standby that is still copying its base_backup; give a \
                 run only its link and the load, as in --rtt 140ms --wal-rate 12MiB/s \
                 --base-backup 3TB",
    },
];

pub fn check(settings: &Settings) -> Result<()> {
    match settings.base_backup.filter(|size| !SIZES.contains(size)) {
        Some(size) => Err(Failure::input(format!(
            "base_backup must be from {} to {}, not {}",
            SIZES.start().spell(),
            SIZES.end().spell(),
            size.spell()
        ))),
        None => Ok(()),
    }
}
