//! What is known of a standby or a subscriber that does not stream.

use super::explanation::{Explanation, identifier};
use super::replay;
use super::track::{Point, Track, rate};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Subscription;
use crate::results::observation::LagCause;
use crate::values::units::Rate;
use crate::values::words;

pub const SEE_ITS_LOG: &str = "See whether its server is running. If it is, its log has the error with which its last attempt to connect ended.";

pub fn explain(track: &Track) -> Explanation {
    let last = track.last();
    let mut lead = match track.points.iter().rfind(|point| point.sender.is_some()) {
        Some(seen) => format!(
            "Its walsender ended during the watch, and was last seen {} before the end.",
            words::time(last.at - seen.at)
        ),
        None if track.is_logical() => "It has no walsender.".to_owned(),
        None => "It has no WAL receiver.".to_owned(),
    };
    if track.is_itself {
        lead += " It cannot know how far its upstream has got.";
    } else if let Some(lag) = last.behind().apply.filter(|_| track.has_exact_position) {
        let when = if last.own.is_some() {
            "is"
        } else {
            "was last known at a position that is now"
        };
        lead += &format!(" It {when} {lag} behind.");
    }
    // A standby starts a receiver only when replay has run out of WAL.
    if let Some(held) =
        replay::held(track, std::slice::from_ref(last)).filter(|_| !track.is_logical())
    {
        return held.after(&format!(
            "{lead} It will not connect until it has replayed what it has."
        ));
    }
    let slots = &track.watched.server.latest().slots;
    let slot = slots
        .iter()
        .find(|slot| Some(slot.name.as_str()) == track.slot);
    let (evidence, remedy) = if slot.is_some_and(|it| it.wal_status.as_deref() == Some("lost")) {
        (
            "Its slot is lost, so WAL that it needs may be gone.".to_owned(),
            Remedy::say(
                "Unless an archive has that WAL, make it again from a new copy, with a new slot.",
            ),
        )
    } else if let Some(subscription) = last.subscription {
        of_subscription(&track.points, subscription)
    } else {
        of_standby(track)
    };
    Explanation::named(LagCause::NotStreaming, evidence, remedy).after(&lead)
}

fn of_subscription(points: &[Point], subscription: &Subscription) -> (String, Remedy) {
    if !subscription.is_enabled {
        let line = format!(
            "ALTER SUBSCRIPTION {} ENABLE;  -- on the subscriber",
            identifier(&subscription.name)
        );
        let remedy =
            Remedy::say("Enable it, once the subscriber's log shows that no error disabled it.");
        return (
            "The subscription is disabled.".to_owned(),
            remedy.line(line),
        );
    }
    let first = points.iter().find_map(|point| point.subscription?.errors);
    let evidence = match subscription.errors.zip(first) {
        Some((all @ 1.., first)) => format!(
            "Its apply worker has failed {all} times, {} of them during the watch.",
            all.saturating_sub(first)
        ),
        _ => "The subscription is enabled, but its apply worker is not connected.".to_owned(),
    };
    let remedy = Remedy::say(
        "The subscriber's log has the error, such as a refused connection or a row that breaks a constraint.",
    );
    (evidence, remedy)
}

fn of_standby(track: &Track) -> (String, Remedy) {
    let failure = track.own.and_then(|own| own.failure.as_ref());
    match (track.last().own, failure) {
        (Some(own), _) if !own.in_recovery => (
            "It has been promoted.".to_owned(),
            Remedy::say(
                "If it was not meant to be, make sure that no client writes to both servers.",
            ),
        ),
        (Some(_), _) => {
            let alone = track
                .points
                .iter()
                .rposition(|it| it.own.is_none_or(|own| own.receiver().is_some()));
            let replayed = rate(&track.points[alone.map_or(0, |it| it + 1)..], |point| {
                point.reached.apply
            });
            let evidence = replayed.filter(|&it| it > Rate::ZERO).map(|rate| {
                format!("It replays {rate} from its own pg_wal or an archive, and connects only when that runs out.")
            });
            let remedy = Remedy::say(
                "The standby's log has the error with which its last attempt ended, such as a refused connection, a \
                 failed login or a removed segment. If there is none, check its primary_conninfo.",
            );
            (evidence.unwrap_or_default(), remedy)
        }
        (None, Some(failure)) => (
            format!("It does not answer walsim either: {failure}."),
            Remedy::say(SEE_ITS_LOG),
        ),
        (None, None) => (String::new(), Remedy::say(SEE_ITS_LOG)),
    }
}
