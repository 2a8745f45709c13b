//! `dalsegno status`.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use dalsegno_agent::JobDir;
use dalsegno_launcher::console::{self, bytes, counted, say, seconds};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{JobState, RankState, RankStatus, Status};
use dalsegno_launcher::report::json;

use super::table::{columns, titled};
use dalsegno_launcher::job::is_running;

const WATCH_PERIOD: Duration = Duration::from_secs(1);
/// How long a running job is given to store a new status.
const PATIENCE: Duration = Duration::from_secs(3);
/// Ranks that have waited for each other for so many seconds are pointed out.
const LONG_WAIT: f64 = 1.0;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub fn main(dir: &JobDir, matches: &ArgMatches) -> Result<u8> {
    let (watches, as_json) = (matches.get_flag("watch"), matches.get_flag("json"));
    let gone = || say(format_args!("the job has ended, and {} has been removed", dir.path.display()));
    let Some(mut status) = read_fresh(dir)? else { return Ok((gone(), 0).1) };
    if !watches {
        return console::print(if as_json { json(&status)? } else { describe(dir, &status) });
    }
    loop {
        let text = match as_json {
            true => serde_json::to_string(&status).map_err(Failure::own)? + "\n",
            false if std::io::stdout().is_terminal() => CLEAR_SCREEN.to_owned() + &describe(dir, &status),
            false => describe(dir, &status) + "\n",
        };
        if std::io::stdout().write_all(text.as_bytes()).is_err() || status.state != JobState::Running {
            return Ok(0);
        }
        std::thread::sleep(WATCH_PERIOD);
        status = match read(dir)? {
            None if JobDir::find(&dir.path).is_none() || !is_running(dir) => return Ok((gone(), 0).1),
            next => next.unwrap_or(status),
        };
    }
}

