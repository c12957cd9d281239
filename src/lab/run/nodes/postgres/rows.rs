//! Rows from a real server's `COPY`, read by walsim's own receiver.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio_postgres::Client;

use super::Deployment;
use super::process::Process;

use crate::backends::postgres::{Disk, Server, SqlContext};
use crate::backends::transport::client::{KernelDial, RowReader};
use crate::backends::transport::{Meter, RealClock, on_own_runtime};
use crate::lab::run::experiment::Nodes;
use crate::lab::run::nodes::ROWS_VERIFIED;
use crate::lab::run::nodes::io_cost::io_cost;
use crate::lab::run::nodes::threads::{Endpoint, Exits, Spawner};
use crate::lab::run::sample::{Facts, Sample, Samples, StreamFacts};
use crate::network::tcp_settings::Role;
use crate::network::topology::NodeId;
use crate::protocol::conninfo::{ConnInfo, Secret, SslMode};
use crate::protocol::wire::rows::{DIGITS, LETTERS, RowSizes};
use crate::replication::streaming::{Latch, Shared};
use crate::results::ServerFacts;
use crate::spec::{PostgresNodes, RunSpec};
use crate::values::failure::Result;
use crate::values::units::Moment;
use crate::values::units::Size;

const READER: NodeId = NodeId::FIRST_STANDBY;
/// The table is copied again and again, so it only has to make the cost of each statement small.
const TABLE: Size = Size::mib(24);
const MOST_ROWS: u64 = 200_000;

pub struct RowServer {
    reader: Arc<RowReader>,
    reader_end: Shared<Option<Endpoint>>,
    spawner: Spawner,
    exits: Exits,
    admin: Client,
    /// The process that serves the reader.
    backend: Option<Process>,
    facts: ServerFacts,
    _server: Server,
    deployment: Deployment,
}

impl RowServer {
    pub fn start(spec: &RunSpec, sizes: &RowSizes, nodes: &PostgresNodes) -> Result<Self> {
        let (setup, deployment) = Deployment::prepare(spec, nodes, None)?;
        let Deployment {
            runtime,
            cluster,
            network,
        } = &deployment;
        network.enter_namespace(NodeId::PRIMARY)?;
        let mut server = cluster.start_primary(Disk::Simulated {
            fsync: Duration::ZERO,
            rate: None,
        })?;
        let (admin, conninfo) =
            runtime.block_on(prepare(&mut server, nodes.tls, sizes, cluster.address))?;
        let reader = Arc::new(RowReader {
            conninfo,
            sizes: sizes.clone(),
            volume: spec.measuring.volume(),
            repeats: true,
            latch: Latch::default(),
            stats: Shared::default(),
            meter: Meter::default(),
        });
        let (spawner, exits) = Spawner::start(Arc::clone(network));
        let reader_end = Shared::default();
        let (own_reader, own_end, epoch) = (Arc::clone(&reader), reader_end.clone(), spawner.epoch);
        let watch = move |socket: &Socket| {
            *own_end.lock() = Some(Endpoint::watch(socket, Role::Receiver)?);
            Ok(())
        };
        let mut dial = KernelDial {
            tcp: *spec.topology.tcp(READER),
            watch,
        };
        spawner.spawn(READER, move || {
            on_own_runtime(async { own_reader.read(&mut dial, &RealClock::new(epoch)?).await })
        })?;
        Ok(Self {
            reader,
            reader_end,
            spawner,
            exits,
            admin,
            backend: None,
            facts: setup.facts()?,
            _server: server,
            deployment,
        })
    }

    fn find_backend(&self) -> Result<Option<Process>> {
        let query = self.admin.query_opt(
            "SELECT pid FROM pg_stat_activity WHERE usename = 'reader'",
            &[],
        );
        let row = self
            .deployment
            .runtime
            .block_on(query)
            .or_explain("cannot find the backend")?;
        Ok(row.map(|row| Process::new(row.get::<_, i32>(0) as u32)))
    }
}

impl Nodes for RowServer {
    fn sample(&mut self, _: Moment) -> Result<Samples> {
        self.exits.wait_for_sample()?;
        if self.backend.is_none() && self.reader.stats.lock().progress.started.is_some() {
            self.backend = self.find_backend()?;
        }
        let (backend, network) = (self.backend.as_ref(), &self.deployment.network);
        let reading = self.reader_end.lock().as_mut().and_then(|end| {
            end.look();
            end.times()
        });
        let sample = Sample {
            is_complete: self.exits.has_ended(READER),
            wire_bytes: Some(self.reader.meter.read().received),
            tcp: backend.and_then(Process::tcp),
            cpu: network.cpu(backend.and_then(Process::times), reading),
            ..Sample::of_row_reader(&self.reader.stats.lock(), self.spawner.now())
        };
        network.add_counters([(READER, sample)].into())
    }

    fn open_window(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Facts> {
        let bytes = self.reader.stats.lock().progress.bytes;
        let facts = StreamFacts {
            receive_buffer: self.reader_end.lock().as_ref().and_then(|end| end.buffer),
            io: io_cost(bytes, None, self.reader.meter.read()),
            ..self.deployment.network.facts(READER)
        };
        self.reader.latch.stop();
        self.exits.wait_for(READER)?;
        Ok(Facts {
            streams: [(READER, facts)].into(),
            verified: ROWS_VERIFIED.to_owned(),
            servers: Some(self.facts.clone()),
            ..Facts::default()
        })
    }
}

/// Fills the table, and gives a connection to watch by and the way in for the reader.
async fn prepare(
    server: &mut Server,
    tls: bool,
    sizes: &RowSizes,
    address: Option<SocketAddr>,
) -> Result<(Client, ConnInfo)> {
    let (admin, password) = (
        server.connect().await?,
        format!("{:032x}", rand::random::<u128>()),
    );
    let script = format!(
        "{}; CREATE ROLE reader LOGIN PASSWORD '{password}'; GRANT SELECT ON rows TO reader",
        table(sizes)
    );
    admin
        .batch_execute(&script)
        .await
        .or_explain("cannot make the rows")?;
    let mut conninfo = address.map_or_else(
        || server.info.clone(),
        |address| ConnInfo::direct(address.into()),
    );
    conninfo.user = "reader".to_owned();
    if tls {
        conninfo.ssl_mode = SslMode::Require;
    }
    Ok((admin, conninfo.with_password(Secret::new(password))))
}

/// Large values are stored uncompressed. `CLUSTER` undoes the filling of gaps, which disturbs the order.
fn table(sizes: &RowSizes) -> String {
    let each = sizes.each().len() as u64;
    let count = (TABLE.bytes() / sizes.round().bytes()).clamp(1, MOST_ROWS / each) * each;
    let list = sizes
        .each()
        .iter()
        .map(|size| size.bytes().to_string())
        .collect::<Vec<_>>()
        .join(",");
    format!(
        "CREATE UNLOGGED TABLE rows (number int PRIMARY KEY, data text NOT NULL);
         ALTER TABLE rows ALTER data SET STORAGE EXTERNAL;
         INSERT INTO rows
         SELECT number, rpad(right(lpad(to_hex(number), {DIGITS}, '0'), size), size, '{LETTERS}')
         FROM generate_series(0, {count} - 1) number, LATERAL (SELECT (ARRAY[{list}])[number % \
         {each} + 1] size) _;
         CLUSTER rows USING rows_pkey"
    )
}
