//! Runs the tasks and the network, from each event to the next.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::agenda::Agenda;
use super::context::{Runtime, TaskContext, WaitSet};
use super::leap::{LinkClock, StreamLeaps, StreamRecords};
use super::network::{EndpointId, Network};
use super::{Chance, CompressionTable, primary_end, sockets, standby_end};
use crate::network::shaper::{Counters, Outages};
use crate::network::tcp_settings::Role;
use crate::network::topology::{LinkId, NodeId, Topology};
use crate::replication::primary::Records;
use crate::replication::receiver::{Connected, Receiver};
use crate::replication::sender::Sender;
use crate::replication::streaming::Leapt;
use crate::values::failure::Result;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Size};
use crate::wal::lsn::{Lsn, SegmentSize, Span};

/// A standby, and the sender that serves it.
pub struct Pair {
    pub sender: Sender,
    pub receiver: Receiver,
    pub compression: CompressionTable,
}

/// It is set when the task's latch is, and makes the task due at once.
struct WakeFlag {
    own: AtomicBool,
    /// Tells the simulation to look for tasks that were woken.
    any: Arc<AtomicBool>,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.own.store(true, Ordering::Relaxed);
        self.any.store(true, Ordering::Relaxed);
    }
}

struct Task {
    endpoint: EndpointId,
    /// None once it has ended.
    future: Option<Pin<Box<dyn Future<Output = Result<()>>>>>,
    woken: Arc<WakeFlag>,
    waker: Waker,
    wait_set: WaitSet,
    socket_timer: Moment,
}

impl Task {
    fn new(context: &TaskContext, future: impl Future<Output = Result<()>> + 'static) -> Self {
        let woken = Arc::new(WakeFlag {
            own: AtomicBool::new(true),
            any: Arc::clone(&context.runtime.any_woken),
        });
        Self {
            endpoint: context.endpoint,
            future: Some(Box::pin(future)),
            waker: Waker::from(Arc::clone(&woken)),
            woken,
            wait_set: WaitSet::NONE,
            socket_timer: Moment::NEVER,
        }
    }

    fn next_due(&self) -> Moment {
        if self.woken.own.load(Ordering::Relaxed) {
            Moment::START
        } else {
            self.wait_set.deadline.min(self.socket_timer)
        }
    }

    /// Runs the loop if what it waits for has come, and then its socket.
    fn run(&mut self, runtime: &Runtime) -> Result<()> {
        let now = runtime.now.get();
        if self.woken.own.load(Ordering::Relaxed)
            || self.wait_set.deadline <= now
            || self.event_has_happened(runtime)
        {
            self.poll(runtime)?;
        }
        self.socket_timer = runtime.network.borrow_mut().transmit(self.endpoint, now);
        // Sending can let the buffer grow, and a handshake can fail.
        if self.event_has_happened(runtime) {
            self.wait_set.deadline = now;
        }
        Ok(())
    }

    fn event_has_happened(&self, runtime: &Runtime) -> bool {
        self.wait_set.event.is_some_and(|event| {
            let network = runtime.network.borrow();
            event.has_happened(&network.connection(self.endpoint.standby)[self.endpoint.role])
        })
    }

    fn poll(&mut self, runtime: &Runtime) -> Result<()> {
        self.woken.own.store(false, Ordering::Relaxed);
        let Some(future) = &mut self.future else {
            return Ok(());
        };
        let outcome = future.as_mut().poll(&mut Context::from_waker(&self.waker));
        self.wait_set = runtime.wait_set.replace(WaitSet::NONE);
        let Poll::Ready(result) = outcome else {
            return Ok(());
        };
        (self.future, self.wait_set) = (None, WaitSet::NONE);
        result
    }
}

/// The tasks at the two ends of one standby's connection.
struct TaskPair {
    sender: Task,
    receiver: Task,
    /// A copy of its link's.
    clock: LinkClock,
    leaps: Rc<StreamLeaps>,
}

impl TaskPair {
    /// In the time of the run.
    fn next_due(&self) -> Moment {
        self.clock
            .run_time(self.sender.next_due().min(self.receiver.next_due()))
    }
}

pub struct Simulation {
    now: Moment,
    runtime: Rc<Runtime>,
    /// In the order of the topology's standbys.
    tasks: Vec<TaskPair>,
    /// When each pair next has a task to run.
    agenda: Agenda,
    /// The standby whose stream was the last to run, and so the one that has failed if any has.
    pub last_run: NodeId,
}

