//! One leap through a steady regime: how far its queues let it go, and what it moves.

use std::collections::VecDeque;
use std::time::Duration;

use super::figures::Counts;
use super::memory::Typical;
use super::regime::{Commits, Flow, Rules, State};
use super::stretch::{Stretch, supply, unreplayed};
use crate::backends::model::Simulation;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::lab::run::sample::{Sample, Samples};
use crate::network::topology::NodeId;
use crate::replication::primary::{Gain, LeapCommits, Primary, SynchronousCommit};
use crate::replication::streaming::Leapt;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

/// The rates at which everything moves in a regime, from the moment of `samples`.
pub struct Course<'a> {
    pub rules: &'a Rules<'a>,
    pub state: &'a State,
    pub evidence: &'a Stretch,
    pub samples: &'a Samples,
    /// The background load's rate, now and in the evidence.
    pub load: Rate,
    pub load_seen: Rate,
    pub cycle: Option<Duration>,
    /// Where the WAL ends.
    pub end: Lsn,
}

/// How long a queue lasts before only `reserve` is left.
fn time_to_drain(queue: Size, reserve: Size, served: Rate, supplied: Rate) -> Duration {
    match served
        .bits_per_second()
        .saturating_sub(supplied.bits_per_second())
    {
        0 => Duration::MAX,
        faster => Rate::from_bits_per_second(faster).time_for(queue - reserve),
    }
}

