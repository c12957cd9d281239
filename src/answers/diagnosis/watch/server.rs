//! What a watch keeps of one server.

use std::time::Duration;

use super::HostSettings;
use super::roster::Roster;
use crate::backends::postgres::inspect::facts::Facts;
use crate::backends::postgres::inspect::rows::Look;
use crate::results::observation::CommitWaits;
use crate::values::units::Size;
use crate::values::words;
use crate::wal::lsn::Lsn;

/// Verdicts and causes rest on this much of the recent past, within the two counts below.
const RECENT: Duration = Duration::from_secs(60);
const FEWEST_KEPT: usize = 30;
const MOST_KEPT: usize = 240;
/// Beyond this many, the older positions are thinned.
const MOST_POSITIONS: usize = 2048;
/// A healthy consumer may be a few segments short of a checkpoint that has just ended.
const MANY_SEGMENTS: u64 = 8;

pub struct Server {
    /// Its place among the watched servers.
    pub index: usize,
    pub label: String,
    /// Why it did not answer the last time that it was asked.
    pub failure: Option<String>,
    pub facts: Facts,
    /// The recent ones. There is none if it never answered.
    pub looks: Vec<Look>,
    pub first_look_at: Duration,
    /// Its own position, which its standbys are measured against.
    pub reference: Reference,
    /// Its upstream's position, as far as that has told it.
    pub told: Reference,
    pub roster: Roster,
    commits: CommitTotals,
}

#[derive(Default)]
struct CommitTotals {
    looks: u64,
    waiting: u64,
    most: u32,
    longest: Option<Duration>,
}

impl Server {
    pub(super) fn new((index, label): (usize, String)) -> Self {
        Self {
            index,
            label,
            failure: None,
            facts: Facts::default(),
            looks: Vec::new(),
            first_look_at: Duration::ZERO,
            reference: Reference::default(),
            told: Reference::default(),
            roster: Roster::default(),
            commits: CommitTotals::default(),
        }
    }

    pub(super) fn add(&mut self, facts: &Facts, mut look: Look, host: HostSettings) {
        (self.failure, self.facts) = (None, facts.clone());
        if self.looks.is_empty() {
            self.first_look_at = look.at;
        }
        self.roster.enrol(&mut look, host);
        let sent = look.senders().iter().map(|it| it.positions.sent).max();
        let told = look.receiver().and_then(|it| it.upstream_position);
        self.reference
            .add(&look, look.position().or(sent.flatten()));
        self.told.add(&look, look.position().max(told));
        if let Some(waiting) = look.waiting_commits.filter(|_| facts.sees_all) {
            let totals = &mut self.commits;
            totals.looks += 1;
            totals.waiting += u64::from(waiting.count);
            totals.most = totals.most.max(waiting.count);
            totals.longest = totals.longest.max(waiting.longest);
        }
        let recent = self.looks.iter().filter(|it| it.at + RECENT >= look.at);
        let kept = recent.count().clamp(FEWEST_KEPT, MOST_KEPT);
        self.looks.drain(..self.looks.len().saturating_sub(kept));
        self.looks.push(look);
    }

    pub fn is_answering(&self) -> bool {
        self.failure.is_none() && !self.looks.is_empty()
    }

    pub fn latest(&self) -> &Look {
        self.looks
            .last()
            .expect("only a server that answered is judged")
    }

    /// The time that its recent looks cover.
    pub fn span(&self) -> Duration {
        self.latest().at - self.looks[0].at
    }

    /// The looks at the end for all of which something holds, and the time that they cover.
    pub fn lately(&self, holds: impl Fn(&Look) -> bool) -> (&[Look], Duration) {
        let start = self.looks.iter().rposition(|look| !holds(look));
        let looks = &self.looks[start.map_or(0, |it| it + 1)..];
        let time = looks.first().map(|first| self.latest().at - first.at);
        (looks, time.unwrap_or_default())
    }

    pub fn role(&self) -> &'static str {
        match self.latest().in_recovery {
            true => "standby",
            false => "primary",
        }
    }

    /// What advice calls it.
    pub fn in_advice(&self) -> String {
        match self.latest().in_recovery {
            true => format!("the standby {}", self.label),
            false => "the primary".to_owned(),
        }
    }

    /// True unless their system identifiers are known to differ.
    pub fn shares_cluster_with(&self, other: &Self) -> bool {
        let identifiers = [self, other].map(|it| it.facts.system_identifier.as_ref());
        !matches!(identifiers, [Some(ours), Some(its)] if ours != its)
    }

    pub fn many_segments(&self) -> Size {
        Size(self.facts.segment_size().bytes() * MANY_SEGMENTS)
    }

    /// Whether keeping the WAL from `start` on makes `pg_wal` larger than it would be anyway: the last
    /// checkpoint could not remove much of it, or it is more than `max_wal_size`.
    pub fn piles_up_from(&self, start: Lsn) -> bool {
        let (look, many) = (self.latest(), self.many_segments());
        let most = self.facts.size("max_wal_size").map(|it| it.max(many));
        let kept = look.position().map(|position| position - start);
        look.redo.is_some_and(|redo| redo - start >= many) || most.is_some() && kept > most
    }

    pub(super) fn commit_waits(&self) -> Option<CommitWaits> {
        let CommitTotals {
            looks,
            waiting,
            most,
            longest,
        } = self.commits;
        let mean = waiting as f64 / looks as f64;
        let evidence = longest.map(|longest| {
            format!(
                "Commits waited for a standby: {mean:.1} on average and {most} at most, the \
                 oldest until {} after its statement began.",
                words::time(longest)
            )
        });
        (looks > 0).then(|| CommitWaits {
            mean,
            max: most,
            longest_seconds: longest.map(|it| it.as_secs_f64()),
            evidence,
        })
    }
}

/// A position over the whole watch. It never steps back.
#[derive(Default)]
pub struct Reference {
    positions: Vec<(Duration, Lsn)>,
    /// If not, the server refused to give it, and it is the furthest that WAL was seen to be sent.
    pub is_exact: bool,
}

impl Reference {
    fn add(&mut self, look: &Look, position: Option<Lsn>) {
        self.is_exact = look.position().is_some();
        if self.positions.len() >= MOST_POSITIONS {
            let mut places = 0..;
            let is_kept = |place: usize| place.is_multiple_of(2) || place >= MOST_POSITIONS / 2;
            self.positions
                .retain(|_| places.next().is_some_and(is_kept));
        }
        let furthest = self.positions.last().map(|&(_, it)| it).max(position);
        self.positions.push((look.at, furthest.unwrap_or_default()));
    }

    /// At one of the recent looks.
    pub fn at(&self, look: &Look) -> Lsn {
        self.positions[self.positions.partition_point(|it| it.0 < look.at)].1
    }

    /// The least time that the WAL after `reached` had waited at `now`, and the most if it was written
    /// during the watch.
    pub fn wait(&self, reached: Lsn, now: Duration) -> (Duration, Option<Duration>) {
        let passed = self.positions.partition_point(|&(_, at)| at <= reached);
        let since = |index: usize| Some(now.saturating_sub(self.positions.get(index)?.0));
        (
            since(passed).unwrap_or_default(),
            passed.checked_sub(1).and_then(since),
        )
    }
}
