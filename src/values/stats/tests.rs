//! Known values, and a seeded simulation of whole sweeps. `--nocapture` prints its figures.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;

fn sample(values: &[f64]) -> Sample {
    Sample::of(values).unwrap()
}

#[test]
fn margins_match_the_tables_of_t() {
    // t(0.975, 2) = 4.3027 and t(0.975, 4) = 2.7764; with five comparisons, t(0.995, 4) = 4.6041.
    let (a, b) = (
        sample(&[99.0, 100.0, 101.0]),
        sample(&[198.0, 200.0, 202.0]),
    );
    let error = 0.01 / 3f64.sqrt();
    assert!((a.margin(RISK).unwrap() / error - 4.3027).abs() < 1e-3);
    assert!((b.ratio_margin(&a, RISK).unwrap() / error / 2f64.sqrt() - 2.7764).abs() < 1e-3);
    assert!((b.ratio_margin(&a, RISK / 5.0).unwrap() / error / 2f64.sqrt() - 4.6041).abs() < 1e-3);
}

#[test]
fn one_run_or_no_throughput_gives_no_interval() {
    let three = sample(&[1.0, 2.0, 3.0]);
    for poor in [sample(&[5.0]), sample(&[0.0, 0.0])] {
        assert_eq!(
            (
                poor.margin(RISK),
                poor.ratio_margin(&three, RISK),
                three.ratio_margin(&poor, RISK)
            ),
            (None, None, None)
        );
    }
    assert_eq!(Sample::of(&[]), None);
}

#[test]
fn verdicts_follow_the_interval() {
    let verdict = |low, high| Verdict::of(Some(Interval { low, high }));
    assert_eq!(verdict(1.01, 1.02), Verdict::NoDifference);
    assert_eq!(verdict(1.01, 1.04), Verdict::Faster);
    assert_eq!(verdict(0.7, 0.99), Verdict::Slower);
    assert_eq!(verdict(0.99, 1.04), Verdict::Inconclusive);
    assert_eq!(Verdict::of(None), Verdict::Inconclusive);
}

#[derive(Debug, Clone, Copy)]
struct Study {
    /// None is `--repeat auto`.
    repeats: Option<u32>,
    comparisons: usize,
    /// The spread of the baseline's runs and of the others', as shares of their means.
    noise: (f64, f64),
    true_ratio: f64,
}

/// Shares of all cells, and of all sweeps.
#[derive(Debug, Default)]
struct Outcome {
    means_covered: f64,
    all_ratios_covered: f64,
    any_winner: f64,
}

impl Study {
    const SWEEPS: u32 = 4000;

    fn simulate(self) -> Outcome {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(2017);
        let mut outcome = Outcome::default();
        let share = |holds: bool| f64::from(u8::from(holds)) / f64::from(Self::SWEEPS);
        for _ in 0..Self::SWEEPS {
            let cells = self.sweep(&mut random);
            let (risk, ratios) = (self.risk(&cells), self.intervals(&cells));
            let covers = |ratio: &Interval| (ratio.low..=ratio.high).contains(&self.true_ratio);
            let wins = |&ratio| matches!(Verdict::of(ratio), Verdict::Faster | Verdict::Slower);
            outcome.means_covered +=
                share((1.0 / cells[0].mean - 1.0).abs() <= cells[0].margin(risk).unwrap());
            outcome.all_ratios_covered += share(ratios.iter().flatten().all(covers));
            outcome.any_winner += share(ratios.iter().any(wins));
        }
        println!("{self:?}: {outcome:.3?}");
        outcome
    }

    fn risk(self, cells: &[Sample]) -> f64 {
        match self.repeats {
            Some(_) => RISK,
            None => stopping::risk_after(cells[0].count as u32),
        }
    }

    fn intervals(self, cells: &[Sample]) -> Vec<Option<Interval>> {
        let risk = self.risk(cells) / self.comparisons as f64;
        let interval = |cell: &Sample| {
            let margin = cell.ratio_margin(&cells[0], risk).unwrap();
            Interval::around_ratio(cell.mean / cells[0].mean, margin)
        };
        cells[1..].iter().map(interval).collect()
    }

