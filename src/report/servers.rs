//! What real servers showed, in words: the build, replay, logical replication and wait events.

use std::time::Duration;

use super::document::Document;
use super::text::{mib, number, size};
use crate::answers::analysis::{Cell, Study};
use crate::results::setup::distinct;
use crate::results::{Build, CatchUp, RunResult, WaitEvents};
use crate::spec::{Setting, StoredSettings};
use crate::values::units::{Size, Spelling};
use crate::values::words::{self, percent};

/// Enough of a hash to tell builds apart, as with a git commit.
const HASH_DIGITS: usize = 12;
/// Rarer wait events are left to the JSON.
const LEAST_SHARE: f64 = 0.02;
/// The wait events of more cells would bury the table.
const MOST_CELLS: usize = 12;
const KINDS: [&str; 5] = [
    "clients",
    "walsender",
    "walreceiver",
    "startup",
    "apply_worker",
];

pub fn describe_build(build: &Build) -> String {
    let hash: String = build.sha256.chars().take(HASH_DIGITS).collect();
    let assertions = if build.has_assertions {
        ", with assertions"
    } else {
        ""
    };
    format!("PostgreSQL {} (sha256 {hash}{assertions})", build.version)
}

pub fn chunk_size(run: &RunResult) -> Option<String> {
    run.servers
        .max_send_size_bytes
        .map(|bytes| Size(bytes).spell())
}

fn seconds(seconds: f64) -> String {
    words::time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn catch_up(run: &RunResult) -> Option<String> {
    let backlog = run.servers.catch_up.as_ref()?;
    Some(format!(
        "{} for {} of WAL, which holds {} commits",
        seconds(backlog.seconds),
        size(backlog.wal_bytes as f64),
        backlog.commits
    ))
}

pub fn replay(run: &RunResult) -> Option<String> {
    let replay = run
        .servers
        .replay
        .as_ref()
        .filter(|_| run.servers.logical.is_none())?;
    let mut text = format!("{} MiB/s", mib(run.applied_bytes_per_second?));
    if let Some(commits) = run
        .commits_per_second()
        .filter(|_| run.servers.catch_up.is_some())
    {
        text += &format!(", or {} commits a second", number(commits));
    }
    if run
        .servers
        .catch_up
        .as_deref()
        .is_some_and(CatchUp::is_brief)
    {
        return Some(format!(
            "{text}. That was over too soon to give an --apply-rate; give a larger --volume."
        ));
    }
    let Some(capacity) = replay.capacity_bytes_per_second else {
        return Some(text);
    };
    let (capacity, busy) = (
        mib(capacity),
        replay.time.as_ref().map(|time| percent(time.busy())),
    );
    if let Some(time) = replay
        .time
        .as_ref()
        .filter(|time| time.was_short_of_cores())
    {
        return Some(format!(
            "{text}. It waited for a core {} of the time, so this says too little for \
             --apply-rate; measure again on an idle machine.",
            percent(time.waiting_for_core)
        ));
    }
    let how_to_measure = match run.servers.catch_up {
        Some(_) => "--link unix measures that",
        None => "leave out --clients to measure that",
    };
    Some(match (replay.is_estimate, busy) {
        (false, _) => format!(
            "{text}. For a simulated standby with this WAL, pass --apply-rate {capacity}MiB/s."
        ),
        (true, Some(busy)) => format!(
            "{text}. It was busy {busy} of the time, so --apply-rate is at least {capacity}MiB/s; \
             {how_to_measure}."
        ),
        (true, None) => format!("{text}. So --apply-rate is at least {capacity}MiB/s."),
    })
}

pub fn initial_copy(run: &RunResult) -> Option<String> {
    let logical = run.servers.logical.as_ref()?;
    Some(format!(
        "{} for {} of tables",
        seconds(logical.initial_copy_seconds),
        size(logical.initial_copy_bytes as f64)
    ))
}

pub fn decoded(run: &RunResult) -> Option<String> {
    let (wire, wal) = (
        run.servers.logical.as_ref()?.wire_bytes_per_second?,
        run.bytes_per_second?,
    );
    Some(format!(
        "{} MiB/s on the wire, for {} MiB/s of WAL",
        mib(wire),
        mib(wal)
    ))
}

/// A line for each kind of process, with its commonest events first.
pub fn wait_events(kinds: &WaitEvents) -> Vec<String> {
    let line = |kind: &str| {
        let mut events: Vec<_> = kinds
            .get(kind)?
            .iter()
            .filter(|&(_, &share)| share >= LEAST_SHARE)
            .collect();
        tiny_sort::stable::sort_by(&mut events, |a, b| b.1.total_cmp(a.1));
        let events: Vec<_> = events
            .iter()
            .map(|&(event, &share)| format!("{event} {}", percent(share)))
            .collect();
        Some(format!("{kind}: {}", events.join(", ")))
    };
    KINDS.into_iter().filter_map(line).collect()
}

/// The mean over a cell's runs. A kind of process that some run lacks counts in the others only.
pub fn mean_wait_events(cell: &Cell) -> Option<WaitEvents> {
    let mut kinds = WaitEvents::new();
    for (kind, events) in cell
        .good_runs()
        .filter_map(|run| run.servers.wait_events.as_ref())
        .flatten()
    {
        for (event, share) in events {
            *kinds
                .entry(kind.clone())
                .or_default()
                .entry(event.clone())
                .or_default() += share;
        }
    }
    for events in kinds.values_mut() {
        let runs: f64 = events.values().sum();
        events.values_mut().for_each(|share| *share /= runs);
    }
    (!kinds.is_empty()).then_some(kinds)
}

/// What the processes of a study's first cells waited for.
pub fn add_wait_events(document: &mut Document, study: &Study) {
    let of_cell = |cell| Some((cell, mean_wait_events(cell)?));
    let mut cells = study.cells.iter().filter_map(of_cell);
    for (cell, events) in cells.by_ref().take(MOST_CELLS) {
        let place = study
            .compared()
            .map(|_| format!("At {}:", study.label(cell)));
        document
            .paragraph(place.unwrap_or_default())
            .list(wait_events(&events));
    }
    if cells.next().is_some() {
        document.note("--format json has those of the other cells.");
    }
}

/// Each directory that ran, with each build that it has held.
pub fn builds<'a>(study: &'a Study) -> Vec<(&'a str, &'a Build)> {
    let mut builds = Vec::new();
    for cell in &study.cells {
        for build in cell
            .runs
            .iter()
            .filter_map(|run| run.host.postgres_build.as_deref())
        {
            let found = (cell.setup.text(Setting::Postgres), build);
            if !builds.contains(&found) {
                builds.push(found);
            }
        }
    }
    builds
}

