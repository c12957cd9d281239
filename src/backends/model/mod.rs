//! The model link: the sender's and the receiver's loops in virtual time, over a model of Linux's TCP.
//!
//! Each loop is a task. Tasks take no time; only the link, TCP's timers and the loops'
//! own sleeps move the clock. Messages travel as descriptions beside a count of their bytes.

mod agenda;
mod chance;
mod compression;
mod connection;
mod context;
mod leap;
mod message_queue;
mod network;
mod primary_end;
mod simulation;
mod sockets;
mod standby_end;

pub use chance::Chance;
pub use compression::{Compressed, CompressionTable};
pub use simulation::{Pair, Simulation};

use crate::values::units::Size;

/// What a standby asks before it streams, and the answers: start-up, the two steps of SCRAM, `IDENTIFY_SYSTEM`
/// and `START_REPLICATION`. Each fits in a segment, so only their number matters.
const OPENING_EXCHANGES: usize = 5;
const OPENING_MESSAGE: Size = Size(64);
