mod exported;
pub mod outage;
mod site;

use std::fs;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};

use dalsegno_recovery::undo::{LineGenerations, Target};
use site::{RANKS, Site};

use crate::{Conflict, Error, Rollbacks};

const BEGINNING: &LineGenerations = &LineGenerations(Vec::new());
const FILES: [(&str, &str); 4] =
    [("a", "the first file"), ("b", "the second"), ("x/a", "in a folder"), ("x/y/b", "deeper")];

/// What another process does to a file.
type Deed = fn(&Site, &str);

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn path(&mut self) -> String {
        let folder = ["", "", "", "x/", "y/", "x/y/"][self.below(6)];
        format!("{folder}{}", ["a", "b", "c", "x", "y"][self.below(5)])
    }

    fn call(&mut self) -> String {
        let (path, other, number, text) = (self.path(), self.path(), self.below(30), self.below(1 << 20));
        let fate = ["!", "?"].get(self.below(20)).unwrap_or(&"");
        match self.below(16) {
            0..=2 => format!("{fate}append {path} t{text}"),
            3..=5 => format!("{fate}write {path} {number} t{text}"),
            6 => format!("{fate}{} {path} {number}", ["cut", "chmod"][self.below(2)]),
            7..=11 => format!("{fate}{} {path}", ["create", "empty", "rm", "mkdir", "rmdir"][self.below(5)]),
            _ => format!("{fate}{} {path} {other}", ["mv", "mv", "mv", "ln", "symlink"][self.below(5)]),
        }
    }
}

#[track_caller]
fn assert_refused(site: &mut Site, line: &LineGenerations, name: &str, why: Conflict) {
    let before = site.tree();
    match site.go_back(line) {
        Err(Error::Conflict(path, conflict)) => assert_eq!((path, conflict), (site.path(name), why)),
        other => panic!("{other:?}"),
    }
    assert_eq!(site.tree(), before);
}

/// So that it is dated after all that the job has done.
fn later() {
    std::thread::sleep(std::time::Duration::from_millis(30));
}

/// Returns how many rollbacks were interrupted, and how many there were.
fn play(seed: u64, turns: usize, before_call: fn(), before_rollback: &dyn Fn(&Site)) -> (u64, u64) {
    let (mut interruptions, mut rollbacks) = (0, 0);
    let (mut dice, mut site, mut done) = (Dice(seed), Site::with(&FILES), Vec::new());
    let mut lines = vec![(BEGINNING.clone(), site.tree())];
    for _ in 0..turns {
        let rank = dice.below(RANKS);
        match dice.below(60) {
            0..=2 => {
                lines.push((site.line(), site.tree()));
                site.sync_log();
                done.push("line".into());
            }
            3 | 4 => {
                lines.drain(1..lines.len().saturating_sub(2).max(1));
                site.folder
                    .volume(None)
                    .forget_before(lines.get(1).map_or(BEGINNING, |line| &line.0))
                    .unwrap();
                done.push("forget".into());
            }
            5 | 6 => site.renew(rank),
            7 | 8 => {
                lines.truncate(1 + dice.below(lines.len()));
                let ((line, tree), mut steps) = (lines.last().unwrap(), dice.below(12));
                done.push(format!("back to {} dying at {steps}", lines.len() - 1));
                let explain = |error| format!("seed {seed}: {error}: {}", done.join("; "));
                before_rollback(&site);
                let plan = site.plan(line, false).map_err(explain).unwrap();
                let die = || {
                    steps = steps.checked_sub(1).unwrap_or_else(|| std::panic::resume_unwind(Box::new(())))
                };
                match catch_unwind(AssertUnwindSafe(|| plan.carry_out_watched(die))) {
                    Ok(outcome) => _ = outcome.map_err(explain).unwrap(),
                    Err(_) => interruptions += site.go_back(line).map(|_| 1).map_err(explain).unwrap(),
                }
                assert_eq!(&site.tree(), tree, "seed {seed}: {}", done.join("; "));
                rollbacks += 1;
            }
            _ => {
                let call = dice.call();
                before_call();
                done.extend(site.call(rank, &call).then(|| format!("{rank} {call}")));
            }
        }
    }
    (interruptions, rollbacks)
}

