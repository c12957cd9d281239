//! A position between two looks at it.

use crate::values::units::{Moment, Size};
use crate::wal::lsn::Lsn;

/// Looks come often, or else the model has leapt through a steady stretch. So the position moves evenly between them.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    from: (Moment, Lsn),
    to: (Moment, Lsn),
}

impl Line {
    pub fn new(start: Lsn) -> Self {
        let point = (Moment::START, start);
        Self {
            from: point,
            to: point,
        }
    }

    pub fn extend(&mut self, at: Moment, position: Lsn) {
        (self.from, self.to) = (self.to, (at, position.max(self.to.1)));
    }

    pub fn end(&self) -> Lsn {
        self.to.1
    }

    pub fn at(&self, moment: Moment) -> Lsn {
        let ((began, start), (ended, end)) = (self.from, self.to);
        if moment >= ended {
            return end;
        }
        let moved = u128::from((end - start).bytes()) * (moment - began).as_nanos();
        start + Size((moved / (ended - began).as_nanos().max(1)) as u64)
    }

    /// When it gets to `position`, if it does so by the last look.
    pub fn reaches(&self, position: Lsn) -> Moment {
        let ((began, start), (ended, end)) = (self.from, self.to);
        if position > end {
            return Moment::NEVER;
        }
        let nanos = u128::from((position - start).bytes()) * (ended - began).as_nanos();
        let nanos = nanos.div_ceil((end - start).bytes().max(1).into());
        Moment::from_nanos(began.as_nanos() + nanos as u64)
    }
}
