//! What the user has set, from a flag, the environment or a file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use dalsegno_launcher::failure::{Failure, Result};

use super::table::OptionInfo;
use super::{OPTIONS, Subcommand, suggest};

const PREFIX: &str = "DALSEGNO_";
/// Set for every rank, which may itself start a job.
const NOT_OPTIONS: [&str; 2] = ["RANK", "SIZE"];

/// A resumed job does not inherit these. It keeps its folders by other means.
const OF_ONE_RUN: [&str; 5] = ["config", "report", "job-dir", "shared-dir", "allow-changed-program"];

#[derive(Clone, Debug, Default)]
pub struct Values(BTreeMap<&'static str, Value>);

#[derive(Clone, Debug)]
struct Value {
    text: OsString,
    /// How the user spelled the option, and where.
    origin: String,
}

impl Values {
    pub fn gather(
        subcommand: Subcommand,
        flags: impl Iterator<Item = (&'static OptionInfo, OsString)>,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let mut values = Self::default();
        flags.for_each(|(option, text)| values.offer(subcommand, option, text, format!("--{}", option.name)));
        for (variable, text) in environment {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(PREFIX).filter(|name| !NOT_OPTIONS.contains(name)) else {
                continue;
            };
            let spell = |name: &str| format!("{PREFIX}{}", name.to_uppercase().replace('-', "_"));
            let option = find(&name.to_lowercase(), spell).map_err(|hint| {
                Failure::usage(format!("{variable} in the environment is no option{hint}"))
            })?;
            if !text.is_empty() {
                values.offer(subcommand, option, text, variable.into());
            }
        }
        if let Some(path) = values.path("config") {
            for (option, text, origin) in super::file::read(&path)? {
                values.offer(subcommand, option, text, origin);
            }
        }
        values.reconcile();
        Ok(values)
    }

    /// An option's value, if it is set. A complaint from `parse` gets the option's origin.
    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        let Some(Value { text, origin }) = self.0.get(name) else { return Ok(None) };
        parse(&text.to_string_lossy())
            .map(Some)
            .map_err(|complaint| Failure::usage(format!("{origin}: {complaint}")))
    }

    /// The same for an option that may be repeated.
    pub fn list<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> std::result::Result<T, String>,
    ) -> Result<Vec<T>> {
        Ok(self.get(name, |text| text.split('\0').map(parse).collect())?.unwrap_or_default())
    }

    /// The flag, the variable or the place in a file that has set an option.
    pub fn origin(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| &*value.origin)
    }

    /// The flags that give a later run these values, without the environment or a file.
    pub fn to_flags(&self) -> Vec<OsString> {
        let mut flags = Vec::new();
        for option in OPTIONS.iter().filter(|option| !OF_ONE_RUN.contains(&option.name)) {
            let Some(Value { text, .. }) = self.0.get(option.name) else { continue };
            let flag = OsString::from(format!("--{}", option.name));
            for text in text.as_bytes().split(|&byte| byte == 0).map(OsStr::from_bytes) {
                match option.value {
                    Some(_) => flags.push([&flag, text].join("=".as_ref())),
                    None if super::units::switch(&text.to_string_lossy()) == Ok(true) => {
                        flags.push(flag.clone())
                    }
                    None => {}
                }
            }
        }
        flags
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(name).map(|value| value.text.clone().into())
    }

    /// For an option that may be repeated.
    pub fn absolute_paths(&self, name: &str) -> Vec<PathBuf> {
        let paths =
            self.0.get(name).into_iter().flat_map(|value| value.text.as_bytes().split(|&byte| byte == 0));
        paths
            .map(OsStr::from_bytes)
            .map(|path| std::path::absolute(path).unwrap_or_else(|_| path.into()))
            .collect()
    }

    /// Sets an option that the user has not.
    pub fn or_default(mut self, name: &'static str, text: &str) -> Self {
        self.0.entry(name).or_insert_with(|| Value { text: text.into(), origin: format!("--{name}") });
        self
    }

    /// What `resume` is to start with again. Paths are made absolute.
    pub fn to_store(&self) -> Vec<(String, OsString)> {
        let lasting = self.0.iter().filter(|(name, _)| !OF_ONE_RUN.contains(name));
        let absolute = |name| {
            self.absolute_paths(name).into_iter().map(OsString::from).collect::<Vec<_>>().join("\0".as_ref())
        };
        let text = |name, value: &Value| {
            if matches!(name, "hostfile" | "unrecorded") { absolute(name) } else { value.text.clone() }
        };
        lasting.map(|(&name, value)| (name.into(), text(name, value))).collect()
    }

    /// Fills in what a job was first started with.
    pub fn or_stored(mut self, stored: &[(String, OsString)]) -> Result<Self> {
        let has_nodes = self.0.contains_key("hosts")
            || self.0.contains_key("hostfile")
            || std::env::var_os("SLURM_JOB_ID").is_some();
        for (name, text) in stored.iter().filter(|(name, _)| !(has_nodes && name.starts_with("host"))) {
            let Ok(option) = find(name, str::to_owned) else { continue };
            if name == "ranks" && self.0.get("ranks").is_some_and(|given| given.text != *text) {
                return Err(Failure::usage(format!(
                    "the job has {} ranks, which resume cannot change",
                    text.display()
                )));
            }
            self.offer(Subcommand::Resume, option, text.clone(), format!("the job's own --{name}"));
        }
        self.reconcile();
        Ok(self)
    }

    /// Sets an option, whatever the user has.
    pub fn with(self, name: &'static str, text: &str) -> Self {
        self.without(name).or_default(name, text)
    }

    /// One set of values for each combination of the lists given.
    pub fn sweep(&self) -> Vec<Self> {
        let mut combinations = vec![self.clone()];
        for option in OPTIONS.iter().filter(|option| option.sweeps) {
            let Some(Value { text, origin }) = self.0.get(option.name) else { continue };
            let text = text.to_string_lossy();
            let pick = |values: &Self, choice: &str| {
                let mut values = values.clone();
                values.0.insert(option.name, Value { text: choice.into(), origin: origin.clone() });
                values
            };
            combinations = combinations
                .iter()
                .flat_map(|values| text.split(',').map(|choice| pick(values, choice)))
                .collect();
        }
        combinations
    }

    /// Sources are offered in order of precedence, so the first value stands.
    fn offer(&mut self, subcommand: Subcommand, option: &'static OptionInfo, text: OsString, origin: String) {
        if option.applies_to(subcommand) {
            self.0.entry(option.name).or_insert(Value { text, origin });
        }
    }

    /// Two options may set one thing. Then the stronger source's beats the weaker's.
    fn reconcile(&mut self) {
        let strength = |name| {
            self.origin(name).map(|origin| [PREFIX, "--"].iter().position(|start| origin.starts_with(start)))
        };
        let is_max = self.0.get("fragment-size").is_some_and(|size| size.text == "max");
        let rivals = [("fragment-size", "pipeline"), ("hosts", "hostfile"), ("hostfile", "hosts")];
        let beaten: Vec<_> = (rivals.into_iter().chain(is_max.then_some(("pipeline", "fragment-size"))))
            .filter(|&(one, other)| strength(one) > strength(other))
            .collect();
        beaten.into_iter().for_each(|(_, other)| _ = self.0.remove(other));
    }
}