fn seeds() -> u64 {
    std::env::var("UNDO_SEEDS").map_or(300, |seeds| seeds.parse().unwrap())
}

/// Short plays come first, as their failures are easier to read.
#[test]
fn random_calls_are_undone_to_any_line_that_is_kept_though_either_side_dies() {
    let seeds = seeds();
    let plays = (0..seeds).map(|seed| play(seed, 20 + (200 * seed / seeds) as usize, || {}, &|_| {}));
    // These have found faults.
    let plays = plays.chain(
        [40, 69, 291, 448, 1795, 2298, 2608, 4260, 4859, 6164, 8463, 12176]
            .map(|seed| play(seed, 220, || {}, &|_| {})),
    );
    let (interruptions, rollbacks) = plays.fold((0, 0), |all, its| (all.0 + its.0, all.1 + its.1));
    assert!(interruptions > seeds / 4 && rollbacks > 2 * seeds, "{interruptions} of {rollbacks}");
}

/// Changes within a tick of each other explain each other's dates.
#[test]
fn random_calls_are_undone_also_when_each_has_a_date_of_its_own() {
    for seeds in Vec::from_iter(0..seeds() / 6).chunks(50) {
        let plays = Vec::from_iter(
            seeds.iter().map(|&seed| std::thread::spawn(move || play(seed, 150, later, &|_| {}).1)),
        );
        assert!(plays.into_iter().map(|play| play.join().unwrap()).sum::<u64>() > 0);
    }
}

#[test]
fn a_ranks_change_is_not_taken_for_a_strangers_once_its_file_is_gone() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    for (rank, calls) in
        [(1, "create c; append c one"), (0, "append c two"), (2, "append c three"), (0, "rm c")]
    {
        later();
        site.run(rank, calls);
    }
    site.renew(0);
    site.folder.volume(None).forget_before(BEGINNING).unwrap();
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn appends_from_before_the_line_stay_though_they_follow_those_beyond_it() {
    let mut site = Site::with(&[("log", "old,")]);
    site.run(0, "append log a1,");
    let first = site.checkpoint(0);
    for (rank, call) in
        [(0, "append log A2,"), (1, "append log b1,"), (0, "append log A3,"), (2, "!append log c1,")]
    {
        site.run(rank, call);
    }
    let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
    site.run(1, "append log B2,");
    assert_eq!((site.go_back(&line).unwrap(), &site.read("log")[..]), (1, "old,a1,b1,c1,"));
    site.run(2, "append log C2,");
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.read("log"), "old,");
}

#[test]
fn ranks_that_write_their_own_parts_of_a_file_go_back_each_to_its_own_checkpoint() {
    let mut site = Site::with(&[("field", "00112233")]);
    let first = site.checkpoint(0);
    site.run(0, "write field 0 AA; write field 10 AA; write field 14 AA");
    site.run(1, "write field 2 bb; write field 12 bb");
    let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
    site.go_back(&line).unwrap();
    assert_eq!(site.read("field"), "00bb2233\0\0\0\0bb");
}

#[test]
fn a_change_before_the_line_that_builds_on_one_beyond_it_is_a_tangle() {
    for (beyond, before, name) in [
        ("write a 0 AAAA", "write a 2 bbbb", "a"),
        ("empty a", "append a bb", "a"),
        ("mv a c", "mv c b", "c"),
    ] {
        let mut site = Site::with(&FILES);
        let (tree, first) = (site.tree(), site.checkpoint(0));
        site.run(0, beyond);
        site.run(1, before);
        let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
        let refusal = site.go_back(&line).unwrap_err();
        assert!(matches!(&refusal, Error::Conflict(_, Conflict::Tangled)), "{name}: {refusal}");
        site.go_back(BEGINNING).unwrap();
        assert_eq!(site.tree(), tree);
    }
}

