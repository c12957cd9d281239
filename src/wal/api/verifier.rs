use std::ops::Range;

use super::Lsn;
use crate::wal::{CutPoint, Expected, InvalidWal, SegmentSize, Violation, verifier};

/// Checks real or generated WAL as it streams past, in constant memory.
///
/// It checks each page header, and each record's length, back pointer, CRC and padding. The verdict does
/// not depend on how the bytes are cut into calls. A record whose start or end has not been fed cannot be
/// checked, so a stream that is cut short is no error. Compare [`verified`](Self::verified) with the range
/// that you care about.
#[derive(Debug, Clone)]
pub struct Verifier {
    inner: verifier::Verifier,
    error: Option<VerifyError>,
}

impl Verifier {
    /// Starts at `start`, which must be a page boundary or the end of a record.
    pub fn new(start: Lsn, segment_size: SegmentSize) -> Self {
        let expected = Expected {
            segment_size: Some(segment_size),
            ..Expected::default()
        };
        Self {
            inner: verifier::Verifier::new(start.inner(), expected),
            error: None,
        }
    }

    /// Takes the next bytes, of any length.
    ///
    /// # Errors
    ///
    /// The first place where the WAL is invalid. Every later call returns the same error.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), VerifyError> {
        if self.error.is_none() {
            self.error = self.inner.feed(bytes).err().map(VerifyError);
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    /// The position of the next byte to feed.
    pub fn position(&self) -> Lsn {
        Lsn::of(self.inner.position())
    }

    /// From the start of the first whole record to the end of the last, or `None` before any is whole.
    pub fn verified(&self) -> Option<Range<Lsn>> {
        self.inner.verified().map(Lsn::range_of)
    }

    /// How many records have been verified from their first byte to their last.
    pub fn records(&self) -> u64 {
        self.inner.records()
    }

    pub(super) fn cut_point(&self) -> CutPoint {
        self.inner.cut_point()
    }
}

/// The first place where WAL is not what PostgreSQL writes. Its message also gives the values found there.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct VerifyError(InvalidWal);

impl VerifyError {
    /// The start of the invalid page or record.
    pub fn position(&self) -> Lsn {
        Lsn::of(self.0.at)
    }

    /// The rule that is broken there.
    pub fn rule(&self) -> Rule {
        match self.0.violation {
            Violation::Start => Rule::StartPosition,
            Violation::BlankPage
            | Violation::Magic(_)
            | Violation::MagicChanged { .. }
            | Violation::Flags { .. } => Rule::PageHeader,
            Violation::Address(_) => Rule::PageAddress,
            Violation::OldTimeline { .. } | Violation::NewTimeline { .. } => Rule::PageTimeline,
            Violation::SystemId { .. } | Violation::SegmentSize(_) | Violation::PageSize(_) => {
                Rule::SegmentHeader
            }
            Violation::Continuation { .. } => Rule::RecordContinuation,
            Violation::Length(_) => Rule::RecordLength,
            Violation::Chain { .. } => Rule::RecordChain,
            Violation::Crc { .. } => Rule::RecordCrc,
            Violation::Padding | Violation::SwitchTail => Rule::Padding,
        }
    }
}

/// A rule that valid WAL keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// The stream starts where a page or a record can start.
    StartPosition,
    /// A page's header is not blank, and has the magic number of the pages before it and possible flags.
    PageHeader,
    /// A page is where its header says that it is.
    PageAddress,
    /// A page's timeline is not older than that of the page before it.
    PageTimeline,
    /// Every segment has the same system identifier, segment size and page size.
    SegmentHeader,
    /// A page carries on exactly what the last left unfinished, or says that a crash abandoned it.
    RecordContinuation,
    /// A record's length is possible.
    RecordLength,
    /// A record points back to the one before it.
    RecordChain,
    /// A record's CRC-32C matches its bytes.
    RecordCrc,
    /// Padding, and the rest of a segment after a switch record, are zeros.
    Padding,
}
