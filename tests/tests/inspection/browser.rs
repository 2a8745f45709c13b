//! The pages, as headless Chromium makes them out.

use std::collections::BTreeSet;
use std::path::Path;

use dalsegno_tests::Sandbox;
use dalsegno_tests::mpi::Program;
use dalsegno_tests::nodes::{await_words, cluster, host, signal_node};
use rustix::process::Signal;

use crate::protection::exposed;
use crate::{case, inspect};

/// A file's name, so it has no slash.
const NAME: &str = r#"<img src=x onerror="alert(1)"><script>&amp;<b>'"#;
const OUTPUT: &str = "</pre></title></svg><script>document.title=1</script><i>";
const OUR_ELEMENTS: &str = "body circle div h1 h2 head html line meta p polygon polyline pre rect style svg table tbody td text th title tr";

/// The case, under a name that is full of markup, printing more of it.
fn program_in(sandbox: &Sandbox, words: &str) -> Program {
    std::fs::copy(case("").path(), sandbox.path(NAME)).unwrap();
    Program::new(format!("./{NAME}")).with_words(words).with(OUTPUT)
}

/// The document that the browser built. Asserts that it has no element but ours, and names no other file.
fn load(page: &Path) -> String {
    let options = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
        --disable-component-update --no-proxy-server --user-data-dir=profile --dump-dom";
    let (no_network, address) =
        ("--host-resolver-rules=MAP * ~NOTFOUND", format!("file://{}", page.display()));
    // Its sockets' names must be short.
    let short = tempfile::tempdir().unwrap();
    let sandbox = Sandbox::new().with_variable("TMPDIR", short.path().to_str().unwrap());
    let words = options.split_whitespace().chain([no_network, &address]);
    let document = sandbox.start_program("chromium", words).finish().succeeded().stdout;
    let tags = || document.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
    let names = tags().filter_map(|tag| tag.split(' ').next()).filter(|name| !name.starts_with(['/', '!']));
    let foreign: BTreeSet<_> =
        names.filter(|name| !OUR_ELEMENTS.split(' ').any(|ours| ours == *name)).collect();
    assert!(foreign.is_empty(), "{foreign:?} in {document}");
    assert!(!tags().any(|tag| tag.contains("src=") || tag.contains("href=")));
    document
}

/// As the browser writes text out.
fn as_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[track_caller]
fn assert_shows(document: &str, element: &str, text: &str) {
    let (open, close) = (format!("<{element}"), format!("</{element}>"));
    let mut contents = document.split(&open).skip(1).filter_map(|rest| rest.split_once(&close));
    assert!(
        contents.any(|(inner, _)| inner.contains(&as_text(text))),
        "no {element} shows {text} in {document}"
    );
}

#[test]
fn a_report_shows_its_three_plots_and_markup_as_text() {
    let sandbox = Sandbox::new().with_file("go", "");
    let job = program_in(&sandbox, "held_replay")
        .start_in(sandbox, "run -n 2 --job-dir job --keep")
        .finish()
        .succeeded();
    assert_eq!(job.restarts(), [0, 1]);
    let report = inspect(&job, "report", "--html page.html").succeeded();
    let document = load(&report.sandbox.path("page.html"));
    assert_shows(&document, "h1", NAME.trim_end_matches('\''));
    assert_shows(&document, "pre", OUTPUT);
    for in_a_plot in ["rank 1 died of signal 9", "0 to 1: 40 B", "Size of a rank's payload log"] {
        assert_shows(&document, "svg", in_a_plot);
    }
}

/// Set `PAGES` to a folder in order to look at them.
fn keep_for_viewing(page: &Path, name: String) {
    std::env::var_os("PAGES")
        .into_iter()
        .for_each(|to| _ = std::fs::copy(page, Path::new(&to).join(&name)).unwrap());
}

#[test]
fn reports_of_small_and_large_jobs_show_a_lost_node_and_a_rollback() {
    for (ranks, lost) in
        [(4, "rank 3 was lost with its node"), (256, "ranks 128 to 255 were lost with their node")]
    {
        let options = "--spares 1 --lease 60s --log-memory 4MiB --job-dir job --shared-dir shared --keep";
        let job = exposed().start_in(cluster(3), &format!("run -n {ranks} {options}"));
        job.sandbox.raise("save");
        job.await_line("job");
        signal_node(&job, 1, Signal::KILL);
        await_words(&job, "stderr", " is back after ", ranks / 2);
        job.sandbox.raise("map");
        job.await_words("if it is rank 1");
        job.signal_rank(1, Signal::KILL);
        job.await_words("the whole job goes back to recovery line");
        job.sandbox.raise("end");
        let report = inspect(&job.finish().succeeded(), "report", "--html page.html").succeeded();
        let document = load(&report.sandbox.path("page.html"));
        keep_for_viewing(&report.sandbox.path("page.html"), format!("report-{ranks}.html"));
        assert_shows(&document, "p", &format!("It lost 1 node: {}.", host(1)));
        assert_shows(&document, "p", "The whole job went back to recovery line");
        assert_shows(&document, "pre", "rank 1 cannot be replayed alone");
        assert_shows(&document, "td", lost);
        assert_shows(&document, "svg", &format!("rank {} was lost with its node", ranks - 1));
    }
}

#[test]
fn benchmarks_of_small_and_large_jobs_have_their_plot_and_their_table() {
    for ranks in [4, 256] {
        let words = format!("bench overhead -n {ranks} --samples 1 --log buffered --html page.html");
        let bench = exposed().start_in(Sandbox::new().with_file("end", ""), &words).finish().succeeded();
        let document = load(&bench.sandbox.path("page.html"));
        keep_for_viewing(&bench.sandbox.path("page.html"), format!("bench-{ranks}.html"));
        assert_eq!(document.matches("<title>logged, pipeline on: ").count(), 1);
        assert_shows(&document, "h2", &format!("{ranks} ranks"));
        assert_shows(&document, "th", "hidden");
    }
}

#[test]
fn a_benchmark_plots_its_four_modes_and_shows_markup_as_text() {
    let sandbox = Sandbox::new();
    let words = "bench overhead -n 2 --samples 2 --log buffered --html page.html";
    let bench = program_in(&sandbox, "texts").start_in(sandbox, words).finish().succeeded();
    let document = load(&bench.sandbox.path("page.html"));
    assert_shows(&document, "h1", NAME.trim_end_matches('\''));
    assert_shows(&document, "h1", OUTPUT);
    for mode in
        ["unlogged, pipeline off", "unlogged, pipeline on", "logged, pipeline off", "logged, pipeline on"]
    {
        assert_eq!(
            document.matches(&format!("<title>{mode}: ")).count(),
            2,
            "a point for each sample of {mode}"
        );
    }
}
