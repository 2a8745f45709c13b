//! The programs that the end-to-end tests run as ranks: `scenario NAME [ARGUMENTS]`.
//!
//! A scenario checks its own results, and panics if one is wrong.

mod bounds;
mod clocks;
mod collectives;
mod endings;
mod fast_path;
mod journal;
mod lines;
mod logs;
mod messaging;
mod nodes;
mod outside;
mod races;
mod schedules;
mod stage;
mod threads;

use dalsegno::Result;
use stage::Stage;

type Scenario = fn(&mut Stage) -> Result<()>;

/// While the file is there, a job cannot end before its test has stopped it. The journal does not see this call.
fn dawdle() {
    if stage::is_raised("slow") {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

fn main() -> Result<()> {
    stage::life();
    let name = std::env::args().nth(1).expect("a scenario's name");
    match name.as_str() {
        "heat" => return dalsegno_examples::heat::run(std::env::args_os().skip(1), dawdle),
        "farm" => return dalsegno_examples::farm::main(std::env::args_os().skip(1)),
        _ => {}
    }
    let tables = [
        bounds::ALL,
        clocks::ALL,
        collectives::ALL,
        endings::ALL,
        fast_path::ALL,
        journal::ALL,
        lines::ALL,
        logs::ALL,
        messaging::ALL,
        nodes::ALL,
        races::ALL,
        schedules::ALL,
        threads::ALL,
    ];
    let (_, scenario) =
        tables.concat().into_iter().find(|(known, _)| *known == name).expect("a known scenario");
    let mut stage = Stage::new()?;
    scenario(&mut stage)?;
    stage.finish()
}
