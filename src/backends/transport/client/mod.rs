//! The receiver's side of a connection: logging in, choosing where to start, and the stream.

mod dial;
mod inquiry;
mod login;
mod retry;
mod rows;
mod session;
mod sink;
mod timeline;

pub use dial::{Dial, KernelDial};
pub use inquiry::Inquiry;
use login::Purpose;
use retry::RetryPolicy;
pub use rows::{RowReader, RowStats};
use session::{Session, SessionError, Started, SystemIdentity};
use sink::Sink;
pub use sink::Storage;

use super::Meter;
use super::clock::timestamp;
use crate::protocol::conninfo::ConnInfo;
use crate::protocol::wire::stream::{COPY_DATA, COPY_DONE, Message, Positions, Reply};
use crate::protocol::wire::{Compression, Expander, Frame, Violation, backend};
use crate::replication::receiver::{Connected, Upstream, Verified};
use crate::replication::streaming::Break;
use crate::values::failure::{Failure, Result};
use crate::values::units::OrAuto;
use crate::wal::History;
use crate::wal::lsn::{Lsn, Span};
use crate::wal::storage::{Readers, ResumePoint};

/// What to stream, and what to do with it.
pub struct Request {
    pub conninfo: ConnInfo,
    pub slot: Option<String>,
    /// With `None`, the stream starts after the stored WAL, else at the slot, else at the server's position.
    pub start: Option<Lsn>,
    pub storage: Storage,
    /// `auto` leaves it to the sender.
    pub compression: OrAuto<Compression>,
}

pub struct Client<D: Dial> {
    request: Request,
    dial: D,
    pub meter: Meter,
    expander: Expander,
    has_warned_of_magic: bool,
    session: Option<Session<D::Socket>>,
    sink: Option<Sink>,
    current: WalMessage,
    retry: RetryPolicy,
}

/// The WAL message that was taken last, which `verify` and `write` work on.
struct WalMessage {
    frame: Frame,
    start: Lsn,
}

impl<D: Dial> Client<D> {
    pub fn new(request: Request, dial: D) -> Self {
        Self {
            request,
            dial,
            meter: Meter::default(),
            expander: Expander::default(),
            has_warned_of_magic: false,
            session: None,
            sink: None,
            retry: RetryPolicy::default(),
            current: WalMessage {
                frame: Frame::EMPTY,
                start: Lsn::INVALID,
            },
        }
    }

    fn session(&mut self) -> Result<&mut Session<D::Socket>, Break> {
        self.session.as_mut().ok_or_else(not_connected)
    }

    fn payload_and_sink(&mut self) -> Result<(&[u8], &mut Sink)> {
        let (session, sink) = self
            .session
            .as_ref()
            .zip(self.sink.as_mut())
            .ok_or_else(|| Failure::failed("not connected"))?;
        Ok((
            Message::payload(
                self.expander
                    .ordinary(session.channel.inbox.body(&self.current.frame)),
            ),
            sink,
        ))
    }

    /// Opens the sink on the first connection, and chooses where the stream starts.
    async fn open_sink(
        &mut self,
        session: &mut Session<D::Socket>,
        system: &SystemIdentity,
        history: &History,
    ) -> Result<Sink, SessionError> {
        let segment_size = session.segment_size().await?;
        let readers = match self.request.storage.directory {
            Some(_) => session.readers().await?,
            None => Readers::Owner,
        };
        let mut sink = Sink::open(&self.request.storage, system.id, segment_size, readers)?;
        if let Some(ResumePoint {
            start: stored,
            timeline,
        }) = sink.resume_point()
        {
            if self
                .request
                .start
                .is_some_and(|start| start.segment_start(segment_size) > stored)
            {
                let cause = format!(
                    "the stored WAL goes on from {stored}, so a later start would leave a gap; \
                     leave out --start-lsn"
                );
                return Err(Failure::input(cause).into());
            }
            if self.request.start.is_none_or(|start| start >= stored) {
                sink.begin(stored, timeline);
                self.retry.is_resuming = true;
                return Ok(sink);
            }
        }
        let start = match (self.request.start, &self.request.slot) {
            (Some(start), _) if self.request.storage.directory.is_none() => start.page_start(),
            (Some(start), _) => start.segment_start(segment_size),
            (None, Some(slot)) => session
                .slot_position(slot)
                .await?
                .unwrap_or(system.position)
                .segment_start(segment_size),
            (None, None) => system.position.segment_start(segment_size),
        };
        sink.begin(start, history.timeline_at(start));
        Ok(sink)
    }

    async fn start_session(
        &mut self,
        mut session: Session<D::Socket>,
    ) -> Result<Connected, SessionError> {
        let system = session.identify_system().await?;
        if let Some(sink) = &self.sink {
            sink.check_system(system.id)?;
        }
        let history = session.history(system.timeline).await?;
        // An open sink stands at the flush position, because all that it verified was written and synced.
        let sink = match &mut self.sink {
            Some(sink) => sink,
            None => {
                let sink = self.open_sink(&mut session, &system, &history).await?;
                self.sink.insert(sink)
            }
        };
        timeline::join_history(&mut session, sink, &history).await?;
        let start = start_streaming(&mut session, sink, &self.request).await?;
        (self.session, self.expander) = (Some(session), Expander::default());
        Ok(Connected {
            start,
            segment_size: sink.segment_size,
        })
    }

