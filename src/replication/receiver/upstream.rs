//! What a receiver needs of the backend that runs it.

use crate::protocol::wire::stream::{Message, Positions};
use crate::replication::streaming::{Break, Leapt};
use crate::values::failure::Result;
use crate::wal::CutPoint;
use crate::wal::lsn::{Lsn, SegmentSize, Span};

/// The socket that WAL comes from, and the sink that it goes to.
pub trait Upstream {
    /// Connects and starts streaming. `resume` is the flush position or lies before it, and is `None` until a
    /// stream has begun. The stream may start earlier, if the server's timeline has branched off.
    async fn connect(&mut self, resume: Option<Lsn>) -> Result<Connected, Break>;
    fn disconnect(&mut self);
    /// After [`Message::Done`], starts streaming the next timeline, and says from where.
    async fn next_timeline(&mut self) -> Result<Lsn, Break>;
    /// Reads until the socket is empty or the buffer is full.
    fn read_available(&mut self) -> Result<(), Break>;
    /// The next whole message of those that have been read.
    fn next_message(&mut self) -> Result<Option<Message>, Break>;
    fn send_status(&mut self, positions: Positions, wants_reply: bool) -> Result<(), Break>;
    /// Waits until the socket is readable.
    async fn ready(&mut self);
    fn leapt(&self) -> Leapt {
        Leapt::default()
    }

    /// Checks the payload of the last message, which holds `span`.
    fn verify(&mut self, span: Span) -> Result<Verified>;
    /// Writes a part of the last message that lies within one segment.
    fn write(&mut self, part: Span) -> Result<()>;
    /// Does the real part of an fsync, if there is one.
    fn sync(&mut self) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Connected {
    pub start: Lsn,
    pub segment_size: SegmentSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verified {
    /// Where the payload ends.
    pub place: CutPoint,
    /// Of all the WAL so far, if it was looked at.
    pub coverage: Option<crate::wal::Coverage>,
}
