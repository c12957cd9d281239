//! Checks WAL as it streams past, in constant memory.
//!
//! The input is handled one page at a time. The page's header is collected first, and is checked against
//! the record that it interrupts. Valid records that lie whole in the rest of the page take a fast path.
//! All others go through a state machine, which takes any number of bytes at a time and says what is wrong.

mod pages;
mod visitor;

pub use pages::Expected;
use pages::PageRules;
pub use visitor::RecordVisitor;

use super::page::{Geometry, LONG_HEADER, PAGE, PageHeader, SHORT_HEADER};
use super::record::{self, ALIGNMENT, HEADER, RecordHeader};
use super::{Abandoned, Coverage, InvalidWal, PgVersion, Violation, crc, is_zero};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize, Span, Timeline};

/// Where the bytes fed so far end, relative to records and pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CutPoint {
    RecordEnd,
    /// At a page boundary, in a record whose span has this size.
    PageInRecord {
        record: Size,
    },
    /// At a page boundary, in a record that began before the stream or whose size is not known yet.
    PageInUnknownRecord,
    /// Neither at a page boundary nor at the end of a record.
    InsideFragment,
}

/// What the next byte belongs to, apart from page headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// Before the header of the page that the stream begins with.
    FirstPageHeader,
    BetweenRecords,
    Header {
        have: usize,
    },
    Body {
        left: u32,
        crc: u32,
    },
    /// In the rest of a record that began before the stream.
    Contrecord {
        left: u32,
    },
    Padding,
    /// In the zeros after a switch record.
    SwitchTail,
}

#[derive(Debug, Clone)]
pub struct Verifier {
    start: Lsn,
    position: Lsn,
    state: Reading,
    pages: PageRules,
    page_header: [u8; LONG_HEADER],
    /// How many bytes of `page_header` have arrived, or `None` once the page's header is complete.
    page_header_bytes: Option<usize>,
    header: RecordHeader,
    /// The address of the record being read, unless it began before the stream.
    current: Option<Lsn>,
    /// The address that the next record must point back to.
    previous: Option<Lsn>,
    /// Where the span of the record being read starts.
    span_start: Lsn,
    last_record: Option<Span>,
    /// Where the span of the first record that was verified starts.
    first_verified: Option<Lsn>,
    /// Whether the stream may have begun in a switch record, so that zeros are no error.
    may_start_in_switch: bool,
    records: u64,
    verified_size: Size,
    abandoned: Option<Abandoned>,
}

impl Verifier {
    /// `start` is a page boundary or the end of a record.
    pub fn new(start: Lsn, expected: Expected) -> Self {
        Self {
            start,
            position: start,
            state: if start.is_page_start() {
                Reading::FirstPageHeader
            } else {
                Reading::BetweenRecords
            },
            pages: PageRules::new(expected),
            page_header: [0; LONG_HEADER],
            page_header_bytes: start.is_page_start().then_some(0),
            header: RecordHeader([0; HEADER]),
            current: None,
            previous: None,
            span_start: start,
            last_record: None,
            first_verified: None,
            may_start_in_switch: false,
            records: 0,
            verified_size: Size::ZERO,
            abandoned: None,
        }
    }

    /// Starts at the end of `record`, which the first record must point back to.
    pub fn after(record: Span, expected: Expected) -> Self {
        let mut verifier = Self::new(record.end, expected);
        let geometry = verifier.geometry();
        verifier.previous = Some(geometry.start(geometry.offset(record.start)));
        verifier.last_record = Some(record);
        verifier
    }

    /// Goes back to the end of the last whole record, to read on from there once more.
    pub fn rewound(&self) -> Option<Self> {
        Some(Self {
            pages: self.pages.clone(),
            ..Self::after(self.last_record?, self.pages.expected)
        })
    }

    /// The end of the bytes taken so far. After an error, it is the end of the bytes that revealed it.
    pub fn position(&self) -> Lsn {
        self.position
    }

    /// How many records have been verified from their first byte to their last.
    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn last_record(&self) -> Option<Span> {
        self.last_record
    }

    /// From the start of the first record that was verified to the end of the last.
    pub fn verified(&self) -> Option<Span> {
        Some(Span {
            start: self.first_verified?,
            end: self.last_record?.end,
        })
    }

