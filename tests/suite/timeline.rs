//! The fine recording of a run: its file, and what a report draws from it.

use std::path::Path;

use serde_json::Value;

use crate::support::*;
use crate::sweep::within;

const MIB: f64 = (1 << 20) as f64;
const CHUNKS: &str = "--rtt 80ms --tcp-rmem 32MiB --max-wal-send 128KiB,16MiB";

struct Trace(Vec<Value>);

impl Trace {
    fn read(path: &Path) -> Self {
        let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        Self(file["traceEvents"].as_array().unwrap().clone())
    }

    /// With the run's result.
    fn of(flags: &str) -> (Self, Value) {
        let home = scratch();
        let path = home.path().join("t.json");
        let result = run(&format!("{flags} --timeline {}", path.display()));
        (Self::read(&path), result)
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |it| it["name"] == name)
    }

    fn bytes(&self, name: &str) -> impl Iterator<Item = f64> {
        self.named(name)
            .filter_map(|it| it["args"]["bytes"].as_f64())
    }

    /// Over the whole file.
    fn mib_per_second(&self, name: &str) -> f64 {
        let times = self.0.iter().filter_map(|it| it["ts"].as_f64());
        self.bytes(name).sum::<f64>() / MIB / (times.fold(0.0, f64::max) / 1e6)
    }

    /// The same WAL passes each of the `stages`, and no more is in flight than a 1MiB send buffer holds.
    fn check(&self, result: &Value, stages: &[&str]) {
        for stage in stages {
            let share = self.mib_per_second(stage) / mib_per_second(result);
            assert!((0.8..1.25).contains(&share), "{stage}: {share}");
        }
        let most = self.bytes("in flight").fold(0.0, f64::max) / MIB;
        assert!((0.7..1.3).contains(&most), "{most}");
        let mut fsyncs = self.named("fsync");
        assert!(fsyncs.all(|it| it["ts"] == 0 || it["dur"].as_u64() >= Some(4999)));
        for gauge in ["congestion window", "receive window", "in the send buffer"] {
            assert!(self.bytes(gauge).any(|it| it > 0.0), "{gauge}");
        }
    }
}

const PAIR: &str = "--rtt 40ms --tcp-wmem 1MiB --fsync 5ms --duration 2s";
const STAGES: [&str; 5] = ["read", "message", "send", "write", "fsync"];

#[test]
fn the_models_timeline_accounts_for_the_stream_and_changes_nothing() {
    let (trace, result) = Trace::of(&format!("--link model {PAIR}"));
    trace.check(&result, &STAGES);
    assert_eq!(result, run(&format!("--link model {PAIR}")));
    let [sent, heard] = ["status", "reply"].map(|it| trace.named(it).count());
    assert!(sent > 100 && sent.abs_diff(heard) < 20, "{sent} {heard}");
}

