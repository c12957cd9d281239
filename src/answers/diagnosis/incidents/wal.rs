//! WAL that piles up in `pg_wal`, and the slots that are lost for it.

use super::Raised;
use crate::answers::diagnosis::causes::{
    ArchiveCommandFails, ArchiverSlow, ArchiverStalled, CheckpointOverdue, NoArchiveCommand,
    SummarizerBehind,
};
use crate::answers::diagnosis::finding::{Finding, first_found};
use crate::answers::diagnosis::search::disconnected;
use crate::answers::diagnosis::slots::SlotUse;
use crate::answers::diagnosis::watch::Server;
use crate::results::observation::{Cause, IncidentKind};

pub fn of_server(server: &Server) -> impl Iterator<Item = Raised> {
    let piling = |subject, found| Raised::new(IncidentKind::WalPilingUp, server, subject, found);
    let failing = first_found!(
        NoArchiveCommand::find(server),
        ArchiveCommandFails::find(server),
        ArchiverStalled::find(server),
    );
    let failing =
        failing.map(|it| Raised::new(IncidentKind::ArchiverFailing, server, "archiver", it));
    let archiver =
        failing.or_else(|| Some(piling("archiver", ArchiverSlow::find(server)?.found())));
    let waited = server.facts.unarchived.as_ref().and_then(|it| it.age);
    let all = [
        archiver.map(|it| it.lasting(waited.unwrap_or_default())),
        SummarizerBehind::find(server).map(|it| piling("summarizer", it.found())),
        CheckpointOverdue::find(server).map(|it| piling("checkpointer", it.found())),
    ];
    all.into_iter().flatten()
}

/// `others` are the incidents of the standbys, one of which may have said it all.
pub fn of_slot(usage: &SlotUse, others: &[Raised]) -> Option<Raised> {
    let (slot, user) = (usage.slot, usage.user.map(|it| it.track.id));
    let of_user = others.iter().find(|it| user.is_some() && it.track == user);
    let raise = |kind, found| Raised::new(kind, usage.server, &slot.name, found);
    let piling = |found| raise(IncidentKind::WalPilingUp, found);
    let fault = usage.fault().map(|it| it.before(&usage.forecast()));
    match (fault, of_user) {
        (Some(fault), _) if slot.is_lost() => Some(raise(IncidentKind::SlotLost, fault)),
        (Some(fault), _) if fault.cause == Cause::OpenTransaction => {
            let age = usage
                .watched
                .primary_of(usage.server)?
                .latest()
                .oldest_writer
                .as_ref()?
                .age?;
            usage.piles_up().then(|| piling(fault).lasting(age))
        }
        (_, Some(of_user)) => (usage.piles_up() && of_user.kind != IncidentKind::WalPilingUp)
            .then(|| piling(of_user.found.clone())),
        (Some(mut fault), None) => {
            let is_explained = |it: &Raised| it.found.cause == Cause::TableSyncError;
            if slot.copies_a_table() && others.iter().any(is_explained) {
                return None;
            }
            fault.possible_causes = disconnected::reasons(usage.server, Some(slot));
            Some(piling(fault).lasting(slot.inactive_for.unwrap_or(usage.server.span())))
        }
        (None, None) => None,
    }
}
