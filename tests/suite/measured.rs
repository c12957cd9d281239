//! The measured figures in `tests/measured`. The model's tests and the manual's tables both come from them.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

fn read<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/measured")
        .join(name);
    let mut reader = csv::ReaderBuilder::new()
        .comment(Some(b'#'))
        .from_path(path)
        .unwrap();
    let rows: Vec<T> = reader.deserialize().map(Result::unwrap).collect();
    assert!(!rows.is_empty(), "{name} is empty");
    rows
}

/// A row of `throughput.csv`. The figures are in MiB/s.
#[derive(Deserialize)]
pub struct Throughput {
    pub segment_fill_ms: u32,
    pub rtt_ms: u32,
    pub tcp_wmem: String,
    pub tcp_rmem: String,
    pub fsync_ms: u32,
    pub max_wal_send: String,
    pub real: f64,
    pub simulated: f64,
    pub model: f64,
}

impl Throughput {
    pub fn all() -> Vec<Self> {
        read("throughput.csv")
    }

    /// The flags of `walsim run` for this row, all but `--max-wal-send`.
    pub fn setup(&self) -> String {
        format!(
            "--queue 256MiB --segment-fill {}ms --rtt {}ms --tcp-wmem {} --tcp-rmem {} --fsync \
             {}ms",
            self.segment_fill_ms, self.rtt_ms, self.tcp_wmem, self.tcp_rmem, self.fsync_ms
        )
    }
}

/// A row of `small-send-buffer.csv`. The figure is in MiB/s.
#[derive(Deserialize)]
pub struct SmallSendBuffer {
    pub tcp_wmem: String,
    pub max_wal_send: String,
    pub real: f64,
}

impl SmallSendBuffer {
    pub fn all() -> Vec<Self> {
        read("small-send-buffer.csv")
    }
}

/// A row of `clusters.csv`. The figures are in milliseconds.
#[derive(Deserialize)]
pub struct ClusterFigure {
    /// Where a result has it, as a JSON pointer.
    pub figure: String,
    pub real: f64,
    pub flags: String,
}

impl ClusterFigure {
    pub fn all() -> Vec<Self> {
        read("clusters.csv")
    }
}

/// A row of `row-locks.csv`. The figure is in commits a second.
#[derive(Deserialize)]
pub struct RowLocks {
    pub workload: String,
    pub rtt_ms: u32,
    pub scale: u32,
    pub clients: u32,
    pub real: f64,
}

impl RowLocks {
    pub fn all() -> Vec<Self> {
        read("row-locks.csv")
    }
}

/// The body of a table, with one line for each set-up and its chunk sizes side by side.
fn table_body() -> String {
    let mut rows = Throughput::all();
    rows.retain(|row| row.segment_fill_ms == 0);
    let line = |chunks: &[Throughput]| {
        let sizes: Vec<_> = chunks.iter().map(|row| &row.max_wal_send).collect();
        assert_eq!(sizes, ["128KiB", "16MiB"]);
        let both = |figure: fn(&Throughput) -> f64| {
            format!("{:.1}/{:.1}", figure(&chunks[0]), figure(&chunks[1]))
        };
        let row = &chunks[0];
        format!(
            "| {}ms | {} | {} | {}ms | {} | {} | {} |\n",
            row.rtt_ms,
            row.tcp_wmem,
            row.tcp_rmem,
            row.fsync_ms,
            both(|row| row.real),
            both(|row| row.simulated),
            both(|row| row.model)
        )
    };
    rows.chunk_by(|a, b| a.setup() == b.setup())
        .map(line)
        .collect()
}

/// After changing the data, run this test with `WALSIM_UPDATE_DOCS=1` to rewrite the tables.
#[test]
fn the_tables_in_the_docs_show_the_measured_figures() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/accuracy.md");
    let present = std::fs::read_to_string(path).unwrap();
    let mut wanted = present.clone();
    let head = format!(
        "| fsync | Real | Simulated | Model |\n{}|\n",
        "|---".repeat(7)
    );
    let start = wanted.find(&head).expect(&head) + head.len();
    let end = start + wanted[start..].find("\n\n").unwrap() + 1;
    wanted.replace_range(start..end, &table_body());
    if std::env::var_os("WALSIM_UPDATE_DOCS").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(
            present == wanted,
            "docs/reference/accuracy.md differs from tests/measured; see this test's comment"
        );
    }
}
