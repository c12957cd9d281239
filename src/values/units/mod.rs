//! Sizes, rates, times and shares, and how people spell them.

mod frequency;
mod price;
mod rate;
mod rate_unit;
mod share;
mod size;
mod time;
mod time_of_day;

pub use frequency::PerSecond;
pub use price::Price;
pub use rate::{Rate, RateLimit};
pub use rate_unit::{BadRateUnit, RateUnit, could_be_bits, has_lower_case_bytes};
pub use share::Share;
pub use size::Size;
pub use time::Moment;
pub use time_of_day::TimeOfDay;

/// A value that users type. `parse(spell(value))` gives the value back exactly.
pub trait Spelling: Sized {
    fn parse(text: &str) -> Result<Self, BadValue>;
    fn spell(&self) -> String;
}

/// Why some text is not a value, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(pub String);

impl BadValue {
    pub fn new(text: &str, reason: impl std::fmt::Display) -> Self {
        Self(format!("{:?} {reason}", text.trim()))
    }
}

/// Declares an enum whose values are single words, with its [`Spelling`] and `Display`.
macro_rules! keywords {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $word)] $variant,)+ }

        impl $crate::values::units::Spelling for $name {
            fn parse(text: &str) -> Result<Self, $crate::values::units::BadValue> {
                $crate::values::units::choose(text, &[$(($word, Self::$variant)),+])
            }

            fn spell(&self) -> String {
                self.to_string()
            }
        }

        impl $crate::values::fields::Fields for $name {}

        impl $name {
            pub const fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}
pub(crate) use keywords;

/// Picks the word that `text` names, in any letter case and with `-` or `_`.
pub fn choose<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, BadValue> {
    let fold = |word: &str| word.trim().to_ascii_lowercase().replace('-', "_");
    let found = words.iter().find(|(word, _)| fold(word) == fold(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = words.iter().map(|&(word, _)| word).collect();
        BadValue::new(text, format_args!("is not one of {}", names.join(", ")))
    })
}

impl Spelling for bool {
    fn parse(text: &str) -> Result<Self, BadValue> {
        match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(BadValue::new(text, "is not one of on, off")),
        }
    }

    fn spell(&self) -> String {
        if *self { "on" } else { "off" }.to_owned()
    }
}

macro_rules! whole_numbers {
    ($($type:ty),+) => {$(
        impl Spelling for $type {
            fn parse(text: &str) -> Result<Self, BadValue> {
                text.trim().parse().map_err(|_| {
                    BadValue::new(text, format_args!("is not a whole number from 0 to {}", Self::MAX))
                })
            }

            fn spell(&self) -> String {
                self.to_string()
            }
        }
    )+};
}
whole_numbers!(u16, u32, u64);

impl Spelling for std::path::PathBuf {
    fn parse(text: &str) -> Result<Self, BadValue> {
        match text.trim() {
            "" => Err(BadValue::new(text, "is not a path")),
            // A shell leaves the second tilde in `~/a,~/b` alone, and nothing expands one in a scenario.
            path => Ok(match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => path.into(),
            }),
        }
    }

    fn spell(&self) -> String {
        self.display().to_string()
    }
}

impl<T: Spelling> Spelling for Option<T> {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        T::parse(text).map(Some)
    }

    fn spell(&self) -> String {
        self.as_ref().map_or_else(|| "none".to_owned(), T::spell)
    }
}

/// A value that the lab chooses unless it is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrAuto<T> {
    Auto,
    Given(T),
}

impl<T> OrAuto<T> {
    pub fn given(self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Given(value) => Some(value),
        }
    }
}

impl<T: Spelling> Spelling for OrAuto<T> {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        T::parse(text).map(Self::Given)
    }

    fn spell(&self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Given(value) => value.spell(),
        }
    }
}

const MOST_DIGITS: usize = 24;

/// Takes a power of ten, as in `1.2e6`, off the front of a unit. It is 0 if there is none.
fn split_exponent(unit: &str) -> (i8, &str) {
    let split = unit.strip_prefix(['e', 'E']).and_then(|rest| {
        let end = rest.find(|c: char| !c.is_ascii_digit() && !"+-".contains(c));
        let (exponent, unit) = rest.split_at(end.unwrap_or(rest.len()));
        Some((exponent.parse().ok()?, unit))
    });
    split.unwrap_or((0, unit))
}

/// A number and its unit. The number stays decimal, so that `0.1` is exact.
struct Quantity<'a> {
    text: &'a str,
    digits: u128,
    decimals: u32,
    unit: &'a str,
}

impl<'a> Quantity<'a> {
    /// `example` shows the right spelling in errors.
    fn split(text: &'a str, example: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        let refuse =
            |cause: &str| BadValue::new(text, format_args!("{cause}; write, say, {example}"));
        let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, unit) = text.split_at(unit_start.unwrap_or(text.len()));
        if text.starts_with('-') {
            return Err(refuse("is negative"));
        }
        if unit.starts_with(',') {
            return Err(refuse("has a comma, where a decimal point is needed"));
        }
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let (exponent, unit) = split_exponent(unit);
        let decimals = fraction.len() as i64 - i64::from(exponent);
        let zeros = "0".repeat(usize::try_from(-decimals).unwrap_or(0));
        if whole.len() + fraction.len() + zeros.len() > MOST_DIGITS || decimals > MOST_DIGITS as i64
        {
            return Err(refuse("has too many digits"));
        }
        let digits = format!("{whole}{fraction}{zeros}").parse().ok();
        Ok(Self {
            text,
            digits: digits
                .filter(|_| whole.len() + fraction.len() > 0)
                .ok_or_else(|| refuse("does not start with a number"))?,
            decimals: u32::try_from(decimals).unwrap_or(0),
            unit: unit.trim(),
        })
    }

    fn is_bare_zero(&self) -> bool {
        self.digits == 0 && self.unit.is_empty()
    }

    /// The number in base units, of which its own unit holds `scale`.
    fn times(&self, scale: u64) -> Result<u64, BadValue> {
        let divisor = 10u128.pow(self.decimals);
        let product = self.digits.checked_mul(scale.into());
        match product.and_then(|product| u64::try_from(product / divisor).ok()) {
            Some(0) if self.digits > 0 => Err(BadValue::new(self.text, "is too small")),
            // Leaves room to add and to double values without overflow.
            Some(value) if value < 1 << 60 => Ok(value),
            _ => Err(BadValue::new(self.text, "is too large")),
        }
    }
}

/// Spells `value ÷ 10^decimals` without trailing zeros.
fn decimal(value: u64, decimals: u32) -> String {
    let scale = 10u64.pow(decimals);
    let text = format!("{}.{:02$}", value / scale, value % scale, decimals as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests;
