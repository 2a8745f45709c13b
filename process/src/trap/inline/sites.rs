//! Telling the `syscall` instructions in an object from the same two bytes elsewhere.
//!
//! The unwind tables say where a function begins, and it is decoded from there.

use std::collections::BTreeSet;
use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::is_wanted;
use super::window::{Site, Windows, ends_block};
use crate::loader::Object;
use crate::trap::patch::{COMPARISONS, SYSCALL};

/// How far before its `syscall` a call's number is looked for, in code without unwind tables.
const NEAR: usize = 32;
/// So many entries in a row of a table of labels may lie outside their function.
const MOST_OUTSIDE: usize = 256;
const MOVE_TO_EAX: u8 = 0xb8;

/// Whether a call is to be caught, by its number if that is a constant.
type Choice<'a> = &'a dyn Fn(Option<u64>) -> bool;

/// `None` if a call that may concern a file cannot be redirected.
pub fn find(object: &Object, code: Range<usize>, catches: Choice<'_>) -> Option<Vec<Site>> {
    let Some(bytes) = object.loaded_from(code.start) else { return Some(Vec::new()) };
    let (mut sites, mut decoded_to) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(bytes, &SYSCALL) {
        if code.start + at < decoded_to {
            continue;
        }
        match function_at(object, code.start + at).and_then(|function| decode(object, function)) {
            Some(function) => {
                decoded_to = function.last()?.next_ip() as usize;
                sites.extend(in_function(object, &function, catches)?);
            }
            // Go's code is such, and has stacks too small for the journal.
            None if is_unmistakable(bytes, at) => return None,
            None => {}
        }
    }
    Some(sites)
}

fn in_function(object: &Object, function: &[Instruction], catches: Choice<'_>) -> Option<Vec<Site>> {
    let calls: Vec<_> =
        (0..function.len()).filter(|&at| function[at].mnemonic() == Mnemonic::Syscall).collect();
    let targets = if calls.is_empty() { BTreeSet::new() } else { targets_in(object, function) };
    let is_entered = |at: usize| at == 0 || targets.contains(&function[at].ip());
    let may_be_wanted = |&at: &usize| {
        let start = (0..=at).rev().find(|&at| is_entered(at) || ends_block(&function[at - 1])).unwrap_or(0);
        let number = number_after(&function[start..at]);
        // What nothing leads to may be data.
        (number.is_some() || is_entered(start)) && catches(number)
    };
    let mut windows = Windows::new(function, &targets);
    calls.into_iter().filter(may_be_wanted).map(|at| windows.choose(at)).collect()
}

/// The constant that these instructions leave in `rax`, if they do.
fn number_after(block: &[Instruction]) -> Option<u64> {
    let may_set_it = |instruction: &&Instruction| {
        use Mnemonic::{Call, Cmpxchg, Syscall, Xadd, Xchg};
        matches!(instruction.op0_register(), Register::AL | Register::AX | Register::EAX | Register::RAX)
            || matches!(instruction.mnemonic(), Call | Cmpxchg | Syscall | Xadd | Xchg)
    };
    let last = block.iter().rfind(may_set_it)?;
    match last.mnemonic() {
        _ if !matches!(last.op0_register(), Register::EAX | Register::RAX) => None,
        Mnemonic::Mov => last.try_immediate(1).ok(),
        Mnemonic::Xor => (last.op1_register() == last.op0_register()).then_some(0),
        _ => None,
    }
}

/// Every address that the function may jump to, and some more.
fn targets_in(object: &Object, function: &[Instruction]) -> BTreeSet<u64> {
    let inside = function[0].ip()..function[function.len() - 1].next_ip();
    let is_jump = |instruction: &&Instruction| {
        instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call
    };
    // A compiler moves the rare paths of a function elsewhere, and they jump back.
    let leaving = function.iter().filter(is_jump).map(Instruction::near_branch64);
    let others = leaving.filter(|to| !inside.contains(to)).filter_map(|to| function_at(object, to as usize));
    let others: BTreeSet<_> = others.map(|other| (other.start, other.end)).collect();
    let others: Vec<_> = others.into_iter().filter_map(|(start, end)| decode(object, start..end)).collect();
    let all = || function.iter().chain(others.iter().flatten());
    // A table may also lead to such a path, and nothing says where it ends.
    let is_code = |&to: &u64| object.code.iter().any(|code| (code.start..=code.end).contains(&(to as usize)));
    let labels = |entries: &mut dyn Iterator<Item = u64>| {
        let mut outside = 0;
        let goes_on = |to: &u64| {
            outside = if inside.contains(to) { 0 } else { outside + 1 };
            outside < MOST_OUTSIDE && is_code(to)
        };
        Vec::from_iter(entries.take_while(goes_on))
    };

    let mut targets: BTreeSet<_> = all().filter(is_jump).map(Instruction::near_branch64).collect();
    // Any address that it names may be a label's, or that of a table of labels or of their offsets.
    for named in all().map(Instruction::memory_displacement64) {
        let table = object.loaded_from(named as usize).unwrap_or_default();
        let offsets = table.as_chunks().0.iter().map(|&offset| i32::from_le_bytes(offset));
        targets.extend(labels(&mut offsets.map(|offset| named.wrapping_add_signed(offset.into()))));
        targets.extend(labels(&mut table.as_chunks().0.iter().map(|&to| u64::from_le_bytes(to))));
        targets.insert(named);
    }
    targets
}

/// Whether the bytes around these two set a wanted call's number, or test a call's result.
fn is_unmistakable(code: &[u8], at: usize) -> bool {
    let number_from = |start: usize| {
        let decoder = Decoder::new(64, &code[start..at], DecoderOptions::NONE);
        let block: Vec<_> = decoder.into_iter().collect();
        let is_whole = block.iter().all(|instruction| !instruction.is_invalid() && !ends_block(instruction));
        // Data may lie among the code, and has many zeros.
        number_after(&block).filter(|&number| is_whole && (1..512).contains(&number))
    };
    let mut starts = (at.saturating_sub(NEAR)..at).rev().filter(|&start| code[start] == MOVE_TO_EAX);
    let is_tested = || COMPARISONS.iter().any(|test| code[at + SYSCALL.len()..].starts_with(test));
    starts.find_map(number_from).map_or_else(is_tested, is_wanted)
}

/// `None` unless all of it is instructions.
fn decode(object: &Object, function: Range<usize>) -> Option<Vec<Instruction>> {
    let bytes = object.loaded_from(function.start)?.get(..function.len())?;
    let decoder = Decoder::with_ip(64, bytes, function.start as u64, DecoderOptions::NONE);
    decoder.into_iter().map(|instruction| Some(instruction).filter(|it| !it.is_invalid())).collect()
}

fn function_at(object: &Object, address: usize) -> Option<Range<usize>> {
    let index_at = object.unwind_index?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at as u64);
    let index = EhFrameHdr::new(object.loaded_from(index_at)?, LittleEndian).parse(&bases, 8).ok()?;
    let frames_at = index.eh_frame_ptr().direct().ok()?;
    let frames = EhFrame::new(object.loaded_from(frames_at as usize)?, LittleEndian);
    let bases = bases.set_eh_frame(frames_at);
    let entry =
        index.table()?.fde_for_address(&frames, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
    Some(entry.initial_address() as usize..entry.end_address() as usize)
}
