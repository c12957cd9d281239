//! The upstream may start no more walsenders.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct NoFreeWalsender {
    most: u64,
}

impl NoFreeWalsender {
    pub fn find(upstream: &Server) -> Option<Self> {
        let most = upstream.facts.number("max_wal_senders")?;
        let in_use = upstream.latest().senders.as_ref()?.len() as u64;
        (in_use >= most).then_some(Self { most })
    }
}

impl Finding for NoFreeWalsender {
    const CAUSE: Cause = Cause::NoFreeWalsender;
    const MEANING: &'static str =
        "All the walsenders that the upstream's `max_wal_senders` allows are in use.";

    fn evidence(&self) -> String {
        format!(
            "Its upstream has no walsender to spare, with max_wal_senders = {}.",
            self.most
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Stop a client that is not needed, or raise max_wal_senders, which takes a restart. \
             Raise it on every standby first, since one that has less than its primary stops \
             replaying.",
        )
    }
}
