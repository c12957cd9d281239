//! Arguments, progress and exit statuses.

mod brief_help;
mod calibrate;
mod calibrate_model;
mod check_client;
mod consent;
mod explain;
mod flags;
mod link;
mod manual;
mod netem;
mod observe;
mod output;
mod password;
mod probe;
mod receiver;
mod report;
mod run;
mod scenario_file;
mod sender;
mod sender_watch;
mod signals;
mod sweep;
mod sweep_time;
mod timeline;
mod wal;
mod wal_stats;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;

use crate::values::failure::Result;

/// A lab for PostgreSQL WAL streaming over long links
#[derive(Parser)]
#[command(name = "walsim", version, max_term_width = 110)]
#[command(after_help = "Examples:
  walsim sweep                                                   a first table
  walsim sweep --postgres OLD/bin,NEW/bin --rtt 0ms,80ms,160ms   a patch against master
  walsim run --profile europe-singapore --wal-rate 30MiB/s       will this standby keep up?
  walsim check-client './my-reader $WALSIM_DIR'                  a verdict on a WAL reader

Exit status: 0 done, 1 failed, 2 wrong usage or input, 3 a broken invariant, 4 a missed target,
130 interrupted.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log more: once for debug, twice for trace. RUST_LOG=debug does the same
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
// Building the flags of every command would take as long as checking a segment.
#[command(defer = true)]
enum Command {
    /// Stream WAL across a link once, and say how fast it went and what held it back
    Run(run::Args),
    /// Run every combination of the values that you list, and compare the results
    Sweep(sweep::Args),
    /// Show saved results again, as a table or a page, without measuring
    Report(report::Args),
    /// Serve WAL as a stand-alone primary
    ///
    /// Clients log in by SCRAM, with any user name, and can then read the host's TCP settings. pg_receivewal
    /// refuses a newer server, so give its version as --pg-version. A standby that is not named walreceiver may log
    /// that it is ahead, and stream only at its second attempt.
    ///
    /// On SIGHUP, the values of max_wal_send, boundary, read_latency and wal_sender_timeout in --config apply from
    /// the next message. The --port-file is not removed, so use a new name for each run.
    Sender(sender::Args),
    /// Receive and verify WAL as a stand-alone standby
    Receiver(receiver::Args),
    /// Run a replication client through trials, and give a verdict on each
    ///
    /// A client that fails after an interruption, or exits after a shutdown, is started again in the same
    /// directory. Status 0 after a lost connection is a failure. It is ended with SIGTERM, and a second later with
    /// SIGKILL.
    ///
    /// A physical reader finds no slot. It may compress its files, report no flush position, and resume at the
    /// start of a segment. A logical reader's standard output is ignored if any of its files holds rows, and order
    /// is judged only in files that are appended to.
    ///
    /// --format json prints a line for each trial, with trial, verdict, reason and seconds. A failure also has
    /// rule, position, repeat and client_output, and with --keep it has directory.
    CheckClient(check_client::Args),
    /// Write synthetic WAL segments, or verify and count any
    Wal(wal::Args),
    /// Run a server and a client of your own across an emulated link
    Link(link::Args),
    /// Show which links work on this machine, and how exact and fast they are
    Calibrate(calibrate::Args),
    /// Set up a long link with the kernel's netem, or export the scripts that do
    Netem(netem::Args),
    /// Tell what is wrong with replication on live servers, read-only
    ///
    /// It holds one read-only session on each server, with a statement_timeout of 10 s. A look is one SELECT, and
    /// holds a snapshot while it runs. Times are those of this machine's clock, in UTC. A standby that is watched
    /// alone knows only of the WAL that has reached it, so its lag is a lower bound.
    ///
    /// --format csv has a row for each standby and stage, each other slot and each incident.
    Observe(observe::Args),
    /// Measure the real path to a standby that does not exist yet
    ///
    /// With a disk it makes two streams, each for half of the time: one that discards its WAL and shows the path,
    /// and one that stores it. --max-rate caps what the sender writes into its socket, so after a pause TCP may
    /// send a whole buffer at once.
    Probe(probe::Args),
    /// Say what a word in a report means
    Explain(explain::Args),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Print a manual page
    Man(manual::Page),
    /// The process that one run lives in
    #[command(hide = true)]
    Lab,
}

/// Runs the `walsim` command line with this process's arguments.
///
/// Call it first in `main`, before any thread starts: each lab is this same program, started again.
///
/// ```
/// // Given no command, it prints its help and reports wrong usage.
/// assert_eq!(walsim::main(), std::process::ExitCode::from(2));
/// ```
pub fn main() -> ExitCode {
    let program = match std::env::args_os().any(|word| word == "-h") {
        true => brief_help::shortened(Cli::command()),
        false => Cli::command(),
    };
    let parse = |matches| {
        Cli::from_arg_matches(&matches).map_err(|error| error.format(&mut Cli::command()))
    };
    let cli = match program.try_get_matches().and_then(parse) {
        Ok(cli) => cli,
        Err(mut answer) => {
            flags::suggest_by_meaning(&mut answer, Cli::command());
            // Help that nobody reads to its end is no error.
            let _ = answer.print();
            return ExitCode::from(answer.exit_code() as u8);
        }
    };
    // The log of many trials' primaries at once would only hide the verdicts.
    let usual_level = match cli.command {
        Command::CheckClient(_) => Level::ERROR,
        _ => Level::INFO,
    };
    start_logging(cli.verbose, usual_level);
    match dispatch(cli.command) {
        Ok(status) => status,
        Err(failure) => {
            output::say(format_args!("error: {failure}"));
            ExitCode::from(failure.exit_status())
        }
    }
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Link(args) => return link::run(args),
        Command::Netem(args) => return netem::run(args),
        Command::Run(args) => run::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Report(args) => report::run(args),
        Command::Sender(args) => sender::run(args),
        Command::Receiver(args) => receiver::run(args),
        Command::CheckClient(args) => check_client::run(args),
        Command::Wal(args) => wal::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Observe(args) => observe::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::Man(args) => manual::page(args, Cli::command()),
        Command::Lab => crate::lab::run::serve_lab(),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn start_logging(verbose: u8, usual_level: Level) {
    let from_environment = || {
        std::env::var("RUST_LOG")
            .ok()?
            .rsplit('=')
            .next()?
            .parse()
            .ok()
    };
    let level = match verbose {
        0 => from_environment().unwrap_or(usual_level),
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logger = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(colour);
    logger
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}

#[cfg(test)]
mod tests;
