//! Holds the verdicts, the limits and the advice of random set-ups against experiments.
//!
//! The truth never comes from the judge. A verdict is held against the lag and the commits of a long run. A
//! limit is held against relieving each candidate in turn, and advice against a run that takes it. Those
//! experiments are made on the model link. docs/development/testing.md has the variables for a larger audit.

use std::collections::BTreeMap;
use std::process::Command;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use crate::support::*;

type SetUp = BTreeMap<String, String>;

/// Each setting is drawn evenly from its list. A dash leaves the default.
const CHOICES: &[(&str, &str)] = &[
    ("rtt", "2ms 5ms 17ms 40ms 74ms 86ms 171ms 265ms"),
    ("bandwidth", "50Mbit 100Mbit 200Mbit 500Mbit -"),
    ("loss", "- - - - - - 0.001% 0.01% 0.1%"),
    ("congestion", "- - - - bbr"),
    ("tcp_wmem", "512KiB 1MiB - - - 16MiB 64MiB"),
    ("tcp_rmem", "1MiB 2MiB - - 32MiB 64MiB"),
    ("max_wal_send", "- - - - 1MiB 16MiB"),
    ("fsync", "- - 1ms 2ms 5ms 10ms 50ms"),
    ("disk_rate", "- - - - - 10MiB/s 40MiB/s"),
    ("apply_rate", "- - - - - 8MiB/s 30MiB/s"),
    ("read_latency", "- - - - - - - 2ms 10ms"),
];
const NOT_ON_REAL_SERVERS: &[&str] = &["max_wal_send", "apply_rate", "read_latency"];

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("WALSIM_AUDIT_{name}")).ok()?;
    Some(
        text.parse()
            .ok()
            .unwrap_or_else(|| panic!("WALSIM_AUDIT_{name} cannot be {text}")),
    )
}

/// With the `name=value` words changed; a dash for a value restores the default.
fn with(setup: &SetUp, words: &str) -> SetUp {
    let mut setup = setup.clone();
    for (name, value) in words
        .split_whitespace()
        .map(|word| word.split_once('=').unwrap())
    {
        setup.insert(name.to_owned(), value.to_owned());
    }
    setup.retain(|_, value| value != "-");
    setup
}

fn flags(setup: &SetUp) -> String {
    let flag = |(name, value): (&String, &String)| format!("--{} {value}", name.replace('_', "-"));
    setup.iter().map(flag).collect::<Vec<_>>().join(" ")
}

fn run_on(link: &str, setup: &SetUp) -> Value {
    let mut command = Command::new(variable("BINARY").unwrap_or(WALSIM.to_owned()));
    command.args(
        shlex::split(&format!(
            "run --format json --no-margins {link} {}",
            flags(setup)
        ))
        .unwrap(),
    );
    let finished = finish(command);
    assert!(
        matches!(finished.status, Some(0 | 4)),
        "{}: {}",
        flags(setup),
        finished.stderr
    );
    finished.json_lines().remove(0)
}

fn modelled(setup: &SetUp) -> Value {
    run_on("--link model", setup)
}

/// What is under audit: the model, unless a link or real servers are named.
fn judged(setup: &SetUp) -> Value {
    run_on(
        &variable("FLAGS").unwrap_or("--link model".to_owned()),
        setup,
    )
}

fn number(result: &Value, pointer: &str) -> f64 {
    result
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or(0.0)
}

/// A setting's number, where all its values have the same unit.
fn amount(setup: &SetUp, name: &str) -> Option<f64> {
    setup
        .get(name)?
        .trim_end_matches(|c: char| !c.is_ascii_digit())
        .parse()
        .ok()
}

