//! When throughput has settled.

use std::time::Duration;

use super::timeline::Timeline;
use crate::network::shaper::Impairments;
use crate::network::topology::NodeId;
use crate::spec::RunSpec;
use crate::values::units::{Moment, Size};

/// The last third of the run so far may be this much faster, or slower, than the third before it.
const STEADY: std::ops::RangeInclusive<f64> = 0.9..=1.04;
/// Under loss the window saws up and down for ever.
const STEADY_UNDER_LOSS: std::ops::RangeInclusive<f64> = 0.8..=1.25;
/// A lag that shrinks by more than this share of the WAL that crosses is still left over from slow start.
const DRAINING: f64 = 0.01;
/// Each loss takes 30% off CUBIC's window, so after this many less than 3% of slow start's overshoot is left.
const LOSSES_TO_SETTLE: f64 = 10.0;
const LONGEST: Duration = Duration::from_secs(30);
/// The window opens at least this long before an event, to show what was usual.
const BEFORE_AN_EVENT: Duration = Duration::from_millis(1500);

/// Slow start takes about ten round trips, and must lie before the two thirds that are compared.
pub fn shortest_warmup(rtt: Duration) -> Duration {
    (rtt * 27).max(Duration::from_millis(900))
}

/// How many separate losses to expect while `size` crosses the link.
pub fn expected_losses(link: &Impairments, size: Size) -> f64 {
    size.bytes() as f64 / f64::from(link.mtu) * link.loss.fraction() / f64::from(link.loss_burst)
}

pub struct Warmup<'a> {
    spec: &'a RunSpec,
    /// The longest round trip on the way to the standby, and the link that loses the most there.
    rtt: Duration,
    lossiest: &'a Impairments,
    /// No event falls into a warm-up, so it ends by this moment whatever else holds.
    pub deadline: Moment,
    /// The lag under a live load, at each sample so far.
    lags: Vec<(Moment, Size)>,
    ended: Option<Moment>,
    /// It ended only because it had gone on too long.
    pub was_cut_short: bool,
}

impl<'a> Warmup<'a> {
    pub fn new(spec: &'a RunSpec, standby: NodeId) -> Self {
        let links = || {
            spec.topology
                .path(standby)
                .map(|node| spec.topology.link_to(node))
        };
        let lossiest = links().max_by(|a, b| a.loss.fraction().total_cmp(&b.loss.fraction()));
        Self {
            spec,
            rtt: links().map(|link| link.rtt).max().unwrap_or_default(),
            lossiest: lossiest.expect("a path holds its own standby"),
            deadline: spec.story.events.first().map_or(Moment::NEVER, |event| {
                Moment::START + event.span.start.saturating_sub(BEFORE_AN_EVENT)
            }),
            lags: Vec::new(),
            ended: None,
            was_cut_short: false,
        }
    }

    /// When it ended, once it has.
    pub fn end(
        &mut self,
        started: Moment,
        timeline: &Timeline,
        lag: Option<Size>,
    ) -> Option<Moment> {
        let now = timeline.end();
        if self.ended.is_none() {
            self.lags.extend(lag.map(|lag| (now, lag)));
            let ended = match self.fixed_length() {
                Some(length) => Some(started + length).filter(|&end| end <= now),
                None if self.has_settled(started, timeline) => Some(now),
                None => {
                    // The model can wait for rare losses.
                    let for_losses = self.spec.story.time_for_losses.unwrap_or_default() / 3;
                    let longest = LONGEST.max(shortest_warmup(self.rtt) * 4).max(for_losses);
                    self.was_cut_short = now - started >= longest;
                    self.was_cut_short.then_some(now)
                }
            };
            self.ended = ended.or((now >= self.deadline).then_some(self.deadline.max(started)));
        }
        self.ended
    }

    /// A load that varies has no throughput that could settle, and an event is there to be measured.
    fn fixed_length(&self) -> Option<Duration> {
        let varies = self.spec.story.period.is_some()
            || self.deadline < Moment::START + LONGEST
            || self.spec.writes_page_images();
        let shortest = varies.then(|| shortest_warmup(self.rtt));
        self.spec.measuring.warmup.or(shortest)
    }

    fn has_settled(&self, started: Moment, timeline: &Timeline) -> bool {
        let now = timeline.end();
        let (elapsed, is_lossy) = (now - started, self.lossiest.loss.fraction() > 0.0);
        if elapsed < shortest_warmup(self.rtt) {
            return false;
        }
        let is_backlog = self.spec.live_load().is_none();
        if is_lossy
            && is_backlog
            && expected_losses(self.lossiest, timeline.crossed()) < LOSSES_TO_SETTLE
        {
            return false;
        }
        let (one_third, two_thirds) = (started + elapsed / 3, started + elapsed * 2 / 3);
        let recent = timeline.rate(two_thirds, now);
        let is_steady = if is_lossy { STEADY_UNDER_LOSS } else { STEADY }
            .contains(&recent.over(timeline.rate(one_third, two_thirds)));
        is_steady && self.drained_since(two_thirds) <= recent.times(DRAINING).size_in(elapsed / 3)
    }

    /// By how much the lag has shrunk since `then`. A stream that works off
    /// what slow start left waiting has a steady rate too, but that lag is not the load's.
    fn drained_since(&self, then: Moment) -> Size {
        let earlier = &self.lags[..self.lags.partition_point(|&(at, _)| at <= then)];
        let lags = earlier.last().zip(self.lags.last());
        lags.map_or(Size::ZERO, |(&(_, then), &(_, now))| then.max(now) - now)
    }
}
