//! The walsender of a subscription decodes too slowly.

use super::{Case, Rule, Use, busy_process};
use crate::answers::judge::observed::Observed;
use crate::answers::judge::real_servers::{self, MUCH_IO, configure, configured, share_in};
use crate::answers::remedy::Remedy;
use crate::results::Limit;
use crate::values::glossary::Entry;

pub const RULE: Rule = Rule {
    limit: Limit::Decoding,
    entry: Entry::new(
        "decoding",
        "In logical replication one walsender decodes all of the database's WAL, published or \
         not, and it is too slow. If it spills transactions to disk, raise \
         `logical_decoding_work_mem`. Otherwise it takes a faster core, simpler row filters or \
         less WAL.",
    ),
    remedies: |case, _| {
        let last = Remedy::say(
            "One walsender decodes all of the database's WAL, published or not, so no setting of \
             the link helps. It takes a faster core, simpler row filters, or less WAL; no run \
             here can show by how much.",
        );
        more_memory(case).into_iter().chain([last]).collect()
    },
};

pub fn walsender(run: &Observed) -> Option<Use> {
    real_servers::decoding(run).map(busy_process)
}

fn more_memory(Case { main: run, .. }: &Case) -> Option<Remedy> {
    const NAME: &str = "logical_decoding_work_mem";
    let spills = share_in(run, "walsender", "IO:ReorderBuffer") > MUCH_IO;
    let text = "Decoding spills transactions to disk, so raise logical_decoding_work_mem, to 1GB \
                if it is less.";
    configure(run, text, NAME, "1GB").filter(|_| spills && configured(run, NAME) != Some("1GB"))
}
