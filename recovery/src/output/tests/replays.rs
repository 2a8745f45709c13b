//! One rank's replay that prints other lines than the first run did.

use super::super::line::LONGEST_HELD;
use super::super::replay::MOST_HELD_LINES;
use super::super::transcript::DIGESTS_KEPT;
use super::*;

/// All that is shown of a script, in chunks of any size. In it `†` is a death, `‡` a restart from the mark
/// `¶`, `«` a rollback to that, `¿` a pause at a terminal, and `»` and `›` the end of the history with and
/// without skipped children.
fn shown(script: &str) -> String {
    play(script).0
}

/// Also the line that shows a departure. `§` is where the program joins, and `¤` where it does behind a wrapper.
fn play(script: &str) -> (String, Option<String>) {
    let [whole, bytewise] = [usize::MAX, if script.len() < 1000 { 1 } else { 4093 }].map(|chunk| {
        let (mut filter, mut mark) = (OutputFilter::default(), START);
        let shown = shown_by(|out| {
            for part in script.split_inclusive(|letter: char| !letter.is_ascii()) {
                let text = part.trim_end_matches(|letter: char| !letter.is_ascii());
                text.as_bytes().chunks(chunk).for_each(|bytes| filter.accept(bytes, out));
                match &part[text.len()..] {
                    "†" => filter.seek(START, out),
                    "‡" => filter.seek(mark.clone(), out),
                    "¶" => mark = filter.mark(out),
                    "¿" => filter.show_unfinished(out),
                    "«" => filter.doubt_from(mark.clone()),
                    "»" => filter.go_live(true, out),
                    "›" => filter.go_live(false, out),
                    "§" => filter.begin_audit(false),
                    "¤" => filter.begin_audit(true),
                    other => assert_eq!(other, ""),
                }
            }
            filter.exit(true, out);
            filter.finish(out);
        });
        (shown, filter.departure().map(|line| String::from_utf8_lossy(line).into_owned()))
    });
    assert!(whole == bytewise, "the size of the chunks matters");
    whole
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    cases.iter().for_each(|(script, expected)| assert_eq!(shown(script), *expected, "{script:?}"));
}

fn numbered(word: &str, numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{word} {number}\n")).collect()
}

#[test]
fn a_replay_that_prints_fewer_or_other_lines_loses_no_new_one() {
    check(&[
        ("a\nb\nc\n†a\nc\nd\n", "a\nb\nc\nd\n"),
        ("a\nb\nc\n†a\nd\n", "a\nb\nc\nd\n"),
        ("a\nb\nc\n†a\n›d\nc\n", "a\nb\nc\nd\nc\n"),
        ("a\nb\n†hello\na\nb\nc\n", "a\nb\nc\n"),
        ("v 1\nv 2\nv 3\n†v 3\nv 4\nv 5\n", "v 1\nv 2\nv 3\nv 4\nv 5\n"),
        ("t 3\nt 4\nt 5\n†t 9\nt 3\nt 8\nt 7\n", "t 3\nt 4\nt 5\nt 7\n"),
        ("t 3\nt 3\nt 3\n†t 4\nt 3\nt 3\nt 3\n", "t 3\nt 3\nt 3\nt 3\n"),
        ("s 3\ns 4\ns 5\ns 6\n†s 2\ns 3\ns 4\ns 5\ns 6\ns 7\n", "s 3\ns 4\ns 5\ns 6\ns 7\n"),
    ]);
}

#[test]
fn a_timing_that_equals_a_later_one_is_no_reason_to_jump() {
    check(&[("t 1\na\nt 2\nb\nt 3\n†t 3\na\nt 1\nb\nt 2\nc\n", "t 1\na\nt 2\nb\nt 3\nc\n")]);
}

#[test]
fn at_the_end_of_the_history_changed_versions_are_dropped_and_other_lines_shown() {
    check(&[
        (
            "a\nt  9.5 at 0x7fa0\nx\n†a\nt -1e-3 at 0x55\nlast\n›t 1 at 0x1\n",
            "a\nt  9.5 at 0x7fa0\nx\nlast\nt 1 at 0x1\n",
        ),
        ("a\nthread\nwrapper\n†a\n›thread\nwrapper\nthread\n", "a\nthread\nwrapper\nthread\n"),
        ("a\nx\ny\n†a\n›y\nx\n", "a\nx\ny\ny\nx\n"),
        ("a\nchild\n†a\n»child\n", "a\nchild\nchild\n"),
        ("a\nstep 4\n†a\nstep 5\n»", "a\nstep 4\nstep 5\n"),
    ]);
}

#[test]
fn an_unfinished_line_is_neither_lost_nor_spliced() {
    check(&[
        ("a\nchi†a\n»ld\n", "a\nchild\n"),
        ("a\nchi¿†a\n»ld\n", "a\nchild\n"),
        ("sum: 42†sum: » ok\n", "sum: 42 ok\n"),
        ("[child]†[]»\n", "[child]\n"),
        ("sum: 42\n†sum: »next\n", "sum: 42\nnext\n"),
        ("A:1\nB:2\nend\n†A:B:end\n»next\n", "A:1\nB:2\nend\nnext\n"),
        ("child\nown†own» line\n", "child\nown line\n"),
        ("child\n†new» line\n", "child\nnew line\n"),
        ("chi†last\n»", "chi\nlast\n"),
        ("chi¿†last\n»", "chi\nlast\n"),
        ("took 12¿†took 7 s\n", "took 12\ntook 7 s\n"),
        ("thr†›thread\n", "thread\n"),
        ("x\n†›chi†»ld\n", "x\nchild\n"),
        ("go: ¶child\n‡»next\n", "go: child\nnext\n"),
        ("go: ¿¶1\nb\n‡1\nb\nc\n", "go: 1\nb\nc\n"),
    ]);
}

