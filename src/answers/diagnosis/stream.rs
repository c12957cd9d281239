//! Why WAL reaches a physical standby's disk late: the sender's reads, the network, or the standby's fsync.

use std::time::Duration;

use super::connection::Connection;
use super::explanation::{
    Explanation, FEWEST_LOOKS, MOSTLY, Waits, is_idle, is_running, look_at_the_standby, waits_in,
    watch_longer,
};
use super::track::{Point, Track, mean, median, rate, share, span};
use super::verdict::Verdict;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::WaitEvent;

use crate::results::observation::LagCause;
use crate::spec::Setting;
use crate::values::units::{Rate, Size};
use crate::values::words::{self, percent};
use crate::wal::chunk::ChunkSize;

pub const NETWORK: [LagCause; 4] = [
    LagCause::SendBuffer,
    LagCause::ReceiveWindow,
    LagCause::Loss,
    LagCause::Bandwidth,
];
/// WAL waits for the fsync that is running, for its own, and for that of a new segment.
const FSYNCS_OF_LAG: u32 = 4;
/// A standby that is seen in an fsync less often than this has time to spare.
const SELDOM: f64 = 0.25;

/// Every segment size is a multiple of this.
const SMALLEST_SEGMENT: Size = Size::mib(1);

/// How the standby's fsyncs look from outside.
struct Flushing {
    /// The share of the looks at which it was writing or syncing.
    busy: f64,
    /// How long one takes.
    time: Option<Duration>,
    /// It flushes only when a segment is full, as it does when more WAL is always waiting in its socket.
    by_segments: bool,
    has_flushed: bool,
    seen: String,
}

impl Flushing {
    fn of(points: &[Point]) -> Self {
        // A standby replies before each fsync and after it, so its last reply shows whether it is in one.
        let unflushed = |point: &Point| {
            let positions = point.sender.filter(|_| !point.only_receives())?.positions;
            Some(positions.write? - positions.flush?).filter(|&it| it > Size::ZERO)
        };
        let receiver = Waits::of(points, |point| point.own?.receiver()?.process.as_ref());
        let (busy, seen) = if receiver.are_enough() {
            let busy = |it: &_| !is_idle(it);
            (
                receiver.share(busy),
                match receiver.mostly(is_running) {
                    // Older versions have no wait event for the receiver's writes and syncs.
                    true => format!(
                        "Its WAL receiver was busy at {} of the looks",
                        percent(receiver.share(busy))
                    ),
                    false => format!("Its WAL receiver {}", receiver.commonest(busy)),
                },
            )
        } else {
            let busy = share(points, |point| unflushed(point).is_some());
            (
                busy,
                format!(
                    "It had written WAL that was not yet flushed at {} of the looks",
                    percent(busy)
                ),
            )
        };
        let steps = points
            .windows(2)
            .filter(|it| it[1].reached.flush > it[0].reached.flush);
        let flushes: Vec<_> = steps.map(|it| &it[1]).collect();
        let time = match flushes[..] {
            _ if flushes.len() * 3 > points.len() * 2 => {
                let batch = mean(
                    points
                        .iter()
                        .filter_map(unflushed)
                        .map(|it| it.bytes() as f64),
                );
                let flushed = rate(points, |point| point.reached.flush);
                batch
                    .zip(flushed)
                    .map(|(batch, rate)| rate.time_for(Size(batch as u64)))
            }
            [] => Some(span(points)),
            [only] => Some((only.at - points[0].at).max(points[points.len() - 1].at - only.at)),
            [first, .., last] => {
                Some((last.at - first.at).mul_f64(busy) / (flushes.len() as u32 - 1))
            }
        };
        let is_at_segment_end = |point: &&Point| {
            let flushed = point.reached.flush;
            flushed.is_some_and(|it| it.0.is_multiple_of(SMALLEST_SEGMENT.bytes()))
        };
        Self {
            busy,
            time: time.filter(|_| busy > 0.0),
            by_segments: flushes.len() >= FEWEST_LOOKS && flushes.iter().all(is_at_segment_end),
            has_flushed: !flushes.is_empty(),
            seen,
        }
    }

