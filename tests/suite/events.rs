//! Failovers, stalls, the shared uplink, costs and clock times. The expected figures are plain arithmetic.

use serde_json::{Value, json};

use crate::real_servers::{assert_within, on};
use crate::support::*;

const TWO: &str = "--standby near,far --standby near.rtt=2ms --standby far.rtt=40ms";
/// Three minutes of a day, in which the load is four times as high for the second.
const MORNING: &str = "--rtt 20ms --wal-rate 128KiB/s@1min+512KiB/s@1min+128KiB/s@1min";

fn model(settings: &str) -> Value {
    run(&format!("--link model {settings}"))
}

fn kinds(result: &Value) -> Vec<&str> {
    let events = result["events"].as_array().unwrap().iter();
    events.map(|it| it["kind"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_near(result: &Value, pointer: &str, expected: f64, share: f64) {
    let (low, high) = (expected * (1.0 - share), expected * (1.0 + share));
    assert_within(result, pointer, low, high);
}

#[test]
fn a_failover_in_an_outage_loses_what_was_committed_since_it_began() {
    let result = model(
        "--rtt 20ms --wal-rate 256KiB/s --clients 2 --commit-rate 50 --outage 60s+1h --failover \
         10min --max-data-loss 30s",
    );
    assert_near(&result, "/failover/lost_seconds", 540.0, 0.001);
    assert_near(&result, "/failover/lost_commits", 540.0 * 50.0, 0.002);
    let written = 540.0 * (256.0 * 1024.0 + 50.0 * 512.0);
    assert_near(&result, "/failover/lost_bytes", written, 0.005);
    assert_eq!(result["answer"]["missed_targets"], json!(["max_data_loss"]));
    assert_eq!(result["limit"], "outage");
    assert_eq!(
        kinds(&result),
        ["outage-began", "disconnected", "primary-lost", "promoted"]
    );
}

#[test]
fn the_worst_failover_of_a_standby_that_keeps_up_loses_only_what_is_on_its_way() {
    let result = model("--rtt 100ms --wal-rate 256KiB/s --duration 1h --max-data-loss 1s");
    assert_eq!(result["settings"]["failover"], "worst");
    assert_within(&result, "/failover/lost_seconds", 0.045, 0.15);
    assert_eq!(result["answer"]["verdict"], "yes");
    assert!(kinds(&result).is_empty());
}

#[test]
fn a_leap_does_not_age_what_is_on_its_way() {
    let result = model(
        "--standby near,far --standby near.rtt=10ms --standby far.rtt=400ms --clients 1 \
         --commit-rate 1 --duration 24h --failover worst",
    );
    assert_within(&result, "/standbys/1/failover/lacked_seconds", 0.18, 0.25);
    assert_within(&result, "/standbys/1/if_promoted/lost_seconds", 0.18, 0.25);
}

#[test]
fn a_quorum_leaves_one_standby_safe_and_promoting_the_other_strands_it() {
    let story = format!(
        "{TWO} --standby near.outage=2s+1min --clients 2 --commit-rate 50 \
         --synchronous-standby-names 'ANY 1 (near, far)' --failover 5s --max-data-loss 0"
    );
    let best = model(&story);
    assert_eq!(best["answer"]["missed_targets"], json!([]));
    let failover = &best["failover"];
    assert_eq!(
        json!(["standby", "lost_commits", "safe_to_promote", "following"].map(|it| &failover[it])),
        json!(["far", 0, ["far"], ["near"]])
    );
    let wrong = model(&format!("{story} --failover-to near"));
    assert_near(&wrong, "/failover/lost_commits", 150.0, 0.04);
    assert_eq!(wrong["failover"]["needing_rewind"], json!(["far"]));
    assert_eq!(wrong["answer"]["verdict"], "no");
}

#[test]
fn a_standby_is_held_to_its_own_targets() {
    let result = model(&format!(
        "{TWO} --wal-rate 256KiB/s --duration 2s --max-lag 1s --max-data-loss 1s --standby \
         far.max_lag=10ms --standby far.max_data_loss=5ms"
    ));
    let targets = result["answer"]["targets"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(targets.map(|it| json!([it["setting"], it["value"], it["verdict"]]))),
        json!([
            ["far.max_data_loss", "5ms", "no"],
            ["far.max_lag", "10ms", "no"],
            ["max_data_loss", "1s", "yes"],
            ["max_lag", "1s", "yes"]
        ])
    );
}

#[test]
fn a_pause_loses_nothing_and_leaves_replay_owed() {
    let story = "--rtt 20ms --wal-rate 256KiB/s --apply-rate 1MiB/s --replay-pause 1min+10min";
    let result = model(&format!("{story} --max-failover-time 1min"));
    assert_near(&result, "/answer/peak_lag_bytes", 150.0 * MIB, 0.01);
    // 150MiB is worked off at the 0.75MiB/s that replay has to spare.
    assert_near(&result, "/standby/catch_up_seconds", 200.0, 0.02);
    assert_near(&result, "/failover/writable_after_seconds", 150.0, 0.01);
    assert_within(&result, "/failover/lost_seconds", 0.0, 0.1);
    assert_eq!(result["limit"], "stall");
    assert_eq!(
        kinds(&result),
        ["replay-paused", "replay-resumed", "caught-up"]
    );
    assert_eq!(model(&format!("{story} --max-lag 1min"))["limit"], "stall");
}

#[test]
fn a_disk_that_stands_still_stops_synchronous_commits() {
    let result = model(
        "--rtt 20ms --clients 2 --commit-rate 20 --synchronous-commit on --disk-stall 5s+20s",
    );
    assert_near(&result, "/longest_commit_stall/seconds", 20.0, 0.01);
    assert_eq!(
        (&result["answer"]["verdict"], &result["limit"]),
        (&json!("no"), &json!("stall"))
    );
    assert_eq!(
        kinds(&result),
        ["disk-stalled", "disk-resumed", "caught-up"]
    );
}

/// 20Mbit of IP packets carry 2.30 MiB/s.
const SHARING: &str = "--standby a,b --rtt 20ms --uplink 20Mbit";

#[track_caller]
fn assert_shares_the_uplink(result: &Value, share: f64) {
    let rate = |index: usize| result["standbys"][index]["bytes_per_second"].as_f64();
    let sum = json!({"sum": rate(0).unwrap() + rate(1).unwrap()});
    assert_near(&sum, "/sum", 2.30 * MIB, share);
    assert_eq!(result["limit"], "uplink");
}

#[test]
fn standbys_share_the_uplink() {
    assert_shares_the_uplink(&model(SHARING), 0.02);
    let light = model(&format!("{SHARING} --wal-rate 512KiB/s"));
    assert_near(&light, "/standby/headroom", 2.3, 0.03);
    let heavy = model(&format!("{SHARING} --wal-rate 1536KiB/s"));
    assert_eq!(
        (&heavy["answer"]["verdict"], &heavy["limit"]),
        (&json!("no"), &json!("uplink"))
    );
    assert_eq!(heavy["advice"]["verified"]["verdict"], "yes");
}

#[test]
#[ignore = "needs the tun link"]
fn standbys_share_the_uplink_on_the_kernel() {
    let result = run(&format!("--link tun {SHARING} --warmup 1s --duration 3s"));
    assert_shares_the_uplink(&result, 0.15);
}

#[test]
fn a_month_costs_its_packets() {
    let result = model(&format!(
        "{TWO} --wal-rate 1MiB/s --duration 1s --standby far.price_per_gib=0.02"
    ));
    let gib = 730.0 * 3600.0 / 1024.0 * 1500.0 / 1448.0;
    assert_near(
        &result,
        "/standbys/0/bytes_per_month",
        gib * 1024.0 * MIB,
        1e-4,
    );
    assert_near(&result, "/standbys/1/cost_per_month", gib * 0.02, 1e-4);
    assert!(result["standbys"][0]["cost_per_month"].is_null());
}

#[test]
fn clock_times_count_from_the_first_row_of_a_trace() {
    let directory = scratch();
    let trace = directory.path().join("wal.csv");
    let rows = "time,rate\n2026-03-01 23:59:00,128KiB/s\n2026-03-02 00:00:00,512KiB/s\n2026-03-02 \
                00:01:00,128KiB/s\n";
    std::fs::write(&trace, rows).unwrap();
    let events = "--outage 00:00+1h --failover 00:01:30";
    for load in [
        format!("--rtt 20ms --wal-rate trace:{}", trace.display()),
        format!("{MORNING} --starts-at 23:59"),
    ] {
        let result = model(&format!("{load} {events}"));
        assert_eq!(result["settings"]["starts_at"], "23:59");
        assert_eq!(result["failover"]["at_seconds"], 150.0);
        assert_near(&result, "/failover/lost_bytes", 33.75 * MIB, 0.01);
    }
}

#[test]
fn events_that_cannot_go_together_are_refused() {
    for (settings, cause) in [
        ("--failover 10s".to_owned(), "a primary that is writing"),
        (format!("{MORNING} --failover 02:20"), "has no clock"),
        (format!("{MORNING} --failover 25:00"), "00:00 to 23:59:59"),
        (
            format!("{MORNING} --starts-at 09:00 --outage 10:00+1min"),
            "covers only 3.0 min from 09:00",
        ),
        (
            format!("{MORNING} --failover 10s --disk-stall 20s+1s"),
            "the disk_stall begins only after 20 s",
        ),
        (
            format!("{MORNING} --failover worst/5s/9s"),
            "or worst/02:20",
        ),
        (format!("{MORNING} --failover-to paris"), "unknown standby"),
        (
            format!("{MORNING} --apply-rate 0 --replay-pause 5s+1s"),
            "for the whole run",
        ),
    ] {
        finish(walsim(&format!("run --link model {settings}"))).expect_error(2, cause);
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn real_standbys_lack_the_commits_that_the_model_says() {
    let story = format!(
        "{TWO} --standby near.outage=8s+1min --standby far.replay_pause=7s+1min --clients 2 \
         --commit-rate 20 --synchronous-standby-names 'ANY 1 (near, far)' --failover 12s \
         --failover-to near"
    );
    let (real, modelled) = (run(&on(&newest_installation(), &story)), model(&story));
    assert_eq!(kinds(&real), kinds(&modelled));
    assert_near(&modelled, "/failover/lost_commits", 80.0, 0.05);
    assert_near(&real, "/failover/lost_commits", 80.0, 0.3);
    for result in [&real, &modelled] {
        assert_eq!(result["failover"]["safe_to_promote"], json!(["far"]));
        assert_eq!(result["failover"]["needing_rewind"], json!(["far"]));
        let paused = &result["standbys"][1]["if_promoted"];
        assert_eq!(paused["lost_commits"], 0);
        assert_near(paused, "/unreplayed_bytes", 100.0 * 512.0, 0.35);
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_real_disk_stands_still_as_long_as_it_is_told_to() {
    let story = "--rtt 10ms --clients 2 --commit-rate 20 --synchronous-commit on --duration 1s \
                 --disk-stall 6s+3s";
    let result = run(&on(&newest_installation(), story));
    assert_within(&result, "/longest_commit_stall/seconds", 2.5, 4.5);
    assert_eq!(
        kinds(&result),
        ["disk-stalled", "disk-resumed", "caught-up"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_waldump_reads_across_the_record_that_a_senders_crash_abandons() {
    let (installation, received) = (newest_installation(), scratch());
    let sender = Sender::start(&format!(
        "--pg-version {} --volume 17MiB --fault crash@0/1100000",
        installation.version
    ));
    let directory = received.path().display();
    let receive = || {
        let arguments = format!("-d '{}' -D {directory} -n -E 0/2000100", sender.conninfo());
        finish(installation.tool("pg_receivewal", &arguments))
    };
    receive().expect_status(1);
    receive().expect_status(0);
    let arguments = format!("-p {directory} -s 0/1000000 -e 0/1200000 -r XLOG");
    let dump = succeed(installation.tool("pg_waldump", &arguments)).stdout;
    assert_eq!(dump.matches("OVERWRITE_CONTRECORD").count(), 1, "{dump}");
}
