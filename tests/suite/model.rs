//! The model link, held against real PostgreSQL's figures and TCP's known laws.

use serde_json::Value;

use crate::measured::{SmallSendBuffer, Throughput};
use crate::support::*;

pub fn model(settings: &str) -> Value {
    run(&format!("--link model {settings}"))
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64, what: &str) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{what}: {found:.2}, not {expected:.2}"
    );
}

#[test]
fn it_is_within_its_stated_error_of_real_postgresql() {
    for row in Throughput::all() {
        let settings = format!("{} --max-wal-send {}", row.setup(), row.max_wal_send);
        assert_near(mib_per_second(&model(&settings)), row.real, 0.15, &settings);
    }
}

#[test]
fn without_replies_a_small_chunk_loses_its_lead() {
    let ratio = |settings: &str| {
        let at = |chunk| {
            mib_per_second(&model(&format!(
                "--tcp-rmem 32MiB --max-wal-send {chunk} {settings}"
            )))
        };
        at("16MiB") / at("128KiB")
    };
    let real = |chunk| {
        let is_wanted = |row: &Throughput| {
            (row.segment_fill_ms, row.rtt_ms) == (0, 80)
                && row.tcp_rmem == "32MiB"
                && row.max_wal_send == chunk
        };
        Throughput::all().into_iter().find(is_wanted).unwrap().real
    };
    assert_near(
        ratio(""),
        real("16MiB") / real("128KiB"),
        0.08,
        "with replies",
    );
    assert_near(
        ratio("--wal-receiver-status-interval 0 --apply-rate 0"),
        1.0,
        0.05,
        "without",
    );
}

#[test]
fn a_large_write_overruns_a_small_send_buffer_as_with_real_postgresql() {
    for row in SmallSendBuffer::all() {
        let settings = format!(
            "--tcp-wmem {} --max-wal-send {}",
            row.tcp_wmem, row.max_wal_send
        );
        assert_near(mib_per_second(&model(&settings)), row.real, 0.1, &settings);
    }
}

/// The expected figures are those of the `tun` link on Linux 7.3.
#[test]
fn a_standby_that_pauses_gets_the_window_that_the_kernel_gives_it() {
    for (settings, measured, mechanism) in [
        (
            "--rtt 20ms --fsync 100ms --jitter 2ms --offload off --read-latency 1ms --tcp-rmem \
             1MiB",
            3.28,
            "a round of autotuning ends after one packet",
        ),
        (
            "--tcp-wmem 2MiB --fsync 100ms",
            19.3,
            "unread packets coalesce",
        ),
        (
            "--rtt 5ms --congestion reno --tcp-rmem 512KiB --max-wal-send 2MiB --fsync 100ms",
            13.2,
            "a duplicate loss probe is no loss",
        ),
        (
            "--bandwidth 50Mbit --congestion bbr --tcp-rmem 512KiB --max-wal-send 4MiB --fsync \
             100ms",
            2.63,
            "an overfull buffer clamps the window",
        ),
    ] {
        let found = mib_per_second(&model(&format!("{settings} --duration 5s")));
        assert_near(found, measured, 0.17, mechanism);
    }
}

#[test]
fn where_the_kernel_settles_in_two_ways_it_reports_both() {
    let result = model("--tcp-wmem 512KiB --max-wal-send 4MiB --duration 5s");
    let outcome = |name: &str| result["model"]["outcomes"][name].as_f64().unwrap() / MIB;
    assert_near(outcome("low_bytes_per_second"), 5.15, 0.1, "the low one");
    assert_near(outcome("high_bytes_per_second"), 11.4, 0.1, "the high one");
    assert_eq!(result["warning_kinds"][0], "model-misses-autotuning");
    assert!(result["model"]["error"].as_f64().unwrap() > 0.5);
    assert_eq!(model("--tcp-wmem 512KiB")["model"]["outcomes"], Value::Null);
}

#[test]
fn each_regime_states_its_own_error() {
    for (settings, regime) in [
        ("--bandwidth 50Mbit", "full-link"),
        ("", "buffers"),
        ("--fsync 10ms", "pauses"),
        ("--rtt 20ms --fsync 100ms --offload off", "autotuning"),
        ("--loss 0.1%", "loss"),
        ("--bandwidth 50Mbit --standbys 2", "shared-link"),
        ("--wal-rate 1MiB/s", "live-load"),
        ("--outage 1s+1s", "other"),
    ] {
        assert_eq!(
            model(&format!("{settings} --duration 3s"))["model"]["regime"],
            regime
        );
    }
    // Real servers are 11% slower with the large chunk, which a flat error of 15% could not tell.
    let sweep = succeed(walsim(
        "sweep --link model --tcp-rmem 32MiB --max-wal-send 128KiB,16MiB --format csv",
    ));
    assert!(sweep.stdout.contains(",slower,"), "{}", sweep.stdout);
}

