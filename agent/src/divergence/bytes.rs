//! What the bytes that differ look like. It is a guess from their values, as neither a log nor a file has types.

use std::ops::Range;
use std::time::Duration;

use dalsegno_recovery::divergence::{Difference, Medium};

const WORD: usize = 8;
/// Where Linux puts a position-independent program, its heap, its libraries and its stacks.
const ADDRESSES: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;
/// A value that the rank has just read lies no further behind the agent's own reading.
const RECENT_CYCLES: u64 = 1 << 38;
const RECENT_SECONDS: f64 = 86_400.0;

/// The counters that a program may have read.
#[derive(Clone, Copy)]
pub(super) struct Now {
    cycles: Option<u64>,
    since_1970: Duration,
}

impl Now {
    pub fn read() -> Self {
        Self {
            cycles: dalsegno_os::clock::cycles(),
            since_1970: std::time::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }
}

pub(super) fn describe(Difference { medium, start, before, now }: &Difference, clocks: Now) -> Vec<String> {
    let Some(first) = before.iter().zip(now).position(|(before, now)| before != now) else {
        return Vec::new();
    };
    let (offset, len) = (start + first as u64, before.len().min(now.len()));
    let whole = if *medium == Medium::Message { "message" } else { "file" };
    let heading = format!("The first byte that differs is at offset {offset} of the {whole}.");
    let is_text =
        |bytes: &[u8]| bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let nearby = first.saturating_sub(WORD)..len.min(first + WORD);
    if nearby.len() > WORD / 2 && is_text(&before[nearby.clone()]) && is_text(&now[nearby]) {
        let [before, now] = [before, now].map(|text| line_around(text, first));
        let guess = "It is text. Look for a timing, an address, or a number that threads have computed.";
        return vec![
            heading,
            format!("  first time: \"{before}\""),
            format!("  now:        \"{now}\""),
            guess.into(),
        ];
    }
    let begins = first.saturating_sub(offset as usize % WORD);
    let word = begins..len.min(begins + WORD);
    let hex =
        |bytes: &[u8]| bytes[word.clone()].iter().map(|byte| format!(" {byte:02x}")).collect::<String>();
    let from = start + begins as u64;
    vec![
        heading,
        format!("  first time, from offset {from}:{}", hex(before)),
        format!("  now,        from offset {from}:{}", hex(now)),
        guess(&before[word.clone()], &now[word], clocks),
    ]
}

fn line_around(text: &[u8], at: usize) -> String {
    let begins = text[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let rest = text[begins..].iter().take(at - begins + 40).take_while(|&&byte| byte != b'\n' && byte != 0);
    rest.copied().collect::<Vec<_>>().escape_ascii().to_string()
}

fn guess(before: &[u8], now: &[u8], clocks: Now) -> String {
    let number = |bytes: &[u8]| {
        let mut word = [0; WORD];
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(word)
    };
    let (old, new) = (number(before), number(now));
    let (old_real, new_real) = (f64::from_bits(old), f64::from_bits(new));
    let is_ordinary = |real: f64| (1e-100..1e100).contains(&real.abs());
    let are_reals = is_ordinary(old_real) && is_ordinary(new_real);
    let is_the_time = |value: f64| {
        let seconds = clocks.since_1970.as_secs_f64();
        [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (value / unit - seconds).abs() < RECENT_SECONDS)
    };
    let is_cycles = |cycles: u64| {
        let is_recent =
            |value: u64| cycles.checked_sub(value).is_some_and(|ago| ago < RECENT_CYCLES.min(cycles / 2));
        old < new && is_recent(new)
    };
    if clocks.cycles.is_some_and(is_cycles) {
        format!(
            "They look like a count of processor cycles, {old} and {new}. Read the time with MPI_Wtime instead."
        )
    } else if ADDRESSES.contains(&old) && ADDRESSES.contains(&new) {
        format!("They look like a pointer, {old:#x} and {new:#x}. Leave it out, or set it to zero.")
    } else if old < new && (is_the_time(new as f64) || is_the_time(new_real)) {
        "They look like the time of day, read by another thread or past the C library.".into()
    } else if are_reals && ((old_real - new_real) / old_real).abs() < 1e-6 {
        format!(
            "They look like a rounding error, {old_real:?} and {new_real:?}, as when threads add in another order."
        )
    } else if are_reals {
        format!(
            "They look like another result, {old_real:?} and {new_real:?}. Look for chance or a race among threads."
        )
    } else if before.len() == WORD && before[0] == now[0] {
        "They look like padding, or a field that was never set, after a shorter field. Clear the structure with memset."
            .into()
    } else {
        format!(
            "As integers they are {old} and {new}. Look for memory that was never set, chance, or a race among threads."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCKS: Now =
        Now { cycles: Some(9_000_000_000_000), since_1970: Duration::from_secs(1_800_000_000) };

    fn words(medium: Medium, before: &[u8], now: &[u8]) -> String {
        describe(&Difference::find(medium, 1000, before, now).unwrap(), CLOCKS).join("\n")
    }

    #[test]
    fn each_kind_of_value_is_named() {
        for (before, now, kind) in [
            (8_990_000_000_000, 8_999_000_000_000, "count of processor cycles"),
            (0x7ffd_1234_5670, 0x7ffd_1234_9990, "pointer, 0x7ffd12345670 and 0x7ffd12349990"),
            (1_799_999_990_000_000_000, 1_799_999_999_000_000_000, "time of day"),
            (0.3f64.to_bits(), (0.1f64 + 0.2).to_bits(), "rounding error, 0.3 and 0.30000000000000004"),
            (1.5f64.to_bits(), 2.5f64.to_bits(), "another result, 1.5 and 2.5"),
            (0x1234_5678_9abc_de07, 7, "padding"),
            (3, 4, "integers they are 3 and 4"),
        ] {
            let [before, now] = [before, now].map(|value: u64| [&[0; 48][..], &value.to_le_bytes()].concat());
            let words = words(Medium::Message, &before, &now);
            assert!(words.contains(kind) && words.contains("from offset 1048:"), "{kind}: {words}");
        }
    }

    #[test]
    fn text_is_shown_by_its_line() {
        let words = words(Medium::File, b"step 1\ntook 1.25 s\x1b\nend", b"step 1\ntook 1.31 s\x1b\nend");
        assert!(words.contains("offset 1014 of the file"), "{words}");
        let words =
            self::words(Medium::File, b"step 1\ntook 1.25 seconds\x1b\n", b"step 1\ntook 1.31 seconds\n");
        assert!(
            words.contains(r#""took 1.25 seconds\x1b""#) && words.contains(r#""took 1.31 seconds""#),
            "{words}"
        );
    }

    #[test]
    fn a_short_payload_is_described_too() {
        assert!(words(Medium::Message, &[1], &[2]).contains("integers they are 1 and 2"));
    }
}
