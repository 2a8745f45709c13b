//! A job's settings: the user's values, checked, with every default filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use dalsegno_agent::{Binding, machine};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::settings::{OnDivergence, OnLogFull, Settings};
use dalsegno_logging::{Geometry, MIN_LOG_MEMORY, Storage};
use dalsegno_recovery::Interval;
use dalsegno_transports::{FragmentSize, Tuning};

use super::units::{choice, number, signal, size, size_within, switch, time};
use super::{Values, cluster, route};
use crate::program::find_program;

const MAX_RANKS: u64 = 1 << 20;
const DEFAULT_MTBF: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(20);
const USUAL_LOG_MEMORY: u64 = 256 << 20;
/// Unless the user has said, the logs of a node's ranks take at most this fraction of its memory.
const MEMORY_SHARE: u64 = 4;
const BINDINGS: [(&str, Option<Binding>); 6] = [
    ("none", None),
    ("hwthread", Some(Binding::Thread)),
    ("core", Some(Binding::Core)),
    ("numa", Some(Binding::Numa)),
    ("socket", Some(Binding::Socket)),
    ("package", Some(Binding::Socket)),
];

pub fn settings(values: &Values) -> Result<Settings> {
    let values = &std::env::var("SLURM_NTASKS")
        .iter()
        .fold(values.clone(), |values, tasks| values.or_default("ranks", tasks));
    let ranks = values.get("ranks", number(1..=MAX_RANKS))?;
    let ranks = ranks.ok_or_else(|| Failure::usage("say how many ranks to start, with -n"))? as usize;
    let cluster = cluster::arrange(values, ranks)?;
    let storages = [("buffered", Some(Storage::Buffered)), ("direct", Some(Storage::Direct)), ("off", None)];
    let storage = values.get("log", choice(&storages))?.unwrap_or(Some(Storage::Buffered));
    let log_memory = values.get("log-memory", size_within(MIN_LOG_MEMORY..=1 << 40))?;
    let log_memory = log_memory.unwrap_or_else(|| default_log_memory(cluster.largest_block()));
    let tuning = tuning(values)?;
    let geometry = storage.map(|_| Geometry::new(log_memory, tuning.eager_limit.unwrap_or(0))).transpose();
    let geometry = geometry.map_err(|cause| Failure::usage(format!("--log-memory: {cause}")))?;
    let (keep_all, checkpoint_every) =
        (values.get("keep-all", switch)?.unwrap_or(false), checkpoint_every(values)?);
    let snapshots = values.get("snapshots", switch)?.unwrap_or(true) && checkpoint_every != Interval::Never;
    let snapshot_limit = values.get("snapshot-memory", size)?.map_or(u64::MAX, |bytes| bytes as u64);
    let when_full = [("stop", OnLogFull::Stop), ("unprotected", OnLogFull::Unprotected)];
    let when_diverged = [
        ("rollback", OnDivergence::Rollback),
        ("stop", OnDivergence::Stop),
        ("ignore", OnDivergence::Ignore),
    ];
    let hang_timeout = values
        .get("hang-timeout", |text| if text.trim() == "off" { Ok(None) } else { time(text).map(Some) })?;
    Ok(Settings {
        ranks,
        route: route::choose(values, &cluster.blocks, tuning, geometry)?,
        cluster,
        log: storage.zip(geometry),
        log_memory,
        log_disk: values.get("log-disk", size)?.map(|bytes| bytes as u64),
        on_log_full: values.get("on-log-full", choice(&when_full))?.unwrap_or(OnLogFull::Stop),
        on_divergence: values.get("on-divergence", choice(&when_diverged))?.unwrap_or(OnDivergence::Rollback),
        early_completion: values.get("early-completion", switch)?.unwrap_or(true),
        checkpoint_every,
        snapshot_limit: snapshots.then_some(snapshot_limit),
        unrecorded: unrecorded(values)?,
        allows_changed_program: values.get("allow-changed-program", switch)?.unwrap_or(false),
        max_restarts: values.get("max-restarts", number(0..=u32::MAX.into()))?.unwrap_or(3) as u32,
        hang_timeout: hang_timeout.flatten(),
        stop_signal: values.get("stop-signal", signal)?,
        stop_timeout: values.get("stop-timeout", time)?.unwrap_or(DEFAULT_STOP_TIMEOUT),
        resume_command: values
            .path("resume-command")
            .map(|line| find_program(vec!["/bin/sh".into(), "-c".into(), line.into()]))
            .transpose()?,
        job_dir: values.path("job-dir"),
        shared_dir: values.path("shared-dir"),
        keep: values.get("keep", switch)?.unwrap_or(false) || keep_all,
        keep_all,
        quiet: values.get("quiet", switch)?.unwrap_or(false),
        bind_to: values.get("bind-to", choice(&BINDINGS))?.flatten(),
        prepend_rank: values.get("prepend-rank", switch)?.unwrap_or(false),
        given: values.to_store(),
    })
}

/// Each as it is written and with its links followed, since a program may name it in either way.
pub fn unrecorded(values: &Values) -> Result<Vec<PathBuf>> {
    values.list("unrecorded", |text| match Path::new(text) {
        path if text.is_empty() || path.is_file() => Err(format!("'{text}' is not a folder")),
        _ => Ok(()),
    })?;
    let spellings = |path: PathBuf| {
        let existing = path
            .ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
        existing.into_iter().chain([path])
    };
    Ok(values.absolute_paths("unrecorded").into_iter().flat_map(spellings).collect())
}

fn default_log_memory(ranks: usize) -> usize {
    let share = machine::total_memory().map_or(u64::MAX, |memory| memory / MEMORY_SHARE / ranks as u64);
    (USUAL_LOG_MEMORY.min(share) as usize).max(MIN_LOG_MEMORY)
}

fn tuning(values: &Values) -> Result<Tuning> {
    let fragment_size = values.get("fragment-size", |text| match text.trim() {
        "max" => Ok(FragmentSize::Max),
        _ => size_within(1..=1 << 40)(text).map(FragmentSize::Bytes),
    })?;
    let pipeline = values.get("pipeline", switch)?;
    if pipeline == Some(true) && fragment_size == Some(FragmentSize::Max) {
        return Err(Failure::usage("--fragment-size max turns the pipeline off, but --pipeline is on"));
    }
    Ok(Tuning {
        eager_limit: values.get("eager-limit", size_within(0..=32 << 20))?,
        fragment_size: if pipeline == Some(false) { Some(FragmentSize::Max) } else { fragment_size },
        depth: values.get("pipeline-depth", number(1..=65536))?.map(|depth| depth as usize),
        from_program: values.get("rdma-source", choice(&[("log", false), ("user", true)]))?.unwrap_or(false),
    })
}

fn checkpoint_every(values: &Values) -> Result<Interval> {
    let auto = Interval::Auto { mtbf: values.get("mtbf", time)?.unwrap_or(DEFAULT_MTBF) };
    let interval =
        values.get("checkpoint-every", |text| match text.trim_start().starts_with(char::is_alphabetic) {
            true => choice(&[("auto", auto), ("never", Interval::Never)])(text),
            false => time(text).map(Interval::Every),
        })?;
    Ok(interval.unwrap_or(auto))
}
