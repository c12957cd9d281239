//! A logical slot cannot move past the start of a transaction that is still open.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::slots::SlotUse;
use crate::answers::diagnosis::sql;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, Writer};
use crate::results::observation::Cause;
use crate::values::words;

/// A younger transaction is ordinary work.
const OLD: Duration = Duration::from_secs(5);

pub struct OpenTransaction<'a> {
    writer: &'a Writer,
}

impl<'a> OpenTransaction<'a> {
    pub fn find(usage: &SlotUse<'a>) -> Option<Self> {
        let (slot, primary) = (usage.slot, usage.watched.primary_of(usage.server)?);
        let writer = primary.latest().oldest_writer.as_ref()?;
        let (start, retained) = (slot.restart.filter(|_| slot.is_logical)?, usage.retained?);
        // A slot that is still being made has confirmed nothing yet.
        let is_mostly_confirmed = slot
            .confirmed
            .is_none_or(|it| (it - start).bytes() > retained.bytes() / 2);
        let is_open = |look: &Look| {
            look.oldest_writer
                .as_ref()
                .is_some_and(|it| it.xid == writer.xid)
        };
        let is_held = |look: &Look| {
            look.slot(&slot.name)
                .is_some_and(|it| it.restart == slot.restart)
        };
        let lasts = primary.lately(is_open).1 >= OLD.min(primary.span())
            && usage.server.lately(is_held).1 >= OLD.min(usage.server.span());
        (writer.age >= Some(OLD) && is_mostly_confirmed && lasts).then_some(Self { writer })
    }
}

impl Finding for OpenTransaction<'_> {
    const CAUSE: Cause = Cause::OpenTransaction;
    const MEANING: &'static str = "A logical slot keeps the WAL from the start of the oldest \
                                   transaction that has written anything, in any database, \
                                   whatever its consumer confirms.";

    fn evidence(&self) -> String {
        let Writer {
            pid,
            gid,
            database,
            age,
            ..
        } = self.writer;
        let whose = match (pid, gid) {
            (Some(pid), _) => format!("The transaction of process {pid}"),
            (None, gid) => format!(
                "The prepared transaction {}",
                gid.as_deref().unwrap_or_default()
            ),
        };
        format!(
            "{whose}, in the database {}, has been open for {}, and the slot cannot move past its \
             start.",
            database.as_deref().unwrap_or("-"),
            words::time(age.unwrap_or_default())
        )
    }

    fn remedy(&self) -> Remedy {
        let text = "Have that transaction commit or roll back; the consumer is not at fault. This \
                    shows it.";
        Remedy::say(text).line(match self.writer.pid {
            Some(pid) => sql::show_processes(&[pid], "the primary"),
            None => "SELECT * FROM pg_prepared_xacts;  -- on the primary".to_owned(),
        })
    }
}
