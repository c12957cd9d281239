//! The steps in which the client loses its stream, and has to come back.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::Publisher;
use super::database::ITEMS;
use super::steps::Run;
use super::traffic::Cut;
use crate::replication::judge::{Breach, Rule};
use crate::testkit::check::trial_run::{Limit, Restart, SILENCE, Step, Waited};
use crate::values::units::Spelling;

impl Run<'_> {
    /// Cuts the stream, and returns how many streams the client had begun.
    fn cut(&mut self, cut: Cut) -> Step<u64> {
        let streams = self.client()?.streams;
        self.primary.traffic().cut = Some(cut);
        // A client that has lost its stream by itself is judged by the next step.
        self.wait(Limit::Progress, |primary, _| {
            primary.traffic().cut.is_none()
        })?;
        self.primary.traffic().cut = None;
        self.release();
        Ok(streams)
    }

    pub fn disconnect(&mut self) -> Step {
        let streams = self.cut(Cut::BothSides)?;
        self.allow_restart(Restart::OnFailure, streams);
        self.require_stream_after(streams)
    }

    /// Cuts the client off without the server noticing, until the client has found the slot in use.
    pub fn orphan_the_slot(&mut self) -> Step {
        self.primary.traffic().keeps_orphan = true;
        let connections = self.primary.traffic().connections;
        let streams = self.cut(Cut::ClientSide)?;
        self.database().write(ITEMS, 2)?;
        self.allow_restart(Restart::OnFailure, streams);
        self.require_connection_after(connections)?;
        // A client may wait for the slot to be free, or end the old connection, and so never be refused.
        self.wait(Limit::ClientTime(SILENCE), |primary, client| {
            primary.traffic().refusals > 0 || client.streams > streams
        })?;
        self.primary.traffic().keeps_orphan = false;
        let waited = self.wait(Limit::Progress, |_, client| client.streams > streams)?;
        if !matches!(waited, Waited::Exited(1..)) {
            return self.require(waited);
        }
        self.allow_restart(Restart::OnFailure, streams);
        self.require_stream_after(streams)
    }

    fn require_connection_after(&mut self, connections: u64) -> Step {
        let has_connected =
            |primary: &mut Publisher, _: &_| primary.traffic().connections > connections;
        let waited = self.wait(Limit::Progress, has_connected)?;
        self.require(waited)
    }

    /// Loses the slot, and rows with it, while the client is away. Returns a summary if the client rightly
    /// does not go on.
    pub fn lose_the_slot(&mut self) -> Step<Option<String>> {
        self.primary.traffic().is_closed = true;
        let streams = self.cut(Cut::BothSides)?;
        self.database().write(ITEMS, 2)?;
        self.database().lose_slot()?;
        let connections = self.primary.traffic().connections;
        self.primary.traffic().is_closed = false;
        self.allow_restart(Restart::OnFailure, streams);
        self.require_connection_after(connections)?;
        self.allow_restart(Restart::Never, streams);
        // A client may make a new slot only after some tries.
        let since = Instant::now();
        let waited = self.wait(Limit::Progress, |primary, client| {
            let has_persisted = primary.traffic().refusals >= 3 && since.elapsed() >= 2 * SILENCE;
            client.streams > streams || has_persisted
        })?;
        Ok(match waited {
            _ if self.client()?.streams > streams => None,
            Waited::Exited(0) => return self.require(waited).map(|()| None),
            Waited::Exited(status) => Some(format!("it exited with status {status}")),
            Waited::Done | Waited::TimedOut => Some("it did not go on without the slot".to_owned()),
        })
    }

    /// A fast shutdown, for which the server waits until the client has confirmed all its WAL.
    pub fn shut_down(&mut self) -> Step {
        self.database().work_elsewhere()?;
        self.primary.traffic().is_closed = true;
        self.database().begin_stopping(Signal::SIGINT)?;
        let waited = self.wait(Limit::Progress, |primary, client| {
            client.open_streams == 0 || primary.database.has_stopped()
        })?;
        if waited == Waited::TimedOut {
            let client = self.client()?;
            let detail = format!(
                "the server shuts down once the client reports exactly this position, and after \
                 {} of keepalives the client stood at {}",
                self.check.timeout.spell(),
                client.replicated()
            );
            return Err(Breach::new(Rule::ShutdownBlocked, client.sent, detail).into());
        }
        self.come_back(Restart::Always)
    }

    /// The server saves a slot's position only now and then, so after a crash it sends some rows again.
    pub fn crash(&mut self) -> Step {
        self.primary.traffic().is_closed = true;
        self.database().begin_stopping(Signal::SIGQUIT)?;
        self.come_back(Restart::OnFailure)
    }

    /// Starts the server again, with new rows by the time that the client can connect.
    fn come_back(&mut self, restart: Restart) -> Step {
        self.database().start_again()?;
        self.database().write(ITEMS, 2)?;
        let streams = self.client()?.streams;
        self.primary.traffic().is_closed = false;
        self.allow_restart(restart, streams);
        self.require_stream_after(streams)
    }
}
