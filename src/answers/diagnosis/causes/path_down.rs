//! Nothing that is sent is acknowledged.

use std::time::Duration;

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::Connection;
use crate::answers::remedy::Remedy;
use crate::results::observation::Cause;
use crate::values::units::{Rate, Size};
use crate::values::words;

pub struct PathDown {
    in_flight: Size,
    silence: Duration,
}

impl PathDown {
    pub fn find(connection: &Connection) -> Option<Self> {
        let is_silent = connection.flow.throughput == Rate::ZERO
            && connection.share(|it| it.in_flight > Size::ZERO) == 1.0;
        is_silent.then_some(Self {
            in_flight: connection.last.in_flight,
            silence: connection.length,
        })
    }
}

impl Finding for PathDown {
    const CAUSE: Cause = Cause::PathDown;
    const MEANING: &'static str = "Data is in flight and none is acknowledged, so the path or the \
                                   standby's host is down. The walsender stays until \
                                   `wal_sender_timeout`.";

    fn evidence(&self) -> String {
        format!(
            "{} are in flight, and nothing has been acknowledged for {}.",
            self.in_flight,
            words::time(self.silence)
        )
    }

    fn remedy(&self) -> Remedy {
        Remedy::say(
            "See whether its host is up, and whether a firewall has dropped the connection.",
        )
    }
}
