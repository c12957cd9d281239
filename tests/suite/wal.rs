//! `walsim wal`, with PostgreSQL's own programs as the oracle.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use crate::support::{
    Background, Cluster, Finished, Installation, MIB, Sender, file_names, finish,
    postgres_installations, run, scratch, succeed, walsim,
};

const FIRST: &str = "000000010000000000000001";

pub fn generate(directory: &Path, settings: &str) -> Finished {
    finish(walsim(&format!(
        "wal generate '{}' {settings}",
        directory.display()
    )))
}

pub fn try_check(path: &Path) -> Finished {
    finish(walsim(&format!(
        "wal check '{}' --format json",
        path.display()
    )))
}

#[track_caller]
pub fn check(path: &Path) -> Value {
    try_check(path).expect_status(0).json_lines().remove(0)
}

/// How many records `pg_waldump` lists in what was checked. It fails on any that it cannot read.
#[track_caller]
pub fn dumped_records(installation: &Installation, directory: &Path, checked: &Value) -> usize {
    let (start, end) = (
        checked["start_lsn"].as_str().unwrap(),
        checked["end_lsn"].as_str().unwrap(),
    );
    let dump = installation.tool(
        "pg_waldump",
        &format!("-p {} -s {start} -e {end}", directory.display()),
    );
    succeed(dump)
        .stdout
        .lines()
        .filter(|line| line.starts_with("rmgr:"))
        .count()
}

fn load(cluster: &Cluster, transactions: u32) {
    succeed(cluster.client(
        "pgbench",
        &format!("-n -c 4 -t {} postgres", transactions / 4),
    ));
}

/// Segments of 1MiB keep a test quick.
pub fn small_cluster(installation: &Installation) -> Cluster {
    Cluster::create_with(installation, "--wal-segsize 1")
}

/// Puts a running primary on a new timeline.
pub fn restart_and_promote(cluster: &mut Cluster) {
    cluster.stop();
    cluster.follow(&format!(
        "host={}/no-primary",
        cluster.home.path().display()
    ));
    // Promotion opens this for writing, where it exists.
    let _ = fs::set_permissions(
        cluster.data().join("recovery.conf"),
        fs::Permissions::from_mode(0o666),
    );
    cluster.start();
    cluster.promote();
}

fn with_accounts(installation: &Installation) -> Cluster {
    let mut cluster = Cluster::create(installation);
    cluster.start();
    succeed(cluster.client("pgbench", "-i -q postgres"));
    cluster
}

#[test]
pub fn generated_wal_repeats_with_its_seed_and_is_never_overwritten() {
    let home = scratch();
    let [first, same, other] = ["my wal", "same", "other"].map(|name| home.path().join(name));
    for (directory, seed) in [(&first, 5), (&same, 5), (&other, 6)] {
        generate(
            directory,
            &format!("--volume 1.5MiB --segment-size 1MB --seed {seed}"),
        )
        .expect_status(0);
    }
    let names = file_names(&first);
    assert_eq!(
        names,
        ["000000010000000000000010", "000000010000000000000011"]
    );
    generate(
        &first,
        "--volume 1MiB --segment-size 1MB --seed 5 --records bulk",
    )
    .expect_error(2, "exists already");
    generate(&first, "--volume 1MiB").expect_error(2, "use another directory");
    let [first, same, other] =
        [first, same, other].map(|directory| fs::read(directory.join(&names[0])).unwrap());
    assert!(first == same && first != other);
}

#[test]
fn impossible_requests_are_refused() {
    let home = scratch();
    generate(home.path(), "").expect_error(2, "--volume");
    generate(home.path(), "--volume 1000000TiB").expect_error(2, "too little");
    generate(home.path(), "--volume 1MiB --segment-size 3MiB").expect_error(2, "power of two");
    generate(
        home.path(),
        "--volume 1MiB --segment-size 1MiB --pg-version 10",
    )
    .expect_error(2, "only segments of 16MiB");
    try_check(home.path()).expect_error(2, "holds no WAL");
    try_check(&home.path().join("absent")).expect_error(2, "absent");
}

