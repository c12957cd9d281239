//! What `walsim observe` found on live servers. As in a run's result, fields are only ever added.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::Advice;
use crate::spec::Setting;
use crate::values::glossary::explained;
use crate::values::units::{Size, keywords};

explained! {
    /// How a standby is doing, from the best to the worst.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Health {
        /// It is not behind: no WAL has waited for it for longer than a second and two round trips.
        Healthy = "healthy",
        /// The user may not see its positions, or the watch was too short to tell.
        #[default]
        Unknown = "unknown",
        /// It is behind, and its lag shrinks.
        CatchingUp = "catching-up",
        /// It is behind, and its lag neither grows nor shrinks.
        Behind = "behind",
        /// It is behind, and its lag grows.
        FallingBehind = "falling-behind",
        /// It does not advance, or its replay is paused, or it keeps commits or a table waiting.
        Stuck = "stuck",
        /// It does not stream.
        Disconnected = "disconnected",
    }
}

explained! {
    /// From the gravest to the least grave.
    #[derive(PartialOrd, Ord)]
    pub enum IncidentKind {
        /// Commits have waited for a synchronous standby for 2 s with none returning, or too few
        /// standbys stream for the next one to return.
        CommitsHung = "commits-hung",
        /// A slot has been invalidated, so its consumer cannot resume.
        SlotLost = "slot-lost",
        /// A standby or a subscriber that was named, or that was seen earlier, takes no WAL.
        NotStreaming = "not-streaming",
        /// A subscription is disabled, has no worker, or keeps failing.
        SubscriptionFailing = "subscription-failing",
        /// WAL is not being archived, so `pg_wal` grows and the archive has nothing recent.
        ArchiverFailing = "archiver-failing",
        /// Something keeps WAL and does not let go: a slot that nothing reads or confirms, or whatever
        /// kept eight segments through the last checkpoint, holds more than `max_wal_size`, or has used
        /// half of `max_slot_wal_keep_size`.
        WalPilingUp = "wal-piling-up",
        /// A standby or a subscriber is behind. A lag within `--max-lag` is none unless it is stuck.
        StandbyLagging = "standby-lagging",
    }
}

explained! {
    pub enum HolderKind {
        /// A replication slot keeps the WAL from its `restart_lsn` on.
        Slot = "slot",
        /// Segments are kept until they are archived.
        Archiver = "archiver",
        /// With `summarize_wal`, WAL is kept until it is summarized.
        Summarizer = "summarizer",
        /// A standby keeps what it has received and not replayed.
        Replay = "replay",
        /// The WAL since the start of the last checkpoint or restartpoint is kept for crash recovery.
        Checkpoint = "checkpoint",
        /// `wal_keep_size` keeps that much of the latest WAL.
        WalKeepSize = "wal-keep-size",
        /// Nothing needs this WAL any more, and the next checkpoint removes it.
        Released = "released",
        /// Old segments are renamed for future WAL, so `pg_wal` shrinks only slowly after a peak.
        Recycled = "recycled",
        /// Files in `pg_wal` that are no segments.
        OtherFiles = "other-files",
    }
}

keywords! {
    /// Each has its file in `answers::diagnosis::causes`.
    #[derive(Default)]
    pub enum Cause {
        None = "none",
        SenderRead = "sender-read",
        Decoding = "decoding",
        FailoverSlot = "failover-slot",
        SendBuffer = "send-buffer",
        ReceiveWindow = "receive-window",
        Loss = "loss",
        Bandwidth = "bandwidth",
        PathDown = "path-down",
        ReceiverStalled = "receiver-stalled",
        ReceiverFlush = "receiver-flush",
        UpstreamBehind = "upstream-behind",
        ReplayPaused = "replay-paused",
        RecoveryTarget = "recovery-target",
        ReplayDelay = "replay-delay",
        ReplayConflict = "replay-conflict",
        ReplayIo = "replay-io",
        ReplayCpu = "replay-cpu",
        SubscriberLock = "subscriber-lock",
        SubscriberApply = "subscriber-apply",
        Unconfirmed = "unconfirmed",
        SubscriptionDisabled = "subscription-disabled",
        ApplyError = "apply-error",
        TableSyncError = "table-sync-error",
        NoWorker = "no-worker",
        Unreachable = "unreachable",
        Promoted = "promoted",
        LocalReplay = "local-replay",
        NoConninfo = "no-conninfo",
        OtherCluster = "other-cluster",
        Diverged = "diverged",
        TimelinePinned = "timeline-pinned",
        WalRemoved = "wal-removed",
        SlotMissing = "slot-missing",
        SlotInUse = "slot-in-use",
        NoFreeWalsender = "no-free-walsender",
        NotStreaming = "not-streaming",
        SyncStandbyMissing = "sync-standby-missing",
        LateFlush = "late-flush",
        NeverApplies = "never-applies",
        SlotUnused = "slot-unused",
        SlotInvalidated = "slot-invalidated",
        OpenTransaction = "open-transaction",
        NoArchiveCommand = "no-archive-command",
        ArchiveCommandFails = "archive-command-fails",
        ArchiverStalled = "archiver-stalled",
        ArchiverSlow = "archiver-slow",
        SummarizerBehind = "summarizer-behind",
        CheckpointOverdue = "checkpoint-overdue",
        #[default]
        Unknown = "unknown",
    }
}

