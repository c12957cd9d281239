//! The standby still has WAL of its own to replay.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::track::{Point, Track, rate};
use crate::answers::diagnosis::waits::{Waits, is_idle};
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::values::units::Rate;

pub struct LocalReplay {
    replayed: Rate,
}

impl LocalReplay {
    pub fn find(track: &Track) -> Option<Self> {
        let streamed =
            (track.points.iter()).rposition(|it| it.own.is_none_or(|own| own.receiver().is_some()));
        let points = &track.points[streamed.map_or(0, |it| it + 1)..];
        let points = &points[points.len() / 2..];
        let replayed = rate(points, |point| point.own?.replayed).filter(|&it| it > Rate::ZERO)?;
        // One that waits for the archive's next segment has run out, and has failed to connect.
        (Waits::of(points, Point::startup).share(is_idle) < 0.5).then_some(Self { replayed })
    }
}

impl Finding for LocalReplay {
    const CAUSE: Cause = Cause::LocalReplay;
    const MEANING: &'static str = "The standby replays WAL from its own `pg_wal` or from an \
                                   archive. It connects only when that runs out.";

    fn evidence(&self) -> String {
        format!(
            "It replays {} from its own pg_wal or an archive.",
            self.replayed
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say("It connects by itself when that WAL runs out.")
    }
}
