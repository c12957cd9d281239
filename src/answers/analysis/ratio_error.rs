//! How far a modelled ratio may be from the kernel's, as `walsim calibrate --model --ratios` measures it.
//!
//! Where one limit holds both cells back, the model errs alike on both sides, and most of that cancels. What is
//! left grows with the effect itself.

use super::Cell;
use crate::results::{Outcomes, Regime, RunResult};
use crate::values::metric::Metric;

const WITHOUT_AN_EFFECT: f64 = 0.015;
const SHARE_OF_THE_EFFECT: f64 = 0.3;

/// As a margin of the ratio's logarithm. None where nothing is known to cancel.
pub fn between(cell: &Cell, baseline: &Cell, metric: Metric, ratio: f64) -> Option<f64> {
    let cancels = metric == Metric::Throughput
        && cell.limit() == baseline.limit()
        && cell.good_runs().chain(baseline.good_runs()).all(is_checked);
    cancels.then(|| WITHOUT_AN_EFFECT.hypot(SHARE_OF_THE_EFFECT * ratio.ln()))
}

/// The check draws single standbys with a backlog. Chance does not fall alike on two cells.
fn is_checked(run: &RunResult) -> bool {
    use Regime::{Buffers, FullLink, Loss, Pauses};
    let is_steady = run.model.as_ref().is_some_and(|model| {
        matches!(model.regime, FullLink | Buffers | Pauses | Loss)
            && !model.outcomes.is_some_and(Outcomes::differ)
    });
    is_steady && run.standbys.len() <= 1 && run.answer.is_none() && run.events.is_empty()
}
