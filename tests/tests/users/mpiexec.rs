//! The command under the names `mpiexec` and `mpirun`.

use std::os::unix::fs::symlink;

use dalsegno_tests::mpi::recovered;
use dalsegno_tests::{Finished, Sandbox, binary};

use crate::program;

/// Stands in for ssh, and tells the ranks which node they are on.
const SSH: &str = r#"host=$1; shift; COLOUR=$host exec sh -c "$*""#;

/// The sandbox has the program `place`, and the folders `one` and `two`.
fn launch(name: &str, sandbox: Sandbox, words: &str) -> Finished {
    let sandbox = sandbox.with_file("one/file", "").with_file("two/file", "");
    let link = sandbox.path(name);
    symlink(binary("dalsegno-under-test"), &link).unwrap();
    symlink(program("place.c").path(), sandbox.path("place")).unwrap();
    sandbox.start_program(link, words.split_whitespace()).finish()
}

fn mpiexec(words: &str) -> Finished {
    launch("mpiexec", Sandbox::new(), words)
}

/// One word of what `place` prints, for each rank.
fn column(run: Finished, index: usize) -> String {
    let run = run.succeeded();
    run.sorted_lines().iter().map(|line| line.split(' ').nth(index).unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_number_of_ranks_has_every_spelling_under_every_name() {
    for (name, flag) in [("mpiexec", "-n"), ("mpirun", "-np"), ("mpirun", "--np"), ("mpiexec.dalsegno", "-c")]
    {
        assert_eq!(column(launch(name, Sandbox::new(), &format!("{flag} 2 ./place")), 0), "0/2 1/2");
    }
    assert_eq!(mpiexec("place -n").succeeded().stdout, "0/1 part 0 -n - -\n");
}

#[test]
fn hosts_and_ranks_for_each_node_place_the_ranks() {
    let cases = [
        ("-hosts 127.0.0.2,127.0.0.3 -ppn 2 -n 3", "2 2 3"),
        ("-H 127.0.0.2,127.0.0.3:2", "2 3 3"),
        ("-host 127.0.0.2,127.0.0.3 --map-by ppr:2:node", "2 2 3 3"),
        ("-f hosts -iface lo", "3 3 2"),
        ("--hostfile hosts -npernode 1", "3 2"),
        ("-machinefile hosts -np 2", "3 3"),
    ];
    for (flags, nodes) in cases {
        let sandbox = Sandbox::new()
            .with_file("ssh", SSH)
            .with_file("hosts", "127.0.0.3:2\n127.0.0.2 slots=1\n")
            .with_variable("DALSEGNO_SSH_COMMAND", "sh ssh");
        let run = launch("mpiexec", sandbox, &format!("{flags} ./place"));
        assert_eq!(column(run, 4).replace("127.0.0.", ""), nodes, "{flags}");
    }
    for here in ["--map-by socket", "-hosts localhost", "-hosts 127.0.0.1"] {
        assert_eq!(column(mpiexec(&format!("{here} -ppn 2 -n 3 ./place")), 0), "0/3 1/3 2/3");
    }
}

#[test]
fn variables_reach_every_rank_or_one_programs() {
    let cases = [
        ("-genv COLOUR red ./place : ./place", "red red"),
        ("./place : -genv COLOUR=red ./place", "red red"),
        ("-x COLOUR=a=b ./place : ./place", "a=b a=b"),
        ("-x COLOUR ./place : ./place", "own own"),
        ("-genv COLOUR red ./place : -env COLOUR blue ./place", "red blue"),
    ];
    for (words, colours) in cases {
        assert_eq!(
            column(launch("mpirun", Sandbox::new().with_variable("COLOUR", "own"), words), 4),
            colours
        );
    }
    let run = mpiexec("-n 2 -genv DALSEGNO_TRANSPORT tcp -x LD_LIBRARY_PATH=/absent ./place").succeeded();
    assert_eq!(run.json("report.json")["ranks"][0]["transports"][0], "tcp");
    let path = mpiexec("-x LD_LIBRARY_PATH=/mine printenv LD_LIBRARY_PATH").succeeded().stdout;
    assert!(path.ends_with("/mpi/lib:/mine\n"), "{path}");
}

#[test]
fn programs_share_one_world_and_have_their_own_arguments_and_folders() {
    assert_eq!(
        mpiexec("-n 2 -wdir one ./place a : -n 1 -wdir two ../place b : ./place").succeeded().sorted_lines(),
        ["0/4 part 0 a - one", "1/4 part 0 a - one", "2/4 part 1 b - two", "3/4 part 2 - - -"]
    );
    assert_eq!(column(mpiexec("-gwdir one ./place : -wd two ./place : ./place"), 5), "one two one");
}

#[test]
fn a_restart_and_a_resume_keep_each_ranks_program() {
    let run = mpiexec("-drill --kill 1:send:1,job ./place a : -wdir two -env COLOUR red ./place b");
    assert!(recovered(run, 1).sorted_lines().ends_with(&["1/2 part 1 b red two"]));
}

#[test]
fn bound_ranks_take_the_processors_in_turn() {
    let allowed = |flags: &str| {
        let run = mpiexec(&format!("-n 2 -l {flags} grep Cpus_allowed_list /proc/self/status")).succeeded();
        run.sorted_lines().iter().map(|line| line.split('\t').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let own = rustix::thread::sched_getaffinity(None).unwrap();
    let processors = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&processor| own.is_set(processor));
    let first_two: Vec<_> = processors.cycle().take(2).map(|processor| processor.to_string()).collect();
    assert_eq!(allowed("-bind-to hwthread"), first_two);
    assert_eq!(allowed("--bind-to none"), allowed(""));
    for unit in ["core", "numa", "socket"] {
        assert_eq!(allowed(&format!("-bind-to {unit}"))[0].split(['-', ',']).next(), Some(&*first_two[0]));
    }
}

#[test]
fn each_line_can_begin_with_its_rank() {
    for flag in ["-prepend-rank", "-l", "--tag-output"] {
        let sandbox = Sandbox::new().with_file("script", "printf 'a\\nb\\n'; echo oops >&2");
        let run = launch("mpiexec", sandbox, &format!("-n 2 {flag} sh script")).failed(0, "[1] oops\n");
        assert_eq!(run.sorted_lines(), ["[0] a", "[0] b", "[1] a", "[1] b"]);
    }
}

#[test]
fn flags_for_another_mpi_are_taken_and_mistakes_are_named() {
    mpiexec("--oversubscribe --allow-run-as-root --mca btl self ./place").failed(0, "btl self is Open MPI's");
    mpiexec("-v -verbose -vv ./place").succeeded();
    assert!(mpiexec("--version").succeeded().stdout.starts_with("mpiexec (Dalsegno)"));
    assert!(mpiexec("-help").succeeded().stdout.contains("-prepend-rank"));
    let mistakes = [
        ("-prepend-rnak ./place", "did you mean -prepend-rank?"),
        ("-n", "-n needs a value"),
        ("-np two ./place", "-np: 'two'"),
        ("-n 2", "which program"),
        ("./place :", "which program"),
        ("-wdir absent ./place", "absent is no folder"),
        ("-f absent ./place", "absent"),
        ("-bind-to cores ./place", "did you mean core?"),
        ("--map-by node ./place", "ranks fill the nodes in order"),
        ("--kills 2 ./place", "--kills needs -drill"),
        ("-ppn 1 ./place : -ppn 2 ./place", "cannot differ between its programs"),
    ];
    mistakes.into_iter().for_each(|(words, cause)| assert_eq!(mpiexec(words).failed(2, cause).stdout, ""));
}
