//! `dalsegno resume`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use dalsegno_agent::JobDir;
use dalsegno_launcher::console::say;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{Description, Folders, Input, Job, JobSpec, OutputSink};
use dalsegno_launcher::report::Report;
use dalsegno_launcher::settings::Settings;

use crate::options::{self, Given, Key};
use crate::output_file::JsonFile;
use crate::program::find_program;

/// `argv` is the job's folder, and then any program that is to take the place of the job's own.
pub fn main(given: &Given, argv: Vec<OsString>) -> Result<u8> {
    let report = JsonFile::new(given.text(Key::Report).map(Into::into))?;
    let record = prepare(given, argv, dalsegno_launcher::streams::input, crate::output::sink)?
        .telling_protection()
        .run();
    report.write(&Report::new(&record))?;
    Ok(record.exit_code)
}

/// Makes the job from nothing but its folders.
pub fn prepare(
    given: &Given,
    mut argv: Vec<OsString>,
    input: impl FnOnce(&Settings) -> Result<Input>,
    output: impl FnOnce(&Settings) -> Result<Arc<dyn OutputSink>>,
) -> Result<Job> {
    let named = &PathBuf::from(argv.remove(0));
    // A job's own folder may have gone with its node.
    let found = JobDir::find(named).or_else(|| JobDir::find(given.text(Key::SharedDir)?.as_ref()));
    let found = found.ok_or_else(|| Failure::usage(format!("{} holds no job", named.display())))?;
    let mut description = Description::read(&found)?;
    if description.finished {
        return Err(Failure::usage(format!("the job in {} has finished", found.path.display())));
    }
    let options = given.clone().or_stored(&description.options)?.parse()?;
    let settings = options::settings(&options)?;
    if settings.log.is_none() {
        return Err(Failure::usage("resume needs the log, so --log cannot be off"));
    }
    let input = input(&settings)?;
    let (local, shared) = folders(found, named, &settings, &description)?;
    description.move_to(&local, shared.as_ref())?;

    let stored_dir = Some(PathBuf::from(&description.working_dir)).filter(|dir| dir.is_dir());
    let working_dir = stored_dir.map_or_else(std::env::current_dir, Ok).map_err(Failure::usage)?;
    let program = if argv.is_empty() {
        let program = find_program(vec![description.path.clone()])?;
        dalsegno_agent::Program {
            argv: description.argv.clone(),
            parts: description.parts.clone(),
            ..program
        }
    } else {
        find_program(argv)?
    };
    let changed = description.changed_file(&program, &working_dir);
    let has_other_arguments = description.argv.get(1..) != program.argv.get(1..);
    (description.path, description.argv) = (program.path.clone().into(), program.argv.clone());
    description.parts = program.parts.clone();
    (description.working_dir, description.options) = (working_dir.clone().into(), settings.given.clone());
    let mut folders = Folders::open(local, shared, description)?;
    if let Some(path) = changed.as_ref().filter(|_| !settings.allows_changed_program) {
        let price =
            if folders.has_snapshots() { ", without its snapshots, which hold the old one" } else { "" };
        return Err(Failure::usage(format!(
            "{} has changed since the job ran; --allow-changed-program resumes all the same{price}",
            path.display()
        )));
    }
    if folders.has_snapshots() {
        let is_other = changed.is_some() || has_other_arguments || settings.resume_command.is_some();
        // Only the user may know that they do not fit the nodes.
        let are_useless = || settings.snapshot_memory.is_none() || !folders.do_snapshots_fit();
        if is_other || settings.allows_changed_program && are_useless() {
            say(
                "the job's snapshots are given up, as they do not fit the program, its arguments or its nodes",
            );
            folders.give_up_snapshots();
        } else if let Some(command) = folders.other_release(&settings.release)? {
            drop(folders);
            return Err(hand_over(&command));
        }
    }
    let spec = JobSpec { output: output(&settings)?, settings, program, input };
    Job::resume(spec, folders, working_dir, has_other_arguments)
}

/// Returns only if it fails.
fn hand_over(command: &Path) -> Failure {
    say(format_args!(
        "the job's snapshots are from another version of Dalsegno, so {} resumes it",
        command.display()
    ));
    let cause = Command::new(command).args(std::env::args_os().skip(1)).exec();
    Failure::own(format!("cannot start {}: {cause}", command.display()))
}

/// The job's local folder and its shared one. `found` is either.
fn folders(
    found: JobDir,
    named: &Path,
    settings: &Settings,
    description: &Description,
) -> Result<(JobDir, Option<JobDir>)> {
    let at = |path: &Path| {
        std::path::absolute(path).map(|path| JobDir { path, id: found.id }).map_err(Failure::usage)
    };
    let is_found = |path: &Path| path.canonicalize().ok() == found.path.canonicalize().ok();
    let shared = settings.shared_dir.as_deref().or(description.shared_dir.as_ref().map(Path::new));
    let local = match (shared.is_some_and(is_found), &settings.job_dir) {
        (false, _) => found.clone(),
        (true, Some(chosen)) => at(chosen)?,
        (true, None) if is_found(named) => at(description.job_dir.as_ref())?,
        (true, None) => at(named)?,
    };
    let shared = shared.map(at).transpose()?;
    [&local].into_iter().chain(&shared).try_for_each(JobDir::claim).map_err(Failure::usage)?;
    Ok((local, shared))
}
