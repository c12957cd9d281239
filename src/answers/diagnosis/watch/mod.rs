//! The memory of a watch: the recent looks in full, and of the older ones only totals and incidents.

mod ledger;
mod roster;
mod server;
mod totals;

use std::collections::HashMap;
use std::time::Duration;

pub use roster::Client;
pub use server::{Reference, Server};

use self::ledger::Ledger;
use self::totals::Totals;
use super::standby::{self, Judged};
use super::track::TrackId;
use super::{WalWritten, holders, incidents, notes, pairing, slots};
use crate::backends::postgres::inspect::facts::Facts;
use crate::backends::postgres::inspect::rows::Look;
use crate::network::tcp_settings::BufferMax;
use crate::results::observation::{Incident, Observation, TimeOfDay};
use crate::spec::LagTarget;
use crate::values::units::Rate;

/// Looks that come faster than this are reviewed together.
const REVIEW_INTERVAL: Duration = Duration::from_millis(900);
/// Before this there is too little to go on.
const FIRST_REVIEW: Duration = Duration::from_secs(2);

/// Those of the host that walsim runs on. They count only for a socket that was found there.
#[derive(Debug, Clone, Copy, Default)]
pub struct HostSettings {
    pub tcp_wmem: Option<BufferMax>,
    pub slow_start_after_idle: Option<bool>,
    /// For how long the kernel remembers a connection's shortest round trip.
    pub min_rtt_window: Option<Duration>,
}

/// What the rules read.
pub struct Watched {
    /// The first is the command's argument, and the others are those of `--standby`.
    pub servers: Vec<Server>,
    pub host: HostSettings,
    /// The row that each server had when it last streamed.
    pub pairs: HashMap<usize, TrackId>,
    pub max_lag: Option<LagTarget>,
}

impl Watched {
    /// Those whose last look succeeded.
    pub fn answering(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|it| it.is_answering())
    }

    /// The primary of `server`'s cluster, if it is watched.
    pub fn primary_of(&self, server: &Server) -> Option<&Server> {
        let mut all = self.answering();
        all.find(|it| !it.latest().in_recovery && it.shares_cluster_with(server))
    }
}

pub struct Watch {
    watched: Watched,
    began: TimeOfDay,
    written: WalWritten,
    totals: Totals,
    ledger: Ledger,
    next_review: Duration,
}

impl Watch {
    /// A look's `at` counts from `began`.
    pub fn new(
        labels: Vec<String>,
        host: HostSettings,
        max_lag: Option<LagTarget>,
        began: TimeOfDay,
    ) -> Self {
        Self {
            watched: Watched {
                servers: (labels.into_iter().enumerate().map(Server::new)).collect(),
                host,
                pairs: HashMap::new(),
                max_lag,
            },
            began,
            written: WalWritten::default(),
            totals: Totals::default(),
            ledger: Ledger::new(began),
            next_review: FIRST_REVIEW,
        }
    }

    /// Takes a look at the server with this place among the labels.
    pub fn record(&mut self, server: usize, facts: &Facts, look: Look) {
        if server == 0 {
            self.written.add(&look);
        }
        self.watched.servers[server].add(facts, look, self.watched.host);
    }

    pub fn record_failure(&mut self, server: usize, message: String) {
        self.watched.servers[server].failure = Some(message);
    }

    /// The first server's recent looks.
    pub fn looks(&self) -> &[Look] {
        &self.watched.servers[0].looks
    }

    pub fn written(&self) -> &WalWritten {
        &self.written
    }

    pub fn time_of(&self, look: &Look) -> TimeOfDay {
        self.began + look.at
    }

    /// To be called after each look at the first server. Returns the incidents that began or ended.
    pub fn review(&mut self) -> Vec<Incident> {
        let now = self.watched.servers[0].latest().at;
        if now < self.next_review {
            return Vec::new();
        }
        self.next_review = now + REVIEW_INTERVAL;
        let paired = pairing::pair(&self.watched);
        let mut judged = standby::judge_all(paired.tracks);
        let raised = incidents::raise(&self.watched, &mut judged);
        for Judged { track, .. } in &judged {
            // The other servers' looks that go with the last point may still be on their way.
            self.totals.add(track, now);
        }
        self.totals.keep_only(&judged);
        let news = self.ledger.update(&self.watched, raised);
        self.watched.pairs.extend(paired.pairs);
        news
    }

    /// There must have been a look at the first server.
    pub fn conclude(&mut self) -> Observation {
        let (watched, first) = (&self.watched, &self.watched.servers[0]);
        let paired = pairing::pair(watched);
        let mut judged = standby::judge_all(paired.tracks);
        let raised = incidents::raise(watched, &mut judged);
        self.ledger.update(watched, raised);
        for Judged { track, .. } in &judged {
            self.totals.add(track, Duration::MAX);
        }
        let mut standbys: Vec<_> = judged.iter().map(|it| self.totals.describe(it)).collect();
        let itself = judged.iter().position(|it| it.track.is(first));
        let upstream = itself.map(|index| standbys[index].diagnosis.clone());
        standbys.extend(standby::unanswered(watched, &judged));

        let (length, total) = (
            first.latest().at - first.first_look_at,
            self.written.total(),
        );
        let mut notes = notes::of(watched, &standbys);
        notes.extend(paired.notes);
        Observation {
            server: first.label.clone(),
            version: first.facts.version.to_string(),
            role: first.role(),
            began_at: self.began,
            seconds: length.as_secs_f64(),
            bytes: total.map(|size| size.bytes()),
            wal_bytes_per_second: total.map(|size| Rate::of(size, length).bytes_per_second()),
            peak_wal_bytes_per_second: total.map(|_| self.written.peak_rate().bytes_per_second()),
            incidents: self.ledger.all(watched),
            wal_holders: holders::of_all(watched, &judged),
            waiting_commits: first.commit_waits(),
            unseen_servers: notes::unseen(watched),
            is_partial: notes::is_partial(watched, &standbys),
            standbys,
            upstream,
            slots: slots::describe_all(watched, &judged),
            intervals: self.written.intervals(),
            notes,
        }
    }
}
