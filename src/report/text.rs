//! Numbers and words for people to read.

use std::time::Duration;

pub use super::document::printable;
use crate::values::units::Size;
use crate::values::words;

pub const MIB: f64 = (1 << 20) as f64;

/// About three significant digits.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 1000.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        0.01.. => 3,
        _ => 5,
    };
    format!("{value:.decimals$}")
}

pub fn mib(bytes: f64) -> String {
    number(bytes / MIB)
}

pub fn size(bytes: f64) -> String {
    Size(bytes as u64).to_string()
}

/// Keeps three digits below a second, and says long times in minutes and hours.
pub fn milliseconds(ms: f64) -> String {
    match ms {
        ..99.95 => format!("{} ms", number(ms)),
        ..999.5 => format!("{ms:.0} ms"),
        _ => seconds(ms / 1e3),
    }
}

pub fn seconds(seconds: f64) -> String {
    Duration::try_from_secs_f64(seconds).map_or_else(|_| format!("{seconds:.0e} s"), words::time)
}

pub fn ratio(value: f64) -> String {
    match value {
        1e6.. => ">1000000".to_owned(),
        10.0.. => significant(value, None),
        0.0 | 0.095.. => format!("{value:.2}"),
        0.00095.. => format!("{value:.3}"),
        _ => "<0.001".to_owned(),
    }
}

/// Two or three digits, or four of a whole number. `margin` is a share of the value, and decides by the
/// Particle Data Group's rule: an error of 1 to 3.54 keeps a further digit, and a larger one does not.
pub fn significant(value: f64, margin: Option<f64>) -> String {
    if value.abs() < 1e-6 {
        return "0".to_owned();
    }
    let place_of = |number: f64| number.abs().log10().floor() as i32;
    let first = place_of(value);
    let last = margin.map_or(first - 2, |margin| place_of(value * margin / 3.55));
    let last = last.clamp(first - if first < 3 { 2 } else { 3 }, first - 1);
    let step = 10f64.powi(last);
    format!(
        "{:.*}",
        (-last).max(0) as usize,
        (value / step).round() * step
    )
}

/// A time in the unit that suits it, with the digits that `margin` allows.
pub fn time_within(ms: f64, margin: Option<f64>) -> String {
    let (scale, unit) = match ms {
        ..999.5 => (1.0, "ms"),
        ..119.5e3 => (1e3, "s"),
        ..7170e3 => (60e3, "min"),
        _ => (3600e3, "h"),
    };
    format!("{} {unit}", significant(ms / scale, margin))
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), share * 100.0)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, or `a, b and c`.
pub fn listed(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).collect()
}

/// Leaves the first letter alone, as it may start a setting's name.
pub fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

/// For estimates: `45s`, `12m`, `3h 20m`.
pub fn rounded_time(time: Duration) -> String {
    let step = match time.as_secs() {
        ..600 => 1,
        600..86_400 => 60,
        _ => 3600,
    };
    humantime::format_duration(Duration::from_secs((time.as_secs() / step * step).max(1)))
        .to_string()
}
