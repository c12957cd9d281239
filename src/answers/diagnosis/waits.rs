//! What a process waits for, over several looks.

use std::collections::BTreeMap;

use super::track::{Point, share};
use crate::backends::postgres::WaitEvent;
use crate::backends::postgres::inspect::rows::Process;

/// A state that this share of the looks show is the one that a process is mostly in.
pub const MOSTLY: f64 = 0.6;
/// A share of fewer looks than this says nothing.
pub const FEWEST_LOOKS: usize = 3;

/// One process, at each look that showed it.
pub struct Waits<'a>(Vec<&'a Process>);

impl<'a> FromIterator<&'a Process> for Waits<'a> {
    fn from_iter<T: IntoIterator<Item = &'a Process>>(processes: T) -> Self {
        Self(processes.into_iter().collect())
    }
}

impl<'a> Waits<'a> {
    pub fn of(points: &[Point<'a>], process: impl Fn(&Point<'a>) -> Option<&'a Process>) -> Self {
        points.iter().filter_map(process).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_enough(&self) -> bool {
        self.0.len() >= FEWEST_LOOKS
    }

    pub fn share(&self, holds: impl Fn(&Process) -> bool) -> f64 {
        share(&self.0, |process| holds(process))
    }

    pub fn mostly(&self, holds: impl Fn(&Process) -> bool) -> bool {
        self.are_enough() && self.share(holds) >= MOSTLY
    }

    /// The last sight of it in a wait that says why it happens, if the last few looks mostly show that.
    /// Earlier looks do not count, since advice on a wait that has ended would name the wrong process.
    pub fn held_in(&self, holds: impl Fn(&Process) -> bool) -> Option<&'a Process> {
        let last = &self.0[self.0.len().saturating_sub(2 * FEWEST_LOOKS - 1)..];
        let sight = last.iter().rev().copied().find(|process| holds(process));
        sight.filter(|_| share(last, |process| holds(process)) > 0.5)
    }

    /// As in `was in IO:DataFileRead at 8 of 10 looks`, for the commonest state of those that count.
    pub fn commonest(&self, counts: impl Fn(&Process) -> bool) -> String {
        let mut tally = BTreeMap::<_, usize>::new();
        for process in self.0.iter().filter(|process| counts(process)) {
            *tally.entry(&process.wait).or_default() += 1;
        }
        let commonest = tally.into_iter().max_by_key(|&(_, count)| count);
        let (wait, count) = commonest.unwrap_or((&None, 0));
        let state = (wait.as_ref()).map_or("running".to_owned(), |wait| format!("in {wait}"));
        format!("was {state} at {count} of {} looks", self.0.len())
    }
}

pub fn waits_in(process: &Process, holds: impl Fn(&WaitEvent) -> bool) -> bool {
    process.wait.as_ref().is_some_and(holds)
}

pub fn is_idle(process: &Process) -> bool {
    waits_in(process, WaitEvent::is_idle)
}

pub fn is_busy(process: &Process) -> bool {
    !is_idle(process)
}

pub fn is_running(process: &Process) -> bool {
    process.wait.is_none()
}

pub fn waits_for_storage(process: &Process) -> bool {
    waits_in(process, |wait| wait.class == "IO")
}

pub fn waits_for_a_snapshot(process: &Process) -> bool {
    waits_in(process, |wait| wait.name == "RecoveryConflictSnapshot")
}
