//! What `walsim wal check` found, and what `walsim wal generate` wrote.

use std::path::Path;

use crate::report::document::{Document, Tone};
use crate::values::units::Spelling;
use crate::wal::PgVersion;
use crate::wal::lsn::{SegmentSize, Span};
use crate::wal::storage::{Checked, CheckedBranch};

/// `asked` is the path as the user gave it.
pub fn document(checked: &Checked, asked: &Path) -> Document {
    let Checked { identity, main, .. } = checked;
    let size = identity.segment_size;
    let version = PgVersion::from_magic(identity.magic);
    let mut lines = vec![
        format!(
            "PostgreSQL {}, timeline {}, system identifier {}",
            version.map_or("in development".to_owned(), |version| version.to_string()),
            identity.timeline,
            identity.system_id
        ),
        match main.compared {
            Some(_) => format!(
                "every byte from {} to {} equals the generator's",
                main.span.start, main.stored_end
            ),
            None => format!("verified {}", main.coverage),
        },
    ];
    for branch in &checked.other_branches {
        let (timeline, verdict) = (branch.timeline, verdict(branch, size));
        lines.push(format!("timeline {timeline} goes on beside it: {verdict}"));
        lines.push(format!("verified {}", branch.coverage));
    }
    if checked.segments_beyond_fork > 0 {
        let unread = segments(checked.segments_beyond_fork as u64, size);
        lines.push(format!("not read: {unread} on other timelines"));
    }
    match main.unused_files {
        0 => {}
        1 => lines.push("1 later file is blank or recycled".to_owned()),
        count => lines.push(format!("{count} later files are blank or recycled")),
    }
    if checked.path != asked {
        lines.push(format!("read from {}", checked.path.display()));
    }
    let mut document = Document::default();
    let tone = if main.verified.is_some() {
        Tone::Good
    } else {
        Tone::Doubtful
    };
    document.answer(tone, verdict(main, size));
    for line in lines {
        document.note(line);
    }
    document
}

pub fn generated(
    span: Span,
    directory: &Path,
    count: u64,
    size: SegmentSize,
) -> (Document, serde_json::Value) {
    let (Span { start, end }, segments) = (span, segments(count, size));
    let mut document = Document::default();
    document.answer(
        Tone::Plain,
        format!(
            "wrote {start} to {end} in {}: {segments}",
            directory.display()
        ),
    );
    let fields = serde_json::json!({
        "path": directory.to_string_lossy(),
        "start_lsn": start.to_string(),
        "end_lsn": end.to_string(),
        "segments": count,
        "segment_bytes": size.size(),
    });
    (document, fields)
}

pub fn json(checked: &Checked) -> serde_json::Value {
    let identity = checked.identity;
    let mut fields = branch_as_json(&checked.main);
    let whole = serde_json::json!({
        "segment_bytes": identity.segment_size.size(),
        "system_identifier": identity.system_id.to_string(),
        "pg_version": PgVersion::from_magic(identity.magic).map(|version| version.to_string()),
        "warnings": checked.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "path": checked.path.to_string_lossy(),
        "segments_beyond_fork": checked.segments_beyond_fork,
        "other_branches": checked.other_branches.iter().map(branch_as_json).collect::<Vec<_>>(),
    });
    for (name, value) in whole.as_object().into_iter().flatten() {
        fields[name] = value.clone();
    }
    fields
}

fn branch_as_json(branch: &CheckedBranch) -> serde_json::Value {
    let (span, coverage) = (branch.span, branch.coverage);
    serde_json::json!({
        "start_lsn": span.start.to_string(),
        "end_lsn": span.end.to_string(),
        "bytes": span.size(),
        "records": coverage.records,
        "segments": branch.segments,
        "timeline": branch.timeline.0,
        "first_record_lsn": branch.verified.map(|verified| verified.start.to_string()),
        "stored_end_lsn": branch.stored_end.to_string(),
        "unverified_bytes": coverage.unverified(),
        "abandoned_record_lsn": coverage.abandoned.map(|it| it.first.to_string()),
        "compared_bytes": branch.compared,
        "unused_files": branch.unused_files,
    })
}

fn verdict(branch: &CheckedBranch, size: SegmentSize) -> String {
    let (records, segments) = (
        branch.coverage.records,
        segments(branch.segments as u64, size),
    );
    match branch.verified {
        Some(Span { start, end }) => {
            format!("valid WAL from {start} to {end}: {records} records in {segments}")
        }
        None => format!("no whole record in {segments}"),
    }
}

fn segments(count: u64, size: SegmentSize) -> String {
    format!(
        "{count} segment{} of {}",
        if count == 1 { "" } else { "s" },
        size.spell()
    )
}
