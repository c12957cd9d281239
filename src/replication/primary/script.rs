//! What the clients' transactions do.

use std::path::PathBuf;

use crate::values::units::{BadValue, Spelling};

/// The value of the setting `workload`. All but the first are scripts for pgbench.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Script {
    /// Each commit writes `commit_size` of WAL, and touches no row.
    Messages,
    TpcbLike,
    SimpleUpdate,
    /// Inserts into two indexes of random keys.
    RandomIndex,
    /// Inserts wide rows into a table that has no index.
    Bulk,
    File(PathBuf),
}

const FILE_PREFIX: &str = "script:";

impl Spelling for Script {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let named = [
            Self::Messages,
            Self::TpcbLike,
            Self::SimpleUpdate,
            Self::RandomIndex,
            Self::Bulk,
        ];
        let word = text.trim().to_ascii_lowercase().replace('_', "-");
        let file = text.trim().strip_prefix(FILE_PREFIX);
        match file.filter(|path| !path.is_empty()) {
            Some(path) => PathBuf::parse(path).map(Self::File),
            None => named
                .into_iter()
                .find(|it| it.spell() == word)
                .ok_or_else(|| {
                    BadValue::new(
                        text,
                        "is not one of messages, tpcb-like, simple-update, random-index, bulk or \
                         script:FILE",
                    )
                }),
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::Messages => "messages".to_owned(),
            Self::TpcbLike => "tpcb-like".to_owned(),
            Self::SimpleUpdate => "simple-update".to_owned(),
            Self::RandomIndex => "random-index".to_owned(),
            Self::Bulk => "bulk".to_owned(),
            Self::File(path) => format!("{FILE_PREFIX}{}", path.spell()),
        }
    }
}