    fn explain(&self, points: &[Point]) -> Explanation {
        let mut evidence = match self.busy >= MOSTLY {
            true => self.seen.clone(),
            false => "It flushes only at the end of each segment, since more WAL is always waiting"
                .to_owned(),
        };
        let time = self
            .time
            .map(|it| Duration::from_millis(it.as_millis().max(1) as u64));
        if let Some(time) = time {
            let about = if self.has_flushed {
                "about"
            } else {
                "at least"
            };
            evidence += &format!(", and an fsync takes {about} {}", words::time(time));
        }
        evidence += ". It reads nothing meanwhile, so WAL waits in the network too.";
        let remedy = Remedy::say(
            "Give the standby's pg_wal a disk with a quicker fsync, or take other writes off that disk. This shows the disk's own times.",
        )
        .line("iostat -x 1 5  # on the standby");
        match (time, rate(points, |point| point.reached.flush)) {
            (Some(time), _) if !self.by_segments => Explanation::named(
                LagCause::ReceiverFlush,
                evidence,
                remedy.set(Setting::Fsync, &(time / 10)),
            )
            .learn(Setting::Fsync, &time),
            (_, Some(rate)) if rate > Rate::ZERO => {
                Explanation::named(LagCause::ReceiverFlush, evidence, remedy)
                    .learn(Setting::DiskRate, &super::wal_written::readable(rate))
            }
            _ => Explanation::named(LagCause::ReceiverFlush, evidence, remedy),
        }
    }
}

/// The time from a standby's write to its flush, which is that of an fsync when each is shorter than a look.
pub fn usual_fsync(track: &Track) -> Option<Duration> {
    let replies = track
        .points
        .iter()
        .filter(|it| it.has_replied && !it.only_receives());
    let times = replies.filter_map(|it| it.sender?.lags.flush?.checked_sub(it.sender?.lags.write?));
    median(times).filter(|_| !track.is_logical())
}

pub fn explain(track: &Track, verdict: &Verdict) -> Explanation {
    let (points, last) = (verdict.points, track.last());
    if points.len() < FEWEST_LOOKS {
        let possible = [
            &[LagCause::SenderRead][..],
            &NETWORK,
            &[LagCause::ReceiverFlush],
        ]
        .concat();
        return Explanation::unknown(
            &possible,
            "It has not flushed that WAL yet, and too few looks show why.",
            watch_longer(),
        );
    }
    let (connection, flushing) = (Connection::of(points), Flushing::of(points));
    if let Some(silence) = connection.as_ref().and_then(Connection::silence) {
        return silence;
    }
    let is_syncing = flushing.busy >= MOSTLY;
    // A path that goes down also leaves the last reply standing.
    let is_alive = flushing.has_flushed || connection.is_some() || last.own.is_some();
    let wait = median(points.iter().filter_map(|point| point.waited.flush)).unwrap_or_default();
    let explains_the_wait = flushing
        .time
        .is_some_and(|time| wait <= time * FSYNCS_OF_LAG);
    if is_syncing && is_alive && explains_the_wait {
        return flushing.explain(points);
    }
    let walsender = Waits::of(points, Point::walsender);
    if walsender.mostly(|it| waits_in(it, WaitEvent::is_read)) {
        return slow_reads(points, &walsender);
    }
    // A standby whose disk keeps up is also in an fsync most of the time, so TCP's own limits come first.
    if let Some(limit) = connection.as_ref().and_then(|it| it.limit(track)) {
        return limit;
    }
    let is_unread = connection
        .as_ref()
        .map(|it| it.is_unread() || it.held_by_peer() > 0.3);
    if is_syncing && is_unread == Some(true) || flushing.by_segments && is_unread != Some(false) {
        return flushing.explain(points);
    }
    match connection {
        Some(connection) if is_unread == Some(true) => {
            let evidence = connection.closed_window()
                + " A stopped process, or a proxy on the way, would look the same.";
            Explanation::unknown(
                &[LagCause::ReceiverFlush],
                evidence,
                look_at_the_receiver(track),
            )
        }
        Some(connection)
            if connection.is_drained() && last.waited.sent > Some(verdict.allowance / 2) =>
        {
            let evidence =
                "The connection takes all that it is given, so the walsender itself is slow.";
            let pid = last.sender.map_or(0, |sender| sender.pid);
            let next = Remedy::say("See whether the walsender lacks CPU or waits for the disk.")
                .line(format!("pidstat -du -p {pid} 1 5  # on the primary"));
            Explanation::unknown(&[LagCause::SenderRead], evidence, next)
        }
        Some(connection) if connection.is_drained() => {
            let evidence = "Its host has acknowledged that WAL, but it has not flushed it. A stopped process, or a \
                            proxy on the way, would look the same.";
            Explanation::unknown(
                &[LagCause::ReceiverFlush],
                evidence,
                look_at_the_receiver(track),
            )
        }
        Some(connection) => Explanation::unknown(&NETWORK, connection.figures(), watch_longer()),
        None => without_socket(track, points, &flushing, &walsender),
    }
}

