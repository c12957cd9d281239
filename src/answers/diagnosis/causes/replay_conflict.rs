//! A query on the standby is in the way of replay.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::replay::Replay;
use crate::answers::diagnosis::sql;
use crate::answers::diagnosis::track::{Point, Track, span};
use crate::answers::diagnosis::waits::{Waits, is_running, waits_for_a_snapshot, waits_in};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::WaitEvent;
use crate::backends::postgres::inspect::facts::Facts;
use crate::backends::postgres::inspect::rows::Process;
use crate::results::observation::Cause;
use crate::values::units::{Rate, Spelling};
use crate::values::words;

/// From this version on, a wait for a conflicting snapshot has a wait event.
const NAMES_CONFLICTS: u32 = 13;

pub struct ReplayConflict<'a> {
    facts: &'a Facts,
    /// None where it is inferred.
    wait: Option<&'a WaitEvent>,
    lock_holders: &'a [u32],
    /// Whoever holds a lock or a pin need not have the oldest snapshot, so it is None for those.
    oldest_snapshot: Option<&'a Process>,
    /// The setting that limits the wait. It goes by where the WAL came from.
    limit: &'static str,
    cancelled: u64,
}

fn is_in_conflict(process: &Process) -> bool {
    waits_in(process, |wait| {
        wait.name.starts_with("RecoveryConflict")
            || wait.name == "BufferCleanup"
            || ["Lock", "BufferPin"].contains(&&*wait.class)
    })
}

impl<'a> ReplayConflict<'a> {
    pub fn find(track: &Track<'a>, points: &[Point<'a>]) -> Option<Self> {
        let blocked = Waits::of(points, Point::startup).held_in(is_in_conflict)?;
        Self::new(track, points, Some(blocked))
    }

    /// In older versions, from a replay that stands still in no wait while an older snapshot is held.
    pub fn infer(track: &Track<'a>, points: &[Point<'a>], replay: &Replay) -> Option<Self> {
        let found = Self::new(track, points, None)?;
        let is_standing = replay.rate == Rate::ZERO && replay.startup.mostly(is_running);
        let is_older = found.oldest_snapshot?.transaction_age >= Some(span(points));
        (is_standing && is_older && found.facts.version.major() < NAMES_CONFLICTS).then_some(found)
    }

    fn new(track: &Track<'a>, points: &[Point<'a>], blocked: Option<&'a Process>) -> Option<Self> {
        let mut owns = points.iter().filter_map(|point| point.own);
        let (first, last) = (owns.clone().next()?, owns.next_back()?);
        let counts = last.conflicts.zip(first.conflicts);
        Some(Self {
            facts: &track.own?.facts,
            wait: blocked.and_then(|it| it.wait.as_ref()),
            lock_holders: blocked
                .and_then(|it| it.blockers.as_deref())
                .unwrap_or_default(),
            oldest_snapshot: (last.oldest_snapshot.as_ref())
                .filter(|_| blocked.is_none_or(waits_for_a_snapshot)),
            limit: match last.receiver {
                Some(None) => "max_standby_archive_delay",
                _ => "max_standby_streaming_delay",
            },
            cancelled: counts.map_or(0, |(last, first)| last.saturating_sub(first)),
        })
    }
}

impl Finding for ReplayConflict<'_> {
    const CAUSE: Cause = Cause::ReplayConflict;
    const MEANING: &'static str = "Replay waits for a query's lock, snapshot or buffer pin. The \
                                   wait is limited by `max_standby_streaming_delay`, or by \
                                   `max_standby_archive_delay` for WAL that was not just \
                                   streamed. Before version 13 a wait for a snapshot is inferred, \
                                   since it has no event.";

    fn evidence(&self) -> String {
        let mut text = match self.wait {
            Some(wait) => format!("Replay is in conflict with a query, and waits in {wait}."),
            None => {
                "Replay stands still in no wait, as it does in conflict with a query.".to_owned()
            }
        };
        if let [first, ..] = self.lock_holders {
            text += &format!(" Process {first} holds the lock.");
        } else if let Some(oldest) = self.oldest_snapshot {
            let age = words::time(oldest.transaction_age.unwrap_or_default());
            text += &format!(
                " The oldest snapshot is that of process {}, {age} old.",
                oldest.pid
            );
        }
        match (self.facts.setting(self.limit), self.facts.time(self.limit)) {
            (Some("-1"), _) => text += &format!(" With {} = -1 it waits for ever.", self.limit),
            (_, Some(time)) => text += &format!(" {} allows {}.", self.limit, time.spell()),
            _ => {}
        }
        if self.cancelled > 0 {
            text += &format!(
                " Replay has cancelled {} queries meanwhile.",
                self.cancelled
            );
        }
        text
    }

    fn remedy(&self) -> Remedy {
        let mut remedy = Remedy::say(format!(
            "End the session that is in the way, with pg_terminate_backend. A lower {} cancels \
             such queries in future, but does not end a wait that has begun.",
            self.limit
        ));
        if !self.lock_holders.is_empty() {
            return remedy.line(sql::show_processes(self.lock_holders, "the standby"));
        } else if self.oldest_snapshot.is_none() {
            return remedy;
        } else if self.facts.setting("hot_standby_feedback") == Some("off") {
            remedy = remedy.adding("hot_standby_feedback prevents most, at the price of bloat.");
        }
        // A snapshot is in the way only in the database whose WAL waits, which no view shows.
        remedy.line(
            "SELECT pid, datname, xact_start, query FROM pg_stat_activity WHERE backend_xmin IS \
             NOT NULL ORDER BY age(backend_xmin) DESC;  -- on the standby",
        )
    }
}
