//! Faults that a sender injects on request, to test a WAL reader.

use std::cmp::Reverse;
use std::time::Duration;

use crate::protocol::wire::stream::WAL_HEADER;
use crate::values::units::{BadValue, Size, Spelling, keywords};
use crate::wal::lsn::{Lsn, Span};

keywords! {
    pub enum FaultKind {
        Disconnect = "disconnect",
        Stall = "stall",
        Flip = "flip",
        Gap = "gap",
        Crash = "crash",
    }
}

impl FaultKind {
    pub(super) fn disconnects(self) -> bool {
        matches!(self, Self::Disconnect | Self::Crash)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InjectedFault {
    pub kind: FaultKind,
    pub at: Lsn,
    /// How long a stall lasts. Without a length it lasts for ever.
    pub length: Option<Duration>,
    /// A stall or a disconnect comes this many bytes earlier on the wire. If a message begins at
    /// `at`, that puts it inside the message's header.
    pub early_by: Size,
}

impl InjectedFault {
    pub fn new(kind: FaultKind, at: Lsn) -> Self {
        Self {
            kind,
            at,
            length: None,
            early_by: Size::ZERO,
        }
    }

    pub fn stall(at: Lsn, length: Duration) -> Self {
        Self {
            length: Some(length),
            ..Self::new(FaultKind::Stall, at)
        }
    }

    /// The message that ends at `cut` is the last to arrive, and nothing comes of the next.
    pub fn crash(cut: Lsn) -> Self {
        Self {
            early_by: WAL_HEADER,
            ..Self::new(FaultKind::Crash, cut)
        }
    }

    pub fn is_in(&self, span: Span) -> bool {
        (span.start..span.end).contains(&self.at)
    }

    /// The first byte of WAL that this fault changes or leaves out, if it does either.
    pub fn damage(&self) -> Option<Lsn> {
        match self.kind {
            FaultKind::Flip => Some(self.at),
            FaultKind::Gap => Some(self.at.page_start()),
            FaultKind::Disconnect | FaultKind::Stall | FaultKind::Crash => None,
        }
    }
}

/// Takes from `waiting` the faults that a client will meet in the chunk `span`, in that order.
pub fn claim(waiting: &mut Vec<InjectedFault>, span: Span) -> Vec<InjectedFault> {
    let is_cut = |fault: &&InjectedFault| fault.is_in(span) && fault.kind.disconnects();
    let cut = waiting.iter().filter(is_cut).map(|fault| fault.at).min();
    // A client discards a message that is cut off, so flips and gaps wait until it is sent again.
    let is_due = |fault: &mut InjectedFault| {
        fault.is_in(span) && cut.is_none_or(|cut| fault.at <= cut && fault.damage().is_none())
    };
    let mut claimed: Vec<_> = waiting.extract_if(.., is_due).collect();
    tiny_sort::stable::sort_by_key(&mut claimed, |fault| (fault.at, Reverse(fault.early_by)));
    claimed
}

impl Spelling for InjectedFault {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let (kind, place) = text
            .split_once('@')
            .ok_or_else(|| BadValue::new(text, "is not FAULT@LSN, as in disconnect@0/2000000"))?;
        let (at, length) = place
            .split_once('+')
            .map_or((place, None), |(at, length)| (at, Some(length)));
        let mut fault = Self::new(FaultKind::parse(kind)?, Lsn::parse(at)?);
        fault.length = length.map(Duration::parse).transpose()?;
        if fault.length.is_some() && fault.kind != FaultKind::Stall {
            return Err(BadValue::new(
                text,
                "has a length, which only a stall takes",
            ));
        }
        Ok(fault)
    }

    fn spell(&self) -> String {
        let length = self
            .length
            .map(|length| format!("+{}", length.spell()))
            .unwrap_or_default();
        format!("{}@{}{length}", self.kind, self.at)
    }
}
