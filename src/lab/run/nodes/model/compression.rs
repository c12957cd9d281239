//! Compresses a sample of a run's WAL, to tell the model what compression gains and costs.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::backends::model::{Compressed, CompressionTable};
use crate::lab::run::source::open_source;
use crate::protocol::wire::stream::{Message, Timestamp};
use crate::protocol::wire::{Compression, Compressor, Outbox};
use crate::spec::{ModelSpec, RunSpec, SourceSpec};
use crate::values::failure::Result;
use crate::values::units::{Rate, Size};
use crate::wal::lsn::{Lsn, Span};

/// Neither method looks further back than this, so a larger payload shrinks no more.
const PIECE: Size = Size::mib(1);
const PIECES: u64 = 4;
const PAYLOADS: [u64; 7] = [
    256,
    1 << 10,
    4 << 10,
    16 << 10,
    64 << 10,
    128 << 10,
    1 << 20,
];
/// Of these, the quickest counts, as other work on the machine only ever adds time.
const TRIES: usize = 3;

pub fn table(spec: &RunSpec, model: &ModelSpec) -> Result<CompressionTable> {
    let Some(method) = spec.compression() else {
        return Ok(CompressionTable::default());
    };
    // All seeds share one sample, so that the runs of a sweep agree on the speed.
    static KNOWN: Mutex<BTreeMap<String, Vec<Compressed>>> = Mutex::new(BTreeMap::new());
    let unseeded = spec.with_seed(1);
    let source = unseeded.source().unwrap_or(&model.source);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let key = format!("{method:?} {source:?}");
    if !known.contains_key(&key) {
        let pieces = sample(source)?;
        let rows = PAYLOADS.map(|payload| measure(method, &pieces, Size(payload)));
        known.insert(key.clone(), rows.into());
    }
    let with_what_is_given = |row: &Compressed| Compressed {
        share: model.compressed_share.map_or(row.share, |it| it.fraction()),
        rate: model.compression_rate.map_or(row.rate, |it| it.rate()),
        ..*row
    };
    Ok(CompressionTable(
        known[&key].iter().map(with_what_is_given).collect(),
    ))
}

/// Real WAL differs from one part to the next, so the pieces are spread over it.
fn sample(spec: &SourceSpec) -> Result<Vec<Vec<u8>>> {
    let mut source = open_source(spec)?;
    source.freeze();
    let (start, whole) = (source.start(), source.end() - source.start());
    let step = match source.has_real_wal() || whole.bytes() < PIECES * PIECE.bytes() {
        true => whole.bytes() / PIECES,
        false => PIECE.bytes(),
    };
    let read = |number| {
        let mut piece = vec![0; PIECE.min(Size(step)).as_usize()];
        source.read(start + Size(number * step), &mut piece)?;
        Ok(piece)
    };
    (0..PIECES).map(read).collect()
}

fn measure(method: Compression, pieces: &[Vec<u8>], payload: Size) -> Compressed {
    let (mut compressor, mut outbox) = (Compressor::new(method), Outbox::default());
    let (mut before, mut after, mut time) = (0, 0, Duration::ZERO);
    for piece in pieces {
        let mut compress = || {
            let started = Instant::now();
            for bytes in piece.chunks(payload.as_usize()) {
                let start = Lsn::default();
                let end = start + Size(bytes.len() as u64);
                let (span, flushed) = (Span { start, end }, end);
                (Message::Wal { span, flushed }.encode(Timestamp(0), &mut outbox))
                    .copy_from_slice(bytes);
                before += outbox.pending().len();
                compressor.shorten(&mut outbox, 0);
                after += outbox.pending().len();
                outbox.truncate(0);
            }
            started.elapsed()
        };
        time += (0..TRIES).map(|_| compress()).min().unwrap_or_default();
    }
    let size = Size(pieces.iter().map(|piece| piece.len() as u64).sum());
    Compressed {
        payload,
        share: after as f64 / before as f64,
        rate: Some(Rate::of(size, time)),
    }
}
