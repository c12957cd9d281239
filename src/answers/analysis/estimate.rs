//! One metric of one cell: its mean, how sure that is, and how it compares with the baseline's.

use super::Comparison;
use crate::values::metric::Metric;
use crate::values::stats::{Interval, Sample};

/// How far the model may be from a measured link, where a result states no error of its own. Its repeats
/// agree, which says nothing about that.
pub const MODEL_ERROR: f64 = 0.15;
pub const MODEL_ERROR_WITH_LOSS: f64 = 0.25;
/// Real servers have locks and a scheduler, which lengthen the slowest commits.
pub const MODEL_ERROR_OF_P99: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    Measured,
    /// With the model's known error, as a share.
    Modelled(f64),
    /// A delay under a load so near the capacity that the model's error could change it without bound.
    ModelledNearCapacity,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub metric: Metric,
    /// None if no run gave the figure.
    pub sample: Option<Sample>,
    pub origin: Origin,
    /// The chance that its interval misses the mean of endless repeats.
    pub(super) risk: f64,
    pub comparison: Comparison,
}

impl Estimate {
    pub fn mean(&self) -> Option<f64> {
        self.sample.map(|sample| sample.mean)
    }

    /// Half of the interval, as a share of the mean.
    pub fn margin(&self) -> Option<f64> {
        let of_repeats = self.sample?.margin(self.risk);
        match self.origin {
            Origin::Measured => of_repeats,
            Origin::Modelled(error) => Some(error.hypot(of_repeats.unwrap_or(0.0))),
            Origin::ModelledNearCapacity => None,
        }
    }

    pub fn interval(&self) -> Option<Interval> {
        let (mean, margin) = (self.mean()?, self.margin()?);
        Some(Interval {
            low: (mean * (1.0 - margin)).max(0.0),
            high: mean * (1.0 + margin),
        })
    }
}
