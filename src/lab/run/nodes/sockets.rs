//! walsim's sender and receivers on kernel sockets. Each has a thread, as it has a process in PostgreSQL.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::{Domain, SockRef, Socket, Type};

use super::io_cost::io_cost;
use super::network::LabNetwork;
use super::threads::{Endpoint, Exits, Spawner};
use super::{ROWS_VERIFIED, join_cluster, live_load, recovery, with_retention};
use crate::backends::transport::client::{
    Client, Dial, KernelDial, Request, RowReader, RowStats, Storage,
};
use crate::backends::transport::server::{
    ConnectionHandle, ListenAddress, Listener, Server, serve_connection,
};
use crate::backends::transport::{KernelSocket, Meter, RealClock, on_own_runtime};
use crate::lab::run::close_up::watch_socket;
use crate::lab::run::experiment::Nodes;
use crate::lab::run::forecast::fsync_directory;
use crate::lab::run::sample::{Facts, Sample, Samples, SenderTimes, StreamFacts};
use crate::lab::run::source::{open_source, server_for};
use crate::network::PerNode;
use crate::network::shaper::Direction;
use crate::network::tcp_settings::Role;
use crate::network::topology::NodeId;
use crate::protocol::conninfo::{ConnInfo, Secret, SocketOptions, SslMode, Target};
use crate::protocol::security::scram::{Credentials, random_password};
use crate::protocol::security::server_tls;
use crate::replication::receiver::{self, Fsync, Receiver};
use crate::replication::sender;
use crate::replication::streaming::{Break, Cascade, Journal, Latch, Shared};
use crate::results::Warning;
use crate::spec::{RunSpec, SocketNodes};
use crate::sys;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Moment, OrAuto};
use crate::wal::Coverage;

pub struct ThreadNodes<'a> {
    spec: &'a RunSpec,
    spawner: Spawner,
    exits: Exits,
    server: Arc<Server>,
    standbys: PerNode<Standby>,
    last_sample: Moment,
    source_warnings: Vec<Warning>,
}

struct Standby {
    stop: Latch,
    stats: ReceiverStats,
    connector: Connector,
}

enum ReceiverStats {
    Wal(Shared<receiver::Stats>),
    Rows(Shared<RowStats>),
}

/// Connects one standby to the server, and watches both ends of its latest connection.
#[derive(Clone)]
struct Connector {
    standby: NodeId,
    spawner: Spawner,
    server: Arc<Server>,
    password: Option<Secret>,
    sending: Meter,
    receiving: Meter,
    connection: Shared<Connection>,
    journal: Journal,
    /// Those of all the standbys that others stream from.
    cascades: PerNode<Cascade>,
}

#[derive(Default)]
struct Connection {
    sender: Option<Endpoint>,
    sender_stats: Option<Shared<sender::Stats>>,
    receiver: Option<Endpoint>,
}

impl<'a> ThreadNodes<'a> {
    pub fn start(spec: &'a RunSpec, nodes: &SocketNodes) -> Result<Self> {
        let network = Arc::new(LabNetwork::open(spec)?);
        let mut source = open_source(&nodes.source_to_serve())?;
        source.freeze();
        let source_warnings = source.warnings().into_iter().map(Warning::Wal).collect();
        // Any user of this machine can reach a port on loopback.
        let password = source
            .has_real_wal()
            .then(|| Secret::new(random_password()));
        let mut server = server_for(&nodes.server, source);
        server.credentials = password.as_ref().map(|it| Credentials::new(it.expose()));
        if nodes.tls {
            server.tls = Some(server_tls::server_config(None)?.0);
        }
        let (server, (spawner, exits)) = (Arc::new(server), Spawner::start(network));
        let cascades = join_cluster(spec, server.primary.as_ref());
        let mut standbys = PerNode::default();
        for standby in spec.topology.standbys() {
            let connector = Connector {
                standby,
                spawner: spawner.clone(),
                server: Arc::clone(&server),
                password: password.clone(),
                sending: Meter::default(),
                receiving: Meter::default(),
                connection: Shared::default(),
                journal: Journal::default(),
                cascades: cascades.clone(),
            };
            standbys.insert(standby, Standby::start(spec, nodes, connector)?);
        }
        Ok(Self {
            spec,
            spawner,
            exits,
            server,
            standbys,
            last_sample: Moment::START,
            source_warnings,
        })
    }

    fn sample_standby(&self, id: NodeId, standby: &Standby) -> Result<Sample> {
        let mut connection = standby.connector.connection.lock();
        let of_receiver = standby.stats.sample(&self.spawner);
        let at = of_receiver.at;
        let times = |end: &Option<Endpoint>| end.as_ref()?.times();
        connection.receiver.as_mut().and_then(Endpoint::look);
        Ok(Sample {
            is_complete: self.exits.has_ended(id),
            wire_bytes: Some(standby.connector.receiving.read().received),
            sender: connection
                .sender_stats
                .as_ref()
                .map(|stats| SenderTimes::of(&stats.lock(), at)),
            tcp: connection.sender.as_mut().and_then(Endpoint::look),
            load: live_load(self.server.primary.as_ref(), id, at)?,
            cpu: self
                .spawner
                .network
                .cpu(times(&connection.sender), times(&connection.receiver)),
            ..of_receiver
        })
    }

