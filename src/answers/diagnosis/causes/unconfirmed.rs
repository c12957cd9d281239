//! A change-capture client reads the stream and replies, but does not confirm what it has read.

use std::time::Duration;

use crate::answers::diagnosis::finding::{Finding, unknown};
use crate::answers::diagnosis::track::{Point, Track};
use crate::answers::remedy::Remedy;
use crate::results::observation::{Cause, Found};
use crate::values::words;

/// Its walsender is this close to the end of the WAL.
const KEEPS_UP: Duration = Duration::from_secs(1);
/// A client that does not even report as read what keepalives tell it shows that within this time.
const SHORT: Duration = Duration::from_secs(2);
/// `pg_recvlogical` and its like sync every 10 s and reply every 10 s.
const TWO_INTERVALS: Duration = Duration::from_secs(25);
/// Kafka Connect stores its position once a minute, and a client confirms only then.
const LONG: Duration = Duration::from_secs(120);

pub struct Unconfirmed {
    replies: usize,
    waited: Duration,
}

/// The last points, over which what it confirmed stood still while more WAL had been sent.
fn standstill<'t, 'a>(track: &'t Track<'a>) -> Option<(&'t [Point<'a>], Duration)> {
    let last = track.last();
    let is_client = track.is_logical() && track.own.is_none() && last.sender.is_some();
    let waited = last
        .waited
        .flush
        .filter(|_| is_client && last.waited.sent <= Some(KEEPS_UP))?;
    let moved = track
        .points
        .iter()
        .rposition(|it| it.reached.flush != last.reached.flush);
    Some((&track.points[moved.map_or(0, |it| it + 1)..], waited))
}

impl Unconfirmed {
    pub fn find(track: &Track) -> Option<Self> {
        let (still, waited) = standstill(track)?;
        let replies = still.iter().skip(1).filter(|it| it.has_replied).count();
        let written = |point: &Point| point.sender.map(|it| it.positions.write);
        let ignores_keepalives = written(&still[0]) == written(track.last()) && waited >= SHORT;
        let piles_up = track.upstream.piles_up_from(track.last().reached.flush?) && waited >= SHORT;
        let is_sure =
            replies >= 2 && (ignores_keepalives || piles_up) || replies >= 1 && waited > LONG;
        is_sure.then_some(Self { replies, waited })
    }

    /// A client that may only be slow to confirm, or may have stopped.
    pub fn suspect(track: &Track) -> Option<Found> {
        let (_, waited) = standstill(track)?;
        let reports_apply = track.last().sender?.positions.apply.is_some();
        let evidence = format!(
            "It has been sent all the WAL, but has confirmed none of it for at least {}. Some \
             clients confirm only once a minute.",
            words::time(waited)
        );
        let next = Remedy::say("Watch for longer, with this flag.").line("--duration 3min");
        let possible = [Cause::Unconfirmed, Cause::ReceiverStalled];
        (waited > if reports_apply { SHORT } else { TWO_INTERVALS })
            .then(|| unknown(&possible, evidence, next))
    }
}

impl Finding for Unconfirmed {
    const CAUSE: Cause = Cause::Unconfirmed;
    const MEANING: &'static str = "A logical client reads the stream and replies, but does not \
                                   confirm its position, so its slot keeps the WAL. Mostly its \
                                   tables are quiet while others are busy, and it confirms only \
                                   changes.";

    fn evidence(&self) -> String {
        format!(
            "It reads all that it is sent and has replied {} times, but has confirmed nothing new \
             for at least {}.",
            self.replies,
            words::time(self.waited)
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "Have the client confirm the position of a keepalive when it has nothing pending. If \
             you cannot change it, write a heartbeat to a table that it captures.",
        )
    }
}
