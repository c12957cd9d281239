//! A logical walsender cannot decode the WAL as fast as it is written.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, Track, rate};
use crate::answers::diagnosis::waits::{Waits, is_busy, waits_in};
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::values::units::{Rate, Size};

/// A walsender that spends this share of its time on spilled transactions would gain from more memory.
const MUCH_SPILLING: f64 = 0.2;

pub struct Decoding {
    decoded: Rate,
    seen: String,
    host: String,
    /// `logical_decoding_work_mem`, if transactions spill out of it.
    too_little_memory: Option<Size>,
}

impl Decoding {
    pub fn find(track: &Track, points: &[Point]) -> Option<Self> {
        let walsender = Waits::of(points, Point::walsender);
        let spills =
            walsender.share(|it| waits_in(it, |wait| wait.name.starts_with("ReorderBuffer")));
        let memory = track.upstream.facts.number("logical_decoding_work_mem");
        let memory = memory
            .and_then(|kib| u32::try_from(kib).ok())
            .map(|it| Size::kib(it.into()));
        walsender.mostly(is_busy).then(|| Self {
            decoded: rate(points, |point| point.reached.sent).unwrap_or_default(),
            seen: walsender.commonest(is_busy),
            host: track.sending_host(),
            too_little_memory: memory.filter(|_| spills > MUCH_SPILLING),
        })
    }
}

impl Finding for Decoding {
    const CAUSE: Cause = Cause::Decoding;
    const MEANING: &'static str = "A logical walsender is mostly busy, and seldom waits for its \
                                   consumer. It decodes all of the database's WAL, whether that \
                                   is published or not.";

    fn evidence(&self) -> String {
        format!(
            "The walsender decodes {} of WAL, and {}.",
            self.decoded, self.seen
        )
    }

    fn remedy(&self) -> Remedy {
        let Some(memory) = self.too_little_memory else {
            return Remedy::say(
                "No setting of the link helps. It takes a faster core, faster storage for pg_wal, \
                 simpler row filters, or less WAL.",
            );
        };
        let mib = (memory.bytes() * 4).max(Size::mib(256).bytes()) >> 20;
        Remedy::say(
            "Decoding spills transactions to disk. If the host has this much to spare for each \
             logical walsender, let them hold more.",
        )
        .line(format!(
            "ALTER SYSTEM SET logical_decoding_work_mem = '{mib}MB';  -- on {}",
            self.host
        ))
        .line("SELECT pg_reload_conf();")
    }
}
