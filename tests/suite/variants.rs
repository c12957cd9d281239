//! Sweeps of named variants.

use serde_json::Value;

use crate::support::*;
use crate::sweep::within;

const SCENARIO: &str = "link = model\nrtt = [80ms, 160ms]\ntcp_wmem = 1MiB\ntcp_rmem = \
                        32MiB\n[[variant]]\nname = stock\n[[variant]]\nname = twice the \
                        buffer\ntcp_wmem = 2MiB\n[[variant]]\nname = a narrow link\nbandwidth = \
                        10Mbit\nfsync = 1ms\n";

fn cells(directory: &std::path::Path, sweep: &str, file: &str) -> Vec<Value> {
    succeed(within(directory, &format!("sweep {sweep} --output {file}")));
    let report = succeed(within(directory, &format!("report {file} --format json")));
    let figures =
        |it: Value| serde_json::json!([it["settings"], it["variant"], it["ratio"], it["verdict"]]);
    report.json_lines().into_iter().map(figures).collect()
}

#[test]
fn each_variant_is_ranked_against_the_first_however_the_sweep_is_given() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("s.toml"), SCENARIO).unwrap();
    let first = cells(home.path(), "s.toml", "a.jsonl");
    assert_eq!(first.len(), 6);
    for group in first.chunks(3) {
        let verdicts: Vec<_> = group.iter().map(|it| [&it[1], &it[3]]).collect();
        assert_eq!(
            verdicts,
            [
                ["stock", "baseline"],
                ["twice the buffer", "faster"],
                ["a narrow link", "slower"]
            ]
        );
        // A send buffer carries its size in each round trip.
        assert!(
            (1.8..2.2).contains(&group[1][2].as_f64().unwrap()),
            "{}",
            group[1]
        );
    }
    let flags = "--link model --rtt 80ms,160ms --tcp-wmem 1MiB --tcp-rmem 32MiB --variant stock \
                 --variant 'twice the buffer:tcp_wmem=2MiB' --variant 'a narrow \
                 link:bandwidth=10Mbit,fsync=1ms'";
    assert_eq!(cells(home.path(), flags, "b.jsonl"), first);
    assert_eq!(cells(home.path(), "a.jsonl", "c.jsonl"), first);
    let printed = succeed(walsim(&format!("sweep --print {flags}"))).stdout;
    std::fs::write(home.path().join("p.toml"), printed).unwrap();
    assert_eq!(cells(home.path(), "p.toml", "d.jsonl"), first);
}

#[test]
fn variants_that_cannot_be_compared_are_refused() {
    for (flags, cause) in [
        ("--variant a", "at least two"),
        ("--variant a --variant a:rtt=1ms", "names two variants"),
        ("--variant a --variant rtt=1ms", "needs a name"),
        ("--variant a --variant b:rtt=1ms,2ms", "one value"),
        ("--variant a --variant b:repeat=2", "one value"),
        ("--variant a --variant b:rtt", "setting=value"),
        (
            "--variant a --variant b:rtt=1ms --rtt 5ms,9ms",
            "has a list",
        ),
    ] {
        let refused = finish(walsim(&format!("sweep --link model {flags}"))).expect_status(2);
        assert!(
            refused.stderr.contains(cause),
            "{flags}: {}",
            refused.stderr
        );
    }
}

#[test]
fn grids_may_not_differ_in_what_a_variant_sets() {
    let home = tempfile::tempdir().unwrap();
    let grids = "[[grid]]\nfsync = 0\n[[grid]]\nfsync = 9ms\n";
    std::fs::write(home.path().join("s.toml"), format!("{SCENARIO}{grids}")).unwrap();
    finish(within(home.path(), "sweep s.toml")).expect_error(2, "fsync differs between grids");
}

#[test]
fn a_flag_does_not_vouch_for_the_build_that_a_files_variant_names() {
    let home = tempfile::tempdir().unwrap();
    let text = "[[variant]]\nname = a\n[[variant]]\nname = b\npostgres = /theirs/bin\n";
    std::fs::write(home.path().join("s.toml"), text).unwrap();
    let refused = finish(within(home.path(), "sweep s.toml --postgres /mine/bin")).expect_status(2);
    assert!(
        refused.stderr.contains("/theirs/bin\" can run code"),
        "{}",
        refused.stderr
    );
}
