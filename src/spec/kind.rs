//! The kind of value that a setting takes, which follows from its type.

use std::path::PathBuf;
use std::time::Duration;

use super::cluster::NodeName;
use super::failover::FailoverTime;
use super::standby_names::SynchronousStandbyNames;
use super::values::{Repeat, ServerSettings, SettingName, Shard};
use super::{Access, LagTarget, Replication};
use crate::backends::transport::Wait;
use crate::network::link::LinkKind;
use crate::network::shaper::{Outages, Profile};
use crate::network::tcp_settings::{BufferMax, Congestion, SocketBuffer};
use crate::protocol::wire::Compression;
use crate::protocol::wire::rows::RowSizes;
use crate::replication::pg_wal::WalSize;
use crate::replication::primary::{Script, SendFrom, SynchronousCommit, WalRate};
use crate::replication::receiver::{Fsync, ReceiverFlush};
use crate::replication::sender::{Boundary, ChunkSize, SendPath};
use crate::values::metric::Metric;
use crate::values::units::{OrAuto, PerSecond, Price, RateLimit, Share, Size, TimeOfDay};
use crate::wal::{Mix, PgVersion, SegmentSize};

/// Decides how a list of values is split, whether it may be a range, and the unit of its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its flag alone turns it on.
    Switch,
    Time,
    Size,
    Rate,
    Share,
    /// A named mix of records, or one size.
    Records,
    /// It may hold commas.
    Path,
    /// A built-in workload, or a file.
    Script,
    /// It may hold commas within quotes.
    ServerSettings,
    /// It holds commas between its names.
    StandbyNames,
    /// Its starts may be times of day.
    Events,
    /// A word, a count, or a form of its own.
    Other,
}

impl Kind {
    /// The access that a setting of this kind is declared with. It is evaluated while compiling.
    pub(super) const fn checked(self, declared: &[Access]) -> Option<Access> {
        assert!(
            !declared.is_empty()
                || !matches!(self, Self::Path | Self::Script | Self::ServerSettings),
            "end this setting's declaration with Reads, Writes or RunsCode"
        );
        declared.first().copied()
    }
}

pub trait Value {
    const KIND: Kind;
}

macro_rules! kinds {
    ($($kind:ident: $($type:ty),+;)+) => {
        $($(impl Value for $type {
            const KIND: Kind = Kind::$kind;
        })+)+
    };
}

kinds! {
    Switch: bool;
    Time: Duration, Fsync;
    Size: Size, WalSize, BufferMax, SocketBuffer, ChunkSize, SegmentSize;
    Rate: RateLimit, WalRate;
    Share: Share;
    Records: Mix;
    Path: PathBuf;
    Script: Script;
    ServerSettings: ServerSettings;
    StandbyNames: SynchronousStandbyNames;
    Events: Outages, FailoverTime;
    Other: NodeName, u32, u64, LagTarget, PerSecond, LinkKind, Profile, Price, TimeOfDay, Congestion, Boundary, Wait, Compression, RowSizes,
        SendFrom, ReceiverFlush,
        SendPath, SynchronousCommit, PgVersion, Repeat, SettingName, Metric, Shard, Replication;
}

impl<T: Value> Value for Option<T> {
    const KIND: Kind = T::KIND;
}

impl<T: Value> Value for OrAuto<T> {
    const KIND: Kind = T::KIND;
}
