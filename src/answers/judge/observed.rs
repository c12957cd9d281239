//! One run and what was measured of it, seen from one standby.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::network::shaper::Impairments;
use crate::network::tcp_settings::TcpSettings;
use crate::network::topology::NodeId;
use crate::replication::receiver::ReceiverFlush;
use crate::results::{
    Following, MeasuredWindow, Measurement, StreamMeasurement, TcpSummary, TimeShares,
};
use crate::spec::{LagTarget, RunSpec, StandbySpec, Targets};
use crate::values::units::{Rate, Size};
use crate::values::words;

/// By how many times a peak may be higher in another run: without loss, under loss, and under loss in a run that
/// was over before TCP's window had met its worst.
const SPREAD: f64 = 1.1;
const SPREAD_UNDER_LOSS: f64 = 2.0;
const SPREAD_OF_A_SHORT_LOSSY_RUN: f64 = 10.0;
const LONG_UNDER_LOSS: Duration = Duration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Observed {
    pub spec: Arc<RunSpec>,
    pub measurement: Arc<Measurement>,
    /// The standby whose link, disk and stream the methods describe.
    pub(super) node: NodeId,
}

/// A lag, in time and in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Behind {
    pub time: Duration,
    pub size: Size,
}

impl Behind {
    pub fn times(self, factor: f64) -> Self {
        Self {
            time: self.time.mul_f64(factor),
            size: Size((self.size.bytes() as f64 * factor) as u64),
        }
    }

    /// Its size grows with its time.
    pub fn lasting(self, time: Duration) -> Self {
        let factor = time.div_duration_f64(self.time.max(Duration::from_micros(1)));
        Self {
            time,
            ..self.times(factor)
        }
    }

    pub fn exceeds(self, target: LagTarget) -> bool {
        match target {
            LagTarget::Time(time) => self.time > time,
            LagTarget::Size(size) => self.size > size,
        }
    }
}

impl fmt::Display for Behind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", words::time(self.time), self.size)
    }
}

impl Observed {
    /// Seen from the first standby.
    pub fn new(spec: RunSpec, measurement: Measurement) -> Self {
        Self {
            spec: Arc::new(spec),
            measurement: Arc::new(measurement),
            node: NodeId::FIRST_STANDBY,
        }
    }

    pub(super) fn seen_from(&self, node: NodeId) -> Self {
        Self {
            node,
            ..self.clone()
        }
    }

    pub(super) fn name(&self) -> String {
        self.spec.name(self.node)
    }

    /// It is in a cluster, and has its link and its host to itself.
    pub(super) fn is_one_of_a_kind(&self) -> bool {
        self.spec.is_cluster() && self.sharers() == 1
    }

    /// What advice calls the host that the standby streams from.
    pub(super) fn sending_host(&self) -> String {
        let upstream = self.spec.topology.upstream_standby(self.node);
        upstream.map_or_else(
            || "the primary".to_owned(),
            |upstream| self.spec.name(upstream),
        )
    }

    pub(super) fn receiving_host(&self) -> String {
        if self.is_one_of_a_kind() {
            self.name()
        } else {
            "the standby".to_owned()
        }
    }

    pub(super) fn stream(&self) -> &StreamMeasurement {
        &self.measurement.streams[self.node.standby_index()]
    }

    pub(super) fn window(&self) -> Option<&MeasuredWindow> {
        self.stream().window.as_ref()
    }

    pub(super) fn length(&self) -> Duration {
        self.window().map_or(Duration::ZERO, |window| window.length)
    }

    pub(super) fn throughput(&self) -> Rate {
        Rate::from_bytes_per_second(self.window().map_or(0.0, |window| window.bytes_per_second))
    }

    pub(super) fn tcp(&self) -> Option<&TcpSummary> {
        self.window()?.tcp.as_ref()
    }

    pub(super) fn activity(&self) -> TimeShares {
        self.window()
            .and_then(|window| window.activity.shares().cloned())
            .unwrap_or_default()
    }

    pub(super) fn following(&self) -> Option<&Following> {
        self.window()?.following.as_ref()
    }

    /// That of every standby which is judged with this one.
    pub(super) fn all_following(&self) -> impl Iterator<Item = &Following> {
        let streams = self.measurement.streams.iter();
        streams
            .filter(|stream| stream.standby == self.node || !self.spec.is_cluster())
            .filter_map(|stream| stream.window.as_ref()?.following.as_ref())
    }

    pub(super) fn link(&self) -> &Impairments {
        self.spec.topology.link_to(self.node)
    }

    pub(super) fn sender_tcp(&self) -> &TcpSettings {
        self.spec.topology.sender_tcp(self.node)
    }

    pub(super) fn receiver_tcp(&self) -> &TcpSettings {
        self.spec.topology.tcp(self.node)
    }

    pub(super) fn standby(&self) -> Option<&StandbySpec> {
        self.spec.wal().map(|wal| &wal.standbys[&self.node])
    }

    /// How many standbys share the link.
    pub(super) fn sharers(&self) -> u32 {
        self.spec
            .topology
            .standbys_on(self.spec.topology.uplink(self.node).link)
    }

    /// What one standby needs in flight to fill its share of the link.
    pub(super) fn link_holds(&self) -> Option<Size> {
        Some(
            self.link()
                .payload_rate()?
                .size_in(self.link().rtt / self.sharers()),
        )
    }

    /// Some link that its WAL crosses loses packets.
    pub(super) fn is_lossy(&self) -> bool {
        let topology = &self.spec.topology;
        topology
            .path(self.node)
            .any(|it| topology.link_to(it).loss.fraction() > 0.0)
    }

