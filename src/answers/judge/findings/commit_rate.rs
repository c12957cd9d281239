//! Whether the clients make the commits that were asked for.

use std::fmt;
use std::time::Duration;

use super::Finding;
use super::random_schedule::RandomSchedule;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::observed::Observed;
use crate::answers::judge::{quorum, waits};
use crate::replication::primary::Outline;
use crate::results::LoadVerdict;
use crate::spec::Setting;

/// A commit rate counts as reached above the first share of it, and as missed below the second.
const REACHED: f64 = 0.99;
const MISSED: f64 = 0.96;
/// The simulated primary never waits for a core. A real one that keeps this many busy sometimes does.
const BUSY_CORES: f64 = 0.5;
/// That matters where the CPU has this share of a commit's time, or where it takes a large machine.
const FELT: f64 = 0.1;
const MANY_CORES: f64 = 8.0;
/// Where pgbench's scripts took less than this, real servers made up to 28% fewer commits, however idle they were.
const SHORT_COMMIT: Duration = Duration::from_millis(12);
/// Clients that are busy less of the time make up for a commit that a real primary takes longer over.
const BUSY_CLIENTS: f64 = 0.5;

pub struct CommitRate {
    made: f64,
    asked: Option<u32>,
    clients: u32,
    verdict: LoadVerdict,
    /// The cores that a real primary would keep busy, where they decide.
    cores: Option<f64>,
    clients_needed: Option<u32>,
    /// It is missed only while a slower standby stands in, and `made` is of that time.
    is_in_the_outage: bool,
}

impl CommitRate {
    pub fn of(run: &Observed, load: &LoadBalance) -> Option<Self> {
        let (made, commits) = (run.measurement.commits_per_second?, load.load.commits);
        let verdict = match commits.per_second {
            Some(asked) => against_the_schedule(run, made, f64::from(asked), commits.clients),
            None => LoadVerdict::Yes,
        };
        let stand_in = quorum::slow_stand_in(run).filter(|_| verdict != LoadVerdict::No);
        let (made, verdict) = stand_in.map_or((made, verdict), |each| {
            (
                f64::from(commits.clients) / each.as_secs_f64(),
                LoadVerdict::No,
            )
        });
        let cores = deciding_cores(run, load, made).filter(|_| verdict == LoadVerdict::Yes);
        Some(Self {
            made,
            asked: commits.per_second,
            clients: commits.clients,
            verdict: cores.map_or(verdict, |_| LoadVerdict::Marginal),
            cores,
            clients_needed: waits::clients_needed(run, load),
            is_in_the_outage: stand_in.is_some(),
        })
    }

    /// Each commit is later than the one before, for ever.
    pub fn piles_up(&self) -> bool {
        self.verdict == LoadVerdict::No && !self.is_in_the_outage
    }
}

fn against_the_schedule(run: &Observed, made: f64, asked: f64, clients: u32) -> LoadVerdict {
    let (is_reached, is_missed) = match RandomSchedule::of(run) {
        Some(RandomSchedule { spread, was_kept }) => {
            let share = made / asked;
            let is_missed = share + spread < if was_kept { MISSED } else { REACHED };
            let count_shows_it = share >= REACHED && share - spread >= MISSED;
            (!is_missed && (was_kept || count_shows_it), is_missed)
        }
        None => {
            // The commits that are under way when the window closes may be missing from its count.
            let length = run.length().max(Duration::from_millis(1));
            let uncounted = f64::from(clients + 1) / length.as_secs_f64();
            let latency = run.measurement.commit_latency_ms.as_ref();
            let was_on_time = latency.is_some_and(|it| it.p50 / 1e3 * asked < f64::from(clients));
            let share = (made + if was_on_time { uncounted } else { 0.0 }) / asked;
            (share >= REACHED, share < MISSED)
        }
    };
    if is_reached {
        LoadVerdict::Yes
    } else if is_missed && (run.covers_the_period() || !waits::commits_queue(run)) {
        LoadVerdict::No
    } else {
        LoadVerdict::Marginal
    }
}

/// Only where the clients or the rows have no time to spare does a slower core cost commits.
fn deciding_cores(run: &Observed, load: &LoadBalance, made: f64) -> Option<f64> {
    let waiting = run.measurement.clients_waiting_for_rows.unwrap_or(0.0);
    let under_way = made * waits::commit_time(run)?.as_secs_f64();
    let is_tight =
        waiting >= 1.0 || under_way > BUSY_CLIENTS * f64::from(load.load.commits.clients);
    let each = load.load.cpu_time(waiting);
    let cores = made * each.as_secs_f64();
    let felt = waits::least_commit_time(run).mul_f64(FELT);
    let is_felt = cores >= MANY_CORES || each >= felt;
    let is_short =
        Outline::of(&load.load.script).is_some() && waits::least_commit_time(run) < SHORT_COMMIT;
    let decides = is_tight && (is_felt && cores >= BUSY_CORES || is_short);
    (run.spec.postgres_nodes().is_none() && decides).then_some(cores)
}

impl Finding for CommitRate {
    fn verdict(&self) -> LoadVerdict {
        self.verdict
    }

    fn short(&self) -> Option<Figure> {
        if self.is_in_the_outage {
            return Some(Figure::CommitP99);
        }
        (self.asked.is_none() || self.verdict != LoadVerdict::Yes).then_some(Figure::Commits)
    }

    fn can_be_mended(&self) -> bool {
        self.verdict != LoadVerdict::Yes && self.cores.is_none()
    }

    fn target(&self) -> Option<(Setting, String)> {
        self.asked?;
        Some((Setting::CommitRate, format!("{:.0} a second", self.made)))
    }
}

impl fmt::Display for CommitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let made = format!("{:.*}", usize::from(self.made < 10.0), self.made);
        let clients = match self.clients {
            1 => "1 client".to_owned(),
            count => format!("{count} clients"),
        };
        if let Some(cores) = self.cores {
            let why = match cores {
                BUSY_CORES.. => format!("That keeps about {cores:.1} cores busy"),
                _ => "The statements' own time counts at that pace".to_owned(),
            };
            return write!(
                f,
                "The commit rate is at most {made} a second, with {clients}. {why}, so the \
                 primary's CPU decides; --postgres measures it."
            );
        }
        match (self.asked, self.verdict) {
            (None, _) => write!(f, "The commit rate is {made} a second, with {clients}."),
            (Some(asked), LoadVerdict::Yes) => {
                write!(f, "The commit rate of {asked} a second is reached.")
            }
            (Some(asked), LoadVerdict::Marginal) => write!(
                f,
                "The run made {made} of {asked} commits a second, which is too near to tell. A \
                 longer duration may."
            ),
            (Some(asked), LoadVerdict::No) => {
                let only = if self.is_in_the_outage {
                    "During the outage only"
                } else {
                    "Only"
                };
                write!(
                    f,
                    "{only} {made} of {asked} commits a second are made, with {clients}."
                )?;
                let mut needed = self.clients_needed.iter();
                needed.try_for_each(|count| {
                    write!(f, " {count} clients would do, with some to spare.")
                })
            }
        }
    }
}
