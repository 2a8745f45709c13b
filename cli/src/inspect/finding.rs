//! Finding a job's folder and its logs, and telling whether the job runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dalsegno_agent::{JobDir, KeptLogs};
use dalsegno_core::Rank;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::Status;
use dalsegno_launcher::job::is_running;

pub fn job_in(path: &Path) -> Result<JobDir> {
    JobDir::find(path).ok_or_else(|| {
        let why = match std::fs::read_dir(path) {
            Ok(_) => String::new(),
            Err(cause) => format!(": {cause}"),
        };
        let hint = "a job that succeeds leaves its folder only with --keep or --keep-all";
        Failure::usage(format!("{} holds no job{why}; {hint}", path.display()))
    })
}

/// The user's jobs in each of the places where they usually are.
pub fn usual_places() -> impl Iterator<Item = Vec<JobDir>> {
    let set = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let parents = set("TMPDIR").into_iter().chain(["/var/tmp", "/tmp", "."].map(PathBuf::from));
    let children =
        |parent: PathBuf| std::fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let places = set("DALSEGNO_JOB_DIR")
        .into_iter()
        .map(|dir| vec![dir])
        .chain(parents.map(move |parent| children(parent).collect()));
    places.map(|paths| paths.iter().filter_map(|path| JobDir::find(path)).filter(is_ours).collect())
}

/// The one that runs in a usual place.
pub fn running_job() -> Result<JobDir> {
    for dirs in usual_places() {
        let found = dirs.into_iter().filter(is_running);
        let mut found: Vec<_> =
            found.map(|dir| (dir.id, dir)).collect::<BTreeMap<_, _>>().into_values().collect();
        if found.len() > 1 {
            let name = |dir: &JobDir| {
                format!("\n  {}  {}", dir.path.display(), Status::read(dir).unwrap_or_default().command)
            };
            let names: String = found.iter().map(name).collect();
            return Err(Failure::usage(format!("several jobs are running; name one:{names}")));
        }
        if let Some(dir) = found.pop() {
            return Ok(dir);
        }
    }
    Err(Failure::usage(
        "no job of yours is running in $TMPDIR, /var/tmp, /tmp or this folder; name its --job-dir or --shared-dir",
    ))
}

pub fn check_ended(dir: &JobDir) -> Result<()> {
    if is_running(dir) {
        let path = dir.path.display();
        return Err(Failure::usage(format!(
            "the job in {path} is still running; `dalsegno status {path}` shows it"
        )));
    }
    Ok(())
}

pub fn logs(dir: &JobDir) -> Result<KeptLogs> {
    dalsegno_os::limits::make_room();
    match KeptLogs::open(dir) {
        (_, errors) if !errors.is_empty() => Err(Failure::own(&errors[0])),
        (logs, _) if logs.ranks.is_empty() => Err(Failure::usage(format!(
            "{} holds no logs; they are in each node's --job-dir",
            dir.path.display()
        ))),
        (logs, _) => Ok(logs),
    }
}

pub fn check_rank(logs: &KeptLogs, option: &str, rank: u32) -> Result<Rank> {
    match logs.job_size {
        size if (rank as usize) < size => Ok(Rank(rank)),
        size => {
            Err(Failure::usage(format!("--{option}: the job has no rank {rank}, only 0 to {}", size - 1)))
        }
    }
}

/// What a reader should know of the logs that this folder lacks, or lacks in part.
pub fn shortcomings(logs: &KeptLogs) -> Vec<String> {
    let elsewhere = Rank::all(logs.job_size).filter(|rank| !logs.ranks.contains_key(rank));
    let unfinished = logs.ranks.values().filter(|kept| kept.closing.is_none()).map(|kept| kept.rank);
    let elsewhere = name_ranks(elsewhere).map(|ranks| {
        format!(
            "the logs of {ranks} are not here; copy their `rank-*` and `catalog*` folders from their nodes"
        )
    });
    let unfinished = name_ranks(unfinished).map(|ranks| {
        format!(
            "what the logs of {ranks} held in memory was not stored: the job was killed, or was interrupted \
             or stopped without --keep"
        )
    });
    elsewhere.into_iter().chain(unfinished).collect()
}

/// "rank 3", or "ranks 0-2, 7". They come in order.
fn name_ranks(ranks: impl Iterator<Item = Rank>) -> Option<String> {
    let ranks: Vec<_> = ranks.collect();
    let run = |run: &[Rank]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|a, b| a.0 + 1 == b.0).map(run).collect();
    (!ranks.is_empty()).then(|| format!("rank{} {}", if ranks.len() > 1 { "s" } else { "" }, runs.join(", ")))
}

pub fn is_ours(dir: &JobDir) -> bool {
    dir.owner() == Some(rustix::process::geteuid().as_raw())
}
