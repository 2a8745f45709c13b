//! A line's fields: numbers, durations, dates, words and marks. Blanks lie between them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

const UNITS: &str = "ns us µs ms s sec secs second seconds msec usec mins minute minutes hour hours";
/// Only directly after their number, as in `1m30s`. LAMMPS's `212 min` is a minimum.
const SHORT_UNITS: &str = "m min h";
const CALENDAR: &str = "Mon Tue Wed Thu Fri Sat Sun Monday Tuesday Wednesday Thursday Friday Saturday Sunday \
    Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec January February March April June July August September \
    October November December AM PM";
const TEMPORARY: [&str; 2] = ["/tmp/", "/var/tmp/"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    /// With its unit.
    Duration,
    /// A date, a part of one, or `1:02:03`.
    Clock,
    /// A temporary path, or an address in memory.
    Place,
    Word,
    /// Any other byte, and the line's end.
    Mark,
}

#[derive(Clone, Debug)]
pub struct Field<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    pub span: Range<usize>,
}

impl Field<'_> {
    pub fn is_value(&self) -> bool {
        !matches!(self.kind, Kind::Word | Kind::Mark)
    }
}

pub fn split(line: &[u8]) -> Vec<Field<'_>> {
    let (mut fields, mut at) = (Vec::<Field>::new(), run(line, is_blank));
    while at < line.len() {
        let (kind, length) = first_field(&line[at..]);
        // `1m 30s` is one field, as `59s` is.
        let joined =
            fields.pop_if(|last| kind == Kind::Duration && last.kind == kind && is_coarse(last.text));
        let span = joined.map_or(at, |last| last.span.start)..at + length;
        at = span.end + run(&line[span.end..], is_blank);
        fields.push(Field { kind, text: &line[span.clone()], span });
    }
    fields
}

/// What lines that differ only in their values have in common.
pub fn shape(fields: &[Field]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for field in fields {
        let is_value = field.is_value() || field.text.iter().any(u8::is_ascii_digit);
        (!is_value).then_some(field.text).hash(&mut hasher);
    }
    hasher.finish()
}

pub fn is_among(word: &[u8], list: &str) -> bool {
    list.split(' ').any(|known| known.as_bytes() == word)
}

fn first_field(text: &[u8]) -> (Kind, usize) {
    if TEMPORARY.iter().any(|start| text.starts_with(start.as_bytes())) {
        return (Kind::Place, run(text, |byte| !byte.is_ascii_whitespace()));
    }
    // Where Linux maps a program, its libraries and its stack.
    if let [b'0', b'x', b'5' | b'6' | b'7', rest @ ..] = text
        && run(rest, |byte| byte.is_ascii_hexdigit()) == 11
    {
        return (Kind::Place, 14);
    }
    if let Some(length) = clock(text) {
        return (Kind::Clock, length);
    }
    if let Some(length) = number(text) {
        return unit(&text[length..]).map_or((Kind::Number, length), |unit| (Kind::Duration, length + unit));
    }
    match word(text) {
        0 => (Kind::Mark, 1),
        length if text[0].is_ascii_uppercase() && is_among(&text[..length], CALENDAR) => {
            (Kind::Clock, length)
        }
        length => (Kind::Word, length),
    }
}

/// `2027-01-31`, `31/01/27` or `6:07:32.5`.
fn clock(text: &[u8]) -> Option<usize> {
    let first = Some(digits(text)).filter(|&length| length > 0)?;
    let (joint, mut length, mut parts) = (*text.get(first).filter(|its| b":-/".contains(its))?, first, 1);
    while text.get(length) == Some(&joint) && matches!(digits(&text[length + 1..]), 2 | 4) {
        (length, parts) = (length + 1 + digits(&text[length + 1..]), parts + 1);
    }
    match (joint, parts, &text[length..]) {
        (b':', 2.., [b'.', rest @ ..]) if parts > 2 => Some(length + 1 + digits(rest)),
        (b':', 2.., [b'.', ..]) => None,
        (b'-', 3, [b'T' | b'_', rest @ ..]) => Some(length + clock(rest).map_or(0, |time| 1 + time)),
        (b':', 2.., _) | (_, 3, _) => Some(length),
        _ => None,
    }
}

fn number(text: &[u8]) -> Option<usize> {
    let signed = |text: &[u8]| usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let mut length = signed(text);
    let mut count = digits(&text[length..]);
    length += count;
    if text.get(length) == Some(&b'.') {
        let decimals = digits(&text[length + 1..]);
        (length, count) = (length + 1 + decimals, count + decimals);
    }
    if let [b'e' | b'E' | b'd' | b'D', rest @ ..] = &text[length..]
        && let exponent @ 1.. = digits(&rest[signed(rest)..])
    {
        length += 1 + signed(rest) + exponent;
    }
    (count > 0).then_some(length)
}

/// With the blanks before it.
fn unit(text: &[u8]) -> Option<usize> {
    let gap = run(text, is_blank);
    let end = gap + run(&text[gap..], is_letter);
    let is_unit = is_among(&text[gap..end], UNITS) || (gap == 0 && is_among(&text[..end], SHORT_UNITS));
    // In `3 s = 4`, `2 s^-1` and `5m/s` it is something else.
    let next = text[end..].iter().find(|&&byte| !is_blank(byte));
    (is_unit && next != Some(&b'=') && !matches!(text.get(end), Some(b'^' | b'/' | b'_'))).then_some(end)
}

/// It goes on over a dash or a dot, as a host's name does.
fn word(text: &[u8]) -> usize {
    let is_inner = |byte: u8| is_letter(byte) || byte.is_ascii_digit() || byte == b'_';
    let mut length = run(text, is_inner);
    while length > 0
        && let [b'-' | b'.', rest @ ..] = &text[length..]
        && let more @ 1.. = run(rest, is_inner)
    {
        length += 1 + more;
    }
    length
}

/// Whether a duration may go on with a finer part.
fn is_coarse(duration: &[u8]) -> bool {
    let unit = duration.rsplit(|&byte| !is_letter(byte)).next().unwrap_or_default();
    is_among(unit, "h hour hours m min mins minute minutes")
}

fn run(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| belongs(byte)).count()
}

fn digits(text: &[u8]) -> usize {
    run(text, |byte| byte.is_ascii_digit())
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || !byte.is_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_one_field_however_it_is_written() {
        let lines = [
            ("e=-1.5D+03,t=.5", "e|=|-1.5D+03|,|t|=|.5"),
            ("took 1m 2.5s, or 980 ms 17", "took|1m 2.5s|,|or|980 ms|17"),
            ("2027-01-31T06:07:32.25Z 0:00:02 3:10.5", "2027-01-31T06:07:32.25|Z|0:00:02|3|:|10.5"),
            ("on node-07.site in /tmp/a.1 212 min", "on|node-07.site|in|/tmp/a.1|212|min"),
            ("- . + 1e\t5m/s\n", "-|.|+|1|e|5|m|/|s|\n"),
        ];
        for (line, expected) in lines {
            let texts: Vec<_> = split(line.as_bytes()).iter().map(|field| field.text).collect();
            assert_eq!(String::from_utf8(texts.join(&b'|')).unwrap(), expected);
        }
    }
}
