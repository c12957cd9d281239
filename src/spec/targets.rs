//! What the user demands of a live load.

use std::time::Duration;

use crate::values::units::{BadValue, Size, Spelling};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Targets {
    pub max_lag: Option<LagTarget>,
    /// For the 99th percentile.
    pub max_commit_latency: Option<Duration>,
    pub max_commit_stall: Option<Duration>,
    pub max_data_loss: Option<LagTarget>,
    pub max_failover_time: Option<Duration>,
}

/// The most apply lag, or loss of data, that is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LagTarget {
    Time(Duration),
    Size(Size),
}

impl LagTarget {
    pub fn is_zero(self) -> bool {
        [Self::Time(Duration::ZERO), Self::Size(Size::ZERO)].contains(&self)
    }
}

impl Spelling for LagTarget {
    fn parse(text: &str) -> Result<Self, BadValue> {
        // A bare number could be seconds or bytes, and `5m` minutes or mebibytes.
        let has_unit = text.contains(|c: char| c.is_ascii_alphabetic());
        match (Duration::parse(text), Size::parse(text)) {
            (Ok(time), Err(_)) if has_unit => Ok(Self::Time(time)),
            (Ok(Duration::ZERO), _) => Ok(Self::Time(Duration::ZERO)),
            (Err(_), Ok(size)) if has_unit && !text.trim().ends_with('m') => Ok(Self::Size(size)),
            _ => Err(BadValue::new(
                text,
                "is not clearly a time or a size; write, say, 5s, 5min or 5MiB",
            )),
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::Time(time) => time.spell(),
            Self::Size(size) => size.spell(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lag_is_a_time_or_a_size_and_never_a_guess() {
        assert_eq!(
            LagTarget::parse("2 min"),
            Ok(LagTarget::Time(Duration::from_secs(120)))
        );
        assert_eq!(
            LagTarget::parse("1GB"),
            Ok(LagTarget::Size(Size::mib(1024)))
        );
        for text in ["5", "5m", "soon", ""] {
            assert!(LagTarget::parse(text).is_err(), "{text}");
        }
    }
}