/// A patch that was never installed, or one installed in the middle of a sweep, spoils a comparison.
pub fn build_warnings(study: &Study) -> Vec<String> {
    let (builds, mut warnings) = (builds(study), Vec::new());
    for (place, (bin, build)) in builds.iter().enumerate() {
        if build.has_assertions {
            warnings.push(format!(
                "{bin} was built with --enable-cassert, which makes it much slower wherever a CPU \
                 counts."
            ));
        }
        for (other_bin, other) in &builds[..place] {
            if other_bin == bin {
                warnings.push(format!(
                    "{bin} held more than one build, so its runs are not all of one program."
                ));
            } else if other.sha256 == build.sha256 {
                warnings.push(format!(
                    "{other_bin} and {bin} hold the same postgres program, byte for byte. Only a \
                     patch to a library, such as libpqwalreceiver, can tell them apart."
                ));
            }
        }
    }
    distinct(warnings.iter().map(String::as_str))
        .into_iter()
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{ProcessTime, Replay};

    #[test]
    fn replay_that_lacked_a_core_gives_no_apply_rate() {
        let said = |waiting_for_core: f64| {
            let time = ProcessTime {
                cpu: 1.0 - waiting_for_core,
                waiting_for_core,
                ..ProcessTime::default()
            };
            replay(&RunResult {
                applied_bytes_per_second: Some(1048576.0),
                servers: crate::results::RealServers {
                    replay: Some(Box::new(Replay {
                        capacity_bytes_per_second: Some(1048576.0),
                        is_estimate: false,
                        time: Some(time),
                    })),
                    ..Default::default()
                },
                ..RunResult::default()
            })
            .unwrap()
        };
        assert!(said(0.05).ends_with("pass --apply-rate 1.00MiB/s."));
        assert!(said(0.6).ends_with("measure again on an idle machine."));
    }
}
