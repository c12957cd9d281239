//! How much WAL a transaction of pgbench writes.
//!
//! The first change to a page after a checkpoint writes an image of the whole page. The tellers, the branches and
//! the end of the history are a few pages, so only the accounts count. At a large scale nearly every transaction
//! meets a new page of them, and writes forty times the WAL that it would at scale 1.
//!
//! The run starts as on real servers: with new tables, just after a checkpoint, and with the default settings.

use std::collections::HashSet;
use std::time::Duration;

use super::Leap;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

const ACCOUNTS_IN_A_HEAP_PAGE: u64 = 61;
const ACCOUNTS_IN_AN_INDEX_PAGE: u64 = 366;
/// An image leaves out the free space of its page, and a new index leaves a tenth free.
const HEAP_IMAGE: Size = Size(8130);
const INDEX_IMAGE: Size = Size(7410);
/// What an update that moves a row to another page writes beyond one that does not, with the index entry.
const MOVED_ROW: Size = Size(220);

const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(300);
/// `max_wal_size` of 1GB over 1 + `checkpoint_completion_target`, in whole segments.
const CHECKPOINT_DISTANCE: Size = Size::mib(33 * 16);

/// The most that the images and the move of a row add to one transaction.
pub const MOST_FOR_NEW_PAGES: Size = Size(HEAP_IMAGE.0 + INDEX_IMAGE.0 + MOVED_ROW.0);

/// A leap is computed in slices of this length, so a checkpoint is at most that late.
const SLICE: Duration = Duration::from_secs(1);

pub struct TransactionWal {
    records: Size,
    /// pgbench fills its pages. So the first update moves its row away, which leaves room for all later ones.
    with_room: Pages,
    /// The latest checkpoint's position and time. None until the first transaction.
    checkpoint: Option<(Lsn, Moment)>,
    /// The pages that have had an image since.
    heap_images: Pages,
    index_images: Pages,
}

/// Some of the pages of a table or an index. After a leap only their number is known. Accounts are drawn at random,
/// so any pages of that number will do.
struct Pages {
    total: f64,
    count: f64,
    /// Those whose scrambled number is below this are in.
    scrambled_below: u64,
    others: HashSet<u64>,
}

impl Pages {
    fn none_of(total: u64) -> Self {
        Self {
            total: total as f64,
            count: 0.0,
            scrambled_below: 0,
            others: HashSet::new(),
        }
    }

    /// Says whether the page is new.
    fn insert(&mut self, page: u64) -> bool {
        /// Its multiples spread evenly over all numbers.
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let is_new =
            page.wrapping_mul(GOLDEN_RATIO) >= self.scrambled_below && self.others.insert(page);
        self.count = self.total.min(self.count + f64::from(u8::from(is_new)));
        is_new
    }

    /// Adds this share of the missing pages, and returns how many those are.
    fn fill(&mut self, share: f64) -> f64 {
        let added = (self.total - self.count) * share;
        self.set_count(self.count + added);
        added
    }

    fn set_count(&mut self, count: f64) {
        self.count = count;
        self.scrambled_below = (count / self.total * u64::MAX as f64) as u64;
        self.others.clear();
    }
}

impl TransactionWal {
    pub fn new(records: Size, accounts: u64) -> Self {
        let heap = || Pages::none_of(accounts.div_ceil(ACCOUNTS_IN_A_HEAP_PAGE));
        Self {
            records,
            with_room: heap(),
            checkpoint: None,
            heap_images: heap(),
            index_images: Pages::none_of(accounts.div_ceil(ACCOUNTS_IN_AN_INDEX_PAGE)),
        }
    }

    fn checkpoint_if_due(&mut self, position: Lsn, now: Moment) {
        let is_due = |(redo, at): (Lsn, Moment)| {
            position - redo >= CHECKPOINT_DISTANCE || now - at >= CHECKPOINT_TIMEOUT
        };
        if self.checkpoint.is_none_or(is_due) {
            self.checkpoint = Some((position, now));
            self.heap_images.set_count(0.0);
            self.index_images.set_count(0.0);
        }
    }

    /// The WAL of a transaction that updates `account`, and is written at `position`.
    pub fn write(&mut self, account: u64, position: Lsn, now: Moment) -> Size {
        self.checkpoint_if_due(position, now);
        let page = account / ACCOUNTS_IN_A_HEAP_PAGE;
        let mut size = self.records;
        if self.heap_images.insert(page) {
            size += HEAP_IMAGE;
        }
        if self.with_room.insert(page) {
            size += MOVED_ROW;
            if self
                .index_images
                .insert(account / ACCOUNTS_IN_AN_INDEX_PAGE)
            {
                size += INDEX_IMAGE;
            }
        }
        size
    }

    /// The WAL to expect of `count` transactions that are spread over `leap`, beside what that has written.
    pub fn leap(&mut self, leap: &Leap, count: u64) -> Size {
        let slices = leap.length.div_duration_f64(SLICE).ceil().max(1.0);
        let each = count as f64 / slices;
        let touched = -(-each / self.with_room.total).exp_m1();
        let pages_of_a_leaf = (ACCOUNTS_IN_AN_INDEX_PAGE / ACCOUNTS_IN_A_HEAP_PAGE) as f64;
        let mut bytes = 0.0;
        for slice in 0..slices as u64 {
            let share = slice as f64 / slices;
            let written = Size((leap.written.bytes() as f64 * share + bytes) as u64);
            self.checkpoint_if_due(leap.start + written, leap.from + leap.length.mul_f64(share));
            let moved = self.with_room.fill(touched);
            // A leaf has no image yet only if no row of its pages has moved since the checkpoint.
            let index = &self.index_images;
            let unmoved = (1.0 - index.count / index.total).powf(pages_of_a_leaf.recip());
            let moving = (moved / self.with_room.total / unmoved).min(1.0);
            let leaves = self
                .index_images
                .fill(1.0 - (1.0 - moving).powf(pages_of_a_leaf));
            bytes += each * self.records.bytes() as f64
                + self.heap_images.fill(touched) * HEAP_IMAGE.bytes() as f64
                + moved * MOVED_ROW.bytes() as f64
                + leaves * INDEX_IMAGE.bytes() as f64;
        }
        Size(bytes as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wal::StableRng;

    #[test]
    fn a_leap_writes_what_its_transactions_would_and_leaves_the_same_pages_to_do() {
        let (per_second, accounts) = (200, 5_000_000);
        let total = |leapt: std::ops::Range<u64>| {
            let mut wal = TransactionWal::new(Size(410), accounts);
            let (mut random, mut position) = (StableRng::new(7), Lsn(0));
            for second in 0..700 {
                let from = Moment::START + Duration::from_secs(second);
                if second == leapt.start {
                    let leap = Leap {
                        from,
                        length: Duration::from_secs(leapt.end - leapt.start),
                        start: position,
                        written: Size::ZERO,
                    };
                    position += wal.leap(&leap, per_second * (leapt.end - leapt.start));
                }
                for _ in (0..per_second).filter(|_| !leapt.contains(&second)) {
                    position += wal.write(random.below(accounts), position, from);
                }
            }
            position.0 as f64
        };
        let ratio = total(20..500) / total(0..0);
        assert!((0.99..1.01).contains(&ratio), "{ratio}");
    }
}
