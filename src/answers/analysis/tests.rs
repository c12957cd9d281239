use super::*;
use crate::results::{Answer, Limit, LoadVerdict, Percentiles, StandbyOutlook, SweepPlace};
use crate::spec::{RunSpec, Scope, Setting, Settings, SettingsFile};
use crate::values::failure::Failure;
use crate::values::stats::Verdict;

/// A run for each rate, with settings such as `rtt=1ms link=tun`.
fn runs(settings: &str, rates: &[f64]) -> Vec<RunResult> {
    let given = SettingsFile::parse(&settings.replace(' ', "\n"), Scope::Run)
        .unwrap()
        .choices
        .single()
        .unwrap();
    let mut resolved = Settings::resolve(
        &given
            .clone()
            .into_iter()
            .chain([("link".into(), "model".into())])
            .collect(),
        Scope::Run,
    )
    .unwrap();
    resolved
        .set(
            Setting::Link,
            given.get("link").map_or("tun", String::as_str),
        )
        .unwrap();
    let run = |(seed, &rate)| RunResult {
        bytes_per_second: Some(rate),
        ..RunResult::new(
            &RunSpec::from_texts(&resolved.texts())
                .unwrap()
                .with_seed(seed),
        )
    };
    (1..).zip(rates).map(run).collect()
}

fn ratios(study: &Study) -> Vec<Option<f64>> {
    study
        .cells
        .iter()
        .map(|cell| cell.estimate(study.metric).comparison.ratio)
        .collect()
}

fn verdicts(study: &Study) -> Vec<Verdict> {
    study
        .cells
        .iter()
        .map(|cell| cell.estimate(study.metric).comparison.verdict)
        .collect()
}

#[test]
fn each_cell_is_compared_with_the_baseline_of_its_own_group() {
    let all = [
        runs("rtt=160ms max_wal_send=16MiB", &[39.9, 40.0, 40.1]),
        runs("rtt=20ms max_wal_send=16MiB", &[79.9, 80.0, 80.1]),
        runs("rtt=160ms", &[19.9, 20.0, 20.1]),
        runs("rtt=20ms max_wal_send=1MiB", &[99.9, 100.0, 100.1]),
        runs("rtt=20ms", &[99.9, 100.0, 100.1]),
        runs("rtt=160ms max_wal_send=1MiB", &[30.0]),
    ]
    .concat();
    let study = Study::new(&all, None).unwrap();
    assert_eq!(study.axis_names(), ["rtt", "max_wal_send"]);
    assert_eq!(ratios(&study), [1.0, 1.0, 0.8, 1.0, 1.5, 2.0].map(Some));
    use Verdict::*;
    assert_eq!(
        verdicts(&study),
        [
            Baseline,
            NoDifference,
            Slower,
            Baseline,
            Inconclusive,
            Faster
        ]
    );
    assert_eq!(study.comparisons(Metric::Throughput), 4);

    let by_rtt = Study::new(&all, Some("rtt")).unwrap();
    assert_eq!(ratios(&by_rtt), [1.0, 0.2, 1.0, 0.3, 1.0, 0.5].map(Some));
    assert!(
        Study::new(&all, Some("loss"))
            .err()
            .unwrap()
            .message
            .contains("rtt, max_wal_send")
    );
}

#[test]
fn what_follows_from_another_setting_is_no_difference() {
    for (first, second, axis) in [
        ("bandwidth=100Mbit", "bandwidth=1Gbit", "bandwidth"),
        ("profile=cross-zone", "profile=leo-satellite", "profile"),
        (
            "bandwidth=100Mbit return_bandwidth=1Gbit",
            "bandwidth=1Gbit",
            "bandwidth",
        ),
        ("volume=none", "volume=1GiB", "volume"),
    ] {
        let all = [runs(first, &[1.0]), runs(second, &[3.0])].concat();
        let study = Study::new(&all, None).unwrap();
        assert_eq!(
            (study.axis_names(), ratios(&study)),
            (vec![axis], vec![Some(1.0), Some(3.0)]),
            "{second}"
        );
    }
}

#[test]
fn cells_that_differ_in_two_ways_are_not_compared() {
    let all = [
        runs("rtt=80ms", &[1.0]),
        runs("max_wal_send=1MiB return_bandwidth=1Mbit", &[3.0]),
    ]
    .concat();
    assert_eq!(Study::new(&all, None).unwrap().groups().count(), 2);
}

#[test]
fn the_baseline_is_the_first_value_given_even_when_it_is_missing_or_failed() {
    let axes = vec![(
        "max_wal_send".to_owned(),
        ["16MiB", "128KiB", "1MiB"].map(String::from).to_vec(),
    )];
    let mut all = [
        runs("max_wal_send=1MiB", &[1.0]),
        runs("rtt=80ms", &[2.0]),
        runs("max_wal_send=16MiB", &[4.0]),
    ]
    .concat();
    all.iter_mut().for_each(|run| {
        run.sweep = Some(SweepPlace {
            axes: axes.clone().into(),
            ..SweepPlace::default()
        })
    });
    assert_eq!(
        ratios(&Study::new(&all, None).unwrap()),
        [0.5, 0.25, 1.0].map(Some)
    );
    assert_eq!(ratios(&Study::new(&all[..2], None).unwrap()), [None, None]);
    all[2].error = Some(Failure::failed("no room"));
    let study = Study::new(&all, None).unwrap();
    assert_eq!(ratios(&study), [None, None, None]);
    assert_eq!(study.cells[2].warnings()[0].text, "a run failed: no room");
}

