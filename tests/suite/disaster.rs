//! Failovers and stalls where WAL is finite, and the built-in scenario that has them all.

use serde_json::{Value, json};

use crate::support::*;

const GIB: f64 = 1024.0 * MIB;
/// A checkpoint begins after every 10 s, and ends 9 s later.
const SMALL: &str = "--link model --rtt 10ms --bandwidth 100Mbit --wal-rate 1MiB/s \
                     --wal-segment-size 1MiB --max-wal-size 20MB --wal-sender-timeout 5s \
                     --wal-receiver-timeout 5s --tcp-user-timeout 2s \
                     --wal-retrieve-retry-interval 1s";
/// From 45 s on the standby restores 2 MiB a second, beginning with what was written at 5 s.
const RESTORING: &str =
    "--use-slot off --outage 5s+40s --archive-rate 10MiB/s --restore-rate 2MiB/s";

#[track_caller]
fn assert_near(result: &Value, pointer: &str, expected: f64, share: f64) {
    let found = result.pointer(pointer).and_then(Value::as_f64);
    assert!(
        found.is_some_and(|found| (found / expected - 1.0).abs() <= share),
        "{pointer} is {found:?}, not {expected}"
    );
}

fn time_of(result: &Value, kind: &str) -> f64 {
    let mut events = result["events"].as_array().unwrap().iter();
    let event = events.find(|it| it["kind"] == kind).expect(kind);
    event["at_seconds"].as_f64().unwrap()
}

#[test]
fn a_failover_keeps_what_was_restored_and_loses_the_rest_of_the_archive() {
    for (failover, outcome) in [
        ("65s", "/failover"),
        ("worst/65s", "/failover/at_given_time"),
    ] {
        let result = run(&format!("{SMALL} {RESTORING} --failover {failover}"));
        let restored = (65.0 - time_of(&result, "restoring")) * 2.0;
        let lost = 65.0 - 5.0 - restored;
        assert_near(&result, &format!("{outcome}/lost_bytes"), lost * MIB, 0.1);
        assert_near(&result, &format!("{outcome}/lost_seconds"), lost, 0.1);
    }
}

#[test]
fn a_standby_that_gets_no_wal_misses_any_rpo() {
    let result = run(&format!(
        "{SMALL} --outage 5s+40s --max-slot-wal-keep-size 20MB --max-data-loss 1h"
    ));
    assert_eq!(result["failover"]["grows_without_end"], true);
    assert_eq!(result["answer"]["missed_targets"], json!(["max_data_loss"]));
}

#[test]
fn a_primary_that_stops_first_has_no_failover() {
    let result = run(&format!(
        "{SMALL} --outage 5s+2min --pg-wal-size 50MB --failover 90s"
    ));
    assert!(time_of(&result, "pg-wal-full") < 90.0);
    assert!(result["failover"].is_null(), "{}", result["failover"]);
}

#[test]
fn a_stall_holds_up_a_restore_for_as_long_as_it_lasts() {
    let streams_again = |stall: &str| {
        let result = run(&format!("{SMALL} {RESTORING} {stall}"));
        time_of(&result, "reconnected")
    };
    // What is written in the stall takes as long again, since the standby gains 1 MiB a second.
    let expected = streams_again("") + 2.0 * 10.0;
    for stall in ["--replay-pause 55s+10s", "--disk-stall 55s+10s"] {
        let at = streams_again(stall);
        assert!((at - expected).abs() < 2.0, "{stall}: {at}, not {expected}");
    }
}

#[test]
fn a_stalled_disk_loses_the_slot_and_paused_replay_does_not() {
    let verdict = |stall: &str| {
        let result = run(&format!(
            "{SMALL} --max-slot-wal-keep-size 20MB {stall} 5s+40s"
        ));
        result["answer"]["verdict"].clone()
    };
    assert_eq!(
        [verdict("--disk-stall"), verdict("--replay-pause")],
        ["no", "yes"]
    );
}

