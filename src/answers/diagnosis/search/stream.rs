//! Why WAL reaches a physical standby's disk late: the sender's reads, the network, or the standby.

use std::time::Duration;

use super::connection::{Connection, NETWORK};
use crate::answers::diagnosis::causes::{PathDown, ReceiverFlush, ReceiverStalled, SenderRead};
use crate::answers::diagnosis::finding::{first_found, unknown};
use crate::answers::diagnosis::next_look;
use crate::answers::diagnosis::track::{Point, Track, median, rate};
use crate::answers::diagnosis::verdict::Verdict;
use crate::answers::diagnosis::waits::{FEWEST_LOOKS, Waits, is_idle};
use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Found};
use crate::values::units::Rate;

const AT_THE_RECEIVER: [Cause; 2] = [Cause::ReceiverFlush, Cause::ReceiverStalled];

/// The time from a standby's write to its flush, which is an fsync when each is shorter than a look.
pub fn usual_fsync(track: &Track) -> Option<Duration> {
    let replies = (track.points.iter()).filter(|it| it.has_replied && !it.only_receives());
    let times = replies.filter_map(|it| it.sender?.lags.flush?.checked_sub(it.sender?.lags.write?));
    median(times).filter(|_| !track.is_logical())
}

pub fn explain(track: &Track, verdict: &Verdict) -> Found {
    let points = verdict.points;
    if points.len() < FEWEST_LOOKS {
        let possible = [
            &[Cause::SenderRead, Cause::PathDown][..],
            &NETWORK,
            &AT_THE_RECEIVER,
        ];
        let evidence = "It has not flushed that WAL yet, and too few looks show why.";
        return unknown(&possible.concat(), evidence, next_look::watch_longer());
    }
    let (connection, flush) = (Connection::of(track, points), ReceiverFlush::of(points));
    let connection = connection.as_ref();
    // A path that goes down also leaves the last reply standing.
    let is_alive = flush.has_flushed || connection.is_some() || track.last().own.is_some();
    let is_unread = connection.map(|it| it.is_unread() || it.flow.held_by_peer > 0.3);
    let named = first_found!(
        connection.and_then(PathDown::find),
        Some(&flush).filter(|it| is_alive && it.explains_the_wait(points)),
        SenderRead::find(track, points),
    );
    // A standby whose disk keeps up is also in an fsync most of the time, so TCP's limits come first.
    let named = named.or_else(|| connection?.limit()).or_else(|| {
        first_found!(
            Some(&flush).filter(|it| it.explains_a_backlog(is_unread)),
            connection.and_then(|it| ReceiverStalled::find(track, points, it)),
        )
    });
    named.unwrap_or_else(|| match connection {
        Some(it) if is_unread == Some(true) => unknown(
            &AT_THE_RECEIVER,
            it.closed_window(),
            next_look::at_the_standby(track),
        ),
        Some(it) if it.is_drained() && track.last().waited.sent > Some(verdict.allowance / 2) => {
            let evidence = "The connection takes all that it is given, so the walsender is slow.";
            let pid = track.last_sender().map_or(0, |sender| sender.pid);
            let next =
                Remedy::say("See whether the walsender lacks CPU or waits for the disk.").line(
                    format!("pidstat -du -p {pid} 1 5  # on {}", track.sending_host()),
                );
            unknown(&[Cause::SenderRead], evidence, next)
        }
        Some(it) if it.is_drained() => {
            let evidence = "Its host has acknowledged that WAL, but it has not flushed it.";
            unknown(&AT_THE_RECEIVER, evidence, next_look::at_the_standby(track))
        }
        Some(it) => unknown(&NETWORK, it.figures(), next_look::watch_longer()),
        None => without_socket(track, points, &flush),
    })
}

fn without_socket(track: &Track, points: &[Point], flush: &ReceiverFlush) -> Found {
    let (last, arriving) = (
        track.last(),
        rate(points, |it| it.arrived()).unwrap_or_default(),
    );
    let mut possible = NETWORK.to_vec();
    if !Waits::of(points, Point::walsender).mostly(is_idle) {
        possible.insert(0, Cause::SenderRead);
    }
    let is_disk_cleared = flush.is_seldom() && (flush.has_flushed || last.own.is_some());
    if !is_disk_cleared || last.only_receives() {
        possible.push(Cause::ReceiverFlush);
    }
    let evidence = if arriving == Rate::ZERO {
        possible.splice(..0, [Cause::PathDown, Cause::ReceiverStalled]);
        "No WAL is seen to reach it.".to_owned()
    } else {
        format!("WAL reaches it at {arriving}.")
    };
    unknown(&possible, evidence, next_look::at_the_socket(track))
}
