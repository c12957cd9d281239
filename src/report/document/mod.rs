//! A report is built once, as a [`Document`], and each medium only draws it.
//!
//! A document holds plain text and numbers, never markup. Each drawer escapes all of it, so a name that a
//! user or a server chose stays text wherever it is shown.

mod axis;
mod chart;
mod html;
mod markdown;
mod plain;
mod svg;
mod table;
#[cfg(test)]
mod tests;

pub use chart::{Along, Chart, Event, Line, Panel, Point, Unit};
pub use table::{Column, Field, Table};

/// Near the start of every page and chart, so that walsim replaces no file but its own.
pub const SIGNATURE: &str = "<!-- made by walsim -->";

/// Mail programs and the lists' archives break longer lines.
const MAIL_WIDTH: usize = 72;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Terminal { width: usize },
    Mail,
    Markdown,
    Page,
}

/// What a sentence or a figure means for the reader. A page colours it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Doubtful,
    Bad,
}

/// Where a part of a document is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    /// Only with `--details`. A page has it folded away.
    InDetail,
    /// To a reader who did not type the command: in a mail, in Markdown, on a page, and with `--details`.
    HandedOn,
    /// On a page, and nowhere else, as a note on a chart is.
    OnlyOnPage,
    /// In the short report on a terminal, and nowhere else.
    InBrief,
}

/// A box in a tree, with those that hang from it.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: String,
    pub caption: String,
    pub tone: Tone,
    pub children: Vec<Node>,
}

#[derive(Debug, Clone, PartialEq)]
enum Block {
    Title(String),
    Heading(String),
    Answer(Tone, String),
    Paragraph(String),
    Warnings(Vec<String>),
    Note(String),
    List(Vec<String>),
    Facts(Vec<(String, String)>),
    Table(Table),
    Chart(Chart),
    Paste(Vec<String>),
    Command(Vec<String>),
    Toml(String),
    Tree(Node),
    Part(Shown, Vec<Block>),
}

/// Blocks in the order of reading. An empty text, list, table or chart adds nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Document {
    name: String,
    blocks: Vec<Block>,
}

