//! The judgement on a probe's stream, which is a backlog on a real path.

use super::evidence::Evidence;
use super::judge;
use super::observed::Observed;
use super::standbys::Conclusion;
use crate::results::{Limit, RunResult, Warning};
use crate::values::units::Rate;

/// A limit within this many times the cap is worth a word.
const NEAR: f64 = 20.0;

/// The result, and all its warnings. A stream that `reached_cap` never met its limit.
pub fn judge_probe(stream: Observed, reached_cap: Option<Rate>) -> (RunResult, Vec<Warning>) {
    let (mut warnings, standby) = (stream.measurement.warnings.clone(), stream.node);
    if let Some(cap) = reached_cap {
        let (window, rtt) = (stream.spec.window(standby), stream.link().rtt);
        let mut evidence = format!(
            "The stream ran at its cap of {cap}, so its limit lies higher and was not seen."
        );
        // On a short path other things limit long before a buffer does.
        let most = Rate::of(window, rtt);
        if (cap..cap.times(NEAR)).contains(&most) {
            evidence +=
                &format!(" A buffer of {window} allows {most} at most, at this round trip.");
        }
        let result = RunResult {
            limit: Limit::Unknown,
            evidence,
            ..RunResult::measured(&stream.spec, &stream.measurement, standby)
        };
        return (result, warnings);
    }
    let judgement = judge(&Evidence::of_standby(stream, None, true));
    warnings.extend(judgement.warnings.clone());
    let conclusion = Conclusion::new([(standby, judgement)].into(), standby);
    (conclusion.untried_result(), warnings)
}
