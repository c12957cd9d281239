use std::time::Duration;

use super::*;
use crate::network::PerNode;
use crate::network::shaper::Outages;
use crate::values::units::{Rate, RateLimit, Spelling};
use crate::wal::lsn::SegmentSize;

const STANDBY: NodeId = NodeId::FIRST_STANDBY;
const START: Lsn = Lsn(1 << 30);

fn mib(count: u64) -> WalSize {
    WalSize(Size::mib(count))
}

/// A checkpoint begins after every 10 segments of 1MiB, and ends 9 later.
fn config() -> Config {
    let standby = Follower {
        uses_slot: true,
        restore_rate: None,
        apply_rate: RateLimit::Unlimited,
        retry_interval: Duration::from_secs(5),
        outages: Outages::NONE,
        stalls: Outages::NONE,
        copy: None,
    };
    Config {
        major_version: 18,
        segment_size: SegmentSize::parse("1MiB").unwrap(),
        max_wal_size: mib(20),
        checkpoint_timeout: Duration::from_mins(5),
        wal_keep_size: mib(0),
        max_slot_wal_keep_size: WalSize::UNLIMITED,
        pg_wal_size: WalSize::UNLIMITED,
        archive: None,
        standbys: PerNode::from([(STANDBY, standby)]),
    }
}

fn at(seconds: u64) -> Moment {
    Moment::START + Duration::from_secs(seconds)
}

/// The primary writes 1MiB a second for 100 s, and the standby follows until `leaves`. Looks come every `step`.
fn play(config: Config, leaves: u64, step: usize) -> PgWal {
    let mut pg_wal = PgWal::new(config, START);
    for second in (0..=100).step_by(step) {
        let flushed = START + Size::mib(second.min(leaves));
        let sent = (second <= leaves).then_some(flushed);
        pg_wal.advance(at(second), START + Size::mib(second), |_| Place {
            flushed,
            sent,
        });
    }
    pg_wal
}

#[test]
fn a_slot_is_lost_at_the_first_checkpoint_past_its_limit_however_seldom_the_looks() {
    for step in [1, 20] {
        for (limit, lost) in [(28, Some(49)), (29, Some(59)), (80, None)] {
            let config = Config {
                max_slot_wal_keep_size: mib(limit),
                ..config()
            };
            let retention = play(config, 20, step).retention(STANDBY);
            assert_eq!(retention.slot_lost_at, lost.map(at));
            assert_eq!(retention.wal_removed_at, lost.map(at));
            assert_eq!(retention.peak_needed, Size::mib(80));
        }
    }
}

#[test]
fn wal_keep_size_holds_wal_without_a_slot_and_beyond_a_slots_limit() {
    for uses_slot in [false, true] {
        let mut config = Config {
            wal_keep_size: mib(40),
            max_slot_wal_keep_size: mib(5),
            ..config()
        };
        config.standbys.get_mut(&STANDBY).unwrap().uses_slot = uses_slot;
        let retention = play(config, 20, 1).retention(STANDBY);
        assert_eq!(retention.wal_removed_at, Some(at(69)));
        assert_eq!(retention.slot_lost_at.is_some(), uses_slot);
    }
}

#[test]
fn a_healthy_pg_wal_peaks_at_max_wal_size_and_a_slot_fills_it() {
    let volume = |leaves| {
        let config = Config {
            pg_wal_size: mib(50),
            ..config()
        };
        play(config, leaves, 1).retention(STANDBY).volume
    };
    assert_eq!((volume(100).peak, volume(100).full_at), (mib(20).0, None));
    assert_eq!(volume(20).full_at, Some(at(70)));
}

fn with_archive(outages: &str) -> Config {
    let mut config = Config {
        archive: Some(Archive {
            rate: RateLimit::At(Rate::MIB.times(4.0)),
            timeout: Duration::ZERO,
            outages: Outages::parse(outages).unwrap(),
        }),
        max_slot_wal_keep_size: mib(30),
        ..config()
    };
    let standby = config.standbys.get_mut(&STANDBY).unwrap();
    standby.restore_rate = Some(RateLimit::At(Rate::MIB.times(10.0)));
    config
}

#[test]
fn a_failing_archive_holds_wal_even_past_a_lost_slot() {
    let retention = play(with_archive("10s+65s"), 20, 1).retention(STANDBY);
    assert_eq!(retention.slot_lost_at, Some(at(59)));
    // From 75 s on the archiver gains 4MiB a second, and has passed the standby by the next checkpoint.
    assert_eq!(retention.wal_removed_at, Some(at(79)));
    assert!(retention.volume.peak_unarchived >= Size::mib(65));
}

#[test]
fn after_the_archive_only_versions_before_18_stream_through_a_lost_slot() {
    for (major_version, streams) in [(15, true), (17, true), (18, false)] {
        let config = Config {
            major_version,
            ..with_archive("none")
        };
        let (mut pg_wal, flushed) = (play(config, 20, 1), START + Size::mib(20));
        assert!(pg_wal.serves(STANDBY, flushed, at(100)).is_err());
        pg_wal.leave_stream(STANDBY, flushed, &Latch::default(), at(100));
        assert_eq!(pg_wal.streams_from(STANDBY), None);
        pg_wal.advance(at(120), START + Size::mib(120), |_| Place {
            flushed,
            sent: None,
        });
        // 80MiB are worked off at 9MiB a second.
        let resumed = streams.then_some(START + Size::mib(108));
        assert_eq!(pg_wal.streams_from(STANDBY), resumed);
        assert_eq!(pg_wal.retention(STANDBY).is_stranded, !streams);
    }
}
