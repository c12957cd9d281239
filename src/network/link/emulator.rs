//! The thread that carries packets between two TUN devices, through the shaper.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};

use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::network::shaper::{
    Counters, Direction, Frame, Impairments, PerDirection, Pipe, SharedLine,
};
use crate::sys::{self, CpuClock};
use crate::values::failure::Result;
use crate::values::units::Moment;

/// The most packets that are delivered in one direction before the thread turns to its other work.
/// A larger batch delays that work, and a smaller one costs more system calls.
const BATCH: usize = 16;
/// Small packets at a high rate fall due microseconds apart, and a wake-up for each would be a spin.
const SHORTEST_SLEEP: Duration = Duration::from_micros(40);

#[derive(Debug, Default)]
struct Shared {
    counters: Mutex<Counters>,
    clock_start: OnceLock<Instant>,
}

#[derive(Debug)]
pub struct Emulator {
    shared: Arc<Shared>,
    cpu: Option<CpuClock>,
    /// Closing the pipe ends the thread.
    running: Option<(PipeWriter, Worker)>,
}

impl Emulator {
    /// `devices` has the device of the host that sends in each direction.
    pub fn start(
        devices: PerDirection<File>,
        link: &Impairments,
        line: Option<SharedLine>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (stop, keep_running) = io::pipe()?;
        let mut packet_loop = PacketLoop {
            devices,
            pipes: PerDirection::from_fn(|direction| Pipe::new(link, direction)),
            buffer: vec![0; Frame::MAX_BYTES],
            epoch: Instant::now(),
            clock_started: false,
            tolerance: Counters::tolerance(link.rtt),
            shared: Arc::clone(&shared),
        };
        packet_loop.pipes.forward.begin_on(line);
        let worker = Worker::spawn("emulator", move || {
            sys::favour_wakeups();
            packet_loop.run(&stop)
        })?;
        Ok(Self {
            shared,
            cpu: CpuClock::of(&worker.thread),
            running: Some((keep_running, worker)),
        })
    }

    pub fn start_clock(&self) {
        self.shared.clock_start.get_or_init(Instant::now);
    }

    pub fn counters(&self) -> Option<Counters> {
        self.shared.counters.lock().ok().map(|counters| *counters)
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        self.cpu?.read()
    }

    pub fn check(&self) -> Result<()> {
        self.running
            .as_ref()
            .map_or(Ok(()), |(_, worker)| worker.check())
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        if let Some((keep_running, worker)) = self.running.take() {
            drop(keep_running);
            let _ = worker.thread.join();
        }
    }
}

/// A packet is read from the device of its direction, and written to the device of the reverse.
struct PacketLoop {
    devices: PerDirection<File>,
    pipes: PerDirection<Pipe<Box<[u8]>>>,
    buffer: Vec<u8>,
    epoch: Instant,
    clock_started: bool,
    tolerance: Duration,
    shared: Arc<Shared>,
}

impl PacketLoop {
    fn run(mut self, stop: &PipeReader) -> io::Result<()> {
        let mut timeout = None;
        loop {
            let watched = [
                self.devices.forward.as_fd(),
                self.devices.back.as_fd(),
                stop.as_fd(),
            ];
            let [forward, back, stopped] = sys::wait_readable(watched, timeout)?;
            if stopped {
                return Ok(());
            }
            self.follow_clock();
            let mut readable = PerDirection { forward, back };
            let mut released = false;
            for direction in Direction::BOTH {
                // TCP answers a packet during the write, so the far device is worth a read at once.
                if self.release(direction) {
                    (readable[direction.reverse()], released) = (true, true);
                }
            }
            for direction in Direction::BOTH {
                if readable[direction] {
                    self.read_packets(direction)?;
                }
            }
            self.publish();
            timeout = self.time_to_next(released);
        }
    }

    fn now(&self) -> Moment {
        Moment::START + self.epoch.elapsed()
    }

    fn follow_clock(&mut self) {
        if let Some(&start) = self
            .shared
            .clock_start
            .get()
            .filter(|_| !self.clock_started)
        {
            self.clock_started = true;
            for direction in Direction::BOTH {
                self.pipes[direction].start_clock(Moment::START + (start - self.epoch));
            }
        }
    }

    fn release(&mut self, direction: Direction) -> bool {
        let mut released = 0;
        while released < BATCH {
            let (now, mut device) = (self.now(), &self.devices[direction.reverse()]);
            if !self.pipes[direction].release(now, |frame| device.write(&frame).is_ok()) {
                break;
            }
            released += 1;
        }
        released > 0
    }

    fn read_packets(&mut self, direction: Direction) -> io::Result<()> {
        // Each release can draw several packets out of a sender, and they must not wait unseen.
        for _ in 0..4 * BATCH {
            match (&self.devices[direction]).read(&mut self.buffer) {
                Ok(length) => {
                    let now = self.now();
                    self.pipes[direction].offer(now, &Frame::new(&self.buffer[..length]));
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn publish(&self) {
        if let Ok(mut counters) = self.shared.counters.lock() {
            *counters = Counters {
                forward: self.pipes.forward.tally(),
                back: self.pipes.back.tally(),
                tolerance_us: self.tolerance.as_micros() as u64,
            };
        }
    }

    fn time_to_next(&self, just_released: bool) -> Option<Duration> {
        let due = self
            .pipes
            .forward
            .next_due()
            .min(self.pipes.back.next_due());
        let wait = (due != Moment::NEVER).then(|| due - self.now())?;
        Some(if just_released && !wait.is_zero() {
            wait.max(SHORTEST_SLEEP)
        } else {
            wait
        })
    }
}
