//! A text's lines, each with the headings above it.

use super::fields::{self, Field, Kind};
use super::reading;

pub struct Line<'a> {
    /// With its line end.
    pub text: &'a [u8],
    pub shape: u64,
    /// The line that names the columns, if this is a row of a table.
    pub header: Option<&'a [u8]>,
    /// Whether its paragraph has a title such as "Timings".
    pub is_among_timings: bool,
}

impl<'a> Line<'a> {
    pub fn fields(&self) -> Vec<Field<'a>> {
        fields::split(self.text)
    }

    /// What the header says above this field.
    pub fn column(&self, field: &Field) -> Option<&'a [u8]> {
        let header = self.header?;
        let count = |text: &[u8], joint: u8| text.iter().filter(|&&byte| byte == joint).count();
        let fits = |&joint: &u8| count(header, joint) > 0 && count(header, joint) == count(self.text, joint);
        if let Some(joint) = b"|,;\t".iter().copied().find(fits) {
            return header.split(|&byte| byte == joint).nth(count(&self.text[..field.span.start], joint));
        }
        let names: Vec<_> = cells(header).filter(|(_, name)| *name != b"#").collect();
        let column = if names.len() == cells(self.text).count() {
            names.get(cells(&self.text[..field.span.end]).count() - 1)
        } else {
            names
                .iter()
                .find(|(start, name)| *start < field.span.end && field.span.start < start + name.len())
        };
        column.map(|&(_, name)| name)
    }
}

pub fn lines(text: &[u8]) -> Vec<Line<'_>> {
    let (mut header, mut is_among_timings) = (None, false);
    let describe = |text| {
        let fields = fields::split(text);
        let values = fields.iter().filter(|field| field.is_value()).count();
        let words = fields.iter().filter(|field| field.kind == Kind::Word).count();
        if values == 0 && words > 0 {
            header = (words > 1).then_some(text);
            is_among_timings |= reading::is_title_of_timings(text);
        }
        is_among_timings &= !text.trim_ascii().is_empty();
        Line {
            text,
            shape: fields::shape(&fields),
            header: header.filter(|_| values > words),
            is_among_timings,
        }
    };
    text.split_inclusive(|&byte| byte == b'\n').map(describe).collect()
}

/// What lies between blanks, each with its place.
fn cells(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let placed = text
        .split(u8::is_ascii_whitespace)
        .scan(0, |next, cell| Some((std::mem::replace(next, *next + cell.len() + 1), cell)));
    placed.filter(|(_, cell)| !cell.is_empty())
}
