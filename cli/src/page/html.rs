//! Building a page. All that goes in is text, unless it is a figure.

use std::fmt::{self, Display, Write};

/// Even markup that slipped through could neither run nor load anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const STYLE: &str = "\
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 800px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 2em }
h1, h2, p, td, pre { overflow-wrap: anywhere }
svg { max-width: 100%; height: auto; display: block; margin: 1em 0 }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 9px; border-bottom: 1px solid #e3e3e3; text-align: right; vertical-align: top }
td { white-space: nowrap } .words { text-align: left; white-space: normal } th.words { white-space: nowrap }
pre { background: #f5f5f5; padding: .7em; font-size: 13px; white-space: pre-wrap }";

/// Displays as text in HTML or SVG, between tags or in a quoted attribute.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|letter| match letter {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            '\n' | '\t' => f.write_char(letter),
            // XML has no way to write these.
            _ if letter.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(letter),
        })
    }
}

pub struct Page(String);

impl Page {
    pub fn new(title: &str) -> Self {
        let title = Escaped(title);
        Self(format!(
            "<!DOCTYPE html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'>\n\
             <meta http-equiv='Content-Security-Policy' content=\"{POLICY}\">\n\
             <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
             <title>{title}</title>\n<style>\n{STYLE}\n</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
        ))
    }

    pub fn heading(&mut self, text: impl Display) {
        self.element("h2", text);
    }

    pub fn paragraph(&mut self, text: impl Display) {
        self.element("p", text);
    }

    pub fn verbatim(&mut self, text: impl Display) {
        self.element("pre", text);
    }

    /// `svg` is markup, whose maker has escaped the text in it.
    pub fn figure(&mut self, svg: &str) {
        self.0 += svg;
    }

    /// The first row has the titles. The columns in `words` are set flush left, and may wrap.
    pub fn table<Row: AsRef<[String]>>(&mut self, rows: &[Row], words: &[usize]) {
        self.0 += "<div><table>\n";
        for (index, row) in rows.iter().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            self.0 += "<tr>";
            for (column, cell) in row.as_ref().iter().enumerate() {
                let class = if words.contains(&column) { " class='words'" } else { "" };
                self.0 += &format!("<{tag}{class}>{}</{tag}>", Escaped(cell));
            }
            self.0 += "</tr>\n";
        }
        self.0 += "</table></div>\n";
    }

    pub fn finish(self) -> String {
        self.0 + "</body>\n</html>\n"
    }

    fn element(&mut self, tag: &str, text: impl Display) {
        self.0 += &format!("<{tag}>{}</{tag}>\n", Escaped(text));
    }
}
