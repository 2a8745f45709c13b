//! Reading mpiexec's command line: `FLAGS PROGRAM ARGS : FLAGS PROGRAM ARGS ...`.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use dalsegno_launcher::console::say;
use dalsegno_launcher::failure::{Failure, Result};

use super::flags::{FLAGS, Meaning};
use crate::options::{Key, join_repeats, rank_count, suggest};

type Variable = (OsString, OsString);

pub enum Request {
    Job(Box<JobWords>),
    Help,
    Version,
}

#[derive(Default)]
pub struct JobWords {
    pub options: Vec<(Key, OsString)>,
    pub verbosity: u8,
    pub variables: Vec<Variable>,
    pub working_dir: Option<PathBuf>,
    pub is_drill: bool,
    pub parts: Vec<PartWords>,
    pub placing: Placing,
    /// The command line without what has become an option.
    pub rest: Vec<OsString>,
}

/// What Open MPI's flags add to `-bind-to`.
#[derive(Default)]
pub struct Placing {
    /// For each rank.
    cpus: Option<String>,
    has_thread_cpus: bool,
    is_across_sockets: bool,
}

#[derive(Default)]
pub struct PartWords {
    pub ranks: Option<u32>,
    pub variables: Vec<Variable>,
    pub working_dir: Option<PathBuf>,
    pub argv: Vec<OsString>,
}

pub fn read(arguments: &[OsString]) -> Result<Request> {
    let mut job = JobWords::default();
    for mut words in arguments.split(|word| word == ":") {
        let mut part = PartWords::default();
        job.rest.extend((!job.parts.is_empty()).then(|| ":".into()));
        while let Some(flag) = words.first().filter(|word| word.as_bytes().starts_with(b"-")) {
            let from_flag = words;
            words = &words[1..];
            if flag == "--" {
                job.rest.push(flag.clone());
                break;
            }
            let (name, mut attached) = split_assignment(flag);
            let name = name.to_string_lossy();
            let value = || {
                let next = attached.take().or_else(|| words.split_off_first().cloned());
                next.ok_or_else(|| Failure::usage(format!("{name} needs a value")))
            };
            let meaning = meaning(&name)?;
            match meaning {
                Meaning::Help => return Ok(Request::Help),
                Meaning::Version => return Ok(Request::Version),
                _ => job.take(&mut part, meaning, &name, value)?,
            }
            if attached.is_some() {
                return Err(Failure::usage(format!("{name} takes no value")));
            }
            if !matches!(meaning, Meaning::Option(_)) {
                job.rest.extend_from_slice(&from_flag[..from_flag.len() - words.len()]);
            }
        }
        job.rest.extend_from_slice(words);
        job.parts.push(PartWords { argv: words.into(), ..part });
    }
    job.complete_binding();
    Ok(Request::Job(Box::new(job)))
}

impl JobWords {
    /// Asking for several processors binds, unless that is turned off.
    fn complete_binding(&mut self) {
        let Placing { cpus, has_thread_cpus, is_across_sockets } = &self.placing;
        let given = self.options.iter().position(|(key, _)| *key == Key::BindTo);
        let usual = cpus.as_ref().map(|_| if *has_thread_cpus { "hwthread" } else { "core" });
        let unit = given.map_or(usual, |at| self.options[at].1.to_str());
        let Some(unit @ ("core" | "hwthread")) = unit else { return };
        let order = if *is_across_sockets { ":cyclic" } else { "" };
        let binding = format!("{unit}:{}{order}", cpus.as_deref().unwrap_or("1"));
        self.options.retain(|(key, _)| *key != Key::BindTo);
        self.options.push((Key::BindTo, binding.into()));
    }

