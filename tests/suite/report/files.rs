//! Which files a report reads, and which it refuses.

use super::*;

#[test]
fn the_kept_sample_gives_the_means_and_ratios_of_its_runs() {
    let runs = sample_runs();
    let mean = |rtt: &Value, size: &Value| {
        let of_cell = runs.iter().filter(|run| {
            (&run["settings"]["rtt"], &run["settings"]["max_wal_send"]) == (rtt, size)
        });
        of_cell
            .map(|run| run["bytes_per_second"].as_f64().unwrap())
            .sum::<f64>()
            / 3.0
    };
    let cells = report(&sample_text(), "--format json")
        .expect_status(0)
        .json_lines();
    for cell in &cells {
        let (rtt, figure) = (&cell["settings"]["rtt"], |key: &str| {
            cell[key].as_f64().unwrap()
        });
        let expected = mean(rtt, &cell["settings"]["max_wal_send"]);
        assert!((figure("bytes_per_second") / expected - 1.0).abs() < 1e-12);
        assert!((figure("ratio") - expected / mean(rtt, &json!("128KiB"))).abs() < 1e-12);
        assert!(
            figure("bytes_per_second_low") < expected && expected < figure("bytes_per_second_high")
        );
    }
    let verdicts: Vec<_> = cells
        .iter()
        .map(|cell| cell["verdict"].as_str().unwrap())
        .collect();
    assert_eq!(verdicts, ["baseline", "slower", "baseline", "slower"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_kept() {
    let (text, expected) = (sample_text(), shown(&sample_text(), "--format json"));
    for (variant, notice) in [
        (format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")), ""),
        (text.trim_end().to_owned(), ""),
        (
            text.lines().rev().map(|line| format!("{line}\n")).collect(),
            "",
        ),
        (
            changed(|run| (run["novelty"], run["tcp"]["novelty"]) = (json!([1]), json!(2))),
            "",
        ),
        (format!("{text}{}", &text[..300]), "cut short"),
        (
            changed(|run| (run["format"], run["host"]["cores"]) = (json!(1.0), json!(2.0))),
            "",
        ),
        (
            text.replacen(
                r#""max_wal_send":"128KiB""#,
                r#""max_wal_send":" 128 kB""#,
                1,
            ),
            "",
        ),
        (text.repeat(2), "counted once"),
    ] {
        let read = report(&variant, "--format json").expect_status(0);
        assert_eq!(read.stdout, expected);
        assert!(
            read.stderr.contains(notice) && read.stderr.is_empty() == notice.is_empty(),
            "{}",
            read.stderr
        );
    }
    assert_eq!(
        succeed(walsim(&format!("report {SAMPLE} {SAMPLE} --format json"))).stdout,
        expected
    );
}

#[test]
fn runs_from_no_sweep_are_compared_too() {
    let table = shown(
        &changed(|run| (run["sweep"], run["limit"]) = (Value::Null, json!("a-newer-limit"))),
        "--details",
    );
    assert!(
        table.contains("Against max_wal_send 128KiB, throughput is lower in both")
            && table.contains("unknown"),
        "{table}"
    );
    assert!(
        table.contains("walsim sweep ") && table.contains("--rtt 80ms,160ms"),
        "{table}"
    );
}

#[test]
fn what_is_not_a_results_file_is_refused_with_its_line() {
    let text = sample_text();
    for (variant, words) in [
        (
            changed(|run| run["format"] = json!(3)),
            "line 1: results format 3 is newer",
        ),
        (
            changed(|run| run["bytes_per_second"] = json!("fast")),
            "wrong type",
        ),
        (
            changed(|run| run["bytes_per_second"] = json!(-1)),
            "cannot be",
        ),
        (
            format!("{}\n{text}", &text[..300]),
            "line 1: the run is cut short",
        ),
        (format!("{text}[1, 2]\n"), "line 13: not a run"),
        (shown(&text, "--format json"), "lacks `format`"),
        (shown(&text, "--format csv"), "not a run"),
        (String::new(), "no runs"),
    ] {
        report(&variant, "").expect_error(2, words);
    }
}
