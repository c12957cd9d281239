//! How a report comes out in each format, whatever its runs hold.

use std::process::Command;

use super::*;

const HOSTILE: &str = "=1+1|*<script>document.title='owned'</script><img src=x>\u{1b}[2J\"&amp;";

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
