//! Telling that two stretches in a row show the same steady regime, and how far that may be trusted.

use std::time::Duration;

use super::stretch::{Queue, StreamStretch, Stretch};
use crate::lab::run::sample::Samples;
use crate::network::tcp_settings::Congestion;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::{MOST_FOR_NEW_PAGES, SynchronousCommit};
use crate::spec::{RunSpec, StandbySpec, WalStream};
use crate::values::units::{Rate, Size};

/// The rates of two stretches may differ by this share.
const EVEN: f64 = 0.005;
/// The same for the median latencies of their commits.
const EVEN_LATENCY: f64 = 0.05;
/// A rate is told from no fewer deliveries or commits than this.
const FEWEST_POINTS: u64 = 4;
/// Where losses decide, a stretch must hold this many, or last this long.
const FEWEST_LOSSES: u64 = 8;
const LONG_BETWEEN_LOSSES: Duration = Duration::from_secs(100);
/// BBR empties the path every ten seconds, to measure it.
const SEVERAL_BBR_PROBES: Duration = Duration::from_secs(30);
/// A few keepalives.
const IDLE_TRAFFIC: Size = Size(256);
/// Where chance decides, about this much of a story is played, however long it is.
const PATIENCE: Duration = Duration::from_secs(1000);
/// With this many, the mean is known to half a percent and the 99th percentile to a few.
const ENOUGH_COMMITS: u64 = 40_000;
const ENOUGH_LOSSES: u64 = 200;
const CHECKPOINT_CYCLE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// The standby keeps its distance from its upstream.
    KeepingUp,
    /// WAL waits for it, so it goes as fast as it can.
    Behind,
    /// WAL waits for it, and none arrives.
    Stalled,
    /// There is no WAL for it.
    Idle,
}

impl Flow {
    pub fn carries_wal(self) -> bool {
        matches!(self, Self::KeepingUp | Self::Behind)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamState {
    pub flow: Flow,
    pub replay_is_behind: bool,
    /// It keeps up, and so does each standby that its WAL passes through.
    pub is_level: bool,
    pub is_synchronous: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commits {
    /// There are no clients, or they wait for a standby that is not level.
    Held,
    Served,
    /// They are served, but behind their commit rate.
    Overdue,
}

/// Which queues are long. That and the rate of the load make a regime.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct State {
    /// In the order of the standbys.
    pub streams: Vec<StreamState>,
    pub commits: Commits,
    /// Some standby takes just what the primary writes.
    pub follows_load: bool,
}

impl State {
    pub fn of(&self, standby: NodeId) -> StreamState {
        self.streams[standby.standby_index()]
    }
}

/// What the set-up says about how regimes can be told.
pub struct Rules<'a> {
    pub spec: &'a RunSpec,
    pub topology: &'a Topology,
    pub wal: &'a WalStream,
    pub upstreams_first: Vec<NodeId>,
    /// The shortest stretch that shows a regime.
    pub shortest: Duration,
}

impl<'a> Rules<'a> {
    pub fn new(spec: &'a RunSpec, wal: &'a WalStream, cycle: Option<Duration>) -> Self {
        let topology = &spec.topology;
        let round = |standby| {
            let delay =
                |node| topology.link_to(node).rtt + wal.standbys[&node].fsync.simulated_time();
            topology.path(standby).map(delay).sum::<Duration>() + wal.load.fsync
        };
        let round = topology.standbys().map(round).max().unwrap_or_default();
        let shortest = (round * 8).max(Duration::from_millis(500));
        Self {
            spec,
            topology,
            wal,
            upstreams_first: topology.upstreams_first(),
            shortest: whole_cycles(shortest, cycle),
        }
    }

