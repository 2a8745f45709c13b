//! Putting each call that changes a file to the undo log, just before it is made for real.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dalsegno_core::checksum;
use dalsegno_os::mappings::Mapping;
use dalsegno_recovery::enrolment::Failure;
use dalsegno_undo::{FileId, Handle, NameChange, Pending, Result, Stage, Words, Writer};
use rustix::fs::{Mode, OFlags};

use crate::agent::{Agent, Surroundings};
use crate::call::{Call, borrowed};
use crate::files::{absolute, open_flags, would_change};
use crate::queues::{Request, Rings};
use crate::reach;
use crate::table::{self, Doubt, Kind, Object, Queue, Row, Transfer};

const NANOSECONDS: u64 = 1_000_000_000;
/// Whether any file has been mapped for writing, for those who must not wait for the lock otherwise.
static HAS_MAPPED: AtomicBool = AtomicBool::new(false);

pub struct Undo {
    agent: Agent,
    surroundings: Surroundings,
    /// Made for the first change.
    writer: Option<Box<Writer>>,
    /// The inodes of the files that it has mapped so that it may write, now or after an `mprotect`.
    mapped: BTreeSet<u64>,
    /// Where such mappings begin and end, or did.
    places: BTreeMap<u64, u64>,
    rings: Rings,
    /// Whether the call that is being recorded is not the rank's own.
    is_for_a_helper: bool,
}

/// Whether the call may change a file. It makes no system call.
pub fn may_change(call: &Call, kind: Kind) -> bool {
    match kind {
        Kind::Write(_) | Kind::Copy { .. } | Kind::Change(..) | Kind::Remap | Kind::Queue(_) => true,
        Kind::Open(object, fixed) => {
            let path = object.path_at(call).and_then(|at| call.path(at));
            would_change(open_flags(call, object, fixed).0) && path != Some(Path::new("/dev/null"))
        }
        Kind::Map => call.int(3) & libc::MAP_SHARED != 0,
        _ => false,
    }
}

/// Whether an `mremap` or an `mprotect` may let the process write more of a file.
pub fn may_widen_a_mapping(call: &Call) -> bool {
    HAS_MAPPED.load(Relaxed)
        && (call.number != libc::SYS_mprotect as u64 || call.int(2) & libc::PROT_WRITE != 0)
}

impl Undo {
    pub fn new(agent: Agent, surroundings: Surroundings) -> Self {
        let (writer, mapped, places, rings) = Default::default();
        Self { agent, surroundings, writer, mapped, places, rings, is_for_a_helper: false }
    }

    /// For a call that the journal makes itself.
    pub fn make(&mut self, call: &Call) -> i64 {
        self.around(call, Call::make)
    }

    pub fn around(&mut self, call: &Call, make: impl FnOnce(&Call) -> i64) -> i64 {
        let pending = table::find(call.number).and_then(|row| self.before(call, row));
        let result = make(call);
        pending.into_iter().for_each(|pending| self.after(pending, call, result));
        result
    }

    /// A write to one of the journal's files. `at` is where it goes, if that is certain.
    #[inline]
    pub fn write(
        &mut self,
        call: &Call,
        transfer: Transfer,
        at: Option<u64>,
        handle: &mut Option<Handle>,
    ) -> i64 {
        let buffers = call.buffers(transfer.is_vector);
        let digest = |sum, len| buffers.parts(len).fold(sum, checksum);
        if let (Some(writer), Some(handle), Some(at)) =
            (&mut self.writer, *handle, at.filter(|_| !appends(call)))
            && let Some(result) = writer.write_on(handle, at, buffers.len() as u64, || call.make(), digest)
        {
            return result;
        }
        self.make_write(call, None, handle)
    }

    /// An append to one of the journal's files, which has just been seen to have this `size`.
    pub fn append(&mut self, call: &Call, transfer: Transfer, size: u64, handle: &mut Option<Handle>) -> i64 {
        let len = call.buffers(transfer.is_vector).len() as u64;
        let known = self.writer.as_mut().zip(*handle).filter(|_| transfer.offset(call).is_none());
        let pending =
            known.and_then(|(writer, handle)| writer.append_on(handle, borrowed(call.int(0)), size, len));
        self.make_write(call, pending, handle)
    }

    fn make_write(&mut self, call: &Call, pending: Option<Pending>, handle: &mut Option<Handle>) -> i64 {
        let pending = pending.or_else(|| self.before(call, table::find(call.number)?));
        let result = call.make();
        *handle = pending.as_ref().and_then(Pending::handle);
        pending.into_iter().for_each(|pending| self.after(pending, call, result));
        result
    }

