//! The link to a standby was down.

use std::fmt;
use std::time::Duration;

use super::{Case, Rule, Sign};
use crate::answers::judge::cause::{Cause, Mechanism};
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::answers::judge::quorum;
use crate::answers::remedy::Remedy;
use crate::network::topology::NodeId;
use crate::replication::primary::SyncMethod;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::words::{self, percent};

pub(super) const RULE: Rule = Rule {
    limit: Limit::Outage,
    entry: Entry::new(
        "outage",
        "The link to a standby was down, and WAL or commits waited for it. They wait longer than \
         the outage, since TCP tries again ever more seldom; `tcp_user_timeout` in \
         `primary_conninfo` shortens that. Commits go on through an outage only under a quorum \
         such as `ANY 1 (a, b)`.",
    ),
    remedies,
};

/// Handing over to a standby that is further away also pauses commits, but for less than this.
pub const NOTABLE_STALL: Duration = Duration::from_secs(1);
/// A link that is down for less of the time does not explain a low rate.
const NOTABLE_SHARE: f64 = 0.1;

/// The share of the window for which it was.
pub struct LinkDown(f64);

impl Sign for LinkDown {
    const LIMIT: Limit = Limit::Outage;

    fn of(run: &Observed) -> Option<Self> {
        let down: Duration = run.link().outage.iter().map(|it| it.length).sum();
        let share = down.div_duration_f64(run.window()?.length).min(1.0);
        (share > NOTABLE_SHARE).then_some(Self(share))
    }
}

impl fmt::Display for LinkDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The link was down for {} of the time.", percent(self.0))
    }
}

/// Commits stood still because the link to a standby was down.
pub struct Stall {
    pub standby: NodeId,
    /// What a sentence calls it.
    pub name: String,
    /// How long its link was down meanwhile.
    down: Duration,
    /// Under FIRST, another standby could have taken over.
    has_successor: bool,
}

impl Stall {
    pub fn of(run: &Observed) -> Option<Self> {
        let rule = &run.spec.wal()?.synchronous;
        let stall = run.measurement.longest_stall?;
        let start = Duration::try_from_secs_f64(stall.at_seconds).ok()?;
        let length = Duration::try_from_secs_f64(stall.seconds).ok()?;
        let down = |standby: NodeId| {
            let outages = run.spec.topology.link_to(standby).outage.iter();
            let during = outages.filter(|it| it.start < start + length && start < it.end());
            Some(during.map(|it| it.length).sum::<Duration>()).filter(|time| !time.is_zero())
        };
        let listed = rule.priorities.keys().copied();
        let mut suspects = quorum::awaited_in_the_outage(run).chain(listed);
        let (standby, down) = suspects.find_map(|standby| Some((standby, down(standby)?)))?;
        (length >= NOTABLE_STALL && run.spec.has_synchronous_commits()).then(|| Self {
            standby,
            name: run.seen_from(standby).receiving_host(),
            down,
            has_successor: rule.method == SyncMethod::First && rule.priorities.len() > rule.count,
        })
    }

    /// The 99th percentile owes nothing to a stall that caught fewer than one commit in a hundred.
    pub fn explains(&self, short: Figure, run: &Observed) -> bool {
        match short {
            Figure::Stall => true,
            Figure::Commits => run.commits_asked().is_none(),
            Figure::CommitP99 => run.p99().is_some_and(|p99| p99 >= NOTABLE_STALL),
            _ => false,
        }
    }

    pub fn cause(&self) -> Cause {
        Cause::new(Limit::Outage, Mechanism::Outage, self.to_string())
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let down = words::time(self.down);
        write!(f, "The link to {} was down for {down}. ", self.name)?;
        f.write_str(if self.has_successor {
            "Under FIRST, the next standby takes over only after wal_sender_timeout."
        } else {
            "No other standby could confirm the commits."
        })
    }
}

fn remedies(case: &Case, _: Mechanism) -> Vec<Remedy> {
    let is_for_commits = matches!(
        case.short,
        Figure::Commits | Figure::CommitP99 | Figure::Stall
    );
    let Some(stall) = Stall::of(case.main).filter(|_| is_for_commits) else {
        return Vec::new();
    };
    let another_standby = Remedy::say(
        "Commits go on through an outage only if they can wait for another standby, on another \
         path, under a quorum such as ANY 1.",
    );
    let sooner = reconnect_sooner(case.main, &stall).map(|it| it.because(&another_standby.text));
    let remedies = [
        surviving_quorum(case.main, &stall),
        sooner,
        Some(another_standby),
    ];
    remedies.into_iter().flatten().collect()
}

fn reconnect_sooner(run: &Observed, stall: &Stall) -> Option<Remedy> {
    const TIMEOUT: Duration = Duration::from_secs(10);
    let is_off = run.spec.topology.tcp(stall.standby).user_timeout.is_none();
    (is_off && stall.down > TIMEOUT).then(|| {
        Remedy::say(format!(
            "To end the stall with the outage, add tcp_user_timeout={} to the standby's \
             primary_conninfo.",
            TIMEOUT.as_millis()
        ))
        .set(Setting::TcpUserTimeout, &TIMEOUT)
    })
}

/// A rule under which commits would have gone on, if the standbys that stayed up are enough for one.
fn surviving_quorum(run: &Observed, stall: &Stall) -> Option<Remedy> {
    let (topology, rule) = (&run.spec.topology, &run.spec.wal()?.synchronous);
    let stays_up = |standby: &NodeId| topology.link_to(*standby).outage.is_empty();
    let listed: Vec<_> = rule.priorities.keys().copied().collect();
    let direct: Vec<_> = topology.followers(NodeId::PRIMARY).collect();
    let members = [listed, direct]
        .into_iter()
        .find(|members| members.iter().copied().filter(stays_up).count() >= rule.count)?;
    let gain = format!("which goes on without {}", stall.name);
    Some(quorum::of_any(run, &members, &gain))
}