impl Cause {
    /// The standby's positions are not those of its upstream's WAL, so it has no lag.
    pub fn is_another_history(self) -> bool {
        matches!(self, Self::Diverged | Self::OtherCluster | Self::Promoted)
    }

    fn waits_for(self) -> Option<&'static str> {
        match self {
            Self::SendBuffer
            | Self::ReceiveWindow
            | Self::Loss
            | Self::Bandwidth
            | Self::PathDown => Some("network"),
            Self::ReceiverFlush => Some("disk"),
            Self::ReplayPaused
            | Self::RecoveryTarget
            | Self::ReplayDelay
            | Self::ReplayConflict
            | Self::ReplayIo
            | Self::ReplayCpu
            | Self::SubscriberLock
            | Self::SubscriberApply => Some("replay"),
            _ => None,
        }
    }
}

keywords! {
    #[derive(Default)]
    pub enum StandbyKind {
        #[default]
        Physical = "physical",
        Logical = "logical",
    }
}

impl StandbyKind {
    pub fn of(is_logical: bool) -> Self {
        if is_logical {
            Self::Logical
        } else {
            Self::Physical
        }
    }
}

/// A time on walsim's own clock. It is written as in RFC 3339, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(pub SystemTime);

impl std::ops::Add<Duration> for TimeOfDay {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

impl TimeOfDay {
    /// Stops at the epoch, since a server may give any age.
    pub fn earlier_by(self, time: Duration) -> Self {
        Self(self.0 - time.min(self.since(Self(SystemTime::UNIX_EPOCH))))
    }

    /// Stops at zero.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }

    pub fn with_date(self) -> String {
        humantime::format_rfc3339_seconds(self.0).to_string()
    }

    /// As in `14:03:59Z`.
    pub fn without_date(self) -> String {
        self.with_date().split_off("2000-01-01T".len())
    }
}

impl Serialize for TimeOfDay {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.with_date())
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Observation {
    pub server: String,
    pub began_at: TimeOfDay,
    pub version: String,
    pub role: &'static str,
    pub seconds: f64,
    /// These three are null if the server refuses to give its position.
    pub bytes: Option<u64>,
    pub wal_bytes_per_second: Option<f64>,
    pub peak_wal_bytes_per_second: Option<f64>,
    /// The worst first.
    pub incidents: Vec<Incident>,
    /// Each server's together, the largest first.
    pub wal_holders: Vec<WalHolder>,
    pub standbys: Vec<ObservedStandby>,
    /// How the server follows its own upstream, if it is a standby.
    pub upstream: Option<Diagnosis>,
    pub slots: Vec<ObservedSlot>,
    /// Null if the user may not see them.
    pub waiting_commits: Option<CommitWaits>,
    pub intervals: Vec<WalInterval>,
    pub notes: Vec<String>,
    /// Something may be wrong that the watch could not see.
    pub is_partial: bool,
    /// Those that do not answer, or hide their processes from this user.
    pub unseen_servers: Vec<String>,
}

impl Observation {
    pub fn ongoing(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.iter().filter(|it| it.ended_at.is_none())
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Incident {
    pub kind: IncidentKind,
    /// The server whose views show it.
    pub server: String,
    pub subject: String,
    /// At the latest.
    pub began_at: TimeOfDay,
    pub ended_at: Option<TimeOfDay>,
    #[serde(flatten)]
    pub found: Found,
}

#[derive(Debug, Clone, Serialize)]
pub struct WalHolder {
    pub server: String,
    pub kind: HolderKind,
    /// A slot's name.
    pub subject: Option<String>,
    pub bytes: u64,
    /// The size of all of that server's `pg_wal`.
    pub pg_wal_bytes: Option<u64>,
    pub evidence: String,
}

/// A cause, with its evidence and what to do about it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Found {
    pub cause: Cause,
    /// Those that the evidence leaves, when it does not get to the bottom.
    pub possible_causes: Vec<Cause>,
    pub evidence: String,
    pub advice: Option<Advice>,
    /// What was learned of a standby's link, buffers, disk and replay, as settings of the lab.
    #[serde(skip)]
    pub learned: Vec<(Setting, String)>,
}

impl Found {
    /// Puts a sentence before the evidence.
    pub fn after(mut self, sentence: &str) -> Self {
        self.evidence = format!("{sentence} {}", self.evidence).trim().to_owned();
        self
    }

