//! What the proxy has seen, and what a trial has told it to do.

use std::collections::{HashMap, HashSet};

use super::marker::Marker;
use crate::protocol::wire::backend::ServerError;
use crate::replication::judge::ClientRecord;
use crate::testkit::check::client_process::Freezer;
use crate::values::failure::Failure;
use crate::wal::lsn::Lsn;

/// Where the stream is to stop until it is released or cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// Before the message that has this row.
    Before(Marker),
    /// In the middle of that message.
    Inside(Marker),
    /// After the commit that starts at this position. Some plugins put a whole transaction into one message,
    /// with the position of its first change, so at the latest before this row of the next.
    AfterCommit(Lsn, Marker),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// The server lets go of the slot before the client notices.
    BothSides,
    /// The server notices nothing, for as long as [`Traffic::keeps_orphan`] is set.
    ClientSide,
}

/// How things stood when the client asked for a stream.
#[derive(Debug, Clone, Copy)]
pub struct Resumption {
    pub asked: Lsn,
    pub confirmed: Lsn,
    pub sent: Lsn,
}

#[derive(Default)]
pub struct Traffic {
    /// Its `sent` is the furthest position that any message has carried.
    pub client: ClientRecord,
    /// The markers in all that the client was sent, on any connection.
    pub sent: HashSet<Marker>,
    /// The position of the message in which each marker was last streamed.
    pub positions: HashMap<Marker, Lsn>,
    /// The messages that told it of a rollback.
    pub rollbacks: Vec<Vec<u8>>,
    pub resumptions: Vec<Resumption>,
    /// How many connections have reached the server, and how many of those are still open.
    pub connections: u64,
    pub open_connections: u64,
    /// How often the server has refused `START_REPLICATION`.
    pub refusals: u64,
    /// Whether the server itself has asked for a reply in this stream, as it does when it shuts down.
    pub has_server_asked: bool,
    /// The last error since a stream began.
    pub error: Option<ServerError>,
    /// Why the trial cannot go on.
    pub failure: Option<Failure>,

    pub hold: Option<Hold>,
    /// Whether the stream has got to the hold.
    pub is_held: bool,
    /// The stream takes this away once it has been cut.
    pub cut: Option<Cut>,
    pub keeps_orphan: bool,
    pub wants_keepalive: bool,
    /// New connections are refused, as by a server that is starting.
    pub is_closed: bool,
    /// Freezes the client the moment that it confirms this position, and is then taken away.
    pub tripwire: Option<(Lsn, Freezer)>,
}

impl Traffic {
    pub fn release(&mut self) {
        (self.hold, self.is_held) = (None, false);
    }

    /// How things stand now.
    pub fn resumption(&self, asked: Lsn) -> Resumption {
        Resumption {
            asked,
            confirmed: self.client.acknowledged.flush,
            sent: self.client.sent,
        }
    }
}
