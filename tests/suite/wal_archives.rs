//! `wal check` and `--wal-dir` on what the real archivers and compressors write.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};

use crate::support::*;
use crate::wal::{check, dumped_records, generate, restart_and_promote, small_cluster, try_check};

/// The segments of `generate`, with 1MiB each.
fn generated(count: usize) -> (tempfile::TempDir, Vec<PathBuf>) {
    let home = scratch();
    generate(
        home.path(),
        &format!("--volume {count}MiB --segment-size 1MiB"),
    )
    .expect_status(0);
    let files = file_names(home.path())
        .iter()
        .map(|name| home.path().join(name))
        .collect();
    (home, files)
}

fn compressed(program: &str, file: &Path) -> Vec<u8> {
    if program == "snappy" {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(&fs::read(file).unwrap()).unwrap();
        return encoder.into_inner().unwrap();
    }
    let output = Command::new(program)
        .args(["-1", "-c"])
        .arg(file)
        .output()
        .unwrap();
    assert!(output.status.success());
    output.stdout
}

/// Everything that a receiver gets from `--wal-dir` up to `end`.
fn served(sender: &Sender, end: &str) -> tempfile::TempDir {
    let copy = scratch();
    let (conninfo, directory) = (sender.conninfo(), copy.path().display());
    succeed(walsim(&format!(
        "receiver '{conninfo}' --directory {directory} --end-lsn {end}"
    )));
    copy
}

#[test]
#[ignore = "needs bzip2, lz4, zstd, xz and brotli"]
fn every_compression_is_read_with_or_without_its_suffix() {
    let (plain, files) = generated(2);
    let records = &check(plain.path())["records"];
    for (program, suffix) in [
        ("gzip", ".gz"),
        ("bzip2", ".bz2"),
        ("lz4", ".lz4"),
        ("zstd", ".zst"),
        ("xz", ".xz"),
        ("lzma", ".lzma"),
        ("brotli", ".br"),
        ("snappy", ".snappy"),
    ] {
        let root = scratch();
        let archive = root.path().join("wal_005");
        fs::create_dir(&archive).unwrap();
        let named = |index: usize, suffix| {
            archive.join(format!(
                "{}{suffix}",
                files[index].file_name().unwrap().display()
            ))
        };
        fs::write(named(0, ""), compressed(program, &files[0])).unwrap();
        let last = compressed(program, &files[1]);
        fs::write(named(1, suffix), &last).unwrap();
        assert_eq!(&check(root.path())["records"], records, "{program}");
        for cut in [10, last.len() / 2, last.len() - 4] {
            fs::write(named(1, suffix), &last[..cut]).unwrap();
            try_check(root.path()).expect_error(3, &format!("{suffix} is truncated"));
        }
    }
}

/// Debian's pgBackRest knows only Debian's PostgreSQL.
fn debians_postgres() -> Installation {
    let mut installations = postgres_installations().into_iter();
    installations
        .find(|it| it.bin.starts_with("/usr/lib"))
        .expect("Debian's PostgreSQL")
}

fn fill_a_segment(cluster: &Cluster) -> String {
    cluster.sql("select pg_logical_emit_message(true, 'test', repeat(md5(now()::text), 9000))");
    let name = cluster.sql("select pg_walfile_name(pg_switch_wal())");
    let done = cluster.wal().join(format!("archive_status/{name}.done"));
    wait_until("the segment is archived", || done.exists());
    cluster.sql("select pg_current_wal_lsn() - (pg_current_wal_lsn() - '0/0') % 1048576")
}

