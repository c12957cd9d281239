//! `walsim wal`.

use std::path::PathBuf;

use super::flags::{ForGenerate, SettingFlags, spelled};
use super::output::{self, Printing};
use super::wal_stats;
use crate::report::wal::check;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Timeline};
use crate::wal::storage::{self, Demands, Original};
use crate::wal::{Generator, Identity, Mix, Synthetic};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write whole segments of synthetic WAL, which pg_waldump can read
    #[command(
        after_help = "Example:\n  walsim wal generate /tmp/wal --volume 256MiB --records boundary"
    )]
    Generate(Generate),
    /// Verify every page and record, and name the first fault
    #[command(
        after_help = "Examples:\n  walsim wal check /var/lib/postgresql/18/main\n  walsim wal \
                      check wal --from 0/1000000 --to 0/3000000 --records boundary --seed 1"
    )]
    Check(Check),
    /// Count bytes by resource manager, and say what wal_compression would save
    Stats(wal_stats::Args),
}

#[derive(clap::Args)]
#[command(mut_arg("volume", |flag| flag.required(true).help("How much WAL to write, rounded up to whole segments")))]
#[command(mut_arg("wal_segment_size", |flag| flag.visible_alias("segment-size").alias("segment_size")))]
struct Generate {
    /// Where the segments go; it must hold no WAL yet
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    settings: SettingFlags<ForGenerate>,
}

#[derive(clap::Args)]
struct Check {
    /// The WAL: a pg_wal, a data directory, an archive (plain, pgBackRest, barman or wal-g), a
    /// pg_wal.tar, or one segment
    path: PathBuf,
    /// Fail unless the WAL starts here or earlier
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    from: Option<Lsn>,
    /// Fail unless the WAL reaches this far. It may then break off anywhere later
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    to: Option<Lsn>,
    /// Check only this timeline and its ancestors [default: every branch]
    #[arg(long, value_name = "N", value_parser = spelled::<Timeline>)]
    timeline: Option<Timeline>,
    /// Compare every byte with the synthetic WAL of this mix [default with --seed: oltp]
    #[arg(long, value_name = "MIX", value_parser = spelled::<Mix>)]
    records: Option<Mix>,
    /// Compare every byte with the synthetic WAL of this seed [default with --records: 1]
    #[arg(long, value_name = "NUMBER", value_parser = spelled::<u64>)]
    seed: Option<u64>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Generate(args) => generate(args),
        Command::Check(args) => check(&args),
        Command::Stats(args) => wal_stats::run(&args),
    }
}

fn generate(args: Generate) -> Result<()> {
    let settings = args.settings.resolve()?;
    let segment_size = settings.wal_segment_size;
    let volume = settings.volume.filter(|&volume| volume > Size::ZERO);
    let volume = volume.ok_or_else(|| Failure::input("--volume needs a size, such as 64MiB"))?;
    let identity =
        Identity::synthetic(settings.pg_version, settings.seed).with_segment_size(segment_size);
    let wal = Synthetic::new(identity, settings.records, settings.seed);
    let count = volume.0.div_ceil(segment_size.size().0);
    let span = storage::generate(&args.directory, identity, wal, count)?;
    let (document, fields) = check::generated(span, &args.directory, count, segment_size);
    args.printing.print_record(&document, &fields)
}

impl Check {
    fn demands(&self) -> Result<Demands> {
        if let Some((from, to)) = self.from.zip(self.to).filter(|(from, to)| from >= to) {
            return Err(Failure::input(format!(
                "--from {from} is not before --to {to}"
            )));
        }
        let defaults = Generator::builder().build().map_err(Failure::failed)?;
        let original = (self.records.is_some() || self.seed.is_some()).then(|| Original {
            mix: self.records.unwrap_or(defaults.mix()),
            seed: self.seed.unwrap_or(defaults.seed()),
        });
        Ok(Demands {
            from: self.from,
            to: self.to,
            original,
            timeline: self.timeline,
        })
    }
}

fn check(args: &Check) -> Result<()> {
    let checked = storage::check(&args.path, args.demands()?)?;
    for warning in &checked.warnings {
        output::say(format_args!("warning: {warning}"));
    }
    let document = check::document(&checked, &args.path);
    args.printing
        .print_record(&document, &check::json(&checked))
}