impl Simulation {
    /// `pairs` are in the order of the topology's standbys. Every standby streams `wal`, whose records
    /// lie as `records` says.
    pub fn new(
        topology: &Topology,
        pairs: Vec<Pair>,
        records: &(impl Records + Clone + 'static),
        wal: Span,
        segment_size: SegmentSize,
        chance: Chance,
    ) -> Self {
        assert_eq!(pairs.len(), topology.standby_count() as usize);
        let runtime = Rc::new(Runtime {
            now: Cell::new(Moment::START),
            network: RefCell::new(Network::new(topology, chance)),
            wait_set: Cell::new(WaitSet::NONE),
            any_woken: Arc::new(AtomicBool::new(true)),
        });
        let first = Connected {
            start: wal.start,
            segment_size,
        };
        let start = |(standby, pair): (NodeId, Pair)| {
            let leaps = Rc::<StreamLeaps>::default();
            let records = StreamRecords {
                records: records.clone(),
                start: wal.start,
                leaps: Rc::clone(&leaps),
            };
            let context = |role| TaskContext {
                leaps: Rc::clone(&leaps),
                runtime: Rc::clone(&runtime),
                endpoint: EndpointId { standby, role },
            };
            let (sending, receiving) = (context(Role::Sender), context(Role::Receiver));
            let serve = primary_end::serve(
                pair.sender,
                pair.compression,
                records.clone(),
                wal.end,
                chance,
                sending.clone(),
            );
            let follow = standby_end::follow(
                pair.receiver,
                records,
                first,
                chance.start_delay(topology, standby),
                receiving.clone(),
            );
            TaskPair {
                sender: Task::new(&sending, serve),
                receiver: Task::new(&receiving, follow),
                clock: LinkClock::default(),
                leaps,
            }
        };
        let tasks = topology.standbys().zip(pairs).map(start).collect();
        Self {
            now: Moment::START,
            runtime,
            tasks,
            agenda: Agenda::new(topology.standby_count() as usize),
            last_run: NodeId::FIRST_STANDBY,
        }
    }

    /// The server that `standby` streams from takes no connections at these times.
    pub fn refuse(&mut self, standby: NodeId, times: Outages) {
        let mut network = self.runtime.network.borrow_mut();
        network.connection_mut(standby).refused = times;
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    /// The time as the loops of the stream to `standby` have seen it pass.
    pub fn own_time(&self, standby: NodeId) -> Moment {
        self.tasks[standby.standby_index()].clock.own_time(self.now)
    }

    /// Runs until `moment`, or until the standby `until_ended` has all its WAL.
    pub fn run_until(&mut self, moment: Moment, until_ended: NodeId) -> Result<()> {
        if self.has_ended(until_ended) {
            return Ok(());
        }
        self.run(moment, |simulation, _| simulation.has_ended(until_ended))
    }

    /// Runs until `moment`, or until `must_stop` says so after a task of some standby's has run.
    fn run(&mut self, moment: Moment, must_stop: impl Fn(&Self, NodeId) -> bool) -> Result<()> {
        loop {
            let arrival = self.runtime.network.borrow().next_arrival();
            let (due, endpoint) = self.next_task();
            self.now = self.now.max(arrival.min(due).min(moment));
            let endpoint = if due <= self.now {
                Some(endpoint)
            } else if arrival <= self.now {
                self.runtime.network.borrow_mut().deliver(self.now)
            } else {
                return Ok(());
            };
            if let Some(endpoint) = endpoint {
                self.run_task(endpoint)?;
                if must_stop(self, endpoint.standby) {
                    return Ok(());
                }
            }
        }
    }

    /// Lets time pass up to `moment`, while the links of the `flowing` standbys stand still. It ends early if
    /// `has_news` says so of another standby. Follow it with [`Self::carry`] for each that flows.
    pub fn leap(
        &mut self,
        moment: Moment,
        flowing: impl Iterator<Item = NodeId>,
        has_news: impl Fn(&Self, NodeId) -> bool,
    ) -> Result<()> {
        let from = self.now;
        flowing.for_each(|standby| self.runtime.network.borrow_mut().stop_clock(standby));
        self.copy_clocks();
        self.run(moment, has_news)?;
        self.runtime
            .network
            .borrow_mut()
            .start_clocks(self.now - from);
        self.copy_clocks();
        Ok(())
    }

    fn copy_clocks(&mut self) {
        for (index, pair) in self.tasks.iter_mut().enumerate() {
            pair.clock = self.runtime.network.borrow().clock(NodeId::standby(index));
            self.agenda.set(index, pair.next_due());
        }
    }

    /// Adds what a stream has gained in a leap. It `kept_step` if that is what its upstream gained.
    pub fn carry(&mut self, standby: NodeId, gained: Leapt, kept_step: bool) {
        let leaps = &self.tasks[standby.standby_index()].leaps;
        let before = leaps.leapt.get();
        leaps.leapt.set(Leapt {
            time: before.time + gained.time,
            upstream: before.upstream + gained.upstream,
            flushed: before.flushed + gained.flushed,
            replayed: before.replayed + gained.replayed,
        });
        if !kept_step {
            // The ends of a cascade's messages depend on those of the streams before it.
            self.tasks
                .iter()
                .for_each(|it| it.leaps.is_out_of_step.set(true));
        }
    }

    /// The connection to `standby` has been in use for `time` more than it has seen.
    pub fn age(&mut self, standby: NodeId, time: Duration) {
        self.runtime.network.borrow_mut().age(standby, time);
    }

    pub fn leapt(&self, standby: NodeId) -> Leapt {
        self.tasks[standby.standby_index()].leaps.leapt.get()
    }

    /// How far the sender to `standby` has read, in the positions of the run.
    pub fn sent(&self, standby: NodeId) -> Lsn {
        self.tasks[standby.standby_index()].leaps.sent.get() + self.leapt(standby).flushed
    }

    /// Which of the standby's connections is open at the sender, and which at the receiver.
    pub fn open_connections(&self, standby: NodeId) -> [Option<u32>; 2] {
        let network = self.runtime.network.borrow();
        [Role::Sender, Role::Receiver].map(|role| {
            let endpoint = &network.connection(standby)[role];
            endpoint.socket().map(|_| endpoint.generation)
        })
    }

    /// Of tasks that are due together, the earlier standby's comes first, and a sender before its receiver.
    fn next_task(&mut self) -> (Moment, EndpointId) {
        if self.runtime.any_woken.load(Ordering::Relaxed) {
            self.runtime.any_woken.store(false, Ordering::Relaxed);
            for (index, pair) in self.tasks.iter().enumerate() {
                self.agenda.set(index, pair.next_due());
            }
        }
        let (due, index) = self.agenda.first();
        let TaskPair {
            sender, receiver, ..
        } = &self.tasks[index];
        let task = if sender.next_due() <= receiver.next_due() {
            sender
        } else {
            receiver
        };
        (due, task.endpoint)
    }

    fn run_task(&mut self, endpoint: EndpointId) -> Result<()> {
        let index = endpoint.standby.standby_index();
        self.last_run = endpoint.standby;
        let pair = &mut self.tasks[index];
        self.runtime.now.set(pair.clock.own_time(self.now));
        let outcome = match endpoint.role {
            Role::Sender => pair.sender.run(&self.runtime),
            Role::Receiver => pair.receiver.run(&self.runtime),
        };
        self.agenda.set(index, pair.next_due());
        outcome
    }

    pub fn has_ended(&self, standby: NodeId) -> bool {
        self.tasks[standby.standby_index()]
            .receiver
            .future
            .is_none()
    }

    /// The state of the socket that sends to `standby`, while it is open.
    pub fn tcp_info(&self, standby: NodeId) -> Option<TcpInfo> {
        let network = self.runtime.network.borrow();
        let socket = network.connection(standby).sender.socket()?;
        Some(sockets::tcp_info(socket.report(self.own_time(standby))))
    }

    pub fn receive_buffer(&self, standby: NodeId) -> Option<Size> {
        let network = self.runtime.network.borrow();
        Some(
            network
                .connection(standby)
                .receiver
                .socket()?
                .receive_buffer(),
        )
    }

    /// The bytes that `standby` has read, over all its connections.
    pub fn received(&self, standby: NodeId) -> Size {
        self.runtime.network.borrow().connection(standby).received
    }

    pub fn counters(&self, link: LinkId) -> Counters {
        self.runtime.network.borrow().counters(link)
    }
}
