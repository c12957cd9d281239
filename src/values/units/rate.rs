use std::fmt;
use std::time::Duration;

use super::{BadValue, Quantity, RateUnit, Size, Spelling, decimal};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Data over time. Bits take decimal prefixes and bytes binary ones; `Display` shows MiB/s.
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
pub struct Rate {
    bits_per_second: u64,
}

impl Rate {
    pub const ZERO: Self = Self::from_bits_per_second(0);

    /// One MiB a second.
    pub const MIB: Self = Self::from_bits_per_second(8 << 20);

    pub const fn from_bits_per_second(bits_per_second: u64) -> Self {
        Self { bits_per_second }
    }

    pub const fn mbit(count: u64) -> Self {
        Self::from_bits_per_second(count * 1_000_000)
    }

    pub fn from_bytes_per_second(bytes: f64) -> Self {
        Self::from_bits_per_second((bytes * 8.0).round() as u64)
    }

    /// The rate at which `size` passed in `time`; zero if no time did.
    pub fn of(size: Size, time: Duration) -> Self {
        let bits = (u128::from(size.0) * 8 * NANOS_PER_SECOND).checked_div(time.as_nanos());
        Self::from_bits_per_second(saturate(bits.unwrap_or(0)))
    }

    pub const fn bits_per_second(self) -> u64 {
        self.bits_per_second
    }

    pub fn bytes_per_second(self) -> f64 {
        self.bits_per_second as f64 / 8.0
    }

    pub fn times(self, factor: f64) -> Self {
        Self::from_bytes_per_second(self.bytes_per_second() * factor)
    }

    /// Not finite if `other` is zero.
    pub fn over(self, other: Self) -> f64 {
        self.bytes_per_second() / other.bytes_per_second()
    }

    pub fn as_mib_per_second(self) -> f64 {
        self.bytes_per_second() / f64::from(1 << 20)
    }

    pub fn as_mbit_per_second(self) -> f64 {
        self.bits_per_second as f64 / 1e6
    }

    /// How long `size` takes, rounded up; centuries at a rate of zero.
    pub fn time_for(self, size: Size) -> Duration {
        let nanos = match (
            u128::from(size.0) * 8 * NANOS_PER_SECOND,
            self.bits_per_second,
        ) {
            (0, _) => 0,
            (_, 0) => u128::MAX,
            (bit_nanos, rate) => bit_nanos.div_ceil(rate.into()),
        };
        Duration::from_nanos(saturate(nanos))
    }

    /// How much passes in `time`, rounded down.
    pub fn size_in(self, time: Duration) -> Size {
        let bit_nanos = time.as_nanos().saturating_mul(self.bits_per_second.into());
        Size(saturate(bit_nanos / (8 * NANOS_PER_SECOND)))
    }
}

fn saturate(value: u128) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}

/// `100GiB/h` or `2TiB/day`, for a rate that is one of those and has no exact figure in MiB a second.
fn spell_over_long_time(rate: Rate) -> Option<String> {
    [("h", 3600), ("day", 86_400)]
        .into_iter()
        .find_map(|(period, seconds): (_, u64)| {
            let gib = (rate.as_mib_per_second() * seconds as f64 / 1024.0).round() as u64;
            let size = Size::mib(Some(gib).filter(|gib| (1..100_000).contains(gib))? << 10);
            let is_exact_a_second = (size.bytes() * 1000).is_multiple_of(seconds);
            (Rate::of(size, Duration::from_secs(seconds)) == rate && !is_exact_a_second)
                .then(|| format!("{}/{period}", size.spell()))
        })
}

impl Spelling for Rate {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let quantity = Quantity::split(text, "1Gbit or 40MiB/s")?;
        if quantity.is_bare_zero() {
            return Ok(Self::ZERO);
        }
        let unit = RateUnit::parse(quantity.unit).map_err(|bad| BadValue::new(text, bad))?;
        match quantity.times(unit.bits())? / unit.seconds() {
            0 if quantity.digits > 0 => Err(BadValue::new(text, "is too small")),
            bits => Ok(Self::from_bits_per_second(bits)),
        }
    }

    fn spell(&self) -> String {
        let in_bits = match self.bits_per_second {
            0 => return "0".to_owned(),
            bits @ 1_000_000_000.. => format!("{}Gbit", decimal(bits, 9)),
            bits @ 1_000_000.. => format!("{}Mbit", decimal(bits, 6)),
            bits => format!("{}kbit", decimal(bits, 3)),
        };
        let in_bytes = format!("{}/s", Size(self.bits_per_second / 8).spell());
        if self.bits_per_second.is_multiple_of(8 << 10) && in_bytes.len() < in_bits.len() {
            in_bytes
        } else {
            spell_over_long_time(*self)
                .filter(|spelling| spelling.len() < in_bits.len())
                .unwrap_or(in_bits)
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = self.as_mib_per_second();
        let decimals = if mib < 1.0 { 3 } else { 1 };
        f.pad(&format!("{mib:.decimals$} MiB/s"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateLimit {
    Unlimited,
    At(Rate),
}

impl RateLimit {
    pub fn rate(self) -> Option<Rate> {
        match self {
            Self::Unlimited => None,
            Self::At(rate) => Some(rate),
        }
    }

    pub fn time_for(self, size: Size) -> Duration {
        self.rate()
            .map_or(Duration::ZERO, |rate| rate.time_for(size))
    }
}

impl Spelling for RateLimit {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        Rate::parse(text).map(Self::At)
    }

    fn spell(&self) -> String {
        self.rate()
            .map_or_else(|| "unlimited".to_owned(), |rate| rate.spell())
    }
}
