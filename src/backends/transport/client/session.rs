//! The replication commands, as a client gives them.

use super::Request;
use crate::backends::transport::Socket;
use crate::backends::transport::channel::Channel;
use crate::protocol::connect::ReportedState;
use crate::protocol::wire::backend::{self, ServerError};
use crate::protocol::wire::stream::COPY_DONE;
use crate::protocol::wire::{Compression, Reader, Violation, WALSIM_MARK};
use crate::replication::streaming::Break;
use crate::values::failure::Failure;
use crate::values::units::{OrAuto, Spelling};
use crate::wal::History;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::storage::Readers;

pub struct Session<S> {
    pub channel: Channel<S>,
    /// It is 9 for every version before 10, and `None` if the server did not say.
    major_version: Option<u32>,
    pub is_walsim: bool,
    pub reported: ReportedState,
}

/// The answer to `IDENTIFY_SYSTEM`.
pub struct SystemIdentity {
    pub id: u64,
    pub timeline: Timeline,
    pub position: Lsn,
}

pub enum Started {
    Streaming,
    TimelineEnded(TimelineSwitch),
}

/// Where a timeline ends, and the one that takes over.
pub struct TimelineSwitch {
    pub at: Lsn,
    pub next: Timeline,
}

/// The last row that a command returned, or the news that it started a stream.
#[derive(Default)]
struct CommandResult {
    row: Vec<Option<Vec<u8>>>,
    is_streaming: bool,
}

impl CommandResult {
    fn optional<T: Spelling>(&self, column: usize) -> Result<Option<T>, Violation> {
        let Some(Some(bytes)) = self.row.get(column) else {
            return Ok(None);
        };
        let value = T::parse(&String::from_utf8_lossy(&bytes[..bytes.len().min(100)]));
        value
            .map(Some)
            .map_err(|bad| Violation(format!("in the server's answer, {bad}")))
    }

    fn value<T: Spelling>(&self, column: usize) -> Result<T, Violation> {
        self.optional(column)?
            .ok_or_else(|| Violation(format!("the server's answer lacks column {}", column + 1)))
    }

    fn next_timeline(&self) -> Result<TimelineSwitch, Violation> {
        Ok(TimelineSwitch {
            at: self.value(1)?,
            next: Timeline(self.value(0)?),
        })
    }
}

/// Keeps a server's error apart from the others, since only the caller knows whether it may pass.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("the server says: {0}")]
    Server(ServerError),
    #[error(transparent)]
    Other(#[from] Break),
}

impl SessionError {
    /// Reads the body of an ErrorResponse.
    pub fn decode(body: &[u8]) -> Self {
        ServerError::decode(body).map_or_else(Self::from, Self::Server)
    }
}

impl From<Violation> for SessionError {
    fn from(violation: Violation) -> Self {
        Self::Other(violation.into())
    }
}

impl From<Failure> for SessionError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure.into())
    }
}

impl<S: Socket> Session<S> {
    /// Reads what follows a successful login.
    pub async fn after_login(channel: Channel<S>) -> Result<Self, SessionError> {
        let mut session = Self {
            channel,
            major_version: None,
            is_walsim: false,
            reported: ReportedState::default(),
        };
        session.read_result().await?;
        Ok(session)
    }

    pub async fn identify_system(&mut self) -> Result<SystemIdentity, SessionError> {
        let answer = self.run_command("IDENTIFY_SYSTEM").await?;
        Ok(SystemIdentity {
            id: answer.value(0)?,
            timeline: Timeline(answer.value(1)?),
            position: answer.value(2)?,
        })
    }

    pub async fn segment_size(&mut self) -> Result<SegmentSize, SessionError> {
        // Before 11 it was fixed when the server was compiled.
        if self.is_before(11) {
            Ok(SegmentSize::DEFAULT)
        } else {
            Ok(self.run_command("SHOW wal_segment_size").await?.value(0)?)
        }
    }

    /// Who may read the server's own files. Before 11 a data directory had no group access.
    pub async fn readers(&mut self) -> Result<Readers, SessionError> {
        let has_group =
            !self.is_before(11) && self.query_value("SHOW data_directory_mode").await? == "0750";
        Ok(if has_group {
            Readers::Group
        } else {
            Readers::Owner
        })
    }

