//! pgbench's scripts on the simulated primary.

use serde_json::Value;

use crate::measured::RowLocks;
use crate::support::*;

fn modelled(settings: &str) -> Value {
    run(&format!("--link model --synchronous-commit on {settings}"))
}

fn commits(result: &Value) -> f64 {
    result["commits_per_second"].as_f64().unwrap()
}

/// The real figures are from PostgreSQL 18.6, on a rig that shares no code with walsim.
#[test]
fn the_model_commits_as_often_as_real_servers() {
    for (settings, real, limit) in [
        ("--workload tpcb-like --rtt 80ms", 94.5, "row-locks"),
        ("--workload tpcb-like --rtt 20ms", 335.5, "row-locks"),
        ("--workload simple-update --rtt 80ms", 359.7, "round-trip"),
    ] {
        let result = modelled(&format!("--scale 10 --clients 32 --fsync 2ms {settings}"));
        let ratio = commits(&result) / real;
        assert!((0.85..1.15).contains(&ratio), "{settings}: {ratio}");
        assert_eq!(result["limit"], limit, "{settings}");
        assert_eq!(result["warnings"], serde_json::json!([]), "{settings}");
    }
}

#[test]
fn each_measured_cell_is_matched_or_given_as_at_most() {
    // The one cell of thousands of commits a second is slow to compute, and has a test of its own below.
    for cell in RowLocks::all().iter().filter(|cell| cell.real < 1000.0) {
        let settings = format!(
            "--workload {} --rtt {}ms --scale {} --clients {}",
            cell.workload, cell.rtt_ms, cell.scale, cell.clients
        );
        let result = modelled(&format!("--fsync 2ms --warmup 3s --duration 8s {settings}"));
        let is_at_most = result["answer"]["verdict"] == "marginal";
        assert!(cell.rtt_ms < 10 || !is_at_most, "{settings}");
        let ratio = commits(&result) / cell.real;
        assert!(
            ratio > 0.85 && (is_at_most || ratio < 1.15),
            "{settings}: {ratio}"
        );
    }
}

#[test]
fn one_branch_takes_one_commit_in_each_round_trip() {
    for clients in [1, 2, 128] {
        let result = modelled(&format!(
            "--workload tpcb-like --rtt 100ms --clients {clients}"
        ));
        assert!((9.7..10.1).contains(&commits(&result)), "{clients}");
        let waiting = result["clients_waiting_for_rows"].as_f64().unwrap();
        assert!((waiting - f64::from(clients - 1)).abs() < 0.1, "{waiting}");
    }
}

#[test]
fn the_advice_helps_where_more_clients_would_not() {
    for (settings, limit, changed) in [
        (
            "--scale 10 --clients 32 --commit-rate 200",
            "row-locks",
            "scale",
        ),
        // A second client would only wait for the first one's branch.
        ("--clients 1 --commit-rate 40", "round-trip", "scale"),
        (
            "--scale 5 --clients 20 --commit-rate 200",
            "row-locks",
            "clients",
        ),
        // The page images of a larger scale would not fit this link.
        (
            "--clients 16 --rtt 5ms --bandwidth 20Mbit --warmup 40s --commit-rate 400",
            "row-locks",
            "rtt",
        ),
        // The rows are held so long only because their commits queue for the link.
        (
            "--scale 20 --clients 64 --bandwidth 5Mbit --rtt 10ms --commit-rate 100",
            "bandwidth",
            "bandwidth",
        ),
    ] {
        let result = modelled(&format!("--workload tpcb-like --verify-advice {settings}"));
        let advice = &result["advice"];
        assert_eq!(result["limit"], limit, "{settings}: {}", result["evidence"]);
        assert!(
            advice["settings"][changed].is_string(),
            "{settings}: {advice}"
        );
        assert!(
            advice["verified"]["ratio"].as_f64() > Some(1.5),
            "{settings}: {advice}"
        );
    }
}

/// A real server wrote 15,620 bytes for each of its first 400 transactions at scale 10.
#[test]
fn the_demand_for_wal_is_that_of_the_workload() {
    let result =
        modelled("--workload tpcb-like --scale 10 --clients 16 --commit-rate 30 --rtt 10ms");
    let each = result["standby"]["wal_bytes_per_second"].as_f64().unwrap() / 30.0;
    assert!((each / 15_620.0 - 1.0).abs() < 0.05, "{each}");
    assert_eq!(result["answer"]["verdict"], "yes");
}

/// One branch at 80 ms takes 12.4 commits a second, which ten seconds cannot tell from 14 by counting.
#[test]
fn chance_does_not_decide_whether_a_rate_is_reached() {
    for seed in 1..=3 {
        for (settings, verdict) in [
            ("--scale 50 --clients 8 --commit-rate 20", "yes"),
            ("--clients 128 --commit-rate 14 --duration 5min", "no"),
        ] {
            let result = modelled(&format!("--workload tpcb-like --seed {seed} {settings}"));
            assert_eq!(result["answer"]["verdict"], verdict, "{}", result["answer"]);
        }
        let short = modelled(&format!(
            "--workload tpcb-like --seed {seed} --clients 128 --commit-rate 14"
        ));
        assert_ne!(short["answer"]["verdict"], "yes");
    }
}

#[test]
fn a_rate_that_takes_many_cores_is_given_as_at_most() {
    let result = modelled("--workload simple-update --clients 32 --rtt 2ms --duration 1s");
    let answer = &result["answer"];
    assert!(
        answer["verdict"] == "marginal" && answer["reason"].as_str().unwrap().contains("at most")
    );
}

#[test]
fn what_the_simulated_primary_cannot_run_is_refused() {
    for (settings, cause) in [
        ("--workload tpcb-like", "add --clients"),
        ("--workload bulk --clients 4", "only real servers"),
    ] {
        finish(walsim(&format!("run --link model {settings}"))).expect_error(2, cause);
    }
}
