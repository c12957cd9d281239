//! The walreceiver, from one connection to the next.
//!
//! [`ReceiverLoop`] streams over one connection. When that is lost, the receiver flushes what it has written.
//! [`Reconnect`] says when it asks again, and from where.

mod config;
mod flusher;
mod fsync;
mod receiver_loop;
mod recovery;
mod replay;
mod stalls;
mod state;
mod stats;
mod upstream;

pub use crate::wal::message_rules::MessageRules;
pub use config::{Claims, Config, Reconnect};
pub use flusher::ReceiverFlush;
pub use fsync::Fsync;
use receiver_loop::ReceiverLoop;
pub use recovery::Recovery;
pub use stalls::Stalls;
use state::StandbyState;
pub use stats::Stats;
pub use upstream::{Connected, Upstream, Verified};

use crate::replication::streaming::{
    Break, Cascade, Clock, Journal, Latch, Leapt, Shared, deadline,
};
use crate::values::failure::{Failure, Result};
use crate::values::units::Moment;
use crate::wal::lsn::Lsn;

pub struct Receiver {
    pub config: Config,
    pub latch: Latch,
    pub stats: Shared<Stats>,
    pub journal: Journal,
    /// Set if other standbys stream from this one.
    pub cascade: Option<Cascade>,
    /// Set where a simulated primary removes WAL.
    pub recovery: Option<Recovery>,
    pub stalls: Stalls,
}

impl Receiver {
    /// Receives until `end` is flushed or the latch says stop, through any number of connections.
    pub async fn follow(&self, upstream: &mut impl Upstream, clock: &impl Clock) -> Result<()> {
        let mut state = None;
        let mut is_first_attempt = true;
        loop {
            let attempt = clock.now();
            let outcome = self.one_connection(&mut state, upstream, clock).await;
            upstream.disconnect();
            let reason = match outcome {
                Ok(()) => return Ok(()),
                Err(Break::Fatal(failure)) => return Err(failure),
                Err(Break::Lost(reason)) => reason,
            };
            self.stats.lock().is_disconnected = true;
            // As in PostgreSQL, the interval lies between attempts: after a long stream the next is at once.
            let next_attempt = match (self.config.retry_interval, self.config.reconnect, &state) {
                // A first attempt that fails is more likely a wrong address than an outage.
                (None, ..) | (_, Reconnect::AsArchiver, None) => {
                    return Err(Failure::failed(reason));
                }
                (Some(interval), Reconnect::AsArchiver, _) => attempt + interval,
                (Some(interval), Reconnect::AsStandby, _) => {
                    let replayed = state.as_mut().map_or(attempt, |it| {
                        it.replay.follow_pauses(clock.now(), upstream.leapt());
                        it.replay.catches_up_at()
                    });
                    // The startup process counts from its last failure, so the first costs no wait.
                    if std::mem::take(&mut is_first_attempt) {
                        replayed
                    } else {
                        replayed.max(attempt + interval)
                    }
                }
            };
            if let Some(resume) = self.resume_position(state.as_ref(), upstream.leapt()) {
                tracing::warn!("{reason}; will resume from {resume}");
            }
            tokio::select! {
                biased;
                () = self.latch.stopped() => return Ok(()),
                () = clock.sleep_until(next_attempt) => {}
            }
            if let Some((recovery, state)) = self.recovery.as_ref().zip(state.as_mut()) {
                let (from, leapt) = (state.flushed, upstream.leapt());
                let restored = recovery
                    .restore(from, &self.latch, clock.now(), leapt)
                    .await;
                state.skip_to(restored, leapt, clock.now());
            }
        }
    }

    fn resume_position(&self, state: Option<&StandbyState>, leapt: Leapt) -> Option<Lsn> {
        let state = state?;
        if self.config.reconnect == Reconnect::AsArchiver {
            return Some(state.flushed);
        }
        let flushed = state.flushed + leapt.flushed;
        let again = flushed - flushed.segment_start(state.segment_size).max(state.origin);
        Some(Lsn(state.flushed.0.saturating_sub(again.0)))
    }

    async fn one_connection(
        &self,
        state: &mut Option<StandbyState>,
        upstream: &mut impl Upstream,
        clock: &impl Clock,
    ) -> Result<(), Break> {
        let resume = self.resume_position(state.as_ref(), upstream.leapt());
        let gives_up_at = match self.config.reconnect {
            Reconnect::AsArchiver => deadline(clock.now(), self.config.timeout),
            Reconnect::AsStandby => Moment::NEVER,
        };
        let connected = tokio::select! {
            biased;
            () = self.latch.stopped() => return Ok(()),
            connected = upstream.connect(resume) => connected?,
            () = clock.sleep_until(gives_up_at) => {
                return Err(Break::Lost("no stream started within wal_receiver_timeout".to_owned()));
            }
        };
        let state = state.get_or_insert_with(|| StandbyState::new(connected, self));
        if let Some(recovery) = &self.recovery {
            recovery.is_served(connected.start, clock.now(), upstream.leapt())?;
        }
        if resume != Some(connected.start) {
            state.go_to(connected.start, clock.now());
        }
        self.stats.lock().connected(state.durable(), clock.now());
        let mut receiver_loop = ReceiverLoop {
            receiver: self,
            upstream,
            clock,
            state,
        };
        let outcome = receiver_loop.run(connected.start).await;
        if matches!(outcome, Err(Break::Lost(_))) {
            receiver_loop.sync().await?;
        }
        outcome
    }
}
