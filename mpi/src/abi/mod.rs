//! The library's own handles, constants and status, and how each ABI and language holds them.
//!
//! Arguments are made only by the entry points, whose caller promises that each pointer is null or valid for
//! what the standard says that its call does with it.

mod buffer;
mod callback;
mod caller;
mod constants;
mod handle;
mod opaque;
mod pointer;
mod status;
mod text;
mod value;

pub use buffer::{Address, SECTION_COPIES};
pub use callback::{AttributeFunctions, ConversionFunctions, Function, RequestFunctions};
pub use caller::{Abi, Caller};
pub use constants::*;
pub use handle::{Handle, Kind};
pub use opaque::{AttributeValue, Opaque, Width};
pub use pointer::{In, List, Out, Place};
pub use status::{Status, Statuses};
pub use text::{Text, TextOut};
pub use value::{
    ADDRESS, COUNT, Form, HANDLE, INT, Index, Noted, ToolHandle, Value, argument, or_undefined, result,
};
