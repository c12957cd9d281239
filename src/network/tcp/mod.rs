//! A model of Linux's TCP. No I/O and no clock: the caller says what time it is.
//!
//! A [`Socket`] counts bytes and carries none. It works on bursts, as the kernel does with segmentation
//! offload, so its cost follows the time that is modelled more than the bytes. It assumes a path that
//! keeps order. Constants are Linux's defaults; each names its RFC or its counterpart in the kernel.
//!
//! This arithmetic runs millions of times a second, so inside this module times and sizes are plain integers.

mod congestion;
mod handshake;
mod memory;
mod ranges;
mod receive;
mod segment;
mod send;
mod socket;

pub use congestion::Algorithm;
pub use handshake::Handshake;
pub use segment::Segment;
pub use send::Report;
pub use socket::Socket;

use std::time::Duration;

use crate::values::units::Size;

type Nanos = u64;
/// An amount, or a position in the stream. Positions start at 0 and never wrap.
type Bytes = u64;
type Segments = u64;

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1000 * MILLISECOND;
const NEVER: Nanos = Nanos::MAX;

/// The kernel's clock ticks 250 times a second, as Debian's does (`CONFIG_HZ`).
const JIFFY: Nanos = 4 * MILLISECOND;

/// The first level of the timer wheel holds this many ticks. Each further one is eight times as long and as coarse.
const FINEST_LEVEL: u64 = 63;

/// A timer counts whole ticks, and fires at the end of its slot in the wheel (`calc_wheel_index`). So one of a
/// second is up to 32 ms late, and one of a minute up to 2 s.
fn timer_expiry(now: Nanos, delay: Nanos) -> Nanos {
    let ticks = delay.div_ceil(JIFFY);
    let level = (ticks / FINEST_LEVEL)
        .checked_ilog(8)
        .map_or(0, |it| it + 1);
    let shift = 3 * level;
    ((((now / JIFFY + ticks) >> shift) + 1) << shift) * JIFFY
}

/// The congestion window of a new connection (RFC 6928).
const INITIAL_WINDOW: Segments = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    pub mss: u32,
    pub algorithm: Algorithm,
    pub send_buffer: BufferSize,
    pub receive_buffer: BufferSize,
    pub nodelay: bool,
    pub slow_start_after_idle: bool,
    /// Whether the segments of a burst reach the receiver as one packet, which takes less memory.
    pub offload: bool,
    /// BBR picks its first phase at random, from this seed.
    pub seed: u64,
    pub timing: Timing,
    /// `TCP_USER_TIMEOUT`.
    pub user_timeout: Option<Duration>,
}

/// Where the timing of single packets, which differs from run to run on a real host, has a lasting effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    /// Slow start ends at this percentage of the largest flight. It is 200, or more if a late burst has made
    /// one flight larger than the model's.
    pub slow_start_percent: u64,
    /// A round of the receiver's autotuning lasts this percentage of its round trip. That decides whether the
    /// first packets of a flight count in this round or in the next.
    pub round_percent: u64,
    /// The receive buffer leaps ahead when a round reads much more than any before. Without such rounds it only
    /// keeps up.
    pub has_spurts: bool,
}

/// A socket's buffer, with the kernel's overhead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferSize {
    pub initial: Size,
    /// The most that autotuning gives.
    pub most: Size,
    /// The program has set a size, which turns autotuning off.
    pub is_fixed: bool,
}
