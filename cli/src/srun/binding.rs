//! srun's options for processors, as a value of `--bind-to`.

use dalsegno_launcher::failure::Result;

use super::lists;
use super::words::Words;

/// `--hint` stands for these.
const RIVALS_OF_HINT: [&str; 3] = ["threads-per-core", "ntasks-per-core", "cpu-bind"];

const MANNERS: [&str; 4] = ["q", "quiet", "v", "verbose"];

/// `cpus` are each rank's, if the step has no more than those.
pub fn bind_to(words: &Words, cpus: Option<usize>, is_across_sockets: bool) -> Result<String> {
    let kind = kind(words);
    let (threads, tasks, kind) = match hint(words).as_deref() {
        None => (words.count("threads-per-core")?, words.count("ntasks-per-core")?, &kind[..]),
        Some("compute_bound" | "nomultithread") => (Some(1), None, ""),
        Some("multithread") => (Some(2), None, ""),
        Some(other) => return Err(words.wrong("hint", format_args!("{other} cannot be honoured"))),
    };
    let (unit, implied) = match (threads, tasks) {
        (Some(1), _) => ("first-thread", "threads"),
        (_, Some(1)) => ("cpu", "cores"),
        (Some(_), _) | (_, Some(_)) => ("hwthread", "threads"),
        (None, None) if words.has("ntasks-per-socket") => ("cpu", "sockets"),
        (None, None) => ("cpu", if cpus.is_some() { "cores" } else { "" }),
    };
    if threads.zip(tasks).is_some_and(|(threads, tasks)| tasks > threads) {
        return Err(words.wrong("ntasks-per-core", "it is more than --threads-per-core"));
    }
    let order = if is_across_sockets || words.has("ntasks-per-socket") { ":cyclic" } else { "" };
    let several = |unit| format!("{unit}:{}{order}", cpus.unwrap_or(1));
    // Tasks that must share a core each get all of it.
    let whole = if kind.is_empty() || unit == "first-thread" { "" } else { "/core" };
    let kind = if kind.is_empty() { implied } else { kind };
    Ok(match kind.split_once([':', '=']).unwrap_or((kind, "")) {
        ("", _) => format!("fitting{order}"),
        ("threads" | "thread", _) => several(if unit == "cpu" { "first-thread" } else { unit }),
        ("cores" | "core", _) => several(if unit == "hwthread" { "cpu" } else { unit }) + whole,
        ("sockets" | "socket", _) => several(unit) + "/socket",
        ("ldoms" | "ldom", _) => several(unit) + "/numa",
        ("rank_ldom", _) => "numa".into(),
        ("no" | "none", _) => "none".into(),
        ("map_cpu", list) => lists::map(list).map_err(|why| words.wrong("cpu-bind", why))?,
        ("mask_cpu", list) => lists::masks(list).map_err(|why| words.wrong("cpu-bind", why))?,
        (other, _) => return Err(words.wrong("cpu-bind", format_args!("{other} cannot be honoured"))),
    })
}

/// The last word on it stands.
pub fn is_verbose(words: &Words) -> bool {
    let text = words.text("cpu-bind").unwrap_or_default().to_lowercase();
    text.rsplit(',').find(|word| MANNERS.contains(word)).is_some_and(|word| word.starts_with('v'))
}

/// The line beats a variable. Where they are equals, the hint gives way.
pub fn hint(words: &Words) -> Option<String> {
    let is_given = |name: &&&str| words.has(name) && (**name != "cpu-bind" || !kind(words).is_empty());
    let is_beaten = |name: &&str| words.is_on_the_line("hint") && !words.is_on_the_line(name);
    let stands = RIVALS_OF_HINT.iter().filter(is_given).all(is_beaten);
    words.text("hint").filter(|_| stands).map(|hint| hint.to_lowercase())
}

/// What `--cpu-bind` binds to. srun no longer acts on `rank`.
pub fn kind(words: &Words) -> String {
    let text = words.text("cpu-bind").unwrap_or_default().to_lowercase();
    let binds = |word: &&str| !MANNERS.contains(word) && !["", "rank"].contains(word);
    text.split(',').filter(binds).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::super::distribution::Distribution;
    use super::super::words::of_line;
    use super::*;

    #[test]
    fn each_spelling_has_its_binding() {
        let cases = [
            ("-n4", "fitting:cyclic"),
            ("--cpu-bind=rank", "fitting:cyclic"),
            ("--cpu-bind=Quiet,MAP_CPU=1", "user:1"),
            ("-c4", "cpu:4:cyclic"),
            ("-c 4 --cpu_bind=verbose,cores -m block:block:block", "cpu:4/core"),
            ("--hint=multithread --cpus-per-task=2 --cpu-bind=v", "hwthread:2:cyclic"),
            ("--hint=multithread --threads-per-core=1", "first-thread:1:cyclic"),
            ("--hint=nomultithread --cpu-bind=cores", "cpu:1:cyclic/core"),
            ("--ntasks-per-core=1", "cpu:1:cyclic"),
            ("--cpu-bind=threads", "first-thread:1:cyclic"),
            ("--ntasks-per-socket=2", "cpu:1:cyclic/socket"),
            ("--ntasks-per-socket=2 -m block:block", "cpu:1:cyclic/socket"),
            ("-c2 --cpu-bind=ldoms -m *:block,nopack", "cpu:2/numa"),
            ("-c4 --cpu-bind none", "none"),
            ("--cpu-bind=map_cpu:0*2,3", "user:0,0,3"),
            ("--cpu-bind=q,mask_cpu:0x30,100000000000000001", "user:4+5,0+68"),
        ];
        for (line, binding) in cases {
            let words = of_line(line);
            let is_across_sockets = Distribution::read(&words).unwrap().is_across_sockets(false).unwrap();
            let cpus = words.count("cpus-per-task").unwrap();
            assert_eq!(bind_to(&words, cpus, is_across_sockets).unwrap(), binding, "{line}");
        }
    }
}
