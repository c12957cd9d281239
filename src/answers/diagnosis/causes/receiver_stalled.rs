//! The WAL reaches the other host, and the process there does not take it.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::Connection;
use crate::answers::diagnosis::track::{Point, Track};
use crate::answers::diagnosis::waits::{MOSTLY, Waits, is_idle};
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::values::units::Size;

pub struct ReceiverStalled {
    /// That of a standby's WAL receiver. None for a client.
    pid: Option<u32>,
}

impl ReceiverStalled {
    pub fn find(track: &Track, points: &[Point], connection: &Connection) -> Option<Self> {
        let receiver = Waits::of(points, |point| point.own?.receiver()?.process.as_ref());
        // Its host takes the WAL until its buffer is full, and from then on none.
        let has_reached_its_host = connection.is_unread()
            || connection.is_drained()
            || connection.share(|it| it.in_flight == Size::ZERO) >= MOSTLY;
        let is_silent = points.iter().skip(1).all(|it| !it.has_replied);
        // A receiver that is stopped stays in the wait in which it was.
        let is_waiting = receiver.mostly(is_idle) && is_silent && has_reached_its_host;
        let is_client_stalled =
            track.only_receives() && (connection.is_unread() || is_silent && has_reached_its_host);
        let pid = receiver.held_in(is_idle).map(|it| it.pid);
        (is_waiting || is_client_stalled).then_some(Self { pid })
    }
}

impl Finding for ReceiverStalled {
    const CAUSE: Cause = Cause::ReceiverStalled;
    const MEANING: &'static str = "The WAL reaches the other host, but the process there does not \
                                   take it. It is stopped or hangs, or waits for whatever it \
                                   writes to. A proxy that has stalled looks the same.";

    fn evidence(&self) -> String {
        match self.pid {
            Some(pid) => {
                format!("That WAL was delivered, but its receiver, process {pid}, still waits.")
            }
            None => "That WAL was delivered, but the client does not keep up with reading it."
                .to_owned(),
        }
    }

    fn remedy(&self) -> Remedy {
        match self.pid {
            Some(pid) => {
                Remedy::say("See whether that process is stopped, or a proxy holds the stream.")
                    .line(format!(
                        "ps -o pid,stat,wchan:24,args -p {pid}  # on the standby"
                    ))
            }
            None => Remedy::say(
                "See what the client waits for on its own host, such as a full disk or a queue \
                 that takes nothing.",
            ),
        }
    }
}
