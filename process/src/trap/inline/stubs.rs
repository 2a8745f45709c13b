//! The code that stands in for the instructions around an inline `syscall`.

use std::ops::Range;

use dalsegno_os::PAGE;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use rustix::mm::{MapFlags, ProtFlags};

use super::entry::{DONE, PASS, from_stub};
use super::window::Site;
use crate::trap::patch::{Assembly, JUMP_LEN, SYSCALL, jump};

/// A site moves at most 24 bytes, and a short jump among them grows threefold.
const STUB_SIZE: usize = 128;
const STEP: usize = 1 << 20;
const REACH: usize = 1 << 30;

/// # Safety
/// `code` is mapped, `sites` were found in it, and no thread is running it.
pub unsafe fn redirect(code: Range<usize>, sites: &[Site]) -> Option<()> {
    let len = sites.len() * STUB_SIZE;
    let mut stubs = Assembly { origin: map_below(code.start, len)?, bytes: Vec::with_capacity(len) };
    // SAFETY: as the caller promises.
    let original = unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) };
    let (code_at, mut jumps) = ((original, code.start), Vec::new());
    for site in sites {
        let (mut from, to) = (site.addresses().start as usize, stub(&mut stubs, site, code_at)?);
        if let Some((first, last)) = site.evicted.first().zip(site.evicted.last()) {
            let (hole, springboard) = (first.ip() as usize, first.ip() as usize + JUMP_LEN);
            jumps.push((hole, jump(hole, stubs.here()).ok()?.into()));
            copy(&mut stubs, &site.evicted, code_at)?;
            stubs.bytes.extend(jump(stubs.here(), last.next_ip() as usize).ok()?);
            let distance = i8::try_from(springboard.wrapping_sub(from + 2) as isize).ok()?;
            jumps.push((std::mem::replace(&mut from, springboard), vec![0xeb, distance as u8]));
        }
        jumps.push((from, jump(from, to).ok()?.into()));
    }
    // SAFETY: the area is new and large enough, and each jump replaces what its stub has taken over.
    unsafe { stubs.install(code, &jumps) }.ok()
}

/// Returns where the site is to jump.
fn stub(stubs: &mut Assembly, site: &Site, code_at: (&[u8], usize)) -> Option<usize> {
    let (start, after) = (stubs.bytes.len(), site.after.as_deref().unwrap_or_default());
    stubs.bytes.extend(site.syscall.next_ip().to_le_bytes());
    match site.after {
        Some(_) => stubs.bytes.extend(SYSCALL),
        None => stubs.bytes.extend(jump(stubs.origin + start + PASS, site.syscall.ip() as usize).ok()?),
    }
    stubs.bytes.resize(start + DONE, 0x90);
    copy(stubs, after, code_at)?;
    stubs.bytes.extend(jump(stubs.here(), after.last().unwrap_or(&site.syscall).next_ip() as usize).ok()?);
    let entrance = stubs.here();
    copy(stubs, &site.before, code_at)?;
    stubs.enter(start, from_stub as *const () as usize);
    Some(entrance)
}

/// The instructions are in `code`, which is at `base`.
fn copy(stubs: &mut Assembly, instructions: &[Instruction], (code, base): (&[u8], usize)) -> Option<()> {
    let bytes = |instruction: &Instruction| &code[instruction.ip() as usize - base..][..instruction.len()];
    instructions.iter().try_for_each(|instruction| relocate(stubs, instruction, bytes(instruction)))
}

/// Adds the instruction, so that it means here what it meant in its own place.
fn relocate(stubs: &mut Assembly, instruction: &Instruction, bytes: &[u8]) -> Option<()> {
    let (mut moved, mut distance) = (bytes.to_vec(), None);
    if instruction.op0_kind() == OpKind::NearBranch64 {
        // The condition is the low half of the byte before the distance.
        let condition = |len: usize| bytes[bytes.len() - len - 1] & 0xf;
        moved = match instruction.mnemonic() {
            Mnemonic::Jmp => vec![0xe9, 0, 0, 0, 0],
            _ => vec![0x0f, 0x80 | condition(if bytes.len() < 6 { 1 } else { 4 }), 0, 0, 0, 0],
        };
        distance = Some((moved.len() - 4, instruction.near_branch64()));
    } else if instruction.is_ip_rel_memory_operand() {
        let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
        let again = decoder.decode();
        let at = decoder.get_constant_offsets(&again).displacement_offset();
        distance = Some((at, instruction.ip_rel_memory_address()));
    }
    if let Some((at, to)) = distance {
        let distance = i32::try_from(to.wrapping_sub((stubs.here() + moved.len()) as u64) as i64).ok()?;
        moved[at..at + 4].copy_from_slice(&distance.to_le_bytes());
    }
    stubs.bytes.extend(moved);
    Some(())
}

/// Within reach of a jump, and out of the way of the heap, which grows upwards.
fn map_below(address: usize, len: usize) -> Option<usize> {
    let (access, top) = (ProtFlags::READ | ProtFlags::WRITE, address.checked_sub(len)? / PAGE * PAGE);
    (top.saturating_sub(REACH).max(STEP)..top).rev().step_by(STEP).find_map(|hint| {
        // SAFETY: the address is only a hint, so no existing memory is replaced.
        let area =
            unsafe { rustix::mm::mmap_anonymous((hint / PAGE * PAGE) as _, len, access, MapFlags::PRIVATE) };
        let area = area.ok()?;
        if (area as usize).abs_diff(address) < REACH {
            return Some(area as usize);
        }
        // SAFETY: it was mapped just now, and nothing points into it.
        let _ = unsafe { rustix::mm::munmap(area, len) };
        None
    })
}
