//! A job's settings: the user's values, checked, with every default filled in.

use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::Limits;
use dalsegno_logging::{Geometry, MIN_LOG_MEMORY, Storage};
use dalsegno_recovery::Interval;
use dalsegno_transports::{FragmentSize, Kind, Tuning, verbs};

use super::Values;
use super::budget::default_log_memory;
use super::route::Route;
use super::units::{choice, number, size_within, switch, time};
use crate::failure::{Failure, Result};

/// Each rank takes three threads and about ten descriptors of its agent.
const MAX_RANKS_ON_A_NODE: u64 = 4096;
const DEFAULT_MTBF: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub struct Settings {
    pub ranks: usize,
    pub transport: Kind,
    pub rdma: Option<verbs::Choice>,
    pub limits: Limits,
    /// `None` with logging off.
    pub log: Option<(Storage, Geometry)>,
    pub log_memory: usize,
    pub early_completion: bool,
    pub checkpoint_every: Interval,
    pub max_restarts: u32,
    pub job_dir: Option<PathBuf>,
    pub keep: bool,
    pub keep_all: bool,
}

impl Settings {
    pub fn new(values: &Values) -> Result<Self> {
        let ranks = values.get("ranks", number(1..=MAX_RANKS_ON_A_NODE))?;
        let ranks = ranks.ok_or_else(|| Failure::usage("say how many ranks to start, with -n"))? as usize;
        let storages =
            [("buffered", Some(Storage::Buffered)), ("direct", Some(Storage::Direct)), ("off", None)];
        let storage = values.get("log", choice(&storages))?.unwrap_or(Some(Storage::Buffered));
        let log_memory = values.get("log-memory", size_within(MIN_LOG_MEMORY..=1 << 40))?;
        let log_memory = log_memory.unwrap_or_else(|| default_log_memory(ranks));

        let tuning = tuning(values)?;
        let geometry =
            storage.map(|_| Geometry::new(log_memory, tuning.eager_limit.unwrap_or(0))).transpose();
        let geometry = geometry.map_err(|cause| Failure::usage(format!("--log-memory: {cause}")))?;
        let Route { transport, rdma, limits } = Route::choose(values, ranks, tuning, geometry)?;
        let keep_all = values.get("keep-all", switch)?.unwrap_or(false);
        Ok(Self {
            ranks,
            transport,
            rdma,
            limits,
            log: storage.zip(geometry),
            log_memory,
            early_completion: values.get("early-completion", switch)?.unwrap_or(true),
            checkpoint_every: checkpoint_every(values)?,
            max_restarts: values.get("max-restarts", number(0..=u32::MAX.into()))?.unwrap_or(3) as u32,
            job_dir: values.path("job-dir"),
            keep: values.get("keep", switch)?.unwrap_or(false) || keep_all,
            keep_all,
        })
    }

    pub fn log_name(&self) -> &'static str {
        match self.log {
            Some((Storage::Buffered, _)) => "buffered",
            Some((Storage::Direct, _)) => "direct",
            None => "off",
        }
    }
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
