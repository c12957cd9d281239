//! Page headers, and the arithmetic that steps over them.

use super::{Identity, PgVersion, field};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, SegmentSize, Timeline};

pub const PAGE: usize = PAGE_SIZE.as_usize();
pub type Page = [u8; PAGE];

pub const SHORT_HEADER: usize = 24;
/// The header of a segment's first page.
pub const LONG_HEADER: usize = 40;

const CONTINUES: u16 = 1;
const LONG: u16 = 2;
/// Up to version 18 this is a hint for archivers, `XLP_BKP_REMOVABLE`. Version 19 has no such hint,
/// so there the bit can only stand for [`ABANDONS`].
const REUSED: u16 = 4;
/// `XLP_FIRST_IS_OVERWRITE_CONTRECORD`.
const ABANDONS: u16 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageHeader {
    pub magic: u16,
    pub flags: u16,
    pub timeline: Timeline,
    pub address: Lsn,
    /// How many bytes are left of a record that began on an earlier page (`xlp_rem_len`).
    pub remaining: u32,
    pub padding: u32,
    /// This field and the next two mean something only in a long header.
    pub system_id: u64,
    pub segment_size: u32,
    pub page_size: u32,
}

impl PageHeader {
    pub fn new(identity: Identity, address: Lsn, remaining: u32) -> Self {
        let long = header_size(address, identity.segment_size) == LONG_HEADER;
        Self {
            magic: identity.magic,
            flags: if long { LONG } else { 0 } | if remaining > 0 { CONTINUES } else { 0 },
            timeline: identity.timeline,
            address,
            remaining,
            padding: 0,
            system_id: identity.system_id,
            segment_size: identity.segment_size.size().0 as u32,
            page_size: PAGE as u32,
        }
    }

    /// The first page after recovery from a crash that cut a record short.
    pub fn after_abandoned_record(identity: Identity, address: Lsn) -> Self {
        let mut header = Self::new(identity, address, 0);
        let is_renumbered = identity.magic > PgVersion::V18.magic();
        header.flags |= if is_renumbered { REUSED } else { ABANDONS };
        header
    }

    pub fn decode(bytes: &[u8; LONG_HEADER]) -> Self {
        Self {
            magic: u16::from_ne_bytes(field(bytes, 0)),
            flags: u16::from_ne_bytes(field(bytes, 2)),
            timeline: Timeline(u32::from_ne_bytes(field(bytes, 4))),
            address: Lsn(u64::from_ne_bytes(field(bytes, 8))),
            remaining: u32::from_ne_bytes(field(bytes, 16)),
            padding: u32::from_ne_bytes(field(bytes, 20)),
            system_id: u64::from_ne_bytes(field(bytes, 24)),
            segment_size: u32::from_ne_bytes(field(bytes, 32)),
            page_size: u32::from_ne_bytes(field(bytes, 36)),
        }
    }

    pub fn of(page: &Page) -> Self {
        Self::decode(&field(page, 0))
    }

    pub fn write(&self, page: &mut Page) {
        page[0..2].copy_from_slice(&self.magic.to_ne_bytes());
        page[2..4].copy_from_slice(&self.flags.to_ne_bytes());
        page[4..8].copy_from_slice(&self.timeline.0.to_ne_bytes());
        page[8..16].copy_from_slice(&self.address.0.to_ne_bytes());
        page[16..20].copy_from_slice(&self.remaining.to_ne_bytes());
        page[20..24].copy_from_slice(&self.padding.to_ne_bytes());
        if self.is_long() {
            page[24..32].copy_from_slice(&self.system_id.to_ne_bytes());
            page[32..36].copy_from_slice(&self.segment_size.to_ne_bytes());
            page[36..40].copy_from_slice(&self.page_size.to_ne_bytes());
        }
    }

    pub fn size(&self) -> usize {
        if self.is_long() {
            LONG_HEADER
        } else {
            SHORT_HEADER
        }
    }

    pub fn is_long(&self) -> bool {
        self.flags & LONG != 0
    }

    pub fn continues(&self) -> bool {
        self.flags & CONTINUES != 0
    }

