//! The sender's side of a connection: logging in, commands, and the stream.

mod commands;
mod control;
mod dispatch;
mod downstream;
mod extended;
mod faults;
mod identify;
mod listener;
mod login;
mod parameters;
mod probe;
mod rows;
mod slots;
mod sql;
mod throttle;

use std::net::IpAddr;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

pub use control::ManualControl;
use dispatch::SessionState;
pub use faults::{FaultKind, InjectedFault};
pub use listener::{ListenAddress, Listener, serve_connection};
pub use probe::Probes;
pub use rows::RowSupply;
use slots::Slots;

use super::channel::Channel;
use super::{Meter, Socket, Source, Wait};
use crate::network::topology::NodeId;
use crate::protocol::security::scram::Credentials;
use crate::protocol::security::server_tls::ServerTls;
use crate::protocol::wire::Start;
use crate::protocol::wire::backend::{self, ServerError, code};
use crate::protocol::wire::{Compression, Frame, LARGEST_CLIENT_MESSAGE, Violation};
use crate::replication::judge::{ClientRecord, Judge, StreamJudge, StreamRequest};
use crate::replication::primary::Primary;
use crate::replication::sender::{self, Sender};
use crate::replication::streaming::{Break, Cascade, Clock, Journal, Latch, Shared};
use crate::sys::SocketWatch;
use crate::values::failure::Failure;
use crate::values::units::Rate;

/// PostgreSQL's `authentication_timeout`.
const LOGIN_TIME: Duration = Duration::from_secs(60);
/// How long a peer has to take the last bytes and hang up.
const LINGER: Duration = Duration::from_secs(2);

/// What all of a sender's connections share.
pub struct Server {
    pub source: Shared<Source>,
    pub config: Shared<sender::Config>,
    pub primary: Option<Shared<Primary>>,
    /// If this is set, the server answers COPY with these rows, and serves no WAL.
    pub rows: Option<RowSupply>,
    pub wait: Wait,
    /// The compression for a walsim receiver that leaves the choice to the sender.
    pub compression: Compression,
    /// Without credentials, every client is trusted.
    pub credentials: Option<Credentials>,
    /// If this is set, a connection without TLS is refused.
    pub tls: Option<ServerTls>,
    pub max_connections: u32,
    pub send_rate: Option<Rate>,
    /// The faults that no stream has taken up yet. Each fires once.
    pub faults: Shared<Vec<InjectedFault>>,
    pub fired_faults: Shared<Vec<InjectedFault>>,
    /// The lab's own runs have no judge, so that they pay nothing for one.
    pub judge: Option<Shared<Judge>>,
    pub control: Option<Shared<ManualControl>>,
    /// Whether a client has connected as a logical reader does, with `replication=database`.
    pub was_asked_for_a_database: AtomicBool,
    /// Only a stand-alone sender serves `walsim probe`.
    pub probes: Option<Probes>,
    /// A client can receive WAL and connect again before its last stream has told the judge of that WAL. So a
    /// judged stream holds this shared from each send until it has told, and a new stream waits for it.
    sending: RwLock<()>,
    slots: Shared<Slots>,
    /// The latches of the clients that have logged in.
    admitted: Shared<Vec<Latch>>,
    /// How many clients have logged in so far.
    logins: AtomicU32,
    /// The `application_name` of the last standby that closed its connection while it waited for WAL.
    standby_that_gave_up: Shared<Option<String>>,
}

/// Lets another thread watch one connection and stop it.
#[derive(Clone, Default)]
pub struct ConnectionHandle {
    pub latch: Latch,
    pub stats: Shared<sender::Stats>,
    pub journal: Journal,
    pub meter: Meter,
    /// The node that is connected. None for a client of a stand-alone sender.
    pub standby: Option<NodeId>,
    /// Set if that node streams from another standby.
    pub cascade: Option<Cascade>,
    /// The client's address. A Unix socket has none.
    pub peer: Option<IpAddr>,
    /// For sampling the stream to a probe.
    pub socket: Option<SocketWatch>,
}

impl Server {
    pub fn new(source: Source, config: sender::Config, primary: Option<Shared<Primary>>) -> Self {
        Self {
            source: Shared::new(source),
            config: Shared::new(config),
            primary,
            rows: None,
            wait: Wait::Epoll,
            compression: Compression::None,
            credentials: None,
            tls: None,
            max_connections: u32::MAX,
            send_rate: None,
            faults: Shared::default(),
            fired_faults: Shared::default(),
            sending: RwLock::default(),
            judge: None,
            control: None,
            was_asked_for_a_database: AtomicBool::new(false),
            probes: None,
            slots: Shared::default(),
            admitted: Shared::default(),
            logins: AtomicU32::new(0),
            standby_that_gave_up: Shared::default(),
        }
    }

