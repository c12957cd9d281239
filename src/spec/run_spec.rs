//! One run, typed and valid.

use std::path::Path;
use std::time::Duration;

use super::standby_names::{StandbyList, SynchronousStandbyNames};
use super::{
    FailoverSpec, Given, ModelSpec, PostgresNodes, Replication, RowNodes, Scope, Setting, Settings,
    SocketNodes, SourceSpec, StandbySpec, Story, Targets, Texts, WalNodes,
};
use crate::backends::transport::Wait;
use crate::network::PerNode;
use crate::network::link::LinkKind;
use crate::network::shaper::Outage;
use crate::network::topology::{NodeId, Topology};
use crate::protocol::wire::Compression;
use crate::protocol::wire::rows::RowSizes;
use crate::replication::primary::{Load, Script, SyncRule, SynchronousCommit};
use crate::replication::{pg_wal, receiver, sender};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Moment, Price, Rate, Size, TimeOfDay};
use crate::wal::lsn::{Lsn, SegmentSize};

#[derive(Debug, Clone)]
pub struct RunSpec {
    /// Never [`LinkKind::Auto`].
    pub link: LinkKind,
    pub topology: Topology,
    pub workload: Workload,
    pub story: Story,
    pub measuring: Measuring,
    /// What this was made from. Results record it, and a changed run starts from it.
    settings: Settings,
}

/// What crosses the links, with the nodes that can send it.
#[derive(Debug, Clone)]
#[allow(
    clippy::large_enum_variant,
    reason = "a run has one, and it is nearly always the large one"
)]
pub enum Workload {
    Wal(WalStream, WalNodes),
    Rows(RowSizes, RowNodes),
    /// Connections that each make one small round trip after another.
    RoundTrips {
        connections: u32,
        wait: Wait,
    },
}

#[derive(Debug, Clone)]
pub struct WalStream {
    pub load: Load,
    pub targets: Targets,
    /// What the standby copies before it streams. [`RunSpec::with_copy`] puts it into the story.
    pub base_backup: Option<Size>,
    pub sender: sender::Config,
    /// Of synthetic WAL and real servers. The WAL in a directory has its own.
    pub segment_size: SegmentSize,
    /// One for each standby of the topology.
    pub standbys: PerNode<StandbySpec>,
    pub plans: PerNode<StandbyPlan>,
    pub synchronous: SyncRule,
    /// None where the primary keeps its WAL for ever.
    pub pg_wal: Option<pg_wal::Config>,
    pub failover: Option<FailoverSpec>,
}

/// What is done to one standby, and what is asked of it.
#[derive(Debug, Clone)]
pub struct StandbyPlan {
    pub stalls: receiver::Stalls,
    pub targets: Targets,
    pub price: Option<Price>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Measuring {
    pub extent: Extent,
    /// None waits until throughput has settled.
    pub warmup: Option<Duration>,
    /// Each end keeps to a core of its own.
    pub pin: bool,
    /// The model may save computing where a long stream is steady.
    pub skip_ahead: bool,
    /// The model plays less before it leaps: a third where all is steady, and a tenth where chance decides.
    pub is_rough: bool,
    pub detail: Detail,
}

/// What is kept of the journals that the streams write after the warm-up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Detail {
    /// They are not opened.
    #[default]
    None,
    CloseUp,
    Whole,
}

/// When a run ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Duration(Duration),
    Volume(Size),
    /// When all the WAL of `wal_dir` has been sent.
    WholeDirectory,
}

impl Measuring {
    pub fn duration(&self) -> Option<Duration> {
        match self.extent {
            Extent::Duration(duration) => Some(duration),
            Extent::Volume(_) | Extent::WholeDirectory => None,
        }
    }

    pub fn volume(&self) -> Option<Size> {
        match self.extent {
            Extent::Volume(volume) => Some(volume),
            Extent::Duration(_) | Extent::WholeDirectory => None,
        }
    }
}

impl WalStream {
    /// The most that `standby` replays at that moment. None if there is no limit.
    pub fn replay_rate(&self, standby: NodeId, at: Moment) -> Option<Rate> {
        match self.plans[&standby].stalls.replay.cover(at.since_start()) {
            true => Some(Rate::ZERO),
            false => self.standbys[&standby].apply_rate.rate(),
        }
    }

    pub fn receiver(&self, standby: NodeId, end: Lsn) -> receiver::Config {
        self.standbys[&standby].receiver(
            self.sender.rule,
            self.load.commits.level,
            self.load.send_from,
            end,
        )
    }
}

impl RunSpec {
    pub fn resolve(given: &Given) -> Result<Self> {
        Settings::resolve(given, Scope::Run).map(Self::new)
    }

    /// Reads back what [`texts`](Self::texts) gave, without trying the link again.
    pub fn from_texts(texts: &Texts) -> Result<Self> {
        Ok(Self::new(Settings::from_texts(texts)?))
    }

