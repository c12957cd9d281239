//! What a report says about its runs.

use std::process::Command;

use super::*;
use crate::sweep::within;

#[test]
fn a_live_load_leads_with_its_answer_and_claims_only_what_was_tried() {
    for (tried, remedy) in [
        (
            Value::Null,
            "the same change is advised for both: tcp_wmem 64MiB.",
        ),
        (json!("yes"), "one change mends both: tcp_wmem 64MiB."),
        (
            json!("marginal"),
            "the advice was tried, and is not enough.",
        ),
    ] {
        let (text, answer) = (live_sample(tried), format!("2 of 4 fall behind; {remedy}"));
        let table = shown(&text, "");
        assert!(table.starts_with(&answer), "{table}");
        assert!(
            table.contains("16.1 min") && !table.contains("wal-supply"),
            "{table}"
        );
        assert_eq!(table.matches("Raise it.").count(), 1);
    }
    let cell = &report(&live_sample(json!("yes")), "--format json").json_lines()[2];
    assert_eq!(
        (&cell["advised_ratio"], &cell["answer"]["verdict"]),
        (&json!(2.0), &json!("no"))
    );
}

#[test]
fn results_without_an_answer_are_judged_by_what_they_have() {
    let text = changed(|run| {
        run["standby"] = json!({"keeps_up": run["settings"]["rtt"] == "80ms"});
        run["lag"] = json!({"apply": {"max_ms": 90, "max_bytes": 9000}});
        run["settings"]["commit_rate"] = json!("2000");
        run["commits_per_second"] = json!(if run["settings"]["max_wal_send"] == "128KiB" {
            100
        } else {
            1999
        });
    });
    assert!(shown(&text, "").starts_with("1 of 4 does not carry its load and 2 of 4 fall behind"));
}

#[test]
fn a_warning_is_said_once_for_all_its_cells() {
    let with_kinds = changed(|run| {
        run["warnings"] = json!([format!(
            "only {} flushes",
            run["fsyncs"].as_u64().unwrap_or(0) + run["bytes"].as_u64().unwrap()
        )]);
        run["warning_kinds"] = json!(["few-deliveries"]);
    });
    let without = changed(|run| run["warnings"] = json!(["only 3 flushes"]));
    for text in [with_kinds, without] {
        let table = shown(&text, "");
        assert!(
            table.matches("flushes").count() == 1 && table.contains("! every cell"),
            "{table}"
        );
    }
}

#[test]
fn two_directories_with_one_program_and_one_with_two_are_warned_of() {
    let with_builds = |hash_of: fn(&Value) -> String| {
        let text = changed(|run| {
            let bin = format!("/opt/{}", run["settings"]["rtt"].as_str().unwrap());
            run["settings"]["postgres"] = json!(bin);
            run["host"]["postgres_build"] = json!({"version": "18.6", "sha256": hash_of(run)});
        });
        let words: Vec<_> = shown(&text, "")
            .split_whitespace()
            .map(str::to_owned)
            .collect();
        let text = words.join(" ");
        ["the same postgres program", "more than one build"].map(|it| text.contains(it))
    };
    assert_eq!(
        with_builds(|run| run["settings"]["rtt"].to_string()),
        [false, false]
    );
    assert_eq!(with_builds(|_| "00".to_owned()), [true, false]);
    assert_eq!(
        with_builds(|run| run["settings"].to_string()),
        [false, true]
    );
}

/// Without its line breaks.
fn in_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_verdict_starts_with_what_changed_in_any_metric() {
    let text = swept(&[("max_wal_send", &["128KiB", "16MiB"])], |run| {
        let seed: f64 = run["settings"]["seed"].as_str().unwrap().parse().unwrap();
        let p50 = if run["settings"]["max_wal_send"] == "16MiB" {
            13
        } else {
            10
        };
        (run["settings"]["clients"], run["settings"]["commit_rate"]) = (json!("4"), json!("100"));
        run["commit_latency_ms"] = json!({"p50": p50, "p99": 20.0 * seed, "max": 90});
    });
    let said = in_one_line(&shown(&text, ""));
    let verdict =
        "Against max_wal_send 128KiB, commit p50 is worse (1.30x); commit p99 is inconclusive";
    assert!(said.starts_with(verdict), "{said}");
}

#[test]
fn rows_are_in_order_of_value_across_files_and_the_first_given_is_the_baseline() {
    let part = |sizes: &[&str], rtt| swept(&[("rtt", &[rtt]), ("max_wal_send", sizes)], |_| {});
    let text = part(&["16MiB", "128KiB"], "160ms") + &part(&["16MiB", "1MiB"], "20ms");
    let cells = report(&text, "--format json").expect_status(0).json_lines();
    let row = |cell: &Value| {
        json!([
            cell["settings"]["rtt"],
            cell["settings"]["max_wal_send"],
            cell["verdict"]
        ])
    };
    assert_eq!(
        json!(cells.iter().map(row).collect::<Vec<_>>()),
        json!([
            ["20ms", "1MiB", "no-difference"],
            ["20ms", "16MiB", "baseline"],
            ["160ms", "128KiB", "no-difference"],
            ["160ms", "16MiB", "baseline"]
        ])
    );
}

