//! The threads that walsim's own senders and receivers run on, and how each of them ends.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::network::LabNetwork;
use crate::lab::run::experiment::SAMPLE_INTERVAL;
use crate::network::tcp_settings::Role;
use crate::network::topology::NodeId;
use crate::sys::{self, SocketWatch, ThreadTimes, ThreadWatch};
use crate::values::failure::{Context, Result};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Size};

/// A receiver that was asked to stop has only its last fsync left to do.
const LONGEST_STOP: Duration = Duration::from_secs(600);

/// Starts threads at the nodes. They are never joined: they end with the lab's process.
#[derive(Clone)]
pub struct Spawner {
    pub network: Arc<LabNetwork>,
    /// When the link's clock started.
    pub epoch: Instant,
    exits: mpsc::Sender<Exit>,
}

struct Exit {
    node: NodeId,
    outcome: Result<()>,
}

/// Hears of each thread that ends. The run keeps it for as long as it needs those threads.
pub struct Exits {
    channel: mpsc::Receiver<Exit>,
    /// The nodes at which a thread has ended without an error.
    ended: BTreeSet<NodeId>,
    network: Weak<LabNetwork>,
}

impl Spawner {
    /// Starts the link's clock.
    pub fn start(network: Arc<LabNetwork>) -> (Self, Exits) {
        let (exits, channel) = mpsc::channel();
        let epoch = Instant::now();
        network.lab.start_clock();
        let listener = Exits {
            channel,
            ended: BTreeSet::new(),
            network: Arc::downgrade(&network),
        };
        let spawner = Self {
            network,
            epoch,
            exits,
        };
        (spawner, listener)
    }

    pub fn spawn(
        &self,
        node: NodeId,
        job: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (network, exits) = (Arc::clone(&self.network), self.exits.clone());
        let name = if node == NodeId::PRIMARY {
            "sender"
        } else {
            "receiver"
        };
        let spawned = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || {
                let outcome = network.enter_namespace(node).and_then(|()| job());
                // Nobody listens once the run is over.
                let _ = exits.send(Exit { node, outcome });
            });
        spawned.map(drop).or_fail("cannot start a thread")
    }

    pub fn now(&self) -> Moment {
        Moment::START + self.epoch.elapsed()
    }
}

impl Exits {
    /// Waits until the next sample is due or a thread ends, and fails if that thread did.
    pub fn wait_for_sample(&mut self) -> Result<()> {
        match self.channel.recv_timeout(SAMPLE_INTERVAL) {
            Ok(exit) => self.take(exit),
            Err(_) => Ok(()),
        }
    }

    /// Waits for a standby's own outcome. Its sender may end before it, and knows nothing of its last write.
    pub fn wait_for(&mut self, standby: NodeId) -> Result<()> {
        while !self.has_ended(standby) {
            let exit = self.channel.recv_timeout(LONGEST_STOP);
            self.take(exit.or_fail("the receiver did not stop")?)?;
        }
        Ok(())
    }

    pub fn has_ended(&self, standby: NodeId) -> bool {
        self.ended.contains(&standby)
    }

    fn take(&mut self, exit: Exit) -> Result<()> {
        exit.outcome?;
        self.ended.insert(exit.node);
        Ok(())
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        // A thread that still runs holds the lab until the process ends, and then the lab is never dropped.
        if let Some(network) = self.network.upgrade() {
            network.lab.expire_orphans();
        }
    }
}

/// One end of a connection: its socket, and the thread that uses it.
pub struct Endpoint {
    role: Role,
    socket: SocketWatch,
    thread: Option<ThreadWatch>,
    /// The sender's send buffer or the receiver's receive buffer, when the socket was last seen open.
    pub buffer: Option<Size>,
}

impl Endpoint {
    /// Call on the thread that will use `socket`.
    pub fn watch(socket: &Socket, role: Role) -> Result<Self> {
        let socket = SocketWatch::new(socket).or_fail("cannot watch a socket")?;
        let mut endpoint = Self {
            role,
            socket,
            thread: ThreadWatch::current(),
            buffer: None,
        };
        endpoint.look();
        Ok(endpoint)
    }

    /// Notes the buffer's size, and gives the state of an open TCP socket.
    pub fn look(&mut self) -> Option<TcpInfo> {
        let socket = self.socket.copy()?;
        let bytes = match self.role {
            Role::Sender => socket.send_buffer_size(),
            Role::Receiver => socket.recv_buffer_size(),
        };
        self.buffer = bytes.ok().map(|bytes| Size(bytes as u64));
        sys::tcp_info(&socket)
    }

    pub fn times(&self) -> Option<ThreadTimes> {
        self.thread.as_ref()?.read()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::failure::Failure;

    #[test]
    fn a_sender_that_ends_first_does_not_hide_the_receivers_error() {
        let (exits, channel) = mpsc::channel();
        let full = Failure::failed("no space left");
        for (node, outcome) in [
            (NodeId::PRIMARY, Ok(())),
            (NodeId::FIRST_STANDBY, Err(full.clone())),
        ] {
            exits.send(Exit { node, outcome }).unwrap();
        }
        let mut exits = Exits {
            channel,
            ended: BTreeSet::new(),
            network: Weak::new(),
        };
        assert_eq!(exits.wait_for(NodeId::FIRST_STANDBY), Err(full));
    }
}
