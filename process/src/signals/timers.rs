//! `alarm`, the interval timer and POSIX timers. In a replay they stand still, and their signals come from the
//! journal. Afterwards each has the time left that it had when the rank died.

use dalsegno_os::clock::wall_time;
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::record::{Detail, Label};
use crate::step::Step;
use crate::table::TimerCall;
use crate::tape::{Recall, Result, Tape};

pub const SECOND: u64 = 1_000_000_000;

/// The id of the one that `alarm` and `setitimer` share.
const ALARM: i32 = -1;
/// The program is shown ids from here on, which stay the same in every process. The kernel counts from zero.
const FIRST_ID: i32 = 1 << 24;

#[derive(Default, Serialize, Deserialize)]
pub struct Timers {
    timers: Vec<Timer>,
    /// The latest time at which the rank is known to have run.
    last_seen: u64,
}

#[derive(Serialize, Deserialize)]
struct Timer {
    id: i32,
    clock: i32,
    /// The start of its `sigevent`: the value, then the signal and the way to notify.
    event: [u64; 2],
    /// On the wall clock.
    due: Option<u64>,
    interval: u64,
    #[serde(skip)]
    kernels_id: Option<i32>,
}

impl Timers {
    /// With `records` false, another thread makes the call.
    pub fn handle(&mut self, tape: &mut Tape, call: &Call, kind: TimerCall, records: bool) -> Result<Step> {
        let id = match kind {
            TimerCall::Create => return Ok(self.create(call)),
            TimerCall::SetInterval | TimerCall::GetInterval if call.int(0) != libc::ITIMER_REAL => {
                return Ok(Step::PASS);
            }
            TimerCall::Alarm | TimerCall::SetInterval | TimerCall::GetInterval => ALARM,
            _ => call.int(0),
        };
        if id == ALARM && self.timers.iter().all(|timer| timer.id != ALARM) {
            self.timers.push(Timer::new(ALARM, libc::CLOCK_REALTIME, [0, libc::SIGALRM as u64]));
        }
        let Some(at) = self.timers.iter().position(|timer| timer.id == id) else { return Ok(Step::PASS) };
        let timer = &mut self.timers[at];
        let real = if id == ALARM { *call } else { call.with(0, timer.in_kernel() as u64) };
        let (setting, old_at) = match kind {
            TimerCall::Alarm => (Some([0, u64::from(call.args[0] as u32) * SECOND]), None),
            TimerCall::SetInterval => (Some(setting(call, 1, 1000)), Some(2)),
            TimerCall::Set => (Some(setting(call, 2, 1)), Some(3)),
            TimerCall::GetInterval | TimerCall::Get => (None, Some(1)),
            TimerCall::Delete => {
                self.timers.remove(at);
                return Ok(Step::done(real.make()));
            }
            _ => (None, None),
        };
        let label = Label::of(call.number, id as u32, &[]);
        let (now, is_absolute) =
            (wall_time(), kind == TimerCall::Set && call.int(1) & libc::TIMER_ABSTIME != 0);
        let base = if is_absolute { real_time(timer.clock).unwrap_or(0) } else { 0 };
        let due = setting
            .and_then(|[_, value]| (value > 0).then(|| now.saturating_add(value.saturating_sub(base))));
        let (result, seen, due) = match if records { tape.recall(label)? } else { Recall::Live } {
            Recall::Recorded(record) => {
                old_at.into_iter().for_each(|at| call.fill(at, record.filled()));
                let Detail::Timer { at, due, .. } = record.detail else {
                    return Ok(Step::done(record.result));
                };
                (record.result, at, due)
            }
            Recall::Extra => {
                old_at.into_iter().for_each(|at| call.set(at, [0u64; 4]));
                (0, self.last_seen, due)
            }
            Recall::Live => {
                let result = real.make();
                let filled =
                    old_at.filter(|_| result == 0).map_or(&[][..], |at| call.bytes(at, 32)).to_vec().into();
                if records {
                    tape.note(label, result, Detail::Timer { at: now, due, filled });
                }
                (result, now, due)
            }
        };
        if let Some([interval, _]) = setting.filter(|_| result >= 0) {
            (timer.due, timer.interval) = (due, interval);
        }
        self.last_seen = self.last_seen.max(seen);
        Ok(Step::done(result))
    }