    /// For settings from a file, which are checked once they are changed.
    pub fn from_changed_texts(texts: &Texts, changes: &[(Setting, String)]) -> Result<Self> {
        Settings::from_texts(texts)?.changed(changes).map(Self::new)
    }

    /// Every setting, as results show them.
    pub fn texts(&self) -> Texts {
        self.settings.texts()
    }

    pub fn text_of(&self, setting: Setting) -> String {
        self.settings.get(setting)
    }

    /// Whether `standby` sets this for itself, and does not inherit it.
    pub fn has_own(&self, standby: NodeId, setting: Setting) -> bool {
        self.settings.named.has_own(standby, setting)
    }

    /// The key and the value, among the [`texts`](Self::texts), that hold for `standby`.
    pub fn text_for(&self, standby: NodeId, setting: Setting) -> (String, String) {
        if !self.has_own(standby, setting) {
            return (setting.name().to_owned(), self.text_of(setting));
        }
        let key = super::standby_key(&self.name(standby), setting);
        (key, self.settings.of_standby(standby).get(setting))
    }

    /// The same run with some settings changed. Those that then have no meaning return to their defaults.
    pub fn with(&self, changes: &[(Setting, String)]) -> Result<Self> {
        self.settings.changed(changes).map(Self::new)
    }

    /// Like [`Self::with`], for changes that are meant for one standby.
    pub fn with_for(&self, standby: NodeId, changes: &[(Setting, String)]) -> Result<Self> {
        if self.settings.named.is_empty() {
            return self.with(changes);
        }
        let mut settings = self.settings.clone();
        for (setting, text) in changes {
            settings.set_for(standby, *setting, text)?;
        }
        settings.changed(&[]).map(Self::new)
    }

    /// Where [`Self::with_for`] records a change among the [`texts`](Self::texts).
    pub fn key_for(&self, standby: NodeId, setting: Setting) -> String {
        self.settings.key_for(standby, setting)
    }

    /// The same run without the standbys that are on other links, and with the primary as the upstream.
    pub fn alone(&self, standby: NodeId) -> Self {
        Self::new(self.settings.alone(standby))
    }

    /// Its standbys may differ from one another, in their settings or in their part in commits.
    pub fn is_cluster(&self) -> bool {
        let has_rule = self.settings.synchronous_standby_names != SynchronousStandbyNames::Auto;
        !self.settings.named.is_empty() || (has_rule && self.topology.standby_count() > 1)
    }

    pub fn name(&self, node: NodeId) -> String {
        if node == NodeId::PRIMARY {
            return super::PRIMARY_NAME.to_owned();
        }
        self.settings
            .standby_names()
            .swap_remove(node.standby_index())
    }

    /// Says which standby a failure is of, where they differ.
    pub fn at_standby(&self, standby: NodeId) -> impl Fn(Failure) -> Failure + use<> {
        let name = self.is_cluster().then(|| self.name(standby));
        move |failure| name.iter().fold(failure, Failure::within)
    }

    /// `synchronous_standby_names`, if it was given and is not empty.
    pub fn standby_list(&self) -> Option<&StandbyList> {
        match &self.settings.synchronous_standby_names {
            SynchronousStandbyNames::List(list) => Some(list),
            SynchronousStandbyNames::Auto | SynchronousStandbyNames::None => None,
        }
    }

    /// The standbys that `synchronous_standby_names` names in vain, since they do not stream from the primary.
    pub fn cascading_candidates(&self) -> Vec<String> {
        self.standby_list()
            .map_or_else(Vec::new, |list| self.settings.cascading_candidates(list))
    }

    /// The standbys that must be streaming before a cluster's load starts, so that none begins behind. One whose
    /// link goes down while it connects is not waited for.
    pub fn awaited_standbys(&self) -> Vec<NodeId> {
        const CONNECTING_ROUND_TRIPS: u32 = 6;
        let connects = |&standby: &NodeId| {
            let link = self.topology.link_to(standby);
            link.outage.iter().all(|outage| {
                outage.start > Duration::from_secs(1) + link.rtt * CONNECTING_ROUND_TRIPS
            })
        };
        self.topology
            .standbys()
            .filter(|_| self.is_cluster())
            .filter(connects)
            .collect()
    }

    pub fn has_synchronous_commits(&self) -> bool {
        self.live_load().is_some_and(|load| {
            load.commits.clients > 0 && load.commits.level != SynchronousCommit::Local
        })
    }

    /// The events that interrupt the WAL on its way to `standby`, or that may stall the commits that write it.
    pub fn setbacks_felt_by(&self, standby: NodeId) -> Vec<Outage> {
        let rule = self
            .wal()
            .filter(|_| self.has_synchronous_commits())
            .map(|wal| &wal.synchronous);
        let listed = rule
            .into_iter()
            .flat_map(|rule| rule.priorities.keys().copied());
        self.story
            .setbacks(self.topology.path(standby).chain(listed))
    }