/// The error is a hint at the nearest name.
pub(super) fn find(
    name: &str,
    spell: impl Fn(&str) -> String,
) -> std::result::Result<&'static OptionInfo, String> {
    let name = name.replace('_', "-");
    let known = OPTIONS.iter().map(|option| option.name);
    OPTIONS.iter().find(|option| option.name == name).ok_or_else(|| suggest(&name, known, spell))
}

/// Makes one text of a repeated option's values. No argument can hold a NUL.
pub fn join_repeats(texts: impl IntoIterator<Item = OsString>) -> OsString {
    texts.into_iter().collect::<Vec<_>>().join("\0".as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(flags: &[(&str, &str)], environment: &[(&str, &str)]) -> Result<Values> {
        let flags = flags.iter().map(|&(name, text)| (find(name, str::to_owned).unwrap(), text.into()));
        Values::gather(
            Subcommand::Bench,
            flags,
            environment.iter().map(|&(name, text)| (name.into(), text.into())),
        )
    }

    fn text(values: &Values, name: &str) -> Option<String> {
        values.get(name, |text| Ok(text.to_owned())).unwrap()
    }

    #[test]
    fn a_flag_beats_the_environment_which_beats_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "log = 'off'\ntransport = 'shm'\nmax_restarts = 7\npipeline = false\n")
            .unwrap();
        let flags = [("log", "direct"), ("fragment-size", "1MiB"), ("config", file.path().to_str().unwrap())];
        let values = gather(&flags, &[("DALSEGNO_LOG", "buffered"), ("DALSEGNO_TRANSPORT", "tcp")]).unwrap();
        let found = ["log", "transport", "max-restarts", "pipeline"].map(|name| text(&values, name));
        assert_eq!(found, [Some("direct".into()), Some("tcp".into()), Some("7".into()), None]);
    }

    #[test]
    fn an_unknown_variable_names_the_nearest() {
        let complaint = gather(&[], &[("DALSEGNO_LOG_MEMROY", "1")]).unwrap_err().to_string();
        assert!(complaint.ends_with("did you mean DALSEGNO_LOG_MEMORY?"), "{complaint}");
    }

    #[test]
    fn lists_sweep_every_combination() {
        let values =
            gather(&[("transport", "shm,tcp"), ("pipeline-depth", "1,2"), ("job-dir", "a,b")], &[]).unwrap();
        let describe = |values: &Values| {
            ["transport", "pipeline-depth", "job-dir"].map(|name| text(values, name).unwrap()).join(" ")
        };
        let swept: Vec<_> = values.sweep().iter().map(describe).collect();
        assert_eq!(swept, ["shm 1 a,b", "shm 2 a,b", "tcp 1 a,b", "tcp 2 a,b"]);
    }
}
