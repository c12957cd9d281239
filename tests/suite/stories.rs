//! Runs that play a whole story: a day's load, its outages and the recovery. The right figures are arithmetic.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::support::*;

const FAR: &str = "--link model --rtt 70ms --bandwidth 1250Mbit --fsync 1ms --disk-rate 125MiB/s \
                   --apply-rate 100MiB/s --tcp-wmem 64MiB --tcp-rmem 64MiB";
const DAY: &str = "8MiB/s@2h+90MiB/s@40min+8MiB/s@1280min";

#[track_caller]
fn number(result: &Value, pointer: &str) -> f64 {
    let found = result.pointer(pointer).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("no {pointer} in {}", result["answer"]))
}

#[track_caller]
fn assert_near(result: &Value, pointer: &str, expected: f64, share: f64) {
    let found = number(result, pointer);
    assert!(
        (found / expected - 1.0).abs() <= share,
        "{pointer} is {found}, not {expected}"
    );
}

fn verdict_and_limit(result: &Value) -> [&str; 2] {
    [&result["answer"]["verdict"], &result["limit"]].map(|it| it.as_str().unwrap())
}

fn reason(result: &Value) -> &str {
    result["answer"]["reason"].as_str().unwrap()
}

#[test]
fn an_outage_that_covers_the_batch_holds_the_batch() {
    let result = run(&format!(
        "{FAR} --wal-rate {DAY} --outage 1min+6h --max-lag 250GiB"
    ));
    assert_eq!(verdict_and_limit(&result), ["no", "outage"]);
    let behind = (8.0 * 6.0 * 3600.0 + 82.0 * 2400.0) * MIB;
    assert_near(&result, "/answer/peak_lag_bytes", behind, 0.005);
    // Replay gains 92MiB a second on the load.
    assert_near(
        &result,
        "/standby/catch_up_seconds",
        behind / 92.0 / MIB,
        0.03,
    );
    let events = result["events"].as_array().unwrap();
    let kinds = Vec::from_iter(events.iter().map(|it| it["kind"].as_str().unwrap()));
    assert_eq!(
        kinds,
        [
            "outage-began",
            "disconnected",
            "outage-ended",
            "reconnected",
            "caught-up"
        ]
    );
    assert_eq!(events[2]["at_seconds"], 21_660.0);
    assert!(result["series"].as_array().unwrap().len() < 2000);
}

#[test]
fn a_duration_that_covers_a_part_of_the_period_says_so_first_and_keeps_its_outage() {
    let load = format!("{FAR} --wal-rate 8MiB/s@2min+90MiB/s@40s+8MiB/s@21min --duration 8min");
    let cut = run(&format!(
        "{load} --outage 60s+6min --max-lag 30s --warmup 2min"
    ));
    assert_eq!(verdict_and_limit(&cut), ["no", "outage"]);
    assert_near(&cut, "/answer/peak_lag_ms", 360_000.0, 0.2);
    let whole = run(&load);
    assert_eq!(whole["answer"]["verdict"], "marginal");
    for result in [cut, whole] {
        assert!(
            reason(&result).starts_with("Only 8."),
            "{}",
            reason(&result)
        );
    }
    finish(walsim(&format!("run {load} --strict"))).expect_error(4, "marginal");
}

#[test]
fn a_day_has_one_peak_and_the_headroom_of_its_batch() {
    let result = run(&format!("--link model --rtt 70ms --wal-rate {DAY}"));
    // A send buffer of 4MiB in each 70 ms is 57 MiB/s at most.
    let capacity = number(&result, "/standby/capacity_bytes_per_second");
    assert!((53.0..57.2).contains(&(capacity / MIB)), "{capacity}");
    assert_near(&result, "/standby/headroom", capacity / 90.0 / MIB, 0.001);
    assert_near(
        &result,
        "/answer/peak_lag_bytes",
        (90.0 * MIB - capacity) * 2400.0,
        0.03,
    );
    assert_eq!(
        result["answer"]["peak_lag_bytes"],
        result["lag"]["apply"]["max_bytes"]
    );
    let series = result["series"].as_array().unwrap().iter();
    let most = series
        .filter_map(|it| it["max_apply_lag_bytes"].as_u64())
        .max();
    assert_eq!(most, result["answer"]["peak_lag_bytes"].as_u64());
}

