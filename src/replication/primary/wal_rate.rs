//! How fast a primary writes WAL, over time.

use std::time::Duration;

use crate::values::units::{BadValue, Rate, Size, Spelling, could_be_bits};
use crate::values::words::time;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub rate: Rate,
    pub length: Duration,
}

impl Step {
    pub fn check_length(length: Duration) -> Result<Duration, BadValue> {
        let lengths = Duration::from_millis(1)..=Duration::from_secs(7 * 86_400);
        lengths
            .contains(&length)
            .then_some(length)
            .ok_or_else(|| BadValue::new(&length.spell(), "is not a time from 1ms to 7 days"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WalRate {
    /// All WAL is there from the start.
    Backlog,
    Steady(Rate),
    /// `size` at once, at the start of each period.
    Burst {
        size: Size,
        period: Duration,
    },
    /// Repeats from the first step after the last.
    Steps(Steps),
}

/// At least one step. The primary asks for its position 200 times a second, so running totals spare it a walk
/// through a long trace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Steps {
    steps: Vec<Step>,
    /// Where each step starts, and lastly where the period ends.
    starts: Vec<StepStart>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct StepStart {
    elapsed: Duration,
    written: Size,
}

impl Steps {
    fn new(steps: Vec<Step>) -> Self {
        let mut next = StepStart::default();
        let mut starts = vec![next];
        for step in &steps {
            next.elapsed += step.length;
            next.written += step.rate.size_in(step.length);
            starts.push(next);
        }
        Self { steps, starts }
    }

    fn end(&self) -> StepStart {
        self.starts[self.steps.len()]
    }

    /// For a time within the first period.
    fn index_at(&self, elapsed: Duration) -> usize {
        self.starts
            .partition_point(|start| start.elapsed <= elapsed)
            - 1
    }

    /// For a time within the first period.
    fn written_by(&self, elapsed: Duration) -> Size {
        let index = self.index_at(elapsed);
        let start = self.starts[index];
        start.written + self.steps[index].rate.size_in(elapsed - start.elapsed)
    }
}

impl std::ops::Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.steps
    }
}

impl WalRate {
    /// More steps than this would swamp each result, which carries its settings.
    pub const MOST_STEPS: usize = 10_000;

    /// The time after which the pattern repeats.
    pub fn period(&self) -> Option<Duration> {
        match self {
            Self::Backlog | Self::Steady(_) => None,
            Self::Burst { period, .. } => Some(*period),
            Self::Steps(steps) => Some(steps.end().elapsed),
        }
    }

    /// It writes at one rate all the time, however that is spelled. A backlog writes nothing new.
    pub fn is_steady(&self) -> bool {
        match self {
            Self::Backlog | Self::Steady(_) => true,
            Self::Burst { .. } => false,
            Self::Steps(steps) => steps.windows(2).all(|pair| pair[0].rate == pair[1].rate),
        }
    }

    /// The period, unless the rate is the same all through it.
    pub fn varies_over(&self) -> Option<Duration> {
        self.period().filter(|_| !self.is_steady())
    }

    /// The rate of the busiest step. A burst takes no time, so it counts with its mean.
    pub fn busiest(&self) -> Option<Rate> {
        match self {
            Self::Steps(steps) => steps.iter().map(|step| step.rate).max(),
            _ => self.mean(),
        }
    }

    /// The same pattern, with `factor` times the WAL.
    pub fn times(&self, factor: f64) -> Self {
        match self {
            Self::Backlog => Self::Backlog,
            Self::Steady(rate) => Self::Steady(rate.times(factor)),
            &Self::Burst { size, period } => Self::Burst {
                size: Size((size.bytes() as f64 * factor) as u64),
                period,
            },
            Self::Steps(steps) => {
                let scaled = steps.iter().map(|&step| Step {
                    rate: step.rate.times(factor),
                    ..step
                });
                Self::Steps(Steps::new(scaled.collect()))
            }
        }
    }

    /// The long-run rate; none for a backlog.
    pub fn mean(&self) -> Option<Rate> {
        match self {
            Self::Backlog => None,
            Self::Steady(rate) => Some(*rate),
            Self::Burst { size, period } => Some(Rate::of(*size, *period)),
            Self::Steps(_) => self
                .period()
                .map(|period| Rate::of(self.written_by(period), period)),
        }
    }

    /// How much has been written once `elapsed` has passed. A backlog writes nothing new.
    pub fn written_by(&self, elapsed: Duration) -> Size {
        let period = self.period().unwrap_or(Duration::MAX).as_nanos();
        let periods = u64::try_from(elapsed.as_nanos() / period).unwrap_or(u64::MAX);
        match self {
            Self::Backlog => Size::ZERO,
            Self::Steady(rate) => rate.size_in(elapsed),
            Self::Burst { size, .. } => {
                Size(size.bytes().saturating_mul(periods.saturating_add(1)))
            }
            Self::Steps(steps) => {
                let left = Duration::from_nanos_u128(elapsed.as_nanos() % period);
                Size(steps.end().written.bytes().saturating_mul(periods)) + steps.written_by(left)
            }
        }
    }

    /// What is left of the step that runs once `elapsed` has passed. Between two bursts the rate is zero.
    pub fn rest_of_step(&self, elapsed: Duration) -> Step {
        let period = self.period().unwrap_or(Duration::MAX);
        let elapsed = Duration::from_nanos_u128(elapsed.as_nanos() % period.as_nanos());
        let (rate, end) = match self {
            Self::Backlog | Self::Burst { .. } => (Rate::ZERO, period),
            Self::Steady(rate) => (*rate, period),
            Self::Steps(steps) => {
                let index = steps.index_at(elapsed);
                (steps[index].rate, steps.starts[index + 1].elapsed)
            }
        };
        Step {
            rate,
            length: end - elapsed,
        }
    }

    /// How much is written in `length`, from `start` on.
    pub fn written_from(&self, start: Duration, length: Duration) -> Size {
        // A burst at the very start belongs to the stretch.
        let before = if start.is_zero() {
            Size::ZERO
        } else {
            self.written_by(start)
        };
        self.written_by(start + length) - before
    }

    /// The same load, moved in time so that it writes the most in `length` from `start` on.
    pub fn busiest_in(&self, start: Duration, length: Duration) -> Self {
        let (Self::Steps(steps), Some(period)) = (self, self.varies_over()) else {
            return self.clone();
        };
        let ahead =
            (self.busiest_start(length) + period).as_nanos() - start.as_nanos() % period.as_nanos();
        let cut = Duration::from_nanos_u128(ahead % period.as_nanos());
        let (index, first) = (steps.index_at(cut), self.rest_of_step(cut));
        let last = Step {
            length: steps[index].length - first.length,
            ..first
        };
        let moved = [&[first], &steps[index + 1..], &steps[..index], &[last]].concat();
        let moved = moved.into_iter().filter(|it| !it.length.is_zero());
        Self::Steps(Steps::new(moved.collect()))
    }

    /// Where in the period the stretch of `length` starts in which the most is written.
    fn busiest_start(&self, length: Duration) -> Duration {
        let Self::Steps(steps) = self else {
            return Duration::ZERO;
        };
        // The most is written where one end of the stretch meets the end of a step.
        let period = steps.end().elapsed;
        let rest = Duration::from_nanos_u128(length.as_nanos() % period.as_nanos());
        let starts = steps
            .starts
            .iter()
            .flat_map(|start| [start.elapsed, start.elapsed + period - rest]);
        let in_stretch = |start| self.written_from(start, rest);
        let most = starts.clone().map(in_stretch).max().unwrap_or_default();
        // Of stretches that are equal but for rounding, the worst is the one that the most WAL follows.
        starts
            .filter(|&start| most - in_stretch(start) <= Size::kib(1))
            .max_by_key(|&start| self.written_from(start, rest * 2))
            .unwrap_or_default()
    }

    /// A few words for steps that are too many to spell out.
    pub fn outline(&self) -> String {
        let (Self::Steps(steps), Some(period), Some(mean)) = (self, self.period(), self.mean())
        else {
            return self.spell();
        };
        let peak = steps.iter().map(|step| step.rate).max().unwrap_or_default();
        format!(
            "{} steps over {} (mean {mean}, peak {peak})",
            steps.len(),
            time(period)
        )
    }

    pub fn from_steps(steps: Vec<Step>) -> Result<Self, BadValue> {
        if steps.len() > Self::MOST_STEPS {
            return Err(BadValue(format!(
                "{} steps are more than the limit of {}",
                steps.len(),
                Self::MOST_STEPS
            )));
        }
        if steps
            .iter()
            .all(|step| step.rate.size_in(step.length) == Size::ZERO)
        {
            return Err(BadValue("no step writes any WAL".to_owned()));
        }
        Ok(Self::Steps(Steps::new(steps)))
    }
}

fn step(rate: &str, length: &str) -> Result<Step, BadValue> {
    Ok(Step {
        length: length_of(length)?,
        rate: Rate::parse(rate)?,
    })
}

fn length_of(text: &str) -> Result<Duration, BadValue> {
    Step::check_length(Duration::parse(text)?)
}

impl Spelling for WalRate {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let starts_with_digit =
            |text: &str| text.trim_start().starts_with(|c: char| c.is_ascii_digit());
        if text.trim().eq_ignore_ascii_case("unlimited") {
            Ok(Self::Backlog)
        } else if text.contains('@') {
            let steps = text.split('+').map(|part| match part.split_once('@') {
                Some((rate, length)) => step(rate, length),
                None => Err(BadValue::new(part, "is not RATE@TIME, as in 80MiB/s@2s")),
            });
            Self::from_steps(steps.collect::<Result<_, _>>()?)
        } else if let Some((size, period)) = text
            .split_once('/')
            .filter(|(_, period)| starts_with_digit(period))
        {
            match Size::parse(size)? {
                _ if could_be_bits(size.trim()) => Err(BadValue::new(
                    text,
                    "could be bits or bytes; write a burst in bytes, as in 64MiB/10s",
                )),
                Size::ZERO => Err(BadValue::new(text, "writes no WAL")),
                size => Ok(Self::Burst {
                    size,
                    period: length_of(period)?,
                }),
            }
        } else {
            match Rate::parse(text)? {
                Rate::ZERO => Err(BadValue::new(text, "writes no WAL")),
                rate => Ok(Self::Steady(rate)),
            }
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::Backlog => "unlimited".to_owned(),
            Self::Steady(rate) => rate.spell(),
            Self::Burst { size, period } => format!("{}/{}", size.spell(), period.spell()),
            Self::Steps(steps) => {
                let steps: Vec<_> = steps
                    .iter()
                    .map(|step| format!("{}@{}", step.rate.spell(), step.length.spell()))
                    .collect();
                steps.join("+")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(rate: &str, millis: u64) -> Size {
        WalRate::parse(rate)
            .unwrap()
            .written_by(Duration::from_millis(millis))
    }

    #[test]
    fn each_pattern_writes_what_it_says() {
        assert_eq!(written("30MiB/s", 1500), Size::mib(45));
        assert_eq!(
            (written("64MiB/10s", 0), written("64MiB/10s", 10_000)),
            (Size::mib(64), Size::mib(128))
        );
        assert_eq!(written("80MiB/s@2s+0@8s", 9000), Size::mib(160));
        assert_eq!(written("80MiB/s@2s+0@8s", 10_500), Size::mib(200));
        assert_eq!(
            WalRate::parse("80MiB/s@2s+0@8s").unwrap().mean(),
            Rate::parse("16MiB/s").ok()
        );
    }

    #[test]
    fn a_burst_is_told_from_a_rate_over_a_long_time() {
        assert_eq!(written("3600MB/h", 2000), Size::mib(2));
        assert_eq!(written("3600MB/1h", 2000), Size::mib(3600));
        assert!(WalRate::parse("64Mb/10s").is_err());
    }
}
