//! Which values a setting may have, and which may be combined. A setting that cannot be obeyed is refused,
//! never ignored.

use std::time::Duration;

use super::Setting as S;
use super::run_spec::best_rate;
use super::{Setting, Settings};
use crate::backends::postgres::Writer;
use crate::network::link::LinkKind;
use crate::network::topology::NodeId;
use crate::protocol::wire::Compression;
use crate::replication::primary::WalRate;
use crate::replication::receiver::Fsync;
use crate::values::failure::{Failure, Result};
use crate::values::units::{OrAuto, Rate, RateLimit, Size, Spelling};

pub const MOST_STANDBYS: u32 = 16;
const MOST_CONNECTIONS: u32 = 1000;
const MOST_CLIENTS: u32 = 10_000;
/// Each is a process, and takes one of the lab's descriptors.
const MOST_REAL_CLIENTS: u32 = 500;
const MOST_COMMITS_A_SECOND: u32 = 1_000_000;
/// Beyond this a real connection is held by its CPUs, which take no time in the model.
const FASTEST_MODELLED: Rate = Rate::mbit(10_000);
const GET_A_LINK: &str = "`walsim calibrate` says how to get a measured link";

/// Settings that have no meaning in some circumstance.
pub struct Exclusion {
    pub holds: fn(&Settings) -> bool,
    pub settings: &'static [Setting],
    pub reason: &'static str,
}

pub fn all_exclusions() -> impl Iterator<Item = &'static Exclusion> {
    super::seeding_rules::EXCLUSIONS
        .iter()
        .chain(EXCLUSIONS)
        .chain(super::workload_rules::EXCLUSIONS)
        .chain(super::pg_wal_rules::EXCLUSIONS)
        .chain(super::event_rules::EXCLUSIONS)
        .chain(super::crash_rules::EXCLUSIONS)
}

