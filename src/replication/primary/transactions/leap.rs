//! What pgbench's transactions do in a leap of the model's.

use std::cmp::Reverse;
use std::time::Duration;

use super::Transactions;
use crate::replication::primary::Leap;
use crate::values::units::Size;

impl Transactions {
    /// Carries those under way to the end of the leap, and returns the WAL of `count` others.
    pub fn leap(&mut self, leap: &Leap, count: u64, schedule: Duration) -> Size {
        let mut running = std::mem::take(&mut self.running).into_vec();
        for Reverse((at, transaction)) in &mut running {
            *at += leap.length;
            transaction.due += schedule;
        }
        self.running = running.into();
        for waiter in self.locks.values_mut().flatten() {
            waiter.due += schedule;
        }
        self.wal.leap(leap, count)
    }
}
