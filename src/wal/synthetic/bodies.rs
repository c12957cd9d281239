//! What the records of a layout hold, with each body's CRC computed once.

use super::layout::Layout;
use super::rng::StableRng;
use super::{POOL, oltp};
use crate::wal::record::{self, ALIGNMENT, HEADER, RecordHeader};
use crate::wal::{Mix, crc};

type Word = [u8; ALIGNMENT];

#[derive(Debug)]
pub struct Bodies {
    /// The bytes that bodies are cut from: offset `n` of the layout holds `pool[n % pool.len()]`.
    pool: Vec<u8>,
    pub of_record: Vec<Body>,
}

/// What sets a body apart from the pool's bytes. Its first word declares the main data, and its
/// last word ends in the padding.
#[derive(Debug, Clone, Copy, Default)]
pub struct Body {
    pub first: Word,
    pub last: Word,
    /// The record's CRC while its back pointer is zero.
    pub unlinked_crc: u32,
}

impl Bodies {
    pub fn new(mix: Mix, seed: u64, layout: &Layout) -> Self {
        let mut rng = StableRng::new(!seed);
        let pool = if mix == Mix::Oltp {
            oltp::pool(&layout.lengths, rng)
        } else {
            rng.bytes(POOL)
        };
        let mut bodies = Self {
            pool,
            of_record: Vec::new(),
        };
        let records = layout.starts.iter().zip(&layout.lengths);
        bodies.of_record = records
            .map(|(&start, &length)| bodies.body(start, length))
            .collect();
        bodies
    }

    fn body(&self, record_start: u64, record_length: u32) -> Body {
        let (start, length) = (record_start + HEADER as u64, record_length - HEADER as u32);
        let header = RecordHeader::without_effect(record_length);
        let mut body = Body {
            unlinked_crc: header.computed_crc(crc::of(&[])),
            ..Body::default()
        };
        if length == 0 {
            return body;
        }
        self.copy(start, &mut body.first);
        record::declare_main_data(&mut body.first, length);
        let last = record::padded(length) - ALIGNMENT as u64;
        self.copy(
            start + last,
            &mut body.last[..(u64::from(length) - last) as usize],
        );
        let rest = self.pieces(start + ALIGNMENT as u64, length as usize - ALIGNMENT);
        body.unlinked_crc = header.computed_crc(rest.fold(crc::of(&body.first), crc::append));
        body
    }

    fn pieces(&self, offset: u64, mut count: usize) -> impl Iterator<Item = &[u8]> {
        let mut from = (offset % self.pool.len() as u64) as usize;
        std::iter::from_fn(move || {
            let piece = &self.pool[from..self.pool.len().min(from + count)];
            (from, count) = (0, count - piece.len());
            (!piece.is_empty()).then_some(piece)
        })
    }

    pub fn copy(&self, offset: u64, out: &mut [u8]) {
        let mut done = 0;
        for piece in self.pieces(offset, out.len()) {
            out[done..done + piece.len()].copy_from_slice(piece);
            done += piece.len();
        }
    }
}