#[test]
fn a_peak_at_the_end_of_the_period_is_played_into_the_next() {
    let result = run("--link model --rtt 10ms --apply-rate 5MiB/s --wal-rate \
                      10MiB/s@1min+1MiB/s@10min+10MiB/s@2min");
    assert_near(&result, "/answer/peak_lag_bytes", 5.0 * 180.0 * MIB, 0.02);
}

#[test]
fn commits_that_stand_still_are_a_no_whatever_the_duration() {
    let settings = "--link model --rtt 2ms --clients 4 --commit-rate 100 --synchronous-commit on \
                    --outage 2s+20s";
    for duration in ["auto", "60s"] {
        let result = run(&format!("{settings} --duration {duration}"));
        assert_eq!(verdict_and_limit(&result), ["no", "outage"]);
        assert_eq!(
            result["answer"]["missed_targets"],
            json!(["max_commit_stall"])
        );
        // TCP doubles its wait from 200 ms, so its first try after the outage comes at 26 s.
        assert_near(&result, "/longest_commit_stall/seconds", 26.0, 0.1);
        assert_near(&result, "/commits_per_second", 100.0, 0.01);
    }
}

#[test]
fn the_verdict_and_the_figures_have_one_p99() {
    let result = run(
        "--link model --rtt 20ms --clients 4 --synchronous-commit on --commit-rate 50 --outage \
         30s+60s --max-commit-latency 100ms",
    );
    let seconds = number(&result, "/commit_latency_ms/p99") / 1e3;
    assert!(
        seconds > 55.0 && reason(&result).contains(&format!("p99 of commits is {seconds:.0} s"))
    );
}

#[test]
fn a_latency_target_holds_in_the_worst_part_of_the_period() {
    // The batch is under a hundredth of the period, so the p99 of the whole would pass.
    let result = run("--link model --rtt 20ms --bandwidth 50Mbit --wal-rate \
                      1MiB/s@30min+8MiB/s@8s+1MiB/s@30min --clients 50 --commit-rate 5 \
                      --synchronous-commit on --max-commit-latency 100ms");
    assert!(number(&result, "/commit_latency_ms/p99") < 100.0);
    assert!(number(&result, "/worst_commits/latency_ms/p99") > 1000.0);
    assert_eq!(verdict_and_limit(&result), ["no", "bandwidth"]);
}

#[test]
#[ignore = "needs the tun link"]
fn auto_takes_the_model_for_a_long_story_and_says_so() {
    let finished = succeed(walsim(&format!(
        "run --format json --no-margins --rtt 5ms --wal-rate {DAY}"
    )));
    assert!(
        finished.stderr.contains("link: model (the story"),
        "{}",
        finished.stderr
    );
    assert_eq!(finished.json_lines()[0]["link"], "model");
    let both = "sweep --format json --repeat 1 --rtt 5ms --max-wal-send 128KiB --wal-rate 1MiB/s \
                --outage none,1min+1h";
    assert!(
        succeed(walsim(both))
            .json_lines()
            .iter()
            .all(|it| it["link"] == "model")
    );
}

#[test]
fn each_margin_is_a_yes_and_well_beyond_it_is_none() {
    let plan = "--link model --rtt 40ms --bandwidth 20Mbit --max-lag 2s";
    let result = succeed(walsim(&format!(
        "run --format json {plan} --wal-rate 1MiB/s"
    )))
    .json_lines()
    .remove(0);
    assert!(result["advice"].is_null());
    let margins = result["answer"]["margins"].as_object().unwrap();
    // Replay needs 5% to spare.
    assert_eq!(margins["apply_rate"], "1.1MiB/s");
    for (name, beyond) in [
        ("wal_rate", 1.2),
        ("apply_rate", 0.8),
        ("disk_rate", 0.8),
        ("fsync", 2.0),
        ("loss", 4.0),
        ("bandwidth", 0.8),
    ] {
        let margin = margins[name].as_str().unwrap();
        let (amount, unit) = margin.split_at(
            margin
                .find(|c: char| c != '.' && !c.is_ascii_digit())
                .unwrap_or(margin.len()),
        );
        let verdict = |factor: f64| {
            let amount = format!("{:.7}", amount.parse::<f64>().unwrap() * factor);
            let settings = match name {
                "wal_rate" => format!("{plan} --wal-rate {amount}MiB/s"),
                "bandwidth" => plan.replace("20Mbit", &format!("{amount}{unit} --wal-rate 1MiB/s")),
                _ => format!(
                    "{plan} --wal-rate 1MiB/s --{} {amount}{unit}",
                    name.replace('_', "-")
                ),
            };
            run(&settings)["answer"]["verdict"].take()
        };
        assert!(
            verdict(1.0) == "yes" && verdict(beyond) != "yes",
            "{name} {margin}"
        );
    }
}