    /// The regime that two stretches in a row both show, if they do. `load` is the background load's rate.
    pub fn state(&self, pair: [&Stretch; 2], load: Rate, now: &Samples) -> Option<State> {
        let idle = StreamState {
            flow: Flow::Idle,
            replay_is_behind: false,
            is_level: false,
            is_synchronous: false,
        };
        let mut streams = vec![idle; now.len()];
        for &standby in &self.upstreams_first {
            let upstream = self.topology.upstream_standby(standby);
            let upstream = upstream.map(|it| streams[it.standby_index()]);
            let is_synchronous = now[&standby].load.is_some_and(|it| it.is_synchronous);
            let flow = self.flow(standby, pair, is_synchronous)?;
            let is_supplied = upstream.map_or(load > Rate::ZERO, |it| it.flow.carries_wal());
            if flow == Flow::Idle && is_supplied {
                return None;
            }
            streams[standby.standby_index()] = StreamState {
                flow,
                replay_is_behind: flow.carries_wal() && self.replay_is_behind(standby, pair)?,
                is_level: flow == Flow::KeepingUp && upstream.is_none_or(|it| it.is_level),
                is_synchronous,
            };
        }
        let flow = |standby: NodeId| streams[standby.standby_index()].flow;
        let mut link_carries_wal = vec![None; self.topology.links().count()];
        for standby in self.topology.standbys() {
            // A link has one clock, which either stands or runs.
            let carries_wal = flow(standby).carries_wal();
            let link = self.topology.uplink(standby).link.index();
            if *link_carries_wal[link].get_or_insert(carries_wal) != carries_wal {
                return None;
            }
        }
        let direct: Vec<_> = self.topology.followers(NodeId::PRIMARY).map(flow).collect();
        let commits = self.commits(pair, &streams)?;
        if commits != Commits::Held && direct.contains(&Flow::Idle) {
            return None;
        }
        Some(State {
            follows_load: direct.contains(&Flow::KeepingUp) || direct.contains(&Flow::Idle),
            streams,
            commits,
        })
    }

    fn flow(&self, standby: NodeId, pair: [&Stretch; 2], is_synchronous: bool) -> Option<Flow> {
        let streams = pair.map(|it| &it.streams[standby.standby_index()]);
        let both = |holds: fn(&StreamStretch) -> bool| streams.into_iter().all(holds);
        if both(|it| it.messages == 0 && it.flushed == Size::ZERO && it.wire_bytes <= IDLE_TRAFFIC)
        {
            return match streams.map(|it| it.unflushed.least > Size::ZERO) {
                [true, true] => Some(Flow::Stalled),
                _ => both(|it| it.unflushed.mean() == 0.0).then_some(Flow::Idle),
            };
        }
        if !both(|it| it.deliveries.points > 0) {
            return None;
        }
        let is_behind = both(|it| !it.has_caught_up);
        // Clients that wait for a standby can keep its sender busy for ever, without getting further ahead.
        let is_waited_for = is_synchronous
            && self.spec.has_synchronous_commits()
            && pair.iter().all(|it| it.latencies.len() >= self.clients());
        let has_seen_losses = !self.is_lossy(standby) || has_seen_losses(standby, pair);
        if (both(|it| it.has_caught_up) || is_waited_for)
            && is_stationary(
                streams.map(|it| &it.unflushed),
                streams[1].flushed,
                pair[1].length,
            )
        {
            return has_seen_losses.then_some(Flow::KeepingUp);
        }
        (is_behind && has_seen_losses && self.has_even_rate(standby, pair)).then_some(Flow::Behind)
    }

    fn has_even_rate(&self, standby: NodeId, pair: [&Stretch; 2]) -> bool {
        let [earlier, later] = pair.map(|it| &it.streams[standby.standby_index()]);
        let saws = pair.iter().any(|it| self.saws(standby, it));
        let has_grown = earlier
            .buffers
            .iter()
            .zip(later.buffers)
            .any(|(a, b)| b > *a);
        if earlier.deliveries.points.min(later.deliveries.points) < FEWEST_POINTS
            || (saws && !has_seen_losses(standby, pair))
            || (self.has_bbr(standby) && pair[0].length < SEVERAL_BBR_PROBES)
            || (has_grown && !saws && !self.fills_link(standby, pair[1]))
        {
            return false;
        }
        let [before, after] = pair.map(|it| self.rate(standby, it).bytes_per_second());
        let losses = earlier.losses.min(later.losses);
        let tolerance = if saws && losses >= FEWEST_LOSSES {
            1.5 * after / (losses as f64).sqrt()
        } else {
            // A lag grows or shrinks by the difference of two rates, so that is what must be known well.
            let supplied = Rate::of(pair[1].written, pair[1].length).bytes_per_second();
            EVEN * (2.0 * (after - supplied).abs()).clamp(after / 10.0, after)
        };
        (before - after).abs() <= tolerance
    }

    /// Whether an earlier visit to a regime fits this one. A new connection may have got other buffers.
    pub fn have_same_rates(&self, state: &State, pair: [&Stretch; 2]) -> bool {
        let mut behind = self
            .topology
            .standbys()
            .filter(|&it| state.of(it).flow == Flow::Behind);
        behind.all(|standby| {
            let [before, now] = pair.map(|it| self.rate(standby, it).bytes_per_second());
            self.saws(standby, pair[0]) || (before - now).abs() <= EVEN * now
        })
    }

    /// How fast a standby that is behind goes.
    pub fn rate(&self, standby: NodeId, stretch: &Stretch) -> Rate {
        stretch.rate(
            standby,
            self.saws(standby, stretch) || self.has_bbr(standby),
        )
    }

