//! Counts what verified records hold, as `pg_waldump --stats` does, in constant memory.

mod blocks;
mod commit_times;
mod images;
mod pglz;

pub use blocks::Method;
use blocks::{Image, LONGEST_PREFIX};
pub use commit_times::CommitTimes;
use images::{Codecs, Images};
pub use images::{ESTIMATED, Estimate};

use super::Identity;
use super::lsn::{Lsn, Span};
use super::page::Geometry;
use super::record::{self, HEADER, RecordHeader};
use super::verifier::RecordVisitor;
use crate::values::units::Size;

/// Compression that leaves more than this share of the WAL is not worth a change.
pub const WORTHWHILE_SHARE: f64 = 0.9;

/// A part of the WAL is mentioned once it is this share of the whole.
pub const NOTABLE_SHARE: f64 = 0.1;

pub fn share(part: Size, whole: Size) -> f64 {
    part.bytes() as f64 / whole.bytes() as f64
}

/// By their numbers, which no release has changed.
const RESOURCE_MANAGERS: [&str; 23] = [
    "XLOG",
    "Transaction",
    "Storage",
    "CLOG",
    "Database",
    "Tablespace",
    "MultiXact",
    "RelMap",
    "Standby",
    "Heap2",
    "Heap",
    "Btree",
    "Hash",
    "Gin",
    "Gist",
    "Sequence",
    "SPGist",
    "BRIN",
    "CommitTs",
    "ReplicationOrigin",
    "Generic",
    "LogicalMessage",
    "XLOG2",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub records: u64,
    /// The records' lengths, with their images, but without padding and page headers.
    pub bytes: Size,
    pub images: u64,
    pub image_bytes: Size,
}

impl Counts {
    fn plus(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            bytes: self.bytes + other.bytes,
            images: self.images + other.images,
            image_bytes: self.image_bytes + other.image_bytes,
        }
    }
}

/// The figures of a run of records.
#[derive(Debug, Clone)]
pub struct Stats {
    by_resource_manager: Vec<Counts>,
    images: Images,
    pub commit_times: CommitTimes,
    /// From the first record's address to the last one's end.
    pub span: Option<Span>,
    /// What the segments had left after their switch records.
    pub switch_bytes: Size,
    /// The first record that has a right CRC, but blocks that cannot be read.
    pub first_undecoded: Option<Lsn>,
}

impl Stats {
    /// One image in about `spacing` bytes of them is compressed. Zero takes all.
    pub fn new(spacing: Size) -> Self {
        Self {
            by_resource_manager: vec![Counts::default(); 256],
            images: Images::new(spacing),
            commit_times: CommitTimes::default(),
            span: None,
            switch_bytes: Size::ZERO,
            first_undecoded: None,
        }
    }

    pub fn append(&mut self, later: &Self) {
        for (sum, more) in self
            .by_resource_manager
            .iter_mut()
            .zip(&later.by_resource_manager)
        {
            *sum = sum.plus(*more);
        }
        self.images.merge(&later.images);
        self.commit_times.append(&later.commit_times);
        if let Some(span) = later.span {
            self.span.get_or_insert(span).end = span.end;
        }
        self.switch_bytes += later.switch_bytes;
        self.first_undecoded = self.first_undecoded.or(later.first_undecoded);
    }

    pub fn total(&self) -> Counts {
        self.by_resource_manager
            .iter()
            .copied()
            .fold(Counts::default(), Counts::plus)
    }

    /// Those that wrote a record, under the names that `pg_waldump` gives them.
    pub fn by_resource_manager(&self) -> impl Iterator<Item = (String, Counts)> {
        let name = |id: usize| {
            RESOURCE_MANAGERS
                .get(id)
                .map_or_else(|| format!("custom{id:03}"), ToString::to_string)
        };
        let all = self.by_resource_manager.iter().enumerate();
        all.filter(|(_, counts)| counts.records > 0)
            .map(move |(id, counts)| (name(id), *counts))
    }

