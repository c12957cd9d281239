//! Every setting. Adding one takes a declaration here and the code that obeys it.
//!
//! A setting that names a file or is handed to a server ends in its [`Access`], or does not compile.

use std::path::PathBuf;
use std::time::Duration;

use super::cluster::{NamedStandbys, NodeName};
use super::failover::FailoverTime;
use super::kind::Value;
use super::standby_names::SynchronousStandbyNames;
use super::values::{Repeat, ServerSettings, SettingName, Shard};
use super::{Access, Declaration, LagTarget, Replication, Scope};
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
use crate::values::units::{
    BadValue, OrAuto, PerSecond, Price, RateLimit, Share, Size, Spelling, TimeOfDay,
};
use crate::wal::{Mix, PgVersion, SegmentSize};

macro_rules! settings {
    ($($group:literal {
        $($(#[doc = $help:literal])+
        $variant:ident($name:ident): $type:ty = $default:literal, $placeholder:literal, [$($scope:ident),+] $(, $access:ident)?;)+
    })+) => {
        /// Names one setting.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Setting { $($($variant,)+)+ }

        /// A value for every setting. This is input only: a run sees a [`RunSpec`](super::RunSpec).
        #[derive(Debug, Clone, PartialEq)]
        pub struct Settings { $($(pub $name: $type,)+)+ pub named: NamedStandbys }

        /// In the order of [`Setting`].
        pub static DECLARATIONS: &[Declaration] = &[$($(Declaration {
            setting: Setting::$variant,
            name: stringify!($name),
            group: $group,
            help: concat!($($help),+).trim_ascii(),
            kind: <$type as Value>::KIND,
            placeholder: $placeholder,
            default: $default,
            scopes: &[$(Scope::$scope),+],
            access: <$type as Value>::KIND.checked(&[$(Access::$access)?]),
        },)+)+];

        /// Settings that were stored as text. A value that only a newer walsim knows reads as `None`.
        #[allow(dead_code, reason = "every setting gets a method")]
        pub trait StoredSettings {
            fn text(&self, setting: Setting) -> &str;
            $($(fn $name(&self) -> Option<$type> { Spelling::parse(self.text(Setting::$variant)).ok() })+)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($name: Spelling::parse($default).expect("a test parses every default"),)+)+ named: NamedStandbys::default() }
            }
        }

        impl Settings {
            pub fn set(&mut self, setting: Setting, text: &str) -> Result<(), BadValue> {
                match setting {
                    $($(Setting::$variant => self.$name = Spelling::parse(text)?,)+)+
                }
                Ok(())
            }

            pub fn get(&self, setting: Setting) -> String {
                match setting {
                    $($(Setting::$variant => self.$name.spell(),)+)+
                }
            }
        }
    };
}

