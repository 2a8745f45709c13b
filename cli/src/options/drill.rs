//! The values of a drill's own options.

use std::ops::RangeInclusive;

use regex::bytes::Regex;

use super::error::{Parsed, ValueError};
use super::units::number;

#[derive(Clone, Debug)]
pub enum Seeds {
    /// At least one.
    Count(u64),
    Range(RangeInclusive<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl Seeds {
    pub fn parse(text: &str) -> Parsed<Self> {
        let Some((first, last)) = text.split_once('-') else {
            return number(1..=1_000_000)(text).map(Self::Count);
        };
        let any = number(0..=u64::MAX);
        match any(first)?..=any(last)? {
            range if range.is_empty() => Err(ValueError::Backwards(text.into())),
            range => Ok(Self::Range(range)),
        }
    }
}

impl Tolerance {
    pub fn parse(text: &str) -> Parsed<Self> {
        let (relative, absolute) = text.split_once(',').unwrap_or((text, "0"));
        let read =
            |part: &str| part.trim().parse().ok().filter(|bound: &f64| bound.is_finite() && *bound >= 0.0);
        // From 1 up, a relative bound lets any two numbers of one sign pass. `0,001` has a decimal comma.
        let is_decimal_comma = text.starts_with("0,")
            && absolute != "0"
            && absolute.bytes().all(|letter| letter.is_ascii_digit());
        match (read(relative).filter(|&bound| bound < 1.0), read(absolute)) {
            (Some(relative), Some(absolute)) if !is_decimal_comma => Ok(Self { relative, absolute }),
            _ => Err(ValueError::Tolerance(text.into())),
        }
    }
}

pub fn line_pattern(text: &str) -> Parsed<Regex> {
    Ok(Regex::new(text)?)
}

pub fn file_pattern(text: &str) -> Parsed<String> {
    glob::Pattern::new(text)
        .map(|_| text.into())
        .map_err(|cause| ValueError::Pattern { text: text.into(), cause })
}
