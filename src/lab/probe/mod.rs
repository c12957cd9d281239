//! Measures a real path, from a future standby's host to a `walsim sender` on the primary's.
//!
//! A probe times the idle round trip, and then streams WAL while both ends are sampled. `answers::path` turns the
//! samples into the settings of a link. With those the stream is a run like any other, so the lab's recorder
//! measures it and the lab's judge names its limit. Last, the model runs the settings, as a check on them.
//!
//! A disk's pauses would pass for a queue on the path. So with a disk there are two streams, of half the time
//! each: one without it, which shows the path, and one with it, which is judged.

mod check;
mod disk;
mod remote;
mod scenario;

use std::path::PathBuf;
use std::time::Duration;

pub use disk::DiskSpeed;
use remote::{Recording, Remote};
pub use scenario::Scenario;

use super::run::measure_recorded;
use crate::answers::judge::{self, Observed};
use crate::answers::path::{self, AT_THE_CAP, IdleDelay, Path};
use crate::backends::transport::probe::SenderHost;
use crate::network::link::LinkKind;
use crate::network::tcp_settings::BufferMax;
use crate::network::topology::NodeId;
use crate::protocol::conninfo::ConnInfo;
use crate::replication::receiver::{self, Claims};
use crate::results::{
    Limit, MeasuredWindow, Measurement, ProbeResult, ProbeWarning, RunResult, Warning,
};
use crate::spec::{RunSpec, Setting};
use crate::sys;
use crate::values::failure::{Context, Failure, FailureKind, Result};
use crate::values::units::{Rate, RateLimit, Size, Spelling};
use crate::wal::lsn::Lsn;

/// The share of its cap that a stream must reach if no byte ever waited in its socket.
const NEAR_THE_CAP: f64 = 0.8;

/// A scenario that misses the probed throughput by more gets a warning.
const TOLERANCE: f64 = 0.15;
/// An end that runs or waits for a core this much of the time may have held the stream back.
const BUSY: f64 = 0.7;

/// Unless a duration is given, each stream lasts this many round trips, within the two times below.
const ROUND_TRIPS: u32 = 250;
const USUAL_DURATION: Duration = Duration::from_secs(20);
const LONGEST_UNASKED: Duration = Duration::from_secs(30);

pub struct Probe {
    pub conninfo: ConnInfo,
    /// For how long WAL is streamed in all. With `None` it follows the round trip.
    pub duration: Option<Duration>,
    pub cap: Option<Rate>,
    pub disk: Option<Disk>,
}

/// The future standby's disk.
pub enum Disk {
    Directory(PathBuf),
    Simulated(DiskSpeed),
}

pub enum Event {
    Streaming { length: Duration, with_disk: bool },
    Second(Rate),
    CheckingScenario,
}

/// What is known before any WAL is sent.
struct Greeting {
    sender: SenderHost,
    idle: IdleDelay,
    /// The lower of the probe's cap and the sender's own.
    cap: Option<Rate>,
    /// That of each stream.
    length: Duration,
}

impl Greeting {
    fn warmup(&self) -> Duration {
        self.length / 3
    }
}

/// What the streams showed.
struct Findings {
    known: Greeting,
    path: Path,
    speed: Option<DiskSpeed>,
    /// The stream without a disk.
    alone: MeasuredWindow,
    /// The stream that is judged, as a run of the scenario.
    recording: Recording,
    spec: RunSpec,
    measurement: Measurement,
    /// Of all the streams.
    bytes: Size,
}

impl Probe {
    pub fn run(&self, on_event: &mut dyn FnMut(Event)) -> Result<(ProbeResult, Scenario)> {
        let (found, mut scenario) = self.explore(on_event)?;
        let measured = window(&found.measurement)?;
        let probed = Rate::from_bytes_per_second(measured.bytes_per_second);
        // A sender that was kept from its core falls short of its cap, although the path took all at once.
        let never_waited = measured
            .tcp
            .as_ref()
            .is_some_and(|tcp| tcp.mean_unsent_bytes == 0.0);
        let least = if never_waited {
            NEAR_THE_CAP
        } else {
            AT_THE_CAP
        };
        let reached_cap = found
            .known
            .cap
            .filter(|&cap| path::share(probed, cap) >= least);
        if let Some(cap) = reached_cap {
            scenario.set(Setting::WalRate, cap);
        }
        let stream = Observed::new(found.spec.clone(), found.measurement.clone());
        let (judged, doubts) = judge::judge_probe(stream, reached_cap);
        let follows_loss = judged.limit == Limit::Loss && found.path.random_loss > 0.0;

        let mut warnings = self.warnings(&found, reached_cap.is_some(), follows_loss);
        // The probe has counted its losses, where a lab can only expect them.
        let doubts = doubts
            .into_iter()
            .filter(|doubt| !matches!(doubt, Warning::FewLosses { .. }));
        warnings.extend(doubts.map(ProbeWarning::OfStream));

        on_event(Event::CheckingScenario);
        let predicted = if follows_loss {
            check::fit_loss(&mut scenario, &found.path, probed)
        } else {
            check::predict(&scenario, probed)
        };
        match predicted.clone() {
            Ok(predicted) if (path::share(predicted, probed) - 1.0).abs() > TOLERANCE => {
                warnings.push(ProbeWarning::ScenarioIsOff { predicted, probed })
            }
            Ok(_) => {}
            Err(failure) if failure.kind == FailureKind::Interrupted => return Err(failure),
            Err(failure) => warnings.push(ProbeWarning::ScenarioUnchecked(failure)),
        }
        let result = ProbeResult {
            capped: reached_cap.is_some(),
            scenario: scenario.texts(),
            predicted_bytes_per_second: predicted.ok().map(Rate::bytes_per_second),
            warnings: warnings.iter().map(ProbeWarning::to_string).collect(),
            warning_kinds: warnings.iter().map(ProbeWarning::kind).collect(),
            ..found.result(judged)?
        };
        Ok((result, scenario))
    }

