use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::SplitMix64;

use super::capacity::Cost;
use super::plan::Done;
use super::*;
use crate::answers::analysis::Study;
use crate::results::{Advice, RunResult};
use crate::spec::{Choices, RunSpec, Scope, SettingsFile};
use crate::values::failure::{Failure, FailureKind, Result};
use crate::values::metric::Metric;
use crate::values::stats::{RISK, Verdict};
use crate::values::units::Size;

/// Takes settings such as `rtt=1ms,2ms repeat=1`, on the model link unless they name another.
fn choices(settings: &str) -> Choices {
    let parse = |text: &str| {
        SettingsFile::parse(&text.replace(' ', "\n"), Scope::Sweep)
            .unwrap()
            .choices
    };
    let mut choices = parse("link=model");
    choices.overlay(parse(settings));
    choices
}

fn try_plan(settings: &str) -> Result<Plan> {
    Plan::new(&Scenario::load(None, &choices(settings))?)
}

fn plan(settings: &str) -> Plan {
    try_plan(settings).unwrap()
}

/// Gives each run's throughput from its settings and the number of runs under way.
struct FakeLab<F> {
    running: AtomicUsize,
    outcome: F,
}

impl<F: Fn(&RunSpec, usize) -> Result<RunResult> + Send + Sync + 'static> Lab for FakeLab<F> {
    fn measure(&self, settings: &RunSpec, verify_advice: bool) -> Result<RunResult> {
        let running = self.running.fetch_add(1, SeqCst) + 1;
        let outcome = (self.outcome)(settings, running);
        self.running.fetch_sub(1, SeqCst);
        outcome.map(|run| RunResult {
            advice: verify_advice.then(Advice::default),
            ..run
        })
    }

    fn expected_warmup(&self, _: &RunSpec) -> Duration {
        Duration::ZERO
    }
}

fn result(settings: &RunSpec, rate: f64) -> RunResult {
    RunResult {
        bytes_per_second: Some(rate),
        ..RunResult::new(settings)
    }
}

fn sweep(
    plan: &Plan,
    jobs: u32,
    outcome: impl Fn(&RunSpec, usize) -> Result<RunResult> + Send + Sync + 'static,
) -> (Vec<RunResult>, Result<()>) {
    let (lab, mut runs) = (
        FakeLab {
            running: AtomicUsize::new(0),
            outcome,
        },
        Vec::new(),
    );
    let ended =
        Runner::new(plan, lab, Capacity::Jobs(jobs), true, Done::default()).run(&mut |progress| {
            if let Progress::Finished { run, .. } = progress {
                runs.push(run.clone());
            }
            Ok(())
        });
    (runs, ended)
}

#[test]
fn every_built_in_scenario_makes_a_plan() {
    for (name, text) in BUILT_IN {
        assert!(
            SettingsFile::parse(text, Scope::Sweep)
                .unwrap()
                .description
                .is_some(),
            "{name}"
        );
        match Plan::new(&Scenario::load(Some(name), &Choices::default()).unwrap()) {
            Ok(plan) => assert_eq!(plan.place.compare.is_some(), plan.cells.len() > 1, "{name}"),
            // The child processes that try a measured link cannot start from a unit test.
            Err(refusal) => assert!(
                refusal.message.contains("the model link has no real CPU"),
                "{name}"
            ),
        }
    }
}

#[test]
fn the_default_scenario_applies_only_without_a_list_and_gives_way() {
    assert_eq!(plan("repeat=1").cells.len(), 9);
    assert_eq!(plan("rtt=1ms,2ms").cells.len(), 2);
    assert_eq!(plan("link=unix").cells.len(), 3);
}

#[test]
fn rounds_are_shuffled_by_the_seed_and_each_has_every_cell() {
    let tasks = |seed: u32| {
        plan(&format!(
            "max_wal_send=128KiB..16MiB loss=1% repeat=4 seed={seed}"
        ))
        .missing(&Done::default())
    };
    let order = |round: &[Task]| round.iter().map(|task| task.cell).collect::<Vec<_>>();
    let all = tasks(7);
    for round in all.chunks(8) {
        assert_eq!(order(round).into_iter().collect::<HashSet<_>>().len(), 8);
        assert!(round.iter().all(|task| task.seed == round[0].seed));
    }
    assert_eq!(all.chunks(8).map(order).collect::<HashSet<_>>().len(), 4);
    assert_eq!((all[0].seed, &all), (7, &tasks(7)));
    assert_ne!(order(&all), order(&tasks(8)));
}

