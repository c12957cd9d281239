//! What may be combined with a crash of the primary.

use super::Setting as S;
use super::event_rules::{TIME_TO_CONNECT, is_backlog};
use super::failover::FailoverTime;
use super::rules::{Exclusion, cannot_obey};
use super::{Replication, Settings};
use crate::replication::primary::{Script, SendFrom};
use crate::values::failure::Result;

pub const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: is_backlog,
        settings: &[S::Crash],
        reason: "it needs a primary that is writing; add --wal-rate or --clients",
    },
    Exclusion {
        holds: |settings| settings.volume.is_some() || settings.wal_dir.is_some(),
        settings: &[S::Crash],
        reason: "it needs synthetic WAL without an end; leave out volume and wal_dir",
    },
    Exclusion {
        holds: |settings| settings.base_backup.is_some(),
        settings: &[S::Crash],
        reason: "it would end the base backup; leave out base_backup",
    },
    Exclusion {
        holds: |settings| settings.replication == Replication::Logical,
        settings: &[S::Crash],
        reason: "it is played only with physical standbys",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_some() && settings.workload != Script::Messages,
        settings: &[S::Crash],
        reason: "pgbench ends when its server does; leave out --workload or --postgres",
    },
    Exclusion {
        holds: |settings| settings.send_from == SendFrom::Written,
        settings: &[S::Crash],
        reason: "a standby that has WAL which the primary has lost is not played; leave out \
                 send_from",
    },
];

pub fn check(settings: &Settings) -> Result<()> {
    let elapsed = settings.with_elapsed_times()?;
    let Some(first) = elapsed.crash.iter().next() else {
        return Ok(());
    };
    let failover = elapsed.failover.and_then(FailoverTime::elapsed);
    let reason = if first.start < TIME_TO_CONNECT {
        "the standbys need the first 2 s of the run to connect; give a later time"
    } else if failover.is_some_and(|it| elapsed.crash.cover(it)) {
        "a primary that is still down at the failover was lost when it crashed; give the failover \
         that time, and leave out the crash"
    } else if !settings.pg_version.marks_abandoned_records() {
        "before 9.6, PostgreSQL did not mark a record that it abandoned"
    } else {
        return Ok(());
    };
    Err(cannot_obey(settings, S::Crash, reason))
}
