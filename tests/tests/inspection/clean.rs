//! `dalsegno clean`.

use std::process::Command;

use dalsegno_agent::JobDir;
use dalsegno_tests::mpi::output_of;
use dalsegno_tests::nodes::cluster;
use dalsegno_tests::{Started, await_that};
use rustix::process::Signal;

use crate::*;

fn start(sandbox: Sandbox, options: &str) -> Started {
    let run = sandbox.start(&format!("run -n 2 --job-dir job {options} SCENARIO waits"));
    ["waiting-0", "waiting-1", "job/job-description"].into_iter().for_each(|flag| run.await_flag(flag));
    run
}

/// A job without a line is kept only if it has failed.
fn failed(sandbox: Sandbox, options: &str) -> Finished {
    let job = case("wildcards 301").start_in(sandbox, &format!("run -n 4 {options}"));
    job.finish().failed(CRASHED, "`dalsegno clean ")
}

#[test]
fn a_job_says_what_it_has_kept_and_is_listed_and_removed_with_its_shared_folder() {
    let job = failed(Sandbox::new().with_file("notes", ""), "--job-dir job --shared-dir shared");
    let folder = job.sandbox.path("job").display().to_string();
    let told = job.stderr.lines().find(|line| line.contains(&format!("`dalsegno clean {folder}`"))).unwrap();
    let size = told.split([')', '(']).nth(1).unwrap().to_owned();
    assert!(size.ends_with("iB"), "{told}");
    let listed = job.sandbox.with_file("job/results", "the program's").start("clean").finish().succeeded();
    let row = listed.stdout.lines().find(|line| line.starts_with(&folder)).unwrap();
    assert!([&size, "with status 139", "wildcards 301"].iter().all(|words| row.contains(words)), "{row}");
    let sandbox = listed.sandbox.start("clean job shared").finish().failed(0, "removed the job in").sandbox;
    assert_eq!(
        (sandbox.path("job").read_dir().unwrap().count(), sandbox.read("job/results")),
        (1, "the program's".into())
    );
    assert!(!sandbox.path("shared").exists());
}

#[test]
fn nothing_is_removed_if_one_of_the_folders_is_no_jobs_or_its_job_runs() {
    let (ended, running) = (failed(Sandbox::new(), "--job-dir job"), start(Sandbox::new(), ""));
    let before = contents(&ended.sandbox.path(""));
    for (other, why) in
        [(ended.sandbox.path(""), "holds no job"), (running.sandbox.path("job"), "is still running")]
    {
        look(&ended.sandbox, "clean", other.to_str().unwrap()).failed(2, why);
        assert!(before == contents(&ended.sandbox.path("")));
    }
    let listed =
        Sandbox::new().with_variable("DALSEGNO_JOB_DIR", running.sandbox.path("job").to_str().unwrap());
    let listed = listed.start("clean").finish().succeeded();
    assert!(!listed.stdout.contains(running.sandbox.path("job").to_str().unwrap()));
}

#[test]
fn a_folder_stays_while_only_an_agent_holds_it_and_then_goes_with_the_undo_log() {
    let run = start(cluster(2), "");
    // So it is on the other nodes.
    std::fs::remove_file(run.sandbox.path("job/job-lock")).unwrap();
    look(&run.sandbox, "clean", "").failed(2, "is still running");
    run.signal(Signal::KILL);
    let sandbox = run.finish().sandbox;
    let hidden = || {
        let names = sandbox.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_str().unwrap().starts_with(".dalsegno-undo-")).count()
    };
    assert_eq!(hidden(), 1);
    await_that("the agents have ended", || look(&sandbox, "clean", "").code == Some(0));
    assert_eq!((hidden(), sandbox.path("job").exists()), (0, false));
}

#[test]
fn a_copy_of_a_jobs_folder_goes_alone() {
    let job = failed(Sandbox::new(), "--job-dir job --shared-dir shared");
    output_of(Command::new("cp").args(["-a", "job", "copy"]).current_dir(job.sandbox.path("")));
    let before = ["job", "shared"].map(|name| contents(&job.sandbox.path(name)));
    let sandbox = job.sandbox.start("clean copy").finish().succeeded().sandbox;
    assert!(
        !sandbox.path("copy").exists()
            && before == ["job", "shared"].map(|name| contents(&sandbox.path(name)))
    );
}

fn kill_and_copy(run: Started) -> Sandbox {
    run.signal(Signal::KILL);
    let sandbox = run.finish().sandbox;
    await_that("the agents have ended", || !JobDir::find(&sandbox.path("job")).unwrap().has_agent());
    output_of(Command::new("cp").args(["-a", "job", "copy"]).current_dir(sandbox.path("")));
    sandbox
}

