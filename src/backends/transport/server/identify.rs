//! Which position and timeline `IDENTIFY_SYSTEM` reports.
//!
//! A real server reports the end of its WAL. A client without WAL of its own starts there, and would get
//! nothing of a backlog. So the sender reports where its WAL starts, or how far a simulated primary has got.
//!
//! A standby starts at a position of its own. Recent releases compare that with the answer: a standby that is
//! up to one segment further on waits for its upstream to catch up, and asks again every
//! `wal_retrieve_retry_interval`. A standby therefore has to hear the true end. Nothing in the protocol says
//! that a client is a standby, so the sender goes by its default name, or else by its waiting.

use std::time::Duration;

use super::Session;
use super::commands::wal_end;
use super::login::ConnectionKind;
use crate::backends::transport::{Socket, Source};
use crate::protocol::wire::Command;
use crate::protocol::wire::backend::Type;
use crate::replication::streaming::Clock;
use crate::values::failure::Failure;
use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

/// Archivers repeat the command too, but at once. A client that still asks after this long is waiting.
const WAITING_TIME: Duration = Duration::from_secs(1);
/// A standby's `application_name`, unless `cluster_name` or `primary_conninfo` gives another.
const DEFAULT_STANDBY_NAME: &str = "walreceiver";
/// From this `server_version_num` on, `pg_receivewal` uses SHOW before it chooses where to start.
const FIRST_VERSION_WITH_SHOW: u32 = 110_000;

/// What a connection's earlier commands say about the client.
#[derive(Default)]
pub struct ClientHistory {
    last: LastCommand,
    is_standby: bool,
}

#[derive(Default, Clone, Copy)]
enum LastCommand {
    #[default]
    Other,
    /// One of the two that `pg_receivewal` sends just before it chooses where to start.
    ArchiverShow,
    /// `IDENTIFY_SYSTEM`, `count` times in a row, of which the first came at `since`.
    IdentifySystem { since: Moment, count: u64 },
}

impl ClientHistory {
    /// Notes a command once it has been answered.
    pub fn record(&mut self, command: &Command, now: Moment) {
        self.last = match (command, self.last) {
            (Command::IdentifySystem, LastCommand::IdentifySystem { since, count }) => {
                LastCommand::IdentifySystem {
                    since,
                    count: count + 1,
                }
            }
            (Command::IdentifySystem, _) => LastCommand::IdentifySystem {
                since: now,
                count: 1,
            },
            (Command::Show(name), _)
                if name == "wal_segment_size" || name == "data_directory_mode" =>
            {
                LastCommand::ArchiverShow
            }
            _ => LastCommand::Other,
        };
    }

    fn has_waited(&self, now: Moment) -> bool {
        match self.last {
            LastCommand::IdentifySystem { since, .. } => now - since >= WAITING_TIME,
            _ => false,
        }
    }
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    pub(super) fn identify_system(&mut self) -> Result<(), Failure> {
        let mut source = self.source()?;
        let identity = source.identity();
        // A client under test starts before any promotion, and later hears of it as from PostgreSQL.
        let (position, timeline) = if self.is_choosing_start() && self.server.control.is_none() {
            let position = self.start_for_new_client(&source)?;
            (position, source.timeline_at(position))
        } else if self.recognize_standby() {
            source.select(identity.timeline);
            let start = source.start();
            (wal_end(&mut source, start)?, identity.timeline)
        } else {
            (self.start_for_new_client(&source)?, identity.timeline)
        };
        let database =
            (self.state.kind == ConnectionKind::Database).then(|| self.state.database.clone());
        self.row(&[
            ("systemid", Type::Text, Some(identity.system_id.to_string())),
            ("timeline", Type::Int8, Some(timeline.to_string())),
            ("xlogpos", Type::Text, Some(position.to_string())),
            ("dbname", Type::Text, database),
        ]);
        Ok(())
    }

    /// The start of a backlog, or the flush position of a simulated primary.
    pub(super) fn start_for_new_client(&self, source: &Source) -> Result<Lsn, Failure> {
        match &self.server.primary {
            Some(primary) => primary.lock().advance(self.clock.now()),
            None => Ok(source.start()),
        }
    }

    /// Whether this is the answer from which `pg_receivewal` takes its start. It takes the timeline from it too,
    /// so it needs the timeline of that position. Every other client needs to hear of the newest.
    fn is_choosing_start(&self) -> bool {
        match self.state.history.last {
            LastCommand::ArchiverShow => true,
            LastCommand::IdentifySystem { count: 1, .. } => {
                self.version_number() < FIRST_VERSION_WITH_SHOW
            }
            _ => false,
        }
    }

    /// A standby always names the database `replication`, and can follow only real WAL.
    fn may_be_standby(&self) -> bool {
        self.state.kind == ConnectionKind::Physical
            && self.state.database == "replication"
            && !self.application_name().is_empty()
            && self.version_number() >= FIRST_VERSION_WITH_SHOW
            && self.server.source.lock().has_real_wal()
    }

    fn recognize_standby(&mut self) -> bool {
        if !self.state.history.is_standby && self.may_be_standby() {
            let name = self.application_name();
            let gave_up = self
                .server
                .standby_that_gave_up
                .lock()
                .take_if(|other| *other == name);
            self.state.history.is_standby = name == DEFAULT_STANDBY_NAME
                || gave_up.is_some()
                || self.state.history.has_waited(self.clock.now());
        }
        self.state.history.is_standby
    }

    /// With a short `wal_receiver_timeout`, a waiting standby closes its connection before it asks again.
    /// Its name lets the sender know it when it comes back.
    pub(super) fn remember_waiting_standby(&self) {
        let history = &self.state.history;
        if !history.is_standby && history.has_waited(self.clock.now()) && self.may_be_standby() {
            *self.server.standby_that_gave_up.lock() = Some(self.application_name());
        }
    }

    fn application_name(&self) -> String {
        self.setting("application_name").unwrap_or_default()
    }
}
