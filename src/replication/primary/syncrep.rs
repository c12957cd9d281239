//! Which standbys a commit waits for, as in PostgreSQL's `syncrep.c`.
//!
//! A standby is a *candidate* if `synchronous_standby_names` lists it, its sender has once sent all the WAL
//! that there was, and it has reported a flush position. `FIRST n` waits for all of the n candidates that
//! come first in the list, and `ANY n` for the n that are furthest on. With fewer than n, commits wait.
//!
//! A standby that falls silent stays a candidate until its sender ends at `wal_sender_timeout`. Even then
//! commits go on waiting, since only a reply from a synchronous standby releases them.

use crate::network::PerNode;
use crate::network::topology::NodeId;
use crate::protocol::wire::stream::Positions;
use crate::values::units::{Moment, keywords};
use crate::wal::lsn::Lsn;

keywords! {
    pub enum SyncMethod {
        First = "FIRST",
        Any = "ANY",
    }
}

/// `synchronous_standby_names`, with its names looked up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SyncRule {
    pub method: SyncMethod,
    pub count: usize,
    /// The place of each listed standby in the list. All that match a `*` have the same.
    pub priorities: PerNode<usize>,
}

impl SyncRule {
    pub fn only(standby: NodeId) -> Self {
        Self {
            method: SyncMethod::First,
            count: 1,
            priorities: PerNode::from([(standby, 0)]),
        }
    }

    pub fn lists(&self, standby: NodeId) -> bool {
        self.priorities.contains_key(&standby)
    }
}

/// A sender's place among those of the primary. A new sender takes the first that is free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SenderSlot(usize);

#[derive(Clone, Copy)]
struct WalSender {
    standby: NodeId,
    /// None for a standby that is not listed.
    priority: Option<usize>,
    /// Its state in `pg_stat_replication` has gone from `catchup` to `streaming`, and never goes back.
    is_streaming: bool,
    positions: Positions,
    /// Known once its connection is gone.
    ends_at: Moment,
}

impl WalSender {
    fn is_candidate(&self) -> bool {
        self.priority.is_some() && self.is_streaming && self.positions.flush != Lsn::INVALID
    }
}

pub struct SyncRep {
    rule: SyncRule,
    slots: Vec<Option<WalSender>>,
    next_end: Moment,
    /// How far commits may return, at each level. It never moves back.
    pub confirmed: Positions,
}

impl SyncRep {
    pub fn new(rule: SyncRule) -> Self {
        Self {
            rule,
            slots: Vec::new(),
            next_end: Moment::NEVER,
            confirmed: Positions::default(),
        }
    }

