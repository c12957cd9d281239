//! `walsim probe`: measures the path to a standby that does not exist yet.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::flags::spelled;
use super::output::{self, Printing};
use super::{scenario_file, signals};
use crate::backends::transport::probe::LONGEST_STREAM;
use crate::lab::probe::{Disk, DiskSpeed, Event, Probe};
use crate::protocol::conninfo::ConnInfo;
use crate::report;
use crate::results::ProbeResult;
use crate::values::failure::{Failure, Result};
use crate::values::units::Rate;
use crate::values::words;

const DURATIONS: RangeInclusive<Duration> = Duration::from_secs(2)..=LONGEST_STREAM;
/// The probe cannot stop during a simulated fsync.
const LONGEST_FSYNC: Duration = Duration::from_secs(1);
const SLOWEST_DISK: Rate = Rate::mbit(32);

#[derive(clap::Args)]
#[command(after_help = "\
Run it on the future standby's host. Without --max-rate it takes all that one stream can get, \
                        which slows other traffic on the path.

Examples:
  walsim sender --listen 0.0.0.0:5433 --password-file secret          on the primary's host
  walsim probe 'host=primary port=5433' --max-rate 50MiB/s
  walsim probe 'host=primary port=5433' --directory /srv/wal --scenario path.toml")]
pub struct Args {
    /// A `walsim sender` on the primary's host, as libpq takes it. PG* variables and ~/.pgpass count too
    #[arg(value_name = "CONNINFO")]
    conninfo: String,
    /// How long to stream in all, from 2s to 10min [default: 20s, and up to 60s on a long path]
    #[arg(long, value_name = "TIME", value_parser = spelled::<Duration>)]
    duration: Option<Duration>,
    /// Have the sender send at most this much, as in 50MiB/s or 200Mbit
    #[arg(long, value_name = "RATE", value_parser = spelled::<Rate>)]
    max_rate: Option<Rate>,
    /// A directory on the standby's disk: time its fsync, and stream to it. Nothing is left there
    #[arg(long, value_name = "DIR", conflicts_with_all = ["fsync", "disk_rate"])]
    directory: Option<PathBuf>,
    /// For a disk that is not there yet: the time that each fsync takes
    #[arg(long, value_name = "TIME", value_parser = spelled::<Duration>)]
    fsync: Option<Duration>,
    /// For a disk that is not there yet: how fast it writes
    #[arg(long, value_name = "RATE", value_parser = spelled::<Rate>)]
    disk_rate: Option<Rate>,
    /// Save the path and both hosts' settings in this new file, for `walsim run` and `walsim sweep`
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(args: Args) -> Result<()> {
    let probe = args.probe()?;
    if let Some(path) = &args.scenario {
        scenario_file::check_new(path)?;
    }
    signals::exit_on_interrupt()?;
    let (result, scenario) = probe.run(&mut |event| args.show(event))?;
    args.printing.print(
        || report::probe::document(&result),
        || output::json_lines([&result]),
        || output::csv(report::probe::rows(&result)),
    )?;
    match &args.scenario {
        Some(path) => scenario_file::save(path, &description(&result), &scenario.0, ""),
        None => Ok(()),
    }
}

impl Args {
    fn probe(&self) -> Result<Probe> {
        let refusals = [
            (
                self.duration.is_some_and(|time| !DURATIONS.contains(&time)),
                "--duration must be from 2s to 10min",
            ),
            (
                self.max_rate == Some(Rate::ZERO),
                "--max-rate must be more than 0",
            ),
            (
                self.fsync.is_some_and(|time| time > LONGEST_FSYNC),
                "--fsync must be at most 1s",
            ),
            (
                self.disk_rate.is_some_and(|rate| rate < SLOWEST_DISK),
                "--disk-rate must be at least 4MB/s",
            ),
        ];
        if let Some((_, refusal)) = refusals.iter().find(|(applies, _)| *applies) {
            return Err(Failure::input(refusal));
        }
        let simulated = (self.fsync.is_some() || self.disk_rate.is_some()).then(|| {
            Disk::Simulated(DiskSpeed {
                fsync: self.fsync.unwrap_or_default(),
                rate: self.disk_rate,
            })
        });
        Ok(Probe {
            conninfo: ConnInfo::parse(&self.conninfo)?,
            duration: self.duration,
            cap: self.max_rate,
            disk: self.directory.clone().map(Disk::Directory).or(simulated),
        })
    }

    fn show(&self, event: Event) {
        match event {
            Event::Streaming { length, with_disk } => output::say(format_args!(
                "streaming{} for {}, {}",
                if with_disk { " to the disk" } else { "" },
                words::time(length),
                self.max_rate.map_or_else(
                    || "with no cap of its own on the rate".to_owned(),
                    |cap| format!("with the sender's writes capped at {cap}")
                )
            )),
            Event::Second(rate) => output::say(format_args!("{rate:>16}")),
            Event::CheckingScenario => output::say("checking the scenario on the model"),
        }
    }
}

/// It carries the caveats, since the file outlives the probe's output.
fn description(result: &ProbeResult) -> String {
    let mut text = format!(
        "A path on which walsim probe got {}.",
        Rate::from_bytes_per_second(result.bytes_per_second)
    );
    if result.capped {
        text += " That was the probe's cap, which wal_rate stands for.";
    }
    if result.bandwidth_bytes_per_second.is_none() {
        text += " The probe never filled the path, so set bandwidth to your link's.";
    }
    text
}
