//! One core is not enough for replay.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::replay::Replay;
use crate::answers::diagnosis::waits::is_running;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::spec::Setting;

pub struct ReplayCpu<'a>(&'a Replay<'a>);

impl<'a> ReplayCpu<'a> {
    pub fn find(replay: &'a Replay<'a>) -> Option<Self> {
        replay.startup.mostly(is_running).then_some(Self(replay))
    }
}

impl Finding for ReplayCpu<'_> {
    const CAUSE: Cause = Cause::ReplayCpu;
    const MEANING: &'static str = "The one process that replays all the WAL is mostly running.";

    fn evidence(&self) -> String {
        self.0.evidence()
    }

    fn remedy(&self) -> Remedy {
        self.0.faster(Remedy::say(
            "No setting of the link helps. It takes a faster core, a core that queries do not \
             compete for, or less to replay, such as fewer indexes.",
        ))
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        self.0.in_the_lab()
    }
}
