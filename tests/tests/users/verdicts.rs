//! Whose fault a drill finds it to be, and what it leaves out on the way.

use dalsegno::drill::{Drill, Kill, Verdict};
use dalsegno_tests::nodes::cluster;
use dalsegno_tests::{Finished, Sandbox, binary};

use crate::{program, scripted};

const ALONE: &str = "Verdict: recovered alone.";
const WENT_BACK: &str = "Verdict: recovered by going back whole.";
const UNSTEADY: &str = "Verdict: the program does not repeat itself.";
const OURS: &str = "Verdict: a fault of Dalsegno's.";

/// Rank 0 is killed in the middle.
fn timed(options: &str, argument: &str) -> Finished {
    program("timed.c").with(argument).under(&format!("drill -n 2 --kill 0:send:20 --snapshots off {options}"))
}

#[track_caller]
fn says(run: &Finished, phrases: &[&str]) {
    phrases.iter().for_each(|words| assert!(run.stderr.contains(words), "standard error lacks: {words}"));
    assert_eq!(run.stderr.matches("Verdict: ").count(), 1);
}

#[test]
fn timings_and_ids_beside_results_are_left_out_and_shown() {
    let run = timed("--seeds 2", "steady").failed(0, ALONE);
    says(
        &run,
        &["rank 0, line 3: pid [", "]: mean 2, took [", "also in log", "1 file), apart from what is shown"],
    );
    assert_eq!(run.stderr.matches("once more").count(), 1);
}

#[test]
fn a_wrong_result_among_timings_is_our_fault() {
    let cases = [
        (1, "the outputs of rank 0 differ at line 2\n  undisturbed: sum 100\n  with kills:  sum 101\n"),
        (2, "the outputs of rank 0 differ at line 3\n"),
        (4, "the file log differs at line 3\n"),
    ];
    for (which, difference) in cases {
        says(&timed("", &format!("spoiled={which}")).failed(1, OURS), &[difference, "with pauses"]);
    }
}

#[test]
fn a_job_that_fails_only_after_a_kill_is_our_fault() {
    says(&timed("", "crashes").failed(3, OURS), &["the job did not survive"]);
}

#[test]
fn a_timing_too_coarse_to_vary_by_itself_is_found_out_by_a_pause() {
    says(&timed("", "coarse").failed(0, ALONE), &["sum 100 in [0 s vs 99 s]"]);
}

#[test]
fn a_result_that_varies_is_not_passed_off_as_a_timing() {
    says(&timed("", "noisy").failed(1, UNSTEADY), &["differ at line 4\n  undisturbed: energy"]);
    says(&timed("", "bare").failed(1, UNSTEADY), &["differ at line 4\n  undisturbed: = "]);
    says(&timed("--may-vary ^=", "bare").failed(0, ALONE), &["rank 0, line 4: = ["]);
}

#[test]
fn a_drill_does_not_pass_by_leaving_everything_out() {
    let results = |options, arguments| {
        let words = format!("drill -n 2 --kill 0:send:20 {options}");
        program("results.c").with_words(arguments).under(&words).failed(1, UNSTEADY)
    };
    says(&results("", "noisy"), &["no result remains", "too: result.txt"]);
    says(&results("--may-vary sum", "noisy printed"), &["no result remains", "rank 0, line 1: sum ["]);
}

#[test]
fn a_heading_does_not_make_up_for_a_file_that_is_left_out_whole() {
    let drill = |options, script| scripted(Sandbox::new(), options, &format!("echo done; {script}"));
    let binary = r"printf '\0%d' $RUN >field";
    for script in [binary, "echo 5 >sum.$RUN"] {
        says(&drill("", script).failed(1, UNSTEADY), &["no result remains"]);
    }
    drill("--compare done", binary).failed(0, ALONE);
    drill("", r"printf '\0%d' $RUN >timings").failed(0, ALONE);
}

#[test]
fn a_drill_on_other_hosts_does_not_pass_without_seeing_a_result() {
    let results = |options, arguments| {
        let words = format!("drill -n 2 --kill 0:send:20 --snapshots off {options}");
        program("results.c").with_words(arguments).start_in(cluster(2), &words).finish()
    };
    says(&results("", "spoiled").failed(1, "Verdict: none"), &["no result was compared", "with --file"]);
    says(&results("--file result.txt", "spoiled").failed(1, OURS), &["the file result.txt differs"]);
    says(&results("", "steady printed").failed(0, ALONE), &["(1 line), and no file was compared"]);
}

#[test]
fn what_the_user_names_as_a_result_is_compared_whole() {
    says(&timed("--compare ^sum", "steady").failed(0, ALONE), &["too: log\n", "identical (1 line)"]);
    says(&timed("--file log", "steady").failed(1, UNSTEADY), &["the file log differs"]);
    says(&timed("--compare mean", "steady").failed(1, UNSTEADY), &["the outputs of rank 0 differ at line 3"]);
}

#[test]
fn a_job_that_goes_back_whole_has_its_results_compared_without_the_abandoned_output() {
    let run = timed("", "mapped").failed(1, WENT_BACK);
    says(
        &run,
        &[
            "the whole job went back",
            "The cause: rank 0 cannot be replayed alone",
            "In the end, the outputs are",
        ],
    );
    says(
        &timed("", "mapped,spoiled=1").failed(1, OURS),
        &["the whole job went back", "with kills:  sum 101"],
    );
}

#[test]
fn a_drill_that_cannot_be_carried_through_blames_nobody() {
    says(&timed("--kill 1:transfer", "steady").failed(1, "cannot land"), &["Verdict: none"]);
}

#[test]
fn a_later_undisturbed_run_that_fails_is_blamed_on_the_program_only_if_that_is_the_cause() {
    let drill = |options, run, deed| {
        let script = format!("echo sum $RUN; [ $RUN != {run} ] || {{ {deed}; }}");
        scripted(Sandbox::new().with_file("input", "mine"), options, &script)
    };
    says(&drill("", 2, "rm input; mkfifo input").failed(125, "Verdict: none"), &["input is kept as"]);
    says(&drill("", 3, "exit 125").failed(125, "Verdict: none"), &["could not complete"]);
    says(&drill("--timeout 4s", 3, "sleep 60").failed(124, "Verdict: none"), &["within --timeout"]);
    says(&drill("", 3, "exit 3").failed(1, UNSTEADY), &["the program itself is unsteady"]);
}

#[test]
fn the_helper_gives_the_verdict() {
    let sandbox = Sandbox::new();
    let drill = |argument, kill| {
        let drill =
            Drill::new(program("timed.c").path()).command(binary("dalsegno-under-test")).args([argument]);
        let drill = drill.current_dir(sandbox.path("")).option("job-dir", "job").ranks(2).kill(kill);
        drill.timeout(std::time::Duration::from_secs(60))
    };
    let passed = drill("bare", Kill::Node { node: 1 }).may_vary("^=").run().unwrap();
    assert_eq!(passed.verdict(), Some(Verdict::RecoveredAlone));
    assert_eq!(drill("steady", Kill::Stop).run().unwrap().verdict(), Some(Verdict::RecoveredByGoingBack));
    assert_eq!(
        drill("noisy", Kill::AnyNode).run().unwrap_err().verdict(),
        Some(Verdict::ProgramDoesNotRepeat)
    );
    assert_eq!(drill("steady", Kill::InTransfer { rank: 0 }).run().unwrap_err().verdict(), None);
}
