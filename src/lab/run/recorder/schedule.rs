//! When the measured window opens, and when the run has played all that was described.

use std::time::Duration;

use super::recovery::Recovery;
use super::stream::{StreamRecord, Window};
use super::warmup::Warmup;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::network::topology::NodeId;
use crate::replication::sender::ChunkSize;
use crate::spec::RunSpec;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Moment, Rate, Size};

/// The window runs on until it holds this many deliveries.
pub const ENOUGH_DELIVERIES: u64 = 4;
/// No wait for a delivery lasts longer than this, beyond the pauses that the set-up explains.
const LONGEST_UNEXPLAINED_PAUSE: Duration = Duration::from_secs(30);
/// PostgreSQL's default `wal_receiver_timeout`, which also serves runs that stream no WAL.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The window of a load with a period up to this long waits for a moment between its bursts.
const SHORT_PERIOD: Duration = Duration::from_secs(30);
/// A cluster runs on for this long once a standby has caught up, to show the commits after an outage.
const AFTERMATH: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Wait,
    OpenWindow { at_start: bool },
    Stop,
}

pub struct Schedule<'a> {
    spec: &'a RunSpec,
    /// The standby whose stream it follows.
    pub standby: NodeId,
    pub warmup: Warmup<'a>,
    /// How long the events that the stream feels may keep it silent.
    silence: Duration,
    last_event_ends: Moment,
    /// It stopped waiting for a delivery.
    pub gave_up: bool,
    pub recovery: Recovery,
    /// When the standby had recovered, and the commits until then.
    recovered: Option<(Moment, u64)>,
    /// TCP's count of retransmissions in the warm-up, and when it last rose.
    retransmitted: (u64, Moment),
}

impl<'a> Schedule<'a> {
    pub fn new(spec: &'a RunSpec, standby: NodeId) -> Self {
        let setbacks = spec.setbacks_felt_by(standby);
        Self {
            spec,
            standby,
            warmup: Warmup::new(spec, standby),
            // After an outage TCP's backoff may last as long again.
            silence: setbacks.iter().map(|it| it.length * 2).sum(),
            last_event_ends: Moment::START + spec.story.last_event_ends(),
            gave_up: false,
            recovery: Recovery::new(spec),
            recovered: None,
            retransmitted: (0, Moment::START),
        }
    }

    /// A run with a volume stops when its receiver has it all, which is not the schedule's to say.
    pub fn step(&mut self, stream: &StreamRecord) -> Result<Step> {
        match (&stream.whole, &stream.measured) {
            (_, None) if stream.is_stranded() => Ok(Step::Stop),
            (None, _)
                if stream.last.at.since_start()
                    > self.longest_pause(stream) + self.receiver_timeout() =>
            {
                Err(Failure::failed("the standby never began to stream"))
            }
            (None, _) => Ok(Step::Wait),
            (Some(whole), None) => self.warm_up(stream, whole.from.at),
            (Some(_), Some(window)) => self.measure(stream, window),
        }
    }

    /// The latest moment at which the next sample may be taken.
    pub fn horizon(&self, stream: &StreamRecord) -> Moment {
        let now = stream.last.at;
        // What is waited for may come at any moment, and is noticed within a small share of the wait.
        let soon = |since: Moment, share: u32| now + SAMPLE_INTERVAL.max((now - since) / share);
        let Some(window) = &stream.measured else {
            let deadline = Some(self.warmup.deadline).filter(|&it| it > now);
            return soon(Moment::START, 500).min(deadline.unwrap_or(Moment::NEVER));
        };
        match self.due(window) {
            None => Moment::NEVER,
            Some(due) if now < due => due,
            Some(due) => soon(due, 4).min(self.recovery.next_look().unwrap_or(Moment::NEVER)),
        }
    }

