use crate::values::failure::Failure;
use crate::wal::lsn::{Lsn, Timeline};

/// The first place where WAL is not what PostgreSQL writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("invalid WAL at {at}: {violation}")]
pub struct InvalidWal {
    /// The start of the invalid page or record.
    pub at: Lsn,
    pub violation: Violation,
}

/// The rule that was broken. Each message starts with the name that the manual gives the rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("start position: neither a page nor a record can begin here")]
    Start,
    #[error("page header: it is all zeros")]
    BlankPage,
    #[error(
        "page magic: {0:04X} is not that of PostgreSQL 9.5 or later in this machine's byte order"
    )]
    Magic(u16),
    #[error("page magic: this page has {found:04X}, but the one before it has {expected:04X}")]
    MagicChanged { found: u16, expected: u16 },
    #[error("page address: the page says that it is {0}")]
    Address(Lsn),
    #[error("page flags: {flags:#06x} is impossible here, with {remaining} bytes of a record left")]
    Flags { flags: u16, remaining: u32 },
    #[error("page timeline: this page has {found}, but the WAL before it had reached {reached}")]
    OldTimeline { found: Timeline, reached: Timeline },
    #[error("page timeline: this page has {found}, but this WAL goes only up to {newest}")]
    NewTimeline { found: Timeline, newest: Timeline },
    #[error("system identifier: {found} is another cluster's, not {expected}")]
    SystemId { found: u64, expected: u64 },
    #[error("segment size: {0} bytes does not fit this WAL")]
    SegmentSize(u32),
    #[error("page size: {0} bytes, but only 8192 is supported")]
    PageSize(u32),
    #[error("record continuation: the page carries on {found} bytes of a record, not {expected}")]
    Continuation { found: u32, expected: u32 },
    #[error("record length: {0} bytes is impossible")]
    Length(u32),
    #[error("record chain: the record points back to {found}, not to {expected}")]
    Chain { found: Lsn, expected: Lsn },
    #[error("record CRC: the header has {stored:08X}, but the bytes give {computed:08X}")]
    Crc { stored: u32, computed: u32 },
    #[error("padding: it is not all zeros")]
    Padding,
    #[error("segment switch: the rest of the segment is not all zeros")]
    SwitchTail,
}

impl Violation {
    pub fn at(self, at: Lsn) -> InvalidWal {
        InvalidWal {
            at,
            violation: self,
        }
    }
}

impl From<InvalidWal> for Failure {
    fn from(fault: InvalidWal) -> Self {
        Self::invariant(fault)
    }
}
