//! The subscriber may start no more workers.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, Subscription, WorkerRole};
use crate::results::observation::Cause;

pub struct NoWorker {
    most: u64,
}

impl NoWorker {
    pub fn find(server: &Server, subscription: &Subscription) -> Option<Self> {
        let most = server.facts.number("max_logical_replication_workers")?;
        let lacks_one = |look: &Look| {
            let has_only_leaders = look.workers.iter().all(|it| it.role == WorkerRole::Leader);
            // A copy that waits for another's worker gets it in the end.
            let cannot_copy = subscription.uncopied_tables > Some(0) && has_only_leaders;
            look.workers.len() as u64 >= most
                && (look.leader_of(subscription.id).is_none() || cannot_copy)
        };
        server.looks.iter().all(lacks_one).then_some(Self { most })
    }
}

impl Finding for NoWorker {
    const CAUSE: Cause = Cause::NoWorker;
    const MEANING: &'static str = "A subscription, or the first copy of one of its tables, has no \
                                   worker, and all that `max_logical_replication_workers` allows \
                                   are in use.";

    fn evidence(&self) -> String {
        format!(
            "It lacks a worker, and max_logical_replication_workers allows only {}.",
            self.most
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Raise max_logical_replication_workers on the subscriber, and restart it. The workers \
             come out of max_worker_processes, which must be raised on its standbys first.",
        )
    }
}
