//! Why a logical consumer is behind: the consumer itself, the walsender, or the network between them.

use super::connection::{Connection, NETWORK};
use crate::answers::diagnosis::causes::{
    ApplyError, Decoding, FailoverSlot, NoWorker, NotStreaming, PathDown, ReceiverStalled,
    SubscriberApply, SubscriberLock, SubscriptionDisabled, TableSyncError, Unconfirmed,
};
use crate::answers::diagnosis::finding::{Finding, first_found, unknown};
use crate::answers::diagnosis::next_look;
use crate::answers::diagnosis::track::{Point, Track};
use crate::answers::diagnosis::verdict::Verdict;
use crate::answers::diagnosis::waits::{FEWEST_LOOKS, Waits, is_idle};
use crate::answers::diagnosis::watch::Server;
use crate::backends::postgres::inspect::rows::{Subscription, WorkerRole};
use crate::results::observation::{Cause, Found};

const AT_A_SUBSCRIBER: [Cause; 3] = [
    Cause::SubscriberLock,
    Cause::SubscriberApply,
    Cause::ApplyError,
];

/// What keeps a subscription from working, however its lag looks.
fn fault(server: &Server, subscription: &Subscription) -> Option<Found> {
    first_found!(
        SubscriptionDisabled::find(subscription),
        ApplyError::find(server, subscription),
        TableSyncError::find(server, subscription),
        NoWorker::find(server, subscription),
        SubscriberLock::find(server, subscription, &[WorkerRole::Sync]),
    )
}

pub fn fault_of(track: &Track) -> Option<Found> {
    fault(
        track.own.filter(|it| it.is_answering())?,
        track.subscription?,
    )
}

pub fn fault_without_publisher(server: &Server, subscription: &Subscription) -> Option<Found> {
    // One that has no slot has been cut from its publisher on purpose.
    subscription.slot.as_ref()?;
    let has_no_worker = server
        .looks
        .iter()
        .all(|it| it.leader_of(subscription.id).is_none());
    fault(server, subscription).or_else(|| {
        first_found!(
            has_no_worker.then(|| NotStreaming::of_subscription(subscription, false)),
            SubscriberLock::find(server, subscription, &APPLIERS),
        )
    })
}

const APPLIERS: [WorkerRole; 2] = [WorkerRole::Leader, WorkerRole::Parallel];

pub fn explain(track: &Track, verdict: &Verdict) -> Found {
    let points = verdict.points;
    let worker = Waits::of(points, |point| point.leader?.process.as_ref());
    let own = track
        .own
        .filter(|it| it.is_answering())
        .zip(track.subscription);
    let connection = Connection::of(track, points);
    let named = first_found!(
        Unconfirmed::find(track),
        own.and_then(|(server, it)| SubscriberLock::find(server, it, &APPLIERS)),
        SubscriberApply::find(&worker),
        FailoverSlot::find(track, points),
        Decoding::find(track, points),
        connection.as_ref().and_then(PathDown::find),
    );
    let named = named.or_else(|| connection.as_ref()?.limit());
    let stalled = || Some(ReceiverStalled::find(track, points, connection.as_ref()?)?.found());
    if let Some(found) = named.or_else(stalled) {
        return found;
    }

    let is_sender_behind = track.last().waited.sent > Some(verdict.allowance / 2);
    let is_short = points.len() < FEWEST_LOOKS;
    let mut possible = Vec::new();
    if !Waits::of(points, Point::walsender).are_enough() && (is_sender_behind || is_short) {
        possible.push(Cause::Decoding);
    }
    let evidence = match &connection {
        Some(it) if it.is_unread() || it.flow.held_by_peer > 0.5 => it.closed_window(),
        Some(it) if it.is_drained() && is_sender_behind => {
            "The connection takes all that it is given.".to_owned()
        }
        Some(it) if it.is_drained() => {
            "Its host has acknowledged all that was sent, but it has not confirmed that.".to_owned()
        }
        _ => {
            possible.extend(NETWORK);
            possible.extend(connection.is_none().then_some(Cause::PathDown));
            connection
                .as_ref()
                .map(Connection::figures)
                .unwrap_or_default()
        }
    };
    let is_worker_cleared = worker.mostly(is_idle);
    if !is_worker_cleared && !track.only_receives() {
        possible.extend(&AT_A_SUBSCRIBER[..if own.is_some() { 2 } else { 3 }]);
    }
    possible.push(Cause::ReceiverStalled);
    let next = match connection {
        _ if is_short => next_look::watch_longer(),
        _ if !is_worker_cleared => next_look::at_the_standby(track),
        None => next_look::at_the_socket(track),
        Some(_) => next_look::watch_longer(),
    };
    unknown(&possible, evidence, next)
}
