//! Choosing the instructions around a `syscall` that make way for a jump.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic};

use crate::trap::patch::JUMP_LEN;

/// A short jump gets this far, with room for what it jumps over.
const SHORT_REACH: u64 = 120;

/// What is overwritten is whole instructions in a row, of which only the first may be jumped to.
#[derive(Debug)]
pub struct Site {
    pub before: Vec<Instruction>,
    pub syscall: Instruction,
    /// `None` if the `syscall` stays, where a debugger knows the frame of a thread that waits in it.
    pub after: Option<Vec<Instruction>>,
    /// Where there is room only for a short jump, these nearby instructions make way for two long ones: their own, and the site's.
    pub evicted: Vec<Instruction>,
}

/// A function, while its sites are chosen.
pub struct Windows<'a> {
    function: &'a [Instruction],
    targets: &'a BTreeSet<u64>,
    taken: BTreeSet<u64>,
}

impl Site {
    /// Those that the jump replaces.
    pub fn addresses(&self) -> Range<u64> {
        let end = match &self.after {
            Some(after) => after.last().unwrap_or(&self.syscall).next_ip(),
            None => self.syscall.ip(),
        };
        self.before.first().unwrap_or(&self.syscall).ip()..end
    }
}

impl<'a> Windows<'a> {
    pub fn new(function: &'a [Instruction], targets: &'a BTreeSet<u64>) -> Self {
        Self { function, targets, taken: BTreeSet::new() }
    }

    /// For the `syscall` with this index.
    pub fn choose(&mut self, at: usize) -> Option<Site> {
        let site = self.around(at).or_else(|| self.nearby(at))?;
        self.taken.extend(
            site.before.iter().chain(site.after.iter().flatten()).chain(&site.evicted).map(Instruction::ip),
        );
        Some(site)
    }

    fn around(&self, at: usize) -> Option<Site> {
        let function = self.function;
        let site = |first: usize, after| Site {
            before: function[first..at].into(),
            syscall: function[at],
            after,
            evicted: Vec::new(),
        };
        let earlier = (0..at).rev().take_while(|&first| self.is_free(first) && self.only_follows(first + 1));
        if let Some(first) = earlier.clone().find(|&first| self.len(first..at) >= JUMP_LEN) {
            return Some(site(first, None));
        }
        let first = earlier.last().unwrap_or(at);
        let end = self.ends_from(at).find(|&end| self.len(first..end) >= JUMP_LEN)?;
        Some(site(first, Some(function[at + 1..end].into())))
    }

    fn nearby(&self, at: usize) -> Option<Site> {
        let syscall = self.function[at];
        let is_near = |&first: &usize| {
            self.function[first].ip().abs_diff(syscall.ip()) < SHORT_REACH && self.is_free(first)
        };
        let run_from =
            |first| Some(first..self.ends_from(first).find(|&end| self.len(first..end) >= 2 * JUMP_LEN)?);
        let run = (0..self.function.len()).filter(is_near).find_map(run_from)?;
        Some(Site {
            before: Vec::new(),
            syscall,
            after: Some(Vec::new()),
            evicted: self.function[run].into(),
        })
    }

    /// Where a window that has this instruction may end.
    fn ends_from(&self, at: usize) -> impl Iterator<Item = usize> {
        let later =
            (at + 1..self.function.len()).take_while(|&next| self.is_free(next) && self.only_follows(next));
        [at].into_iter().chain(later).map(|last| last + 1)
    }

    fn only_follows(&self, at: usize) -> bool {
        let (this, last) = (&self.function[at], &self.function[at - 1]);
        // Padding aligns a label.
        !self.targets.contains(&this.ip()) && !ends_block(last) && last.mnemonic() != Mnemonic::Nop
    }

    fn is_free(&self, at: usize) -> bool {
        is_movable(&self.function[at]) && !self.taken.contains(&self.function[at].ip())
    }

    fn len(&self, instructions: Range<usize>) -> usize {
        self.function[instructions].iter().map(Instruction::len).sum()
    }
}

/// Whether the next instruction is reached only by a jump.
pub fn ends_block(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Ud2 | Mnemonic::Hlt)
}

/// A call's return address must have unwind tables, `int3` may be a debugger's, and some jumps have no long form.
fn is_movable(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    !matches!(
        instruction.mnemonic(),
        Call | Syscall | Int3 | Ud2 | Endbr64 | Xbegin | Jrcxz | Jecxz | Loop | Loope | Loopne
    )
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    #[test]
    fn no_instruction_that_is_jumped_to_ends_up_inside_a_jump() {
        // mov eax, edi; mov rdi, rsi; syscall; test rax, rax; mov edx, 0; xor eax, eax; ret
        let code = b"\x89\xf8\x48\x89\xf7\x0f\x05\x48\x85\xc0\xba\0\0\0\0\x31\xc0\xc3";
        let function: Vec<_> = Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
        let chosen = |targets: &[u64]| {
            let site = Windows::new(&function, &targets.iter().copied().collect()).choose(2)?;
            Some((site.addresses(), site.evicted.iter().map(Instruction::ip).collect()))
        };
        assert_eq!(chosen(&[]), Some((0..5, vec![])));
        assert_eq!(chosen(&[2]), Some((2..7, vec![])));
        assert_eq!(chosen(&[5]), Some((5..10, vec![])));
        assert_eq!(chosen(&[5, 7]), Some((5..7, vec![7, 10, 15])));
        assert_eq!(chosen(&[5, 7, 15]), None);
    }
}
