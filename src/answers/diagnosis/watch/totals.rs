//! Each standby's lag over the whole watch, in a bounded size.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::answers::diagnosis::standby::Judged;
use crate::answers::diagnosis::track::{Point, Track, TrackId};
use crate::replication::primary::Stages;
use crate::results::observation::{LagByStage, ObservedStandby, SeenLag};
use crate::values::units::Size;

/// A chart has no room for more points.
const MOST_POINTS: usize = 512;

#[derive(Default)]
pub struct Totals(HashMap<TrackId, Lags>);

#[derive(Default)]
struct Lags {
    /// The time of the last point that was counted.
    until: Option<Duration>,
    bytes: [Tally; 4],
    millis: [Tally; 4],
    peak: (Option<Size>, Option<Duration>),
    /// Each point has the greatest lags of a stretch of this length.
    step: Duration,
    series: Vec<(Duration, [Option<Size>; 4])>,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    count: u64,
    sum: f64,
    max: f64,
}

impl Totals {
    /// Counts the track's new points from before `end`.
    pub fn add(&mut self, track: &Track, end: Duration) {
        let lags = self.0.entry(track.id).or_default();
        let until = lags.until;
        for point in (track.points.iter()).filter(|it| Some(it.at) > until && it.at < end) {
            lags.add(track, point);
        }
    }

    pub fn keep_only(&mut self, judged: &[Judged]) {
        let ids: HashSet<_> = judged.iter().map(|it| it.track.id).collect();
        self.0.retain(|id, _| ids.contains(id));
    }

    pub fn describe(&self, judged: &Judged) -> ObservedStandby {
        let (lags, mut standby) = (&self.0[&judged.track.id], judged.describe());
        standby.lag = LagByStage::of([0, 1, 2, 3].map(|stage| {
            let (bytes, millis) = (lags.bytes[stage].figures(), lags.millis[stage].figures());
            SeenLag {
                mean_bytes: bytes.map(|(mean, _)| mean),
                max_bytes: bytes.map(|(_, max)| max as u64),
                mean_ms: millis.map(|(mean, _)| mean),
                max_ms: millis.map(|(_, max)| max),
            }
        }));
        standby.series = lags.series.clone();
        let (diagnosis, (size, time)) = (&mut standby.diagnosis, lags.peak);
        diagnosis.peak_lag_bytes =
            (diagnosis.lag_bytes).map(|it| it.max(size.map_or(0, Size::bytes)));
        diagnosis.peak_lag_seconds =
            (diagnosis.lag_seconds).map(|it| it.max(time.unwrap_or_default().as_secs_f64()));
        standby
    }
}

impl Lags {
    fn add(&mut self, track: &Track, point: &Point) {
        self.until = Some(point.at);
        let behind = point.behind().apply.filter(|_| track.has_exact_position);
        self.peak = (self.peak.0.max(behind), self.peak.1.max(point.waited.apply));
        let mut sizes = [None; 4];
        for (stage, (size, time)) in seen(track, point).into_iter().enumerate() {
            self.bytes[stage].add(size.map(|it| it.bytes() as f64));
            self.millis[stage].add(time.map(|it| it.as_secs_f64() * 1e3));
            sizes[stage] = size;
        }
        self.draw((point.at, sizes));
        if self.series.len() > MOST_POINTS {
            self.step = (point.at - self.series[0].0) / (MOST_POINTS as u32 / 2);
            (std::mem::take(&mut self.series).into_iter()).for_each(|it| self.draw(it));
        }
    }

    fn draw(&mut self, (at, sizes): (Duration, [Option<Size>; 4])) {
        match self.series.last_mut() {
            Some((start, most)) if at < *start + self.step => {
                *most = [0, 1, 2, 3].map(|stage| most[stage].max(sizes[stage]));
            }
            _ => self.series.push((at, sizes)),
        }
    }
}

impl Tally {
    fn add(&mut self, value: Option<f64>) {
        if let Some(value) = value {
            (self.count, self.sum, self.max) =
                (self.count + 1, self.sum + value, self.max.max(value));
        }
    }

    /// The mean and the greatest.
    fn figures(self) -> Option<(f64, f64)> {
        (self.count > 0).then(|| (self.sum / self.count as f64, self.max))
    }
}

/// Each stage's lag at one look, as far as it is known then.
fn seen(track: &Track, point: &Point) -> Stages<(Option<Size>, Option<Duration>)> {
    let mut bytes = (point.behind()).map(|it| it.filter(|_| track.has_exact_position));
    if track.is_alone() {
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
    let has_times = track.upstream.facts.version.major() >= 10;
    let times = sender.lags.zip(point.waited);
    let mut times =
        times.map(|(told, waited)| waited.filter(|it| has_times && !it.is_zero()).or(told));
    times.sent = None;
    bytes.zip(times)
}
