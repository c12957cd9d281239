//! One page that needs nothing else: no script, no font, no fetch.

use super::SIGNATURE;

pub(super) fn page(title: &str, sections: &[String]) -> String {
    format!(
        "<!DOCTYPE html>\n{SIGNATURE}\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n<link rel=icon href='data:,'>\n\
         {}<style>\n{}</style>\n<body>\n{}</body>\n</html>\n",
        element("title", &format!("walsim: {title}")),
        include_str!("page.css"),
        sections.join("\n")
    )
}

/// All text reaches the page through here or through a chart. `tag` may carry attributes.
pub(super) fn element(tag: &str, text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    format!("<{tag}>{text}</{}>\n", tag.split(' ').next().unwrap_or(tag))
}

pub(super) fn elements(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts
        .into_iter()
        .map(|text| element(tag, text.as_ref()))
        .collect()
}