    /// The timers of this signal that were due by then have expired.
    pub fn note_signal(&mut self, signal: i32, at: u64) {
        /// The kernel's clock and the wall clock may drift apart.
        const SLACK: u64 = 1_000_000;
        self.last_seen = self.last_seen.max(at);
        for timer in self.timers.iter_mut().filter(|timer| timer.event[1] as i32 == signal) {
            if let Some(due) = timer.due.filter(|&due| due <= at.saturating_add(SLACK)) {
                let periods = at.saturating_sub(due).checked_div(timer.interval);
                timer.due = periods.map(|periods| due.saturating_add((periods + 1) * timer.interval));
            }
        }
    }

    pub fn last_seen(&self) -> u64 {
        self.last_seen
    }

    /// For a checkpoint.
    pub fn saved(&mut self, is_live: bool) -> &Self {
        self.last_seen = if is_live { wall_time() } else { self.last_seen };
        self
    }

    /// Those that start-up has made go on as they were at the checkpoint.
    pub fn restore(&mut self, saved: Self) {
        for timer in &mut self.timers {
            let then = saved.timers.iter().find(|then| then.id == timer.id);
            (timer.due, timer.interval) = then.map_or((None, 0), |then| (then.due, then.interval));
        }
        self.last_seen = saved.last_seen;
    }

    /// This is a copy of the process, which has none of them.
    pub fn lose(&mut self) {
        self.timers.iter_mut().for_each(|timer| timer.kernels_id = None);
    }

    /// They have stood still since `stopped_at`, or since the rank was last seen to run.
    pub fn arm(&mut self, stopped_at: Option<u64>) {
        let now = wall_time();
        let stopped_at = stopped_at.unwrap_or(self.last_seen).min(now);
        for timer in &mut self.timers {
            let Some(left) = timer.due.map(|due| due.saturating_sub(stopped_at).max(1000)) else { continue };
            timer.due = Some(now.saturating_add(left));
            let unit = if timer.id == ALARM { 1000 } else { 1 };
            let mut setting = [timer.interval, left].map(|time| [time / SECOND, time % SECOND / unit]);
            match timer.id {
                ALARM => Call::new(libc::SYS_setitimer, [libc::ITIMER_REAL as u64])
                    .with_address_of(1, &mut setting),
                _ => Call::new(libc::SYS_timer_settime, [timer.in_kernel() as u64])
                    .with_address_of(2, &mut setting),
            }
            .make();
        }
    }

    fn create(&mut self, call: &Call) -> Step {
        let id = (FIRST_ID..).find(|&id| self.timers.iter().all(|timer| timer.id != id)).unwrap_or(FIRST_ID);
        let event = call.get::<[u64; 2]>(1).unwrap_or([id as u64, libc::SIGALRM as u64]);
        // One that notifies a thread is that thread's affair.
        if (event[1] >> 32) as i32 & libc::SIGEV_THREAD_ID != 0 {
            return Step::PASS;
        }
        let mut timer = Timer::new(id, call.int(0), event);
        match timer.in_kernel() {
            error @ ..0 => Step::done(error.into()),
            _ => {
                self.timers.push(timer);
                call.set(2, id);
                Step::done(0)
            }
        }
    }
}

impl Timer {
    fn new(id: i32, clock: i32, event: [u64; 2]) -> Self {
        Self { id, clock, event, due: None, interval: 0, kernels_id: None }
    }

    /// Its id there, or a negated error.
    fn in_kernel(&mut self) -> i32 {
        let (mut id, mut event) = (0, [self.event[0], self.event[1], 0, 0, 0, 0, 0, 0]);
        let create = Call::new(libc::SYS_timer_create, [self.clock as u64])
            .with_address_of(1, &mut event)
            .with_address_of(2, &mut id);
        match self.kernels_id {
            Some(id) => id,
            None => match create.make() {
                0 => *self.kernels_id.insert(id),
                error => error as i32,
            },
        }
    }
}

/// The interval and the value that an argument points to, in nanoseconds. Its fractions are in `unit`s of those.
fn setting(call: &Call, at: usize, unit: u64) -> [u64; 2] {
    let times = call.get::<[[u64; 2]; 2]>(at).unwrap_or_default();
    times.map(|[seconds, fraction]| {
        seconds.saturating_mul(SECOND).saturating_add(fraction.saturating_mul(unit))
    })
}

/// The kernel's own reading, or its error.
pub fn real_time(id: i32) -> std::result::Result<u64, i32> {
    let mut now = [0u64; 2];
    match Call::new(libc::SYS_clock_gettime, [id as u64]).with_address_of(1, &mut now).make() {
        0 => Ok(now[0] * SECOND + now[1]),
        error => Err(-error as i32),
    }
}
