//! The state of the TCP connection between one standby and its upstream node.

use std::ops::{Index, IndexMut};

use super::message_queue::MessageQueue;
use crate::network::shaper::Outages;
use crate::network::tcp::{Config, Handshake, Socket};
use crate::network::tcp_settings::Role;
use crate::network::topology::LinkId;
use crate::protocol::wire::stream::{Message, Reply};
use crate::replication::streaming::Break;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// Counts a standby's attempts to connect, so that the packets of an old connection can be told apart.
pub type Generation = u32;

#[derive(Debug, Default)]
pub enum SocketState {
    #[default]
    Closed,
    Opening {
        /// When the last SYN or SYN-ACK was sent.
        since: Moment,
        /// None at the end that answers.
        handshake: Option<Handshake>,
    },
    Open(Box<Socket>),
}

/// One host's end of a connection.
#[derive(Debug)]
pub struct Endpoint {
    /// What each new socket starts from.
    pub config: Config,
    pub generation: Generation,
    pub state: SocketState,
    /// The socket has been used since it last transmitted, so it may have something to send.
    pub needs_transmit: bool,
}

impl Endpoint {
    fn new(config: Config) -> Self {
        Self {
            config,
            generation: 0,
            state: SocketState::Closed,
            needs_transmit: false,
        }
    }

    pub fn socket(&self) -> Option<&Socket> {
        match &self.state {
            SocketState::Open(socket) => Some(socket),
            _ => None,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, SocketState::Opening { .. })
    }

    /// Fails if the socket of that generation has been closed.
    pub fn socket_mut(&mut self, generation: Generation) -> Result<&mut Socket, Break> {
        self.needs_transmit = true;
        match &mut self.state {
            SocketState::Open(socket) if self.generation == generation => Ok(socket),
            _ => Err(Break::Lost("the connection was closed".to_owned())),
        }
    }

    pub fn next_timer(&self) -> Moment {
        match self.state {
            SocketState::Open(ref socket) => socket.next_timer(),
            SocketState::Opening {
                handshake: Some(handshake),
                ..
            } => handshake.next_timer(),
            _ => Moment::NEVER,
        }
    }
}

/// A standby keeps the same one when it connects again; only the generation changes.
#[derive(Debug)]
pub struct Connection {
    pub link: LinkId,
    pub sender: Endpoint,
    pub receiver: Endpoint,
    pub messages: MessageQueue<Message>,
    pub replies: MessageQueue<Reply>,
    pub requested_start: Lsn,
    /// The model drops a connection when the next begins. A real one lasts until its next retransmission is
    /// answered with a reset.
    pub old_sender_is_reset_at: Moment,
    /// What the standby has read, over all generations.
    pub received: Size,
    /// When nothing listens at the sender's host, in the time of the run.
    pub refused: Outages,
}

impl Connection {
    pub fn new(link: LinkId, sender: Config, receiver: Config) -> Self {
        Self {
            link,
            sender: Endpoint::new(sender),
            receiver: Endpoint::new(receiver),
            messages: MessageQueue::default(),
            replies: MessageQueue::default(),
            requested_start: Lsn::default(),
            old_sender_is_reset_at: Moment::START,
            received: Size::ZERO,
            refused: Outages::NONE,
        }
    }
}

impl Index<Role> for Connection {
    type Output = Endpoint;

    fn index(&self, role: Role) -> &Endpoint {
        match role {
            Role::Sender => &self.sender,
            Role::Receiver => &self.receiver,
        }
    }
}

impl IndexMut<Role> for Connection {
    fn index_mut(&mut self, role: Role) -> &mut Endpoint {
        match role {
            Role::Sender => &mut self.sender,
            Role::Receiver => &mut self.receiver,
        }
    }
}
