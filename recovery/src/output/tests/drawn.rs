//! Drawn programs, killed at any byte, whose replays leave out, add and change lines.

use super::*;

const SEEDS: u64 = 20_000;

/// A linear congruential generator, read at its high bits.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// The rank prints a line that no other step does.
    Unique,
    Repeated,
    /// Its number differs in each life.
    Timing,
    /// Not run again once it has ended. All print the same.
    Child,
    Checkpoint,
}

struct Run {
    dice: Dice,
    steps: Vec<Step>,
    has_journal: bool,
    has_extras: bool,
    filter: OutputFilter,
    out: Vec<u8>,
    /// The step after the last checkpoint, and its mark.
    restart: (usize, OutputMark),
    /// How many steps any life has begun.
    history: usize,
}

impl Run {
    fn text(&self, index: usize, life: usize) -> String {
        let name = [index / 26, index % 26].map(|digit| char::from(b'a' + digit as u8));
        match self.steps[index] {
            Step::Unique => format!("line {}{}\n", name[0], name[1]),
            Step::Repeated => "same\n".into(),
            Step::Timing => format!("{}{} took {}.5 s\n", name[0], name[1], 9usize.pow(life as u32)),
            Step::Child => "child\nsame child\n".into(),
            Step::Checkpoint => String::new(),
        }
    }

    fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(1 + self.dice.below(bytes.len()));
            self.filter.accept(chunk, &mut self.out);
            bytes = rest;
        }
    }

    /// Runs until it is killed in the step `death`, or to the end.
    fn live(&mut self, life: usize, death: usize) {
        self.filter.seek(START, &mut self.out);
        self.filter.seek(self.restart.1.clone(), &mut self.out);
        self.filter.begin_audit(false);
        if life > 0 && self.has_extras {
            self.write(b"resuming\n");
        }
        let (history, mut skipped) = (self.history, false);
        for index in self.restart.0..self.steps.len() {
            if index == history && self.has_journal {
                self.filter.go_live(skipped, &mut self.out);
            }
            self.history = self.history.max(index + 1);
            let text = self.text(index, life);
            match self.steps[index] {
                Step::Child if index < history => skipped = true,
                Step::Child => self.write(text.as_bytes()),
                Step::Checkpoint => self.restart = (index + 1, self.filter.mark(&mut self.out)),
                _ => {
                    let len = if index == death { self.dice.below(text.len() + 1) } else { text.len() };
                    self.write(&text.as_bytes()[..len]);
                }
            }
            if !self.has_extras && !self.steps.contains(&Step::Timing) {
                assert_eq!(self.filter.departure(), None, "{:?}", self.steps);
            }
            if index == death {
                return;
            }
        }
        if history == self.steps.len() && self.has_journal {
            self.filter.go_live(skipped, &mut self.out);
        }
        self.filter.exit(true, &mut self.out);
        self.filter.finish(&mut self.out);
    }
}

/// The lines of an undisturbed run and those that were shown, both without their numbers.
fn run(seed: u64, kinds: &[Step], has_journal: bool, has_extras: bool) -> [Vec<String>; 2] {
    let mut dice = Dice(seed);
    let steps: Vec<_> = (0..1 + dice.below(30)).map(|_| kinds[dice.below(kinds.len())]).collect();
    let (count, deaths, filter) = (steps.len(), 1 + dice.below(3), OutputFilter::default());
    let mut run = Run {
        dice,
        steps,
        has_journal,
        has_extras,
        filter,
        out: Vec::new(),
        restart: (0, START),
        history: 0,
    };
    for life in 0..deaths {
        let death = run.dice.below(count);
        if death >= run.restart.0 {
            run.live(life, death);
        }
    }
    run.live(deaths, usize::MAX);
    let expected: String = (0..count).map(|index| run.text(index, 0)).collect();
    [expected, String::from_utf8(run.out).unwrap()].map(|text| {
        text.lines().map(|line| line.replace(|letter: char| letter.is_ascii_digit(), "")).collect()
    })
}

#[test]
fn each_line_appears_once_if_a_replay_only_changes_numbers_or_only_skips_children() {
    use Step::*;
    for seed in 0..SEEDS {
        for has_journal in [false, true] {
            let [expected, shown] = run(seed, &[Unique, Repeated, Timing, Checkpoint], has_journal, false);
            assert_eq!(shown, expected, "seed {seed}, journal {has_journal}");
        }
        let [expected, shown] = run(seed, &[Unique, Repeated, Child, Checkpoint], true, false);
        assert_eq!(shown, expected, "seed {seed}, with children");
    }
}

#[test]
fn no_line_is_lost_or_spliced_whatever_a_replay_leaves_out_adds_and_changes() {
    use Step::*;
    for seed in 0..SEEDS {
        let [expected, shown] =
            run(seed, &[Unique, Repeated, Timing, Child, Checkpoint], true, seed % 2 == 0);
        let mut rest = shown.iter();
        let is_complete = expected.iter().all(|line| rest.any(|shown| shown == line));
        let is_genuine =
            |line: &String| line == "resuming" || expected.iter().any(|whole| whole.starts_with(line));
        assert!(is_complete && shown.iter().all(is_genuine), "seed {seed}:\n{expected:?}\n{shown:?}");
    }
}