#[test]
fn what_someone_else_has_done_is_named_and_nothing_is_changed() {
    fn append(site: &Site, name: &str) {
        fs::File::options().append(true).open(site.path(name)).unwrap().write_all(b"theirs").unwrap();
    }
    fn edit(site: &Site, name: &str) {
        later();
        fs::File::options().write(true).open(site.path(name)).unwrap().write_all_at(b"#", 0).unwrap();
    }
    fn replace(site: &Site, name: &str) {
        fs::write(site.path("draft"), "theirs")
            .and_then(|()| fs::rename(site.path("draft"), site.path(name)))
            .unwrap();
    }
    let remove = |site: &Site, name: &str| fs::remove_file(site.path(name)).unwrap();
    let cases: [(&str, Deed, Conflict); 9] = [
        ("a", append, Conflict::Changed),
        ("b", edit, Conflict::Changed),
        ("a", replace, Conflict::Changed),
        ("a", remove, Conflict::Gone),
        ("new", append, Conflict::Changed),
        ("new", edit, Conflict::Changed),
        ("new", replace, Conflict::Changed),
        ("out/notes", replace, Conflict::Changed),
        ("x/a", replace, Conflict::Changed),
    ];
    for (name, act, why) in cases {
        let mut site = Site::with(&FILES);
        site.run(
            0,
            "append a more; write b 0 ours; create new; append new ours; mkdir out; rm x/a; rm x/y/b",
        );
        act(&site, name);
        let theirs = fs::read(site.path(name)).ok();
        assert_refused(&mut site, BEGINNING, name, why);
        let plan = site.plan(BEGINNING, true).unwrap();
        assert_eq!(plan.conflicts.len(), 1, "{name}");
        plan.carry_out().unwrap();
        assert_eq!((fs::read(site.path(name)).ok(), &site.read("x/y/b")[..]), (theirs, "deeper"));
    }
}

#[test]
fn an_append_of_anothers_between_the_jobs_own_is_noticed() {
    let mut site = Site::with(&FILES);
    site.run(0, "append a one");
    fs::File::options().append(true).open(site.path("a")).unwrap().write_all(b"two").unwrap();
    site.run(0, "append a three");
    let line = site.line();
    site.run(0, "append a four");
    assert_refused(&mut site, BEGINNING, "a", Conflict::Changed);
    site.go_back(&line).unwrap();
    assert_eq!(site.read("a"), "the first fileonetwothree");
}

#[test]
fn a_file_that_is_as_the_job_left_it_again_is_put_back() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    site.run(0, "append a more; create new; append new ours");
    later();
    for name in ["a", "new"] {
        fs::copy(site.path(name), site.path("draft"))
            .and_then(|_| fs::rename(site.path("draft"), site.path(name)))
            .unwrap();
    }
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_large_file_that_is_replaced_removed_or_emptied_costs_a_link_unless_it_is_open() {
    let large = "0123456789abcdef".repeat(1 << 17);
    for (script, is_open) in
        [("rm a", false), ("create b; mv b a", false), ("empty a", false), ("empty a", true)]
    {
        let mut site = Site::with(&[("a", &large)]);
        let (inode, _reader) =
            (site.path("a").metadata().unwrap().ino(), is_open.then(|| fs::File::open(site.path("a"))));
        site.words().set_room(if is_open { u64::MAX } else { 64 << 10 });
        site.run(0, script);
        assert_eq!(site.path("a").metadata().is_ok_and(|now| now.ino() == inode), is_open);
        site.go_back(BEGINNING).unwrap();
        let about = site.path("a").metadata().unwrap();
        assert!(site.read("a") == large && (about.ino(), about.nlink()) == (inode, 1), "{script}");
    }
}