    /// The duration, or the time to the end of the last event. The warm-up and the recovery come on top.
    pub fn planned_length(&self) -> Option<Duration> {
        let whole = self.measuring.duration()?.max(self.story.last_event_ends());
        Some(self.story.primary_lost.unwrap_or(whole))
    }

    /// The time of day, to the minute, after `elapsed`. None unless some event was given by the clock.
    pub fn clock_after(&self, elapsed: Duration) -> Option<TimeOfDay> {
        let time = self.settings.clock_start()?.since(TimeOfDay::MIDNIGHT) + elapsed;
        let minutes = Duration::from_mins(time.as_secs() / 60);
        Some(TimeOfDay::after_midnight(minutes))
    }

    pub fn seed(&self) -> u64 {
        self.settings.seed
    }

    pub fn with_seed(&self, seed: u64) -> Self {
        Self::new(Settings {
            seed,
            ..self.settings.clone()
        })
    }

    /// The same run, in which the base backup takes `length`. Where nothing else has a time, the load is moved so that
    /// the copy meets its busiest part.
    pub fn with_copy(&self, length: Duration) -> Self {
        let (mut spec, played) = (self.clone(), self.settings.as_played());
        let Workload::Wal(
            WalStream {
                load,
                pg_wal: Some(config),
                ..
            },
            _,
        ) = &mut spec.workload
        else {
            return spec;
        };
        // The standby first streams for a moment, which makes its slot and starts the load. A lost packet delays that.
        let link = self.topology.link_to(NodeId::FIRST_STANDBY);
        let wait = if link.loss.fraction() > 0.0 {
            10_000
        } else {
            500
        };
        let start = Duration::from_millis(wait) + link.rtt * 6;
        let copy = Outage { start, length };
        for standby in config.standbys.values_mut() {
            standby.copy = Some(copy);
        }
        if played.archive_outage.is_empty() {
            load.wal_rate = played.wal_rate.busiest_in(start, length);
        }
        spec.story = Story::with_copy(&played, &self.topology, Some(copy));
        spec
    }

    fn new(settings: Settings) -> Self {
        let played = settings.as_played();
        let topology = played.topology();
        let story = Story::of(&played, &topology);
        let extent = match (settings.measured_time(&story), settings.volume) {
            (_, Some(volume)) => Extent::Volume(volume),
            (Some(duration), None) => Extent::Duration(duration),
            (None, None) => Extent::WholeDirectory,
        };
        Self {
            link: settings.link,
            workload: workload(&played, &topology),
            topology,
            story,
            measuring: Measuring {
                extent,
                warmup: settings.warmup.given(),
                pin: settings.pin,
                skip_ahead: settings.skip_ahead,
                is_rough: false,
                detail: Detail::None,
            },
            settings,
        }
    }

    /// Its figures are computed, not measured.
    pub fn is_modelled(&self) -> bool {
        self.link == LinkKind::Model
    }

    pub fn wal(&self) -> Option<&WalStream> {
        match &self.workload {
            Workload::Wal(stream, _) => Some(stream),
            Workload::Rows(..) | Workload::RoundTrips { .. } => None,
        }
    }

    /// The load, unless the run has a backlog or streams no WAL.
    pub fn live_load(&self) -> Option<&Load> {
        self.wal()
            .map(|wal| &wal.load)
            .filter(|load| !load.is_backlog())
    }

    /// Its clients change rows, so their WAL thins out as more and more pages have had their image.
    pub fn writes_page_images(&self) -> bool {
        self.live_load()
            .is_some_and(|load| load.script != Script::Messages)
    }

    pub fn base_backup(&self) -> Option<Size> {
        self.wal()?.base_backup
    }

    pub fn pg_wal(&self) -> Option<&pg_wal::Config> {
        self.wal()?.pg_wal.as_ref()
    }

    /// None where messages travel as they are.
    pub fn compression(&self) -> Option<Compression> {
        Some(self.settings.compression).filter(|&it| it != Compression::None)
    }

    pub fn data_size(&self) -> Option<Size> {
        self.settings.data_size
    }

    pub fn socket_nodes(&self) -> Option<&SocketNodes> {
        match &self.workload {
            Workload::Wal(_, WalNodes::Sockets(nodes))
            | Workload::Rows(_, RowNodes::Sockets(nodes)) => Some(nodes),
            _ => None,
        }
    }

    pub fn postgres_nodes(&self) -> Option<&PostgresNodes> {
        match &self.workload {
            Workload::Wal(_, WalNodes::Postgres(nodes))
            | Workload::Rows(_, RowNodes::Postgres(nodes)) => Some(nodes),
            _ => None,
        }
    }

