//! Which resource holds back a stream that always has data waiting.
//!
//! Each resource would allow some rate if it were the only limit. Its *use* is the throughput over that rate,
//! and the resource that is used most fully is the limit. A window allows its size once in each *idle* round
//! trip, so a window that is full only because the link's queue or a slow fsync delays the acknowledgements
//! does not count as fully used. That is also why the kernel's `sndbuf_limited` and `rwnd_limited` mislead.
//!
//! Some causes have no rate of their own: they stall the stream now and then, and leave every resource
//! underused. They are charged with what the fullest resource leaves unexplained.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::evidence::Observed;
use super::real_servers;
use crate::answers::tcp::{Flow, LEAST_USE, Window};
use crate::replication::receiver::Fsync;
use crate::results::Limit;
use crate::spec::Workload;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words::{self, percent};

/// A link or a core that is this busy is full, since neither is ever kept busy all of the time.
const FULL: f64 = 0.9;
/// Stalls are the limit once the fullest resource is used less than this.
const UNDERUSED: f64 = 0.75;
/// A resource with this share of the limit's use is named as the second limit.
const CLOSE: f64 = 0.87;
/// Uses that differ by less are equal, and then the order of the list decides.
const TIE: f64 = 0.02;

struct Use {
    share: f64,
    cause: Cause,
}

fn used(limit: Limit, share: f64, evidence: String) -> Option<Use> {
    share.is_finite().then(|| Use {
        share: share.min(1.0),
        cause: Cause::new(limit, Mechanism::Rate, evidence),
    })
}

fn size(bytes: f64) -> Size {
    Size(bytes as u64)
}

pub fn fullest(run: &Observed) -> Cause {
    let resources: &[fn(&Observed) -> Option<Use>] = match run.spec.workload {
        Workload::RoundTrips { .. } => &[bandwidth, emulator, round_trip, cores],
        Workload::Wal(..) if run.spec.is_logical() => &[
            bandwidth,
            emulator,
            apply_worker,
            decoding,
            send_buffer,
            receive_window,
            congestion_window,
        ],
        Workload::Wal(..) | Workload::Rows(..) => &[
            bandwidth,
            emulator,
            disk,
            sender_read,
            cpu,
            send_buffer,
            receive_window,
            congestion_window,
        ],
    };
    let mut uses: Vec<_> = resources
        .iter()
        .filter_map(|resource| resource(run))
        .collect();
    let most = |uses: &[Use]| uses.iter().map(|it| it.share).fold(0.0, f64::max);
    let fullest = most(&uses);
    if let Some(cause) = stalls(run) {
        uses.insert(
            0,
            Use {
                share: (UNDERUSED * UNDERUSED / fullest).min(1.0),
                cause,
            },
        );
    }
    // Replay follows the stream and does not slow it, so it is measured against what the stream gave.
    uses.extend(replay(run).map(|it| Use {
        share: it.share * most(&uses).max(LEAST_USE),
        ..it
    }));
    let top = most(&uses);
    let Some(first) = uses
        .iter()
        .find(|it| it.share >= LEAST_USE && it.share > top - TIE)
    else {
        return Cause::unknown();
    };
    let others = uses
        .iter()
        .filter(|it| it.cause.limit != first.cause.limit && it.share >= CLOSE * first.share);
    match others.max_by(|a, b| a.share.total_cmp(&b.share)) {
        Some(Use { cause: second, .. }) => Cause {
            second: Some(Box::new(second.clone())),
            evidence: format!(
                "{} The next limit, {}, is close. {}",
                first.cause.evidence, second.limit, second.evidence
            ),
            ..first.cause.clone()
        },
        None => first.cause.clone(),
    }
}

fn bandwidth(run: &Observed) -> Option<Use> {
    let (link, window) = (run.link(), run.window()?);
    let (bandwidth, room) = (link.bandwidth.rate()?, link.payload_rate()?);
    // The link's own count covers every standby, but also what had to be sent again.
    let share = match (&window.link, &window.tcp) {
        (Some(counters), _) if run.sharers() > 1 => {
            Rate::of(Size(counters.forward.delivered_bytes), window.length).bytes_per_second()
                / bandwidth.bytes_per_second()
        }
        (_, Some(tcp)) => tcp.acked_bytes_per_second / room.bytes_per_second(),
        _ => window.bytes_per_second / room.bytes_per_second(),
    };
    let evidence = format!(
        "The link was {} full: {} has room for {room} after headers.",
        percent(share.min(1.0)),
        bandwidth.spell()
    );
    used(
        Limit::Bandwidth,
        if share >= FULL { share / 0.97 } else { share },
        evidence,
    )
}

