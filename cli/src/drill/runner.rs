//! A drill's runs, and what is kept of each.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dalsegno_agent::Program;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{CutShort, Drill, Input, Job, JobRecord, JobSpec};
use dalsegno_launcher::settings::Settings;
use dalsegno_os::originals;
use dalsegno_runtime::Pause;
use tempfile::TempDir;

use super::capture::Capture;
use super::fault::fault;
use super::files::{ResultFiles, failed};
use super::plan::Plan;
use super::written::{Watcher, Written};
use crate::options::{Given, Key, Options};
use crate::resume;

pub struct Runner {
    settings: Settings,
    program: Program,
    input: Input,
    timeout: Option<Duration>,
    files: ResultFiles,
    watcher: Watcher,
    /// What the drill itself writes.
    own: Vec<PathBuf>,
    /// Has a folder for each run.
    results: TempDir,
    has_run: bool,
}

pub struct Run {
    pub record: JobRecord,
    pub was_resumed: bool,
    /// Each rank's standard output.
    pub outputs: Vec<Vec<u8>>,
    /// The files that it wrote of those that `--file` names.
    pub files: BTreeSet<PathBuf>,
    /// Has copies of those, and the outputs as `stdout-RANK`.
    pub folder: PathBuf,
    /// All else that it changed. The copies are not in `folder`, which a check may compare whole.
    pub written: Written,
}

