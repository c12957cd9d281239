//! A sender for one client under test, on a free port and a thread of its own.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::backends::transport::server::{
    ConnectionHandle, InjectedFault, ListenAddress, Listener, ManualControl, Server,
};
use crate::backends::transport::{Source, on_own_runtime};
use crate::network::tcp_settings::TcpSettings;
use crate::replication::judge::{Audience, ClientRecord, Judge};
use crate::replication::sender::{self, Boundary, ChunkRule, ChunkSize, Keepalive};
use crate::replication::streaming::{Latch, Shared};
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::Lsn;

/// How often a waiting test looks at the client's record.
pub const POLL: Duration = Duration::from_millis(5);
/// PostgreSQL's default.
pub const WAL_SENDER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct ServerPlan {
    pub source: Source,
    /// How much of the WAL may be sent at first.
    pub flushed: Lsn,
    pub chunk_size: ChunkSize,
    pub wal_sender_timeout: Duration,
    pub faults: Vec<InjectedFault>,
}

/// Dropping it closes its connections and ends its threads.
pub struct BackgroundServer {
    server: Arc<Server>,
    address: SocketAddr,
    client: Shared<ClientRecord>,
    control: Shared<ManualControl>,
    connections: Shared<Vec<ConnectionHandle>>,
    stop: Latch,
    thread: Option<JoinHandle<()>>,
    failure: Shared<Option<Failure>>,
}

impl BackgroundServer {
    pub fn start(plan: ServerPlan) -> io::Result<Self> {
        let any_port = ListenAddress::Tcp((Ipv4Addr::LOCALHOST, 0).into());
        let listener = Listener::bind(&any_port, &TcpSettings::PLAIN).map_err(io::Error::other)?;
        let &ListenAddress::Tcp(address) = listener.address() else {
            unreachable!("it was bound to a TCP address");
        };
        let judge = Judge::new(Audience::OneClient {
            start: plan.source.start(),
        });
        let client = judge.clients()[0].clone();
        let control = Shared::new(ManualControl::flushed_to(plan.flushed));
        let config = sender::Config {
            rule: ChunkRule {
                size: plan.chunk_size,
                boundary: Boundary::Page,
            },
            read_latency: Duration::ZERO,
            timeout: plan.wal_sender_timeout,
        };
        let mut server = Server::new(plan.source, config, None);
        server.faults = Shared::new(plan.faults);
        server.judge = Some(Shared::new(judge));
        server.control = Some(control.clone());
        let mut background = Self {
            server: Arc::new(server),
            address,
            client,
            control,
            connections: Shared::default(),
            stop: Latch::default(),
            thread: None,
            failure: Shared::default(),
        };
        background.thread = Some(background.spawn(listener)?);
        Ok(background)
    }

    fn spawn(&self, listener: Listener) -> io::Result<JoinHandle<()>> {
        let connections = self.connections.clone();
        let register = move |_: &socket2::Socket, latch: Latch| {
            let mut connections = connections.lock();
            connections.retain(|handle| !handle.latch.is_abandoned());
            let handle = ConnectionHandle {
                latch,
                ..ConnectionHandle::default()
            };
            connections.push(handle.clone());
            Ok(handle)
        };
        let (server, stop) = (Arc::clone(&self.server), self.stop.clone());
        let failure = self.failure.clone();
        let (started, has_started) = std::sync::mpsc::channel();
        let serve = move || {
            let served = on_own_runtime(async {
                let _ = started.send(());
                listener
                    .serve(server, Instant::now(), &stop, register)
                    .await
            });
            *failure.lock() = served.err();
        };
        let builder = std::thread::Builder::new().name("listener".to_owned());
        let thread = builder.spawn(serve)?;
        let _ = has_started.recv();
        self.check().map_err(io::Error::other)?;
        Ok(thread)
    }

    /// Fails if the server has stopped listening, for which its client must not be blamed.
    pub fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What the client has done so far.
    pub fn client(&self) -> ClientRecord {
        self.client.lock().clone()
    }

    pub fn allow_fresh_start(&self) {
        self.client.lock().allow_fresh_start();
    }

    /// Waits until the client's connections have been read to their ends, or for `limit`.
    pub fn wait_for_last_replies(&self, limit: Duration) {
        let started = Instant::now();
        while self.server.has_clients() && started.elapsed() < limit {
            std::thread::sleep(POLL);
        }
    }

    /// Whether the server is generating a message, so that the client may be waiting for it.
    pub fn is_reading_wal(&self) -> bool {
        let connections = self.connections.lock();
        connections
            .iter()
            .any(|handle| handle.stats.lock().reading.is_running())
    }

    pub fn has_a_fault_fired(&self) -> bool {
        !self.server.fired_faults.lock().is_empty()
    }

    pub fn was_asked_for_a_database(&self) -> bool {
        self.server.was_asked_for_a_database.load(Ordering::Relaxed)
    }

    /// Like [`Self::flush_to`] the end of a timeline, but no stream is told that it ends there.
    pub fn flush_to_unannounced_switch(&self, switch: Lsn) {
        *self.control.lock() = ManualControl {
            hides_switch: true,
            ..ManualControl::flushed_to(switch)
        };
    }

    /// Lets the WAL up to `position` be sent. A keepalive that has not gone yet is dropped.
    pub fn flush_to(&self, position: Lsn) {
        *self.control.lock() = ManualControl::flushed_to(position);
    }

    /// The keepalive goes out after all the flushed WAL.
    pub fn send_keepalive(&self, keepalive: Keepalive) {
        self.control.lock().keepalive = Some(keepalive);
    }

    pub fn promote(&self) {
        self.server.source.lock().promote();
    }

    /// Ends each stream as a primary does when it shuts down. New connections are still taken.
    pub fn end_streams(&self) {
        for handle in self.connections.lock().iter() {
            handle.latch.stop();
        }
    }
}

impl Drop for BackgroundServer {
    fn drop(&mut self) {
        self.stop.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
