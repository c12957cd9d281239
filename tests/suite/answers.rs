//! Set-ups whose right answer is known. `audit` draws random ones.

use serde_json::{Value, json};

use crate::support::*;

/// Each set-up leaves the planted limit at least half as much again below any other, at both round trips.
const PLANTS: &[(&str, &str)] = &[
    ("bandwidth", "--bandwidth 50Mbit"),
    ("bandwidth", "--bandwidth 100Mbit --standbys 2 --fsync 5ms"),
    ("send-buffer", "--tcp-wmem 1MiB"),
    ("send-buffer", "--sndbuf 256KiB --fsync 10ms"),
    ("receive-window", "--tcp-rmem 1MiB"),
    ("receive-window", "--rcvbuf 512KiB --fsync 2ms"),
    ("receiver-flush", "--disk-rate 10MiB/s"),
    ("receiver-flush", "--fsync 800ms"),
    ("loss", "--loss 0.1% --bandwidth 500Mbit"),
    ("sender-read", "--read-latency 1s"),
    ("apply", "--apply-rate 5MiB/s --bandwidth 200Mbit"),
    ("wal-supply", "--wal-rate 5MiB/s"),
    ("round-trip", "--clients 8 --synchronous-commit on"),
    ("primary-flush", "--clients 8 --primary-fsync 5ms"),
];

fn name_limits(axes: &str, plants: &[(&str, &str)]) {
    let (mut right, mut all) = (0, 0);
    for &(limit, plant) in plants {
        // BBR ignores loss, so for it none is planted.
        let controls = if limit == "loss" {
            "cubic,reno"
        } else {
            "cubic,reno,bbr"
        };
        let axes = axes.replace("CONTROLS", controls);
        for result in succeed(walsim(&format!(
            "sweep --format json --repeat 1 {axes} {plant}"
        )))
        .json_lines()
        {
            let settings =
                ["rtt", "max_wal_send", "congestion"].map(|name| result["settings"][name].clone());
            let named = result["limit"].as_str().unwrap();
            assert!(
                named == limit || named == "unknown",
                "{plant} {settings:?}: {named}: {}",
                result["evidence"]
            );
            right += usize::from(named == limit);
            all += 1;
        }
    }
    println!("{right} of {all} limits were named, and none wrongly");
    assert!(right * 100 >= all * 95, "only {right} of {all} were named");
}

#[test]
fn planted_limits_are_named_on_the_model_link() {
    name_limits(
        "--link model --rtt 40ms,120ms --max-wal-send 128KiB,1MiB,16MiB --congestion CONTROLS",
        PLANTS,
    );
}

/// `WALSIM_TEST_ALL_PLANTS` tries every combination, which takes many minutes.
#[test]
#[ignore = "needs the tun link"]
fn planted_limits_are_named_on_the_tun_link() {
    if std::env::var_os("WALSIM_TEST_ALL_PLANTS").is_some() {
        name_limits(
            "--link tun --rtt 40ms,120ms --max-wal-send 128KiB,4MiB --congestion CONTROLS \
             --duration 3s --jobs 12",
            PLANTS,
        );
    } else {
        name_limits(
            "--link tun --rtt 40ms --max-wal-send 128KiB --congestion CONTROLS --duration 1.5s",
            &[PLANTS[0], PLANTS[2], PLANTS[4]],
        );
    }
}

#[test]
fn advice_is_a_real_line_and_taking_it_helps() {
    for (plant, line) in [
        ("", "sysctl -w net.ipv4.tcp_wmem='4096 16384 33554432'"),
        (
            "--tcp-wmem 64MiB --tcp-rmem 1MiB --fsync 80ms",
            "sysctl -w net.ipv4.tcp_rmem='4096 131072 67108864'",
        ),
        ("--loss 0.1%", "ip route replace"),
        ("--rtt 20ms --segment-fill 500ms", "wal_init_zero = off"),
    ] {
        let advice = &run(&format!("--link model --verify-advice {plant}"))["advice"];
        assert!(
            advice["lines"][0].as_str().unwrap().starts_with(line),
            "{advice}"
        );
        assert!(advice["verified"]["ratio"].as_f64() > Some(2.0), "{advice}");
    }
}