fn emulator(run: &Observed) -> Option<Use> {
    let window = run.window()?;
    let (counters, busy) = (window.link?, window.cpu.as_ref()?.emulator?);
    // A late packet matters only as far as it lengthens the round trip.
    let (added, drops) = (counters.added_delay(), counters.unintended_drops());
    let has_failed = drops > 0 || (counters.fell_behind() && added > run.link().rtt / 5);
    let evidence = format!(
        "The emulator used {} of a core, added {} to the round trip and dropped {drops} packets unasked.",
        percent(busy),
        words::time(added)
    );
    used(
        Limit::Emulator,
        if has_failed { 1.0 } else { busy / FULL },
        evidence,
    )
}

/// The rate of a standby that flushes whole segments, which is as little flushing as it can do.
pub fn disk_ceiling(run: &Observed) -> Option<Rate> {
    let (standby, segment) = (
        run.standby().filter(|_| !run.spec.is_logical())?,
        run.spec.wal()?.segment_size.size(),
    );
    let fsync = match standby.fsync {
        Fsync::Simulated(time) => time,
        Fsync::Real => run.mean_fsync(),
    };
    let making = if standby.recycles_segments {
        Duration::ZERO
    } else {
        standby.segment_fill + fsync
    };
    let time = standby.disk_rate.time_for(segment) + fsync + making;
    (!time.is_zero()).then(|| Rate::of(segment, time))
}

fn disk(run: &Observed) -> Option<Use> {
    let ceiling = disk_ceiling(run)?;
    let evidence = format!(
        "The standby spent {} of its time writing and syncing, and its disk can take {ceiling} at most.",
        percent(run.activity().receiver_syncing)
    );
    used(
        Limit::ReceiverFlush,
        run.throughput().bytes_per_second() / ceiling.bytes_per_second(),
        evidence,
    )
}

fn sender_read(run: &Observed) -> Option<Use> {
    let (sender, share) = (run.spec.wal()?.sender, run.activity().sender_reading);
    // A sender that makes synthetic WAL is "reading" too, but on its CPU.
    let is_idle_meanwhile = run
        .window()?
        .cpu
        .as_ref()
        .is_some_and(|cpu| cpu.sender + cpu.waiting_for_core.unwrap_or(0.0) < share / 2.0);
    let evidence = format!(
        "The sender spent {} of its time reading chunks of {}, and offers the socket nothing meanwhile.",
        percent(share),
        sender.rule.size.spell()
    );
    used(Limit::SenderRead, share, evidence)
        .filter(|_| !sender.read_latency.is_zero() || is_idle_meanwhile)
}

fn cpu(run: &Observed) -> Option<Use> {
    let cpu = run.window()?.cpu.as_ref()?;
    let (total, waiting) = (
        cpu.sender + cpu.receiver + cpu.emulator.unwrap_or(0.0),
        cpu.waiting_for_core.unwrap_or(0.0),
    );
    // With no delay, two ends that take turns are bound by one core between them.
    let taking_turns = if run.link().rtt.is_zero() {
        (total + waiting) / 0.8
    } else {
        0.0
    };
    let busiest =
        (cpu.sender.max(cpu.receiver) + waiting).max(total / run.measurement.cores as f64);
    used(
        Limit::Cpu,
        (busiest / FULL).max(taking_turns),
        cpu_evidence(run)?,
    )
}

fn cpu_evidence(run: &Observed) -> Option<String> {
    let cpu = run.window()?.cpu.as_ref()?;
    let waiting = cpu.waiting_for_core.filter(|&share| share >= 0.05);
    let waiting = waiting.map(|share| {
        format!(
            ", and one of them waited for a core {} of the time",
            percent(share)
        )
    });
    Some(format!(
        "The sender used {} of a core and the receiver {}{}.",
        percent(cpu.sender),
        percent(cpu.receiver),
        waiting.unwrap_or_default()
    ))
}

