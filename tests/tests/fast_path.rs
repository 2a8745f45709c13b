//! What a program pays for the library.

use dalsegno_tests::{binary, dalsegno};

#[test]
fn a_small_message_over_shm_allocates_nothing_and_makes_no_system_call() {
    let status = |fault| {
        dalsegno(&format!("run -n 2 --transport shm --max-restarts 0 SCENARIO fast-path {fault}")).code
    };
    let killed_by_the_filter = 128 + libc::SIGSYS;
    assert_eq!(["none", "allocate", "call"].map(status), [Some(40), Some(41), Some(killed_by_the_filter)]);
}

#[test]
fn a_users_program_does_not_link_rocksdb() {
    let names_rocksdb =
        |name| std::fs::read(binary(name)).unwrap().windows(13).any(|bytes| bytes == b"librocksdb.so");
    assert_eq!(["scenario", "dalsegno-under-test"].map(names_rocksdb), [false, true]);

    let depends_on_rocksdb = |package| {
        let mut tree = std::process::Command::new(env!("CARGO"));
        let tree = tree
            .args(["tree", "--offline", "--edges", "normal,build", "--package", package])
            .output()
            .unwrap();
        assert!(tree.status.success());
        String::from_utf8_lossy(&tree.stdout).contains("rocksdb")
    };
    assert_eq!(["dalsegno", "dalsegno-agent"].map(depends_on_rocksdb), [false, true]);
}