    /// Its rate follows a congestion window that grows until a loss cuts it.
    fn saws(&self, standby: NodeId, stretch: &Stretch) -> bool {
        const FULL: f64 = 0.9;
        let stream = &stretch.streams[standby.standby_index()];
        let fills_window = stream.in_flight.mean() >= FULL * stream.congestion_window.mean();
        let (link, congestion) = (
            self.topology.link_to(standby),
            self.topology.sender_tcp(standby).congestion,
        );
        // A queue this deep keeps the link busy through the cut.
        let cut = if congestion == Congestion::Reno {
            1.0
        } else {
            0.43
        };
        let path = link
            .bandwidth
            .rate()
            .map(|it| it.size_in(link.rtt.mul_f64(cut)));
        let stays_full = link.queue_size() >= path && self.fills_link(standby, stretch);
        (fills_window || stream.losses > 0) && !stays_full && !self.has_bbr(standby)
    }

    fn fills_link(&self, standby: NodeId, stretch: &Stretch) -> bool {
        let rate = stretch.rate(standby, false).bytes_per_second();
        let most = self.topology.link_to(standby).payload_rate();
        most.is_some_and(|most| rate >= (1.0 - 2.0 * EVEN) * most.bytes_per_second())
    }

    fn has_bbr(&self, standby: NodeId) -> bool {
        self.topology.sender_tcp(standby).congestion == Congestion::Bbr
    }

    fn is_lossy(&self, standby: NodeId) -> bool {
        self.topology.link_to(standby).loss.fraction() > 0.0
    }

    fn clients(&self) -> u64 {
        self.wal.load.commits.clients.into()
    }

    /// None while it is not clear.
    fn replay_is_behind(&self, standby: NodeId, pair: [&Stretch; 2]) -> Option<bool> {
        let Some(most) = self.wal.standbys[&standby].apply_rate.rate() else {
            return Some(false);
        };
        let streams = pair.map(|it| &it.streams[standby.standby_index()]);
        let is_outrun = pair.iter().all(|it| it.rate(standby, true) > most);
        // A reply comes just after a flush, so it shows that flush as waiting even if replay keeps up.
        match streams.map(|it| it.unreplayed.least > it.largest_flush) {
            [true, true] => Some(true),
            _ if is_outrun => Some(true),
            [false, false] if pair[1].rate(standby, true) <= most => Some(false),
            _ => None,
        }
    }

    /// Whether commits that wait for this standby return at once.
    pub fn serves_commits(&self, stream: StreamState) -> bool {
        let waits_for_replay = self.wal.load.commits.level == SynchronousCommit::RemoteApply;
        stream.is_synchronous && stream.is_level && !(waits_for_replay && stream.replay_is_behind)
    }

    fn commits(&self, pair: [&Stretch; 2], streams: &[StreamState]) -> Option<Commits> {
        let serving = streams
            .iter()
            .filter(|&&it| self.serves_commits(it))
            .count();
        if self.clients() == 0
            || (self.spec.has_synchronous_commits() && serving < self.wal.synchronous.count)
        {
            return Some(Commits::Held);
        }
        let fewest = pair[0].latencies.len().min(pair[1].latencies.len());
        let is_random = self.has_random_commits();
        let is_near = |[a, b]: [f64; 2], share: f64| (a - b).abs() <= share * b;
        let noise = if is_random || self.any_is_lossy() {
            4.0 / (fewest as f64).sqrt()
        } else {
            0.0
        };
        let has_even_rate = self.any_is_lossy()
            || is_near(pair.map(|it| self.commits_per_second(it)), EVEN + noise);
        let medians = pair.map(|it| it.latencies.value_at_quantile(0.5) as f64);
        let has_even_latency = is_random || is_near(medians, EVEN_LATENCY + noise);
        let has_schedule = self.wal.load.commits.per_second.is_some();
        match pair.map(|it| !it.overdue.is_zero()) {
            _ if fewest < FEWEST_POINTS => None,
            [true, true] if has_even_rate => Some(Commits::Overdue),
            [false, false] if has_even_latency && (has_schedule || has_even_rate) => {
                Some(Commits::Served)
            }
            _ => None,
        }
    }

    /// How many commits the clients make in a second, if they never pause.
    pub fn commits_per_second(&self, stretch: &Stretch) -> f64 {
        stretch.commits_per_second(self.has_random_commits() || self.any_is_lossy())
    }

    fn has_random_commits(&self) -> bool {
        self.spec.writes_page_images()
    }

    fn any_is_lossy(&self) -> bool {
        self.topology.standbys().any(|it| self.is_lossy(it))
    }

