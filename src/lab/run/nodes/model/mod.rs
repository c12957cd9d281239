//! walsim's two loops on the model link, in virtual time.

mod compression;
mod leaps;
mod outcomes;

use leaps::Leaps;

use super::{join_cluster, live_load, recovery, with_retention};
use crate::backends::model::{Chance, CompressionTable, Pair, Simulation};
use crate::backends::transport::Source;
use crate::lab::run::close_up::LOOK_INTERVAL;
use crate::lab::run::experiment::{Nodes, SAMPLE_INTERVAL};
use crate::lab::run::sample::{Facts, Sample, Samples, SenderTimes, StreamFacts};
use crate::lab::run::source::{open_source, primary_for};
use crate::network::PerNode;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::Primary;
use crate::replication::receiver::{self, Receiver};
use crate::replication::sender::{self, Sender};
use crate::replication::streaming::{Journal, Latch, Shared};
use crate::results::{ModelFacts, Outcomes, Warning};
use crate::spec::{ModelSpec, RunSpec, WalStream};
use crate::values::failure::Result;
use crate::values::units::Moment;
use crate::wal::lsn::Span;

const VERIFIED: &str =
    "positions, message sizes and ends; no payload was made, so no page header, record or CRC";

pub struct ModelNodes<'a> {
    spec: &'a RunSpec,
    topology: &'a Topology,
    simulation: Simulation,
    primary: Option<Shared<Primary>>,
    stats: PerNode<LoopStats>,
    warnings: Vec<Warning>,
    outcomes: Option<Outcomes>,
    leaps: Option<Leaps<'a>>,
}

/// The counts of one standby's loop and of its sender's.
#[derive(Default)]
struct LoopStats {
    sender: Shared<sender::Stats>,
    receiver: Shared<receiver::Stats>,
    journal: Journal,
}

impl<'a> ModelNodes<'a> {
    pub fn start(spec: &'a RunSpec, wal: &'a WalStream, model: &ModelSpec) -> Result<Self> {
        let mut source = match spec.compression() {
            Some(_) => open_source(&model.source)?,
            None => open_source(&model.source.fitted_to(&wal.load))?,
        };
        source.freeze();
        let compression = compression::table(spec, model)?;
        let (chance, outcomes) = outcomes::explore(spec, wal, &source, &compression)?;
        Ok(Self {
            outcomes,
            ..Self::new(spec, wal, &source, &compression, chance)
        })
    }

    fn new(
        spec: &'a RunSpec,
        wal: &'a WalStream,
        source: &Source,
        compression: &CompressionTable,
        chance: Chance,
    ) -> Self {
        let mut source = source.clone();
        let primary = primary_for(&wal.load, &mut source);
        if let Some(primary) = &primary {
            primary.lock().charge_for_waking_the_loops();
        }
        let (topology, cascades) = (&spec.topology, join_cluster(spec, primary.as_ref()));
        let stats: PerNode<_> = topology
            .standbys()
            .map(|id| (id, LoopStats::default()))
            .collect();
        let pair = |(&standby, stats): (&NodeId, &LoopStats)| Pair {
            compression: compression.clone(),
            sender: Sender {
                config: Shared::new(wal.sender),
                asked: sender::Asked::default(),
                primary: primary.clone(),
                standby: Some(standby),
                cascade: cascades.get(&topology.uplink(standby).upstream).cloned(),
                latch: Latch::default(),
                stats: stats.sender.clone(),
                journal: stats.journal.clone(),
            },
            receiver: Receiver {
                config: wal.receiver(standby, source.end()).charging_for_waking(),
                latch: Latch::default(),
                stats: stats.receiver.clone(),
                journal: stats.journal.clone(),
                cascade: cascades.get(&standby).cloned(),
                recovery: recovery(primary.as_ref(), standby),
                stalls: wal.plans[&standby].stalls.clone(),
            },
        };
        let mut simulation = Simulation::new(
            topology,
            stats.iter().map(pair).collect(),
            &source,
            Span {
                start: source.start(),
                end: source.end(),
            },
            source.identity().segment_size,
            chance,
        );
        for standby in topology.followers(NodeId::PRIMARY) {
            simulation.refuse(standby, wal.load.crashes.clone());
        }
        let warnings = source.warnings().into_iter().map(Warning::Wal).collect();
        // Real WAL differs from one part to the next.
        let leaps = (spec.measuring.skip_ahead && !source.has_real_wal()).then(|| {
            let receivers = stats.values().map(|it| it.receiver.clone());
            Leaps::new(spec, wal, primary.clone(), source.end(), receivers)
        });
        Self {
            spec,
            topology,
            simulation,
            primary,
            stats,
            warnings,
            outcomes: None,
            leaps,
        }
    }