#[test]
fn swept_seeds_are_more_repeats_and_never_meet() {
    let plan = plan("rtt=1ms,2ms loss=1% seed=1,2,3 repeat=5");
    let seeds: HashSet<_> = plan
        .missing(&Done::default())
        .iter()
        .map(|task| task.seed)
        .collect();
    assert_eq!((plan.cells.len(), seeds.len()), (2, 15));
}

#[test]
fn the_model_repeats_only_what_is_random() {
    assert_eq!(
        plan("loss=0%,1% repeat=4").missing(&Done::default()).len(),
        1 + 4
    );
}

#[test]
fn shards_split_the_sweep_and_keep_compared_cells_together() {
    for (settings, group_size) in [
        ("max_wal_send=128KiB..1MiB", 4),
        ("bandwidth=1Mbit,2Mbit compare=bandwidth", 2),
    ] {
        let mut seen = HashSet::new();
        for number in 1..=3 {
            let shard = plan(&format!(
                "{settings} rtt=1ms,2ms,3ms,4ms,5ms shard={number}/3"
            ));
            let rtts: HashSet<_> = shard
                .cells
                .iter()
                .map(|cell| cell.setup.get("rtt"))
                .collect();
            assert_eq!(shard.cells.len(), rtts.len() * group_size);
            assert!(shard.cells.into_iter().all(|cell| seen.insert(cell.setup)));
        }
        assert_eq!(seen.len(), 5 * group_size);
    }
}

#[test]
fn a_wrong_plan_is_refused_before_any_run() {
    for (settings, words) in [
        ("rtt=1ms,2ms repeat=50001", "100,000"),
        ("rtt=1ms,2ms repeat=1,2", "takes one value"),
        ("rtt=1ms,2ms compare=loss", "what varies: rtt"),
        ("link=unix directory=wal repeat=1", "only one run"),
        ("rtt=1ms,2ms metric=commit-p99", "needs clients"),
        ("rtt=1ms,2ms resume=on", "--output"),
        ("rtt=1ms,2ms link=unix", "cannot be obeyed"),
    ] {
        let failure = try_plan(settings).err().unwrap();
        assert!(
            failure.kind == FailureKind::Input && failure.message.contains(words),
            "{failure}"
        );
    }
}

#[test]
fn a_failed_run_is_recorded_and_is_all_that_a_resume_runs() {
    let plan = plan("link=unix max_wal_send=128KiB,1MiB repeat=3");
    let (mut runs, ended) = sweep(&plan, 2, |settings, _| {
        match (settings.seed(), &*settings.texts()["max_wal_send"]) {
            (1, "1MiB") => Err(Failure::failed("no room")),
            _ => Ok(result(settings, 1.0)),
        }
    });
    assert_eq!((runs.len(), ended), (6, Ok(())));
    assert_eq!(runs.iter().filter(|run| run.advice.is_some()).count(), 1);
    runs.push(result(&RunSpec::of_words("link=tun"), 2.0));
    let done = plan.adopt(&mut runs);
    assert_eq!(
        (runs.len(), plan.missing(&done)),
        (
            5,
            vec![Task {
                slice: 0,
                cell: 1,
                repeat: 0,
                seed: 1
            }]
        )
    );
}

#[test]
fn a_starved_run_is_redone_alone_and_only_once() {
    let plan = plan("link=unix max_wal_send=128KiB..1MiB repeat=1");
    let (runs, _) = sweep(&plan, 4, |settings, running| {
        std::thread::sleep(Duration::from_millis(10));
        Ok(RunResult {
            starved: true,
            ..result(settings, running as f64)
        })
    });
    assert_eq!(
        runs.iter()
            .map(|run| run.bytes_per_second)
            .collect::<Vec<_>>(),
        [Some(1.0); 4]
    );
}

#[test]
fn a_lab_that_was_interrupted_is_no_failed_run() {
    let plan = plan("link=unix max_wal_send=128KiB,1MiB repeat=3");
    let (runs, ended) = sweep(&plan, 1, |settings, _| match settings.seed() {
        1 => Ok(result(settings, 1.0)),
        _ => Err(Failure::interrupted()),
    });
    assert_eq!((runs.len(), ended), (2, Err(Failure::interrupted())));
}

