//! A replayed rank sees the same world, and changes nothing twice. The programs are in
//! tests/programs/journal. `JOURNAL_SEEDS=FIRST-LAST` chooses the seeds.

mod bypasses;
mod case;
mod claims;
mod commands;
mod deaths;
mod effects;
mod folder;
mod languages;
mod limits;
mod processes;
mod random_kills;
mod rollbacks;
mod schedules;
mod wrappers;
