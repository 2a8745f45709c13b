//! What undisturbed runs have shown to vary in one text, and a comparison that leaves it out.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use regex::bytes::Regex;

use super::super::compare::{Agreement, Difference};
use super::changes::{self, Change, Step};
use super::fields::{Field, Kind};
use super::layout::{Line, lines};
use super::reading::{self, Reading};
use crate::options::Tolerance;

/// A text in which so many runs have each shown new results to vary will go on doing so.
const ERRATIC: u32 = 3;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub tolerance: Option<Tolerance>,
    pub may_vary: Option<&'a Regex>,
    /// Those on which a rank may find itself after a move.
    pub hosts: &'a [String],
    /// `None` for standard output. In a file that the user has not named, even a result may be left out.
    pub file: Option<&'a Path>,
}

/// The most worrying comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Varies,
    /// It was the same in the undisturbed runs, but is a reading of the clock, or a host's name.
    Circumstance,
    /// It varies, and may be a result.
    Unexplained,
}

/// A line of which something was not compared.
pub struct Omission {
    /// Counted from 1.
    pub line: usize,
    /// With both runs' values in brackets.
    pub marked: Vec<u8>,
    pub reason: Reason,
    /// The same for lines that differ only in their values, and lack the same fields.
    pub likeness: u64,
}

/// Two texts that agree apart from the omissions.
#[derive(Default)]
pub struct Sifted {
    pub agreement: Agreement,
    pub omissions: Vec<Omission>,
}

#[derive(Default)]
pub struct Variation {
    /// For each kind of line and each of its fields, the first run's lines in which that has varied.
    fields: HashMap<(u64, usize), HashSet<usize>>,
    /// The same fields, by the shapes of those lines.
    shapes: HashSet<(u64, usize)>,
    /// The kinds of line in which any field has varied.
    kinds: HashSet<u64>,
    /// By their shapes, the lines that one undisturbed run has and another lacks: which of the two has the line,
    /// and its place in the first.
    passing: HashMap<u64, HashSet<(usize, usize)>>,
    surprises: u32,
}

impl Variation {
    /// Takes the first undisturbed run's text, and another's.
    pub fn learn(&mut self, texts: [&[u8]; 2], context: Context) {
        let texts = texts.map(lines);
        let mut is_surprised = false;
        for Step { at, change } in changes::between([&texts[0], &texts[1]], context.tolerance) {
            match change {
                Change::Same | Change::WithinTolerance => {}
                Change::Fields(differing) => {
                    let line = &texts[0][at[0]];
                    let fields = line.fields();
                    for index in differing {
                        let varied = self.fields.entry((kind_of(line, &fields), index)).or_default();
                        is_surprised |=
                            varied.is_empty() && context.read(line, &fields, index) == Reading::Result;
                        varied.insert(at[0]);
                        self.shapes.insert((line.shape, index));
                    }
                    self.kinds.insert(kind_of(line, &fields));
                }
                Change::Only(side) => {
                    let line = &texts[side][at[side]];
                    let places = self.passing.entry(line.shape).or_default();
                    is_surprised |= places.is_empty() && !context.is_incidental(line);
                    places.insert((side, at[0]));
                }
            }
        }
        self.surprises += u32::from(is_surprised);
    }

    pub fn is_erratic(&self) -> bool {
        self.surprises >= ERRATIC
    }

    /// Takes the first undisturbed run's text, and another's. Returns the first difference that nothing excuses.
    pub fn sift(&self, texts: [&[u8]; 2], context: Context) -> Result<Sifted, Difference> {
        let (texts, mut sifted) = (texts.map(lines), Sifted::default());
        for Step { at, change } in changes::between([&texts[0], &texts[1]], context.tolerance) {
            let omission = match change {
                Change::Same | Change::WithinTolerance => {
                    sifted.agreement.add(texts[0][at[0]].text, matches!(change, Change::WithinTolerance));
                    continue;
                }
                Change::Fields(differing) => {
                    let pair = [&texts[0][at[0]], &texts[1][at[1]]];
                    self.omit_fields(pair, at[0], &differing, context, &mut sifted.agreement)
                }
                Change::Only(side) => self.omit_line(&texts[side][at[side]], side, at, context),
            };
            let text = |side: usize| texts[side].get(at[side]).map_or(&[][..], |line| line.text);
            let difference = || Difference::between(at[0] as u64 + 1, text(0), text(1));
            sifted.omissions.push(omission.ok_or_else(difference)?);
        }
        Ok(sifted)
    }