#[test]
#[ignore = "needs the tun link"]
fn the_kernels_timeline_accounts_for_the_stream() {
    let (trace, result) = Trace::of(&format!("--link tun {PAIR}"));
    trace.check(&result, &STAGES);
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn real_servers_show_their_socket_and_their_fsyncs() {
    let bin = newest_installation().bin;
    let (trace, result) = Trace::of(&format!("--link tun {PAIR} --postgres {}", bin.display()));
    trace.check(&result, &["fsync"]);
}

#[test]
fn a_sweep_writes_each_cell_and_replaces_only_its_own_file() {
    let home = scratch();
    let sweep = |flags: &str| {
        let flags = format!("sweep --link model --duration 1s {CHUNKS} {flags}");
        finish(within(home.path(), &flags))
    };
    for _ in 0..2 {
        sweep("--timeline t.json").expect_status(0);
    }
    let trace = Trace::read(&home.path().join("t.json"));
    let names = trace.named("process_name").map(|it| &it["args"]["name"]);
    let names: Vec<_> = names.filter_map(Value::as_str).collect();
    assert!(matches!(names[..], [a, b] if a.contains("128KiB") && b.contains("16MiB")));
    std::fs::write(home.path().join("mine.json"), "{}").unwrap();
    sweep("--timeline mine.json").expect_error(2, "not overwritten");
    sweep("--timeline x --html x").expect_error(2, "two outputs");
    finish(walsim("run --link unix --connections 2 --timeline x")).expect_error(2, "stream of WAL");
}

/// The paragraph of a report that begins with `label`, on one line.
fn fact(report: &str, label: &str) -> String {
    let (_, rest) = report.split_once(&format!("\n{label} ")).expect(report);
    let text = rest.split_once(".\n").unwrap().0;
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn the_sentences_tell_the_mechanisms_apart() {
    let home = scratch();
    let flags = format!("sweep --link model {CHUNKS} --tcp-wmem 256KiB,4MiB --output r.jsonl");
    succeed(within(home.path(), &flags));
    let report = succeed(within(home.path(), "report r.jsonl --html r.html")).stdout;
    let (gain, loss) = (fact(&report, "Faster"), fact(&report, "Slower"));
    assert!(
        gain.contains("overruns") && !gain.contains("wakes"),
        "{gain}"
    );
    assert!(
        loss.contains("wakes") && !loss.contains("overruns"),
        "{loss}"
    );
    // Linux wakes a writer when a third of its buffer is free.
    let fill = loss.split_once("% full").unwrap().0.rsplit(' ').next();
    assert!((67..90).contains(&fill.unwrap().parse().unwrap()), "{loss}");
    let page = std::fs::read_to_string(home.path().join("r.html")).unwrap();
    assert_eq!(page.matches("A few round trips with").count(), 2);

    for (flags, cause) in [
        (
            "--tcp-rmem 1MiB --fsync 80ms --max-wal-send 128KiB,16MiB",
            "in fsync",
        ),
        ("--tcp-rmem 1MiB,2MiB", "receive window"),
        ("--tcp-wmem 1MiB,2MiB", "has room for 2 MiB"),
        (
            "--loss 0.1% --congestion cubic,bbr --compare congestion",
            "congestion window",
        ),
    ] {
        let report = succeed(walsim(&format!("sweep --link model --rtt 80ms {flags}"))).stdout;
        assert!(fact(&report, "Faster").contains(cause), "{report}");
    }
}

#[test]
fn tcp_is_blamed_only_where_it_held_the_slower_run_back() {
    let report = |flags: &str| succeed(walsim(&format!("sweep --link model {flags}"))).stdout;
    let overlapping = report(
        "--rtt 20ms --primary-fsync 20ms --clients 16 --synchronous-commit remote_write \
         --send-from flushed,written --compare send_from",
    );
    assert!(overlapping.contains("faster") && !overlapping.contains("send buffer"));
    let slight = report("--rtt 160ms --fsync 2ms --max-wal-send 128KiB,1MiB");
    let loss = fact(&slight, "Slower");
    assert!(loss.contains("full") && !loss.contains("fsync"), "{loss}");
}

#[test]
fn the_curve_of_commit_latency_passes_through_its_percentiles() {
    let result = run("--link model --clients 8 --synchronous-commit on --wal-rate 64MiB/5s");
    let curve = result["commit_latency_curve"].as_array().unwrap();
    assert!(curve.is_sorted_by_key(|it| it[1].as_f64()));
    for (name, percentile) in [("p50", 50.0), ("p99", 99.0), ("max", 100.0)] {
        let point = curve.iter().find(|it| it[0] == percentile).unwrap();
        assert_eq!(point[1], result["commit_latency_ms"][name]);
    }
}

#[test]
fn the_study_of_2017_fits_in_a_mail() {
    let mail = succeed(walsim("sweep max-wal-send --format mail")).stdout;
    assert!(mail.lines().count() < 110, "{mail}");
    assert!(mail.lines().all(|line| line.len() <= 72));
    let text = Vec::from_iter(mail.split_whitespace()).join(" ");
    for words in [
        "Catching up: With 16MiB chunks in place of master, throughput is 0.7",
        "x at the usual settings",
        "best variant is",
        "Under a live load:",
        "overruns",
        "in fsync",
        "wakes",
        "p99",
    ] {
        assert!(text.contains(words), "{words}: {mail}");
    }
}