#[test]
fn advice_knows_the_remedies_that_users_have() {
    let two =
        "--link model --standby far.rtt=80ms --standby near.rtt=2ms --clients 8 --commit-rate 50";
    let first = run(&format!(
        "{two} --synchronous-standby-names 'FIRST 1 (far, near)' --max-commit-latency 20ms"
    ));
    assert_eq!(
        first["advice"]["settings"],
        json!({"synchronous_standby_names": "ANY 1 (far, near)"})
    );

    let lossy = run(&format!(
        "{two} --synchronous-standby-names near --standby far.loss=0.5% --wal-rate 2MiB/s \
         --duration 30s"
    ));
    assert_eq!(
        lossy["advice"]["settings"],
        json!({"far.congestion": "bbr"})
    );
    assert_eq!(lossy["advice"]["verified"]["worse"], json!([]));

    let cut_off = run("--link model --bandwidth 2Mbit --max-wal-send 16MiB");
    assert_eq!(
        cut_off["advice"]["settings"],
        json!({"max_wal_send": "128KiB"})
    );

    let as_fast_as_they_can = run("--link model --clients 1 --synchronous-commit on");
    assert!(as_fast_as_they_can["advice"].is_null());
}

#[test]
fn advice_says_what_it_harms() {
    // Twenty times the commits write more than the standby's disk takes at once.
    let result = run(
        "--link model --clients 1 --commit-rate 200 --commit-size 64KiB --synchronous-commit \
         remote_write --disk-rate 20MiB/s --fsync 5ms",
    );
    let verified = &result["advice"]["verified"];
    assert_eq!(verified["worse"][0]["metric"], "lag", "{verified}");
    assert!(
        verified["summary"]
            .as_str()
            .unwrap()
            .contains("But the peak lag goes from")
    );
}

#[test]
fn no_figure_breaks_an_invariant() {
    let seed = std::env::var("WALSIM_AUDIT_SEED").map_or(1, |it| it.parse().unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    for case in 0..16 {
        let mbit = *[1.0, 2.0, 10.0, 50.0].choose(&mut random).unwrap();
        let link: f64 = mbit * 1e6 / 8.0;
        let [low, high] = [0.05..0.5, 0.3..2.0_f64]
            .map(|range| (link * random.random_range(range) / 1024.0).ceil());
        let mut pick = |values: &'static str| {
            *Vec::from_iter(values.split(' '))
                .choose(&mut random)
                .unwrap()
        };
        let settings = format!(
            "--link model --bandwidth {mbit}Mbit --wal-rate {low}KiB/s@40s+{high}KiB/s@15s --rtt \
             {} --mtu {} --fsync {} --outage {} --tcp-wmem {} --max-wal-send {} --max-lag 5s \
             --seed {case}",
            pick("2ms 40ms 200ms"),
            pick("1500 9000"),
            pick("0 2ms 40ms"),
            pick("none none 1s+5s 45s+70s"),
            pick("256KiB 4MiB 64MiB"),
            pick("128KiB 1MiB"),
        );
        let result = run(&settings);
        let holds = |what: &str, it: bool| assert!(it, "{what}: {settings}\n{}", result["answer"]);
        let lag = |stage: &str, unit: &str| number(&result, &format!("/lag/{stage}/{unit}"));
        holds(
            "capacity within the link",
            number(&result, "/standby/capacity_bytes_per_second") < link,
        );
        holds(
            "throughput within the link",
            number(&result, "/bytes_per_second") < link,
        );
        // WAL is written in whole records, and the largest has a few pages.
        let written = high.max(low) * 1024.0 * lag("apply", "max_ms") / 1e3 + 65_536.0;
        holds(
            "lag within the WAL of its time",
            lag("apply", "max_bytes") <= written,
        );
        for [earlier, later] in [["sent", "write"], ["write", "flush"], ["flush", "apply"]] {
            // A standby that connects again writes its segment from the start, and reports that position.
            let is_rewritten = earlier == "write" && settings.contains("+70s");
            let segment = if is_rewritten { 16.0 * MIB } else { 0.0 };
            holds(
                "stages in order",
                lag(earlier, "max_bytes") <= lag(later, "max_bytes") + segment,
            );
            holds(
                "mean within the peak",
                lag(later, "mean_bytes") <= lag(later, "max_bytes"),
            );
        }
        let answer = &result["answer"];
        holds(
            "one peak",
            answer["falls_behind"] == true
                || answer["peak_lag_ms"]
                    .as_f64()
                    .is_some_and(|it| (it - lag("apply", "max_ms")).abs() < 1e-3),
        );
        holds(
            "a yes meets its target",
            answer["verdict"] != "yes" || lag("apply", "max_ms") <= 5000.0,
        );
        let advice = &result["advice"];
        holds(
            "advice was played",
            advice.is_null() || advice["settings"] == json!({}) || advice["verified"].is_object(),
        );
        holds(
            "advice lowers no buffer",
            !settings.contains("--tcp-wmem 64MiB") || advice["settings"]["tcp_wmem"].is_null(),
        );
    }
}

