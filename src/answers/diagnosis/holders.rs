//! All that keeps a server's `pg_wal` from shrinking.
//!
//! A checkpoint or restartpoint removes the segments before its own start, but for those that
//! `KeepLogSeg` keeps (slots, the summarizer, `wal_keep_size`) and those that are not archived yet. Some
//! of the removed ones are renamed for future use. The holders overlap, so their sizes do not add up.

use std::cmp::Reverse;

use super::slots;
use super::standby::Judged;
use super::watch::{Server, Watched};
use crate::results::observation::{HolderKind, WalHolder};
use crate::values::units::Size;
use crate::wal::lsn::Lsn;

pub fn of_all(watched: &Watched, judged: &[Judged]) -> Vec<WalHolder> {
    let mut all = Vec::new();
    for server in watched.answering() {
        let holder = |kind, subject, size: Size, evidence| WalHolder {
            server: server.label.clone(),
            kind,
            subject,
            bytes: size.bytes(),
            pg_wal_bytes: server.facts.wal_files.as_ref().and_then(|it| it.size),
            evidence,
        };
        let slots = slots::all(watched, judged).filter(|it| it.server.index == server.index);
        let mut holders: Vec<_> = (slots.filter(|it| !it.slot.is_lost()))
            .filter_map(|it| {
                let name = Some(it.slot.name.clone());
                Some(holder(HolderKind::Slot, name, it.retained?, it.evidence()))
            })
            .collect();
        let others = others(server, holders.iter().map(|it| Size(it.bytes)).max());
        holders.extend(others.map(|(kind, size, why)| holder(kind, None, size, why.to_owned())));
        tiny_sort::stable::sort_by_key(&mut holders, |it| Reverse(it.bytes));
        all.extend(holders);
    }
    all
}

/// Where the WAL begins that waits for the archiver.
pub fn unarchived_from(server: &Server) -> Option<Lsn> {
    let facts = &server.facts;
    facts.segment_start(facts.unarchived.as_ref()?.oldest.as_ref()?)
}

/// Where the WAL begins that waits for the summarizer.
pub fn unsummarized_from(server: &Server) -> Option<Lsn> {
    let is_on = server.facts.setting("summarize_wal") == Some("on");
    server.latest().summarized.filter(|_| is_on)
}

fn others(
    server: &Server,
    in_slots: Option<Size>,
) -> impl Iterator<Item = (HolderKind, Size, &'static str)> {
    use HolderKind::*;
    let (look, facts) = (server.latest(), &server.facts);
    let (files, segment) = (facts.wal_files.as_ref(), facts.segment_size());
    let since = |start: Option<Lsn>| Some(look.position()? - start?);
    let present = since(facts.oldest_wal());
    let segments = facts.number("wal_keep_segments");
    let setting = segments.map(|it| Size(it.saturating_mul(segment.bytes())));
    let setting = setting.or(facts.size("wal_keep_size"));
    let needed = [
        (
            Archiver,
            since(unarchived_from(server)),
            "It has not been archived yet.",
        ),
        (
            Summarizer,
            since(unsummarized_from(server)),
            "It has not been summarized yet.",
        ),
        (
            Replay,
            since(look.replayed),
            "It has been received, but not replayed.",
        ),
        (
            Checkpoint,
            since(look.redo),
            "Crash recovery needs it until the next checkpoint.",
        ),
        (
            WalKeepSize,
            setting.map(|it| it.min(present.unwrap_or(it))),
            "The setting keeps it.",
        ),
    ];
    let most = needed.iter().map(|it| it.1).max().flatten().max(in_slots);
    let newest = files.and_then(|it| facts.segment_start(it.newest.as_ref()?));
    let ahead = newest
        .zip(look.position())
        .map(|(newest, position)| newest + segment - position);
    let unneeded = [
        (
            Released,
            present.zip(most).map(|(all, most)| all - most),
            "The next checkpoint frees it.",
        ),
        (
            Recycled,
            ahead,
            "These files are kept for future WAL, up to max_wal_size.",
        ),
        (
            OtherFiles,
            files.map(|it| Size(it.strays)),
            "These files are no segments, and stay.",
        ),
    ];
    // The rest of a segment that is in use is no news.
    let unneeded = unneeded.map(|(kind, size, why)| (kind, size.filter(|&it| it > segment), why));
    (needed.into_iter().chain(unneeded))
        .filter_map(|(kind, size, why)| Some((kind, size.filter(|&it| it > Size::ZERO)?, why)))
}
