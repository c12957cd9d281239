//! The limits that a run can name. Each has a file with its evidence, its remedies and its paragraph.
//!
//! For a stream that always has data waiting, each resource would allow some rate if it were the only limit. Its
//! *use* is the throughput over that rate, and the resource that is used most fully is the limit.
//!
//! Some causes have no rate of their own: they stall the stream now and then, and leave every resource
//! underused. They are charged with what the fullest resource leaves unexplained.

mod apply;
mod bandwidth;
mod buffers;
pub mod crash;
mod decoding;
mod loss;
mod machine;
pub mod outage;
mod primary_flush;
mod receiver_flush;
pub mod retention;
pub mod round_trip;
pub mod row_locks;
mod sender_read;
pub mod stall;
mod uplink;

use std::fmt::Display;

use super::cause::{Cause, Mechanism};
use super::figure::Figure;
use super::load::LoadBalance;
use super::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::answers::tcp::LEAST_USE;
use crate::results::Limit;
use crate::spec::Workload;
use crate::values::glossary::Entry;
use crate::values::units::Rate;

/// A link or a core that is this busy is full, since neither is ever kept busy all of the time.
const FULL: f64 = 0.9;
/// Stalls are the limit once the fullest resource is used less than this.
const UNDERUSED: f64 = 0.75;
/// What stops the stream for less of the time does not explain a low rate.
const NOTABLE_STOPS: f64 = 0.3;
/// A resource with this share of the limit's use is named as the second limit.
const CLOSE: f64 = 0.87;
/// Uses that differ by less are equal, and then the order of the list decides.
const TIE: f64 = 0.02;
/// A rate is advised with this much to spare over the load.
const HEADROOM: f64 = 1.5;

struct Rule {
    limit: Limit,
    entry: Entry,
    /// In the order in which they are tried.
    remedies: fn(&Case, Mechanism) -> Vec<Remedy>,
}

const RULES: &[Rule] = &[
    WAL_SUPPLY,
    primary_flush::RULE,
    row_locks::RULE,
    sender_read::RULE,
    decoding::RULE,
    buffers::SEND_BUFFER,
    buffers::RECEIVE_WINDOW,
    loss::RULE,
    bandwidth::RULE,
    uplink::RULE,
    round_trip::RULE,
    outage::RULE,
    stall::RULE,
    crash::RULE,
    retention::WAL_RETENTION,
    retention::PG_WAL_SIZE,
    retention::ARCHIVE,
    receiver_flush::RULE,
    apply::RULE,
    machine::CPU,
    machine::EMULATOR,
    UNKNOWN,
];

const WAL_SUPPLY: Rule = Rule {
    limit: Limit::WalSupply,
    entry: Entry::new(
        "wal-supply",
        "Nothing holds the standby back: it takes all the WAL that the primary writes. With \
         clients, their own work may set their pace. Tables show it as `none`.",
    ),
    remedies: |_, _| Vec::new(),
};

const UNKNOWN: Rule = Rule {
    limit: Limit::Unknown,
    entry: Entry::new(
        "unknown",
        "No resource was used to 60% of what it allows, or real clients waited for something that \
         is no part of replication. walsim does not guess. A longer `duration`, or a sweep over \
         the setting that you suspect, may show more.",
    ),
    remedies: |_, _| Vec::new(),
};

pub fn glossary() -> Vec<Entry> {
    RULES.iter().map(|rule| rule.entry).collect()
}

/// What a run shows of one limit. It displays as the sentence of evidence.
trait Sign: Display + Sized {
    const LIMIT: Limit;

    /// None where the run has no such thing.
    fn of(run: &Observed) -> Option<Self>;

    fn cause(&self) -> Cause {
        Cause::new(Self::LIMIT, Mechanism::Rate, self.to_string())
    }
}

/// A limit that has a rate of its own.
trait Resource: Sign {
    /// The throughput over that rate.
    fn used(&self) -> f64;
}

struct Use {
    share: f64,
    cause: Cause,
}

fn use_of<R: Resource>(run: &Observed) -> Option<Use> {
    let resource = R::of(run).filter(|it| it.used().is_finite())?;
    Some(Use {
        share: resource.used().min(1.0),
        cause: resource.cause(),
    })
}

fn cause_of<S: Sign>(run: &Observed) -> Option<Cause> {
    Some(S::of(run)?.cause())
}