    /// An event holds up its WAL.
    pub(super) fn has_setback(&self) -> bool {
        let path = self.spec.topology.path(self.node);
        !self.spec.story.setbacks(path).is_empty()
    }

    pub(super) fn applied(&self) -> Option<Rate> {
        (self.stream().applied(&self.spec)).map(Rate::from_bytes_per_second)
    }

    pub(super) fn targets(&self) -> Targets {
        self.spec
            .wal()
            .map(|wal| wal.plans[&self.node].targets)
            .unwrap_or_default()
    }

    pub(super) fn commits_asked(&self) -> Option<u32> {
        self.spec.live_load()?.commits.per_second
    }

    /// Of commit latency, in the worst part of the load's period.
    pub(super) fn p99(&self) -> Option<Duration> {
        let worst = self.measurement.worst_commits.as_ref();
        let latency =
            (worst.map(|it| &it.latency_ms)).or(self.measurement.commit_latency_ms.as_ref());
        Some(Duration::from_secs_f64(latency?.p99 / 1e3))
    }

    pub(super) fn longest_stall(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.measurement.longest_stall?.seconds).ok()
    }

    /// The apply lag of whichever standby that is judged with this one had the most. A server that reports no
    /// times has them worked out from the bytes.
    pub(super) fn peak_lag(&self) -> Option<Behind> {
        let lags = self.all_following().map(|following| {
            let (lag, size) = (&following.lag.apply, Size(following.lag.apply.max_bytes));
            let written = Rate::from_bytes_per_second(following.wal_bytes_per_second);
            let time = lag.max_ms.map(|ms| Duration::from_secs_f64(ms / 1e3));
            let time = time.unwrap_or_else(|| written.max(Rate::mbit(1)).time_for(size));
            Behind { time, size }
        });
        lags.reduce(|a, b| Behind {
            time: a.time.max(b.time),
            size: a.size.max(b.size),
        })
    }

    pub(super) fn spread_of_peaks(&self) -> f64 {
        match self.is_lossy() {
            true if self.length() < LONG_UNDER_LOSS => SPREAD_OF_A_SHORT_LOSSY_RUN,
            true => SPREAD_UNDER_LOSS,
            false => SPREAD,
        }
    }

    /// The same for the peak lag. Loss does not lengthen the part of it that an event or replay explains.
    pub(super) fn spread_of_the_lag(&self) -> f64 {
        let times = self
            .following()
            .and_then(|it| it.lag.flush.max_ms.zip(it.lag.apply.max_ms));
        let setbacks = self.spec.story.setbacks(self.spec.topology.path(self.node));
        let longest = setbacks
            .iter()
            .map(|it| it.length)
            .max()
            .unwrap_or_default();
        let of_the_stream = times.map_or(1.0, |(flush_ms, apply_ms)| {
            (flush_ms - longest.as_secs_f64() * 1e3) / apply_ms
        });
        SPREAD.max(1.0 + (self.spread_of_peaks() - 1.0) * of_the_stream)
    }

    pub(super) fn syncs_in_background(&self) -> bool {
        self.standby()
            .is_some_and(|it| it.flush == ReceiverFlush::Background)
    }

    /// How long one of the standby's fsyncs takes, on average.
    pub(super) fn mean_fsync(&self) -> Duration {
        let fsyncs = self.window().map_or(0, |window| window.fsyncs).max(1);
        self.length()
            .mul_f64(self.activity().receiver_syncing / fsyncs as f64)
    }

    /// The load neither varies nor is interrupted, so its lag should be level.
    fn is_steady(&self) -> bool {
        self.spec.story.period.is_none() && !self.has_setback()
    }

    /// A failover came before the run could show what becomes of a backlog.
    pub(super) fn was_cut_short(&self) -> bool {
        self.spec.story.primary_lost.is_some() && !self.is_steady()
    }

    /// Only a duration or a volume that was given can end before that.
    pub(super) fn covers_the_period(&self) -> bool {
        let played = self.spec.measuring.duration().unwrap_or(self.length());
        self.spec.story.period.is_none_or(|period| played >= period)
    }

    /// Some standby took less than the primary wrote.
    pub(super) fn fell_behind(&self) -> bool {
        /// A window ends at a flush, so a little less than all is flushed in it.
        const DELIVERED: f64 = 0.95;
        let Some(following) = self.following().filter(|_| !self.was_cut_short()) else {
            return false;
        };
        if self.is_steady() {
            // A simulated standby's replay rate is known exactly, and is judged by itself.
            let is_real = self.spec.postgres_nodes().is_some();
            return self
                .all_following()
                .any(|it| it.flush_lag_grew || (is_real && it.apply_lag_grew));
        }
        match following.recovered {
            Some(recovered) => !recovered.is_full(),
            None => {
                self.throughput().bytes_per_second() < DELIVERED * following.wal_bytes_per_second
            }
        }
    }

    /// The standby fell so far behind that the sender always had WAL to send.
    pub(super) fn is_saturated(&self) -> bool {
        const FAR_BEHIND: f64 = 0.8;
        let written = self
            .following()
            .map_or(0.0, |following| following.wal_bytes_per_second);
        // An upstream may have had nothing to send.
        self.spec.topology.upstream_standby(self.node).is_none()
            && self.is_steady()
            && self.fell_behind()
            && self.throughput().bytes_per_second() < FAR_BEHIND * written
    }
}
