//! The settings as each part takes them. A run gets these in its `RunSpec`, and the stand-alone commands
//! take the ones that they need.

use super::run_spec::StandbyPlan;
use super::standby_names::SynchronousStandbyNames;
use super::{ServerSpec, Settings, SourceSpec, StandbySpec, Targets, WalOrigin};
use crate::backends::transport::server::RowSupply;
use crate::network::shaper::Impairments;
use crate::network::tcp_settings::TcpSettings;
use crate::replication::primary::{Commits, Load, SynchronousCommit};
use crate::replication::receiver;
use crate::replication::sender::{self, ChunkRule};
use crate::wal::lsn::Lsn;

impl Settings {
    pub fn impairments(&self) -> Impairments {
        Impairments {
            rtt: self.rtt,
            jitter: self.jitter,
            reorder: self.reorder,
            loss: self.loss,
            loss_burst: self.loss_burst,
            loss_both_ways: self.loss_both_ways,
            bandwidth: self.bandwidth,
            return_bandwidth: self.return_bandwidth.given().unwrap_or(self.bandwidth),
            queue: self.queue.given(),
            mtu: self.mtu,
            offload: self.offload,
            outage: self.outage.clone(),
            seed: self.seed,
        }
    }

    pub fn tcp(&self) -> TcpSettings {
        TcpSettings {
            congestion: self.congestion,
            tcp_wmem: self.tcp_wmem,
            tcp_rmem: self.tcp_rmem,
            sndbuf: self.sndbuf,
            rcvbuf: self.rcvbuf,
            nodelay: self.nodelay,
            slow_start_after_idle: self.tcp_slow_start_after_idle,
            user_timeout: Some(self.tcp_user_timeout).filter(|time| !time.is_zero()),
        }
    }

    pub fn load(&self) -> Load {
        let commits = Commits {
            clients: self.clients,
            per_second: self.commit_rate.map(|rate| rate.0),
            size: self.commit_size,
            level: match self.synchronous_standby_names {
                SynchronousStandbyNames::None => SynchronousCommit::Local,
                _ => self.synchronous_commit,
            },
        };
        Load {
            wal_rate: self.wal_rate.clone(),
            commits,
            script: self.workload.clone(),
            scale: self.scale,
            fsync: self.primary_fsync,
            send_from: self.send_from,
            crashes: self.crash.clone(),
            seed: self.seed,
        }
    }

    pub fn sender(&self) -> sender::Config {
        sender::Config {
            rule: ChunkRule {
                size: self.max_wal_send,
                boundary: self.boundary,
            },
            read_latency: self.read_latency,
            timeout: self.wal_sender_timeout,
        }
    }

    pub fn source(&self) -> SourceSpec {
        let (records, seed) = (self.records, self.seed);
        let origin = match self.wal_dir.clone() {
            Some(path) if self.continue_wal => WalOrigin::ContinuedDirectory {
                path,
                records,
                seed,
            },
            Some(path) => WalOrigin::Directory(path),
            None => WalOrigin::Synthetic {
                version: self.pg_version,
                segment_size: self.wal_segment_size,
                records,
                seed,
            },
        };
        SourceSpec {
            origin,
            volume: self.volume,
            boundary: self.boundary,
        }
    }

    pub fn server(&self) -> ServerSpec {
        ServerSpec {
            sender: self.sender(),
            load: self.load(),
            wait: self.wait,
            compression: self.compression,
            rows: self.rows.clone().map(|sizes| RowSupply {
                sizes,
                path: self.send_path,
                buffer: self.send_buffer,
                volume: self.volume,
            }),
        }
    }

    pub fn standby(&self) -> StandbySpec {
        StandbySpec {
            fsync: self.fsync,
            flush: self.receiver_flush,
            disk_rate: self.disk_rate,
            recycles_segments: self.wal_recycle,
            segment_fill: self.segment_fill,
            apply_rate: self.apply_rate,
            timeout: self.wal_receiver_timeout,
            status_interval: self.wal_receiver_status_interval,
            retry_interval: self.wal_retrieve_retry_interval,
        }
    }

    pub(super) fn targets(&self) -> Targets {
        Targets {
            max_lag: self.max_lag,
            max_commit_latency: self.max_commit_latency,
            max_commit_stall: self.max_commit_stall,
            max_data_loss: self.max_data_loss,
            max_failover_time: self.max_failover_time,
        }
    }

    pub(super) fn plan(&self) -> StandbyPlan {
        StandbyPlan {
            stalls: receiver::Stalls {
                replay: self.replay_pause.clone(),
                disk: self.disk_stall.clone(),
            },
            targets: self.targets(),
            price: self.price_per_gib,
        }
    }

    pub fn receiver(&self, end: Lsn) -> receiver::Config {
        let (rule, level) = (self.sender().rule, self.synchronous_commit);
        receiver::Config {
            reconnect: receiver::Reconnect::AsArchiver,
            ..self.standby().receiver(rule, level, self.send_from, end)
        }
    }
}