#[test]
fn records_go_when_their_line_goes() {
    let (mut site, text) = (Site::with(&FILES), "t".repeat(20_000));
    let (tree, mut lines, mut sizes) = (site.tree(), Vec::new(), Vec::new());
    for round in 0..60 {
        site.run(
            round % RANKS,
            &format!(
                "create draft; append draft {text}; mv draft restart; empty b; append b {text}; append a line"
            ),
        );
        site.run(
            0,
            &format!("mkdir d{round}; create d{round}/f; rm d{round}/f; rmdir d{round}; write x/a 0 {text}"),
        );
        lines.push(site.line());
        site.folder.volume(None).forget_before(&lines[round.saturating_sub(1)]).unwrap();
        sizes.push(site.stored_bytes());
    }
    assert!(sizes[57] < sizes[9] + 1000, "{sizes:?}");
    site.go_back(BEGINNING).unwrap();
    assert_eq!((site.tree(), site.stored_bytes() < 2000), (tree, true));
}

#[test]
fn a_job_without_lines_keeps_nothing_of_what_it_has_made_and_destroyed() {
    let mut site = Site::with(&FILES);
    for round in 0..300 {
        site.run(
            round % RANKS,
            &format!("create t{round}; append t{round} text; mv t{round} restart; empty a; append a text"),
        );
        site.renew(round % RANKS);
    }
    site.folder.volume(None).forget_before(BEGINNING).unwrap();
    assert!(site.stored_bytes() < 20_000, "{}", site.stored_bytes());
}

#[test]
fn damaged_bytes_are_found_before_any_file_is_changed() {
    let mut site = Site::with(&FILES);
    site.run(0, "rm b; write a 0 over");
    let files =
        fs::read_dir(site.folder.path.join("shared/block-0")).unwrap().map(|entry| entry.unwrap().path());
    let saved =
        files.into_iter().find(|path| path.extension().is_some_and(|ending| ending == "saved")).unwrap();
    fs::write(&saved, "junk").unwrap();
    assert!(matches!(site.go_back(BEGINNING), Err(Error::Damaged(path)) if path == saved));
    assert!(!site.path("b").exists());
}

#[test]
fn an_unrecorded_folder_is_left_alone() {
    let mut site = Site::with(&[("unrecorded/marker", ""), ("a", "moved out")]);
    site.run(0, "append unrecorded/marker set; create unrecorded/new; mv a unrecorded/a");
    site.go_back(BEGINNING).unwrap();
    assert_eq!(
        ["unrecorded/marker", "unrecorded/new", "a"].map(|name| site.read(name)),
        ["set", "", "moved out"]
    );
}

#[test]
fn a_change_of_anothers_between_the_jobs_own_is_noticed_even_in_merged_records() {
    let edit = |site: &Site, name: &str| {
        fs::File::options().write(true).open(site.path(name)).unwrap().write_all_at(b"#", 1).unwrap()
    };
    let replace = |site: &Site, name: &str| {
        fs::write(site.path("draft"), "theirs")
            .and_then(|()| fs::rename(site.path("draft"), site.path(name)))
            .unwrap()
    };
    let renew = "create t; append t ours; mv t a";
    let cases: [(&str, Deed, &str); 5] = [
        ("write a 0 one", edit, "write a 3 two"),
        ("empty a; append a one", edit, "empty a; append a two"),
        (renew, edit, renew),
        (renew, replace, renew),
        ("rm a; create a; append a one", edit, "rm a"),
    ];
    for ((before, act, after), merges) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let mut site = Site::with(&FILES);
        site.run(0, before);
        later();
        act(&site, "a");
        site.run(0, after);
        site.run(1, "rm b");
        if merges {
            later();
            site.folder.volume(None).forget_before(&site.line()).unwrap();
        }
        assert_refused(&mut site, BEGINNING, "a", Conflict::Changed);
        let left = fs::read(site.path("a")).ok();
        site.plan(BEGINNING, true).unwrap().carry_out().unwrap();
        assert_eq!((fs::read(site.path("a")).ok(), &site.read("b")[..]), (left, "the second"), "{before}");
    }
}

