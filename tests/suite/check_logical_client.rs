//! `walsim check-client --logical`, with clients that are right and clients that have one bug each.

use crate::check_client::{CLIENTS, check, each_at_once, having, sees_syncs, trials};
use crate::support::*;

/// For clients that must run into the timeout.
const SHORT: &str = "--timeout 3s";

fn logical() -> String {
    let bin = newest_installation().bin;
    format!("--logical --postgres '{}'", bin.display())
}

/// `class` may be followed by a protocol version.
fn faulty(class: &str) -> String {
    let (class, version) = class.split_once(' ').unwrap_or((class, "1"));
    format!("python3 '{CLIENTS}/faulty_subscriber.py' {class} \"$WALSIM_DIR/rows\" {version}")
}

fn recvlogical(options: &str) -> String {
    let program = newest_installation().bin.join("pg_recvlogical");
    let program = program.display();
    format!("'{program}' -d $PGDATABASE -S $WALSIM_SLOT --start {options}")
}

/// Each case is a client, and its trials with how each one's reason must begin.
fn expect_reasons(flags: &str, status: i32, cases: &[(&str, &[(&str, &str)])]) {
    for some in cases.chunks(6) {
        each_at_once(some, |&(class, expected)| {
            let names: Vec<_> = expected.iter().map(|&(trial, _)| trial).collect();
            let flags = format!("{} {flags} --trial {}", logical(), names.join(","));
            let results = trials(&flags, &faulty(class), status);
            for &(trial, reason) in expected {
                let result = results.iter().find(|it| it["trial"] == trial).unwrap();
                let is_right = result["reason"].as_str().unwrap().starts_with(reason);
                assert!(is_right, "{class}: {result}");
            }
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL and python3"]
fn the_manuals_subscriber_passes_every_trial() {
    let client = format!("python3 '{CLIENTS}/subscriber.py' \"$WALSIM_DIR/rows\" 3");
    let results = trials(&logical(), &client, 0);
    assert_eq!(having("pass", &results), 29 + usize::from(sees_syncs()));
    let reason = |trial| {
        let result = results.iter().find(|it| it["trial"] == trial).unwrap();
        result["reason"].as_str().unwrap()
    };
    // The faults did what the manual says.
    assert!(reason("crash").contains("more than once"));
    assert!(reason("slot-lost").contains("status 1"));
    for trial in ["large-transaction", "abort", "savepoint", "prepared"] {
        assert!(reason(trial).contains("before their transaction ended"));
    }
}

#[test]
#[ignore = "needs PostgreSQL and python3"]
fn each_bug_is_caught_under_its_rule() {
    expect_reasons(
        SHORT,
        3,
        &[
            (
                "ConfirmsOnlyCommits",
                &[
                    ("quiet-publication", "slot-not-advanced"),
                    ("shutdown", "shutdown-blocked"),
                ],
            ),
            (
                "IsDeafInTransactions",
                &[
                    ("keepalive", "stored"),
                    ("keepalive-in-transaction", "keepalive-unanswered"),
                ],
            ),
            (
                "HangsAfterACut",
                &[("disconnect-in-message", "no-progress")],
            ),
        ],
    );
    let mut cases: Vec<(&str, &[(&str, &str)])> = vec![
        (
            "ConfirmsBeforeStoring",
            &[("plain", "stored"), ("kill", "change-lost")],
        ),
        ("PrintsWhatItHasBuffered", &[("kill", "change-lost")]),
        (
            "ConfirmsOneByteMore",
            &[
                ("plain", "stored"),
                ("disconnect-between-commits", "ack-beyond-sent"),
            ],
        ),
        ("ResumesAtTheServersEnd", &[("crash", "resume-too-late")]),
        (
            "SkipsPositionsThatItHasSeen",
            &[
                ("same-position", "change-lost"),
                ("overlapping", "change-lost"),
            ],
        ),
        (
            "ConfirmsPreparedTransactions 3",
            &[("kill-while-prepared", "change-lost")],
        ),
        (
            "IgnoresAborts 2",
            &[
                ("abort", "aborted-change-kept"),
                ("savepoint", "aborted-change-kept"),
            ],
        ),
        ("ReversesRows", &[("plain", "out-of-order")]),
        ("SendsAShortStatus", &[("plain", "protocol-violation")]),
        ("MakesANewSlot", &[("slot-lost", "change-lost")]),
        (
            "TakesABusySlotForDone",
            &[("slot-in-use", "unexpected-exit")],
        ),
        (
            "KnowsOnlyRows",
            &[
                ("truncate", "unexpected-exit"),
                ("alter-table", "unexpected-exit"),
                ("messages", "unexpected-exit"),
                ("origin", "unexpected-exit"),
            ],
        ),
    ];
    if sees_syncs() {
        cases.push(("NeverSyncs", &[("power-cut", "flushed-not-synced")]));
    }
    expect_reasons("", 3, &cases);
}

#[test]
#[ignore = "needs PostgreSQL and python3"]
fn unusual_but_sound_clients_pass() {
    expect_reasons(
        "",
        0,
        &[
            (
                "FailsAtEveryError",
                &[
                    ("slot-in-use", "stored"),
                    ("shutdown", "stored"),
                    ("crash", "stored"),
                ],
            ),
            ("CopiesWhatItMissed", &[("slot-lost", "stored")]),
            ("Prints", &[("kill", "printed")]),
            (
                "MirrorsInSqlite",
                &[
                    ("plain", "stored"),
                    ("replica-identity", "stored"),
                    ("power-cut", ""),
                ],
            ),
            (
                "LogsAfterSyncing",
                &[("plain", "stored"), ("power-cut", "")],
            ),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_recvlogical_may_pass_on_a_rollback() {
    let options = "-f - -o publication_names=walsim -o proto_version=2 -o streaming";
    let flags = format!("{} --trial abort,kill", logical());
    let results = trials(&flags, &recvlogical(options), 0);
    assert!(
        results[1]["reason"]
            .as_str()
            .unwrap()
            .ends_with("passed the rollback on")
    );
    let flags = format!(
        "{} --plugin test_decoding --stores-nothing --trial plain",
        logical()
    );
    assert_eq!(
        having("pass", &trials(&flags, &recvlogical("-f /dev/null"), 0)),
        1
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_is_not_blamed_for_the_wrong_flags() {
    let (client, logical) = (recvlogical("-n -f -"), logical());
    let physical = format!("'{WALSIM}' receiver --no-loop");
    let cases = [
        (String::new(), &client, "give --logical"),
        (logical.clone(), &client, "its plugin is pgoutput"),
        (logical.clone(), &physical, "leave out --logical"),
        (
            format!("{logical} --plugin banana"),
            &client,
            "--plugin banana",
        ),
    ];
    each_at_once(cases, |(flags, client, words)| {
        finish(check(&format!("{flags} --trial plain"), client)).expect_error(2, words);
    });
    if nix::unistd::Uid::effective().is_root() {
        let stranger = format!("setpriv --reuid nobody {client}");
        finish(check(&format!("{logical} --trial plain"), &stranger))
            .expect_error(2, "the same user");
    }
    let mut without_server = check("--logical", "true");
    without_server.env("PATH", "");
    finish(without_server).expect_error(2, "apt install postgresql");
}
