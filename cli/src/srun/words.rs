//! Reading srun's command line, and the variables that stand for its options.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use dalsegno_launcher::failure::{Failure, Result};

use super::refusals::RIVALS;
use super::table::{REFUSED, Value, rows};
use crate::options::{Key, Subcommand, join_repeats, slurm, suggest};

/// What a step sets for its tasks describes that step, as in the shell of `srun --pty`.
const OF_A_STEP: [&str; 3] = ["cpu-bind", "distribution", "mem-bind"];

/// Of these the later stands.
const OF_NODES: [&str; 2] = ["nodelist", "nodefile"];

#[derive(Default)]
pub struct Words {
    /// srun's, by name. One without a value has an empty one.
    values: BTreeMap<&'static str, OsString>,
    /// For those that are not from the line, the variable.
    variables: BTreeMap<&'static str, &'static str>,
    /// Dalsegno's own.
    pub options: Vec<(Key, OsString)>,
    pub argv: Vec<OsString>,
    /// How often the line has `-v`.
    pub verbosity: usize,
}

impl Words {
    pub fn read(mut words: &[OsString]) -> Result<Self> {
        let mut all = Self::default();
        while let Some(word) = words.first().map(|word| word.as_bytes()).filter(|word| word.starts_with(b"-"))
        {
            words = &words[1..];
            match word.strip_prefix(b"--") {
                Some(b"") => break,
                Some(long) => all.take_long(long, &mut words)?,
                None => all.take_letters(&word[1..], &mut words)?,
            }
        }
        if words.iter().any(|word| word == ":") {
            return Err(Failure::usage(
                "a heterogeneous step cannot be honoured; `dalsegno mpiexec` takes PROGRAM : PROGRAM",
            ));
        }
        all.take_variables();
        Ok(Self { argv: words.into(), ..all })
    }

    pub fn path(&self, name: &str) -> Option<&OsStr> {
        self.values.get(name).map(|value| &**value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn is_on_the_line(&self, name: &str) -> bool {
        self.has(name) && !self.variables.contains_key(name)
    }

    /// It names the variable, if the value is from one.
    pub fn wrong(&self, name: &str, why: impl std::fmt::Display) -> Failure {
        match self.variables.get(name) {
            Some(variable) => Failure::usage(format!("{variable}, for --{name}: {why}")),
            None => wrong(name, why),
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.path(name).map(|value| value.to_string_lossy().into())
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let parse = |text: String| crate::options::rank_count(&text).map_err(|why| self.wrong(name, why));
        Ok(self.text(name).map(parse).transpose()?.map(|count| count as usize))
    }

    fn take_variables(&mut self) {
        let is_in_a_step = slurm::is_in_a_step();
        for &(name, _, value, variables) in rows().filter(|row| !(is_in_a_step && OF_A_STEP.contains(&row.0)))
        {
            let is_set = |text: &OsString| match value {
                Value::None => turns_on(&text.to_string_lossy()),
                Value::Needed => !text.is_empty(),
                Value::Optional => true,
            };
            let found = variables
                .iter()
                .find_map(|&variable| Some((variable, std::env::var_os(variable).filter(is_set)?)));
            let is_beaten = RIVALS.iter().any(|&(one, other)| {
                one == name && self.is_on_the_line(other) || other == name && self.is_on_the_line(one)
            });
            if let Some((variable, text)) = found.filter(|_| !self.has(name) && !is_beaten) {
                self.values.insert(name, text);
                self.variables.insert(name, variable);
            }
        }
    }

    fn note(&mut self, name: &'static str, value: OsString) {
        if OF_NODES.contains(&name) {
            self.values.retain(|known, _| !OF_NODES.contains(known));
        }
        self.verbosity += usize::from(name == "verbose");
        self.values.insert(name, value);
    }

    fn take_long(&mut self, word: &[u8], rest: &mut &[OsString]) -> Result<()> {
        let mut sides = word.splitn(2, |&byte| byte == b'=');
        let spelled = String::from_utf8_lossy(sides.next().unwrap_or_default()).replace('_', "-");
        let (name, joined) = (in_full(&spelled)?, sides.next());
        if let Some(&(name, _, value, _)) = rows().find(|row| row.0 == name) {
            self.note(name, take_value(name, value, joined, rest)?);
            return Ok(());
        }
        let key = own_option(name).ok_or_else(|| {
            let taken = rows().map(|row| row.0).filter(|_| !REFUSED.split(' ').any(|known| known == name));
            refused(&format!("--{name}"), suggest(name, taken, |name| format!("--{name}")))
        })?;
        let text = match key.info().value {
            Some(_) => take_value(name, Value::Needed, joined, rest)?,
            None => take_value(name, Value::None, joined, rest).map(|_| "on".into())?,
        };
        let earlier = self.options.extract_if(.., |(known, _)| *known == key).map(|(_, text)| text);
        let text = join_repeats(earlier.filter(|_| key.info().repeats).chain([text]));
        self.options.push((key, text));
        Ok(())
    }

    fn take_letters(&mut self, mut letters: &[u8], rest: &mut &[OsString]) -> Result<()> {
        while let Some(&letter) = letters.split_off_first() {
            let row = rows().find(|row| row.1 == Some(letter));
            let &(name, _, value, _) =
                row.ok_or_else(|| refused(&format!("-{}", char::from(letter)), String::new()))?;
            let joined = (value != Value::None && !letters.is_empty()).then(|| std::mem::take(&mut letters));
            self.note(name, take_value(name, value, joined, rest)?);
        }
        Ok(())
    }
}

fn wrong(name: &str, why: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("--{name}: {why}"))
}

fn own_option(name: &str) -> Option<Key> {
    Key::named(name).filter(|key| key.info().applies_to(Subcommand::Run))
}

/// Any start of a name will do that only one of srun's has. Dalsegno's own are spelled out.
fn in_full(spelled: &str) -> Result<&str> {
    const SYNONYM: &str = "tasks-per-node";
    let names = rows().map(|row| row.0).chain(REFUSED.split(' ')).chain([SYNONYM]);
    let fitting: Vec<_> = names.filter(|name| name.starts_with(spelled)).collect();
    match fitting[..] {
        _ if own_option(spelled).is_some() => Ok(spelled),
        [SYNONYM] => Ok("ntasks-per-node"),
        [only] => Ok(only),
        [one, other, ..] if !fitting.contains(&spelled) => {
            Err(Failure::usage(format!("--{spelled} is ambiguous: it begins --{one} and --{other}")))
        }
        _ => Ok(spelled),
    }
}

/// Of the variable for an option without a value.
fn turns_on(text: &str) -> bool {
    text.is_empty() || text.eq_ignore_ascii_case("yes") || text.parse::<i64>().is_ok_and(|number| number != 0)
}

fn refused(spelled: &str, hint: String) -> Failure {
    Failure::usage(format!("{spelled} cannot be honoured; `dalsegno srun --help` lists what can{hint}"))
}

fn take_value(name: &str, value: Value, joined: Option<&[u8]>, rest: &mut &[OsString]) -> Result<OsString> {
    match (value, joined) {
        (Value::None, Some(_)) => Err(wrong(name, "it takes no value")),
        (Value::Needed, None) => {
            rest.split_off_first().cloned().ok_or_else(|| wrong(name, "it needs a value"))
        }
        _ => Ok(OsStr::from_bytes(joined.unwrap_or_default()).into()),
    }
}

#[cfg(test)]
pub fn of_line(line: &str) -> Words {
    Words::read(&line.split(' ').map(Into::into).collect::<Vec<_>>()).unwrap()
}
