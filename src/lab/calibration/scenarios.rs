//! Random scenarios from the range of settings that users have.

mod disasters;

use std::ops::Range;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::spec::Given;
use crate::values::units::{Rate, Spelling};

/// Each setting is drawn evenly from its list, so a value that is there twice is twice as likely.
/// A dash leaves the default.
type Choices = &'static [(&'static str, &'static str)];

const BACKLOG: Choices = &[
    ("rtt", "5ms 10ms 20ms 30ms 40ms 60ms 80ms 120ms 160ms 250ms"),
    ("bandwidth", "20Mbit 50Mbit 100Mbit 200Mbit 500Mbit - - -"),
    ("congestion", "- - - reno bbr"),
    ("tcp_wmem", "512KiB 1MiB 2MiB - - - 16MiB 64MiB"),
    ("tcp_rmem", "512KiB 1MiB 2MiB - - - 32MiB 64MiB"),
    ("max_wal_send", "- - - 256KiB 1MiB 2MiB 4MiB 16MiB"),
    ("fsync", "- - - 2ms 10ms 30ms 100ms"),
    ("jitter", "- - - - 500us 2ms"),
    ("offload", "- - - - - off"),
    ("mtu", "- - - - - - - 1280 9000"),
    ("queue", "- - - - - - 1MiB 32MiB"),
    ("sndbuf", "- - - - - - - - - - 128KiB 1MiB"),
    ("rcvbuf", "- - - - - - - - - - 128KiB 1MiB"),
    ("read_latency", "- - - - - - - - 1ms 5ms"),
    ("disk_rate", "- - - - - - - - - 60MiB/s"),
];
const LOSSES: &str = "0.01% 0.03% 0.1% 0.3% 1%";
/// One scenario in this many has loss.
const LOSSY_EVERY: usize = 5;

/// Links slow enough for many runs to share a small machine.
const COMPARED_BACKLOG: Choices = &[
    ("rtt", "20ms 30ms 40ms 60ms 80ms 120ms 160ms"),
    ("bandwidth", "50Mbit 100Mbit 200Mbit"),
    ("congestion", "- - - - reno bbr"),
    ("tcp_wmem", "256KiB 512KiB 1MiB 2MiB - - 32MiB"),
    ("tcp_rmem", "512KiB 1MiB 2MiB - - 32MiB"),
    ("max_wal_send", "- - - 1MiB"),
    ("fsync", "- - 2ms 2ms 10ms"),
];
/// What a comparison changes. Half are of the chunk size, as most sweeps are.
const CHANGES: [(&str, &str); 8] = [
    ("max_wal_send", "256KiB 512KiB"),
    ("max_wal_send", "1MiB 2MiB"),
    ("max_wal_send", "2MiB 4MiB"),
    ("max_wal_send", "8MiB 16MiB"),
    ("tcp_wmem", "1MiB 8MiB 64MiB"),
    ("tcp_rmem", "1MiB 8MiB 64MiB"),
    ("congestion", "reno bbr"),
    ("fsync", "1ms 5ms 20ms"),
];
/// The kernel meets enough losses in a minute only on a short link.
const OFTEN_LOSSY: Choices = &[("rtt", "10ms 20ms 30ms 40ms"), ("loss", "0.03% 0.1% 0.3%")];

/// Live loads are short and light, so that several pairs of real servers can share a small machine.
const LIVE: Choices = &[
    ("rtt", "5ms 10ms 20ms 30ms 40ms 60ms 80ms 120ms 160ms"),
    ("bandwidth", "10Mbit 20Mbit 50Mbit 100Mbit"),
    ("fsync", "- 1ms 2ms 5ms 10ms"),
    ("primary_fsync", "- - 1ms 2ms"),
    ("congestion", "- - - reno"),
    ("warmup", "2s"),
    ("duration", "5s"),
];
const COMMITS: Choices = &[
    ("clients", "1 2 4 8 16"),
    ("synchronous_commit", "on on on remote_write remote_apply"),
    ("commit_size", "- - 2KiB 8KiB"),
    ("commit_rate", "- - - 20 100"),
];
const PGBENCH: Choices = &[
    ("workload", "tpcb-like simple-update"),
    ("scale", "1 2"),
    ("clients", "1 4 8 16"),
    ("synchronous_commit", "on"),
];
const TIMEOUTS: Choices = &[
    ("wal_sender_timeout", "2s"),
    ("wal_receiver_timeout", "2s"),
    ("wal_retrieve_retry_interval", "1s 2s"),
    ("tcp_user_timeout", "- 1500ms"),
];
const CLUSTER: Choices = &[
    ("standby", "a,b"),
    ("b.rtt", "20ms 40ms 80ms 160ms"),
    ("b.fsync", "- 5ms"),
];
const RULES: [&str; 4] = [
    "ANY 1 (a, b)",
    "ANY 2 (a, b)",
    "FIRST 1 (a, b)",
    "FIRST 1 (b, a)",
];
const OUTAGE_BEGINS: &str = "4s";

struct Draw {
    random: Xoshiro256PlusPlus,
    settings: Given,
}

