//! Seeded schedules of outages, resets, stalls and disconnects. Every byte must arrive once.

use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::pair::{Event, Pair};
use crate::replication::streaming::Break;
use crate::values::units::{Moment, Size, Spelling};

/// `WALSIM_TEST_SCHEDULES` asks for more.
const SCHEDULES: u64 = 300;

fn schedule(seed: u64, patches: &str) -> Pair {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut pick = |words: &[&'static str]| *words.choose(&mut random).unwrap();
    let mut pair = Pair::new(&format!(
        "{patches} seed={seed} volume=3MiB wal_sender_timeout=2s wal_receiver_timeout=2s \
         wal_retrieve_retry_interval=500ms max_wal_send={} boundary={} records={} wal_rate={} \
         fsync={} wal_receiver_status_interval={} compression={}",
        pick(&["128KiB", "200KiB", "1MiB"]),
        pick(&["page", "record"]),
        pick(&["oltp", "bulk", "300000"]),
        pick(&["unlimited", "1MiB/s", "1MiB/1s"]),
        pick(&["0", "20ms", "300ms"]),
        pick(&["0", "1s"]),
        pick(&["none", "none", "lz4"]),
    ));
    pair.path.window = Size::kib(random.random_range(64..512));
    // Nothing goes wrong before the first connection, whose failure is final.
    let mut moment = Moment::START + Duration::from_millis(400);
    for _ in 0..random.random_range(1..6) {
        moment += Duration::from_millis(random.random_range(0..1200));
        let (length, at) = (
            Duration::from_millis(random.random_range(1..5000)),
            pair.start + Size(random.random_range(0..3 << 20)),
        );
        match random.random_range(0..5) {
            0 => pair.path.resets.push(moment),
            1 => pair.path.outages.push((moment, moment + length)),
            kind => {
                let fault = [
                    format!("disconnect@{at}"),
                    format!("stall@{at}"),
                    format!("stall@{at}+{}", length.spell()),
                ];
                pair.server
                    .faults
                    .lock()
                    .push(Spelling::parse(&fault[kind - 2]).unwrap());
            }
        }
    }
    pair
}

#[test]
fn every_byte_arrives_once_whatever_goes_wrong() {
    let schedules =
        std::env::var("WALSIM_TEST_SCHEDULES").map_or(SCHEDULES, |count| count.parse().unwrap());
    let mut reconnects = 0;
    for seed in 0..schedules {
        let pair = schedule(seed, "");
        let outcome = pair.run();
        assert_eq!(outcome.result, Ok(()), "seed {seed}");
        let (mut written, mut synced) = (pair.start, pair.start);
        for &(_, event) in &outcome.events {
            match event {
                Event::Wrote(span) => {
                    assert_eq!(
                        std::mem::replace(&mut written, span.end),
                        span.start,
                        "seed {seed}"
                    )
                }
                Event::Synced => synced = written,
                Event::Connected(start) => {
                    assert_eq!((start, start), (synced, written), "seed {seed}")
                }
                Event::Replied(positions, _) => {
                    assert!(
                        positions.flush <= synced && positions.write <= written,
                        "seed {seed}"
                    )
                }
                Event::Message(_) => {}
            }
        }
        assert_eq!(synced, pair.receiver.end, "seed {seed}");
        reconnects += outcome.stats.connections - 1;
    }
    println!("{schedules} schedules, {reconnects} reconnects");
    assert!(
        reconnects > schedules,
        "the schedules broke only {reconnects} connections"
    );
}

/// The primary checks each reply against its own flush position, and ends the stream if it is ahead.
#[test]
fn the_patches_lose_nothing_whatever_goes_wrong() {
    for seed in 0..60 {
        let patches = [
            "receiver_flush=background",
            "send_from=written primary_fsync=200ms",
            "receiver_flush=background send_from=written primary_fsync=200ms",
        ];
        let pair = schedule(seed, patches[seed as usize % 3]);
        // A backlog has no primary, so the two cannot be combined.
        if pair.server.primary.is_none() && seed % 3 > 0 {
            continue;
        }
        let outcome = pair.run();
        assert_eq!(outcome.result, Ok(()), "seed {seed}");
        assert_eq!(
            outcome.stats.flush_position, pair.receiver.end,
            "seed {seed}"
        );
        assert!(
            !outcome
                .sessions
                .iter()
                .any(|it| matches!(it, Err(Break::Fatal(_)))),
            "seed {seed}"
        );
    }
}

#[test]
fn attempts_to_connect_keep_the_retry_interval() {
    let pair = Pair::new("volume=1MiB wal_retrieve_retry_interval=5s");
    *pair.server.faults.lock() = ["disconnect@0/1030000", "disconnect@0/1070000"]
        .map(|text| Spelling::parse(text).unwrap())
        .into();
    let outcome = pair.run();
    let connected = |&(at, event): &(Moment, Event)| {
        if let Event::Connected(start) = event {
            Some((at.since_start().as_secs(), start.0))
        } else {
            None
        }
    };
    let connections: Vec<_> = outcome.events.iter().filter_map(connected).collect();
    assert_eq!(
        connections,
        [(0, 0x100_0000), (5, 0x102_0000), (10, 0x106_0000)]
    );
}