impl Course<'_> {
    fn commits_per_second(&self) -> f64 {
        match (self.state.commits, self.rules.wal.load.commits.per_second) {
            (Commits::Held, _) => 0.0,
            (Commits::Served, Some(wanted)) => wanted.into(),
            _ => self.rules.commits_per_second(self.evidence),
        }
    }

    fn written(&self) -> Rate {
        let seen = Rate::of(self.evidence.written, self.evidence.length).bytes_per_second();
        let of_commits = match self.state.commits {
            Commits::Held => 0.0,
            _ if self.rules.spec.writes_page_images() => {
                (seen - self.load_seen.bytes_per_second()).max(0.0)
            }
            _ => self.commits_per_second() * self.rules.wal.load.commits.size.bytes() as f64,
        };
        Rate::from_bytes_per_second(self.load.bytes_per_second() + of_commits)
    }

    fn supplied(&self, standby: NodeId) -> Rate {
        let upstream = self.rules.topology.upstream_standby(standby);
        upstream.map_or_else(|| self.written(), |upstream| self.flushed(upstream))
    }

    fn flushed(&self, standby: NodeId) -> Rate {
        match self.state.of(standby).flow {
            Flow::KeepingUp => self.supplied(standby),
            Flow::Behind => self.rules.rate(standby, self.evidence),
            Flow::Stalled | Flow::Idle => Rate::ZERO,
        }
    }

    /// None where replay follows the stream.
    fn own_replay_rate(&self, standby: NodeId) -> Option<Rate> {
        let most = self
            .rules
            .wal
            .replay_rate(standby, self.samples[&standby].at);
        most.filter(|_| self.state.of(standby).replay_is_behind)
    }

    fn replayed(&self, standby: NodeId) -> Rate {
        self.own_replay_rate(standby)
            .unwrap_or_else(|| self.flushed(standby))
    }

    /// What the sender has yet to read. A backlog has no end.
    fn unsent(&self, simulation: &Simulation, standby: NodeId) -> Option<Size> {
        Some(supply(self.rules.topology, self.samples, standby)? - simulation.sent(standby))
    }

    /// A queue that is shorter than this may run dry between two lumps of WAL, so the rest is played.
    fn reserve(&self, standby: NodeId) -> Size {
        let lump = self.evidence.streams[standby.standby_index()].largest_flush;
        lump + lump
            + self
                .supplied(standby)
                .size_in(self.cycle.unwrap_or(SAMPLE_INTERVAL))
    }

    /// How long it is until the regime ends by itself: a queue runs dry, a commit that waits gets its answer, or the
    /// WAL ends.
    pub fn lasts(&self, simulation: &Simulation, primary: Option<&Primary>) -> Duration {
        let of_stream = |standby| {
            let (flushed, reserve) = (self.flushed(standby), self.reserve(standby));
            let unsent = self.unsent(simulation, standby);
            let unsent = unsent.filter(|_| self.state.of(standby).flow == Flow::Behind);
            let sending =
                unsent.map(|it| time_to_drain(it, reserve, flushed, self.supplied(standby)));
            let replaying = self.own_replay_rate(standby).map(|rate| {
                time_to_drain(unreplayed(&self.samples[&standby]), reserve, rate, flushed)
            });
            // The primary is ahead of every standby, unless there is a backlog.
            let (position, rate) = match self.samples[&standby].load {
                Some(load) => (load.primary.flushed, self.written()),
                None => (simulation.sent(standby), flushed),
            };
            let ending = time_to_drain(
                self.end - position,
                reserve + rate.size_in(self.rules.shortest),
                rate,
                Rate::ZERO,
            );
            sending.into_iter().chain(replaying).chain([ending])
        };
        let of_streams = self.rules.topology.standbys().flat_map(of_stream);
        let of_commits = primary.map_or(Duration::MAX, |it| {
            let now = simulation.now();
            self.commits_last(it, now).min(it.next_sender_end() - now)
        });
        let lasts = of_streams.fold(of_commits, Duration::min);
        // A workload's WAL varies with its checkpoints, so the end is approached in halves.
        lasts
            / if self.rules.spec.writes_page_images() && lasts > self.rules.shortest {
                2
            } else {
                1
            }
    }

    fn commits_last(&self, primary: &Primary, now: Moment) -> Duration {
        let commits = self.rules.wal.load.commits;
        match (self.state.commits, commits.per_second) {
            _ if primary.is_down() => Duration::MAX,
            (Commits::Held, _) if commits.clients > 0 && primary.started().is_some() => {
                let answered = primary.holds_up_all_clients();
                answered.map_or(Duration::ZERO, |record_end| self.time_to_answer(record_end))
            }
            (Commits::Overdue, Some(wanted)) => {
                let gained = self.commits_per_second() / f64::from(wanted) - 1.0;
                let left = primary.overdue(now).saturating_sub(self.rules.shortest / 4);
                Duration::try_from_secs_f64(left.as_secs_f64() / gained).unwrap_or(
                    if gained > 0.0 || gained.is_nan() {
                        Duration::ZERO
                    } else {
                        Duration::MAX
                    },
                )
            }
            _ => Duration::MAX,
        }
    }

    /// Until just before the next synchronous standby reports `record_end`.
    fn time_to_answer(&self, record_end: Lsn) -> Duration {
        let time = |(&standby, sample): (&NodeId, &Sample)| {
            let load = sample.load.filter(|it| it.is_synchronous)?;
            let (lag, rate) = match self.rules.wal.load.commits.level {
                SynchronousCommit::RemoteApply => (load.lags.apply, self.replayed(standby)),
                SynchronousCommit::RemoteWrite => (load.lags.write, self.flushed(standby)),
                _ => (load.lags.flush, self.flushed(standby)),
            };
            let missing = lag.bytes - (load.primary.flushed - record_end);
            (missing > Size::ZERO).then(|| rate.time_for(missing).saturating_sub(SAMPLE_INTERVAL))
        };
        self.samples
            .iter()
            .filter_map(time)
            .min()
            .unwrap_or(Duration::MAX)
    }

    /// How long it is until a lag in time next changes its slope. It does so where a standby that is behind reaches
    /// one of `turns`, the positions at which the primary's rate changed, and where an idle one's replay ends.
    pub fn next_turn(&self, turns: &VecDeque<Lsn>) -> Duration {
        let mut next = Duration::MAX;
        for (&standby, sample) in self.samples.iter() {
            let (Some(load), stream) = (sample.load, self.state.of(standby)) else {
                continue;
            };
            let flush = (!stream.is_level).then(|| (load.lags.flush, self.flushed(standby)));
            let apply = (!stream.is_level || stream.replay_is_behind)
                .then(|| (load.lags.apply, self.replayed(standby)));
            for (lag, rate) in flush.into_iter().chain(apply) {
                let position = Lsn(load.primary.flushed.0 - lag.bytes.bytes());
                if let Some(&turn) = turns.get(turns.partition_point(|&it| it <= position)) {
                    next = next.min(rate.time_for(turn - position - Size(1)));
                }
            }
            let is_replaying = stream.flow == Flow::Idle
                && sample.tcp.is_some()
                && unreplayed(sample) > Size::ZERO;
            if is_replaying {
                let apply_rate = self.rules.wal.standbys[&standby].apply_rate;
                next = next.min(
                    apply_rate
                        .time_for(unreplayed(sample))
                        .max(self.rules.shortest),
                );
            }
        }
        next.max(SAMPLE_INTERVAL)
    }

    /// The commits of a leap of `length`. `fraction` carries the part of a commit from one leap to the next.
    pub fn commits(&self, length: Duration, fraction: &mut f64) -> Option<LeapCommits> {
        let exact = *fraction + self.commits_per_second() * length.as_secs_f64();
        *fraction = exact.fract();
        let schedule = match (self.state.commits, self.rules.wal.load.commits.per_second) {
            (Commits::Held, _) => return None,
            (Commits::Overdue, Some(wanted)) => {
                Duration::from_secs_f64(exact.floor() / f64::from(wanted))
            }
            _ => length,
        };
        Some(LeapCommits {
            count: exact as u64,
            schedule,
        })
    }

    /// Counts the latencies of clients that are behind their commit rate. Each commit begins late, by `overdue` at
    /// first, and then takes the time that gives the clients their rate.
    pub fn note_overdue(
        &self,
        primary: &mut Primary,
        commits: LeapCommits,
        overdue: Duration,
        from: Moment,
        to: Moment,
    ) {
        const SLICES: u64 = 500;
        let clients = f64::from(self.rules.wal.load.commits.clients);
        let own_time = Duration::from_secs_f64(clients / self.commits_per_second());
        let slices = SLICES.min(commits.count);
        for slice in 0..slices {
            let share = (slice as f64 + 0.5) / slices as f64;
            let passed = (to - from).mul_f64(share);
            let late = (overdue + passed).saturating_sub(commits.schedule.mul_f64(share));
            let count = commits.count * (slice + 1) / slices - commits.count * slice / slices;
            primary.note_commits(late + own_time, count, from + passed);
        }
    }

    /// What each stream gains in a leap of `length`, in which the primary writes `written`.
    pub fn gains(&self, simulation: &Simulation, length: Duration, written: Size) -> Vec<Leapt> {
        let mut gains = vec![Leapt::default(); self.samples.len()];
        for &standby in &self.rules.upstreams_first {
            let upstream = self.rules.topology.upstream_standby(standby);
            let upstream = upstream.map(|it| gains[it.standby_index()].flushed);
            let (supplied, flow) = (upstream.unwrap_or(written), self.state.of(standby).flow);
            let at_most = |queue: Option<Size>, supplied: Size, rate: Rate| {
                let there =
                    queue.map(|queue| supplied + (queue - Size(self.reserve(standby).0 / 2)));
                rate.size_in(length).min(there.unwrap_or(Size(u64::MAX)))
            };
            let flushed = match flow {
                Flow::KeepingUp => supplied,
                _ => at_most(
                    self.unsent(simulation, standby),
                    supplied,
                    self.flushed(standby),
                ),
            };
            let waiting = Some(unreplayed(&self.samples[&standby]));
            let replayed = self
                .own_replay_rate(standby)
                .map(|rate| at_most(waiting, flushed, rate));
            gains[standby.standby_index()] = Leapt {
                time: if flow.carries_wal() {
                    length
                } else {
                    Duration::ZERO
                },
                upstream: upstream.unwrap_or_default(),
                flushed,
                replayed: replayed.unwrap_or(flushed),
            };
        }
        gains
    }

    /// How the primary sees what a standby has gained in flushing and in replay.
    pub fn reported(&self, standby: NodeId, gained: Leapt) -> (Gain, Gain) {
        let stream = self.state.of(standby);
        let gain = |is_level, size| {
            if is_level {
                Gain::Level
            } else {
                Gain::Of(size)
            }
        };
        (
            gain(stream.is_level, gained.flushed),
            gain(stream.is_level && !stream.replay_is_behind, gained.replayed),
        )
    }

    /// Adds what a stream that stood still would have counted, and lets its connection age.
    pub fn count(
        &self,
        simulation: &mut Simulation,
        standby: NodeId,
        gained: Leapt,
        counts: &mut Counts,
    ) {
        let seen = &self.evidence.streams[standby.standby_index()];
        let by_time = gained.time.div_duration_f64(self.evidence.length);
        let topology = self.rules.topology;
        let sharing = topology.standbys_on(topology.uplink(standby).link);
        counts.extend(&seen.counts, by_time, gained.flushed, sharing);
        if seen.losses == 0 {
            simulation.age(standby, seen.busy.mul_f64(by_time));
        }
    }
}

/// Counts `count` commits with the latencies of `typical`. `offset`, from 0 to 1, decides which rare latencies a
/// small count gets, so it should differ from call to call.
pub fn note_typical(
    primary: &mut Primary,
    typical: &Typical,
    count: u64,
    returned: Moment,
    offset: f64,
) {
    let mut noted = 0;
    for &(latency, share) in &typical.latencies {
        let so_far = count.min((count as f64 * share + offset) as u64);
        if so_far > noted {
            primary.note_commits(latency, so_far - noted, returned);
            noted = so_far;
        }
    }
}
