//! The result of `walsim probe`, and its warnings.

use std::fmt;

use serde::Serialize;

use super::{Advice, Limit, TcpSummary, Warning};
use crate::spec::Texts;
use crate::values::failure::Failure;
use crate::values::fields::documented;
use crate::values::units::Rate;
use crate::values::words::percent;

documented! {
    #[derive(Debug, Clone, Default, Serialize)]
    pub struct ProbeResult {
        /// The idle path's median round trip, and its jitter each way.
        pub measured_rtt_ms: f64,
        /// See above.
        pub jitter_ms: f64,
        /// As in a run.
        pub loaded_rtt_ms: Option<f64>,
        /// The segments that were sent again.
        pub loss_share: f64,
        /// Those of them that no full queue explains.
        pub random_loss_share: f64,
        /// It counts IP bytes, and is null unless the stream filled the path.
        pub bandwidth_bytes_per_second: Option<f64>,
        /// The throughput with any disk, and without it.
        pub bytes_per_second: f64,
        /// See above.
        pub bytes_per_second_without_disk: Option<f64>,
        /// As in a run.
        pub measured_seconds: f64,
        /// See above.
        pub bytes: u64,
        /// The cap, and whether the stream reached it.
        pub cap_bytes_per_second: Option<f64>,
        /// See above.
        pub capped: bool,

        /// The hosts' settings.
        pub congestion: String,
        /// See above.
        pub tcp_wmem_bytes: u64,
        /// See above.
        pub tcp_rmem_bytes: u64,
        /// The disk's speed.
        pub fsync_ms: Option<f64>,
        /// See above.
        pub disk_bytes_per_second: Option<f64>,

        /// As in a run.
        pub limit: Limit,
        /// See above.
        pub second_limit: Option<Limit>,
        /// See above.
        pub evidence: String,
        /// See above.
        pub advice: Option<Advice>,

        /// The settings that imitate the path, and what the model gives with them.
        pub scenario: Texts,
        /// See above.
        pub predicted_bytes_per_second: Option<f64>,
        /// As in a run.
        pub warnings: Vec<String>,
        /// See above.
        pub warning_kinds: Vec<&'static str>,
        /// See above.
        pub tcp: Option<TcpSummary>,
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ProbeWarning {
    /// One that a run in the lab could have too.
    OfStream(Warning),
    BandwidthUnknown,
    FewLosses {
        count: usize,
        error: f64,
    },
    CapHeldItAtTimes,
    UnknownCongestion(String),
    ScenarioIsOff {
        predicted: Rate,
        probed: Rate,
    },
    ScenarioUnchecked(Failure),
}

impl ProbeWarning {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::OfStream(warning) => warning.kind(),
            Self::BandwidthUnknown => "bandwidth-unknown",
            Self::FewLosses { .. } => "few-losses",
            Self::CapHeldItAtTimes => "cap-held-it-at-times",
            Self::UnknownCongestion(_) => "unknown-congestion",
            Self::ScenarioIsOff { .. } => "scenario-is-off",
            Self::ScenarioUnchecked(_) => "scenario-unchecked",
        }
    }
}

impl fmt::Display for ProbeWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfStream(Warning::Drifted {
                first_half,
                second_half,
            }) => write!(
                f,
                "throughput had not settled: {first_half} in the first half, {second_half} in the \
                 second; give a longer duration"
            ),
            Self::FewLosses { count, error } => write!(
                f,
                "the throughput rests on {count} loss{}, so another probe may differ by {}; give \
                 a longer duration",
                if *count == 1 { "" } else { "es" },
                percent(*error)
            ),
            Self::OfStream(Warning::WaitedForCore { share }) => write!(
                f,
                "one end waited for a core {} of the time, so the path may carry more",
                percent(*share)
            ),
            Self::OfStream(Warning::MachineWasTheLimit) => {
                f.write_str("a host's CPU, not the path, was the limit")
            }
            Self::OfStream(warning) => warning.fmt(f),
            Self::BandwidthUnknown => f.write_str(
                "the stream never filled the path, so the scenario's bandwidth is unlimited; give \
                 your link's with --bandwidth when you try a change in the lab",
            ),
            Self::CapHeldItAtTimes => f.write_str(
                "the cap held the stream back for part of the time, so the path carries more than \
                 this",
            ),
            Self::UnknownCongestion(name) => write!(
                f,
                "the sender's host uses {name:?}, which the lab lacks, so the scenario has cubic"
            ),
            Self::ScenarioIsOff { predicted, probed } => write!(
                f,
                "the scenario gives {predicted} on the model, but the path gave {probed}; give a \
                 longer duration before you rely on it"
            ),
            Self::ScenarioUnchecked(failure) => {
                write!(
                    f,
                    "the scenario could not be checked on the model: {failure}"
                )
            }
        }
    }
}
