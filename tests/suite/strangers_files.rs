//! A scenario or a results file is data: it runs nothing and writes nowhere until the user allows it.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A directory with a `bin` whose programs only leave a mark.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(scratch());
        std::fs::create_dir(home.0.path().join("bin")).unwrap();
        let script = format!("#!/bin/sh\ntouch {}/ran\n", home.0.path().display());
        for name in ["bin/postgres", "bin/initdb", "a.sql"] {
            home.write(name, &script);
            let mode = std::fs::Permissions::from_mode(0o755);
            std::fs::set_permissions(home.0.path().join(name), mode).unwrap();
        }
        home
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    fn walsim(&self, arguments: &str) -> Finished {
        let mut command = walsim(arguments);
        command.current_dir(self.0.path());
        finish(command)
    }
}

const QUICK: &str = "--link model --duration 1s";

fn saved_run(change: impl Fn(&mut Value)) -> String {
    let sample = std::fs::read_to_string("tests/samples/results-format-1.jsonl").unwrap();
    let mut run: Value = serde_json::from_str(sample.lines().next().unwrap()).unwrap();
    run["link"] = json!("loopback");
    run["settings"] = json!({"link": "loopback"});
    change(&mut run);
    format!("{run}\n")
}

#[test]
#[cfg_attr(
    not(all(target_os = "linux", feature = "linux")),
    ignore = "needs Linux"
)]
fn a_files_programs_run_only_when_allowed() {
    for text in [
        "link = loopback\npostgres = bin".to_owned(),
        "link = loopback\n[[grid]]\nPOSTGRES = ['bin']".to_owned(),
        saved_run(|run| run["settings"]["postgres"] = json!("bin")),
        saved_run(|run| run["settings"]["Postgres"] = json!("bin")),
    ] {
        let home = Home::new();
        home.write("study", &text);
        for command in [
            "run study",
            "sweep study",
            "sweep study --resume --output o",
        ] {
            let refusal = home.walsim(command).expect_status(2).stderr;
            assert!(
                refusal.contains("postgres = \"bin\" can run code"),
                "{refusal}"
            );
            assert!(refusal.contains("--allow-programs"), "{refusal}");
        }
        let said = home.walsim("sweep study --dry-run").expect_status(0).stderr;
        assert!(said.contains("postgres = \"bin\" can run code"), "{said}");
        for command in [
            "sweep study --dry-run --allow-programs",
            "sweep study --print --allow-programs --repeat 2",
            "run study --print --allow-programs",
        ] {
            home.walsim(command).expect_status(0);
        }
        home.walsim("report study");
        assert!(!home.has("ran") && !home.has("o"), "{text}");

        for command in [
            "run study --allow-programs",
            "sweep study --allow-programs",
            "run study --postgres bin",
        ] {
            home.walsim(command).expect_error(2, "is not PostgreSQL");
            std::fs::remove_file(home.0.path().join("ran")).unwrap();
        }
    }
}

#[test]
fn the_refusal_lists_all_that_flags_have_not_replaced() {
    let home = Home::new();
    home.write(
        "study",
        "postgres = theirs\ninit_sql = a.sql\nworkload = ['tpcb-like', \
         'script:a.sql']\npostgres_conf = 'archive_command=touch ran'\ndirectory = wal\noutput = \
         out",
    );
    let refusal = home.walsim("sweep study --postgres bin").expect_status(2);
    let listed = refusal.stderr.lines().filter(|line| line.starts_with(' '));
    assert_eq!(
        listed.map(str::trim).collect::<Vec<_>>(),
        [
            r#"directory = "wal" is written to"#,
            r#"init_sql = "a.sql" can run code"#,
            r#"output = "out" is written to"#,
            r#"postgres_conf = "archive_command=touch ran" can run code"#,
            r#"workload = "script:a.sql" can run code"#,
        ]
    );
    for setting in ["postgres", "init_sql", "directory"] {
        home.write("study", &format!("[[standby]]\n{setting} = bin"));
        home.walsim("run study")
            .expect_error(2, "is for the whole cluster");
    }
    assert!(!home.has("ran"));
}

#[test]
fn a_file_chooses_where_to_write_only_when_allowed() {
    let home = Home::new();
    home.write(
        "study",
        "output = out\nresume = on\nworkload = tpcb-like\nclients = 1",
    );
    home.walsim(&format!("sweep study {QUICK}"))
        .expect_error(2, "is written to");
    for harmless in [
        "sweep study --dry-run",
        "run study",
        "sweep study --output mine",
    ] {
        home.walsim(&format!("{harmless} {QUICK}")).expect_status(0);
    }
    assert!(home.has("mine") && !home.has("out"));
    home.walsim(&format!("sweep study {QUICK} --allow-programs"))
        .expect_status(0);
    assert!(home.has("out"));

    home.write(
        "saved",
        &saved_run(|run| run["settings"]["directory"] = json!("wal")),
    );
    home.walsim("run saved").expect_error(2, "is written to");
    assert!(!home.has("wal"));
}

#[test]
fn resuming_obeys_nothing_in_the_file() {
    let home = Home::new();
    home.write(
        "saved",
        &saved_run(|run| run["settings"]["postgres"] = json!("bin")),
    );
    home.walsim(&format!(
        "sweep {QUICK} --rtt 1ms,2ms --output saved --resume"
    ))
    .expect_status(0);
    assert!(!home.has("ran"));
}

#[test]
fn a_report_offers_none_of_a_files_commands() {
    let home = Home::new();
    let of_a_sweep = saved_run(|run| {
        run["sweep"]["command"] = json!("walsim sweep --rtt 80ms; touch ran");
        run["advice"] = json!({"text": "Raise it.", "lines": ["touch ran"]});
    });
    let of_a_run = saved_run(|run| {
        run["sweep"] = Value::Null;
        run["settings"]["allow_programs"] = json!("theirs.toml");
    });
    for text in [of_a_sweep, of_a_run] {
        home.write("saved", &text);
        for format in ["table", "markdown", "csv", "json"] {
            let report = home.walsim(&format!("report saved --format {format} --html page"));
            let page = std::fs::read_to_string(home.0.path().join("page")).unwrap();
            let shown = report.expect_status(0).stdout + &page;
            assert!(!shown.contains("touch ran"), "{shown}");
            assert!(!shown.contains("--allow-programs"), "{shown}");
        }
    }
}

#[test]
fn a_files_text_cannot_hide_itself_on_a_terminal() {
    let home = Home::new();
    for text in [
        "link = loopback\npostgres = bin\r# nothing to see here\n",
        "link = loopback\npostgres = \"\\u001b[2Kgone\"\n",
        "link = loopback\nrtt = 0 # \u{1b}[2K\n",
        "link = loopback\nwal_dir = \"\\u001b[2Kgone\"\n",
    ] {
        home.write("study", text);
        for command in ["sweep study --print", "sweep study --dry-run"] {
            let Finished { stdout, stderr, .. } = home.walsim(command);
            assert!(!(stdout + &stderr).contains(['\r', '\u{1b}']), "{text}");
        }
    }
}
