//! The small accidents of timing that make one run on a real host differ from the next.
//!
//! Mostly they change nothing. But a buffer or a window that has grown never shrinks again, so in some set-ups
//! an accident in the first second decides the whole run.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::network::shaper::Impairments;
use crate::network::tcp::Timing;
use crate::network::topology::{NodeId, Topology};

/// Standbys that are started together connect within about this time.
const START_SPREAD: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chance {
    /// A sender takes this long to get its first WAL ready. The answer that starts the stream travels ahead,
    /// and so do the packets that its acknowledgement releases in each later round. They meet an empty queue,
    /// which keeps HyStart from ending slow start early.
    pub(super) first_message: Duration,
    pub(super) tcp: Timing,
    /// The end of a pause releases a whole window. If that leaves at once, the link's queue must hold it all. If a
    /// host spreads it over a round trip, the wire holds its share.
    spreads_bursts: bool,
}

impl Chance {
    pub const USUAL: Self = Self::new(6000, 200, 100);
    /// They span what the kernel's trace points show from run to run on the `tun` link.
    pub const UNUSUAL: [Self; 6] = [
        Self::new(2300, 203, 97),
        Self::new(3600, 240, 105),
        Self::new(4900, 200, 102),
        Self::new(7400, 205, 98),
        Self::new(8700, 206, 108),
        Self::new(10_100, 234, 100),
    ];
    /// The worst and the best that befall a standby which syncs for a round trip or more.
    pub const IN_PAUSES: [Self; 2] = [
        Self {
            tcp: Timing {
                has_spurts: false,
                ..Self::USUAL.tcp
            },
            ..Self::USUAL
        },
        Self {
            spreads_bursts: true,
            ..Self::USUAL
        },
    ];

    const fn new(first_message_micros: u64, slow_start_percent: u64, round_percent: u64) -> Self {
        Self {
            first_message: Duration::from_micros(first_message_micros),
            tcp: Timing {
                slow_start_percent,
                round_percent,
                has_spurts: true,
            },
            spreads_bursts: false,
        }
    }

    /// The link as the model's bursts, which take no time to send, must find it.
    pub(super) fn link(self, link: &Impairments) -> Impairments {
        let on_the_wire = link.bandwidth.rate().map(|rate| rate.size_in(link.rtt));
        let both = link
            .queue_size()
            .zip(on_the_wire)
            .filter(|_| self.spreads_bursts);
        Impairments {
            queue: both.map(|(queue, wire)| queue + wire).or(link.queue),
            ..link.clone()
        }
    }

    /// When `standby` connects. If those on one link did so at the same instant, the first would lead every
    /// round of slow start, and the others would always queue behind it.
    pub(super) fn start_delay(self, topology: &Topology, standby: NodeId) -> Duration {
        if topology.standbys_on(topology.uplink(standby).link) == 1 {
            return Duration::ZERO;
        }
        let seed = topology.link_to(standby).seed ^ self.first_message.as_nanos() as u64;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        (0..standby.number()).for_each(|_| random.jump());
        START_SPREAD.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX))
    }
}
