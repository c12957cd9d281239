//! One standby's verdict, with its cause.

use std::time::Duration;

use super::causes::{Unconfirmed, Unreachable, UpstreamBehind};
use super::finding::{Finding, unknown};
use super::search::{self, connection, consumer, disconnected, stream};
use super::track::Track;
use super::watch::{Server, Watched};
use super::{next_look, verdict};
use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Diagnosis, Found, Health, ObservedStandby};
use crate::spec::Setting;
use crate::values::units::{Size, Spelling};
use crate::values::words;

pub struct Judged<'a> {
    pub track: Track<'a>,
    pub diagnosis: Diagnosis,
}

pub fn judge_all(tracks: Vec<Track<'_>>) -> Vec<Judged<'_>> {
    let mut judged: Vec<_> = tracks.into_iter().map(Judged::new).collect();
    // Each round takes the news one step down the cascades.
    while let Some((index, diagnosis)) = (0..judged.len())
        .find_map(|index| Some((index, UpstreamBehind::diagnose(&judged[index], &judged)?)))
    {
        judged[index].diagnosis = diagnosis;
    }
    judged
}

impl<'a> Judged<'a> {
    fn new(mut track: Track<'a>) -> Self {
        if Unconfirmed::find(&track).is_some() {
            track.count_only_what_is_confirmed();
        }
        Self {
            diagnosis: diagnose(&track),
            track,
        }
    }

    /// All but the figures of the whole watch.
    pub fn describe(&self) -> ObservedStandby {
        let (track, last) = (&self.track, self.track.last());
        let address = track.last_sender().and_then(|it| it.address);
        let mut diagnosis = self.diagnosis.clone();
        let fsync = stream::usual_fsync(track).map(|time| (Setting::Fsync, time.spell()));
        let learned = &mut diagnosis.found.learned;
        diagnosis.is_reproducible = !learned.is_empty();
        for (setting, value) in connection::learned(track).into_iter().chain(fsync) {
            if learned.iter().all(|(known, _)| *known != setting) {
                learned.push((setting, value));
            }
        }
        ObservedStandby {
            name: track.name.clone(),
            server: (!track.is_alone()).then(|| track.upstream.label.clone()),
            address: address.map(|it| it.to_string()),
            state: last.sender.and_then(|it| it.state.clone()),
            sync_state: last.sender.and_then(|it| it.sync_state.clone()),
            kind: track.kind,
            slot: track.slot.map(str::to_owned),
            waits_for: diagnosis.found.waits_for(),
            reply_age_seconds: last.reply_age.map(|it| it.as_secs_f64()),
            diagnosis,
            is_temporary: track.is_temporary(),
            ..ObservedStandby::default()
        }
    }
}

/// The servers that do not answer and have no track. One that streamed would be a row that no other
/// server accounts for.
pub fn without_answer<'a>(
    watched: &'a Watched,
    judged: &[Judged],
) -> impl Iterator<Item = (&'a Server, Diagnosis)> {
    let has_no_row = watched.answering().all(|it| it.latest().senders.is_some())
        && judged.iter().all(|it| it.track.is_accounted_for());
    let has_track = move |server: &Server| judged.iter().any(|it| it.track.has_own(server));
    let silent = watched.servers.iter().filter(move |it| !has_track(it));
    silent.filter_map(move |server| {
        let failure = server.failure.as_deref()?;
        let evidence = format!(
            "It does not answer walsim: {failure}. It may still be one of the standbys that \
             stream."
        );
        let next = Remedy::say("Check its connection string, and whether that server is running.");
        Some(match has_no_row {
            true => (
                server,
                Diagnosis::of(Health::Disconnected, Unreachable { failure }.found()),
            ),
            false => (
                server,
                Diagnosis::of(Health::Unknown, unknown(&[], evidence, next)),
            ),
        })
    })
}

pub fn unanswered(watched: &Watched, judged: &[Judged]) -> Vec<ObservedStandby> {
    let describe = |(server, diagnosis): (&Server, _)| ObservedStandby {
        name: server.label.clone(),
        diagnosis,
        ..ObservedStandby::default()
    };
    without_answer(watched, judged).map(describe).collect()
}