/// A factor around 1 that is drawn anew for each cell and seed. It is the sum of several, and so nearly normal.
fn noise(settings: &RunSpec, spread: f64) -> f64 {
    let mut hasher = DefaultHasher::new();
    // A new setting must not change the draw.
    let texts = settings.texts();
    (["seed", "fsync", "max_wal_send", "clients"].map(|it| &texts[it])).hash(&mut hasher);
    let mut random = SplitMix64::seed_from_u64(hasher.finish());
    1.0 + spread * (0..3).map(|_| random.random_range(-1.0..1.0)).sum::<f64>()
}

#[test]
fn a_cell_that_is_compared_with_itself_seldom_wins_although_auto_stops_at_the_first_verdict() {
    const SWEEPS: u32 = 150;
    let has_winner = |seed: &u32| {
        let plan = plan(&format!(
            "link=unix fsync=0ms,1ms repeat=auto seed={seed}00"
        ));
        let (runs, _) = sweep(&plan, 1, |it, _| Ok(result(it, 1000.0 * noise(it, 0.04))));
        let study = Study::new(&runs, None).unwrap();
        let verdict = study.cells[1].estimate(study.metric).comparison.verdict;
        matches!(verdict, Verdict::Faster | Verdict::Slower)
    };
    let winners = (1..=SWEEPS).filter(has_winner).count();
    println!("{winners} winners in {SWEEPS} sweeps");
    assert!(winners as f64 <= RISK * f64::from(SWEEPS), "{winners}");
}

#[test]
fn the_time_left_follows_the_pace_of_the_runs_that_have_ended() {
    let (mut pace, second) = (super::pace::Pace::default(), Duration::from_secs(1));
    // Ten runs go two at a time, and two of them have taken three times as long as expected.
    pace.begin([second; 10].into_iter(), second * 5);
    (0..2).for_each(|_| pace.note(second, second * 3));
    assert_eq!(pace.time_left(), second * 12);
}

#[test]
fn auto_repeats_a_noisy_group_to_the_cap_and_a_steady_one_three_times() {
    let plan = plan("link=unix max_wal_send=128KiB,1MiB fsync=0ms,1ms repeat=auto");
    let (runs, _) = sweep(&plan, 2, |settings, _| {
        let is_noisy =
            settings.texts()["fsync"] == "1ms" && settings.texts()["max_wal_send"] == "1MiB";
        let spread = if is_noisy { 0.3 } else { 0.001 };
        Ok(result(settings, 1000.0 * noise(settings, spread)))
    });
    let with = |fsync: &str| {
        runs.iter()
            .filter(|run| run.settings.get("fsync").unwrap() == fsync)
            .count()
    };
    assert_eq!((with("0ms"), with("1ms")), (2 * 3, 2 * 20));
}

#[test]
fn auto_repeats_until_the_metric_is_decided() {
    for (metric, rounds) in [("throughput", 3), ("auto", 20)] {
        let plan = plan(&format!(
            "link=unix clients=1,2 repeat=auto metric={metric}"
        ));
        let (runs, _) = sweep(&plan, 2, |settings, _| {
            Ok(RunResult {
                commits: Some(Box::new(crate::results::Commits {
                    commits_per_second: 1000.0 * noise(settings, 0.3),
                    ..Default::default()
                })),
                ..result(settings, 1000.0)
            })
        });
        assert_eq!(runs.len(), 2 * rounds);
    }
}

#[test]
fn runs_are_admitted_by_what_they_cost() {
    let at_once = |settings: &str, memory_mib| {
        let run = RunSpec::of_words(&format!("link=tun {settings}"));
        let (cost, machine) = (
            Cost::of(&run, false),
            Capacity::machine(2, Size::mib(memory_mib)),
        );
        (1..)
            .find(|&running| !machine.admits(cost, &vec![cost; running]))
            .unwrap()
    };
    assert!((6..=12).contains(&at_once("rtt=80ms", 8192)));
    assert!((2..=4).contains(&at_once("rtt=1ms", 8192)));
    assert_eq!(at_once("rtt=80ms", 256), 2);
    assert_eq!(at_once("link=model", 8192), 2);
    for alone in [
        "bandwidth=unlimited",
        "postgres=/usr/bin",
        "fsync=real",
        "directory=wal",
    ] {
        assert_eq!(at_once(alone, 8192), 1, "{alone}");
    }
}

