//! Endless WAL from a seed, made of records that a real standby can replay.
//!
//! A page is made in two steps: one copy from a pool of bodies, then a header stamped on each record.
//! Only the back pointer differs between a record's occurrences, and a CRC is linear, so nothing else is
//! ever summed twice.

mod bodies;
mod boundary;
mod crashed;
mod layout;
mod oltp;
mod rng;

use std::sync::{Arc, OnceLock};

use bodies::Bodies;
pub use crashed::Crashed;
use layout::{Cursor, Layout};
pub use rng::StableRng;

use super::page::{Geometry, PAGE, Page, PageHeader, header_size};
use super::record::{self, ALIGNMENT, HEADER, RecordHeader};
use super::{Identity, Mix};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};

pub const SYNTHETIC_START: Lsn = Lsn(0x100_0000);

/// Random bodies repeat after this many bytes. Less would stay in the CPU's cache, but a compressor
/// would find the repeats: zstd at level 1 looks back 512KiB.
const POOL: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Synthetic {
    parameters: Arc<Parameters>,
    /// The record that the last call ended in. The next call usually starts there, and saves a search.
    cursor: Cursor,
    /// The last page that was needed only in part, kept because its rest is usually needed next.
    cached_page: Option<(Lsn, Box<Page>)>,
}

/// Everything that decides the bytes. It never changes, so clones of a [`Synthetic`] share it.
#[derive(Debug)]
struct Parameters {
    identity: Identity,
    mix: Mix,
    seed: u64,
    geometry: Geometry,
    /// The record that comes before the first synthetic one.
    predecessor: Span,
    /// The offset (see [`Geometry`]) of the first synthetic record.
    origin: u64,
    layout: Layout,
    /// Made on the first call that needs bytes, because the model asks only where records lie.
    bodies: OnceLock<Bodies>,
}

impl Synthetic {
    /// Starts at [`SYNTHETIC_START`], or at the first segment boundary after it if segments are larger.
    pub fn new(identity: Identity, mix: Mix, seed: u64) -> Self {
        let start = SYNTHETIC_START.max(Lsn(identity.segment_size.size().0));
        Self::continuing(
            identity,
            mix,
            seed,
            Span {
                start: Lsn::INVALID,
                end: start,
            },
        )
    }

    /// Goes on from the end of `last_record`. What lies before that reads as zeros.
    pub fn continuing(identity: Identity, mix: Mix, seed: u64, last_record: Span) -> Self {
        let geometry = Geometry(identity.segment_size);
        let origin = geometry.offset(last_record.end);
        let layout = Layout::new(mix, seed, geometry, origin);
        let bodies = OnceLock::new();
        let parameters = Parameters {
            identity,
            mix,
            seed,
            geometry,
            predecessor: last_record,
            origin,
            layout,
            bodies,
        };
        Self {
            parameters: Arc::new(parameters),
            cursor: Cursor::default(),
            cached_page: None,
        }
    }

    /// Where the first record's span starts.
    pub fn first_position(&self) -> Lsn {
        self.parameters.predecessor.end
    }

    /// The span of the record that holds the byte `at`. Spans tile the WAL: each includes any page
    /// header before its record, the padding after it, and a switch record's zeros.
    pub fn record_at(&mut self, at: Lsn) -> Span {
        let Parameters {
            geometry,
            origin,
            ref layout,
            predecessor,
            ..
        } = *self.parameters;
        if at < predecessor.end {
            return predecessor;
        }
        self.cursor = layout.find(geometry.offset(at) - origin, self.cursor);
        Span {
            start: geometry.end(origin + layout.start(self.cursor)),
            end: geometry.end(origin + layout.end(self.cursor)),
        }
    }

    pub fn fill(&mut self, mut start: Lsn, mut out: &mut [u8]) {
        while !out.is_empty() {
            let skip = start.page_offset().as_usize();
            let (part, rest) = out.split_at_mut(out.len().min(PAGE - skip));
            match <&mut Page>::try_from(&mut *part) {
                Ok(page) => self.cursor = self.parameters.make_page(start, page, self.cursor),
                Err(_) => part.copy_from_slice(
                    &self.page_via_cache(start.page_start())[skip..][..part.len()],
                ),
            }
            start += Size::of(part);
            out = rest;
        }
    }

