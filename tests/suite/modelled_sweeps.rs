//! What a sweep on the model can decide.

use serde_json::Value;

use crate::support::*;
use crate::sweep::within;

fn cells(sweep: &str) -> Vec<Value> {
    let home = scratch();
    succeed(within(
        home.path(),
        &format!("sweep --link model {sweep} --output a.jsonl"),
    ));
    succeed(within(home.path(), "report a.jsonl --format json")).json_lines()
}

fn verdicts(sweep: &str) -> Vec<Value> {
    let compared = cells(sweep).into_iter().skip(1);
    compared.map(|mut it| it["verdict"].take()).collect()
}

#[test]
fn two_cells_that_fill_one_link_do_not_differ() {
    let sweep = "--rtt 20ms --bandwidth 100Mbit --max-wal-send 128KiB,16MiB";
    assert_eq!(verdicts(sweep), ["no-difference"]);
}

#[test]
fn under_loss_cells_are_compared_seed_by_seed() {
    let sweep = "--rtt 20ms --loss 0.1% --max-wal-send 128KiB,1MiB";
    assert_eq!(verdicts(sweep), ["no-difference"]);
    assert_eq!(verdicts(&format!("{sweep} --repeat 1")), ["inconclusive"]);
    // These differ only in which packets they lose, and so have no pairs.
    let unpaired =
        "--rtt 80ms --loss 0.01% --duration 10s --variant a --variant b:seed=2 --variant c:seed=3";
    assert_eq!(verdicts(unpaired), ["inconclusive"; 2]);
}

#[test]
fn a_backlog_under_loss_is_played_until_it_has_met_many_losses() {
    for link in ["--rtt 20ms --loss 0.1%", "--rtt 40ms --loss 0.3%"] {
        let result = run(&format!("--link model {link}"));
        let lost = result["tcp"]["retransmitted_segments"].as_u64();
        assert!((100..300).contains(&lost.unwrap()), "{link}: {lost:?}");
    }
}

#[test]
fn idle_time_between_bursts_does_not_change_the_lag() {
    // A burst comes in 0.1 s and leaves in 1 s, so its bytes wait 0.45 s on average, and then a round trip.
    let sweep = "--rtt 10ms --bandwidth 87Mbit --tcp-slow-start-after-idle off --wal-rate \
                 100MiB/s@100ms+0@2900ms,100MiB/s@100ms+0@9900ms";
    for cell in cells(sweep) {
        let lag = cell["flush_lag_ms"].as_f64().unwrap();
        assert!((420.0..560.0).contains(&lag), "{lag}");
    }
}

#[test]
fn compression_multiplies_a_full_link_until_its_own_rate_is_the_limit() {
    let compressed = |flags: &str| {
        let result = run(&format!(
            "--link model --rtt 20ms --bandwidth 100Mbit {flags}"
        ));
        (
            result["bytes_per_second"].as_f64().unwrap(),
            result["limit"].clone(),
        )
    };
    let (plain, _) = compressed("");
    let quarter = "--compression lz4 --compressed-share 25% --compression-rate";
    for (flags, expected, limit) in [
        (format!("{quarter} unlimited"), 4.0 * plain, "bandwidth"),
        (
            format!("{quarter} 20MiB/s"),
            f64::from(20 << 20),
            "sender-read",
        ),
        // Random bytes do not shrink.
        (
            "--compression zstd --records bulk --compression-rate 1GiB/s".into(),
            plain,
            "bandwidth",
        ),
    ] {
        let (rate, named) = compressed(&flags);
        assert!(
            (rate / expected - 1.0).abs() < 0.02 && named == limit,
            "{flags}: {rate} {named}"
        );
    }
    finish(walsim("run --link model --compressed-share 25%")).expect_error(2, "--compression");
}

#[test]
#[ignore = "needs the tun link"]
fn the_model_compresses_as_the_real_sender_does() {
    for method in ["lz4", "zstd"] {
        let [measured, modelled] = ["tun", "model"].map(|link| {
            let flags = format!("--link {link} --rtt 20ms --bandwidth 20Mbit --duration 1s");
            run(&format!("{flags} --compression {method}"))["bytes_per_second"].as_f64()
        });
        let error = modelled.unwrap() / measured.unwrap() - 1.0;
        assert!(error.abs() < 0.1, "{method}: {error}");
    }
}