    /// Does all that touches the path or the disk.
    fn explore(&self, on_event: &mut dyn FnMut(Event)) -> Result<(Findings, Scenario)> {
        let tcp_rmem = sys::read_sysctl("net.ipv4.tcp_rmem")
            .or_fail("a probe needs Linux, and cannot read net.ipv4.tcp_rmem")?;
        let speed = self.disk.as_ref().map(Disk::speed).transpose()?;
        let (sender, round_trips) = self.remote().greet()?;
        let of_sender = |failure: Failure| failure.within("in the sender's answer");
        let mut scenario =
            Scenario::of_hosts(&sender, BufferMax::parse(&tcp_rmem)?).map_err(of_sender)?;
        let send_rate = sender.send_rate.as_deref().map(Rate::parse).transpose();
        let send_rate = send_rate.map_err(|bad| of_sender(bad.into()))?;
        let idle = IdleDelay::of(&round_trips)
            .ok_or_else(|| Failure::failed("no round trip was timed"))?;
        let mut known = Greeting {
            idle,
            length: self.length(idle.rtt),
            cap: self.cap.into_iter().chain(send_rate).min(),
            sender,
        };

        let mut recording = self.stream(&known, &scenario, None, on_event)?;
        let (_, first) = self.measure(&known, &scenario, &recording)?;
        let (alone, tcp) = (window(&first)?.clone(), recording.tcp());
        known.idle = known.idle.within(&tcp);
        let stream = path::Stream {
            idle: known.idle,
            samples: &tcp,
            warmup_ends: recording.started + known.warmup(),
            uses_bbr: known.sender.congestion.starts_with("bbr"),
            cap: known.cap,
            was_busy: was_held_by_cpu(&alone),
        };
        let path = stream.path();
        scenario.add_path(
            known.idle,
            &path,
            tcp.last().map_or(Size::ZERO, |it| it.tcp.mss),
        );

        let mut bytes = Size::ZERO;
        if let Some(speed) = speed {
            bytes += first.streams[0].bytes;
            scenario.add_disk(speed);
            recording = self.stream(&known, &scenario, self.disk.as_ref(), on_event)?;
        }
        let (spec, measurement) = self.measure(&known, &scenario, &recording)?;
        bytes += measurement.streams[0].bytes;
        Ok((
            Findings {
                known,
                path,
                speed,
                alone,
                recording,
                spec,
                measurement,
                bytes,
            },
            scenario,
        ))
    }

    fn remote(&self) -> Remote<'_> {
        Remote {
            conninfo: &self.conninfo,
            cap: self.cap,
        }
    }

    /// That of each stream. TCP takes longer to settle on a longer path.
    fn length(&self, rtt: Duration) -> Duration {
        let streams = if self.disk.is_some() { 2 } else { 1 };
        let settling = (rtt * ROUND_TRIPS).clamp(USUAL_DURATION / streams, LONGEST_UNASKED);
        self.duration
            .map_or(settling, |duration| duration / streams)
    }

    fn stream(
        &self,
        known: &Greeting,
        scenario: &Scenario,
        disk: Option<&Disk>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Recording> {
        let spec = scenario.spec(&[(Setting::Link, LinkKind::Tun.spell())])?;
        let wal = spec.wal();
        let wal = wal.ok_or_else(|| Failure::failed("the scenario has no WAL"))?;
        let mut config = receiver::Config {
            claims: Claims::Write,
            retry_interval: None,
            reconnect: receiver::Reconnect::AsArchiver,
            ..wal.receiver(NodeId::FIRST_STANDBY, Lsn::MAX)
        };
        let mut scratch = None;
        if let Some(Disk::Directory(directory)) = disk {
            // The scenario's figures stand for this disk, which takes its own time.
            config.fsync_time = Duration::ZERO;
            config.disk_rate = RateLimit::Unlimited;
            scratch = Some(directory.clone());
        }
        let (length, with_disk) = (known.length, disk.is_some());
        on_event(Event::Streaming { length, with_disk });
        let on_second = &mut |rate| on_event(Event::Second(rate));
        self.remote()
            .record(length, known.idle.rtt, config, scratch, on_second)
    }

    /// The recording as a run of `scenario`, on a link that the kernel's TCP crosses.
    fn measure(
        &self,
        known: &Greeting,
        scenario: &Scenario,
        recording: &Recording,
    ) -> Result<(RunSpec, Measurement)> {
        let spec = scenario.spec(&[
            (Setting::Link, LinkKind::Tun.spell()),
            (Setting::Warmup, known.warmup().spell()),
            (Setting::Duration, known.length.spell()),
        ])?;
        let mut measurement =
            measure_recorded(&spec, &recording.samples, recording.receive_buffer)?;
        measurement.cores += usize::from(known.sender.cores);
        Ok((spec, measurement))
    }

    fn warnings(&self, found: &Findings, is_capped: bool, follows_loss: bool) -> Vec<ProbeWarning> {
        let Findings { known, path, .. } = found;
        let unknown = scenario::congestion(&known.sender).is_none();
        let was_held = !is_capped && known.cap.is_some_and(|cap| touches(&found.recording, cap));
        // Throughput goes with the square root of the loss.
        let error = path.loss_uncertainty().sqrt() - 1.0;
        let warnings = [
            was_held.then_some(ProbeWarning::CapHeldItAtTimes),
            (follows_loss && error > TOLERANCE).then_some(ProbeWarning::FewLosses {
                count: path.random_losses,
                error,
            }),
            unknown.then(|| ProbeWarning::UnknownCongestion(known.sender.congestion.clone())),
            path.capacity
                .is_none()
                .then_some(ProbeWarning::BandwidthUnknown),
        ];
        warnings.into_iter().flatten().collect()
    }
}

