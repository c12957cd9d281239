//! Means, ratios, and how sure they are.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that an interval misses the truth.
pub const RISK: f64 = 0.05;
/// A ratio this close to 1 is of no practical interest.
const NEGLIGIBLE: f64 = 0.03;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// From `ratio ÷ e^margin` to `ratio × e^margin`; none if that is too wide to be a number.
    pub fn around_ratio(ratio: f64, margin: f64) -> Option<Self> {
        let interval = Self {
            low: ratio / margin.exp(),
            high: ratio * margin.exp(),
        };
        interval.high.is_finite().then_some(interval)
    }
}

/// The repeats of one measurement.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub count: usize,
    pub mean: f64,
    squared_deviations: f64,
}

impl Sample {
    pub fn of(values: &[f64]) -> Option<Self> {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let squared_deviations = values.iter().map(|value| (value - mean).powi(2)).sum();
        mean.is_finite().then_some(Self {
            count: values.len(),
            mean,
            squared_deviations,
        })
    }

    /// Half of Student's interval of the mean, as a share of the mean. It misses with the chance `risk`.
    pub fn margin(&self, risk: f64) -> Option<f64> {
        Some(student(self.freedom(), risk)? * self.relative_variance()?.sqrt())
    }

    /// Half of Welch's interval of the logarithm of the ratio of two means.
    pub fn ratio_margin(&self, baseline: &Self, risk: f64) -> Option<f64> {
        let (ours, theirs) = (self.relative_variance()?, baseline.relative_variance()?);
        let variance = ours + theirs;
        if variance == 0.0 {
            return Some(0.0);
        }
        let freedom = variance.powi(2)
            / (ours.powi(2) / self.freedom() + theirs.powi(2) / baseline.freedom());
        Some(student(freedom, risk)? * variance.sqrt())
    }

    fn freedom(&self) -> f64 {
        self.count as f64 - 1.0
    }

    fn variance_of_mean(&self) -> f64 {
        self.squared_deviations / self.freedom() / self.count as f64
    }

    /// The variance of the mean over its square, which is about the variance of its logarithm.
    fn relative_variance(&self) -> Option<f64> {
        let variance = self.variance_of_mean() / self.mean.powi(2);
        variance.is_finite().then_some(variance)
    }
}

/// Like [`Sample::ratio_margin`], for figures that were measured in pairs. What moves both figures of a pair alike
/// leaves their ratio as it is, and so does not widen the interval.
pub fn paired_ratio_margin(pairs: &[(f64, f64)], risk: f64) -> Option<f64> {
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let (our_mean, their_mean) = (Sample::of(&ours)?.mean, Sample::of(&theirs)?.mean);
    let difference = |(ours, theirs): &(f64, f64)| ours / our_mean - theirs / their_mean;
    let differences = Sample::of(&pairs.iter().map(difference).collect::<Vec<_>>())?;
    Some(student(differences.freedom(), risk)? * differences.variance_of_mean().sqrt())
}

fn student(freedom: f64, risk: f64) -> Option<f64> {
    StudentsT::new(0.0, 1.0, freedom)
        .ok()
        .map(|student| student.inverse_cdf(1.0 - risk / 2.0))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Baseline,
    Faster,
    Slower,
    NoDifference,
    Inconclusive,
}

impl Verdict {
    pub fn of(ratio: Option<Interval>) -> Self {
        match ratio {
            Some(Interval { low, high }) if low >= 1.0 - NEGLIGIBLE && high <= 1.0 + NEGLIGIBLE => {
                Self::NoDifference
            }
            Some(Interval { low, .. }) if low > 1.0 => Self::Faster,
            Some(Interval { high, .. }) if high < 1.0 => Self::Slower,
            _ => Self::Inconclusive,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoDifference => "no-difference",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// When `--repeat auto` may stop.
///
/// Stopping at the first interval that decides would pick the moments when the runs agree by luck, and make
/// winners of equal sides. So a sweep looks only after a few set numbers of rounds, and those looks share the
/// risk. Then the intervals of all looks hold together, and so does the one at which it stops.
pub mod stopping {
    use super::RISK;

    /// Rounds, and their share of the risk. Few runs need the most, as Student's tails are then the widest.
    const LOOKS: [(u32, f64); 6] = [
        (3, 0.5),
        (4, 0.2),
        (6, 0.12),
        (9, 0.08),
        (14, 0.05),
        (MOST, 0.05),
    ];
    pub const MOST: u32 = 20;

    fn look(rounds: u32) -> (u32, f64) {
        let next = LOOKS.into_iter().find(|&(at, _)| at >= rounds);
        next.unwrap_or(LOOKS[LOOKS.len() - 1])
    }

    /// The first look that has at least so many rounds, or the last of all.
    pub fn next_look(rounds: u32) -> u32 {
        look(rounds).0
    }

    pub fn risk_after(rounds: u32) -> f64 {
        RISK * look(rounds).1
    }
}

#[cfg(test)]
mod tests;