fn flow(run: &Observed) -> Option<Flow> {
    let (tcp, receiver) = (run.tcp()?, run.receiver_tcp());
    let most = receiver.rcvbuf.ceiling(receiver.tcp_rmem).bytes() as f64;
    Some(Flow {
        throughput: Rate::from_bytes_per_second(tcp.acked_bytes_per_second),
        idle_rtt: run.link().rtt,
        in_flight: size(tcp.mean_in_flight_bytes),
        unsent: size(tcp.mean_unsent_bytes),
        send_buffer: Size(tcp.send_buffer_bytes),
        writer_waited: run.activity().sender_blocked > 0.05 || run.spec.wal().is_none(),
        receive_window: Size(tcp.max_receive_window_bytes),
        room_to_grow: (tcp.receive_buffer_bytes).map_or(1.0, |it| (most / it as f64).max(1.0)),
        held_by_peer: tcp.rwnd_limited,
        congestion_window: size(tcp.mean_congestion_window_bytes),
    })
}

fn against_the_link(run: &Observed) -> String {
    run.link_holds()
        .map(|holds| format!(" while the link holds {holds}"))
        .unwrap_or_default()
}

fn send_buffer(run: &Observed) -> Option<Use> {
    let flow = flow(run)?;
    let evidence = format!(
        "{} were in flight against a {} send buffer{}.",
        flow.in_flight,
        flow.send_buffer,
        against_the_link(run)
    );
    used(
        Limit::SendBuffer,
        flow.use_of(Window::SendBuffer).needed,
        evidence,
    )
}

fn receive_window(run: &Observed) -> Option<Use> {
    let flow = flow(run)?;
    let evidence = format!(
        "{} were in flight against a receive window of {}{}.",
        flow.in_flight,
        flow.receive_window,
        against_the_link(run)
    );
    used(
        Limit::ReceiveWindow,
        flow.use_of(Window::Receive).needed,
        evidence,
    )
}

/// What made TCP take the path for congested. Packets that a starved lab dropped are not the link's doing.
fn losses(run: &Observed) -> Option<String> {
    let (link, stream) = (run.link(), run.stream());
    // A real path does not count what it drops, so only the sender's retransmissions show it.
    if stream.link.is_none() && (run.is_lossy() || link.queue.is_some()) {
        let count = run.tcp()?.retransmitted_segments;
        let cause = if run.is_lossy() {
            "were lost"
        } else {
            "overflowed the link's queue"
        };
        return (count > 0).then(|| format!("{count} segments {cause}"));
    }
    let dropped = stream
        .link
        .filter(|counters| counters.unintended_drops() == 0)?
        .forward;
    if dropped.loss_drops > 0
        && run
            .window()?
            .link
            .is_some_and(|it| it.forward.loss_drops * 10 >= it.forward.queue_drops)
    {
        Some(match dropped.loss_drops {
            1 => "1 segment was lost".to_owned(),
            count => format!("{count} segments were lost"),
        })
    } else if run.measurement.is_starved() {
        None
    } else if dropped.queue_drops > 0 {
        Some(format!(
            "{} segments overflowed the link's queue",
            dropped.queue_drops
        ))
    } else {
        let count = run.tcp()?.retransmitted_segments;
        (link.reorder && count > 0)
            .then(|| format!("{count} reordered segments were taken for lost"))
    }
}

fn congestion_window(run: &Observed) -> Option<Use> {
    let tcp = run.tcp()?;
    // A queue that overflows because the link is full is no limit of its own.
    let is_link_full = bandwidth(run).is_some_and(|link| link.share >= FULL);
    let evidence = format!(
        "{}, which left {} in flight in a congestion window of {}{}.",
        losses(run).filter(|_| !is_link_full)?,
        size(tcp.mean_in_flight_bytes),
        size(tcp.mean_congestion_window_bytes),
        against_the_link(run)
    );
    used(
        Limit::Loss,
        flow(run)?.use_of(Window::Congestion).needed,
        evidence,
    )
}