    fn warm_up(&mut self, stream: &StreamRecord, started: Moment) -> Result<Step> {
        let lag = stream.events.lag(&stream.last).map(|it| it.bytes);
        let has_a_hole = self.has_a_hole(stream);
        let Some(ended) = self.warmup.end(started, &stream.timeline, lag) else {
            return Ok(Step::Wait);
        };
        let (now, delivered) = (stream.last.at, stream.last.progress.last.at);
        let period = self.spec.story.period;
        let may_wait =
            period.filter(|&it| it <= SHORT_PERIOD && self.spec.measuring.warmup.is_none());
        let is_in_a_burst =
            may_wait.is_some_and(|period| now < ended + period) && !stream.is_idle();
        let is_unsteady = is_in_a_burst || has_a_hole && now < ended + stream.link().rtt * 10;
        if now >= self.warmup.deadline || !is_unsteady && (ended == started || delivered >= ended) {
            return Ok(Step::OpenWindow {
                at_start: ended == started,
            });
        }
        self.wait_for_delivery(stream, ended)
    }

    /// TCP is repairing an overflow of the queue. What has crossed behind the hole would count in a window that
    /// opened now, which could then read more than the link carries.
    fn has_a_hole(&mut self, stream: &StreamRecord) -> bool {
        let (Some(tcp), now) = (stream.last.tcp, stream.last.at) else {
            return false;
        };
        if tcp.retransmitted_segments != self.retransmitted.0 {
            self.retransmitted = (tcp.retransmitted_segments, now);
        }
        self.spec.measuring.warmup.is_none()
            && stream.link().loss.fraction() == 0.0
            && now < self.retransmitted.1 + tcp.rtt * 2
    }

    /// The end of the duration, or of the last event if that is later.
    fn due(&self, window: &Window) -> Option<Moment> {
        Some((window.from.at + self.spec.measuring.duration()?).max(self.last_event_ends))
    }

    fn measure(&mut self, stream: &StreamRecord, window: &Window) -> Result<Step> {
        let (now, last) = (stream.last.at, stream.last.progress.last);
        let Some(due) = self.due(window) else {
            return self.wait_for_delivery(stream, last.at);
        };
        if stream.is_stranded() {
            return Ok(if now >= due { Step::Stop } else { Step::Wait });
        }
        if last.at >= due {
            self.recovery.watch(now, self.backlog(stream, window));
            let has_enough = last.index - window.from.index >= ENOUGH_DELIVERIES
                || now > due + self.longest_pause(stream);
            let caught_up = stream.events.caught_up();
            let is_aftermath =
                self.spec.is_cluster() && caught_up.is_some_and(|at| now < at + AFTERMATH);
            if has_enough && self.recovery.outcome.is_some() && !is_aftermath {
                self.gave_up = false;
                let goes_on = self.commits_stand_still(stream);
                return Ok(if goes_on { Step::Wait } else { Step::Stop });
            }
        }
        self.wait_for_delivery(stream, due.max(last.at))
    }

    /// Commits can outwait their standby's recovery: the sender of its lost connection counts as the synchronous
    /// one until it ends, and then only the next reply releases them.
    fn commits_stand_still(&mut self, stream: &StreamRecord) -> bool {
        let (Some(wal), Some(load)) = (self.spec.wal(), stream.last.load) else {
            return false;
        };
        let (now, commits) = (stream.last.at, load.primary.commits);
        let (since, before) = *self.recovered.get_or_insert((now, commits));
        let longest = wal.sender.timeout + wal.standbys[&self.standby].status_interval;
        stream.last.progress.connections > 1
            && wal.load.commits.clients > 0
            && commits == before
            && now < since + longest
    }

