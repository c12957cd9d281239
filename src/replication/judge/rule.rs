//! The rules that a client can break.

use std::fmt;

use crate::values::glossary::explained;
use crate::wal::lsn::Lsn;

explained! {
    /// A way for a replication client to go wrong. It is displayed as the name that `walsim` prints,
    /// such as `ack-beyond-sent`.
    #[non_exhaustive]
    pub enum Rule {
        /// The client reported a position that it had not been sent. A logical reader breaks this rule
        /// only if the server then skips a transaction. Report a message's position as it is, with nothing
        /// added.
        AckBeyondSent = "ack-beyond-sent",
        /// Within one physical stream, the client reported a lower position than before.
        AckBackwards = "ack-backwards",
        /// The client reported more physical WAL flushed than written.
        FlushAheadOfWrite = "flush-ahead-of-write",
        /// The client asked to stream from beyond what it had been sent, and so skipped some.
        ResumeTooLate = "resume-too-late",
        /// The client asked again for a segment that it had reported flushed, which a primary may have
        /// removed.
        ResumeTooEarly = "resume-too-early",
        /// The client did not answer a keepalive that asked for a reply. A primary ends such a stream
        /// after `wal_sender_timeout`.
        KeepaliveUnanswered = "keepalive-unanswered",
        /// The client sent a malformed or unexpected message while streaming.
        ProtocolViolation = "protocol-violation",
        /// The client never reported the last position that it was sent as flushed, or as written if it
        /// reports no flushes. A primary waits for that before it shuts down. For a logical reader it is a
        /// keepalive's position.
        ShutdownBlocked = "shutdown-blocked",
        /// WAL that the client reported flushed is not in its directory.
        FlushedNotStored = "flushed-not-stored",
        /// The client's directory lacks some of the WAL, or holds other bytes than were sent.
        StoredWrongly = "stored-wrongly",
        /// The client went on to the end after a flipped bit or a missing page.
        DamageUnnoticed = "damage-unnoticed",
        /// The client exited too early, or with a failure that the primary gave it no reason for.
        UnexpectedExit = "unexpected-exit",
        /// The client never streamed, or stopped getting further. If it only waits long before it
        /// reconnects or writes, raise `--timeout`.
        NoProgress = "no-progress",
        /// What the client reported flushed was still only in the kernel's memory, so a power cut would
        /// have lost it. Call fsync before reporting.
        FlushedNotSynced = "flushed-not-synced",
        /// The client got stuck on a timeline that does not have the WAL that it wants. Resume on the
        /// timeline of the newest stored segment, not on that of `IDENTIFY_SYSTEM`, and expect
        /// `START_REPLICATION` to name the next one without ever streaming.
        WrongTimeline = "wrong-timeline",
        /// A logical reader confirmed a transaction, but lacks one of its rows. The server will not send
        /// that row again. Empty any buffer, also that of standard output, before confirming.
        ChangeLost = "change-lost",
        /// A logical reader that asked for streamed or prepared transactions kept a row that was rolled
        /// back, with no word of the rollback beside it.
        AbortedChangeKept = "aborted-change-kept",
        /// A logical reader wrote one table's rows to one file in another order than they were committed.
        OutOfOrder = "out-of-order",
        /// A logical reader left its slot behind, so the server's WAL would pile up. While it has nothing
        /// unsaved, it must confirm the position of each keepalive.
        SlotNotAdvanced = "slot-not-advanced",
    }
}

/// One occasion on which a client broke a rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{rule} at {position}: {detail}")]
pub struct Breach {
    pub rule: Rule,
    pub position: Lsn,
    /// What the client did, as a sentence without its capital and full stop.
    pub detail: String,
}

impl Breach {
    pub fn new(rule: Rule, position: Lsn, detail: impl fmt::Display) -> Self {
        Self {
            rule,
            position,
            detail: detail.to_string(),
        }
    }
}
