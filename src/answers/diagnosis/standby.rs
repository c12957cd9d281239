//! One standby's part of the result.

use std::time::Duration;

use super::explanation::{Explanation, Waits, grant, is_idle, watch_longer};
use super::track::{Point, Track, mean};
use super::verdict::{self, Verdict};
use super::{Downstream, connection, disconnected, replay, stream, subscriber};
use crate::answers::remedy::Remedy;
use crate::replication::primary::Stages;
use crate::results::observation::{
    Diagnosis, Health, LagByStage, LagCause, ObservedStandby, SeenLag, StandbyKind,
};
use crate::spec::Setting;
use crate::values::metric::Metric;
use crate::values::units::{Size, Spelling};
use crate::values::words;

pub fn describe(track: &Track) -> ObservedStandby {
    let (sender, last) = (track.last_sender(), track.last());
    let diagnosis = diagnose(track);
    let seen: Vec<_> = track
        .points
        .iter()
        .map(|point| seen(track, point))
        .collect();
    let bytes = |lags: &SeenLags| lags.map(|(size, _)| size.map(Size::bytes));
    let series = track.points.iter().zip(&seen).map(|(point, lags)| {
        let Stages {
            sent,
            write,
            flush,
            apply,
        } = bytes(lags);
        (point.at.as_secs_f64(), [sent, write, flush, apply])
    });
    ObservedStandby {
        name: track.name.clone(),
        address: sender.and_then(|it| it.address).map(|it| it.to_string()),
        state: last.sender.and_then(|it| it.state.clone()),
        sync_state: last.sender.and_then(|it| it.sync_state.clone()),
        kind: track.kind,
        slot: track.slot.map(str::to_owned),
        lag: by_stage(&seen),
        waits_for: waits_for(&diagnosis),
        reply_age_seconds: last.reply_age.map(|it| it.as_secs_f64()),
        diagnosis,
        is_temporary: track.is_temporary(),
        series: series.collect(),
    }
}

/// A server that never answered. If it streamed, it would be one of the rows that no other server accounts for.
pub fn unreachable(server: &Downstream, has_no_row: bool) -> ObservedStandby {
    let failure = server.failure.as_deref().unwrap_or("no answer");
    let (verdict, explanation) = if has_no_row {
        let evidence =
            format!("It does not stream from this server, and does not answer walsim: {failure}.");
        let remedy = Remedy::say(disconnected::SEE_ITS_LOG);
        (
            Health::Disconnected,
            Explanation::named(LagCause::NotStreaming, evidence, remedy),
        )
    } else {
        let evidence = format!(
            "It does not answer walsim: {failure}. It may still be one of the standbys that stream."
        );
        let next = Remedy::say(
            "Check the connection string of --standby, and whether that server is running.",
        );
        (Health::Unknown, Explanation::unknown(&[], evidence, next))
    };
    ObservedStandby {
        name: server.label.clone(),
        address: None,
        state: None,
        sync_state: None,
        kind: StandbyKind::Physical,
        slot: None,
        lag: by_stage(&[]),
        waits_for: None,
        reply_age_seconds: None,
        diagnosis: explained(verdict, explanation),
        is_temporary: false,
        series: Vec::new(),
    }
}

fn explained(verdict: Health, explanation: Explanation) -> Diagnosis {
    Diagnosis {
        verdict,
        cause: explanation.cause,
        possible_causes: explanation.possible,
        evidence: explanation.evidence,
        advice: explanation.remedy.map(|it| it.untried(Metric::Lag)),
        is_reproducible: !explanation.learned.is_empty(),
        learned: explanation.learned,
        ..Diagnosis::default()
    }
}

fn healthy(evidence: impl Into<String>) -> Diagnosis {
    Diagnosis {
        verdict: Health::Healthy,
        cause: LagCause::None,
        evidence: evidence.into(),
        ..Diagnosis::default()
    }
}

