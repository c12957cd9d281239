//! Why a standby does not replay the WAL that it has flushed.

use crate::answers::diagnosis::causes::{
    RecoveryTarget, ReplayConflict, ReplayCpu, ReplayDelay, ReplayIo, ReplayPaused,
};
use crate::answers::diagnosis::finding::{HEADROOM, first_found, unknown};
use crate::answers::diagnosis::next_look;
use crate::answers::diagnosis::track::{Point, Track, rate};
use crate::answers::diagnosis::waits::{Waits, is_busy, is_running, waits_for_storage};
use crate::answers::diagnosis::wal_written::readable;
use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Found};
use crate::spec::Setting;
use crate::values::units::{Rate, Spelling};

/// Those that stop replay come first, and those that only slow it last.
pub const CAUSES: [Cause; 6] = [
    Cause::ReplayPaused,
    Cause::RecoveryTarget,
    Cause::ReplayDelay,
    Cause::ReplayConflict,
    Cause::ReplayIo,
    Cause::ReplayCpu,
];

/// How replay goes, by the standby's own views.
pub struct Replay<'a> {
    pub startup: Waits<'a>,
    pub rate: Rate,
    written: Rate,
}

impl Replay<'_> {
    pub fn evidence(&self) -> String {
        let state = self.startup.commonest(|_| true);
        format!("It replays {}, and its startup process {state}.", self.rate)
    }

    /// Has the lab try a replay that would catch up.
    pub fn faster(&self, remedy: Remedy) -> Remedy {
        match readable(self.rate.times(2.0).max(self.written.times(HEADROOM))) {
            Rate::ZERO => remedy,
            needed => remedy.set(Setting::ApplyRate, &needed),
        }
    }

    /// The lab takes a rate of zero for a pause, which a replay that only stands still is not.
    pub fn in_the_lab(&self) -> Vec<(Setting, String)> {
        let rate = Some(readable(self.rate)).filter(|&it| it > Rate::ZERO);
        Vec::from_iter(rate.map(|it| (Setting::ApplyRate, it.spell())))
    }
}

/// What the standby says holds its replay, however the stream does.
pub fn held(track: &Track, points: &[Point]) -> Option<Found> {
    first_found!(
        RecoveryTarget::find(track),
        ReplayPaused::find(track),
        ReplayDelay::find(track, points),
        ReplayConflict::find(track, points),
    )
}

pub fn explain(track: &Track, points: &[Point]) -> Found {
    let replay = Replay {
        startup: Waits::of(points, Point::startup),
        rate: rate(points, |point| point.reached.apply).unwrap_or_default(),
        written: rate(points, |point| Some(point.position)).unwrap_or_default(),
    };
    let startup = &replay.startup;
    if startup.is_empty() {
        let is_unasked = track.last().own.is_none_or(|own| own.is_paused.is_none());
        let may_be_paused = replay.rate == Rate::ZERO && is_unasked;
        let possible = &CAUSES[if may_be_paused { 0 } else { 2 }..];
        let evidence = "It has flushed that WAL, so the network is not the cause.";
        return unknown(possible, evidence, next_look::at_the_standby(track));
    }
    let named = first_found!(
        ReplayConflict::infer(track, points, &replay),
        ReplayIo::find(track, &replay),
        ReplayCpu::find(&replay),
    );
    named.unwrap_or_else(|| {
        if startup.mostly(|it| is_running(it) || waits_for_storage(it)) {
            Found {
                learned: replay.in_the_lab(),
                ..unknown(&CAUSES[4..], replay.evidence(), next_look::watch_longer())
            }
        } else if startup.mostly(is_busy) {
            let next = Remedy::say("PostgreSQL's table of wait events says what that wait is.");
            unknown(&[], replay.evidence(), next)
        } else {
            unknown(&CAUSES[2..], replay.evidence(), next_look::watch_longer())
        }
    })
}
