//! A logical walsender waits for the standbys that must have the WAL first.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, Track};
use crate::answers::diagnosis::waits::{Waits, waits_in};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Process;
use crate::results::observation::Cause;
use crate::values::words;

pub struct FailoverSlot {
    /// What is wrong with each slot that it waits for.
    awaited: Vec<String>,
}

impl FailoverSlot {
    pub fn find(track: &Track, points: &[Point]) -> Option<Self> {
        let waits = |it: &Process| waits_in(it, |wait| wait.name == "WaitForStandbyConfirmation");
        Waits::of(points, Point::walsender).held_in(waits)?;
        let (look, facts) = (track.upstream.latest(), &track.upstream.facts);
        let names = facts
            .setting("synchronized_standby_slots")
            .unwrap_or_default();
        let state = |name: &str| match look.slot(name) {
            None => Some(format!("{name} does not exist")),
            Some(slot) if slot.is_lost() => Some(format!("{name} is lost")),
            Some(slot) if slot.active_pid.is_none() => Some(format!("{name} is not in use")),
            Some(slot) => (slot.restart < look.position()).then(|| format!("{name} is behind")),
        };
        let names = names.split(',').map(|it| it.trim().trim_matches('"'));
        Some(Self {
            awaited: names.filter_map(state).collect(),
        })
    }
}

impl Finding for FailoverSlot {
    const CAUSE: Cause = Cause::FailoverSlot;
    const MEANING: &'static str = "The walsender of a failover slot sends nothing that the \
                                   standbys in `synchronized_standby_slots` have not confirmed, \
                                   and it waits for one of them.";

    fn evidence(&self) -> String {
        let waits = "Its walsender waits for the slots in synchronized_standby_slots";
        match self.awaited.is_empty() {
            true => format!("{waits}."),
            false => format!("{waits}, of which {}.", words::list(&self.awaited)),
        }
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Get that standby to stream. If it is gone for good, take its slot out of \
             synchronized_standby_slots and reload; this consumer may then get ahead of a standby \
             that is promoted.",
        )
    }
}