/// What a standby with a backlog flushes and replays, in MiB/s.
fn capacity(setup: &SetUp) -> f64 {
    let length = if setup.contains_key("loss") {
        "warmup=60s duration=400s"
    } else {
        "warmup=20s duration=40s"
    };
    let no_load = "wal_rate=- clients=- commit_rate=- commit_size=- synchronous_commit=- \
                   primary_fsync=- max_lag=- max_commit_latency=-";
    let flushed = mib_per_second(&modelled(&with(setup, &format!("{no_load} {length}"))));
    flushed.min(amount(setup, "apply_rate").unwrap_or(f64::MAX))
}

struct Audit {
    random: Xoshiro256PlusPlus,
    cases: usize,
    tallies: BTreeMap<&'static str, usize>,
}

impl Audit {
    fn new(cases: usize) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(variable("SEED").unwrap_or(1));
        Self {
            random,
            cases: variable("CASES").unwrap_or(cases),
            tallies: BTreeMap::new(),
        }
    }

    fn pick(&mut self, values: &str) -> String {
        (*values
            .split(' ')
            .collect::<Vec<_>>()
            .choose(&mut self.random)
            .unwrap())
        .to_owned()
    }

    fn draw_hosts_and_link(&mut self) -> SetUp {
        let is_real = variable::<String>("FLAGS").is_some_and(|flags| flags.contains("--postgres"));
        let choices = CHOICES
            .iter()
            .filter(|(name, _)| !is_real || !NOT_ON_REAL_SERVERS.contains(name));
        let words: Vec<_> = choices
            .map(|(name, values)| format!("{name}={}", self.pick(values)))
            .collect();
        with(&SetUp::new(), &words.join(" "))
    }

    fn draw_commits(&mut self) -> String {
        format!(
            "clients={} synchronous_commit={} primary_fsync={} commit_size={}",
            self.pick("1 8 32"),
            self.pick("on on on remote_write remote_apply local"),
            self.pick("1ms 1ms 5ms 20ms"),
            self.pick("- - - 8KiB 256KiB")
        )
    }

    /// Writes `mean` MiB/s: steadily, in bursts, or in steps with a short or a long period.
    fn draw_wal_rate(&mut self, mean: f64) -> String {
        let kib = |mib: f64| (mib * 1024.0).max(1.0).round();
        match &*self.pick("steady steady steady burst steps long-steps") {
            "burst" => format!("wal_rate={}KiB/5s", kib(mean * 5.0)),
            "steps" => format!(
                "wal_rate={}KiB/s@2s+{}KiB/s@6s",
                kib(mean * 2.5),
                kib(mean * 0.5)
            ),
            "long-steps" => format!(
                "wal_rate={}KiB/s@45s+{}KiB/s@15s",
                kib(mean * 0.5),
                kib(mean * 2.5)
            ),
            _ => format!("wal_rate={}KiB/s", kib(mean)),
        }
    }

    fn draw_load(&mut self, hosts: &SetUp, capacity: f64) -> SetUp {
        // From a fifth of the capacity to two and a half times it, evenly on a logarithmic scale.
        let mean = capacity * self.random.random_range(0.2f64.ln()..2.5f64.ln()).exp();
        let (wal_rate, commits) = (self.draw_wal_rate(mean), self.draw_commits());
        let lag = format!("max_lag={}", self.pick("- - - 500ms 5s 64MiB"));
        let latency = format!("max_commit_latency={}", self.pick("- - 30ms 300ms"));
        let rate = format!("commit_rate={}", self.pick("- 20 100 500"));
        let words = match &*self.pick("wal wal wal commits both") {
            "wal" => format!("{wal_rate} {lag}"),
            "commits" => format!("{commits} {rate} {latency}"),
            _ => format!("{wal_rate} {commits} commit_size=- {rate} {latency}"),
        };
        with(hosts, &words)
    }

    fn count(&mut self, what: &'static str) {
        *self.tallies.entry(what).or_default() += 1;
    }

    fn note(&mut self, what: &'static str, setup: &SetUp, detail: impl std::fmt::Display) {
        println!("{what}: {}\n    {detail}", flags(setup));
        self.count(what);
    }

    #[track_caller]
    fn expect_at_most(&self, percent: usize, what: &str, of: &str) {
        let count = |name| self.tallies.get(name).copied().unwrap_or(0);
        assert!(count(of) > 0, "no case was among the {of}");
        assert!(
            count(what) * 100 <= count(of) * percent,
            "{} {what} among {} {of}",
            count(what),
            count(of)
        );
    }

    /// Takes the advice, and compares the figure that it is meant to improve.
    fn try_advice(&mut self, setup: &SetUp, result: &Value) {
        let Some(changes) = result["advice"]["settings"]
            .as_object()
            .filter(|it| !it.is_empty())
        else {
            return;
        };
        let words: Vec<_> = changes
            .iter()
            .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))
            .collect();
        let metric = result["advice"]["metric"].as_str().unwrap();
        let goodness = |setup: &SetUp| match metric {
            "commits" => number(&long_run(setup), "/commits_per_second"),
            "commit-p99" => 1.0 / number(&long_run(setup), "/commit_latency_ms/p99"),
            "lag" => 1.0 / number(&long_run(setup), "/lag/apply/max_ms"),
            _ => capacity(setup),
        };
        let gain = goodness(&with(setup, &words.join(" "))) / goodness(setup);
        let detail = format!("{}: {words:?} gave {gain:.2}x in {metric}", result["limit"]);
        self.count("pieces of advice");
        if gain < 1.03 {
            self.note("did not help", setup, &detail);
        }
        if gain < 0.97 {
            self.note("did harm", setup, &detail);
        }
    }

    fn finish(&self) {
        println!("{:#?}", self.tallies);
        self.expect_at_most(5, "did not help", "pieces of advice");
        self.expect_at_most(0, "did harm", "pieces of advice");
    }
}

