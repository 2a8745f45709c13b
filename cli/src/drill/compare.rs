//! Comparing two texts line by line, exactly or within a tolerance.

use std::io::{self, BufRead};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::options::Tolerance;

/// So much of a line that differs is shown.
const SHOWN: usize = 300;

/// With the `D` that Fortran writes for an exponent.
static NUMBER: LazyLock<regex::Regex> = LazyLock::new(|| {
    regex::Regex::new(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eEdD][-+]?[0-9]+)?").expect("a valid pattern")
});

#[derive(Debug, Default)]
pub struct Agreement {
    pub lines: u64,
    /// Whether any of them needed the tolerance.
    pub is_loose: bool,
    /// Whether any has a letter or a digit, and whether any has a digit.
    pub has_words: bool,
    pub has_numbers: bool,
}

pub struct Difference {
    pub line: u64,
    pub expected: String,
    pub found: String,
}

impl Agreement {
    pub fn add(&mut self, line: &[u8], is_loose: bool) {
        self.lines += 1;
        self.is_loose |= is_loose;
        self.has_words =
            self.has_words || line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        self.has_numbers = self.has_numbers || line.iter().any(u8::is_ascii_digit);
    }

    pub fn merge(&mut self, other: Self) {
        self.lines += other.lines;
        self.is_loose |= other.is_loose;
        self.has_words |= other.has_words;
        self.has_numbers |= other.has_numbers;
    }
}

impl Difference {
    /// A text that has ended has an empty line.
    pub fn between(line: u64, expected: &[u8], found: &[u8]) -> Self {
        let same = expected.iter().zip(found).take_while(|(a, b)| a == b).count();
        let from = if same < SHOWN { 0 } else { same - SHOWN / 2 };
        Self { line, expected: show(expected, from, SHOWN), found: show(found, from, SHOWN) }
    }
}

impl Tolerance {
    /// The words must be the same, apart from the blanks that pad a number. What is no text must be equal.
    pub fn allows(self, expected: &[u8], found: &[u8]) -> bool {
        let texts =
            [expected, found].map(|line| str::from_utf8(line).ok().filter(|text| !text.contains('\0')));
        let [Some(expected), Some(found)] = texts else { return false };
        let words = |text| NUMBER.split(text).map(|words| words.trim_matches([' ', '\t']));
        let numbers = |text| NUMBER.find_iter(text).map(|number| number.as_str());
        words(expected).eq(words(found))
            && numbers(expected).zip(numbers(found)).all(|(one, other)| self.is_near(one, other))
    }

    fn is_near(self, one: &str, other: &str) -> bool {
        let [a, b] = [one, other].map(|text| text.replace(['d', 'D'], "e").parse().unwrap_or(f64::NAN));
        let distance = (a - b).abs();
        one == other
            || (distance.is_finite() && distance <= self.absolute.max(self.relative * a.abs().max(b.abs())))
    }
}

/// Compares the lines that match `only`, and adds them to `agreement`. Returns the first that differs.
pub fn compare(
    texts: [impl BufRead; 2],
    only: Option<&Regex>,
    tolerance: Option<Tolerance>,
    agreement: &mut Agreement,
) -> io::Result<Option<Difference>> {
    let [mut expected, mut found] = texts.map(|text| Lines { text, only, number: 0, line: Vec::new() });
    while expected.advance()? | found.advance()? {
        let differs = expected.line != found.line;
        if differs && !tolerance.is_some_and(|tolerance| tolerance.allows(&expected.line, &found.line)) {
            let line = if expected.line.is_empty() { found.number } else { expected.number };
            return Ok(Some(Difference::between(line, &expected.line, &found.line)));
        }
        agreement.add(&expected.line, differs);
    }
    Ok(None)
}

struct Lines<'a, R> {
    text: R,
    only: Option<&'a Regex>,
    number: u64,
    /// With its line end. Empty after the last.
    line: Vec<u8>,
}

impl<R: BufRead> Lines<'_, R> {
    fn advance(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            if self.text.read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            self.number += 1;
            if self.only.is_none_or(|only| only.is_match(self.line.strip_suffix(b"\n").unwrap_or(&self.line)))
            {
                return Ok(true);
            }
        }
    }
}

pub fn show(line: &[u8], from: usize, most: usize) -> String {
    let (text, note) = match line.strip_suffix(b"\n") {
        _ if line.is_empty() => return "(no more output)".into(),
        Some(text) => (text, ""),
        None => (line, " (and no line end)"),
    };
    let part = &text[from.min(text.len())..text.len().min(from + most)];
    let printable = str::from_utf8(part)
        .ok()
        .filter(|part| !part.contains(|letter: char| letter.is_control() && letter != '\t'));
    let [before, after] = [from > 0, from + most < text.len()].map(|is_cut| if is_cut { "..." } else { "" });
    format!(
        "{before}{}{after}{note}",
        printable.map_or_else(|| part.escape_ascii().to_string(), String::from)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_covers_numbers_and_nothing_else() {
        let allows = |tolerance, one: &str, other: &str| {
            Tolerance::parse(tolerance).unwrap().allows(one.as_bytes(), other.as_bytes())
        };
        assert!(allows("1e-6", "e = 1.0000001 J\n", "e =  0.99999999D+00 J\n"));
        assert!(allows("0,1e-12", "x  1e-13\n", "x -2e-13\n"));
        let differing = [
            ("1.00001", "1"),
            ("1e-13", "2e-13"),
            ("a 1", "b 1"),
            ("1 2", "1"),
            ("1\n", "1"),
            ("1", ""),
            ("nan", "1"),
            ("1e999", "1"),
            ("\x001.0000001", "\x001.0000002"),
        ];
        differing.iter().for_each(|(one, other)| assert!(!allows("1e-6", one, other), "{one} {other}"));
        ["", "-1", "1", "nan", "1e-3,x", "0,001", "0,5"]
            .iter()
            .for_each(|text| assert!(Tolerance::parse(text).is_err(), "{text}"));
    }
}
