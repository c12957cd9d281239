//! How each cause of lag is planted, with sizes and times that are drawn at random.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::pair::Pair;
use super::symptom::Symptom::{self, KeepsUp, NoStream, Unapplied, Unflushed, Unreplayed, Unsent};
use crate::support::Cluster;

pub struct Plant {
    pub name: &'static str,
    /// The right answer.
    pub cause: &'static str,
    pub symptom: Symptom,
    /// The first version in which it can be planted.
    pub since: u32,
    pub grow: fn(&mut Draw) -> Pair,
}

const fn plant(
    name: &'static str,
    cause: &'static str,
    symptom: Symptom,
    since: u32,
    grow: fn(&mut Draw) -> Pair,
) -> Plant {
    Plant {
        name,
        cause,
        symptom,
        since,
        grow,
    }
}

pub const PLANTS: &[Plant] = &[
    plant(
        "slow reads of WAL",
        "sender-read",
        Unsent,
        13,
        slow_wal_reads,
    ),
    plant("small send buffer", "send-buffer", Unflushed, 10, |draw| {
        small_buffer(draw, "tcp-wmem")
    }),
    plant("busy standby", "none", KeepsUp, 10, busy_standby),
    plant("truncations", "replay-cpu", Unreplayed, 10, truncations),
    plant(
        "small receive buffer",
        "receive-window",
        Unflushed,
        10,
        |draw| small_buffer(draw, "tcp-rmem"),
    ),
    plant("lossy link", "loss", Unflushed, 10, lossy_link),
    plant("narrow link", "bandwidth", Unflushed, 10, narrow_link),
    plant("idle standby", "none", KeepsUp, 10, idle_standby),
    plant("slow fsync", "receiver-flush", Unflushed, 10, slow_fsync),
    plant("pause", "replay-paused", Unreplayed, 10, pause),
    plant(
        "costly row filter",
        "decoding",
        Unsent,
        15,
        costly_row_filter,
    ),
    plant("apply delay", "replay-delay", Unreplayed, 10, apply_delay),
    plant("busy subscriber", "none", KeepsUp, 10, busy_subscriber),
    plant(
        "query in the way",
        "replay-conflict",
        Unreplayed,
        10,
        query_in_the_way,
    ),
    plant(
        "slow reads of pages",
        "replay-io",
        Unreplayed,
        12,
        slow_page_reads,
    ),
    plant(
        "locked table",
        "subscriber-lock",
        Unapplied,
        10,
        locked_table,
    ),
    plant(
        "slow trigger",
        "subscriber-apply",
        Unapplied,
        10,
        slow_trigger,
    ),
    plant(
        "no connection",
        "not-streaming",
        NoStream,
        10,
        no_connection,
    ),
];

/// The random choices of one plant.
pub struct Draw<'a> {
    pub template: &'a Cluster,
    pub random: Xoshiro256PlusPlus,
    /// What was chosen, for the report.
    pub choices: Vec<String>,
}

impl Draw<'_> {
    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> u32 {
        let number = self.random.random_range(range);
        self.choices.push(format!("{name} {number}"));
        number
    }

    fn whether(&mut self, name: &str) -> bool {
        let holds = self.random.random();
        self.choices.extend(Some(name.to_owned()).filter(|_| holds));
        holds
    }

    fn link(&mut self, rtt_ms: u32, flags: &str) -> Pair {
        let seed: u32 = self.random.random();
        Pair::across(
            self.template,
            &format!("--rtt {rtt_ms}ms --seed {seed} {flags}"),
        )
    }

    /// A link that is no limit.
    fn good_link(&mut self) -> Pair {
        let rtt = self.number("rtt ms", 1..=150);
        self.link(rtt, "")
    }

    /// A standby on a good link, under a load that it can carry.
    fn streaming(&mut self, standby_settings: &str) -> Pair {
        let mut pair = self.good_link();
        pair.standby.configure(standby_settings);
        pair.stream();
        pair.write_wal(self.number("KiB/s", 100..=2000));
        pair
    }

    /// Well over so many a second, which is the most that this machine was measured to do.
    fn more_than(&mut self, most: f64) -> u32 {
        self.choices.push(format!("at most {most:.0}/s"));
        (most * f64::from(self.number("load %", 200..=400)) / 100.0).ceil() as u32
    }

    /// Streams more WAL than a limit of so many KiB a second lets through.
    fn overload(&mut self, mut pair: Pair, limit: u32) -> Pair {
        pair.stream();
        pair.write_wal(limit * self.number("load %", 160..=300) / 100);
        pair
    }
}

