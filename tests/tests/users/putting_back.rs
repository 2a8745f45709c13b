//! What a drill does to the user's files between its runs.

use dalsegno_tests::Sandbox;

use crate::scripted;

/// What is in the file that the drill names as the copy of this one.
fn kept(stderr: &str, name: &str) -> String {
    let (_, rest) = stderr.split_once(&format!("{name} is kept as ")).unwrap();
    std::fs::read_to_string(rest.lines().next().unwrap()).unwrap()
}

#[test]
fn a_file_that_cannot_be_put_back_keeps_its_copy_and_the_others_go_back() {
    let sandbox = Sandbox::new().with_file("input", "mine").with_file("later", "also mine");
    let run = scripted(sandbox, "", "rm input; mkfifo input; echo 1 >later").failed(125, "cannot put back");
    assert_eq!([kept(&run.stderr, "input"), run.sandbox.read("later")], ["mine", "also mine"]);
}

#[test]
fn a_named_file_that_cannot_be_put_back_keeps_its_copy_and_the_others_go_back() {
    let sandbox = Sandbox::new().with_file("out/a", "mine").with_file("out/b", "also mine");
    let run = scripted(sandbox, "--unrecorded out --file out", "rm out/a; mkdir out/a; echo 1 >out/b");
    let run = run.failed(125, "cannot put back out/a");
    assert_eq!([kept(&run.stderr, "out/a"), run.sandbox.read("out/b")], ["mine", "also mine"]);
}

#[test]
fn the_programs_files_in_a_jobs_folder_are_put_back_and_compared() {
    for options in ["--job-dir out", "--shared-dir out", "--job-dir .", "--job-dir out --keep --file out"] {
        let drill = |script| scripted(Sandbox::new().with_file("out/history", "old\n"), options, script);
        let run = drill("echo new >>out/history").failed(0, "and 1 file)");
        assert_eq!(run.sandbox.read("out/history"), "old\nnew\n");
        drill("echo $((RUN == 2)) >out/sum").failed(1, "the file out/sum differs");
    }
}

#[test]
fn a_file_that_cannot_be_copied_is_not_changed() {
    let contents = "mine".repeat(1 << 18);
    let run = scripted(
        Sandbox::new().with_file("input", &contents),
        "",
        "trap '' XFSZ; ulimit -f 256; rm input || exit",
    );
    assert!(run.code != Some(0) && run.stderr.contains("cannot keep a copy of"), "{}", run.stderr);
    assert!(run.sandbox.read("input") == contents);
}

#[test]
fn the_programs_files_in_folders_named_like_the_jobs_are_compared() {
    for folder in ["rank-0", "rank-5", "lines/7"] {
        let script = format!("mkdir -p out/{folder}; echo $((RUN == 2)) >out/{folder}/sum");
        let run = scripted(Sandbox::new().with_file("out/history", ""), "--job-dir out", &script);
        run.failed(1, &format!("the file out/{folder}/sum differs"));
    }
}
