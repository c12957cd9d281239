//! The change that relieves a limit, as lines for a real host and as walsim's settings.
//!
//! A line is given only where a setting does the same in the lab, so that a second run can vouch for it.
//! Whatever the lab cannot try is named in the text, as untried.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::{Evidence, Observed};
use super::load::{LoadBalance, scaled};
use super::outcome::Figure;
use super::{quorum, real_servers, resources, row_locks, seeding, waits};
use crate::answers::tcp;
use crate::network::shaper::Impairments;
use crate::network::tcp_settings::{Congestion, SocketBuffer};
use crate::replication::primary::WalRate;
use crate::replication::sender::ChunkSize;
use crate::results::{Advice, Limit};
use crate::spec::{Scope, Setting, Texts};
use crate::values::metric::Metric;
use crate::values::units::{Rate, RateLimit, Size, Spelling};
use crate::values::words;

/// A rate is advised with this much to spare over the load.
const HEADROOM: f64 = 1.5;

#[derive(Default)]
pub struct Remedy {
    text: String,
    lines: Vec<String>,
    pub changes: Vec<(Setting, String)>,
}

impl Remedy {
    pub fn say(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn set(mut self, setting: Setting, value: &impl Spelling) -> Self {
        self.changes.push((setting, value.spell()));
        self
    }

    /// Adds a sentence.
    pub fn adding(mut self, sentence: &str) -> Self {
        self.text = format!("{} {sentence}", self.text);
        self
    }

    /// Adds another remedy, unless it changes something that this one already does.
    pub(super) fn and(mut self, other: Option<Self>) -> Self {
        let is_new = |other: &Self| {
            let is_changed =
                |(setting, _): &(Setting, String)| self.changes.iter().any(|(it, _)| it == setting);
            !other.changes.is_empty() && !other.changes.iter().any(is_changed)
        };
        if let Some(other) = other.filter(is_new) {
            self.text = format!("{} {}", self.text, other.text);
            self.lines.extend(other.lines);
            self.changes.extend(other.changes);
        }
        self
    }

    /// The advice for a real system, on which no second run can be made.
    pub fn untried(&self, metric: Metric) -> Advice {
        let settings = self
            .changes
            .iter()
            .map(|(setting, value)| (setting.name().to_owned(), value.clone()));
        Advice {
            text: self.text.clone(),
            standby: None,
            lines: self.lines.clone(),
            settings: settings.collect::<Texts>().into(),
            metric,
            verified: None,
        }
    }

    /// `run` is seen from the standby that the remedy is for.
    pub(super) fn for_result(&self, metric: Metric, run: &Observed) -> Advice {
        let is_its_own =
            |(setting, _): &(Setting, String)| setting.declaration().applies_to(Scope::Standby);
        let is_for_one = run.is_one_of_a_kind()
            && (self.changes.is_empty() || self.changes.iter().any(is_its_own));
        let standby = is_for_one.then(|| run.name());
        let settings = self
            .changes
            .iter()
            .map(|(setting, value)| (run.spec.key_for(run.node, *setting), value.clone()));
        Advice {
            text: match &standby {
                Some(name) => format!("For {name}: {}", self.text),
                None => self.text.clone(),
            },
            standby,
            lines: self.lines.clone(),
            settings: settings.collect::<Texts>().into(),
            metric,
            verified: None,
        }
    }
}

/// What advice is worked out from.
struct Case<'a> {
    /// The run that the user asked for, whose settings the advice changes.
    main: &'a Observed,
    /// The run that shows the stream at its fastest.
    saturated: &'a Observed,
    load: Option<&'a LoadBalance>,
    short: Figure,
}

pub fn advise(
    cause: &Cause,
    short: Figure,
    evidence: &Evidence,
    load: Option<&LoadBalance>,
) -> Option<Remedy> {
    let main = &evidence.main;
    let case = Case {
        main,
        saturated: evidence.saturated().unwrap_or(main),
        load,
        short,
    };
    let remedy = |cause: &Cause| match cause.mechanism {
        // Each burst would begin with slow start, and be over before it had used the higher rate.
        Mechanism::Rate if case.suffers_from_bursts() => Some(
            case.raise_rate(cause.limit)?
                .and(case.keep_the_window_open()),
        ),
        Mechanism::Rate => case.raise_rate(cause.limit),
        Mechanism::Delay => case.shorten_delay(cause.limit),
        Mechanism::SlowStart => case.keep_the_window_open(),
        Mechanism::Outage if matches!(short, Figure::Commits | Figure::CommitP99) => {
            quorum::survive_the_outage(evidence.longest())
        }
        Mechanism::Outage => None,
    };
    // Relieving only the first of two close limits would gain little.
    Some(remedy(cause)?.and(cause.second.as_deref().and_then(remedy)))
}

