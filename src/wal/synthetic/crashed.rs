//! Synthetic WAL in which crashes have cut records short.
//!
//! A primary may have sent the first pages of a record that it never finishes. After recovery it marks the next
//! page, and begins that with an `OVERWRITE_CONTRECORD` record, which names the record that was given up.

use super::Synthetic;
use crate::values::units::Size;
use crate::wal::crc;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};
use crate::wal::page::{PAGE, PageHeader};
use crate::wal::record::{self, HEADER, RecordHeader};

/// Short records of one length may never have a page's end in their data.
const MOST_PAGES_TO_A_CUT: u64 = 64;

#[derive(Debug, Clone)]
pub struct Crashed {
    /// The WAL before the first cut, and that after each.
    stretches: Vec<Synthetic>,
    cuts: Vec<Cut>,
}

#[derive(Debug, Clone)]
struct Cut {
    /// The end of the last page that was written before the crash.
    at: Lsn,
    /// The next page's header and first record.
    patch: Vec<u8>,
    /// The unfinished record and the one that gives it up.
    abandoned: Span,
}

impl Crashed {
    /// It is the same as `wal` until it is cut.
    pub fn new(wal: Synthetic) -> Self {
        Self {
            stretches: vec![wal],
            cuts: Vec::new(),
        }
    }

    pub fn cuts(&self) -> usize {
        self.cuts.len()
    }

    /// Cuts at the first page end from `earliest` on that lies in a record's data, and says where that is. The
    /// record is never the first of all, nor the first after an earlier cut.
    pub fn cut_near(&mut self, earliest: Lsn) -> Option<Lsn> {
        let wal = self.stretches.last_mut()?;
        let (parameters, first) = (wal.parameters.clone(), wal.first_position());
        let address = |span: Span| {
            let geometry = parameters.geometry;
            geometry.start(geometry.offset(span.start))
        };
        let (at, unfinished) = (0..MOST_PAGES_TO_A_CUT)
            .map(|pages| earliest.page_start() + Size(pages * PAGE_SIZE.bytes()))
            .filter(|&at| at > first)
            .map(|at| (at, wal.record_at(at)))
            .find(|&(at, it)| it.start > first && address(it) + Size(HEADER as u64) < at)?;
        let previous = wal.record_at(Lsn(unfinished.start.0 - 1));

        // Its main data is the position that was given up, and a time.
        let main_data = [address(unfinished).0.to_ne_bytes(), [0; 8]].concat();
        let body = [&[255, main_data.len() as u8][..], &main_data].concat();
        let length = (HEADER + body.len()) as u32;
        let record = RecordHeader::overwriting(length, address(previous), crc::of(&body));
        let header = PageHeader::after_abandoned_record(parameters.identity, at);
        let mut page = [0; PAGE];
        header.write(&mut page);
        let mut patch = [&page[..header.size()], &record.0, &body].concat();
        patch.resize(header.size() + record::padded(length) as usize, 0);

        let end = at + Size::of(&patch);
        self.stretches.push(Synthetic::continuing(
            parameters.identity,
            parameters.mix,
            parameters.seed,
            Span { start: at, end },
        ));
        let abandoned = Span { end, ..unfinished };
        self.cuts.push(Cut {
            at,
            patch,
            abandoned,
        });
        Some(at)
    }

    pub fn record_at(&mut self, at: Lsn) -> Span {
        let passed = self.cuts.partition_point(|it| it.abandoned.end <= at);
        match self.cuts.get(passed) {
            Some(cut) if cut.abandoned.start <= at => cut.abandoned,
            _ => self.stretches[passed].record_at(at),
        }
    }

    pub fn fill(&mut self, mut start: Lsn, mut out: &mut [u8]) {
        while !out.is_empty() {
            let passed = self.cuts.partition_point(|it| it.at <= start);
            let end = self.cuts.get(passed).map_or(Lsn::MAX, |it| it.at);
            let (part, rest) = out.split_at_mut((end - start).min(Size::of(out)).as_usize());
            self.stretches[passed].fill(start, part);
            if let Some(cut) = self.cuts[..passed].last() {
                let patch = cut.patch.iter().skip((start - cut.at).as_usize());
                part.iter_mut()
                    .zip(patch)
                    .for_each(|(old, new)| *old = *new);
            }
            (start, out) = (end, rest);
        }
    }
}