const SLICED: &str = "link=unix rows=100,1MiB send_path=copy,bypass,unbuffered compare=send_path \
                      warmup=200ms duration=1s repeat=3";

#[test]
fn compared_cells_take_turns_and_each_goes_first_as_often() {
    let plan = plan(&format!("{SLICED} slices=20"));
    let tasks = plan.missing(&Done::default());
    assert_eq!(tasks.len(), 6 * 3 * 20);
    let mut firsts = [0; 6];
    for turn in tasks.chunks(3) {
        let place = |task: &Task| {
            (
                task.repeat,
                task.slice,
                plan.cells[task.cell].setup.get("rows"),
            )
        };
        assert!(turn.iter().all(|task| place(task) == place(&turn[0])));
        firsts[turn[0].cell] += 1;
    }
    assert!(
        firsts.iter().all(|times| (10..=30).contains(times)),
        "{firsts:?}"
    );
    let slice = plan.spec(tasks[0]).texts();
    assert_eq!([&slice["duration"], &slice["warmup"]], ["50ms", "10ms"]);
}

#[test]
fn a_sliced_sweep_resumes_from_slices_and_from_whole_runs() {
    let runs_of = |plan: &Plan| sweep(plan, 1, |spec, _| Ok(result(spec, 1e6))).0;
    let (whole, sliced) = (plan(SLICED), plan(&format!("{SLICED} slices=4")));
    let left =
        |plan: &Plan, earlier: &[RunResult]| plan.missing(&plan.adopt(&mut earlier.to_vec())).len();
    let (whole_runs, slices) = (runs_of(&whole), runs_of(&sliced));
    assert_eq!((whole_runs.len(), slices.len()), (18, 72));
    assert_eq!(left(&sliced, &slices[..50]), 22);
    assert_eq!(left(&sliced, &whole_runs[..10]), 8 * 4);
    // A slice is not a whole run, nor a slice of another length.
    assert_eq!(left(&whole, &slices), 18);
    assert_eq!(left(&plan(&format!("{SLICED} slices=2")), &slices), 36);
}

#[test]
fn only_slices_that_ran_side_by_side_are_pairs() {
    // The machine's speed swings fourfold from turn to turn, and bypass is always a tenth faster.
    let runs_of = |settings: &str| {
        let started = AtomicUsize::new(0);
        let outcome = move |spec: &RunSpec, _| {
            let machine = 1.0 + (started.fetch_add(1, SeqCst) / 2 % 7) as f64 / 2.0;
            Ok(result(
                spec,
                machine
                    * if spec.texts()["send_path"] == "bypass" {
                        1.1
                    } else {
                        1.0
                    },
            ))
        };
        sweep(
            &plan(&format!(
                "link=unix rows=100 duration=1s send_path=copy,bypass {settings}"
            )),
            1,
            outcome,
        )
        .0
    };
    let outcome = |runs: &[RunResult]| {
        let study = Study::new(runs, None).unwrap();
        let estimate = study.cells[1].estimate(Metric::Throughput);
        (
            estimate.sample.unwrap().count,
            estimate.comparison.pairs,
            estimate.comparison.verdict,
        )
    };
    let (first, second) = (runs_of("slices=5"), runs_of("slices=5"));
    assert_eq!(outcome(&first), (3, Some(15), Verdict::Faster));
    assert_eq!(
        outcome(&[first.clone(), second.clone()].concat()),
        (6, Some(30), Verdict::Faster)
    );
    assert_eq!(
        outcome(&runs_of("slices=none")),
        (3, None, Verdict::Inconclusive)
    );

    let with = |runs: Vec<RunResult>, path: &'static str| {
        runs.into_iter()
            .filter(move |run| run.settings.get("send_path").unwrap() == path)
    };
    let apart: Vec<_> = with(first, "copy").chain(with(second, "bypass")).collect();
    assert_eq!(outcome(&apart), (3, None, Verdict::Inconclusive));
}

#[test]
fn slices_that_would_measure_something_else_are_refused() {
    for (settings, words) in [
        ("slices=1", "no noise"),
        ("link=unix slices=0", "1 or more"),
        ("link=unix slices=2 clients=4", "live load"),
        ("link=unix slices=2 volume=1GiB", "a duration"),
        ("link=unix slices=21 duration=1s", "shorter than 50ms"),
    ] {
        let refusal = try_plan(settings).err().unwrap();
        assert!(refusal.message.contains(words), "{refusal}");
    }
}