    pub fn connect(&mut self, standby: NodeId) -> SenderSlot {
        let free = self
            .slots
            .iter()
            .position(Option::is_none)
            .unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            });
        self.slots[free] = Some(WalSender {
            standby,
            priority: self.rule.priorities.get(&standby).copied(),
            is_streaming: false,
            positions: Positions::default(),
            ends_at: Moment::NEVER,
        });
        SenderSlot(free)
    }

    /// The sender keeps its place until `moment`, when [`Self::expire`] frees it.
    pub fn disconnect(&mut self, slot: SenderSlot, moment: Moment) {
        self.sender(slot).ends_at = moment;
        self.next_end = self.next_end.min(moment);
    }

    /// A crash also ends the senders that have not noticed that their connections are gone.
    pub fn end_lingering_senders(&mut self) {
        while self.next_end < Moment::NEVER {
            self.expire(self.next_end);
        }
    }

    /// When a sender whose connection is gone next ends.
    pub fn next_end(&self) -> Moment {
        self.next_end
    }

    /// Frees the places of the senders that have ended by `now`.
    pub fn expire(&mut self, now: Moment) {
        if self.next_end <= now {
            for slot in &mut self.slots {
                slot.take_if(|sender| sender.ends_at <= now);
            }
            while self.slots.pop_if(|slot| slot.is_none()).is_some() {}
            let ends = self.slots.iter().flatten().map(|sender| sender.ends_at);
            self.next_end = ends.min().unwrap_or(Moment::NEVER);
        }
    }

    fn sender(&mut self, slot: SenderSlot) -> &mut WalSender {
        self.slots[slot.0]
            .as_mut()
            .expect("a sender keeps its slot until it disconnects")
    }

    pub fn standby_of(&mut self, slot: SenderSlot) -> NodeId {
        self.sender(slot).standby
    }

    /// The positions that `standby` last reported, if it is connected.
    pub fn positions_of(&mut self, standby: NodeId) -> Option<&mut Positions> {
        let mut senders = self.slots.iter_mut().flatten();
        Some(
            &mut senders
                .find(|it| it.standby == standby && it.ends_at == Moment::NEVER)?
                .positions,
        )
    }

    pub fn caught_up(&mut self, slot: SenderSlot) {
        self.sender(slot).is_streaming = true;
    }

    /// Takes a reply, and returns the new positions for [`Self::confirmed`] if it moves them.
    pub fn reply(&mut self, slot: SenderSlot, positions: Positions) -> Option<Positions> {
        let old = self.confirmed;
        let sender = self.sender(slot);
        sender.positions = positions;
        sender.priority?;
        // A lone standby needs no ranking, and a day on the model link brings 50 million replies.
        if self.slots.len() == 1 && self.rule.count == 1 {
            let new = Positions {
                write: old.write.max(positions.write),
                flush: old.flush.max(positions.flush),
                apply: old.apply.max(positions.apply),
            };
            return (new != old && self.sender(slot).is_candidate()).then_some(new);
        }
        let synchronous = self.synchronous();
        if synchronous.len() < self.rule.count || synchronous.iter().all(|(it, _)| *it != slot) {
            return None;
        }
        // Under FIRST there are exactly `count`, so this is the one that is furthest behind.
        let reached = |stage: fn(Positions) -> Lsn| {
            let mut reached: Vec<_> = synchronous
                .iter()
                .map(|(_, it)| stage(it.positions))
                .collect();
            let place = reached.len() - self.rule.count;
            stage(old).max(*reached.select_nth_unstable(place).1)
        };
        let new = Positions {
            write: reached(|it| it.write),
            flush: reached(|it| it.flush),
            apply: reached(|it| it.apply),
        };
        (new != old).then_some(new)
    }

    /// Whether `pg_stat_replication` would show the standby as `sync` or `quorum`.
    pub fn is_synchronous(&self, standby: NodeId) -> bool {
        self.rule.lists(standby)
            && self
                .synchronous()
                .iter()
                .any(|(_, it)| it.standby == standby)
    }

    fn synchronous(&self) -> Vec<(SenderSlot, &WalSender)> {
        let senders = self
            .slots
            .iter()
            .enumerate()
            .filter_map(|(slot, it)| Some((SenderSlot(slot), it.as_ref()?)));
        let mut candidates: Vec<_> = senders.filter(|(_, it)| it.is_candidate()).collect();
        if self.rule.method == SyncMethod::First {
            // The sort is stable, so the earlier slot wins a tie.
            candidates.sort_by_key(|(_, it)| it.priority);
            candidates.truncate(self.rule.count);
        }
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three streaming standbys at position 1, listed in their order.
    fn three(method: SyncMethod, count: usize) -> (SyncRep, [SenderSlot; 3]) {
        let priorities = (0..3)
            .map(|index| (NodeId::standby(index), index))
            .collect();
        let mut syncrep = SyncRep::new(SyncRule {
            method,
            count,
            priorities,
        });
        let slots = [0, 1, 2].map(|index| syncrep.connect(NodeId::standby(index)));
        for slot in slots {
            syncrep.caught_up(slot);
            confirmed_after(&mut syncrep, slot, 1);
        }
        (syncrep, slots)
    }

    fn confirmed_after(syncrep: &mut SyncRep, slot: SenderSlot, position: u64) -> u64 {
        let [write, flush, apply] = [Lsn(position); 3];
        if let Some(confirmed) = syncrep.reply(
            slot,
            Positions {
                write,
                flush,
                apply,
            },
        ) {
            syncrep.confirmed = confirmed;
        }
        syncrep.confirmed.flush.0
    }

    #[test]
    fn any_waits_for_those_that_are_furthest_on() {
        let (mut syncrep, [a, b, c]) = three(SyncMethod::Any, 2);
        assert_eq!(confirmed_after(&mut syncrep, c, 30), 1);
        assert_eq!(confirmed_after(&mut syncrep, b, 20), 20);
        syncrep.disconnect(b, Moment::START);
        syncrep.expire(Moment::START);
        syncrep.disconnect(c, Moment::START);
        syncrep.expire(Moment::START);
        assert_eq!(confirmed_after(&mut syncrep, a, 40), 20);
    }

    #[test]
    fn first_is_taken_over_at_the_next_reply_and_given_back_after_catching_up() {
        let (mut syncrep, [a, b, c]) = three(SyncMethod::First, 1);
        assert_eq!(confirmed_after(&mut syncrep, b, 20), 1);
        syncrep.disconnect(a, Moment::START);
        syncrep.expire(Moment::START);
        assert_eq!(confirmed_after(&mut syncrep, c, 20), 1);
        assert_eq!(confirmed_after(&mut syncrep, b, 20), 20);
        let a = syncrep.connect(NodeId::FIRST_STANDBY);
        assert_eq!(confirmed_after(&mut syncrep, a, 5), 20);
        assert_eq!(confirmed_after(&mut syncrep, b, 30), 30);
        syncrep.caught_up(a);
        assert_eq!(confirmed_after(&mut syncrep, b, 40), 30);
        assert_eq!(confirmed_after(&mut syncrep, a, 35), 35);
    }
}