    fn take(
        &mut self,
        part: &mut PartWords,
        meaning: Meaning,
        name: &str,
        mut value: impl FnMut() -> Result<OsString>,
    ) -> Result<()> {
        let wrong = |why: &dyn Display| Failure::usage(format!("{name}: {why}"));
        match meaning {
            Meaning::Ranks => {
                part.ranks = Some(rank_count(&value()?.to_string_lossy()).map_err(|why| wrong(&why))?)
            }
            Meaning::Variable { .. } | Meaning::Export => {
                let (variable, text) = match split_assignment(&value()?) {
                    (variable, _) if variable.is_empty() => {
                        return Err(wrong(&"the variable has no name"));
                    }
                    (variable, Some(text)) => (variable, text),
                    (variable, None) if meaning != Meaning::Export => (variable, value()?),
                    (variable, None) => {
                        if std::env::var_os(&variable).is_none() {
                            say(wrong(&format!("{} is not set", variable.display())));
                        }
                        return Ok(());
                    }
                };
                part.variables.push((variable.clone(), text.clone()));
                self.variables
                    .extend((meaning != Meaning::Variable { everywhere: false }).then_some((variable, text)));
            }
            Meaning::WorkingDir { everywhere: true } => self.working_dir = Some(value()?.into()),
            Meaning::WorkingDir { everywhere: false } => part.working_dir = Some(value()?.into()),
            Meaning::MapBy => {
                let mapping = value()?.to_string_lossy().to_lowercase();
                let mut parts: Vec<_> = mapping.split([':', ',']).collect();
                parts.retain(|part| match *part {
                    "oversubscribe" | "corecpus" => false,
                    "hwtcpus" => {
                        self.placing.has_thread_cpus = true;
                        false
                    }
                    part => {
                        part.strip_prefix("pe=").map(|count| self.placing.cpus = Some(count.into())).is_none()
                    }
                });
                match parts[..] {
                    // Within a node, -bind-to places the ranks.
                    [] | ["" | "slot" | "hwthread" | "core"] => {}
                    ["numa" | "socket" | "package"] => self.placing.is_across_sockets = true,
                    ["ppr", count, "node"] => self.set(Key::Ppn, || Ok(count.into()))?,
                    _ => {
                        return Err(wrong(
                            &"ranks fill the nodes in order, so it can be slot, a part of a node such as core, or ppr:N:node",
                        ));
                    }
                }
            }
            Meaning::Cpus => self.placing.cpus = Some(value()?.to_string_lossy().into()),
            Meaning::ThreadCpus => self.placing.has_thread_cpus = true,
            Meaning::Verbose(count) => self.verbosity = self.verbosity.saturating_add(count),
            Meaning::Drill => self.is_drill = true,
            Meaning::Foreign(count) => {
                let values = (0..count).map(|_| Ok(format!(" {}", value()?.display())));
                say(format_args!(
                    "{name}{} is Open MPI's, and is left out",
                    values.collect::<Result<String>>()?
                ))
            }
            // Open MPI's modifiers only say when binding may fail or share.
            Meaning::Option(Key::BindTo) => {
                let binding =
                    value()?.to_string_lossy().replace(":overload-allowed", "").replace(":if-supported", "");
                self.set(Key::BindTo, || Ok(binding.into()))?
            }
            Meaning::Option(option) => self.set(option, value)?,
            Meaning::Needless | Meaning::Help | Meaning::Version => {}
        }
        Ok(())
    }

    /// Options are the whole job's, so two programs must not disagree on one.
    fn set(&mut self, key: Key, value: impl FnOnce() -> Result<OsString>) -> Result<()> {
        let (name, option) = (key.name(), key.info());
        let text = if option.value.is_some() { value()? } else { "on".into() };
        match self.options.iter_mut().find(|(known, _)| *known == key) {
            None => self.options.push((key, text)),
            Some((_, earlier)) if option.repeats => *earlier = join_repeats([earlier.clone(), text]),
            Some((_, earlier)) if self.parts.is_empty() || *earlier == text => *earlier = text,
            Some(_) => {
                return Err(Failure::usage(format!(
                    "--{name} is the whole job's, and cannot differ between its programs"
                )));
            }
        }
        Ok(())
    }
}

/// Dalsegno's own options are flags too.
fn meaning(spelled: &str) -> Result<Meaning> {
    let name = spelled.trim_start_matches('-');
    let flags = FLAGS.iter().flat_map(|flag| flag.names.iter().map(|&name| (name, flag.meaning)));
    let known: Vec<_> = flags.chain(Key::ALL.iter().map(|&key| (key.name(), Meaning::Option(key)))).collect();
    known.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
        let hint = suggest(name, known.iter().map(|known| known.0), |name| format!("-{name}"));
        Failure::usage(format!("{spelled} is not among the flags that mpiexec -help lists{hint}"))
    })
}

fn split_assignment(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut sides =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|side| OsStr::from_bytes(side).to_owned());
    (sides.next().unwrap_or_default(), sides.next())
}
