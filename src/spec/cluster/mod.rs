//! Standbys with names and settings of their own.
//!
//! Among a run's [`Texts`], `standby` lists the names in order, and `NAME.SETTING` holds each setting that a
//! standby does not inherit. So whatever sweeps, stores or compares settings does the same for a cluster's.

mod layout;
mod named;
mod rules;

pub use named::{NamedStandbys, NodeName, check_room, duplicate, unknown};

use super::Setting as S;
use super::{Declaration, Scope, Setting};
use crate::values::units::BadValue;

/// The key of the list of names, and the name of a scenario's tables.
pub const STANDBY_KEY: &str = "standby";
pub const PRIMARY_NAME: &str = "primary";

/// What a standby may set for itself, besides [`OF_THE_SENDING_HOST`].
const OF_A_STANDBY: &[Setting] = &[
    S::Upstream,
    S::Profile,
    S::Rtt,
    S::Jitter,
    S::Reorder,
    S::Loss,
    S::LossBurst,
    S::LossBothWays,
    S::Bandwidth,
    S::ReturnBandwidth,
    S::Queue,
    S::Mtu,
    S::Offload,
    S::Outage,
    S::TcpRmem,
    S::Rcvbuf,
    S::Fsync,
    S::ReceiverFlush,
    S::DiskRate,
    S::WalRecycle,
    S::SegmentFill,
    S::ApplyRate,
    S::WalReceiverTimeout,
    S::WalReceiverStatusInterval,
    S::WalRetrieveRetryInterval,
    S::TcpUserTimeout,
    S::UseUplink,
    S::UseSlot,
    S::RestoreRate,
    S::ReplayPause,
    S::DiskStall,
    S::PricePerGib,
    S::MaxLag,
    S::MaxDataLoss,
    S::MaxFailoverTime,
];

/// The settings of a standby's connection that are made at its upstream's end.
const OF_THE_SENDING_HOST: &[Setting] = &[
    S::Congestion,
    S::TcpWmem,
    S::Sndbuf,
    S::Nodelay,
    S::TcpSlowStartAfterIdle,
];

impl Setting {
    pub(super) fn is_of_a_standby(self) -> bool {
        OF_A_STANDBY.contains(&self) || self.is_of_the_sending_host()
    }

    fn is_of_the_sending_host(self) -> bool {
        OF_THE_SENDING_HOST.contains(&self)
    }
}

/// The key of one standby's setting.
pub fn standby_key(standby: &str, setting: Setting) -> String {
    format!("{standby}.{}", setting.name())
}

/// The standby that a key belongs to, if any, and the name of its setting.
pub fn split_key(key: &str) -> (Option<&str>, &str) {
    key.rsplit_once('.')
        .map_or((None, key), |(standby, setting)| (Some(standby), setting))
}

impl Declaration {
    /// Like [`Self::find`], among the settings that a standby may have for itself.
    pub fn find_for_standby(key: &str) -> Result<&'static Self, BadValue> {
        Some(Self::find(key)?)
            .filter(|found| found.applies_to(Scope::Standby))
            .ok_or_else(|| {
                BadValue::new(
                    key,
                    "is for the whole cluster; put it at the top, before any [[standby]]",
                )
            })
    }
}