enum Treatment<'a> {
    Kills(&'a Plan),
    Pauses(&'a [Pause]),
}

impl Runner {
    pub fn new(options: &Options, settings: Settings, program: Program, needs_texts: bool) -> Result<Self> {
        let (patterns, timeout) = (options.file.clone(), options.timeout);
        let parent = std::env::temp_dir();
        let results = std::path::absolute(&parent).and_then(tempfile::tempdir_in);
        let results = results.map_err(failed("make a folder in", &parent))?;
        let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].map(PathBuf::from);
        let own: Vec<_> =
            streams.into_iter().chain([results.path().into()]).chain(options.report.clone()).collect();
        let files = ResultFiles::new(patterns, results.path().join("before"), own.clone())?;
        let watcher = Watcher::new(results.path().join("originals"), needs_texts)?;
        Ok(Self {
            input: dalsegno_launcher::streams::input(&settings)?,
            settings,
            program,
            timeout,
            files,
            watcher,
            own,
            results,
            has_run: false,
        })
    }

    pub fn first(&mut self, has_kills: bool) -> Result<Run> {
        let settings = Settings { keep: false, ..self.settings.clone() };
        let run = self.run("undisturbed", settings, Treatment::Pauses(&[]), false)?;
        if run.record.exit_code == 0 && has_kills && !run.record.joined {
            return Err(fault("the program does not use Dalsegno, so no kill can land"));
        }
        self.check_sound(&run).map(|()| run)
    }

    /// A later undisturbed run. It leaves the job's folders to the one with kills. An error is the drill's own.
    pub fn control(&mut self, pauses: &[Pause]) -> Result<Run> {
        let settings = Settings { keep: false, job_dir: None, shared_dir: None, ..self.settings.clone() };
        self.run("once-more", settings, Treatment::Pauses(pauses), false)
    }

    pub fn with_kills(&mut self, plan: &Plan, is_last: bool) -> Result<Run> {
        let settings = Settings { keep: self.settings.keep && is_last, ..self.settings.clone() };
        self.run("with-kills", settings, Treatment::Kills(plan), is_last)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// How long a run with these kills may rightly wait, for a recovery line and for leases.
    pub fn waits(&self, plan: &Plan) -> Duration {
        let lease = self.settings.cluster.remote.as_ref().map(|remote| remote.lease);
        let stopping = plan.stops().then_some(self.settings.stop_timeout);
        lease.into_iter().chain(stopping).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Returns where they are.
    pub fn keep_results(&mut self) -> &Path {
        self.results.disable_cleanup(true);
        self.results.path()
    }

    /// Of the last run.
    pub fn check_sound(&self, undisturbed: &Run) -> Result<()> {
        match (undisturbed.record.exit_code, self.files.idle_pattern()) {
            (0, None) => Ok(()),
            (0, Some(pattern)) => {
                Err(fault(format!("the job wrote no file that matches --file '{pattern}'")))
            }
            (code, _) if undisturbed.record.cut_short == Some(CutShort::TimedOut) => {
                Err(Failure::with_code(code, "the undisturbed run did not end within --timeout"))
            }
            (code, _) => Err(Failure::with_code(code, "the job fails even undisturbed")),
        }
    }

    /// If that fails, the drill's folder has the only copies of the user's files, and so must outlive the drill.
    fn put_files_back(&mut self) -> Result<()> {
        // A folder that has not gone back may match `--file`, whose reset would remove what is in it.
        self.watcher.reset().and_then(|()| self.files.reset().map_err(Failure::own)).map_err(|why| {
            let kept = self.keep_results().display();
            Failure::own(format!("{why}\nThe copies from before the drill stay in {kept}. Take back what you need before you remove it."))
        })
    }

    fn run(&mut self, name: &str, settings: Settings, treatment: Treatment, shown: bool) -> Result<Run> {
        let (plan, pauses) = match treatment {
            Treatment::Kills(plan) => (Some(plan), plan.own_pauses()),
            Treatment::Pauses(pauses) => (None, pauses.into()),
        };
        self.put_files_back()?;
        let shared_dir = settings.shared_dir.clone();
        let is_first = !std::mem::replace(&mut self.has_run, true);
        let capture =
            Arc::new(Capture::new(settings.ranks, crate::output::sink(&settings)?, shown, is_first));
        let paused: Duration = pauses.iter().map(|pause| pause.length).sum();
        let (keep, deadline) = (settings.keep, self.timeout.map(|limit| Instant::now() + limit + paused));
        let time_left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let mut job = Job::new(JobSpec {
            settings,
            program: self.program.clone(),
            input: self.input.clone(),
            output: capture.clone(),
        })?;
        if !pauses.is_empty() {
            job = job.with_variable(Pause::VARIABLE, Pause::list(&pauses).as_ref());
        }
        let job_dir = job.folder().unwrap_or_default();
        let mut record = self
            .watched(job, [job_dir.clone()].into_iter().chain(shared_dir))
            .drilled(Drill {
                kills: plan.map(|plan| plan.points.clone()).unwrap_or_default(),
                time_limit: time_left(),
                kill_after_lines: plan.and_then(|plan| plan.kill_after_lines),
            })
            .disrupted(plan.and_then(|plan| plan.disruption))
            .run();
        let was_resumed = match record.cut_short {
            Some(CutShort::Killed) => true,
            Some(CutShort::Stopped) => plan.is_some_and(Plan::stops),
            Some(CutShort::TimedOut) | None => false,
        };
        if was_resumed {
            let input = self
                .input
                .again()
                .map_err(|cause| Failure::own(format!("cannot repeat standard input: {cause}")))?;
            let mut given = Given::default();
            if !keep {
                given = given.with(Key::Keep, "off").with(Key::KeepAll, "off");
            }
            if let Some(filter) = &self.settings.trace {
                given = given.with(Key::Trace, filter);
            }
            let job = resume::prepare(&given, vec![job_dir.into()], |_| Ok(input), |_| Ok(capture.clone()))?;
            record = self
                .watched(job, [])
                .drilled(Drill { time_limit: time_left(), ..Drill::default() })
                .run()
                .after(record);
        }
        let (outputs, folder) = (capture.take(), self.results.path().join(name));
        store(&folder, &outputs).map_err(failed("write", &folder))?;
        let files = self.files.collect(&folder)?;
        let written =
            self.watcher.collect(&self.results.path().join(format!("{name}-other-files")), &files)?;
        Ok(Run { record, was_resumed, outputs, files, folder, written })
    }

    /// Has the ranks save what they change, unless they are on hosts that may not see the drill's folder.
    fn watched(&mut self, job: Job, its_folders: impl IntoIterator<Item = PathBuf>) -> Job {
        self.watcher.spared.add(&self.own, its_folders);
        if !self.settings.cluster.is_on_this_machine() {
            return job;
        }
        job.with_variable(originals::VARIABLE, self.watcher.originals().as_os_str())
    }
}

fn store(folder: &Path, outputs: &[Vec<u8>]) -> std::io::Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    std::fs::create_dir(folder)?;
    (0..)
        .zip(outputs)
        .try_for_each(|(rank, output)| std::fs::write(folder.join(format!("stdout-{rank}")), output))
}
