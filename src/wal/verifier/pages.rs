//! The rules that a page header must keep, whatever record it interrupts.

use crate::values::units::Size;
use crate::wal::Violation;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::page::{PAGE, PageHeader, header_size};

/// What is known of the WAL beforehand. A field that is `None` is taken from the first pages.
#[derive(Debug, Clone, Copy, Default)]
pub struct Expected {
    pub system_id: Option<u64>,
    pub segment_size: Option<SegmentSize>,
    /// The newest timeline allowed.
    pub timeline: Option<Timeline>,
}

#[derive(Debug, Clone)]
pub struct PageRules {
    pub expected: Expected,
    pub magic: Option<u16>,
    timeline: Timeline,
}

impl PageRules {
    pub fn new(expected: Expected) -> Self {
        Self {
            expected,
            magic: None,
            timeline: Timeline::FIRST,
        }
    }

    pub fn require_timeline(&mut self, oldest: Timeline) {
        self.timeline = self.timeline.max(oldest);
    }

    pub fn check(&mut self, header: &PageHeader, at: Lsn) -> Result<(), Violation> {
        if !header.has_usable_magic() {
            return Err(Violation::Magic(header.magic));
        }
        if let Some(expected) = self.magic.filter(|&magic| magic != header.magic) {
            return Err(Violation::MagicChanged {
                found: header.magic,
                expected,
            });
        }
        if header.address != at {
            return Err(Violation::Address(header.address));
        }
        let misfit = self
            .expected
            .segment_size
            .is_some_and(|size| header_size(at, size) != header.size());
        if misfit || !header.has_valid_flags() {
            return Err(Violation::Flags {
                flags: header.flags,
                remaining: header.remaining,
            });
        }
        let (found, reached) = (header.timeline, self.timeline);
        if found < reached {
            return Err(Violation::OldTimeline { found, reached });
        }
        if let Some(newest) = self.expected.timeline.filter(|&newest| found > newest) {
            return Err(Violation::NewTimeline { found, newest });
        }
        if header.padding != 0 {
            return Err(Violation::Padding);
        }
        (self.magic, self.timeline) = (Some(header.magic), header.timeline);
        if header.is_long() {
            self.check_long(header)
        } else {
            Ok(())
        }
    }

    fn check_long(&mut self, header: &PageHeader) -> Result<(), Violation> {
        if header.page_size as usize != PAGE {
            return Err(Violation::PageSize(header.page_size));
        }
        let size = SegmentSize::new(Size(header.segment_size.into()))
            .filter(|&size| header.address.segment_offset(size) == Size::ZERO)
            .filter(|&size| {
                self.expected
                    .segment_size
                    .is_none_or(|expected| expected == size)
            });
        self.expected.segment_size = Some(size.ok_or(Violation::SegmentSize(header.segment_size))?);
        let expected = *self.expected.system_id.get_or_insert(header.system_id);
        if header.system_id != expected {
            return Err(Violation::SystemId {
                found: header.system_id,
                expected,
            });
        }
        Ok(())
    }
}
