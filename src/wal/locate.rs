//! Finds the record at a position in WAL that can be read at will, from lengths and page headers alone.

use super::page::{Geometry, PAGE, Page, PageHeader, header_size};
use super::record::{self, HEADER, RecordHeader};
use super::{InvalidWal, Violation, field};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, SegmentSize, Span};

/// The span of the record that holds the byte `at`, in WAL that begins with the page `first`.
pub fn locate_record<E: From<InvalidWal>>(
    at: Lsn,
    first: Lsn,
    segment: SegmentSize,
    read: impl FnMut(Lsn, &mut Page) -> Result<(), E>,
) -> Result<Span, E> {
    let mut walker = RecordWalker {
        segment,
        read,
        address: Lsn::MAX,
        page: [0; PAGE],
    };
    let mut span = match walker.record_start_before(at, first)? {
        Some(start) => Span { start, end: start },
        None => Span {
            start: first,
            end: walker.end_of_contrecord(first)?,
        },
    };
    while span.end <= at {
        span = Span {
            start: span.end,
            end: walker.end_of_record(span.end)?,
        };
    }
    Ok(span)
}

struct RecordWalker<R> {
    segment: SegmentSize,
    read: R,
    address: Lsn,
    page: Page,
}

impl<E: From<InvalidWal>, R: FnMut(Lsn, &mut Page) -> Result<(), E>> RecordWalker<R> {
    fn load(&mut self, address: Lsn) -> Result<PageHeader, E> {
        if self.address != address {
            (self.read)(address, &mut self.page)?;
            self.address = address;
        }
        Ok(PageHeader::of(&self.page))
    }

    fn word(&mut self, at: Lsn) -> Result<[u8; 8], E> {
        self.load(at.page_start())?;
        Ok(field(&self.page, at.page_offset().as_usize()))
    }

    /// Where the first span to begin on this page begins, or `None` if an earlier record covers it all.
    fn first_span_on(&mut self, page: Lsn) -> Result<Option<Lsn>, E> {
        let remaining = self.load(page)?.remaining;
        let taken = header_size(page, self.segment) as u64 + record::padded(remaining);
        Ok(if remaining == 0 {
            Some(page)
        } else {
            (taken < PAGE_SIZE.0).then(|| page + Size(taken))
        })
    }

    fn record_start_before(&mut self, at: Lsn, first: Lsn) -> Result<Option<Lsn>, E> {
        let geometry = Geometry(self.segment);
        for page in (first.0 / PAGE_SIZE.0..=at.0 / PAGE_SIZE.0).rev() {
            // Zeros belong to a switch record further back.
            if let Some(start) = self.first_span_on(Lsn(page * PAGE_SIZE.0))?
                && start <= at
                && self.word(geometry.start(geometry.offset(start)))? != [0; 8]
            {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// The end of the record that began before `first`. If zeros follow, it was a switch record.
    fn end_of_contrecord(&mut self, first: Lsn) -> Result<Lsn, E> {
        let end = self.end_of_continuation(first)?;
        Ok(if self.word(end)? == [0; 8] {
            end.segment_end(self.segment)
        } else {
            end
        })
    }

    /// Follows page headers, not the record's length, because the record may have been abandoned.
    fn end_of_continuation(&mut self, mut page: Lsn) -> Result<Lsn, E> {
        loop {
            if let Some(end) = self.first_span_on(page)? {
                return Ok(end);
            }
            let taken =
                header_size(page, self.segment) as u64 + record::padded(self.load(page)?.remaining);
            page += PAGE_SIZE;
            if taken == PAGE_SIZE.0 {
                return Ok(page);
            }
        }
    }

    fn end_of_record(&mut self, span_start: Lsn) -> Result<Lsn, E> {
        let geometry = Geometry(self.segment);
        let offset = geometry.offset(span_start);
        let address = geometry.start(offset);
        let mut header = RecordHeader([0; HEADER]);
        header.0[..8].copy_from_slice(&self.word(address)?);
        if (header.length() as usize) < HEADER {
            return Err(Violation::Length(header.length()).at(address).into());
        }
        let (whole, next_page) = (
            offset + record::padded(header.length()),
            address.page_start() + PAGE_SIZE,
        );
        let end = if geometry.end(whole) <= next_page {
            geometry.end(whole)
        } else {
            self.end_of_continuation(next_page)?
        };
        if header.length() as usize == HEADER && end == geometry.end(whole) {
            header.0[16..].copy_from_slice(&self.word(geometry.start(offset + 16))?);
        }
        Ok(if header.is_switch() {
            geometry.end(geometry.segment_boundary(whole))
        } else {
            end
        })
    }
}