fn look_at_the_receiver(track: &Track) -> Remedy {
    match track.last().only_receives() {
        true => Remedy::say("See what the client's process is doing, on its own host."),
        false => look_at_the_standby(track),
    }
}

fn slow_reads(points: &[Point], walsender: &Waits) -> Explanation {
    let evidence = format!("The walsender {}.", walsender.commonest(|it| !is_idle(it)));
    let remedy = Remedy::say(
        "The WAL that it needs has left the primary's page cache. Keep pg_wal on faster storage, or let the standby \
         catch up from the archive with restore_command.",
    );
    let explanation = Explanation::named(LagCause::SenderRead, evidence, remedy);
    match rate(points, |point| point.reached.sent).filter(|&it| it > Rate::ZERO) {
        Some(rate) => {
            let time = rate.time_for(ChunkSize::STOCK.size());
            explanation.learn(
                Setting::ReadLatency,
                &Duration::from_micros(time.as_micros() as u64),
            )
        }
        None => explanation,
    }
}

fn without_socket(
    track: &Track,
    points: &[Point],
    flushing: &Flushing,
    walsender: &Waits,
) -> Explanation {
    let mut possible = NETWORK.to_vec();
    if !walsender.mostly(is_idle) {
        possible.insert(0, LagCause::SenderRead);
    }
    let is_disk_cleared =
        flushing.busy < SELDOM && (flushing.has_flushed || track.last().own.is_some());
    if !is_disk_cleared || track.last().only_receives() {
        possible.push(LagCause::ReceiverFlush);
    }
    let arriving = rate(points, |point| point.reached.write).unwrap_or_default();
    let mut evidence = format!("WAL reaches it at {arriving}.");
    if let Some(silence) = track
        .last()
        .own
        .and_then(|own| own.receiver()?.silence)
        .filter(|_| arriving == Rate::ZERO)
    {
        evidence += &format!(
            " Its receiver last got a message {} ago.",
            words::time(silence)
        );
    }
    Explanation::unknown(&possible, evidence, look_at_the_socket(track))
}

/// The step that would show the walsender's TCP connection.
pub fn look_at_the_socket(track: &Track) -> Remedy {
    match track.last_sender().map(|sender| sender.port) {
        Some(None) => look_at_the_standby(track),
        Some(Some(port)) => Remedy::say(
            "To tell them apart, run walsim observe on the primary's own Linux host, and inside its container if it \
             has one. It reads there what this command shows, which needs no privilege.",
        )
        .line(format!("ss -tim 'dport = :{port}'  # on the primary")),
        None => Remedy::say(
            "To tell them apart, run walsim observe against the server that it follows, on that server's own host, \
             and name this one with --standby.",
        ),
    }
}
