//! Advice, with what it gave when it was tried.

use super::document::Document;
use super::text::sentence;
use crate::results::Advice;

pub fn describe_advice(advice: &Advice) -> String {
    let outcome = advice.verified.iter().map(|outcome| &outcome.summary);
    let texts = [&advice.text].into_iter().chain(outcome);
    let sentences: Vec<_> = texts
        .filter(|it| !it.is_empty())
        .map(|it| sentence(it))
        .collect();
    sentences.join(" ")
}

pub fn add_advice(document: &mut Document, advice: Option<&Advice>) {
    if let Some(advice) = advice {
        document
            .fact("Advice", describe_advice(advice))
            .paste(&advice.lines);
    }
}
