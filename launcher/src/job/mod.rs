//! One job, from its folder to its last process. The decisions are those of
//! [`dalsegno_recovery::coordinator`], and this module is the processes, files and signals around them.

mod agent_link;
mod banner;
mod description;
mod disruption;
mod driver;
mod epoch;
mod folder;
mod history;
mod input;
mod leftover;
mod lock;
mod output_index;
mod outputs;
mod protection;
mod record;
mod recorder;
mod release;
mod spec;
mod status;
mod stored;
mod succession;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use dalsegno_agent::JobDir;
use dalsegno_core::Algorithms;
use dalsegno_recovery::coordinator::Stored;
pub use dalsegno_recovery::coordinator::{Drill, Fate, TIMED_OUT};
pub use description::Description;
pub use disruption::Disruption;
use driver::Driver;
pub use folder::{Folders, read_input, read_manifest};
pub use history::{History, MOST_LOG_SERIES, Outage};
pub use input::Input;
pub use leftover::Leftover;
pub use lock::is_running;
pub use output_index::Labels;
pub use outputs::OutputSink;
pub use record::{CutShort, JobRecord, Rollback};
pub use release::Release;
pub use spec::JobSpec;
use spec::Setup;
pub use status::{JobState, ProtectionStatus, RankState, RankStatus, Status, Waiting};

use crate::failure::{Failure, Result};

/// A job that is ready to run.
pub struct Job {
    setup: Setup,
    /// `None` with logging off.
    folders: Option<Folders>,
    /// Of a job that is resumed.
    stored: Option<Stored>,
    drill: Drill,
}

impl Job {
    /// Prepares a new job. No rank runs until [`Job::run`].
    pub fn new(spec: JobSpec) -> Result<Self> {
        let working_dir = std::env::current_dir()
            .map_err(|cause| Failure::usage(format!("the working folder is gone: {cause}")))?;
        let output = Arc::clone(&spec.output);
        let mut job = Self::without_folders(spec, working_dir)?;
        let Setup { settings, program, working_dir, input, .. } = &mut job.setup;
        if settings.log.is_some() {
            let (local, shared) =
                Folders::create(settings.job_dir.as_deref(), settings.shared_dir.as_deref())?;
            let description = Description {
                path: program.path.clone().into(),
                argv: program.argv.clone(),
                parts: program.parts.clone(),
                working_dir: working_dir.clone().into(),
                options: settings.given.clone(),
                job_dir: local.path.clone().into(),
                shared_dir: shared.as_ref().map(|shared| shared.path.clone().into()),
                fingerprints: Vec::new(),
                finished: false,
                algorithms: Algorithms::LeastLogged,
            };
            let folders = job.folders.insert(Folders::open(local, shared, description)?);
            folders.place_undo_log(settings.cluster.remote.is_some());
            input.openings = folders.paths(JobDir::input_opening);
            folders.describe(program.clone(), false);
        }
        output
            .start_afresh()
            .map_err(|cause| Failure::own(format!("cannot empty the job's output: {cause}")))?;
        Ok(job)
    }

    /// Prepares a stopped job to go on from the newest line in its folders. Without a line, a program that
    /// `has_other_arguments` finds the files as they are.
    pub fn resume(
        spec: JobSpec,
        mut folders: Folders,
        working_dir: PathBuf,
        has_other_arguments: bool,
    ) -> Result<Self> {
        let mut job = Self::without_folders(spec, working_dir)?;
        let Setup { settings, program, input, .. } = &mut job.setup;
        let stored = folders.restore(input, settings.resume_command.is_none())?;
        let epochs = folders.place_undo_log(settings.cluster.remote.is_some());
        if epochs.is_none()
            && !settings.allows_changed_files
            && stored.lines.iter().any(|line| !line.generations.0.is_empty())
        {
            return Err(Failure::own(
                "the job's undo log is gone, so its files cannot be put back; --allow-changed-files resumes all the same",
            ));
        }
        let stored = Stored { epochs: epochs.unwrap_or(0), keeps_files: has_other_arguments, ..stored };
        input.openings = folders.paths(JobDir::input_opening);
        folders.resuming = Some((program.clone(), !stored.lines.is_empty()));
        settings.shared_dir = folders.shared.as_ref().map(|shared| shared.path.clone());
        Ok(Self { folders: Some(folders), stored: Some(stored), ..job })
    }

    fn without_folders(spec: JobSpec, working_dir: PathBuf) -> Result<Self> {
        dalsegno_os::limits::make_room();
        dalsegno_os::family::adopt_orphans();
        Ok(Self {
            setup: Setup::new(spec, working_dir)?,
            folders: None,
            stored: None,
            drill: Drill::default(),
        })
    }

    /// Has the job say what it survives, once that is known.
    pub fn telling_protection(mut self) -> Self {
        self.setup.tells_protection = !self.setup.settings.quiet;
        self
    }

    pub fn drilled(self, drill: Drill) -> Self {
        Self { drill, ..self }
    }

    pub fn disrupted(mut self, disruption: Option<Disruption>) -> Self {
        if let Some(Disruption::Stop { .. }) = disruption {
            // Any will do that is not caught, as the drill hands it to the coordinator itself.
            self.setup.settings.stop_signal.get_or_insert(rustix::process::Signal::URG);
        }
        self.setup.disruption = disruption;
        self
    }

    /// Sets a variable for the ranks of this run. It is not stored for `resume`.
    pub fn with_variable(mut self, name: &str, value: &std::ffi::OsStr) -> Self {
        self.setup.program.environment.push((name.into(), value.into()));
        self
    }

    /// What `resume` is to be given. `None` with logging off.
    pub fn folder(&self) -> Option<PathBuf> {
        self.folders.as_ref().map(|folders| folders.local.path.clone())
    }

    /// Counts the payload bytes written to disk, as of the ranks' last output.
    pub fn disk_meter(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.setup.disk_meter)
    }

    /// Runs the job to its end, and says why if that is not success.
    pub fn run(self) -> JobRecord {
        let config = self.setup.coordinator_config(self.drill);
        Driver::new(self.setup, self.folders).run(config, self.stored)
    }
}