    /// In a cluster, this speaks of the standby that could verify least.
    fn verified(&self) -> String {
        if self.spec.wal().is_none() {
            return ROWS_VERIFIED.to_owned();
        }
        let coverages = self.standbys.values().filter_map(|it| match &it.stats {
            ReceiverStats::Wal(stats) => stats.lock().coverage,
            ReceiverStats::Rows(_) => None,
        });
        let coverage = coverages
            .max_by_key(Coverage::unverified)
            .unwrap_or_default();
        format!("positions, message sizes and ends; {coverage}")
    }

    fn facts(&self, id: NodeId, standby: &Standby) -> StreamFacts {
        let Connector {
            sending,
            receiving,
            connection,
            ..
        } = &standby.connector;
        let (connection, bytes) = (
            connection.lock(),
            standby.stats.sample(&self.spawner).progress.bytes,
        );
        StreamFacts {
            send_buffer: connection.sender.as_ref().and_then(|end| end.buffer),
            receive_buffer: connection.receiver.as_ref().and_then(|end| end.buffer),
            io: io_cost(bytes, Some(sending.read()), receiving.read()),
            ..self.spawner.network.facts(id)
        }
    }
}

impl Nodes for ThreadNodes<'_> {
    fn sample(&mut self, _: Moment) -> Result<Samples> {
        self.exits.wait_for_sample()?;
        let standbys = self.standbys.iter();
        let samples = standbys.map(|(&id, standby)| Ok((id, self.sample_standby(id, standby)?)));
        let samples = with_retention(
            samples.collect::<Result<_>>()?,
            self.server.primary.as_ref(),
        );
        self.last_sample = self.spawner.now();
        self.spawner.network.add_counters(samples)
    }

    fn open_window(&mut self) -> Result<()> {
        if let Some(primary) = &self.server.primary {
            primary.lock().end_warmup();
        }
        Ok(())
    }

    fn open_journal(&mut self, standby: NodeId) -> Result<Journal> {
        let connector = &self.standbys[&standby].connector;
        let (journal, connection) = (connector.journal.clone(), connector.connection.clone());
        journal.open(self.spawner.now());
        let look = move || connection.lock().sender.as_mut()?.look();
        watch_socket(&journal, self.spawner.epoch, look)?;
        Ok(journal)
    }

    fn finish(mut self: Box<Self>) -> Result<Facts> {
        // What is stored must be whole, and a failure to store it must be heard of.
        if self.spec.directory().is_some() {
            for (&id, standby) in self.standbys.iter() {
                standby.stop.stop();
                self.exits.wait_for(id)?;
            }
        }
        let primary = self.server.primary.as_ref();
        Ok(Facts {
            streams: self
                .standbys
                .iter()
                .map(|(&id, standby)| (id, self.facts(id, standby)))
                .collect(),
            commit_log: primary.map(|primary| primary.lock().take_commit_log(self.last_sample)),
            verified: self.verified(),
            peak_memory: sys::peak_memory(),
            warnings: self.source_warnings.clone(),
            ..Facts::default()
        })
    }
}

impl ReceiverStats {
    /// The time is read after the counts, so that none of them lies in its future.
    fn sample(&self, spawner: &Spawner) -> Sample {
        match self {
            Self::Wal(stats) => Sample::of_wal_receiver(&stats.lock(), spawner.now()),
            Self::Rows(stats) => Sample::of_row_reader(&stats.lock(), spawner.now()),
        }
    }
}

impl Standby {
    fn start(spec: &RunSpec, nodes: &SocketNodes, connector: Connector) -> Result<Self> {
        if connector.spawner.network.is_unix {
            let target = Target::Unix("the lab's socket".into());
            return Self::receive(spec, nodes, connector.clone(), target, connector);
        }
        let (address, watcher) = (connector.listen()?, connector.clone());
        let dial = KernelDial {
            tcp: *spec.topology.tcp(connector.standby),
            watch: move |socket: &Socket| watcher.watch_receiver(socket),
        };
        Self::receive(spec, nodes, connector, address.into(), dial)
    }