#[test]
fn a_name_that_ranks_take_in_turns_is_the_jobs_own_whatever_folders_move_meanwhile() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    site.run(0, "rm a; mv x z");
    site.run(1, "create a; rm a");
    later();
    site.run(0, "create a");
    site.run(2, "rm a");
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_name_is_used_again_after_its_folder_has_been_replaced_or_has_been_away() {
    for meanwhile in ["rmdir y; mkdir z; mv z y", "mv y z; create z/a; rm z/a; mv z y"] {
        let mut site = Site::with(&FILES);
        let tree = site.tree();
        site.run(0, "mkdir y; create y/a; rm y/a");
        site.run(1, meanwhile);
        site.run(0, "create y/a; append y/a text");
        site.go_back(BEGINNING).unwrap();
        assert_eq!(site.tree(), tree);
    }
}

#[test]
fn a_change_of_anothers_before_the_jobs_first_beyond_the_line_is_kept() {
    let mut site = Site::with(&FILES);
    site.run(0, "write a 0 THE");
    let line = site.line();
    later();
    fs::write(site.path("a"), "their own file").unwrap();
    site.run(0, "write a 0 OURS");
    site.go_back(&line).unwrap();
    assert_eq!(site.read("a"), "their own file");
}

#[test]
fn what_one_rank_wrote_before_the_line_to_a_file_that_is_new_to_another_is_never_lost() {
    for ending in ["rm part", "write part 0 DONEDONE", "cut part 2", "empty part", "mv a part"] {
        let mut site = Site::with(&FILES);
        let (tree, first) = (site.tree(), site.checkpoint(0));
        site.run(0, "create part; write part 0 AAAA");
        site.run(1, "write part 4 BBBB");
        let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
        site.run(0, ending);
        assert_refused(&mut site, &line, "part", Conflict::Tangled);
        site.go_back(BEGINNING).unwrap();
        assert_eq!(site.tree(), tree, "{ending}");
    }
}

#[test]
fn a_file_that_is_written_after_its_removal_comes_back_only_if_it_had_a_name_at_the_line() {
    for is_removed_before in [true, false] {
        let mut site = Site::with(&FILES);
        site.run(0, "create c; append c first");
        let (file, oldest) = (fs::File::options().write(true).open(site.path("c")).unwrap(), site.line());
        let early = (site.line(), site.tree());
        site.run(0, "rm c");
        let (line, tree) = if is_removed_before { (site.line(), site.tree()) } else { early };
        site.write_to(0, &file, "later");
        site.folder.volume(None).forget_before(if is_removed_before { &line } else { &oldest }).unwrap();
        site.go_back(&line).unwrap();
        assert_eq!(site.tree(), tree);
    }
}