    fn sweep(self, random: &mut Xoshiro256PlusPlus) -> Vec<Sample> {
        let samples = |cells: &[Vec<f64>]| Vec::from_iter(cells.iter().map(|it| sample(it)));
        let mut cells = vec![Vec::new(); 1 + self.comparisons];
        for round in 1..=self.repeats.unwrap_or(stopping::MOST) {
            for (index, values) in cells.iter_mut().enumerate() {
                let (mean, noise) = if index == 0 {
                    (1.0, self.noise.0)
                } else {
                    (self.true_ratio, self.noise.1)
                };
                values.push(mean * log_normal(random, noise));
            }
            let may_stop = self.repeats.is_none() && round == stopping::next_look(round);
            let decides = |ratio| Verdict::of(ratio) != Verdict::Inconclusive;
            if may_stop && self.intervals(&samples(&cells)).into_iter().all(decides) {
                break;
            }
        }
        samples(&cells)
    }
}

/// With a mean of 1.
fn log_normal(random: &mut Xoshiro256PlusPlus, spread: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    let normal = radius * (std::f64::consts::TAU * random.random::<f64>()).cos();
    (spread * normal - spread * spread / 2.0).exp()
}

#[test]
fn equal_sides_get_a_winner_in_at_most_one_sweep_of_twenty() {
    for repeats in [Some(2), Some(3), Some(5), None] {
        for (comparisons, noise) in [
            (1, 0.005),
            (1, 0.01),
            (1, 0.02),
            (1, 0.1),
            (7, 0.01),
            (7, 0.1),
        ] {
            let study = Study {
                repeats,
                comparisons,
                noise: (noise, noise),
                true_ratio: 1.0,
            };
            let outcome = study.simulate();
            assert!(outcome.any_winner <= RISK, "{study:?}: {outcome:?}");
        }
    }
}

#[test]
fn intervals_cover_the_truth_and_a_real_gain_is_found() {
    for repeats in [Some(3), Some(10), None] {
        for (comparisons, noise) in [
            (1, (0.01, 0.01)),
            (1, (0.01, 0.04)),
            (7, (0.02, 0.02)),
            (7, (0.01, 0.04)),
        ] {
            let study = Study {
                repeats,
                comparisons,
                noise,
                true_ratio: 1.6,
            };
            let outcome = study.simulate();
            // The looks that a sweep never reaches have their share of the risk too.
            let most = if repeats.is_some() { 0.97 } else { 0.995 };
            assert!(
                (0.935..most).contains(&outcome.means_covered),
                "{study:?}: {outcome:?}"
            );
            assert!(
                outcome.all_ratios_covered > 0.93 && outcome.any_winner > 0.99,
                "{study:?}: {outcome:?}"
            );
        }
    }
}

#[test]
fn a_paired_margin_matches_the_table_of_t_and_ignores_what_pairs_share() {
    // The differences are -1%, 0 and 1% of the means, and t(0.975, 2) = 4.3027.
    let margin = paired_ratio_margin(&[(49.0, 25.0), (100.0, 50.0), (151.0, 75.0)], RISK).unwrap();
    assert!((margin / (0.01 / 3f64.sqrt()) - 4.3027).abs() < 1e-3);
    assert_eq!(paired_ratio_margin(&[(1.0, 2.0)], RISK), None);
    assert_eq!(paired_ratio_margin(&[(0.0, 2.0), (0.0, 3.0)], RISK), None);
}

#[test]
fn equal_sides_in_pairs_get_few_winners_on_a_machine_that_drifts() {
    const SWEEPS: u32 = 2000;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2024);
    for (count, comparisons) in [(5, 1), (50, 1), (50, 8)] {
        let mut has_winner = || {
            let mut speed = 1.0_f64;
            let mut pair = || {
                // The speed wanders, and now and then a slice loses half of its time.
                let mut slice = || {
                    speed = speed.powf(0.95) * log_normal(&mut random, 0.08);
                    speed * if random.random_bool(0.05) { 0.5 } else { 1.0 }
                };
                let (first, second) = (slice(), slice());
                if random.random() {
                    (first, second)
                } else {
                    (second, first)
                }
            };
            let pairs: Vec<_> = (0..count).map(|_| pair()).collect();
            let (ours, theirs): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let margin = paired_ratio_margin(&pairs, RISK / comparisons as f64).unwrap();
            let interval =
                Interval::around_ratio(sample(&ours).mean / sample(&theirs).mean, margin);
            matches!(Verdict::of(interval), Verdict::Faster | Verdict::Slower)
        };
        let winners = (0..SWEEPS)
            .filter(|_| (0..comparisons).any(|_| has_winner()))
            .count();
        let share = winners as f64 / f64::from(SWEEPS);
        println!("{count} pairs, {comparisons} comparisons: a winner in {share:.3} of the sweeps");
        assert!(share <= RISK, "{count} pairs: {share}");
    }
}
