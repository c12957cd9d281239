//! Real promotions and point-in-time recoveries under `wal check` and `--wal-dir`.

use std::fs;

use crate::support::*;
use crate::wal::{check, restart_and_promote, small_cluster, try_check};

fn lsn(text: &str) -> u64 {
    text.parse::<walsim::wal::Lsn>().unwrap().0
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_future_that_a_recovery_abandoned_is_neither_damage_nor_served() {
    for installation in postgres_installations()
        .iter()
        .filter(|it| it.major() >= 12)
    {
        let mut primary = small_cluster(installation);
        primary.start();
        // One later segment is sure to be recycled under its own number, and most of eight under another.
        let backups = [(1, primary.base_backup()), (8, primary.base_backup())];
        let point = primary.sql("select pg_walfile_name(pg_create_restore_point('before'))");
        primary.sql("create table lost as select generate_series(1, 200000)");
        primary.stop();
        let mut segments = file_names(&primary.wal());
        segments.retain(|name| name.len() == 24);
        for (later, mut restored) in backups {
            let first = file_names(&restored.wal()).remove(0);
            let last = segments.iter().position(|name| *name == point).unwrap() + later;
            for name in segments[..=last].iter().filter(|name| **name >= first) {
                let copy = format!(
                    "{} {}",
                    primary.wal().join(name).display(),
                    restored.wal().display()
                );
                succeed(installation.tool("/bin/cp", &copy));
            }
            restored.append("recovery.signal", "");
            restored.append(
                "postgresql.conf",
                "restore_command = 'false'\nrecovery_target_name = \
                 'before'\nrecovery_target_action = promote",
            );
            restored.start();
            wait_until("it is promoted", || {
                restored.sql("select pg_is_in_recovery()") == "f"
            });
            restored.stop();

            let control = succeed(
                installation.tool("pg_controldata", &restored.data().display().to_string()),
            )
            .stdout;
            let line = control
                .lines()
                .find(|line| line.starts_with("Latest checkpoint location"))
                .unwrap();
            let shutdown = lsn(line.split_whitespace().last().unwrap());
            let checked = check(&restored.data());
            let end = lsn(checked["end_lsn"].as_str().unwrap());
            assert!(shutdown < end && end < shutdown + 200, "{checked}");
            assert_eq!(
                (&checked["timeline"], &checked["unverified_bytes"]),
                (&2.into(), &0.into())
            );
            let recycled = file_names(&restored.wal())
                .into_iter()
                .filter(|name| name.starts_with("0000000200"));
            let abandoned = recycled.skip(1).filter(|name| {
                fs::read(restored.wal().join(name)).unwrap()[4..8] == 1u32.to_ne_bytes()
            });
            assert!(
                abandoned.count() >= later
                    && checked["unused_files"].as_u64() >= Some(later as u64)
            );
            let served = run(&format!(
                "--link unix --wal-dir {}",
                restored.data().display()
            ));
            assert_eq!(served["bytes"], checked["bytes"]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_served_cluster_may_be_restarted_as_a_standby_and_promoted() {
    for installation in postgres_installations()
        .iter()
        .filter(|it| it.major() >= 11)
    {
        let mut cluster = small_cluster(installation);
        cluster.start();
        let sender = Sender::start(&format!("--trust --wal-dir {}", cluster.data().display()));
        let copies = [scratch(), scratch()];
        // They must not reconnect, since a second try would find the server up to date.
        let receive = |index: usize| {
            let arguments = format!(
                "-n -v -d '{}' -D {}",
                sender.conninfo(),
                copies[index].path().display()
            );
            Background::start(installation.tool("pg_receivewal", &arguments))
        };
        let early = receive(0);
        early.wait_for_log("starting log streaming");
        cluster.sql("create table t as select generate_series(1, 1000)");
        restart_and_promote(&mut cluster);
        cluster.sql("insert into t values (0)");
        let last = cluster.sql("select pg_walfile_name(pg_switch_wal())");
        assert!(last.starts_with("00000002"));
        wait_until("the early client has timeline 2", || {
            copies[0].path().join(&last).exists()
        });
        let _late = receive(1);
        wait_until("the late client has timeline 2", || {
            copies[1].path().join(&last).exists()
        });
        for copy in &copies {
            assert!(identical_segments(copy.path(), &cluster.wal()).contains(&last));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_test_restores_timeline_in_the_live_archive_hides_nothing() {
    let (mut primary, archive) = (small_cluster(&newest_installation()), scratch());
    let path = archive.path().display();
    let settings = format!("archive_mode = on\narchive_command = 'cp %p {path}/%f'");
    primary.append("postgresql.conf", &settings);
    primary.start();
    let fill_a_segment = |server: &Cluster| {
        server.sql("select pg_logical_emit_message(true, 'test', 'x')");
        let name = server.sql("select pg_walfile_name(pg_switch_wal())");
        let done = server.wal().join(format!("archive_status/{name}.done"));
        wait_until("the segment is archived", || done.exists());
        name
    };
    let mut restored = primary.base_backup();
    restored.follow(&primary.conninfo());
    restored.start();
    restored.promote();
    fill_a_segment(&restored);
    let production = [(); 4].map(|()| fill_a_segment(&primary));

    let end = primary.sql("select pg_current_wal_lsn() - (pg_current_wal_lsn() - '0/0') % 1048576");
    assert_eq!(check(archive.path())["other_branches"][0]["end_lsn"], end);
    finish(walsim(&format!("sender --listen 0 --wal-dir {path}"))).expect_error(2, "--timeline");
    let sender = Sender::start(&format!("--trust --wal-dir {path} --timeline 1"));
    succeed(walsim(&format!(
        "receiver '{}' --end-lsn {end}",
        sender.conninfo()
    )));
    fs::remove_file(archive.path().join(&production[2])).unwrap();
    try_check(archive.path()).expect_error(3, &format!("{} is missing", production[2]));
}
