//! How much worse each cost may be, with the others as they are, before a `yes` is one no longer.

use serde::{Deserialize, Serialize};

use super::details::objects;
use crate::values::words;

objects! {
    /// Each is the worst value that was played and judged `yes`, as text that its flag accepts. It is null if no
    /// value turns the verdict.
    pub struct Margins {
        /// The highest factor on the load that is still a `yes`.
        pub wal_rate: Option<String>,
        /// The worst value that is, or null if none turns the verdict.
        pub apply_rate: Option<String>,
        /// See above.
        pub disk_rate: Option<String>,
        /// See above.
        pub fsync: Option<String>,
        /// See above.
        pub loss: Option<String>,
        /// See above.
        pub bandwidth: Option<String>,
    }
}

impl Margins {
    /// None if nothing turns the verdict.
    pub fn sentence(&self) -> Option<String> {
        let clause = |margin: &Option<String>, before: &str, after: &str| {
            margin.as_ref().map(|it| format!("{before} {it}{after}"))
        };
        let clauses = [
            clause(&self.wal_rate, "the load is at most", " times as high"),
            clause(&self.apply_rate, "replay does", ""),
            clause(&self.disk_rate, "the disk writes", ""),
            clause(&self.fsync, "an fsync takes at most", ""),
            match self.loss.as_deref() {
                Some("0%") => Some("no packet is lost".to_owned()),
                _ => clause(&self.loss, "loss is at most", ""),
            },
            clause(&self.bandwidth, "the link has", ""),
        ];
        let clauses: Vec<_> = clauses.into_iter().flatten().collect();
        (!clauses.is_empty()).then(|| {
            let list = words::list(&clauses);
            format!("This holds while {list}. Each was tried with the others unchanged.")
        })
    }
}