    fn omit_fields(
        &self,
        [line, other]: [&Line; 2],
        at: usize,
        differing: &[usize],
        context: Context,
        agreement: &mut Agreement,
    ) -> Option<Omission> {
        let (ours, theirs) = (line.fields(), other.fields());
        let (kind, mut marked, mut done, mut reason) = (kind_of(line, &ours), Vec::new(), 0, Reason::Varies);
        for &index in differing {
            let is_host = context.is_host(&ours[index]) && context.is_host(&theirs[index]);
            let varied = self.fields.get(&(kind, index));
            // A coarse timing agrees by chance in some lines, so its like in another line speaks for it. A row with
            // another name is no like, unless the whole column is one of timings.
            let has_a_like = self.shapes.contains(&(line.shape, index))
                || (varied.is_some() && reading::is_in_incidental_column(line, &ours[index]));
            reason = reason.max(match context.read(line, &ours, index) {
                reading if reading > Reading::Result && has_a_like => Reason::Varies,
                Reading::Clock => Reason::Circumstance,
                Reading::Breakdown if self.kinds.contains(&kind) => Reason::Circumstance,
                _ if is_host => Reason::Circumstance,
                _ if context.file.is_some() && varied.is_some_and(|lines| lines.contains(&at)) => {
                    Reason::Unexplained
                }
                _ => return None,
            });
            let before =
                &line.text[std::mem::replace(&mut done, ours[index].span.end)..ours[index].span.start];
            marked.extend([before, b"[", ours[index].text, b" vs ", theirs[index].text, b"]"].concat());
        }
        marked.extend(&line.text[done..]);
        let mut compared = (0..ours.len()).filter(|index| !differing.contains(index));
        agreement.is_loose |= compared.clone().any(|index| ours[index].text != theirs[index].text);
        if compared.any(|index| {
            ours[index].kind == Kind::Number && reading::read(line, &ours, index) == Reading::Result
        }) {
            agreement.add(line.text, false);
        }
        Some(Omission { line: at + 1, marked, reason, likeness: digest((line.shape, differing)) })
    }

    fn omit_line(&self, line: &Line, side: usize, at: [usize; 2], context: Context) -> Option<Omission> {
        let places = self.passing.get(&line.shape)?;
        let reason = match context.is_incidental(line) {
            true => Reason::Varies,
            false if context.file.is_some() && places.contains(&(side, at[0])) => Reason::Unexplained,
            false => return None,
        };
        let marked = [b"[", line.text.trim_ascii_end(), b"]"].concat();
        Some(Omission { line: at[side] + 1, marked, reason, likeness: line.shape })
    }
}

impl Context<'_> {
    fn read(&self, line: &Line, fields: &[Field], index: usize) -> Reading {
        let least = if self.lets_vary(line) { Reading::Incidental } else { Reading::Result };
        reading::read(line, fields, index).max(least)
    }

    /// Whether a whole line has no result.
    fn is_incidental(&self, line: &Line) -> bool {
        let fields = line.fields();
        let mut values = (0..fields.len()).filter(|&index| fields[index].is_value()).peekable();
        self.lets_vary(line)
            || (values.peek().is_some()
                && values.all(|index| reading::read(line, &fields, index) > Reading::Result))
    }

    fn lets_vary(&self, line: &Line) -> bool {
        self.may_vary.is_some_and(|lines| lines.is_match(line.text.strip_suffix(b"\n").unwrap_or(line.text)))
            || self.file.is_some_and(reading::has_incidental_name)
    }

    /// With or without its domain.
    fn is_host(&self, field: &Field) -> bool {
        let short = |name: &[u8]| name.split(|&byte| byte == b'.').next().map(<[u8]>::to_vec);
        field.kind == Kind::Word && self.hosts.iter().any(|host| short(host.as_bytes()) == short(field.text))
    }
}

