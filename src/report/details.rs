//! One run, for a person to read.

use std::time::Duration;

use super::advice::add_advice;
use super::cluster::ClusterSection;
use super::document::{Document, Shown};
use super::provenance::{describe_host, origin};
use super::servers;
use super::text::{MIB, mib, number, percent, size};
use super::timeline::timeline;
use crate::answers::analysis::Study;
use crate::results::setup::Setup;
use crate::results::{RunResult, StageLag};
use crate::values::words;

/// A name and its text, if the run has any.
type Row = (&'static str, Option<String>);

/// `study` has that one run.
pub fn run_document(run: &RunResult, study: &Study) -> Document {
    let mut document = Document::new("One run");
    super::provenance::add_heading(&mut document, study);
    match study.cells.first().and_then(ClusterSection::of_cell) {
        Some(section) => of_cluster(&mut document, run, &section),
        None => of_one_stream(&mut document, run),
    }
    document.chart(timeline(&format!("The run, {}", origin(study)), run));
    document.part(Shown::HandedOn, |part| super::recipe::add(part, study));
    document
}

/// What is of one stream alone is left to the JSON.
fn of_cluster(document: &mut Document, run: &RunResult, section: &ClusterSection) {
    let answer = run
        .answer
        .as_ref()
        .map(|it| format!("{}: {}", it.verdict, it.reason));
    let head = [
        ("Answer", answer),
        ("Margins", margins(run)),
        ("Commits", commits(run)),
    ];
    add(document, head);
    add_limit_and_advice(document, run);
    section.add_topology(document);
    section.add_standbys(document);
    section.add_commits(document);
    section.add_other_limits(document);
    if run.is_modelled() {
        document.paragraph("These figures are modelled, not measured.");
    }
    add(
        document,
        [(
            "Verified",
            run.received.as_ref().map(|it| it.verified.clone()),
        )],
    );
    add(document, closing(run));
}

fn of_one_stream(document: &mut Document, run: &RunResult) {
    let mut rows = vec![
        ("Failed", run.error.as_ref().map(ToString::to_string)),
        ("Answer", answer(run)),
        ("Margins", margins(run)),
        ("Catch-up", servers::catch_up(run)),
        ("Seeding", run.seeding.as_ref().map(|it| it.summary.clone())),
        ("Backup", run.seeding.as_ref().map(|it| it.advice.clone())),
        ("Throughput", throughput(run)),
        ("Replay", servers::replay(run)),
        ("Decoded", servers::decoded(run)),
        ("First copy", servers::initial_copy(run)),
        (
            "Commits",
            commits(run)
                .filter(|_| run.servers.catch_up.is_none() || run.servers.logical.is_some()),
        ),
        ("Queries", queries(run)),
    ];
    if let Some(lag) = &run.lag {
        let stages = [
            ("Sent lag", &lag.sent),
            ("Write lag", &lag.write),
            ("Flush lag", &lag.flush),
            ("Apply lag", &lag.apply),
        ];
        rows.extend(stages.map(|(name, stage)| (name, Some(stage_lag(stage)))));
    }
    add(document, rows.drain(..));
    add_limit_and_advice(document, run);
    let waits = run
        .servers
        .wait_events
        .iter()
        .flat_map(servers::wait_events);
    rows.extend(waits.map(|line| ("Waits", Some(line))));
    rows.extend([
        ("Round trip", round_trip(run)),
        ("Received", received(run)),
        (
            "Verified",
            run.received.as_ref().map(|it| it.verified.clone()),
        ),
        ("Model", model(run)),
        ("TCP", tcp(run)),
        ("CPU", cpu(run)),
        ("Each GiB", io(run)),
    ]);
    add(document, rows.into_iter().chain(closing(run)));
}

fn margins(run: &RunResult) -> Option<String> {
    run.answer.as_ref()?.margins.as_ref()?.sentence()
}

fn add_limit_and_advice(document: &mut Document, run: &RunResult) {
    let limit = join(
        ": ",
        [Some(run.limit.to_string()), Some(run.evidence.clone())],
    );
    add(document, [("Limit", limit.filter(|_| run.error.is_none()))]);
    add_advice(document, run.advice.as_ref());
}

fn closing(run: &RunResult) -> impl Iterator<Item = Row> {
    let warnings = run
        .warnings
        .iter()
        .map(|warning| ("Warning", Some(warning.clone())));
    [
        ("Settings", settings(run)),
        ("Host", Some(describe_host(&run.host, true))),
    ]
    .into_iter()
    .chain(warnings)
}

fn add(document: &mut Document, rows: impl IntoIterator<Item = Row>) {
    for (name, text) in rows {
        document.fact(name, text.unwrap_or_default());
    }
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

fn answer(run: &RunResult) -> Option<String> {
    (run.answer.as_ref()).map(|it| format!("{}: {}", it.verdict, it.reason))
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
            run.is_modelled()
                .then(|| "(modelled, not measured)".to_owned()),
        ],
    )
}

