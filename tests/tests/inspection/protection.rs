//! What a job says that it survives, what a failure would lose, and what that has cost.

use dalsegno_tests::Sandbox;
use dalsegno_tests::mpi::{Builder, Program, source};
use dalsegno_tests::nodes::{await_words, cluster, signal_node};
use rustix::process::Signal;
use serde_json::Value;

use crate::look;
use crate::status::await_status;

fn banners(stderr: &str) -> Vec<&str> {
    stderr.lines().filter_map(|line| line.strip_prefix("dalsegno: this job survives ")).collect()
}

pub fn exposed() -> Program {
    Builder::Dalsegno.build(&source("faults/exposed.c"))
}

#[test]
fn a_rank_that_could_not_be_replayed_is_told_of_and_so_is_the_end_of_that() {
    let job = exposed().start_in(Sandbox::new(), "run -n 2 --job-dir job");
    job.await_words("this job survives the death of a rank, being stopped");
    job.sandbox.raise("map");
    job.await_words("the death of a rank (by taking all ranks back if it is rank 1: ");
    let is_exposed = |status: &Value| status["protection"]["rank_at_risk_seconds"].is_null();
    await_status(&job, is_exposed);
    job.sandbox.raise("unmap");
    await_words(&job, "stderr", "this job survives the death of a rank, being stopped", 2);
    await_status(&job, |status| !is_exposed(status));
    job.sandbox.raise("end");
    let job = job.finish().succeeded();
    let told = banners(&job.stderr);
    assert_eq!(told.len(), 3, "{told:#?}");
    assert!(told.iter().all(|words| words.contains("would lose up to") && words.contains("have cost")));
}

#[test]
fn the_work_at_risk_grows_until_a_line_holds_it_and_that_has_a_cost() {
    let job = exposed().start_in(Sandbox::new(), "run -n 2 --job-dir job");
    let figure = |status: &Value, name: &str| status["protection"][name].as_f64().unwrap_or_default();
    let before = await_status(&job, |status| figure(status, "job_at_risk_seconds") > 2.0);
    assert!(figure(&before, "rank_at_risk_seconds") > 2.0);
    job.sandbox.raise("save");
    let after =
        await_status(&job, |status| status["recovery_lines"].as_u64() > before["recovery_lines"].as_u64());
    let saved_at = after["elapsed_seconds"].as_f64().unwrap() - figure(&after, "job_at_risk_seconds");
    assert!(saved_at >= before["elapsed_seconds"].as_f64().unwrap(), "{before} {after}");
    assert!(figure(&after, "saving_seconds") > figure(&before, "saving_seconds"));
    let text = look(&job.sandbox, "status", "").succeeded().stdout;
    assert!(text.contains("\nthis job survives") && text.contains("\na failure now would lose"), "{text}");
    job.sandbox.raise("end");
    job.finish().succeeded();
}

#[test]
fn nothing_is_promised_that_the_settings_rule_out() {
    let job = exposed().start_in(cluster(2), "run -n 2 --job-dir job");
    job.sandbox.raise("map");
    job.await_words("; the loss of a node needs --shared-dir");
    job.sandbox.raise("end");
    job.finish().succeeded();
    let job = exposed().start_in(Sandbox::new().with_file("end", ""), "run -n 2 --max-restarts 0");
    job.finish().failed(0, "the death of a rank needs --max-restarts above 0");
}

#[test]
fn a_job_that_has_one_node_left_says_so() {
    let job = exposed().start_in(cluster(2), "run -n 2 --job-dir job");
    job.await_words("this job survives the death of a rank, the loss of a node;");
    signal_node(&job, 1, Signal::KILL);
    job.await_words("the loss of a node needs ranks on a second node");
    job.sandbox.raise("end");
    assert_eq!(job.finish().succeeded().restarts(), [0, 1]);
}
