//! What stored WAL holds, and what `wal_compression` would save.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::lab::wal_history::wal_rate;
use crate::report::document::{Column, Document, Table, Tone};
use crate::values::units::{Rate, Size};
use crate::values::words::{self, percent};
use crate::wal::PgVersion;
use crate::wal::lsn::{Lsn, Span};
use crate::wal::stats::{Counts, ESTIMATED, Method, NOTABLE_SHARE, Stats, WORTHWHILE_SHARE, share};
use crate::wal::storage::Counted;

pub fn document(counted: &Counted) -> Document {
    let (stats, total) = (&counted.stats, counted.stats.total());
    let mut managers: Vec<_> = stats.by_resource_manager().collect();
    tiny_sort::stable::sort_by_key(&mut managers, |(_, counts)| Reverse(counts.bytes));
    let row = |(name, counts): (String, Counts)| {
        [
            name,
            counts.records.to_string(),
            counts.bytes.to_string(),
            format!("{:.1}%", share(counts.bytes, total.bytes) * 100.0),
            counts.image_bytes.to_string(),
        ]
    };
    let figures = ["records", "bytes", "share", "in full-page images"].map(Column::number);
    let table = Table::new([Column::key("resource manager")].into_iter().chain(figures));
    let rows = managers.into_iter().chain([("Total".to_owned(), total)]);
    let mut document = Document::default();
    document
        .answer(Tone::Plain, extent(counted))
        .paragraph(compression(counted))
        .paragraph(rate_sentence(stats).unwrap_or_default())
        .table(table.with_rows(rows.map(row)));
    document
}

pub fn warnings(counted: &Counted, from: Option<Lsn>, to: Option<Lsn>) -> Vec<String> {
    let Span { start, end } = counted.stored;
    let doubts = [
        from.filter(|&from| from < start)
            .map(|from| format!("the WAL starts at {start}, after --from {from}")),
        to.filter(|&to| to > end)
            .map(|to| format!("the WAL ends at {end}, before --to {to}")),
        counted.stats.first_undecoded.map(|record| {
            format!(
                "the blocks of the record at {record} cannot be read, so images may be missing \
                 from the count, and there is no figure for compression"
            )
        }),
    ];
    let of_files = counted.warnings.iter().map(ToString::to_string);
    of_files.chain(doubts.into_iter().flatten()).collect()
}

fn by_method<T: Into<Value>>(values: [T; 2]) -> Value {
    ESTIMATED
        .map(Method::name)
        .into_iter()
        .zip(values)
        .collect()
}

pub fn json(counted: &Counted, warnings: &[String]) -> Value {
    let (stats, span) = (&counted.stats, counted.span);
    let (total, period) = (stats.total(), stats.commit_times.period());
    let estimates = stats
        .first_undecoded
        .is_none()
        .then(|| stats.bytes_with_compression());
    let manager = |(name, counts): (String, Counts)| {
        let counts = json!({
            "records": counts.records,
            "bytes": counts.bytes,
            "full_page_images": counts.images,
            "full_page_image_bytes": counts.image_bytes,
        });
        (name, counts)
    };
    let already =
        Method::ALL.map(|method| (method.name(), stats.already_compressed(method).bytes()));
    json!({
        "path": counted.path.to_string_lossy(),
        "pg_version": PgVersion::from_magic(counted.identity.magic).map(|version| version.to_string()),
        "start_lsn": span.start.to_string(),
        "end_lsn": span.end.to_string(),
        "stream_bytes": span.size(),
        "segment_switch_bytes": stats.switch_bytes,
        "bytes": total.bytes,
        "records": total.records,
        "full_page_images": total.images,
        "full_page_image_bytes": total.image_bytes,
        "full_page_image_share": share(total.image_bytes, total.bytes),
        "by_resource_manager": stats.by_resource_manager().map(manager).collect::<Value>(),
        "compressed_image_bytes": already.into_iter().collect::<Value>(),
        "bytes_without_wal_compression": estimates.map(|_| stats.bytes_without_compression()),
        "bytes_with_wal_compression": estimates.map(|all| by_method(all.map(|it| it.size.bytes()))),
        "sampling_error_bytes": estimates.map(|all| by_method(all.map(|it| it.error.bytes()))),
        "first_commit_at": period.map(|(first, _)| first.to_string()),
        "last_commit_at": period.map(|(_, last)| last.to_string()),
        "wal_bytes_per_second": wal_rate(stats).ok().and_then(|rate| rate.mean()).map(Rate::bytes_per_second),
        "warnings": warnings,
    })
}

pub fn csv(stats: &Stats) -> String {
    let row = |(name, it): (String, Counts)| {
        format!(
            "{name},{},{},{},{}\n",
            it.records,
            it.bytes.bytes(),
            it.images,
            it.image_bytes.bytes()
        )
    };
    let rows: String = stats.by_resource_manager().map(row).collect();
    format!("resource_manager,records,bytes,full_page_images,full_page_image_bytes\n{rows}")
}

fn extent(Counted { stats, span, .. }: &Counted) -> String {
    let total = stats.total();
    let mut text = format!(
        "The WAL from {} to {} has {} of records, of which {} are full-page images.",
        span.start,
        span.end,
        total.bytes,
        percent(share(total.image_bytes, total.bytes))
    );
    if share(stats.switch_bytes, span.size()) >= NOTABLE_SHARE {
        text += &format!(
            " Segment switches add {} of zeros, which are streamed too, and which wal_compression \
             does not shrink.",
            stats.switch_bytes
        );
    }
    text
}

fn compression(
    Counted {
        stats, identity, ..
    }: &Counted,
) -> String {
    let total = stats.total().bytes;
    if stats.first_undecoded.is_some() {
        return "What wal_compression would save is not known.".to_owned();
    }
    if stats.total().images == 0 {
        return "wal_compression would save nothing, since it shrinks only full-page images."
            .to_owned();
    }
    let estimates = stats.bytes_with_compression();
    let sizes = ESTIMATED.iter().zip(estimates).map(|(method, it)| {
        format!(
            "{} with {} ({} of now)",
            it.size,
            method.name(),
            percent(share(it.size, total))
        )
    });
    let mut text = format!(
        "Under wal_compression the records would take {}. Its cost in CPU is not counted.",
        words::list(&sizes.collect::<Vec<_>>())
    );
    let used = Method::ALL
        .into_iter()
        .filter(|&method| stats.already_compressed(method) > Size::ZERO);
    let used: Vec<_> = used.map(|method| method.name().to_owned()).collect();
    let compressed = Method::ALL.into_iter().fold(Size::ZERO, |sum, method| {
        sum + stats.already_compressed(method)
    });
    if !used.is_empty() {
        text += &format!(
            " The server already compressed {} of this WAL with {}. Without that, it would take \
             {}.",
            percent(share(compressed, total)),
            words::list(&used),
            stats.bytes_without_compression()
        );
    }
    if estimates
        .iter()
        .all(|it| share(it.size, total) > WORTHWHILE_SHARE)
    {
        text += " So a change would gain little.";
    } else if !Method::has_lz4_and_zstd(identity.magic) {
        text += " Both need PostgreSQL 15. This version has only pglz, which is not estimated.";
    }
    text + " Images are most frequent just after a checkpoint, so judge by WAL that spans several."
}

fn rate_sentence(stats: &Stats) -> Option<String> {
    let ((first, last), rate) = (stats.commit_times.period()?, wal_rate(stats).ok()?);
    Some(format!(
        "Its commits go from {first:.0} to {last:.0}, at a mean of {}.",
        rate.mean()?
    ))
}