    /// Whether a crash cut the record before this page short, and recovery gave it up.
    pub fn abandons(&self) -> bool {
        self.flags & ABANDONS != 0
            || (self.flags & REUSED != 0 && self.magic > PgVersion::V18.magic())
    }

    pub fn has_valid_flags(&self) -> bool {
        self.flags & !(CONTINUES | LONG | REUSED | ABANDONS) == 0
            && self.continues() == (self.remaining > 0)
            && !(self.continues() && self.flags & ABANDONS != 0)
    }

    /// Whether some build since 9.5, released or not, could have this magic number.
    pub fn has_usable_magic(&self) -> bool {
        (PgVersion::OLDEST.magic()..0xE000).contains(&self.magic)
    }

    /// Whether this is a page that a recycled segment still holds, where the page `at` belongs.
    ///
    /// Such a page is usually older. But a promotion also recycles the segments of the future that it
    /// abandons. Their pages can have any address, and give themselves away by a timeline before `oldest`.
    pub fn is_stale(&self, at: Lsn, oldest: Timeline, segment: SegmentSize) -> bool {
        self.has_usable_magic()
            && (self.address < at || (Timeline::FIRST..oldest).contains(&self.timeline))
            && self.address.segment_offset(segment) == at.segment_offset(segment)
    }

    /// The cluster that this header describes, or `None` unless it is a valid long header.
    pub fn identity(&self) -> Option<Identity> {
        let segment_size = SegmentSize::new(Size(self.segment_size.into()))?;
        let Self {
            system_id,
            timeline,
            magic,
            ..
        } = *self;
        (self.is_long() && self.has_usable_magic()).then_some(Identity {
            system_id,
            timeline,
            segment_size,
            magic,
        })
    }
}

pub fn header_size(page: Lsn, segment: SegmentSize) -> usize {
    if page.segment_offset(segment) == Size::ZERO {
        LONG_HEADER
    } else {
        SHORT_HEADER
    }
}

/// Converts between LSNs and *offsets*, which count only the bytes outside page headers.
/// In offsets, records lie end to end.
#[derive(Debug, Clone, Copy)]
pub struct Geometry(pub SegmentSize);

impl Geometry {
    pub const PAGE_ROOM: u64 = (PAGE - SHORT_HEADER) as u64;
    const LONG_EXTRA: u64 = (LONG_HEADER - SHORT_HEADER) as u64;

    fn segment_room(self) -> u64 {
        self.0.size().0 / PAGE_SIZE.0 * Self::PAGE_ROOM - Self::LONG_EXTRA
    }

    /// A position inside a page header has the offset of the first byte after it.
    pub fn offset(self, at: Lsn) -> u64 {
        let pages = at.segment_offset(self.0).0 / PAGE_SIZE.0;
        let in_segment =
            pages * Self::PAGE_ROOM + at.page_offset().0.saturating_sub(SHORT_HEADER as u64);
        let segments = at.0 >> self.0.size().0.trailing_zeros();
        segments * self.segment_room() + in_segment.saturating_sub(Self::LONG_EXTRA)
    }

    /// The position of the byte at `offset`.
    pub fn start(self, offset: u64) -> Lsn {
        let segment = Lsn((offset / self.segment_room()).saturating_mul(self.0.size().0));
        let rest = offset % self.segment_room() + Self::LONG_EXTRA;
        segment
            + Size(
                rest / Self::PAGE_ROOM * PAGE_SIZE.0 + rest % Self::PAGE_ROOM + SHORT_HEADER as u64,
            )
    }

    /// Where the bytes before `offset` end: unlike [`Self::start`], before any page header.
    pub fn end(self, offset: u64) -> Lsn {
        let start = self.start(offset);
        let page = start.page_start();
        if start.page_offset().as_usize() == header_size(page, self.0) {
            page
        } else {
            start
        }
    }

    /// The first offset from `offset` on at which a segment begins.
    pub fn segment_boundary(self, offset: u64) -> u64 {
        offset.next_multiple_of(self.segment_room())
    }
}
