//! Another session on the subscriber holds a lock that a worker needs.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::sql;
use crate::answers::diagnosis::waits::waits_in;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, Process, Subscription, Worker, WorkerRole};
use crate::results::observation::Cause;

/// A lock that is held for less is an ordinary wait.
const LASTING: Duration = Duration::from_secs(1);

pub struct SubscriberLock<'a> {
    worker: &'a Worker,
    /// A prepared transaction has no process, and is given as 0.
    holders: Vec<u32>,
}

/// A leader and its parallel workers wait for each other in `applytransaction`, which is no fault.
fn is_locked_out(process: &Process) -> bool {
    waits_in(process, |wait| {
        wait.class == "Lock" && wait.name != "applytransaction"
    })
}

impl<'a> SubscriberLock<'a> {
    pub fn find(
        server: &'a Server,
        subscription: &Subscription,
        roles: &[WorkerRole],
    ) -> Option<Self> {
        let workers = || server.latest().workers_of(subscription.id);
        workers()
            .filter(|it| roles.contains(&it.role))
            .find_map(|worker| {
                let is_waiting = |look: &Look| {
                    let mut same = look.workers.iter().filter(|it| it.pid == worker.pid);
                    same.any(|it| it.process.as_ref().is_some_and(is_locked_out))
                };
                let (looks, time) = server.lately(is_waiting);
                let mut holders = worker.process.as_ref()?.blockers.clone()?;
                holders.retain(|&pid| workers().all(|it| it.pid != pid));
                let lasts = time >= LASTING || looks.len() == server.looks.len();
                (lasts && !holders.is_empty()).then_some(Self { worker, holders })
            })
    }
}

impl Finding for SubscriberLock<'_> {
    const CAUSE: Cause = Cause::SubscriberLock;
    const MEANING: &'static str = "A worker of the subscription waits for a lock that another \
                                   session on the subscriber holds.";

    fn evidence(&self) -> String {
        let worker = match self.worker.role {
            WorkerRole::Leader => "Its apply worker",
            WorkerRole::Parallel => "One of its parallel apply workers",
            WorkerRole::Sync => "The first copy of one of its tables",
        };
        match self.holders[0] {
            0 => format!("{worker} waits for a lock that a prepared transaction holds."),
            pid => format!("{worker} waits for a lock that process {pid} holds."),
        }
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("Have that transaction end. This shows it.").line(match self.holders[0] {
            0 => "SELECT * FROM pg_prepared_xacts;  -- on the subscriber".to_owned(),
            _ => sql::show_processes(&self.holders, "the subscriber"),
        })
    }
}
