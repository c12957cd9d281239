//! The figures of a run that its short report leaves out.

use std::time::Duration;

use super::timeline::stalls;
use crate::report::document::{Column, Document, Table};
use crate::report::servers;
use crate::report::text::{MIB, count, mib, milliseconds, number, percent, seconds, size};
use crate::results::{Event, RunResult, StageLag};
use crate::values::words;

/// The JSON has the rest.
const MOST_EVENTS: usize = 100;

pub fn add(document: &mut Document, run: &RunResult) {
    document.details("Events", |part| {
        let row = |it: &Event| {
            [
                seconds(it.at_seconds),
                it.kind.to_string(),
                it.standby.clone(),
            ]
        };
        let columns = [
            Column::number("at"),
            Column::text("event"),
            Column::text("standby"),
        ];
        part.table(Table::new(columns).with_rows(run.events.iter().take(MOST_EVENTS).map(row)));
        if run.events.len() > MOST_EVENTS {
            part.note(format!(
                "--format json has all {} events.",
                run.events.len()
            ));
        }
    });
    let heading = match &run.cluster {
        Some(cluster) => format!("The stream to {}", cluster.deciding_standby),
        None => "The stream".to_owned(),
    };
    document.details(&heading, |part| {
        let facts = [
            ("Throughput", throughput(run)),
            ("Headroom", headroom(run)),
            (
                "Slowest commit",
                run.commit_latency().map(|it| milliseconds(it.max)),
            ),
            ("Queries", queries(run)),
            ("Round trip", round_trip(run)),
            ("Received", received(run)),
            ("Built-in chunk", servers::chunk_size(run)),
            (
                "Verified",
                run.received.as_ref().map(|it| it.verified.clone()),
            ),
            ("Model", model(run)),
            ("TCP", tcp(run)),
            ("CPU", cpu(run)),
            ("Each GiB", io(run)),
        ];
        for (label, text) in facts {
            part.fact(label, text.unwrap_or_default());
        }
        part.table(stages(run)).chart(stalls(run));
    });
    document.details("Wait events", |part| {
        part.list(
            run.servers
                .wait_events
                .iter()
                .flat_map(servers::wait_events),
        );
    });
}

fn stages(run: &RunResult) -> Table {
    let stages = run.lag.iter().flat_map(|lag| {
        [
            ("sent", &lag.sent),
            ("write", &lag.write),
            ("flush", &lag.flush),
            ("apply", &lag.apply),
        ]
    });
    let row = |(name, lag): (&str, &StageLag)| {
        let time = |ms: Option<f64>| ms.map(milliseconds).unwrap_or_default();
        [
            name.to_owned(),
            size(lag.mean_bytes),
            time(lag.mean_ms),
            size(lag.max_bytes as f64),
            time(lag.max_ms),
        ]
    };
    let figures = ["mean", "mean time", "most", "most time"].map(Column::number);
    Table::new([Column::key("lag")].into_iter().chain(figures)).with_rows(stages.map(row))
}

fn headroom(run: &RunResult) -> Option<String> {
    let standby = run.standby.as_ref()?;
    let kept = format!(
        "the primary kept up to {} of WAL",
        size(standby.retained_wal_bytes as f64)
    );
    join(
        "; ",
        [
            standby
                .headroom
                .map(|it| format!("{it:.1}x the busiest load")),
            Some(kept),
        ],
    )
}

/// The parts that the run has; none if it has none.
fn join<const N: usize>(separator: &str, parts: [Option<String>; N]) -> Option<String> {
    let parts: Vec<_> = parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect();
    (!parts.is_empty()).then(|| parts.join(separator))
}

fn model(run: &RunResult) -> Option<String> {
    let model = run.model.as_ref()?;
    let skipped = model.took_shortcut().then(|| {
        let seconds = model.skipped_seconds;
        format!("it skipped {seconds:.0} steady seconds, which --skip-ahead off plays in full")
    });
    join(
        "; ",
        [
            Some(format!(
                "throughput is good to {:.0}% in the regime \"{}\"",
                model.error * 100.0,
                model.regime
            )),
            skipped,
        ],
    )
}

