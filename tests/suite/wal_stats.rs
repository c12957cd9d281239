//! `walsim wal stats`, held against `pg_waldump --stats` and against servers that really compress.

use std::path::Path;

use serde_json::Value;

use crate::support::*;

/// Each update touches a page for the first time since the checkpoint.
const TABLE: &str = "drop table if exists t; create table t with (autovacuum_enabled = off) as \
                     select i as id, md5(i::text) as name, repeat('x', 60) as filler from \
                     generate_series(1, 60000) i; create index on t (name)";
const UPDATE: &str = "update t set filler = 'y' where id % 40 = 0";

fn stats(path: &Path, flags: &str) -> Value {
    let command = format!("wal stats {} --format json {flags}", path.display());
    succeed(walsim(&command)).json_lines().remove(0)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Returns the range of the WAL that the update wrote.
fn update_after_checkpoint(cluster: &Cluster, compression: &str) -> (String, String) {
    cluster.sql(TABLE);
    cluster.sql("checkpoint");
    let from = cluster.sql("select pg_current_wal_insert_lsn()");
    cluster.sql(&format!("set wal_compression = {compression}; {UPDATE}"));
    let to = cluster.sql("select pg_current_wal_insert_lsn()");
    cluster.sql("checkpoint");
    (from, to)
}

/// The records, the bytes without images and the bytes of images, in each row that counts any.
fn waldump_rows(
    installation: &Installation,
    wal: &Path,
    from: &str,
    to: &str,
) -> Vec<(String, [f64; 3])> {
    // Left to look for a segment itself, it may trip over one that the server has made in advance.
    let [first, last] = [from, to].map(|lsn| {
        format!(
            "{:08X}{:016X}",
            1,
            u64::from_str_radix(&lsn[2..], 16).unwrap() >> 24
        )
    });
    let arguments = format!(
        "--stats -p {} -s {from} -e {to} {first} {last}",
        wal.display()
    );
    let table = succeed(installation.tool("pg_waldump", &arguments)).stdout;
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next()?.to_owned();
        let counts: Vec<_> = words.filter_map(|word| word.parse::<u64>().ok()).collect();
        let [records, plain, images, _] = counts[..] else {
            return None;
        };
        (name != "Total" && records > 0)
            .then_some((name, [records, plain, images].map(|it| it as f64)))
    };
    table.lines().filter_map(row).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn counts_equal_pg_waldumps_and_estimates_match_what_a_server_writes() {
    for installation in postgres_installations() {
        let mut cluster = Cluster::create(&installation);
        cluster.start();
        let methods = if installation.major() < 15 {
            &["off", "on"][..]
        } else {
            &["off", "on", "lz4", "zstd"]
        };
        let mut counted = Vec::new();
        for method in methods {
            let (from, to) = update_after_checkpoint(&cluster, method);
            let ours = stats(&cluster.wal(), &format!("--from {from} --to {to}"));
            let row = |(name, it): (&String, &Value)| {
                let images = number(&it["full_page_image_bytes"]);
                (
                    name.clone(),
                    [
                        number(&it["records"]),
                        number(&it["bytes"]) - images,
                        images,
                    ],
                )
            };
            let rows: Vec<_> = ours["by_resource_manager"]
                .as_object()
                .unwrap()
                .iter()
                .map(row)
                .collect();
            let mut theirs = waldump_rows(&installation, &cluster.wal(), &from, &to);
            // Early releases of pg_xlogdump leave the blocks' headers and data out of a record's size.
            if installation.major() < 10 {
                theirs
                    .iter_mut()
                    .zip(&rows)
                    .for_each(|(their, our)| their.1[1] = our.1[1]);
            }
            assert_eq!(rows, theirs);
            counted.push(ours);
        }
        // WAL that was written under any method foretells the size under every other.
        for ours in &counted {
            for (method, real) in methods.iter().zip(&counted).filter(|(it, _)| **it != "on") {
                let estimate = match *method {
                    "off" => &ours["bytes_without_wal_compression"],
                    method => &ours["bytes_with_wal_compression"][method],
                };
                let ratio = number(estimate) / number(&real["bytes"]);
                assert!((0.9..1.1).contains(&ratio), "{method}: {ratio} in {ours}");
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_scenario_has_the_servers_rate_and_advice_has_the_counted_figure() {
    let newest = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major);
    let mut cluster = Cluster::create(&newest.unwrap());
    cluster.start();
    update_after_checkpoint(&cluster, "off");
    let start = cluster.sql("select pg_current_wal_insert_lsn()");
    let commit = || {
        cluster.sql("insert into t select * from t limit 3000");
        number(
            &cluster
                .sql("select extract(epoch from clock_timestamp())")
                .parse()
                .unwrap(),
        )
    };
    let (began, first) = (commit(), cluster.sql("select pg_current_wal_insert_lsn()"));
    let mut ended = began;
    while ended < began + 2.0 {
        std::thread::sleep(std::time::Duration::from_millis(200));
        ended = commit();
    }
    let written = cluster.sql(&format!(
        "select pg_wal_lsn_diff(pg_current_wal_insert_lsn(), '{first}')"
    ));
    let real_rate = written.parse::<f64>().unwrap() / (ended - began);
    cluster.stop();

    let home = scratch();
    let scenario = home.path().join("rate.toml").display().to_string();
    stats(
        &cluster.wal(),
        &format!("--from {start} --scenario {scenario}"),
    );
    let result = run(&format!("{scenario} --link model"));
    let ratio = number(&result["standby"]["wal_bytes_per_second"]) / real_rate;
    assert!((0.8..1.25).contains(&ratio), "{ratio}");

    let result = run(&format!(
        "--link model --bandwidth 100Mbit --rtt 20ms --wal-dir {}",
        cluster.wal().display()
    ));
    let whole = stats(&cluster.wal(), "");
    let saved = number(&whole["bytes"]) - number(&whole["bytes_with_wal_compression"]["zstd"]);
    let left = 100.0 * (1.0 - saved / number(&whole["stream_bytes"]));
    let advice = result["advice"]["text"].as_str().unwrap();
    assert!(
        advice.contains(&format!("{left:.0}% with zstd")),
        "{left}: {advice}"
    );
}

#[test]
fn wal_without_images_gets_no_advice_to_compress_and_bad_input_is_named() {
    let home = scratch();
    let wal = home.path().join("wal");
    let path = wal.display();
    succeed(walsim(&format!(
        "wal generate {path} --volume 4MiB --segment-size 1MiB --records 200"
    )));
    let checked = succeed(walsim(&format!("wal check {path} --format json")))
        .json_lines()
        .remove(0);
    let counted = stats(&wal, "");
    assert_eq!(counted["records"], checked["records"]);
    assert_eq!(
        counted["bytes_with_wal_compression"]["zstd"],
        counted["bytes"]
    );

    let result = run(&format!(
        "--link model --bandwidth 10Mbit --rtt 10ms --wal-dir {path}"
    ));
    assert_eq!(result["limit"], "bandwidth");
    assert!(!result["advice"].to_string().contains("compression"));

    let refused = |flags: &str| finish(walsim(&format!("wal stats {path} {flags}")));
    let scenario = home.path().join("rate.toml");
    refused(&format!("--scenario {}", scenario.display())).expect_error(2, "commit records");
    assert!(!scenario.exists());
    refused("--from 1/0").expect_error(2, "no whole record");
    refused("--from 0/2 --to 0/1").expect_error(2, "is not before");
    let segment = wal.join(&file_names(&wal)[1]);
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[500_000] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    refused("").expect_error(3, "stops before the fault");
}
