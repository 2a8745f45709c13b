//! Host files, the TOML file and sizes as people write them, read back through `dalsegno info`.

use dalsegno_tests::{Finished, Sandbox};

fn info(sandbox: Sandbox, file: &[u8], options: &str) -> Finished {
    std::fs::write(sandbox.path("file"), file).unwrap();
    sandbox.start(&format!("info {options}")).finish()
}

/// A section's rows, with single blanks.
fn section(run: Finished, title: &str) -> Vec<String> {
    let run = run.succeeded();
    let rows =
        run.stdout.lines().skip_while(|line| *line != title).skip(1).take_while(|line| !line.is_empty());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn setting(run: Finished, name: &str) -> String {
    let rows = section(run, "Settings");
    rows.iter().find_map(|row| row.strip_prefix(&format!("{name} "))).unwrap().into()
}

/// The text as it is, and as editors and Windows leave it.
fn as_saved(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.trim_end().into(),
        format!("# first\n\n \t\n  {}", text.replace('\n', " \t# note\n\n\t")).into(),
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn every_spelling_of_a_host_file_gives_the_same_nodes() {
    let spellings = [
        "n09:2\nn10:2\nlast:1\n",
        "n09 slots=2\nn10 slots=2 max_slots=8\nlast slots=1\n",
        "n[09-10]:2\nlast\n",
        "n[09,10]*2,last\n",
        "n09\nn09\nn10\nn10\nlast\n",
    ];
    for file in spellings.into_iter().flat_map(as_saved) {
        let nodes = section(info(Sandbox::new(), &file, "--hostfile file"), "Nodes");
        assert_eq!(nodes, ["n09 ranks 0 to 1", "n10 ranks 2 to 3", "last rank 4"], "{}", file.escape_ascii());
    }
}

#[test]
fn every_spelling_of_the_toml_file_gives_the_same_size() {
    let spellings = [
        "fragment-size = '64k'\n",
        "fragment_size=\"64KB\"\n",
        "Fragment-Size = ' 64 KiB'\n",
        "fragment-size = 65_536\n",
    ];
    for file in spellings.into_iter().flat_map(as_saved) {
        let size = setting(info(Sandbox::new(), &file, "--config file"), "fragment-size");
        assert!(size.starts_with("64 KiB file, line "), "{size}: {}", file.escape_ascii());
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_cause() {
    let mistakes = [
        ("--hostfile", "a\r\nb:four", "file: line 2: 'four' in 'b:four' is not a number of slots"),
        ("--hostfile", "# nodes\na 4", "file: line 2: '4' is not understood; write HOST, HOST:N"),
        ("--hostfile", "# none", "names no host"),
        ("--config", "\r\nlog-memory = 64k", "line 2"),
        ("--config", "\nlog-memory = '64 XB'", "file, line 2: log-memory: unknown unit 'XB'"),
        ("--config", "\n[run]\nranks = 2", "file, line 2: run is a table"),
        ("--config", "keep-all = true\nkeep_all = false", "is set twice"),
    ];
    for (option, file, complaint) in mistakes {
        info(Sandbox::new(), file.as_bytes(), &format!("{option} file")).failed(2, complaint);
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let sandbox = |depth| {
        let sandbox = Sandbox::new().with_variable("DALSEGNO_CONFIG", "file");
        sandbox.with_variable("DALSEGNO_PIPELINE_DEPTH", depth)
    };
    let depth =
        |variable, flags| setting(info(sandbox(variable), b"pipeline-depth = 3", flags), "pipeline-depth");
    assert_eq!(depth("5", "--pipeline-depth 7"), "7 --pipeline-depth");
    assert_eq!(depth("5", ""), "5 DALSEGNO_PIPELINE_DEPTH");
    assert_eq!(depth("", ""), "3 file, line 1: pipeline-depth");
    assert_eq!(setting(info(sandbox(""), b"", ""), "pipeline-depth"), "8 default");
    // Two options for one thing.
    assert_eq!(section(info(sandbox(""), b"hostfile = 'absent'", "--hosts a"), "Nodes"), ["a rank 0"]);

    let sandbox = sandbox("").with_variable("DALSEGNO_RANKS", "3").with_variable("DALSEGNO_TRANSPORT", "shm");
    let sandbox = sandbox.with_file("file", "ranks = 2\ntransport = 'shm'\nprepend-rank = true");
    let run = sandbox.with_file("job", "echo").start("run --transport tcp sh job").finish().succeeded();
    assert_eq!(run.sorted_lines(), ["[0] ", "[1] ", "[2] "]);
    assert_eq!(run.json("report.json")["ranks"][0]["transports"][0], "tcp");
}

#[test]
fn verbose_flags_choose_a_trace_filter_and_beat_the_variable() {
    let trace = |flags| {
        setting(
            info(Sandbox::new().with_variable("DALSEGNO_TRACE", "dalsegno_recovery=trace"), b"", flags),
            "trace",
        )
    };
    assert_eq!(trace(""), "dalsegno_recovery=trace DALSEGNO_TRACE");
    assert_eq!(trace("-v"), "debug --trace");
    assert_eq!(trace("-vv"), "trace --trace");
    assert_eq!(trace("--verbose -v"), "trace --trace");
}

#[test]
fn info_says_why_a_transport_cannot_be_used() {
    let transports =
        section(info(Sandbox::new(), b"", "--transport verbs --rdma-device absent0"), "Transports");
    assert!(transports[1] == "tcp available" && transports[2].starts_with("verbs unavailable: "));
}