    /// `None` if there is nothing to do after the call. If the change cannot be recorded, the job stops here.
    pub fn before(&mut self, call: &Call, row: &Row) -> Option<Pending> {
        let pending = may_change(call, row.kind).then(|| self.record(call, row))?;
        pending.unwrap_or_else(|cause| self.fail(cause)).filter(|pending| {
            !pending.is_empty() || matches!(row.kind, Kind::Map | Kind::Remap | Kind::Queue(Queue::Create))
        })
    }

    pub fn after(&mut self, pending: Pending, call: &Call, result: i64) {
        let kind = table::find(call.number).map(|row| row.kind);
        let digest = |sum| match kind {
            Some(Kind::Write(transfer)) => {
                Some(call.buffers(transfer.is_vector).parts(result as usize).fold(sum, checksum))
            }
            _ => None,
        };
        if let Some(Err(cause)) = self.writer.as_mut().map(|writer| writer.finish(pending, result, digest)) {
            self.fail(cause);
        }
        let span = |start: u64| start..start.saturating_add(call.args[1]);
        match kind {
            _ if result < 0 => {}
            Some(Kind::Queue(Queue::Create)) => self.rings.add(call, result as RawFd),
            Some(Kind::Map) => _ = self.places.insert(result as u64, span(result as u64).end),
            Some(Kind::Remap) if call.number != libc::SYS_mprotect as u64 => self.save_mappings(),
            Some(Kind::Remap) => {
                let changed = span(call.args[0]);
                if self.places.range(..changed.end).any(|(_, &end)| end > changed.start) {
                    self.save_mappings_in(changed);
                }
            }
            _ => {}
        }
    }

    /// As [`Undo::before`], in another process than the rank's own.
    pub fn before_helpers(&mut self, call: &Call, row: &Row) -> Option<Pending> {
        let generations = self.surroundings.notices.generations();
        generations.count_helpers_change(1);
        self.is_for_a_helper = true;
        let pending = self.before(call, row);
        self.is_for_a_helper = false;
        generations.count_helpers_change(-i64::from(pending.is_none()));
        pending
    }

    /// For a call that is about to be made. The job stops here if that needs a file which the rank has left behind.
    pub fn check_reach(&mut self, call: &Call, row: &Row) {
        let Surroundings { undo, notices, .. } = &self.surroundings;
        // A wrapper that runs again makes its preparations anew.
        if undo.as_ref().is_none_or(|settings| settings.stranded.is_empty()) || !notices.has_joined() {
            return;
        }
        for (object, how) in reach::of(call, row) {
            if let Some(Err(cause)) =
                absolute(call, object).zip(self.writer()).map(|(path, writer)| writer.reach(&path, how))
                && !reach::only_removes()
            {
                self.agent.fail(Failure::NoUndo(format!(
                    "{cause}; resume on that node, or with --allow-changed-files once you have copied it"
                )));
            }
        }
    }

    /// This program may change files in ways that no record tells.
    pub fn note_unrecorded(&mut self, program: &Path) {
        if let Some(Err(cause)) = self.writer().map(|writer| writer.note_unrecorded(program)) {
            self.fail(cause);
        }
    }

    /// How many of this inode's links are the undo log's own.
    pub fn own_links(&mut self, inode: u64) -> Option<usize> {
        self.writer().map(|writer| writer.own_links(inode))
    }

    /// A generation has begun, or a mapping has grown.
    pub fn save_mappings(&mut self) {
        self.save_mappings_in(0..u64::MAX);
    }

    fn save_mappings_in(&mut self, addresses: Range<u64>) {
        let all = if self.mapped.is_empty() { Vec::new() } else { dalsegno_os::mappings::all() };
        self.mapped.retain(|&inode| all.iter().any(|mapping| mapping.inode == inode));
        self.places.clear();
        for mapping in all {
            let (start, end) = (mapping.addresses.start as u64, mapping.addresses.end as u64);
            if !self.mapped.contains(&mapping.inode) {
                continue;
            }
            self.places.insert(start, end);
            let is_meant = mapping.is_shared_and_writable() && start < addresses.end && addresses.start < end;
            let file = is_meant.then(|| find(&mapping.name)).flatten();
            let file = file.filter(|file| FileId::of(file).is_some_and(|id| id.inode() == mapping.inode));
            let range = mapping.offset..mapping.offset + mapping.addresses.len() as u64;
            if let Some(Err(cause)) =
                file.zip(self.writer()).map(|(file, writer)| writer.rewrite(file.as_fd(), range, true))
            {
                self.fail(cause);
            }
        }
    }

