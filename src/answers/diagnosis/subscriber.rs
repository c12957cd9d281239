//! Why a logical subscriber is behind: its own apply worker, the walsender's decoding, or the network between them.

use super::connection::Connection;
use super::explanation::{
    Explanation, FEWEST_LOOKS, Waits, end_processes, is_idle, look_at_the_standby, waits_in,
    watch_longer,
};
use super::stream::{NETWORK, look_at_the_socket};
use super::track::{Point, Track, rate};
use super::verdict::Verdict;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Process;
use crate::results::observation::LagCause;
use crate::values::units::Size;

const SUBSCRIBER: [LagCause; 2] = [LagCause::SubscriberLock, LagCause::SubscriberApply];
/// A walsender that spends this share of its time on spilled transactions would gain from more memory.
const MUCH_SPILLING: f64 = 0.2;

fn is_locked_out(process: &Process) -> bool {
    waits_in(process, |wait| wait.class == "Lock")
}

fn is_busy(process: &Process) -> bool {
    !is_idle(process)
}

pub fn explain(track: &Track, verdict: &Verdict) -> Explanation {
    let points = verdict.points;
    let worker = Waits::of(points, |point| point.subscription?.worker.as_ref());
    if let Some(blocked) = worker
        .last(is_locked_out)
        .filter(|_| worker.share(is_locked_out) > 0.5)
    {
        return lock(&worker, blocked);
    }
    if worker.mostly(is_busy) {
        let evidence = format!(
            "Its apply worker {}, and seldom waits for rows.",
            worker.commonest(is_busy)
        );
        let remedy = Remedy::say(
            "One worker applies all of a subscription's changes, so no setting of the link helps. Give each table an \
             index on its replica identity, take triggers and other indexes off the subscriber, or split the tables \
             over several subscriptions.",
        );
        return Explanation::named(LagCause::SubscriberApply, evidence, remedy);
    }
    let walsender = Waits::of(points, Point::walsender);
    if walsender.mostly(is_busy) {
        return decoding(track, points, &walsender);
    }

    let is_worker_cleared = worker.mostly(is_idle);
    let connection = Connection::of(points);
    if let Some(limit) = connection
        .as_ref()
        .and_then(|it| it.silence().or_else(|| it.limit(track)))
    {
        return limit;
    }
    let is_sender_behind = track.last().waited.sent > Some(verdict.allowance / 2);
    let mut possible = Vec::new();
    if !walsender.are_enough() && (is_sender_behind || points.len() < FEWEST_LOOKS) {
        possible.push(LagCause::Decoding);
    }
    let evidence = match &connection {
        Some(it) if it.is_unread() || it.held_by_peer() > 0.5 => it.closed_window(),
        Some(it) if it.is_drained() && is_sender_behind => "The connection takes all that it is given.".to_owned(),
        Some(it) if it.is_drained() => {
            "Its host has acknowledged all that was sent, but it has not reported that as applied. Some clients report only now and then.".to_owned()
        }
        _ => {
            possible.extend(NETWORK);
            connection.as_ref().map(Connection::figures).unwrap_or_default()
        }
    };
    let next = if points.len() < FEWEST_LOOKS {
        watch_longer()
    } else if !is_worker_cleared {
        look_at_the_standby(track)
    } else if connection.is_none() {
        look_at_the_socket(track)
    } else {
        watch_longer()
    };
    if !is_worker_cleared {
        possible.extend(SUBSCRIBER);
    }
    Explanation::unknown(&possible, evidence, next)
}

fn lock(worker: &Waits, blocked: &Process) -> Explanation {
    const TEXT: &str = "End the transaction that holds the lock on the subscriber.";
    let mut evidence = format!("Its apply worker {}.", worker.commonest(is_locked_out));
    let remedy = match blocked.blockers.as_deref() {
        // A prepared transaction has no process, and is given as 0.
        Some([0, ..]) => {
            evidence += " A prepared transaction holds the lock.";
            Remedy::say(TEXT).line("SELECT * FROM pg_prepared_xacts;  -- on the subscriber")
        }
        Some(pids @ [first, ..]) => {
            evidence += &format!(" Process {first} holds the lock.");
            end_processes(TEXT, pids, "subscriber")
        }
        _ => Remedy::say(TEXT),
    };
    Explanation::named(LagCause::SubscriberLock, evidence, remedy)
}

fn decoding(track: &Track, points: &[Point], walsender: &Waits) -> Explanation {
    let decoded = rate(points, |point| point.reached.sent).unwrap_or_default();
    let evidence = format!(
        "The walsender decodes {decoded} of WAL, and seldom waits for the subscriber: it {}.",
        walsender.commonest(is_busy)
    );
    let spills = walsender.share(|it| waits_in(it, |wait| wait.name.starts_with("ReorderBuffer")));
    let memory = track
        .watched
        .server
        .facts
        .setting("logical_decoding_work_mem");
    let remedy = match memory.and_then(|kib| kib.parse().ok()).map(Size::kib) {
        Some(memory) if spills > MUCH_SPILLING => {
            let more = (memory.bytes() * 4).max(Size::mib(256).bytes());
            Remedy::say("Decoding spills transactions to disk, so give each walsender the memory to hold them.")
                .line(format!("ALTER SYSTEM SET logical_decoding_work_mem = '{}MB';  -- on the primary", more >> 20))
                .line("SELECT pg_reload_conf();")
        }
        _ => Remedy::say(
            "One walsender reads and decodes all of the database's WAL, published or not, so no setting of the link \
             helps. It takes a faster core, faster storage for pg_wal, simpler row filters, or less WAL.",
        ),
    };
    Explanation::named(LagCause::Decoding, evidence, remedy)
}
