//! Many connections that each make one small round trip after another.

use std::io::{PipeReader, PipeWriter};
use std::sync::Arc;
use std::time::Duration;

use hdrhistogram::Histogram;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::network::LabNetwork;
use super::threads::{Exits, Spawner};
use crate::backends::transport::round_trip::{QueryClient, answer_queries};
use crate::backends::transport::{Meter, Wait};
use crate::lab::run::experiment::Nodes;
use crate::lab::run::sample::{Facts, LatencySums, RoundTripFacts, Sample, Samples, StreamFacts};
use crate::network::tcp_settings::Role;
use crate::network::topology::NodeId;
use crate::replication::primary::latency_histogram;
use crate::replication::streaming::Shared;
use crate::results::CpuCost;
use crate::spec::RunSpec;
use crate::sys::{self, ThreadWatch};
use crate::values::failure::{Context, Result};
use crate::values::progress::Progress;
use crate::values::units::{Moment, Size};

const SERVER: NodeId = NodeId::PRIMARY;
const CLIENT: NodeId = NodeId::FIRST_STANDBY;

pub struct RoundTripNodes {
    connections: Connections,
    exits: Exits,
    progress: Progress,
    sums: LatencySums,
    /// Of the measured window, in microseconds.
    latencies: Histogram<u64>,
    used_before_window: ResourceUse,
    _postmaster_alive: PipeWriter,
}

/// What the threads share.
#[derive(Clone)]
struct Connections {
    count: u32,
    wait: Wait,
    spawner: Spawner,
    /// Each server waits on this pipe beside its socket, as a backend does to notice the postmaster's death.
    postmaster_alive: Arc<PipeReader>,
    clients: Shared<Vec<ClientThread>>,
    servers: Shared<Vec<ServerThread>>,
}

struct ClientThread {
    thread: Option<ThreadWatch>,
    /// Those that no sample has counted yet.
    trips: Shared<Vec<RoundTrip>>,
}

struct ServerThread {
    thread: Option<ThreadWatch>,
    meter: Meter,
}

#[derive(Clone, Copy)]
struct RoundTrip {
    ended: Moment,
    took: Duration,
    answer: Size,
}

/// Totals since the run began.
#[derive(Clone, Copy)]
struct ResourceUse {
    at: Moment,
    servers: Option<Duration>,
    clients: Option<Duration>,
    emulator: Option<Duration>,
    server_calls: u64,
}

impl RoundTripNodes {
    pub fn start(spec: &RunSpec, count: u32, wait: Wait) -> Result<Self> {
        let network = Arc::new(LabNetwork::open(spec)?);
        sys::allow_many_descriptors();
        let (reader, writer) = std::io::pipe().or_fail("cannot make a pipe")?;
        let (spawner, exits) = Spawner::start(network);
        let connections = Connections {
            count,
            wait,
            spawner,
            postmaster_alive: Arc::new(reader),
            clients: Shared::default(),
            servers: Shared::default(),
        };
        connections.open()?;
        sys::favour_wakeups();
        Ok(Self {
            used_before_window: connections.resource_use(),
            connections,
            exits,
            progress: Progress::default(),
            sums: LatencySums::default(),
            latencies: latency_histogram(),
            _postmaster_alive: writer,
        })
    }

    fn count(&mut self, trip: RoundTrip) {
        let progress = &mut self.progress;
        progress.messages += 1;
        progress.bytes += trip.answer;
        progress.largest_message = trip.answer;
        progress.deliver(progress.last.at.max(trip.ended));
        self.sums.add(trip.took);
        // It grows to fit any value.
        let _ = self.latencies.record(trip.took.as_micros() as u64);
    }
}

impl Nodes for RoundTripNodes {
    fn sample(&mut self, _: Moment) -> Result<Samples> {
        self.exits.wait_for_sample()?;
        let (clients, at) = (
            self.connections.clients.clone(),
            self.connections.spawner.now(),
        );
        let clients = clients.lock();
        for client in clients.iter() {
            let mut trips = client.trips.lock();
            let ended = trips.partition_point(|trip| trip.ended <= at);
            for trip in trips.drain(..ended) {
                if self.progress.started.is_some() {
                    self.count(trip);
                }
            }
        }
        // The run starts once every client is asking.
        if clients.len() == self.connections.count as usize {
            self.progress.start(at);
        }
        let sample = Sample {
            at,
            progress: self.progress,
            round_trips: Some(self.sums),
            ..Sample::default()
        };
        self.connections
            .spawner
            .network
            .add_counters([(CLIENT, sample)].into())
    }

