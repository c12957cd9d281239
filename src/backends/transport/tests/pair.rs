//! A sender and a receiver joined by a [`Path`].

use std::cell::RefCell;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::pipe::{Path, PipeEnd, pipe};
use crate::backends::transport::client::{Client, Dial, Request, Storage};
use crate::backends::transport::server::{ConnectionHandle, Server};
use crate::lab::run::{open_source, server_for};
use crate::protocol::conninfo::{ConnInfo, SocketOptions, Target};
use crate::protocol::wire::stream::{Message, Positions};
use crate::replication::receiver::{self, Connected, Receiver, Upstream, Verified};
use crate::replication::streaming::{Break, Clock, Latch, Shared, VirtualClock};
use crate::spec::Settings;
use crate::values::failure::{Failure, Result};
use crate::values::units::Moment;
use crate::wal::lsn::{Lsn, Span};

/// What the receiver's loop did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Connected(Lsn),
    Message(Message),
    Wrote(Span),
    Synced,
    Replied(Positions, bool),
}

pub struct Pair {
    pub path: Path,
    pub server: Server,
    pub receiver: receiver::Config,
    pub start: Lsn,
    pub patience: Duration,
    /// Rewrites each message before the receiver's loop sees it.
    pub tamper: fn(Message) -> Message,
}

pub struct Outcome {
    pub result: Result<()>,
    pub stats: receiver::Stats,
    pub events: Vec<(Moment, Event)>,
    /// How each of the sender's connections ended.
    pub sessions: Vec<Result<(), Break>>,
}

impl Outcome {
    pub fn messages(&self) -> Vec<(Span, Lsn)> {
        let wal = |(_, event): &(Moment, Event)| match *event {
            Event::Message(Message::Wal { span, flushed }) => Some((span, flushed)),
            _ => None,
        };
        self.events.iter().filter_map(wal).collect()
    }

    /// The receiver's complaint about a broken invariant.
    #[track_caller]
    pub fn broken_rule(self) -> String {
        let failure = self.result.unwrap_err();
        assert_eq!(failure.exit_status(), 3, "{failure}");
        failure.message
    }
}

impl Pair {
    /// From `name=value` words.
    pub fn new(settings: &str) -> Self {
        let texts = settings
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap());
        let settings = Settings::from_texts(
            &texts
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
        .unwrap();
        let source = open_source(&settings.source()).unwrap();
        let (receiver, start) = (settings.receiver(source.end()), source.start());
        let server = server_for(&settings.server(), source);
        Self {
            path: Path::default(),
            server,
            receiver,
            start,
            patience: Duration::from_secs(600),
            tamper: |message| message,
        }
    }

    pub fn run(&self) -> Outcome {
        let (clock, accepted) = (VirtualClock::default(), RefCell::new(Vec::new()));
        let request = Request {
            conninfo: ConnInfo::direct(Target::Unix("pipe".into())),
            slot: None,
            start: Some(self.start),
            storage: Storage::default(),
            compression: crate::values::units::OrAuto::Auto,
        };
        let client = Client::new(
            request,
            PipeDial {
                path: &self.path,
                clock: &clock,
                accepted: &accepted,
            },
        );
        let mut spy = Spy {
            client,
            clock: &clock,
            tamper: self.tamper,
            events: Vec::new(),
        };
        let receiver = Receiver {
            cascade: None,
            recovery: None,
            stalls: Default::default(),
            config: self.receiver,
            latch: Latch::default(),
            stats: Shared::default(),
            journal: Default::default(),
        };
        let mut sessions = Vec::new();
        let result = clock.run(async {
            tokio::select! {
                biased;
                result = receiver.follow(&mut spy, &clock) => result,
                () = self.serve(&accepted, &clock, &mut sessions) => unreachable!("a sender serves for ever"),
                () = clock.sleep(self.patience) => Err(Failure::failed("out of patience")),
            }
        });
        let stats = *receiver.stats.lock();
        Outcome {
            result: result.unwrap(),
            stats,
            events: spy.events,
            sessions,
        }
    }

    async fn serve(
        &self,
        accepted: &RefCell<Vec<PipeEnd>>,
        clock: &VirtualClock,
        ended: &mut Vec<Result<(), Break>>,
    ) {
        type Session<'a> = Pin<Box<dyn Future<Output = Result<(), Break>> + 'a>>;
        let mut sessions: Vec<Session> = Vec::new();
        std::future::poll_fn(|context| {
            for socket in accepted.take() {
                let handle = ConnectionHandle {
                    standby: Some(crate::network::topology::NodeId::FIRST_STANDBY),
                    ..ConnectionHandle::default()
                };
                sessions.push(Box::pin(async move {
                    self.server.serve(socket, &handle, clock).await
                }));
            }
            sessions.retain_mut(|session| {
                session
                    .as_mut()
                    .poll(context)
                    .map(|outcome| ended.push(outcome))
                    .is_pending()
            });
            Poll::Pending
        })
        .await
    }
}

struct PipeDial<'a> {
    path: &'a Path,
    clock: &'a VirtualClock,
    accepted: &'a RefCell<Vec<PipeEnd>>,
}

impl Dial for PipeDial<'_> {
    type Socket = PipeEnd;

    async fn dial(&mut self, _: &Target, _: &SocketOptions) -> Result<PipeEnd, Break> {
        let [near, far] = pipe(self.path, self.clock);
        self.accepted.borrow_mut().push(far);
        Ok(near)
    }
}

/// Notes what passes between the loop and the real client.
struct Spy<'a> {
    client: Client<PipeDial<'a>>,
    clock: &'a VirtualClock,
    tamper: fn(Message) -> Message,
    events: Vec<(Moment, Event)>,
}

impl Spy<'_> {
    fn note(&mut self, event: Event) {
        self.events.push((self.clock.now(), event));
    }
}

impl Upstream for Spy<'_> {
    async fn connect(&mut self, resume: Option<Lsn>) -> Result<Connected, Break> {
        let connected = self.client.connect(resume).await?;
        assert_eq!(
            resume.unwrap_or(connected.start),
            connected.start,
            "it resumed elsewhere than it had flushed"
        );
        self.note(Event::Connected(connected.start));
        Ok(connected)
    }

    fn disconnect(&mut self) {
        self.client.disconnect();
    }

    async fn next_timeline(&mut self) -> Result<Lsn, Break> {
        self.client.next_timeline().await
    }

    fn read_available(&mut self) -> Result<(), Break> {
        self.client.read_available()
    }

    fn next_message(&mut self) -> Result<Option<Message>, Break> {
        let message = self.client.next_message()?.map(self.tamper);
        Ok(message.inspect(|&message| self.note(Event::Message(message))))
    }

    fn send_status(&mut self, positions: Positions, wants_reply: bool) -> Result<(), Break> {
        self.note(Event::Replied(positions, wants_reply));
        self.client.send_status(positions, wants_reply)
    }

    async fn ready(&mut self) {
        self.client.ready().await;
    }

    fn verify(&mut self, span: Span) -> Result<Verified> {
        self.client.verify(span)
    }

    fn write(&mut self, part: Span) -> Result<()> {
        self.note(Event::Wrote(part));
        self.client.write(part)
    }

    fn sync(&mut self) -> Result<()> {
        self.note(Event::Synced);
        self.client.sync()
    }
}
