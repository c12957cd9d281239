//! The order and timing of the two loops.

use std::time::Duration;

use super::pair::{Event, Outcome, Pair};
use crate::protocol::wire::stream::{Message, Positions};
use crate::replication::receiver::Claims;
use crate::replication::streaming::Break;
use crate::values::units::{Moment, Rate, Size};
use crate::wal::lsn::Lsn;

fn replies(outcome: &Outcome) -> Vec<(Moment, Positions)> {
    let reply = |&(at, event)| {
        if let Event::Replied(positions, _) = event {
            Some((at, positions))
        } else {
            None
        }
    };
    outcome.events.iter().filter_map(reply).collect()
}

fn mib_per_second(outcome: &Outcome) -> f64 {
    Rate::of(
        outcome.stats.bytes,
        outcome.stats.mark.at - outcome.stats.started.unwrap(),
    )
    .as_mib_per_second()
}

#[test]
fn the_receiver_writes_replies_syncs_and_replies_again() {
    let outcome = Pair::new("volume=128KiB fsync=30ms disk_rate=12.5MiB/s").run();
    let (start, end) = (Lsn(0x100_0000), Lsn(0x102_0000));
    let after_message: Vec<_> = outcome
        .events
        .iter()
        .skip_while(|(_, event)| !matches!(event, Event::Wrote(_)))
        .collect();
    let [
        (wrote, _),
        (_, written),
        (_, Event::Synced),
        (synced, flushed),
        ..,
    ] = after_message[..]
    else {
        panic!("{after_message:?}")
    };
    assert_eq!(
        *written,
        Event::Replied(
            Positions {
                write: end,
                flush: start,
                apply: start
            },
            false
        )
    );
    assert_eq!(
        *flushed,
        Event::Replied(
            Positions {
                write: end,
                flush: end,
                // The startup process has yet to wake.
                apply: start
            },
            false
        )
    );
    assert_eq!(*synced - *wrote, Duration::from_millis(40));
}

#[test]
fn a_chunk_is_not_a_window() {
    // 4MiB each 80 ms is 50 MiB/s; a sender that waited for each chunk would get 1.6.
    let rate = mib_per_second(&Pair::new("volume=200MiB records=bulk").run());
    assert!((48.0..=51.0).contains(&rate), "{rate}");
}

#[test]
fn each_segment_ends_with_an_fsync() {
    let outcome = Pair::new("volume=24MiB max_wal_send=12MiB records=bulk").run();
    let flushed: std::collections::BTreeSet<_> = replies(&outcome)
        .iter()
        .map(|(_, positions)| positions.flush.0 >> 20)
        .collect();
    assert_eq!(
        (outcome.stats.fsyncs, Vec::from_iter(flushed)),
        (3, vec![16, 28, 32, 40])
    );
}

#[test]
fn a_new_segment_costs_its_filling_and_an_fsync_of_its_own() {
    for (setting, seconds) in [
        ("wal_recycle=off", 3 + 2),
        ("wal_recycle=on", 3),
        ("segment_fill=3s", 3 + 8),
    ] {
        let pair = Pair::new(&format!(
            "volume=48MiB max_wal_send=16MiB records=bulk fsync=1s {setting}"
        ));
        assert_eq!(
            pair.run().stats.syncing.read(Moment::NEVER),
            Duration::from_secs(seconds)
        );
    }
}

#[test]
fn reading_a_chunk_takes_its_latency() {
    let rate = mib_per_second(&Pair::new("volume=8MiB read_latency=100ms").run());
    assert!((rate - 1.25).abs() < 0.01, "{rate}");
}

#[test]
fn with_no_status_interval_only_replay_replies() {
    let count = |settings: &str| {
        replies(
            &Pair::new(&format!(
                "volume=2MiB wal_receiver_status_interval=0 {settings}"
            ))
            .run(),
        )
        .len()
    };
    // One at the start and one at the end are always sent.
    assert_eq!((count("apply_rate=0"), count("")), (2, 2 + 15));
}

#[test]
fn replay_trails_at_its_rate_and_replies_when_it_has_caught_up() {
    let mut pair = Pair::new("volume=1MiB max_wal_send=1MiB apply_rate=512KiB/s");
    (pair.receiver.end, pair.patience) = (Lsn::MAX, Duration::from_secs(5));
    let outcome = pair.run();
    let &(at, positions) = replies(&outcome).last().unwrap();
    assert_eq!(
        (at - outcome.stats.mark.at, positions.apply),
        (Duration::from_secs(2), Lsn(0x110_0000))
    );
}

