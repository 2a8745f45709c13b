//! Lists and files of hosts, in MPICH's, Open MPI's and Slurm's spellings.

use std::path::Path;

use dalsegno_launcher::failure::{Failure, Result};

use super::text_file::read_text;

const MOST_HOSTS: usize = 1 << 20;
/// Blanks around these do not end a word.
const JOINERS: [&str; 3] = ["=", ":", "*"];

type Parsed<T> = std::result::Result<T, HostError>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("'{0}' is not understood; write HOST, HOST:N or HOST slots=N")]
    Unclear(String),
    #[error("'{count}' in '{word}' is not a number of slots")]
    Slots { word: String, count: String },
    #[error("'{0}' is not a host's name, or a range such as n[01-04]")]
    Name(String),
    #[error("it names no host")]
    NoHost,
    #[error("line {0}: {1}")]
    InLine(usize, Box<Self>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<usize>,
}

/// `a,b:4,n[01-04]`.
pub fn parse_list(text: &str) -> Parsed<Vec<Host>> {
    merge(parse_line(text)?)
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    parse_file(&read_text(path)?).map_err(|why| Failure::usage(format!("{}: {why}", path.display())))
}

fn parse_file(text: &str) -> Parsed<Vec<Host>> {
    let mut hosts = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        hosts.extend(
            parse_line(line.split('#').next().unwrap_or_default())
                .map_err(|why| HostError::InLine(number, why.into()))?,
        );
    }
    merge(hosts)
}

fn parse_line(line: &str) -> Parsed<Vec<Host>> {
    let joined = JOINERS.iter().fold(line.to_owned(), |line, joiner| {
        line.split(joiner).map(str::trim).collect::<Vec<_>>().join(joiner)
    });
    let (mut hosts, mut last, mut depth) = (Vec::<Host>::new(), 0, 0);
    let parts_words = |letter: char| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        depth <= 0 && (letter == ',' || letter.is_whitespace())
    };
    for word in joined.split(parts_words).filter(|word| !word.is_empty()) {
        let unclear = || HostError::Unclear(word.into());
        let lowered = word.to_lowercase();
        let slots = match lowered.split_once('=') {
            Some(_) if hosts.is_empty() => return Err(unclear()),
            Some(("slots" | "cpu" | "count", count)) => Some(count),
            Some(("max_slots" | "max-slots", count)) => hosts[last].slots.is_none().then_some(count),
            Some(_) => return Err(unclear()),
            // In `n1 4` it is a count, but ssh would take it for an address.
            None if word.bytes().all(|byte| byte.is_ascii_digit()) => return Err(unclear()),
            None => {
                let (pattern, count) = word
                    .split_once([':', '*'])
                    .map_or((word, None), |(pattern, count)| (pattern, Some(count)));
                last = hosts.len();
                hosts.extend(expand(pattern)?.into_iter().map(|name| Host { name, slots: None }));
                count
            }
        };
        if let Some(count) = slots {
            let slots = count.parse().ok().filter(|slots| (1..=MOST_HOSTS).contains(slots));
            let slots = slots.ok_or_else(|| HostError::Slots { word: word.into(), count: count.into() })?;
            hosts[last..].iter_mut().for_each(|host| host.slots = Some(slots));
        }
    }
    Ok(hosts)
}

/// `r[1-2]n[08-10,12]`.
fn expand(pattern: &str) -> Parsed<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    let wrong = || HostError::Name(pattern.into());
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(wrong)?;
        let mut longer = Vec::new();
        for (name, range) in names.iter().flat_map(|name| ranges.split(',').map(move |range| (name, range))) {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (width, bounds) =
                (low.trim().len(), low.trim().parse::<usize>().ok().zip(high.trim().parse::<usize>().ok()));
            let (low, high) = bounds
                .filter(|_| width <= usize::from(u8::MAX))
                .filter(|(low, high)| low <= high && high - low < MOST_HOSTS.saturating_sub(longer.len()))
                .ok_or_else(wrong)?;
            longer.extend((low..=high).map(|number| format!("{name}{before}{number:0width$}")));
        }
        (names, rest) = (longer, after);
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    // A name that began with a dash would be an option to ssh.
    let is_name = |name: &String| {
        name.starts_with(char::is_alphanumeric)
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._@".contains(letter))
    };
    names.iter().all(is_name).then_some(names).ok_or_else(wrong)
}

/// A host that is named again gets more slots, as in a PBS node file.
fn merge(listed: Vec<Host>) -> Parsed<Vec<Host>> {
    let (mut hosts, mut places) = (Vec::<Host>::new(), std::collections::HashMap::new());
    for host in listed {
        let place = *places.entry(host.name.clone()).or_insert(hosts.len());
        match hosts.get_mut(place) {
            Some(known) => known.slots = Some(known.slots.unwrap_or(1) + host.slots.unwrap_or(1)),
            None => hosts.push(host),
        }
    }
    if hosts.is_empty() { Err(HostError::NoHost) } else { Ok(hosts) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_means_the_same() {
        let expected = ["n09", "n10"].map(|name| Host { name: name.into(), slots: Some(2) });
        let spellings = [
            "n09:2\nn10:2\n",
            "n09 slots=2\r\nn10   slots = 2 max_slots=8  \r\n",
            "# nodes\n\n\tn[09-10]:2 # both\n",
            "n[09,10] slots=2",
            "n09\nn09\nn10\nn10",
            "n09  : 2, n10\t:2\r",
            "n09*2,n10 * 2",
            "n09 max_slots=2\nn10 MAX-SLOTS=8 SLOTS=2",
        ];
        spellings
            .iter()
            .for_each(|text| assert_eq!(parse_file(text).as_deref(), Ok(&expected[..]), "{text}"));
        assert_eq!(expand("r[1-2]n[8,10]x").unwrap(), ["r1n8x", "r1n10x", "r2n8x", "r2n10x"]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let mistakes = [
            ("a:four", "'four'"),
            ("a:0", "'0'"),
            ("a 4", "'4'"),
            ("slots=4", "'slots=4'"),
            ("a slot=2", "'slot=2'"),
            ("n[3-1]", "'n[3-1]'"),
            ("n[1-", "'n[1-'"),
            ("-oX", "'-oX'"),
        ];
        for (line, named) in mistakes {
            let complaint = parse_file(&format!("first\n{line}")).unwrap_err().to_string();
            assert!(complaint.starts_with("line 2: ") && complaint.contains(named), "{complaint}");
        }
        assert!(parse_file("# nothing\n").is_err() && parse_file("n[0-99999999999]").is_err());
    }
}
