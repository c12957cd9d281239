//! The standby's replay, which runs beside the receiver and follows its flush position.

use std::collections::VecDeque;
use std::time::Duration;

use super::Config;
use crate::network::shaper::Outages;
use crate::replication::primary::HAND_OVER;
use crate::replication::streaming::Leapt;
use crate::values::units::{Moment, Rate, RateLimit};
use crate::wal::lsn::Lsn;

/// PostgreSQL replies after replaying each commit that waits for it. Synthetic records do not mark
/// commits, so replay reports this often instead.
const COMMIT_REPORT_INTERVAL: Duration = Duration::from_millis(1);

pub struct Replay {
    rate: RateLimit,
    reports_commits: bool,
    /// From a flush until an idle replay takes it up.
    wake_time: Duration,
    /// Where replay stood when it last had to wait for WAL.
    resumed_from: Lsn,
    /// When that wait ended.
    resumed_at: Moment,
    /// The flush position, which replay cannot pass.
    target: Lsn,
    next_reply: Moment,
    is_paused: bool,
    /// The moments of the run at which it is yet to be paused and resumed, in turn.
    switches: VecDeque<Moment>,
    leapt: Leapt,
}

impl Replay {
    pub fn new(start: Lsn, config: &Config, pauses: &Outages) -> Self {
        let switches = pauses.iter().flat_map(|it| [it.start, it.end()]);
        Self {
            rate: config.apply_rate,
            reports_commits: config.commits_wait_for_replay,
            // A busy receiver has begun its next fsync before the startup process wakes, so it reports replay one
            // fsync late. Without fsyncs that changes nothing, and is not worth a timer.
            wake_time: HAND_OVER.min(config.fsync_time),
            resumed_from: start,
            resumed_at: Moment::START,
            target: start,
            next_reply: Moment::NEVER,
            is_paused: false,
            switches: switches.map(|time| Moment::START + time).collect(),
            leapt: Leapt::default(),
        }
    }

    /// Call first whenever time has passed. The receiver may have been busy, so each switch is made as of its moment.
    pub fn follow_pauses(&mut self, now: Moment, leapt: Leapt) {
        self.leapt = leapt;
        while let Some(switch) = self.switches.pop_front_if(|it| leapt.own_time(*it) <= now) {
            let at = leapt.own_time(switch).max(self.resumed_at);
            (self.resumed_from, self.resumed_at) = (self.position(at), at);
            self.is_paused = !self.is_paused;
        }
    }

    fn coming_switches(&self) -> impl Iterator<Item = Moment> {
        self.switches.iter().map(|&it| self.leapt.own_time(it))
    }

    pub fn position(&self, now: Moment) -> Lsn {
        if self.is_paused || now < self.resumed_at {
            return self.resumed_from;
        }
        self.rate.rate().map_or(self.target, |rate| {
            self.target
                .min(self.resumed_from + rate.size_in(now - self.resumed_at))
        })
    }

    /// Lets replay go on up to the new flush position.
    pub fn advance_target(&mut self, flushed: Lsn, now: Moment) {
        if self.position(now) == self.target {
            self.resumed_from = self.target;
            self.resumed_at = now + self.wake_time;
        }
        self.target = flushed;
        self.next_reply = self.reply_after(now);
    }

    /// Forgets the WAL after `flushed`, which a timeline switch has abandoned.
    pub fn rewind(&mut self, flushed: Lsn, now: Moment) {
        self.resumed_from = self.position(now).min(flushed);
        self.resumed_at = now;
        self.target = flushed;
    }

    pub fn skip_to(&mut self, replayed: Lsn, now: Moment) {
        (self.resumed_from, self.resumed_at, self.target) = (replayed, now, replayed);
    }

    /// When it has replayed all that is flushed. A paused replay does not ask for more.
    pub fn catches_up_at(&self) -> Moment {
        if self.rate == RateLimit::At(Rate::ZERO) {
            return Moment::NEVER;
        }
        let mut left = self.rate.time_for(self.target - self.resumed_from);
        let (mut since, mut is_paused) = (self.resumed_at, self.is_paused);
        for switch in self.coming_switches() {
            if !is_paused {
                if since + left <= switch {
                    break;
                }
                left -= switch - since;
            }
            (since, is_paused) = (switch.max(since), !is_paused);
        }
        since + left
    }

    /// Replay forces a reply whenever it catches up, whatever the status interval.
    fn reply_after(&self, now: Moment) -> Moment {
        if self.is_paused {
            return self.coming_switches().next().unwrap_or(Moment::NEVER);
        }
        let caught_up = self.catches_up_at();
        if self.reports_commits && caught_up != Moment::NEVER {
            caught_up.min(now + COMMIT_REPORT_INTERVAL)
        } else {
            caught_up
        }
    }

    pub fn next_reply(&self) -> Moment {
        self.next_reply
    }

    /// Says whether replay forces a reply now, and if so sets the time of the next.
    pub fn take_reply(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next_reply;
        if is_due {
            self.next_reply = if self.position(now) == self.target {
                Moment::NEVER
            } else {
                self.reply_after(now)
            };
        }
        is_due
    }
}
