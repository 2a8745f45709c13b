//! The manual against the product.

use std::collections::BTreeSet;
use std::path::PathBuf;

use dalsegno_tests::dalsegno;
use dalsegno_tests::mpi::project;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(project));
    let pages = all.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn options_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let is_option =
        |word: &&str| word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic));
    words.filter(is_option).map(String::from).collect()
}

/// With those of its subcommands.
fn options_of(command: &str) -> BTreeSet<String> {
    // The compilers answer for these.
    if ["cc", "c++", "fc"].contains(&command.trim()) {
        return BTreeSet::new();
    }
    let help = dalsegno(&format!("{command} --help")).succeeded().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    names.flat_map(|name| options_of(&format!("{command} {name}"))).chain(options_in(&help)).collect()
}

#[test]
fn every_option_is_documented() {
    let manual = pages().into_iter().filter(|(path, _)| path.starts_with(project("docs")));
    let (documented, options) =
        (options_in(&manual.map(|(_, text)| text).collect::<String>()), options_of(""));
    assert!(["--log-memory", "--samples", "--events", "--kill"].iter().all(|name| options.contains(*name)));
    assert_eq!(Vec::from_iter(options.difference(&documented)), [""; 0]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let is_kept = |letter: &char| letter.is_alphanumeric() || "-_ ".contains(*letter);
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .chars()
            .filter(is_kept)
            .collect::<String>()
            .replace(' ', "-")
    };
    let mut checked = 0;
    for (page, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = std::fs::read_to_string(&path).unwrap_or_default();
            let has_heading = text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(path.exists() && (wanted.is_empty() || has_heading), "{target} in {}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 100);
}

#[cfg(feature = "systems")]
#[test]
fn the_tutorial_runs_as_it_stands() {
    let page = std::fs::read_to_string(project("docs/tutorial.md")).unwrap();
    let script: String =
        page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let tools = dalsegno_tests::Sandbox::new();
    std::os::unix::fs::symlink(dalsegno_tests::binary("dalsegno-under-test"), tools.path("dalsegno"))
        .unwrap();
    let search = format!("{}:/usr/bin:/bin", tools.path("").display());
    let sandbox = dalsegno_tests::Sandbox::new().with_variable("PATH", &search);
    let run = sandbox
        .start_program(
            "bash",
            [
                "-e",
                "-c",
                &format!("trap 'kill $(jobs -p) 2>&- || true' EXIT; mkdir empty; cd empty\n{script}"),
            ],
        )
        .finish();
    let run = run.succeeded();
    let said = format!("{}{}", run.stdout, run.stderr);
    for event in [
        "died of signal 9",
        "is back after",
        "the job is stopped at recovery line",
        "resuming from recovery line",
    ] {
        assert!(said.contains(event), "no '{event}' in {said}");
    }
}