const EXCLUSIONS: &[Exclusion] = &[
    Exclusion {
        holds: |settings| matches!(settings.link, LinkKind::Loopback | LinkKind::Unix),
        settings: &[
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
        ],
        reason: "loopback and unix have no delay, loss or bandwidth limit; use --link auto",
    },
    Exclusion {
        holds: |settings| settings.link == LinkKind::Unix,
        settings: &[
            S::Congestion,
            S::TcpWmem,
            S::TcpRmem,
            S::Nodelay,
            S::TcpSlowStartAfterIdle,
            S::TcpUserTimeout,
            S::Tls,
        ],
        reason: "a Unix socket has neither TCP nor TLS; use --link loopback",
    },
    Exclusion {
        holds: |settings| settings.link != LinkKind::Model,
        settings: &[S::SkipAhead],
        reason: "only the model link can skip ahead",
    },
    Exclusion {
        holds: |it| it.link != LinkKind::Model || it.compression == Compression::None,
        settings: &[S::CompressedShare, S::CompressionRate],
        reason: "it describes compression on the model; give --link model and --compression",
    },
    Exclusion {
        holds: |settings| settings.link == LinkKind::Model,
        settings: &[
            S::Wait,
            S::Tls,
            S::Pin,
            S::Rows,
            S::Connections,
            S::Postgres,
            S::Directory,
        ],
        reason: "the model link has no real CPU, kernel or disk; `walsim calibrate` says how to \
                 get a measured link",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_some(),
        settings: &[
            S::Boundary,
            S::ReadLatency,
            S::Sndbuf,
            S::Rcvbuf,
            S::Nodelay,
            S::Wait,
            S::Compression,
            S::WalDir,
            S::Records,
            S::SendPath,
            S::SendBuffer,
            S::Connections,
            S::PgVersion,
            S::Directory,
            S::SegmentFill,
        ],
        reason: "a real server cannot obey it; leave out --postgres",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_some(),
        settings: &[S::SendFrom, S::ReceiverFlush],
        reason: "it simulates a patch; leave out --postgres, or leave it out and give a patched \
                 build",
    },
    Exclusion {
        holds: |settings| settings.connections.is_some(),
        settings: &[S::Rows, S::Tls, S::Volume],
        reason: "connections make small round trips, in the clear, for a duration",
    },
    Exclusion {
        holds: |settings| settings.rows.is_some() || settings.connections.is_some(),
        settings: &[
            S::MaxWalSend,
            S::Boundary,
            S::ReadLatency,
            S::PrimaryFsync,
            S::SendFrom,
            S::ReceiverFlush,
            S::WalSenderTimeout,
            S::Compression,
            S::Fsync,
            S::DiskRate,
            S::WalRecycle,
            S::SegmentFill,
            S::ApplyRate,
            S::WalReceiverTimeout,
            S::WalReceiverStatusInterval,
            S::WalRetrieveRetryInterval,
            S::TcpUserTimeout,
            S::Standbys,
            S::Directory,
            S::Records,
            S::WalDir,
            S::WalSegmentSize,
            S::WalRate,
            S::Clients,
            S::Workload,
            S::Replication,
        ],
        reason: "it is for WAL, which rows and connections replace",
    },
    Exclusion {
        holds: |settings| settings.rows.is_none(),
        settings: &[S::SendPath, S::SendBuffer],
        reason: "it is for rows, while a walsender's buffer grows to fit; add --rows",
    },
    Exclusion {
        holds: |settings| settings.postgres.is_none(),
        settings: &[
            S::PostgresConf,
            S::InitSql,
            S::DataReadLatency,
            S::Replication,
        ],
        reason: "it is for real servers; add --postgres BIN",
    },
    Exclusion {
        holds: |settings| settings.wal_dir.is_none(),
        settings: &[S::ContinueWal],
        reason: "there is no real WAL to continue; add --wal-dir",
    },
    Exclusion {
        holds: |settings| settings.wal_dir.is_some(),
        settings: &[S::PgVersion],
        reason: "wal_dir has its own version",
    },
    Exclusion {
        holds: |settings| settings.wal_dir.is_some(),
        settings: &[S::WalSegmentSize],
        reason: "wal_dir has its own segment size",
    },
    Exclusion {
        holds: |settings| {
            !settings
                .pg_version
                .has_segment_size(settings.wal_segment_size)
        },
        settings: &[S::WalSegmentSize],
        reason: "before version 11, PostgreSQL reads only segments of 16MiB; use --pg-version 11 \
                 or later",
    },
    Exclusion {
        holds: |settings| settings.wal_dir.is_some() && !settings.continue_wal,
        settings: &[S::Records],
        reason: "wal_dir serves real WAL as it is",
    },
    Exclusion {
        holds: |settings| settings.fsync == Fsync::Real,
        settings: &[S::DiskRate, S::WalRecycle, S::SegmentFill],
        reason: "a real fsync takes what the disk takes; give fsync a duration",
    },
    Exclusion {
        holds: |settings| settings.fsync == Fsync::Real,
        settings: &[S::ReceiverFlush],
        reason: "the background process is simulated, and so is its fsync; give fsync a duration",
    },
    Exclusion {
        holds: |settings| settings.wal_recycle,
        settings: &[S::SegmentFill],
        reason: "a recycled segment is not filled; turn wal_recycle off",
    },
    Exclusion {
        holds: |settings| settings.clients == 0,
        settings: &[
            S::SynchronousCommit,
            S::SynchronousStandbyNames,
            S::CommitRate,
            S::CommitSize,
            S::MaxCommitLatency,
            S::MaxCommitStall,
        ],
        reason: "nobody commits; add --clients",
    },
    Exclusion {
        holds: |settings| settings.clients == 0 && settings.wal_rate == WalRate::Backlog,
        settings: &[S::PrimaryFsync, S::SendFrom],
        reason: "a backlog is already flushed; add --wal-rate or --clients",
    },
    Exclusion {
        holds: |settings| settings.clients == 0 && settings.wal_rate == WalRate::Backlog,
        settings: &[S::MaxLag],
        reason: "lag needs a primary that is writing; add --wal-rate or --clients",
    },
    Exclusion {
        holds: Settings::has_several_standbys,
        settings: &[S::Directory],
        reason: "several standbys cannot store in one directory",
    },
];