settings! {
    "Link" {
        /// What carries the packets: netem, tun, model, loopback or unix. auto takes the first of the three
        /// long links that works here, or the model for a story of over two minutes
        Link(link): LinkKind = "auto", "KIND", [Run, Link];
        /// A named link: cross-zone, cross-region, us-coast-to-coast, transatlantic, europe-singapore,
        /// europe-sydney, leo-satellite or geo-satellite. Other settings override it
        Profile(profile): Option<Profile> = "none", "NAME", [Run, Link];
        /// Round-trip time, half each way
        Rtt(rtt): Duration = "80ms", "TIME", [Run, Link];
        /// Each packet's delay varies by up to this much, uniformly, each way
        Jitter(jitter): Duration = "0ms", "TIME", [Run, Link];
        /// Let jitter change the order of packets
        Reorder(reorder): bool = "off", "on|off", [Run, Link];
        /// The share of packets that are lost on the way to the standby, such as 0.1%
        Loss(loss): Share = "0%", "SHARE", [Run, Link];
        /// How many packets are lost in a row, on average
        LossBurst(loss_burst): u32 = "1", "COUNT", [Run, Link];
        /// Lose packets on the way back to the primary too
        LossBothWays(loss_both_ways): bool = "off", "on|off", [Run, Link];
        /// The link's rate towards the standby, headers included, or unlimited
        Bandwidth(bandwidth): RateLimit = "1Gbit", "RATE", [Run, Link];
        /// The link's rate on the way back; auto is the same as bandwidth
        ReturnBandwidth(return_bandwidth): OrAuto<RateLimit> = "auto", "RATE", [Run, Link];
        /// The bandwidth of the one line that all of the primary's standbys share, before each has its own link
        Uplink(uplink): RateLimit = "unlimited", "RATE", [Run];
        /// The standby's WAL crosses the uplink. Turn it off for one in the primary's own network
        UseUplink(use_uplink): bool = "on", "on|off", [Run];
        /// What a GiB across the standby's link costs, as in 0.02
        PricePerGib(price_per_gib): Option<Price> = "none", "PRICE", [Run];
        /// How much may wait to enter the link before packets are dropped; auto is bandwidth times rtt
        Queue(queue): OrAuto<Size> = "auto", "SIZE", [Run, Link];
        /// Largest IP packet, in bytes
        Mtu(mtu): u32 = "1500", "BYTES", [Run, Link];
        /// Let TCP hand over many packets at once, as network cards allow (segmentation offload)
        Offload(offload): bool = "on", "on|off", [Run, Link];
        /// A time in which the link carries nothing. 5s+2s starts after 5 s and lasts 2 s; join several with /
        Outage(outage): Outages = "none", "START+LENGTH", [Run, Link];
    }
    "TCP" {
        /// Congestion control: cubic, reno or bbr
        Congestion(congestion): Congestion = "cubic", "NAME", [Run, Link, Sender];
        /// The largest TCP send buffer on the primary: the last number of net.ipv4.tcp_wmem
        TcpWmem(tcp_wmem): BufferMax = "4MiB", "SIZE", [Run, Link];
        /// The largest TCP receive buffer on the standby: the last number of net.ipv4.tcp_rmem. Current kernels
        /// default to 32MiB
        TcpRmem(tcp_rmem): BufferMax = "6MiB", "SIZE", [Run, Link];
        /// Fix the sender's buffer with SO_SNDBUF. auto lets Linux grow it, as PostgreSQL does. at-least:SIZE sets
        /// it only if it starts smaller
        Sndbuf(sndbuf): SocketBuffer = "auto", "SIZE", [Run, Sender];
        /// Fix the receiver's buffer with SO_RCVBUF, in the same way
        Rcvbuf(rcvbuf): SocketBuffer = "auto", "SIZE", [Run, Receiver];
        /// TCP_NODELAY, as in PostgreSQL; off turns Nagle's algorithm on
        Nodelay(nodelay): bool = "on", "on|off", [Run, Sender, Receiver];
        /// Shrink the congestion window of an idle connection, as Linux does by default
        TcpSlowStartAfterIdle(tcp_slow_start_after_idle): bool = "on", "on|off", [Run, Link];
    }
    "Sender" {
        /// The chunk size: the most WAL in one message, from 128KiB (PostgreSQL's) to 16MiB. A bare number is kB
        MaxWalSend(max_wal_send): ChunkSize = "128KiB", "SIZE", [Run, Sender, Receiver];
        /// Where a message may end: page (PostgreSQL's rule) or record
        Boundary(boundary): Boundary = "page", "RULE", [Run, Sender, Receiver];
        /// How long the sender takes to read each chunk from its disk
        ReadLatency(read_latency): Duration = "0ms", "TIME", [Run, Sender];
        /// How long one fsync of WAL takes on the primary
        PrimaryFsync(primary_fsync): Duration = "0ms", "TIME", [Run, Sender];
        /// A patch to try: flushed is PostgreSQL's rule, and written sends WAL while the primary is still flushing it
        SendFrom(send_from): SendFrom = "flushed", "POSITION", [Run];
        /// Drop a standby that is silent for this long; 0 never does
        WalSenderTimeout(wal_sender_timeout): Duration = "60s", "TIME", [Run, Sender];
        /// The system call that the sender sleeps in: epoll or poll
        Wait(wait): Wait = "epoll", "CALL", [Run, Sender];
        /// Encrypt the connection
        Tls(tls): bool = "off", "on|off", [Run, Sender];
        /// Compress each message between walsim's own two ends: none, lz4 or zstd
        Compression(compression): Compression = "none", "METHOD", [Run, Sender, Receiver];
        /// On the model, the share of its size that a message keeps when compressed; auto compresses some of the run's WAL
        CompressedShare(compressed_share): OrAuto<Share> = "auto", "SHARE", [Run];
        /// On the model, how much WAL the sender compresses in a second; auto times that on this machine
        CompressionRate(compression_rate): OrAuto<RateLimit> = "auto", "RATE", [Run];
        /// Keep the sender and the receiver each on a core of its own
        Pin(pin): bool = "off", "on|off", [Run];
        /// The most clients that may be connected at once
        MaxConnections(max_connections): u32 = "100", "COUNT", [Sender];
    }
    "Receiver" {
        /// How long one fsync of WAL takes on the standby, as pg_test_fsync measures it. real uses this machine's disk
        Fsync(fsync): Fsync = "0ms", "TIME|real", [Run, Receiver];
        /// A patch to try: inline is PostgreSQL's way, and with background another process syncs while the
        /// receiver reads on
        ReceiverFlush(receiver_flush): ReceiverFlush = "inline", "WAY", [Run];
        /// How fast the standby's disk writes. The time for the bytes is added to each fsync
        DiskRate(disk_rate): RateLimit = "unlimited", "RATE", [Run, Receiver];
        /// Reuse old segment files, as a standby does once it has run for a while. When this is off, each new
        /// segment costs an fsync of its own
        WalRecycle(wal_recycle): bool = "off", "on|off", [Run, Receiver];
        /// Time that filling a new segment with zeros takes, as wal_init_zero does before the fsync
        SegmentFill(segment_fill): Duration = "0ms", "TIME", [Run, Receiver];
        /// How much WAL the standby can replay in a second; 0 pauses replay
        ApplyRate(apply_rate): RateLimit = "unlimited", "RATE", [Run, Receiver];
        /// Drop a connection that brings no whole message for this long; 0 never does
        WalReceiverTimeout(wal_receiver_timeout): Duration = "60s", "TIME", [Run, Receiver];
        /// Longest time between status replies; 0 turns off all but those that are forced
        WalReceiverStatusInterval(wal_receiver_status_interval): Duration = "10s", "TIME", [Run, Receiver];
        /// Time between attempts to connect
        WalRetrieveRetryInterval(wal_retrieve_retry_interval): Duration = "5s", "TIME", [Run, Receiver];
        /// As in a standby's primary_conninfo: give up a connection, or an attempt at one, that TCP has retried for this long; 0 leaves it to the kernel
        TcpUserTimeout(tcp_user_timeout): Duration = "0ms", "TIME", [Run];
        /// How many standbys share the one link. The figures are for the first. --standby gives each a link of its own
        Standbys(standbys): u32 = "1", "COUNT", [Run];
        /// In a [[standby]] table: the standby that this one streams from
        Upstream(upstream): NodeName = "primary", "NAME", [Standby];
        /// Store the received WAL here, in segment files
        Directory(directory): Option<PathBuf> = "none", "DIR", [Run, Receiver], Writes;
    }
    "Workload" {
        /// The sizes of synthetic records: oltp (as pgbench writes), bulk (large), boundary (ending at awkward
        /// places), or one size for all
        Records(records): Mix = "oltp", "MIX", [Run, Sender, Generate];
        /// Send the real WAL in this pg_wal or archive, in place of synthetic WAL
        WalDir(wal_dir): Option<PathBuf> = "none", "DIR", [Run, Sender], Reads;
        /// After a stopped cluster's WAL in wal_dir, go on with synthetic records
        ContinueWal(continue_wal): bool = "off", "on|off", [Sender];
        /// Send COPY rows of these sizes in place of WAL: 100, or 1KiB/1MiB in turn
        Rows(rows): Option<RowSizes> = "none", "SIZES", [Run, Sender];
        /// How rows reach the socket: copy (through the buffer), bypass (large data goes past it) or unbuffered
        SendPath(send_path): SendPath = "copy", "PATH", [Run, Sender];
        /// The size of the buffer that rows are copied into before they are sent
        SendBuffer(send_buffer): Size = "8KiB", "SIZE", [Run, Sender];
        /// Connections that each make one small round trip after another, in place of WAL
        Connections(connections): Option<u32> = "none", "COUNT", [Run];
        /// How fast the primary writes WAL: unlimited (more is always waiting), 30MiB/s, a burst (64MiB/10s), repeating steps
        /// (80MiB/s@2s+0@8s), or trace:FILE
        WalRate(wal_rate): WalRate = "unlimited", "RATE", [Run, Sender];
        /// The size of a cluster that a new standby copies before it streams
        BaseBackup(base_backup): Option<Size> = "none", "SIZE", [Run];
        /// What a transaction does: messages (writes WAL and touches no row), tpcb-like or simple-update (pgbench's
        /// scripts), random-index, bulk, or script:FILE for a pgbench script of your own
        Workload(workload): Script = "messages", "NAME", [Run], RunsCode;
        /// The size of the workload's tables, as in pgbench: about 15MB for each unit
        Scale(scale): u32 = "1", "COUNT", [Run];
        /// How many clients commit, one transaction after another. They are not pgbench: they lock no rows and only
        /// write commit_size of WAL, unless you give a workload
        Clients(clients): u32 = "0", "COUNT", [Run];
        /// Commits a second over all clients; none lets each commit again at once
        CommitRate(commit_rate): Option<PerSecond> = "none", "COUNT", [Run];
        /// How much WAL one commit writes, without a workload
        CommitSize(commit_size): Size = "512B", "SIZE", [Run];
        /// What a commit waits for: local, remote_write, on or remote_apply
        SynchronousCommit(synchronous_commit): SynchronousCommit = "local", "LEVEL", [Run];
        /// The standbys that commits wait for, as in PostgreSQL: ANY 1 (a, b), FIRST 1 (a, b), or none. auto is the
        /// first standby. Giving it turns synchronous_commit on, unless that is given too
        SynchronousStandbyNames(synchronous_standby_names): SynchronousStandbyNames = "auto", "RULE", [Run];
        /// The PostgreSQL version whose WAL is made, 9.5 to 19
        PgVersion(pg_version): PgVersion = "18", "VERSION", [Run, Sender, Generate];
        /// Size of a WAL segment: a power of two from 1MiB to 1GiB
        WalSegmentSize(wal_segment_size): SegmentSize = "16MiB", "SIZE", [Run, Sender, Generate];
        /// The seed of every random choice, such as the records and the lost packets
        Seed(seed): u64 = "1", "NUMBER", [Run, Sender, Link, Generate];
    }
    "Keeping WAL" {
        /// The standby has a replication slot. Without one, only wal_keep_size and the archive keep WAL for it
        UseSlot(use_slot): bool = "on", "on|off", [Run];
        /// The most WAL that slots may hold. A checkpoint that finds a slot further behind invalidates it
        MaxSlotWalKeepSize(max_slot_wal_keep_size): WalSize = "unlimited", "SIZE", [Run];
        /// How much past WAL the primary keeps in any case
        WalKeepSize(wal_keep_size): WalSize = "0B", "SIZE", [Run];
        /// As in PostgreSQL: about half of this much WAL starts a checkpoint
        MaxWalSize(max_wal_size): WalSize = "1GiB", "SIZE", [Run];
        /// The longest time from one checkpoint to the next
        CheckpointTimeout(checkpoint_timeout): Duration = "300s", "TIME", [Run];
        /// The size of the primary's volume for WAL. The primary stops when it is full
        PgWalSize(pg_wal_size): WalSize = "unlimited", "SIZE", [Run];
        /// The size of the primary's data, to tell how long a standby that has lost its WAL takes to copy it anew
        DataSize(data_size): Option<Size> = "none", "SIZE", [Run];
        /// How fast archive_command copies WAL, or unlimited; none is no archive
        ArchiveRate(archive_rate): Option<RateLimit> = "none", "RATE", [Run];
        /// End a segment after this long, so that it is archived; 0 never does
        ArchiveTimeout(archive_timeout): Duration = "0ms", "TIME", [Run];
        /// A time in which the archive neither takes nor gives WAL, written as outage is
        ArchiveOutage(archive_outage): Outages = "none", "START+LENGTH", [Run];
        /// How fast the standby's restore_command fetches WAL, or unlimited; with none it has no such command
        RestoreRate(restore_rate): Option<RateLimit> = "none", "RATE", [Run];
    }
    "Events" {
        /// When the primary is lost for good, as in 90s or 02:20. worst finds the moment that loses the most, and
        /// worst/02:20 looks at that time too
        Failover(failover): Option<FailoverTime> = "none", "TIME|worst", [Run];
        /// The standby to promote; auto is the one that has the most WAL
        FailoverTo(failover_to): OrAuto<NodeName> = "auto", "NAME", [Run];
        /// When the primary is killed, and how long it takes until it is back, written as an outage is
        Crash(crash): Outages = "none", "START+LENGTH", [Run];
        /// A time in which the standby's replay is paused, written as an outage is
        ReplayPause(replay_pause): Outages = "none", "START+LENGTH", [Run];
        /// A time in which no fsync ends on the standby, written as an outage is
        DiskStall(disk_stall): Outages = "none", "START+LENGTH", [Run];
        /// The time of day at which the load starts, for events at times such as 02:20. auto is that of a trace's
        /// first row, or midnight for a load of whole days
        StartsAt(starts_at): OrAuto<Option<TimeOfDay>> = "auto", "HH:MM", [Run];
    }
    "Targets" {
        /// The most that replay may be behind the primary, as a time (5s) or a size (1GiB)
        MaxLag(max_lag): Option<LagTarget> = "none", "TIME|SIZE", [Run];
        /// The most that the 99th percentile of commit latency may be, in the worst part of the load's period
        MaxCommitLatency(max_commit_latency): Option<Duration> = "none", "TIME", [Run];
        /// The longest time in which a commit may wait while none returns
        MaxCommitStall(max_commit_stall): Option<Duration> = "10s", "TIME", [Run];
        /// The RPO: the most that a failover may lose, as a time (30s) or a size (1GiB)
        MaxDataLoss(max_data_loss): Option<LagTarget> = "none", "TIME|SIZE", [Run];
        /// The RTO: the longest time from the order to promote a standby until it takes writes
        MaxFailoverTime(max_failover_time): Option<Duration> = "none", "TIME", [Run];
    }
    "Real servers" {
        /// Run a real primary and standby from this bin directory in place of the simulated pair
        Postgres(postgres): Option<PathBuf> = "none", "BIN", [Run], RunsCode;
        /// Lines of postgresql.conf for all the real servers: name=value, with several joined by ;
        PostgresConf(postgres_conf): ServerSettings = "none", "SETTINGS", [Run], RunsCode;
        /// A file of SQL that psql runs on the primary before the workload starts
        InitSql(init_sql): Option<PathBuf> = "none", "FILE", [Run], RunsCode;
        /// Time that a real standby takes to read a page of a table or an index that is not in shared_buffers
        DataReadLatency(data_read_latency): Duration = "0ms", "TIME", [Run];
        /// physical for a standby, or logical for a publisher and a subscriber
        Replication(replication): Replication = "physical", "KIND", [Run];
    }
    "Measuring" {
        /// How long to measure, after the warm-up. auto is 10s for a steady load, and else the load's whole period.
        /// Outages and the recovery lengthen it, and so does loss on the model
        Duration(duration): OrAuto<Option<Duration>> = "auto", "TIME", [Run];
        /// End after this much WAL. A run then times that transfer, and has no duration
        Volume(volume): Option<Size> = "none", "SIZE", [Run, Sender, Generate];
        /// How long to stream before measuring starts; auto waits until throughput has settled. It ends before
        /// any outage
        Warmup(warmup): OrAuto<Duration> = "auto", "TIME", [Run];
        /// Let the model link skip through the steady part of a long run; throughput changes by about 1% at most
        SkipAhead(skip_ahead): bool = "on", "on|off", [Run];
        /// How often each combination of settings is run, and 5 times on the model unless this is given;
        /// auto goes on while a comparison is inconclusive
        Repeat(repeat): Repeat = "3", "COUNT", [Sweep];
        /// Cut each run into this many slices. Compared cells take turns slice by slice, and are compared in pairs
        Slices(slices): Option<u32> = "none", "COUNT", [Sweep];
        /// The setting whose first value the others are compared with; auto is max_wal_send if that has a list, and
        /// else the first setting that has one
        Compare(compare): OrAuto<SettingName> = "auto", "SETTING", [Sweep];
        /// What the table, the chart and the headline compare: throughput, commits, commit-p50, commit-p99, lag,
        /// replay, cpu or sender-cpu. auto follows the workload
        Metric(metric): OrAuto<Metric> = "auto", "METRIC", [Sweep];
        /// How many runs go on at once; auto starts as many as cannot disturb each other
        Jobs(jobs): OrAuto<u32> = "auto", "COUNT", [Sweep];
        /// Run only part I of N, as in 2/8, to share a sweep among machines
        Shard(shard): Option<Shard> = "none", "I/N", [Sweep];
        /// Append each result to this file as its run ends
        Output(output): Option<PathBuf> = "none", "FILE", [Sweep], Writes;
        /// Run only what the output file lacks
        Resume(resume): bool = "off", "on|off", [Sweep];
    }
}
