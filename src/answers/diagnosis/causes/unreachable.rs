//! A server that neither streams nor answers.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct Unreachable<'a> {
    pub failure: &'a str,
}

impl Finding for Unreachable<'_> {
    const CAUSE: Cause = Cause::Unreachable;
    const MEANING: &'static str =
        "A server that `--standby` names does not stream, and does not answer walsim.";

    fn evidence(&self) -> String {
        format!("It does not answer walsim: {}.", self.failure)
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("See whether that server is running. If it is not, its log says why.")
    }
}
