//! Answers to the replication commands.

use super::downstream::ClientStream;
use super::{Session, SessionError};
use crate::backends::transport::{Socket, Source};
use crate::protocol::sql::Statement;
use crate::protocol::wire::backend::{self, ServerError, Type, code};
use crate::protocol::wire::{Command, Start, Violation};
use crate::replication::sender::{Ending, Extent};
use crate::replication::streaming::{Break, Clock};
use crate::values::failure::{Failure, FailureKind};
use crate::wal::lsn::Lsn;

/// The end of endless WAL. It keeps positions from overflowing, and no cluster gets this far.
pub const FURTHEST_POSITION: Lsn = Lsn(0xFFFF_FF00 << 32);

/// How a command went wrong.
pub(super) enum CommandError {
    /// The client is told, and the connection lives on.
    Error(ServerError),
    /// The connection ends.
    Session(SessionError),
}

impl From<ServerError> for CommandError {
    fn from(error: ServerError) -> Self {
        Self::Error(error)
    }
}

impl From<Violation> for CommandError {
    fn from(violation: Violation) -> Self {
        Self::Session(violation.into())
    }
}

impl From<Break> for CommandError {
    fn from(reason: Break) -> Self {
        Self::Session(reason.into())
    }
}

impl From<Failure> for CommandError {
    fn from(failure: Failure) -> Self {
        Self::Error(ServerError::new(code::UNDEFINED_FILE, failure))
    }
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    pub(super) async fn execute_command(&mut self, text: &str) -> Result<(), CommandError> {
        let command = Command::parse(text)?;
        tracing::debug!("command: {command:?}");
        let outcome = self.answer_command(command.clone()).await;
        self.state.history.record(&command, self.clock.now());
        outcome
    }

    async fn answer_command(&mut self, command: Command) -> Result<(), CommandError> {
        let tag = match command {
            Command::Empty => {
                backend::empty_query(&mut self.channel.outbox);
                return Ok(());
            }
            Command::IdentifySystem => {
                self.identify_system()?;
                "IDENTIFY_SYSTEM"
            }
            Command::Show(name) => {
                self.execute_and_send_rows(&Statement::Show(name)).await?;
                "SHOW"
            }
            Command::TimelineHistory(timeline) => {
                let (name, content) = (
                    crate::wal::storage::history_name(timeline),
                    self.source()?.history_file(timeline)?,
                );
                let columns = [
                    ("filename", Type::Text, Some(name.as_bytes())),
                    ("content", Type::Text, Some(&content[..])),
                ];
                backend::single_row(&columns, &mut self.channel.outbox);
                "TIMELINE_HISTORY"
            }
            Command::CreateSlot {
                name,
                temporary,
                reserve_wal,
            } => {
                let restart = reserve_wal.then_some(self.start_for_new_client(&self.source()?)?);
                self.server.slots.lock().create(
                    &name,
                    restart,
                    temporary.then_some(&self.handle.latch),
                )?;
                self.row(&[
                    ("slot_name", Type::Text, Some(name)),
                    (
                        "consistent_point",
                        Type::Text,
                        Some(Lsn::INVALID.to_string()),
                    ),
                    ("snapshot_name", Type::Text, None),
                    ("output_plugin", Type::Text, None),
                ]);
                "CREATE_REPLICATION_SLOT"
            }
            Command::ReadSlot(name) => {
                let (slot, source) = (self.server.slots.lock().status(&name), self.source()?);
                let restart_lsn = slot.and_then(|slot| slot.restart_lsn);
                self.row(&[
                    ("slot_type", Type::Text, slot.map(|_| "physical".to_owned())),
                    (
                        "restart_lsn",
                        Type::Text,
                        restart_lsn.map(|restart| restart.to_string()),
                    ),
                    (
                        "restart_tli",
                        Type::Int8,
                        restart_lsn.map(|restart| source.timeline_at(restart).to_string()),
                    ),
                ]);
                "READ_REPLICATION_SLOT"
            }
            Command::DropSlot(name) => {
                self.server.slots.lock().remove(&name, &self.handle.latch)?;
                "DROP_REPLICATION_SLOT"
            }
            Command::StartReplication(request) => {
                if let Some(name) = &request.slot {
                    self.server.slots.lock().acquire(name, &self.handle.latch)?;
                }
                let outcome = self.start_replication(&request).await;
                self.server.slots.lock().release(&self.handle.latch);
                outcome?
            }
        };
        backend::command_complete(tag, &mut self.channel.outbox);
        Ok(())
    }

