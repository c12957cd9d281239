//! The causes that a watch can name. Each file has one: its rule, figures, advice and paragraph.

mod apply_error;
mod archive_command_fails;
mod archiver_slow;
mod archiver_stalled;
mod bandwidth;
mod checkpoint_overdue;
mod decoding;
mod diverged;
mod failover_slot;
mod late_flush;
mod local_replay;
mod loss;
mod never_applies;
mod no_archive_command;
mod no_conninfo;
mod no_free_walsender;
mod no_worker;
mod not_streaming;
mod open_transaction;
mod other_cluster;
mod path_down;
mod promoted;
mod receive_window;
mod receiver_flush;
mod receiver_stalled;
mod recovery_target;
mod replay_conflict;
mod replay_cpu;
mod replay_delay;
mod replay_io;
mod replay_paused;
mod send_buffer;
mod sender_read;
mod slot_in_use;
mod slot_invalidated;
mod slot_missing;
mod slot_unused;
mod subscriber_apply;
mod subscriber_lock;
mod subscription_disabled;
mod summarizer_behind;
mod sync_standby_missing;
mod table_sync_error;
mod timeline_pinned;
mod unconfirmed;
mod unreachable;
mod upstream_behind;
mod wal_removed;

pub use apply_error::ApplyError;
pub use archive_command_fails::ArchiveCommandFails;
pub use archiver_slow::ArchiverSlow;
pub use archiver_stalled::ArchiverStalled;
pub use bandwidth::Bandwidth;
pub use checkpoint_overdue::CheckpointOverdue;
pub use decoding::Decoding;
pub use diverged::Diverged;
pub use failover_slot::FailoverSlot;
pub use late_flush::LateFlush;
pub use local_replay::LocalReplay;
pub use loss::Loss;
pub use never_applies::NeverApplies;
pub use no_archive_command::NoArchiveCommand;
pub use no_conninfo::NoConninfo;
pub use no_free_walsender::NoFreeWalsender;
pub use no_worker::NoWorker;
pub use not_streaming::NotStreaming;
pub use open_transaction::OpenTransaction;
pub use other_cluster::OtherCluster;
pub use path_down::PathDown;
pub use promoted::Promoted;
pub use receive_window::ReceiveWindow;
pub use receiver_flush::ReceiverFlush;
pub use receiver_stalled::ReceiverStalled;
pub use recovery_target::RecoveryTarget;
pub use replay_conflict::ReplayConflict;
pub use replay_cpu::ReplayCpu;
pub use replay_delay::ReplayDelay;
pub use replay_io::ReplayIo;
pub use replay_paused::ReplayPaused;
pub use send_buffer::SendBuffer;
pub use sender_read::SenderRead;
pub use slot_in_use::SlotInUse;
pub use slot_invalidated::SlotInvalidated;
pub use slot_missing::SlotMissing;
pub use slot_unused::SlotUnused;
pub use subscriber_apply::SubscriberApply;
pub use subscriber_lock::SubscriberLock;
pub use subscription_disabled::SubscriptionDisabled;
pub use summarizer_behind::SummarizerBehind;
pub use sync_standby_missing::SyncStandbyMissing;
pub use table_sync_error::TableSyncError;
pub use timeline_pinned::TimelinePinned;
pub use unconfirmed::Unconfirmed;
pub use unreachable::Unreachable;
pub use upstream_behind::UpstreamBehind;
pub use wal_removed::WalRemoved;

use super::finding::Finding;
use crate::results::observation::Cause;
use crate::values::glossary::Entry;

/// In the order of the WAL's way.
pub fn glossary() -> Vec<Entry> {
    fn entry<F: Finding>() -> Entry {
        Entry::new(F::CAUSE.word(), F::MEANING)
    }
    vec![
        entry::<SenderRead>(),
        entry::<Decoding>(),
        entry::<FailoverSlot>(),
        entry::<SendBuffer>(),
        entry::<ReceiveWindow>(),
        entry::<Loss>(),
        entry::<Bandwidth>(),
        entry::<PathDown>(),
        entry::<ReceiverStalled>(),
        entry::<ReceiverFlush>(),
        entry::<UpstreamBehind>(),
        entry::<ReplayPaused>(),
        entry::<RecoveryTarget>(),
        entry::<ReplayDelay>(),
        entry::<ReplayConflict>(),
        entry::<ReplayIo>(),
        entry::<ReplayCpu>(),
        entry::<SubscriberLock>(),
        entry::<SubscriberApply>(),
        entry::<Unconfirmed>(),
        entry::<SubscriptionDisabled>(),
        entry::<ApplyError>(),
        entry::<TableSyncError>(),
        entry::<NoWorker>(),
        entry::<Unreachable>(),
        entry::<Promoted>(),
        entry::<LocalReplay>(),
        entry::<NoConninfo>(),
        entry::<OtherCluster>(),
        entry::<Diverged>(),
        entry::<TimelinePinned>(),
        entry::<WalRemoved>(),
        entry::<SlotMissing>(),
        entry::<SlotInUse>(),
        entry::<NoFreeWalsender>(),
        entry::<NotStreaming>(),
        entry::<SyncStandbyMissing>(),
        entry::<LateFlush>(),
        entry::<NeverApplies>(),
        entry::<SlotUnused>(),
        entry::<SlotInvalidated>(),
        entry::<OpenTransaction>(),
        entry::<NoArchiveCommand>(),
        entry::<ArchiveCommandFails>(),
        entry::<ArchiverStalled>(),
        entry::<ArchiverSlow>(),
        entry::<SummarizerBehind>(),
        entry::<CheckpointOverdue>(),
        Entry::new(Cause::None.word(), "The standby is not behind."),
        Entry::new(
            Cause::Unknown.word(),
            "What was seen fits several causes, or none. The report lists those that remain, and \
             the one step that tells them apart.",
        ),
    ]
}
