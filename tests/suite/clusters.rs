//! Standbys with links of their own: quorums, cascades, and the answers for them.

use serde_json::{Value, json};

use crate::measured::ClusterFigure;
use crate::real_servers::{assert_within, on};
use crate::support::*;

/// Two standbys, 20 ms and 100 ms away.
const TWO: &str =
    "--standby near,far --standby near.rtt=20ms --standby far.rtt=100ms --duration 2s";

fn model(settings: &str) -> Value {
    run(&format!("--link model {settings}"))
}

fn with_rule(rule: &str, more: &str) -> String {
    format!("{TWO} --clients 4 --synchronous-standby-names '{rule}' {more}")
}

fn of_each(result: &Value, pointer: &str) -> Value {
    let standbys = result["standbys"].as_array().unwrap().iter();
    standbys
        .map(|standby| standby.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(
        text.as_str().unwrap().contains(words),
        "{words:?} is not in {text}"
    );
}

#[test]
fn the_model_is_within_a_tenth_of_real_clusters() {
    for figures in ClusterFigure::all().chunk_by(|a, b| a.flags == b.flags) {
        let result = model(&figures[0].flags);
        for ClusterFigure { figure, real, .. } in figures {
            assert_within(&result, figure, real * 0.9, real * 1.1);
        }
    }
}

#[test]
fn commits_wait_for_whom_the_rule_names_and_only_the_others_lack_any() {
    for (rule, awaited, ms, far_lacks) in [
        ("ANY 1 (far, near)", "near", 20.0, true),
        ("ANY 2 (*)", "far", 100.0, false),
        ("far, near", "far", 100.0, false),
        ("FIRST 1 (near, far)", "near", 20.0, true),
    ] {
        let result = model(&with_rule(rule, ""));
        assert_within(&result, "/commit_latency_ms/p50", ms, ms + 1.0);
        assert_eq!(
            result["cluster"]["commits"]["waited_for"],
            json!([{"standby": awaited, "share": 1.0}])
        );
        assert_eq!(result["cluster"]["deciding_standby"], awaited);
        assert_eq!(result["limit"], "round-trip");
        assert_within(&result, "/standbys/0/failover/lacked_bytes", 0.0, 0.0);
        // A commit returns after 20 ms, and its WAL is at the far standby after 50 ms.
        let (least, most) = if far_lacks { (0.03, 0.07) } else { (0.0, 0.0) };
        assert_within(&result, "/standbys/1/failover/lacked_seconds", least, most);
    }
}

#[test]
fn a_silent_site_stalls_first_until_the_timeout_and_does_not_stall_any() {
    const LOST: &str = "--standby near.outage=3s+8s --wal-sender-timeout 5s --verify-advice";
    let any = model(&with_rule("ANY 1 (near, far)", LOST));
    assert_within(&any, "/cluster/commits/longest_stall_ms", 0.0, 200.0);
    for (when, ms, awaited) in [
        ("before", 20.0, "near"),
        ("during", 100.0, "far"),
        ("after", 20.0, "near"),
    ] {
        let phase = &any["cluster"]["commits"][format!("{when}_outage")];
        assert_within(phase, "/latency_ms/p50", ms, ms + 1.0);
        assert_eq!(phase["waited_for"][0]["standby"], awaited);
    }
    assert_within(&any, "/standbys/0/failover/lacked_seconds", 8.0, 15.0);
    assert!(any["cluster"]["stalled_by"].is_null());
    assert_says(
        &any["evidence"],
        "far: During the outage a commit takes 100 ms",
    );

    let first = model(&with_rule(
        "FIRST 1 (near, far)",
        &format!("{LOST} --max-commit-latency 1s"),
    ));
    // Only a reply releases the commits, and an idle standby is asked for one every half timeout.
    assert_within(&first, "/cluster/commits/longest_stall_ms", 4900.0, 7600.0);
    assert_eq!(first["cluster"]["stalled_by"], "near");
    assert_eq!(first["answer"]["verdict"], "marginal");
    assert_says(&first["answer"]["reason"], "when near went silent");
    let advice = &first["advice"];
    assert_eq!(
        advice["lines"],
        json!(["synchronous_standby_names = 'ANY 1 (near, far)'"])
    );
    assert_eq!(advice["verified"]["verdict"], "yes");
}

#[test]
fn a_slow_return_from_an_earlier_outage_does_not_hide_the_commits_after_the_last() {
    let outages = "--standby near.outage=3s+8s --standby far.outage=5s+9s";
    let result = model(&with_rule("ANY 1 (*)", outages));
    let commits = &result["cluster"]["commits"];
    assert_within(commits, "/longest_stall_ms", 6000.0, 12000.0);
    assert_within(commits, "/after_outage/latency_ms/p50", 20.0, 21.0);
}

#[test]
fn a_run_waits_for_an_outage_that_starts_after_its_duration() {
    let result = model(&with_rule("near, far", "--standby near.outage=15s+2s"));
    assert_eq!(result["cluster"]["stalled_by"], "near");
    assert_within(
        &result,
        "/cluster/commits/longest_stall_at_seconds",
        14.9,
        15.1,
    );
    assert_eq!(result["warnings"], json!([]));
}

#[test]
fn a_missed_latency_is_laid_on_the_standby_that_stood_in() {
    let more = "--standby near.outage=3s+2s --max-commit-latency 50ms";
    let command = format!(
        "run --link model --format json {}",
        with_rule("ANY 1 (*)", more)
    );
    let result = finish(walsim(&command))
        .expect_status(4)
        .json_lines()
        .remove(0);
    assert_eq!(result["advice"]["settings"], json!({"far.rtt": "25ms"}));
}

#[test]
fn the_worst_standby_decides_and_the_advice_changes_only_that_one() {
    let result = model(&format!(
        "{TWO} --wal-rate 2MiB/s --bandwidth 50Mbit --standby far.bandwidth=10Mbit --verify-advice"
    ));
    assert_eq!(of_each(&result, "/answer/verdict"), json!(["yes", "no"]));
    assert_eq!(
        of_each(&result, "/limit"),
        json!(["wal-supply", "bandwidth"])
    );
    assert_eq!(result["answer"]["verdict"], "no");
    assert_eq!(result["limit"], "bandwidth");
    assert_eq!(result["lag"], result["standbys"][1]["lag"]);
    let advice = &result["advice"];
    assert_eq!(*advice, result["standbys"][1]["advice"]);
    assert_eq!(advice["standby"], "far");
    assert_eq!(
        advice["verified"]["changed"],
        json!({"far.bandwidth": "26Mbit"})
    );
    assert_eq!(advice["verified"]["verdict"], "yes");
}

#[test]
fn advice_for_two_standbys_that_fall_behind_mends_both() {
    let result = model(&format!(
        "{TWO} --wal-rate 2MiB/s --bandwidth 10Mbit --verify-advice"
    ));
    let verified = &result["advice"]["verified"];
    assert_eq!(
        verified["changed"],
        json!({"near.bandwidth": "26Mbit", "far.bandwidth": "26Mbit"})
    );
    assert_eq!(verified["verdict"], "yes");
}

#[test]
fn a_cascade_is_held_back_by_its_narrowest_step_and_not_by_replay_above() {
    let cascade = |more: &str| {
        model(&format!(
            "{TWO} --standby far.upstream=near --wal-rate 2MiB/s --bandwidth 50Mbit {more}"
        ))
    };
    let above = cascade("--standby near.bandwidth=10Mbit");
    assert_eq!(of_each(&above, "/answer/verdict"), json!(["no", "no"]));
    assert_eq!(of_each(&above, "/advice/standby"), json!(["near", "near"]));

    let below = cascade("--standby far.tcp_wmem=64KiB");
    assert_eq!(
        of_each(&below, "/limit"),
        json!(["wal-supply", "send-buffer"])
    );
    assert_says(&below["advice"]["lines"][0], "# on near");

    let paused = cascade("--standby near.apply_rate=0");
    assert_eq!(of_each(&paused, "/answer/verdict"), json!(["no", "yes"]));
    // Half a round trip to the upstream, and a whole one from there.
    assert_within(&paused, "/standbys/1/lag/flush/mean_ms", 110.0, 115.0);
}

#[test]
fn a_lag_that_an_upstream_passes_on_is_laid_on_it() {
    let settings = "--standby a,b --standby a.rtt=300ms --standby b.rtt=2ms --standby \
                    b.upstream=a --wal-rate 1MiB/s";
    let command =
        format!("run --link model --format json {settings} --duration 2s --max-lag 100ms");
    let result = finish(walsim(&command))
        .expect_status(4)
        .json_lines()
        .remove(0);
    assert_within(&result, "/standbys/0/answer/peak_lag_ms", 300.0, 310.0);
    assert_within(&result, "/standbys/1/answer/peak_lag_ms", 152.0, 160.0);
    assert_eq!(
        result["standbys"][1]["advice"]["settings"],
        json!({"a.rtt": "75ms"})
    );
}

#[test]
fn standbys_that_share_a_link_are_listed_and_are_no_cluster() {
    let result = model("--standbys 2 --bandwidth 20Mbit --duration 2s");
    assert_eq!(of_each(&result, "/name"), json!(["standby1", "standby2"]));
    assert_eq!(
        result["bytes_per_second"],
        result["standbys"][0]["bytes_per_second"]
    );
    assert!(result["cluster"].is_null() && result["advice"]["standby"].is_null());
}

#[test]
fn a_sweep_varies_one_standby_or_the_rule_and_every_format_shows_each_standby() {
    let home = scratch();
    let (file, page) = (
        home.path().join("runs.jsonl"),
        home.path().join("page.html"),
    );
    let lists = "--standby far.bandwidth=50Mbit,10Mbit --wal-rate 2MiB/s --bandwidth 50Mbit";
    succeed(walsim(&format!(
        "sweep --link model {TWO} {lists} --output {}",
        file.display()
    )));
    let report = |more: &str| succeed(walsim(&format!("report {} {more}", file.display())));
    let cells = report("--format json").json_lines();
    assert_eq!(cells[0]["metrics"]["flush_lag_ms"]["verdict"], "slower");
    assert_eq!(of_each(&cells[0], "/verdict"), json!(["yes", "no"]));
    let csv = report("--format csv").stdout;
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_deserialize();
    let rows: Vec<std::collections::HashMap<String, String>> = rows.map(Result::unwrap).collect();
    assert_eq!(rows[0]["far.bandwidth_bits_per_second"], "10000000");
    assert_eq!(
        [&rows[0]["near.verdict"], &rows[0]["far.verdict"]],
        ["yes", "no"]
    );
    assert!(
        report("--format markdown --details")
            .stdout
            .contains("| far     | no     | bandwidth |")
    );
    let table = report(&format!("--details --html {}", page.display())).stdout;
    assert!(
        table.contains("The standbys at far.bandwidth 10Mbit:"),
        "{table}"
    );
    let page = std::fs::read_to_string(page).unwrap();
    assert_eq!(page.matches("<td>far</td>").count(), 2);

    let rules = with_rule(
        "ANY 1 (near, far),FIRST 1 (near, far)",
        "--standby near.outage=3s+2s",
    );
    let table = succeed(walsim(&format!("sweep --link model {rules}"))).stdout;
    assert!(
        table.starts_with("Both keep up.") && table.contains("- synchronous_standby_names FIRST 1"),
        "{table}"
    );
}

#[test]
fn sixteen_long_names_in_a_chain_fit_the_terminal() {
    let name = |index: usize| format!("{index:x}").repeat(63);
    let upstreams =
        (1..16).map(|index| format!("--standby {}.upstream={}", name(index), name(index - 1)));
    let names: Vec<_> = (0..16).map(name).collect();
    let flags = format!(
        "--standby {} {}",
        names.join(","),
        upstreams.collect::<Vec<_>>().join(" ")
    );
    let home = scratch();
    let page = home.path().join("page.html");
    let settings = format!(
        "--clients 1 --synchronous-commit on --rtt 10ms --bandwidth 5Mbit --duration 1s --html {}",
        page.display()
    );
    let output = succeed(walsim(&format!(
        "run --link model --no-margins {flags} {settings}"
    )))
    .stdout;
    assert!(output.contains("other 15"), "{output}");
    assert!(
        output.lines().all(|line| line.chars().count() <= 100),
        "{output}"
    );
    assert_eq!(
        std::fs::read_to_string(page)
            .unwrap()
            .matches(" away")
            .count(),
        16
    );
}

#[test]
fn a_layout_that_cannot_work_is_refused_by_name() {
    let home = scratch();
    let file = home.path().join("cluster.toml");
    let standby = |name: &str, more: &str| format!("[[standby]]\nname = '{name}'\n{more}\n");
    let rule = |rule: &str| format!("clients = 1\nsynchronous_standby_names = '{rule}'\n");
    for (parts, words) in [
        (
            vec![standby("a", "upstream = 'x'")],
            "the upstream of a: \"x\" is an unknown standby",
        ),
        (vec![standby("a", "upstream = 'a'")], "a cycle, a -> a"),
        (
            vec![
                standby("a", "upstream = 'b'"),
                standby("b", "upstream = 'a'"),
            ],
            "a cycle, a -> b -> a",
        ),
        (
            vec![standby("a", ""), standby("A", "")],
            "line 5: \"A\" is a duplicate name",
        ),
        (
            vec![rule("ANY 2 (a)"), standby("a", "")],
            "the quorum can never be met",
        ),
        (
            vec![rule("ANY 1 (a, x)"), standby("a", "")],
            "\"x\" is an unknown standby",
        ),
        (
            vec![
                rule("FIRST 2 (a, b)"),
                standby("a", ""),
                standby("b", "upstream = 'a'"),
            ],
            "a cascading standby (b) cannot be synchronous",
        ),
        (
            vec![standby("a", "clients = 2")],
            "is for the whole cluster",
        ),
        (vec![standby("primary", "")], "cannot name a standby"),
        (vec!["[[standby]]\n".repeat(17)], "at most 16 standbys"),
    ] {
        std::fs::write(&file, parts.concat()).unwrap();
        for command in ["run", "sweep"] {
            finish(walsim(&format!(
                "{command} --link model {}",
                file.display()
            )))
            .expect_error(2, words);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and tun"]
fn real_and_simulated_nodes_wait_for_a_quorum_and_forward_to_a_cascade() {
    let newest = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major)
        .unwrap();
    let cascade = "--standby end --standby end.upstream=near --standby end.rtt=40ms --bandwidth \
                   20Mbit --warmup 1s";
    let settings =
        with_rule("ANY 2 (near, far)", cascade).replace("--duration 2s", "--duration 1s");
    for nodes in [settings.clone(), on(&newest, &settings)] {
        let result = run(&format!("--link tun {nodes}"));
        assert_within(&result, "/commit_latency_ms/p50", 100.0, 125.0);
        assert_eq!(
            result["cluster"]["commits"]["waited_for"][0]["standby"],
            "far"
        );
        assert_within(&result, "/standbys/2/lag/flush/mean_ms", 48.0, 90.0);
    }
}

const NEAR_AND_FAR: &str = "--link model --standby near,far --standby near.rtt=12ms --standby \
                            far.rtt=140ms --wal-rate 12MiB/s --bandwidth 400Mbit";

#[test]
fn the_slow_start_of_a_far_standby_is_not_counted_in_the_commits() {
    let rule = "--clients 4 --synchronous-standby-names 'ANY 2 (near, far)' --duration 3s";
    let result = run(&format!("{NEAR_AND_FAR} {rule}"));
    let p99 = result["commit_latency_ms"]["p99"].as_f64().unwrap();
    assert!((140.0..160.0).contains(&p99), "{p99}");
}

#[test]
fn catching_up_after_an_outage_includes_replay() {
    let result = run(&format!(
        "{NEAR_AND_FAR} --standby near.outage=3s+10s --apply-rate 13MiB/s"
    ));
    // Over 120MiB are replayed with 1MiB/s to spare.
    assert_within(&result, "/standbys/0/catch_up_seconds", 115.0, 200.0);
}
