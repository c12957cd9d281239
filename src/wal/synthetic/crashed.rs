//! Synthetic WAL in which a crash cut a record short.
//!
//! A primary may have sent the first pages of a record that it never finishes. After recovery it marks the next
//! page, and begins that with an `OVERWRITE_CONTRECORD` record, which names the record that was given up.

use super::Synthetic;
use crate::values::units::Size;
use crate::wal::crc;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};
use crate::wal::page::{PAGE, PageHeader};
use crate::wal::record::{self, HEADER, RecordHeader};

#[derive(Debug, Clone)]
pub struct Crashed {
    before: Synthetic,
    /// The end of the last page that was written before the crash.
    pub cut: Lsn,
    /// The next page's header and first record.
    patch: Vec<u8>,
    /// The unfinished record and the one that gives it up.
    abandoned: Span,
    after: Synthetic,
}

impl Crashed {
    /// The crash comes at the first page end from `earliest` on that lies in a record's data.
    pub fn new(mut before: Synthetic, earliest: Lsn) -> Self {
        let parameters = before.parameters.clone();
        let address = |span: Span| {
            let geometry = parameters.geometry;
            geometry.start(geometry.offset(span.start))
        };
        let mut cut = earliest.page_start();
        while address(before.record_at(cut)) + Size(HEADER as u64) >= cut {
            cut += PAGE_SIZE;
        }
        let unfinished = before.record_at(cut);
        let previous = before.record_at(Lsn(unfinished.start.0 - 1));

        // Its main data is the position that was given up, and a time.
        let main_data = [address(unfinished).0.to_ne_bytes(), [0; 8]].concat();
        let body = [&[255, main_data.len() as u8][..], &main_data].concat();
        let length = (HEADER + body.len()) as u32;
        let record = RecordHeader::overwriting(length, address(previous), crc::of(&body));
        let header = PageHeader::after_abandoned_record(parameters.identity, cut);
        let mut page = [0; PAGE];
        header.write(&mut page);
        let mut patch = [&page[..header.size()], &record.0, &body].concat();
        patch.resize(header.size() + record::padded(length) as usize, 0);

        let end = cut + Size::of(&patch);
        let last = Span { start: cut, end };
        Self {
            after: Synthetic::continuing(
                parameters.identity,
                parameters.mix,
                parameters.seed,
                last,
            ),
            abandoned: Span {
                start: unfinished.start,
                end,
            },
            before,
            cut,
            patch,
        }
    }

    pub fn record_at(&mut self, at: Lsn) -> Span {
        match self.abandoned {
            Span { start, .. } if at < start => self.before.record_at(at),
            Span { end, .. } if at < end => self.abandoned,
            _ => self.after.record_at(at),
        }
    }

    pub fn fill(&mut self, start: Lsn, out: &mut [u8]) {
        let (old, new) = out.split_at_mut((self.cut - start).min(Size::of(out)).as_usize());
        self.before.fill(start, old);
        self.after.fill(start.max(self.cut), new);
        let patch = self.patch.iter().skip((start - self.cut).as_usize());
        new.iter_mut()
            .zip(patch)
            .for_each(|(byte, new)| *byte = *new);
    }
}
