//! Replay waits for the standby's storage.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::replay::Replay;
use crate::answers::diagnosis::track::Track;
use crate::answers::diagnosis::waits::waits_for_storage;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::spec::Setting;

pub struct ReplayIo<'a> {
    replay: &'a Replay<'a>,
    could_prefetch: bool,
}

impl<'a> ReplayIo<'a> {
    pub fn find(track: &Track, replay: &'a Replay<'a>) -> Option<Self> {
        let could_prefetch = track.own?.facts.setting("recovery_prefetch") == Some("off");
        (replay.startup.mostly(waits_for_storage)).then_some(Self {
            replay,
            could_prefetch,
        })
    }
}

impl Finding for ReplayIo<'_> {
    const CAUSE: Cause = Cause::ReplayIo;
    const MEANING: &'static str =
        "Replay mostly waits for the storage that holds the standby's tables.";

    fn evidence(&self) -> String {
        self.replay.evidence()
    }

    fn remedy(&self) -> Remedy {
        let remedy = Remedy::say(
            "It takes faster storage on the standby, or shared_buffers that hold the pages that \
             change.",
        );
        self.replay.faster(match self.could_prefetch {
            true => (remedy.adding("First let replay ask for pages before it needs them."))
                .line("ALTER SYSTEM SET recovery_prefetch = try;  -- on the standby")
                .line("SELECT pg_reload_conf();"),
            false => remedy,
        })
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        self.replay.in_the_lab()
    }
}