#[test]
fn an_operator_learns_which_stage_is_behind() {
    for (plant, limit) in [
        ("--rtt 265ms", "send-buffer"),
        ("--disk-rate 20MiB/s", "receiver-flush"),
        ("--apply-rate 20MiB/s", "apply"),
    ] {
        for wal_rate in ["30MiB/s", "60MiB/s@2s+0@2s"] {
            let result = expect_answer(&format!("--wal-rate {wal_rate} {plant}"), "no", limit);
            let standby = &result["standby"];
            assert!(
                result["answer"]["falls_behind"] == true
                    && standby["headroom"].as_f64() < Some(0.7),
                "{plant}: {standby}"
            );
        }
    }
    let standby = &run(
        "--link model --wal-rate 30MiB/s --bandwidth 500Mbit --rtt 20ms --outage 5s+3s",
    )["standby"];
    // The link has room for 57.5 MiB/s, and the outage leaves 90 MiB, and more while TCP backs off.
    assert!(
        (1.85..1.95).contains(&standby["headroom"].as_f64().unwrap()),
        "{standby}"
    );
    assert!(
        standby["retained_wal_bytes"].as_u64() >= Some(90 << 20)
            && standby["catch_up_seconds"].as_f64() > Some(3.2),
        "{standby}"
    );
}

fn modelled(settings: &str) -> Value {
    run(&format!("--link model {settings}"))
}

#[track_caller]
fn expect_answer(settings: &str, verdict: &str, limit: &str) -> Value {
    let result = modelled(settings);
    let said = format!("{settings}: {} {}", result["answer"], result["evidence"]);
    assert!(
        result["answer"]["verdict"] == verdict && result["limit"] == limit,
        "{} {said}",
        result["limit"]
    );
    result
}

fn text<'a>(result: &'a Value, pointer: &str) -> &'a str {
    result
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_else(|| panic!("no {pointer} in {result}"))
}

#[test]
fn a_slow_disk_on_a_short_link_is_the_disk() {
    let result = expect_answer(
        "--profile cross-zone --disk-rate 20MiB/s --wal-rate 30MiB/s",
        "no",
        "receiver-flush",
    );
    assert_eq!(
        result["advice"]["settings"],
        json!({"disk_rate": "80MiB/s"})
    );
}

#[test]
fn bursts_that_outrun_the_standby_get_a_limit_and_advice() {
    let result = expect_answer("--wal-rate 1GiB/10s", "no", "send-buffer");
    assert_eq!(result["second_limit"], "receive-window");
    assert!(text(&result, "/advice/lines/0").contains("tcp_wmem"));
}

#[test]
fn commits_are_judged_by_their_rate_and_by_what_they_wait_for() {
    let result = expect_answer(
        "--clients 8 --synchronous-commit on --commit-rate 2000 --verify-advice",
        "no",
        "round-trip",
    );
    // Each client commits 12.5 times a second, so 160 is the least that can do.
    let clients: u32 = text(&result, "/advice/settings/clients").parse().unwrap();
    assert!(
        (160..=200).contains(&clients)
            && text(&result, "/answer/reason").contains(&format!("{clients} clients"))
    );
    assert!(result["advice"]["verified"]["verdict"] == "yes");

    expect_answer(
        "--rtt 1ms --clients 64 --synchronous-commit on --fsync 50ms",
        "yes",
        "receiver-flush",
    );
    expect_answer(
        "--bandwidth 20Mbit --clients 64 --synchronous-commit on --commit-size 64KiB",
        "yes",
        "bandwidth",
    );
    expect_answer(
        "--rtt 2ms --clients 1 --synchronous-commit on --read-latency 10ms",
        "yes",
        "sender-read",
    );
    let easy = expect_answer(
        "--clients 8 --synchronous-commit on --commit-rate 50",
        "yes",
        "wal-supply",
    );
    assert!(text(&easy, "/evidence").starts_with("Nothing holds it back"));
}

