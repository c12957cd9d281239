//! The answer to each question that a live load asks.

use std::time::Duration;

use super::evidence::{Evidence, Observed};
use super::load::{Behind, LoadBalance, PeakLag};
use super::outcome::Figure;
use super::quorum::Stall;
use super::schedule::RandomSchedule;
use super::{real_servers, waits};
use crate::results::LoadVerdict::{Marginal, No, Yes};
use crate::results::{Answer, Limit, LoadVerdict};
use crate::spec::{LagTarget, Setting};
use crate::values::units::{Rate, Spelling};
use crate::values::words;

/// A lag that peaks above this is worth explaining, even where no target was set.
const NOTABLE_LAG: Duration = Duration::from_secs(1);
/// A commit rate counts as reached above the first share of it, and as missed below the second.
const REACHED: f64 = 0.99;
const MISSED: f64 = 0.96;
/// How much the 99th percentile varies from one run to the next, without loss and with it.
const LATENCY_SPREAD: f64 = 1.03;
const LATENCY_SPREAD_UNDER_LOSS: f64 = 1.5;

pub struct Finding {
    pub verdict: LoadVerdict,
    sentence: String,
    /// The figure that is short, or that would be better if the limit were relieved.
    short: Option<Figure>,
    target: Option<Setting>,
}

pub struct Findings {
    pub keeps_up: Finding,
    pub commit_rate: Option<Finding>,
    peak: Option<Finding>,
    latency: Option<Finding>,
    stall: Option<Finding>,
}

impl Finding {
    fn new(verdict: LoadVerdict, figure: Figure, sentence: String) -> Self {
        Self {
            verdict,
            sentence,
            short: (verdict != Yes).then_some(figure),
            target: None,
        }
    }
}

impl Findings {
    pub fn of(evidence: &Evidence, load: &LoadBalance) -> Self {
        let targets = evidence
            .main
            .spec
            .wal()
            .map(|wal| wal.targets)
            .unwrap_or_default();
        let commit_rate = commit_rate(evidence, load).filter(|_| evidence.is_awaited);
        let keeps_up = keeps_up(evidence, load);
        let doubt = real_servers::doubt_of_keeping_up(&evidence.main, load, keeps_up.verdict);
        let figure = if keeps_up.verdict == Yes {
            Figure::Lag
        } else {
            Figure::Throughput
        };
        let keeps_up = doubt.map_or(keeps_up, |sentence| {
            Finding::new(Marginal, figure, sentence)
        });
        let commits_pile_up = commit_rate
            .as_ref()
            .is_some_and(|finding| finding.verdict == No)
            || (keeps_up.verdict == No && waits::commits_wait_for_the_backlog(load));
        let latency = targets
            .max_commit_latency
            .filter(|_| evidence.is_awaited)
            .map(|most| Finding {
                target: Some(Setting::MaxCommitLatency),
                ..commit_latency(evidence, load, most, commits_pile_up)
            });
        let peak = match targets.max_lag {
            Some(most) => Some(Finding {
                target: Some(Setting::MaxLag),
                ..lag_target(load, most, keeps_up.verdict)
            }),
            None => notable_peak(&evidence.main, load).filter(|_| keeps_up.verdict != No),
        };
        let stall = Stall::of(evidence.longest()).filter(|_| evidence.is_awaited);
        let is_within_target = latency.as_ref().is_some_and(|it| it.verdict == Yes);
        let hidden_from = targets.max_commit_latency.filter(|_| is_within_target);
        let mut findings = Self {
            stall: stall.map(|stall| stalled(&stall, evidence.longest(), hidden_from)),
            keeps_up,
            commit_rate,
            peak,
            latency,
        };
        if is_machine_bound(evidence) {
            findings.doubt_the_machine();
        }
        findings
    }

    /// In the order of cause and effect: a standby that falls behind also misses its targets.
    fn all(&self) -> impl Iterator<Item = &Finding> {
        let further = [&self.stall, &self.commit_rate, &self.latency, &self.peak];
        [&self.keeps_up]
            .into_iter()
            .chain(further.into_iter().flatten())
    }