#[test]
fn an_outage_says_how_much_wal_the_primary_must_keep() {
    let result = run("--link model --rtt 10ms --wal-rate 1MiB/s --outage 1min+1h");
    let reason = result["answer"]["reason"].as_str().unwrap();
    assert!(
        reason.contains("if the primary keeps 3.5 GiB of WAL"),
        "{reason}"
    );
}

/// The scenario's rates, with the WAL of its commits.
const USUAL: f64 = 8.0 * MIB + 200.0 * 512.0;
const BATCH: f64 = USUAL + 82.0 * MIB;

/// The uplink is wider here, since the model cannot leap while two standbys fight for it.
#[test]
fn the_built_in_outage_agrees_with_arithmetic() {
    let result = run("disaster --uplink 4Gbit");
    // The outage begins at 23:00, and the slot's 100GB are passed in the batch. A checkpoint ends every 96 s there.
    let passed = 26.0 * 3600.0 + (100.0 * GIB - 3.0 * 3600.0 * USUAL) / BATCH;
    let late = time_of(&result, "slot-lost") - passed;
    assert!((-1.0..100.0).contains(&late), "{late}");
    let written = 2400.0 * BATCH + (6.0 * 3600.0 - 2400.0) * USUAL;
    assert_near(&result, "/retention/least_keep_size_bytes", written, 0.005);
    assert_near(
        &result,
        "/standbys/2/if_promoted/lost_bytes",
        written,
        0.005,
    );
    let copy = 2048.0 * GIB / (125.0 * MIB);
    assert_near(&result, "/retention/new_copy_seconds", copy, 0.01);
    assert_eq!(result["failover"]["lost_bytes"], 0);
    assert_eq!(result["failover"]["at_given_time"]["at_seconds"], 8400.0);
    assert_eq!(result["advice"]["verified"]["verdict"], "yes");
}

#[test]
fn the_built_in_batch_is_lost_only_where_it_crosses_the_uplink() {
    let result = run("disaster --standby overseas.outage=none --max-wal-size 1GB --failover 02:02");
    assert_eq!(result["failover"]["safe_to_promote"], json!(["zone"]));
    let too_far = result["failover"]["too_far_behind"].as_array().unwrap();
    assert!(too_far.contains(&json!("overseas")), "{too_far:?}");
    // TCP decides how the two far standbys share the uplink, but not what they lack together.
    let lacked = |standby: usize| result["standbys"][standby]["if_promoted"]["lost_bytes"].as_f64();
    let both = json!(lacked(1).unwrap() + lacked(2).unwrap());
    let uplink = 1250e6 / 8.0 * 1448.0 / 1500.0;
    assert_near(&both, "", 120.0 * (2.0 * BATCH - uplink), 0.15);
}

#[test]
#[ignore = "needs PostgreSQL 13 or later and the tun link"]
fn a_real_standby_that_is_restoring_loses_what_the_model_says() {
    let story = "--rtt 40ms --bandwidth 60Mbit --wal-rate 2MiB/s --wal-segment-size 1MiB \
                 --max-wal-size 8MB --wal-sender-timeout 2s --wal-receiver-timeout 2s \
                 --tcp-user-timeout 1s --wal-retrieve-retry-interval 500ms --outage 3s+7s \
                 --use-slot off --archive-rate 50MiB/s --restore-rate 2MiB/s --failover 14s";
    let bin = newest_installation().bin;
    let real = run(&format!("--link tun --postgres {} {story}", bin.display()));
    let model = run(&format!("--link model {story}"));
    assert!(time_of(&real, "restoring") < 14.0);
    // With nothing restored it would be 22 MiB, and with the whole archive next to nothing.
    let lost = model["failover"]["lost_bytes"].as_f64().unwrap();
    assert_near(&real, "/failover/lost_bytes", lost, 0.25);
}
