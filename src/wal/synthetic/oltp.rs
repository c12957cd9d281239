//! The `oltp` mix: the record sizes of pgbench, with bodies that repeat and vary as pgbench's do.
//!
//! PostgreSQL 18 with default WAL settings ran `pgbench -i -s 10`, a checkpoint, and 100,000 transactions from four
//! clients. The mix has one record for every fifty of the 628,332 that they wrote, and full-page images are 78% of
//! its bytes. `docs/reference/accuracy.md` says how well the bodies' compression matches.

use super::rng::StableRng;
use crate::wal::record::{HEADER, padded};

const COMMIT: u32 = 34;
const HISTORY_INSERT: u32 = 79;
const ROW_UPDATE: u32 = 179;
const INDEX_IMAGE: u32 = 7453;
const TABLE_IMAGE: u32 = 8143;

/// Record lengths, and how many of each 2,000 transactions write.
const CENSUS: [(u32, usize); 13] = [
    (COMMIT, 2000),
    (54, 191),
    (56, 328),
    (58, 1296),
    (62, 48),
    (64, 279),
    (71, 165),
    (72, 4691),
    (74, 811),
    (HISTORY_INSERT, 2000),
    (ROW_UPDATE, 333),
    (INDEX_IMAGE, 55),
    (TABLE_IMAGE, 327),
];
/// Prunings of many rows at once, of which there are too many lengths to list.
const LONG_PRUNINGS: usize = 42;

pub fn lengths(rng: &mut StableRng) -> Vec<u32> {
    let mut lengths: Vec<_> = CENSUS
        .iter()
        .flat_map(|&(length, count)| [length].repeat(count))
        .collect();
    lengths.extend((0..LONG_PRUNINGS).map(|_| 2 * rng.between(160, 240) as u32));
    rng.shuffle(&mut lengths);
    lengths
}

/// The records end to end, with room for their headers.
pub fn pool(lengths: &[u32], rng: StableRng) -> Vec<u8> {
    let mut writer = PoolWriter {
        bytes: Vec::new(),
        rng,
        transaction: 70_000,
        clock: 0x3_066D_8C00_0000,
    };
    for &length in lengths {
        let start = writer.bytes.len();
        writer.put(&[0; HEADER]);
        writer.body(length);
        writer.bytes.resize(start + length as usize, 0);
        writer.bytes.resize(start + padded(length) as usize, 0);
    }
    writer.bytes
}

const CLIENTS: u64 = 4;
const ACCOUNT_PAGES: u64 = 16_400;
const ROWS_PER_PAGE: u64 = 61;
const KEYS_PER_PAGE: u64 = 367;

struct PoolWriter {
    bytes: Vec<u8>,
    rng: StableRng,
    transaction: u64,
    clock: u64,
}

impl PoolWriter {
    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn number(&mut self, value: u64, width: usize) {
        self.put(&value.to_le_bytes()[..width]);
    }

    fn random(&mut self, bound: u64, width: usize) {
        let value = self.rng.below(bound);
        self.number(value, width);
    }

    /// Writes about a body's worth; the caller cuts it to length.
    fn body(&mut self, length: u32) {
        self.clock += self.rng.below(80);
        match length {
            COMMIT => {
                self.transaction += 1;
                self.number(0, 2);
                self.number(self.clock, 8);
            }
            HISTORY_INSERT => self.history_insert(),
            TABLE_IMAGE => self.table_image(),
            INDEX_IMAGE => self.index_image(),
            ROW_UPDATE => {
                self.row_change(length);
                self.put(&[b' '; 84]);
            }
            256.. => {
                self.block(length, ACCOUNT_PAGES);
                (0..length / 2).for_each(|_| self.random(226, 2));
            }
            _ => self.row_change(length),
        }
    }

    /// A reference to one of a table's pages.
    fn block(&mut self, table: u32, pages: u64) {
        // A real header names one of the running transactions, which a harmless one must not.
        let transaction = self.transaction + self.rng.below(CLIENTS);
        self.number(transaction << 16, 6);
        self.put(&[0x7F, 6, 0, 0, 5, 0, 0, 0, table as u8, 0x40, 0, 0]);
        self.random(pages, 4);
    }

    fn row_change(&mut self, length: u32) {
        // Of a transaction's three updates, two are to the tiny tables of tellers and branches.
        let pages = if length < 71 || self.rng.below(3) == 0 {
            ACCOUNT_PAGES
        } else {
            1
        };
        self.block(length, pages);
        self.put(&[0xFF, 14]);
        self.random(ROWS_PER_PAGE, 2);
        self.put(&[0x55, 0, 4, 0x80, 2, 0x28, 0x18, 0]);
        self.random(10_000, 2);
        self.number(self.transaction, 4);
        self.random(ROWS_PER_PAGE, 2);
        self.put(&[0, 0x60, 0, 0]);
        self.random(ROWS_PER_PAGE, 2);
    }

    fn history_insert(&mut self) {
        self.block(HISTORY_INSERT, 1);
        self.put(&[0xFF, 3, 6, 0, 1, 8, 0x18, 0x1F]);
        for bound in [100, 10, ACCOUNT_PAGES * ROWS_PER_PAGE, 10_000] {
            self.random(bound, 4);
        }
        self.number(self.clock, 8);
    }

    fn line_pointers(&mut self, count: u64, item_size: u64) {
        (1..=count)
            .for_each(|item| self.number((8192 - item * item_size) | 1 << 15 | item_size << 17, 4));
    }

    /// A page of accounts: a few counters, and a filler of spaces, in each row.
    fn table_image(&mut self) {
        let page = self.rng.below(ACCOUNT_PAGES);
        self.block(TABLE_IMAGE, ACCOUNT_PAGES);
        self.random(u64::MAX, 8);
        self.line_pointers(ROWS_PER_PAGE, 128);
        for row in (1..=ROWS_PER_PAGE).rev() {
            self.put(&[0xF4, 2, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0, 0, 0]);
            self.number(page, 2);
            self.number(row, 2);
            self.put(&[4, 0, 2, 0x0B, 0x18, 0]);
            self.number(page * ROWS_PER_PAGE + row, 4);
            self.number(page / 1640, 8);
            self.put(&[0xAB]);
            self.put(&[b' '; 84]);
            self.put(&[0; 7]);
        }
    }

    /// A leaf of the accounts' index: consecutive keys, each with its row's address.
    fn index_image(&mut self) {
        let first = self.rng.below(ACCOUNT_PAGES * ROWS_PER_PAGE);
        self.block(INDEX_IMAGE, ACCOUNT_PAGES);
        self.random(u64::MAX, 8);
        self.line_pointers(KEYS_PER_PAGE, 16);
        for key in (first..first + KEYS_PER_PAGE).rev() {
            self.number((key / ROWS_PER_PAGE) << 16, 4);
            self.number(key % ROWS_PER_PAGE + 1, 2);
            self.number(16, 2);
            self.number(key, 8);
        }
    }
}
