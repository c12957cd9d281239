//! The apply worker cannot apply the changes as fast as they come.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::waits::{Waits, is_busy};
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;

pub struct SubscriberApply {
    seen: String,
}

impl SubscriberApply {
    pub fn find(worker: &Waits) -> Option<Self> {
        worker.mostly(is_busy).then(|| Self {
            seen: worker.commonest(is_busy),
        })
    }
}

impl Finding for SubscriberApply {
    const CAUSE: Cause = Cause::SubscriberApply;
    const MEANING: &'static str =
        "The apply worker is mostly busy, and seldom waits for rows to arrive.";

    fn evidence(&self) -> String {
        format!("Its apply worker {}, and seldom waits for rows.", self.seen)
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "No setting of the link helps. Give each table an index on its replica identity, have \
             fewer triggers and other indexes, or split the tables over several subscriptions.",
        )
    }
}
