//! Recordings in the Chrome trace format, which Perfetto and chrome://tracing open.

use serde_json::{Value, json};

use super::SIGNATURE;
use crate::replication::streaming::{Action, Entry, Gauges, Recording};
use crate::values::units::{Moment, Size};

/// A track's slices must nest, and a background fsync overlaps the receiver's writes.
const THREADS: [&str; 3] = ["walsender", "walreceiver", "standby's disk"];

/// Each named recording is a process. All begin at 0, so that they stand one above the other.
pub fn chrome_trace(recordings: &[(String, Recording)]) -> String {
    let mut lines = Vec::new();
    for (pid, (name, recording)) in (1..).zip(recordings) {
        let mut add = |mut event: Value| {
            event["pid"] = pid.into();
            lines.push(event.to_string());
        };
        let start = recording.from.since_start().as_secs_f64();
        let name = format!("{name}, from {start:.3} s");
        add(json!({"ph": "M", "name": "process_name", "args": {"name": name}}));
        for (index, name) in THREADS.iter().enumerate() {
            let (tid, args) = (thread_id(pid, index), json!({"name": name}));
            add(json!({"ph": "M", "name": "thread_name", "tid": tid, "args": args}));
        }
        for entry in &recording.entries {
            add(slice(entry, pid, recording.from));
        }
        counters(recording).into_iter().for_each(add);
    }
    let events = lines.join(",\n");
    format!("{{\"otherData\":{{\"origin\":\"{SIGNATURE}\"}},\"traceEvents\":[\n{events}\n]}}\n")
}

/// Viewers take a thread's id to be unique among all processes.
fn thread_id(pid: usize, index: usize) -> usize {
    1_000_000 + pid * THREADS.len() + index
}

fn slice(entry: &Entry, pid: usize, start: Moment) -> Value {
    let thread = match entry.action {
        Action::Fsync => 2,
        Action::Write | Action::Status => 1,
        _ => 0,
    };
    let mut event = json!({
        "ph": "X",
        "cat": "walsim",
        "name": entry.action.word(),
        "tid": thread_id(pid, thread),
        "ts": micros(entry.from, start),
        "dur": micros(entry.to, start) - micros(entry.from, start),
    });
    if entry.bytes > Size::ZERO {
        event["args"] = json!({"bytes": entry.bytes.bytes()});
    }
    event
}

/// A counter keeps its value, so only changes are written.
fn counters(recording: &Recording) -> Vec<Value> {
    let sizes = |it: &Gauges| {
        [
            ("congestion window", Some(it.cwnd)),
            ("receive window", it.receive_window),
            ("in flight", Some(it.in_flight)),
            ("in the send buffer", Some(it.queued)),
            ("send buffer's size", Some(it.send_buffer)),
        ]
    };
    let (mut events, mut shown) = (Vec::new(), [None; 5]);
    for gauges in &recording.gauges {
        for ((name, size), shown) in sizes(gauges).into_iter().zip(&mut shown) {
            if std::mem::replace(shown, size) != size {
                let ts = micros(gauges.at, recording.from);
                let args = json!({"bytes": size.unwrap_or_default().bytes()});
                events.push(json!({"ph": "C", "name": name, "ts": ts, "args": args}));
            }
        }
    }
    events
}

/// Whole ones, so that rounding cannot make neighbours overlap.
fn micros(at: Moment, start: Moment) -> u64 {
    (at - start).as_micros() as u64
}
