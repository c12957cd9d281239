//! Lost packets keep TCP's congestion window small. `Connection::limit` has the rule.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::Connection;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::{Share, Spelling};

pub struct Loss<'a>(pub &'a Connection<'a>);

impl Loss<'_> {
    /// The segments sent again, and all that were sent. A small window outlasts the loss that caused it.
    fn counts(&self) -> (u64, u64) {
        match self.0.resent() {
            0 => (
                self.0.last.retransmitted_segments,
                self.0.last.sent_segments,
            ),
            resent => (resent, self.0.sent()),
        }
    }
}

impl Finding for Loss<'_> {
    const CAUSE: Cause = Cause::Loss;
    const MEANING: &'static str = "Data waits to be sent, packets are sent again, and the rate \
                                   rises and falls with TCP's congestion window. A policer, or a \
                                   full link with a very short queue, can look the same.";

    fn evidence(&self) -> String {
        let (resent, sent) = self.counts();
        let window = format!("a congestion window of {}", self.0.flow.congestion_window);
        format!(
            "{resent} of {sent} segments ({}) were sent again. {}",
            Share::of(resent, sent).spell(),
            self.0.against(&window)
        )
    }

    fn remedy(&self) -> Remedy {
        let track = self.0.track;
        if self.0.is_bbr() {
            return Remedy::say("BBR is already in use, so only a cleaner path helps.");
        }
        Remedy::use_bbr(&track.sending_host()).adding(&format!(
            "Then reconnect the {}. If a policer drops the packets, only bandwidth helps.",
            track.noun()
        ))
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        let (resent, sent) = self.counts();
        vec![(Setting::Loss, Share::of(resent, sent).spell())]
    }
}
