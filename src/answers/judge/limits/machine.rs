//! The machine that runs the lab is too slow, so the figure is not that of the link.

use std::fmt;
use std::time::Duration;

use super::{FULL, Resource, Rule, Sign};
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::results::{CpuCost, Limit};
use crate::spec::Workload;
use crate::values::glossary::Entry;
use crate::values::words::{self, percent};

pub const CPU: Rule = Rule {
    limit: Limit::Cpu,
    entry: Entry::new(
        "cpu",
        "The cores of the machine that runs walsim are the limit, so the figure describes that \
         machine and not your servers. Stop other work on it, use a faster one, or use `--link \
         model`.",
    ),
    remedies: |_, _| Vec::new(),
};

pub const EMULATOR: Rule = Rule {
    limit: Limit::Emulator,
    entry: Entry::new(
        "emulator",
        "walsim's emulator of the link could not keep up, so the figure is not that of the link \
         that you asked for. Free a core, or lower the bandwidth. `walsim calibrate` shows what \
         this machine can emulate.",
    ),
    remedies: |_, _| {
        vec![Remedy::say(
            "Free a core or lower the bandwidth; `walsim calibrate` shows what this machine can \
             emulate.",
        )]
    },
};

/// Threads that hand work to each other keep a core only this busy.
const FULL_IN_TURNS: f64 = 0.8;
/// A shorter wait for a core is not worth a mention.
const NOTABLE_WAIT: f64 = 0.05;
/// A late packet matters only as far as it lengthens the round trip, by this share.
const NOTABLE_LATENESS: f64 = 0.2;

fn total(cpu: &CpuCost) -> f64 {
    cpu.sender + cpu.receiver + cpu.emulator.unwrap_or(0.0)
}

pub struct BusyEmulator {
    busy: f64,
    added: Duration,
    drops: u64,
    has_failed: bool,
}

impl Sign for BusyEmulator {
    const LIMIT: Limit = Limit::Emulator;

    fn of(run: &Observed) -> Option<Self> {
        let window = run.window()?;
        let (counters, busy) = (window.link?, window.cpu.as_ref()?.emulator?);
        let (added, drops) = (counters.added_delay(), counters.unintended_drops());
        let is_late = counters.fell_behind() && added > run.link().rtt.mul_f64(NOTABLE_LATENESS);
        Some(Self {
            busy,
            added,
            drops,
            has_failed: drops > 0 || is_late,
        })
    }
}

impl Resource for BusyEmulator {
    fn used(&self) -> f64 {
        if self.has_failed {
            1.0
        } else {
            self.busy / FULL
        }
    }
}

impl fmt::Display for BusyEmulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The emulator used {} of a core, added {} to the round trip and dropped {} packets \
             unasked.",
            percent(self.busy),
            words::time(self.added),
            self.drops
        )
    }
}

pub struct BusyEnds {
    cpu: CpuCost,
    cores: usize,
    /// With no delay, two ends that take turns are bound by one core between them.
    take_turns: bool,
}

impl Sign for BusyEnds {
    const LIMIT: Limit = Limit::Cpu;

    fn of(run: &Observed) -> Option<Self> {
        Some(Self {
            cpu: run.window()?.cpu.clone()?,
            cores: run.measurement.cores,
            take_turns: run.link().rtt.is_zero(),
        })
    }
}

impl Resource for BusyEnds {
    fn used(&self) -> f64 {
        let (cpu, waiting) = (&self.cpu, self.cpu.waiting_for_core.unwrap_or(0.0));
        let busiest = (cpu.sender.max(cpu.receiver) + waiting).max(total(cpu) / self.cores as f64);
        let in_turns = self
            .take_turns
            .then(|| (total(cpu) + waiting) / FULL_IN_TURNS);
        (busiest / FULL).max(in_turns.unwrap_or(0.0))
    }
}

impl fmt::Display for BusyEnds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sender, receiver) = (percent(self.cpu.sender), percent(self.cpu.receiver));
        write!(
            f,
            "The sender used {sender} of a core and the receiver {receiver}"
        )?;
        if let Some(share) = self.cpu.waiting_for_core.filter(|&it| it >= NOTABLE_WAIT) {
            let share = percent(share);
            write!(f, ", and one of them waited for a core {share} of the time")?;
        }
        f.write_str(".")
    }
}

pub struct Starved(Option<BusyEnds>);

impl Sign for Starved {
    const LIMIT: Limit = Limit::Cpu;

    fn of(run: &Observed) -> Option<Self> {
        (run.measurement.is_starved()).then(|| Self(BusyEnds::of(run)))
    }
}

impl fmt::Display for Starved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("This machine was short of CPU.")?;
        self.0.iter().try_for_each(|ends| write!(f, " {ends}"))
    }
}

/// For round trips, whose many threads can use several cores.
pub struct BusyCores {
    cpu: CpuCost,
    usable: usize,
}

impl Sign for BusyCores {
    const LIMIT: Limit = Limit::Cpu;

    fn of(run: &Observed) -> Option<Self> {
        let Workload::RoundTrips { connections, .. } = run.spec.workload else {
            return None;
        };
        let cores = if run.spec.measuring.pin {
            1
        } else {
            run.measurement.cores
        };
        Some(Self {
            cpu: run.window()?.cpu.clone()?,
            usable: cores.min(connections as usize),
        })
    }
}

impl Resource for BusyCores {
    fn used(&self) -> f64 {
        total(&self.cpu) / self.usable as f64 / FULL_IN_TURNS
    }
}

impl fmt::Display for BusyCores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (servers, clients) = (self.cpu.sender, self.cpu.receiver);
        write!(
            f,
            "The servers used {servers:.2} cores and the clients {clients:.2}."
        )
    }
}