    fn page_via_cache(&mut self, address: Lsn) -> &Page {
        let (kept, page) = self
            .cached_page
            .get_or_insert_with(|| (Lsn::MAX, Box::new([0; PAGE])));
        if *kept != address {
            self.cursor = self.parameters.make_page(address, page, self.cursor);
            *kept = address;
        }
        page
    }
}

impl Parameters {
    /// Fills `page` with the page at `address`, and returns the last record on it.
    fn make_page(&self, address: Lsn, page: &mut Page, hint: Cursor) -> Cursor {
        if address + PAGE_SIZE <= self.predecessor.end {
            page.fill(0);
            return hint;
        }
        let first_byte = self
            .predecessor
            .end
            .max(address + Size(header_size(address, self.geometry.0) as u64));
        let offset = self.geometry.offset(first_byte) - self.origin;
        let first = self.layout.find(offset, hint);
        let (length, done) = (
            self.layout.lengths[first.index],
            offset - self.layout.start(first),
        );
        if done >= length.into() {
            // This page lies among the zeros that follow a switch record.
            page.fill(0);
            return first;
        }
        let skip = first_byte.page_offset().as_usize();
        page[..skip].fill(0);
        if address >= self.predecessor.end {
            PageHeader::new(
                self.identity,
                address,
                if done > 0 { length - done as u32 } else { 0 },
            )
            .write(page);
        }
        let bodies = self
            .bodies
            .get_or_init(|| Bodies::new(self.mix, self.seed, &self.layout));
        self.copy_bodies(bodies, offset - first.shift, &mut page[skip..]);
        self.stamp_records(bodies, first, offset, first_byte, &mut page[skip..])
    }

    fn copy_bodies(&self, bodies: &Bodies, in_list: u64, out: &mut [u8]) {
        let before_repeat = (self.layout.size() - in_list).min(out.len() as u64);
        let (before, after) = out.split_at_mut(before_repeat as usize);
        bodies.copy(in_list, before);
        if !after.is_empty() {
            bodies.copy(self.layout.starts[self.layout.repeat_from], after);
        }
    }

    /// Finishes the records in `out`, which begins at `offset` and `at`, and returns the last.
    fn stamp_records(
        &self,
        bodies: &Bodies,
        mut cursor: Cursor,
        offset: u64,
        at: Lsn,
        out: &mut [u8],
    ) -> Cursor {
        let (layout, end) = (&self.layout, offset + out.len() as u64);
        let mut previous = self.address_before(cursor);
        loop {
            let (length, body) = (
                layout.lengths[cursor.index],
                &bodies.of_record[cursor.index],
            );
            // This is negative, and so wraps around, for a record that began on an earlier page.
            // `put_word` then skips the words that lie before this page.
            let start = layout.start(cursor).wrapping_sub(offset);
            let header = RecordHeader::without_effect(length).linked(previous, body.unlinked_crc);
            for (word, place) in header.0.as_chunks().0.iter().zip([0, 8, 16]) {
                put_word(out, start.wrapping_add(place), word);
            }
            let body_start = start.wrapping_add(HEADER as u64);
            if length as usize == HEADER {
                out.iter_mut()
                    .skip(body_start as usize)
                    .for_each(|byte| *byte = 0);
            } else {
                put_word(
                    out,
                    start.wrapping_add(record::padded(length) - ALIGNMENT as u64),
                    &body.last,
                );
                put_word(out, body_start, &body.first);
            }
            if layout.end(cursor) >= end {
                return cursor;
            }
            previous = if start < PAGE_SIZE.0 {
                Lsn(at.0 + start)
            } else {
                self.address_of(cursor)
            };
            cursor = layout.next(cursor);
        }
    }

    fn address_of(&self, cursor: Cursor) -> Lsn {
        self.geometry.start(self.origin + self.layout.start(cursor))
    }

    fn address_before(&self, cursor: Cursor) -> Lsn {
        match (self.layout.previous(cursor), self.predecessor.start) {
            (Some(previous), _) => self.address_of(previous),
            (None, Lsn::INVALID) => Lsn::INVALID,
            (None, start) => self.geometry.start(self.geometry.offset(start)),
        }
    }
}

/// Does nothing if the word belongs on another page.
#[inline]
fn put_word(out: &mut [u8], place: u64, word: &[u8; ALIGNMENT]) {
    if let Some(slot) = out
        .as_chunks_mut()
        .0
        .get_mut((place / ALIGNMENT as u64) as usize)
    {
        *slot = *word;
    }
}
