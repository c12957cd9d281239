//! Our receiver against real primaries, and their WAL through the lab.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::support::*;

fn started(installation: &Installation) -> Cluster {
    let mut cluster = Cluster::create(installation);
    cluster.start();
    cluster
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stored_segments_equal_the_primarys_across_a_timeline_switch() {
    for installation in postgres_installations() {
        let (primary, stored) = (started(&installation), scratch());
        let mut standby = primary.base_backup();
        standby.follow(&primary.conninfo());
        standby.start();
        let mut receiver = Background::start(walsim(&format!(
            "receiver '{}' --directory {}",
            standby.conninfo(),
            stored.path().display()
        )));
        receiver.wait_for_log("streaming from");
        succeed(primary.client("pgbench", "-i -q postgres"));
        // A standby that has replayed a switch record serves the rest of that segment even before it has
        // received it. Before version 11 that rest holds page headers, so the copy would differ.
        standby.sql("select pg_wal_replay_pause()");
        primary.sql("select pg_switch_wal()");
        primary.sql("create table last ()");
        let end = primary.sql("select pg_current_wal_lsn()");
        wait_until("the standby has received it all", || {
            standby.sql(&format!("select pg_last_wal_receive_lsn() >= '{end}'")) == "t"
        });
        standby.sql("select pg_wal_replay_resume()");
        wait_until("the standby has it all", || {
            standby.sql("select count(*) from pg_class where relname = 'last'") == "1"
        });
        standby.promote();
        succeed(standby.client("pgbench", "-t 200 postgres"));
        standby.sql("select pg_switch_wal()");
        let is_whole = |name: &String| name.starts_with("00000002") && name.len() == 24;
        wait_until("a segment of the new timeline is stored", || {
            file_names(stored.path()).iter().any(is_whole)
        });
        receiver.signal(Signal::SIGTERM);
        assert_eq!(receiver.wait().code(), Some(0));
        let names = identical_segments(stored.path(), &standby.wal());
        assert!(
            names[0].starts_with("00000001") && names.contains(&"00000002.history".into()),
            "{names:?}"
        );
        succeed(walsim(&format!("wal check {}", stored.path().display())));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_real_fsync_or_a_lab_ends_commits_and_advances_a_slot() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.append(
            "postgresql.conf",
            "synchronous_standby_names = '*'\nsynchronous_commit = local",
        );
        primary.start();
        primary
            .sql("select pg_create_physical_replication_slot('s', true); create table t (i int)");
        let (simulated, real) = (scratch(), scratch());
        let cases = [
            (String::new(), false),
            ("--fsync real".to_owned(), false),
            (
                format!("--directory {} --fsync 1ms", simulated.path().display()),
                false,
            ),
            (format!("--directory {}", real.path().display()), true),
            ("--lab".to_owned(), true),
        ];
        for (flags, acknowledges) in cases {
            wait_until("the slot is free", || {
                primary.sql("select count(*) from pg_stat_replication") == "0"
            });
            let restart = || primary.sql("select restart_lsn from pg_replication_slots");
            let (before, position) = (restart(), primary.sql("select pg_current_wal_lsn()"));
            let slot = if acknowledges { "--slot s" } else { "" };
            let _receiver = Background::start(walsim(&format!(
                "receiver '{}' {slot} {flags}",
                primary.conninfo()
            )));
            let mut commit = Background::start(primary.client(
                "psql",
                "-X -c 'set synchronous_commit = remote_write' -c 'insert into t values (1)'",
            ));
            let written = if installation.major() < 10 {
                "write_location"
            } else {
                "write_lsn"
            };
            let has_written = format!(
                "select {written} > '{position}' and {written} = pg_current_wal_lsn() from \
                 pg_stat_replication"
            );
            wait_until("the receiver has written the commit", || {
                primary.sql(&has_written) == "t"
            });
            if acknowledges {
                assert!(commit.wait().success());
                wait_until("the slot has advanced", || restart() != before);
            } else {
                std::thread::sleep(std::time::Duration::from_millis(200));
                assert!(
                    !commit.log().contains("INSERT") && restart() == before,
                    "{flags}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_logs_in_every_way_that_libpq_would() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        let methods = if installation.major() < 10 {
            &["password", "md5"][..]
        } else {
            &["password", "md5", "scram-sha-256"]
        };
        let rules: String = methods
            .iter()
            .map(|method| format!("host replication \"{method}\" all {method}\n"))
            .collect();
        std::fs::write(
            primary.data().join("pg_hba.conf"),
            format!("local all all trust\nlocal replication all trust\n{rules}"),
        )
        .unwrap();
        primary.append("postgresql.conf", "listen_addresses = '127.0.0.1,::1'");
        let certificate = primary.serve_tls();
        primary.start();
        let (port, passfile) = (primary.port, primary.home.path().join("pgpass"));
        std::fs::write(
            &passfile,
            format!("::1:{port}:replication:*:wrong\n*:{port}:replication:*:s3cret"),
        )
        .unwrap();
        std::fs::set_permissions(&passfile, std::fs::Permissions::from_mode(0o600)).unwrap();
        let attempt = |conninfo: &str, variables: &[(&str, &str)]| {
            let mut command = walsim(&format!(
                "receiver -v '{conninfo}' --end-lsn 0/1008000 --start-lsn 0/1000000"
            ));
            command.envs(variables.iter().copied());
            let finished = finish(command);
            assert!(!finished.stderr.contains("s3cret"), "{}", finished.stderr);
            finished
        };
        attempt(
            &format!(
                "host={} port={port} user=postgres",
                primary.home.path().display()
            ),
            &[],
        )
        .expect_status(0);
        for &method in methods {
            let encryption = if installation.major() < 10 {
                "on"
            } else if method == "md5" {
                "md5"
            } else {
                "scram-sha-256"
            };
            primary.sql(&format!(
                "set password_encryption = '{encryption}'; create role \"{method}\" login \
                 replication password 's3cret'"
            ));
            attempt(
                &format!("postgresql://{method}:s3cret@[::1]:{port}/?sslmode=disable"),
                &[],
            )
            .expect_status(0);
            let verified = format!(
                "host=localhost port={port} user={method} sslmode=verify-full sslrootcert={}",
                certificate.display()
            );
            attempt(&verified, &[("PGPASSFILE", passfile.to_str().unwrap())]).expect_status(0);
            attempt(
                "host=127.0.0.1",
                &[
                    ("PGPORT", &port.to_string()),
                    ("PGUSER", method),
                    ("PGPASSWORD", "s3cret"),
                ],
            )
            .expect_status(0);
            attempt(&format!("{verified} password=s3cret2"), &[])
                .expect_error(1, "password authentication failed");
            let bound = attempt(
                &format!("{verified} password=s3cret channel_binding=require"),
                &[],
            );
            bound.expect_status(if method == "scram-sha-256" { 0 } else { 1 });
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and the tun link"]
fn pgbench_wal_crosses_a_long_link_and_arrives_identical() {
    for installation in postgres_installations() {
        let (primary, stored) = (started(&installation), scratch());
        succeed(primary.client("pgbench", "-i -q -s 2 postgres"));
        succeed(primary.client("pgbench", "-t 500 postgres"));
        primary.sql("select pg_switch_wal()");
        let result = run(&format!(
            "--link tun --rtt 80ms --boundary record --wal-dir {} --directory {}",
            primary.wal().display(),
            stored.path().display()
        ));
        let whole = identical_segments(stored.path(), &primary.wal()).len() as u64;
        assert!(
            whole >= 2 && result["bytes"].as_u64().unwrap() >> 24 == whole,
            "{whole}: {result}"
        );
    }
}
