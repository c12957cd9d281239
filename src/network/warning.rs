//! The ways in which a link can fall behind on a busy machine.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const OVERLOAD_ADVICE: &str = "free a core, run fewer jobs or lower the bandwidth";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkWarning {
    /// The machine was too busy to carry every packet.
    UnintendedDrops { packets: u64 },
    /// The emulator delivered packets so late that it could change a result.
    LateDelivery {
        segments: u64,
        worst: Duration,
        added_to_rtt: Duration,
    },
}

impl fmt::Display for LinkWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnintendedDrops { packets } => write!(
                f,
                "the link dropped {packets} packets that no setting asked it to; {OVERLOAD_ADVICE}"
            ),
            Self::LateDelivery {
                segments,
                worst,
                added_to_rtt,
            } => write!(
                f,
                "the emulator released {segments} segments late, by up to {:.1} ms, which added \
                 {:.2} ms to the mean round trip; {OVERLOAD_ADVICE}",
                worst.as_micros() as f64 / 1e3,
                added_to_rtt.as_secs_f64() * 1e3,
            ),
        }
    }
}