    fn receive(
        spec: &RunSpec,
        nodes: &SocketNodes,
        connector: Connector,
        target: Target,
        mut dial: impl Dial + Send + 'static,
    ) -> Result<Self> {
        let mut conninfo = ConnInfo::direct(target);
        if let Some(password) = &connector.password {
            conninfo = conninfo.with_password(password.clone());
        }
        if nodes.tls {
            conninfo.ssl_mode = SslMode::Require;
        }
        let (id, spawner, stop) = (connector.standby, &connector.spawner, Latch::default());
        let (epoch, latch, meter) = (spawner.epoch, stop.clone(), connector.receiving.clone());
        let stats = match (spec.wal(), &nodes.server.rows) {
            (Some(wal), _) => {
                let (source, stats) = (connector.server.source.lock().clone(), Shared::default());
                let storage = Storage {
                    scratch: Some(fsync_directory()),
                    directory: nodes.directory.clone(),
                    really_syncs: wal.standbys[&id].fsync == Fsync::Real,
                };
                let compression = OrAuto::Given(nodes.server.compression);
                let request = Request {
                    conninfo,
                    slot: None,
                    start: Some(source.start()),
                    storage,
                    compression,
                };
                let receiver = Receiver {
                    config: wal.receiver(id, source.end()),
                    latch,
                    stats: stats.clone(),
                    journal: connector.journal.clone(),
                    cascade: connector.cascades.get(&id).cloned(),
                    recovery: recovery(connector.server.primary.as_ref(), id),
                    stalls: wal.plans[&id].stalls.clone(),
                };
                let at_standby = spec.at_standby(id);
                spawner.spawn(id, move || {
                    let mut client = Client::new(request, dial);
                    client.meter = meter;
                    on_own_runtime(async {
                        receiver.follow(&mut client, &RealClock::new(epoch)?).await
                    })
                    .map_err(at_standby)
                })?;
                ReceiverStats::Wal(stats)
            }
            (None, Some(rows)) => {
                let (sizes, volume, stats) = (rows.sizes.clone(), rows.volume, Shared::default());
                let reader = RowReader {
                    conninfo,
                    sizes,
                    volume,
                    repeats: false,
                    latch,
                    stats: stats.clone(),
                    meter,
                };
                spawner.spawn(id, move || {
                    on_own_runtime(async { reader.read(&mut dial, &RealClock::new(epoch)?).await })
                })?;
                ReceiverStats::Rows(stats)
            }
            (None, None) => return Err(Failure::failed("the server has neither WAL nor rows")),
        };
        Ok(Self {
            stop,
            stats,
            connector,
        })
    }
}

impl Connector {
    fn upstream(&self) -> NodeId {
        self.spawner.network.topology.uplink(self.standby).upstream
    }

    /// Each standby has a port of its own, which tells whose a new connection is.
    fn listen(&self) -> Result<SocketAddr> {
        let LabNetwork { lab, topology, .. } = &*self.spawner.network;
        let any_port = (lab.upstream_address(self.standby), 0);
        let bind = || {
            Listener::bind(
                &ListenAddress::Tcp(any_port.into()),
                topology.sender_tcp(self.standby),
            )
        };
        let listener = lab.at_source(self.standby, Direction::Forward, bind)?;
        let &ListenAddress::Tcp(address) = listener.address() else {
            return Err(Failure::failed("the lab has no port"));
        };
        let (server, epoch, watcher) = (Arc::clone(&self.server), self.spawner.epoch, self.clone());
        let watch = move |socket: &Socket, latch| watcher.watch_sender(socket, latch);
        // A socket stays on the host where it was made, so every sender's thread can run with the primary's.
        self.spawner.spawn(NodeId::PRIMARY, move || {
            on_own_runtime(listener.serve(server, epoch, &Latch::default(), watch))
        })?;
        Ok(address)
    }

    fn watch_sender(&self, socket: &Socket, latch: Latch) -> Result<ConnectionHandle> {
        let handle = ConnectionHandle {
            latch,
            meter: self.sending.clone(),
            journal: self.journal.clone(),
            standby: Some(self.standby),
            cascade: self.cascades.get(&self.upstream()).cloned(),
            ..ConnectionHandle::default()
        };
        let mut connection = self.connection.lock();
        connection.sender = Some(Endpoint::watch(socket, Role::Sender)?);
        connection.sender_stats = Some(handle.stats.clone());
        Ok(handle)
    }

    fn watch_receiver(&self, socket: &Socket) -> Result<()> {
        self.connection.lock().receiver = Some(Endpoint::watch(socket, Role::Receiver)?);
        Ok(())
    }
}

/// Connects through a socket pair, which has no name that another user could find or a crash leave behind.
impl Dial for Connector {
    type Socket = KernelSocket;

    async fn dial(&mut self, _: &Target, _: &SocketOptions) -> Result<KernelSocket, Break> {
        let (near, far) =
            Socket::pair(Domain::UNIX, Type::STREAM, None).or_fail("cannot make a Unix socket")?;
        let topology = &self.spawner.network.topology;
        let (sender, receiver) = (
            topology.sender_tcp(self.standby),
            topology.tcp(self.standby),
        );
        sender.apply(SockRef::from(&far), Role::Sender)?;
        receiver.apply(SockRef::from(&near), Role::Receiver)?;
        self.watch_receiver(&near)?;
        let own = self.clone();
        self.spawner.spawn(NodeId::PRIMARY, move || {
            let handle = own.watch_sender(&far, Latch::default());
            serve_connection(&own.server, handle, far, None, own.spawner.epoch);
            Ok(())
        })?;
        Ok(KernelSocket::new(near)?)
    }
}
