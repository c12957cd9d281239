//! `walsim check-client`: a verdict on a replication client.

mod report;
mod rows;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rows::Row;

use super::flags::spelled;
use super::output;
use super::signals::stop_on_signal;
use crate::replication::streaming::{Latch, Shared};
use crate::report::document::Medium;
use crate::report::text::count;
use crate::testkit::check::{Check, LogicalSuite, PhysicalSuite, Suite, TrialResult, Verdict};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Spelling;
use crate::wal::PgVersion;

/// `pg_receivewal` and a standby wait five seconds before they connect again.
const DEFAULT_TIMEOUT: &str = "15s";
const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);
const DEFAULT_SEED: u64 = 1;
const DEFAULT_PLUGIN: &str = "pgoutput";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Junit,
    Markdown,
    Mail,
}

#[derive(clap::Args)]
#[command(
    after_help = r#"The command is run by `sh -c` for each trial, with PGHOST, PGPORT and PGUSER set, and an empty
directory in WALSIM_DIR. The exit status is 3 if any trial fails, and 1 if all are skipped.
`walsim explain` lists the trials and the rules.

A physical reader should stream from the position that IDENTIFY_SYSTEM gives, and store segment
files. It may exit with status 0 once it has the WAL up to WALSIM_END_LSN.

A logical reader gets PGDATABASE, WALSIM_SLOT and WALSIM_PUBLICATION too. It should write the rows
as text, in any format, to its directory or to standard output.

Examples:
  walsim check-client --verifies 'walsim receiver --directory "$WALSIM_DIR"'
  walsim check-client --logical --plugin test_decoding \
    'pg_recvlogical -d $PGDATABASE -S $WALSIM_SLOT --start -f "$WALSIM_DIR/rows"'
  walsim check-client --stores-nothing --format junit './my-client' > trials.xml"#
)]
pub struct Args {
    /// The client, as one line for the shell. Put it in single quotes
    command: String,
    /// The client reads logical replication. The trials then need PostgreSQL 14 or later
    #[arg(long, conflicts_with_all = ["verifies", "pg_version"])]
    logical: bool,
    /// The output plugin of the slot, such as test_decoding or wal2json [default: pgoutput]
    #[arg(long, value_name = "NAME", requires = "logical")]
    plugin: Option<String>,
    /// The bin directory of the server for --logical [default: the one that pg_config names]
    #[arg(long, value_name = "BIN", requires = "logical")]
    postgres: Option<PathBuf>,
    /// Run only these trials
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    trial: Vec<String>,
    /// Leave these trials out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip: Vec<String>,
    /// The client keeps nothing that walsim can read: judge it on the protocol alone
    #[arg(long)]
    stores_nothing: bool,
    /// The client verifies WAL: it must notice a flipped bit and a missing page
    #[arg(long)]
    verifies: bool,
    /// The version that the primary claims, and whose WAL it sends
    #[arg(long, alias = "pg_version", value_name = "VERSION", default_value_t, value_parser = spelled::<PgVersion>)]
    pg_version: PgVersion,
    /// Another number gives other WAL, and so other positions for the faults
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED, value_parser = spelled::<u64>)]
    seed: u64,
    /// Fail a client that makes no progress for this long. It must exceed the wait before a reconnect
    #[arg(long, value_name = "TIME", default_value = DEFAULT_TIMEOUT, value_parser = spelled::<Duration>)]
    timeout: Duration,
    /// How many trials run at once. Give 1 if two copies of the client would get in each other's way
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Keep the client's directory of each trial that fails
    #[arg(long)]
    keep: bool,
    /// How to print the verdicts
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// List every trial, not only those that failed
    #[arg(long)]
    details: bool,
}

pub fn run(args: Args) -> Result<()> {
    let check = args.check()?;
    stop_on_signal(&check.interrupt)?;
    let results = if args.logical {
        let trials = args.trials::<LogicalSuite>()?;
        let plugin = args.plugin.as_deref().unwrap_or(DEFAULT_PLUGIN);
        let bin = args.postgres.clone().map_or_else(usual_postgres, Ok)?;
        run_all(
            &check,
            &LogicalSuite::prepare(&bin, plugin)?,
            &trials,
            args.jobs.into(),
        )?
    } else {
        let trials = args.trials::<PhysicalSuite>()?;
        // Naming such a trial asks for it too.
        let is_named =
            !args.trial.is_empty() && trials.iter().any(|&it| PhysicalSuite::needs_verifying(it));
        let suite = PhysicalSuite {
            version: args.pg_version,
            verifies: args.verifies || is_named,
        };
        run_all(&check, &suite, &trials, args.jobs.into())?
    };
    print(&results, &args)?;
    let is_failed = |result: &&TrialResult| matches!(result.verdict, Verdict::Fail { .. });
    let is_skipped = |result: &TrialResult| matches!(result.verdict, Verdict::Skipped(_));
    match results.iter().filter(is_failed).count() {
        0 if results.iter().all(is_skipped) => Err(Failure::failed("every trial was skipped")),
        0 => Ok(()),
        failed => Err(Failure::invariant(format!(
            "the client failed {}",
            count(failed, "trial")
        ))),
    }
}

