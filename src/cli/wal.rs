//! `walsim wal`.

use std::path::PathBuf;

use super::flags::{ForGenerate, SettingFlags, spelled};
use super::{output, wal_stats};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};
use crate::wal::lsn::{Lsn, SegmentSize, Span, Timeline};
use crate::wal::storage::{self, Checked, CheckedBranch, Demands, Original};
use crate::wal::{Generator, Identity, Mix, PgVersion, Synthetic};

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
        after_help = "Examples:\n  walsim wal check /var/lib/postgresql/18/main\n  walsim wal check wal --from 0/1000000 --to 0/3000000 --records boundary --seed 1"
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
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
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
    let (directory, segments) = (args.directory.display(), segments(count, segment_size));
    output::print(format_args!(
        "wrote {} to {} in {directory}: {segments}",
        span.start, span.end
    ))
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
    match args.format {
        Format::Json => output::print(as_json(&checked)),
        Format::Table => output::print(as_lines(&checked, args).join("\n")),
    }
}

fn as_json(checked: &Checked) -> serde_json::Value {
    let identity = checked.identity;
    let mut fields = branch_as_json(&checked.main);
    let whole = serde_json::json!({
        "segment_bytes": identity.segment_size.size(),
        "system_identifier": identity.system_id.to_string(),
        "pg_version": PgVersion::from_magic(identity.magic).map(|version| version.to_string()),
        "warnings": checked.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "path": checked.path.to_string_lossy(),
        "segments_beyond_fork": checked.segments_beyond_fork,
        "other_branches": checked.other_branches.iter().map(branch_as_json).collect::<Vec<_>>(),
    });
    for (name, value) in whole.as_object().into_iter().flatten() {
        fields[name] = value.clone();
    }
    fields
}

fn branch_as_json(branch: &CheckedBranch) -> serde_json::Value {
    let (span, coverage) = (branch.span, branch.coverage);
    serde_json::json!({
        "start_lsn": span.start.to_string(),
        "end_lsn": span.end.to_string(),
        "bytes": span.size(),
        "records": coverage.records,
        "segments": branch.segments,
        "timeline": branch.timeline.0,
        "first_record_lsn": branch.verified.map(|verified| verified.start.to_string()),
        "stored_end_lsn": branch.stored_end.to_string(),
        "unverified_bytes": coverage.unverified(),
        "abandoned_record_lsn": coverage.abandoned.map(|it| it.first.to_string()),
        "compared_bytes": branch.compared,
        "unused_files": branch.unused_files,
    })
}

fn as_lines(checked: &Checked, args: &Check) -> Vec<String> {
    let Checked { identity, main, .. } = checked;
    let size = identity.segment_size;
    let version = PgVersion::from_magic(identity.magic);
    let mut lines = vec![
        verdict(main, size),
        format!(
            "PostgreSQL {}, timeline {}, system identifier {}",
            version.map_or("in development".to_owned(), |version| version.to_string()),
            identity.timeline,
            identity.system_id
        ),
        match main.compared {
            Some(_) => format!(
                "every byte from {} to {} equals the generator's",
                main.span.start, main.stored_end
            ),
            None => format!("verified {}", main.coverage),
        },
    ];
    for branch in &checked.other_branches {
        let (timeline, verdict) = (branch.timeline, verdict(branch, size));
        lines.push(format!("timeline {timeline} goes on beside it: {verdict}"));
        lines.push(format!("verified {}", branch.coverage));
    }
    if checked.segments_beyond_fork > 0 {
        let unread = segments(checked.segments_beyond_fork as u64, size);
        lines.push(format!("not read: {unread} on other timelines"));
    }
    match main.unused_files {
        0 => {}
        1 => lines.push("1 later file is blank or recycled".to_owned()),
        count => lines.push(format!("{count} later files are blank or recycled")),
    }
    if checked.path != args.path {
        lines.push(format!("read from {}", checked.path.display()));
    }
    lines
}

fn verdict(branch: &CheckedBranch, size: SegmentSize) -> String {
    let (records, segments) = (
        branch.coverage.records,
        segments(branch.segments as u64, size),
    );
    match branch.verified {
        Some(Span { start, end }) => {
            format!("valid WAL from {start} to {end}: {records} records in {segments}")
        }
        None => format!("no whole record in {segments}"),
    }
}

fn segments(count: u64, size: SegmentSize) -> String {
    format!(
        "{count} segment{} of {}",
        if count == 1 { "" } else { "s" },
        size.spell()
    )
}
