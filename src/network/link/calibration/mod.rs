//! Measures what a link does against what it was asked to do.

mod traffic;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::traffic::{Datagrams, flow};
use super::Lab;
use crate::network::LinkWarning;
use crate::network::shaper::{Counters, Direction, TCP_IP_HEADERS};
use crate::network::topology::NodeId;
use crate::sys;
use crate::values::failure::{Failure, Result};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Rate, Size, keywords};

/// A trial measures the link to this node.
const STANDBY: NodeId = NodeId::FIRST_STANDBY;
/// Standard deviations that hold 99% of a normal distribution.
const Z_99: f64 = 2.576;
const SMALL_PACKET: usize = 64;

keywords! {
    pub enum Trial {
        Rtt = "rtt",
        Jitter = "jitter",
        Reorder = "reorder",
        Loss = "loss",
        TcpLoss = "tcp-loss",
        LossBurst = "loss-burst",
        Bandwidth = "bandwidth",
        ReturnBandwidth = "return-bandwidth",
        Queue = "queue",
        Mtu = "mtu",
        Outage = "outage",
        Memory = "memory",
        HighestRate = "highest-rate",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub unit: String,
    /// `None` where there is no right answer.
    pub asked: Option<f64>,
    pub measured: f64,
    /// How far apart the two may be.
    pub tolerance: Option<f64>,
    pub warnings: Vec<String>,
}

impl Reading {
    fn new(unit: &str, asked: f64, measured: f64, tolerance: f64) -> Self {
        Self {
            asked: Some(asked),
            tolerance: Some(tolerance),
            ..Self::open_ended(unit, measured)
        }
    }

    fn open_ended(unit: &str, measured: f64) -> Self {
        Self {
            unit: unit.to_owned(),
            asked: None,
            measured,
            tolerance: None,
            warnings: Vec::new(),
        }
    }

    pub fn on_target(&self) -> Option<bool> {
        Some((self.measured - self.asked?).abs() <= self.tolerance?)
    }
}

impl Trial {
    /// Whether its figure is the same however late the packets are.
    pub fn only_counts(self) -> bool {
        matches!(
            self,
            Self::Reorder | Self::Loss | Self::TcpLoss | Self::LossBurst
        )
    }

    /// The lab must have the impairment that the trial is about, and no other that disturbs it.
    pub fn run(self, lab: &Lab) -> Result<Reading> {
        let reading = match self {
            Self::Rtt => rtt(lab),
            Self::Jitter => jitter(lab),
            Self::Reorder => reorder(lab),
            Self::Loss => loss(lab),
            Self::TcpLoss => tcp_loss(lab),
            Self::LossBurst => loss_burst(lab),
            Self::Bandwidth => bandwidth(lab, Direction::Forward),
            Self::ReturnBandwidth => bandwidth(lab, Direction::Back),
            Self::Queue => queue(lab),
            Self::Mtu => mtu(lab),
            Self::Outage => outage(lab),
            Self::Memory => memory(lab),
            Self::HighestRate => highest_rate(lab),
        };
        lab.check()?;
        let mut warnings = counters(lab).warnings();
        if self == Self::HighestRate || self.only_counts() {
            // Flat out, the emulator is the bottleneck, so it is bound to be late.
            warnings.retain(|warning| !matches!(warning, LinkWarning::LateDelivery { .. }));
        }
        Ok(Reading {
            warnings: warnings.iter().map(LinkWarning::to_string).collect(),
            ..reading?
        })
    }
}

fn counters(lab: &Lab) -> Counters {
    lab.counters(lab.topology().uplink(STANDBY).link)
        .unwrap_or_default()
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// In milliseconds.
struct Quartiles {
    lower: f64,
    median: f64,
    upper: f64,
}

fn rtt_quartiles(lab: &Lab, probes: usize) -> Result<Quartiles> {
    let mut trips = lab.round_trips(STANDBY, probes)?;
    trips.sort();
    let at = |quarter: usize| millis(trips[trips.len() * quarter / 4]);
    Ok(Quartiles {
        lower: at(1),
        median: at(2),
        upper: at(3),
    })
}

fn rtt(lab: &Lab) -> Result<Reading> {
    let Quartiles { median, .. } = rtt_quartiles(lab, 21)?;
    Ok(Reading::new(
        "ms",
        millis(lab.impairments(STANDBY).rtt),
        median,
        0.3,
    ))
}

fn jitter(lab: &Lab) -> Result<Reading> {
    // Two uniform delays of ± j add up to a triangle, whose quartiles are (4 − 2√2) j apart.
    let Quartiles { lower, upper, .. } = rtt_quartiles(lab, 400)?;
    let asked = millis(lab.impairments(STANDBY).jitter);
    Ok(Reading::new(
        "ms",
        asked,
        (upper - lower) / (4.0 - 8f64.sqrt()),
        asked / 5.0,
    ))
}

/// With reordering, half of the packets that are sent together overtake the one before. Without it, none do.
fn reorder(lab: &Lab) -> Result<Reading> {
    const COUNT: u32 = 2000;
    let mut packets = Datagrams::open(lab, SMALL_PACKET)?;
    packets.stream(COUNT)?;
    let mut places = vec![0; COUNT as usize];
    for (place, &number) in packets.arrived.iter().enumerate() {
        places[number as usize] = place;
    }
    let percent = places.windows(2).filter(|pair| pair[1] < pair[0]).count() as f64 * 100.0
        / f64::from(COUNT);
    let (asked, tolerance) = if lab.impairments(STANDBY).reorder {
        (50.0, 5.0)
    } else {
        (0.0, 0.0)
    };
    Ok(Reading::new("% overtake", asked, percent, tolerance))
}

fn binomial(lab: &Lab, lost: u64, sent: u64) -> Reading {
    let (share, sent) = (lab.impairments(STANDBY).loss.fraction(), sent.max(1) as f64);
    let tolerance = Z_99 * (share * (1.0 - share) / sent).sqrt();
    Reading::new(
        "%",
        100.0 * share,
        100.0 * lost as f64 / sent,
        100.0 * tolerance,
    )
}

fn loss(lab: &Lab) -> Result<Reading> {
    const COUNT: u32 = 20_000;
    let mut packets = Datagrams::open(lab, SMALL_PACKET)?;
    packets.stream(COUNT)?;
    Ok(binomial(
        lab,
        u64::from(COUNT) - packets.arrived.len() as u64,
        COUNT.into(),
    ))
}

fn writer_info(lab: &Lab, duration: Duration) -> Result<TcpInfo> {
    let info = flow(lab, Direction::Forward, Duration::ZERO, duration)?.info;
    info.ok_or_else(|| Failure::failed("this kernel does not report TCP's counters"))
}

/// TCP sends again each wire segment that was lost, however offload had batched it.
fn tcp_loss(lab: &Lab) -> Result<Reading> {
    let info = writer_info(lab, Duration::from_secs(1))?;
    Ok(binomial(
        lab,
        info.retransmitted_segments,
        info.sent_segments,
    ))
}

fn loss_burst(lab: &Lab) -> Result<Reading> {
    let mut packets = Datagrams::open(lab, SMALL_PACKET)?;
    packets.stream(100_000)?;
    let bursts = packets.gaps().count().max(1) as f64;
    let asked = f64::from(lab.impairments(STANDBY).loss_burst);
    let mean = packets.gaps().map(|gap| gap.len()).sum::<usize>() as f64 / bursts;
    // The lengths are geometric.
    Ok(Reading::new(
        "segments",
        asked,
        mean,
        Z_99 * (asked * (asked - 1.0) / bursts).sqrt(),
    ))
}

fn ip_mbit(lab: &Lab, payload: Rate) -> f64 {
    let link = lab.impairments(STANDBY);
    payload.as_mbit_per_second() * f64::from(link.mtu) / f64::from(link.mss())
}

fn bandwidth(lab: &Lab, direction: Direction) -> Result<Reading> {
    let asked = lab
        .impairments(STANDBY)
        .rate(direction)
        .unwrap_or_default()
        .as_mbit_per_second();
    let flow = flow(
        lab,
        direction,
        Duration::from_millis(400),
        Duration::from_secs(1),
    )?;
    Ok(Reading::new(
        "Mbit/s",
        asked,
        ip_mbit(lab, flow.payload_rate),
        asked * 0.02,
    ))
}

/// When a sudden burst meets a slow link, only the packets that fitted in the queue arrive.
fn queue(lab: &Lab) -> Result<Reading> {
    const PACKET: usize = 1024;
    let asked = lab
        .impairments(STANDBY)
        .queue_size()
        .unwrap_or_default()
        .as_usize()
        / PACKET;
    let mut packets = Datagrams::open(lab, PACKET)?;
    packets.send(2 * asked as u32)?;
    packets.drain();
    // A few leave while the burst is still coming in.
    Ok(Reading::new(
        "KiB",
        asked as f64,
        packets.arrived.len() as f64,
        asked as f64 / 10.0,
    ))
}

fn mtu(lab: &Lab) -> Result<Reading> {
    let largest = writer_info(lab, Duration::from_millis(100))?.mss + Size(TCP_IP_HEADERS.into());
    Ok(Reading::new(
        "bytes",
        lab.impairments(STANDBY).mtu.into(),
        largest.0 as f64,
        0.0,
    ))
}

fn outage(lab: &Lab) -> Result<Reading> {
    let outage = lab
        .impairments(STANDBY)
        .outage
        .iter()
        .next()
        .ok_or_else(|| Failure::input("there is no outage"))?;
    let mut packets = Datagrams::open(lab, SMALL_PACKET)?;
    lab.start_clock();
    let sent = packets.tick(
        outage.end().as_millis() as u32 + 50,
        Duration::from_millis(1),
    )?;
    let silence = packets
        .gaps()
        .map(|gap| sent[gap.end as usize] - sent[gap.start as usize])
        .sum();
    Ok(Reading::new(
        "ms",
        millis(outage.length),
        millis(silence),
        5.0,
    ))
}

/// The whole process's peak, against the most that the link and its queue held.
fn memory(lab: &Lab) -> Result<Reading> {
    const CONSTANT_MIB: f64 = 16.0;
    flow(
        lab,
        Direction::Forward,
        Duration::ZERO,
        Duration::from_secs(4),
    )?;
    let link = lab.impairments(STANDBY);
    let on_the_way = link
        .bandwidth
        .rate()
        .unwrap_or_default()
        .size_in(link.one_way_delay());
    let queued = Size(counters(lab).forward.peak_queue_bytes);
    let peak = sys::peak_memory().unwrap_or_default();
    Ok(Reading::new(
        "MiB",
        (on_the_way + queued).as_mib(),
        peak.as_mib(),
        CONSTANT_MIB,
    ))
}

fn highest_rate(lab: &Lab) -> Result<Reading> {
    let flow = flow(
        lab,
        Direction::Forward,
        // At 80 ms, slow start fills the largest buffers in about 1.2 s.
        Duration::from_millis(1800),
        Duration::from_secs(1),
    )?;
    Ok(Reading::open_ended(
        "Mbit/s",
        ip_mbit(lab, flow.payload_rate),
    ))
}