#[test]
fn a_check_names_the_position_and_rule_of_a_fault() {
    let home = scratch();
    generate(
        home.path(),
        "--volume 16MiB --records 1000 --pg-version 9.5",
    )
    .expect_status(0);
    let checked = check(home.path());
    assert_eq!(
        (&checked["records"], &checked["pg_version"]),
        (&16_728.into(), &"9.5".into())
    );
    let mut bytes = fs::read(home.path().join(FIRST)).unwrap();
    bytes[1500] ^= 4;
    fs::write(home.path().join(FIRST), bytes).unwrap();
    try_check(home.path())
        .expect_error(3, &format!("{FIRST}: invalid WAL at 0/1000410: record CRC"));
}

/// The manual's example, with a reader that works, one that is sent a flipped bit, and one that dies.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_readers_directory_passes_only_if_it_is_whole_and_right() {
    let installation = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major)
        .unwrap();
    for (fault, loops, status, words) in [
        ("disconnect", "", 0, ""),
        ("flip", "", 3, "differs at 0/2000123"),
        ("disconnect", "--no-loop", 3, "to 0/3000000 is missing"),
    ] {
        let sender = Sender::start(&format!(
            "--records boundary --pg-version 15 --fault {fault}@0/2000123"
        ));
        let home = scratch();
        let directory = home.path().display();
        let arguments = format!(
            "-d '{}' -D {directory} --endpos 0/3000000 --no-sync {loops}",
            sender.conninfo()
        );
        Background::start(installation.tool("pg_receivewal", &arguments)).wait();
        finish(walsim(&format!(
            "wal check {directory} --from 0/1000000 --to 0/3000000 --records boundary"
        )))
        .expect_error(status, words);
        assert!(check(home.path())["unverified_bytes"].as_u64() > Some(0));
    }
}

