//! Why a command could not do its work.

use std::fmt::Display;

pub use dalsegno_recovery::coordinator::{OWN_FAILURE, signalled};

const WRONG_USAGE: u8 = 2;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self::with_code(WRONG_USAGE, message)
    }

    pub fn own(message: impl Display) -> Self {
        Self::with_code(OWN_FAILURE, message)
    }

    pub fn interrupted(signal: i32) -> Self {
        Self::with_code(signalled(signal), format_args!("the job was ended by signal {signal}"))
    }

    pub fn with_code(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn exit_code(&self) -> u8 {
        self.code
    }
}
