//! Whether a connected standby is behind, and which way its lag goes.

use std::time::Duration;

use super::track::{Point, Track, mean, rate, share, span};
use crate::answers::trend;
use crate::results::observation::Health;
use crate::values::units::{Rate, Size};
use crate::values::words;

/// A standby is behind once WAL has waited for longer than this and two round trips.
const USUAL_LAG: Duration = Duration::from_secs(1);
/// A standby that has not moved for this long is stuck, however long it was moving before.
const LONG_STALL: Duration = Duration::from_secs(30);
/// Replay that should have ended at this rate, and has not been reported to, is taken to stand still.
const SLOW_REPLAY: Rate = Rate::mbit(64);
/// A socket carries less than this between two looks if it has only keepalives to send.
const KEEPALIVES: Size = Size::kib(4);

pub struct Verdict<'t, 'a> {
    pub health: Health,
    /// The points that show the cause.
    pub points: &'t [Point<'a>],
    /// The lag that counts as caught up.
    pub allowance: Duration,
    /// In bytes a second.
    pub growth: Option<f64>,
    pub catch_up: Option<Duration>,
    pub sentence: String,
}

pub fn of<'t, 'a>(track: &'t Track<'a>) -> Verdict<'t, 'a> {
    let allowance = USUAL_LAG + track.round_trip().unwrap_or_default() * 2;
    let (recent, last) = (&track.points[..], track.last());
    let caught_up = recent
        .iter()
        .rposition(|it| it.age() <= allowance / 2 && it.is_age_known);
    let since = caught_up.unwrap_or(0);
    let mut verdict = Verdict {
        health: Health::Healthy,
        points: &recent[caught_up.map_or(0, |it| it + 1).min(recent.len() - 1)..],
        allowance,
        growth: None,
        catch_up: None,
        sentence: String::new(),
    };
    if is_behind(track, recent, allowance) {
        verdict.judge_trend(track, &recent[since..]);
        if last.streams_again()
            && last
                .sender
                .is_some_and(|it| it.state.as_deref() == Some("catchup"))
        {
            verdict.sentence +=
                " It has reconnected, and streams its segment again from the start.";
        }
    } else if last.is_age_known {
        verdict.sentence = keeps_up(track, allowance);
    } else {
        verdict.health = Health::Unknown;
        verdict.sentence = format!(
            "It is {} behind, and {} is too short to tell whether that lasts.",
            last.lag(),
            words::time(span(&track.points))
        );
    }
    verdict
}

pub fn is_paused(point: &Point) -> bool {
    point.own.is_some_and(|own| own.is_paused == Some(true))
}

fn is_behind(track: &Track, recent: &[Point], allowance: Duration) -> bool {
    let (last, later) = (track.last(), &recent[recent.len() / 2..]);
    // One look may fall on the low point of a lag that comes and goes, or early in its growth.
    let is_on_the_way = share(later, |it| it.age() > allowance) > 0.5
        || [recent, later]
            .iter()
            .all(|it| rise(it, |point| point.lag()).is_some());
    last.age() > allowance
        || last.age() > allowance / 2 && is_on_the_way
        || is_paused(last)
        || has_backlog_unseen(track, later)
}

/// Without the server's position, only the walsender's own state shows WAL that it has not come to.
fn has_backlog_unseen(track: &Track, points: &[Point]) -> bool {
    let is_catching_up = |point: &Point| {
        let is_busy = |it: &&_| super::waits::is_busy(it);
        point.sender.and_then(|it| it.state.as_deref()) == Some("catchup")
            || point.walsender().filter(is_busy).is_some()
    };
    !track.has_exact_position && points.len() >= 3 && points.iter().all(is_catching_up)
}

