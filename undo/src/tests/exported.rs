use super::*;

#[test]
fn bytes_that_were_overwritten_on_both_sides_of_an_export_stop_a_rollback() {
    for (offset, is_refused) in [(1, true), (1 << 20, false)] {
        let mut site = Site::with(&[("a", &"x".repeat(2 << 20))]);
        // The disk that has the undo log is known to be shared.
        let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
        (site.folder.path, site.exporter) = (elsewhere.path().into(), Some(0));
        (0..RANKS).for_each(|rank| site.renew(rank));
        let target = Target { line: Some(site.line()), allows_changes: false, sets_aside: false };
        site.run(1, "write a 0 client");
        site.run(0, &format!("write a {offset} server"));
        let refusal = site.folder.volume(Some("head")).plan(&target).err();
        assert_eq!(
            matches!(refusal, Some(Error::Conflict(_, Conflict::Exported))),
            is_refused,
            "{refusal:?}"
        );
    }
}
