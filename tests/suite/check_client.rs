//! `walsim check-client`, with clients that are right and clients that have one bug each.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::*;

pub const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");
/// For clients that must run into the timeout.
const SHORT: &str = "--timeout 4s";

/// The trials for every client that stores WAL, but for `power-cut`, which some file systems cannot hold.
const SURE_TRIALS: usize = 19;

/// Whether `power-cut` can be held here.
pub fn sees_syncs() -> bool {
    let finished = finish(check("--format json --trial power-cut", "true"));
    finished.json_lines()[0]["verdict"] != "skipped"
}

pub fn check(flags: &str, client: &str) -> Command {
    let mut command = walsim(&format!("check-client {flags}"));
    command.arg(client);
    command
}

pub fn trials(flags: &str, client: &str, status: i32) -> Vec<Value> {
    let finished = finish(check(&format!("--format json {flags}"), client));
    finished.expect_status(status).json_lines()
}

pub fn having(verdict: &str, trials: &[Value]) -> usize {
    trials.iter().filter(|it| it["verdict"] == verdict).count()
}

fn faulty(class: &str) -> String {
    format!("python3 '{CLIENTS}/faulty.py' {class} \"$WALSIM_DIR\" $WALSIM_END_LSN")
}

/// The cases spend their time waiting, so they run at once.
pub fn each_at_once<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_receivewal_passes_every_trial_but_the_one_for_its_own_bug() {
    let installations = postgres_installations().into_iter();
    each_at_once(
        installations.filter(|it| it.major() >= 11),
        |installation| {
            let program = installation.bin.join("pg_receivewal");
            let receive = format!("'{}' -D \"$WALSIM_DIR\"", program.display());
            let version = format!("--pg-version {}", installation.version);
            // The two ways differ in what they acknowledge, in who reconnects, and in who ends the client.
            let client = if installation.major() % 2 == 1 {
                format!("{receive} --synchronous")
            } else {
                format!(
                    "{receive} -S a --create-slot --if-not-exists && {receive} -S a -n -E \
                     $WALSIM_END_LSN"
                )
            };
            let flags = format!("{version} --skip start-at-switch");
            assert!(having("pass", &trials(&flags, &client, 0)) >= SURE_TRIALS - 1);
            // It is stuck in the same way when a real server was promoted at the end of a segment.
            let flags = format!("{version} --trial start-at-switch");
            let stuck = &trials(&flags, &format!("{receive} --no-loop"), 3)[0];
            assert_eq!(stuck["rule"], "wrong-timeline");
            let flags = format!("{version} --trial kill,timeline-switch");
            let compressed = trials(&flags, &format!("{receive} --compress 1"), 0);
            assert_eq!(having("pass", &compressed), 2);
            assert_eq!(compressed[0]["reason"], "stored 32.0 MiB");
            if sees_syncs() {
                let careless = format!(
                    "{receive} -S a --create-slot --if-not-exists && {receive} -S a --no-sync"
                );
                let result = &trials(&format!("{version} --trial power-cut"), &careless, 3)[0];
                assert_eq!(result["rule"], "flushed-not-synced");
            }
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_waldump_reads_past_the_record_that_the_crash_abandons() {
    let (installation, home) = (newest_installation(), scratch());
    for seed in [1, 2] {
        let copy = home.path().join(seed.to_string());
        let flags = format!(
            "--trial primary-crash --seed {seed} --pg-version {}",
            installation.version
        );
        let client = format!(
            "'{WALSIM}' receiver --no-loop --end-lsn $WALSIM_END_LSN --directory '{0}' && cp \
             '{0}'/0* \"$WALSIM_DIR\"",
            copy.display()
        );
        trials(&flags, &client, 0);
        let mut dump = Command::new(installation.bin.join("pg_waldump"));
        dump.args(["-s", "0/1FF0000", "-e", "0/2100000", "-p"])
            .arg(&copy);
        let records = succeed(dump).stdout;
        assert_eq!(records.matches("OVERWRITE_CONTRECORD").count(), 1);
    }
}

#[test]
fn our_receiver_passes_every_trial_and_notices_damage() {
    let receiver = format!("'{WALSIM}' receiver --wal-retrieve-retry-interval 100ms");
    let storing = format!("{receiver} --directory \"$WALSIM_DIR\"");
    assert!(having("pass", &trials("--verifies", &storing, 0)) >= SURE_TRIALS + 2);
    let some = "--stores-nothing --trial disconnect-in-record,timeline-switch,shutdown,kill";
    let discarding = trials(
        some,
        &format!("{receiver} --no-loop --end-lsn $WALSIM_END_LSN"),
        0,
    );
    assert_eq!(
        [having("pass", &discarding), having("skipped", &discarding)],
        [3, 1]
    );
}

#[test]
#[ignore = "needs python3"]
fn the_manuals_archiver_passes_every_trial() {
    let client = format!("python3 '{CLIENTS}/archiver.py' \"$WALSIM_DIR\" $WALSIM_END_LSN");
    let report = succeed(check("", &client)).stdout;
    assert!(report.starts_with("The client passed all"), "{report}");
}

#[test]
#[ignore = "needs python3"]
fn each_bug_is_caught_under_its_rule() {
    let cases = [
        ("AcksTheServersEnd", "plain", "ack-beyond-sent at 0/3000000"),
        ("AcksOneByteMore", "plain", "ack-beyond-sent"),
        ("AcksNonsenseAndLeaves", "plain", "ack-beyond-sent at FF/0"),
        ("AcksBackwards", "plain", "ack-backwards at 0/101FFF8"),
        (
            "FlushesAheadOfWrite",
            "plain",
            "flush-ahead-of-write at 0/1020000",
        ),
        ("SendsAShortStatus", "plain", "protocol-violation"),
        (
            "ResumesLate",
            "disconnect-at-segment-end",
            "resume-too-late at 0/3000000",
        ),
        ("StartsOver", "kill", "resume-too-early at 0/1000000"),
        (
            "StartsOver",
            "disconnect-in-record",
            "resume-too-early at 0/1000000",
        ),
        ("AcksWhatItHasBuffered", "kill", "flushed-not-stored"),
        ("ChangesOneByte", "plain", "stored-wrongly at 0/1800005"),
        ("StoresNothing", "plain", "stored-wrongly at 0/1000000"),
        (
            "AssumesMessagesStayInASegment",
            "large-messages",
            "stored-wrongly",
        ),
        (
            "AssumesLargeSegments",
            "small-segments",
            "stored-wrongly at 0/1000000",
        ),
        (
            "KeepsTheOldTimelinesNames",
            "timeline-switch",
            "stored-wrongly at 0/2000000",
        ),
        (
            "TakesTheServersTimeline",
            "promoted-while-away",
            "wrong-timeline at 0/2000000",
        ),
        (
            "ExpectsEveryRecordToEnd",
            "primary-crash",
            "unexpected-exit",
        ),
        ("ExpectsAStreamAtOnce", "start-at-switch", "wrong-timeline"),
        ("QuitsAtATimelinesEnd", "timeline-switch", "unexpected-exit"),
        (
            "TakesACutForTheEnd",
            "disconnect-in-message-header",
            "unexpected-exit at 0/2100000",
        ),
        ("GivesUpOnSilence", "idle", "unexpected-exit"),
        ("GivesUpOnSilence", "stall", "unexpected-exit"),
        ("AssumesWholeHeaders", "trickle", "unexpected-exit"),
        ("NeverFlushes", "flipped-bit", "damage-unnoticed"),
        (
            "IgnoresGaps",
            "missing-page",
            "damage-unnoticed at 0/1102000",
        ),
        ("NeverAcks", "plain --stores-nothing", "no-progress"),
    ];
    let waiting = [
        ("IgnoresKeepalives", "keepalive", "keepalive-unanswered"),
        ("RepliesOnlyOnATimer", "keepalive", "keepalive-unanswered"),
        ("FlushesOnlyWholeSegments", "shutdown", "shutdown-blocked"),
        (
            "HangsAfterACut",
            "disconnect-at-segment-end",
            "no-progress at 0/2000000",
        ),
    ];
    let expect_failure = |flags: &str, (class, trial, reason): (&str, &str, &str)| {
        let flags = format!("{flags} --trial {trial}");
        let result = &trials(&flags, &faulty(class), 3)[0];
        assert!(
            result["reason"].as_str().unwrap().starts_with(reason),
            "{class}: {result}"
        );
    };
    let (never_acks, cases) = cases.split_last().unwrap();
    each_at_once(waiting.into_iter().chain([*never_acks]), |case| {
        expect_failure(SHORT, case)
    });
    if sees_syncs() {
        each_at_once(["NeverSyncs", "SyncsOnlyWholeSegments"], |class| {
            expect_failure("", (class, "power-cut", "flushed-not-synced"))
        });
    }
    for some in cases.chunks(7) {
        each_at_once(some, |&case| expect_failure("", case));
    }
}

#[test]
#[ignore = "needs python3"]
fn unusual_but_sound_clients_pass() {
    let cases = [
        (
            "FailsAtACut",
            "disconnect-in-record-header",
            "started again",
        ),
        (
            "FetchesGapsAgain",
            "missing-page",
            "fetched 0/1102000 again",
        ),
        ("NeverFlushes", "kill", "reported nothing as flushed"),
        (
            "AcksOnlyWhenAsked",
            "plain --stores-nothing",
            "acknowledged",
        ),
    ];
    each_at_once(cases, |(class, trial, reason)| {
        let result = &trials(&format!("--trial {trial}"), &faulty(class), 0)[0];
        assert!(
            result["reason"].as_str().unwrap().contains(reason),
            "{class}: {result}"
        );
    });
}

#[test]
fn a_client_that_does_nothing_passes_nothing() {
    let forger = format!("'{WALSIM}' wal generate \"$WALSIM_DIR\" --volume 32MiB");
    assert_eq!(having("fail", &trials("--trial plain", &forger, 3)), 1);
    for flags in ["--verifies", "--verifies --stores-nothing"] {
        for client in ["true", "exit 3", "kill -9 0"] {
            assert_eq!(having("pass", &trials(flags, client, 3)), 0);
        }
    }
}

#[test]
fn a_client_that_fails_on_its_way_out_does_not_pass() {
    let client = format!("'{WALSIM}' receiver --end-lsn $WALSIM_END_LSN; exit 7");
    // It is ended half a second after it has everything, so a busy machine may hide its status once.
    let is_caught = |_| {
        let finished = finish(check(
            "--format json --trial plain --stores-nothing",
            &client,
        ));
        finished.stdout.contains("status 7 after it was sent all")
    };
    assert!((0..5).any(is_caught));
}

#[test]
fn a_spinning_client_runs_out_of_time() {
    let result = &trials("--trial plain --timeout 1s", "while :; do :; done", 3)[0];
    assert_eq!(result["rule"], "no-progress");
}

#[test]
#[ignore = "needs setsid"]
fn a_hanging_client_is_ended_with_all_its_children() {
    let home = scratch();
    let ids = home.path().join("ids");
    let child = format!(
        "sh -c 'trap \"\" TERM; echo $$ >> {}; exec sleep 600'",
        ids.display()
    );
    let client = format!("(setsid {child} &); timeout 600 {child} & {child}");
    let children = || -> Vec<Pid> {
        let ids = std::fs::read_to_string(&ids).unwrap_or_default();
        ids.lines()
            .map(|id| Pid::from_raw(id.parse().unwrap()))
            .collect()
    };
    let all_are_gone = || children().iter().all(|&id| kill(id, None).is_err());

    assert_eq!(
        trials("--trial plain --timeout 3s", &client, 3)[0]["rule"],
        "no-progress"
    );
    assert_eq!(children().len(), 3);
    assert!(all_are_gone());

    let mut command = check("--trial plain", &client);
    command.env("TMPDIR", home.path());
    let mut interrupted = Background::start(command);
    wait_until("the children run", || children().len() == 6);
    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.wait().code(), Some(130));
    assert!(all_are_gone());
    assert_eq!(file_names(home.path()), ["ids"]);
}

#[test]
fn nothing_is_left_however_walsim_ends() {
    for signal in [Signal::SIGHUP, Signal::SIGKILL] {
        let home = scratch();
        let mut command = check("--trial plain,idle", "touch \"$WALSIM_DIR/x\"; sleep 600");
        command.env("TMPDIR", home.path());
        let mut running = Background::start(command);
        let has_run = |trial: &&String| home.path().join(trial).join("client/x").exists();
        wait_until("the clients run", || {
            file_names(home.path()).iter().filter(has_run).count() == 2
        });
        running.signal(signal);
        running.wait();
        wait_until("all is removed", || file_names(home.path()).is_empty());
    }
}

#[test]
#[ignore = "needs mount"]
fn a_directory_that_is_full_or_in_memory_is_not_the_clients_fault() {
    let in_memory = |size: &str, trial: &str| {
        let home = scratch();
        let script = "mount -t tmpfs -o size=$1 none \"$TMPDIR\" && shift && exec \"$@\"";
        let mut command = Command::new("unshare");
        command.args([
            "-rm",
            "sh",
            "-c",
            script,
            "sh",
            size,
            WALSIM,
            "check-client",
            "--trial",
            trial,
        ]);
        command.arg(format!("'{WALSIM}' receiver --directory \"$WALSIM_DIR\""));
        command.env("TMPDIR", home.path());
        (finish(command), home.path().display().to_string())
    };
    let (finished, directory) = in_memory("20m", "plain");
    finished.expect_error(1, &format!("{directory} ran out of room"));
    let stdout = in_memory("100m", "power-cut").0.expect_status(1).stdout;
    assert!(
        stdout.starts_with("No trial could judge the client."),
        "{stdout}"
    );
}

#[test]
#[ignore = "needs python3"]
fn a_client_that_reports_no_flush_does_not_pass_the_power_cut() {
    let results = trials("--trial power-cut", &faulty("NeverFlushes"), 1);
    assert_eq!(having("skipped", &results), 1);
}

#[test]
fn a_failure_gives_a_command_that_repeats_it() {
    let client = "echo \"it's ${PGHOSTADDR-unset}\" $PGHOST; touch \"$WALSIM_DIR/note\"; exit 9";
    let home = scratch();
    let mut command = check(
        "--format json --trial idle --seed 5 --pg-version 13 --keep",
        client,
    );
    command
        .env("PGHOSTADDR", "127.0.0.1")
        .env("TMPDIR", home.path());
    let first = finish(command).expect_status(3).json_lines().remove(0);
    assert_eq!(first["client_output"], "it's unset 127.0.0.1\n");
    assert_eq!(
        file_names(first["directory"].as_str().unwrap().as_ref()),
        ["note"]
    );
    let repeat = first["repeat"].as_str().unwrap();
    assert!(
        repeat.contains("--trial idle --pg-version 13 --seed 5"),
        "{repeat}"
    );
    let again = finish(walsim(&format!(
        "{} --format json",
        &repeat["walsim ".len()..]
    )));
    let again = again.expect_status(3).json_lines();
    assert_eq!(
        (again.len(), &again[0]["client_output"]),
        (1, &first["client_output"])
    );
}

#[test]
#[ignore = "needs python3"]
fn junit_output_is_xml_whatever_the_client_prints() {
    let flags = "--format junit --stores-nothing --trial plain,kill";
    let xml = finish(check(flags, r#"printf '<a b="&">\033\377]]>'"#)).expect_status(3);
    let script = "import sys, xml.etree.ElementTree as tree; suite = \
                  tree.fromstring(sys.argv[1])[0]; print(suite.get('failures'), [case[0].tag for \
                  case in suite], ascii(suite[0][1].text))";
    let mut python = Command::new("python3");
    python.args(["-c", script, &xml.stdout]);
    assert_eq!(
        succeed(python).stdout,
        "1 ['failure', 'skipped'] '<a b=\"&\">\\ufffd\\ufffd]]>'\n"
    );
}

#[test]
fn wrong_usage_is_refused_before_any_trial() {
    for (flags, client, words) in [
        ("", " ", "the command is empty"),
        ("--trial banana", "true", "small-messages"),
        ("--timeout 0s", "true", "outside 1s to 1h"),
        ("--plugin wal2json", "true", "--logical"),
        ("--logical --trial trickle", "true", "quiet-publication"),
        ("--logical --postgres /", "true", "no postgres"),
        ("--jobs 0", "true", "--jobs"),
        ("--trial kill --stores-nothing", "true", "no trial is left"),
        (
            "--trial small-segments --pg-version 10",
            "true",
            "before version 11",
        ),
    ] {
        finish(check(flags, client)).expect_error(2, words);
    }
}
