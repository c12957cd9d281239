//! The walsender waits for its reads of WAL.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, Track, rate};
use crate::answers::diagnosis::waits::{Waits, is_busy, waits_in};
use crate::answers::remedy::Remedy;
use crate::backends::postgres::WaitEvent;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::{Rate, Spelling};
use crate::wal::chunk::ChunkSize;

pub struct SenderRead {
    seen: String,
    host: String,
    sent: Option<Rate>,
}

impl SenderRead {
    pub fn find(track: &Track, points: &[Point]) -> Option<Self> {
        let walsender = Waits::of(points, Point::walsender);
        walsender
            .mostly(|it| waits_in(it, WaitEvent::is_read))
            .then(|| Self {
                seen: walsender.commonest(is_busy),
                host: track.sending_host(),
                sent: rate(points, |point| point.reached.sent).filter(|&it| it > Rate::ZERO),
            })
    }
}

impl Finding for SenderRead {
    const CAUSE: Cause = Cause::SenderRead;
    const MEANING: &'static str =
        "The walsender mostly waits to read WAL that has left the page cache.";

    fn evidence(&self) -> String {
        format!("The walsender {}.", self.seen)
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(format!(
            "Keep pg_wal on faster storage on {}, or let the standby catch up from the archive \
             with restore_command.",
            self.host
        ))
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        let time = self.sent.map(|it| it.time_for(ChunkSize::STOCK.size()));
        let time = time.map(|it| Duration::from_micros(it.as_micros() as u64));
        Vec::from_iter(time.map(|it| (Setting::ReadLatency, it.spell())))
    }
}
