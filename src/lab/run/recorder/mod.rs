//! Turns the samples of a run into its measurement.
//!
//! Every standby has a timeline of its own. A schedule says when its warm-up ends, and when it has played the
//! load's period, every outage and the recovery. Standbys that are all alike follow the first one's schedule. In a cluster each has its own, and the
//! run lasts until all have measured enough. Commits are measured in the first standby's window.
//!
//! Throughput is timed from one delivery to another. At 5 MiB/s a 16MiB message completes every three
//! seconds, so the bytes in a fixed window would be wrong by up to a whole message.

mod commit_history;
mod commits;
mod doubts;
mod events;
mod failover;
mod recovery;
mod schedule;
mod stream;
mod timeline;
mod totals;
mod warmup;

use commits::CommitWatch;
use failover::FailoverWatch;
use hdrhistogram::Histogram;
use schedule::{Schedule, Step};
use stream::StreamRecord;
pub use warmup::shortest_warmup;

use super::forecast;
use super::sample::{Facts, RoundTripFacts, Sample, Samples, StreamFacts};
use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::replication::primary::{CommitLog, SendFrom, SynchronousCommit, check_durable};
use crate::results::{
    CommitStall, Measurement, Percentiles, RoundTripRate, RoundTrips, Second, ServerFacts,
    StreamMeasurement, WorstCommits,
};
use crate::spec::{RunSpec, WalStream};
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Going,
    /// The warm-up has just ended.
    WindowOpened,
    Done,
}

pub struct Recorder<'a> {
    spec: &'a RunSpec,
    /// In the order of the standbys. Those past its end follow the first.
    schedules: Vec<Schedule<'a>>,
    commits: CommitWatch<'a>,
    failover: Option<FailoverWatch<'a>>,
    streams: PerNode<StreamRecord<'a>>,
    /// The end of the last entry that was reported as progress.
    reported: Moment,
}

impl<'a> Recorder<'a> {
    pub fn new(spec: &'a RunSpec) -> Self {
        let scheduled = spec
            .topology
            .standbys()
            .filter(|&id| spec.is_cluster() || id == NodeId::FIRST_STANDBY);
        Self {
            spec,
            schedules: scheduled.map(|id| Schedule::new(spec, id)).collect(),
            commits: CommitWatch::new(spec),
            failover: FailoverWatch::new(spec),
            streams: spec
                .topology
                .standbys()
                .map(|id| (id, StreamRecord::new(spec, id)))
                .collect(),
            reported: Moment::START,
        }
    }

    /// The latest moment at which the next sample may be taken.
    pub fn horizon(&self) -> Moment {
        let of_standby = |schedule: &Schedule| {
            let stream = &self.streams[&schedule.standby];
            let entry_ends = stream.timeline.next_entry(stream.last.at);
            (!stream.last.is_complete).then(|| schedule.horizon(stream).min(entry_ends))
        };
        let earliest = self.schedules.iter().filter_map(of_standby).min();
        earliest.unwrap_or(Moment::NEVER)
    }

    pub fn record(
        &mut self,
        samples: &Samples,
        on_second: &mut dyn FnMut(&Second),
    ) -> Result<Phase> {
        self.check_durability(samples)?;
        // A standby that has all of a volume is not measured while it waits for the others.
        for (id, stream) in self
            .streams
            .iter_mut()
            .filter(|(_, it)| !it.last.is_complete)
        {
            stream.add(&samples[id]);
        }
        let first = &self.streams[&NodeId::FIRST_STANDBY].timeline;
        if first.end() >= first.next_entry(self.reported) {
            first.entry_since(self.reported).inspect(|it| on_second(it));
            self.reported = first.end();
        }
        self.commits.watch(samples);
        if let Some(failover) = &mut self.failover {
            let is_measured = self.streams.values().all(|it| it.measured.is_some());
            failover.watch(samples, self.commits.committed, is_measured);
        }
        let commits_are_settling = self.commits_are_settling(samples);
        let (mut phase, mut is_done) = (Phase::Going, true);
        for schedule in &mut self.schedules {
            let (standby, is_complete) = (schedule.standby, samples[&schedule.standby].is_complete);
            if is_complete && self.spec.is_cluster() {
                continue;
            }
            let step = schedule.step(&self.streams[&standby]);
            let step = step.map_err(|failure| self.spec.at_standby(standby)(failure))?;
            is_done &= is_complete || matches!(step, Step::Stop);
            let Step::OpenWindow { at_start } = step else {
                continue;
            };
            if standby == NodeId::FIRST_STANDBY && commits_are_settling {
                continue;
            }
            for (&id, stream) in self.streams.iter_mut() {
                if id == standby || !self.spec.is_cluster() {
                    stream.open_window(at_start);
                    self.commits.end_warmup(id);
                }
            }
            if standby == NodeId::FIRST_STANDBY {
                phase = Phase::WindowOpened;
            }
        }
        let is_done = is_done && self.commits.have_recovered();
        let is_done = (self.failover.as_ref().and_then(FailoverWatch::is_over)).unwrap_or(is_done);
        let is_full = |it: &Sample| it.retention.is_some_and(|it| it.volume.full_at.is_some());
        let is_done = is_done || samples.values().any(is_full);
        Ok(if is_done { Phase::Done } else { phase })
    }