    /// How long a regime may be taken to go on, in a story of `story`, when `evidence` is what was seen of it.
    pub fn reach(
        &self,
        state: &State,
        evidence: &Stretch,
        load: Rate,
        story: Duration,
    ) -> Duration {
        // Twice the evidence lets it leap eight times as far, so a day takes about twenty of the shortest stretches.
        let stretches = evidence.length.div_duration_f64(self.shortest);
        let steady = 16.0 * self.shortest.as_secs_f64() * stretches.powi(3);
        let by_chance =
            (story.div_duration_f64(PATIENCE) - 1.0).max(0.0) * evidence.length.as_secs_f64();
        let doubts = self
            .topology
            .standbys()
            .map(|it| self.stream_doubt(it, state, evidence, load));
        let seconds = match doubts.fold(self.commit_doubt(state, evidence), Doubt::max) {
            Doubt::None => steady,
            Doubt::Direction if evidence.length < PATIENCE / 2 => 0.0,
            Doubt::Figures | Doubt::Direction => by_chance,
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    fn stream_doubt(
        &self,
        standby: NodeId,
        state: &State,
        evidence: &Stretch,
        load: Rate,
    ) -> Doubt {
        let losses = evidence.streams[standby.standby_index()].losses;
        match state.of(standby).flow {
            Flow::KeepingUp if self.is_lossy(standby) && losses < ENOUGH_LOSSES => Doubt::Figures,
            Flow::Behind if self.saws(standby, evidence) => {
                let rate = self.rate(standby, evidence).bytes_per_second();
                Doubt::of(rate, load.bytes_per_second(), losses)
            }
            _ => Doubt::None,
        }
    }

    fn commit_doubt(&self, state: &State, evidence: &Stretch) -> Doubt {
        if state.commits == Commits::Held || !self.has_random_commits() {
            return Doubt::None;
        }
        let (count, rate) = (evidence.latencies.len(), self.commits_per_second(evidence));
        // Just after a checkpoint a commit writes forty times its usual WAL. That matters unless all could carry it.
        let most = Rate::from_bytes_per_second(2.0 * rate * MOST_FOR_NEW_PAGES.bytes() as f64);
        let could_carry = |(&standby, own): (&NodeId, &StandbySpec)| {
            let limits = [
                self.spec.best_rate(standby),
                own.disk_rate.rate(),
                own.apply_rate.rate(),
            ];
            limits.into_iter().flatten().all(|limit| limit >= most)
        };
        let has_seen_all =
            evidence.length >= 2 * CHECKPOINT_CYCLE || self.wal.standbys.iter().all(could_carry);
        match self
            .wal
            .load
            .commits
            .per_second
            .filter(|_| state.commits == Commits::Overdue)
        {
            Some(wanted) => Doubt::of(rate, wanted.into(), count),
            None if count >= ENOUGH_COMMITS && has_seen_all => Doubt::None,
            None => Doubt::Figures,
        }
    }
}

/// What chance leaves open about a regime.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    Figures,
    /// Even whether its queue grows or shrinks.
    Direction,
}

impl Doubt {
    /// Of a queue that is served at `rate`, as seen over so many random `events`.
    fn of(rate: f64, demand: f64, events: u64) -> Self {
        let error = rate / (events.max(1) as f64).sqrt();
        if events == 0 || (rate - demand).abs() >= 3.0 * error {
            Self::Figures
        } else {
            Self::Direction
        }
    }
}

pub fn whole_cycles(length: Duration, cycle: Option<Duration>) -> Duration {
    cycle.map_or(length, |cycle| {
        cycle.mul_f64(length.div_duration_f64(cycle).ceil())
    })
}

fn has_seen_losses(standby: NodeId, pair: [&Stretch; 2]) -> bool {
    pair.iter().all(|it| {
        it.streams[standby.standby_index()].losses >= FEWEST_LOSSES
            || it.length >= LONG_BETWEEN_LOSSES
    })
}

/// A queue through which `passed` went in `length` is no longer or shorter than it was in the stretch before.
/// A drift moves both its least and its mean length, while a lump or a pause mostly moves only one.
fn is_stationary([earlier, later]: [&Queue; 2], passed: Size, length: Duration) -> bool {
    /// Half the time between two writes of the background load.
    const LUMP: Duration = Duration::from_micros(2500);
    let tolerance = passed.bytes() as f64 * (LUMP.div_duration_f64(length) + EVEN / 10.0);
    let by_least = earlier.least.bytes().abs_diff(later.least.bytes()) as f64;
    by_least.min((earlier.mean() - later.mean()).abs()) <= tolerance
}
