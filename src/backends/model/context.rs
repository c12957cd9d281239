//! What a task can use: the time, its end of a connection, and ways to wait.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Poll;

use super::OPENING_MESSAGE;
use super::connection::{Connection, Endpoint, Generation};
use super::leap::StreamLeaps;
use super::network::{EndpointId, Network};
use crate::replication::streaming::{Break, Clock};
use crate::values::units::{Moment, Size};

/// The state that all tasks share.
pub struct Runtime {
    /// By the clock of the link whose task is running.
    pub now: Cell<Moment>,
    pub network: RefCell<Network>,
    /// The task that is being polled notes here what it waits for.
    pub wait_set: Cell<WaitSet>,
    /// Some task's latch has been set since the simulation last looked.
    pub any_woken: Arc<AtomicBool>,
}

/// A task is polled again at its deadline, or once its event has happened.
#[derive(Debug, Clone, Copy)]
pub struct WaitSet {
    pub deadline: Moment,
    pub event: Option<Event>,
}

impl WaitSet {
    pub const NONE: Self = Self {
        deadline: Moment::NEVER,
        event: None,
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// A connection of a later generation is open.
    Accepted {
        after: Generation,
    },
    /// The handshake has ended, one way or the other.
    Opened,
    Readable,
    ReadableOrWritable,
}

impl Event {
    /// A socket that is gone is ready for anything, as it is for `poll`.
    pub fn has_happened(self, endpoint: &Endpoint) -> bool {
        match self {
            Self::Accepted { after } => endpoint.generation > after && endpoint.socket().is_some(),
            Self::Opened => !endpoint.is_opening(),
            Self::Readable => endpoint.socket().is_none_or(|socket| socket.is_readable()),
            Self::ReadableOrWritable => endpoint
                .socket()
                .is_none_or(|socket| socket.is_readable() || socket.is_writable()),
        }
    }
}

#[derive(Clone)]
pub struct TaskContext {
    pub runtime: Rc<Runtime>,
    pub endpoint: EndpointId,
    pub leaps: Rc<StreamLeaps>,
}

impl TaskContext {
    pub fn network(&self) -> RefMut<'_, Network> {
        self.runtime.network.borrow_mut()
    }

    pub fn connection(&self) -> RefMut<'_, Connection> {
        RefMut::map(self.network(), |network| {
            network.connection_mut(self.endpoint.standby)
        })
    }

    pub async fn until(&self, event: Event) {
        std::future::poll_fn(|_| {
            if event.has_happened(&self.connection()[self.endpoint.role]) {
                return Poll::Ready(());
            }
            self.runtime.wait_set.set(WaitSet {
                event: Some(event),
                ..self.runtime.wait_set.get()
            });
            Poll::Pending
        })
        .await;
    }

    pub fn read(&self, generation: Generation, most: Size) -> Result<Size, Break> {
        Ok(self.connection()[self.endpoint.role]
            .socket_mut(generation)?
            .read(most, self.now()))
    }

    pub fn write(&self, generation: Generation, size: Size) -> Result<Size, Break> {
        let (mut network, now) = (self.network(), self.now());
        let endpoint = &mut network.connection_mut(self.endpoint.standby)[self.endpoint.role];
        let taken = endpoint.socket_mut(generation)?.write(size, now);
        // Each `send` pushes what it can, so the tail of one message never shares a packet with the next (`tcp_push`).
        network.transmit(self.endpoint, now);
        Ok(taken)
    }

    pub async fn read_opening_message(&self, generation: Generation) -> Result<(), Break> {
        let mut missing = OPENING_MESSAGE;
        while missing > Size::ZERO {
            self.until(Event::Readable).await;
            missing = missing - self.read(generation, missing)?;
        }
        Ok(())
    }

    pub fn close(&self, generation: Generation) {
        self.network().close(self.endpoint, generation, self.now());
    }
}

impl Clock for TaskContext {
    fn now(&self) -> Moment {
        self.runtime.now.get()
    }

    async fn sleep_until(&self, moment: Moment) {
        std::future::poll_fn(|_| {
            if self.now() >= moment {
                return Poll::Ready(());
            }
            let wait_set = self.runtime.wait_set.get();
            self.runtime.wait_set.set(WaitSet {
                deadline: wait_set.deadline.min(moment),
                ..wait_set
            });
            Poll::Pending
        })
        .await;
    }
}
