//! A commit, a query or a burst of WAL waits for round trips.

use std::fmt;
use std::time::Duration;

use super::{Case, Resource, Rule, Sign, row_locks};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::answers::judge::{quorum, waits};
use crate::answers::remedy::Remedy;
use crate::network::shaper::Impairments;
use crate::replication::primary::{SyncMethod, WalRate};
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::words;

pub(super) const RULE: Rule = Rule {
    limit: Limit::RoundTrip,
    entry: Entry::new(
        "round-trip",
        "Each synchronous commit waits for a round trip to the standby. More clients make more \
         commits a second, and only a nearer standby makes them quicker; with several standbys, \
         `ANY 1` lets the nearest confirm. A burst of WAL after a pause waits for several round \
         trips of TCP's slow start, which `net.ipv4.tcp_slow_start_after_idle=0` on the primary \
         spares it.",
    ),
    remedies: |case, mechanism| Vec::from_iter(remedy(case, mechanism)),
};

pub struct SlowAnswers {
    mean: Duration,
    rtt: Duration,
}

impl Sign for SlowAnswers {
    const LIMIT: Limit = Limit::RoundTrip;

    fn of(run: &Observed) -> Option<Self> {
        let mean_ms = run.measurement.round_trips.as_ref()?.rate.mean_ms?;
        Some(Self {
            mean: Duration::from_secs_f64(mean_ms / 1e3),
            rtt: run.link().rtt,
        })
    }
}

impl Resource for SlowAnswers {
    fn used(&self) -> f64 {
        self.rtt.div_duration_f64(self.mean)
    }
}

impl fmt::Display for SlowAnswers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mean, rtt) = (words::time(self.mean), words::time(self.rtt));
        write!(
            f,
            "Each connection waits {mean} for an answer, on a round trip of {rtt}."
        )
    }
}

fn remedy(case: &Case, mechanism: Mechanism) -> Option<Remedy> {
    let (run, load) = (case.main, case.load?);
    if mechanism == Mechanism::SlowStart {
        return keep_the_window_open(run);
    }
    if case.short != Figure::Commits && quorum::slow_stand_in(run).is_none() {
        return Some(nearer_standby(run.link()));
    }
    if row_locks::more_clients_would_wait(run, load) {
        return Some(row_locks::remedy(run, load, case.short, true));
    }
    let clients = waits::clients_needed(run, load)?;
    let text =
        format!("Each commit waits for a round trip, so commit from {clients} clients at once.");
    Some(Remedy::say(text).set(Setting::Clients, &clients))
}

pub fn nearer_standby(link: &Impairments) -> Remedy {
    let text = format!(
        "No setting shortens a round trip. It takes a nearer standby, such as one {} away.",
        words::time(link.rtt / 4)
    );
    let nearer = Remedy::say(text).set(Setting::Rtt, &(link.rtt / 4));
    if link.jitter.is_zero() {
        nearer
    } else {
        nearer.set(Setting::Jitter, &(link.jitter / 4))
    }
}

/// Whatever makes the first of a list slow, the user already has other standbys that could confirm.
pub fn nearer_quorum(case: &Case) -> Option<Remedy> {
    let rule = &case.main.spec.wal()?.synchronous;
    let is_for_commits = matches!(case.short, Figure::Commits | Figure::CommitP99);
    (is_for_commits && rule.method == SyncMethod::First && rule.priorities.len() > rule.count).then(
        || {
            let listed: Vec<_> = rule.priorities.keys().copied().collect();
            quorum::of_any(case.main, &listed, "in which the quickest standby confirms")
        },
    )
}

/// Each burst would begin with slow start, and be over before it had used a higher rate.
pub fn for_bursts(case: &Case) -> Option<Remedy> {
    let load = &case.load.filter(|_| case.short == Figure::Lag)?.load;
    let is_idle_between =
        matches!(load.wal_rate, WalRate::Burst { .. }) && load.commits.clients == 0;
    keep_the_window_open(case.main).filter(|_| is_idle_between)
}

fn keep_the_window_open(run: &Observed) -> Option<Remedy> {
    let host = run.sending_host();
    run.sender_tcp().slow_start_after_idle.then(|| {
        Remedy::say(format!(
            "Let {host} keep its congestion window through a pause."
        ))
        .sysctl("tcp_slow_start_after_idle", "0", &host)
        .set(Setting::TcpSlowStartAfterIdle, &false)
    })
}
