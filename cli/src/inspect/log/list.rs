//! `dalsegno log list`.

use std::ops::Range;

use dalsegno_agent::{JobDir, KeptRank};
use dalsegno_launcher::console::{self, bytes, say};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::read_manifest;
use dalsegno_recovery::End;

use crate::inspect::finding;
use crate::inspect::table::{columns, titled};

pub fn list(dir: &JobDir) -> Result<u8> {
    let logs = finding::logs(dir)?;
    let rows = logs.ranks.values().map(row).collect::<Result<Vec<_>>>()?;
    let titles = ["rank", "messages", "trimmed", "size", "events", "trimmed", "checkpoints", "incarnations"];
    let mut text = columns(&titled(titles, rows.into_iter()), &[6, 7]);
    for number in dir.line_numbers().into_iter().filter(|&number| dir.manifest(number).exists()) {
        text += &match read_manifest(dir, number) {
            Ok(line) => {
                let size = line
                    .ranks
                    .iter()
                    .flat_map(|image| image.all_files())
                    .map(|(name, digest)| (name, digest.len));
                let size = size.collect::<std::collections::BTreeMap<_, _>>().values().sum();
                format!(
                    "recovery line {number}: {}, {}\n",
                    if line.clean { "clean" } else { "not clean" },
                    bytes(size)
                )
            }
            Err(why) => format!("recovery line {number}: {why}\n"),
        };
    }
    finding::shortcomings(&logs).into_iter().for_each(say);
    console::print(text)
}

fn row(kept: &KeptRank) -> Result<[String; 8]> {
    let count = |runs: Vec<Range<u64>>| runs.into_iter().map(|run| run.end - run.start).sum::<u64>();
    let messages: u64 = kept.receivers().into_iter().map(|receiver| count(kept.held(receiver))).sum();
    let events = count(kept.held_events().map_err(Failure::own)?);
    let trimmed = |all: Option<u64>, held| all.map_or("?".into(), |all| all.saturating_sub(held).to_string());
    let closing = kept.closing.as_ref();
    let numbers: Vec<_> =
        kept.checkpoints.iter().filter_map(|record| record.summary.point().ordinal()).collect();
    let ends = kept.lives.chunk_by(|a, b| a.end == b.end).map(|alike| {
        let times = if alike.len() > 1 { format!(" ({} times)", alike.len()) } else { String::new() };
        match alike[0].end {
            End::Exited(code) => format!("exit {code}{times}"),
            End::Killed(signal) => format!("signal {signal}{times}"),
        }
    });
    Ok([
        kept.rank.to_string(),
        messages.to_string(),
        trimmed(closing.map(|closing| closing.whole.iter().map(|(_, count)| count).sum()), messages),
        bytes(kept.segments(|_| true).iter().map(|segment| segment.len as u64).sum()),
        events.to_string(),
        trimmed(closing.map(|closing| closing.events), events),
        match numbers[..] {
            [] => "none".into(),
            [only] => only.to_string(),
            [first, .., last] => format!("{first}-{last}"),
        },
        ends.collect::<Vec<_>>().join(", "),
    ])
}