fn throughput(run: &RunResult) -> Option<String> {
    let rate = run.bytes_per_second?;
    join(
        " ",
        [
            Some(format!(
                "{} MiB/s ({} Mbit/s)",
                mib(rate),
                number(rate * 8.0 / 1e6)
            )),
            run.measured_seconds()
                .map(|seconds| match Duration::try_from_secs_f64(seconds) {
                    Ok(long) if seconds >= 3600.0 => {
                        format!("over {seconds:.1} s ({})", words::time(long))
                    }
                    _ => format!("over {seconds:.1} s"),
                }),
            run.window
                .as_ref()
                .map(|it| it.warmup_seconds)
                .filter(|&seconds| seconds > 0.0)
                .map(|seconds| format!("after {seconds:.1} s of warm-up")),
        ],
    )
}

fn queries(run: &RunResult) -> Option<String> {
    let trips = run.round_trips.as_ref()?;
    Some(format!(
        "the latency deviates by {} ms; the server makes {} system calls for each",
        number(trips.rate.deviation_ms?),
        number(trips.server_calls_each)
    ))
}

fn io(run: &RunResult) -> Option<String> {
    let io = run.connection.io.as_ref()?;
    let cost = |end: &str, calls: f64, copied: f64| {
        format!("{end} {calls:.0} system calls, {} copied", size(copied))
    };
    let sender = io.sender_calls_per_gib.zip(io.sender_copied_bytes_per_gib);
    let receiver = cost(
        "receiver",
        io.receiver_calls_per_gib,
        io.receiver_copied_bytes_per_gib,
    );
    join(
        "; ",
        [
            sender.map(|(calls, copied)| cost("sender", calls, copied)),
            Some(receiver),
        ],
    )
}

fn round_trip(run: &RunResult) -> Option<String> {
    let time = |ms: Option<f64>, when: &str| ms.map(|ms| format!("{} ms {when}", number(ms)));
    join(
        ", ",
        [
            time(run.connection.measured_rtt_ms, "idle"),
            time(run.connection.loaded_rtt_ms, "under load"),
        ],
    )
}

fn received(run: &RunResult) -> Option<String> {
    let run = run.received.as_ref()?;
    let counted = |number: Option<u64>, what: &str| number.map(|it| count(it as usize, what));
    let largest = run
        .largest_message_bytes
        .map(|bytes| format!("of up to {}", size(bytes as f64)));
    join(
        ", ",
        [
            Some(size(run.bytes as f64)),
            run.wire_bytes
                .map(|bytes| format!("{} on the wire", size(bytes as f64))),
            counted(run.records, "record"),
            join(" ", [counted(run.messages, "message"), largest]),
            counted(run.fsyncs, "fsync"),
            counted(Some(run.reconnects).filter(|&times| times > 0), "reconnect"),
        ],
    )
}

fn tcp(run: &RunResult) -> Option<String> {
    let tcp = run.connection.tcp.as_ref()?;
    join(
        ", ",
        [
            Some(format!("{} in flight", size(tcp.mean_in_flight_bytes))),
            Some(format!(
                "send buffer {}",
                size(tcp.send_buffer_bytes as f64)
            )),
            tcp.receive_buffer_bytes
                .map(|bytes| format!("receive buffer {}", size(bytes as f64))),
            Some(format!(
                "{} of {} segments sent again",
                tcp.retransmitted_segments, tcp.sent_segments
            )),
        ],
    )
}

fn cpu(run: &RunResult) -> Option<String> {
    let cpu = run.connection.cpu.as_ref()?;
    join(
        ", ",
        [
            Some(format!(
                "sender {} of a core ({} s/GiB)",
                percent(cpu.sender),
                number(cpu.sender_seconds_per_gib)
            )),
            Some(format!(
                "receiver {} ({} s/GiB)",
                percent(cpu.receiver),
                number(cpu.receiver_seconds_per_gib)
            )),
            cpu.emulator
                .map(|share| format!("emulator {}", percent(share))),
            cpu.peak_memory_bytes
                .map(|bytes| format!("peak memory {:.0} MiB", bytes as f64 / MIB)),
        ],
    )
}