fn diagnose(track: &Track) -> Diagnosis {
    let (last, is_connected) = (track.last(), track.is_connected());
    if track.is_temporary() {
        let what = if track.is_logical() {
            "the first copy of a table"
        } else {
            "a base backup"
        };
        return healthy(format!(
            "It is {what}, {}.",
            if is_connected {
                "and still runs"
            } else {
                "and has ended"
            }
        ));
    }
    let mut diagnosis = if !is_connected {
        explained(Health::Disconnected, disconnected::explain(track))
    } else if let Some(hidden) = hidden(track) {
        return explained(Health::Unknown, hidden);
    } else {
        of_connected(track)
    };
    if is_connected || !track.is_itself {
        let points = || track.points.iter();
        let bytes = |point: &Point| {
            point
                .behind()
                .apply
                .filter(|_| track.has_exact_position)
                .map(Size::bytes)
        };
        let seconds = |time: Duration| time.as_secs_f64();
        diagnosis.lag_bytes = bytes(last);
        diagnosis.lag_seconds = last.waited.apply.map(seconds);
        diagnosis.lag_seconds_is_lower_bound = track.is_age_a_lower_bound();
        diagnosis.peak_lag_bytes = points().filter_map(bytes).max();
        diagnosis.peak_lag_seconds = points().filter_map(|it| it.waited.apply).max().map(seconds);
    }
    let fsync = stream::usual_fsync(track).map(|time| (Setting::Fsync, time.spell()));
    for (setting, value) in connection::learned(track).into_iter().chain(fsync) {
        if diagnosis.learned.iter().all(|(known, _)| *known != setting) {
            diagnosis.learned.push((setting, value));
        }
    }
    diagnosis
}

/// Why no lag can be worked out, if none can.
fn hidden(track: &Track) -> Option<Explanation> {
    let (last, server) = (track.last(), &track.watched.server);
    // Without its receiver's row, a standby knows only of the WAL that it has.
    let is_blind = track.is_itself && last.own?.receiver().is_none_or(|it| it.status.is_none());
    let has_position = last.reached.apply.is_some() && last.position.0 > 0;
    if has_position && (!is_blind || verdict::of(track).health > Health::Unknown) {
        return None;
    }
    let (evidence, next) = if server.facts.sees_all {
        (
            "Its positions are not known: it has not reported them yet, or the server does not give them.",
            watch_longer(),
        )
    } else if server.version.major() < 10 {
        (
            "This user may not see its positions.",
            Remedy::say("Before version 10 it takes a superuser."),
        )
    } else {
        (
            "This user may not see its positions.",
            Remedy::say("Let the user see them.").line(grant(&server.facts.user)),
        )
    };
    Some(Explanation::unknown(&[], evidence, next))
}

fn of_connected(track: &Track) -> Diagnosis {
    let mut verdict = verdict::of(track);
    if verdict.health == Health::Healthy {
        return of_a_silent_upstream(track, verdict.allowance)
            .unwrap_or_else(|| healthy(verdict.sentence));
    }
    let mut explanation = if track.is_logical() {
        subscriber::explain(track, &verdict)
    } else if let Some(held) = replay::held(track, verdict.points) {
        held
    } else if waits_for_replay(&verdict) {
        replay::explain(track, verdict.points)
    } else {
        stream::explain(track, &verdict)
    };
    if explanation.cause == LagCause::ReplayDelay {
        verdict.allow_for_a_delay(track);
    }
    let is_replay =
        kind_of_wait(explanation.possible.first().unwrap_or(&explanation.cause)) == Some("replay");
    let unflushed = track
        .last()
        .waited
        .flush
        .filter(|&it| it > verdict.allowance);
    if is_replay && unflushed.is_some() && !track.is_logical() {
        let bytes = track.last().behind().flush.unwrap_or_default();
        explanation.evidence +=
            &format!(" The stream is behind too: {bytes} have not been flushed.");
    }
    Diagnosis {
        lag_growth_bytes_per_second: verdict.growth,
        catch_up_seconds: verdict.catch_up.map(|it| it.as_secs_f64()),
        ..explained(verdict.health, explanation.after(&verdict.sentence))
    }
}

/// A standby that is watched alone knows only of the WAL that has reached it. Its receiver asks for a reply after
/// half of `wal_receiver_timeout`, so an idle upstream explains no longer silence than that.
fn of_a_silent_upstream(track: &Track, allowance: Duration) -> Option<Diagnosis> {
    let silence = track.last().own?.receiver()?.silence;
    let silence = silence.filter(|&silence| track.is_itself && silence > allowance)?;
    let seen = format!(
        "It has applied the WAL that it has received, but last heard from its upstream {} ago.",
        words::time(silence)
    );
    let timeout = track.watched.server.facts.time("wal_receiver_timeout");
    if timeout.is_none_or(|timeout| timeout.is_zero() || silence < timeout / 2 + allowance * 2) {
        return Some(healthy(format!(
            "{seen} That is usual if the upstream writes nothing; only observing the upstream can show that."
        )));
    }
    let evidence = format!("{seen} Even an idle upstream would have answered by now.");
    let next =
        Remedy::say("Observe the upstream too, and check the link and the walreceiver's process.");
    Some(explained(
        Health::Unknown,
        Explanation::unknown(&[], evidence, next),
    ))
}