impl Findings {
    /// All but what the check of the scenario adds.
    fn result(self, judged: RunResult) -> Result<ProbeResult> {
        let (topology, standby) = (&self.spec.topology, NodeId::FIRST_STANDBY);
        let (measured, speed) = (window(&self.measurement)?, self.speed);
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        let bandwidth = topology.link_to(standby).bandwidth.rate();
        Ok(ProbeResult {
            measured_rtt_ms: millis(self.known.idle.rtt),
            jitter_ms: millis(self.known.idle.jitter),
            loaded_rtt_ms: measured.loaded_rtt_ms,
            loss_share: self.path.resent,
            random_loss_share: self.path.random_loss,
            bandwidth_bytes_per_second: bandwidth.map(Rate::bytes_per_second),
            bytes_per_second: measured.bytes_per_second,
            bytes_per_second_without_disk: speed.and(Some(self.alone.bytes_per_second)),
            measured_seconds: measured.length.as_secs_f64(),
            bytes: self.bytes.bytes(),
            cap_bytes_per_second: self.known.cap.map(Rate::bytes_per_second),
            congestion: self.known.sender.congestion,
            tcp_wmem_bytes: topology.sender_tcp(standby).tcp_wmem.0.bytes(),
            tcp_rmem_bytes: topology.tcp(standby).tcp_rmem.0.bytes(),
            fsync_ms: speed.map(|speed| millis(speed.fsync)),
            disk_bytes_per_second: speed.and_then(|it| it.rate).map(Rate::bytes_per_second),
            limit: judged.limit,
            second_limit: judged.second_limit,
            evidence: judged.evidence,
            advice: judged.advice,
            tcp: judged.connection.tcp,
            ..ProbeResult::default()
        })
    }
}

impl Disk {
    fn speed(&self) -> Result<DiskSpeed> {
        match self {
            Self::Directory(directory) => disk::measure(directory),
            Self::Simulated(speed) => Ok(*speed),
        }
    }
}

/// A figure needs a delivery after the warm-up.
fn window(measurement: &Measurement) -> Result<&MeasuredWindow> {
    let window = measurement.streams[0].window.as_ref();
    window
        .filter(|it| !it.warmup.is_zero() && it.bytes_per_second > 0.0)
        .ok_or_else(|| {
            Failure::failed(format!(
                "only {} arrived, which is too little to measure; give a longer --duration or a \
                 higher --max-rate",
                measurement.streams[0].bytes
            ))
        })
}

/// Waiting for a core does no harm to a stream that still keeps its congestion window full.
fn was_held_by_cpu(window: &MeasuredWindow) -> bool {
    const FULL: f64 = 0.8;
    let Some((cpu, tcp)) = window.cpu.as_ref().zip(window.tcp.as_ref()) else {
        return false;
    };
    let running = cpu.sender.max(cpu.receiver);
    let is_full = tcp.mean_in_flight_bytes > FULL * tcp.mean_congestion_window_bytes;
    running > BUSY || (running + cpu.waiting_for_core.unwrap_or(0.0) > BUSY && !is_full)
}

/// Whether the stream ran at `cap` for a good part of the time.
fn touches(recording: &Recording, cap: Rate) -> bool {
    /// A second's worth.
    const SAMPLES: usize = 50;
    let tcp = recording.tcp();
    let seconds = tcp.chunks_exact(SAMPLES).map(|second| {
        let (first, last) = (second[0], second[SAMPLES - 1]);
        Rate::of(last.tcp.acked - first.tcp.acked, last.at - first.at)
    });
    path::quantile(seconds, 0.75).is_some_and(|rate| path::share(rate, cap) >= AT_THE_CAP)
}