fn busy_standby(draw: &mut Draw) -> Pair {
    let rtt = draw.number("rtt ms", 10..=300);
    let jitter = draw.number("jitter ms", 0..=rtt / 20);
    let mut pair = draw.link(rtt, &format!("--jitter {jitter}ms --bandwidth 100Mbit"));
    let fsync = draw.number("fsync ms", 0..=30);
    pair.standby.configure("fsync = on");
    pair.standby
        .slow_disk(&format!("WALSIM_FSYNC_NS={fsync}000000"));
    if draw.whether("synchronous") {
        pair.primary.configure("synchronous_standby_names = 'far'");
    }
    pair.stream();
    pair.write_wal(draw.number("KiB/s", 50..=1500));
    pair
}

fn idle_standby(draw: &mut Draw) -> Pair {
    let rtt = draw.number("rtt ms", 1..=300);
    let pair = draw.link(rtt, "");
    pair.stream();
    pair
}

fn busy_subscriber(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    pair.subscribe("");
    match draw.whether("nothing published") {
        true => pair.write_wal(draw.number("KiB/s", 50..=1000)),
        false => pair.write_rows(draw.number("rows/s", 20..=500)),
    }
    pair
}

fn slow_wal_reads(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    // The shim slows the reads under any directory that is named `base`.
    let (wal, moved) = (pair.primary.cluster.wal(), pair.primary.file("base"));
    std::fs::rename(&wal, &moved).unwrap();
    std::os::unix::fs::symlink(moved, wal).unwrap();
    let read = draw.number("read ms", 25..=40);
    pair.primary.configure("wal_buffers = 64kB");
    pair.primary
        .slow_disk(&format!("WALSIM_READ_NS={read}000000"));
    draw.overload(pair, 128 * 1000 / read)
}

fn small_buffer(draw: &mut Draw, flag: &str) -> Pair {
    let (rtt, kib) = (
        draw.number("rtt ms", 60..=250),
        draw.number("buffer KiB", 96..=320),
    );
    let pair = draw.link(rtt, &format!("--{flag} {kib}KiB"));
    draw.overload(pair, kib * 1000 / rtt)
}

fn lossy_link(draw: &mut Draw) -> Pair {
    let (rtt, loss) = (
        draw.number("rtt ms", 50..=200),
        draw.number("loss in 1000", 4..=25),
    );
    let pair = draw.link(rtt, &format!("--loss {}%", f64::from(loss) / 10.0));
    // Mathis's formula gives the rate in the long run, and a connection starts faster.
    let kib = 1.22 * 1448.0 / f64::from(rtt) / (f64::from(loss) / 1000.0).sqrt();
    draw.overload(pair, 4 * kib as u32)
}

fn narrow_link(draw: &mut Draw) -> Pair {
    let (rtt, mbit) = (draw.number("rtt ms", 10..=150), draw.number("Mbit", 4..=24));
    let congestion = if draw.whether("bbr") { "bbr" } else { "cubic" };
    let pair = draw.link(
        rtt,
        &format!("--bandwidth {mbit}Mbit --congestion {congestion}"),
    );
    draw.overload(pair, mbit * 122)
}

fn slow_fsync(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    let fsync = draw.number("fsync ms", 1500..=3500);
    pair.standby.configure("fsync = on");
    pair.standby
        .slow_disk(&format!("WALSIM_FSYNC_NS={fsync}000000"));
    pair.stream();
    pair.write_wal(draw.number("KiB/s", 100..=2000));
    pair
}