pub(super) fn nearer_standby(link: &Impairments) -> Remedy {
    let text = format!(
        "No setting shortens a round trip. It takes a nearer standby, such as one {} away.",
        words::time(link.rtt / 4)
    );
    let nearer = Remedy::say(text).set(Setting::Rtt, &(link.rtt / 4));
    if link.jitter.is_zero() {
        nearer
    } else {
        nearer.set(Setting::Jitter, &(link.jitter / 4))
    }
}

/// Rounds up to two digits, as in a rate that one can order.
fn rounded(rate: Rate, unit: f64) -> Rate {
    let amount = rate.bytes_per_second() / unit;
    let step = 10f64
        .powf(amount.log10().floor() - 1.0)
        .max(if amount < 1.0 { 0.125 } else { 1.0 });
    Rate::from_bytes_per_second((amount / step - 1e-9).ceil() * step * unit)
}

/// Rounds up to a bandwidth that one can order.
pub fn orderable_bandwidth(rate: Rate) -> Rate {
    rounded(rate, MBIT)
}

const MBIT: f64 = 1e6 / 8.0;
const MIB: f64 = (1 << 20) as f64;

impl Case<'_> {
    /// At least `factor` times the present rate, and enough for the load's busiest step.
    fn needed(&self, present: Rate, factor: f64, standbys: u32) -> Rate {
        let busiest = self
            .load
            .map_or(Rate::ZERO, |load| match &load.load.wal_rate {
                WalRate::Steps(steps) if self.short == Figure::Lag => steps
                    .iter()
                    .map(|step| step.rate)
                    .fold(load.demand, Rate::max),
                _ => load.demand,
            });
        scaled(present, factor).max(scaled(busiest, HEADROOM * f64::from(standbys)))
    }

    /// The lag peaks in bursts, between which the connection is idle.
    fn suffers_from_bursts(&self) -> bool {
        let is_bursty = |load: &LoadBalance| {
            matches!(load.load.wal_rate, WalRate::Burst { .. }) && load.load.commits.clients == 0
        };
        self.short == Figure::Lag && self.load.is_some_and(is_bursty)
    }

    fn raise_rate(&self, limit: Limit) -> Option<Remedy> {
        let (link, sender) = (self.main.link(), self.main.spec.wal().map(|wal| wal.sender));
        Some(match limit {
            Limit::SendBuffer | Limit::ReceiveWindow => {
                self.larger_buffers(link.payload_rate(), Duration::ZERO)?
            }
            Limit::ReceiverFlush => self.faster_disk()?,
            Limit::Loss if self.main.sender_tcp().congestion != Congestion::Bbr => {
                Remedy::use_bbr(&self.main.sending_host())
            }
            Limit::Loss => match self.larger_buffers(link.payload_rate(), link.rtt) {
                Some(buffers) => Remedy {
                    text: format!(
                        "BBR needs room for what arrives while a loss is repaired. {}",
                        buffers.text
                    ),
                    ..buffers
                },
                None => Remedy::say("BBR is already in use, so only a cleaner path helps."),
            },
            Limit::Bandwidth if sender.is_some() => {
                let wider = rounded(
                    self.needed(link.bandwidth.rate()?, 2.0, self.main.sharers()),
                    MBIT,
                );
                let less = match self.short {
                    Figure::Seeding => seeding::LESS_TO_COPY.to_owned(),
                    _ => real_servers::less_to_send(self.main),
                };
                let text = format!("Get more bandwidth, such as {}.{less}", wider.spell());
                let can_fill = self.main.spec.window(self.main.node)
                    >= wider.size_in(link.rtt * 2 / self.main.sharers());
                // TCP cannot fill a wider link while each fsync holds its acknowledgements back for round trips.
                let fsync_stalls = self.saturated.mean_fsync() > link.rtt * 2;
                Remedy::say(text)
                    .set(Setting::Bandwidth, &wider)
                    .and(fsync_stalls.then(|| {
                        self.quicker_fsync(" A slow one would leave the wider link idle.")
                    }))
                    .and(
                        self.larger_buffers(Some(wider), Duration::ZERO)
                            .filter(|_| !can_fill),
                    )
            }
            Limit::SenderRead if sender?.rule.size < ChunkSize::LARGEST => {
                let larger = ChunkSize::new(Size(sender?.rule.size.size().bytes() * 16))
                    .unwrap_or(ChunkSize::LARGEST);
                Remedy::say("Read more at once, which needs a server with a larger MAX_SEND_SIZE.")
                    .line(format!("max_wal_send = {}kB", larger.size().bytes() >> 10))
                    .set(Setting::MaxWalSend, &larger)
            }
            Limit::SenderRead => self.quicker_reads()?,
            Limit::Apply => self.faster_replay()?,
            Limit::Decoding => real_servers::faster_decoding(self.main)?,
            Limit::Emulator => Remedy::say(
                "Free a core or lower the bandwidth; `walsim calibrate` shows what this machine can emulate.",
            ),
            _ => return None,
        })
    }

    fn shorten_delay(&self, limit: Limit) -> Option<Remedy> {
        let load = self.load?;
        Some(match limit {
            Limit::RowLocks => row_locks::remedy(self.main, load, self.short, false),
            Limit::RoundTrip
                if self.short == Figure::Commits
                    && row_locks::more_clients_would_wait(self.main, load) =>
            {
                row_locks::remedy(self.main, load, self.short, true)
            }
            Limit::RoundTrip if self.short == Figure::Commits => {
                let clients = match load.load.commits.per_second {
                    Some(_) => waits::clients_needed(self.main, load)?,
                    None => load.load.commits.clients * 2,
                };
                let text = format!(
                    "Each client waits for a round trip in every commit, so commit from more at once, such as {clients}."
                );
                Remedy::say(text).set(Setting::Clients, &clients)
            }
            Limit::RoundTrip => nearer_standby(self.main.link()),
            Limit::SenderRead => self.quicker_reads()?,
            Limit::PrimaryFlush => {
                let quicker = load.load.fsync / 4;
                Remedy::say(format!(
                    "Give the primary's pg_wal a quicker fsync, such as {}.",
                    words::time(quicker)
                ))
                .set(Setting::PrimaryFsync, &quicker)
            }
            Limit::ReceiverFlush => {
                let fsync = self.main.standby()?.fsync.simulated_time();
                if self.main.mean_fsync() > fsync * 2 {
                    self.faster_writes().or_else(|| self.without_zero_fill())
                } else {
                    None
                }
                .unwrap_or_else(|| self.quicker_fsync(""))
            }
            Limit::Apply => self.faster_replay()?,
            _ => return None,
        })
    }

    fn quicker_reads(&self) -> Option<Remedy> {
        let quicker = self.main.spec.wal()?.sender.read_latency / 4;
        Some(
            Remedy::say(format!(
                "Keep {}'s WAL on faster storage.",
                self.main.sending_host()
            ))
            .set(Setting::ReadLatency, &quicker),
        )
    }

    fn keep_the_window_open(&self) -> Option<Remedy> {
        let host = self.main.sending_host();
        self.main.sender_tcp().slow_start_after_idle.then(|| {
            Remedy::say(format!(
                "Let {host} keep its congestion window through a pause."
            ))
            .line(format!(
                "sysctl -w net.ipv4.tcp_slow_start_after_idle=0  # on {host}"
            ))
            .set(Setting::TcpSlowStartAfterIdle, &false)
        })
    }

    /// Buffers that carry `rate`, with room for what arrives during a `pause` in reading. Both are raised,
    /// since the other would be the next limit.
    fn larger_buffers(&self, rate: Option<Rate>, pause: Duration) -> Option<Remedy> {
        let (sender, receiver, rtt) = (
            self.main.sender_tcp(),
            self.main.receiver_tcp(),
            self.main.link().rtt,
        );
        let size = if rate.is_some() {
            " to at least twice what the link holds"
        } else {
            ""
        };
        let rate = rate.unwrap_or(scaled(self.saturated.throughput(), 4.0));
        let buffer = |time| tcp::buffer_for(rate, time);
        let (wmem, rmem) = (buffer(rtt + pause), buffer(rtt + pause * 2));
        let mut remedy = Remedy::say(format!(
            "Raise the TCP buffers{size}, then reconnect the standby. Keep any larger value that a host has."
        ));
        if wmem > sender.tcp_wmem.0 {
            remedy = remedy.raise_tcp_wmem(wmem, &self.main.sending_host());
        }
        if rmem > receiver.tcp_rmem.0 {
            remedy = remedy.raise_tcp_rmem(rmem, &self.main.receiving_host());
        }
        for (setting, fixed, needed) in [
            (Setting::Sndbuf, sender.sndbuf, wmem),
            (Setting::Rcvbuf, receiver.rcvbuf, rmem),
        ] {
            // Linux doubles a request.
            if matches!(fixed, SocketBuffer::Fixed(size) | SocketBuffer::AtLeast(size) if size + size < needed)
            {
                remedy.text += &format!(
                    " Leave {} to autotuning, which a fixed size turns off.",
                    setting.name()
                );
                remedy = remedy.set(setting, &SocketBuffer::Auto);
            }
        }
        (!remedy.changes.is_empty()).then_some(remedy)
    }

    fn faster_disk(&self) -> Option<Remedy> {
        let (standby, run) = (self.main.standby()?, self.saturated);
        let (fsync, throughput) = (
            standby.fsync.simulated_time(),
            run.throughput().bytes_per_second(),
        );
        let uses =
            |rate: Option<Rate>| rate.map_or(0.0, |rate| throughput / rate.bytes_per_second());
        let writes_take_longest = standby.disk_rate.rate().is_some()
            && run.mean_fsync() > fsync * 2 + standby.segment_fill;
        if uses(standby.disk_rate.rate()) > 0.5 || writes_take_longest {
            return self.faster_writes();
        }
        if standby.segment_fill > fsync * 2 {
            return self.without_zero_fill();
        }
        // More room helps only if the sender ran out of it, and only up to what the disk takes.
        let lacks_room = run
            .tcp()
            .is_some_and(|tcp| tcp.rwnd_limited + tcp.sndbuf_limited > 0.5);
        let buffers = self
            .larger_buffers(run.link().payload_rate(), fsync)
            .filter(|_| lacks_room && uses(resources::disk_ceiling(run)) < 0.6);
        Some(match buffers {
            Some(buffers) => Remedy {
                text: format!(
                    "Give the buffers room for what is sent during an fsync. {}",
                    buffers.text
                ),
                ..buffers
            },
            None => self.quicker_fsync(" Larger segments (initdb --wal-segsize) also save fsyncs."),
        })
    }

    fn faster_writes(&self) -> Option<Remedy> {
        let faster = rounded(
            self.needed(self.main.standby()?.disk_rate.rate()?, 4.0, 1),
            MIB,
        );
        let text = format!(
            "Give the standby's pg_wal a faster disk, such as {}. No buffer makes up for its rate.",
            faster.spell()
        );
        Some(Remedy::say(text).set(Setting::DiskRate, &faster))
    }

    fn without_zero_fill(&self) -> Option<Remedy> {
        (!self.main.standby()?.segment_fill.is_zero()).then(|| {
            Remedy::say("Let the standby make new segments without filling them.")
                .line("wal_init_zero = off")
                .set(Setting::SegmentFill, &Duration::ZERO)
        })
    }

    fn quicker_fsync(&self, untried: &str) -> Remedy {
        let fsync = self
            .main
            .standby()
            .map_or(Duration::ZERO, |standby| standby.fsync.simulated_time());
        if fsync.is_zero() {
            return Remedy::say(format!(
                "Give the standby's pg_wal a quicker fsync.{untried}"
            ));
        }
        let text = format!(
            "Give the standby's pg_wal a quicker fsync, such as {}.{untried}",
            words::time(fsync / 4)
        );
        Remedy::say(text).set(Setting::Fsync, &(fsync / 4))
    }

    fn faster_replay(&self) -> Option<Remedy> {
        const HOW: &str = "Faster storage or recovery_prefetch may give that, but no run here can show by how much.";
        Some(match self.main.standby()?.apply_rate.rate() {
            None if self.main.spec.pgbench_load().is_some() => {
                real_servers::faster_replay(self.main)?
            }
            None => Remedy::say(format!("Replay must be faster. {HOW}")),
            Some(Rate::ZERO) => Remedy::say("Resume replay.")
                .line("SELECT pg_wal_replay_resume();")
                .set(Setting::ApplyRate, &RateLimit::Unlimited),
            Some(rate) => {
                let faster = rounded(self.needed(rate, 2.0, 1), MIB);
                Remedy::say(format!(
                    "Replay must be faster, such as {}. {HOW}",
                    faster.spell()
                ))
                .set(Setting::ApplyRate, &faster)
            }
        })
    }
}
