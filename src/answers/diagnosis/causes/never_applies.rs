//! Commits wait for replay, on a client that has none.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct NeverApplies;

impl NeverApplies {
    /// `track` is that of a client that commits wait for.
    pub fn find(track: &Track) -> Option<Self> {
        let positions = track.last().sender?.positions;
        // It has flushed all that there was at the look before, so they wait for something else.
        let has_flushed = positions.flush >= Some(track.points.iter().nth_back(1)?.position);
        (positions.apply.is_none() && has_flushed).then_some(Self)
    }
}

impl Finding for NeverApplies {
    const CAUSE: Cause = Cause::NeverApplies;
    const MEANING: &'static str = "Commits with `synchronous_commit = remote_apply` wait for a \
                                   client that replays nothing, such as `pg_receivewal`.";

    fn evidence(&self) -> String {
        "It has flushed their WAL but never replays it, which is what remote_apply waits for."
            .to_owned()
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "List only real standbys in synchronous_standby_names, or commit with \
             synchronous_commit = on.",
        )
    }
}