    /// Commits are measured in the first standby's window. They also wait for the other listed standbys, so that
    /// window stays shut while one of those is still in slow start, unless an outage is near.
    fn commits_are_settling(&self, samples: &Samples) -> bool {
        let is_synchronous = |wal: &&WalStream| wal.load.commits.level != SynchronousCommit::Local;
        let Some(wal) = self
            .spec
            .wal()
            .filter(is_synchronous)
            .filter(|_| self.spec.measuring.warmup.is_none())
        else {
            return false;
        };
        let is_warming_up = |schedule: &Schedule| {
            let stream = &self.streams[&schedule.standby];
            wal.synchronous.priorities.contains_key(&schedule.standby)
                && stream.measured.is_none()
                && !schedule.gave_up
                && !stream.last.is_complete
        };
        self.schedules[1..].iter().any(is_warming_up)
            && samples[&NodeId::FIRST_STANDBY].at < self.schedules[0].warmup.deadline
    }

    /// The primary checks each reply, but only once it has crossed the link. This sees the standbys at once.
    fn check_durability(&self, samples: &Samples) -> Result<()> {
        let load = self.spec.live_load();
        if load.is_none_or(|load| load.send_from == SendFrom::Flushed) {
            return Ok(());
        }
        for sample in samples.values() {
            if let Some(load) = sample.load {
                check_durable(sample.flush_position, load.primary.flushed)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, mut facts: Facts) -> Measurement {
        let failovers = self
            .failover
            .take()
            .and_then(|it| it.finish(&facts.promotions));
        let (leader, schedule) = (&self.streams[&NodeId::FIRST_STANDBY], &self.schedules[0]);
        let totals = leader
            .usable_window(schedule.gave_up)
            .map(|window| leader.totals(window));
        let totals = totals.as_ref();
        let has_clients = self
            .spec
            .wal()
            .is_some_and(|wal| wal.load.commits.clients > 0);
        let with_commits = totals.filter(|totals| has_clients && !totals.time.is_zero());
        let log = facts.commit_log.filter(|_| with_commits.is_some());

        let latencies = (log.as_ref().map(CommitLog::latencies)).filter(|it| !it.is_empty());

        let measure = |(id, stream): (&NodeId, &StreamRecord)| {
            let schedule = self.schedules.get(id.standby_index()).unwrap_or(schedule);
            let own = facts.streams.remove(id).unwrap_or_default();
            stream.measurement(schedule, own, facts.peak_memory, self.commits.failover(*id))
        };
        let mut streams: Vec<_> = self.streams.iter().map(measure).collect();
        streams[0]
            .events
            .extend(failovers.iter().flat_map(|it| failover::events(&it.chosen)));
        let doubts_of = |(schedule, measured): (&Schedule, _)| {
            let standby = schedule.standby;
            let doubts = doubts::of(&self.streams[&standby], schedule, measured);
            doubts
                .into_iter()
                .map(move |doubt| doubt.about(self.spec, standby))
        };
        let doubts = self
            .schedules
            .iter()
            .zip(&streams)
            .flat_map(doubts_of)
            .collect();
        if let Some(model) = &mut facts.model {
            let backlog = streams[0]
                .window
                .as_ref()
                .filter(|it| it.following.is_none());
            if let Some(window) = backlog {
                model.outcomes = model
                    .outcomes
                    .map(|outcomes| outcomes.including(window.bytes_per_second));
                let doubt = model.outcomes.and_then(doubts::of_outcomes);
                facts.warnings.extend(doubt);
            }
        }
        let round_trips = |trips: RoundTripFacts| {
            let (stream, rate) = (&streams[0], totals?.round_trips()?);
            let per_second =
                stream.window.as_ref()?.bytes_per_second / stream.largest_message.bytes() as f64;
            Some(RoundTrips {
                rate: RoundTripRate { per_second, ..rate },
                latency_ms: percentiles(&trips.latencies),
                server_calls_each: trips.server_calls_each,
                server_cpu_us_each: trips.server_cpu_us_each,
            })
        };
        let mut servers = facts.servers;
        if let Some(logical) = servers
            .as_mut()
            .and_then(|servers| servers.logical.as_mut())
        {
            logical.wire_bytes_per_second = wire_rate(&streams[0]);
        }
        Measurement {
            commits_per_second: with_commits
                .map(|totals| totals.commits.unwrap_or(0) as f64 / totals.time.as_secs_f64())
                .or_else(|| replayed_commits(servers.as_ref()?, &streams[0])),
            commit_latency_ms: latencies.as_ref().map(percentiles),
            commit_latency_curve: latencies.as_ref().map(curve).unwrap_or_default(),
            worst_commits: log.as_ref().and_then(worst_commits),
            longest_stall: log.as_ref().map(|log| CommitStall {
                at_seconds: log.longest_stall.start.since_start().as_secs_f64(),
                seconds: log.longest_stall.length.as_secs_f64(),
            }),
            clients_waiting_for_rows: with_commits
                .and_then(|totals| totals.clients_waiting_for_rows()),
            synchronous_commits: log
                .filter(|_| self.spec.is_cluster() && self.spec.has_synchronous_commits())
                .map(|log| {
                    self.commits
                        .commits(&log, |standby| self.streams[&standby].events.catch_up())
                }),
            failovers,
            round_trips: facts.round_trips.and_then(round_trips),
            verified: facts.verified.to_owned(),
            servers,
            cores: crate::sys::cores(),
            wal_compression: None,
            close_up: None,
            recordings: Vec::new(),
            model: facts.model,
            warnings: [forecast::warnings(self.spec), facts.warnings, doubts].concat(),
            streams,
        }
    }
}

/// Measures a pair's stream from samples that were taken earlier.
pub fn measure_recorded(
    spec: &RunSpec,
    samples: &[Sample],
    receive_buffer: Option<Size>,
) -> Result<Measurement> {
    let mut recorder = Recorder::new(spec);
    for &sample in samples {
        let samples = Samples::from([(NodeId::FIRST_STANDBY, sample)]);
        if recorder.record(&samples, &mut |_| {})? == Phase::Done {
            break;
        }
    }
    let facts = StreamFacts {
        receive_buffer,
        ..StreamFacts::default()
    };
    Ok(recorder.finish(Facts {
        streams: PerNode::from([(NodeId::FIRST_STANDBY, facts)]),
        ..Facts::default()
    }))
}

fn wire_rate(stream: &StreamMeasurement) -> Option<f64> {
    Some(stream.window.as_ref()?.tcp.as_ref()?.acked_bytes_per_second)
}

/// The commits that a standby replays in a second while it catches up.
fn replayed_commits(servers: &ServerFacts, stream: &StreamMeasurement) -> Option<f64> {
    let (backlog, window) = (servers.catch_up.as_ref()?, stream.window.as_ref()?);
    Some(window.applied_bytes_per_second? * backlog.commits as f64 / backlog.wal_bytes as f64)
}

fn worst_commits(log: &CommitLog) -> Option<WorstCommits> {
    log.worst_part().map(|part| WorstCommits {
        at_seconds: part.start.as_secs_f64(),
        seconds: part.length.as_secs_f64(),
        latency_ms: percentiles(part.latencies),
    })
}

fn curve(micros: &Histogram<u64>) -> Vec<(f64, f64)> {
    let tail = [95.0, 99.0, 99.9, 100.0];
    let percentiles = (0..10).map(|tenth| f64::from(tenth * 10)).chain(tail);
    let point = |it| (it, micros.value_at_percentile(it) as f64 / 1e3);
    percentiles.map(point).collect()
}

fn percentiles(micros: &Histogram<u64>) -> Percentiles {
    let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
    Percentiles {
        p50: at(0.5),
        p99: at(0.99),
        max: at(1.0),
    }
}

#[cfg(test)]
mod tests;