    /// This process has been restored. A file that has been put back may have another inode.
    pub fn move_in(&mut self, agent: Agent, surroundings: Surroundings) {
        (self.agent, self.surroundings, self.writer) = (agent, surroundings, None);
        if !self.mapped.is_empty() {
            let shared = dalsegno_os::mappings::all().into_iter().filter(Mapping::is_shared_and_writable);
            self.mapped.extend(shared.map(|mapping| mapping.inode));
        }
    }

    /// This process is a copy, and the original's records are not its own.
    pub fn forget(&mut self) {
        self.writer = None;
    }

    /// The same, while the locks of `malloc` are held.
    pub fn abandon(&mut self) {
        std::mem::forget(self.writer.take());
    }

    /// A child has been killed, and will not be run again.
    pub fn send_for_the_killed(&mut self) {
        // Without Dalsegno too, nobody hears of a write that is refused after its process has ended.
        self.writer().into_iter().for_each(|writer| _ = writer.send_for_the_killed());
    }

    /// Comes before a restart point.
    pub fn sync_mapped(&mut self) {
        if let Some(Err(cause)) = self.writer.as_mut().map(|writer| writer.sync_mapped()) {
            self.agent.fail(Failure::NoUndo(cause.to_string()));
        }
    }

    pub fn close(&mut self) {
        self.writer.iter_mut().for_each(|writer| writer.close());
    }

    /// The process is about to end or to become another program.
    pub fn leave(&mut self, ends: bool) {
        // Without Dalsegno too, nobody hears of a write that is refused after its process has ended.
        self.writer.iter_mut().for_each(|writer| _ = writer.leave(ends));
    }

    fn fail(&self, cause: dalsegno_undo::Error) -> ! {
        self.agent.fail(Failure::NoUndo(format!(
            "a change to a file was not made, as it could not be undone: {cause}"
        )))
    }

    fn writer(&mut self) -> Option<&mut Writer> {
        let Surroundings { undo, board, notices, unrecorded, .. } = &self.surroundings;
        let settings = undo.as_ref()?;
        let new = || {
            Writer::new(
                settings.clone(),
                Words::new(board.for_the_undo_log()),
                notices.generations(),
                unrecorded,
            )
        };
        let writer = self.writer.get_or_insert_with(|| Box::new(new()));
        writer.stage = match (notices.has_joined(), self.is_for_a_helper) {
            (true, _) => Stage::Joined,
            (_, true) => Stage::Wrapper { is_rerun: notices.rerun_at().is_some() },
            _ => Stage::Starting,
        };
        Some(writer)
    }

    /// Nothing tells when it is carried out, nor where an append goes, which so stays in doubt.
    fn record_request(&mut self, request: Request) -> Result<()> {
        if let Request::Write(write) = request
            && let Some(row @ Row { kind: Kind::Write(transfer), .. }) = table::find(write.number)
        {
            let appends = rustix::fs::fcntl_getfl(borrowed(write.int(0)))
                .is_ok_and(|flags| flags.contains(OFlags::APPEND));
            let (Some(pending), Some(writer)) = (self.before(&write, row), &mut self.writer) else {
                return Ok(());
            };
            match transfer.offset(&write) {
                _ if appends => return Ok(()),
                Some(_) => return writer.expect(pending, write.buffers(transfer.is_vector).len() as u64),
                // Others that are under way may move the offset first.
                None => {}
            }
        }
        self.note_unrecorded(&std::fs::read_link("/proc/self/exe").unwrap_or_default());
        Ok(())
    }

