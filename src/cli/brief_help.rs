//! What `-h` shows of the commands that have many flags: one line for each of the usual ones. `--help` has all.

use clap::{Arg, Command};

use crate::spec::Declaration;

/// The line of each argument, by its id.
#[rustfmt::skip]
const LINES: &[(&str, &str)] = &[
    ("allow_programs", "Trust the programs that a file names"),
    ("apply_rate", "How fast the standby replays"),
    ("bandwidth", "The link's rate"),
    ("base_backup", "Seed a standby with this much data"),
    ("clients", "Sessions that commit"),
    ("compare", "The setting to compare"),
    ("details", "Show all that the short report leaves out"),
    ("disk_rate", "How fast the standby's disk writes"),
    ("dry_run", "Show the cells and their time; run nothing"),
    ("duration", "How long to measure"),
    ("exit_when_done", "Exit once a client has all the WAL"),
    ("failover", "When the primary is lost, or worst"),
    ("fault", "disconnect, stall, flip, gap or crash there"),
    ("format", "How to print"),
    ("fsync", "One fsync on the standby"),
    ("help", "Print help (see more with '--help')"),
    ("html", "Also write a page with charts"),
    ("keep", "Keep the client's files if a trial fails"),
    ("link", "model computes; tun or netem measures"),
    ("list", "List the built-in scenarios"),
    ("loss", "The share of packets lost"),
    ("max_data_loss", "The RPO, as a time or a size"),
    ("max_failover_time", "The RTO"),
    ("max_lag", "The lag that you accept: a time or a size"),
    ("max_slot_wal_keep_size", "The most WAL that a slot may hold"),
    ("max_wal_send", "The WAL in one message"),
    ("metric", "throughput, commits, commit-p99, lag, cpu..."),
    ("outage", "The link is down: 1h+30min starts after 1h"),
    ("output", "Save each run in this file"),
    ("password_file", "Ask clients for the password in this file"),
    ("pg_wal_size", "The size of the primary's volume for WAL"),
    ("port_file", "Write the port here once it listens"),
    ("postgres", "Use real servers from this bin directory"),
    ("profile", "A named link, such as transatlantic"),
    ("repeat", "Runs of each cell"),
    ("rtt", "Round-trip time"),
    ("scenario", "A TOML file, a built-in scenario's name or a results file. Flags override it"),
    ("slices", "Pair the compared runs, against noise"),
    ("stores_nothing", "Judge the client on the protocol alone"),
    ("synchronous_commit", "What a commit waits for"),
    ("tcp_rmem", "The standby's TCP buffer"),
    ("tcp_wmem", "The primary's TCP buffer"),
    ("timeline", "Also write each millisecond, for Perfetto"),
    ("variant", "A named set of settings; the first is the baseline"),
    ("verifies", "The client must notice damaged WAL"),
    ("wal_dir", "Send the real WAL in this pg_wal or archive"),
    ("wal_rate", "30MiB/s, 8MiB/s@2h+90MiB/s@40min or trace:FILE"),
    ("workload", "tpcb-like, simple-update, random-index, bulk..."),
];

/// Each command, and the ids of the arguments that it shows. One without a line keeps its whole help.
const SHOWN: &[(&str, &str)] = &[
    (
        "run",
        "scenario link profile rtt bandwidth loss tcp_wmem tcp_rmem wal_rate clients \
         synchronous_commit workload fsync disk_rate apply_rate base_backup outage failover \
         pg_wal_size max_slot_wal_keep_size max_lag max_data_loss max_failover_time postgres \
         duration format details html",
    ),
    (
        "sweep",
        "scenario list variant postgres link rtt bandwidth loss tcp_wmem tcp_rmem max_wal_send \
         fsync wal_rate clients synchronous_commit workload duration repeat slices compare metric \
         dry_run output allow_programs format details html timeline",
    ),
    (
        "check-client",
        "command logical plugin postgres trial skip stores_nothing verifies pg_version timeout \
         keep format",
    ),
    (
        "sender",
        "listen password_file tls wal_dir records volume wal_rate max_wal_send pg_version fault \
         port_file exit_when_done",
    ),
    (
        "receiver",
        "conninfo directory start_lsn end_lsn slot no_loop lab fsync format details",
    ),
    (
        "link",
        "server client server_wait profile rtt jitter loss bandwidth tcp_wmem tcp_rmem",
    ),
];

/// The same program, with only its help changed.
pub fn shortened(program: Command) -> Command {
    let mut program = program.mut_arg("verbose", |flag| flag.hide_short_help(true));
    // A command has no arguments until it is built.
    program.build();
    SHOWN.iter().fold(program, |program, (name, shown)| {
        program.mut_subcommand(name, |command| command.mut_args(|it| brief(it, shown)))
    })
}

fn brief(argument: Arg, shown: &str) -> Arg {
    let id = argument.get_id().to_string();
    let Some(place) = shown.split(' ').chain(["help"]).position(|it| it == id) else {
        return argument.hide_short_help(true);
    };
    let argument = argument.help_heading(None).display_order(place);
    let line = LINES.iter().find(|line| line.0 == id);
    let Some((_, line)) = line else {
        return argument;
    };
    let default = Declaration::find(&id).ok().map(|setting| setting.default);
    let line = match default.filter(|it| it.starts_with(|first: char| first.is_ascii_digit())) {
        Some(default) => format!("{line} [default: {default}]"),
        None => (*line).to_owned(),
    };
    argument.help(line)
}