    /// The total size of the spans of the records that were verified.
    pub fn verified_size(&self) -> Size {
        self.verified_size
    }

    /// What was verified of the bytes taken so far.
    pub fn coverage(&self) -> Coverage {
        let abandoned = self.abandoned.map_or(Size::ZERO, |it| it.size);
        Coverage {
            records: self.records,
            cut_off: self.position - self.start - self.verified_size - abandoned,
            abandoned: self.abandoned,
        }
    }

    /// The bytes taken since the last record ended.
    pub fn unfinished(&self) -> Span {
        Span {
            start: self.span_start,
            end: self.position,
        }
    }

    /// Refuses pages of a timeline before `oldest` from now on.
    pub fn require_timeline(&mut self, oldest: Timeline) {
        self.pages.require_timeline(oldest);
    }

    /// The pages' magic number, if no release has it.
    pub fn unknown_magic(&self) -> Option<u16> {
        self.pages
            .magic
            .filter(|&magic| PgVersion::from_magic(magic).is_none())
    }

    /// Lets the stream go on into a newer timeline.
    pub fn allow_timeline(&mut self, newest: Timeline) {
        self.pages.expected.timeline = Some(newest);
    }

    pub fn cut_point(&self) -> CutPoint {
        let at_page = self.position.is_page_start();
        match self.state {
            Reading::BetweenRecords if self.position == self.span_start => CutPoint::RecordEnd,
            _ if at_page => self
                .span_size()
                .map_or(CutPoint::PageInUnknownRecord, |record| {
                    CutPoint::PageInRecord { record }
                }),
            _ => CutPoint::InsideFragment,
        }
    }

    fn span_size(&self) -> Option<Size> {
        let geometry = self.geometry();
        let end = geometry.offset(self.current?) + record::padded(self.header.length());
        let end = match self.state {
            // The bytes that would tell a switch record are still to come.
            Reading::Header { .. } if self.header.length() as usize == HEADER => return None,
            Reading::SwitchTail => geometry.segment_boundary(end),
            _ => end,
        };
        Some(geometry.end(end) - self.span_start)
    }

    fn geometry(&self) -> Geometry {
        Geometry(
            self.pages
                .expected
                .segment_size
                .unwrap_or(SegmentSize::DEFAULT),
        )
    }

