//! Where in its code the program is.

use std::ffi::{c_int, c_void};

use dalsegno_recovery::divergence::CodePlace;

/// The library's own frames come first, and may be many.
const DEEPEST: usize = 64;
/// `_URC_NO_REASON` and `_URC_END_OF_STACK`.
const GO_ON: c_int = 0;
const STOP: c_int = 5;

// glibc's `backtrace` would load a library, which a replay must not.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

/// The calls that this thread is in, innermost first.
pub fn backtrace() -> Vec<CodePlace> {
    extern "C" fn visit(context: *mut c_void, state: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the list below.
        let (address, returns) = unsafe { (_Unwind_GetIP(context), &mut *state.cast::<Vec<usize>>()) };
        returns.push(address);
        if returns.len() < DEEPEST { GO_ON } else { STOP }
    }
    let mut returns = Vec::<usize>::new();
    // SAFETY: the list outlives the walk.
    unsafe { _Unwind_Backtrace(visit, (&raw mut returns).cast()) };
    let mappings = dalsegno_os::mappings::all();
    let place = |address: usize| {
        // The instruction after a call may belong to the next line.
        let call = address.checked_sub(1)?;
        let mapping = mappings.iter().find(|its| its.inode != 0 && its.addresses.contains(&call))?;
        Some(CodePlace {
            file: mapping.name.clone(),
            offset: mapping.offset + (call - mapping.addresses.start) as u64,
        })
    };
    returns.into_iter().filter_map(place).collect()
}
