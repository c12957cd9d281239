//! `walsim report`, on a kept file of results format 1 and on changed copies of it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;
use crate::sweep::within;

const SAMPLE: &str = "tests/samples/results-format-1.jsonl";
const HOSTILE: &str = "=1+1|*<script>document.title='owned'</script><img src=x>\u{1b}[2J\"&amp;";

fn sample_text() -> String {
    std::fs::read_to_string(SAMPLE).unwrap()
}

fn sample_runs() -> Vec<Value> {
    sample_text()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The sample, with each run changed.
fn changed(change: impl Fn(&mut Value)) -> String {
    let line = |mut run| {
        change(&mut run);
        format!("{run}\n")
    };
    sample_runs().into_iter().map(line).collect()
}

fn report(text: &str, flags: &str) -> Finished {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    finish(walsim(&format!("report {} {flags}", file.path().display())))
}

fn shown(text: &str, flags: &str) -> String {
    report(text, flags).expect_status(0).stdout
}

/// Puts a user's text wherever a result can hold it.
fn hostile_sample() -> String {
    changed(|run| {
        run["settings"]["wal_dir"] = json!(format!(
            "{HOSTILE}{}",
            run["settings"]["rtt"].as_str().unwrap()
        ));
        run["settings"][HOSTILE] = json!(HOSTILE);
        run["advice"] = json!({"text": HOSTILE, "lines": [HOSTILE]});
        (run["evidence"], run["warnings"]) = (json!(HOSTILE), json!([HOSTILE]));
        (run["host"]["kernel"], run["sweep"]["command"]) = (json!(HOSTILE), json!(HOSTILE));
    })
}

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

/// The sample as a live load, which the two cells at 160 ms do not carry. `tried` is what a run with the
/// advice answered.
fn live_sample(tried: Value) -> String {
    changed(|run| {
        let is_far = run["settings"]["rtt"] == "160ms";
        run["settings"]["wal_rate"] = json!("30MiB/s");
        run["lag"] = json!({"flush": {"mean_ms": if is_far { 963_305 } else { 80 }}});
        run["answer"] =
            json!({"verdict": if is_far { "no" } else { "yes" }, "reason": "A reason."});
        run["limit"] = json!(if is_far { "send-buffer" } else { "wal-supply" });
        run["advice"] = json!({"text": "Raise it.", "settings": {"tcp_wmem": "64MiB"}});
        if !tried.is_null() {
            run["advice"]["verified"] = json!({"verdict": tried, "metric": "lag", "ratio": 0.001,
                "bytes_per_second": 2.0 * run["bytes_per_second"].as_f64().unwrap(), "summary": "It was tried."});
        }
    })
}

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

#[test]
fn a_report_fits_its_terminal_or_a_mail_whatever_was_swept() {
    let text = changed(|run| {
        let rtt = run["settings"]["rtt"].as_str().unwrap().to_owned();
        run["settings"]["postgres"] = json!(format!("/home/{}/{rtt}/bin", "deep/".repeat(30)));
        for name in [
            "wal_receiver_status_interval",
            "wal_retrieve_retry_interval",
            "wal_sender_timeout",
        ] {
            run["settings"][name] = json!(rtt);
        }
        run["commit_latency_ms"] = json!({"p50": 81.5, "p99": 123.4, "max": 200});
        run["standby"] = json!({"keeps_up": true, "headroom": 2.5, "catch_up_seconds": 3});
    });
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    for (flags, columns, most) in [("", "", 100), ("", "60", 60), ("--format mail", "200", 72)] {
        let mut command = walsim(&format!(
            "report {} --compare postgres {flags}",
            file.path().display()
        ));
        command.env("COLUMNS", columns);
        let table = succeed(command).stdout;
        let is_to_paste = |line: &str| line.contains("sysctl") && most != 72;
        assert!(
            table
                .lines()
                .all(|it| it.chars().count() <= most || is_to_paste(it)),
            "{table}"
        );
        assert!(
            table.lines().any(|line| line.chars().count() > most - 12),
            "{table}"
        );
    }
}

/// The sample's first run once for each combination of values, three times, with the figures that `fill` gives.
fn swept(axes: &[(&str, &[&str])], fill: impl Fn(&mut Value)) -> String {
    let mut runs = vec![sample_runs().remove(0)];
    (runs[0]["series"], runs[0]["cpu"]) = (json!([]), Value::Null);
    (runs[0]["sweep"]["axes"], runs[0]["sweep"]["command"]) =
        (json!(axes), json!("walsim sweep mine.toml"));
    for (name, values) in axes.iter().chain([&("seed", &["1", "2", "3"][..])]) {
        let with = |run: &Value, value| {
            let mut run = run.clone();
            run["settings"][name] = json!(value);
            run
        };
        runs = runs
            .iter()
            .flat_map(|run| values.iter().map(move |it| with(run, it)))
            .collect();
    }
    runs.iter_mut().for_each(fill);
    runs.iter().map(|run| format!("{run}\n")).collect()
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

/// 432 cells. A large chunk doubles the throughput with a small send buffer, and halves it with the
/// default one on a long link.
fn hundreds_of_cells() -> String {
    let sizes = [
        "128KiB", "256KiB", "512KiB", "1MiB", "2MiB", "4MiB", "8MiB", "16MiB",
    ];
    let axes: [(_, &[_]); 5] = [
        ("rtt", &["20ms", "80ms", "160ms"]),
        ("loss", &["0%", "0.01%", "0.1%"]),
        ("tcp_wmem", &["256KiB", "4MiB", "32MiB"]),
        ("tcp_rmem", &["1MiB", "32MiB"]),
        ("max_wal_send", &sizes),
    ];
    swept(&axes, |run| {
        let of = |name: &str| run["settings"][name].as_str().unwrap();
        let factor = match (of("tcp_wmem"), of("rtt"), of("max_wal_send")) {
            ("256KiB", _, "8MiB" | "16MiB") => 2.0,
            ("4MiB", "80ms" | "160ms", "16MiB") => 0.5,
            _ => 1.0,
        };
        run["bytes_per_second"] = json!(factor * 10.0 * 1_048_576.0);
    })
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

#[test]
fn csv_has_numbers_and_no_formulas() {
    let text = shown(&hostile_sample(), "--format csv");
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let (header, rows) = (
        reader.headers().unwrap().clone(),
        reader.records().map(Result::unwrap).collect::<Vec<_>>(),
    );
    let column = |name: &str| {
        let index = header.iter().position(|known| known == name).unwrap();
        rows.iter()
            .map(|row| row[index].parse().unwrap())
            .collect::<Vec<f64>>()
    };
    assert_eq!(
        column("max_wal_send_bytes"),
        [131_072.0, 16_777_216.0, 131_072.0, 16_777_216.0]
    );
    assert_eq!(column("rtt_ms"), [80.0, 80.0, 160.0, 160.0]);
    assert!(
        column("bytes_per_second")
            .iter()
            .chain(&column("ratio"))
            .all(|&figure| figure > 0.0)
    );
    assert!(
        rows.iter()
            .chain([&header])
            .flatten()
            .all(|field| !field.starts_with('='))
            && text.contains("'=1+1")
    );
}

#[test]
fn text_stays_text_in_the_terminal_and_in_markdown() {
    assert!(!shown(&hostile_sample(), "").contains('\u{1b}'));
    let markdown = shown(&hostile_sample(), "--format markdown");
    let outside_code = markdown.split("\n```").step_by(2);
    assert!(
        !outside_code.collect::<String>().contains('<'),
        "{markdown}"
    );
    let rows = markdown.lines().filter(|line| line.starts_with('|'));
    let widths: Vec<_> = rows
        .map(|row| row.replace("\\|", "").matches('|').count())
        .collect();
    assert_eq!(widths, [widths[0]; 6]);
}

#[test]
fn pictures_replace_only_earlier_pictures() {
    let home = scratch();
    let flags = format!(
        "--html {0}/page.html --chart {0}/chart.svg",
        home.path().display()
    );
    shown(&sample_text(), &flags);
    shown(&changed(|run| run["link"] = json!("model")), &flags);
    let read = |name: &str| std::fs::read_to_string(home.path().join(name)).unwrap();
    assert!(
        read("chart.svg").starts_with("<svg")
            && read("chart.svg").contains("modelled, not measured")
    );
    assert!(read("page.html").contains("modelled, not measured"));

    std::fs::write(home.path().join("page.html"), "<p>mine</p>").unwrap();
    report(&sample_text(), &flags).expect_error(2, "not overwritten");
    assert_eq!(read("page.html"), "<p>mine</p>");
}

#[test]
fn extreme_figures_break_no_format() {
    let home = scratch();
    for figure in [0.0, 1e-300, 9e14] {
        let text = changed(|run| {
            if run["settings"]["max_wal_send"] == "128KiB" {
                run["bytes_per_second"] = json!(figure);
            }
            run["series"] =
                json!([{"seconds": figure, "bytes_per_second": 1e308, "in_flight_bytes": -1}]);
        });
        let table = shown(
            &text,
            &format!("--html {}/page.html", home.path().display()),
        );
        assert!(
            !table.contains("NaN") && !table.contains(" inf "),
            "{table}"
        );
    }
}

/// What a script finds in a page once Chromium has laid it out, 1280 and 400 pixels wide.
fn inspect_in_chromium(results: &str) -> [Value; 2] {
    const FRAMES: &str = "<iframe src=page.html width=1280></iframe><iframe src=page.html \
                          width=400></iframe>
    <script>onload = () => {
        const inspect = ({contentDocument: page, contentWindow: view}) => {
            const all = (selector) => [...page.querySelectorAll(selector)].filter((it) => \
                          it.checkVisibility());
            const box = (it) => it.getBoundingClientRect();
            const labels = all('svg text').filter((it) => it.textContent != '×' && box(it).width > \
                          0);
            const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 3 \
                          && b.top < a.bottom - 3;
            return {
                title: page.title,
                fetchesOrRuns: page.querySelectorAll('script, [src], \
                          [href]:not([href^=\"data:\"])').length,
                overflows: page.documentElement.scrollWidth > view.innerWidth,
                scrolls: all('.scroll').some((it) => it.scrollWidth > it.clientWidth),
                labels: labels.map((it) => it.textContent),
                readable: labels.every((a) => box(a).height >= 12 && box(a).left >= 0
                    && labels.every((b) => a == b || !overlap(box(a), box(b)))),
                text: page.body.innerText,
            };
        };
        const found = [...document.querySelectorAll('iframe')].map(inspect);
        document.body.textContent = encodeURIComponent(JSON.stringify(found));
    }</script>";
    let home = scratch();
    let frames = home.path().join("frames.html");
    shown(
        results,
        &format!("--html {}/page.html", home.path().display()),
    );
    std::fs::write(&frames, format!("<meta charset=utf-8><body>{FRAMES}")).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]);
    chromium.args([
        "--allow-file-access-from-files",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    chromium
        .arg(format!("--user-data-dir={}", home.path().display()))
        .arg(&frames);
    let dom = succeed(chromium).stdout;
    let found = dom
        .split_once("<body>")
        .unwrap()
        .1
        .split('<')
        .next()
        .unwrap();
    let found: Vec<_> = percent_encoding::percent_decode_str(found).collect();
    serde_json::from_slice(&found).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_can_be_read_on_a_screen_and_a_phone_and_runs_nothing() {
    let story =
        "--link model --rtt 5ms --bandwidth 10Mbit --wal-rate 0.1MiB/s --outage 2s+2s --max-lag 1s";
    for (results, words, label) in [
        (run(story).to_string(), "fail", "max_lag 1s"),
        (hundreds_of_cells(), "Both ends are simulated", "16MiB"),
        (live_sample(json!("yes")), "one change mends both", "1×"),
        (
            hostile_sample(),
            "<script>document.title='owned'</script>",
            "128KiB",
        ),
    ] {
        let [wide, narrow] = inspect_in_chromium(&results);
        assert!(
            wide["labels"].as_array().unwrap().contains(&json!(label)),
            "{wide}"
        );
        assert_eq!(wide["scrolls"], false, "{words}");
        for page in [wide, narrow] {
            assert!(page["title"].as_str().unwrap().starts_with("walsim"));
            assert!(page["text"].as_str().unwrap().contains(words), "{page}");
            assert_eq!(
                json!([page["fetchesOrRuns"], page["overflows"], page["readable"]]),
                json!([0, false, true]),
                "{words}"
            );
        }
    }
}

#[test]
#[ignore = "needs to mount a small file system"]
fn a_full_disk_leaves_the_last_page_chart_and_certificate_as_they_were() {
    let page = NamedTempFile::new().unwrap();
    let page = page.path().display();
    succeed(walsim(&format!("report {SAMPLE} --html {page}")));
    for command in [
        format!("report {SAMPLE} --html"),
        format!("report {SAMPLE} --chart"),
        "sender --listen 127.0.0.1:0 --save-cert".to_owned(),
    ] {
        let directory = scratch();
        let path = directory.path().display();
        // The old file fills the disk's only page.
        let script = format!(
            "mount -t tmpfs -o size=4k none {path} && head -c 300 {page} > {path}/old && \
             before=$(cat {path}/old) && ! timeout 20 {WALSIM} {command} {path}/old > /dev/null \
             && test \"$before\" = \"$(cat {path}/old)\" && ls -A {path}"
        );
        let mut shell = Command::new("unshare");
        shell.args(["-rm", "sh", "-c", &script]);
        let outcome = succeed(shell);
        assert_eq!(outcome.stdout, "old\n");
        outcome.expect_error(0, "old: No space left on device");
    }
}