#[test]
fn marks_that_are_taken_in_a_replay_lose_nothing() {
    check(&[
        ("a\nchild\nb\nc\n†a\nb\n¶‡c\nd\n", "a\nchild\nb\nc\nd\n"),
        ("a\nx\ny\n†a\nnew\n¶‡more\n", "a\nx\ny\nnew\nmore\n"),
        ("t 1\nt 2\n†t 3\n¶‡t 4\nt 5\n", "t 1\nt 2\nt 5\n"),
        ("a\nchild\n†a\n¶‡›child\n", "a\nchild\nchild\n"),
        ("a\nbc\n†a\nb¶‡c\nd\n", "a\nbc\nd\n"),
    ]);
}

#[test]
fn what_start_up_or_a_dead_incarnation_left_held_is_dropped() {
    check(&[("a\n¶b\nc\n†other\n‡b\nc\nd\n", "a\nb\nc\nd\n"), ("a\nb\n†other\n†a\nb\nc\n", "a\nb\nc\n")]);
}

#[test]
fn a_rollback_ignores_the_end_of_a_history_but_a_later_replay_does_not() {
    check(&[
        ("t 1\n¶a\nb\n«†›t 2\n‡›a\nb\nc\n", "t 1\na\nb\nc\n"),
        ("a\nchild\n«†a\nchild\n†a\n»child\n", "a\nchild\nchild\n"),
        ("a\nchild\nb\nc\n«†a\nchild\nb\n†a\nb\n»c\nd\n", "a\nchild\nb\nc\nd\n"),
    ]);
}

#[test]
fn very_many_lines_may_be_left_out_or_changed() {
    let (child, own) = (numbered("child", 0..100_000), numbered("own", 0..100_000));
    let changed = numbered("own", 100_000..200_000);
    for replayed in [&own, &changed] {
        assert!(shown(&format!("{child}{own}†{replayed}›end\n")) == format!("{child}{own}end\n"));
    }
}

#[test]
fn lines_that_are_too_old_to_compare_are_counted_and_hide_no_new_one() {
    let old = numbered("line", 0..DIGESTS_KEPT + 10_000);
    assert!(shown(&format!("{old}†{old}end\n")) == format!("{old}end\n"));
    assert!(shown(&format!("a\n{old}b\n†a\nb\nlast\n»end\n")) == format!("a\n{old}b\nlast\nend\n"));
}

#[test]
fn a_line_that_is_too_long_to_hold_appears_once() {
    let long = "x".repeat(3 * LONGEST_HELD);
    for (first, again) in [("\nb\n", "\nb\nc\n"), ("", "y\n")] {
        assert!(shown(&format!("a\n{long}{first}†a\n{long}{again}")) == format!("a\n{long}{again}"));
    }
    assert!(shown(&format!("a\nb\n†a\n{long}\n")) == format!("a\nb\n{long}\n"));
}

#[test]
fn only_so_much_is_held() {
    let wide = format!("{}\n", "x".repeat(LONGEST_HELD / 2));
    for (remaining, line, count) in [(2, "new\n", 3), (10_000, "new\n", MOST_HELD_LINES + 1), (10, &wide, 3)]
    {
        let mut filter = OutputFilter::default();
        feed(&mut filter, &numbered("old", 0..remaining));
        seek(&mut filter, &START);
        assert_eq!(feed(&mut filter, &line.repeat(count - 1)), "");
        assert!(feed(&mut filter, line) == line.repeat(count));
    }
}

#[test]
fn only_lines_that_differ_are_noted() {
    for (replayed, differing) in [("a\nv 2\nb\n", ""), ("resuming\na\nv 7\nb\n", "resuming\nv 7\n")] {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "a\nv 1\nv 2\nb\n");
        seek(&mut filter, &START);
        assert_eq!(feed(&mut filter, replayed), "");
        assert_eq!(filter.take_differing(), differing.as_bytes());
    }
}

#[test]
fn a_replay_has_departed_if_the_shown_text_is_that_of_two_histories() {
    for (script, line) in [
        ("§term 1\nend\n†§term 2\nend\n›", "term 2"),
        ("§term 1\n†§term 2\n›", "term 2"),
        ("§term 1\n†§›term 2\n", "term 2"),
        ("§yes\nend\n†§no\nend\n›", "no"),
        ("§end\n†§more\nend\n›", "more"),
        ("§x\ny\n†§y\nx\n›", "x"),
        ("¤x\ny\n†¤›y\nx\n", "y"),
        ("at 1\n¤term 1\n†at 2\n¤term 2\n›", "term 2"),
        ("§term ¶1\nend\n†‡§2\nend\n›", "term 2"),
    ] {
        assert_eq!(play(script).1.as_deref(), Some(line), "{script:?}");
    }
}

#[test]
fn what_wrappers_and_children_print_or_a_replay_leaves_out_is_no_departure() {
    for script in [
        "§term 1\nterm 2\n†§term 1\nterm 2\n›term 3\n",
        "§a\nonly once\nb\n†§a\nb\n›c\n",
        "at 1\n§a\n†at 2\n§a\n›at 3\n",
        "staging\n\n¤a\n†¤a\n›\n",
        "1: §a\nb\n†2: §a\nb\n›",
        "¤a\nstatus 137\n†¤a\n›status 0\n",
        "§child\na\n†§a\n»child\n",
        "§1.child\n5\nend\nmore\n†§1.5\nend\nmore\n»",
        "§a\nthread\n†§a\n›thread\nthread\n",
    ] {
        assert_eq!(play(script).1, None, "{script:?}");
    }
}