    pub fn verdict(&self) -> LoadVerdict {
        self.all()
            .map(|finding| finding.verdict)
            .max()
            .unwrap_or(Yes)
    }

    pub fn short(&self) -> Option<Figure> {
        let worst = self
            .all()
            .filter(|finding| finding.verdict == self.verdict());
        worst.into_iter().find_map(|finding| finding.short)
    }

    /// The reason leaves out good news that would stand against the verdict.
    pub fn answer(&self, load: &LoadBalance) -> Answer {
        let verdict = self.verdict();
        let telling = self
            .all()
            .filter(|it| it.verdict == verdict || (it.target.is_some() && it.verdict != Yes));
        // A stall is bad news whatever the verdict.
        let telling = telling.chain(self.stall.iter().filter(|it| it.verdict != verdict));
        let missed = self
            .all()
            .filter(|finding| finding.verdict == No)
            .filter_map(|finding| finding.target);
        let peak = load
            .peak
            .filter(|_| self.keeps_up.verdict != No)
            .map(|peak| peak.likely);
        Answer {
            verdict,
            reason: telling
                .map(|finding| &*finding.sentence)
                .collect::<Vec<_>>()
                .join(" "),
            missed_targets: missed.map(|setting| setting.name().to_owned()).collect(),
            peak_lag_ms: peak.map(|peak| peak.time.as_secs_f64() * 1e3),
            peak_lag_bytes: peak.map(|peak| peak.size.bytes()),
        }
    }

    /// What fails in a lab that was short of CPU may well work on real hosts.
    fn doubt_the_machine(&mut self) {
        let Some(short) = self.short().filter(|_| self.verdict() != Yes) else {
            return;
        };
        let sentence = "The load was not carried here, but this machine was too busy to tell whether it would be \
                        on real hosts. Run it again on an idle machine, or with --link model.";
        *self = Self {
            keeps_up: Finding::new(Marginal, short, sentence.to_owned()),
            commit_rate: None,
            peak: None,
            latency: None,
            stall: None,
        };
    }
}

/// With no delay there is no link to ask about, and the machine is what the user measures.
fn is_machine_bound(evidence: &Evidence) -> bool {
    let main = &evidence.main;
    let is_bound = || {
        matches!(
            evidence.narrowest().stream_limit().limit,
            Limit::Cpu | Limit::Emulator
        )
    };
    !main.link().rtt.is_zero() && main.fell_behind() && is_bound()
}

fn keeps_up(evidence: &Evidence, load: &LoadBalance) -> Finding {
    let (run, demand) = (evidence.longest(), load.demand);
    let source = load
        .modelled_for
        .map(|length| format!(", by a run of {} on the model", words::time(length)));
    let source = source.unwrap_or_default();
    let falls_behind = |capacity: Rate| {
        let hour = Duration::from_secs(3600);
        let sentence = format!(
            "The standby does not keep up with {demand}. It takes {capacity}{source}, so its lag grows by {} an hour.",
            demand.size_in(hour) - capacity.size_in(hour)
        );
        Finding::new(No, Figure::Throughput, sentence)
    };
    let marginal = |sentence| Finding::new(Marginal, Figure::Capacity, sentence);
    if let Some(capacity) = load.capacity().filter(|_| load.outruns_replay()) {
        return falls_behind(capacity);
    }
    // A run that missed a part of the load, or ended within an outage, shows neither.
    let fell_behind = run.saw_everything().then(|| run.fell_behind());
    let Some((capacity, share)) = load.capacity().zip(load.share()) else {
        return match fell_behind {
            Some(true) => falls_behind(run.throughput()),
            Some(false) => Finding::new(
                Yes,
                Figure::Throughput,
                format!("The standby keeps up with {demand}."),
            ),
            None => marginal(format!(
                "The run saw only a part of the load of {demand}, and the standby's capacity is not known. Give a longer duration."
            )),
        };
    };
    // Without loss, minutes of a growing lag settle what the capacity leaves open.
    let is_proven = fell_behind == Some(true)
        && share > 1.0
        && run.length() > evidence.main.length()
        && !run.is_lossy();
    if is_proven || (load.is_overloaded() && fell_behind != Some(false)) {
        falls_behind(capacity)
    } else if load.is_overloaded() {
        marginal(format!(
            "The standby takes all {demand} as long as it is level with the primary. Once it is behind it takes only \
             {capacity}{source}, so it may never catch up after an outage."
        ))
    } else if share > 1.0 - load.error {
        marginal(format!(
            "The load of {demand} is too near the {capacity} that the standby takes{source}. That figure is good to \
             about {}, so the lag may or may not grow.",
            words::percent(load.error)
        ))
    } else if fell_behind == Some(true) && run.is_steady() {
        marginal(format!(
            "The lag grew under {demand}, although the standby takes {capacity} with a backlog{source}. Give a longer duration."
        ))
    } else {
        let headroom = capacity.bytes_per_second() / demand.bytes_per_second();
        let least = if load.capacity_is_the_least() {
            "at least "
        } else {
            ""
        };
        let spare = format!(", and could take {least}{capacity} ({headroom:.1}x){source}");
        let spare = if headroom.is_finite() && headroom > 1.05 {
            &spare
        } else {
            ""
        };
        Finding::new(
            Yes,
            Figure::Throughput,
            format!("The standby keeps up with {demand}{spare}."),
        )
    }
}

