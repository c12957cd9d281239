//! Sets up faults on real servers, has `walsim observe` name them, and follows its advice.
//!
//! Each fault is confirmed by the server's own log or views before it is watched. Several share one
//! primary, as they would in life.
//!
//! `WALSIM_INCIDENTS=100` also draws that many sites with faults, and three tenths as many healthy ones,
//! from `WALSIM_INCIDENT_SEED`, and prints the counts.

mod capture;
mod consumers;
mod healthy;
mod server;
mod site;
mod standbys;

use std::sync::Mutex;

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use self::site::Site;
use crate::support::*;

/// Follows the advice of the incident that it is given.
type Mend = Box<dyn FnOnce(&mut Site, &Value)>;

struct Fault {
    name: &'static str,
    kind: &'static str,
    cause: &'static str,
    /// The first version in which it can be set up.
    since: u32,
    /// What it changes for the whole site, so that no other fault there may.
    takes: Option<&'static str>,
    set_up: fn(&mut Site) -> Mend,
}

impl Fault {
    const fn new(
        name: &'static str,
        kind: &'static str,
        cause: &'static str,
        set_up: fn(&mut Site) -> Mend,
    ) -> Self {
        Self {
            name,
            kind,
            cause,
            since: 15,
            takes: None,
            set_up,
        }
    }

    const fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    const fn taking(self, what: &'static str) -> Self {
        Self {
            takes: Some(what),
            ..self
        }
    }

    fn can_join(&self, others: &[&Self]) -> bool {
        let clashes =
            |it: &&Self| it.name == self.name || it.takes.is_some() && it.takes == self.takes;
        !others.iter().any(clashes)
    }

    fn incident<'a>(&self, seen: &'a Value) -> Option<&'a Value> {
        ongoing(seen).find(|it| it["kind"] == self.kind && it["cause"] == self.cause)
    }

    fn is_listed(&self, seen: &Value) -> bool {
        let lists = |it: &Value| {
            let possible = it["possible_causes"].as_array().unwrap();
            (it["cause"] == self.cause || possible.contains(&self.cause.into()))
                && it["advice"].is_object()
        };
        ongoing(seen)
            .chain(seen["standbys"].as_array().unwrap())
            .any(lists)
    }
}

/// In the order in which they are set up: those that remove WAL or change the primary come first.
fn faults() -> impl Iterator<Item = &'static Fault> + Clone {
    [standbys::FAULTS, consumers::FAULTS, server::FAULTS]
        .into_iter()
        .flatten()
}

fn ongoing(seen: &Value) -> impl Iterator<Item = &Value> {
    let all = seen["incidents"].as_array().unwrap().iter();
    all.filter(|it| it["ended_at"].is_null())
}

fn summary(seen: &Value) -> String {
    let line = |it: &Value| {
        format!(
            "\n    {} {} {}: {}",
            it["kind"], it["cause"], it["subject"], it["evidence"]
        )
    };
    ongoing(seen).map(line).collect()
}