fn print(results: &[TrialResult], args: &Args) -> Result<()> {
    let draw = |medium| report::document(results, args).draw(medium, args.details);
    let rows = || {
        report::doubts(results, args)
            .into_iter()
            .for_each(output::say);
        let row = |result| Row::new(result, &args.repeat(&result.trial));
        results.iter().map(row).collect::<Vec<_>>()
    };
    output::print(match args.format {
        Format::Table => draw(output::terminal()),
        Format::Markdown => draw(Medium::Markdown),
        Format::Mail => draw(Medium::Mail),
        Format::Json => output::json_lines(rows())?,
        Format::Junit => rows::junit(&rows()),
    })
}

/// The server that `pg_config` names. A package of clients or headers has that program too.
fn usual_postgres() -> Result<PathBuf> {
    let said = Command::new("pg_config").arg("--bindir").output();
    let bin = said.map(|said| PathBuf::from(String::from_utf8_lossy(&said.stdout).trim()));
    let has_server = |bin: &PathBuf| bin.is_absolute() && bin.join("postgres").is_file();
    bin.ok().filter(has_server).ok_or_else(|| {
        Failure::input(
            "--logical needs a PostgreSQL server, and pg_config names none; install one, as with \
             `apt install postgresql` or `conda install postgresql`, or give --postgres BIN",
        )
    })
}

/// Returns the results in the order of `trials`.
fn run_all<S: Suite>(
    check: &Check,
    suite: &S,
    trials: &[S::Trial],
    jobs: usize,
) -> Result<Vec<TrialResult>> {
    let reasons = trials
        .iter()
        .map(|&trial| suite.reason_to_skip(trial, check));
    if let Some(reasons) = reasons.collect::<Option<Vec<_>>>() {
        return Err(Failure::input(format!(
            "no trial is left to run: {}",
            reasons.first().unwrap_or(&"--skip names them all")
        )));
    }
    let (waiting, results) = (
        Shared::new(trials.iter().copied().enumerate()),
        Shared::new(Vec::new()),
    );
    let first_failure = Shared::new(None);
    let next_trial = || {
        waiting
            .lock()
            .next()
            .filter(|_| !check.interrupt.is_stopping())
    };
    let work = || {
        while let Some((index, trial)) = next_trial() {
            match check.run(suite, trial) {
                Ok(result) => {
                    output::say(format_args!(
                        "{}: {}",
                        result.trial,
                        rows::word_for(&result.verdict)
                    ));
                    results.lock().push((index, result));
                }
                Err(failure) => {
                    first_failure.lock().get_or_insert(failure);
                    check.interrupt.stop();
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..jobs.min(trials.len()))
            .try_for_each(|_| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, work)
                    .map(drop)
            })
            .or_fail("cannot start a trial")
    })?;
    if check.interrupt.is_stopping() {
        return Err(first_failure
            .lock()
            .take()
            .unwrap_or_else(Failure::interrupted));
    }
    let mut results = std::mem::take(&mut *results.lock());
    tiny_sort::stable::sort_by_key(&mut results, |&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

impl Args {
    fn check(&self) -> Result<Check> {
        if self.command.trim().is_empty() {
            return Err(Failure::input("the command is empty"));
        }
        if !TIMEOUTS.contains(&self.timeout) {
            let timeout = self.timeout.spell();
            return Err(Failure::input(format!(
                "--timeout {timeout} is outside 1s to 1h"
            )));
        }
        Ok(Check {
            command: self.command.clone(),
            seed: self.seed,
            stores: !self.stores_nothing,
            timeout: self.timeout,
            keeps_failed_directories: self.keep,
            interrupt: Latch::default(),
        })
    }

    fn trials<S: Suite>(&self) -> Result<Vec<S::Trial>> {
        let parse = |names: &[String], flag| -> Result<Vec<_>> {
            let trials = names
                .iter()
                .map(|name| S::Trial::parse(name).or_refuse(flag));
            trials.collect()
        };
        let (named, skipped) = (parse(&self.trial, "--trial")?, parse(&self.skip, "--skip")?);
        let all = S::TRIALS.iter().flat_map(|it| S::Trial::parse(it.word));
        let is_wanted =
            |trial: &_| (named.is_empty() || named.contains(trial)) && !skipped.contains(trial);
        Ok(all.filter(is_wanted).collect())
    }

    /// The command that runs one trial again, with every choice that could change its verdict.
    fn repeat(&self, trial: &str) -> Vec<String> {
        let mut words = ["walsim", "check-client", "--trial", trial]
            .map(String::from)
            .to_vec();
        words.extend(self.logical.then(|| "--logical".to_owned()));
        words.extend(self.stores_nothing.then(|| "--stores-nothing".to_owned()));
        let is_usual_timeout = Duration::parse(DEFAULT_TIMEOUT) == Ok(self.timeout);
        let is_usual_version = self.pg_version == PgVersion::default();
        let choices = [
            ("--plugin", self.plugin.clone()),
            (
                "--postgres",
                self.postgres.as_ref().map(|it| it.display().to_string()),
            ),
            (
                "--pg-version",
                (!is_usual_version).then(|| self.pg_version.to_string()),
            ),
            (
                "--seed",
                (self.seed != DEFAULT_SEED).then(|| self.seed.to_string()),
            ),
            (
                "--timeout",
                (!is_usual_timeout).then(|| self.timeout.spell()),
            ),
        ];
        for (flag, value) in choices {
            words.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value]));
        }
        words.push(self.command.clone());
        words
    }
}