    /// Plays until the next sample, and stops on the way wherever a journal wants a look at its socket.
    fn play(&mut self) -> Result<()> {
        let simulation = &mut self.simulation;
        let mut standbys = self.topology.standbys();
        let unfinished = standbys.find(|&id| !simulation.has_ended(id));
        let unfinished = unfinished.unwrap_or(NodeId::FIRST_STANDBY);
        let recorded = || self.stats.iter().filter(|(_, it)| it.journal.is_open());
        let step = recorded().next().map_or(SAMPLE_INTERVAL, |_| LOOK_INTERVAL);
        let end = simulation.now() + SAMPLE_INTERVAL;
        while simulation.now() < end && !simulation.has_ended(unfinished) {
            let played = simulation.run_until(simulation.now() + step, unfinished);
            played.map_err(|failure| self.spec.at_standby(simulation.last_run)(failure))?;
            for (&id, stats) in recorded() {
                if let Some(tcp) = simulation.tcp_info(id) {
                    stats.journal.note_socket(simulation.own_time(id), &tcp);
                }
            }
        }
        Ok(())
    }

    /// The loops know nothing of the leaps, so their times and positions are translated here.
    fn sample_of(&self, standby: NodeId, stats: &LoopStats) -> Result<Sample> {
        let simulation = &self.simulation;
        let (at, own_time, leapt) = (
            simulation.now(),
            simulation.own_time(standby),
            simulation.leapt(standby),
        );
        let mut sample = Sample {
            at,
            is_complete: simulation.has_ended(standby),
            wire_bytes: Some(simulation.received(standby)),
            sender: Some(SenderTimes::of(&stats.sender.lock(), own_time)),
            tcp: simulation.tcp_info(standby),
            link: Some(simulation.counters(self.topology.uplink(standby).link)),
            load: live_load(self.primary.as_ref(), standby, at)?,
            ..Sample::of_wal_receiver(&stats.receiver.lock(), own_time)
        };
        sample.flush_position += leapt.flushed;
        sample.progress.bytes += leapt.flushed;
        sample.progress.last.total += leapt.flushed;
        sample.progress.last.at += leapt.time;
        Ok(sample)
    }
}

impl Nodes for ModelNodes<'_> {
    fn sample(&mut self, horizon: Moment) -> Result<Samples> {
        let simulation = &mut self.simulation;
        let leaps = self.leaps.as_mut();
        if !leaps.map_or(Ok(false), |leaps| leaps.leap(simulation, horizon))? {
            self.play()?;
        }
        let sample = |(&standby, stats)| Ok((standby, self.sample_of(standby, stats)?));
        let mut samples = self.stats.iter().map(sample).collect::<Result<_>>()?;
        if let Some(leaps) = &mut self.leaps {
            leaps.complete(&mut samples, &self.simulation);
        }
        Ok(with_retention(samples, self.primary.as_ref()))
    }

    fn open_window(&mut self) -> Result<()> {
        if let Some(primary) = &self.primary {
            primary.lock().end_warmup();
        }
        Ok(())
    }

    fn open_journal(&mut self, standby: NodeId) -> Result<Journal> {
        let journal = self.stats[&standby].journal.clone();
        journal.open(self.simulation.own_time(standby));
        Ok(journal)
    }

    fn finish(mut self: Box<Self>) -> Result<Facts> {
        let simulation = &self.simulation;
        let facts = |standby| StreamFacts {
            idle_rtt: Some(self.topology.link_to(standby).rtt),
            send_buffer: simulation.tcp_info(standby).map(|tcp| tcp.send_buffer),
            receive_buffer: simulation.receive_buffer(standby),
            ..StreamFacts::default()
        };
        let skipped = self
            .leaps
            .as_mut()
            .map(|leaps| leaps.finish(simulation.now()));
        Ok(Facts {
            model: Some(ModelFacts {
                outcomes: self.outcomes,
                skipped_seconds: skipped.unwrap_or_default().as_secs_f64(),
                ..ModelFacts::default()
            }),
            streams: self.topology.standbys().map(|id| (id, facts(id))).collect(),
            commit_log: (self.primary.as_ref())
                .map(|primary| primary.lock().take_commit_log(simulation.now())),
            verified: VERIFIED.to_owned(),
            warnings: self.warnings,
            ..Facts::default()
        })
    }
}
