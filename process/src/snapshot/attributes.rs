//! What the kernel knows of the process as a whole, beside its memory and its descriptors.

use rustix::fs::Mode;

use super::error::Unfit;
use crate::call::Call;
use crate::clocks;
use crate::vfork::is_under_valgrind;

const SIGNALS: usize = 64;
/// The journal sees to the one that counts real time.
const TIMERS: [i32; 2] = [libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];
const LIMITS: [u32; 4] = [libc::RLIMIT_FSIZE, libc::RLIMIT_STACK, libc::RLIMIT_NOFILE, libc::RLIMIT_CORE];
/// The fields of /proc/self/stat, counted from 1, in the order of `prctl_mm_map`. The break is not among them.
const BOUNDS: [usize; 9] = [26, 27, 45, 46, 47, 0, 28, 48, 49];

pub struct Attributes {
    actions: Vec<[u64; 4]>,
    timers: [[u64; 4]; 2],
    limits: [[u64; 2]; 4],
    mask: Mode,
    /// Of the code, the data, the heap, the stack and the arguments.
    bounds: [u64; 9],
    steady_time: u64,
}

impl Attributes {
    pub fn note() -> Result<Self, Unfit> {
        if is_under_valgrind() {
            return Err(Unfit::Valgrind);
        }
        if std::fs::read("/proc/self/timers")
            .is_ok_and(|timers| memchr::memmem::find(&timers, b"/tid.").is_some())
        {
            return Err(Unfit::Timer);
        }
        let mask = rustix::process::umask(Mode::empty());
        rustix::process::umask(mask);
        Ok(Self {
            actions: (1..=SIGNALS as u64).map(|signal| asked(action(signal), 2)).collect(),
            timers: TIMERS.map(|which| asked(Call::new(libc::SYS_getitimer, [which as u64]), 1)),
            limits: LIMITS.map(|which| asked(limit(which), 3)),
            mask,
            bounds: bounds().ok_or(Unfit::Kernel("memory"))?,
            steady_time: clocks::shifted_time(),
        })
    }

    /// `environment` is the new process's, by which its agent knows it, and must stay where it is.
    pub fn restore(mut self, environment: &[u8]) {
        for (signal, wanted) in (1..).zip(&mut self.actions) {
            action(signal).with_address_of(1, wanted).make();
        }
        for (which, timer) in TIMERS.into_iter().zip(&mut self.timers) {
            Call::new(libc::SYS_setitimer, [which as u64]).with_address_of(1, timer).make();
        }
        for (which, [soft, _]) in LIMITS.into_iter().zip(self.limits) {
            let [_, hard]: [u64; 2] = asked(limit(which), 3);
            limit(which).with_address_of(2, &mut [soft.min(hard), hard]).make();
        }
        rustix::process::umask(self.mask);
        clocks::go_on_from(self.steady_time);

        let (mut map, environment) = ([0; 13], environment.as_ptr_range());
        map[..9].copy_from_slice(&self.bounds);
        // No new auxiliary vector, and no new executable, which would need a privilege.
        map[9..].copy_from_slice(&[
            environment.start as u64,
            environment.end as u64,
            0,
            u64::from(u32::MAX) << 32,
        ]);
        // Where this is refused the break cannot move, and `malloc` maps its memory instead.
        Call::new(
            libc::SYS_prctl,
            [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, 0, size_of_val(&map) as u64],
        )
        .with_address_of(2, &mut map)
        .make();
    }
}

fn action(signal: u64) -> Call {
    Call::new(libc::SYS_rt_sigaction, [signal, 0, 0, 8])
}

fn limit(which: u32) -> Call {
    Call::new(libc::SYS_prlimit64, [0, which.into()])
}

/// What the call puts where this argument points.
fn asked<T: Default>(call: Call, at: usize) -> T {
    let mut answer = T::default();
    call.with_address_of(at, &mut answer).make();
    answer
}

fn bounds() -> Option<[u64; 9]> {
    let status = std::fs::read("/proc/self/stat").ok()?;
    // The name before the third field may hold anything.
    let fields: Vec<_> =
        str::from_utf8(&status[memchr::memrchr(b')', &status)? + 1..]).ok()?.split_whitespace().collect();
    let field = |number: usize| match number {
        0 => Some(Call::new(libc::SYS_brk, [0]).make() as u64),
        _ => fields.get(number - 3)?.parse().ok(),
    };
    BOUNDS.into_iter().map(field).collect::<Option<Vec<_>>>()?.try_into().ok()
}
