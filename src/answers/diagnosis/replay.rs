//! Why a standby does not replay the WAL that it has flushed.

use super::explanation::{
    Explanation, Waits, end_processes, is_idle, is_running, look_at_the_standby,
    waits_for_a_snapshot, waits_in, watch_longer,
};
use super::track::{Point, Track, rate, span};
use super::verdict::is_paused;
use super::wal_written::readable;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::Version;
use crate::backends::postgres::inspect::rows::{Facts, Process};
use crate::results::observation::LagCause;
use crate::spec::Setting;
use crate::values::units::{Rate, RateLimit, Spelling};
use crate::values::words;

const CAUSES: [LagCause; 5] = [
    LagCause::ReplayPaused,
    LagCause::ReplayDelay,
    LagCause::ReplayConflict,
    LagCause::ReplayIo,
    LagCause::ReplayCpu,
];
/// From this version on, a wait for a conflicting snapshot has a wait event.
const NAMES_CONFLICTS: u32 = 13;

fn is_delayed(process: &Process) -> bool {
    waits_in(process, |wait| wait.name == "RecoveryApplyDelay")
}

fn is_in_conflict(process: &Process) -> bool {
    waits_in(process, |wait| {
        wait.name.starts_with("RecoveryConflict")
            || wait.class == "Lock"
            || wait.class == "BufferPin"
            || wait.name == "BufferCleanup"
    })
}

fn waits_for_storage(process: &Process) -> bool {
    waits_in(process, |wait| wait.class == "IO")
}

fn version(track: &Track) -> Version {
    let own = track.own.and_then(|own| own.history.as_ref());
    own.unwrap_or(&track.watched.server).version
}

/// A pause, a delay or a conflict: what the standby says holds its replay, however the stream does.
pub fn held(track: &Track, points: &[Point]) -> Option<Explanation> {
    let (facts, last) = (track.own_facts()?, track.last());
    if is_paused(last) {
        let resume = version(track).translate("SELECT pg_wal_replay_resume();  -- on the standby");
        let remedy = Remedy::say("Resume replay, unless it was paused for a reason; the standby's log says if a setting paused it.")
            .line(resume)
            .set(Setting::ApplyRate, &RateLimit::Unlimited);
        let explanation =
            Explanation::named(LagCause::ReplayPaused, "Its replay is paused.", remedy);
        return Some(explanation.learn(Setting::ApplyRate, &Rate::ZERO));
    }
    let startup = Waits::of(points, Point::startup);
    let seen =
        |holds: fn(&Process) -> bool| format!("Its startup process {}.", startup.commonest(holds));
    // These waits say why they happen, so one look that shows them is enough.
    if startup.share(is_delayed) > 0.5 {
        return Some(delay(facts, seen(is_delayed)));
    }
    let blocked = startup
        .last(is_in_conflict)
        .filter(|_| startup.share(is_in_conflict) > 0.5)?;
    Some(conflict(points, facts, seen(is_in_conflict), Some(blocked)))
}

fn delay(facts: &Facts, mut evidence: String) -> Explanation {
    if let Some(delay) = facts.time("recovery_min_apply_delay") {
        evidence += &format!(" Its recovery_min_apply_delay is {}.", delay.spell());
    }
    // Before version 12 it is no setting of the server's.
    let remedy = match facts.setting("recovery_min_apply_delay") {
        Some(_) => Remedy::say("If the delay is not meant, turn it off.")
            .line("ALTER SYSTEM SET recovery_min_apply_delay = 0;  -- on the standby")
            .line("SELECT pg_reload_conf();"),
        None => Remedy::say(
            "If the delay is not meant, take recovery_min_apply_delay out of recovery.conf, and restart the standby.",
        ),
    };
    Explanation::named(LagCause::ReplayDelay, evidence, remedy)
}