/// The rows of a table are of one kind, whatever their names.
fn kind_of(line: &Line, fields: &[Field]) -> u64 {
    line.header.map_or(line.shape, |header| digest((header, fields.len())))
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: Context = Context { tolerance: None, may_vary: None, hosts: &[], file: None };

    fn log() -> Context<'static> {
        Context { file: Some("log".as_ref()), ..OUTPUT }
    }

    /// What is left out, or the number of the line that differs.
    fn sift(context: Context, [first, again, found]: [&str; 3]) -> Result<String, u64> {
        let mut variation = Variation::default();
        variation.learn([first.as_bytes(), again.as_bytes()], context);
        let sifted = variation.sift([first.as_bytes(), found.as_bytes()], context).map_err(|its| its.line)?;
        Ok(sifted.omissions.iter().map(|its| String::from_utf8_lossy(&its.marked)).collect())
    }

    #[test]
    fn only_the_field_that_varies_is_left_out() {
        let with = |found| sift(OUTPUT, ["n 1\ne 5 in  9.9 ms\n", "n 1\ne 5 in 10.2 ms\n", found]);
        assert_eq!(with("n 1\ne 5 in 1.1 s\n"), Ok("e 5 in  [9.9 ms vs 1.1 s]\n".into()));
        for (found, line) in [
            ("n 2\ne 5 in 3 ms\n", 1),
            ("n  1\ne 5 in 3 ms\n", 1),
            ("n 1\ne 6 in 3 ms\n", 2),
            ("n 1\ne 5 in 3 ms", 2),
            ("n 1\n", 2),
            ("n 1\ne 5 in 3 ms\ne 5 in 3 ms\n", 3),
        ] {
            assert_eq!(with(found), Err(line), "{found}");
        }
    }

    #[test]
    fn a_timing_that_agreed_by_chance_needs_its_like_to_vary_or_must_name_the_clock() {
        assert!(sift(OUTPUT, ["time 0\ntime 0\n", "time 0\ntime 1\n", "time 1\ntime 0\n"]).is_ok());
        assert_eq!(sift(OUTPUT, ["time 0\n", "time 0\n", "time 1\n"]), Err(1));
        assert!(sift(OUTPUT, ["wall time 0\n", "wall time 0\n", "wall time 1\n"]).is_ok());
    }

    #[test]
    fn a_steady_time_that_may_be_the_simulations_is_compared() {
        for (text, line) in [
            ("elapsed time 5\n", 1),
            ("elapsed: 5\n", 1),
            ("the fall took 5 s\n", 1),
            ("runtime 5\n", 1),
            ("hits the wall at 5 s\n", 1),
            ("simulated CPU time 5\n", 1),
            ("step,elapsed\n1,5\n", 2),
            ("Spike timing\nneuron time\n1 5\n", 3),
        ] {
            assert_eq!(sift(OUTPUT, [text, text, &text.replace('5', "6")]), Err(line), "{text}");
        }
    }

    #[test]
    fn a_row_speaks_for_one_of_another_name_only_below_a_heading_for_timings() {
        let with = |header| {
            let texts = [(1, 5), (2, 5), (3, 6)]
                .map(|(a, b)| format!("{header}\nsolver_time {a} 9\nend_time {b} 9\n"));
            sift(OUTPUT, texts.each_ref().map(String::as_str))
        };
        assert_eq!(with("name first last"), Err(3));
        assert!(with("name seconds calls").is_ok());
    }

    #[test]
    fn a_steady_column_is_left_out_of_a_table_of_timings_that_varies() {
        let texts = [(1, 0), (2, 0), (3, 7)].map(|(a, b)| format!("Timings\npart time %var\npair {a} {b}\n"));
        assert_eq!(sift(OUTPUT, texts.each_ref().map(String::as_str)), Ok("pair [1 vs 3] [0 vs 7]\n".into()));
    }

    #[test]
    fn a_result_that_varies_is_left_out_only_of_an_unnamed_file_or_on_request() {
        let (texts, lines) = (["e 1.1\n", "e 1.2\n", "e 1.3\n"], Regex::new("^e").unwrap());
        assert_eq!(sift(OUTPUT, texts), Err(1));
        for context in [log(), Context { may_vary: Some(&lines), ..OUTPUT }] {
            assert_eq!(sift(context, texts), Ok("e [1.1 vs 1.3]\n".into()));
            assert_eq!(sift(context, [texts[0], texts[0], texts[2]]), Err(1));
        }
    }

    #[test]
    fn a_result_is_left_out_only_of_the_lines_in_which_it_has_varied() {
        let with = |found| sift(log(), ["e 1\ne 2\ne 3\n", "e 4\ne 5\ne 3\n", found]);
        assert_eq!(with("e 6\ne 7\ne 3\n"), Ok("e [1 vs 6]\ne [2 vs 7]\n".into()));
        assert_eq!(with("e 6\ne 7\ne 8\n"), Err(3));
    }

    #[test]
    fn a_line_of_results_may_come_or_go_only_where_it_has_done_so() {
        let with = |found| sift(log(), ["e 1\nnext\ne 2\nend\n", "next\ne 2\nend\n", found]);
        assert_eq!(with("next\ne 2\nend\n"), Ok("[e 1]".into()));
        assert_eq!(with("e 1\nnext\nend\n"), Err(3));
        assert_eq!(with("e 1\nnext\ne 2\nend\ne 2\n"), Err(5));
    }

    #[test]
    fn a_line_of_timings_may_come_and_go() {
        let texts = ["e 1\ne 2\n", "e 1\nbusy for 1 s\ne 2\n", "busy for 2 s\ne 1\ne 2\n"];
        assert_eq!(sift(OUTPUT, texts), Ok("[busy for 2 s]".into()));
        assert_eq!(sift(OUTPUT, [texts[0], texts[0], texts[2]]), Err(1));
    }

    #[test]
    fn a_rank_that_has_moved_may_name_another_of_the_jobs_hosts() {
        let context = Context { hosts: &["n1".into(), "n2".into()], ..OUTPUT };
        assert!(sift(context, ["n1.site: 5\n", "n1.site: 5\n", "n2.site: 5\n"]).is_ok());
        assert_eq!(sift(context, ["n1: 5\n", "n1: 5\n", "n3: 5\n"]), Err(1));
    }
}
