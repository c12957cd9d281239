//! Stores each message with pgwire-replication, and confirms each commit and keepalive.

use std::io::Write;
use std::time::Duration;

use pgwire_replication::{ReplicationClient, ReplicationConfig, client::ReplicationEvent};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let env = |name| std::env::var(name).unwrap();
    let path = env("WALSIM_DIR") + "/rows";
    let mut rows = std::fs::File::options().create(true).append(true).open(path)?;
    let (slot, publication) = (env("WALSIM_SLOT"), env("WALSIM_PUBLICATION"));
    let config = ReplicationConfig::new(env("PGHOST"), env("PGUSER"), "", env("PGDATABASE"), slot, publication)
        .with_port(env("PGPORT").parse()?)
        .with_status_interval(Duration::from_secs(1))
        .with_wakeup_interval(Duration::from_secs(1));
    let mut client = ReplicationClient::connect(config).await?;
    while let Some(event) = client.recv().await? {
        match event {
            ReplicationEvent::XLogData { data, .. } => rows.write_all(&data)?,
            ReplicationEvent::Commit { end_lsn: position, .. }
            | ReplicationEvent::KeepAlive { wal_end: position, .. } => {
                rows.sync_data()?;
                client.update_applied_lsn(position);
            }
            _ => {}
        }
    }
    Err("the stream ended".into())
}
