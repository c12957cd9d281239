//! Watches live servers, and collects the evidence for a diagnosis.
//!
//! Each server has one connection and a loop of its own, so a standby that is far away or down does not hold up the
//! looks at the others.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep};

use crate::answers::diagnosis::{HostSettings, Watch};
use crate::backends::postgres::inspect::Inspector;
use crate::network::tcp_settings::BufferMax;
use crate::protocol::conninfo::ConnInfo;
use crate::results::observation::{Incident, TimeOfDay};
use crate::spec::LagTarget;
use crate::sys;
use crate::values::failure::Result;
use crate::values::units::Spelling;

/// The watch starts once every standby has answered or failed, so one that is down must not take long.
const STANDBY_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Observer {
    first: Inspector,
    standbys: Vec<Standby>,
    notebook: Notebook,
}

/// A server that `--standby` names.
struct Standby {
    /// Its place among all the servers.
    index: usize,
    info: ConnInfo,
    inspector: Result<Inspector>,
}

/// Where the loops of all servers write their looks.
struct Notebook {
    watch: RefCell<Watch>,
    start: Instant,
}

/// The servers that a connection string names, without anything else that it holds.
pub fn label(info: &ConnInfo) -> String {
    let targets: Vec<_> = info.targets().iter().map(ToString::to_string).collect();
    targets.join(",")
}

impl Observer {
    /// Connects, and takes the first look. Only the first server must answer.
    pub async fn start(
        server: ConnInfo,
        standbys: Vec<ConnInfo>,
        max_lag: Option<LagTarget>,
    ) -> Result<Self> {
        let labels = [&server].into_iter().chain(&standbys).map(label).collect();
        let (first, mut standbys) = tokio::join!(
            Inspector::connect(server),
            join_all((1..).zip(standbys).map(Standby::new))
        );
        let mut first = first?;
        let notebook = Notebook {
            watch: Watch::new(
                labels,
                host_settings(),
                max_lag,
                TimeOfDay(SystemTime::now()),
            )
            .into(),
            start: Instant::now(),
        };
        let (look, _) = tokio::join!(
            notebook.look(0, &mut first),
            join_all(standbys.iter_mut().map(|standby| standby.look(&notebook)))
        );
        look.map(|()| Self {
            first,
            standbys,
            notebook,
        })
    }

    /// Looks until `duration` has passed. What was seen is kept if this fails or is dropped.
    /// `progress` is called after each look, with the incidents that began or ended.
    pub async fn follow(
        &mut self,
        duration: Duration,
        interval: Duration,
        progress: impl Fn(&Watch, &[Incident]),
    ) -> Result<()> {
        let (started, interval) = (Instant::now(), interval.min(duration));
        let notebook = &self.notebook;
        let standbys =
            (self.standbys.iter_mut()).map(|it| it.follow(notebook, ticks(started, interval)));
        let first = async {
            let mut ticks = ticks(started, interval);
            loop {
                ticks.tick().await;
                notebook.look(0, &mut self.first).await?;
                let mut watch = notebook.watch.borrow_mut();
                let is_over = started.elapsed() + interval / 2 >= duration;
                let news = if is_over { Vec::new() } else { watch.review() };
                progress(&watch, &news);
                if is_over {
                    return Ok(());
                }
            }
        };
        let standbys = async {
            join_all(standbys).await;
            std::future::pending().await
        };
        tokio::select! {
            ending = first => ending,
            ending = standbys => ending,
        }
    }

    pub fn finish(self) -> Watch {
        self.notebook.watch.into_inner()
    }
}

fn host_settings() -> HostSettings {
    let sysctl = |name| sys::read_sysctl(name).ok();
    let seconds = sysctl("net.ipv4.tcp_min_rtt_wlen").and_then(|it| it.parse().ok());
    HostSettings {
        tcp_wmem: sysctl("net.ipv4.tcp_wmem").and_then(|it| BufferMax::parse(&it).ok()),
        slow_start_after_idle: sysctl("net.ipv4.tcp_slow_start_after_idle").map(|it| it != "0"),
        min_rtt_window: seconds.map(Duration::from_secs),
    }
}

fn ticks(started: Instant, interval: Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(started + interval, interval);
    // Looks that catch up in quick succession would look like bursts of WAL.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl Notebook {
    /// A socket is found only on the server's own host. Elsewhere the answer says what it would tell.
    async fn look(&self, index: usize, inspector: &mut Inspector) -> Result<()> {
        let mut look = inspector.look().await?;
        look.at = self.start.elapsed();
        let port = inspector
            .facts
            .setting("port")
            .and_then(|port| port.parse().ok());
        for sender in look.senders.iter_mut().flatten() {
            if let Some((port, peer)) = port.zip(sender.address.zip(sender.port)) {
                let found = sys::find_connection(port, SocketAddr::from(peer));
                sender.tcp = found.unwrap_or_default().map(Box::new);
            }
        }
        self.watch
            .borrow_mut()
            .record(index, &inspector.facts, look);
        Ok(())
    }
}

impl Standby {
    async fn new((index, mut info): (usize, ConnInfo)) -> Self {
        info.connect_timeout.get_or_insert(STANDBY_CONNECT_TIMEOUT);
        let inspector = Inspector::connect(info.clone()).await;
        Self {
            index,
            info,
            inspector,
        }
    }

    async fn look(&mut self, notebook: &Notebook) {
        if let Ok(inspector) = &mut self.inspector
            && let Err(failure) = notebook.look(self.index, inspector).await
        {
            self.inspector = Err(failure);
        }
        if let Err(failure) = &self.inspector {
            let mut watch = notebook.watch.borrow_mut();
            watch.record_failure(self.index, failure.message.clone());
        }
    }

    /// Never ends.
    async fn follow(&mut self, notebook: &Notebook, mut ticks: Interval) {
        loop {
            if self.inspector.is_err() {
                sleep(RECONNECT_INTERVAL).await;
                self.inspector = Inspector::connect(self.info.clone()).await;
            }
            ticks.tick().await;
            self.look(notebook).await;
        }
    }
}
