//! Changes of names that must be made exactly once, though the rank may die in the middle of one.

use std::path::PathBuf;

use dalsegno_recovery::Notices;

use super::deputy::{Deputy, Fate};
use super::paths::identify;
use crate::call::Call;
use crate::drill::Moment;
use crate::record::{Detail, Intent, Label, Record};
use crate::tape::{Result, Tape, unrepeatable};

pub struct Once {
    deputy: Deputy,
    /// When the rank's last incarnation died, if that was on this node.
    pub died_at: Option<u64>,
}

impl Once {
    pub fn new(notices: Notices) -> Self {
        Self { died_at: notices.died_at(), deputy: Deputy::new(notices) }
    }

    /// The caller records the result, and secures it. `name` is the call's, for a drill.
    pub(super) fn make(
        &self,
        tape: &mut Tape,
        call: &Call,
        label: Label,
        paths: &[PathBuf],
        name: &str,
    ) -> i64 {
        self.deputy.prepare(label);
        let intent = Detail::Intent(Intent::Name(identify(&paths[0])));
        tape.intend(&Record::new(label, 0, intent).named(&joined(paths)), name);
        let result = tape.undo.around(call, |call| self.deputy.make(call));
        tape.pass(Moment::After, name);
        result
    }

    /// The result of this very call, if the last incarnation made it and died before it could record that.
    pub(super) fn settle(&self, tape: &mut Tape, label: Label, paths: &[PathBuf]) -> Result<Option<i64>> {
        let Some(Intent::Name(before)) = tape.take_doubt(label) else { return Ok(None) };
        let name = || joined(paths).display().to_string();
        match self.deputy.fate(label, name)? {
            Fate::Made(result) => Ok(Some(result)),
            Fate::NotMade => Ok(None),
            // The same file is still at the first path, so the call has changed nothing.
            Fate::Unknown if before.is_some() && identify(&paths[0]) == before => Ok(None),
            // Another process may have made the same call, or have undone this one.
            Fate::Unknown => {
                unrepeatable(format!("it died as it changed {}, and that call's result is lost", name()))
            }
        }
    }
}

/// A call's paths, for people to read.
pub(super) fn joined(paths: &[PathBuf]) -> PathBuf {
    paths.iter().map(|path| path.as_os_str()).collect::<Vec<_>>().join(" to ".as_ref()).into()
}