#[test]
fn a_receiver_claims_no_more_than_it_may() {
    let mut pair = Pair::new("volume=1MiB");
    pair.receiver.claims = Claims::Write;
    let outcome = pair.run();
    assert!(
        replies(&outcome).iter().all(
            |(_, positions)| (positions.flush, positions.apply) == (Lsn::INVALID, Lsn::INVALID)
        )
    );
    assert_eq!(replies(&outcome).last().unwrap().1.write, Lsn(0x110_0000));
}

#[test]
fn keepalives_hold_an_idle_connection_open() {
    for (settings, sender_asks) in [
        (
            "wal_receiver_status_interval=0 wal_receiver_timeout=0",
            true,
        ),
        ("wal_sender_timeout=0", false),
    ] {
        let mut pair = Pair::new(&format!("volume=128KiB {settings}"));
        pair.receiver.end = Lsn::MAX;
        let outcome = pair.run();
        let is_keepalive = |event: &Event| match event {
            Event::Message(Message::Keepalive { wants_reply, .. }) => *wants_reply == sender_asks,
            _ => false,
        };
        let keepalives = outcome
            .events
            .iter()
            .filter(|(_, event)| is_keepalive(event))
            .count();
        // One each 30 s and a round trip, for ten minutes.
        assert_eq!(
            (keepalives, outcome.stats.connections),
            (19, 1),
            "{settings}"
        );
    }
}

#[test]
fn the_sender_drops_a_standby_that_stays_silent() {
    let outcome = Pair::new("volume=1MiB fsync=3s wal_sender_timeout=1s wal_rate=1MiB/s").run();
    assert_eq!(
        outcome.sessions[0],
        Err(Break::Lost("no reply within wal_sender_timeout".into()))
    );
    assert_eq!(
        (outcome.result, outcome.stats.bytes),
        (Ok(()), Size::mib(1))
    );
}

#[test]
fn a_slow_fsync_is_not_taken_for_a_silent_sender() {
    let outcome = Pair::new("volume=2MiB fsync=3s wal_receiver_timeout=1s").run();
    assert_eq!((outcome.result, outcome.stats.connections), (Ok(()), 1));
}

#[test]
fn a_message_that_outlasts_the_timeout_never_arrives() {
    let progress = |chunk: &str, kib_per_second: u64| {
        let mut pair = Pair::new(&format!("volume=16MiB records=bulk max_wal_send={chunk}"));
        pair.path.rate = Rate::from_bits_per_second(kib_per_second << 13);
        pair.path.window = Size::kib(128);
        let stats = pair.run().stats;
        (stats.bytes, stats.connections)
    };
    assert_eq!(progress("16MiB", 270), (Size::ZERO, 10));
    assert_eq!(progress("16MiB", 276), (Size::mib(16), 1));
    assert_eq!(progress("128KiB", 270), (Size::mib(16), 1));
}

#[test]
fn a_synchronous_commit_takes_a_round_trip_and_the_fsyncs_that_it_waits_for() {
    for (level, expected_ms) in [
        ("local", 3),
        ("remote_write", 83),
        ("on", 93),
        ("remote_apply", 93),
    ] {
        let mut pair = Pair::new(&format!(
            "clients=1 synchronous_commit={level} primary_fsync=3ms fsync=10ms records=100"
        ));
        pair.patience = Duration::from_secs(5);
        pair.run();
        let latencies = pair
            .server
            .primary
            .as_ref()
            .unwrap()
            .lock()
            .take_commit_log(Moment::START)
            .latencies();
        assert_eq!(
            latencies.value_at_quantile(0.5) / 1000,
            expected_ms,
            "{level}"
        );
    }
}

#[test]
fn a_sender_keeps_to_its_rate() {
    let mut pair = Pair::new("volume=8MiB max_wal_send=1MiB");
    pair.server.send_rate = Some(Rate::from_bits_per_second(8 << 20));
    let rate = mib_per_second(&pair.run());
    assert!((rate - 1.0).abs() < 0.005, "{rate}");
}