fn commits(run: &RunResult) -> Option<String> {
    let latency = run.commit_latency().map(|latency| {
        format!(
            "latency p50 {}, p99 {}, max {}",
            time(latency.p50),
            time(latency.p99),
            time(latency.max)
        )
    });
    join(
        "; ",
        [
            run.commits_per_second()
                .map(|rate| format!("{} a second", number(rate))),
            latency,
        ],
    )
}

fn queries(run: &RunResult) -> Option<String> {
    let trips = run.round_trips.as_ref()?;
    Some(format!(
        "{} round trips a second; latency {} ms, deviation {} ms, p99 {} ms; {} system calls each on the server",
        number(trips.rate.per_second),
        number(trips.rate.mean_ms?),
        number(trips.rate.deviation_ms?),
        number(trips.latency_ms.p99),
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

/// Short times keep their decimals, since they are compared with round trips.
fn time(ms: f64) -> String {
    match Duration::try_from_secs_f64(ms / 1e3) {
        Ok(time) if time >= Duration::from_secs(10) => words::time(time),
        _ => format!("{} ms", number(ms)),
    }
}

fn stage_lag(lag: &StageLag) -> String {
    let both = |bytes: f64, ms: Option<f64>| {
        size(bytes) + &ms.map(|ms| format!(" ({})", time(ms))).unwrap_or_default()
    };
    format!(
        "mean {}, max {}",
        both(lag.mean_bytes, lag.mean_ms),
        both(lag.max_bytes as f64, lag.max_ms)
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
    let counted = |count: Option<u64>, what: &str| count.map(|count| format!("{count} {what}"));
    let largest = run
        .largest_message_bytes
        .map(|bytes| format!("messages of up to {}", size(bytes as f64)));
    join(
        ", ",
        [
            Some(size(run.bytes as f64)),
            run.wire_bytes
                .map(|bytes| format!("{} on the wire", size(bytes as f64))),
            counted(run.records, "records"),
            counted(run.messages, largest.as_deref().unwrap_or("messages")),
            counted(run.fsyncs, "fsyncs"),
            counted(
                Some(run.reconnects).filter(|&count| count > 0),
                "reconnects",
            ),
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

fn settings(run: &RunResult) -> Option<String> {
    let setup = Setup::of(run);
    let is_notable = |name: &str| {
        !setup.is_implied(name)
            || (name == "max_wal_send" && setup.streams_wal() && run.servers.logical.is_none())
            || setup.describes_the_link(name)
    };
    let notable = setup.texts().iter().filter(|(name, _)| is_notable(name));
    Some(
        notable
            .map(
                |(name, _)| match servers::chunk_size(run).filter(|_| name == "max_wal_send") {
                    Some(built_in) => format!("{name} {built_in} (built in)"),
                    None => format!(
                        "{name} {}",
                        crate::results::setup::shown(
                            name,
                            run.typed.get(name).map_or(setup.get(name), String::as_str)
                        )
                    ),
                },
            )
            .collect::<Vec<_>>()
            .join(", "),
    )
}
