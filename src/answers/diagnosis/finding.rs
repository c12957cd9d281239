//! What every cause has: its word, its paragraph, its evidence and its advice.

use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Found};
use crate::spec::Setting;
use crate::values::metric::Metric;

/// A rate is advised with this much to spare over the load.
pub const HEADROOM: f64 = 1.5;

/// A cause, with the figures that show it.
pub trait Finding {
    const CAUSE: Cause;
    /// Its paragraph of the manual.
    const MEANING: &'static str;

    fn evidence(&self) -> String;

    /// What destroys data, a session or a safeguard is said in its text, and is never a line to paste.
    fn remedy(&self) -> Remedy;

    /// What makes the lab behave the same way.
    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        Vec::new()
    }

    fn found(&self) -> Found {
        Found {
            cause: Self::CAUSE,
            learned: self.in_the_lab(),
            ..unknown(&[], self.evidence(), self.remedy())
        }
    }
}

/// `next` is the step that would tell the possible causes apart.
pub fn unknown(possible: &[Cause], evidence: impl Into<String>, next: Remedy) -> Found {
    Found {
        cause: Cause::Unknown,
        possible_causes: possible.to_vec(),
        evidence: evidence.into(),
        advice: Some(next.untried(Metric::Lag)),
        learned: Vec::new(),
    }
}

/// The first of these rules that finds its cause. Each is an `Option` of a [`Finding`].
macro_rules! first_found {
    ($($rule:expr),+ $(,)?) => {
        None$(.or_else(|| {
            #[allow(unused_imports, reason = "the caller may have imported it too")]
            use $crate::answers::diagnosis::finding::Finding;
            $rule.map(|it| it.found())
        }))+
    };
}
pub(super) use first_found;