    fn open_window(&mut self) -> Result<()> {
        self.used_before_window = self.connections.resource_use();
        self.latencies.reset();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Facts> {
        let (before, after) = (self.used_before_window, self.connections.resource_use());
        let seconds_of = |part: fn(&ResourceUse) -> Option<Duration>| {
            Some(part(&after)?.saturating_sub(part(&before)?).as_secs_f64())
        };
        let (servers, clients) = (
            seconds_of(|used| used.servers),
            seconds_of(|used| used.clients),
        );
        let (seconds, count) = (
            (after.at - before.at).as_secs_f64(),
            self.latencies.len() as f64,
        );
        let gib = count * self.progress.largest_message.as_mib() / 1024.0;
        let cpu = servers
            .zip(clients)
            .filter(|_| count > 0.0)
            .map(|(servers, clients)| CpuCost {
                sender: servers / seconds,
                receiver: clients / seconds,
                emulator: seconds_of(|used| used.emulator).map(|used| used / seconds),
                waiting_for_core: None,
                sender_seconds_per_gib: servers / gib,
                receiver_seconds_per_gib: clients / gib,
                peak_memory_bytes: sys::peak_memory().map(Size::bytes),
            });
        let spawner = &self.connections.spawner;
        Ok(Facts {
            streams: [(
                CLIENT,
                StreamFacts {
                    cpu,
                    ..spawner.network.facts(CLIENT)
                },
            )]
            .into(),
            verified: "every byte of every answer".to_owned(),
            round_trips: (count > 0.0).then(|| RoundTripFacts {
                latencies: self.latencies,
                server_calls_each: (after.server_calls - before.server_calls) as f64 / count,
                server_cpu_us_each: servers.map(|seconds| seconds * 1e6 / count),
            }),
            ..Facts::default()
        })
    }
}

impl Connections {
    fn open(&self) -> Result<()> {
        let (count, network) = (self.count, &self.spawner.network);
        if network.is_unix {
            return (0..count).try_for_each(|_| self.open_unix_pair());
        }
        let any_port = SockAddr::from(std::net::SocketAddr::new(
            network.lab.upstream_address(CLIENT),
            0,
        ));
        let listener = network
            .lab
            .at(SERVER, || self.socket(any_port.domain(), Role::Sender))?;
        let bound = listener
            .bind(&any_port)
            .and_then(|()| listener.listen(count as i32));
        let address = bound
            .and_then(|()| listener.local_addr())
            .or_fail("cannot listen")?;
        self.spawn(SERVER, move |own| {
            (0..count)
                .try_for_each(|_| own.serve(listener.accept().or_fail("cannot accept a client")?.0))
        })?;
        for address in std::iter::repeat_n(address, count as usize) {
            self.spawn(CLIENT, move |own| {
                let socket = own.socket(address.domain(), Role::Receiver)?;
                socket.connect(&address).or_fail("cannot connect")?;
                own.ask(socket)
            })?;
        }
        Ok(())
    }

    fn open_unix_pair(&self) -> Result<()> {
        let (near, far) =
            Socket::pair(Domain::UNIX, Type::STREAM, None).or_fail("cannot make a socket")?;
        self.serve(self.with_options(far, Role::Sender)?)?;
        self.spawn(CLIENT, move |own| {
            own.ask(own.with_options(near, Role::Receiver)?)
        })
    }

    fn socket(&self, domain: Domain, role: Role) -> Result<Socket> {
        self.with_options(
            Socket::new(domain, Type::STREAM, None).or_fail("cannot make a socket")?,
            role,
        )
    }

    fn with_options(&self, socket: Socket, role: Role) -> Result<Socket> {
        let node = if role == Role::Sender { SERVER } else { CLIENT };
        let tcp = self.spawner.network.topology.tcp(node);
        tcp.apply(SockRef::from(&socket), role)?;
        Ok(socket)
    }

    fn spawn(
        &self,
        node: NodeId,
        job: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let own = self.clone();
        self.spawner.spawn(node, move || job(&own))
    }

    fn serve(&self, socket: Socket) -> Result<()> {
        self.spawn(SERVER, move |own| {
            let meter = Meter::default();
            own.servers.lock().push(ServerThread {
                thread: ThreadWatch::current(),
                meter: meter.clone(),
            });
            answer_queries(&socket, own.wait, &own.postmaster_alive, &meter)
        })
    }

    fn ask(&self, socket: Socket) -> Result<()> {
        let (mut client, trips) = (QueryClient::new(socket), Shared::default());
        // The first answer shows that the server's thread is up.
        client.ask()?;
        self.clients.lock().push(ClientThread {
            thread: ThreadWatch::current(),
            trips: trips.clone(),
        });
        loop {
            let started = self.spawner.now();
            let answer = client.ask()?;
            let ended = self.spawner.now();
            trips.lock().push(RoundTrip {
                ended,
                took: ended - started,
                answer,
            });
        }
    }

    fn resource_use(&self) -> ResourceUse {
        let running = |thread: &Option<ThreadWatch>| Some(thread.as_ref()?.read()?.running);
        let servers = self.servers.lock();
        ResourceUse {
            at: self.spawner.now(),
            servers: servers.iter().map(|server| running(&server.thread)).sum(),
            clients: self
                .clients
                .lock()
                .iter()
                .map(|client| running(&client.thread))
                .sum(),
            emulator: self.spawner.network.lab.emulator_cpu(),
            server_calls: servers.iter().map(|server| server.meter.read().calls).sum(),
        }
    }
}
