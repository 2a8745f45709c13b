mod drawn;
mod replays;

use super::*;

const START: OutputMark =
    OutputMark { place: OutputPlace { line: 0, column: 0 }, unfinished: Vec::new(), shown_sum: 0 };

fn shown_by(step: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    step(&mut out);
    String::from_utf8(out).unwrap()
}

fn seek(filter: &mut OutputFilter, mark: &OutputMark) {
    assert_eq!(shown_by(|out| filter.seek(mark.clone(), out)), "");
}

fn mark_of(filter: &mut OutputFilter) -> OutputMark {
    let mut out = Vec::new();
    let mark = filter.mark(&mut out);
    assert_eq!(out, b"");
    mark
}

fn feed(filter: &mut OutputFilter, text: &str) -> String {
    shown_by(|out| filter.accept(text.as_bytes(), out))
}

#[test]
fn a_death_at_any_byte_leaves_each_byte_once() {
    let text = "first\n\nthird line\nno end";
    for death in 0..=text.len() {
        for shows_unfinished in [false, true] {
            let (mut filter, mut out) = (OutputFilter::default(), Vec::new());
            filter.accept(&text.as_bytes()[..death], &mut out);
            if shows_unfinished {
                filter.show_unfinished(&mut out);
            }
            seek(&mut filter, &START);
            text.as_bytes().chunks(4).for_each(|chunk| filter.accept(chunk, &mut out));
            filter.finish(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), text);
            assert!(filter.take_differing().is_empty());
        }
    }
}

#[test]
fn a_replayed_line_of_another_length_does_not_garble_the_next() {
    let mut filter = OutputFilter::default();
    assert_eq!(feed(&mut filter, "took 9 ms\nstep 1\ntook 1234"), "took 9 ms\nstep 1\n");
    seek(&mut filter, &START);
    assert_eq!(feed(&mut filter, "took 1000 ms\nstep 1\ntook 7\nstep 2\n"), "took 7\nstep 2\n");
    assert_eq!(filter.take_differing(), b"took 1000 ms\n");
}

#[test]
fn a_line_that_only_a_restored_rank_prints_does_not_shift_the_rest() {
    for before_death in ["step 3\nstep 4\n", "step 3\nstep 4\nstep 5\n"] {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "step 2\n");
        let checkpoint = mark_of(&mut filter);
        let shown = feed(&mut filter, before_death);
        seek(&mut filter, &checkpoint);
        let rest = feed(&mut filter, "resuming\nstep 3\nstep 4\nstep 5\nstep 3\n");
        assert_eq!(shown + &rest, "step 3\nstep 4\nstep 5\nstep 3\n");
    }
}

#[test]
fn a_new_line_that_equals_an_old_one_is_never_lost() {
    let mut filter = OutputFilter::default();
    feed(&mut filter, "took 3 ms\n");
    seek(&mut filter, &START);
    assert_eq!(feed(&mut filter, "took 4 ms\ntook 3 ms\n"), "took 3 ms\n");
}

#[test]
fn a_checkpoint_inside_a_line_keeps_the_start_of_that_line() {
    let mut filter = OutputFilter::default();
    feed(&mut filter, "go: 1 2");
    let checkpoint = mark_of(&mut filter);
    feed(&mut filter, " 3");
    seek(&mut filter, &START);
    feed(&mut filter, "go:");
    seek(&mut filter, &checkpoint);
    assert_eq!(feed(&mut filter, " 3 4\n"), "go: 1 2 3 4\n");
}

#[test]
fn after_a_rollback_lines_are_dropped_only_until_one_differs() {
    let mut filter = OutputFilter::default();
    feed(&mut filter, "took 1\n");
    let line = mark_of(&mut filter);
    feed(&mut filter, "same\nold 1\nsame too\nold");
    filter.doubt_from(line);
    seek(&mut filter, &START);
    let shown = ["took 2\nsame\nne", "w 1\nsame too\nend\n"].map(|text| feed(&mut filter, text));
    assert_eq!(shown.concat(), "new 1\nsame too\nend\n");
    seek(&mut filter, &START);
    assert_eq!(feed(&mut filter, "took 1\nsame\nnew 22\nsame too\nend\nmore\n"), "more\n");
}

