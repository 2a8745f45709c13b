//! A loss of power that leaves every change to the job's files, and of the undo log only what it has synced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dalsegno_recovery::undo::LineGenerations;

use super::site::Site;
use super::{BEGINNING, FILES, assert_refused, later, play, seeds};
use crate::file::{Status, children};
use crate::outage::Outage;
use crate::{Conflict, Error};

thread_local! {
    static DISK: RefCell<BTreeMap<PathBuf, Vec<u8>>> = RefCell::default();
}

pub fn note_synced(path: &Path) {
    DISK.with_borrow_mut(|disk| disk.insert(path.into(), fs::read(path).unwrap()));
}

impl Site {
    fn logs(&self) -> Vec<PathBuf> {
        children(&self.folder.volume(None).block(0))
    }

    pub fn sync_log(&self) {
        self.logs().iter().for_each(|path| note_synced(path));
    }

    /// `left` is given a file's synced bytes and all of them. Returns how many files have lost some.
    fn lose_power_leaving(&self, left: impl Fn(&Path, Vec<u8>, &[u8]) -> Vec<u8>) -> usize {
        let mut disk = DISK.take();
        let loses = |path: &PathBuf| {
            let bytes = fs::read(path).unwrap();
            let left = left(path, disk.remove(path).unwrap_or_default(), &bytes);
            fs::remove_file(path).unwrap();
            fs::write(path.to_str().unwrap().replace(crate::outage::boot(), "earlier"), &left).unwrap();
            left != bytes
        };
        let count = self.logs().into_iter().filter(loses).count();
        self.sync_log();
        count
    }

    pub fn lose_power(&self) -> usize {
        self.lose_power_leaving(|_, synced, _| synced)
    }

    fn syncs(&self) -> u64 {
        self.writers[0].syncs()
    }
}

fn overwrite(site: &mut Site, rank: usize, places: impl Iterator<Item = usize>) {
    places.for_each(|at| site.run(rank, &format!("write a {at} ABCDEFGH")));
}

#[test]
fn random_calls_are_undone_though_their_newest_records_are_lost() {
    let losses = RefCell::new(0);
    let lose_power = |site: &Site| *losses.borrow_mut() += site.lose_power();
    (0..seeds() / 3).for_each(|seed| _ = play(seed, 150, || {}, &lose_power));
    assert!(losses.into_inner() as u64 > seeds());
}

#[test]
fn a_run_of_overwrites_waits_for_the_disk_seldom_and_is_undone_whichever_of_its_records_are_left() {
    let is_saved = |path: &Path| path.extension().is_some_and(|ending| ending == "saved");
    // Nothing beyond what was synced, the records without their bytes, or every other sector of them.
    for kind in 0..3 {
        let mut site = Site::with(&[("a", &"0123456789".repeat(4000))]);
        let (line, tree) = (site.line(), site.tree());
        overwrite(&mut site, 0, (0..900).map(|step| 20 * step));
        assert!(site.syncs() < 16, "{}", site.syncs());
        let lost = site.lose_power_leaving(|path, mut synced, all| match kind {
            1 if !is_saved(path) => all.into(),
            2 if !is_saved(path) => {
                synced.resize(all.len(), 0);
                let sectors = synced.chunks_mut(512).zip(all.chunks(512));
                sectors.step_by(2).for_each(|(old, new)| old.copy_from_slice(new));
                synced
            }
            _ => synced,
        });
        assert!(lost > 0);
        // A resume that has ended before it put anything back.
        site.folder.close(None, 0);
        site.go_back(&line).unwrap();
        assert_eq!(site.tree(), tree, "{kind}");
    }
}