#[test]
fn the_segment_size_is_a_setting_of_runs_and_senders() {
    for (size, bytes, first) in [
        ("1MiB", 1 << 20, "0/1000000"),
        ("32MiB", 32 << 20, "0/2000000"),
    ] {
        let (stored, received) = (scratch(), scratch());
        let settings = format!("--wal-segment-size {size} --volume 2MiB");
        run(&format!(
            "--link unix {settings} --directory {}",
            stored.path().display()
        ));
        let sender = Sender::start(&settings);
        let end = first
            .replace("/1000000", "/1200000")
            .replace("/2000000", "/2200000");
        succeed(walsim(&format!(
            "receiver '{}' --end-lsn {end} --directory {}",
            sender.conninfo(),
            received.path().display()
        )));
        for directory in [stored, received] {
            let arguments = format!(
                "wal check {} --from {first} --to {end} --seed 1 --format json",
                directory.path().display()
            );
            assert_eq!(
                succeed(walsim(&arguments)).json_lines()[0]["segment_bytes"],
                bytes
            );
        }
    }
    // Each segment costs the standby two fsyncs, so 1MiB segments allow no more than 25 MiB/s.
    let rate = |size| {
        run(&format!(
            "--link model --rtt 10ms --queue 16MiB --fsync 20ms --duration 2s --wal-segment-size \
             {size}"
        ))["bytes_per_second"]
            .as_f64()
            .unwrap()
    };
    assert!((rate("1MiB") / MIB - 25.0).abs() < 1.0 && rate("16MiB") / MIB > 50.0);
    finish(walsim(
        "run --link unix --wal-dir . --wal-segment-size 1MiB",
    ))
    .expect_error(2, "its own segment size");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_servers_take_the_segment_size() {
    for installation in postgres_installations() {
        let settings = format!(
            "--link unix --postgres {} --fsync 20ms --wal-segment-size",
            installation.bin.display()
        );
        if installation.major() < 11 {
            finish(walsim(&format!("run {settings} 1MiB")))
                .expect_error(2, "older than version 11");
            continue;
        }
        // Each segment costs the standby two fsyncs, so 1MiB segments allow no more than 25 MiB/s.
        let small = run(&format!("{settings} 1MiB --volume 40MiB --warmup 0"));
        assert!(
            small["bytes_per_second"].as_f64() < Some(27.0 * MIB),
            "{small}"
        );
        let large = run(&format!("{settings} 64MiB --volume 40MiB --warmup 0"));
        for result in [small, large] {
            assert!(result["bytes"].as_u64() >= Some(40 << 20), "{result}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_waldump_reads_every_mix() {
    for installation in postgres_installations() {
        let mut cases = vec![
            "--records oltp --volume 16MiB",
            "--records bulk --volume 32MiB",
            "--records 283 --volume 16MiB",
            "--records boundary --volume 144MiB",
        ];
        if installation.major() >= 11 {
            cases.push("--records boundary --volume 50MiB --segment-size 1MiB --seed 9");
            cases.push("--records 3MiB --volume 1 --segment-size 32MiB");
        }
        for case in cases {
            let home = scratch();
            generate(
                home.path(),
                &format!("{case} --pg-version {}", installation.version),
            )
            .expect_status(0);
            let checked = check(home.path());
            assert_eq!(
                checked["records"],
                dumped_records(&installation, home.path(), &checked),
                "{case}"
            );
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_check_agrees_with_pg_waldump_on_a_real_cluster() {
    for installation in postgres_installations() {
        let mut cluster = with_accounts(&installation);
        cluster.sql("select pg_switch_wal()");
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| load(&cluster, 2000));
            while !writing.is_finished() {
                assert_eq!(check(&cluster.data())["pg_version"], installation.version);
            }
        });
        cluster.sql("select pg_logical_emit_message(true, 'big', repeat('x', 17000000))");
        cluster.stop();
        let checked = check(&cluster.data());
        assert_eq!(
            checked["records"],
            dumped_records(&installation, &cluster.wal(), &checked)
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_check_follows_a_real_promotion_among_recycled_segments() {
    for installation in postgres_installations() {
        let mut cluster = with_accounts(&installation);
        let keep = if installation.major() < 13 {
            "wal_keep_segments"
        } else {
            "wal_keep_size"
        };
        cluster.append("postgresql.conf", &format!("{keep} = 0"));
        cluster.sql("select pg_reload_conf()");
        for _ in 0..3 {
            cluster.sql("select pg_switch_wal()");
            cluster.sql("checkpoint");
        }
        restart_and_promote(&mut cluster);
        load(&cluster, 200);
        let end = cluster.sql("select pg_current_wal_lsn()");
        let checked = check(&cluster.data());
        assert_eq!(checked["timeline"], 2);
        assert_eq!(
            cluster.sql(&format!(
                "select '{}'::pg_lsn >= '{end}'",
                checked["end_lsn"].as_str().unwrap()
            )),
            "t"
        );
        let segments = file_names(&cluster.wal())
            .iter()
            .filter(|name| name.len() == 24)
            .count();
        assert!(
            checked["segments"].as_u64().unwrap() + 1 < segments as u64,
            "nothing was recycled"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_check_accepts_a_record_that_a_real_crash_cut_short() {
    let installation = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major)
        .unwrap();
    let mut cluster = Cluster::create(&installation);
    cluster.start();
    cluster.sql("select pg_logical_emit_message(true, 'cut', repeat('x', 17000000))");
    succeed(installation.tool(
        "pg_ctl",
        &format!("stop -m immediate -D {}", cluster.data().display()),
    ));
    fs::remove_file(cluster.wal().join("000000010000000000000002")).unwrap();
    cluster.start();
    cluster.stop();
    let dump = installation.tool(
        "pg_waldump",
        &format!("-p {} -s 0/2000000 -n 1", cluster.wal().display()),
    );
    let overwritten = succeed(dump).stdout;
    let checked = check(&cluster.data());
    assert_eq!(
        checked["records"],
        dumped_records(&installation, &cluster.wal(), &checked)
    );
    // The server's own record says which one it gave up.
    let abandoned = overwritten
        .split_once("OVERWRITE_CONTRECORD lsn ")
        .unwrap()
        .1;
    let abandoned: walsim::wal::Lsn = abandoned.split(';').next().unwrap().parse().unwrap();
    assert_eq!(checked["abandoned_record_lsn"], abandoned.to_string());
    let data = cluster.data().display().to_string();
    let lines = succeed(walsim(&format!("wal check {data}"))).stdout;
    let sentence = format!("the record at {abandoned}, which a crash abandoned");
    assert!(
        Vec::from_iter(lines.split_whitespace())
            .join(" ")
            .contains(&sentence),
        "{lines}"
    );
    let served = run(&format!("--link unix --wal-dir {data}"));
    assert!(
        served["verified"].as_str().unwrap().contains(&sentence),
        "{served}"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pg_wal_must_reach_the_checkpoint_in_pg_control() {
    for installation in postgres_installations() {
        let cluster = Cluster::create(&installation);
        check(&cluster.data());
        let mut bytes = fs::read(cluster.wal().join(FIRST)).unwrap();
        bytes[1 << 20..].fill(0);
        fs::write(cluster.wal().join(FIRST), bytes).unwrap();
        try_check(&cluster.data()).expect_error(3, "pg_control shows that it reached");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn oltp_has_the_record_size_and_compression_of_pgbench() {
    let installation = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major)
        .unwrap();
    // A tenth of the run that the mix was measured from, in both accounts and transactions.
    let mut cluster = with_accounts(&installation);
    cluster.sql("select pg_switch_wal()");
    cluster.sql("checkpoint");
    let start = cluster.sql("select pg_current_wal_lsn()");
    load(&cluster, 10_000);
    cluster.stop();
    let segment = u64::from_str_radix(&start[2..], 16).unwrap() >> 24;
    let real = scratch();
    fs::create_dir(real.path().join("archive_status")).unwrap();
    for name in [segment, segment + 1].map(|number| format!("00000001{number:016X}")) {
        fs::copy(cluster.wal().join(&name), real.path().join(name)).unwrap();
    }
    let synthetic = scratch();
    generate(synthetic.path(), "--volume 32MiB").expect_status(0);
    let [real, synthetic] = [real, synthetic].map(|directory| profile(directory.path()));
    println!("record size, lz4 ratio, zstd ratio: {real:?} real, {synthetic:?} synthetic");
    assert!(
        real.iter()
            .zip(synthetic)
            .all(|(real, synthetic)| (synthetic / real - 1.0).abs() < 0.2)
    );
}

/// The mean record size, and the ratios of lz4 and of zstd at level 1 on chunks of 128KiB.
fn profile(directory: &Path) -> [f64; 3] {
    let checked = check(directory);
    let mut wal: Vec<_> = file_names(directory)
        .iter()
        .filter(|name| name.len() == 24)
        .flat_map(|name| fs::read(directory.join(name)).unwrap())
        .collect();
    wal.truncate(checked["bytes"].as_u64().unwrap() as usize);
    let lz4: usize = wal
        .chunks(128 << 10)
        .map(|chunk| lz4_flex::compress(chunk).len())
        .sum();
    let zstd: usize = wal
        .chunks(128 << 10)
        .map(|chunk| zstd::bulk::compress(chunk, 1).unwrap().len())
        .sum();
    [
        checked["records"].as_f64().unwrap(),
        lz4 as f64,
        zstd as f64,
    ]
    .map(|count| wal.len() as f64 / count)
}
