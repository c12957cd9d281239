//! PostgreSQL's own programs, and barman, against our sender.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;

/// `--endpos` came in 11.
fn archivers() -> impl Iterator<Item = Installation> {
    postgres_installations()
        .into_iter()
        .filter(|installation| installation.major() >= 11)
}

fn receivewal(
    installation: &Installation,
    sender: &Sender,
    directory: &Path,
    more: &str,
) -> Finished {
    finish(installation.tool(
        "pg_receivewal",
        &format!(
            "-d '{}' -D {} --no-loop {more}",
            sender.conninfo(),
            directory.display()
        ),
    ))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_receivewal_takes_the_same_bytes_with_a_slot_synchronously_and_on_resuming() {
    for installation in archivers() {
        let (settings, expected) = (
            format!("--records boundary --pg-version {}", installation.version),
            scratch(),
        );
        succeed(walsim(&format!(
            "wal generate {} --volume 64MiB {settings}",
            expected.path().display()
        )));
        let sender = Sender::start(&format!("{settings} --max-wal-send 3MiB"));
        for more in ["--no-sync", "--slot archive", "--synchronous"] {
            let received = scratch();
            if more.contains("slot") {
                receivewal(&installation, &sender, received.path(), more)
                    .expect_error(1, "does not exist");
                receivewal(
                    &installation,
                    &sender,
                    received.path(),
                    "--slot archive --create-slot",
                )
                .expect_status(0);
            }
            for end in ["0/2800000", "0/4000000"] {
                receivewal(
                    &installation,
                    &sender,
                    received.path(),
                    &format!("{more} --endpos {end}"),
                )
                .expect_status(0);
            }
            assert_eq!(
                identical_segments(received.path(), expected.path()).len(),
                3,
                "{more}"
            );
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_gets_answers_and_errors_on_one_connection() {
    let sender = Sender::start("");
    for installation in postgres_installations() {
        let commands = "-c 'select 1' -c BASE_BACKUP -c IDENTIFY_SYSTEM -c 'SHOW nothing' -c \
                        'show wal_segment_size'";
        let psql = finish(installation.tool(
            "psql",
            &format!("-XAt '{} replication=true' {commands}", sender.conninfo()),
        ));
        assert!(
            psql.stdout.ends_with("|1|0/1000000|\n16MB\n"),
            "{}{}",
            psql.stdout,
            psql.stderr
        );
        assert_eq!(psql.stderr.matches("ERROR:").count(), 3, "{}", psql.stderr);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn libpq_logs_in_by_scram_over_verified_tls() {
    let directory = scratch();
    let (password, certificate) = (
        directory.path().join("password"),
        directory.path().join("sender.pem"),
    );
    std::fs::write(&password, "pässword").unwrap();
    let sender = Sender::start(&format!(
        "--pg-version 11 --password-file {} --save-cert {}",
        password.display(),
        certificate.display()
    ));
    for installation in archivers() {
        let attempt = |password: &str| {
            let conninfo = format!(
                "{} password={password} sslmode=verify-full sslrootcert={}",
                sender.conninfo(),
                certificate.display()
            );
            let arguments = format!(
                "-d '{conninfo}' -w -n --endpos 0/1800000 -D {}",
                directory.path().display()
            );
            let mut command = installation.tool("pg_receivewal", &arguments);
            command.env("HOME", directory.path());
            finish(command)
        };
        attempt("pässword").expect_status(0);
        if installation.major() >= 13 {
            attempt("pässword channel_binding=require").expect_status(0);
            attempt("pässword channel_binding=disable").expect_status(0);
        }
        if installation.major() >= 17 {
            attempt("pässword channel_binding=require sslnegotiation=direct").expect_status(0);
        }
        attempt("password").expect_error(1, "password authentication failed");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_real_standby_follows_a_stopped_clusters_wal_and_then_synthetic_records() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        let mut standby = primary.base_backup();
        primary.sql("create table t as select generate_series(1, 50000)");
        primary.stop();
        let sender = Sender::start(&format!(
            "--trust --wal-dir {} --continue-wal --volume 128MiB --max-wal-send 1MiB",
            primary.wal().display()
        ));
        standby.follow(&sender.conninfo());
        standby.start();
        wait_until("the standby has replayed synthetic WAL", || {
            standby.sql("select pg_last_wal_replay_lsn() > '0/8000000'") == "t"
        });
        assert_eq!(standby.sql("select count(*) from t"), "50000");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn clients_follow_a_timeline_switch_in_a_wal_dir() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        let (mut promoted, mut late) = (primary.base_backup(), primary.base_backup());
        promoted.follow(&primary.conninfo());
        promoted.start();
        primary.sql(
            "create table t as select generate_series(1, 50000); select pg_switch_wal(); insert \
             into t values (0)",
        );
        wait_until("the standby has the table", || {
            promoted.sql("select count(*) from pg_class where relname = 't'") == "1"
        });
        // The directory is live: the sender starts before the switch.
        let sender = Sender::start(&format!("--trust --wal-dir {}", promoted.wal().display()));
        late.follow(&sender.conninfo());
        late.start();
        promoted.promote();
        promoted.sql("insert into t select generate_series(1, 50000)");
        let end = promoted.sql("select pg_switch_wal()");
        promoted.sql("insert into t values (0)");
        wait_until("the late standby has both timelines", || {
            late.sql("select count(*) from pg_class where relname = 't'") == "1"
                && late.sql("select count(*) from t") == "100002"
        });

        let received = scratch();
        let arguments = format!(
            "-d '{}' -D {} -n",
            sender.conninfo(),
            received.path().display()
        );
        let archiver = Background::start(installation.tool("pg_receivewal", &arguments));
        let function = if installation.major() < 10 {
            "pg_xlogfile_name"
        } else {
            "pg_walfile_name"
        };
        let last = promoted.sql(&format!("select {function}('{end}')"));
        wait_until("the archive is whole", || {
            received.path().join(&last).exists()
        });
        archiver.signal(Signal::SIGINT);
        let names = identical_segments(received.path(), &promoted.wal());
        assert!(
            names[0].starts_with("00000001") && names.contains(&"00000002.history".into()),
            "{names:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn standbys_stream_after_a_base_backup_and_archivers_still_get_the_backlog() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        // A standby of this backup starts one segment after the WAL does, which is where 18.6 waits.
        let first = primary.base_backup();
        let copy_of_first = || {
            let copy = Cluster::empty(&installation);
            let mut cp = Command::new("cp");
            cp.arg("-a").args([first.data(), copy.data()]);
            succeed(cp);
            copy
        };
        // The sender knows the first by its name, the second by its waiting, and the third by its giving up.
        let mut standbys = [
            (copy_of_first(), "", ""),
            (
                copy_of_first(),
                "application_name=named",
                "wal_retrieve_retry_interval = 300ms",
            ),
            (
                copy_of_first(),
                "application_name=hasty",
                "wal_retrieve_retry_interval = 2s\nwal_receiver_timeout = 2s",
            ),
        ];
        primary.sql("create table t as select generate_series(1, 1000)");
        let sender = Sender::start(&format!("--trust --wal-dir {}", primary.wal().display()));
        for (standby, name, settings) in &mut standbys {
            // Streaming begins at the start of the backup only if its own WAL is not there.
            for file in file_names(&standby.wal())
                .iter()
                .filter(|file| file.len() == 24)
            {
                std::fs::remove_file(standby.wal().join(file)).unwrap();
            }
            standby.follow(&format!("{} {name}", sender.conninfo()));
            standby.append("postgresql.conf", settings);
            if installation.major() >= 13 {
                standby.append("postgresql.conf", "wal_receiver_create_temp_slot = on");
            }
            standby.start();
        }
        for (standby, ..) in &standbys {
            wait_until("the standby has the table", || {
                standby.sql("select count(*) from pg_class where relname = 't'") == "1"
            });
            assert!(
                !standby.log().contains("already exists"),
                "{}",
                standby.log()
            );
        }
        assert!(
            !standbys[0].0.log().contains("waiting"),
            "{}",
            standbys[0].0.log()
        );

        let (by_postgres, by_walsim) = (scratch(), scratch());
        let arguments = format!(
            "-d '{}' -D {} -n",
            sender.conninfo(),
            by_postgres.path().display()
        );
        let _archiver = Background::start(installation.tool("pg_receivewal", &arguments));
        succeed(walsim(&format!(
            "receiver '{}' --directory {} --end-lsn 0/3000000",
            sender.conninfo(),
            by_walsim.path().display()
        )));
        let backlog = ["000000010000000000000001", "000000010000000000000002"];
        for received in [by_postgres.path(), by_walsim.path()] {
            wait_until("the backlog is there", || {
                received.join(backlog[1]).exists()
            });
            assert_eq!(identical_segments(received, &primary.wal()), backlog);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_recvlogical_is_told_that_logical_replication_is_missing() {
    let sender = Sender::start("");
    for installation in postgres_installations() {
        for action in ["--create-slot", "--start --no-loop -f -"] {
            let arguments = format!(
                "-d '{} dbname=postgres' --slot changes {action}",
                sender.conninfo()
            );
            finish(installation.tool("pg_recvlogical", &arguments))
                .expect_error(1, "logical replication is not supported");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and barman"]
fn barman_creates_its_slot_streams_and_archives() {
    let installation = archivers().next().unwrap();
    let (home, expected) = (scratch(), scratch());
    let settings = format!("--volume 48MiB --pg-version {}", installation.version);
    succeed(walsim(&format!(
        "wal generate {} {settings}",
        expected.path().display()
    )));
    let sender = Sender::start(&settings);
    let (path, conninfo) = (home.path().display(), sender.conninfo());
    let user = nix::unistd::User::from_uid(nix::unistd::getuid())
        .unwrap()
        .unwrap()
        .name;
    let configuration = format!(
        "[barman]\nbarman_user = {user}\nbarman_home = {path}\nlog_file = \
         {path}/log\n[lab]\nconninfo = {conninfo} dbname=postgres\nstreaming_conninfo = \
         {conninfo}\nbackup_method = postgres\nstreaming_archiver = on\nslot_name = \
         barman\npath_prefix = {}\n",
        installation.bin.display()
    );
    std::fs::write(home.path().join("barman.conf"), configuration).unwrap();
    let barman = |arguments: &str| {
        let mut command = Command::new("barman");
        command
            .args(["-c", &format!("{path}/barman.conf")])
            .args(arguments.split(' '))
            .arg("lab");
        command
    };

    finish(barman("receive-wal")).expect_error(1, "replication slot 'barman' doesn't exist");
    succeed(barman("receive-wal --create-slot"));
    let mut receiver = Background::start(barman("receive-wal"));
    let streamed = home.path().join("lab/streaming");
    wait_until("barman has three segments", || {
        streamed.join("000000010000000000000003").exists()
    });
    assert_eq!(identical_segments(&streamed, expected.path()).len(), 3);
    succeed(barman("archive-wal"));
    let archive = home.path().join("lab/wals/0000000100000000");
    // barman leaves the newest file for its next run.
    assert!(identical_segments(&archive, expected.path()).len() >= 2);
    // The check as a whole passes or fails with the backups too, so its lines are read one by one.
    wait_until("barman sees its slot in use", || {
        let check = finish(barman("check")).stdout;
        [
            "PostgreSQL",
            "PostgreSQL streaming",
            "wal_level",
            "replication slot",
            "systemid coherence",
        ]
        .iter()
        .all(|name| check.contains(&format!("\t{name}: OK")))
    });
    receiver.signal(Signal::SIGINT);
    receiver.wait();
}