#[test]
fn appends_and_a_file_that_is_replaced_over_and_over_wait_for_the_disk_once() {
    let mut site = Site::with(&FILES);
    let (line, tree) = (site.line(), site.tree());
    let script = "append a step; empty b; append b state; create draft; append draft state; mv draft x/a";
    site.run(0, script);
    let syncs = site.syncs();
    (0..8).for_each(|_| site.run(0, script));
    assert_eq!((site.syncs(), site.lose_power()), (syncs, 1));
    site.go_back(&line).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn changes_that_never_reached_the_disk_are_not_taken_for_a_strangers() {
    let mut site = Site::with(&FILES);
    let (line, tree) = (site.line(), site.tree());
    site.run(0, "cut a 3; append b more; mv x z");
    site.sync_log();
    site.lose_power();
    fs::write(site.path("a"), FILES[0].1).unwrap();
    fs::write(site.path("b"), "the second\0\0\0\0").unwrap();
    fs::rename(site.path("z"), site.path("x")).unwrap();
    site.go_back(&line).unwrap();
    assert_eq!(site.tree(), tree);
}

#[test]
fn a_strangers_change_is_still_noticed_if_it_is_later_or_the_job_had_ended() {
    for has_ended in [false, true] {
        let mut site = Site::with(&FILES);
        site.run(0, "append a more");
        if has_ended {
            site.folder.close(None, 0);
            site.sync_log();
        }
        site.lose_power();
        fs::write(site.path("a"), "the first filemore, and theirs").unwrap();
        let date = SystemTime::now() + Duration::from_secs(if has_ended { 1 } else { 90 });
        fs::File::open(site.path("a")).unwrap().set_modified(date).unwrap();
        assert_refused(&mut site, BEGINNING, "a", Conflict::Changed);
    }
}

#[test]
fn many_creations_wait_for_the_disk_seldom_and_one_that_has_lost_its_record_is_named() {
    let mut site = Site::with(&FILES);
    let (line, tree) = (site.line(), site.tree());
    later();
    (0..200).for_each(|number| site.run(0, &format!("create x/new{number}")));
    assert!(site.syncs() < 100, "{}", site.syncs());
    site.run(1, "mv x z");
    site.run(0, "create z/last; create z/very_last");
    site.lose_power();
    let mut named = 0;
    while let Err(refusal) = site.go_back(&line) {
        let Error::Conflict(path, Conflict::Unrecorded) = refusal else { panic!("{refusal}") };
        fs::remove_file(path).unwrap();
        named += 1;
    }
    assert!(named > 0 && site.tree() == tree);
}

#[test]
fn a_write_that_was_recorded_before_bytes_were_saved_ahead_and_made_after_is_not_undone() {
    let mut site = Site::with(&[("a", &".".repeat(40))]);
    let (first, file) = (site.checkpoint(0), fs::File::options().write(true).open(site.path("a")).unwrap());
    let pending = site.writers[1].write(file.as_fd(), Some(20), 4, false).unwrap();
    overwrite(&mut site, 0, [0, 8].into_iter());
    file.write_all_at(b"kept", 20).unwrap();
    site.writers[1].finish(pending, 4, |_| None).unwrap();
    let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
    site.sync_log();
    site.lose_power();
    assert_refused(&mut site, &line, "a", Conflict::Tangled);
}

#[test]
fn an_old_file_that_is_given_its_name_long_after_the_loss_is_not_the_jobs() {
    let site = Site::with(&FILES);
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    fs::File::open(site.path("a")).unwrap().set_modified(long_ago).unwrap();
    let status = Status::at(&site.path("a")).unwrap().unwrap();
    let outage = Outage::after(&[], status.version.modified);
    assert!(outage.explains(&status) && !outage.explains_name(&status));
}

#[test]
fn bytes_saved_ahead_never_undo_another_ranks_write_from_before_the_line() {
    for loses_power in [false, true] {
        let mut site = Site::with(&[("a", &".".repeat(40))]);
        let first = site.checkpoint(0);
        overwrite(&mut site, 0, [0, 8].into_iter());
        site.run(1, "write a 20 kept");
        let line = LineGenerations(vec![first, site.checkpoint(1), site.checkpoint(2)]);
        site.sync_log();
        if loses_power {
            site.lose_power();
            assert_refused(&mut site, &line, "a", Conflict::Tangled);
        } else {
            site.go_back(&line).unwrap();
            assert_eq!(site.read("a"), format!("{}kept{}", ".".repeat(20), ".".repeat(16)));
        }
    }
}
