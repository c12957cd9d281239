//! The judgement on a probe's stream, which is a backlog on a real path.

use super::evidence::Evidence;
use super::judge;
use super::observed::Observed;
use super::standbys::Conclusion;
use crate::results::{Limit, RunResult, Warning};
use crate::values::units::{Rate, Spelling};

/// The result, and all its warnings. A stream that `reached_cap` never met its limit.
pub fn judge_probe(stream: Observed, reached_cap: Option<Rate>) -> (RunResult, Vec<Warning>) {
    let (mut warnings, standby) = (stream.measurement.warnings.clone(), stream.node);
    if let Some(cap) = reached_cap {
        let (window, rtt) = (stream.spec.window(standby), stream.link().rtt);
        let evidence = format!(
            "The stream ran at its cap of {}, so its limit lies higher and was not seen. A buffer of {} \
             allows about {} at most, at this round trip.",
            cap.spell(),
            window.spell(),
            Rate::of(window, rtt)
        );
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
