//! Disasters that real servers play in half a minute: segments of 1 MiB, short timeouts, and a checkpoint every
//! few seconds.

use std::ops::Range;

use rand::Rng;

use super::{Choices, Draw};

const PAIR: Choices = &[
    ("rtt", "10ms 20ms 40ms 80ms"),
    ("bandwidth", "50Mbit 100Mbit"),
    ("fsync", "- 1ms 5ms"),
    ("wal_segment_size", "1MiB"),
    ("wal_sender_timeout", "2s 3s"),
    ("wal_receiver_timeout", "2s 3s"),
    ("wal_retrieve_retry_interval", "500ms 1s"),
    ("tcp_user_timeout", "1s 1500ms"),
    ("warmup", "2s"),
    ("duration", "3s"),
];
const ARCHIVE: Choices = &[
    ("archive_rate", "8MiB/s 20MiB/s"),
    ("restore_rate", "8MiB/s 20MiB/s"),
];
const CLIENTS: Choices = &[
    ("clients", "2 4"),
    ("commit_rate", "20 50"),
    ("synchronous_commit", "local on"),
];
const KINDS: usize = 16;
/// In milliseconds, as are the times below.
const BEGINS: Range<u32> = 5_000..8_000;
const LONG: Range<u32> = 9_000..13_000;
const SHORT: Range<u32> = 3_000..6_000;

/// A disaster that is being drawn.
struct Disaster<'a> {
    draw: &'a mut Draw,
    kib_per_second: u32,
}

impl Disaster<'_> {
    fn within(&mut self, range: Range<u32>) -> u32 {
        range.start + self.draw.random.next_u32() % (range.end - range.start)
    }

    /// Returns when it begins and ends.
    fn event(&mut self, name: &str, begins: Range<u32>, lasts: Range<u32>) -> Range<u32> {
        let (start, length) = (self.within(begins), self.within(lasts));
        self.draw.set(name, format!("{start}ms+{length}ms"));
        start..start + length
    }

    /// Sets a size to the WAL of so long a time.
    fn size(&mut self, name: &str, time: Range<u32>) {
        let kib = self.within(time) * self.kib_per_second / 1000;
        self.draw.set(name, format!("{}MB", kib.div_ceil(1024)));
    }

    fn checkpoints(&mut self) {
        self.size("max_wal_size", 4_000..6_000);
    }

    fn long_outage(&mut self) -> Range<u32> {
        self.checkpoints();
        self.event("outage", BEGINS, LONG)
    }

    fn failover(&mut self, during: Range<u32>) {
        let time = self.within(during.start + 500..during.end);
        self.draw.set("failover", format!("{time}ms"));
        self.draw.pick(&[("max_data_loss", "- 500ms 30s")]);
    }

    fn fill(&mut self, kind: usize) {
        const TOO_LITTLE: Range<u32> = 2_000..5_000;
        const ENOUGH: Range<u32> = 25_000..40_000;
        match kind {
            0 => {
                self.long_outage();
                self.size("max_slot_wal_keep_size", TOO_LITTLE);
            }
            1 => {
                self.long_outage();
                self.size("max_slot_wal_keep_size", ENOUGH);
            }
            2 => {
                self.long_outage();
                self.draw.set("use_slot", "off");
                let kept = self.draw.one_of(&[(2_000, 5_000), (16_000, 20_000)]);
                self.size("wal_keep_size", kept.0..kept.1);
            }
            3 => {
                self.long_outage();
                self.size("pg_wal_size", 8_000..11_000);
            }
            4 => {
                self.long_outage();
                self.draw.set("use_slot", "off");
                self.draw.pick(ARCHIVE);
            }
            5 => {
                self.checkpoints();
                self.draw.pick(&ARCHIVE[..1]);
                self.event("archive_outage", BEGINS, LONG);
                self.size("pg_wal_size", 8_000..25_000);
            }
            6 => {
                self.event("crash", BEGINS, SHORT);
                self.draw.pick(CLIENTS);
                self.draw.pick(&[("max_commit_stall", "- 2s")]);
            }
            7 => {
                let stall = self.draw.one_of(&["replay_pause", "disk_stall"]);
                self.event(stall, BEGINS, SHORT);
                self.draw.pick(&[("max_lag", "2s 20s")]);
            }
            8 => {
                let outage = self.event("outage", BEGINS, SHORT);
                self.draw.pick(CLIENTS);
                self.failover(outage);
            }
            9 => {
                self.long_outage();
                self.size("max_slot_wal_keep_size", TOO_LITTLE);
                self.draw.pick(ARCHIVE);
            }
            10 => {
                let outage = self.long_outage();
                self.draw.set("use_slot", "off");
                self.draw.pick(ARCHIVE);
                self.event("archive_outage", outage.end - 3_000..outage.end, SHORT);
            }
            11 => {
                self.checkpoints();
                self.event("crash", BEGINS, SHORT);
                self.size("max_slot_wal_keep_size", ENOUGH);
            }
            12 => {
                let outage = self.long_outage();
                self.event(
                    "crash",
                    outage.start + 3_000..outage.start + 5_000,
                    1_000..3_000,
                );
                self.draw.pick(&[("use_slot", "on off")]);
            }
            13 => {
                let pause = self.event("replay_pause", BEGINS, SHORT);
                self.failover(pause);
            }
            14 => {
                let outage = self.long_outage();
                self.size("max_slot_wal_keep_size", TOO_LITTLE);
                self.failover(outage.end - 1_500..outage.end);
            }
            _ => {
                let crash = self.event("crash", BEGINS, SHORT);
                self.failover(crash.end + 3_000..crash.end + 6_000);
            }
        }
    }
}

/// The kinds take turns, so that any sixteen disasters have them all.
pub(super) fn fill(draw: &mut Draw, number: usize) {
    draw.pick(PAIR);
    let kib_per_second = draw.one_of(&[1024, 1536, 2048]);
    draw.set("wal_rate", format!("{kib_per_second}KiB/s"));
    let mut disaster = Disaster {
        draw,
        kib_per_second,
    };
    disaster.fill((number - 1) % KINDS);
}