/// One that was stored after this call began, if the job runs. `None` if the job has gone with its folder.
fn read_fresh(dir: &JobDir) -> Result<Option<Status>> {
    let (began, before) = (Instant::now(), read(dir)?.map(|status| status.elapsed_seconds));
    loop {
        let (runs, is_late) = (is_running(dir), began.elapsed() >= PATIENCE);
        match read(dir)? {
            Some(status) if !runs || Some(status.elapsed_seconds) != before => return Ok(Some(status)),
            Some(status) if is_late => {
                say("this status is not new: the job is suspended or ending, or cannot write to its folder");
                return Ok(Some(status));
            }
            None if JobDir::find(&dir.path).is_none() => return Ok(None),
            None if is_late => {
                let path = dir.path.display();
                return Err(Failure::own(format!(
                    "{path} holds no status; it is on the node of `dalsegno run`"
                )));
            }
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn read(dir: &JobDir) -> Result<Option<Status>> {
    // Before the reading, since a job stores its last status before it lets go of its lock.
    let runs = is_running(dir);
    match Status::read(dir) {
        Ok(status) if status.state == JobState::Running && !runs => {
            Ok(Some(Status { state: JobState::Lost, ..status }))
        }
        Ok(status) => Ok(Some(status)),
        Err(_) if !dir.status().exists() => Ok(None),
        // It may have come into being just now.
        Err(_) => Status::read(dir).map(Some).map_err(Failure::own),
    }
}

/// A line on the job as a whole.
pub fn headline(status: &Status) -> String {
    let elapsed = seconds(status.elapsed_seconds);
    let state = match status.exit_code {
        Some(code) => format!("ended with status {code} after {elapsed}"),
        None if status.state == JobState::Lost => format!("was killed after about {elapsed}"),
        None => format!("running for {elapsed}"),
    };
    let restarts = status.ranks.iter().map(|rank| u64::from(rank.restarts)).sum();
    let counts = [
        counted(status.ranks.len() as u64, "rank"),
        counted(restarts, "restart"),
        counted(status.recovery_lines, "recovery line"),
        counted(status.whole_job_rollbacks, "rollback"),
    ];
    let files =
        (status.files_put_back > 0).then(|| format!(", {} put back", counted(status.files_put_back, "file")));
    format!("{state}: {}{}", counts.join(", "), files.unwrap_or_default())
}

fn describe(dir: &JobDir, status: &Status) -> String {
    let titles =
        ["rank", "node", "pid", "restarts", "sent", "received", "log", "fill", "last checkpoint", "state"];
    let rows = titled(titles, status.ranks.iter().map(|rank| row(rank, status)));
    let mut text = format!("{} in {}\n{}\n", status.command, dir.path.display(), headline(status));
    if let Some(protection) = &status.protection {
        if status.state == JobState::Running {
            text += &format!("{}\n{}\n", protection.description, protection.risk());
        }
        let logs = bytes(status.ranks.iter().map(|rank| rank.log_bytes).sum());
        text += &format!("{}, and the logs hold {logs}\n", protection.cost(status.elapsed_seconds));
    }
    text += "\n";
    text += &columns(&rows, &[1, 8, 9]);
    if let Some(circle) = circle_of_waits(&status.ranks) {
        let ranks: Vec<_> = circle.iter().chain(circle.first()).map(|rank| format!("rank {rank}")).collect();
        text += &format!(
            "\nprobably a deadlock: {} waits for {}\n",
            ranks[0],
            ranks[1..].join(", which waits for ")
        );
    }
    text
}

fn row(rank: &RankStatus, job: &Status) -> [String; 10] {
    let checkpoint = rank.last_checkpoint.map_or("none".into(), |last| {
        let kind = if last.snapshot { "snapshot " } else { "" };
        format!("{kind}{}, {} ago", last.number, seconds(job.elapsed_seconds - last.at_seconds))
    });
    let waiting = rank.waiting.as_ref().map(|wait| {
        let verb = match (job.state, wait.polling) {
            (JobState::Running, true) => "polls",
            (JobState::Running, false) => "waits",
            _ => "was waiting",
        };
        let since = if wait.seconds > 0.0 { format!(" ({})", seconds(wait.seconds)) } else { String::new() };
        format!("{verb} for {}{since}", wait.description)
    });
    let state = match (rank.state, rank.replay, waiting) {
        (RankState::Stopped, ..) => "stopped by a signal".into(),
        (RankState::Replaying, Some(replay), waiting) => format!(
            "replaying, at {} of {} sends and receives{}",
            replay.done,
            replay.total,
            waiting.map(|words| format!("; {words}")).unwrap_or_default()
        ),
        (_, _, Some(waiting)) => waiting,
        (RankState::Starting, ..) => "starting".into(),
        (RankState::Ended, ..) => "ended".into(),
        _ => "computing".into(),
    };
    [
        rank.rank.to_string(),
        rank.node.clone(),
        rank.pid.map_or("-".into(), |pid| pid.to_string()),
        rank.restarts.to_string(),
        rank.sent.to_string(),
        rank.received.to_string(),
        bytes(rank.log_bytes),
        match rank.log_budget_bytes {
            0 => "-".into(),
            budget => format!("{:.1}%", 100.0 * rank.log_bytes as f64 / budget as f64),
        },
        checkpoint,
        state,
    ]
}

/// Ranks that have each long been blocked on the next, and the last on the first.
fn circle_of_waits(ranks: &[RankStatus]) -> Option<Vec<usize>> {
    let awaited = |rank: usize| {
        let status = ranks.get(rank).filter(|status| status.state != RankState::Stopped)?;
        Some(
            status.waiting.as_ref().filter(|wait| !wait.polling && wait.seconds >= LONG_WAIT)?.peer? as usize,
        )
    };
    let mut seen = vec![false; ranks.len()];
    (0..ranks.len()).find_map(|first| {
        let (mut path, mut next) = (Vec::new(), Some(first));
        while let Some(rank) = next.filter(|&rank| seen.get(rank) == Some(&false)) {
            seen[rank] = true;
            path.push(rank);
            next = awaited(rank);
        }
        Some(path.split_off(path.iter().position(|&rank| Some(rank) == next)?))
    })
}