/// The jobs mostly wait.
fn in_parallel<T: Send>(jobs: Vec<T>, work: impl Fn(T) + Sync) {
    let waiting = Mutex::new(jobs.into_iter());
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

fn variable(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn each_fault_is_named_and_its_advice_ends_it() {
    let template = site::template(&newest_installation());
    let only = std::env::var("WALSIM_FAULTS").ok();
    let is_wanted = |it: &&Fault| {
        it.since <= template.installation.major()
            && only.as_ref().is_none_or(|only| only.contains(it.name))
    };
    let mut sites: Vec<Vec<&Fault>> = Vec::new();
    for fault in faults().filter(is_wanted) {
        match sites
            .iter_mut()
            .filter(|it| fault.can_join(it))
            .min_by_key(|it| it.len())
        {
            Some(others) => others.push(fault),
            None => sites.push(vec![fault]),
        }
    }
    in_parallel(sites, |faults| {
        let mut site = Site::new(&template, 1);
        let mends: Vec<_> = faults.iter().map(|it| (it.set_up)(&mut site)).collect();
        // On a busy machine a fault may take longer to show.
        let seen = site.watch_until(|seen| faults.iter().all(|it| it.incident(seen).is_some()));
        println!("{}", summary(&seen));
        for incident in ongoing(&seen) {
            let lines = incident["advice"]["lines"].to_string();
            for harmful in ["pg_terminate", "pg_drop", "SKIP", "rm "] {
                assert!(!lines.contains(harmful), "{lines}");
            }
        }
        for (fault, mend) in faults.iter().zip(mends).rev() {
            mend(&mut site, fault.incident(&seen).unwrap());
        }
        site.watch_until(|seen| ongoing(seen).next().is_none());
    });
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_healthy_site_has_no_incident_and_a_row_for_each_consumer() {
    let template = site::template(&newest_installation());
    let mut site = Site::new(&template, 1);
    let rows: usize = healthy::PARTS.iter().map(|(_, add)| add(&mut site)).sum();
    site.write_steadily();
    let seen = site.watch_until(|seen| ongoing(seen).next().is_none());
    assert_eq!(seen["standbys"].as_array().unwrap().len(), rows, "{seen}");
    let slots = seen["slots"].as_array().unwrap();
    assert!(
        slots.iter().all(|it| it["seconds_until_limit"].is_null()),
        "{seen}"
    );
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn a_watch_remembers_an_incident_that_has_ended() {
    let template = site::template(&newest_installation());
    let mut site = Site::new(&template, 1);
    let mend = standbys::query_in_the_way(&mut site);
    let page = site.primary.home.path().join("watch.html");
    let flags = format!("--duration 10min --html {}", page.display());
    let mut watch = Background::start(site.observer(true, &flags));
    watch.wait_for_log("found: standby-lagging");
    mend(&mut site, &Value::Null);
    watch.wait_for_log("ended: standby-lagging");
    watch.signal(nix::sys::signal::Signal::SIGINT);
    watch.wait();
    let log = watch.log();
    let seen: Value =
        serde_json::from_str(log.lines().find(|it| it.starts_with('{')).unwrap()).unwrap();
    let mut incidents = seen["incidents"].as_array().unwrap().iter();
    let conflict = incidents
        .find(|it| it["cause"] == "replay-conflict")
        .expect(&log);
    assert!(
        conflict["began_at"].as_str() < conflict["ended_at"].as_str(),
        "{conflict}"
    );
    assert!(
        std::fs::read_to_string(page)
            .unwrap()
            .contains("replay-conflict")
    );
}

/// Of the sites with faults, and of the healthy ones.
#[derive(Debug, Default)]
struct Counts {
    sites: u32,
    called_healthy: u32,
    with_all_causes_named: u32,
    with_another_cause_named: u32,
    with_all_causes_listed_by_the_primary: u32,
    called_healthy_by_the_primary: u32,
    healthy_sites: u32,
    called_an_incident: u32,
    /// It cannot tell a delayed standby from one that is stuck.
    called_an_incident_by_the_primary: u32,
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn drawn_sites_are_judged_rightly() {
    // CI draws one of each, so that the measurement keeps working.
    let count = variable("WALSIM_INCIDENTS").unwrap_or(1);
    let mut random =
        Xoshiro256PlusPlus::seed_from_u64(variable("WALSIM_INCIDENT_SEED").unwrap_or(1));
    let installations = postgres_installations()
        .into_iter()
        .filter(|it| it.major() >= 15);
    let templates: Vec<_> = installations.map(|it| site::template(&it)).collect();
    let mut draw = |number: u64| {
        let template = templates.choose(&mut random).unwrap();
        let mut drawn = Vec::new();
        while number < count && drawn.len() < if number % 3 == 2 { 2 } else { 1 } {
            let suits =
                |it: &&Fault| it.since <= template.installation.major() && it.can_join(&drawn);
            drawn.push(faults().filter(suits).choose(&mut random).unwrap());
        }
        drawn.sort_by_key(|drawn| faults().position(|it| it.name == drawn.name));
        (template, drawn, random.random())
    };
    let draws = (0..count + (count * 3).div_ceil(10))
        .map(&mut draw)
        .collect();
    let counts = Mutex::new(Counts::default());
    in_parallel(draws, |(template, faults, seed)| {
        let mut site = Site::new(template, seed);
        let _unmended: Vec<_> = faults.iter().map(|it| (it.set_up)(&mut site)).collect();
        let mut names: Vec<_> = faults.iter().map(|it| it.name).collect();
        if faults.is_empty() {
            let amount = site.random.random_range(1..=3);
            for (name, add) in healthy::PARTS.iter().sample(&mut site.random, amount) {
                add(&mut site);
                names.push(name);
            }
        }
        if !faults.is_empty() || site.random.random_bool(0.7) {
            site.write_steadily();
        }
        let [all, alone] = site.watch_both_ways();
        let is_quiet = |seen: &Value| ongoing(seen).next().is_none();
        let is_named = faults.iter().all(|it| it.incident(&all).is_some());
        let is_listed = faults.iter().all(|it| it.is_listed(&alone));
        let version = &template.installation.version;
        println!(
            "{names:?} on {version}: named {is_named}, listed {is_listed}{}\n  alone:{}",
            summary(&all),
            summary(&alone)
        );
        let mut counts = counts.lock().unwrap();
        if faults.is_empty() {
            counts.healthy_sites += 1;
            counts.called_an_incident += u32::from(!is_quiet(&all));
            counts.called_an_incident_by_the_primary += u32::from(!is_quiet(&alone));
            return;
        }
        // These follow from a fault, and the report gives them beside it.
        let is_expected = |it: &Value| {
            let follows = ["unknown", "slot-unused", "upstream-behind"]
                .iter()
                .any(|word| it["cause"] == *word);
            follows || faults.iter().any(|fault| it["cause"] == fault.cause)
        };
        counts.sites += 1;
        counts.called_healthy += u32::from(is_quiet(&all));
        counts.with_all_causes_named += u32::from(is_named);
        counts.with_another_cause_named += u32::from(!ongoing(&all).all(is_expected));
        counts.with_all_causes_listed_by_the_primary += u32::from(is_listed);
        counts.called_healthy_by_the_primary += u32::from(is_quiet(&alone));
    });
    let counts = counts.into_inner().unwrap();
    println!("{counts:#?}");
    assert_eq!((counts.called_healthy, counts.called_an_incident), (0, 0));
    assert!(counts.with_all_causes_named * 100 >= counts.sites * 95);
}