fn pause(draw: &mut Draw) -> Pair {
    let pair = draw.streaming("");
    pair.standby.cluster.sql("select pg_wal_replay_pause()");
    pair
}

fn apply_delay(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    let file = if pair.major() < 12 {
        "recovery.conf"
    } else {
        "postgresql.conf"
    };
    let delay = draw.number("delay s", 2..=20);
    let line = format!("recovery_min_apply_delay = '{delay}s'");
    pair.standby.cluster.append(file, &line);
    pair.stream();
    pair.write_wal(draw.number("KiB/s", 100..=2000));
    pair
}

fn query_in_the_way(draw: &mut Draw) -> Pair {
    let delay = if draw.whether("no limit") {
        "-1"
    } else {
        "60s"
    };
    let mut pair = draw.streaming(&format!("max_standby_streaming_delay = {delay}"));
    pair.hold("begin isolation level repeatable read; select count(*) from accounts");
    let primary = &pair.primary.cluster;
    if draw.whether("lock") {
        primary.sql("alter table accounts add note text");
    } else {
        primary.sql("delete from accounts where id < 100");
        primary.sql("vacuum accounts");
    }
    pair
}

fn slow_page_reads(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    let read = draw.number("read ms", 4..=10);
    pair.standby.configure("shared_buffers = 1MB");
    if pair.major() >= 15 {
        pair.standby.configure("recovery_prefetch = off");
    }
    pair.standby
        .slow_disk(&format!("WALSIM_READ_NS={read}000000"));
    pair.stream();
    let update = "\\set id random(1, 7000)
        update accounts set balance = balance + 1 where id = any(array(select :id + 20 * \
                  generate_series(0, 49)));";
    pair.load(draw.number("load %", 250..=400) / 5 / read, update);
    pair
}

/// Replay searches all of `shared_buffers` for the pages of each file that it drops.
fn truncations(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    // The buffers are never touched, but Linux refuses a mapping that is larger than memory.
    let mib = draw
        .number("shared_buffers MiB", 6144..=8192)
        .min(memory_mib() * 3 / 4);
    pair.standby.configure(&format!("shared_buffers = {mib}MB"));
    pair.stream();
    let truncate = "truncate emptied;";
    let most = pair.most_per_second(&pair.standby, "startup", truncate);
    pair.load(draw.more_than(most), truncate);
    pair
}

fn memory_mib() -> u32 {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: u64 = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    (total_kib >> 10) as u32
}

fn costly_row_filter(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    let kib = draw.number("KiB hashed", 2000..=4000);
    pair.subscribe(&format!(
        "where (md5(repeat('x', {kib} * 1024 + id % 2)) <> '')"
    ));
    let most = pair.most_per_second(
        &pair.primary,
        "walsender",
        "insert into events default values;",
    );
    pair.write_rows(draw.more_than(most));
    pair
}

fn locked_table(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    pair.subscribe("");
    pair.hold("begin; lock events");
    pair.write_rows(draw.number("rows/s", 20..=1500));
    pair
}

fn slow_trigger(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    pair.subscribe("");
    let sleep = draw.number("trigger ms", 3..=20);
    pair.standby.cluster.sql(&format!(
        "create function dawdle() returns trigger language plpgsql
             as 'begin perform pg_sleep({sleep} / 1000.0); return new; end';
         create trigger dawdle before insert on events for each row execute procedure dawdle();
         alter table events enable replica trigger dawdle"
    ));
    pair.write_rows(draw.number("load %", 160..=400) * 10 / sleep);
    pair
}

fn no_connection(draw: &mut Draw) -> Pair {
    let mut pair = draw.good_link();
    let wrong_port = format!("{} port=1", pair.primary_conninfo);
    pair.standby.cluster.follow(&wrong_port);
    pair.primary.start();
    pair.standby.start();
    pair.write_wal(draw.number("KiB/s", 100..=2000));
    pair
}
