//! Values as people write them. An error is a complaint that names what is wrong.

use std::ops::RangeInclusive;
use std::time::Duration;

use rustix::process::Signal;

use super::suggest;

type Parsed<T> = Result<T, String>;

/// `k`, `kB` and `KiB` all mean 1,024 bytes, as they do in other MPIs' settings.
pub fn size(text: &str) -> Parsed<usize> {
    let (number, unit) = split(text, "64KiB")?;
    let lowered = unit.to_lowercase();
    let prefix = lowered.strip_suffix("ib").filter(|prefix| !prefix.is_empty());
    let prefix = prefix.or(lowered.strip_suffix('b')).unwrap_or(&lowered);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let power =
        power.ok_or_else(|| format!("unknown unit '{unit}' in '{text}'; use B, KiB, MiB, GiB or TiB"))?;
    let bytes = number * 1024f64.powi(power as i32);
    match bytes {
        _ if bytes >= 2f64.powi(50) => Err(format!("'{text}' is too large")),
        _ if power == 0 && bytes.fract() != 0.0 => Err(format!("'{text}' is no whole number of bytes")),
        _ => Ok(bytes as usize),
    }
}

pub fn size_within(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> {
    move |text| {
        let [least, most] =
            [range.start(), range.end()].map(|&bound| dalsegno_launcher::console::bytes(bound as u64));
        size(text).and_then(|size| {
            range.contains(&size).then_some(size).ok_or(format!("'{text}' is not from {least} to {most}"))
        })
    }
}

/// A bare number is seconds.
pub fn time(text: &str) -> Parsed<Duration> {
    let (number, unit) = split(text, "90s")?;
    let seconds = match unit.to_lowercase().as_str() {
        "ms" => 1e-3,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86400.0,
        _ => return Err(format!("unknown unit '{unit}' in '{text}'; use ms, s, m, h or d")),
    } * number;
    match seconds {
        _ if seconds < 1e-3 => Err(format!("'{text}' is less than a millisecond")),
        _ if seconds > 1e10 => Err(format!("'{text}' is too long")),
        _ => Ok(Duration::from_secs_f64(seconds)),
    }
}

pub fn number(range: RangeInclusive<u64>) -> impl Fn(&str) -> Parsed<u64> {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!("'{text}' is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

/// `USR1`, `SIGUSR1` or a number.
pub fn signal(text: &str) -> Parsed<Signal> {
    let known = [
        ("HUP", Signal::HUP),
        ("INT", Signal::INT),
        ("QUIT", Signal::QUIT),
        ("USR1", Signal::USR1),
        ("USR2", Signal::USR2),
        ("ALRM", Signal::ALARM),
        ("TERM", Signal::TERM),
        ("URG", Signal::URG),
        ("XCPU", Signal::XCPU),
    ];
    let name = text.trim().to_uppercase();
    let numbered = known.iter().find(|(_, signal)| signal.as_raw().to_string() == name);
    numbered.map_or_else(|| choice(&known)(name.strip_prefix("SIG").unwrap_or(&name)), |found| Ok(found.1))
}

pub fn switch(text: &str) -> Parsed<bool> {
    match text.trim() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        other => choice(&[("on", true), ("off", false)])(other),
    }
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        let hint = suggest(text, names.iter().copied(), str::to_owned);
        let chosen = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text.trim()));
        chosen
            .map(|choice| choice.1)
            .ok_or_else(|| format!("'{text}' is not one of {}{hint}", names.join(", ")))
    }
}

fn split<'a>(text: &'a str, example: &str) -> Parsed<(f64, &'a str)> {
    let trimmed = text.trim();
    let (number, unit) =
        trimmed.split_at(trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len()));
    let number =
        number.parse().map_err(|_| format!("'{text}' is not a number with a unit, such as {example}"))?;
    Ok((number, unit.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_means_the_same() {
        for text in ["65536", "65536B", "64k", "64K", "64KB", "64KiB", " 64 KiB ", "0.0625MiB"] {
            assert_eq!(size(text), Ok(65536), "{text}");
        }
        for text in ["", "KiB", "-1", "64XB", "64iB", "1.5", "1.2.3k", "9999999TiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_take_units() {
        for text in ["90", "90s", "1.5m", "90000 ms", "0.025h", "90S", "1.5 minutes"] {
            assert_eq!(time(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert!(time("0").is_err());
        assert!(time("3 fortnights").unwrap_err().contains("unknown unit 'fortnights'"));
    }
}