fn keeps_up(track: &Track, allowance: Duration) -> String {
    let last = track.last();
    let mut sentence = match (last.lag(), last.age()) {
        (Size::ZERO, _) if last.only_receives() => "It has been sent all the WAL.".to_owned(),
        (Size::ZERO, _) if track.is_alone() => {
            "It has applied all the WAL that it knows of.".to_owned()
        }
        (Size::ZERO, _) => "It has applied all the WAL.".to_owned(),
        (lag, Duration::ZERO) => format!("It keeps up, {lag} behind."),
        (lag, age) => format!("It keeps up, {lag} and {} behind.", words::time(age)),
    };
    if let Some(age) = last.reply_age.filter(|_| last.only_receives()) {
        sentence += &format!(
            " It is no server, and reports its positions only now and then, last {} ago.",
            words::time(age)
        );
    }
    let peak = track.points.iter().map(Point::age).max();
    if let Some(peak) = peak.filter(|&peak| peak > allowance) {
        sentence += &format!(" Earlier it was {} behind.", words::time(peak));
    }
    sentence
}

/// By how much a lag rose from the first half of the points to the second.
fn rise(points: &[Point], lag: impl Fn(&Point) -> Size) -> Option<Size> {
    let (first, second) = points.split_at(points.len() / 2);
    let written = points.last()?.position - first.first()?.position;
    trend::rise(first.iter().map(&lag), second.iter().map(&lag), written)
}

/// The slope of the least-squares line, in bytes a second.
fn slope(points: &[Point], lag: impl Fn(&Point) -> Size) -> Option<f64> {
    let pairs = || {
        points
            .iter()
            .map(|it| (it.at.as_secs_f64(), lag(it).bytes() as f64))
    };
    let (time, size) = (mean(pairs().map(|it| it.0))?, mean(pairs().map(|it| it.1))?);
    let covariance = mean(pairs().map(|(t, s)| (t - time) * (s - size)))?;
    Some(covariance / mean(pairs().map(|(t, _)| (t - time).powi(2)))?).filter(|it| it.is_finite())
}

fn how_far_behind(track: &Track) -> String {
    let last = track.last();
    let at_least = if track.is_age_a_lower_bound() {
        "at least "
    } else {
        ""
    };
    match (last.lag(), track.has_exact_position) {
        (Size::ZERO, true) => "It has applied all the WAL so far".to_owned(),
        (Size::ZERO, false) => "Its walsender does not come to the end of the WAL".to_owned(),
        (lag, true) if !track.is_alone() => format!(
            "It is {lag} and {at_least}{} behind",
            words::time(last.age())
        ),
        (lag, _) => format!(
            "It is at least {lag} and {} behind",
            words::time(last.age())
        ),
    }
}

impl<'t, 'a> Verdict<'t, 'a> {
    /// Under `recovery_min_apply_delay`, a trend in bytes is that of the WAL rate, and predicts nothing.
    pub fn allow_for_a_delay(&mut self, track: &Track) {
        if matches!(self.health, Health::CatchingUp | Health::FallingBehind) {
            (self.health, self.catch_up) = (Health::Behind, None);
            self.sentence = format!("{}.", how_far_behind(track));
        }
    }

