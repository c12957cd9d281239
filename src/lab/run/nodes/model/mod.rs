//! walsim's two loops on the model link, in virtual time.

mod outcomes;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{join_cluster, live_load};
use crate::backends::model::{Chance, Coarsening, Pair, Simulation};
use crate::backends::transport::Source;
use crate::lab::run::experiment::{Nodes, SAMPLE_INTERVAL};
use crate::lab::run::sample::{Facts, Sample, Samples, SenderTimes, StreamFacts};
use crate::lab::run::source::{open_source, primary_for};
use crate::network::tcp_settings::Congestion;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::Primary;
use crate::replication::receiver::{self, Receiver};
use crate::replication::sender::{self, Sender};
use crate::replication::streaming::{Latch, Shared};
use crate::results::{ModelFacts, Outcomes, Warning};
use crate::spec::{RunSpec, SourceSpec, WalStream};
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Span;

const VERIFIED: &str =
    "positions, message sizes and ends; no payload was made, so no page header, record or CRC";

/// A shorter run is over so soon that larger steps would save little.
const SHORTEST_COARSE_BACKLOG: Duration = Duration::from_secs(300);
const SHORTEST_COARSE_LOAD: Duration = Duration::from_secs(3600);
/// In large steps, sampling a backlog would otherwise cost more than the stream does. A live load keeps the
/// usual interval, which decides what peaks of lag are seen.
const COARSE_SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

pub struct ModelNodes<'a> {
    topology: &'a Topology,
    simulation: Simulation,
    primary: Option<Shared<Primary>>,
    stats: BTreeMap<NodeId, LoopStats>,
    warnings: Vec<Warning>,
    outcomes: Option<Outcomes>,
    coarsening: Option<Coarsening>,
}

/// The counts of one standby's loop and of its sender's.
#[derive(Default)]
struct LoopStats {
    sender: Shared<sender::Stats>,
    receiver: Shared<receiver::Stats>,
}

impl<'a> ModelNodes<'a> {
    pub fn start(spec: &'a RunSpec, wal: &WalStream, source: &SourceSpec) -> Result<Self> {
        let mut source = open_source(source)?;
        source.freeze();
        let (chance, outcomes) = outcomes::explore(spec, wal, &source)?;
        Ok(Self {
            outcomes,
            ..Self::new(spec, wal, &source, chance)
        })
    }

    fn new(spec: &'a RunSpec, wal: &WalStream, source: &Source, chance: Chance) -> Self {
        let primary = primary_for(&wal.load, source);
        let (topology, cascades) = (&spec.topology, join_cluster(spec, primary.as_ref()));
        let stats: BTreeMap<_, _> = topology
            .standbys()
            .map(|id| (id, LoopStats::default()))
            .collect();
        let pair = |(&standby, stats): (&NodeId, &LoopStats)| Pair {
            sender: Sender {
                config: Shared::new(wal.sender),
                asked: sender::Asked::default(),
                primary: primary.clone(),
                standby: Some(standby),
                cascade: cascades.get(&topology.uplink(standby).upstream).cloned(),
                latch: Latch::default(),
                stats: stats.sender.clone(),
            },
            receiver: Receiver {
                config: wal.receiver(standby, source.end()),
                latch: Latch::default(),
                stats: stats.receiver.clone(),
                cascade: cascades.get(&standby).cloned(),
            },
        };
        let simulation = Simulation::new(
            topology,
            stats.iter().map(pair).collect(),
            source,
            Span {
                start: source.start(),
                end: source.end(),
            },
            source.identity().segment_size,
            chance,
        );
        let warnings = source.warnings().into_iter().map(Warning::Wal).collect();
        Self {
            topology,
            simulation,
            primary,
            stats,
            warnings,
            outcomes: None,
            coarsening: coarsening(spec),
        }
    }
}

fn coarsening(spec: &RunSpec) -> Option<Coarsening> {
    let (topology, first) = (&spec.topology, NodeId::FIRST_STANDBY);
    let link = topology.link_to(first);
    let duration = spec.measuring.duration()?;
    // BBR measures the path by its bursts, so they must stay as they are.
    if !spec.measuring.skip_ahead
        || topology.standby_count() > 1
        || topology.sender_tcp(first).congestion == Congestion::Bbr
    {
        return None;
    }
    if spec.live_load().is_some() {
        let is_even =
            link.loss.fraction() == 0.0 && link.jitter.is_zero() && link.outage.is_empty();
        return (is_even && duration >= SHORTEST_COARSE_LOAD).then(Coarsening::of_live_load);
    }
    let is_fit = spec.may_skip_ahead()
        && duration >= SHORTEST_COARSE_BACKLOG
        && link.loss.fraction() > 0.0
        && link.loss_burst == 1
        && !link.loss_both_ways;
    let most = spec.best_rate(first)?.size_in(link.rtt);
    let most = link.queue.map_or(most, |queue| queue.min(most));
    is_fit.then(|| Coarsening::of_lossy_backlog(Size(most.bytes() / 2)))
}

impl ModelNodes<'_> {
    fn coarse_since(&self) -> Option<Moment> {
        self.coarsening.as_ref()?.since()
    }
}

impl Nodes for ModelNodes<'_> {
    fn sample(&mut self, _: Moment) -> Result<Samples> {
        let interval = self
            .coarse_since()
            .filter(|_| self.primary.is_none())
            .map_or(SAMPLE_INTERVAL, |_| COARSE_SAMPLE_INTERVAL);
        let simulation = &mut self.simulation;
        let unfinished = self
            .topology
            .standbys()
            .find(|&id| !simulation.has_ended(id));
        simulation.run_until(
            simulation.now() + interval,
            unfinished.unwrap_or(NodeId::FIRST_STANDBY),
        )?;
        if let Some(coarsening) = &mut self.coarsening {
            coarsening.watch(simulation);
        }
        let at = simulation.now();
        let sample = |(&standby, stats): (&NodeId, &LoopStats)| {
            let sample = Sample {
                is_complete: simulation.has_ended(standby),
                wire_bytes: Some(simulation.received(standby)),
                sender: Some(SenderTimes::of(&stats.sender.lock(), at)),
                tcp: simulation.tcp_info(standby),
                link: Some(simulation.counters(self.topology.uplink(standby).link)),
                load: live_load(self.primary.as_ref(), standby, at)?,
                ..Sample::of_wal_receiver(&stats.receiver.lock(), at)
            };
            Ok((standby, sample))
        };
        self.stats.iter().map(sample).collect()
    }

    fn open_window(&mut self) -> Result<()> {
        if let Some(primary) = &self.primary {
            primary.lock().end_warmup();
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Facts> {
        let simulation = &self.simulation;
        let facts = |standby| StreamFacts {
            idle_rtt: Some(self.topology.link_to(standby).rtt),
            send_buffer: simulation.tcp_info(standby).map(|tcp| tcp.send_buffer),
            receive_buffer: simulation.receive_buffer(standby),
            ..StreamFacts::default()
        };
        let coarse = self
            .coarse_since()
            .map_or(Duration::ZERO, |since| simulation.now() - since);
        Ok(Facts {
            model: Some(ModelFacts {
                outcomes: self.outcomes,
                coarse_seconds: coarse.as_secs_f64(),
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