impl Draw {
    fn new(seed: u64) -> Self {
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            settings: Given::default(),
        }
    }

    fn take(&mut self) -> Scenario {
        Scenario {
            settings: std::mem::take(&mut self.settings),
        }
    }

    fn one_of<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.random.next_u32() as usize % values.len()]
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.settings.insert(name.to_owned(), value.to_string());
    }

    fn pick(&mut self, choices: &[(&str, &str)]) {
        for (name, values) in choices {
            match self.one_of(&Vec::from_iter(values.split(' '))) {
                "-" => {}
                value => self.set(name, value),
            }
        }
    }

    /// A steady load that takes one of these percentages of the bandwidth.
    fn wal_rate(&mut self, percentages: &[u64]) {
        let bandwidth = Rate::parse(&self.settings["bandwidth"]).expect("the choices are rates");
        let size = bandwidth.size_in(Duration::from_millis(10 * self.one_of(percentages)));
        self.set("wal_rate", format!("{}KiB/s", size.bytes() >> 10));
    }

    fn outage(&mut self, name: &str, millis: Range<u32>) {
        let length = millis.start + self.random.next_u32() % (millis.end - millis.start);
        self.set(name, format!("{OUTAGE_BEGINS}+{length}ms"));
    }

    fn cluster(&mut self) {
        self.pick(COMMITS);
        self.pick(CLUSTER);
        let rule = self.one_of(&RULES);
        self.set("synchronous_standby_names", rule);
    }

    /// The kinds take turns, so that any ten scenarios have them all.
    fn live_load(&mut self, number: usize) {
        const BLIP: Range<u32> = 300..2500;
        const CUT: Range<u32> = 2500..4000;
        self.pick(LIVE);
        match number % 10 {
            0 => {
                self.wal_rate(&[10, 30, 60, 130]);
                self.pick(&[("max_lag", "- 50ms 1s")]);
            }
            1 => self.pick(COMMITS),
            2 => {
                self.pick(COMMITS);
                self.wal_rate(&[5, 20, 40]);
            }
            3 => self.pick(PGBENCH),
            4 => {
                self.wal_rate(&[5, 10, 20, 40]);
                self.outage("outage", BLIP);
            }
            5 => {
                self.pick(COMMITS);
                self.outage("outage", BLIP);
            }
            6 => {
                self.wal_rate(&[5, 10, 20, 40]);
                self.pick(TIMEOUTS);
                self.outage("outage", CUT);
            }
            7 => self.cluster(),
            8 => {
                self.wal_rate(&[10, 30]);
                self.pick(CLUSTER);
                self.pick(&[("b.upstream", "- a")]);
            }
            _ => {
                self.cluster();
                self.pick(TIMEOUTS);
                self.outage("a.outage", CUT);
            }
        }
    }
}

pub struct Scenario {
    pub settings: Given,
}

impl Scenario {
    /// The first scenarios of a seed are the same however many are asked for.
    fn draw(seed: u64, count: usize, fill: impl Fn(&mut Draw, usize)) -> Vec<Self> {
        let mut draw = Draw::new(seed);
        let draw_one = |number| {
            fill(&mut draw, number);
            draw.take()
        };
        (1..=count).map(draw_one).collect()
    }

    pub fn draw_backlogs(seed: u64, count: usize) -> Vec<Self> {
        Self::draw(seed, count, |draw, number| {
            draw.pick(BACKLOG);
            if number.is_multiple_of(LOSSY_EVERY) {
                draw.pick(&[("loss", LOSSES)]);
            }
        })
    }

    /// Baselines, each with the one setting that the other side changes.
    pub fn draw_comparisons(seed: u64, count: usize) -> Vec<(Self, Self)> {
        let mut draw = Draw::new(seed);
        let draw_one = |number: usize| {
            draw.pick(COMPARED_BACKLOG);
            if number.is_multiple_of(LOSSY_EVERY) {
                draw.pick(OFTEN_LOSSY);
            }
            let baseline = draw.take();
            loop {
                let change = draw.one_of(&CHANGES);
                draw.pick(&[change]);
                let change = draw.take();
                if (change.settings.iter())
                    .any(|(name, it)| baseline.settings.get(name) != Some(it))
                {
                    return (baseline, change);
                }
            }
        };
        (1..=count).map(draw_one).collect()
    }

    pub fn draw_live_loads(seed: u64, count: usize) -> Vec<Self> {
        Self::draw(seed, count, Draw::live_load)
    }

    pub fn draw_disasters(seed: u64, count: usize) -> Vec<Self> {
        Self::draw(seed, count, disasters::fill)
    }

    pub fn is_lossy(&self) -> bool {
        self.settings.contains_key("loss")
    }

    /// Under loss one short run says little, so the figure is the mean of several long ones.
    pub fn backlog_runs(&self) -> Vec<Given> {
        let plans: &[&str] = if self.is_lossy() {
            &[
                "warmup=15s duration=45s seed=1",
                "warmup=15s duration=45s seed=2",
                "warmup=15s duration=45s seed=3",
            ]
        } else {
            &["duration=5s"]
        };
        let with = |plan: &&str| {
            let extra = plan
                .split(' ')
                .filter_map(|assignment| assignment.split_once('='));
            let extra = extra.map(|(name, value)| (name.to_owned(), value.to_owned()));
            self.settings.clone().into_iter().chain(extra).collect()
        };
        plans.iter().map(with).collect()
    }

    pub fn label(&self) -> String {
        self.settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::calibration::resolve;
    use crate::network::link::LinkKind;

    #[test]
    fn every_live_scenario_is_a_possible_run() {
        let disasters = Scenario::draw_disasters(7, 300);
        for scenario in Scenario::draw_live_loads(7, 300).iter().chain(&disasters) {
            let spec = resolve(&scenario.settings, LinkKind::Model);
            let spec = spec.unwrap_or_else(|failure| panic!("{}: {failure}", scenario.label()));
            assert!(spec.live_load().is_some(), "{}", scenario.label());
        }
    }
}