/// Marks a figure that is not the first run's, and so may differ from the one printed beside it.
fn in_the_long_run(evidence: &Evidence) -> String {
    let length = evidence.longest().length();
    if length > evidence.main.length() {
        format!(", in a run of {} on the model", words::time(length))
    } else {
        String::new()
    }
}

fn commit_rate(evidence: &Evidence, load: &LoadBalance) -> Option<Finding> {
    let (run, commits) = (evidence.longest(), load.load.commits);
    let made = run.measurement.commits_per_second?;
    let clients = format!(
        "{} client{}",
        commits.clients,
        if commits.clients == 1 { "" } else { "s" }
    );
    let Some(asked) = commits.per_second.map(f64::from) else {
        let sentence = format!("The commit rate is {made:.0} a second, with {clients}.");
        return Some(Finding {
            short: Some(Figure::Commits),
            ..Finding::new(Yes, Figure::Commits, sentence)
        });
    };
    // The commits that are under way when the window closes may be missing from its count.
    let uncounted = f64::from(commits.clients + 1) / run.length().as_secs_f64().max(1e-3);
    let was_on_time = run
        .measurement
        .commit_latency_ms
        .as_ref()
        .is_some_and(|it| it.p50 / 1e3 * asked < f64::from(commits.clients));
    let (is_reached, is_missed) = match RandomSchedule::of(run) {
        Some(RandomSchedule { spread, was_kept }) => {
            let share = made / asked;
            let is_missed = share + spread < if was_kept { MISSED } else { REACHED };
            let count_shows_it = share >= REACHED && share - spread >= MISSED;
            (!is_missed && (was_kept || count_shows_it), is_missed)
        }
        None => {
            let share = (made + if was_on_time { uncounted } else { 0.0 }) / asked;
            (share >= REACHED, share < MISSED)
        }
    };
    let longer = in_the_long_run(evidence);
    let enough = waits::clients_needed(run, load)
        .filter(|_| Stall::of(run).is_none())
        .map(|count| format!(" It would take about {count} clients."));
    let (verdict, sentence) = if is_reached {
        (Yes, format!("All {asked} commits a second are made."))
    } else if is_missed && (run.saw_everything() || !waits::commits_queue(run)) {
        (
            No,
            format!(
                "Only {made:.0} of {asked} commits a second are made, with {clients}{longer}.{}",
                enough.unwrap_or_default()
            ),
        )
    } else {
        (
            Marginal,
            format!(
                "The run made {made:.0} of {asked} commits a second, and was too short to tell whether the rest follow."
            ),
        )
    };
    Some(Finding::new(verdict, Figure::Commits, sentence))
}