#[test]
fn one_step_is_judged_as_the_steady_rate_that_it_is() {
    let verdict = |rate: &str| {
        modelled(&format!(
            "--profile cross-zone --fsync 10ms --duration 20s --wal-rate {rate}"
        ))["answer"]["verdict"]
            .take()
    };
    assert!(verdict("30MiB/s@1s") == verdict("30MiB/s") && verdict("30MiB/s") != "no");
}

#[test]
fn light_loss_is_judged_by_a_long_run() {
    // A real pair with these settings was 284 MiB behind after 165 s.
    let result =
        modelled("--profile europe-singapore --loss 0.003% --wal-rate 8.5MiB/s --fsync 2ms");
    assert!(
        result["answer"]["verdict"] != "yes" && result["limit"] == "loss",
        "{}",
        result["answer"]
    );
}

#[test]
fn a_long_peak_is_given_in_minutes_with_the_buffers_that_end_it() {
    let load = "--profile europe-singapore --wal-rate 60MiB/s@10min+5MiB/s@50min";
    let result = expect_answer(load, "yes", "send-buffer");
    // 4MiB in each 171 ms is 23.4 MiB/s, so the peak's 36,000 MiB take 940 s longer to send than to write.
    let peak_seconds = result["answer"]["peak_lag_ms"].as_f64().unwrap() / 1000.0;
    let in_minutes = format!("{:.0} min", peak_seconds / 60.0);
    assert!(
        (940.0..1030.0).contains(&peak_seconds)
            && text(&result, "/answer/reason").contains(&in_minutes),
        "{}",
        result["answer"]
    );
    assert!(
        result["advice"]["metric"] == "lag" && result["advice"]["settings"]["tcp_wmem"] == "64MiB"
    );
}

#[test]
fn a_no_exits_4_from_a_run_and_only_a_missed_target_from_a_sweep() {
    let commits = "--clients 2 --synchronous-commit on";
    for (settings, target, of_a_run, of_a_sweep) in [
        ("--wal-rate 5MiB/s --max-lag 1s", "", 0, 0),
        ("--wal-rate 5MiB/s --max-lag 50ms", "max_lag", 4, 4),
        ("--wal-rate 64MiB/3s --max-lag 16MiB", "max_lag", 4, 4),
        ("--wal-rate 80MiB/s --max-lag 1h", "max_lag", 4, 4),
        ("--wal-rate 80MiB/s", "", 4, 0),
        (
            &format!("{commits} --max-commit-latency 50ms"),
            "max_commit_latency",
            4,
            4,
        ),
        (&format!("{commits} --max-commit-latency 100ms"), "", 0, 0),
        (&format!("{commits} --commit-rate 500"), "", 4, 0),
        (
            &format!("{commits} --outage 2s+15s"),
            "max_commit_stall",
            4,
            0,
        ),
        (
            &format!("{commits} --outage 2s+15s --max-commit-stall 10s"),
            "max_commit_stall",
            4,
            4,
        ),
        (
            &format!("{commits} --outage 2s+15s --max-commit-stall 1min"),
            "",
            0,
            0,
        ),
    ] {
        for (command, status) in [
            ("run --no-margins", of_a_run),
            (
                "sweep --rtt 80ms --max-wal-send 128KiB --repeat 1",
                of_a_sweep,
            ),
        ] {
            let finished = finish(walsim(&format!(
                "{command} --link model --duration 3s --format json {settings}"
            )));
            let result = finished.expect_status(status).json_lines().remove(0);
            let missed: Vec<_> = target.split_whitespace().collect();
            assert_eq!(
                result["answer"]["missed_targets"],
                json!(missed),
                "{settings}"
            );
        }
    }
    finish(walsim("run --link model --max-lag 5s")).expect_error(2, "add --wal-rate or --clients");
}