#[test]
fn a_write_to_a_removed_file_is_not_taken_for_a_strangers() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    site.run(0, "create c");
    let (file, _) = (fs::File::options().write(true).open(site.path("c")).unwrap(), site.line());
    // The record of this run of writes goes with the file's others.
    site.write_to(0, &file, "one");
    site.run(0, "rm c");
    later();
    site.write_to(0, &file, "two");
    let line = site.line();
    site.write_to(1, &file, "three");
    site.folder.volume(None).forget_before(&line).unwrap();
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_rank_goes_on_saving_bytes_after_its_earlier_ones_have_been_freed() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    site.run(1, "write a 0 one");
    site.renew(1);
    site.run(0, "write a 0 two");
    // Its segment fills.
    (0..100).for_each(|number| site.run(0, &format!("mkdir {number}")));
    site.folder.volume(None).forget_before(BEGINNING).unwrap();
    site.run(0, "write a 8 three");
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_call_that_is_under_way_while_a_line_is_sealed_keeps_its_records() {
    let mut site = Site::with(&FILES);
    let (tree, path) = (site.tree(), site.path("a"));
    let file = fs::File::options().append(true).open(path).unwrap();
    let pending = site.writers[0].write(file.as_fd(), None, 100, false).unwrap();
    let line = LineGenerations((0..RANKS).map(|rank| site.cut(rank)).collect());
    site.folder.volume(None).forget_before(&line).unwrap();
    // Only the finished record says how little was written.
    let count = (&file).write(b"short").unwrap();
    site.writers[0].finish(pending, count as i64, |_| None).unwrap();
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_handle_is_no_use_with_another_writer() {
    let mut site = Site::with(&FILES);
    let [first, second] = ["a", "b"].map(|name| {
        site.renew(0);
        let file = fs::File::options().append(true).open(site.path(name)).unwrap();
        let len = 100 - file.metadata().unwrap().len();
        let pending = site.writers[0].write(file.as_fd(), None, len, false).unwrap();
        let (handle, count) = (pending.handle().unwrap(), (&file).write(&vec![0; len as usize]).unwrap());
        site.writers[0].finish(pending, count as i64, |_| None).unwrap();
        (handle, file)
    });
    assert!(site.writers[0].append_on(first.0, second.1.as_fd(), 100, 1).is_none());
}

#[test]
fn a_file_that_is_open_under_a_name_that_it_has_lost_is_put_back_under_its_other() {
    let mut site = Site::with(&FILES);
    let first = site.tree();
    site.run(0, "create c; append c first; ln c d");
    let file = fs::File::options().write(true).open(site.path("c")).unwrap();
    site.run(0, "rm c");
    let (line, tree) = (site.line(), site.tree());
    site.write_to(0, &file, "later");
    site.go_back(&line).unwrap();
    assert_eq!(site.tree(), tree);
    site.write_to(0, &file, "again");
    site.go_back(BEGINNING).unwrap();
    assert_eq!(site.tree(), first);
}

#[test]
fn the_files_that_lose_most_of_their_bytes_can_be_set_aside_and_outlive_later_rollbacks() {
    let mut site = Site::with(&FILES);
    let tree = site.tree();
    site.run(0, "mkdir out; create out/new; append out/new work; write b 0 overwritten; append a s; rm x/a");
    let plan = site.plan(BEGINNING, false).unwrap();
    let folders = Vec::from_iter(plan.set_aside(2).unwrap());
    plan.carry_out().unwrap();
    site.go_back(BEGINNING).unwrap();
    let kept =
        |name| fs::read_to_string(format!("{}{}", folders[0].display(), site.path(name).display())).ok();
    assert_eq!(["out/new", "b", "a"].map(kept), [Some("work".into()), Some("overwritten".into()), None]);
    assert_eq!((site.tree(), folders.len()), (tree, 1));
}

#[test]
fn a_node_that_has_missed_a_rollback_catches_up_as_far_as_its_files_are_left() {
    let mut site = Site::with(&FILES);
    site.run(0, "append b ,kept");
    let line = site.line();
    site.run(0, "append b ,abandoned; append a ,abandoned");
    fs::remove_file(site.path("a")).unwrap();
    let (mut earlier, volume) = (Rollbacks::default(), site.folder.volume(None));
    earlier.add(2, &Target { line: Some(line), allows_changes: false, sets_aside: false });
    assert!(volume.has_missed(&earlier).unwrap());
    volume.catch_up(&earlier).unwrap().carry_out().unwrap();
    assert_eq!((&site.read("b")[..], volume.has_missed(&earlier).unwrap()), ("the second,kept", false));
}

#[test]
fn a_change_that_keeps_the_length_is_noticed_also_where_its_date_fits() {
    // The last dies before its call, which leaves a doubt of seconds.
    for calls in [
        "append a one; append a two",
        "write a 12 overwrite",
        "empty a; append a sixteen-letters!; ?append a more",
    ] {
        let mut site = Site::with(&FILES);
        site.run(0, "append a ,");
        let line = site.line();
        site.run(0, calls);
        let file = fs::File::options().write(true).open(site.path("a")).unwrap();
        let ended = std::time::SystemTime::now();
        file.write_all_at(b"#", 15).unwrap();
        file.set_modified(ended).unwrap();
        assert_refused(&mut site, &line, "a", Conflict::Changed);
    }
}
