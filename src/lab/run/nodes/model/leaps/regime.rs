//! Telling that two stretches in a row show the same steady regime.

use std::time::Duration;

use super::stretch::{Queue, StreamStretch, Stretch};
use super::trust::Care;
use crate::lab::run::sample::{Sample, Samples};
use crate::network::tcp_settings::Congestion;
use crate::network::topology::{NodeId, Topology};
use crate::replication::primary::SynchronousCommit;
use crate::spec::{RunSpec, WalStream};
use crate::values::units::{Rate, Size};

/// The rates of two stretches may differ by this share.
const EVEN: f64 = 0.005;
/// The same for their mean lags, and for the median latencies of their commits.
const EVEN_LATENCY: f64 = 0.05;
/// A rate is told from no fewer deliveries or commits than this.
const FEWEST_POINTS: u64 = 4;
/// BBR empties the path every ten seconds, to measure it.
const BBR_CYCLE: Duration = Duration::from_millis(10_400);
/// Mean lags may also differ by this many bytes.
const FEW_RECORDS: f64 = 2048.0;
/// A step is light if the busiest is this many times as high, and the stream would carry that much.
const LIGHT_STEP: f64 = 3.0;
/// A few keepalives.
const IDLE_TRAFFIC: Size = Size(256);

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
    /// There are no clients, or they wait for the primary or for a standby that is not level.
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
    pub care: Care,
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
        let has_bbr = |it| topology.sender_tcp(it).congestion == Congestion::Bbr;
        let least = if topology.standbys().any(has_bbr) {
            BBR_CYCLE
        } else {
            Duration::from_millis(500)
        };
        let shortest = (round * 8).max(least);
        Self {
            spec,
            topology,
            wal,
            upstreams_first: topology.upstreams_first(),
            shortest: whole_cycles(shortest, cycle),
            care: if spec.measuring.is_rough {
                Care::ROUGH
            } else {
                Care::USUAL
            },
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
            let flow = self.flow(standby, pair, is_synchronous, load)?;
            let is_supplied = upstream.map_or(load > Rate::ZERO, |it| it.flow.carries_wal());
            if flow == Flow::Idle && is_supplied {
                return None;
            }
            streams[standby.standby_index()] = StreamState {
                flow,
                replay_is_behind: flow.carries_wal()
                    && self.replay_is_behind(&now[&standby], standby, pair)?,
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
        let is_down = |it: &Sample| it.load.is_some_and(|load| load.primary.uptime.is_down);
        let commits = match now.values().any(is_down) {
            true => Commits::Held,
            false => self.commits(pair, &streams)?,
        };
        if commits != Commits::Held && direct.contains(&Flow::Idle) {
            return None;
        }
        Some(State {
            follows_load: direct.contains(&Flow::KeepingUp) || direct.contains(&Flow::Idle),
            streams,
            commits,
        })
    }

    fn flow(
        &self,
        standby: NodeId,
        pair: [&Stretch; 2],
        is_synchronous: bool,
        load: Rate,
    ) -> Option<Flow> {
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
        let has_seen_losses = !self.is_lossy(standby) || self.has_seen_losses(standby, pair);
        if (both(|it| it.has_caught_up) || is_waited_for)
            && is_stationary(
                streams.map(|it| &it.unflushed),
                streams[1].flushed,
                pair[1].length,
            )
        {
            let [before, after] = streams.map(|it| it.unflushed.mean());
            let is_random = self.any_is_lossy() || self.has_random_commits();
            // The least lag is back to its usual before the end of a rise is out of the mean.
            let is_even = is_random
                || (before - after).abs() <= EVEN_LATENCY * after + FEW_RECORDS
                || pair[0].length >= self.shortest * 8;
            let knows_losses = has_seen_losses || !self.feels_losses(standby, load);
            return (knows_losses && is_even).then_some(Flow::KeepingUp);
        }
        (is_behind && has_seen_losses && self.has_even_rate(standby, pair)).then_some(Flow::Behind)
    }

    fn has_seen_losses(&self, standby: NodeId, pair: [&Stretch; 2]) -> bool {
        pair.iter().all(|it| {
            it.streams[standby.standby_index()].losses >= self.care.fewest_losses
                || it.length >= self.long_stretch()
        })
    }

    /// No regime needs longer stretches than this, once it has shown.
    pub fn long_stretch(&self) -> Duration {
        self.care.patience / 10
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
            || (saws && !self.has_seen_losses(standby, pair))
            || (has_grown && !saws && !self.is_saturated(standby, pair[1]))
        {
            return false;
        }
        let [before, after] = pair.map(|it| self.rate(standby, it).bytes_per_second());
        let losses = earlier.losses.min(later.losses);
        let tolerance = if saws && losses >= self.care.fewest_losses {
            1.5 * after / (losses as f64).sqrt()
        } else {
            // A lag grows or shrinks by the difference of two rates, so that is what must be known well.
            let supplied = Rate::of(pair[1].written, pair[1].length).bytes_per_second();
            EVEN * (2.0 * (after - supplied).abs()).clamp(after / 10.0, after)
        };
        // A rate that has not come to rest by now never will, and its mean must do.
        let tolerance = tolerance
            * (2.0 * pair[0].length.div_duration_f64(self.long_stretch()))
                .powi(2)
                .max(1.0);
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
        let saws = self.saws(standby, stretch);
        let rate = stretch.rate(standby, saws || self.has_bbr(standby));
        let (stream, link) = (
            &stretch.streams[standby.standby_index()],
            self.topology.link_to(standby),
        );
        let expected = stream.counts.forward.segments * link.loss.fraction();
        if !saws
            || !stream.fills_window()
            || link.loss_burst > 1
            || expected < self.care.fewest_losses as f64
        {
            return rate;
        }
        // A stretch has had more or fewer losses than its share. The rate goes with about their square root.
        let drops = stream.counts.forward.queue_drops;
        let luck = (stream.counts.forward.loss_drops + drops + 1.0) / (expected + drops + 1.0);
        Rate::from_bytes_per_second(rate.bytes_per_second() * luck.sqrt())
    }

    /// Its rate follows a congestion window that grows until a loss cuts it.
    pub fn saws(&self, standby: NodeId, stretch: &Stretch) -> bool {
        let stream = &stretch.streams[standby.standby_index()];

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
        let stays_full = link.queue_size() >= path && self.is_saturated(standby, stretch);
        (stream.fills_window() || stream.losses > 0) && !stays_full && !self.has_bbr(standby)
    }

    /// It goes as fast as its link or its disk can, so no larger window would help.
    fn is_saturated(&self, standby: NodeId, stretch: &Stretch) -> bool {
        let rate = stretch.rate(standby, false).bytes_per_second();
        let most = self.topology.link_to(standby).payload_rate();
        most.is_some_and(|most| rate >= (1.0 - 2.0 * EVEN) * most.bytes_per_second())
            || !stretch.streams[standby.standby_index()].has_waited
    }

    fn has_bbr(&self, standby: NodeId) -> bool {
        self.topology.sender_tcp(standby).congestion == Congestion::Bbr
    }

    pub fn is_lossy(&self, standby: NodeId) -> bool {
        self.topology.link_to(standby).loss.fraction() > 0.0
    }

    /// A light step of the load shrugs off its rare losses, and the worst moments come in a heavier one. Commits
    /// are another matter, since a thin stream repairs a loss more slowly, and so is Reno, which bears less.
    pub fn feels_losses(&self, standby: NodeId, load: Rate) -> bool {
        let (link, ample) = (self.topology.link_to(standby), load.times(LIGHT_STEP));
        let is_light = self.wal.load.wal_rate.busiest() >= Some(ample)
            && link.loss.fraction() <= link.bearable_loss(ample)
            && self.topology.sender_tcp(standby).congestion != Congestion::Reno;
        self.is_lossy(standby) && (self.clients() > 0 || !is_light)
    }

    fn clients(&self) -> u64 {
        self.wal.load.commits.clients.into()
    }

    /// None while it is not clear.
    fn replay_is_behind(&self, now: &Sample, standby: NodeId, pair: [&Stretch; 2]) -> Option<bool> {
        let Some(most) = self.wal.replay_rate(standby, now.at) else {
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
        /// After this many commits of each client, the one that is under way hardly counts.
        const MANY_ROUNDS: u64 = 200;
        let is_long = stretch.latencies.len() >= MANY_ROUNDS * self.clients();
        stretch.commits_per_second(is_long || self.has_random_commits() || self.any_is_lossy())
    }

    pub fn has_random_commits(&self) -> bool {
        self.spec.writes_page_images()
    }

    fn any_is_lossy(&self) -> bool {
        self.topology.standbys().any(|it| self.is_lossy(it))
    }
}

pub fn whole_cycles(length: Duration, cycle: Option<Duration>) -> Duration {
    cycle.map_or(length, |cycle| {
        cycle.mul_f64(length.div_duration_f64(cycle).ceil())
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
