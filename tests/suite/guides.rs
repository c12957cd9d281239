//! The commands in a guide's `sh` blocks are run, in the guide's order, with the files that the guide gives.
//!
//! Builds, servers and archives that a guide only names are replaced by the tests' own. Measured runs are cut
//! short, unless `WALSIM_TEST_WHOLE_GUIDES` is set.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::docs::{code_blocks, page, save_if_a_file};
use crate::support::*;

const BUILDS: [&str; 7] = [
    "~/master/bin",
    "/opt/pg18/bin",
    "$HOME/master/bin",
    "$HOME/patched/bin",
    "~/patched/bin",
    "/opt/pg-stock/bin",
    "/opt/pg-16MiB/bin",
];
const PASSWORD: &str = "for the probe";

/// A reader's directory, and what stands in for the things that a guide names.
struct Reader {
    home: TempDir,
    replacements: Vec<(String, String)>,
    primary_port: u16,
    sender: Option<Background>,
}

impl Reader {
    fn new() -> Self {
        let home = scratch();
        let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
        std::os::unix::fs::symlink(tests, home.path().join("tests")).unwrap();
        Self {
            home,
            replacements: Vec::new(),
            primary_port: free_port(),
            sender: None,
        }
    }

    fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.replacements.push((name.to_owned(), value.to_string()));
        self
    }

    /// Each name gets a directory of its own, so that a sweep takes them for different builds.
    fn with_builds(mut self) -> Self {
        for (number, name) in BUILDS.into_iter().enumerate() {
            let link = self.home.path().join(format!("build-{number}"));
            std::os::unix::fs::symlink(newest_installation().bin, &link).unwrap();
            self = self.with(name, link.display());
        }
        self
    }

    fn follows(mut self, guide: &str) {
        let text = page(&format!("guides/{guide}"));
        let mut ran = 0;
        for block in code_blocks(&text) {
            save_if_a_file(block, self.home.path());
            for arguments in block
                .lines()
                .filter_map(|line| line.strip_prefix("walsim "))
            {
                self.run(arguments);
                ran += 1;
            }
        }
        assert!(ran > 0, "{guide} has no command");
    }

    fn run(&mut self, arguments: &str) {
        let replace = |text: String, (name, value): &(String, String)| text.replace(name, value);
        let mut words =
            shlex::split(&self.replacements.iter().fold(arguments.to_owned(), replace)).unwrap();
        if std::env::var_os("WALSIM_TEST_WHOLE_GUIDES").is_none() {
            shorten(&mut words);
        }
        let mut command = Command::new(WALSIM);
        command.args(&words).current_dir(self.home.path());
        command
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.primary_port.to_string());
        if words[0] == "probe" {
            command.env("PGPASSWORD", PASSWORD);
        }
        if words[0] == "sender" {
            self.sender
                .insert(Background::start(command))
                .wait_for_log("listening on");
        } else {
            let finished = finish(command);
            // A guide also shows loads that are not carried.
            let has_said_no = words[0] == "run" && finished.stdout.contains("No. ");
            assert_eq!(
                finished.status,
                Some(if has_said_no { 4 } else { 0 }),
                "walsim {arguments}\n{}",
                finished.stderr
            );
        }
    }
}

fn shorten(words: &mut Vec<String>) {
    let has = |word: &str| words.iter().any(|it| it == word);
    let mut flags = match words[0].as_str() {
        "run" | "sweep" if has("model") => vec![],
        "run" | "sweep" if has("--workload") && !has("--clients") => {
            vec![("--scale", "1"), ("--volume", "2MiB")]
        }
        "run" | "sweep" if has("--workload") => {
            vec![("--scale", "1"), ("--duration", "500ms"), ("--warmup", "0")]
        }
        "run" | "sweep" => vec![("--duration", "500ms"), ("--warmup", "0")],
        "observe" => vec![("--duration", "2s")],
        "probe" => vec![("--duration", "2s"), ("--max-rate", "5MiB/s")],
        "check-client" => vec![("--trial", "plain")],
        _ => vec![],
    };
    if words[0] == "sweep" {
        // The first of so many shards is one group of compared cells.
        flags.extend([("--repeat", "1"), ("--shard", "1/99")]);
    }
    for (flag, value) in flags {
        match words.iter().position(|word| word == flag) {
            Some(place) => words[place + 1] = value.to_owned(),
            None => words.extend([flag.to_owned(), value.to_owned()]),
        }
    }
}

/// A primary that goes on committing while the second value is kept.
fn busy_primary() -> (Cluster, Background) {
    let mut primary = Cluster::create(&newest_installation());
    primary.start();
    primary.sql("CREATE ROLE monitor LOGIN IN ROLE pg_monitor");
    succeed(primary.client("pgbench", "-i -q postgres"));
    let load = Background::start(primary.client("pgbench", "-n -R 50 -T 600 postgres"));
    (primary, load)
}

#[test]
fn every_guide_has_a_test_here() {
    let tests = include_str!("guides.rs");
    let guides: Vec<_> = file_names(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/guides"));
    assert!(guides.len() > 5);
    for guide in guides.iter().filter_map(|name| name.strip_suffix(".md")) {
        // The commands in `console` blocks are run by `examples`.
        let has_commands = page(&format!("guides/{guide}")).contains("\nwalsim ");
        let has_test = tests.contains(&format!(".follows({guide:?})"));
        assert_eq!(has_test, has_commands, "{guide}");
    }
}

#[test]
fn the_guides_to_planning_work() {
    Reader::new().follows("seeding");
    // The model cannot leap while two standbys fight for the uplink.
    let wider = Reader::new().with("run disaster", "run disaster --no-margins --uplink 4Gbit");
    wider.follows("disaster");
}

#[test]
#[ignore = "needs the tun link"]
fn the_guides_to_the_send_path_work() {
    Reader::new().follows("max-wal-send");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn the_guide_to_comparing_builds_works() {
    Reader::new().with_builds().follows("compare-builds");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn the_guide_to_workloads_works() {
    Reader::new().with_builds().follows("workloads");
}

#[test]
#[ignore = "needs PostgreSQL and python3"]
fn the_guide_to_testing_a_reader_works() {
    Reader::new().follows("testing-clients");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_guides_to_a_live_primary_work() {
    let (primary, load) = busy_primary();
    let mut standby = primary.base_backup();
    standby.follow(&primary.conninfo());
    standby.start();
    let at = |cluster: &Cluster| format!("host=127.0.0.1 port={}", cluster.port);
    let reader = Reader {
        primary_port: primary.port,
        ..Reader::new()
    };
    reader
        .with("host=db1", at(&primary))
        .with("host=db2", at(&standby))
        .follows("observe");
    drop(load);
    Reader::new()
        .with("/srv/archive", primary.wal().display())
        .follows("wal-stats");
}

#[test]
#[ignore = "needs the tun link"]
fn the_guide_to_probing_works() {
    let (reader, port, disk) = (Reader::new(), free_port(), scratch_on_disk());
    std::fs::write(reader.home.path().join("secret"), PASSWORD).unwrap();
    reader
        .with("0.0.0.0:5433", format!("127.0.0.1:{port}"))
        .with(
            "host=primary port=5433",
            format!("host=127.0.0.1 port={port}"),
        )
        .with("/srv/wal", disk.path().display())
        .follows("probe");
}
