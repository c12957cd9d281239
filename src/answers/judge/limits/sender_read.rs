//! The sender waits for its reads of WAL.

use std::fmt;

use super::{Case, NOTABLE_STOPS, Resource, Rule, Sign};
use crate::answers::judge::cause::{Cause, Mechanism};
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::replication::sender::ChunkSize;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Size, Spelling};
use crate::values::words::{self, percent};

pub const RULE: Rule = Rule {
    limit: Limit::SenderRead,
    entry: Entry::new(
        "sender-read",
        "The WAL sender waits for its reads of WAL, or on the model compresses them, and sends \
         nothing meanwhile. Keep the WAL on faster storage. A larger `max_wal_send` reads more at \
         once, but needs a patched server.",
    ),
    remedies,
};

pub struct SlowReads {
    share: f64,
    chunk: ChunkSize,
    compresses: bool,
}

impl Sign for SlowReads {
    const LIMIT: Limit = Limit::SenderRead;

    fn of(run: &Observed) -> Option<Self> {
        let (sender, share) = (run.spec.wal()?.sender, run.activity().sender_reading);
        // A sender that makes synthetic WAL is "reading" too, but on its CPU.
        let is_idle_meanwhile = (run.window()?.cpu.as_ref())
            .is_some_and(|cpu| cpu.sender + cpu.waiting_for_core.unwrap_or(0.0) < share / 2.0);
        // A measured sender that compresses too slowly is short of CPU.
        let compresses = run.spec.is_modelled() && run.spec.compression().is_some();
        (!sender.read_latency.is_zero() || is_idle_meanwhile || compresses).then_some(Self {
            compresses,
            share,
            chunk: sender.rule.size,
        })
    }
}

impl Resource for SlowReads {
    fn used(&self) -> f64 {
        self.share
    }
}

impl fmt::Display for SlowReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The sender spent {} of its time reading {}chunks of {}, and sends nothing meanwhile.",
            percent(self.share),
            if self.compresses {
                "and compressing "
            } else {
                ""
            },
            self.chunk.spell()
        )
    }
}

pub fn stalls(run: &Observed) -> Option<Cause> {
    let reads = SlowReads::of(run)?;
    (reads.share > NOTABLE_STOPS).then(|| reads.cause())
}

fn remedies(case: &Case, mechanism: Mechanism) -> Vec<Remedy> {
    let Some(sender) = case.main.spec.wal().map(|wal| wal.sender) else {
        return Vec::new();
    };
    let chunk = sender.rule.size;
    let larger = ChunkSize::new(Size(chunk.size().bytes() * 16)).unwrap_or(ChunkSize::LARGEST);
    // A stock server has no such setting, and would not start with it. So there is no line to paste.
    let larger_chunks = Remedy::say(format!(
        "Read {} at once, which needs a server built with a larger MAX_SEND_SIZE.",
        larger.spell()
    ));
    let quicker = sender.read_latency / 4;
    let quicker_reads = Remedy::say(format!(
        "Keep {}'s WAL on storage that reads it in {}.",
        case.main.sending_host(),
        words::time(quicker)
    ));
    let remedies = [
        (mechanism == Mechanism::Rate && larger > chunk)
            .then(|| larger_chunks.set(Setting::MaxWalSend, &larger)),
        (!quicker.is_zero()).then(|| quicker_reads.set(Setting::ReadLatency, &quicker)),
    ];
    remedies.into_iter().flatten().collect()
}