    /// The stored bytes of the images that the server compressed with `method`.
    pub fn already_compressed(&self, method: Method) -> Size {
        self.images.compressed[method as usize]
    }

    /// The records' total length with `wal_compression = off`.
    pub fn bytes_without_compression(&self) -> Size {
        self.total().bytes - self.images.cost + self.images.plain
    }

    /// The records' total length with each of [`ESTIMATED`].
    pub fn bytes_with_compression(&self) -> [Estimate; 2] {
        let rest = self.total().bytes - self.images.cost;
        self.images.estimates().map(|images| Estimate {
            size: rest + images.size,
            ..images
        })
    }

    /// The share of the stream that each of [`ESTIMATED`] would leave. Padding is streamed too, and stays.
    pub fn stream_shares(&self) -> Option<[f64; 2]> {
        let stream = self.span.filter(|_| self.first_undecoded.is_none())?.size();
        let padding = stream - self.total().bytes;
        let share = |with: Estimate| (padding + with.size).bytes() as f64 / stream.bytes() as f64;
        Some(self.bytes_with_compression().map(share))
    }
}

/// Adds the records that start in a range to its [`Stats`].
pub struct Counter {
    pub stats: Stats,
    range: Span,
    identity: Identity,
    /// The start of the body of a record that arrives in parts.
    prefix: Vec<u8>,
    images: Vec<Image>,
    codecs: Codecs,
}

impl Counter {
    pub fn new(identity: Identity, range: Span, spacing: Size) -> Self {
        Self {
            stats: Stats::new(spacing),
            range,
            identity,
            prefix: Vec::new(),
            images: Vec::new(),
            codecs: Codecs::default(),
        }
    }

    #[inline]
    fn count_body(&mut self, address: Lsn, header: &RecordHeader, prefix: &[u8]) -> Option<()> {
        let (stats, length) = (&mut self.stats, header.length() as usize - HEADER);
        self.images.clear();
        let layout = blocks::decode(prefix, length, self.identity.magic, &mut self.images)?;
        for image in &self.images {
            let stored = &prefix[layout.blocks + image.offset..][..image.stored_length];
            let counts = &mut stats.by_resource_manager[usize::from(header.resource_manager())];
            counts.images += 1;
            counts.image_bytes += Size::of(stored);
            stats.images.add(address, image, stored, &mut self.codecs)?;
        }
        if header.ends_transaction() {
            let time = prefix[layout.main_data..].first_chunk()?;
            stats.commit_times.add(i64::from_ne_bytes(*time), address);
        }
        Some(())
    }
}

impl RecordVisitor for Counter {
    #[inline]
    fn whole_record(&mut self, record: Span, header: &RecordHeader, body: &[u8]) {
        if !(self.range.start..self.range.end).contains(&record.start) {
            return;
        }
        let stats = &mut self.stats;
        let counts = &mut stats.by_resource_manager[usize::from(header.resource_manager())];
        counts.records += 1;
        counts.bytes += Size(header.length().into());
        stats.span.get_or_insert(record).end = record.end;
        if header.is_switch() {
            let geometry = Geometry(self.identity.segment_size);
            let end = geometry.offset(record.start) + record::padded(header.length());
            stats.switch_bytes += record.end - geometry.end(end);
        }
        if self.count_body(record.start, header, body).is_none() {
            self.stats.first_undecoded.get_or_insert(record.start);
        }
    }

    fn begin_parts(&mut self) {
        self.prefix.clear();
    }

    fn body_part(&mut self, part: &[u8]) {
        let room = LONGEST_PREFIX - self.prefix.len();
        self.prefix.extend_from_slice(&part[..part.len().min(room)]);
    }

    fn end_parts(&mut self, record: Span, header: &RecordHeader) {
        let prefix = std::mem::take(&mut self.prefix);
        self.whole_record(record, header, &prefix);
        self.prefix = prefix;
    }
}

#[cfg(test)]
mod tests;
