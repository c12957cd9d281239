//! The model repeats exactly, so its whole output is kept. `INSTA_UPDATE=always cargo test snapshots` accepts
//! a change that was meant.

use crate::support::*;

/// Without the lines that describe this machine.
fn portable(output: &str) -> String {
    let kernel = nix::sys::utsname::uname().unwrap();
    let kernel = kernel.release().to_str().unwrap();
    let lines = output.lines().filter(|line| !line.contains(kernel));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn runs_print_what_they_printed() {
    for (name, settings) in [
        ("backlog", "--max-wal-send 16MiB --verify-advice"),
        ("loss", "--loss 0.1% --standbys 2"),
        (
            "outage",
            "--wal-rate 10MiB/s --outage 3s+2s --bandwidth 300Mbit",
        ),
        (
            "commits",
            "--clients 8 --synchronous-commit on --commit-rate 2000",
        ),
    ] {
        let output = finish(walsim(&format!(
            "run --link model --duration 3s --no-margins {settings}"
        )));
        assert!(output.stdout.lines().count() <= 20, "{}", output.stdout);
        insta::assert_snapshot!(name, portable(&output.stdout));
    }
}

#[test]
fn a_result_has_the_fields_that_it_had() {
    let mut result = run("--link model --duration 1s --rtt 10ms --wal-rate 5MiB/s --fsync 2ms");
    result["host"].take();
    insta::assert_snapshot!("result", format!("{result:#}"));
}

#[test]
fn a_sweep_is_reported_as_it_was_in_every_format() {
    let home = scratch();
    let file = home.path().join("runs.jsonl");
    let sweep =
        "sweep --link model --duration 2s --max-wal-send 128KiB,4MiB --tcp-wmem 256KiB,1MiB";
    succeed(walsim(&format!("{sweep} --output {}", file.display())));
    for format in ["table", "mail", "markdown", "csv", "json"] {
        let output = succeed(walsim(&format!(
            "report {} --format {format}",
            file.display()
        )));
        insta::assert_snapshot!(format!("sweep_{format}"), portable(&output.stdout));
    }
}
