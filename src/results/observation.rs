//! What `walsim observe` found on live servers. As in a run's result, fields are only ever added.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::Advice;
use crate::spec::Setting;
use crate::values::fields::{Fields, documented};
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

impl Fields for TimeOfDay {}

impl Serialize for TimeOfDay {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.with_date())
    }
}

documented! {
    #[derive(Debug, Clone, Serialize)]
    pub struct Observation {
        /// The first server, the start of the watch, and its length.
        pub server: String,
        /// See above.
        pub began_at: TimeOfDay,
        /// See above.
        pub version: String,
        /// See above.
        pub role: &'static str,
        /// See above.
        pub seconds: f64,
        /// The WAL that it wrote.
        pub bytes: Option<u64>,
        /// See above.
        pub wal_bytes_per_second: Option<f64>,
        /// See above.
        pub peak_wal_bytes_per_second: Option<f64>,
        /// Those that go on come first, and among them the gravest.
        pub incidents: Vec<Incident>,
        /// What keeps each server's WAL. They overlap, so they do not add up.
        pub wal_holders: Vec<WalHolder>,
        /// Each standby and subscriber.
        pub standbys: Vec<ObservedStandby>,
        /// The first server's own diagnosis, if it is a standby.
        pub upstream: Option<Diagnosis>,
        /// Each slot.
        pub slots: Vec<ObservedSlot>,
        /// The commits that waited for a standby.
        pub waiting_commits: Option<CommitWaits>,
        /// The WAL between each look and the next.
        pub intervals: Vec<WalInterval>,
        /// What limits the answer.
        pub notes: Vec<String>,
        /// Something may be wrong that could not be seen.
        pub is_partial: bool,
        /// Those that do not answer, or hide their processes.
        pub unseen_servers: Vec<String>,
    }
}

impl Observation {
    pub fn ongoing(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.iter().filter(|it| it.ended_at.is_none())
    }
}

documented! {
    #[derive(Debug, Clone, Serialize)]
    pub struct Incident {
        /// What is wrong, which server shows it, and what it concerns.
        pub kind: IncidentKind,
        /// See above.
        pub server: String,
        /// See above.
        pub subject: String,
        /// Its start at the latest, and its end or null.
        pub began_at: TimeOfDay,
        /// See above.
        pub ended_at: Option<TimeOfDay>,
        #[serde(flatten)]
        pub found: Found,
    }

    #[derive(Debug, Clone, Serialize)]
    pub struct WalHolder {
        /// Whose WAL, what holds it, any slot's name, and how much.
        pub server: String,
        /// See above.
        pub kind: HolderKind,
        /// See above.
        pub subject: Option<String>,
        /// See above.
        pub bytes: u64,
        /// The size of that server's `pg_wal`.
        pub pg_wal_bytes: Option<u64>,
        /// The same in words.
        pub evidence: String,
    }

    /// A cause, with its evidence and what to do about it.
    #[derive(Debug, Clone, Default, Serialize)]
    pub struct Found {
        /// The cause, or those that the evidence leaves.
        pub cause: Cause,
        /// See above.
        pub possible_causes: Vec<Cause>,
        /// As in a run.
        pub evidence: String,
        /// See above.
        pub advice: Option<Advice>,
        /// What was learned of a standby's link, buffers, disk and replay, as settings of the lab.
        #[serde(skip)]
        pub learned: Vec<(Setting, String)>,
    }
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

documented! {
    #[derive(Debug, Clone, Copy, Serialize)]
    pub struct WalInterval {
        /// Its length and its WAL.
        pub seconds: f64,
        /// See above.
        pub bytes: u64,
    }

    #[derive(Debug, Clone, Default, Serialize)]
    pub struct ObservedStandby {
        /// What `pg_stat_replication` shows, and on which server.
        pub name: String,
        /// See above.
        pub server: Option<String>,
        /// See above.
        pub address: Option<String>,
        /// See above.
        pub state: Option<String>,
        /// See above.
        pub sync_state: Option<String>,
        /// `physical` or `logical`.
        pub kind: StandbyKind,
        /// What `pg_stat_replication` shows, and on which server.
        pub slot: Option<String>,
        /// See above.
        pub lag: LagByStage,
        /// `network`, `disk`, `replay` or null.
        pub waits_for: Option<&'static str>,
        /// What `pg_stat_replication` shows, and on which server.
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
        /// The stages, as in `pg_stat_replication`.
        pub sent: SeenLag,
        /// See above.
        pub write: SeenLag,
        /// See above.
        pub flush: SeenLag,
        /// See above.
        pub apply: SeenLag,
    }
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

documented! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
    pub struct SeenLag {
        /// The mean and the largest lag.
        pub mean_bytes: Option<f64>,
        /// See above.
        pub max_bytes: Option<u64>,
        /// See above.
        pub mean_ms: Option<f64>,
        /// See above.
        pub max_ms: Option<f64>,
    }

    #[derive(Debug, Clone, Default, Serialize)]
    pub struct Diagnosis {
        /// Its health.
        pub verdict: Health,
        #[serde(flatten)]
        pub found: Found,
        /// What it had not applied at the last look, and the age of that.
        pub lag_bytes: Option<u64>,
        /// See above.
        pub lag_seconds: Option<f64>,
        /// Its upstream was not watched, or that WAL is older than the watch.
        pub lag_bytes_is_lower_bound: bool,
        /// See above.
        pub lag_seconds_is_lower_bound: bool,
        /// The most at any look.
        pub peak_lag_bytes: Option<u64>,
        /// See above.
        pub peak_lag_seconds: Option<f64>,
        /// The trend, and the time to catch up.
        pub lag_growth_bytes_per_second: Option<f64>,
        /// See above.
        pub catch_up_seconds: Option<f64>,
        /// The settings that were learned include the cause of its lag.
        #[serde(skip)]
        pub is_reproducible: bool,
    }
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

documented! {
    #[derive(Debug, Clone, Serialize)]
    pub struct ObservedSlot {
        /// What `pg_replication_slots` shows, and on which server.
        pub name: String,
        /// See above.
        pub server: String,
        /// See above.
        pub kind: StandbyKind,
        /// See above.
        pub active: bool,
        /// See above.
        pub wal_status: Option<String>,
        /// See above.
        pub invalidation_reason: Option<String>,
        /// The WAL that it keeps, its growth, and the time until `max_slot_wal_keep_size`.
        pub retained_bytes: Option<u64>,
        /// See above.
        pub growth_bytes_per_second: Option<f64>,
        /// See above.
        pub seconds_until_limit: Option<f64>,
        /// As in a run.
        pub evidence: String,
        /// See above.
        pub advice: Option<Advice>,
    }

    /// The commits that waited for a synchronous standby.
    #[derive(Debug, Clone, Serialize)]
    pub struct CommitWaits {
        /// How many waited, the longest wait, and that in words.
        pub mean: f64,
        /// See above.
        pub max: u32,
        /// See above.
        pub longest_seconds: Option<f64>,
        /// See above.
        pub evidence: Option<String>,
    }
}