/// Paused replay is an experiment on a backlog, and no limit of its throughput. The share may exceed one.
fn replay(run: &Observed) -> Option<Use> {
    let real = real_servers::replay_capacity(run)
        .filter(|_| !real_servers::replay_capacity_is_estimate(run) || run.spec.catches_up());
    let (rate, flushed) = (run.standby()?.apply_rate.rate().or(real)?, run.throughput());
    let evidence = format!("The standby flushed {flushed}, and replays {rate} at most.");
    let share = flushed.bytes_per_second() / rate.bytes_per_second();
    let cause = real_servers::slow_replay(run, &evidence);
    share.is_finite().then_some(Use { share, cause })
}

fn apply_worker(run: &Observed) -> Option<Use> {
    real_servers::apply_worker(run).map(busy_process)
}

fn decoding(run: &Observed) -> Option<Use> {
    real_servers::decoding(run).map(busy_process)
}

fn busy_process((busy, cause): (f64, Cause)) -> Use {
    Use {
        share: (busy / FULL).min(1.0),
        cause,
    }
}

/// What, if anything, stopped the stream now and then.
fn stalls(run: &Observed) -> Option<Cause> {
    let (window, link, activity) = (run.window()?, run.link(), run.activity());
    let stall = |limit, evidence| Some(Cause::new(limit, Mechanism::Rate, evidence));
    let overlap = |start: Duration, end: Duration| {
        end.min(window.warmup + window.length)
            .saturating_sub(start.max(window.warmup))
    };
    let down: Duration = link
        .outage
        .iter()
        .map(|it| overlap(it.start, it.start + it.length))
        .sum();
    let pause = run.mean_fsync();
    // With a background flusher the receiver stops only at the ends of segments, as it does at its disk's ceiling.
    let (paused, when) = match disk_ceiling(run) {
        None => (0.0, ""),
        Some(ceiling) if run.syncs_in_background() => (
            window.bytes_per_second / ceiling.bytes_per_second(),
            " at the ends of segments",
        ),
        Some(_) => (activity.receiver_syncing, ""),
    };
    if down > window.length / 10 {
        let evidence = format!(
            "The link was down for {} of the time.",
            percent(down.div_duration_f64(window.length))
        );
        Some(Cause::new(Limit::Loss, Mechanism::Outage, evidence))
    } else if run.measurement.is_starved() {
        stall(
            Limit::Cpu,
            format!(
                "This machine was short of CPU. {}",
                cpu_evidence(run).unwrap_or_default()
            ),
        )
    } else if paused > 0.3 && pause > link.rtt / 5 {
        let (share, pause) = (percent(paused), words::time(pause));
        stall(
            Limit::ReceiverFlush,
            format!(
                "The standby spent {share} of its time in fsyncs of {pause}{when}. It reads nothing meanwhile, so the sender has to wait."
            ),
        )
    } else if activity.sender_reading > 0.3 {
        sender_read(run).map(|it| it.cause)
    } else {
        let resent = run.tcp().is_some_and(|tcp| tcp.retransmitted_segments > 0);
        stall(
            Limit::Loss,
            format!(
                "{}, and the stream waited while TCP recovered.",
                losses(run).filter(|_| resent)?
            ),
        )
    }
}

fn round_trip(run: &Observed) -> Option<Use> {
    let mean = Duration::from_secs_f64(run.measurement.round_trips.as_ref()?.rate.mean_ms? / 1e3);
    let rtt = run.link().rtt;
    let evidence = format!(
        "Each connection waits {} for an answer, on a round trip of {}.",
        words::time(mean),
        words::time(rtt)
    );
    used(Limit::RoundTrip, rtt.div_duration_f64(mean), evidence)
}

/// For round trips, whose many threads can use several cores.
fn cores(run: &Observed) -> Option<Use> {
    let (Workload::RoundTrips { connections, .. }, cpu) =
        (&run.spec.workload, run.window()?.cpu.as_ref()?)
    else {
        return None;
    };
    let usable = f64::from(*connections).min(if run.spec.measuring.pin {
        1.0
    } else {
        run.measurement.cores as f64
    });
    let total = cpu.sender + cpu.receiver + cpu.emulator.unwrap_or(0.0);
    let evidence = format!(
        "The servers used {:.2} cores and the clients {:.2}.",
        cpu.sender, cpu.receiver
    );
    used(Limit::Cpu, total / usable / 0.8, evidence)
}
