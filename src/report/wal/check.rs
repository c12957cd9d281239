//! What `walsim wal check` found, and what `walsim wal generate` wrote.

use std::path::Path;

use crate::report::document::{Document, Tone};
use crate::report::text::count;
use crate::values::units::Spelling;
use crate::wal::PgVersion;
use crate::wal::lsn::{SegmentSize, Span};
use crate::wal::storage::{Checked, CheckedBranch};

/// `asked` is the path as the user gave it.
pub fn document(checked: &Checked, asked: &Path) -> Document {
    let Checked { identity, main, .. } = checked;
    let size = identity.segment_size;
    let version = PgVersion::from_magic(identity.magic);
    let version = version.map_or("in development".to_owned(), |version| version.to_string());
    let system_id = identity.system_id;
    let mut document = Document::default();
    let mut lines = Vec::new();
    if checked.other_branches.is_empty() {
        let tone = main.verified.map_or(Tone::Doubtful, |_| Tone::Good);
        document.answer(tone, verdict(main, size));
        lines.push(format!(
            "PostgreSQL {version}, timeline {}, system identifier {system_id}",
            identity.timeline
        ));
        lines.push(match main.compared {
            Some(_) => format!(
                "every byte from {} to {} equals the generator's",
                main.span.start, main.stored_end
            ),
            None => format!("verified {}", main.coverage),
        });
    } else {
        add_branches(&mut document, checked);
        lines.push(format!(
            "PostgreSQL {version}, system identifier {system_id}"
        ));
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
    for line in lines {
        document.note(line);
    }
    document
}

/// The files cannot tell which branch is production, so none is put above another.
fn add_branches(document: &mut Document, checked: &Checked) {
    let mut branches: Vec<_> = checked.other_branches.iter().collect();
    branches.push(&checked.main);
    tiny_sort::stable::sort_by_key(&mut branches, |branch| branch.timeline);
    let has_records = branches.iter().all(|it| it.verified.is_some());
    let (tone, found) = match has_records {
        true => (Tone::Good, "valid WAL"),
        false => (Tone::Doubtful, "no damage, but not always a whole record,"),
    };
    let (start, count) = (checked.main.span.start, branches.len());
    document.answer(tone, format!("{found} from {start} on {count} branches"));
    for branch in &branches {
        let (timeline, end) = (branch.timeline, branch.span.end);
        let forks = branches.iter().filter_map(|it| it.fork);
        let first_child = forks.filter(|&(_, parent)| parent == timeline).min();
        let course = match (branch.fork, first_child) {
            (Some((fork, parent)), _) => {
                format!("forks from timeline {parent} at {fork}, and ends")
            }
            (None, Some((fork, _))) => format!("goes on past the fork at {fork}, and ends"),
            (None, None) => "ends".to_owned(),
        };
        document.fact(format!("timeline {timeline}"), format!("{course} at {end}"));
    }
    document.paragraph(
        "Since PostgreSQL 12, a restore follows the newest timeline by default. Set \
         recovery_target_timeline to follow another.",
    );
    for branch in &branches {
        let (timeline, coverage) = (branch.timeline, branch.coverage);
        let start = branch.span.start;
        document.note(format!(
            "from {start} to the end of timeline {timeline}, verified {coverage}"
        ));
    }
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
        "fork_lsn": branch.fork.map(|(fork, _)| fork.to_string()),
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
        count(branch.coverage.records as usize, "record"),
        segments(branch.segments as u64, size),
    );
    match branch.verified {
        Some(Span { start, end }) => {
            format!("valid WAL from {start} to {end}: {records} in {segments}")
        }
        None => format!("no whole record in {segments}"),
    }
}

fn segments(number: u64, size: SegmentSize) -> String {
    format!("{} of {}", count(number as usize, "segment"), size.spell())
}
