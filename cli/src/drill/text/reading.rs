//! What a field is, to judge by the words beside it and above it.

use std::path::Path;

use super::fields::{Field, Kind, is_among};
use super::layout::Line;

/// A simulation has a time too, so these prove nothing.
const TIMES: &str = "time times timer timers timing timings seconds secs sec ms msec usec duration eta \
    remaining cpu wall clock elapsed walltime wallclock wtime cputime runtime";
/// Before a word for time, these name the machine's clock. "Elapsed" and "took" do not, as a simulation says them too.
const CLOCKS: &str = "cpu wall";
const CLOCK_TIMES: &str = "walltime wallclock wtime cputime";
/// Beside these, even the name of a clock may be that of a simulated one.
const MODELS: &str = "simulated sim model modeled modelled virtual physical predicted";
const SPEEDS: &str = "performance throughput bandwidth latency speedup flops mflops gflops tflops mflop gflop tflop \
    memory mem rss maxrss";
const IDENTITIES: &str = "pid ppid tid process host hostname node processor machine date timestamp epoch started \
    finished jobid job port";
const TITLES: &str = "timing timings timers";
/// These neither name a value nor hide the word that does.
const FILLERS: &str =
    "a the is was of at in total min max avg mean average id name s used usage use spent taken";
/// After a word for time, what follows these says only what the time went on.
const PURPOSES: &str = "for in of per to spent taken";
const BYTES: &str = "kb mb gb kib mib gib kbytes mbytes gbytes";
const PERIODS: &str = "s sec second h hour day";
/// For each second, these are a result.
const MEASURES: &str = "m km cm mm kg g rad mol j l";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    Result,
    /// A timing, a date, a process id or the like, provided that it varies by itself.
    Incidental,
    /// A time or a share in a table of timings, provided that anything in that table varies by itself.
    Breakdown,
    /// The machine's clock, even if it has shown the same in every undisturbed run.
    Clock,
}

pub fn read(line: &Line, fields: &[Field], index: usize) -> Reading {
    let field = &fields[index];
    let (label, is_own) = label(&fields[..index]);
    let (column, after) = (line.column(field).unwrap_or_default(), &fields[index + 1..]);
    let heading = words(column);
    let next = after.first().map(|next| words(next.text)).unwrap_or_default();
    let is_clock = match field.kind {
        Kind::Duration | Kind::Clock => {
            has_a_clock(&label) || label.last().is_some_and(|last| last == b"cpu") || ends_with_a_clock(after)
        }
        Kind::Number => {
            let has_no_noun = next.is_empty() || has(&next, "on for");
            (is_own && has_no_noun && names_the_clock(&label)) || names_the_clock(&heading)
        }
        _ => false,
    };
    let is_timed_column = field.kind == Kind::Number && (has(&heading, TIMES) || column.contains(&b'%'));
    let is_incidental = match field.kind {
        Kind::Duration | Kind::Clock | Kind::Place => true,
        Kind::Word => label.last().is_some_and(|last| is_among(last, IDENTITIES) || last == b"on"),
        Kind::Number => {
            // A value may also share the words of the one before it, as in "time for step 3: 0.12".
            (names_no_result(&label) && (is_own || (label.len() > 1 && has(&label, TIMES))))
                || (is_own && next.is_empty() && label.last().is_some_and(|last| last == b"took"))
                || has(&label, "times timings")
                || names_no_result(&heading)
                || line.is_among_timings
                || has_incidental_unit(fields, index)
                || is_part_of_a_date(fields, index)
        }
        Kind::Mark => false,
    };
    if is_clock && !has(&label, MODELS) && !has(&heading, MODELS) {
        Reading::Clock
    } else if line.is_among_timings && is_timed_column {
        Reading::Breakdown
    } else if is_clock || is_incidental {
        Reading::Incidental
    } else {
        Reading::Result
    }
}

/// Whether what stands above a field says that it is no result, whatever its row is called.
pub fn is_in_incidental_column(line: &Line, field: &Field) -> bool {
    line.is_among_timings || line.column(field).is_some_and(|column| names_no_result(&words(column)))
}

pub fn is_title_of_timings(line: &[u8]) -> bool {
    has(&words(line), TITLES)
}

/// Whether a file's name says that it has no results, as `pid` or `timings.txt` does.
pub fn has_incidental_name(file: &Path) -> bool {
    let name = words(file.file_name().unwrap_or_default().as_encoded_bytes());
    has(&name, TITLES) || has(&name, "pid")
}

/// The nearest words before a field, and whether they are its own: no other value lies between.
fn label(before: &[Field]) -> (Vec<Vec<u8>>, bool) {
    let (mut label, mut is_own) = (Vec::new(), true);
    for field in before.iter().rev() {
        match field.kind {
            Kind::Word => _ = label.splice(..0, words(field.text)),
            Kind::Mark => {}
            Kind::Number if label.iter().all(|word| is_among(word, FILLERS)) => is_own = false,
            _ => break,
        }
    }
    (label, is_own)
}

