//! What a result of the model link says about itself.

use serde::{Deserialize, Serialize};

use super::details::objects;
use crate::values::units::keywords;

keywords! {
    /// A kind of set-up for which the model's error is known.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Regime {
        FullLink = "full-link",
        Buffers = "buffers",
        Pauses = "pauses",
        Autotuning = "autotuning",
        Loss = "loss",
        SharedLink = "shared-link",
        LiveLoad = "live-load",
        #[default]
        Other = "other",
    }
}

impl Regime {
    /// How far the model's throughput may be from a measured link's, as a share.
    pub fn error(self) -> f64 {
        match self {
            Self::FullLink => 0.03,
            Self::Buffers => 0.08,
            Self::Pauses => 0.12,
            Self::LiveLoad | Self::Other => 0.15,
            Self::Loss => 0.2,
            Self::Autotuning => 0.25,
            Self::SharedLink => 0.5,
        }
    }
}

objects! {
    pub struct ModelFacts {
        /// The kind of set-up, and its usual error in throughput, as a share.
        pub regime: Regime,
        /// See above.
        pub error: f64,
        /// The range of the capacity, where chance decides it.
        pub outcomes: Option<Outcomes>,
        /// The time that the model leapt over.
        pub skipped_seconds: f64,
    }

    /// The range of the capacity, over runs that differ only in small accidents of timing.
    #[derive(Copy)]
    pub struct Outcomes {
        /// The ends of the range.
        pub low_bytes_per_second: f64,
        /// See above.
        pub high_bytes_per_second: f64,
    }
}

impl ModelFacts {
    pub fn took_shortcut(&self) -> bool {
        self.skipped_seconds > 0.0
    }
}

impl Outcomes {
    /// They are so far apart that one figure would mislead.
    pub fn differ(self) -> bool {
        self.high_bytes_per_second > 1.15 * self.low_bytes_per_second
    }

    pub fn including(self, bytes_per_second: f64) -> Self {
        Self {
            low_bytes_per_second: self.low_bytes_per_second.min(bytes_per_second),
            high_bytes_per_second: self.high_bytes_per_second.max(bytes_per_second),
        }
    }
}
