//! `status` and `report`.

use dalsegno_tests::{Sandbox, Started, await_that, dalsegno};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{case, inspect, look};

/// Waits until the job's status is as wanted, and returns that.
pub fn await_status(job: &Started, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    await_that("the job has a folder", || job.sandbox.path("job/job-lock").exists());
    await_that("the status is as wanted", || {
        status = look(&job.sandbox, "status", "--json").succeeded().json("stdout");
        is_wanted(&status)
    });
    status
}

#[test]
fn status_names_what_each_deadlocked_rank_waits_for() {
    let job = case("deadlock").start_in(Sandbox::new(), "run -n 4 --job-dir job --keep");
    let has_waited = |rank: &Value| rank["waiting"]["seconds"].as_f64() >= Some(1.0);
    let status = await_status(&job, |status| status["ranks"].as_array().unwrap().iter().all(has_waited));
    let wait = |rank: usize| {
        json!(["kind", "peer", "tag", "polling"].map(|name| &status["ranks"][rank]["waiting"][name]))
    };
    assert_eq!([wait(0), wait(1)], [json!(["message", 1, 40, false]), json!(["message", 0, 41, false])]);
    assert_eq!((&wait(2)[0], wait(3)), (&json!("collective"), json!(["message", null, 9, true])));
    assert_eq!(status["ranks"][1]["pid"], job.sandbox.processes(1)[0].as_raw_pid());

    let finder = Sandbox::new().with_variable("TMPDIR", job.sandbox.path("").to_str().unwrap());
    let text = finder.start("status").finish().succeeded().stdout;
    assert!(text.contains("waits for a message from rank 1 with tag 40"), "{text}");
    assert!(text.contains("deadlock: rank 0 waits for rank 1, which waits for rank 0\n"), "{text}");
    look(&job.sandbox, "log verify", "").failed(2, "is still running");

    job.signal(Signal::INT);
    let job = job.finish().failed(130, "");
    assert!(
        inspect(&job, "report", "")
            .succeeded()
            .stdout
            .contains("was waiting for a message from rank 0 with tag 41")
    );
    inspect(&job, "replay", "--rank 1")
        .failed(125, "the logs end here: rank 1 waits for a message from rank 0 with tag 41");
    inspect(&job, "replay", "--rank 3").failed(125, "rank 3 waits for a message from any rank with tag 9");
}

#[test]
fn status_follows_a_replay_and_watches_the_job_to_its_end() {
    let job = case("held_replay").start_in(Sandbox::new(), "run -n 2 --job-dir job --keep");
    job.await_flag("held");
    let status = await_status(&job, |status| status["ranks"][1]["replay"] == json!({"done": 7, "total": 10}));
    let rank = &status["ranks"][1];
    assert_eq!(json!([rank["state"], rank["node"], rank["restarts"]]), json!(["replaying", "localhost", 1]));
    assert_eq!(rank["last_checkpoint"]["number"], 1);
    await_status(&job, |status| status["ranks"][0]["log_bytes"].as_u64() > Some(10 * 64));

    let watcher =
        Sandbox::new().start(&format!("status --watch --json {}", job.sandbox.path("job").display()));
    await_that("the watcher has printed", || watcher.sandbox.read("stdout").ends_with('\n'));
    let job = job.go_on().succeeded();
    let seen: Vec<Value> =
        watcher.finish().succeeded().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = seen.last().unwrap();
    assert_eq!(json!([seen[0]["state"], last["state"], last["exit_code"]]), json!(["running", "ended", 0]));

    let report = inspect(&job, "report", "--html page.html").succeeded();
    assert!(report.stdout.contains("restarted from its checkpoint 1, 6 messages replayed"));
    assert!(report.sandbox.read("page.html").contains("0 to 1: 40 B in 11 messages"));
    assert_eq!(inspect(&job, "report", "--json").succeeded().json("stdout"), job.json("report.json"));
}

#[test]
fn a_job_whose_coordinator_was_killed_is_not_shown_as_running() {
    let job = case("deadlock").start_in(Sandbox::new(), "run -n 4 --job-dir job");
    await_status(&job, |status| status["state"] == "running");
    job.signal(Signal::KILL);
    let job = job.finish();
    assert_eq!(look(&job.sandbox, "status", "--watch --json").succeeded().json("stdout")["state"], "lost");
    look(&job.sandbox, "report", "").failed(125, "killed before it could end");
    look(&job.sandbox, "replay", "--rank 0").failed(125, "held in memory was not stored");
}

#[test]
fn a_folder_without_a_job_is_named() {
    for words in ["status tmp", "report tmp", "log list tmp", "log verify tmp", "replay tmp --rank 0"] {
        dalsegno(words).failed(2, "tmp holds no job");
    }
}
