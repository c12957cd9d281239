//! Plants each cause of lag in real servers across `walsim link`, and has `walsim observe` name it.
//!
//! Each plant is watched twice at once. One observer runs on the primary's host and also asks the standby. The other
//! sees only the primary's views, so it may answer `unknown`, but must then leave the right cause open.
//!
//! An answer counts only if the primary's views showed the plant's symptom. Otherwise the plant is drawn again.
//!
//! `WALSIM_PLANTS` sets how many are planted, `WALSIM_PLANT_SEED` the seed, `WALSIM_PLANT_JOBS` how many grow at once,
//! and `WALSIM_PLANT_CAUSES` the causes to keep to, with commas between them.

mod causes;
mod pair;
mod symptom;

use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use self::causes::{Draw, PLANTS, Plant};
use self::pair::Pair;
use crate::support::*;

/// The time that a cause has to take effect before it is watched.
const SETTLING: Duration = Duration::from_secs(3);
/// A plant that does not take in so many draws fails the test.
const DRAWS: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Grade {
    Named,
    /// The answer is `unknown`, and does not rule the right one out.
    LeftOpen,
    Wrong,
}

fn grade(standbys: &Value, cause: &str) -> Grade {
    let [standby] = &standbys.as_array().unwrap()[..] else {
        // Without `--standby`, one that never connects leaves no row.
        let is_unseen = cause == "not-streaming" && standbys[0].is_null();
        return if is_unseen {
            Grade::LeftOpen
        } else {
            Grade::Wrong
        };
    };
    let possible = standby["possible_causes"].as_array().unwrap();
    if standby["cause"] == cause {
        Grade::Named
    } else if standby["verdict"] == "unknown" || possible.contains(&cause.into()) {
        Grade::LeftOpen
    } else {
        Grade::Wrong
    }
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let parsed = std::env::var(name).ok()?.parse();
    Some(parsed.unwrap_or_else(|_| panic!("{name} is not valid")))
}

/// The standbys as each observer saw them, with a role that has only `pg_monitor`.
fn watch(pair: &Pair, flags: &str) -> [Value; 2] {
    let primary = &pair.primary;
    let observe = format!(
        "observe 'host={} port={} user=monitor dbname=postgres' --format json {flags}",
        primary.cluster.home.path().display(),
        primary.cluster.port
    );
    let (output, log) = (primary.file("seen.json"), primary.file("observe.log"));
    primary.run(&format!(
        "{WALSIM} {observe} --standby '{}' >{} 2>{log}; echo status $? >>{log}",
        pair.standby_conninfo,
        output.display(),
        log = log.display()
    ));
    let from_afar = finish(walsim(&observe)).stdout;
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    wait_until("the observer ends", || {
        read(&log).contains("\nstatus ") || read(&log).starts_with("status ")
    });
    assert!(
        ["status 0\n", "status 4\n"]
            .iter()
            .any(|it| read(&log).ends_with(it)),
        "{}",
        read(&log)
    );
    [read(&output), from_afar]
        .map(|text| serde_json::from_str::<Value>(&text).unwrap()["standbys"].take())
}

fn grade_plant(plant: &Plant, templates: &[Cluster], seed: u64) -> [Grade; 2] {
    (0..DRAWS)
        .find_map(|draw| try_plant(plant, templates, seed.wrapping_add(draw)))
        .unwrap_or_else(|| panic!("{} never showed as {:?}", plant.name, plant.symptom))
}

/// None if the plant did not take.
fn try_plant(plant: &Plant, templates: &[Cluster], seed: u64) -> Option<[Grade; 2]> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let suits = |it: &&Cluster| it.installation.major() >= plant.since;
    let suitable: Vec<_> = templates.iter().filter(suits).collect();
    let template = suitable
        .choose(&mut random)
        .expect("version 15 or later is installed");
    let mut draw = Draw {
        template,
        random,
        choices: vec![format!("version {}", template.installation.version)],
    };
    let pair = (plant.grow)(&mut draw);
    std::thread::sleep(SETTLING);
    let (seconds, looks) = (
        draw.number("seconds", 7..=10),
        draw.number("looks/s", 1..=3),
    );
    let flags = format!("--duration {seconds}s --interval {}ms", 1000 / looks);
    let (seen, symptoms) = std::thread::scope(|scope| {
        let watching = scope.spawn(|| watch(&pair, &flags));
        let mut symptoms = vec![plant.symptom.shows(&pair)];
        while !watching.is_finished() {
            symptoms.push(plant.symptom.shows(&pair));
        }
        (watching.join().unwrap(), symptoms)
    });
    if !plant.symptom.has_taken(&symptoms) {
        let choices = draw.choices.join(", ");
        println!("{} did not take: {choices}; {symptoms:?}", plant.name);
        return None;
    }
    let grades = [0, 1].map(|index| grade(&seen[index], plant.cause));
    let mut report = format!("{grades:?} {}: {}", plant.name, draw.choices.join(", "));
    for standby in seen.iter().flat_map(|it| it.as_array().unwrap()) {
        let (verdict, cause) = (&standby["verdict"], &standby["cause"]);
        report += &format!("\n    {verdict} {cause} {}", standby["evidence"]);
    }
    println!("{report}");
    Some(grades)
}

#[test]
#[ignore = "needs PostgreSQL, TUN and util-linux; it measures in real time"]
fn observe_names_the_planted_causes() {
    let installations = postgres_installations();
    let supported = installations.iter().filter(|it| it.major() >= 10);
    let templates: Vec<_> = supported.map(pair::template).collect();
    let causes: Option<String> = variable("WALSIM_PLANT_CAUSES");
    let is_wanted = |plant: &&Plant| {
        causes
            .as_ref()
            .is_none_or(|it| it.split(',').any(|it| it == plant.cause))
    };
    let kinds: Vec<_> = PLANTS.iter().filter(is_wanted).collect();
    let count = variable("WALSIM_PLANTS").unwrap_or(kinds.len());
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(variable("WALSIM_PLANT_SEED").unwrap_or(1));
    let plants = kinds.iter().cycle().take(count);
    let waiting = Mutex::new(plants.map(|plant| (plant, seeds.random())));
    let graded = Mutex::new(Vec::new());
    // Most plants only wait.
    let jobs = (4 * std::thread::available_parallelism().unwrap().get() + 1).min(9);
    std::thread::scope(|scope| {
        for _ in 0..variable("WALSIM_PLANT_JOBS").unwrap_or(jobs) {
            scope.spawn(|| {
                let next = || waiting.lock().unwrap().next();
                while let Some((plant, seed)) = next() {
                    let grades = grade_plant(plant, &templates, seed);
                    graded.lock().unwrap().push(grades);
                }
            });
        }
    });

    let graded = graded.into_inner().unwrap();
    let tally = |observer: usize| {
        let with = |grade| graded.iter().filter(|it| it[observer] == grade).count();
        [Grade::Named, Grade::LeftOpen, Grade::Wrong].map(with)
    };
    let (near, afar) = (tally(0), tally(1));
    println!(
        "named, left open and wrong: {near:?} with all the evidence, {afar:?} with the primary's \
         views"
    );
    assert_eq!((near[2], afar[2]), (0, 0), "some answers are wrong");
    assert!(near[1] <= count.div_ceil(20), "too many are left open");
}