    fn judge_trend(&mut self, track: &Track, points: &'t [Point<'a>]) {
        let last = track.last();
        let behind = how_far_behind(track);
        // A busy subscriber sends no replies, but its walsender can go only as fast as it takes rows.
        let goes_by_sender = track.is_logical() && last.waited.sent > Some(self.allowance / 2);
        let lag = |point: &Point| match goes_by_sender {
            true => point.behind().sent.unwrap_or_default(),
            false => point.lag(),
        };
        let moved = points
            .windows(2)
            .rposition(|it| has_moved(&it[0], &it[1], goes_by_sender));
        let still = &points[moved.map_or(0, |it| it + 1)..];
        let growth = |points| slope(points, lag).filter(|_| track.has_exact_position);
        let grows = |growth: Option<f64>| match growth.map(Rate::from_bytes_per_second) {
            Some(rate) if rate >= Rate::from_bytes_per_second(1024.0) => {
                format!(", and its lag grows by {rate}")
            }
            _ => String::new(),
        };

        let is_still =
            moved.is_none() || span(still) > LONG_STALL.min(span(points) / 2).max(self.allowance);
        if is_paused(last) || is_still && is_sure_to_stand(track, still) {
            (self.health, self.points, self.growth) = (Health::Stuck, still, growth(still));
            self.sentence = match last.lag() {
                Size::ZERO if is_paused(last) => format!("{behind}, but will apply no more."),
                _ => format!(
                    "{behind}. It has not advanced in the last {}{}.",
                    words::time(span(still)),
                    grows(self.growth)
                ),
            };
            return;
        }
        // A lag that rises and falls in steps looks different at each look, by as much as a step.
        let largest = |step: &dyn Fn(&[Point]) -> Size| points.windows(2).map(step).max();
        let up = largest(&|it| lag(&it[1]) - lag(&it[0]));
        let down = largest(&|it| lag(&it[0]) - lag(&it[1]));
        let backwards: Vec<_> = points.iter().rev().map(lag).collect();
        let (late, early) = backwards.split_at(points.len() / 2);
        let written = last.position - points[0].position;
        let fall = trend::rise(late.iter().copied(), early.iter().copied(), written);
        let (growth, over) = (growth(points), words::time(span(points)));
        let shrinks = growth.filter(|&it| it < 0.0 && fall.is_some() && fall > up);
        let rose = rise(points, lag);

        (self.health, self.sentence) = if let Some(growth) = shrinks {
            let gain = Rate::from_bytes_per_second(-growth);
            let left = gain.time_for(lag(last));
            (self.growth, self.catch_up) = (Some(growth), Some(left));
            let left = words::time(left);
            (
                Health::CatchingUp,
                format!(
                    "{behind}. Over the last {over} it gained {gain}, so it will have caught up \
                     in about {left}."
                ),
            )
        } else if growth > Some(0.0) && rose.is_some() && rose > up.min(down) {
            self.growth = growth;
            let wal = rate(points, |it| Some(it.position)).unwrap_or_default();
            (
                Health::FallingBehind,
                format!("{behind}{} of the {wal} that is written.", grows(growth)),
            )
        } else if is_still {
            let sentence = format!(
                "{behind}. It has sent no reply in the last {over}, so its progress is not known."
            );
            (Health::Behind, sentence)
        } else if track.has_exact_position {
            self.growth = Some(0.0);
            let sentence =
                format!("{behind}, and over the last {over} its lag neither grew nor shrank.");
            (Health::Behind, sentence)
        } else {
            let sentence =
                format!("{behind}. Without the server's position, the trend is not known.");
            (Health::Behind, sentence)
        };
    }
}

fn has_moved(before: &Point, after: &Point, goes_by_sender: bool) -> bool {
    let acked = |point: &Point| point.tcp().map_or(Size::ZERO, |tcp| tcp.info.acked);
    // The rows of one large transaction are all sent at its commit record.
    let is_sending =
        after.reached.sent > before.reached.sent || acked(after) - acked(before) > KEEPALIVES;
    after.reached.apply > before.reached.apply
        || goes_by_sender && is_sending
        || before.streams_again() && after.arrived() > before.arrived()
}

/// A position that stands still in `pg_stat_replication` may only be one that has not been reported.
fn is_sure_to_stand(track: &Track, still: &[Point]) -> bool {
    let last = track.last();
    if last.own.is_some() || still[1..].iter().any(|point| point.has_replied) {
        return true;
    }
    if track.is_logical() {
        let sent = rate(still, |point| point.reached.sent).unwrap_or_default();
        return sent.size_in(span(still)) <= KEEPALIVES;
    }
    let to_replay = last.lag() - last.behind().flush.unwrap_or_default();
    last.waited.flush > Some(USUAL_LAG) || Some(SLOW_REPLAY.time_for(to_replay)) < last.reply_age
}