#[test]
fn hundreds_of_cells_say_where_a_change_helps_and_hurts() {
    let home = scratch();
    let page = home.path().join("page.html");
    let text = shown(&hundreds_of_cells(), &format!("--html {}", page.display()));
    assert!(text.lines().count() <= 70 && page.metadata().unwrap().len() < 1_000_000);
    for words in [
        "higher in 36 of 378 comparisons, lower in 12 and the same in 330",
        "Helps In 36, all with tcp_wmem 256KiB and max_wal_send >=8MiB.",
        "Hurts In 12, all with rtt >=80ms, tcp_wmem 4MiB and max_wal_send 16MiB.",
        ">=80ms 4MiB 10.0 1.00= 1.00= 1.00= 1.00= 1.00= 1.00= 0.50-",
        // A setting is named even at its default.
        "loss 0%, tcp_wmem 256KiB",
    ] {
        assert!(in_one_line(&text).contains(words), "{words}\n{text}");
    }
}

#[test]
fn a_report_has_the_scenarios_words_and_the_values_as_they_were_typed() {
    let home = scratch();
    let scenario = "title = \"Oslo to Lima\"\ndescription = \"Over 5 ms.\"\nlink = model\nrtt = \
                    5ms\nduration = 0.5s\nwal_rate = [\"11.4MiB/s\", \"2GB/min\"]";
    std::fs::write(home.path().join("mine.toml"), scenario).unwrap();
    let swept = succeed(within(
        home.path(),
        "sweep mine.toml --rtt 2ms --details --output r",
    ));
    let text = succeed(within(home.path(), "report r --details")).stdout;
    assert_eq!(text, swept.stdout);
    assert!(
        text.starts_with("Oslo to Lima\nOver 5 ms. (Changed here: rtt 2ms.)\n\n"),
        "{text}"
    );
    for words in [
        "\n11.4MiB/s ",
        "duration 0.5s",
        "--wal-rate 11.4MiB/s,2GB/min",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    assert!(!(text + &swept.stderr).contains("95.63"));
}

#[test]
fn each_of_very_many_cells_keeps_its_words_and_its_runs() {
    let cells = report(&hundreds_of_cells(), "--format json")
        .expect_status(0)
        .json_lines();
    let first = &sample_runs()[0];
    let whole = json!([3, first["evidence"], first["advice"]["text"]]);
    assert!(
        cells
            .iter()
            .all(|it| json!([it["runs"], it["evidence"], it["advice"]]) == whole)
    );
    assert_eq!(cells.len(), 432);
}

#[test]
fn a_missed_commit_rate_is_not_called_falling_behind() {
    let sweep = "sweep --link model --rtt 1ms --max-wal-send 128KiB --clients 1 --commit-rate 100 \
                 --duration 2s --repeat 1 --primary-fsync";
    for (times, words) in [
        ("50ms", "No. Only 20 of 100 commits"),
        ("1ms,50ms", "1 of 2 misses commit_rate"),
    ] {
        let text = succeed(walsim(&format!("{sweep} {times}"))).stdout;
        assert!(
            text.starts_with(words) && text.lines().count() <= 35,
            "{text}"
        );
    }
}

#[test]
fn every_word_of_a_verdict_can_be_explained() {
    for word in [
        "send-buffer",
        "outage-began",
        "commit-p99",
        "--max-lag",
        "baseline",
    ] {
        let text = succeed(walsim(&format!("explain -- {word}"))).stdout;
        assert!(
            text.split_whitespace().count() > 8 && !text.contains("]("),
            "{text}"
        );
    }
    finish(walsim("explain baselin")).expect_error(2, "the nearest is baseline");
}

#[test]
fn the_recipe_in_a_mail_repeats_the_sweep_without_its_files() {
    let steps: Vec<_> = (1..40)
        .map(|step| format!("{step},{}", step * 9000))
        .collect();
    for lists in [
        "rtt = [2ms, 4ms]",
        "[[grid]]\nrtt = [2ms, 4ms]\n[[grid]]\nfsync = 1ms\nmtu = 9000",
    ] {
        let (mine, theirs) = (scratch(), scratch());
        let trace = mine.path().join("day.csv");
        std::fs::write(
            &trace,
            format!("seconds,bytes_per_second\n{}", steps.join("\n")),
        )
        .unwrap();
        let scenario = format!(
            "link = model\nduration = 1s\nwal_rate = \"trace:{}:time=elapsed\"\n{lists}",
            trace.display()
        );
        std::fs::write(mine.path().join("mine.toml"), scenario).unwrap();
        let mail = succeed(within(
            mine.path(),
            "sweep mine.toml --format mail --output r",
        ))
        .stdout;
        assert!(mail.lines().all(|line| line.len() <= 72), "{mail}");
        assert!(
            !mail.contains("mine.toml") && !mail.contains("day.csv"),
            "{mail}"
        );

        let recipe = mail
            .split_once("To repeat")
            .unwrap()
            .1
            .split_once(":\n")
            .unwrap()
            .1;
        let mut command = "walsim sweep study.toml";
        match mail.contains("study.toml") {
            true => std::fs::write(theirs.path().join("study.toml"), recipe).unwrap(),
            false => command = recipe.trim(),
        }
        let mut shell = Command::new("sh");
        let script = format!("walsim() {{ {WALSIM} \"$@\"; }}; {command} --format csv");
        shell.args(["-c", &script]).current_dir(theirs.path());
        let mine = succeed(within(mine.path(), "report r --format csv")).stdout;
        assert_eq!(succeed(shell).stdout, mine);
    }
}
