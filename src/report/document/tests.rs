use proptest::prelude::*;
use textwrap::core::display_width;

use super::*;

fn everywhere(text: &str) -> Document {
    let mut document = Document::new(text);
    let columns = [Column::key(text), Column::number(text), Column::prose(text)];
    let panel = Panel::new(
        text,
        Unit::Bytes,
        [Line::new(text, [(0.0, 1.0), (1.0, 2.0)])],
    );
    let event = Event {
        label: text.to_owned(),
        from: 0.5,
        to: None,
    };
    document
        .title(text)
        .answer(Tone::Bad, text)
        .warning(text)
        .paragraph(text)
        .list([text])
        .fact(text, text)
        .table(Table::new(columns).with_rows([[text; 3]]))
        .chart(Chart::over_time(text, [panel], vec![event]))
        .details(text, |part| {
            part.note(text).command(["echo", text]);
        });
    document
}

#[test]
fn text_stays_text_in_every_medium() {
    let mut document = everywhere("<script>\u{1b}[2J\n# [a](b) | \"x\" \u{202e}");
    document.paste(["<script>\n```"]);
    for page in [
        document.draw(Medium::Page, true),
        document.main_chart().unwrap(),
    ] {
        assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
    }
    let markdown = document.draw(Medium::Markdown, true);
    assert!(markdown.starts_with("## &lt;script> \\[2J # \\[a\\](b) \\| \"x\"\n"));
    assert!(markdown.ends_with("````\n<script> ```\n````\n"));
    for medium in [Medium::Terminal { width: 80 }, Medium::Mail, Medium::Page] {
        assert!(!document.draw(medium, true).contains(['\u{1b}', '\u{202e}']));
    }
}

#[test]
fn each_part_is_shown_where_it_belongs() {
    let mut document = Document::new("");
    for shown in [
        Shown::InDetail,
        Shown::HandedOn,
        Shown::OnlyOnPage,
        Shown::InBrief,
    ] {
        document.part(shown, |part| {
            part.note(format!("{shown:?}"));
        });
    }
    let terminal = Medium::Terminal { width: 80 };
    assert_eq!(document.draw(terminal, false), "InBrief\n");
    assert_eq!(document.draw(terminal, true), "InDetail\nHandedOn\n");
    assert_eq!(document.draw(Medium::Mail, false), "HandedOn\n");
    let page = document.draw(Medium::Page, false);
    assert!(page.contains("<details><summary>") && !page.contains("InBrief"));
}

#[test]
fn a_wide_table_wraps_its_headings_and_then_goes_on_after_its_keys() {
    let columns = ["flush lag", "apply lag", "never", "commits"].map(Column::number);
    let table = Table::new([Column::key("standby")].into_iter().chain(columns));
    let mut document = Document::new("");
    document.table(table.with_rows([["far", "1 s", "2 s", "", "30"]]));
    assert_eq!(
        document.draw(Medium::Terminal { width: 21 }, false),
        "         flush  apply\nstandby    lag    lag\n-------  -----  -----\nfar        1 s    2 \
         s\n\nstandby  commits\n-------  -------\nfar           30\n"
    );
}

#[test]
fn a_mail_breaks_a_line_to_paste_where_that_keeps_its_meaning() {
    let mut document = Document::new("");
    document.paste([
        "sysctl -w net.ipv4.tcp_wmem='4096 16384 67108864' net.core.wmem_max=67108864  # primary",
        "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (virginia, singapore)';",
    ]);
    let mail = document.draw(Medium::Mail, false);
    assert_eq!(
        mail.lines().map(str::trim).collect::<Vec<_>>(),
        [
            "# primary",
            "sysctl -w net.ipv4.tcp_wmem='4096 16384 67108864' \\",
            "net.core.wmem_max=67108864",
            "ALTER SYSTEM SET synchronous_standby_names =",
            "'ANY 1 (virginia, singapore)';"
        ]
    );
}

#[test]
fn a_long_line_of_a_chart_is_thinned_and_keeps_its_peak() {
    let points = (0..100_000).map(|x| (f64::from(x), if x == 50_001 { 104.0 } else { 0.0 }));
    let panel = Panel::new("lag", Unit::Count, [Line::new("", points)]);
    let mut document = Document::new("");
    document.chart(Chart::over_time("", [panel], Vec::new()));
    let chart = document.main_chart().unwrap();
    assert!(
        chart.contains("M0 1000 481 1000 481 38 481 1000 962 1000"),
        "{chart}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_line_of_a_mail_is_wider_than_72(text in "[a-z' é漢-]{0,200}") {
        for line in everywhere(&text).draw(Medium::Mail, true).lines() {
            prop_assert!(display_width(line) <= 72, "{line}");
        }
    }

    #[test]
    fn a_shell_reads_a_command_as_its_words(
        words in prop::collection::vec("(--)?[a-z0-9,+]{0,90}[ '\"$`\\\\;*#~]{0,3}[a-z]{0,9}", 1..8),
    ) {
        for medium in [Medium::Mail, Medium::Terminal { width: 40 }] {
            let text = Document::new("").command(&words).draw(medium, false);
            // A shell drops each backslash that ends a line, with the line break.
            prop_assert_eq!(shlex::split(&text.replace("\\\n", "")), Some(words.clone()));
        }
    }
}
