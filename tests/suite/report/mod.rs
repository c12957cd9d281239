//! `walsim report`, on a kept file of results format 1 and on changed copies of it.

mod files;
mod findings;
mod formats;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

const SAMPLE: &str = "tests/samples/results-format-1.jsonl";

fn sample_text() -> String {
    std::fs::read_to_string(SAMPLE).unwrap()
}

fn sample_runs() -> Vec<Value> {
    sample_text()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The sample, with each run changed.
fn changed(change: impl Fn(&mut Value)) -> String {
    let line = |mut run| {
        change(&mut run);
        format!("{run}\n")
    };
    sample_runs().into_iter().map(line).collect()
}

fn report(text: &str, flags: &str) -> Finished {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    finish(walsim(&format!("report {} {flags}", file.path().display())))
}

fn shown(text: &str, flags: &str) -> String {
    report(text, flags).expect_status(0).stdout
}

/// The sample as a live load, which the two cells at 160 ms do not carry. `tried` is what a run with the
/// advice answered.
fn live_sample(tried: Value) -> String {
    changed(|run| {
        let is_far = run["settings"]["rtt"] == "160ms";
        run["settings"]["wal_rate"] = json!("30MiB/s");
        run["lag"] = json!({"flush": {"mean_ms": if is_far { 963_305 } else { 80 }}});
        run["answer"] =
            json!({"verdict": if is_far { "no" } else { "yes" }, "reason": "A reason."});
        run["limit"] = json!(if is_far { "send-buffer" } else { "wal-supply" });
        run["advice"] = json!({"text": "Raise it.", "settings": {"tcp_wmem": "64MiB"}});
        if !tried.is_null() {
            run["advice"]["verified"] = json!({"verdict": tried, "metric": "lag", "ratio": 0.001,
                "bytes_per_second": 2.0 * run["bytes_per_second"].as_f64().unwrap(), "summary": "It was tried."});
        }
    })
}

/// The sample's first run once for each combination of values, three times, with the figures that `fill` gives.
fn swept(axes: &[(&str, &[&str])], fill: impl Fn(&mut Value)) -> String {
    let mut runs = vec![sample_runs().remove(0)];
    (runs[0]["series"], runs[0]["cpu"]) = (json!([]), Value::Null);
    (runs[0]["sweep"]["axes"], runs[0]["sweep"]["command"]) =
        (json!(axes), json!("walsim sweep mine.toml"));
    for (name, values) in axes.iter().chain([&("seed", &["1", "2", "3"][..])]) {
        let with = |run: &Value, value| {
            let mut run = run.clone();
            run["settings"][name] = json!(value);
            run
        };
        runs = runs
            .iter()
            .flat_map(|run| values.iter().map(move |it| with(run, it)))
            .collect();
    }
    runs.iter_mut().for_each(fill);
    runs.iter().map(|run| format!("{run}\n")).collect()
}

/// 432 cells. A large chunk doubles the throughput with a small send buffer, and halves it with the
/// default one on a long link.
fn hundreds_of_cells() -> String {
    let sizes = [
        "128KiB", "256KiB", "512KiB", "1MiB", "2MiB", "4MiB", "8MiB", "16MiB",
    ];
    let axes: [(_, &[_]); 5] = [
        ("rtt", &["20ms", "80ms", "160ms"]),
        ("loss", &["0%", "0.01%", "0.1%"]),
        ("tcp_wmem", &["256KiB", "4MiB", "32MiB"]),
        ("tcp_rmem", &["1MiB", "32MiB"]),
        ("max_wal_send", &sizes),
    ];
    swept(&axes, |run| {
        let of = |name: &str| run["settings"][name].as_str().unwrap();
        let factor = match (of("tcp_wmem"), of("rtt"), of("max_wal_send")) {
            ("256KiB", _, "8MiB" | "16MiB") => 2.0,
            ("4MiB", "80ms" | "160ms", "16MiB") => 0.5,
            _ => 1.0,
        };
        run["bytes_per_second"] = json!(factor * 10.0 * 1_048_576.0);
    })
}