    /// Serves one client until it leaves, fails, or the handle's latch says stop.
    pub async fn serve(
        &self,
        socket: impl Socket,
        handle: &ConnectionHandle,
        clock: &impl Clock,
    ) -> Result<(), Break> {
        let mut channel = Channel::new(socket, LARGEST_CLIENT_MESSAGE);
        channel.count_on(handle.meter.clone());
        let mut session = Session {
            server: self,
            handle,
            clock,
            channel,
            judged_client: None,
            state: SessionState::default(),
        };
        let outcome = session.run().await;
        session.remember_waiting_standby();
        self.slots.lock().disconnect(&handle.latch);
        self.admitted.lock().retain(|latch| *latch != handle.latch);
        if let Err(SessionError::Refused(error)) = &outcome {
            error.encode("FATAL", &mut session.channel.outbox);
        }
        let may_flush = !matches!(outcome, Err(SessionError::Broken(_)));
        let farewell = async {
            if may_flush {
                let _ = session.channel.flush().await;
            }
            session.channel.hang_up().await;
            if let Some(client) = &session.judged_client {
                client.lock().has_left_cleanly = !session.channel.was_reset();
            }
        };
        tokio::select! {
            biased;
            () = clock.sleep(LINGER) => {}
            () = farewell => {}
        }
        outcome.map_err(|end| match end {
            SessionError::Refused(error) => Break::Fatal(Failure::failed(error)),
            SessionError::Broken(reason) => reason,
        })
    }

    /// Whether any client is logged in. One that has left counts until all that it sent has been read.
    pub fn has_clients(&self) -> bool {
        !self.admitted.lock().is_empty()
    }

    fn is_admitted(&self, latch: &Latch) -> bool {
        self.admitted.lock().contains(latch)
    }
}

/// Why a session ended early.
enum SessionError {
    /// The client is sent this error before the connection closes.
    Refused(ServerError),
    /// The connection is gone, so nothing more can be sent.
    Broken(Break),
}

impl From<ServerError> for SessionError {
    fn from(error: ServerError) -> Self {
        Self::Refused(error)
    }
}

impl From<Violation> for SessionError {
    fn from(violation: Violation) -> Self {
        Self::Refused(ServerError::new(code::PROTOCOL_VIOLATION, violation))
    }
}

impl From<Break> for SessionError {
    fn from(reason: Break) -> Self {
        match reason {
            Break::Fatal(failure) => Self::Refused(ServerError::new(code::INTERNAL, failure)),
            lost => Self::Broken(lost),
        }
    }
}

struct Session<'a, S, C> {
    server: &'a Server,
    handle: &'a ConnectionHandle,
    clock: &'a C,
    channel: Channel<S>,
    /// The judge's record of the client, once it has asked to stream.
    judged_client: Option<Shared<ClientRecord>>,
    state: SessionState,
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    async fn run(&mut self) -> Result<(), SessionError> {
        let (handle, clock) = (self.handle, self.clock);
        self.sender().check_server_is_up(clock.now())?;
        tokio::select! {
            biased;
            () = handle.latch.stopped() => return Ok(()),
            () = clock.sleep(LOGIN_TIME) => {
                return Err(Break::Lost("start-up took too long".to_owned()).into());
            }
            login = self.log_in() => login?,
        }
        self.prepare_for_probe();
        backend::ready_for_query(&mut self.channel.outbox);
        self.serve_commands().await
    }

    /// Waits for the client's next message. Returns `None` once the sender is stopping.
    async fn next_frame(&mut self) -> Result<Option<Frame>, Break> {
        tokio::select! {
            biased;
            () = self.handle.latch.stopped() => Ok(None),
            frame = self.channel.receive() => frame.map(Some),
        }
    }

    /// Shows the judge, if there is one, where the client asks to stream from.
    fn judge_stream(&mut self, request: &Start, source: &mut Source) -> Option<StreamJudge> {
        let judge = self.server.judge.as_ref()?;
        let application = self.show("application_name").unwrap_or_default();
        let mut client = match application.as_str() {
            "" => "a client".to_owned(),
            name => format!("{:?}", format!("{name:.63}")),
        };
        if let Some(address) = self.handle.peer {
            client += &format!(" at {address}");
        }
        if let Some(slot) = &request.slot {
            client += &format!(" with slot {slot}");
        }
        let request = StreamRequest {
            client,
            has_slot: request.slot.is_some(),
            start: request.position,
            timeline: request.timeline,
            segment_size: source.identity().segment_size,
        };
        let _no_stream_sends = self.server.sending.write();
        let stream = judge.lock().start_stream(request, source);
        self.judged_client = Some(stream.client().clone());
        Some(stream)
    }

    fn sender(&self) -> Sender {
        Sender {
            journal: self.handle.journal.clone(),
            config: self.server.config.clone(),
            asked: self.state.parameters.asked(),
            primary: self.server.primary.clone(),
            standby: self.handle.standby,
            cascade: self.handle.cascade.clone(),
            latch: self.handle.latch.clone(),
            stats: self.handle.stats.clone(),
        }
    }
}