/// "Solver time" and "time for assembly" do, and "wall temperature" does not.
fn names_no_result(label: &[Vec<u8>]) -> bool {
    let last = label.iter().rfind(|word| !is_among(word, FILLERS));
    last.is_some_and(|last| [TIMES, SPEEDS, IDENTITIES].iter().any(|list| is_among(last, list)))
        || label.windows(2).any(|pair| is_among(&pair[0], TIMES) && is_among(&pair[1], PURPOSES))
}

/// "Wall time" does, and "CPU time steps" does not.
fn names_the_clock(label: &[Vec<u8>]) -> bool {
    has_a_clock(label)
        && label.iter().rfind(|word| !is_among(word, FILLERS)).is_some_and(|last| is_among(last, TIMES))
}

fn has_a_clock(label: &[Vec<u8>]) -> bool {
    let telling: Vec<_> = label.iter().filter(|word| !is_among(word, FILLERS)).collect();
    has(label, CLOCK_TIMES)
        || telling.windows(2).any(|pair| is_among(pair[0], CLOCKS) && is_among(pair[1], TIMES))
}

/// As in "0.3 s wall". With more after it, the word may be the next value's.
fn ends_with_a_clock(after: &[Field]) -> bool {
    matches!(after, [word, end] if end.text == b"\n" && is_among(&word.text.to_ascii_lowercase(), CLOCKS))
}

/// An amount of memory, a rate, or a share of the time.
fn has_incidental_unit(fields: &[Field], index: usize) -> bool {
    let after: Vec<_> =
        fields[index + 1..].iter().take(3).map(|field| field.text.to_ascii_lowercase()).collect();
    match &after[..] {
        [percent, ..] if percent == b"%" => {
            fields.iter().any(|field| field.kind == Kind::Duration || has(&words(field.text), TIMES))
        }
        [what, per, period] if is_among(per, "/ per") && is_among(period, PERIODS) => {
            !is_among(what, MEASURES)
        }
        [unit, ..] => is_among(unit, BYTES) || unit.ends_with(b"flops"),
        [] => false,
    }
}

/// A day or a year.
fn is_part_of_a_date(fields: &[Field], index: usize) -> bool {
    let is_named = |field: &Field| field.kind == Kind::Clock && field.text[0].is_ascii_alphabetic();
    let text = fields[index].text;
    text.iter().all(u8::is_ascii_digit)
        && match text.len() {
            1 | 2 => fields[index.saturating_sub(1)..].iter().take(3).any(is_named),
            4 => text.starts_with(b"20") && fields.iter().any(is_named),
            _ => false,
        }
}

fn has(words: &[Vec<u8>], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

/// In small letters. `wall_time` and `WallTime` have two.
fn words(text: &[u8]) -> Vec<Vec<u8>> {
    let runs = text.split(|byte| !byte.is_ascii_alphabetic());
    let parts =
        runs.flat_map(|run| run.chunk_by(|one, next| one.is_ascii_uppercase() || next.is_ascii_lowercase()));
    parts.map(<[u8]>::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::super::layout::lines;
    use super::*;

    /// A letter for each value of the last line: result, incidental, breakdown or clock.
    fn readings(text: &str) -> String {
        let line = lines(text.as_bytes()).pop().unwrap();
        let fields = line.fields();
        let values = (0..fields.len()).filter(|&index| fields[index].is_value());
        values.map(|index| ['r', 'i', 'b', 'c'][read(&line, &fields, index) as usize]).collect()
    }

    #[test]
    fn the_words_beside_a_value_and_above_it_say_what_it_is() {
        let cases = [
            ("sum 100.5 took 1.23 s 17", "rir"),
            ("step 3 time 0.5 energy -1.2", "rir"),
            ("took 12 iterations, wall temperature 300.1, 4 m/s", "rrr"),
            ("Time for step 3: 0.12", "ii"),
            ("process 4711: 0.25", "ir"),
            ("ExecutionTime = 0.3 s  wall_time=2, residual=1e-9", "icr"),
            ("Fri Jan  1 06:07:32 2027 norm 2027.5", "iiiiir"),
            ("Loop time of 2.63 on 4 procs for 200 steps with 864 atoms", "irrr"),
            ("Performance: 32847.5 tau/day, 76.03 timesteps/s", "ii"),
            ("3.3% CPU use with 4 MPI tasks", "ir"),
            ("accepted 23.4%", "r"),
            ("period 1.5 s elapsed 0.3 s", "ii"),
            ("init: 0.02s CPU 0.03s WALL\n", "ic"),
            ("Total wall time: 0:00:02", "c"),
            ("wall clock time 2, CPU time for assembly: 0.3 s", "cc"),
            ("hits the wall at 0.5 s, simulated CPU time 2", "ii"),
            ("Nlocal: 216.0 ave 221 max 212 min", "rrr"),
            ("Step Temp CPU\n0 1.44 0\n50 0.71 0.02", "rri"),
            ("step,elapsed,energy\n1,0.5,-3", "rir"),
            ("MPI task timing breakdown:\nSection | min time |%varavg\n-----\nPair | 0.03 | 0.7", "bb"),
            ("Timings:\n  assembly 0.3", "i"),
            ("Starting the timer\nenergy 0.3", "r"),
            ("Timings:\n  assembly 0.3\n\nenergy 0.3", "r"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(readings(text), expected, "{text}"));
    }
}