/// The value with which a setting has no effect. For most that is the default.
pub fn neutral(setting: Setting) -> &'static str {
    match setting {
        S::Rtt => "0ms",
        S::Bandwidth | S::ReturnBandwidth => "unlimited",
        _ => setting.declaration().default,
    }
}

/// Server settings that `postgres_conf` may not hold, and why.
const RESERVED: &[(&[&str], &str)] = &[
    (
        &[
            "max_wal_send",
            "wal_sender_timeout",
            "wal_receiver_timeout",
            "wal_receiver_status_interval",
            "wal_retrieve_retry_interval",
            "synchronous_commit",
            "fsync",
            "wal_recycle",
            "synchronous_standby_names",
        ],
        "use walsim's setting of the same name",
    ),
    (&["ssl", "ssl_cert_file", "ssl_key_file"], "use --tls"),
    (
        &["wal_sync_method"],
        "the lab times flushes by their fdatasync",
    ),
    (
        &[
            "port",
            "listen_addresses",
            "unix_socket_directories",
            "unix_socket_permissions",
            "data_directory",
            "config_file",
            "hba_file",
            "primary_conninfo",
            "primary_slot_name",
            "hot_standby",
            "include",
            "include_dir",
            "include_if_exists",
        ],
        "the lab sets up the servers and their connections",
    ),
];

pub fn cannot_obey(settings: &Settings, setting: Setting, reason: &str) -> Failure {
    let (name, value) = (setting.name(), settings.get(setting));
    Failure::input(format!("{name} = {value} cannot be obeyed: {reason}"))
}

pub fn check_ranges(settings: &Settings) -> Result<()> {
    let sizes = Size(64)..=Size::mib(64);
    let size_range = format!("from {} to {}", sizes.start().spell(), sizes.end().spell());
    let rules = [
        (
            S::Duration,
            settings.duration != OrAuto::Given(Some(Duration::ZERO)),
            "more than 0".to_owned(),
        ),
        (
            S::Volume,
            settings.volume != Some(Size::ZERO),
            "more than 0".to_owned(),
        ),
        (
            S::DiskRate,
            settings.disk_rate != RateLimit::At(Rate::ZERO),
            "more than 0".to_owned(),
        ),
        (
            S::CompressedShare,
            settings
                .compressed_share
                .given()
                .is_none_or(|it| it.fraction() >= 0.01),
            "at least 1%".to_owned(),
        ),
        (
            S::CompressionRate,
            settings.compression_rate != OrAuto::Given(RateLimit::At(Rate::ZERO)),
            "more than 0".to_owned(),
        ),
        (
            S::MaxConnections,
            settings.max_connections > 0,
            "more than 0".to_owned(),
        ),
        (
            S::Jobs,
            settings.jobs != OrAuto::Given(0),
            "more than 0".to_owned(),
        ),
        (
            S::WalRetrieveRetryInterval,
            settings.wal_retrieve_retry_interval.as_millis() > 0,
            "at least 1ms".to_owned(),
        ),
        (
            S::TcpUserTimeout,
            settings
                .tcp_user_timeout
                .subsec_nanos()
                .is_multiple_of(1_000_000)
                && i32::try_from(settings.tcp_user_timeout.as_millis()).is_ok(),
            "whole milliseconds, and under 24 days".to_owned(),
        ),
        (
            S::Standbys,
            (1..=MOST_STANDBYS).contains(&settings.standbys),
            format!("from 1 to {MOST_STANDBYS}"),
        ),
        (
            S::Clients,
            settings.clients <= MOST_CLIENTS,
            format!("at most {MOST_CLIENTS}"),
        ),
        (
            S::CommitRate,
            settings
                .commit_rate
                .is_none_or(|rate| (1..=MOST_COMMITS_A_SECOND).contains(&rate.0)),
            format!("from 1 to {MOST_COMMITS_A_SECOND}"),
        ),
        (
            S::Connections,
            settings
                .connections
                .is_none_or(|count| (1..=MOST_CONNECTIONS).contains(&count)),
            format!("from 1 to {MOST_CONNECTIONS}"),
        ),
        (
            S::CommitSize,
            sizes.contains(&settings.commit_size),
            size_range.clone(),
        ),
        (
            S::SendBuffer,
            sizes.contains(&settings.send_buffer),
            size_range,
        ),
    ];
    match rules.into_iter().find(|(_, holds, _)| !holds) {
        Some((setting, _, range)) => {
            let (name, value) = (setting.name(), settings.get(setting));
            Err(Failure::input(format!(
                "{name} must be {range}, not {value}"
            )))
        }
        None => Ok(()),
    }
}

