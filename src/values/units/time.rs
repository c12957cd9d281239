use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use super::{BadValue, Quantity, Spelling, decimal};

/// A point in real or virtual time, in nanoseconds since its clock started.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Moment(u64);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    pub const fn since_start(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

/// Stops at [`Moment::NEVER`].
impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(
            self.0
                .saturating_add(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)),
        )
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, time: Duration) {
        *self = *self + time;
    }
}

/// Stops at zero.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Spelling for Duration {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let quantity = Quantity::split(text, "80ms or 30s")?;
        if quantity.is_bare_zero() {
            return Ok(Self::ZERO);
        }
        // In lower case, because humantime reads `M` as months.
        let humane = |text: &str| {
            humantime::parse_duration(&text.to_lowercase().replace(['µ', 'μ'], "u")).ok()
        };
        let nanos = |time: Self| {
            u64::try_from(time.as_nanos())
                .ok()
                .filter(|&nanos| nanos < 1 << 60)
        };
        let refusal = || {
            BadValue::new(
                text,
                "needs a unit of time (us, ms, s, min or h), as in 80ms",
            )
        };
        if quantity.unit.contains(|c: char| c.is_ascii_digit()) {
            // Several parts, as in `1h 30min`.
            return humane(quantity.text)
                .and_then(nanos)
                .map(Self::from_nanos)
                .ok_or_else(refusal);
        }
        let scale = humane(&format!("1{}", quantity.unit))
            .and_then(nanos)
            .ok_or_else(refusal)?;
        quantity.times(scale).map(Self::from_nanos)
    }

    fn spell(&self) -> String {
        match u64::try_from(self.as_nanos()).unwrap_or(u64::MAX) {
            nanos @ 1_000_000_000.. => format!("{}s", decimal(nanos, 9)),
            nanos => format!("{}ms", decimal(nanos, 6)),
        }
    }
}