fn healthy(evidence: impl Into<String>) -> Diagnosis {
    let found = Found {
        cause: Cause::None,
        evidence: evidence.into(),
        ..Found::default()
    };
    Diagnosis::of(Health::Healthy, found)
}

fn diagnose(track: &Track) -> Diagnosis {
    if track.is_temporary() {
        let is_backup = track
            .last_sender()
            .is_some_and(|it| !it.name.contains("_sync_"));
        return healthy(match is_backup && !track.is_logical() {
            true => "It is a base backup.",
            false => "It is the first copy of a table.",
        });
    }
    let is_connected = track.is_connected();
    let mut diagnosis = if !is_connected {
        Diagnosis::of(Health::Disconnected, disconnected::explain(track))
    } else if let Some(fault) = consumer::fault_of(track) {
        Diagnosis::of(Health::Stuck, fault)
    } else if let Some(hidden) = hidden(track) {
        return Diagnosis::of(Health::Unknown, hidden);
    } else {
        of_connected(track)
    };
    if (is_connected || !track.is_alone()) && !diagnosis.found.cause.is_another_history() {
        let last = track.last();
        let bytes = last.behind().apply.filter(|_| track.has_exact_position);
        diagnosis.lag_bytes = bytes.map(Size::bytes);
        diagnosis.lag_seconds = last.waited.apply.map(|it| it.as_secs_f64());
        diagnosis.lag_bytes_is_lower_bound = track.is_alone();
        diagnosis.lag_seconds_is_lower_bound = track.is_age_a_lower_bound();
    }
    diagnosis
}

/// Why no lag can be worked out, if none can.
fn hidden(track: &Track) -> Option<Found> {
    let (last, facts) = (track.last(), &track.upstream.facts);
    // Without its receiver's row, a standby knows only of the WAL that it has.
    let is_blind = track.is_alone() && last.own?.receiver().is_none_or(|it| it.status.is_none());
    let has_position = last.reached.apply.is_some() && last.position.0 > 0;
    if has_position && (!is_blind || verdict::of(track).health > Health::Unknown) {
        return None;
    }
    Some(match facts.sees_all {
        true => unknown(
            &[],
            "It has not reported its positions yet.",
            next_look::watch_longer(),
        ),
        false => unknown(
            &[],
            "This user may not see its positions.",
            next_look::grant(facts),
        ),
    })
}

fn of_connected(track: &Track) -> Diagnosis {
    let mut verdict = verdict::of(track);
    if verdict.health == Health::Healthy {
        let doubt =
            Unconfirmed::suspect(track).or_else(|| silent_upstream(track, verdict.allowance));
        return match doubt {
            Some(doubt) => Diagnosis::of(Health::Unknown, doubt),
            None => healthy(verdict.sentence),
        };
    }
    let found = search::explain(track, &verdict);
    if found.cause == Cause::ReplayDelay {
        verdict.allow_for_a_delay(track);
    }
    Diagnosis {
        lag_growth_bytes_per_second: verdict.growth,
        catch_up_seconds: verdict.catch_up.map(|it| it.as_secs_f64()),
        ..Diagnosis::of(verdict.health, found.after(&verdict.sentence))
    }
}

/// A standby that is watched alone knows only of the WAL that has reached it. Its receiver asks for a
/// reply after half of `wal_receiver_timeout`, so an idle upstream explains no longer silence than that.
fn silent_upstream(track: &Track, allowance: Duration) -> Option<Found> {
    let silence = track.last().own?.receiver()?.silence?;
    let timeout = track.own?.facts.time("wal_receiver_timeout")?;
    let evidence = format!(
        "It has applied the WAL that it has received, but last heard from its upstream {} ago. \
         Even an idle upstream would have answered by now.",
        words::time(silence)
    );
    let possible = [Cause::PathDown, Cause::ReceiverStalled];
    (track.is_alone() && silence >= timeout / 2 + allowance * 2)
        .then(|| unknown(&possible, evidence, next_look::at_the_socket(track)))
}