/// Whether most of the WAL that it lacks is on its disk already.
fn waits_for_replay(verdict: &Verdict) -> bool {
    let points = &verdict.points[verdict.points.len() / 2..];
    let startup = Waits::of(verdict.points, Point::startup);
    if startup.mostly(is_idle) || points.iter().any(Point::only_receives) {
        return false;
    }
    let total = |size: &dyn Fn(&Point) -> Size| {
        points.iter().map(|it| size(it).bytes() as f64).sum::<f64>()
    };
    let unflushed = total(&|point| point.behind().flush.unwrap_or_default());
    let unreplayed = total(&|point| point.lag()) - unflushed;
    let is_stream_late = points
        .iter()
        .any(|it| it.waited.flush > Some(verdict.allowance / 2));
    // The reply after an fsync shows all of that fsync's WAL as not yet replayed, and stands until the next.
    unreplayed > unflushed * if is_stream_late { 2.0 } else { 1.0 }
}

fn kind_of_wait(cause: &LagCause) -> Option<&'static str> {
    use LagCause::*;
    match cause {
        SendBuffer | ReceiveWindow | Loss | Bandwidth => Some("network"),
        ReceiverFlush => Some("disk"),
        ReplayPaused | ReplayDelay | ReplayConflict | ReplayIo | ReplayCpu | SubscriberLock
        | SubscriberApply => Some("replay"),
        None | SenderRead | Decoding | NotStreaming | Unknown => Option::None,
    }
}

/// The word that all the causes that remain have in common.
fn waits_for(diagnosis: &Diagnosis) -> Option<&'static str> {
    let possible = &diagnosis.possible_causes;
    let word = kind_of_wait(possible.first().unwrap_or(&diagnosis.cause));
    word.filter(|_| possible.iter().all(|it| kind_of_wait(it) == word))
}

type SeenLags = Stages<(Option<Size>, Option<Duration>)>;

/// Each stage's lag at one look, as far as it is known then.
fn seen(track: &Track, point: &Point) -> SeenLags {
    let mut bytes = point
        .behind()
        .map(|it| it.filter(|_| track.has_exact_position));
    if track.is_itself {
        let own = point.own.filter(|own| !matches!(own.receiver, Some(None)));
        let apply = own.and_then(|own| Some(own.position()? - own.replayed?));
        return Stages {
            apply,
            ..Stages::default()
        }
        .map(|it| (it, None));
    }
    let Some(sender) = point.sender else {
        return bytes.map(|it| (it, None));
    };
    if point.only_receives() {
        // Between its reports, its positions say only how long ago it reported.
        let fresh = |lag: Option<Size>| lag.filter(|&it| point.has_replied || it == Size::ZERO);
        (bytes.write, bytes.flush, bytes.apply) = (fresh(bytes.write), fresh(bytes.flush), None);
        return bytes.zip(sender.lags.map(|it| it.filter(|_| point.has_replied)));
    }
    let has_times = track.watched.server.version.major() >= 10;
    let mut times = sender
        .lags
        .zip(point.waited)
        .map(|(told, waited)| waited.filter(|it| has_times && !it.is_zero()).or(told));
    times.sent = None;
    bytes.zip(times)
}

fn by_stage(seen: &[SeenLags]) -> LagByStage {
    let stage = |pick: fn(&SeenLags) -> (Option<Size>, Option<Duration>)| {
        let sizes = || seen.iter().filter_map(|it| pick(it).0).map(Size::bytes);
        let millis = || {
            seen.iter()
                .filter_map(|it| pick(it).1)
                .map(|it| it.as_secs_f64() * 1e3)
        };
        SeenLag {
            mean_bytes: mean(sizes().map(|it| it as f64)),
            max_bytes: sizes().max(),
            mean_ms: mean(millis()),
            max_ms: millis().max_by(f64::total_cmp),
        }
    };
    LagByStage {
        sent: stage(|it| it.sent),
        write: stage(|it| it.write),
        flush: stage(|it| it.flush),
        apply: stage(|it| it.apply),
    }
}
