//! Who a server's walsenders serve. A client stays the same when it reconnects and gets another process.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::HostSettings;
use crate::backends::postgres::inspect::rows::{Look, Sender, Slot};
use crate::values::units::Size;

/// The default of `net.ipv4.tcp_min_rtt_wlen`.
const MIN_RTT_WINDOW: Duration = Duration::from_secs(300);
/// Of the clients that have left, only so many are remembered.
const MOST_GONE: usize = 200;

#[derive(Default)]
pub struct Roster {
    pub clients: BTreeMap<u32, Client>,
    enrolled: u32,
}

#[derive(Default)]
pub struct Client {
    /// Its row and its slot when it was last seen.
    pub sender: Sender,
    pub slot: Option<Slot>,
    pub first_seen: Duration,
    pub last_seen: Duration,
    /// The shortest round trip that its socket showed at any look.
    pub min_rtt: Option<Duration>,
    /// That is the round trip of the idle path. The kernel's minimum covers only the last minutes, so
    /// on a link that has been full for longer it includes the queue.
    pub is_min_rtt_idle: bool,
    has_streamed: bool,
}

impl Roster {
    /// Gives each row the number of its client.
    pub(super) fn enrol(&mut self, look: &mut Look, host: HostSettings) {
        let pids: HashSet<_> = look.senders().iter().map(|it| it.pid).collect();
        let by_pid: HashMap<_, _> = (self.clients.iter())
            .map(|(&id, it)| (it.sender.pid, id))
            .collect();
        for sender in look.senders.iter_mut().flatten() {
            let slot = (look.slots.iter()).find(|it| it.active_pid == Some(sender.pid));
            // Names need not be unique.
            let was_it = |old: &Client| {
                let is_same = match old.slot.as_ref().zip(slot) {
                    Some((old, new)) => old.name == new.name,
                    None => old.sender.name == sender.name && old.sender.address == sender.address,
                };
                is_same && !pids.contains(&old.sender.pid)
            };
            let returned = || Some(*self.clients.iter().find(|(_, it)| was_it(it))?.0);
            let known = by_pid.get(&sender.pid).copied().or_else(returned);
            sender.client = known.unwrap_or_else(|| {
                self.enrolled += 1;
                self.enrolled
            });
            let client = self.clients.entry(sender.client).or_insert_with(|| Client {
                first_seen: look.at,
                ..Client::default()
            });
            client.see(sender, slot, look.at, host);
        }
        let mut gone = 0;
        let mut is_remembered = |it: &Client| {
            gone += 1;
            it.has_streamed && !it.is_temporary() && gone <= MOST_GONE
        };
        self.clients
            .retain(|_, it| it.last_seen == look.at || is_remembered(it));
    }
}

impl Client {
    fn see(&mut self, sender: &Sender, slot: Option<&Slot>, at: Duration, host: HostSettings) {
        if sender.pid != self.sender.pid {
            (self.min_rtt, self.is_min_rtt_idle) = (None, false);
        }
        if let Some(tcp) = &sender.tcp {
            let (info, window) = (tcp.info, host.min_rtt_window.unwrap_or(MIN_RTT_WINDOW));
            let age = sender.process.as_ref().and_then(|it| it.age);
            let is_caught_up = info.unsent == Size::ZERO
                && info.in_flight + info.in_flight < info.send_buffer.min(info.cwnd);
            // BBR empties the queue every ten seconds, to measure just this.
            self.is_min_rtt_idle |= age.is_none_or(|it| it < window)
                || is_caught_up
                || tcp.congestion.starts_with("bbr");
            let known = self.min_rtt.into_iter().chain([info.min_rtt]);
            self.min_rtt = known.filter(|it| !it.is_zero()).min();
        }
        // A hidden row has no state. One that fails at once, or only runs commands, has no positions.
        self.has_streamed |= sender.state.is_none() || sender.positions.sent.is_some();
        (self.sender, self.last_seen) = (sender.clone(), at);
        self.slot = slot.cloned().or(self.slot.take());
    }

    /// A base backup, or the first copy of a subscription's table.
    pub fn is_temporary(&self) -> bool {
        let is_for_a_copy = |slot: &Slot| {
            slot.copies_a_table() || slot.is_temporary && slot.name.starts_with("pg_basebackup_")
        };
        // A table is copied under the name of its slot, which is not in use meanwhile.
        let namesake = Slot {
            name: self.sender.name.clone(),
            ..Slot::default()
        };
        self.sender.state.as_deref() == Some("backup")
            || self.sender.name == "pg_basebackup"
            || is_for_a_copy(self.slot.as_ref().unwrap_or(&namesake))
    }
}
