//! What a study took for granted, because the user did not say.

use super::text::{capitalised, listed, sentence};
use crate::answers::analysis::Study;
use crate::results::setup::Setup;
use crate::spec::Setting;

pub fn assumptions(study: &Study) -> Option<String> {
    let setups = study.cells.iter().map(|cell| &cell.setup);
    let setups: Vec<_> = setups.filter(|setup| setup.streams_wal()).collect();
    let costs = left_out(&setups).filter(|_| !setups.is_empty())?;
    Some(sentence(&capitalised(&costs)))
}

/// Names the costs that all these set-ups leave out. Each can turn a yes into a no.
fn left_out(setups: &[&Setup]) -> Option<String> {
    let is_default = |setting| !setups.iter().any(|setup| setup.has_anywhere(setting));
    let is_simulated = is_default(Setting::Postgres);
    let has_no_workload = is_default(Setting::Workload);
    let is_long_link = setups.iter().all(|setup| !setup.is_local());
    let is_cluster = setups.iter().any(|setup| setup.has_named_standbys());
    let has_no_bandwidth = setups.iter().all(|setup| setup.has_unlimited_bandwidth());
    let costs = [
        (
            is_long_link && has_no_bandwidth,
            "the link has no limit (--bandwidth)",
        ),
        (
            is_long_link && is_default(Setting::Loss),
            "no packet is lost (--loss)",
        ),
        (
            is_cluster && is_default(Setting::Uplink),
            "the standbys share no link",
        ),
        (
            is_default(Setting::Fsync) && is_default(Setting::DiskRate),
            "the standby's fsync takes no time (--fsync)",
        ),
        (
            is_simulated && is_default(Setting::ApplyRate),
            "replay has no limit (--apply-rate)",
        ),
        (
            !is_simulated && has_no_workload,
            "the WAL costs nothing to replay (--workload)",
        ),
        (
            !is_default(Setting::Compression)
                && [Setting::WalDir, Setting::Records, Setting::CompressedShare]
                    .into_iter()
                    .all(is_default),
            "the WAL compresses as well as pgbench's (--wal-dir)",
        ),
        (
            has_no_workload
                && !is_default(Setting::Clients)
                && !is_default(Setting::SynchronousCommit),
            "commits lock no rows (--workload)",
        ),
    ];
    let left_out: Vec<_> = costs
        .into_iter()
        .filter(|(is_left_out, _)| *is_left_out)
        .map(|(_, words)| words.to_owned())
        .collect();
    (!left_out.is_empty()).then(|| listed(&left_out))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::RunSpec;

    #[test]
    fn only_what_was_left_out_is_named() {
        let of = |words| left_out(&[&Setup::new(RunSpec::of_words(words).texts().into())]);
        assert_eq!(
            of("wal_rate=1MiB/s fsync=2ms apply_rate=50MiB/s loss=0.001%"),
            None
        );
        assert_eq!(
            of("clients=4 synchronous_commit=on fsync=2ms loss=0.001%").unwrap(),
            "replay has no limit (--apply-rate) and commits lock no rows (--workload)"
        );
    }
}
