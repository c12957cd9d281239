//! A cause with its evidence, and what those who find one have in common.

use std::collections::BTreeMap;

use super::track::{Point, Track, share};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::WaitEvent;
use crate::backends::postgres::inspect::rows::Process;
use crate::results::observation::LagCause;
use crate::spec::Setting;
use crate::values::units::Spelling;
use crate::values::words;

/// A state that this share of the looks show is the one that a process is mostly in.
pub const MOSTLY: f64 = 0.6;
/// A share of fewer looks than this says nothing.
pub const FEWEST_LOOKS: usize = 3;

#[derive(Default)]
pub struct Explanation {
    pub cause: LagCause,
    pub possible: Vec<LagCause>,
    pub evidence: String,
    pub remedy: Option<Remedy>,
    /// What makes the lab behave the same way.
    pub learned: Vec<(Setting, String)>,
}

impl Explanation {
    pub fn named(cause: LagCause, evidence: impl Into<String>, remedy: Remedy) -> Self {
        Self {
            cause,
            evidence: evidence.into(),
            remedy: Some(remedy),
            ..Self::default()
        }
    }

    /// `next` is the step that would tell the possible causes apart.
    pub fn unknown(possible: &[LagCause], evidence: impl Into<String>, next: Remedy) -> Self {
        let mut evidence = evidence.into();
        if !possible.is_empty() {
            let names: Vec<_> = possible.iter().map(ToString::to_string).collect();
            evidence += &format!(" What was seen fits {}.", words::list(&names));
        }
        Self {
            possible: possible.to_vec(),
            ..Self::named(LagCause::Unknown, evidence.trim(), next)
        }
    }

    pub fn learn(mut self, setting: Setting, value: &impl Spelling) -> Self {
        self.learned.push((setting, value.spell()));
        self
    }

    /// Puts a sentence before the evidence.
    pub fn after(mut self, sentence: &str) -> Self {
        self.evidence = format!("{sentence} {}", self.evidence).trim().to_owned();
        self
    }
}

/// What one process waited for, at each look that showed it.
pub struct Waits<'a>(Vec<&'a Process>);

impl<'a> Waits<'a> {
    pub fn of(points: &[Point<'a>], process: impl Fn(&Point<'a>) -> Option<&'a Process>) -> Self {
        Self(points.iter().filter_map(process).collect())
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

    pub fn last(&self, holds: impl Fn(&Process) -> bool) -> Option<&'a Process> {
        self.0.iter().rev().copied().find(|process| holds(process))
    }

    /// As in `was in IO:DataFileRead at 8 of 10 looks`, for the commonest state of those that count.
    pub fn commonest(&self, counts: impl Fn(&Process) -> bool) -> String {
        let mut tally = BTreeMap::<_, usize>::new();
        for process in self.0.iter().filter(|process| counts(process)) {
            *tally.entry(&process.wait).or_default() += 1;
        }
        let commonest = tally.into_iter().max_by_key(|&(_, count)| count);
        let (wait, count) = commonest.unwrap_or((&None, 0));
        let state = wait
            .as_ref()
            .map_or("running".to_owned(), |wait| format!("in {wait}"));
        format!("was {state} at {count} of {} looks", self.0.len())
    }
}

pub fn waits_in(process: &Process, holds: impl Fn(&WaitEvent) -> bool) -> bool {
    process.wait.as_ref().is_some_and(holds)
}

pub fn is_idle(process: &Process) -> bool {
    waits_in(process, WaitEvent::is_idle)
}

pub fn waits_for_a_snapshot(process: &Process) -> bool {
    waits_in(process, |wait| wait.name == "RecoveryConflictSnapshot")
}

pub fn is_running(process: &Process) -> bool {
    process.wait.is_none()
}

pub fn watch_longer() -> Remedy {
    Remedy::say("Look more often and for longer, with these flags.")
        .line("--duration 1min --interval 200ms")
}

/// The step that would show what the standby's own processes do.
pub fn look_at_the_standby(track: &Track) -> Remedy {
    let who = track.noun();
    let Some(facts) = track.own_facts() else {
        let address = track.last_sender().and_then(|sender| sender.address);
        let host = address.map_or("HOST".to_owned(), |address| address.to_string());
        return Remedy::say(format!(
            "To tell them apart, also look at the {who}, with this flag and its own port and user."
        ))
        .line(format!("--standby 'host={host} dbname=postgres'"));
    };
    let version = match track.own.and_then(|own| own.history.as_ref()) {
        Some(history) => history.version,
        None => track.watched.server.version,
    };
    if let Some(failure) = track.own.and_then(|own| own.failure.as_ref()) {
        Remedy::say(format!(
            "Only the {who} can tell them apart, and it has stopped answering: {failure}."
        ))
    } else if version.major() < 10 {
        Remedy::say("Version 9.6 has no wait events for replication. Look at its processes, on the standby's host.")
            .line("ps -o pid,stat,pcpu,wchan:24,args -C postgres")
    } else if !facts.sees_all {
        Remedy::say(format!(
            "To tell them apart, let the user see the {who}'s processes."
        ))
        .line(grant(&facts.user))
    } else {
        watch_longer()
    }
}

pub fn grant(user: &str) -> String {
    format!("GRANT pg_monitor TO {};", identifier(user))
}

/// A name as SQL takes it. Control characters are escaped, so that the line can be shown and pasted.
pub fn identifier(name: &str) -> String {
    let quoted = name.replace('"', "\"\"");
    if !name.contains(char::is_control) {
        return format!("\"{quoted}\"");
    }
    let escape = |letter: char| match letter {
        _ if letter.is_control() || letter == '\\' => format!("\\{:04X}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("U&\"{}\"", quoted.chars().map(escape).collect::<String>())
}

/// Advice to look at the processes that hold others up, and to end them if they may be ended.
pub fn end_processes(text: &str, pids: &[u32], server: &str) -> Remedy {
    let pids: Vec<_> = pids.iter().map(ToString::to_string).collect();
    let rows = format!("FROM pg_stat_activity WHERE pid IN ({});", pids.join(", "));
    Remedy::say(text)
        .line(format!(
            "SELECT pid, usename, xact_start, state, query {rows}  -- on the {server}"
        ))
        .line(format!(
            "-- If it may be ended: SELECT pg_terminate_backend(pid) {rows}"
        ))
}
