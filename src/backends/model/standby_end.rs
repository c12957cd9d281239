//! The receiver's loop on the model link.

use std::time::Duration;

use super::connection::Generation;
use super::context::{Event, TaskContext};
use super::{OPENING_EXCHANGES, OPENING_MESSAGE};
use crate::protocol::wire::Inbox;
use crate::protocol::wire::stream::{Message, Positions, Reply, STATUS};
use crate::replication::primary::Records;
use crate::replication::receiver::{Connected, Receiver, Upstream, Verified};
use crate::replication::sender::Boundary;
use crate::replication::streaming::{Break, Clock, Leapt};
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::CutPoint;
use crate::wal::lsn::{Lsn, Span};

pub async fn follow(
    receiver: Receiver,
    records: impl Records,
    first: Connected,
    start_delay: Duration,
    context: TaskContext,
) -> Result<()> {
    context.sleep(start_delay).await;
    let boundary = receiver.config.rules.boundary;
    let mut upstream = StandbyEnd {
        context: &context,
        generation: 0,
        records,
        first,
        boundary,
        capacity: Size::ZERO,
    };
    receiver.follow(&mut upstream, &context).await
}

struct StandbyEnd<'a, R> {
    context: &'a TaskContext,
    generation: Generation,
    records: R,
    first: Connected,
    boundary: Boundary,
    /// The size of the buffer that it reads into.
    capacity: Size,
}

impl<R> StandbyEnd<'_, R> {
    fn send_pending(&self) -> Result<(), Break> {
        let pending = self.context.connection().replies.unwritten;
        if pending > Size::ZERO {
            let taken = self.context.write(self.generation, pending)?;
            self.context.connection().replies.unwritten = pending - taken;
        }
        Ok(())
    }
}

impl<R: Records> Upstream for StandbyEnd<'_, R> {
    async fn connect(&mut self, resume: Option<Lsn>) -> Result<Connected, Break> {
        let (context, start) = (self.context, resume.unwrap_or(self.first.start));
        self.generation = context
            .network()
            .connect(context.endpoint.standby, context.now());
        self.capacity = Size::ZERO;
        context.until(Event::Opened).await;
        context.connection().requested_start = start;
        for _ in 0..OPENING_EXCHANGES {
            context.write(self.generation, OPENING_MESSAGE)?;
            context.read_opening_message(self.generation).await?;
        }
        Ok(Connected {
            start,
            ..self.first
        })
    }

    fn disconnect(&mut self) {
        self.context.close(self.generation);
    }

    async fn next_timeline(&mut self) -> Result<Lsn, Break> {
        Err(
            Failure::invariant("a timeline ended on the model link, which streams all as one")
                .into(),
        )
    }

    fn read_available(&mut self) -> Result<(), Break> {
        self.send_pending()?;
        let (buffered, awaited) = {
            let messages = &self.context.connection().messages;
            (messages.buffered, messages.awaited())
        };
        self.capacity =
            self.capacity.max(Size(
                Inbox::capacity_for(buffered.as_usize(), awaited.as_usize()) as u64,
            ));
        let arrived = self
            .context
            .read(self.generation, self.capacity - buffered)?;
        let mut connection = self.context.connection();
        connection.messages.buffered += arrived;
        connection.received += arrived;
        Ok(())
    }

    fn next_message(&mut self) -> Result<Option<Message>, Break> {
        Ok(self.context.connection().messages.pop())
    }

    fn send_status(&mut self, positions: Positions, wants_reply: bool) -> Result<(), Break> {
        self.context.connection().replies.push(
            Reply::Status {
                positions,
                wants_reply,
            },
            STATUS,
        );
        self.send_pending()
    }

    /// Part of a message would only send the loop round and back to sleep, so that is read here.
    async fn ready(&mut self) {
        loop {
            let has_unwritten = self.context.connection().replies.unwritten > Size::ZERO;
            self.context
                .until(if has_unwritten {
                    Event::ReadableOrWritable
                } else {
                    Event::Readable
                })
                .await;
            if self.read_available().is_err()
                || self.context.connection().messages.has_whole_message()
            {
                return;
            }
        }
    }

    fn leapt(&self) -> Leapt {
        self.context.leaps.leapt.get()
    }

    fn verify(&mut self, span: Span) -> Result<Verified> {
        let place = if span.end.is_page_start() && self.boundary == Boundary::Page {
            CutPoint::PageInUnknownRecord
        } else {
            match self.records.record_at(Lsn(span.end.0 - 1))? {
                record if record.end == span.end => CutPoint::RecordEnd,
                record if span.end.is_page_start() => CutPoint::PageInRecord {
                    record: record.size(),
                },
                _ => CutPoint::InsideFragment,
            }
        };
        Ok(Verified {
            place,
            coverage: None,
        })
    }

    fn write(&mut self, _: Span) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