impl Document {
    /// `name` heads a page that has no [`title`](Self::title).
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            blocks: Vec::new(),
        }
    }

    /// Heads the report in every medium.
    pub fn title(&mut self, text: impl Into<String>) -> &mut Self {
        self.text(Block::Title, text.into())
    }

    pub fn heading(&mut self, text: impl Into<String>) -> &mut Self {
        self.text(Block::Heading, text.into())
    }

    /// The sentence that the reader came for.
    pub fn answer(&mut self, tone: Tone, text: impl Into<String>) -> &mut Self {
        self.text(|text| Block::Answer(tone, text), text.into())
    }

    pub fn paragraph(&mut self, text: impl Into<String>) -> &mut Self {
        self.text(Block::Paragraph, text.into())
    }

    /// Something that puts the answer in doubt.
    pub fn warning(&mut self, text: impl Into<String>) -> &mut Self {
        match self.blocks.last_mut() {
            Some(Block::Warnings(texts)) => texts.push(text.into()),
            _ => self.blocks.push(Block::Warnings(vec![text.into()])),
        }
        self
    }

    /// Small print on the block before it, such as a table's legend.
    pub fn note(&mut self, text: impl Into<String>) -> &mut Self {
        self.text(Block::Note, text.into())
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.texts(Block::List, items)
    }

    /// A label and its text. Those that follow each other line up.
    pub fn fact(&mut self, label: impl Into<String>, text: impl Into<String>) -> &mut Self {
        let fact = (label.into(), text.into());
        match self.blocks.last_mut() {
            _ if fact.1.is_empty() => {}
            Some(Block::Facts(facts)) => facts.push(fact),
            _ => self.blocks.push(Block::Facts(vec![fact])),
        }
        self
    }

    pub fn table(&mut self, table: Table) -> &mut Self {
        self.blocks.extend(table.filled().map(Block::Table));
        self
    }

    /// Only a page draws it.
    pub fn chart(&mut self, chart: Chart) -> &mut Self {
        self.blocks.extend(chart.filled().map(Block::Chart));
        self
    }

    /// Only a page draws it.
    pub fn tree(&mut self, root: Node) -> &mut Self {
        self.blocks.push(Block::Tree(root));
        self
    }

    /// A file to save, in which each key has one line.
    pub fn toml(&mut self, text: String) -> &mut Self {
        self.text(Block::Toml, text)
    }

    /// Lines to paste into a shell, psql or a file.
    pub fn paste(&mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.texts(Block::Paste, lines)
    }

    /// A program and its arguments, which are quoted for a shell and continued over lines.
    pub fn command(&mut self, words: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.texts(Block::Command, words)
    }

    /// Blocks that are not shown everywhere. Begin a part that is [`Shown::InDetail`] with a heading, which
    /// names its fold on a page.
    pub fn part(&mut self, shown: Shown, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let mut part = Self::default();
        fill(&mut part);
        if !matches!(part.blocks[..], [] | [Block::Heading(_)]) {
            self.blocks.push(Block::Part(shown, part.blocks));
        }
        self
    }

    /// A part under `heading` that only `--details` shows.
    pub fn details(&mut self, heading: &str, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.part(Shown::InDetail, |part| fill(part.heading(heading)))
    }

    pub fn draw(&self, medium: Medium, details: bool) -> String {
        let blocks = || visible(&self.blocks, medium, details);
        match medium {
            Medium::Terminal { width } => plain::draw(&blocks(), width, plain::Overlong::Kept),
            Medium::Mail => plain::draw(&blocks(), MAIL_WIDTH, plain::Overlong::Broken),
            Medium::Markdown => markdown::draw(&blocks()),
            Medium::Page => html::draw(self, details),
        }
    }

    /// The first chart, as a file of its own.
    pub fn main_chart(&self) -> Option<String> {
        let blocks = visible(&self.blocks, Medium::Page, true);
        blocks.into_iter().find_map(|block| match block {
            Block::Chart(chart) => Some(svg::file(chart)),
            _ => None,
        })
    }

    fn text(&mut self, block: impl FnOnce(String) -> Block, text: String) -> &mut Self {
        self.blocks.extend((!text.is_empty()).then(|| block(text)));
        self
    }

    fn texts(
        &mut self,
        block: fn(Vec<String>) -> Block,
        texts: impl IntoIterator<Item = impl Into<String>>,
    ) -> &mut Self {
        let texts: Vec<_> = texts.into_iter().map(Into::into).collect();
        self.blocks
            .extend((!texts.is_empty()).then(|| block(texts)));
        self
    }
}

impl Shown {
    fn is_in(self, medium: Medium, details: bool) -> bool {
        let is_terminal = matches!(medium, Medium::Terminal { .. });
        match self {
            Self::InDetail => details,
            Self::HandedOn => details || !is_terminal,
            Self::OnlyOnPage => medium == Medium::Page,
            Self::InBrief => !details && is_terminal,
        }
    }
}

/// The blocks that `medium` shows, with their parts opened.
fn visible(blocks: &[Block], medium: Medium, details: bool) -> Vec<&Block> {
    let opened = blocks.iter().flat_map(|block| match block {
        Block::Part(shown, blocks) if shown.is_in(medium, details) => {
            visible(blocks, medium, details)
        }
        Block::Part(..) => Vec::new(),
        Block::Chart(_) | Block::Tree(_) if medium != Medium::Page => Vec::new(),
        block => vec![block],
    });
    let mut opened: Vec<_> = opened.collect();
    // A heading may have had only charts under it.
    opened.dedup_by(|later, earlier| {
        let is_bare = matches!((&earlier, &later), (Block::Heading(_), Block::Heading(_)));
        *earlier = if is_bare { later } else { earlier };
        is_bare
    });
    opened.pop_if(|last| matches!(last, Block::Heading(_)));
    opened
}

/// Keeps text from a file or a server from moving the cursor, breaking a row or reversing a line.
pub fn printable(text: &str) -> String {
    let is_layout = |letter| matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|letter: char| letter.is_control() || is_layout(letter), " ")
}
