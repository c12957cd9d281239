use super::*;
use crate::values::units::Spelling;

const STANDBY: NodeId = NodeId::FIRST_STANDBY;

/// Records of 100 bytes.
struct Even;

impl Records for Even {
    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        let start = Lsn(at.0 - at.0 % 100);
        Ok(Span {
            start,
            end: start + Size(100),
        })
    }
}

fn at(millis: u64) -> Moment {
    Moment::START + Duration::from_millis(millis)
}

fn started(
    wal_rate: &str,
    clients: u32,
    per_second: Option<u32>,
    level: &str,
    fsync_ms: u64,
) -> Primary {
    let commits = Commits {
        clients,
        per_second,
        size: Size(200),
        level: Spelling::parse(level).unwrap(),
    };
    let load = Load {
        crashes: Default::default(),
        script: Script::Messages,
        scale: 1,
        wal_rate: Spelling::parse(wal_rate).unwrap(),
        commits,
        fsync: Duration::from_millis(fsync_ms),
        send_from: SendFrom::Flushed,
        seed: 1,
    };
    let mut primary = Primary::new(
        load,
        Box::new(Even),
        Span {
            start: Lsn(0),
            end: Lsn::MAX,
        },
    );
    primary.start(Moment::START);
    primary
}

/// A reply on a stream that has caught up.
fn acknowledge(
    primary: &mut Primary,
    standby: NodeId,
    positions: Positions,
    now: Moment,
) -> Result<()> {
    let slot = primary.connect(standby, now);
    primary.caught_up(slot);
    primary.acknowledge(slot, positions, now)?;
    primary.disconnect(slot, Moment::START);
    Ok(())
}

fn all_at(position: Lsn) -> Positions {
    Positions {
        write: position,
        flush: position,
        apply: position,
    }
}

#[test]
fn a_steady_load_is_flushed_in_whole_records() {
    assert_eq!(
        started("1MiB/s", 0, None, "local", 0).advance(at(1000)),
        Ok(Lsn(1_048_600))
    );
}

#[test]
fn commits_share_the_primarys_fsync_in_two_groups() {
    let mut primary = started("unlimited", 8, None, "local", 10);
    // Each group misses the fsync that starts as it is woken, as in PostgreSQL without commit_delay.
    assert_eq!(primary.observe(at(1005)).unwrap().commits, 400);
}

#[test]
fn a_commit_waits_for_the_stage_that_its_level_names() {
    for (level, expected) in [("remote_write", 1), ("on", 1), ("remote_apply", 0)] {
        let mut primary = started("unlimited", 1, None, level, 0);
        let flushed = primary.advance(at(1)).unwrap();
        acknowledge(
            &mut primary,
            STANDBY,
            Positions {
                apply: Lsn(0),
                ..all_at(flushed)
            },
            at(80),
        )
        .unwrap();
        assert_eq!(
            primary.observe(at(80)).unwrap().commits,
            expected,
            "{level}"
        );
    }
}

#[test]
fn latency_at_a_fixed_rate_counts_from_when_a_commit_was_due() {
    let mut primary = started("unlimited", 1, Some(100), "on", 0);
    for round in 1..=10 {
        let flushed = primary.advance(at(round * 80 - 1)).unwrap();
        acknowledge(&mut primary, STANDBY, all_at(flushed), at(round * 80)).unwrap();
    }
    // The tenth was due at 90 ms and ended at 800 ms.
    assert_eq!(
        primary.take_commit_log(at(800)).latencies().max() / 1000,
        710
    );
}

#[test]
fn a_commit_that_never_ends_still_shows() {
    let mut primary = started("unlimited", 1, None, "on", 0);
    primary.advance(at(1)).unwrap();
    assert_eq!(
        primary.take_commit_log(at(200)).latencies().max() / 1000,
        200
    );
}

#[test]
fn lag_in_time_runs_from_the_flush_to_its_acknowledgement_and_grows_in_a_stall() {
    let mut primary = started("1MiB/s", 0, None, "local", 0);
    let flushed = primary.advance(at(100)).unwrap();
    acknowledge(&mut primary, STANDBY, all_at(flushed), at(180)).unwrap();
    let lag = primary.lags(STANDBY, at(180)).flush;
    assert_eq!(
        lag,
        StageLag {
            bytes: Size(83_900),
            time: Some(Duration::from_millis(80))
        }
    );
    primary.observe(at(1105)).unwrap();
    assert_eq!(
        primary.lags(STANDBY, at(1105)).flush.time,
        Some(Duration::from_secs(1))
    );
}

#[test]
fn each_standby_has_its_own_lag_and_only_the_synchronous_one_ends_a_commit() {
    let (other, unconnected) = (NodeId::standby(1), NodeId::standby(2));
    let mut primary = started("unlimited", 1, None, "on", 0);
    let flushed = primary.advance(at(1)).unwrap();
    acknowledge(&mut primary, other, all_at(flushed), at(20)).unwrap();
    assert_eq!(primary.observe(at(50)).unwrap().commits, 0);
    let lag = |standby| {
        let lag = primary.lags(standby, at(50)).flush;
        (lag.bytes, lag.time.unwrap().as_millis())
    };
    assert_eq!(lag(other), (Size::ZERO, 19));
    assert_eq!(lag(STANDBY), (Size(200), 49));
    assert_eq!(lag(unconnected), (Size(200), 49));
}
