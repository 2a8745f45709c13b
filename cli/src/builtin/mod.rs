//! The programs that are part of the command, which starts itself as their ranks.

pub mod ping_pong;

use std::ffi::OsString;

use dalsegno_agent::Program;
use dalsegno_launcher::failure::{Failure, Result};

pub const HEAT: &str = "heat";
pub const PING_PONG: &str = "ping-pong";

pub fn program(name: &str) -> Result<Program> {
    let path =
        std::env::current_exe().map_err(|cause| Failure::own(format!("cannot find my own file: {cause}")))?;
    Ok(Program {
        path,
        argv: ["dalsegno", "builtin", name].map(OsString::from).into(),
        environment: Vec::new(),
        parts: Vec::new(),
    })
}

pub fn main(argv: Vec<OsString>) -> Result<u8> {
    let ended = match argv.first().and_then(|name| name.to_str()) {
        Some(HEAT) => dalsegno_examples::heat::main(argv),
        Some(PING_PONG) => ping_pong::main(),
        _ => return Err(Failure::usage(format!("the built-in programs are {HEAT} and {PING_PONG}"))),
    };
    ended.map(|()| 0).map_err(|error| Failure::with_code(1, error))
}
