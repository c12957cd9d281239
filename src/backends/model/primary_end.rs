//! The sender's loop on the model link.

use std::time::Duration;

use super::connection::Generation;
use super::context::{Event, TaskContext};
use super::{Chance, CompressionTable, OPENING_EXCHANGES, OPENING_MESSAGE};
use crate::protocol::wire::stream::{KEEPALIVE, Message, Reply, WAL_HEADER};
use crate::replication::primary::Records;
use crate::replication::sender::{Downstream, Ending, Extent, Sender};
use crate::replication::streaming::{Break, Clock, Leapt};
use crate::values::failure::Result;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, Span};

/// Serves one standby's connections, one after another, until the sender is stopped or fails.
pub async fn serve(
    sender: Sender,
    compression: CompressionTable,
    records: impl Records,
    end: Lsn,
    chance: Chance,
    context: TaskContext,
) -> Result<()> {
    let mut downstream = PrimaryEnd {
        context: &context,
        generation: 0,
        records,
        compression,
        end,
    };
    loop {
        context
            .until(Event::Accepted {
                after: downstream.generation,
            })
            .await;
        downstream.generation = context.connection().sender.generation;
        let outcome = match downstream.answer_opening(chance).await {
            Ok(start) => sender.stream(start, &mut downstream, &context).await,
            Err(broken) => Err(broken),
        };
        context.close(downstream.generation);
        match outcome {
            Ok(Ending::Stopped) => return Ok(()),
            Err(Break::Fatal(failure)) => return Err(failure),
            Ok(Ending::Done) | Err(Break::Lost(_)) => {}
        }
    }
}

struct PrimaryEnd<'a, R> {
    context: &'a TaskContext,
    generation: Generation,
    records: R,
    compression: CompressionTable,
    /// Where the WAL ends, or [`Lsn::MAX`] if it is endless.
    end: Lsn,
}

impl<R> PrimaryEnd<'_, R> {
    async fn answer_opening(&self, chance: Chance) -> Result<Lsn, Break> {
        for _ in 0..OPENING_EXCHANGES {
            self.context.read_opening_message(self.generation).await?;
            self.context.write(self.generation, OPENING_MESSAGE)?;
        }
        self.context.sleep(chance.first_message).await;
        Ok(self.context.connection().requested_start)
    }
}

impl<R: Records> Records for PrimaryEnd<'_, R> {
    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        self.records.record_at(at)
    }
}

impl<R: Records> Downstream for PrimaryEnd<'_, R> {
    fn extent(&mut self, _: Lsn) -> Result<Extent> {
        Ok(if self.end == Lsn::MAX {
            Extent::Endless
        } else {
            Extent::EndsAt(self.leapt().own_end(self.end))
        })
    }

    fn next_reply(&mut self) -> Result<Option<Reply>, Break> {
        let arrived = self.context.read(self.generation, Size(u64::MAX))?;
        let replies = &mut self.context.connection().replies;
        replies.buffered += arrived;
        Ok(replies.pop())
    }

    fn queue(&mut self, message: Message) -> Result<()> {
        let size = match message {
            Message::Wal { span, .. } => {
                self.context.leaps.sent.set(span.end);
                self.compression.size_of(WAL_HEADER + span.size())
            }
            Message::Keepalive { .. } | Message::Done => KEEPALIVE,
        };
        let mut connection = self.context.connection();
        // After a slow read, the standby may already have connected again.
        if connection.sender.generation == self.generation {
            connection.messages.push(message, size);
        }
        Ok(())
    }

    fn time_to_compress(&self, payload: Size) -> Duration {
        self.compression.time_for(payload)
    }

    fn has_pending(&self) -> bool {
        self.context.connection().messages.unwritten > Size::ZERO
    }

    fn pending(&self) -> Size {
        self.context.connection().messages.unwritten
    }

    fn send_pending(&mut self) -> Result<(), Break> {
        let pending = self.context.connection().messages.unwritten;
        let taken = self.context.write(self.generation, pending)?;
        self.context.connection().messages.unwritten = pending - taken;
        Ok(())
    }

    fn leapt(&self) -> Leapt {
        self.context.leaps.leapt.get()
    }

    fn unnoticed_until(&self) -> Moment {
        let connection = self.context.connection();
        if connection.sender.generation > self.generation {
            connection.old_sender_is_reset_at
        } else {
            Moment::START
        }
    }

    async fn ready(&mut self) {
        self.context
            .until(if self.has_pending() {
                Event::ReadableOrWritable
            } else {
                Event::Readable
            })
            .await;
    }
}