#[test]
fn no_line_is_made_of_two_histories_and_the_last_is_never_lost() {
    for (old, new, expected) in [
        ("result 41", "result 41", "result 41"),
        ("result 41", "result 412\n", "result 412\n"),
        ("result 41", "result 1234", "result 41\nresult 1234"),
        ("result 41", "result 4\n", "result 41\nresult 4\n"),
        ("result 41", "result 4", "result 41\nresult 4"),
        ("result 41\n", "result 41\n", "result 41\n"),
        ("result 41\n", "result 7\n", "result 41\nresult 7\n"),
        ("result 41\n", "result 7", "result 41\nresult 7"),
    ] {
        for (column, chunk) in [(0, 1), (0, 100), (3, 1), (3, 100)] {
            let (mut filter, mut out) = (OutputFilter::default(), Vec::new());
            filter.accept(&old.as_bytes()[..column], &mut out);
            let mark = mark_of(&mut filter);
            filter.accept(&old.as_bytes()[column..], &mut out);
            filter.show_unfinished(&mut out);
            filter.doubt_from(mark.clone());
            seek(&mut filter, &mark);
            new.as_bytes()[column..].chunks(chunk).for_each(|chunk| filter.accept(chunk, &mut out));
            filter.exit(true, &mut out);
            filter.finish(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), expected, "from {column} by {chunk}");
        }
    }
}

#[test]
fn an_exit_before_the_restore_does_not_cost_a_checkpoint_the_start_of_its_line() {
    let mut filter = OutputFilter::default();
    feed(&mut filter, "go: 1 2");
    let mark = mark_of(&mut filter);
    seek(&mut filter, &START);
    feed(&mut filter, "go:");
    assert_eq!(shown_by(|out| filter.exit(true, out)), "");
    filter.doubt_from(mark.clone());
    seek(&mut filter, &mark);
    assert_eq!(feed(&mut filter, " 3\n"), "go: 1 2 3\n");
}

#[test]
fn a_prompt_from_before_a_resume_is_not_repeated_by_a_rollback() {
    let mark = OutputMark { place: OutputPlace { line: 0, column: 4 }, unfinished: Vec::new(), shown_sum: 0 };
    let mut filter = OutputFilter::resumed(mark.clone());
    filter.doubt_from(mark.clone());
    seek(&mut filter, &START);
    assert_eq!(feed(&mut filter, "go: "), "");
    seek(&mut filter, &mark);
    assert_eq!(feed(&mut filter, "done\n"), "done\n");
}

#[test]
fn a_line_that_replaces_the_one_of_a_resume_is_compared_like_any_other() {
    let mark = OutputMark { place: OutputPlace { line: 1, column: 4 }, unfinished: Vec::new(), shown_sum: 0 };
    let (mut filter, mut out) = (OutputFilter::resumed(mark), Vec::new());
    for history in ["first\nresult 41", "first\nresult 1234"] {
        filter.doubt_from(OutputMark::default());
        seek(&mut filter, &START);
        filter.accept(history.as_bytes(), &mut out);
        filter.show_unfinished(&mut out);
    }
    assert_eq!(String::from_utf8(out).unwrap(), "\nfirst\nresult 41\nresult 1234");
}

#[test]
fn a_resumed_stream_goes_on_inside_its_line() {
    let mut first = OutputFilter::default();
    feed(&mut first, "start\nhalf a");
    let mut second = OutputFilter::resumed(mark_of(&mut first));
    assert_eq!(feed(&mut second, "start\n"), "");
    seek(&mut second, &mark_of(&mut first));
    assert_eq!(feed(&mut second, " line\n"), "half a line\n");
}

#[test]
fn a_line_that_was_under_way_at_the_restart_point_is_compared_after_a_rollback() {
    let long = "x".repeat(line::LONGEST_HELD + 1);
    for (start, is_prompt, is_replayed) in
        [(&long[..], false, false), ("value: ", true, false), ("value: ", false, true)]
    {
        for (rest, shown) in [("old\n", ""), ("new\n", "new\n")] {
            let mut filter = OutputFilter::default();
            if is_replayed {
                feed(&mut filter, &format!("{start}old\n"));
                seek(&mut filter, &START);
            }
            feed(&mut filter, start);
            if is_prompt {
                shown_by(|out| filter.show_unfinished(out));
            }
            let mark = mark_of(&mut filter);
            feed(&mut filter, "old\n");
            filter.doubt_from(mark.clone());
            seek(&mut filter, &mark);
            let printed = feed(&mut filter, rest);
            assert!(
                printed.ends_with(shown) && printed.is_empty() == shown.is_empty(),
                "{}: {printed:?}",
                start.len()
            );
        }
    }
}

#[test]
fn a_long_line_that_is_unfinished_at_a_rollback_is_not_continued_by_another() {
    let mut filter = OutputFilter::default();
    feed(&mut filter, &"x".repeat(2 * line::LONGEST_HELD));
    filter.doubt_from(START);
    seek(&mut filter, &START);
    let other = format!("y{}\n", "x".repeat(2 * line::LONGEST_HELD));
    assert!(feed(&mut filter, &other) == format!("\n{other}"));
}
