//! A job's lost nodes and rollbacks, in words.

use dalsegno_launcher::console::{counted, seconds};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{History, Rollback};
use serde::Deserialize;

/// The part of the job's JSON report that has them. The first format's has no rollbacks.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Setbacks {
    lost_nodes: Vec<String>,
    rollbacks: Vec<Rollback>,
}

impl Setbacks {
    pub fn of(history: &History) -> Result<Self> {
        serde_json::from_str(&history.json).map_err(Failure::own)
    }

    pub fn lost_nodes(&self) -> Option<String> {
        let count = counted(self.lost_nodes.len() as u64, "node");
        (!self.lost_nodes.is_empty()).then(|| format!("It lost {count}: {}.", self.lost_nodes.join(", ")))
    }

    /// Each with its cause.
    pub fn rollbacks<'a>(&'a self, history: &'a History) -> impl Iterator<Item = (String, &'a str)> {
        // The history also has each new start from before any rank had run, and those come first.
        let times = &history.rollbacks[history.rollbacks.len().saturating_sub(self.rollbacks.len())..];
        self.rollbacks.iter().enumerate().map(|(index, Rollback { cause, line, files_put_back })| {
            let target = line.map_or("the beginning".into(), |line| format!("recovery line {line}"));
            let when = times.get(index).map(|&at| format!(" after {}", seconds(at))).unwrap_or_default();
            let files = counted(*files_put_back, "file");
            (
                format!("The whole job went back to {target}{when}, and put {files} back. The cause:"),
                &cause[..],
            )
        })
    }
}
