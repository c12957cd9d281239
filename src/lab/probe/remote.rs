//! All that a probe does on the network. Every step has a deadline.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use socket2::Socket;

use crate::answers::path::TcpSample;
use crate::backends::transport::client::{Client, Dial, Inquiry, KernelDial, Request, Storage};
use crate::backends::transport::probe::{
    MAX_RATE, SAMPLE_INTERVAL, STREAM_NAME, SenderHost, SenderSample,
};
use crate::backends::transport::{RealClock, on_own_runtime};
use crate::lab::run::{Cpu, Sample, SenderTimes};
use crate::network::tcp_settings::TcpSettings;
use crate::protocol::conninfo::ConnInfo;
use crate::protocol::wire::Compression;
use crate::replication::receiver::{self, Receiver};
use crate::replication::streaming::{Latch, Shared};
use crate::sys::{SocketWatch, ThreadTimes, ThreadWatch};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Moment, OrAuto, Rate, Size, Spelling};

/// How long the sender has to let the probe in and to answer it.
const PATIENCE: Duration = Duration::from_secs(15);
/// Round trips are timed for this long, and within this range of counts.
const PING_TIME: Duration = Duration::from_secs(2);
const FEWEST_PINGS: usize = 9;
const MOST_PINGS: usize = 100;

/// A sender, and how to stream from it.
pub struct Remote<'a> {
    pub conninfo: &'a ConnInfo,
    pub cap: Option<Rate>,
}

/// Both ends of one stream.
pub struct Recording {
    /// On the receiver's clock. There is at least one, and each has its sender's part.
    pub samples: Vec<Sample>,
    pub started: Moment,
    pub receive_buffer: Option<Size>,
}

/// The receiver's end at one moment.
#[derive(Clone, Copy)]
struct ReceiverSample {
    sample: Sample,
    cpu: Option<ThreadTimes>,
    buffer: Option<Size>,
}

/// What the receiver's thread shows to the one that samples it.
#[derive(Default)]
struct Watches {
    socket: Option<SocketWatch>,
    thread: Option<ThreadWatch>,
}

impl Remote<'_> {
    /// Asks the sender about its host, and times round trips on the idle path.
    pub fn greet(&self) -> Result<(SenderHost, Vec<Duration>)> {
        within(PATIENCE, async {
            let mut inquiry = Inquiry::open(&self.for_new_stream(), &mut plain_dial()).await?;
            let host = inquiry.host().await?;
            if let Some(obstacle) = &host.obstacle {
                let obstacle = obstacle.replace(char::is_control, " ");
                return Err(Failure::input(obstacle).within("this sender cannot be probed"));
            }
            let (started, mut times) = (Instant::now(), Vec::new());
            while times.len() < FEWEST_PINGS
                || (times.len() < MOST_PINGS && started.elapsed() < PING_TIME)
            {
                times.push(inquiry.round_trip().await?);
            }
            inquiry.close();
            Ok((host, times))
        })
    }

    /// Streams for `length`, and then closes the connection, which drops what is still on its way. With
    /// `scratch`, the WAL is written and synced in that directory.
    pub fn record(
        &self,
        length: Duration,
        rtt: Duration,
        config: receiver::Config,
        scratch: Option<PathBuf>,
        on_second: &mut dyn FnMut(Rate),
    ) -> Result<Recording> {
        let conninfo = self.for_new_stream();
        let request = Request {
            conninfo: conninfo.clone(),
            slot: None,
            start: None,
            storage: Storage {
                directory: None,
                really_syncs: scratch.is_some(),
                scratch,
            },
            compression: OrAuto::Given(Compression::None),
        };
        let received = receive(request, config, length, on_second)?;
        // A long stream has many samples, and they cross the same path.
        let sent = within(PATIENCE + length / 4, async {
            let mut inquiry = Inquiry::open(&conninfo, &mut plain_dial()).await?;
            let samples = inquiry.samples().await;
            inquiry.close();
            samples
        })?;
        Recording::join(&received, &sent, rtt)
    }

    fn for_new_stream(&self) -> ConnInfo {
        let mut conninfo = self.conninfo.clone();
        let options = conninfo.options.get_or_insert_default();
        *options += &format!(" -c {STREAM_NAME}={:032x}", rand::random::<u128>());
        if let Some(cap) = self.cap {
            *options += &format!(" -c {MAX_RATE}={}", cap.spell());
        }
        conninfo
    }
}

fn plain_dial() -> impl Dial {
    KernelDial {
        tcp: TcpSettings::PLAIN,
        watch: |_: &Socket| Ok(()),
    }
}

