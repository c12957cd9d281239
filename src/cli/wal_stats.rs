//! `walsim wal stats`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::flags::spelled;
use super::output::{self, Printing};
use super::scenario_file;
use crate::lab::wal_history;
use crate::report::wal::stats;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::{Lsn, Span, Timeline};
use crate::wal::storage::{self, Counted};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  walsim wal stats /var/lib/postgresql/18/main
  walsim wal stats /backups/archive --scenario rate.toml")]
pub struct Args {
    /// The WAL: a pg_wal, a data directory, an archive (plain, pgBackRest, barman or wal-g), a
    /// pg_wal.tar, or one segment
    path: PathBuf,
    /// Count only the records that start here or later
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    from: Option<Lsn>,
    /// Count only the records that start before this
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    to: Option<Lsn>,
    /// The timeline to count, with its ancestors, where an archive has several branches
    #[arg(long, value_name = "N", value_parser = spelled::<Timeline>)]
    timeline: Option<Timeline>,
    /// Save the rate at which this WAL was written to a new file, for `walsim run` or `walsim sweep`
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Give the scenario the rate that this wal_compression would leave
    #[arg(long, value_name = "METHOD", value_parser = ["lz4", "zstd"], requires = "scenario")]
    wal_compression: Option<String>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(args: &Args) -> Result<()> {
    let range = Span {
        start: args.from.unwrap_or(Span::ALL.start),
        end: args.to.unwrap_or(Span::ALL.end),
    };
    if range.start >= range.end {
        return Err(Failure::input(format!(
            "--from {} is not before --to {}",
            range.start, range.end
        )));
    }
    args.scenario
        .as_deref()
        .map(scenario_file::check_new)
        .transpose()?;
    let counted = storage::count(&args.path, args.timeline.into(), range)?;
    let warnings = stats::warnings(&counted, args.from, args.to);
    for warning in &warnings {
        output::say(format_args!("warning: {warning}"));
    }
    args.printing.print(
        || stats::document(&counted),
        || Ok(stats::json(&counted, &warnings).to_string()),
        || Ok(stats::csv(&counted.stats)),
    )?;
    args.scenario.as_deref().map_or(Ok(()), |path| {
        save_scenario(path, &counted, args.wal_compression.as_deref())
    })
}

fn save_scenario(path: &Path, counted: &Counted, compression: Option<&str>) -> Result<()> {
    /// A longer trace is better replayed in virtual time.
    const LONGEST_IN_REAL_TIME: Duration = Duration::from_secs(120);
    let mut rate = wal_history::wal_rate(&counted.stats)
        .map_err(|failure| failure.within("no scenario was written"))?;
    let mut reckoned = String::new();
    if let Some(method) = compression {
        let [lz4, zstd] = counted.stats.stream_shares().ok_or(Failure::input(
            "no scenario was written: some records could not be decoded, so the saving of \
             --wal-compression is not known",
        ))?;
        rate = rate.times(if method == "lz4" { lz4 } else { zstd });
        reckoned = format!(", as if with wal_compression = {method}");
    }
    output::say(format_args!("the scenario has {}", rate.outline()));
    for doubt in wal_history::doubts(counted) {
        output::say(format_args!("warning: {doubt}"));
    }
    let Span { start, end } = counted.span;
    let is_long = rate.period() > Some(LONGEST_IN_REAL_TIME);
    scenario_file::save(
        path,
        &format!("The rate at which the WAL from {start} to {end} was written{reckoned}"),
        &wal_history::scenario(counted, &rate),
        &format!(
            "--profile europe-sydney{}",
            if is_long { " --link model" } else { "" }
        ),
    )
}
