//! The verdicts for programs, as JSON lines or JUnit XML.

use crate::testkit::check::{TrialResult, Verdict};

/// One trial. Its fields are those of the JSON.
#[derive(serde::Serialize)]
pub struct Row {
    trial: String,
    verdict: Word,
    reason: String,
    seconds: f64,
    #[serde(flatten)]
    failure: Option<FailureDetails>,
}

#[derive(serde::Serialize)]
struct FailureDetails {
    rule: String,
    position: String,
    repeat: String,
    client_output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<String>,
}

crate::values::units::keywords! {
    pub enum Word {
        Pass = "pass",
        Fail = "fail",
        Skipped = "skipped",
    }
}

pub fn word_for(verdict: &Verdict) -> Word {
    match verdict {
        Verdict::Pass(_) => Word::Pass,
        Verdict::Fail { .. } => Word::Fail,
        Verdict::Skipped(_) => Word::Skipped,
    }
}

impl Row {
    pub fn new(result: &TrialResult, repeat: &[String]) -> Self {
        let failure = match &result.verdict {
            Verdict::Fail {
                breach,
                output,
                kept_directory,
                ..
            } => Some(FailureDetails {
                rule: breach.rule.to_string(),
                position: breach.position.to_string(),
                // Only a zero byte cannot be quoted, and no argument can hold one.
                repeat: shlex::try_join(repeat.iter().map(String::as_str)).unwrap_or_default(),
                client_output: output.clone(),
                directory: kept_directory
                    .as_ref()
                    .map(|path| path.display().to_string()),
            }),
            _ => None,
        };
        Self {
            trial: result.trial.clone(),
            verdict: word_for(&result.verdict),
            reason: result.verdict.reason(),
            seconds: result.time.as_millis() as f64 / 1e3,
            failure,
        }
    }
}

fn how_many(rows: &[Row], verdict: Word) -> usize {
    rows.iter().filter(|row| row.verdict == verdict).count()
}

pub fn junit(rows: &[Row]) -> String {
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"walsim \
         check-client\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{:.3}\">\n",
        rows.len(),
        how_many(rows, Word::Fail),
        how_many(rows, Word::Skipped),
        rows.iter().map(|row| row.seconds).sum::<f64>(),
    );
    for row in rows {
        let reason = escape(&row.reason);
        let content = match &row.failure {
            Some(failure) => format!(
                "<failure type=\"{}\" message=\"{reason}\">{reason}\nTo repeat: \
                 {}</failure><system-err>{}</system-err>",
                failure.rule,
                escape(&failure.repeat),
                escape(&failure.client_output),
            ),
            None if row.verdict == Word::Skipped => format!("<skipped message=\"{reason}\"/>"),
            None => format!("<system-out>{reason}</system-out>"),
        };
        xml += &format!(
            "    <testcase classname=\"check-client\" name=\"{}\" \
             time=\"{:.3}\">{content}</testcase>\n",
            row.trial, row.seconds
        );
    }
    xml + "  </testsuite>\n</testsuites>"
}

/// XML cannot hold most control characters at all, so those are replaced.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\n' | '\t' => escaped.push(character),
            '\0'..'\x20' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}