fn conflict(
    points: &[Point],
    facts: &Facts,
    mut evidence: String,
    blocked: Option<&Process>,
) -> Explanation {
    let owns = || points.iter().filter_map(|point| point.own);
    let oldest = owns()
        .next_back()
        .and_then(|own| own.oldest_snapshot.as_ref());
    // Whoever holds a lock or a pin need not have the oldest snapshot.
    let is_snapshot = blocked.is_none_or(waits_for_a_snapshot);
    let blockers = blocked.and_then(|it| it.blockers.as_deref());
    let pids = match (blockers, oldest.filter(|_| is_snapshot)) {
        (Some(pids @ [first, ..]), _) => {
            evidence += &format!(" Process {first} holds the lock.");
            pids.to_vec()
        }
        (_, Some(oldest)) => {
            let age = words::time(oldest.transaction_age.unwrap_or_default());
            evidence += &format!(
                " The oldest snapshot is that of process {}, whose transaction began {age} ago. It is in the way only \
                 if it is in the database whose WAL waits, which no view shows.",
                oldest.pid
            );
            Vec::new()
        }
        _ => Vec::new(),
    };
    evidence += &match (
        facts.setting("max_standby_streaming_delay"),
        facts.time("max_standby_streaming_delay"),
    ) {
        (Some("-1"), _) => {
            " With max_standby_streaming_delay = -1, replay waits for as long as a query runs."
                .to_owned()
        }
        (_, Some(time)) => format!(
            " max_standby_streaming_delay lets queries hold replay {} behind.",
            time.spell()
        ),
        _ => String::new(),
    };
    let counts = || owns().filter_map(|own| own.conflicts);
    if let Some(count @ 1..) = counts()
        .next_back()
        .zip(counts().next())
        .map(|(last, first)| last.saturating_sub(first))
    {
        evidence += &format!(" Replay cancelled {count} of them meanwhile.");
    }
    let mut text = "End the query that is in the way, or lower max_standby_streaming_delay, which cancels such queries.".to_owned();
    if is_snapshot && facts.setting("hot_standby_feedback") == Some("off") {
        text += " hot_standby_feedback = on prevents most conflicts with vacuum, at the price of bloat on the primary.";
    }
    let remedy = match pids.is_empty() {
        true if is_snapshot => Remedy::say(text).line(
            "SELECT pid, datname, xact_start, query FROM pg_stat_activity WHERE backend_xmin IS NOT NULL \
             ORDER BY age(backend_xmin) DESC;  -- on the standby",
        ),
        true => Remedy::say(text),
        false => end_processes(&text, &pids, "standby"),
    };
    Explanation::named(LagCause::ReplayConflict, evidence, remedy)
}

/// The lab takes a rate of zero for a pause, which a replay that only stands still is not.
fn with_replay_rate(explanation: Explanation, replayed: Rate) -> Explanation {
    match readable(replayed) {
        Rate::ZERO => explanation,
        replayed => explanation.learn(Setting::ApplyRate, &replayed),
    }
}

pub fn explain(track: &Track, points: &[Point]) -> Explanation {
    let replayed = rate(points, |point| point.reached.apply).unwrap_or_default();
    let startup = Waits::of(points, Point::startup);
    let (Some(facts), false) = (track.own_facts(), startup.is_empty()) else {
        let may_be_paused =
            replayed == Rate::ZERO && track.last().own.is_none_or(|own| own.is_paused.is_none());
        let possible = &CAUSES[usize::from(!may_be_paused)..];
        let evidence =
            "It has flushed that WAL, so the network is not the cause, but it has not replayed it.";
        return Explanation::unknown(possible, evidence, look_at_the_standby(track));
    };
    let seen = format!(
        "It replays {replayed}, and its startup process {}.",
        startup.commonest(|_| true)
    );
    let is_standing = replayed == Rate::ZERO && startup.mostly(is_running);
    if is_standing && version(track).major() < NAMES_CONFLICTS {
        let snapshot = track
            .last()
            .own
            .and_then(|own| own.oldest_snapshot.as_ref());
        if snapshot.and_then(|it| it.transaction_age) >= Some(span(points)) {
            let evidence = "Replay stands still without a wait event, as this version's does behind a query's snapshot.";
            return conflict(points, facts, evidence.to_owned(), None);
        }
    }
    let written = rate(points, |point| Some(point.position)).unwrap_or_default();
    let needed = readable(replayed.times(2.0).max(written.times(1.5)));
    let named = |cause, remedy: Remedy| {
        let remedy = if needed > Rate::ZERO {
            remedy.set(Setting::ApplyRate, &needed)
        } else {
            remedy
        };
        with_replay_rate(Explanation::named(cause, &seen, remedy), replayed)
    };
    if startup.mostly(waits_for_storage) {
        named(LagCause::ReplayIo, faster_storage(facts))
    } else if startup.mostly(is_running) {
        let remedy = Remedy::say(
            "One process replays all the WAL, so no setting of the link helps. It takes a faster core, a core that \
             queries do not compete for, or less to replay, such as fewer indexes.",
        );
        named(LagCause::ReplayCpu, remedy)
    } else if startup.mostly(|it| is_running(it) || waits_for_storage(it)) {
        let unknown = Explanation::unknown(&CAUSES[3..], &seen, watch_longer());
        with_replay_rate(unknown, replayed)
    } else if startup.mostly(|it| !is_idle(it)) {
        Explanation::unknown(
            &[],
            &seen,
            Remedy::say("PostgreSQL's table of wait events says what that wait is."),
        )
    } else {
        Explanation::unknown(&CAUSES[1..], &seen, watch_longer())
    }
}

fn faster_storage(facts: &Facts) -> Remedy {
    const TEXT: &str = "Replay waits for the standby's storage, so it takes faster storage, or shared_buffers that hold the pages that change.";
    match facts.setting("recovery_prefetch") {
        Some("off") => Remedy::say(format!(
            "{TEXT} First let replay ask for pages before it needs them."
        ))
        .line("ALTER SYSTEM SET recovery_prefetch = try;  -- on the standby")
        .line("SELECT pg_reload_conf();"),
        _ => Remedy::say(TEXT),
    }
}