    async fn start_next_timeline(&mut self) -> Result<Lsn, SessionError> {
        let (session, sink) = self
            .session
            .as_mut()
            .zip(self.sink.as_mut())
            .ok_or_else(not_connected)?;
        timeline::follow_switch(sink, session.end_streaming().await?)?;
        start_streaming(session, sink, &self.request).await
    }

    fn judge(&mut self, error: SessionError) -> Break {
        let position = self.sink.as_ref().map_or(Lsn::INVALID, Sink::position);
        match error {
            SessionError::Server(error) => self.retry.judge(&error, position),
            SessionError::Other(reason) => reason,
        }
    }
}

fn not_connected() -> Break {
    Break::Lost("not connected".to_owned())
}

/// Starts streaming where the sink stands, passing over timelines that end there.
async fn start_streaming<S: super::Socket>(
    session: &mut Session<S>,
    sink: &mut Sink,
    request: &Request,
) -> Result<Lsn, SessionError> {
    loop {
        let (start, timeline) = (sink.position(), sink.timeline());
        timeline::store_history(session, sink, timeline).await?;
        match session.start_replication(request, start, timeline).await? {
            Started::Streaming => {
                tracing::info!("streaming from {start} on timeline {timeline}");
                return Ok(start);
            }
            Started::TimelineEnded(switch) => timeline::follow_switch(sink, switch)?,
        }
    }
}

impl<D: Dial> Upstream for Client<D> {
    async fn connect(&mut self, resume: Option<Lsn>) -> Result<Connected, Break> {
        let mut session =
            login::connect(&self.request.conninfo, Purpose::Replication, &mut self.dial).await?;
        session.channel.count_on(self.meter.clone());
        self.retry.is_resuming |= resume.is_some();
        self.retry.server_is_walsim = session.is_walsim;
        if let Some((resume, sink)) = resume.zip(self.sink.as_mut())
            && resume != sink.position()
        {
            sink.begin(resume, sink.timeline());
        }
        let connected = self.start_session(session).await;
        connected.map_err(|error| self.judge(error))
    }

    fn disconnect(&mut self) {
        if let Some(session) = self.session.take() {
            session.terminate();
        }
    }

    async fn next_timeline(&mut self) -> Result<Lsn, Break> {
        let start = self.start_next_timeline().await;
        start.map_err(|error| self.judge(error))
    }

    fn read_available(&mut self) -> Result<(), Break> {
        self.session()?.channel.read_available();
        Ok(())
    }

    fn next_message(&mut self) -> Result<Option<Message>, Break> {
        let Session {
            channel, is_walsim, ..
        } = self.session.as_mut().ok_or_else(not_connected)?;
        while let Some(frame) = channel.take()? {
            channel.count_taken();
            let body = channel.inbox.body(&frame);
            match frame.tag {
                COPY_DATA => {
                    if *is_walsim {
                        self.expander.expand(body)?;
                    }
                    let message = Message::decode(self.expander.ordinary(body))?;
                    if let Message::Wal { span, .. } = message {
                        let (start, size) = (span.start, span.size().bytes());
                        tracing::debug!(%start, "received a WAL payload of {size} bytes");
                        self.retry.is_resuming = true;
                        self.current = WalMessage {
                            frame,
                            start: span.start,
                        };
                    }
                    return Ok(Some(message));
                }
                COPY_DONE => return Ok(Some(Message::Done)),
                backend::COMMAND_COMPLETE => {
                    return Err(Break::Lost("the server shut down".to_owned()));
                }
                backend::ERROR => {
                    let error = SessionError::decode(body);
                    return Err(self.judge(error));
                }
                backend::NOTICE | backend::PARAMETER_STATUS => {}
                tag => return Err(Violation::unexpected(tag, "during streaming").into()),
            }
        }
        Ok(None)
    }

    fn send_status(&mut self, positions: Positions, wants_reply: bool) -> Result<(), Break> {
        // A server that reads no replies must not make them pile up; a later one says all that they would.
        const MOST_PENDING: usize = 64 << 10;
        let channel = &mut self.session()?.channel;
        if channel.outbox.pending().len() < MOST_PENDING {
            Reply::encode_status(positions, wants_reply, timestamp(), &mut channel.outbox);
        }
        // If the server is gone, reading will say so, after what it sent last.
        if channel.send_pending().is_err() {
            channel.outbox.truncate(0);
        }
        Ok(())
    }

    async fn ready(&mut self) {
        if let Some(Session { channel, .. }) = &mut self.session {
            let can_send = channel.send_pending().is_ok();
            channel.ready(can_send && channel.has_pending()).await;
        }
    }

    fn verify(&mut self, _: Span) -> Result<Verified> {
        let (payload, sink) = self.payload_and_sink()?;
        let verified = sink.verify(payload)?;
        if let Some(magic) = sink.unknown_magic()
            && !std::mem::replace(&mut self.has_warned_of_magic, true)
        {
            tracing::warn!(
                "page magic {magic:04X} is that of no release; taking it for a development build"
            );
        }
        Ok(verified)
    }

    fn write(&mut self, part: Span) -> Result<()> {
        let offset = (part.start - self.current.start).as_usize();
        let (payload, sink) = self.payload_and_sink()?;
        sink.write(part.start, &payload[offset..][..part.size().as_usize()])
    }

    fn sync(&mut self) -> Result<()> {
        self.sink.as_mut().map_or(Ok(()), Sink::sync)
    }
}
