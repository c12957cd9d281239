//! One page that needs nothing else: no script, no font, no fetch. `maud` escapes every text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plain::{self, Overlong};
use super::table::Kind;
use super::{Block, Document, Medium, Node, SIGNATURE, Shown, Table, Tone, printable, svg};

/// So many letters fit across the page, on a screen of 1280 pixels and on a sheet.
const WIDTH: usize = 116;

pub fn draw(document: &Document, details: bool) -> String {
    let title = document.blocks.iter().find_map(|block| match block {
        Block::Title(title) => Some(title),
        _ => None,
    });
    let page = html! {
        (DOCTYPE) (PreEscaped(SIGNATURE))
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "walsim: " (printable(title.unwrap_or(&document.name))) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                @if title.is_none() { h1 { (printable(&document.name)) } }
                (blocks(&document.blocks, details))
            }
        }
    };
    page.into_string() + "\n"
}

fn blocks(blocks: &[Block], details: bool) -> Markup {
    html! { @for it in blocks { (block(it, details)) "\n" } }
}

fn block(block: &Block, details: bool) -> Markup {
    let items = |texts: &[String]| html! { @for text in texts { li { (printable(text)) } } };
    match block {
        Block::Title(text) => html! { h1 { (printable(text)) } },
        Block::Heading(text) => html! { h2 { (printable(text)) } },
        Block::Answer(tone, text) => html! { p.answer.(class(*tone)) { (printable(text)) } },
        Block::Paragraph(text) => html! { p { (printable(text)) } },
        Block::Note(text) => html! { p.note { (printable(text)) } },
        Block::Warnings(texts) => html! { ul.warnings { (items(texts)) } },
        Block::List(texts) => html! { ul { (items(texts)) } },
        Block::Facts(facts) => html! {
            dl { @for (label, text) in facts { dt { (printable(label)) } dd { (printable(text)) } } }
        },
        Block::Table(it) => table(it),
        Block::Chart(chart) => svg::figure(chart),
        Block::Paste(lines) => html! { pre { @for line in lines { (printable(line)) "\n" } } },
        Block::Toml(text) => html! { pre { @for line in text.lines() { (printable(line)) "\n" } } },
        Block::Tree(root) => html! { ul.tree { (tree(root)) } },
        Block::Command(words) => html! {
            pre.command { (plain::command(words, "", WIDTH - 16, Overlong::Kept).join("\n")) }
        },
        Block::Part(Shown::InDetail, inner) => {
            let (summary, rest) = match &inner[..] {
                [Block::Heading(heading), rest @ ..] => (heading.as_str(), rest),
                all => ("Details", all),
            };
            html! { details open[details] { summary { (printable(summary)) } (blocks(rest, details)) } }
        }
        Block::Part(shown, inner) if shown.is_in(Medium::Page, details) => blocks(inner, details),
        Block::Part(..) => html! {},
    }
}

fn tree(node: &Node) -> Markup {
    html! {
        li {
            div.(class(node.tone)) { b { (printable(&node.name)) } " " (printable(&node.caption)) }
            @if !node.children.is_empty() { ul { @for child in &node.children { (tree(child)) } } }
        }
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    }
}

fn table(table: &Table) -> Markup {
    let classes = |index: usize, width: usize, tone: Tone, text: &str| {
        let kind = match table.columns[index].kind {
            Kind::Number => Some("number"),
            Kind::Prose | Kind::Label => Some("prose"),
            _ => (text.chars().count() > width).then_some("prose"),
        };
        let tone = (tone != Tone::Plain).then(|| class(tone));
        let classes: Vec<_> = kind.into_iter().chain(tone).collect();
        (!classes.is_empty()).then(|| classes.join(" "))
    };
    html! {
        @for columns in table.fitted(WIDTH) {
            div.scroll { table {
                thead { tr {
                    @for &(index, width) in &columns {
                        th class=[classes(index, width, Tone::Plain, "")] {
                            (table.columns[index].heading)
                        }
                    }
                } }
                tbody { @for row in &table.rows { tr {
                    @for &(index, width) in &columns {
                        @let field = &row[index];
                        td class=[classes(index, width, field.tone, &field.text)] { (field.text) }
                    }
                } "\n" } }
            } }
        }
    }
}