    /// The load, where real servers run it with pgbench.
    pub fn pgbench_load(&self) -> Option<&Load> {
        let load = &self.postgres_nodes().and(self.wal())?.load;
        (load.script != Script::Messages).then_some(load)
    }

    /// Real servers first write a workload's WAL, and the run times the standby's catching up.
    pub fn catches_up(&self) -> bool {
        self.pgbench_load().is_some_and(Load::is_backlog)
    }

    pub fn is_logical(&self) -> bool {
        self.postgres_nodes()
            .is_some_and(|nodes| nodes.replication == Replication::Logical)
    }

    /// None where real servers write their own WAL.
    pub fn source(&self) -> Option<&SourceSpec> {
        match &self.workload {
            Workload::Wal(_, WalNodes::Model(model)) => Some(&model.source),
            _ => self.socket_nodes().map(|nodes| &nodes.source),
        }
    }

    /// Where the received WAL is stored.
    pub fn directory(&self) -> Option<&Path> {
        self.socket_nodes()?.directory.as_deref()
    }

    /// The most that the TCP buffers let a standby's connection have in flight.
    pub fn window(&self, standby: NodeId) -> Size {
        window(&self.topology, standby)
    }

    /// No connection can beat its share of the bandwidth, nor its window each round trip.
    pub fn best_rate(&self, standby: NodeId) -> Option<Rate> {
        best_rate(&self.topology, standby)
    }
}

fn workload(settings: &Settings, topology: &Topology) -> Workload {
    if let Some(connections) = settings.connections {
        return Workload::RoundTrips {
            connections,
            wait: settings.wait,
        };
    }
    let sockets = || SocketNodes {
        source: settings.source(),
        server: settings.server(),
        tls: settings.tls,
        directory: settings.directory.clone(),
    };
    let postgres = settings.postgres.clone().map(|bin| PostgresNodes {
        bin,
        conf: settings.postgres_conf.clone(),
        init_sql: settings.init_sql.clone(),
        data_read_latency: settings.data_read_latency,
        replication: settings.replication,
        tls: settings.tls,
    });
    if let Some(sizes) = settings.rows.clone() {
        let nodes = postgres.map_or_else(
            || RowNodes::Sockets(Box::new(sockets())),
            RowNodes::Postgres,
        );
        return Workload::Rows(sizes, nodes);
    }
    let stream = WalStream {
        load: settings.load(),
        targets: settings.targets(),
        base_backup: settings.base_backup,
        sender: settings.sender(),
        segment_size: settings.wal_segment_size,
        standbys: topology
            .standbys()
            .map(|standby| (standby, settings.of_standby(standby).standby()))
            .collect(),
        synchronous: settings.sync_rule(topology),
        pg_wal: settings.pg_wal(topology),
        plans: topology
            .standbys()
            .map(|standby| (standby, settings.of_standby(standby).plan()))
            .collect(),
        failover: settings.failover.map(|time| FailoverSpec {
            at: time.elapsed(),
            to: settings.standby_to_promote(),
        }),
    };
    let nodes = match postgres {
        Some(nodes) => WalNodes::Postgres(nodes),
        None if settings.link == LinkKind::Model => WalNodes::Model(ModelSpec {
            source: settings.source(),
            compressed_share: settings.compressed_share.given(),
            compression_rate: settings.compression_rate.given(),
        }),
        None => WalNodes::Sockets(Box::new(sockets())),
    };
    Workload::Wal(stream, nodes)
}

fn window(topology: &Topology, standby: NodeId) -> Size {
    let sender = topology.sender_tcp(standby);
    let receiver = topology.tcp(standby);
    sender
        .sndbuf
        .ceiling(sender.tcp_wmem)
        .min(receiver.rcvbuf.ceiling(receiver.tcp_rmem))
}

pub(super) fn best_rate(topology: &Topology, standby: NodeId) -> Option<Rate> {
    let link = topology.link_to(standby);
    let sharers = u64::from(topology.standbys_on(topology.uplink(standby).link));
    let share = |rate: Rate| Rate::from_bits_per_second(rate.bits_per_second() / sharers);
    let by_window = (!link.rtt.is_zero()).then(|| Rate::of(window(topology, standby), link.rtt));
    let line = topology.line_to(standby);
    link.payload_rate()
        .map(share)
        .into_iter()
        .chain(by_window)
        .chain(line.and_then(|line| line.payload_rate()))
        .min()
}

#[cfg(test)]
impl RunSpec {
    /// From `name=value` words, unchecked, and on the model link unless they name another.
    pub fn of_words(words: &str) -> Self {
        let pairs = ["link=model"].into_iter().chain(words.split_whitespace());
        let pairs = pairs.map(|word| word.split_once('=').unwrap());
        Self::from_texts(
            &pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
        .unwrap()
    }
}
