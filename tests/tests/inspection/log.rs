//! `log list`, `log show` and `log verify`.

use std::path::{Path, PathBuf};

use dalsegno_tests::Finished;
use dalsegno_tests::running::{flip_a_bit, tear};

use crate::{case, crash_after_sums, inspect};

fn texts() -> Finished {
    case("texts").under("run -n 3 --job-dir job --keep").succeeded()
}

/// The first `count` columns of each row below the titles.
fn rows(shown: &Finished, count: usize) -> Vec<String> {
    shown
        .stdout
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(count).collect::<Vec<_>>().join(" "))
        .collect()
}

/// Runs `check` with the file damaged, and then mends it.
fn with_damage(path: &Path, damage: impl FnOnce(&Path), check: impl FnOnce()) {
    let whole = std::fs::read(path).unwrap();
    damage(path);
    check();
    std::fs::write(path, whole).unwrap();
}

#[test]
fn show_picks_messages_by_rank_peer_and_tag() {
    let job = texts();
    let show = |options| rows(&inspect(&job, "log show", options).succeeded(), 8);
    assert_eq!(show("--rank 1 --tag 2"), ["0 1 1 2 0 32 74 65", "1 2 1 2 0 32 74 65"]);
    assert_eq!(show("--rank 1 --peer 2 --tag 3"), ["1 2 2 3 0 32 74 65"]);
    assert_eq!(show("--tag 1").len(), 3);
    let events = show("--events --rank 2 --tag 1");
    assert!(
        matches!(&events[..], [send] if send.starts_with("2 ") && send.ends_with(" a send of 32 bytes to"))
    );
    inspect(&job, "log show", "--peer 3").failed(2, "no rank 3, only 0 to 2");

    let listed = rows(&inspect(&job, "log list", "").succeeded(), 3);
    let sent_by = |rank: usize| show("").iter().filter(|row| row.starts_with(&format!("{rank} "))).count();
    assert_eq!(listed, [0, 1, 2].map(|rank| format!("{rank} {} 0", sent_by(rank))));
}

#[test]
fn verify_names_the_record_with_one_flipped_bit() {
    let job = texts();
    assert!(inspect(&job, "log verify", "").succeeded().stdout.starts_with("no damage"));
    let path = job.sandbox.path("job/rank-1/payloads");
    let whole = std::fs::read(&path).unwrap();
    let payload = whole.windows(16).position(|bytes| bytes == b"text 2 of rank 1").unwrap();
    let record = format!("the record at byte {} of {}", payload - 64, path.display());
    let cases = [
        (payload + 20, format!("message 1 from rank 1 to rank 2 with tag 2, in {record}, is damaged")),
        (
            payload - 64,
            format!("{record}, which follows message 0 from rank 1 to rank 2 with tag 1, is damaged"),
        ),
    ];
    for (at, words) in cases {
        let mut flipped = whole.clone();
        flipped[at] ^= 8;
        std::fs::write(&path, flipped).unwrap();
        assert!(
            inspect(&job, "log verify", "").failed(125, "is damaged in 1 place").stdout.starts_with(&words)
        );
        assert_eq!(rows(&inspect(&job, "log show", "--tag 3").failed(125, &words), 1).len(), 3);
        inspect(&job, "replay", "--rank 2").failed(125, "is damaged");
    }
}

#[test]
fn verify_names_any_other_damaged_file() {
    let job = crash_after_sums("--keep-all", "checkpoints");
    let is_journal = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "log");
    let catalog = std::fs::read_dir(job.sandbox.path("job/catalog")).unwrap();
    let journal = catalog.map(|entry| entry.unwrap().path()).find(is_journal).unwrap();
    let names = ["rank-1/checkpoint-2", "rank-0/payloads", "job-input", "job-description", "job-history"];
    for name in names {
        for damage in [flip_a_bit, tear] {
            with_damage(&job.sandbox.path("job").join(name), damage, || {
                assert!(inspect(&job, "log verify", "").failed(125, "").stdout.contains(name));
            });
        }
    }
    with_damage(&journal, flip_a_bit, || {
        assert!(inspect(&job, "log verify", "").failed(125, "").stdout.contains("catalog is damaged"));
    });
    inspect(&job, "log verify", "").succeeded();
    std::fs::remove_dir_all(job.sandbox.path("job/catalog")).unwrap();
    assert!(inspect(&job, "log verify", "").failed(125, "").stdout.contains("rank-1 is missing"));
}