/// Of whole periods, and with another seed than the run that is judged. Without targets, it is only a record.
fn long_run(setup: &SetUp) -> Value {
    let is_slow =
        setup.contains_key("loss") || setup.get("wal_rate").is_some_and(|it| it.contains("@45s"));
    let length = if is_slow { "720s" } else { "120s" };
    modelled(&with(
        setup,
        &format!("duration={length} seed=77 max_lag=- max_commit_latency=-"),
    ))
}

/// Whether the long run carried the load within the targets, by its raw figures.
fn is_carried(setup: &SetUp, long: &Value) -> bool {
    let series = long["series"].as_array().unwrap();
    let least_lag = |seconds: &[Value]| {
        seconds
            .iter()
            .map(|it| number(it, "/apply_lag_bytes"))
            .fold(f64::MAX, f64::min)
    };
    let quarter = series.len() / 4;
    let growth = least_lag(&series[3 * quarter..]) - least_lag(&series[quarter..2 * quarter]);
    let flushed_meanwhile = number(long, "/bytes_per_second") * 2.0 * quarter as f64;
    let within_lag = match setup.get("max_lag").map(String::as_str) {
        None => true,
        Some("64MiB") => number(long, "/lag/apply/max_bytes") <= 64.0 * MIB,
        Some("5s") => number(long, "/lag/apply/max_ms") <= 5000.0,
        Some(_) => number(long, "/lag/apply/max_ms") <= amount(setup, "max_lag").unwrap(),
    };
    growth <= (0.01 * flushed_meanwhile).max(0.25 * MIB)
        && within_lag
        && amount(setup, "max_commit_latency")
            .is_none_or(|most| number(long, "/commit_latency_ms/p99") <= most)
        && amount(setup, "commit_rate")
            .is_none_or(|asked| number(long, "/commits_per_second") >= 0.98 * asked)
}