/// Refuses what the model link cannot answer.
pub fn check_model(settings: &Settings) -> Result<()> {
    if settings.fsync == Fsync::Real {
        let reason = "the model link has no disk; give a duration";
        return Err(cannot_obey(settings, S::Fsync, reason));
    }
    if settings.reorder && !settings.jitter.is_zero() {
        let reason = format!("the model link's TCP assumes a path that keeps order; {GET_A_LINK}");
        return Err(cannot_obey(settings, S::Reorder, &reason));
    }
    let most = best_rate(&settings.topology(), NodeId::FIRST_STANDBY);
    let is_paced = settings.clients == 0 && settings.wal_rate != WalRate::Backlog;
    if most.is_none_or(|rate| rate > FASTEST_MODELLED && !is_paced) {
        return Err(Failure::input(format!(
            "bandwidth = {} with rtt = {} cannot be obeyed: beyond {} only the CPU would limit \
             the stream, and the model link has none; lower the bandwidth or the buffers, or \
             {GET_A_LINK}",
            settings.bandwidth.spell(),
            settings.rtt.spell(),
            FASTEST_MODELLED.spell()
        )));
    }
    Ok(())
}

/// Refuses what no real server can obey. What one build cannot obey shows only when it is asked.
pub fn check_postgres(settings: &Settings) -> Result<()> {
    let is_whole = |time: Duration, unit: Duration| time.as_nanos().is_multiple_of(unit.as_nanos());
    let in_milliseconds = |setting, time| {
        let reason = "a real server counts it in whole milliseconds".to_owned();
        (setting, is_whole(time, Duration::from_millis(1)), reason)
    };
    let rules = [
        (
            S::ApplyRate,
            matches!(
                settings.apply_rate,
                RateLimit::Unlimited | RateLimit::At(Rate::ZERO)
            ),
            "a real standby replays at full speed (unlimited) or is paused (0)".to_owned(),
        ),
        (
            S::Clients,
            settings.clients <= MOST_REAL_CLIENTS,
            format!("real servers take at most {MOST_REAL_CLIENTS}"),
        ),
        (
            S::CommitSize,
            settings.commit_size >= Writer::SMALLEST,
            format!("a real commit writes at least {}", Writer::SMALLEST.spell()),
        ),
        in_milliseconds(S::WalSenderTimeout, settings.wal_sender_timeout),
        in_milliseconds(S::WalReceiverTimeout, settings.wal_receiver_timeout),
        in_milliseconds(
            S::WalRetrieveRetryInterval,
            settings.wal_retrieve_retry_interval,
        ),
        (
            S::WalReceiverStatusInterval,
            is_whole(
                settings.wal_receiver_status_interval,
                Duration::from_secs(1),
            ),
            "a real server counts it in whole seconds".to_owned(),
        ),
    ];
    if let Some((setting, _, reason)) = rules.into_iter().find(|(_, holds, _)| !holds) {
        return Err(cannot_obey(settings, setting, &reason));
    }
    for (name, _) in &settings.postgres_conf.0 {
        if let Some((_, reason)) = RESERVED
            .iter()
            .find(|(names, _)| names.contains(&name.as_str()))
        {
            return Err(Failure::input(format!(
                "postgres_conf may not set {name}: {reason}"
            )));
        }
    }
    Ok(())
}
