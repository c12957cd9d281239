//! A printed scenario and a results file must run to the settings that made them.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::{Plan, Scenario, rerun};
use crate::results::{RunResult, SweepPlace};
use crate::spec::{Choices, Declaration, RunSpec, Scope, SettingsFile, Texts};

/// Most can be combined, and many imply, displace or override one another.
const FLAGS: &[(&str, &str)] = &[
    ("rtt", "80ms,0,20ms"),
    ("rtt", "80ms"),
    ("profile", "geo-satellite"),
    ("profile", "leo-satellite,transatlantic"),
    ("bandwidth", "100Mbit,1Gbit"),
    ("return_bandwidth", "1Gbit"),
    ("loss", "0,0.01%"),
    ("outage", "2s+1s/5s+1s"),
    ("max_wal_send", "128KiB..512KiB"),
    ("tcp_wmem", "4096 16384 1048576"),
    ("sndbuf", "at-least:32k"),
    ("nodelay", "on,off"),
    ("fsync", "2ms,0"),
    ("duration", "10s"),
    ("volume", "64MiB"),
    ("wal_dir", "src"),
    ("wal_rate", "80MiB/s@2s+0@8s,64MiB/10s"),
    ("clients", "4"),
    ("clients", "1,8"),
    ("synchronous_commit", "local"),
    ("synchronous_standby_names", "ANY 1 (*)"),
    ("seed", "7,8"),
    ("repeat", "2"),
    ("metric", "throughput"),
    ("standby", "a.rtt=10ms,30ms"),
    ("standby", "b c.bandwidth=50Mbit"),
    ("standby", "virginia.profile=cross-zone"),
];

const SCENARIOS: &[Option<&str>] = &[
    None,
    None,
    None,
    Some("three-sites"),
    Some("fidelity"),
    Some("tests/samples/scenario.toml"),
];

fn flags() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    subsequence(FLAGS, 0..6).prop_shuffle()
}

fn choices(scenario: Option<&str>, flags: &[(&str, &str)]) -> Option<Choices> {
    let (mut choices, mut standbys) = (Choices::default(), Vec::new());
    for &(name, text) in [("link", "model")].iter().chain(flags) {
        match name {
            "standby" => standbys.push(text.to_owned()),
            _ => choices.add(Declaration::find(name).unwrap(), text).unwrap(),
        }
    }
    choices
        .add_standby_flags(&standbys, &Scenario::standby_names(scenario).unwrap())
        .ok()?;
    Some(choices)
}

fn plan(scenario: Option<&str>, flags: &Choices) -> Option<Plan> {
    Plan::new(&Scenario::load(scenario, flags).ok()?).ok()
}

fn saved(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// As a sweep would write them, in its shuffled order.
fn results(plan: &Plan) -> Vec<RunResult> {
    let result = |task: super::Task| RunResult {
        sweep: Some(SweepPlace {
            repeat: task.repeat,
            ..plan.place.clone()
        }),
        ..RunResult::new(&plan.spec(task))
    };
    plan.missing(&Default::default())
        .into_iter()
        .map(result)
        .collect()
}

fn runs(plan: &Plan) -> Vec<Texts> {
    let mut runs: Vec<_> = results(plan)
        .into_iter()
        .map(|run| run.settings.to_texts())
        .collect();
    runs.sort();
    runs
}

proptest! {
    #![proptest_config(crate::testing::seeded(150))]

    #[test]
    fn a_printed_sweep_has_the_same_runs(scenario in select(SCENARIOS), flags in flags()) {
        let given =
            choices(scenario, &flags).and_then(|flags| Some((plan(scenario, &flags)?, flags)));
        prop_assume!(given.is_some());
        let (first, flags) = given.unwrap();
        let text = Scenario::print_sweep(scenario, &flags).unwrap();
        let again = plan(saved(&text).path().to_str(), &Choices::default()).expect(&text);
        prop_assert_eq!(runs(&again), runs(&first), "{}", text);
        prop_assert_eq!(
            (again.place.axes, again.options),
            (first.place.axes, first.options),
            "{}",
            text
        );
    }

    #[test]
    fn a_printed_run_has_the_same_settings(scenario in select(SCENARIOS), flags in flags()) {
        let first_value =
            |(name, text): (&'static str, &'static str)| (name, text.split(',').next().unwrap());
        let flags: Vec<_> = flags.into_iter().map(first_value).collect();
        let resolve =
            |choices: &Choices| Some(RunSpec::resolve(&choices.single().ok()?).ok()?.texts());
        let given = choices(scenario, &flags)
            .and_then(|flags| Some(Scenario::load_run(scenario, &flags).ok()?.0));
        prop_assume!(given.as_ref().and_then(resolve).is_some());
        let text = Scenario::print_run(given.as_ref().unwrap()).unwrap();
        let again = Scenario::load_run(saved(&text).path().to_str(), &Choices::default())
            .unwrap()
            .0;
        prop_assert_eq!(resolve(&again), resolve(&given.unwrap()), "{}", text);
    }

    #[test]
    fn a_results_file_has_the_same_runs(scenario in select(SCENARIOS), flags in flags()) {
        let first = choices(scenario, &flags).and_then(|flags| plan(scenario, &flags));
        prop_assume!(first.is_some());
        let first = first.unwrap();
        let text = rerun::scenario_of(&results(&first))
            .unwrap()
            .to_toml()
            .unwrap();
        let again = plan(saved(&text).path().to_str(), &Choices::default()).expect(&text);
        prop_assert_eq!(runs(&again), runs(&first), "{}", text);
        let baseline = |plan: &Plan| {
            let axis = plan
                .place
                .axes
                .iter()
                .find(|(name, _)| Some(name) == plan.place.compare.as_ref());
            axis.map(|(name, values)| (name.clone(), values[0].clone()))
        };
        prop_assert_eq!(baseline(&again), baseline(&first), "{}", text);
    }

    #[test]
    fn any_description_is_read_back(description in "[\\PC\n\t\u{a0}\u{7f}\"#=\\\\]{0,20}") {
        let file = SettingsFile { description: Some(description), ..SettingsFile::default() };
        let read = SettingsFile::parse(&file.to_toml().unwrap(), Scope::Sweep).unwrap();
        prop_assert_eq!(read.description, file.description);
    }
}

#[test]
fn other_builds_replace_a_results_files_own_and_are_compared() {
    let old = |rtt| {
        let spec = RunSpec::of_words(&format!("link=tun postgres=/gone,long/bin rtt={rtt}"));
        let sweep = Some(SweepPlace {
            compare: Some("rtt".to_owned()),
            ..SweepPlace::default()
        });
        RunResult {
            sweep,
            ..RunResult::new(&spec)
        }
        .to_json()
            + "\n"
    };
    let file = saved(&(old("20ms") + &old("80ms")));
    let mut flags = Choices::default();
    flags
        .add(Declaration::find("postgres").unwrap(), "master,patched")
        .unwrap();
    let text = Scenario::print_sweep(file.path().to_str(), &flags).unwrap();
    for line in [
        r#"postgres = ["master", "patched"]"#,
        r#"rtt = ["20ms", "80ms"]"#,
        r#"compare = "postgres""#,
    ] {
        assert!(text.contains(line) && !text.contains("gone"), "{text}");
    }
}