    /// The WAL that an outage or the load's peak has left waiting. A standby that ends a period no further behind
    /// than it began would only repeat it.
    fn backlog(&self, stream: &StreamRecord, window: &Window) -> Option<Size> {
        let (events, load) = (&stream.events, self.spec.live_load()?);
        let lag = events.lag(&stream.last)?.bytes;
        if events.has_setback_ahead() {
            return Some(lag);
        }
        let has_recovered = self.recovery.outcome.is_some_and(|it| it.is_full());
        let period = self.spec.story.period.filter(|_| !has_recovered)?;
        let ripple = load.wal_rate.mean()?.size_in(events.usual_lag());
        let is_further_behind = self.spec.measuring.duration() >= Some(period)
            && lag > events.lag(&window.opened)?.bytes + ripple;
        // Later moments are in another part of the period, so then only a level standby has recovered.
        let is_behind = self.recovery.has_begun() || is_further_behind;
        (is_behind && !events.is_level(&stream.last)).then_some(lag)
    }

    fn wait_for_delivery(&mut self, stream: &StreamRecord, since: Moment) -> Result<Step> {
        let (waited, progress) = (stream.last.at - since, stream.last.progress);
        self.gave_up = waited > LONGEST_UNEXPLAINED_PAUSE && waited > self.longest_pause(stream);
        match (self.gave_up, self.spec.measuring.duration()) {
            (false, _) => Ok(Step::Wait),
            (true, Some(_)) => Ok(Step::Stop),
            (true, None) => Err(Failure::failed(format!(
                "nothing was flushed for {:.0} s, after {} and {} connections",
                waited.as_secs_f64(),
                progress.last.total,
                progress.connections
            ))),
        }
    }

    fn receiver_timeout(&self) -> Duration {
        self.spec
            .wal()
            .map_or(DEFAULT_TIMEOUT, |wal| wal.standbys[&self.standby].timeout)
    }

    /// The longest that a working stream may go without a delivery.
    fn longest_pause(&self, stream: &StreamRecord) -> Duration {
        let (link, wal) = (stream.link(), self.spec.wal());
        let chunk = match wal {
            // A real server may have been built with any chunk size.
            _ if self.spec.postgres_nodes().is_some() => ChunkSize::LARGEST,
            Some(wal) => wal.sender.rule.size,
            None => ChunkSize::STOCK,
        };
        let crossing = stream.whole.as_ref().map_or(Duration::ZERO, |whole| {
            let pace = stream.timeline.rate(whole.from.at, stream.last.at);
            pace.time_for(chunk.size())
        });
        let timeout = Some(self.receiver_timeout()).filter(|timeout| !timeout.is_zero());
        let crossing = crossing.min(timeout.unwrap_or(LONGEST_UNEXPLAINED_PAUSE * 20));
        let at_the_ends = wal.map_or(Duration::ZERO, |wal| {
            let standby = wal.standbys[&self.standby];
            let syncing = standby.fsync.simulated_time()
                + standby
                    .disk_rate
                    .time_for(ChunkSize::LARGEST.size().max(wal.segment_size.size()));
            // Before it connects again a standby replays all that it has, and then its segment comes again.
            let replaying = (standby.apply_rate.rate().filter(|&rate| rate > Rate::ZERO))
                .map_or(Duration::ZERO, |rate| {
                    rate.time_for(stream.last.progress.bytes)
                });
            let repeating = link.bandwidth.time_for(wal.segment_size.size()) * 2;
            let reconnecting = Some(replaying + repeating).filter(|_| !self.silence.is_zero());
            reconnecting.unwrap_or_default()
                + syncing * 3
                + wal.sender.read_latency
                + wal.load.fsync
        });
        // A load may begin with a step that writes nothing.
        let has_wal = stream
            .last
            .load
            .is_none_or(|it| it.lags.flush.bytes > Size::ZERO);
        let idle = self
            .spec
            .story
            .period
            .filter(|_| !has_wal || stream.measured.is_none());
        LONGEST_UNEXPLAINED_PAUSE
            + link.rtt * 10
            + self.silence
            + crossing
            + at_the_ends
            + idle.unwrap_or_default()
    }
}