#[test]
fn verified_advice_says_what_changed_and_compares_what_was_short() {
    let replay =
        &modelled("--rtt 5ms --apply-rate 20MiB/s --wal-rate 30MiB/s --verify-advice")["advice"];
    let verified = &replay["verified"];
    assert!(
        verified["metric"] == "replay" && (verified["ratio"].as_f64().unwrap() - 1.5).abs() < 0.01,
        "{verified}"
    );
    let link = &modelled("--rtt 10ms --bandwidth 100Mbit --verify-advice")["advice"];
    assert_eq!(link["verified"]["changed"], json!({"bandwidth": "200Mbit"}));
    assert!(text(link, "/verified/summary").contains("from 11.5 MiB/s to 23.0 MiB/s"));
    assert!(link["lines"] == json!([]) && replay["lines"] == json!([]));
}

#[test]
fn advice_lowers_no_default_of_a_current_kernel() {
    let advice = &modelled("--rtt 50ms")["advice"];
    assert!(
        advice["settings"]["tcp_rmem"] == "32MiB" && text(advice, "/lines/1").contains("33554432")
    );
}

#[test]
fn a_follow_up_that_cannot_be_made_costs_only_a_warning() {
    let result = expect_answer(
        "--wal-rate 30MiB/s --rtt 1ms --bandwidth 25Gbit --duration 2s",
        "yes",
        "wal-supply",
    );
    assert!(
        result["standby"]["headroom"].is_null()
            && result["warning_kinds"] == json!(["headroom-run-failed"])
    );
}

#[test]
fn advice_is_verified_beside_stored_wal() {
    let home = scratch();
    let directory = home.path().join("wal");
    let result = run(&format!(
        "--link unix --directory {} --disk-rate 2MiB/s --warmup 0 --volume 4MiB --verify-advice",
        directory.display()
    ));
    assert_eq!(
        result["advice"]["verified"]["changed"],
        json!({"disk_rate": "8MiB/s"}),
        "{result}"
    );
    assert!(
        file_names(&directory)
            .iter()
            .all(|name| name.starts_with("0000"))
    );
}

#[test]
fn paused_replay_is_the_cause_under_a_live_load() {
    expect_answer(
        "--wal-rate 5MiB/s --apply-rate 0 --duration 2s",
        "no",
        "apply",
    );
}

#[test]
fn a_burst_that_waits_for_slow_start_is_mended_by_keeping_the_window() {
    let finished = finish(walsim(
        "run --link model --wal-rate 2MiB/3s --max-lag 300ms --verify-advice --format json",
    ));
    let result = finished.expect_status(4).json_lines().remove(0);
    let verified = &result["advice"]["verified"];
    assert_eq!(
        verified["changed"],
        json!({"tcp_slow_start_after_idle": "off"})
    );
    assert!(
        verified["metric"] == "lag" && verified["verdict"] == "yes",
        "{verified}"
    );
}

#[test]
fn commits_that_pile_up_in_a_late_peak_are_charged_to_the_stream() {
    let result = modelled(
        "--rtt 171ms --tcp-wmem 1MiB --wal-rate 2MiB/s@40s+15MiB/s@15s --clients 10 --commit-rate \
         40 --synchronous-commit on --max-commit-latency 1s",
    );
    assert!(
        result["answer"]["verdict"] == "no" && result["limit"] == "send-buffer",
        "{}",
        result["evidence"]
    );
    assert!(
        result["advice"]["verified"]["ratio"].as_f64().unwrap() > 1.2,
        "{}",
        result["advice"]
    );
}

#[test]
fn a_load_just_over_the_capacity_does_not_pass_a_target() {
    finish(walsim(
        "run --link model --rtt 171ms --tcp-wmem 1MiB --wal-rate 5.95MiB/s --max-lag 5s --strict",
    ))
    .expect_status(4);
}
