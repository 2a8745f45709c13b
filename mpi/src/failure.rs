//! Why a call failed, on its way to an error handler.

use std::any::Any;
use std::rc::Rc;

use dalsegno_core::{Collectives, Error as MessagingError, Group};
use dalsegno_runtime::Error;

use crate::abi::*;

pub type Result<T> = std::result::Result<T, Failure>;

/// Boxed, so that a result fits in registers.
pub struct Failure(pub Box<Details>);

pub struct Details {
    pub code: Code,
    pub text: String,
    /// Whose handler is to be called, if the call's arguments do not say. Communicators have
    /// failures of their own, so its type is known only to their module.
    pub comm: Option<Rc<dyn Any>>,
    /// The call itself is not supported, which the user hears of even if the program goes on.
    pub is_unsupported: bool,
}

macro_rules! failure {
    ($code:expr, $($text:tt)+) => {
        $crate::failure::Failure::new($code, format_args!($($text)+))
    };
}

macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::failure::failure!($($failure)+));
        }
    };
}

pub(crate) use {ensure, failure};

impl Failure {
    #[cold]
    pub fn new(code: Code, text: std::fmt::Arguments<'_>) -> Self {
        Self(Box::new(Details { code, text: text.to_string(), comm: None, is_unsupported: false }))
    }

    pub fn unsupported(mut self) -> Self {
        self.0.is_unsupported = true;
        self
    }
}

/// The result of one of the program's own functions.
pub fn check_callback(code: Code, which: &str) -> Result<()> {
    ensure!(code == MPI_SUCCESS, code, "the program's {which} function failed");
    Ok(())
}

impl From<MessagingError> for Failure {
    #[cold]
    fn from(error: MessagingError) -> Self {
        let class = match error {
            MessagingError::RankOutOfRange { .. } => MPI_ERR_RANK,
            MessagingError::NegativeTag(_) => MPI_ERR_TAG,
            MessagingError::WrongLength { expected, found, .. } if found > expected => MPI_ERR_TRUNCATE,
            MessagingError::WrongLength { .. }
            | MessagingError::MessageTooLong(_)
            | MessagingError::TooLarge => MPI_ERR_COUNT,
            MessagingError::RequestsPending { .. } => MPI_ERR_PENDING,
            MessagingError::UnknownRequest => MPI_ERR_REQUEST,
            MessagingError::OutsideWindow(_) => MPI_ERR_RMA_RANGE,
            MessagingError::UnknownWindow => MPI_ERR_WIN,
            _ => MPI_ERR_OTHER,
        };
        failure!(class, "{error}")
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            Error::Messaging(error) => error.into(),
            Error::Misuse(_) => failure!(MPI_ERR_OTHER, "{error}"),
            _ => failure!(MPI_ERR_IO, "{error}"),
        }
    }
}

#[inline(always)]
pub fn natural(count: impl Into<i64>) -> Result<usize> {
    let count = count.into();
    usize::try_from(count).map_err(|_| failure!(MPI_ERR_COUNT, "the count {count} is negative"))
}

/// As [`natural`], for a number that the standard does not call a count.
pub fn length(len: impl Into<i64>) -> Result<usize> {
    let len = len.into();
    usize::try_from(len).map_err(|_| failure!(MPI_ERR_ARG, "the length {len} is negative"))
}

/// Collective: fails on every member if it has on any.
pub fn share<T>(group: &Group, result: Result<T>) -> Result<T> {
    let own = result.as_ref().err().map(|failure| failure.0.code);
    // Members may have different ABIs, so the failure travels as MPICH numbers it.
    let mut worst = [[own.map_or(0, |code| code.number(Abi::Mpich)), group.me() as i32]];
    crate::process::runtime()?.allreduce(
        group,
        &mut worst,
        |one, other| if one[0] != 0 { one } else { other },
    )?;
    let [[code, member]] = worst;
    ensure!(
        code == 0 || own.is_some(),
        Code::from_number(code, Abi::Mpich),
        "the call has failed on rank {member}"
    );
    result
}