#[test]
fn verdicts_agree_with_long_runs() {
    let mut audit = Audit::new(8);
    for _ in 0..audit.cases {
        let hosts = audit.draw_hosts_and_link();
        let capacity = capacity(&hosts);
        let setup = audit.draw_load(&hosts, capacity);
        let (result, long) = (judged(&setup), long_run(&setup));
        let (verdict, truth) = (
            result["answer"]["verdict"].as_str().unwrap(),
            is_carried(&setup, &long),
        );
        let detail = format!(
            "{verdict}, of a capacity of {capacity:.1} MiB/s: {} {}",
            result["answer"]["reason"], result["evidence"]
        );
        audit.count("verdicts");
        if verdict == if truth { "no" } else { "yes" } {
            audit.note("were wrong", &setup, &detail);
        }
        if verdict == "no" && ["unknown", "wal-supply"].contains(&result["limit"].as_str().unwrap())
        {
            audit.note("gave no cause", &setup, &detail);
        }
        if (number(&long, "/standby/wal_bytes_per_second") / MIB / capacity - 1.0).abs() > 0.25 {
            audit.count("loads far from capacity");
            if verdict == "marginal" {
                audit.note("were marginal", &setup, &detail);
            }
        }
        audit.try_advice(&setup, &result);
    }
    audit.finish();
    audit.expect_at_most(1, "were wrong", "verdicts");
    audit.expect_at_most(1, "gave no cause", "verdicts");
    audit.expect_at_most(10, "were marginal", "loads far from capacity");
}

/// Each limit that the set-up has, with the change that relieves it.
fn reliefs(setup: &SetUp) -> Vec<(&'static str, String)> {
    let given = |name| setup.contains_key(name);
    let wider = amount(setup, "bandwidth").unwrap_or(1000.0) * 4.0;
    let nearer = amount(setup, "rtt").unwrap() / 4.0;
    let all = [
        ("bandwidth", true, format!("bandwidth={wider}Mbit")),
        ("send-buffer", true, "tcp_wmem=256MiB".to_owned()),
        ("receive-window", true, "tcp_rmem=256MiB".to_owned()),
        (
            "receiver-flush",
            given("fsync") || given("disk_rate"),
            "fsync=- disk_rate=-".to_owned(),
        ),
        ("loss", given("loss"), "loss=-".to_owned()),
        (
            "sender-read",
            given("read_latency"),
            "read_latency=-".to_owned(),
        ),
        ("apply", given("apply_rate"), "apply_rate=-".to_owned()),
        ("round-trip", given("clients"), format!("rtt={nearer}ms")),
        (
            "primary-flush",
            given("clients"),
            "primary_fsync=100us".to_owned(),
        ),
    ];
    all.into_iter()
        .filter(|(_, applies, _)| *applies)
        .map(|(limit, _, words)| (limit, words))
        .collect()
}

#[test]
fn limits_are_what_relieving_shows() {
    let mut audit = Audit::new(8);
    for case in 0..audit.cases {
        let mut setup = audit.draw_hosts_and_link();
        if case % 3 == 2 {
            setup = with(&setup, &audit.draw_commits());
        }
        let figure = |setup: &SetUp| {
            if !setup.contains_key("clients") {
                return capacity(setup);
            }
            number(
                &modelled(&with(setup, "duration=20s")),
                "/commits_per_second",
            )
        };
        let (result, before) = (judged(&setup), figure(&setup));
        let gain = |(limit, words): (&'static str, String)| {
            (figure(&with(&setup, &words)) / before, limit)
        };
        let mut gains: Vec<_> = reliefs(&setup).into_iter().map(gain).collect();
        gains.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Clients that do not wait for the standby may outrun it, and then their rate is not what is short.
        let is_comparable = result["answer"].is_null() || result["answer"]["verdict"] == "yes";
        if gains[0].0 >= 1.25 && gains[1].0 <= 1.1 && is_comparable {
            audit.count("clear limits");
            if result["limit"] != gains[0].1 {
                let detail = format!(
                    "{} for {:.2?}: {}",
                    result["limit"],
                    &gains[..2],
                    result["evidence"]
                );
                audit.note("were misnamed", &setup, detail);
            }
        }
        audit.try_advice(&setup, &result);
    }
    audit.finish();
    audit.expect_at_most(2, "were misnamed", "clear limits");
}
