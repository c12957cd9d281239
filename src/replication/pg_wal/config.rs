//! The settings that decide how long a primary keeps its WAL.

use std::time::Duration;

use crate::network::PerNode;
use crate::network::shaper::{Outage, Outages};
use crate::values::units::{BadValue, Rate, RateLimit, Size, Spelling};
use crate::wal::lsn::SegmentSize;

/// An amount of WAL as PostgreSQL's settings take it: a bare number counts megabytes, and -1 sets no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalSize(pub Size);

impl WalSize {
    pub const UNLIMITED: Self = Self(Size(u64::MAX));
    /// PostgreSQL counts megabytes in 31 bits.
    pub const LARGEST: Self = Self(Size::mib(i32::MAX as u64));

    pub fn limit(self) -> Option<Size> {
        (self != Self::UNLIMITED).then_some(self.0)
    }
}

impl Spelling for WalSize {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if ["unlimited", "-1"].contains(&&*text.trim().to_ascii_lowercase()) {
            return Ok(Self::UNLIMITED);
        }
        Size::parse_in(text, Size::mib(1)).map(Self)
    }

    fn spell(&self) -> String {
        self.limit()
            .map_or_else(|| "unlimited".to_owned(), |size| size.spell())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// PostgreSQL's, from 13 on.
    pub major_version: u32,
    pub segment_size: SegmentSize,
    pub max_wal_size: WalSize,
    pub checkpoint_timeout: Duration,
    pub wal_keep_size: WalSize,
    pub max_slot_wal_keep_size: WalSize,
    pub pg_wal_size: WalSize,
    pub archive: Option<Archive>,
    pub standbys: PerNode<Follower>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Archive {
    pub rate: RateLimit,
    /// `archive_timeout`, which zero turns off.
    pub timeout: Duration,
    /// It neither takes nor gives WAL meanwhile.
    pub outages: Outages,
}

/// One standby.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Follower {
    pub uses_slot: bool,
    /// None without a `restore_command`.
    pub restore_rate: Option<RateLimit>,
    pub apply_rate: RateLimit,
    pub retry_interval: Duration,
    /// Those of its link, which cut it off from the archive too.
    pub outages: Outages,
    /// The times in which its replay or its disk stands still, and so it restores nothing.
    pub stalls: Outages,
    /// The time of its base backup, in which it does not run yet.
    pub copy: Option<Outage>,
}

/// What becomes of a physical slot that a checkpoint has invalidated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LostSlot {
    /// Its standby may stream WAL that is still there, and its replies make the slot hold WAL again.
    Revives,
    /// Its standby may stream, but `ReplicationSlotsComputeRequiredLSN` passes over it.
    HoldsNothing,
    /// `ReplicationSlotAcquire` refuses it.
    IsRefused,
}

impl Config {
    /// `max_slot_wal_keep_size` and `wal_keep_size` came with this one.
    pub const OLDEST_VERSION: u32 = 13;

    pub fn lost_slot(&self) -> LostSlot {
        match self.major_version {
            ..16 => LostSlot::Revives,
            16..18 => LostSlot::HoldsNothing,
            18.. => LostSlot::IsRefused,
        }
    }

    /// `ConvertToXSegs`, which rounds down.
    pub fn in_whole_segments(&self, size: WalSize) -> Size {
        Size(size.0.bytes() - size.0.bytes() % self.segment_size.bytes())
    }

    /// The default of `checkpoint_completion_target`.
    pub(super) fn completion_target(&self) -> f64 {
        if self.major_version < 14 { 0.5 } else { 0.9 }
    }

    /// `CalculateCheckpointSegments`: this much WAL starts a checkpoint.
    pub(super) fn checkpoint_distance(&self) -> Size {
        let segment = self.segment_size.bytes();
        let most = self.max_wal_size.0.bytes() / segment;
        let count = (most as f64 / (1.0 + self.completion_target())) as u64;
        Size(count.max(1) * segment)
    }

    /// The time from one checkpoint to the next while the primary writes at `rate`.
    pub fn checkpoint_interval(&self, rate: Rate) -> Duration {
        rate.time_for(self.checkpoint_distance())
            .min(self.checkpoint_timeout)
    }

    /// What a checkpoint keeps at that rate for no other reason than that it was written since its redo position.
    pub fn kept_by_checkpoints(&self, rate: Rate) -> Size {
        let length = self.checkpoint_interval(rate);
        rate.size_in(length.mul_f64(self.completion_target())) + self.segment_size.size()
    }

    /// The most by which a crash takes a slot back, since only the start of a checkpoint saves it.
    pub fn slot_rewind(&self, rate: Rate) -> Size {
        rate.size_in(self.checkpoint_interval(rate))
    }

    /// The most that is written at `rate` from the start of one checkpoint to the end of the next. WAL that is let
    /// go just after a checkpoint has begun stays for that long.
    pub fn written_until_removal(&self, rate: Rate) -> Size {
        rate.size_in(self.checkpoint_interval(rate)) + self.kept_by_checkpoints(rate)
    }

    /// The WAL that `archive_timeout` makes of the lightest load, since each switch uses up a segment.
    pub fn least_rate(&self) -> Rate {
        let timeout = self.archive.as_ref().map(|archive| archive.timeout);
        let timeout = timeout.filter(|time| !time.is_zero());
        timeout.map_or(Rate::ZERO, |time| Rate::of(self.segment_size.size(), time))
    }
}