#[test]
fn a_copy_whose_resume_was_refused_goes_alone() {
    let sandbox = Sandbox::new().with_file("wrapper", "echo ours >>results; exec \"$@\"");
    let sandbox = kill_and_copy(start(sandbox, "--shared-dir shared --snapshots off sh wrapper"));
    let edited = sandbox.with_file("results", "someone else's work");
    let refused = edited.start("resume copy").finish().failed(125, "someone else has changed it");
    let sandbox = refused.sandbox.start("clean copy").finish().succeeded().sandbox;
    assert!(!sandbox.path("copy").exists() && sandbox.path("shared/job-undo").exists());
    let sandbox = sandbox.start("clean job").finish().succeeded().sandbox;
    assert!(!sandbox.path("shared").exists());
}

#[test]
fn a_resume_that_was_refused_can_be_tried_again_where_the_jobs_own_folder_had_gone() {
    let sandbox = Sandbox::new().with_file("wrapper", "echo ours >>results; exec \"$@\"");
    let sandbox = kill_and_copy(start(sandbox, "--shared-dir shared --snapshots off sh wrapper"));
    std::fs::remove_dir_all(sandbox.path("job")).unwrap();
    std::fs::remove_file(sandbox.path("waiting-0")).unwrap();
    let edited = sandbox.with_file("results", "someone else's work");
    let refused =
        edited.start("resume job --shared-dir shared").finish().failed(125, "someone else has changed it");
    let resumed = refused.sandbox.start("resume job --shared-dir shared --allow-changed-files");
    resumed.await_flag("waiting-0");
    resumed.signal(Signal::TERM);
    resumed.finish().failed(143, "it is left as it is");
}

fn resume_a_copy(run: Started) -> Started {
    let sandbox = kill_and_copy(run);
    std::fs::remove_file(sandbox.path("waiting-0")).unwrap();
    let resumed = sandbox.start("resume copy");
    resumed.await_flag("waiting-0");
    resumed
}

/// `place` is outside the job's folder. It must stay with the copy, and go with it.
#[track_caller]
fn goes_only_with_the_copy(resumed: Started, place: &Path) {
    look(&resumed.sandbox, "clean", "").failed(0, "removed the job in");
    assert!(place.exists() && !resumed.sandbox.path("job").exists());
    resumed.signal(Signal::KILL);
    let sandbox = resumed.finish().sandbox;
    await_that("the agents have ended", || !JobDir::find(&sandbox.path("copy")).unwrap().has_agent());
    let _sandbox = sandbox.start("clean copy").finish().succeeded();
    assert!(!place.exists());
}

fn hidden_folder(run: &Started) -> PathBuf {
    let id = JobDir::find(&run.sandbox.path("job")).unwrap().id;
    run.sandbox.path(format!(".dalsegno-undo-{:016x}", id as u64))
}

#[test]
fn the_folder_that_a_running_job_was_copied_from_goes_without_the_undo_log() {
    let run = start(cluster(2), "--lease 1s");
    let undo_log = hidden_folder(&run);
    goes_only_with_the_copy(resume_a_copy(run), &undo_log);
}

#[test]
fn the_folder_that_a_running_job_was_copied_from_goes_without_the_shared_folder() {
    let run = start(Sandbox::new(), "--shared-dir shared");
    let shared = run.sandbox.path("shared");
    goes_only_with_the_copy(resume_a_copy(run), &shared);
}

#[test]
fn the_folder_that_a_running_job_was_copied_from_goes_without_the_links_on_other_file_systems() {
    let run = start(Sandbox::new(), "");
    // As the job makes them when it removes a file there.
    let (stash, volume) = (hidden_folder(&run), run.sandbox.path("job/job-undo/shared"));
    [&stash, &volume].iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
    std::os::unix::fs::symlink(&stash, volume.join("stash-0")).unwrap();
    goes_only_with_the_copy(resume_a_copy(run), &stash);
}

#[test]
fn a_copy_goes_without_the_undo_log_also_where_the_jobs_own_folder_is_not_seen() {
    let run = start(cluster(2), "");
    let (undo_log, elsewhere) = (hidden_folder(&run), Sandbox::new());
    // These say whose the folder is. The running job is changing the others.
    std::fs::create_dir(elsewhere.path("job")).unwrap();
    output_of(
        Command::new("cp")
            .args(["-a", "job-id", "job-description"])
            .arg(elsewhere.path("job"))
            .current_dir(run.sandbox.path("job")),
    );
    std::fs::remove_file(run.sandbox.path("job/job-id")).unwrap();
    look(&elsewhere, "clean", "").failed(0, &format!("{} stays", undo_log.display()));
    assert!(undo_log.exists() && !elsewhere.path("job/job-id").is_symlink());
    run.signal(Signal::TERM);
    run.finish();
}
