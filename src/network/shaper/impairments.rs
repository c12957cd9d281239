//! The description of a link, which means the same to netem, the emulator and the model.

use std::time::Duration;

use super::{Direction, Outages};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Rate, RateLimit, Share, Size, Spelling};

/// IPv4, TCP and TCP's timestamp option.
pub const TCP_IP_HEADERS: u32 = 52;

const MAX_RTT: Duration = Duration::from_secs(10);
pub const MAX_IN_FLIGHT: Size = Size::mib(2048);
const MTUS: std::ops::RangeInclusive<u32> = 576..=65_535;
const MIN_BANDWIDTH: Rate = Rate::from_bits_per_second(8_000);
const MAX_LOSS_BURST: u32 = 10_000;
/// A sender hands over up to 64KiB at once. On a short link, a queue of one bandwidth-delay
/// product would drop part of every such burst.
const QUEUE_FLOOR: Size = Size::kib(256);
/// On a slow link the floor would be seconds of delay, so it stops at this much.
const QUEUE_FLOOR_TIME: Duration = Duration::from_millis(100);
/// TCP's first flight must fit whatever the rate.
const QUEUE_FLOOR_PACKETS: u64 = 10;

#[derive(Debug, Clone, PartialEq)]
pub struct Impairments {
    pub rtt: Duration,
    /// Each way's delay is uniform within this much of half the RTT.
    pub jitter: Duration,
    pub reorder: bool,
    /// The share of wire segments lost.
    pub loss: Share,
    /// The mean length of a run of lost segments; 1 makes losses independent.
    pub loss_burst: u32,
    pub loss_both_ways: bool,
    /// Counts IP bytes.
    pub bandwidth: RateLimit,
    pub return_bandwidth: RateLimit,
    /// `None` is one bandwidth-delay product, with a floor.
    pub queue: Option<Size>,
    pub mtu: u32,
    pub offload: bool,
    pub outage: Outages,
    pub seed: u64,
}

impl Impairments {
    /// A link that does nothing to a packet.
    pub const NONE: Self = Self {
        rtt: Duration::ZERO,
        jitter: Duration::ZERO,
        reorder: false,
        loss: Share::ZERO,
        loss_burst: 1,
        loss_both_ways: false,
        bandwidth: RateLimit::Unlimited,
        return_bandwidth: RateLimit::Unlimited,
        queue: None,
        mtu: 1500,
        offload: true,
        outage: Outages::NONE,
        seed: 0,
    };

    pub fn check(&self) -> Result<()> {
        self.check_delay()
            .and_then(|()| self.check_loss())
            .and_then(|()| self.check_packets())
            .and_then(|()| self.check_capacity(Direction::Forward, "bandwidth"))
            .and_then(|()| self.check_capacity(Direction::Back, "return_bandwidth"))
            .map_err(Failure::input)
    }

    fn check_delay(&self) -> Result<(), String> {
        if self.rtt > MAX_RTT {
            return Err(format!(
                "rtt {} is over the limit of {}",
                self.rtt.spell(),
                MAX_RTT.spell()
            ));
        }
        if self.jitter > self.one_way_delay() {
            return Err(format!(
                "jitter {} is more than the delay each way, which is half of rtt {}; lower jitter \
                 or raise rtt",
                self.jitter.spell(),
                self.rtt.spell()
            ));
        }
        Ok(())
    }

    fn check_loss(&self) -> Result<(), String> {
        let burst = self.loss_burst;
        if !(1..=MAX_LOSS_BURST).contains(&burst) {
            return Err(format!(
                "loss_burst {burst} is outside 1 to {MAX_LOSS_BURST} segments"
            ));
        }
        // At least one segment gets through between two bursts.
        let most = f64::from(burst) / f64::from(burst + 1);
        if burst > 1 && self.loss.fraction() > most {
            return Err(format!(
                "bursts of {burst} segments can lose at most {:.1}%, not {}; raise loss_burst or \
                 lower loss",
                most * 100.0,
                self.loss.spell()
            ));
        }
        Ok(())
    }

    fn check_packets(&self) -> Result<(), String> {
        if !MTUS.contains(&self.mtu) {
            return Err(format!(
                "mtu {} is outside {} to {}",
                self.mtu,
                MTUS.start(),
                MTUS.end()
            ));
        }
        match self.queue {
            Some(queue) if queue.0 < self.mtu.into() => Err(format!(
                "queue {} cannot hold one packet of mtu {}; raise it",
                queue.spell(),
                self.mtu
            )),
            _ => Ok(()),
        }
    }

    fn check_capacity(&self, direction: Direction, name: &str) -> Result<(), String> {
        let Some(rate) = self.rate(direction) else {
            return Ok(());
        };
        if rate < MIN_BANDWIDTH {
            let (rate, least) = (rate.spell(), MIN_BANDWIDTH.spell());
            return Err(format!(
                "{name} {rate} is under {least}; write unlimited for no limit"
            ));
        }
        let in_flight =
            rate.size_in(self.one_way_delay()) + self.queue_in(direction).unwrap_or_default();
        if in_flight > MAX_IN_FLIGHT {
            return Err(format!(
                "this link would hold {in_flight} in flight, over the limit of {}; lower {name}, \
                 rtt or queue",
                MAX_IN_FLIGHT.spell()
            ));
        }
        Ok(())
    }

    pub fn one_way_delay(&self) -> Duration {
        self.rtt / 2
    }

    pub fn rate(&self, direction: Direction) -> Option<Rate> {
        match direction {
            Direction::Forward => self.bandwidth.rate(),
            Direction::Back => self.return_bandwidth.rate(),
        }
    }

    pub fn loss_in(&self, direction: Direction) -> Share {
        if direction == Direction::Forward || self.loss_both_ways {
            self.loss
        } else {
            Share::ZERO
        }
    }

    /// The queue in the WAL's direction. Nothing queues at an unlimited bandwidth.
    pub fn queue_size(&self) -> Option<Size> {
        self.queue_in(Direction::Forward)
    }

    pub fn queue_in(&self, direction: Direction) -> Option<Size> {
        let rate = self.rate(direction)?;
        let floor = QUEUE_FLOOR.min(rate.size_in(QUEUE_FLOOR_TIME));
        let floor = floor.max(Size(QUEUE_FLOOR_PACKETS * u64::from(self.mtu)));
        Some(self.queue.unwrap_or(rate.size_in(self.rtt).max(floor)))
    }

    /// The TCP payload of a full segment.
    pub fn mss(&self) -> u32 {
        self.mtu.saturating_sub(TCP_IP_HEADERS)
    }

    /// The TCP payload that the bandwidth allows.
    pub fn payload_rate(&self) -> Option<Rate> {
        let share = f64::from(self.mss()) / f64::from(self.mtu);
        self.bandwidth
            .rate()
            .map(|rate| Rate::from_bytes_per_second(rate.bytes_per_second() * share))
    }

    /// The loss at which TCP still carries `rate`, by the response functions of CUBIC and of Reno in RFC 9438.
    pub fn bearable_loss(&self, rate: Rate) -> f64 {
        let rtt = self.rtt.as_secs_f64();
        let segments = (rate.bytes_per_second() * rtt / f64::from(self.mtu)).max(1.0);
        (rtt / (segments / 1.054).powf(4.0 / 3.0)).max((1.22 / segments).powi(2))
    }
}