#[test]
fn reno_obeys_the_square_root_law_and_bbr_ignores_light_loss() {
    for (loss, share) in [("0.1%", 1e-3), ("0.01%", 1e-4_f64)] {
        let found = mib_per_second(&model(&format!(
            "--congestion reno --loss {loss} --duration 600s"
        )));
        assert_near(found, 1.22 / share.sqrt() * 1448.0 / 0.08 / MIB, 0.25, loss);
    }
    let bbr = model("--congestion bbr --loss 0.1% --bandwidth 100Mbit --duration 30s");
    assert_near(
        mib_per_second(&bbr),
        100e6 / 8.0 * 1448.0 / 1500.0 / MIB,
        0.1,
        "bbr",
    );
}

#[test]
fn standbys_share_the_link() {
    for congestion in ["cubic", "reno"] {
        let result = model(&format!(
            "--bandwidth 100Mbit --standbys 4 --tcp-wmem 512KiB --queue 16MiB --congestion \
             {congestion}"
        ));
        assert_near(
            mib_per_second(&result),
            100e6 / 8.0 * 1448.0 / 1500.0 / MIB / 4.0,
            0.05,
            congestion,
        );
    }
}

#[test]
fn a_commit_waits_for_what_its_level_says() {
    for (level, millis) in [
        ("local", 5.0),
        ("remote_write", 85.0),
        ("on", 95.0),
        ("remote_apply", 95.0),
    ] {
        let result = model(&format!(
            "--clients 1 --primary-fsync 5ms --fsync 10ms --synchronous-commit {level}"
        ));
        assert_near(
            result["commit_latency_ms"]["p50"].as_f64().unwrap(),
            millis,
            0.03,
            level,
        );
    }
}

#[test]
fn a_burst_after_a_pause_starts_slowly_unless_that_is_turned_off() {
    let lag = |switch| {
        let result = model(&format!(
            "--wal-rate 2MiB/3s --warmup 10s --tcp-slow-start-after-idle {switch}"
        ));
        result["lag"]["flush"]["max_ms"].as_f64().unwrap()
    };
    assert!(lag("on") > 2.0 * lag("off"));
}

#[test]
fn bursts_are_counted_whole_wherever_the_warm_up_ends() {
    for warmup in ["auto", "4s", "7.7s", "10s"] {
        let settings =
            format!("--wal-rate 2MiB/3s --tcp-slow-start-after-idle off --warmup {warmup}");
        assert_near(mib_per_second(&model(&settings)), 2.0 / 3.0, 0.005, warmup);
    }
    let result = model("--wal-rate 64MiB/10s --clients 8 --commit-rate 50 --synchronous-commit on");
    assert_near(
        result["commits_per_second"].as_f64().unwrap(),
        50.0,
        0.01,
        "commits",
    );
}

#[test]
fn a_trace_in_a_file_sets_the_wal_rate() {
    let home = scratch();
    let trace = home.path().join("rates.csv");
    std::fs::write(&trace, "1s,6MiB/s\r\n1s,2MiB/s").unwrap();
    let result = model(&format!(
        "--wal-rate trace:{} --duration 60s",
        trace.display()
    ));
    assert_eq!(result["settings"]["wal_rate"], "6MiB/s@1s+2MiB/s@1s");
    assert_near(mib_per_second(&result), 4.0, 0.02, "the mean");
}

#[test]
fn a_seed_gives_the_same_bytes_and_another_seed_other_losses() {
    let output = |seed| {
        succeed(walsim(&format!(
            "run --link model --format json --loss 0.1% --jitter 2ms --seed {seed}"
        )))
    };
    assert_eq!(output(7).stdout, output(7).stdout);
    assert_ne!(
        output(7).json_lines()[0]["bytes"],
        output(8).json_lines()[0]["bytes"]
    );
    assert!(
        output(7).json_lines()[0]["verified"]
            .as_str()
            .unwrap()
            .contains("no payload")
    );
}

#[test]
fn what_needs_a_real_machine_is_refused() {
    for setting in [
        "tls",
        "pin",
        "wait poll",
        "rows 100",
        "connections 2",
        "fsync real",
    ] {
        let name = setting.split(' ').next().unwrap();
        finish(walsim(&format!("run --link model --{setting}")))
            .expect_error(2, &format!("{name} = "));
    }
}

#[cfg(not(feature = "linux"))]
#[test]
fn without_the_linux_parts_a_sweep_falls_back_to_it_and_says_so() {
    let finished = succeed(walsim("sweep"));
    assert!(
        finished
            .stderr
            .contains("link: model (figures are computed"),
        "{}",
        finished.stderr
    );
    assert!(
        finished.stdout.contains("Modelled, not measured"),
        "{}",
        finished.stdout
    );
    assert_eq!(run("--link loopback --volume 8MiB")["bytes"], 8 << 20);
}