#[test]
fn an_error_in_a_cluster_names_its_standby() {
    let two = "--link model --standby near.rtt=2ms --standby far.rtt=80ms --wal-rate 1MiB/s";
    finish(walsim(&format!("run {two} --standby far.loss=100%"))).expect_error(1, "far");
}

#[test]
fn format_1_opens_merges_and_resumes_beside_format_2() {
    let home = scratch();
    let file = home.path().join("old.jsonl");
    let old = std::fs::read_to_string("tests/samples/results-format-1-live.jsonl").unwrap();
    // A newer or an older walsim may have had other words.
    std::fs::write(
        &file,
        old.replace(r#""regime":"other""#, r#""regime":"of-another-day""#),
    )
    .unwrap();
    let cells =
        |files: &str| succeed(walsim(&format!("report --format json {files}"))).json_lines();
    let before = cells(&file.display().to_string());
    let verdicts = Vec::from_iter(
        before
            .iter()
            .map(|it| it["answer"]["verdict"].as_str().unwrap()),
    );
    assert_eq!(verdicts, ["yes", "no"]);
    // The second standby decided, and a result's own figures were the first one's.
    assert_eq!(before[1]["deciding_standby"], "far");
    assert!(number(&before[1], "/headroom") < 0.7 && before[1]["answer"]["falls_behind"] == true);

    let resumed = succeed(walsim(&format!(
        "sweep --link model --standby near.rtt=2ms --standby far.rtt=80ms --standby \
         far.bandwidth=10Mbit --max-wal-send 128KiB --wal-rate 512KiB/s,2MiB/s --repeat 1 --seed \
         1,2 --resume --output {}",
        file.display()
    )));
    assert!(
        resumed.stderr.contains("2 of the file's 2 runs"),
        "{}",
        resumed.stderr
    );
    let after = cells(&file.display().to_string());
    assert_eq!(
        Vec::from_iter(after.iter().map(|it| it["runs"].clone())),
        [2, 2]
    );
    let merged =
        cells("tests/samples/results-format-1-live.jsonl tests/samples/results-format-2.jsonl");
    assert_eq!(
        Vec::from_iter(merged.iter().map(|it| it["runs"].clone())),
        [2, 2]
    );
}

#[test]
fn the_lag_that_slow_start_leaves_is_not_the_loads() {
    // The load is just within what the send buffer allows, so that lag takes some seconds to drain.
    let result = run("--link model --rtt 90ms --wal-rate 40MiB/s --max-lag 300ms");
    assert_eq!(result["answer"]["verdict"], "yes", "{}", reason(&result));
    assert_near(&result, "/answer/peak_lag_ms", 90.0, 0.3);
}

#[test]
fn replay_that_only_matches_the_load_is_marginal() {
    let verdict = |load| run(&format!("{FAR} --wal-rate {load}MiB/s"))["answer"]["verdict"].clone();
    assert_eq!(
        [94, 97, 100, 101].map(verdict),
        ["yes", "marginal", "marginal", "no"]
    );
}

#[test]
fn the_mean_lag_between_bursts_is_given_only_as_a_size() {
    let plan = format!("run --no-margins {FAR} --wal-rate 500MiB/60s");
    let report = succeed(walsim(&plan)).stdout;
    assert!(report.contains(" MiB on average, and "), "{report}");
}

#[test]
fn clients_that_are_too_few_for_a_stand_in_are_named() {
    let result = run(
        "--link model --standby a,b,c --standby a.rtt=1ms --standby b.rtt=90ms --standby \
         c.rtt=30ms --standby c.outage=5s+20s --clients 20 --commit-rate 300 --fsync 2ms \
         --synchronous-standby-names 'ANY 2 (a,b,c)'",
    );
    assert_eq!(verdict_and_limit(&result), ["no", "round-trip"]);
    let advice = &result["advice"];
    assert!(advice["settings"]["clients"].is_string(), "{advice}");
    assert_eq!(advice["verified"]["verdict"], "yes");
}

#[test]
fn a_margin_leaves_clients_most_of_their_commits() {
    let plan = "run --format json --link model --rtt 40ms --clients 1 --synchronous-commit on";
    let result = succeed(walsim(plan)).json_lines().remove(0);
    // A tenth of the commits is lost at 44.4 ms.
    assert_eq!(result["answer"]["margins"]["fsync"], "4ms");
}

#[test]
fn an_outage_that_ends_at_a_retry_gets_no_flat_verdict() {
    // Real servers missed the retransmission that the model meets by 2 ms, and were 1.98 s behind.
    let load =
        "--link model --rtt 40ms --bandwidth 10Mbit --wal-rate 122KiB/s --warmup 2s --duration 5s";
    for target in ["--max-lag", "--max-data-loss"] {
        let verdict = |outage: &str| {
            let result = run(&format!("{load} {target} 1500ms --outage {outage}"));
            result["answer"]["verdict"].clone()
        };
        assert_eq!(
            ["4s+700ms", "4s+1022ms", "4s+1050ms", "4s+1600ms"].map(verdict),
            ["yes", "marginal", "marginal", "no"],
            "{target}"
        );
    }
    // No retry can get through before a failover that the outage lasts until.
    let cut_off = run(&format!(
        "{load} --max-data-loss 500ms --outage 4s+1022ms --failover 5022ms"
    ));
    assert_eq!(cut_off["answer"]["verdict"], "no");
}

#[test]
fn a_stall_is_marginal_only_where_a_retry_decides() {
    let load = "--link model --rtt 2ms --clients 4 --synchronous-commit on --commit-rate 50";
    let verdicts = ["3s+5s", "3s+6500ms", "3s+8s", "3s+10100ms"]
        .map(|outage| run(&format!("{load} --outage {outage}"))["answer"]["verdict"].clone());
    // Linux retransmits after about 3.3, 6.7 and 13.5 s.
    assert_eq!(verdicts, ["yes", "marginal", "no", "no"]);
}

#[test]
fn a_stall_without_end_is_not_given_a_length() {
    let result = run("--link model --clients 2 --synchronous-commit remote_apply --apply-rate 0");
    assert!(
        reason(&result).contains("still waiting"),
        "{}",
        reason(&result)
    );
}

#[test]
fn a_window_does_not_open_on_a_hole_in_the_stream() {
    let result = run("--link model --rtt 300ms --tcp-wmem 128MiB --tcp-rmem 128MiB");
    assert_near(&result, "/bytes_per_second", 125e6 * 1448.0 / 1500.0, 0.01);
}

#[test]
fn a_pause_and_a_short_queue_are_not_blamed_on_the_hardware() {
    let paused = run(
        "--link model --rtt 20ms --wal-rate 1MiB/s --apply-rate 5MiB/s --replay-pause 1min+1h \
         --failover 50min --max-failover-time 1min",
    );
    assert_eq!(verdict_and_limit(&paused), ["no", "stall"]);
    let near = run(
        "--link model --rtt 2ms --bandwidth 1250Mbit --disk-rate 125MiB/s --fsync 1ms --wal-rate 90MiB/s",
    );
    assert_eq!(near["advice"]["settings"], json!({"congestion": "bbr"}));
}