#[test]
#[ignore = "needs PostgreSQL and pgbackrest"]
fn a_pgbackrest_repository_is_followed_and_checked_through_a_promotion() {
    let mut cluster = small_cluster(&debians_postgres());
    let home = cluster.home.path().to_owned();
    let (repository, config) = (home.join("repository"), home.join("pgbackrest.conf"));
    let configure = |compression: &str| {
        let (home, repository) = (home.display(), repository.display());
        let text = format!(
            "[global]\nrepo1-path={repository}\nlock-path={home}\nlog-level-file=off\ncompress-type={compression}\n\
             [main]\npg1-path={home}/data\n"
        );
        // A running archiver must never read half of the file.
        fs::write(config.with_extension("new"), text).unwrap();
        fs::rename(config.with_extension("new"), &config).unwrap();
    };
    configure("gz");
    let options = format!("--config={} --stanza=main", config.display());
    succeed(cluster.installation.tool(
        "/usr/bin/pgbackrest",
        &format!("{options} --no-online stanza-create"),
    ));
    let command = format!(
        "archive_mode = on\narchive_command = '/usr/bin/pgbackrest {options} archive-push %p'"
    );
    cluster.append("postgresql.conf", &command);
    cluster.start();
    fill_a_segment(&cluster);
    let sender = Sender::start(&format!("--trust --wal-dir {}", repository.display()));
    for compression in ["bz2", "lz4", "zst", "none"] {
        configure(compression);
        fill_a_segment(&cluster);
    }
    configure("gz");
    restart_and_promote(&mut cluster);
    let end = fill_a_segment(&cluster);

    let checked = check(&repository);
    assert_eq!(
        (&checked["timeline"], &checked["end_lsn"]),
        (&2.into(), &end.as_str().into())
    );
    assert_eq!(checked["warnings"], serde_json::json!([]));
    let archive = Path::new(checked["path"].as_str().unwrap());
    for inner in [
        &repository.join("archive/main"),
        archive,
        &archive.join("0000000200000000"),
    ] {
        let inner = check(inner);
        assert_eq!(
            (&inner["end_lsn"], &inner["warnings"]),
            (&checked["end_lsn"], &checked["warnings"])
        );
    }
    let copy = served(&sender, &end);
    assert_eq!(
        identical_segments(copy.path(), &cluster.wal()).len() as u64,
        1 + checked["segments"].as_u64().unwrap()
    );
}

