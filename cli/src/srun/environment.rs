//! What srun's options put into the ranks' environment, or leave out of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use dalsegno_launcher::failure::Result;

use super::words::Words;
use crate::options::Key;

pub type Variables = Vec<(OsString, OsString)>;

/// What `--export` says.
pub struct Exported {
    pub set: Variables,
    /// Those of this process's that the ranks get, beside Slurm's. `None` is all.
    only: Option<Vec<OsString>>,
}

impl Exported {
    pub fn read(words: &Words) -> Result<Self> {
        let (mut set, mut names, mut has_all) = (Variables::new(), Vec::new(), false);
        let list = words.path("export").map_or(&b"ALL"[..], OsStr::as_bytes);
        for item in items(list).take_while(|item| !item.eq_ignore_ascii_case(b"NONE")) {
            match item.iter().position(|&byte| byte == b'=') {
                Some(0) => return Err(words.wrong("export", "a variable has no name")),
                Some(at) => set
                    .push((OsStr::from_bytes(&item[..at]).into(), OsStr::from_bytes(&item[at + 1..]).into())),
                None if item.eq_ignore_ascii_case(b"ALL") => has_all = true,
                None => names.push(OsStr::from_bytes(item).into()),
            }
        }
        // What is passed on without being named has the last word.
        let is_passed = |name: &OsStr| has_all || name.as_bytes().starts_with(b"SLURM");
        set.retain(|(name, _)| !is_passed(name) || std::env::var_os(name).is_none());
        let mut exported = Self { set, only: (!has_all).then_some(names) };
        // Slurm leaves no task without one.
        if !has_all && exported.value("TMPDIR").is_none() {
            exported.set.push(("TMPDIR".into(), "/tmp".into()));
        }
        Ok(exported)
    }

    /// The one that leaves the other variables out.
    pub fn option(&self) -> Option<(Key, OsString)> {
        Some((Key::OnlyVariables, self.only.as_ref()?.join(",".as_ref())))
    }

    /// As the ranks will have it.
    pub fn value(&self, name: &str) -> Option<OsString> {
        let is_passed = self.only.as_ref().is_none_or(|only| only.iter().any(|its| its == name));
        let set = self.set.iter().rfind(|(its, _)| its == name).map(|(_, value)| value.clone());
        set.or_else(|| std::env::var_os(name).filter(|_| is_passed))
    }
}

/// A comma within quotes ends none. Only quotes around a whole item are taken off.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_open = [false; 2];
    let ends_item = move |&byte: &u8| {
        is_open = [is_open[0] ^ (byte == b'\''), is_open[1] ^ (byte == b'"')];
        byte == b',' && is_open == [false; 2]
    };
    list.split(ends_item).map(|item| match item {
        [b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"'] => inner,
        _ => item,
    })
}

/// srun makes output unbuffered with a terminal. A rank keeps its pipes, so its runtime is told instead.
pub fn unbuffered(words: &Words, exported: &Exported) -> Result<Variables> {
    if !words.has("unbuffered") {
        return Ok(Vec::new());
    }
    let mut stdbuf = Command::new("stdbuf");
    stdbuf.env_remove("LD_PRELOAD").envs(exported.value("LD_PRELOAD").map(|value| ("LD_PRELOAD", value)));
    let told = stdbuf.args(["-oL", "printenv", "LD_PRELOAD", "_STDBUF_O"]).output().ok();
    let told = told.filter(|told| told.status.success());
    let told = told
        .ok_or_else(|| words.wrong("unbuffered", "it cannot be honoured without the stdbuf of coreutils"))?;
    let values = told.stdout.split(|&byte| byte == b'\n').map(OsStr::from_bytes);
    let all = ["LD_PRELOAD", "_STDBUF_O"].into_iter().zip(values).chain([("PYTHONUNBUFFERED", "1".as_ref())]);
    Ok(all.map(|(name, value)| (name.into(), value.into())).collect())
}