fn no_answer(time: Duration) -> Failure {
    Failure::failed(format!(
        "the sender did not answer within {} s",
        time.as_secs()
    ))
}

fn within<T>(time: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    on_own_runtime(async {
        let outcome = tokio::time::timeout(time, work).await;
        outcome.map_err(|_| no_answer(time))?
    })
}

/// Runs the receiver's loop on a thread of its own, and samples it from this one.
fn receive(
    request: Request,
    config: receiver::Config,
    length: Duration,
    on_second: &mut dyn FnMut(Rate),
) -> Result<Vec<ReceiverSample>> {
    let (epoch, watches) = (Instant::now(), Shared::<Watches>::default());
    let receiver = Receiver {
        config,
        latch: Latch::default(),
        stats: Shared::default(),
        journal: Default::default(),
        cascade: None,
        recovery: None,
        stalls: Default::default(),
    };
    let (latch, stats, own_watches) = (
        receiver.latch.clone(),
        receiver.stats.clone(),
        watches.clone(),
    );
    let dial = KernelDial {
        tcp: TcpSettings::PLAIN,
        watch: move |socket: &Socket| {
            *own_watches.lock() = Watches {
                socket: SocketWatch::new(socket).ok(),
                thread: ThreadWatch::current(),
            };
            Ok(())
        },
    };
    let follow = move || {
        let mut client = Client::new(request, dial);
        on_own_runtime(async { receiver.follow(&mut client, &RealClock::new(epoch)?).await })
    };
    let thread = std::thread::Builder::new().name("receiver".to_owned());
    let thread = thread.spawn(follow).or_fail("cannot start a thread")?;

    let (mut samples, mut shown) = (Vec::new(), (Moment::START, Size::ZERO));
    while !thread.is_finished() {
        std::thread::sleep(SAMPLE_INTERVAL);
        let sample = Sample::of_wal_receiver(&stats.lock(), Moment::START + epoch.elapsed());
        let Some(started) = sample.progress.started else {
            if epoch.elapsed() > PATIENCE {
                latch.stop();
                return Err(no_answer(PATIENCE));
            }
            continue;
        };
        let watches = watches.lock();
        let socket = watches.socket.and_then(|socket| socket.copy());
        let buffer = socket.as_ref().and_then(|it| it.recv_buffer_size().ok());
        samples.push(ReceiverSample {
            sample,
            cpu: watches.thread.as_ref().and_then(ThreadWatch::read),
            buffer: buffer.map(|bytes| Size(bytes as u64)),
        });
        let since = sample.at - shown.0.max(started);
        if since >= Duration::from_secs(1) {
            on_second(Rate::of(sample.progress.bytes - shown.1, since));
            shown = (sample.at, sample.progress.bytes);
        }
        if sample.at - started >= length {
            latch.stop();
            break;
        }
    }
    let outcome = thread.join();
    let outcome = outcome.map_err(|_| Failure::failed("the receiver's thread panicked"))?;
    outcome.map_err(|failure| failure.within("the stream ended early"))?;
    Ok(samples)
}

impl Recording {
    /// Gives each of the receiver's samples the sender's latest. The sender began half a round trip earlier.
    fn join(received: &[ReceiverSample], sent: &[SenderSample], rtt: Duration) -> Result<Self> {
        let joined = |ReceiverSample { sample, cpu, .. }: &ReceiverSample| {
            let at = Moment::START + (sample.at - sample.progress.started?) + rtt / 2;
            let sender = sent[..sent.partition_point(|it| it.at <= at)].last()?;
            Some(Sample {
                tcp: Some(sender.tcp),
                sender: Some(SenderTimes {
                    reading: sender.reading,
                    blocked: sender.blocked,
                    ..SenderTimes::default()
                }),
                cpu: sender.cpu.zip(*cpu).map(|(sender, receiver)| Cpu {
                    sender,
                    receiver,
                    emulator: None,
                }),
                ..*sample
            })
        };
        let samples: Vec<_> = received.iter().filter_map(joined).collect();
        let started = samples.first().and_then(|first| first.progress.started);
        Ok(Self {
            started: started.ok_or_else(|| {
                Failure::failed("the sender could not sample the stream, which takes Linux 4.10")
            })?,
            samples,
            receive_buffer: received.iter().rev().find_map(|it| it.buffer),
        })
    }

    pub fn tcp(&self) -> Vec<TcpSample> {
        let of = |sample: &Sample| sample.tcp.map(|tcp| TcpSample { at: sample.at, tcp });
        self.samples.iter().filter_map(of).collect()
    }
}
