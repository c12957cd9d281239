//! Commits wait for a client that syncs only when a segment is full.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::Track;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::wal::lsn::Lsn;

pub struct LateFlush;

impl LateFlush {
    /// `track` is that of a client that commits wait for.
    pub fn find(track: &Track) -> Option<Self> {
        let (last, segment) = (track.last(), track.upstream.facts.segment_size());
        let positions = last
            .sender
            .filter(|_| last.only_receives() && !track.is_logical())?
            .positions;
        let is_late = |flushed: Lsn| {
            let is_at_a_segment = flushed.0.is_multiple_of(segment.bytes());
            flushed < last.position && (is_at_a_segment || positions.write > Some(flushed))
        };
        positions.flush.is_none_or(is_late).then_some(Self)
    }
}

impl Finding for LateFlush {
    const CAUSE: Cause = Cause::LateFlush;
    const MEANING: &'static str = "Commits wait for a WAL archiver, such as `pg_receivewal` or \
                                   Barman's, that was not started with `--synchronous`. It \
                                   flushes only whole segments.";

    fn evidence(&self) -> String {
        "It is a client that flushes only whole segments, as pg_receivewal does by default."
            .to_owned()
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Start it again with --synchronous. If commits were not meant to wait for it, take it \
             out of synchronous_standby_names.",
        )
    }
}