    /// Gives this connection its own reader of the WAL, after looking for new files in a live directory.
    pub(super) fn source(&self) -> Result<Source, Failure> {
        let mut source = self.server.source.lock();
        source.refresh()?;
        Ok(source.clone())
    }

    /// Returns the tag of the last CommandComplete.
    async fn start_replication(&mut self, request: &Start) -> Result<&'static str, CommandError> {
        let mut source = self.source()?;
        let judge = self.judge_stream(request, &mut source);
        let (start, timeline) = (
            request.position,
            request.timeline.unwrap_or(source.identity().timeline),
        );
        let switch = source.timeline_end(timeline).map(|(switch, _)| switch);
        if switch.map_or(timeline != source.identity().timeline, |switch| {
            start > switch
        }) {
            let message = format!(
                "requested starting point {start} on timeline {timeline} is not in this server's \
                 history"
            );
            return Err(ServerError::new(code::INTERNAL, message).into());
        }
        source.select(timeline);
        if switch != Some(start) {
            let send_rate = self.send_rate()?;
            self.start_sampling()?;
            backend::copy_both(&mut self.channel.outbox);
            check_start(&mut source, start)?;
            tracing::debug!("streaming from {start} on timeline {timeline}");
            let sender = self.sender();
            let mut stream = ClientStream::new(
                self.server,
                &mut self.channel,
                &mut source,
                request,
                self.clock,
                judge,
                send_rate,
            );
            match sender.stream(start, &mut stream, self.clock).await {
                Ok(Ending::Done) => {}
                Ok(Ending::Stopped) => return Ok("COPY 0"),
                Err(Break::Fatal(failure)) if failure.kind != FailureKind::Invariant => {
                    return Err(failure.into());
                }
                Err(reason) => return Err(CommandError::Session(reason.into())),
            }
        }
        if let Some((switch, next)) = source.timeline_end(timeline) {
            self.row(&[
                ("next_tli", Type::Int8, Some(next.to_string())),
                ("next_tli_startpos", Type::Text, Some(switch.to_string())),
            ]);
        }
        backend::command_complete("START_STREAMING", &mut self.channel.outbox);
        Ok("START_REPLICATION")
    }

    pub(super) fn row(&mut self, columns: &[(&str, Type, Option<String>)]) {
        let columns: Vec<_> = columns
            .iter()
            .map(|(name, kind, text)| (*name, *kind, text.as_ref().map(String::as_bytes)))
            .collect();
        backend::single_row(&columns, &mut self.channel.outbox);
    }
}

fn check_start(source: &mut Source, start: Lsn) -> Result<(), CommandError> {
    if start < source.start() {
        let message = format!(
            "requested starting point {start} has already been removed: the WAL here starts at {}",
            source.start()
        );
        return Err(ServerError::new(code::UNDEFINED_FILE, message).into());
    }
    if let Some(segment) = source.missing_segment(start) {
        let message = format!("requested WAL segment {segment} has already been removed");
        return Err(ServerError::new(code::UNDEFINED_FILE, message).into());
    }
    let end = wal_end(source, start)?;
    if start > end {
        let message = format!(
            "requested starting point {start} is ahead of the WAL flush position of this server \
             {end}"
        );
        return Err(ServerError::new(code::INTERNAL, message).into());
    }
    Ok(())
}

/// How far the selected timeline goes now, for a client at `position`.
pub fn wal_end(source: &mut Source, position: Lsn) -> Result<Lsn, Failure> {
    Ok(match source.extent(position)? {
        Extent::Endless => FURTHEST_POSITION,
        Extent::EndsAt(end) | Extent::SoFar(end) | Extent::TimelineEndsAt(end) => end,
    })
}