    /// Puts a sentence after the evidence.
    pub fn before(mut self, sentence: &str) -> Self {
        self.evidence = format!("{} {sentence}", self.evidence).trim().to_owned();
        self
    }

    /// The word that all the causes that remain have in common.
    pub fn waits_for(&self) -> Option<&'static str> {
        let possible = &self.possible_causes;
        let word = possible.first().unwrap_or(&self.cause).waits_for();
        word.filter(|_| possible.iter().all(|it| it.waits_for() == word))
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct WalInterval {
    pub seconds: f64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct ObservedStandby {
    pub name: String,
    /// The server that its lag counts from.
    pub server: Option<String>,
    pub address: Option<String>,
    pub state: Option<String>,
    pub sync_state: Option<String>,
    pub kind: StandbyKind,
    pub slot: Option<String>,
    pub lag: LagByStage,
    /// `network`, `disk` or `replay`, if it is behind and the evidence points to one of them.
    pub waits_for: Option<&'static str>,
    pub reply_age_seconds: Option<f64>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// A base backup or a table's first copy, which ends when it is done.
    #[serde(skip)]
    pub is_temporary: bool,
    /// Times in the watch, each with the most that each stage was behind until the next.
    #[serde(skip)]
    pub series: Vec<(Duration, [Option<Size>; 4])>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct LagByStage {
    pub sent: SeenLag,
    pub write: SeenLag,
    pub flush: SeenLag,
    pub apply: SeenLag,
}

impl LagByStage {
    pub fn of([sent, write, flush, apply]: [SeenLag; 4]) -> Self {
        Self {
            sent,
            write,
            flush,
            apply,
        }
    }

    pub fn in_order(self) -> [SeenLag; 4] {
        [self.sent, self.write, self.flush, self.apply]
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct SeenLag {
    pub mean_bytes: Option<f64>,
    pub max_bytes: Option<u64>,
    pub mean_ms: Option<f64>,
    pub max_ms: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Diagnosis {
    pub verdict: Health,
    #[serde(flatten)]
    pub found: Found,
    /// The WAL that it had not applied at the last look, and how long the oldest of it had waited at least.
    pub lag_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    /// Its upstream is not watched, so only the WAL that it knows of is counted.
    pub lag_bytes_is_lower_bound: bool,
    /// The WAL had waited since before the watch, and nothing told for how long.
    pub lag_seconds_is_lower_bound: bool,
    pub peak_lag_bytes: Option<u64>,
    pub peak_lag_seconds: Option<f64>,
    /// Negative while it catches up.
    pub lag_growth_bytes_per_second: Option<f64>,
    pub catch_up_seconds: Option<f64>,
    /// The settings that were learned include the cause of its lag.
    #[serde(skip)]
    pub is_reproducible: bool,
}

impl Diagnosis {
    pub fn of(verdict: Health, found: Found) -> Self {
        Self {
            verdict,
            found,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct ObservedSlot {
    pub name: String,
    pub server: String,
    pub kind: StandbyKind,
    pub active: bool,
    pub wal_status: Option<String>,
    pub invalidation_reason: Option<String>,
    pub retained_bytes: Option<u64>,
    pub growth_bytes_per_second: Option<f64>,
    /// Until it exceeds `max_slot_wal_keep_size`, if it keeps growing as it did.
    pub seconds_until_limit: Option<f64>,
    pub evidence: String,
    pub advice: Option<Advice>,
}

/// The commits that waited for a synchronous standby.
#[derive(Debug, Clone, Serialize)]
pub struct CommitWaits {
    pub mean: f64,
    pub max: u32,
    pub longest_seconds: Option<f64>,
    /// Null if none waited.
    pub evidence: Option<String>,
}