    pub async fn slot_position(&mut self, slot: &str) -> Result<Option<Lsn>, SessionError> {
        if self.is_before(15) {
            Ok(None)
        } else {
            Ok(self
                .run_command(&format!("READ_REPLICATION_SLOT \"{slot}\""))
                .await?
                .optional(1)?)
        }
    }

    pub async fn history_file(&mut self, timeline: Timeline) -> Result<Vec<u8>, SessionError> {
        let content = self
            .run_command(&format!("TIMELINE_HISTORY {timeline}"))
            .await?
            .row
            .into_iter()
            .nth(1)
            .flatten();
        Ok(content
            .ok_or_else(|| Violation("the server's answer lacks the history file".to_owned()))?)
    }

    pub async fn history(&mut self, newest: Timeline) -> Result<History, SessionError> {
        if newest <= Timeline::FIRST {
            return Ok(History::without_ancestors(newest));
        }
        let file = self.history_file(newest).await?;
        Ok(History::parse(newest, &file).map_err(Failure::failed)?)
    }

    pub async fn start_replication(
        &mut self,
        request: &Request,
        start: Lsn,
        timeline: Timeline,
    ) -> Result<Started, SessionError> {
        let slot = request
            .slot
            .as_ref()
            .map(|name| format!("SLOT \"{name}\" "))
            .unwrap_or_default();
        let mut command = format!("START_REPLICATION {slot}{start} TIMELINE {timeline}");
        match request.compression {
            OrAuto::Given(Compression::None) => {}
            method if self.is_walsim => command += &format!(" COMPRESSION {}", method.spell()),
            OrAuto::Given(method) => {
                let cause = format!("only a walsim sender has {method}; leave out --compression");
                return Err(Failure::input(cause).into());
            }
            OrAuto::Auto => {}
        }
        let answer = self.run_command(&command).await?;
        if answer.is_streaming {
            return Ok(Started::Streaming);
        }
        Ok(Started::TimelineEnded(answer.next_timeline()?))
    }

    /// Answers the server's CopyDone, and learns where the next timeline begins.
    pub async fn end_streaming(&mut self) -> Result<TimelineSwitch, SessionError> {
        self.channel.outbox.message(COPY_DONE, &[]);
        match self.read_result().await? {
            answer if answer.row.is_empty() => {
                Err(Break::Lost("the server ended the stream".to_owned()).into())
            }
            answer => Ok(answer.next_timeline()?),
        }
    }

    pub async fn query_value(&mut self, query: &str) -> Result<String, SessionError> {
        let row = self.run_command(query).await?.row;
        let value = row
            .into_iter()
            .next()
            .flatten()
            .ok_or_else(|| Violation("the server's answer is empty".to_owned()))?;
        Ok(String::from_utf8_lossy(&value).into_owned())
    }

    pub fn terminate(mut self) {
        self.channel.outbox.message(b'X', &[]);
        // The message only keeps the server from logging a lost connection, so it may fail.
        let _ = self.channel.send_pending();
    }

    fn note_parameter(&mut self, name: &str, value: &str) {
        self.reported.note(name, value);
        if name == "server_version" {
            self.is_walsim = value.ends_with(WALSIM_MARK);
            let major = value.split(|c: char| !c.is_ascii_digit()).next();
            self.major_version = major.and_then(|major| major.parse().ok());
        }
    }

    fn is_before(&self, major_version: u32) -> bool {
        self.major_version
            .is_some_and(|version| version < major_version)
    }

    async fn run_command(&mut self, command: &str) -> Result<CommandResult, SessionError> {
        self.channel
            .outbox
            .message(b'Q', &[command.as_bytes(), b"\0"]);
        self.read_result().await
    }

    async fn read_result(&mut self) -> Result<CommandResult, SessionError> {
        let mut answer = CommandResult::default();
        loop {
            let frame = self.channel.receive().await?;
            let mut fields = Reader(self.channel.inbox.body(&frame));
            match frame.tag {
                backend::READY => return Ok(answer),
                backend::COPY_BOTH => {
                    return Ok(CommandResult {
                        is_streaming: true,
                        ..answer
                    });
                }
                backend::ERROR => return Err(SessionError::decode(fields.0)),
                backend::DATA_ROW => answer.row = backend::decode_row(fields.0)?,
                backend::PARAMETER_STATUS => {
                    let (name, value) = (fields.text()?, fields.text()?);
                    self.note_parameter(&name, &value);
                }
                _ => {}
            }
        }
    }
}