#[test]
#[ignore = "needs PostgreSQL and barman"]
fn a_barman_home_is_checked_and_served() {
    let mut cluster = small_cluster(&debians_postgres());
    let home = scratch();
    let (incoming, config) = (
        home.path().join("main/incoming"),
        home.path().join("barman.conf"),
    );
    let user = if Uid::effective().is_root() {
        "nobody".to_owned()
    } else {
        User::from_uid(Uid::effective()).unwrap().unwrap().name
    };
    let conninfo = cluster.conninfo();
    let installation = cluster.installation.clone();
    let archive_with = |compression: &str| {
        let home = home.path().display();
        let text = format!(
            "[barman]\nbarman_user = {user}\nbarman_home = {home}\nlog_file = {home}/log\n\
             [main]\nconninfo = {conninfo}\nbackup_method = postgres\narchiver = on\ncompression = {compression}\n"
        );
        fs::write(&config, text).unwrap();
        succeed(installation.tool(
            "/usr/bin/barman",
            &format!("-c {} archive-wal main", config.display()),
        ));
    };
    succeed(installation.tool("/bin/mkdir", &format!("-p {}", incoming.display())));
    cluster.append(
        "postgresql.conf",
        &format!(
            "archive_mode = on\narchive_command = 'cp %p {}/%f'",
            incoming.display()
        ),
    );
    cluster.start();
    fill_a_segment(&cluster);
    archive_with("gzip");
    restart_and_promote(&mut cluster);
    let end = fill_a_segment(&cluster);
    archive_with("bzip2");
    fill_a_segment(&cluster);

    let checked = check(home.path());
    assert_eq!(
        (&checked["timeline"], &checked["end_lsn"]),
        (&2.into(), &end.as_str().into())
    );
    assert!(
        checked["warnings"][0]
            .as_str()
            .unwrap()
            .contains("incoming is left out")
    );
    let sender = Sender::start(&format!("--trust --wal-dir {}/main", home.path().display()));
    let copy = served(&sender, &end);
    assert_eq!(
        identical_segments(copy.path(), &cluster.wal()).len() as u64,
        1 + checked["segments"].as_u64().unwrap()
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_wal_in_a_base_backups_tar_files_is_read() {
    for installation in postgres_installations()
        .iter()
        .filter(|it| it.major() >= 11)
    {
        let mut cluster = small_cluster(installation);
        cluster.start();
        for (options, file) in [
            ("", "pg_wal.tar"),
            ("-Z 1", "pg_wal.tar.gz"),
            ("-X fetch", "base.tar"),
        ] {
            let home = scratch();
            let backup = home.path().join("backup");
            succeed(cluster.client(
                "pg_basebackup",
                &format!("-Ft -N -c fast {options} -D {}", backup.display()),
            ));
            let (checked, tar) = (check(&backup), backup.join(file));
            assert_eq!(checked, check(&tar));
            assert_eq!(
                checked["records"],
                dumped_records(installation, &cluster.wal(), &checked)
            );
            assert_eq!(
                run(&format!("--link unix --wal-dir {}", tar.display()))["bytes"],
                checked["bytes"]
            );
            if file == "pg_wal.tar" && installation.major() >= 13 {
                let whole = fs::read(&tar).unwrap();
                let mut zeroed = whole.clone();
                let start = whole
                    .chunks(512)
                    .position(|it| it.starts_with(b"0000"))
                    .unwrap()
                    * 512;
                zeroed[start + 512 + 40..start + 512 + (1 << 20)].fill(0);
                fs::write(&tar, zeroed).unwrap();
                try_check(&backup).expect_status(3);
                fs::write(&tar, whole).unwrap();
            }
            let length = tar.metadata().unwrap().len();
            fs::File::options()
                .write(true)
                .open(&tar)
                .unwrap()
                .set_len(length * 3 / 4 - 100)
                .unwrap();
            try_check(&backup).expect_error(3, &format!("{file} is truncated"));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_directory_that_pg_receivewal_is_compressing_into_is_followed() {
    let mut cluster = small_cluster(
        &postgres_installations()
            .into_iter()
            .max_by_key(Installation::major)
            .unwrap(),
    );
    cluster.start();
    let archive = scratch();
    let arguments = format!(
        "-n --synchronous --compress 1 -D {}",
        archive.path().display()
    );
    let _archiver = Background::start(cluster.client("pg_receivewal", &arguments));
    let flush = || {
        cluster.sql("select pg_logical_emit_message(true, 'test', repeat('x', 400000))");
        let end = cluster.sql("select pg_current_wal_flush_lsn()");
        let query = format!("select flush_lsn >= '{end}' from pg_stat_replication");
        wait_until("pg_receivewal has it", || cluster.sql(&query) == "t");
        end
    };
    flush();
    let sender = Sender::start(&format!("--trust --wal-dir {}", archive.path().display()));
    for _ in 0..4 {
        let end = flush();
        let copy = served(&sender, &end);
        succeed(walsim(&format!(
            "wal check {} --to {end}",
            copy.path().display()
        )));
    }
}

#[test]
fn a_sender_logs_why_a_growing_archive_has_stalled() {
    let (_plain, files) = generated(3);
    let archive = scratch();
    let add = |index: usize| {
        fs::copy(
            &files[index],
            archive.path().join(files[index].file_name().unwrap()),
        )
        .unwrap()
    };
    add(0);
    let sender = Sender::start(&format!("--trust --wal-dir {}", archive.path().display()));
    add(2);
    let mut receiver = Background::start(walsim(&format!(
        "receiver '{}' --end-lsn 0/1280000",
        sender.conninfo()
    )));
    sender
        .process
        .wait_for_log("000000010000000000000011 is missing, though");
    add(1);
    assert!(receiver.wait().success());
}
