//! `--workload` and `--replication logical` on real servers.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::real_servers::{assert_within, on, users_of};
use crate::support::*;

const SHORT: &str = "--warmup 500ms --duration 1500ms";

/// Writes a file, and returns its path.
fn file(directory: &Path, name: &str, text: &str) -> String {
    std::fs::write(directory.join(name), text).unwrap();
    directory.join(name).display().to_string()
}

#[track_caller]
fn assert_limit(result: &Value, limit: &str, words: &str) {
    assert_eq!(result["limit"], limit, "{result}");
    let evidence = result["evidence"].as_str().unwrap();
    assert!(evidence.contains(words), "{evidence}");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn one_branch_row_allows_one_commit_a_round_trip_in_every_version() {
    for installation in postgres_installations() {
        let load = "--workload tpcb-like --scale 1 --clients 8 --synchronous-commit on --rtt 50ms";
        let result = run(&on(&installation, &format!("{load} {SHORT}")));
        assert_within(&result, "/commits_per_second", 15.0, 21.0);
        assert_within(&result, "/commit_latency_ms/max", 300.0, 2500.0);
        if installation.major() >= 10 {
            assert_limit(&result, "row-locks", "");
            // One client of the eight holds the row, and waits for the standby.
            assert_within(&result, "/wait_events/clients/IPC:SyncRep", 0.08, 0.15);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_script_of_the_user_s_own_runs_on_its_tables_in_a_cascade() {
    let home = scratch();
    let init = file(
        home.path(),
        "init.sql",
        "\u{feff}CREATE TABLE t (n int);\r\n",
    );
    let script = file(
        home.path(),
        "my script.sql",
        "\u{feff}\\set n random(1, 9)\r\nINSERT INTO t VALUES (:n);\r\n",
    );
    let scenario = "[[standby]]\nname = 'near'\nrtt = '40ms'\n[[standby]]\nname = 'far'\nupstream \
                    = 'near'\nrtt = '10ms'\n";
    let scenario = file(home.path(), "cascade.toml", scenario);
    let load = format!(
        "--workload 'script:{script}' --init-sql {init} --scale 1 --clients 4 \
         --synchronous-commit on"
    );
    let result = run(&on(
        &newest_installation(),
        &format!("{scenario} {load} {SHORT}"),
    ));
    assert_within(&result, "/commit_latency_ms/p50", 40.0, 55.0);
    assert_within(&result, "/commits_per_second", 70.0, 101.0);
    assert_eq!(result["answer"]["verdict"], "yes", "{result}");
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn replay_that_waits_for_reads_is_named_and_a_sweep_prepares_once() {
    let (home, installation) = (scratch(), newest_installation());
    let results = home.path().join("results.jsonl");
    let load = "--link unix --workload random-index --scale 1 --volume 7MiB --data-read-latency \
                300us --postgres-conf 'shared_buffers=4MB;recovery_prefetch=off' --repeat 2";
    let swept = succeed(walsim(&format!(
        "sweep {} --details --output {}",
        on(&installation, load),
        results.display()
    )));
    assert_eq!(
        swept.stderr.matches("making the workload's tables").count(),
        1,
        "{}",
        swept.stderr
    );
    assert!(
        swept.stdout.contains("startup: IO:DataFileRead"),
        "{}",
        swept.stdout
    );

    let results = std::fs::read_to_string(results).unwrap();
    let results: Vec<Value> = results
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        results[0]["catch_up"]["wal_bytes"],
        results[1]["catch_up"]["wal_bytes"]
    );
    let result = &results[0];
    assert_limit(result, "apply", "waited for reads");
    let flushed = result["bytes_per_second"].as_f64().unwrap();
    assert_within(result, "/applied_bytes_per_second", 1.0, flushed / 2.0);
    assert_eq!(result["advice"]["lines"][0], "recovery_prefetch = try");

    let mut sha256sum = Command::new("sha256sum");
    sha256sum.arg(installation.bin.join("postgres"));
    assert_eq!(
        result["host"]["postgres_build"]["sha256"],
        succeed(sha256sum).stdout[..64]
    );
}

/// Catches up with bulk inserts, on tables that `init_sql` may have changed.
fn logical(init_sql: &str, settings: &str) -> Value {
    let home = scratch();
    let init = file(
        home.path(),
        "init.sql",
        &format!("TRUNCATE bulk; {init_sql}"),
    );
    let load =
        format!("--replication logical --workload bulk --scale 1 --init-sql {init} --rtt 5ms");
    run(&on(&newest_installation(), &format!("{load} {settings}")))
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn logical_replication_names_a_full_link() {
    let result = logical("", "--bandwidth 40Mbit --volume 8MiB");
    assert_limit(&result, "bandwidth", "40Mbit");
    assert_within(
        &result,
        "/logical/wire_bytes_per_second",
        4.0 * MIB,
        4.8 * MIB,
    );
    // The copy has the backlog's rows, which take over a second on this link.
    assert_within(&result, "/logical/initial_copy_seconds", 1.4, 30.0);
    assert_eq!(result["bytes"], result["catch_up"]["wal_bytes"]);
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn logical_replication_names_a_slow_subscriber() {
    let trigger = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
                       $$ BEGIN IF new.n % 100 = 0 THEN PERFORM pg_sleep(0.05); END IF; RETURN \
                   new; END $$;
                   CREATE TRIGGER slow BEFORE INSERT ON bulk FOR EACH ROW EXECUTE FUNCTION slow();
                   ALTER TABLE bulk ENABLE REPLICA TRIGGER slow;";
    assert_limit(
        &logical(trigger, "--volume 3MiB"),
        "apply",
        "Timeout:PgSleep",
    );
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn logical_replication_names_slow_decoding() {
    let filter = "CREATE PUBLICATION costly FOR TABLE bulk WHERE (n % 100 = 0 AND \
                  md5(repeat(filler, 10000)) <> '')
                  WITH (publish = 'insert');";
    let result = logical(filter, "--volume 6MiB");
    // On a busy machine the walsender waits for a core, and that is then the answer.
    let limit = if result["logical"]["walsender"]["waiting_for_core"]
        .as_f64()
        .unwrap()
        > 0.3
    {
        "cpu"
    } else {
        "decoding"
    };
    assert_limit(&result, limit, "The walsender, which decodes");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_workload_that_cannot_run_names_the_cause_and_leaves_nothing() {
    let (home, space, installation) = (scratch(), scratch(), newest_installation());
    let fails = |bin: &Path, settings: String, status, words| {
        let mut command = walsim(&format!(
            "run --link unix --scale 1 --clients 2 --postgres {} {settings}",
            bin.display()
        ));
        command.env("TMPDIR", space.path());
        finish(command).expect_error(status, words);
        wait_until("nothing is left", || {
            space.path().read_dir().unwrap().count() == 0 && users_of(space.path()).is_empty()
        });
    };
    let (failing, reading) = (
        file(home.path(), "fails.sql", "SELECT 1 / 0;"),
        file(home.path(), "reads.sql", "SELECT 1;"),
    );
    fails(
        &installation.bin,
        format!("--workload script:{failing}"),
        1,
        "fails.sql: division by zero",
    );
    fails(
        &installation.bin,
        format!("--workload bulk --init-sql {failing}"),
        1,
        "fails.sql: division by zero",
    );
    fails(
        &installation.bin,
        format!("--workload script:{reading}"),
        2,
        "wrote no WAL",
    );
    // Only one of the two clients dies, and pgbench's message for that has no "aborted" in it.
    let one_dies = "SELECT 1 AS one WHERE :client_id = 0 \\gset\nSELECT txid_current();";
    fails(
        &installation.bin,
        format!(
            "--workload script:{}",
            file(home.path(), "gset.sql", one_dies)
        ),
        1,
        "expected one row",
    );
    for name in ["postgres", "initdb", "psql"] {
        std::os::unix::fs::symlink(installation.bin.join(name), home.path().join(name)).unwrap();
    }
    fails(
        home.path(),
        "--workload bulk".to_owned(),
        2,
        "has no pgbench",
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_scratch_space_that_fills_up_is_named_and_emptied() {
    let (space, home) = (scratch(), scratch());
    let init = file(
        home.path(),
        "init.sql",
        "INSERT INTO bulk SELECT n, repeat('x', 1000) FROM generate_series(1, 900000) n;",
    );
    let (space, settings) = (
        space.path().display(),
        on(
            &newest_installation(),
            "--link unix --workload bulk --scale 1 --clients 1",
        ),
    );
    let script = format!(
        "mount -t tmpfs -o size=600m,mode=777 none {space} && TMPDIR={space} {WALSIM} run \
         {settings} --init-sql {init}
         status=$?; ls -A {space}; exit $status"
    );
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", &script]);
    let finished = finish(command);
    assert_eq!(finished.stdout, "");
    finished.expect_error(1, "the servers have filled");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_is_left_of_a_backlog_that_was_being_written() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let space = scratch();
        let mut command = walsim(&format!(
            "run --link unix {}",
            on(&newest_installation(), "--workload tpcb-like --scale 1")
        ));
        command.env("TMPDIR", space.path());
        let mut running = Background::start(command);
        running.wait_for_log("writing the backlog");
        assert!(users_of(space.path()).len() > 4);
        running.signal(signal);
        running.wait();
        wait_until("nothing is left", || {
            space.path().read_dir().unwrap().count() == 0 && users_of(space.path()).is_empty()
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn the_full_page_images_at_the_start_of_a_run_do_not_make_a_no() {
    // These commits write over 1 MiB/s at first, and under a fifth of that once every page has been changed.
    let load = "--workload simple-update --scale 3 --clients 4 --commit-rate 200 --rtt 10ms \
                --bandwidth 5Mbit";
    let answer = &run(&on(
        &newest_installation(),
        &format!("{load} --warmup 500ms --duration 2s"),
    ))["answer"];
    assert_eq!(answer["verdict"], "marginal", "{answer}");
    assert!(
        answer["reason"]
            .as_str()
            .unwrap()
            .contains("full-page images"),
        "{answer}"
    );
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_synchronous_subscriber_flushes_one_commit_at_a_time() {
    let load = "--replication logical --workload simple-update --scale 1 --clients 4 \
                --synchronous-commit on";
    let result = run(&on(
        &newest_installation(),
        &format!("{load} --rtt 10ms --fsync 20ms {SHORT}"),
    ));
    assert_within(&result, "/commits_per_second", 38.0, 52.0);
    assert_limit(&result, "receiver-flush", "waiting for the subscription");
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn a_script_that_commits_twice_waits_for_two_round_trips() {
    let home = scratch();
    let script = file(
        home.path(),
        "twice.sql",
        &"INSERT INTO pgbench_history (tid) VALUES (1);\n".repeat(2),
    );
    let load = format!("--workload script:{script} --clients 2 --synchronous-commit on --rtt 60ms");
    let result = run(&on(&newest_installation(), &format!("{load} {SHORT}")));
    assert_limit(&result, "round-trip", "commits about 2 times");
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_tiny_backlog_is_not_replayed_faster_than_it_was_caught_up_with() {
    let result = run(&on(
        &newest_installation(),
        "--link unix --workload bulk --volume 1MiB",
    ));
    let of_backlog = |name| result["catch_up"][name].as_f64().unwrap();
    let whole = of_backlog("wal_bytes") / of_backlog("seconds");
    assert_within(&result, "/applied_bytes_per_second", 1.0, whole * 1.001);
}
