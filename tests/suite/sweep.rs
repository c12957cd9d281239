//! `walsim sweep`, on links that need no privileges.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::*;

const QUICK: &str = "sweep --link unix --max-wal-send 128KiB,1MiB --volume 8MiB";

pub fn within(directory: &Path, arguments: &str) -> Command {
    let mut command = walsim(arguments);
    command.current_dir(directory);
    command
}

fn saved(path: &Path) -> Vec<Value> {
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn distinct_settings(runs: &[Value]) -> BTreeSet<String> {
    runs.iter().map(|run| run["settings"].to_string()).collect()
}

#[test]
fn a_sweep_prints_what_it_saves_and_never_overwrites_it() {
    let home = scratch();
    let arguments = format!("{QUICK} --repeat 2 --seed 7 --output r.jsonl --format json");
    let printed = succeed(within(home.path(), &arguments)).json_lines();
    assert_eq!(distinct_settings(&printed).len(), 4);
    assert!(
        printed
            .iter()
            .all(|run| run["bytes_per_second"].as_f64().unwrap() > 0.0)
    );
    assert!(
        printed
            .iter()
            .all(|run| (run["settings"]["seed"] == "7") == (run["sweep"]["repeat"] == 0))
    );

    finish(within(home.path(), &arguments)).expect_error(2, "--resume");
    finish(within(home.path(), &format!("{QUICK} --html r.jsonl")))
        .expect_error(2, "not overwritten");
    finish(within(
        home.path(),
        &format!("{QUICK} --output x --chart ./x"),
    ))
    .expect_error(2, "two outputs");
    assert_eq!(saved(&home.path().join("r.jsonl")), printed);
}

#[test]
fn the_recorded_command_repeats_the_sweep() {
    let home = scratch();
    let scenario =
        "link\u{a0}= unix\rmax_wal_send = [128kB, 1MB,]\nvolume = 4MiB\nrepeat = 1\njobs = 2";
    std::fs::write(home.path().join("s.toml"), scenario).unwrap();
    let first = succeed(within(
        home.path(),
        "sweep s.toml --apply-rate 0 --apply-rate 1Gbit --format json",
    ))
    .json_lines();
    let command = first[0]["sweep"]["command"]
        .as_str()
        .unwrap()
        .strip_prefix("walsim ")
        .unwrap();
    let again = succeed(walsim(&format!("{command} --format json"))).json_lines();
    assert_eq!(
        (first.len(), distinct_settings(&again)),
        (4, distinct_settings(&first))
    );
}

#[test]
fn after_ctrl_c_and_a_torn_line_resume_runs_only_what_is_missing() {
    let home = scratch();
    let path = home.path().join("r.jsonl");
    let arguments = "sweep --link unix --max-wal-send 128KiB,1MiB --wal-rate 4MiB/s --warmup 0 \
                     --duration 500ms --repeat 3 --jobs 1 --output r.jsonl";
    let mut command = within(home.path(), arguments);
    command.process_group(0);
    let mut sweep = Background::start(command);
    sweep.wait_for_log("[2/6]");
    // As a terminal does: the labs get it too.
    killpg(Pid::from_raw(sweep.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(sweep.wait().code(), Some(130));
    assert!(
        sweep.log().contains("baseline") && sweep.log().contains("--resume"),
        "{}",
        sweep.log()
    );
    let before = saved(&path);
    assert!((2..6).contains(&before.len()) && before.iter().all(|run| run["error"].is_null()));

    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, format!("{text}{}", &text[..200])).unwrap();
    let plan = succeed(within(
        home.path(),
        &format!("{arguments} --resume --dry-run"),
    ))
    .stdout;
    assert!(
        plan.contains(&format!("{} run", 6 - before.len())),
        "{plan}"
    );
    assert!(
        succeed(within(home.path(), &format!("{arguments} --resume")))
            .stderr
            .contains("cut short")
    );
    let after = saved(&path);
    assert_eq!(
        (
            after.len(),
            distinct_settings(&after).len(),
            &after[..before.len()]
        ),
        (6, 6, &before[..])
    );
}

#[test]
fn a_run_that_breaks_an_invariant_is_recorded_and_the_sweep_goes_on() {
    let home = scratch();
    for name in ["bad", "good"] {
        succeed(within(
            home.path(),
            &format!("wal generate {name} --volume 48MiB"),
        ));
    }
    let segment = home
        .path()
        .join("bad")
        .join(&file_names(&home.path().join("bad"))[0]);
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[5_000_000..5_000_016]
        .iter_mut()
        .for_each(|byte| *byte ^= 0xFF);
    std::fs::write(segment, bytes).unwrap();

    let ended = finish(within(
        home.path(),
        "sweep --link unix --wal-dir bad,good --repeat 1 --output r.jsonl",
    ));
    assert!(
        ended.stdout.contains("failed"),
        "{}{}",
        ended.stdout,
        ended.stderr
    );
    ended.expect_error(3, "1 of 2 runs failed");
    let runs = saved(&home.path().join("r.jsonl"));
    assert_eq!(runs.len(), 2);
    assert!(
        runs.iter()
            .all(|run| run["error"].is_null() == (run["settings"]["wal_dir"] == "good"))
    );
}

#[test]
fn built_in_scenarios_are_listed_and_print_as_files_that_plan_the_same() {
    let home = scratch();
    let list = succeed(walsim("sweep --list")).stdout;
    let names: Vec<_> = list
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| !name.is_empty())
        .collect();
    assert!(
        names.contains(&"max-wal-send") && names.contains(&"default"),
        "{list}"
    );
    for name in names {
        std::fs::write(
            home.path().join("copy.toml"),
            succeed(walsim(&format!("sweep {name} --print"))).stdout,
        )
        .unwrap();
        let cells = |scenario: &str| {
            let Finished {
                stdout: plan,
                stderr,
                ..
            } = finish(within(
                home.path(),
                &format!("sweep {scenario} --dry-run --output r.jsonl"),
            ));
            // Without privileges, one that needs a measured link has to say so.
            let is_refused = stderr.contains("how to get a measured link");
            let is_timed = plan.contains("s, about") || plan.contains("a run takes over 4");
            assert!(is_timed || is_refused, "{plan}{stderr}");
            plan.lines()
                .filter(|line| line.starts_with("  "))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        assert_eq!(cells(name), cells("copy.toml"));
    }
    assert_eq!(file_names(home.path()), ["copy.toml"]);
    finish(walsim("sweep max-wal-sned")).expect_error(2, "max-wal-send");
}

#[test]
fn a_dry_run_does_not_wait_for_a_long_modelled_run() {
    let plan = succeed(walsim("sweep disaster --loss 0.001% --dry-run")).stdout;
    assert!(plan.contains("a run takes over 4"), "{plan}");
}

#[test]
fn printed_flags_and_a_results_file_run_to_the_same_results() {
    let home = scratch();
    let output = |arguments: &str| succeed(within(home.path(), arguments)).stdout;
    let save = |name: &str, text: &str| std::fs::write(home.path().join(name), text).unwrap();
    let flags =
        "--link model --duration 1s --bandwidth 20Mbit --standby a.rtt=10ms --standby b.loss=0.1%";
    let result = output(&format!("run {flags} --format json"));
    save("run.toml", &output(&format!("run {flags} --print")));
    save("run.json", &result);
    assert_eq!(output("run run.toml --format json"), result);
    assert_eq!(output("run run.json --format json"), result);

    let flags =
        "--link model --duration 1s --rtt 40ms,10ms --bandwidth 20Mbit --loss 0.1% --repeat 2";
    let table = output(&format!("sweep {flags} --format csv --output first.jsonl"));
    assert_eq!(output("sweep first.jsonl --format csv"), table);
    finish(walsim("run --link unix --rtt 5ms --print")).expect_error(2, "cannot be obeyed");
    let released = succeed(walsim("sweep tests/samples/results-format-1.jsonl --print")).stdout;
    assert!(released.contains("max_wal_send = "), "{released}");
}

#[test]
fn the_kept_scenario_has_the_cells_of_its_grids_and_flags_override_them() {
    let plan = |flags: &str| {
        succeed(walsim(&format!(
            "sweep tests/samples/scenario.toml --dry-run {flags}"
        )))
        .stdout
    };
    assert!(plan("").contains("9 cells, 12 runs"), "{}", plan(""));
    assert!(plan("--fsync 1ms --max-wal-send 1MiB").contains("2 cells, 3 runs"));
}

#[test]
fn a_faulty_scenario_is_refused_with_its_line() {
    let home = scratch();
    for (text, words) in [
        (
            "[[grid]]\nrtt = 1ms\nrepeat = 2",
            "line 3: \"repeat\" is for a whole sweep",
        ),
        ("# nothing", "holds no settings"),
        ("[grid]\nrtt = 1ms", "line 1: start each grid with [[grid]]"),
        (
            "[[grid]]\nrtt = 1ms\n[[grid]]\nrrt = 2ms",
            "line 4: \"rrt\" is not a setting",
        ),
    ] {
        std::fs::write(home.path().join("s.toml"), text).unwrap();
        finish(within(home.path(), "sweep s.toml")).expect_error(2, words);
    }
}

#[test]
fn values_are_taken_as_operators_type_them() {
    let plan = "sweep --link model --dry-run --clients 1 --primary-fsync 1ms";
    let cells = succeed(walsim(&format!(
        "{plan} --wal-rate 30MBps,100GB/h --commit-rate 500/s"
    )))
    .stdout;
    assert!(
        cells.contains("--wal-rate 30MBps,100GB/h --commit-rate 500/s"),
        "{cells}"
    );
    finish(walsim(&format!("{plan} --wal-rate 30mb/s"))).expect_error(0, "taken for bytes");
    finish(walsim("run --latency 80ms")).expect_error(2, "'--rtt'");
    finish(walsim("sweep --latency=80ms")).expect_error(2, "'--rtt'");
    finish(walsim("netem apply --dry-run --latency 80ms")).expect_error(2, "--rtt");
    assert!(
        !finish(walsim("sender --latency 80ms"))
            .stderr
            .contains("--rtt")
    );
}

#[test]
fn a_sweep_of_commits_compares_their_latency() {
    let home = scratch();
    let printed = |arguments: &str| succeed(within(home.path(), arguments));
    let sweep = "sweep --link model --rtt 2ms,175ms --clients 32 --synchronous-commit on \
                 --commit-rate 100/s --duration 2s --output r.jsonl";
    let table = printed(sweep).stdout;
    assert!(
        table.contains("Against rtt 2ms, commit p99 is worse"),
        "{table}"
    );

    let far = &printed("report r.jsonl --format json").json_lines()[1];
    let median = &far["metrics"]["commit_p50_ms"];
    assert!(
        (175.0..180.0).contains(&median["mean"].as_f64().unwrap()),
        "{median}"
    );
    assert!(
        median["ratio_low"].as_f64().unwrap() > 50.0 && median["verdict"] == "slower",
        "{median}"
    );
    // The cell's own ratio is that of its metric. The commit rate fixes the throughput.
    assert_eq!(far["ratio"], far["metrics"]["commit_p99_ms"]["ratio"]);
    let throughput = &far["metrics"]["bytes_per_second"];
    assert!((0.7..1.4).contains(&throughput["ratio"].as_f64().unwrap()));
    assert!(
        printed("report r.jsonl --format csv")
            .stdout
            .contains("commit_p50_ms_ratio_low")
    );

    // The metric is no part of a cell, so nothing runs again.
    let again = printed(&format!("{sweep} --resume --metric lag"));
    assert!(
        again.stderr.contains("0 runs") && again.stdout.contains("Against rtt 2ms, flush lag is"),
        "{}",
        again.stdout
    );
    assert!(
        printed("report r.jsonl --metric commits")
            .stdout
            .contains("commits/s")
    );
}

#[test]
fn a_modelled_sweep_says_so_and_repeats_byte_for_byte() {
    let arguments = "sweep --link model --rtt 40ms,80ms --max-wal-send 128KiB,1MiB --duration 2s";
    let json = || succeed(walsim(&format!("{arguments} --format json"))).stdout;
    let first = json();
    assert_eq!((first.lines().count(), &first), (4, &json()));
    let table = succeed(walsim(arguments)).stdout;
    assert!(
        table.contains("Modelled, not measured") && table.contains("known error"),
        "{table}"
    );
}

#[test]
fn verified_advice_shows_what_it_gave() {
    let arguments =
        "sweep --link model --rtt 80ms,160ms --duration 2s --verify-advice --format json";
    let runs = succeed(walsim(arguments)).json_lines();
    assert_eq!(runs.len(), 2);
    assert!(
        runs.iter()
            .all(|run| run["advice"]["verified"]["ratio"].as_f64().unwrap() > 1.5)
    );
}

#[test]
#[ignore = "needs GNU parallel"]
fn shards_under_gnu_parallel_merge_into_the_whole_sweep() {
    let home = scratch();
    let mut parallel = Command::new("parallel");
    let sweep =
        format!("{QUICK} --fsync 0ms,1ms,2ms --repeat 2 --shard {{}}/4 --output part-{{}}.jsonl");
    parallel
        .current_dir(home.path())
        .env("HOME", home.path())
        .args(["-j2", WALSIM])
        .args(sweep.split(' '));
    parallel.args([":::", "1", "2", "3", "4"]);
    succeed(parallel);
    for part in 1..=3 {
        let runs = saved(&home.path().join(format!("part-{part}.jsonl")));
        assert!(
            runs.len() == 4
                && runs
                    .iter()
                    .all(|run| run["settings"]["fsync"] == runs[0]["settings"]["fsync"])
        );
    }
    let merged = "report part-1.jsonl part-2.jsonl part-3.jsonl part-4.jsonl --format json";
    let cells = succeed(within(home.path(), merged)).json_lines();
    assert_eq!(cells.len(), 6);
    assert!(
        cells
            .iter()
            .all(|cell| cell["runs"] == 2 && cell["ratio"].is_number())
    );
}