    /// Takes the next bytes. After a fault, feed no more.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), InvalidWal> {
        self.visit(bytes, &mut ())
    }

    /// Like [`Self::feed`], and shows each record to `visitor`.
    pub fn visit(
        &mut self,
        mut bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        if self.position + Size::of(bytes) == Lsn::MAX {
            return Err(Violation::Start.at(self.position));
        }
        while !bytes.is_empty() {
            let room = PAGE - self.position.page_offset().as_usize();
            let (in_page, before) = (&bytes[..bytes.len().min(room)], self.position);
            match self.page_header_bytes {
                Some(have) => self.take_page_header(have, in_page, visitor)?,
                None => self.take_content(in_page, visitor)?,
            }
            let taken = (self.position - before).as_usize();
            if taken == room {
                self.page_header_bytes = Some(0);
            }
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    fn advance(&mut self, count: usize) {
        self.position.0 += count as u64;
    }

    fn take_page_header(
        &mut self,
        have: usize,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        let wanted = if have < SHORT_HEADER {
            SHORT_HEADER
        } else {
            LONG_HEADER
        };
        let count = bytes.len().min(wanted - have);
        self.page_header[have..have + count].copy_from_slice(&bytes[..count]);
        self.advance(count);
        let header = PageHeader::decode(&self.page_header);
        if have + count < header.size() {
            self.page_header_bytes = Some(have + count);
            return Ok(());
        }
        self.page_header_bytes = None;
        let page = self.position.page_start();
        self.enter_page(&header, page, visitor)
            .map_err(|violation| violation.at(page))
    }

    fn enter_page(
        &mut self,
        header: &PageHeader,
        page: Lsn,
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), Violation> {
        if is_zero(&self.page_header[..SHORT_HEADER]) {
            let starts_in_tail = self.state == Reading::FirstPageHeader && self.previous.is_none();
            if self.is_segment_start(page) || !(starts_in_tail || self.state == Reading::SwitchTail)
            {
                return Err(Violation::BlankPage);
            }
            self.state = Reading::SwitchTail;
            return Ok(());
        }
        self.pages.check(header, page)?;
        if self.state == Reading::SwitchTail && header.is_long() {
            // The segment size was unknown until now.
            self.end_record(page, visitor);
        }
        let expected = match self.state {
            Reading::FirstPageHeader if self.previous.is_none() => {
                self.start_with(header);
                return Ok(());
            }
            Reading::Header { have } => self.header.length() - have as u32,
            Reading::Body { left, .. } | Reading::Contrecord { left } => left,
            _ => 0,
        };
        if expected > 0 && !header.continues() && header.abandons() {
            let record = self.current.take().map(|first| Abandoned {
                first,
                count: 1,
                size: page - self.span_start,
            });
            self.abandoned = Abandoned::join(self.abandoned, record);
            (self.state, self.span_start) = (Reading::BetweenRecords, page);
        } else if header.remaining != expected {
            return Err(Violation::Continuation {
                found: header.remaining,
                expected,
            });
        } else if self.state == Reading::FirstPageHeader {
            self.state = Reading::BetweenRecords;
        }
        Ok(())
    }

    fn start_with(&mut self, header: &PageHeader) {
        (self.state, self.may_start_in_switch) = match header.remaining {
            // Before version 11, the pages of a tail had headers.
            0 => (Reading::BetweenRecords, !header.is_long()),
            left => (Reading::Contrecord { left }, left == 8 || left == 16),
        };
    }

    fn is_segment_start(&self, at: Lsn) -> bool {
        self.pages
            .expected
            .segment_size
            .is_some_and(|size| at.segment_offset(size) == Size::ZERO)
    }

    /// Takes some of `bytes`, which lie in one page, or at least changes the state.
    fn take_content(
        &mut self,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        match self.state {
            Reading::FirstPageHeader | Reading::BetweenRecords => self.begin_record(bytes, visitor),
            Reading::Header { have } => self.take_header(have, bytes, visitor),
            Reading::Body { left, crc } => {
                let part = &bytes[..bytes.len().min(left as usize)];
                self.advance(part.len());
                visitor.body_part(part);
                self.continue_body(left - part.len() as u32, crc::append(crc, part), visitor)
            }
            Reading::Contrecord { left } => {
                let count = bytes.len().min(left as usize);
                self.advance(count);
                self.state = Reading::Contrecord {
                    left: left - count as u32,
                };
                if self.may_start_in_switch {
                    // A switch record is only a header, whose last word tells its kind.
                    self.header.0[HEADER - left as usize..][..count]
                        .copy_from_slice(&bytes[..count]);
                    self.may_start_in_switch = count < left as usize || self.header.is_switch();
                }
                if count == left as usize {
                    self.take_padding(&[], visitor)
                } else {
                    Ok(())
                }
            }
            Reading::Padding => self.take_padding(bytes, visitor),
            Reading::SwitchTail => self.take_tail(bytes, visitor),
        }
    }

    fn begin_record(
        &mut self,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        let in_page = self.position.page_offset().as_usize();
        if in_page < SHORT_HEADER || !in_page.is_multiple_of(ALIGNMENT) {
            return Err(Violation::Start.at(self.position));
        }
        if !self.take_whole_records(bytes, visitor).is_empty() {
            (self.state, self.current) = (Reading::Header { have: 0 }, Some(self.position));
            visitor.begin_parts();
        }
        Ok(())
    }

    /// The fast path: takes the valid records that lie whole in `bytes`, and returns the other bytes.
    fn take_whole_records<'a>(
        &mut self,
        mut bytes: &'a [u8],
        visitor: &mut impl RecordVisitor,
    ) -> &'a [u8] {
        let Some(mut previous) = self.previous else {
            return bytes;
        };
        let (mut at, mut count) = (self.position, 0);
        while let Some(&header) = bytes.first_chunk() {
            let header = RecordHeader(header);
            let (length, padded) = (
                header.length() as usize,
                record::padded(header.length()) as usize,
            );
            if length <= HEADER
                || padded > bytes.len()
                || header.previous() != previous
                || header.is_switch()
            {
                break;
            }
            let (whole, rest) = bytes.split_at(padded);
            let last_word = u64::from_le_bytes(super::field(whole, padded - ALIGNMENT));
            let padding = last_word & !(u64::MAX >> (8 * (padded - length)));
            if padding != 0 || !header.fits(&whole[HEADER..length]) {
                break;
            }
            let end = Lsn(at.0 + padded as u64);
            visitor.whole_record(Span { start: at, end }, &header, &whole[HEADER..length]);
            (previous, at, count, bytes) = (at, end, count + 1, rest);
        }
        if count > 0 {
            self.first_verified.get_or_insert(self.span_start);
            self.verified_size += at - self.span_start;
            let start = if count == 1 {
                self.span_start
            } else {
                previous
            };
            (self.previous, self.last_record) = (Some(previous), Some(Span { start, end: at }));
            (self.position, self.span_start) = (at, at);
            self.records += count;
        }
        bytes
    }

    fn take_header(
        &mut self,
        have: usize,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        // The first word is judged alone, since it is all that is sure to be on the record's first page.
        let wanted = if have < ALIGNMENT { ALIGNMENT } else { HEADER };
        let count = bytes.len().min(wanted - have);
        self.header.0[have..have + count].copy_from_slice(&bytes[..count]);
        self.advance(count);
        self.state = Reading::Header { have: have + count };
        let length = self.header.length();
        if have + count == ALIGNMENT {
            if std::mem::take(&mut self.may_start_in_switch) && is_zero(&self.header.0[..ALIGNMENT])
            {
                (self.state, self.current) = (Reading::SwitchTail, None);
            } else if !(HEADER as u32..=record::MAX_LENGTH).contains(&length) {
                return Err(self.record_fault(Violation::Length(length)));
            }
        } else if have + count == HEADER {
            let found = self.header.previous();
            if let Some(expected) = self.previous.filter(|&expected| expected != found) {
                return Err(self.record_fault(Violation::Chain { found, expected }));
            }
            return self.continue_body(length - HEADER as u32, 0, visitor);
        }
        Ok(())
    }

    fn continue_body(
        &mut self,
        left: u32,
        crc: u32,
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        self.state = Reading::Body { left, crc };
        if left > 0 {
            return Ok(());
        }
        let (stored, computed) = (self.header.stored_crc(), self.header.computed_crc(crc));
        if stored != computed {
            return Err(self.record_fault(Violation::Crc { stored, computed }));
        }
        self.take_padding(&[], visitor)
    }

    fn take_padding(
        &mut self,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        let due = (self.position.0.wrapping_neg() % ALIGNMENT as u64) as usize;
        let padding = &bytes[..bytes.len().min(due)];
        self.advance(padding.len());
        if !is_zero(padding) {
            return Err(self.record_fault(Violation::Padding));
        }
        if padding.len() < due {
            self.state = Reading::Padding;
        } else if self.current.is_some() && self.header.is_switch() {
            return self.take_tail(&[], visitor);
        } else {
            self.end_record(self.position, visitor);
        }
        Ok(())
    }

    fn take_tail(
        &mut self,
        bytes: &[u8],
        visitor: &mut impl RecordVisitor,
    ) -> Result<(), InvalidWal> {
        let start = self.position;
        self.advance(bytes.len());
        if !is_zero(bytes) {
            let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
            return Err(Violation::SwitchTail.at(start + Size(zeros as u64)));
        }
        self.state = Reading::SwitchTail;
        if self.is_segment_start(self.position) {
            self.end_record(self.position, visitor);
        }
        Ok(())
    }

    fn end_record(&mut self, end: Lsn, visitor: &mut impl RecordVisitor) {
        if let Some(address) = self.current.take() {
            visitor.end_parts(
                Span {
                    start: address,
                    end,
                },
                &self.header,
            );
            self.first_verified.get_or_insert(self.span_start);
            (self.previous, self.last_record) = (
                Some(address),
                Some(Span {
                    start: self.span_start,
                    end,
                }),
            );
            self.records += 1;
            self.verified_size += end - self.span_start;
        }
        (self.state, self.span_start) = (Reading::BetweenRecords, end);
    }

    fn record_fault(&self, violation: Violation) -> InvalidWal {
        violation.at(self.current.unwrap_or(self.span_start))
    }
}