fn commit_latency(
    evidence: &Evidence,
    load: &LoadBalance,
    most: Duration,
    piles_up: bool,
) -> Finding {
    let finding = |verdict, sentence| Finding::new(verdict, Figure::CommitP99, sentence);
    let target = format!("max_commit_latency of {}", most.spell());
    if piles_up {
        return finding(
            No,
            format!("Commits wait ever longer, so they miss the {target}."),
        );
    }
    let (main, run) = (&evidence.main, evidence.longest());
    let Some((first, p99)) = waits::p99(main).zip(waits::p99(run)) else {
        return finding(
            Marginal,
            format!("No commit was timed, so the {target} was not tested."),
        );
    };
    let spread = if run.is_lossy() {
        LATENCY_SPREAD_UNDER_LOSS
    } else {
        LATENCY_SPREAD
    };
    // A synchronous commit waits for all the WAL before it, also in the part of a period that no run saw.
    let unseen = load
        .peak
        .filter(|peak| peak.is_computed && waits::commits_wait_for_the_backlog(load));
    let highest = p99
        .mul_f64(spread)
        .max(first)
        .max(unseen.map_or(Duration::ZERO, |peak| peak.most.time));
    let lowest = if run.is_lossy() {
        p99.div_f64(spread)
    } else {
        p99
    };
    let longer = in_the_long_run(evidence);
    let seen = format!(
        "The 99th percentile of commit latency is {}{longer}",
        words::time(p99)
    );
    if lowest > most {
        finding(No, format!("{seen}, which misses the {target}."))
    } else if highest <= most {
        finding(Yes, format!("{seen}, within the {target}."))
    } else {
        finding(
            Marginal,
            format!("{seen}, but it varies, and may or may not stay within the {target}."),
        )
    }
}

/// Clients that wait start no further commits, so a stall catches too few of them to move a percentile.
fn stalled(stall: &Stall, run: &Observed, met_target: Option<Duration>) -> Finding {
    let figure = if stall.explains(Figure::CommitP99, run) {
        Figure::CommitP99
    } else {
        Figure::Commits
    };
    match met_target.filter(|&most| stall.length > most) {
        Some(most) => {
            let sentence = format!(
                "{} The 99th percentile is within the max_commit_latency of {} only because waiting clients start no \
                 further commits.",
                stall.sentence(),
                most.spell()
            );
            Finding::new(Marginal, figure, sentence)
        }
        None => Finding {
            short: Some(figure),
            ..Finding::new(Yes, figure, stall.sentence())
        },
    }
}

fn at_the_peak(peak: PeakLag) -> String {
    let how = match peak.seen_in_long_run {
        _ if peak.is_computed => ", as computed from its capacity".to_owned(),
        Some(length) => format!(", in a run of {} on the model", words::time(length)),
        None => String::new(),
    };
    format!(
        "At the peak the standby is {} ({}) behind{how}",
        words::time(peak.likely.time),
        peak.likely.size
    )
}

fn lag_target(load: &LoadBalance, most: LagTarget, keeps_up: LoadVerdict) -> Finding {
    let finding = |verdict, sentence| Finding::new(verdict, Figure::Lag, sentence);
    let target = format!("max_lag of {}", most.spell());
    let Some(peak) = load.peak.filter(|_| keeps_up != No) else {
        let verdict = if keeps_up == No { No } else { Marginal };
        return finding(
            verdict,
            format!("A lag that keeps growing misses the {target}."),
        );
    };
    let exceeds = |lag: Behind| match most {
        LagTarget::Time(time) => lag.time > time,
        LagTarget::Size(size) => lag.size > size,
    };
    let seen = at_the_peak(peak);
    if exceeds(peak.least) {
        finding(No, format!("{seen}, which misses the {target}."))
    } else if exceeds(peak.most) || keeps_up == Marginal {
        finding(
            Marginal,
            format!("{seen}, and a longer run may or may not stay within the {target}."),
        )
    } else {
        finding(Yes, format!("{seen}, within the {target}."))
    }
}

/// A standby that catches up after each peak keeps up, but its user should hear how far behind it gets.
fn notable_peak(main: &Observed, load: &LoadBalance) -> Option<Finding> {
    let peak = load
        .peak
        .filter(|peak| peak.likely.time > NOTABLE_LAG + waits::least_lag(main) * 2)?;
    let sentence = format!("{}, and it catches up afterwards.", at_the_peak(peak));
    Some(Finding {
        short: Some(Figure::Lag),
        ..Finding::new(Yes, Figure::Lag, sentence)
    })
}