/// An emulator that is late slows only what waits for the link, so it comes after an end's own work.
fn uses(run: &Observed) -> Vec<Use> {
    let resources: &[fn(&Observed) -> Option<Use>] = match run.spec.workload {
        Workload::RoundTrips { .. } => &[
            use_of::<uplink::FullUplink>,
            use_of::<bandwidth::FullLink>,
            use_of::<machine::BusyEmulator>,
            use_of::<round_trip::SlowAnswers>,
            use_of::<machine::BusyCores>,
        ],
        Workload::Wal(..) if run.spec.is_logical() => &[
            use_of::<uplink::FullUplink>,
            use_of::<bandwidth::FullLink>,
            apply::apply_worker,
            decoding::walsender,
            use_of::<machine::BusyEmulator>,
            use_of::<buffers::SendBuffer>,
            use_of::<buffers::ReceiveWindow>,
            use_of::<loss::CongestionWindow>,
        ],
        Workload::Wal(..) | Workload::Rows(..) => &[
            use_of::<uplink::FullUplink>,
            use_of::<bandwidth::FullLink>,
            use_of::<receiver_flush::BusyDisk>,
            use_of::<sender_read::SlowReads>,
            use_of::<machine::BusyEmulator>,
            use_of::<machine::BusyEnds>,
            use_of::<buffers::SendBuffer>,
            use_of::<buffers::ReceiveWindow>,
            use_of::<loss::CongestionWindow>,
        ],
    };
    resources.iter().filter_map(|use_of| use_of(run)).collect()
}

/// What, if anything, stopped the stream now and then.
fn stalls(run: &Observed) -> Option<Cause> {
    let causes = [
        cause_of::<outage::LinkDown>,
        cause_of::<machine::Starved>,
        cause_of::<receiver_flush::LongFsyncs>,
        sender_read::stalls,
        cause_of::<loss::Repairs>,
    ];
    causes.into_iter().find_map(|cause_of| cause_of(run))
}

/// The limit of a stream that always has data waiting.
pub fn fullest(run: &Observed) -> Cause {
    let mut uses = uses(run);
    let most = |uses: &[Use]| uses.iter().map(|it| it.share).fold(0.0, f64::max);
    if let Some(cause) = stalls(run) {
        let share = (UNDERUSED * UNDERUSED / most(&uses)).min(1.0);
        uses.insert(0, Use { share, cause });
    }
    // Replay follows the stream and does not slow it, so it is measured against what the stream gave.
    uses.extend(apply::replay(run).map(|it| Use {
        share: it.share * most(&uses).max(LEAST_USE),
        ..it
    }));
    let top = most(&uses);
    let Some(first) = uses
        .iter()
        .find(|it| it.share >= LEAST_USE && it.share > top - TIE)
    else {
        return Cause::unknown();
    };
    let others = uses
        .iter()
        .filter(|it| it.cause.limit != first.cause.limit && it.share >= CLOSE * first.share);
    match others.max_by(|a, b| a.share.total_cmp(&b.share)) {
        Some(Use { cause: second, .. }) => Cause {
            second: Some(Box::new(second.clone())),
            evidence: format!(
                "{} The next limit, {}, is close.",
                first.cause.evidence, second.limit
            ),
            ..first.cause.clone()
        },
        None => first.cause.clone(),
    }
}

/// A real server's process as a resource, from how busy it was.
fn busy_process((busy, cause): (f64, Cause)) -> Use {
    Use {
        share: (busy / FULL).min(1.0),
        cause,
    }
}

/// What remedies are worked out from.
pub struct Case<'a> {
    /// The run that the user asked for, whose settings a remedy changes.
    pub main: &'a Observed,
    /// The run that shows the stream at its fastest.
    pub saturated: &'a Observed,
    pub load: Option<&'a LoadBalance>,
    pub short: Figure,
}

impl Case<'_> {
    /// What may relieve `cause`, the likeliest first. Only a replay shows which of them does.
    pub fn remedies(&self, cause: &Cause) -> Vec<Remedy> {
        let of = |cause: &Cause| {
            let rules = RULES.iter().filter(|rule| rule.limit == cause.limit);
            Vec::from_iter(rules.flat_map(|rule| (rule.remedies)(self, cause.mechanism)))
        };
        // Relieving only the first of two close limits would gain little.
        let second = cause.second.as_deref();
        let second = second.and_then(|it| of(it).into_iter().next());
        let bursts = round_trip::for_bursts(self).filter(|_| cause.mechanism == Mechanism::Rate);
        let whole = |remedy: Remedy| remedy.and(bursts.clone()).and(second.clone());
        let first = [
            bandwidth::smaller_chunks(self),
            round_trip::nearer_quorum(self),
        ];
        let first = first.into_iter().flatten();
        first.chain(of(cause).into_iter().map(whole)).collect()
    }

    /// At least `factor` times the present rate, and enough for the load's busiest step.
    fn needed(&self, present: Rate, factor: f64, standbys: u32) -> Rate {
        let demand = self.load.map_or(Rate::ZERO, |load| match self.short {
            Figure::Throughput
            | Figure::Capacity
            | Figure::Replay
            | Figure::Seeding
            | Figure::Survival => load.demand,
            Figure::Lag
            | Figure::DataLoss
            | Figure::Promotion
            | Figure::Commits
            | Figure::CommitP99
            | Figure::Stall => load.busiest,
        });
        present
            .times(factor)
            .max(demand.times(HEADROOM * f64::from(standbys)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_is_explained_under_its_own_word() {
        for rule in RULES {
            assert_eq!(rule.entry.word, rule.limit.to_string());
        }
    }
}
