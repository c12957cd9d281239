//! What each kind of warning means, for `walsim explain` and the manual.

use crate::values::glossary::Entry;

pub const WARNING_GLOSSARY: &[Entry] = &[
    Entry::new(
        "message-outlasts-timeout",
        "One message takes longer on this link than `wal_receiver_timeout`. Only a whole message \
         resets that timeout, so the standby hangs up and starts the message again for ever.",
    ),
    Entry::new(
        "cascading-candidate",
        "`synchronous_standby_names` lists a standby that streams from another. Commits never \
         wait for such a one.",
    ),
    Entry::new(
        "volume-is-written-live",
        "With `wal_rate`, `volume` ends the run once that much is written. For a standby that \
         starts that far behind, give `base_backup`.",
    ),
    Entry::new(
        "volume-takes-long",
        "All of `volume` is sent as WAL, which takes half an hour or more. `base_backup` answers \
         for a copy of that size in seconds.",
    ),
    Entry::new(
        "wal",
        "The WAL in `wal_dir` has something that you should know of, such as a second branch.",
    ),
    Entry::new(
        "transactions-failed",
        "Some transactions ended in a deadlock or a serialization failure, and are not counted.",
    ),
    Entry::new(
        "ended-in-warmup",
        "The volume ran out during the warm-up, so the figure covers TCP's slow start too.",
    ),
    Entry::new(
        "ended-before-outage",
        "The volume ran out before an outage began.",
    ),
    Entry::new(
        "never-settled",
        "Throughput was still changing when the warm-up had to end. Give a longer `warmup`.",
    ),
    Entry::new(
        "drifted",
        "The two halves of the window differ in throughput by more than 15%, or 45% under loss.",
    ),
    Entry::new(
        "stalled",
        "The standby stopped flushing, and the run gave up waiting. The silence counts in the \
         figure.",
    ),
    Entry::new(
        "few-deliveries",
        "Fewer than four flushes fell in the window. Give a longer `duration`.",
    ),
    Entry::new(
        "few-round-trips",
        "The window was under ten round trips. Give a longer `duration`.",
    ),
    Entry::new(
        "few-losses",
        "Fewer than five losses fell in the window, so the figure varies much with the seed.",
    ),
    Entry::new(
        "waited-for-core",
        "A thread of the lab waited for a core 30% of the time or more. Free a core.",
    ),
    Entry::new(
        "link-fell-behind",
        "The emulator dropped or delayed packets unasked. Free a core, or lower the bandwidth.",
    ),
    Entry::new(
        "busy-writing-backlog",
        "A real primary had to write more backlog while it was measured. Give a shorter \
         `duration`.",
    ),
    Entry::new(
        "machine-was-the-limit",
        "This machine's CPU set the figure, and not the link.",
    ),
    Entry::new(
        "model-misses-autotuning",
        "Accidents of timing in the first second decide how fast Linux runs here. The warning \
         gives the range; plan for its lower end.",
    ),
    Entry::new(
        "headroom-run-failed",
        "The same set-up could not be played with a backlog, so the headroom is not known.",
    ),
    Entry::new(
        "while-measuring-headroom",
        "The machine was too busy while the capacity was measured.",
    ),
    Entry::new(
        "advice-run-failed",
        "The run with the advice failed, so the advice is not verified.",
    ),
    Entry::new(
        "advice-cannot-be-tried",
        "The advice changes nothing that the lab can set.",
    ),
];
