//! Evidence that the model link cannot give. The audit in `tests/suite` holds the rest against experiments.

use std::sync::Arc;

use super::*;
use crate::lab::run::play_on_the_model;
use crate::results::{CpuCost, RunResult};
use crate::spec::{LOSSY_DURATION, RunSpec};
use crate::values::failure::Failure;

fn observe(words: &str) -> Observed {
    play_on_the_model(&RunSpec::of_words(&format!("duration=3s {words}"))).unwrap()
}

/// With the what-ifs that were asked for, all of which fail.
fn judged(run: &Observed) -> (RunResult, Vec<(WhatIf, RunSpec)>) {
    let mut asked = Vec::new();
    let conclusion = conclude(run, &mut |kind, spec| {
        asked.push((kind, spec.clone()));
        Ok(Err(Failure::failed("no room")))
    });
    (conclusion.unwrap().result(None), asked)
}

#[test]
fn a_starved_run_is_cpu_and_gives_no_verdict_on_the_link() {
    let mut run = observe("queue=64KiB wal_rate=40MiB/s");
    assert_eq!(judged(&run).0.limit, Limit::Loss);
    // As if the run's threads had waited for a core, which made the link's queue overflow.
    let measurement = Arc::make_mut(&mut run.measurement);
    measurement.streams[0].window.as_mut().unwrap().cpu = Some(CpuCost {
        sender: 0.1,
        receiver: 0.1,
        waiting_for_core: Some(0.4),
        ..CpuCost::default()
    });
    let warnings = &mut measurement.warnings;
    warnings.push(Warning::WaitedForCore { share: 0.4 });
    let result = judged(&run).0;
    assert_eq!(
        (result.limit, result.answer.unwrap().verdict),
        (Limit::Cpu, LoadVerdict::Marginal)
    );
}

#[test]
fn a_late_emulator_is_not_the_limit_of_an_end_that_is_always_busy() {
    for (words, limit) in [
        ("disk_rate=5MiB/s", Limit::ReceiverFlush),
        ("read_latency=50ms", Limit::SenderRead),
        ("tcp_wmem=256KiB", Limit::Emulator),
    ] {
        let mut run = observe(&format!("rtt=20ms {words}"));
        let measurement = Arc::make_mut(&mut run.measurement);
        let window = measurement.streams[0].window.as_mut().unwrap();
        window.cpu = Some(CpuCost {
            emulator: Some(0.01),
            ..CpuCost::default()
        });
        // As if each packet had been released 10 ms late.
        let forward = &mut window.link.as_mut().unwrap().forward;
        forward.total_lateness_us = 10_000 * forward.delivered_segments;
        assert_eq!(limits::fullest(&run).limit, limit, "{words}");
    }
}

#[test]
fn what_ifs_that_fail_cost_one_warning_and_are_not_tried_again() {
    let (result, asked) = judged(&observe("loss=0.001% wal_rate=1MiB/s"));
    let kinds: Vec<_> = asked.iter().map(|(kind, _)| *kind).collect();
    assert_eq!(kinds, [WhatIf::LongBacklog, WhatIf::Backlog]);
    let warnings = result.warnings.iter();
    assert_eq!(warnings.filter(|it| it.contains("no room")).count(), 1);
    assert!(result.bytes_per_second.is_some() && result.standby.unwrap().headroom.is_none());
}

#[test]
fn the_capacity_of_a_measured_lossy_link_is_played_for_minutes_on_the_model() {
    let mut run = observe("loss=0.003% wal_rate=5MiB/s");
    run.spec = RunSpec::of_words("link=tun loss=0.003% wal_rate=5MiB/s tls=on").into();
    let (kind, spec) = judged(&run).1.remove(0);
    assert!(kind == WhatIf::LongBacklog && spec.is_modelled());
    assert_eq!(spec.measuring.duration(), Some(LOSSY_DURATION));
}
