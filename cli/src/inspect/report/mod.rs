//! `dalsegno report`.

mod setbacks;
mod timeline;
mod traffic;

use std::path::PathBuf;

use clap::ArgMatches;
use dalsegno_agent::JobDir;
use dalsegno_launcher::console::{self, bytes, seconds};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{History, JobState, MOST_LOG_SERIES, Outage, Status};

use self::setbacks::Setbacks;
use super::status::headline;
use super::table::{columns, titled};
use crate::output_file::OutputFile;
use crate::page::{Axis, LinePlot, Page, Scale, Series, Unit};

const RANK_WORDS: [usize; 2] = [1, 7];

pub fn main(dir: &JobDir, matches: &ArgMatches) -> Result<u8> {
    let status = dir.status().exists().then(|| Status::read(dir)).transpose().map_err(Failure::own)?;
    let Some(status) = status.filter(|status| status.state == JobState::Ended) else {
        return Err(Failure::own(format!(
            "{} holds no report: its job was killed before it could end, or was started on another node",
            dir.path.display()
        )));
    };
    let history = History::read(dir).map_err(Failure::own)?;
    OutputFile::new(matches.get_one::<PathBuf>("html").cloned())?.write(|| page(&status, &history))?;
    console::print(if matches.get_flag("json") { history.json } else { text(&status, &history)? })
}

fn text(status: &Status, history: &History) -> Result<String> {
    let mut text = format!("{}\n{}\n", status.command, headline(status));
    text.extend(history.ending.iter().map(|why| format!("{why}\n")));
    text += &format!("\n{}", columns(&rank_rows(status), &RANK_WORDS));
    if !history.outages.is_empty() {
        text += &format!("\n{}", columns(&death_rows(history), &[1]));
    }
    let setbacks = Setbacks::of(history)?;
    text.extend(setbacks.lost_nodes().map(|words| format!("\n{words}\n")));
    text.extend(setbacks.rollbacks(history).map(|(words, cause)| format!("\n{words}\n{cause}\n")));
    Ok(text)
}

fn page(status: &Status, history: &History) -> Result<String> {
    let groups = group_names(status.ranks.len(), history.group_size.max(1));
    let mut page = Page::new(&status.command);
    page.paragraph(format_args!("The job {}.", headline(status)));
    if let Some(why) = &history.ending {
        page.paragraph("Why it ended:");
        page.verbatim(why);
    }
    let setbacks = Setbacks::of(history)?;
    setbacks.lost_nodes().into_iter().for_each(|words| page.paragraph(words));
    for (words, cause) in setbacks.rollbacks(history) {
        page.paragraph(words);
        page.verbatim(cause);
    }
    page.heading("Timeline");
    page.figure(&timeline::svg(history, &groups, status.elapsed_seconds)?);
    if history.checkpoints.iter().any(|series| series.given > series.kept.len() as u64) {
        page.paragraph("Only an even choice of the checkpoints is drawn.");
    }
    if !history.outages.is_empty() {
        page.table(&death_rows(history), &[1]);
    }
    page.heading("Traffic");
    page.figure(&traffic::svg(history, &groups)?);
    page.heading("Logs");
    page.figure(&log_sizes(history, status.ranks.len()).svg()?);
    page.heading("Ranks");
    page.table(&rank_rows(status), &RANK_WORDS);
    if !history.last_output.is_empty() {
        page.heading("Last output");
        page.verbatim(&history.last_output);
    }
    Ok(page.finish())
}

fn rank_rows(status: &Status) -> Vec<[String; 8]> {
    let rows = status.ranks.iter().map(|rank| {
        [
            rank.rank.to_string(),
            rank.node.clone(),
            rank.restarts.to_string(),
            rank.checkpoints.to_string(),
            rank.sent.to_string(),
            rank.received.to_string(),
            bytes(rank.log_bytes),
            rank.waiting
                .as_ref()
                .map(|wait| format!("was waiting for {}", wait.description))
                .unwrap_or_default(),
        ]
    });
    titled(["rank", "node", "restarts", "restart points", "sent", "received", "log at the end", ""], rows)
}

fn death_rows(history: &History) -> Vec<[String; 2]> {
    // A large node would fill the table.
    let row = |deaths: &[Outage]| match deaths {
        [first, _, _, _, .., last] => {
            let back = deaths.iter().map(|death| death.back_at).reduce(|one, other| Some(one?.max(other?)));
            let back = back.flatten().map(|at| format!("; all are back after {}", seconds(at - first.at)));
            let words = format!("ranks {} to {} were lost with their node", first.rank, last.rank);
            vec![[seconds(first.at), words + &back.unwrap_or_default()]]
        }
        _ => deaths.iter().map(|death| [seconds(death.at), death.description.clone()]).collect(),
    };
    let is_lost =
        |death: &Outage| death.description.starts_with(&format!("rank {} was lost with", death.rank));
    let are_of_one_node =
        |one: &Outage, next: &Outage| is_lost(one) && is_lost(next) && next.rank.0 == one.rank.0 + 1;
    titled(["at", "death"], history.outages.chunk_by(are_of_one_node).flat_map(row))
}

fn log_sizes(history: &History, ranks: usize) -> LinePlot {
    let names: Vec<_> = match ranks {
        ..=MOST_LOG_SERIES => (0..ranks).map(|rank| format!("rank {rank}")).collect(),
        _ => vec!["the largest".into(), "the mean".into()],
    };
    let series = |(place, name): (usize, String)| {
        let points =
            history.log_sizes.kept.iter().filter_map(|(at, sizes)| Some((*at, *sizes.get(place)? as f64)));
        Series::new(name, points)
    };
    LinePlot {
        title: "Size of a rank's payload log".into(),
        x: Axis::new("time", Scale::Linear, Unit::Seconds),
        y: Axis::new("in memory and on disk", Scale::Linear, Unit::Bytes),
        series: names.into_iter().enumerate().map(series).collect(),
    }
}

/// Each is like "3", or "8-11" for several ranks.
fn group_names(ranks: usize, group_size: usize) -> Vec<String> {
    let name = |first: usize| match ranks.min(first + group_size) - 1 {
        last if first == last => first.to_string(),
        last => format!("{first}-{last}"),
    };
    (0..ranks).step_by(group_size).map(name).collect()
}
