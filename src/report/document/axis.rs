//! Where a figure lies along an axis, and the round figures that label it.

use super::Unit;

const MOST_STEPS: f64 = 5.0;
const SIZES: [(f64, &str); 5] = [
    (1.0, "B"),
    (1024.0, "KiB"),
    (1_048_576.0, "MiB"),
    (1_073_741_824.0, "GiB"),
    (1_099_511_627_776.0, "TiB"),
];
const TIMES: [(f64, &str); 4] = [(1e-3, "ms"), (1.0, "s"), (60.0, "min"), (3600.0, "h")];
const COUNTS: [(f64, &str); 3] = [(1.0, ""), (1e3, "k"), (1e6, "M")];

#[derive(Debug, Clone, PartialEq)]
pub struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis that holds all of `figures`.
    pub fn holding(unit: Unit, figures: impl Iterator<Item = f64>) -> Self {
        let (least, most) = figures.fold((f64::MAX, 0.0), |(least, most), figure| {
            (figure.min(least), figure.max(most))
        });
        let most = if most > 1e-9 { most.min(1e18) } else { 1.0 };
        match unit {
            Unit::Bytes => Self::linear(most, &SIZES, " ", ""),
            Unit::BytesPerSecond => Self::linear(most, &SIZES, " ", "/s"),
            Unit::Seconds => Self::linear(most, &TIMES, " ", ""),
            Unit::Count => Self::linear(most, &COUNTS, "", ""),
            Unit::Share => Self::linear(most, &[(0.01, "%")], "", ""),
            Unit::Ratio => Self::around_one(least.clamp(1e-9, 0.9), most.max(1.1)),
        }
    }

    pub fn of_steps(labels: &[String]) -> Self {
        Self {
            low: -0.3,
            high: labels.len().max(1) as f64 - 0.7,
            is_logarithmic: false,
            ticks: (0..).map(f64::from).zip(labels.iter().cloned()).collect(),
        }
    }

    /// From 0 at the axis's start to 1 at its end.
    pub fn place(&self, figure: f64) -> f64 {
        let place = match self.is_logarithmic {
            true => (figure.max(self.low) / self.low).ln() / (self.high / self.low).ln(),
            false => (figure - self.low) / (self.high - self.low),
        };
        place.clamp(0.0, 1.0)
    }

    fn linear(most: f64, units: &[(f64, &str)], space: &str, per: &str) -> Self {
        let unit = units.iter().rfind(|(unit, _)| most >= 2.0 * unit);
        let &(unit, name) = unit.unwrap_or(&units[0]);
        let least_step = most / unit / MOST_STEPS;
        let power = 10f64.powf(least_step.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|&step| step >= least_step);
        let step = step.unwrap_or(10.0 * power);
        let high = most * 1.04;
        let tick = |index: u32| match f64::from(index) * step {
            0.0 => (0.0, "0".to_owned()),
            amount => (
                amount * unit,
                format!("{}{space}{name}{per}", plain(amount)),
            ),
        };
        Self {
            low: 0.0,
            high,
            is_logarithmic: false,
            ticks: (0..).map(tick).take_while(|it| it.0 <= high).collect(),
        }
    }

    fn around_one(least: f64, most: f64) -> Self {
        let (low, high) = (least / 1.05, most * 1.05);
        let ticks: Vec<f64> = match high / low {
            ..2.0 => (5..20).map(|tenths| f64::from(tenths) / 10.0).collect(),
            ..6.0 => vec![0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0],
            range @ ..200.0 => {
                let factor: f64 = if range < 100.0 { 2.0 } else { 4.0 };
                (-8..=8).map(|power| factor.powi(power)).collect()
            }
            range => {
                let stride = (range.log10() / MOST_STEPS).ceil() as i32;
                (-9..=18).map(|power| 10f64.powi(power * stride)).collect()
            }
        };
        let ticks = ticks.into_iter().filter(|it| (low..=high).contains(it));
        Self {
            low,
            high,
            is_logarithmic: true,
            ticks: ticks.map(|it| (it, format!("{}×", plain(it)))).collect(),
        }
    }
}

/// Without trailing zeros.
fn plain(value: f64) -> String {
    let text = format!("{value:.9}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