#[test]
fn the_model_keeps_its_own_cells_and_its_own_error() {
    let all = [
        runs("rtt=80ms", &[100.0]),
        runs("link=model", &[100.0, 100.0]),
        runs("link=model max_wal_send=1MiB", &[110.0, 110.0]),
        runs("link=model max_wal_send=2MiB", &[160.0]),
        runs("link=model loss=1%", &[10.0]),
    ]
    .concat();
    let study = Study::new(&all, None).unwrap();
    let margins: Vec<_> = study
        .cells
        .iter()
        .map(|cell| cell.estimate(study.metric).margin())
        .collect();
    assert_eq!(
        margins,
        [Some(0.15), Some(0.15), Some(0.15), Some(0.25), None]
    );
    assert_eq!(
        verdicts(&study)[..3],
        [Verdict::Baseline, Verdict::Inconclusive, Verdict::Faster]
    );
}

#[test]
fn a_cell_says_when_its_runs_come_from_different_hosts() {
    let mut all = runs("rtt=80ms", &[1.0, 2.0]);
    assert!(
        Study::new(&all, None).unwrap().cells[0]
            .warnings()
            .is_empty()
    );
    all[1].host.cores += 1;
    assert!(
        Study::new(&all, None).unwrap().cells[0].warnings()[0]
            .text
            .contains("different hosts")
    );
}

#[test]
fn a_run_from_before_a_setting_existed_joins_the_cell_with_its_default() {
    let mut all = runs("rtt=80ms", &[1.0, 3.0]);
    all[0].settings.remove("tls");
    let study = Study::new(&all, None).unwrap();
    assert_eq!(
        study
            .cells
            .iter()
            .map(|cell| cell.estimate(study.metric).mean())
            .collect::<Vec<_>>(),
        [Some(2.0)]
    );
}

#[test]
fn auto_follows_the_workload() {
    for (first, second, metric) in [
        ("rtt=1ms", "rtt=2ms", Metric::Throughput),
        ("wal_rate=1MiB/s", "wal_rate=unlimited", Metric::Throughput),
        ("wal_rate=1MiB/s", "wal_rate=2MiB/s", Metric::Lag),
        ("apply_rate=1MiB/s", "apply_rate=2MiB/s", Metric::Replay),
        ("clients=1", "clients=2", Metric::Commits),
        (
            "clients=1 commit_rate=5",
            "clients=2 commit_rate=5",
            Metric::CommitP99,
        ),
        (
            "clients=1 wal_rate=1MiB/s",
            "clients=2 wal_rate=1MiB/s",
            Metric::Lag,
        ),
    ] {
        let setups = [first, second].map(|settings| Setup::of(&runs(settings, &[1.0])[0]));
        assert_eq!(metric_for(&setups.each_ref()), metric, "{second}");
    }
}

#[test]
fn a_shorter_delay_wins_unless_the_model_is_near_its_capacity() {
    let modelled = |rtt: &str, p99: f64, headroom: f64| RunResult {
        commits: Some(Box::new(crate::results::Commits {
            commit_latency_ms: Some(Percentiles {
                p50: p99,
                p99,
                max: p99,
            }),
            ..Default::default()
        })),
        standby: Some(Box::new(StandbyOutlook {
            headroom: Some(headroom),
            ..StandbyOutlook::default()
        })),
        ..runs(
            &format!("link=model clients=1 commit_rate=5 rtt={rtt}"),
            &[1.0],
        )
        .remove(0)
    };
    let all = [
        modelled("1ms", 20.0, 3.0),
        modelled("2ms", 2.0, 3.0),
        modelled("3ms", 175.0, 3.0),
        modelled("4ms", 24.0, 3.0),
        modelled("5ms", 175.0, 1.05),
    ];
    use Verdict::*;
    let mut study = Study::new(&all, None).unwrap();
    assert_eq!(
        verdicts(&study),
        [Baseline, Faster, Slower, Inconclusive, Inconclusive]
    );
    assert!(
        study
            .choose_metric(Some(Metric::Lag))
            .unwrap_err()
            .message
            .contains("commit-p99")
    );
}

#[test]
fn a_cell_whose_runs_disagree_is_marginal_and_names_the_limit_of_the_worst() {
    use LoadVerdict::*;
    for (verdicts, expected) in [([Yes, Yes, No], Marginal), ([Marginal, Marginal, No], No)] {
        let mut all = runs("wal_rate=1MiB/s", &[1.0; 3]);
        for (run, verdict) in all.iter_mut().zip(verdicts) {
            run.answer = Some(Answer {
                verdict,
                ..Answer::default()
            });
            run.limit = if verdict == No {
                Limit::Loss
            } else {
                Limit::WalSupply
            };
        }
        let cell = &Study::new(&all, None).unwrap().cells[0];
        assert_eq!(
            (cell.answer().unwrap().verdict, cell.limit()),
            (expected, Some(Limit::Loss))
        );
    }
}
