//! The first copy of a table keeps failing.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::watch::Server;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Subscription, WorkerRole};
use crate::results::observation::Cause;

pub struct TableSyncError {
    errors: u64,
    tables: Option<u64>,
}

impl TableSyncError {
    pub fn find(server: &Server, subscription: &Subscription) -> Option<Self> {
        let (id, tables) = (subscription.id, subscription.uncopied_tables);
        let errors = subscription.sync_errors.filter(|&it| it > 0)?;
        let first = server
            .looks
            .iter()
            .find_map(|it| it.subscription(id)?.sync_errors)?;
        let is_copying = server
            .latest()
            .workers_of(id)
            .any(|it| it.role == WorkerRole::Sync);
        let goes_on = match tables {
            Some(0) => false,
            Some(_) => errors > first || !is_copying,
            None => errors > first,
        };
        goes_on.then_some(Self { errors, tables })
    }
}

impl Finding for TableSyncError {
    const CAUSE: Cause = Cause::TableSyncError;
    const MEANING: &'static str = "The first copy of a table keeps failing. The subscription \
                                   skips that table's changes meanwhile, so it shows no lag. The \
                                   errors are counted from version 15.";

    fn evidence(&self) -> String {
        let tables = self
            .tables
            .map(|it| format!(" Tables without a copy: {it}."));
        format!(
            "The first copy of a table has failed {} times.{}",
            self.errors,
            tables.unwrap_or_default()
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "The subscriber's log names the table and the error, such as rows that are there \
             already. Mend that, and the copy is tried again by itself.",
        )
    }
}
