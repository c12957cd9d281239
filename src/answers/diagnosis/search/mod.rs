//! The order in which the causes are tried. The place where a standby's WAL waits decides it.

pub mod connection;
pub mod consumer;
pub mod disconnected;
pub mod replay;
pub mod stream;

use super::track::{Point, Track};
use super::verdict::Verdict;
use super::waits::{Waits, is_idle};
use crate::results::observation::{Cause, Found};
use crate::values::units::Size;

/// Why a connected standby is behind.
pub fn explain(track: &Track, verdict: &Verdict) -> Found {
    if track.is_logical() {
        return consumer::explain(track, verdict);
    }
    let is_stream_late = track.last().waited.flush > Some(verdict.allowance);
    let found = match replay::held(track, verdict.points) {
        // A delay is meant, and must not hide what is not.
        Some(held) if held.cause != Cause::ReplayDelay || !is_stream_late => held,
        None if waits_for_replay(verdict) => replay::explain(track, verdict.points),
        _ => return stream::explain(track, verdict),
    };
    match track.last().behind().flush.filter(|_| is_stream_late) {
        Some(bytes) => found.before(&format!("The stream is behind too, by {bytes}.")),
        None => found,
    }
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
    let is_stream_late = (points.iter()).any(|it| it.waited.flush > Some(verdict.allowance / 2));
    // The reply after an fsync shows all of that fsync's WAL as not replayed, and stands until the next.
    unreplayed > unflushed * if is_stream_late { 2.0 } else { 1.0 }
}