    fn record(&mut self, call: &Call, row: &Row) -> Result<Option<Pending>> {
        let descriptor = |at| borrowed(call.int(at));
        if let Kind::Queue(queue) = row.kind {
            self.rings
                .requests(call, queue)
                .into_iter()
                .try_for_each(|request| self.record_request(request))?;
        } else if let Kind::Map = row.kind {
            // A tracer's descriptor only names the file.
            let is_writable = rustix::fs::fcntl_getfl(descriptor(4))
                .is_ok_and(|flags| flags.intersects(OFlags::RDWR | OFlags::PATH));
            let Some(file) = FileId::of(descriptor(4)).filter(|_| is_writable) else { return Ok(None) };
            self.mapped.insert(file.inode());
            HAS_MAPPED.store(true, Relaxed);
        }
        let Some(writer) = self.writer() else { return Ok(None) };
        Ok(Some(match row.kind {
            Kind::Write(transfer) => {
                let len = call.buffers(transfer.is_vector).len() as u64;
                writer.write(descriptor(0), transfer.offset(call), len, appends(call))?
            }
            Kind::Copy { to: (to, to_at), len, .. } => {
                // No call copies more, whatever it is asked for.
                let len = call.args[len].min(i32::MAX as u64);
                writer.write(descriptor(to), to_at.and_then(|at| call.get(at)), len, false)?
            }
            Kind::Map if call.int(2) & libc::PROT_WRITE != 0 => {
                let len = call.args[1].next_multiple_of(dalsegno_os::PAGE as u64);
                writer.rewrite(descriptor(4), call.args[5]..call.args[5].saturating_add(len), true)?
            }
            Kind::Open(object, fixed) => {
                let flags = OFlags::from_bits_retain(open_flags(call, object, fixed).0 as u32);
                let Some(path) = absolute(call, object) else { return Ok(None) };
                writer.change_name(NameChange::Open(&path, flags))?
            }
            Kind::Change(&[object], Doubt::Repeatable) => {
                let path = object.path_at(call).and_then(|_| absolute(call, object));
                if spares_a_links_target(call) && path.as_ref().is_some_and(|path| path.is_symlink()) {
                    return Ok(None);
                }
                let found = path.and_then(|path| find(&path));
                let (Object::Descriptor(at) | Object::At(at) | Object::Path(at)) = object;
                match (&found, object.path_at(call)) {
                    (Some(file), _) => change_file(writer, call, row, file.as_fd())?,
                    (None, None) => change_file(writer, call, row, descriptor(at))?,
                    (None, Some(_)) => return Ok(None),
                }
            }
            Kind::Change(objects, doubt) => {
                let paths: Option<Vec<_>> = objects.iter().map(|&object| absolute(call, object)).collect();
                let exchanges = call.number == libc::SYS_renameat2 as u64
                    && call.int(4) as u32 & libc::RENAME_EXCHANGE != 0;
                writer.change_name(match (paths.as_deref(), doubt, row.name) {
                    (Some([from, to]), ..) => NameChange::Rename { from, to, exchanges },
                    (Some([path]), Doubt::Removes, _) => NameChange::Remove(path),
                    (Some([path]), _, "mkdir") => NameChange::MakeFolder(path),
                    (Some([path]), _, "link") => NameChange::Link(path),
                    (Some([path]), ..) => NameChange::Create(path),
                    _ => return Ok(None),
                })?
            }
            _ => Pending::default(),
        }))
    }
}

/// A call that changes a file's length or its attributes.
fn change_file(writer: &mut Writer, call: &Call, row: &Row, file: BorrowedFd<'_>) -> Result<Pending> {
    match row.name {
        "truncate" if call.args[1] as i64 >= 0 => writer.resize(file, call.args[1], false),
        "allocate in" => {
            let (mode, range) = (call.int(1), call.args[2]..call.args[2].saturating_add(call.args[3]));
            let size = || rustix::fs::fstat(file).map_or(0, |status| status.st_size as u64);
            match mode & !libc::FALLOC_FL_KEEP_SIZE {
                0 => writer.resize(file, if mode == 0 { range.end } else { 0 }, true),
                libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => writer.rewrite(file, range, false),
                libc::FALLOC_FL_COLLAPSE_RANGE => writer.resize(file, range.start, false).and_then(|cut| {
                    writer.finish(cut, 0, |_| None)?;
                    writer.rewrite(file, range.start..size(), false)
                }),
                _ => writer.rewrite(file, range.start..size().saturating_add(call.args[3]), false),
            }
        }
        "chmod" => writer.set_permissions(file),
        "chown" => writer.set_owner(file),
        "setxattr" | "removexattr" => {
            call.path(1).map_or(Ok(Pending::default()), |name| writer.set_extended(file, name.as_os_str()))
        }
        "set the times of" => {
            // `utime` takes two seconds, and the others two pairs of seconds and a fraction.
            let seconds = match call.number as i64 {
                libc::SYS_utime => call.get::<[i64; 2]>(1).map(|times| times[1]),
                libc::SYS_utimes => call.get::<[i64; 4]>(1).map(|times| times[2]),
                _ => call.get::<[i64; 4]>(2).map(|times| times[2]),
            };
            writer.set_time(file, (seconds.unwrap_or(0).max(0) as u64 + 1).saturating_mul(NANOSECONDS))
        }
        _ => Ok(Pending::default()),
    }
}

fn spares_a_links_target(call: &Call) -> bool {
    match call.number as i64 {
        libc::SYS_lchown | libc::SYS_lsetxattr | libc::SYS_lremovexattr => true,
        libc::SYS_fchownat => call.int(4) & libc::AT_SYMLINK_NOFOLLOW != 0,
        _ => false,
    }
}

pub fn appends(call: &Call) -> bool {
    call.number == libc::SYS_pwritev2 as u64 && call.int(5) & libc::RWF_APPEND != 0
}

fn find(path: &Path) -> Option<std::os::fd::OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}
