//! Every system call that the journal looks at. The numbers are those of x86-64, and are stored in records.

use Doubt::{Creates, Moves, Removes, Repeatable};
use Fill::{Counted, Fixed, Nothing};
use Kind::*;
use Object::{At, Descriptor, Path};

/// Where a call names a file, by the index of the argument.
#[derive(Clone, Copy, Debug)]
pub enum Object {
    Descriptor(usize),
    Path(usize),
    /// A folder's descriptor, and a path from there in the next argument.
    At(usize),
}

/// The memory that a call fills if it succeeds.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    Nothing,
    /// The argument, and the size.
    Fixed(usize, usize),
    /// The arguments with the address and the room. The call returns how much it has used.
    Counted(usize, usize),
}

/// What a change does to names, which is in doubt if its rank dies before recording it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Nothing: it can be made again.
    Repeatable,
    Creates,
    Removes,
    Moves,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub is_vector: bool,
    /// The fourth argument is an offset, unless it is -1.
    pub has_offset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerCall {
    Alarm,
    SetInterval,
    GetInterval,
    Create,
    Set,
    Get,
    Overrun,
    Delete,
}

/// A call about requests that the kernel carries out in its own time, which no journal can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Of its asynchronous I/O.
    Submit,
    /// These are io_uring's.
    Create,
    Enter,
}

/// A call on shared memory, semaphores or a message queue that is no file.
#[derive(Clone, Copy, Debug)]
pub enum Ipc {
    /// By the key in its first argument.
    Find,
    OpenQueue,
    Attach,
    Use,
}

/// How a call names the descriptors that it waits for.
#[derive(Clone, Copy, Debug)]
pub enum Poll {
    List,
    Sets,
    Events,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Tells of a file, and changes nothing.
    Examine(Object, Fill),
    /// Tells of the machine, or of chance.
    Ask(Fill),
    Change(&'static [Object], Doubt),
    /// The flags follow the path, unless they are given here.
    Open(Object, Option<i32>),
    List,
    Read(Transfer),
    Write(Transfer),
    /// From a descriptor to a descriptor, each with the argument that points to its offset, and the length.
    Copy {
        from: (usize, usize),
        to: (usize, Option<usize>),
        len: usize,
    },
    Seek,
    Close,
    CloseRange,
    Duplicate,
    Fcntl,
    Flock,
    Ioctl,
    Map,
    Remap,
    Enter(Object),
    WorkingFolder,
    /// The argument that gets the two ends.
    Pipe(usize),
    Spawn,
    Wait,
    /// The argument with the environment.
    Exec(usize),
    Exit,
    OwnId,
    ParentId,
    Kill,
    /// It only needs the ids in its arguments translated.
    NamesProcess,
    Usage,
    Times,
    Sigaction,
    AwaitSignal,
    PendingSignals,
    SignalDescriptor,
    /// A signal may end it. The argument, if any, gets the time that is left.
    Sleep(Option<usize>),
    /// As a sleep, unless it waits for a child.
    Polls(Poll),
    Futex,
    Timer(TimerCall),
    Queue(Queue),
    Ipc(Ipc),
    /// The journal cannot follow it, and programs are prepared for a kernel that lacks it.
    Absent,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub number: u16,
    pub name: &'static str,
    pub kind: Kind,
    /// The arguments that are ids of processes or threads.
    pub ids: &'static [usize],
}

pub const STAT: usize = 144;
const STATFS: usize = 120;
const PLAIN: Transfer = Transfer { is_vector: false, has_offset: false };
const PLACED: Transfer = Transfer { is_vector: false, has_offset: true };
const VECTOR: Transfer = Transfer { is_vector: true, has_offset: false };
const PLACED_VECTOR: Transfer = Transfer { is_vector: true, has_offset: true };

const fn row(number: u16, name: &'static str, kind: Kind) -> Row {
    Row { number, name, kind, ids: &[] }
}

impl Row {
    const fn ids(self, ids: &'static [usize]) -> Self {
        Self { ids, ..self }
    }
}

pub const WRITE: u16 = 1;

pub const ROWS: &[Row] = &[
    // Descriptors.
    row(2, "open", Open(Path(0), None)),
    row(257, "open", Open(At(0), None)),
    row(85, "open", Open(Path(0), Some(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC))),
    row(437, "openat2", Absent),
    row(3, "close", Close),
    row(436, "close_range", CloseRange),
    row(32, "dup", Duplicate),
    row(33, "dup", Duplicate),
    row(292, "dup", Duplicate),
    row(72, "fcntl", Fcntl),
    row(73, "flock", Flock),
    row(16, "ioctl", Ioctl),
    row(22, "pipe", Pipe(0)),
    row(293, "pipe", Pipe(0)),
    row(53, "socketpair", Pipe(3)),
    // Contents.
    row(0, "read", Read(PLAIN)),
    row(17, "read", Read(PLACED)),
    row(19, "read", Read(VECTOR)),
    row(295, "read", Read(PLACED_VECTOR)),
    row(327, "read", Read(PLACED_VECTOR)),
    row(WRITE, "write", Write(PLAIN)),
    row(18, "write", Write(PLACED)),
    row(20, "write", Write(VECTOR)),
    row(296, "write", Write(PLACED_VECTOR)),
    row(328, "write", Write(PLACED_VECTOR)),
    row(40, "copy to", Copy { from: (1, 2), to: (0, None), len: 3 }),
    row(275, "copy to", Copy { from: (0, 1), to: (2, Some(3)), len: 4 }),
    row(326, "copy to", Copy { from: (0, 1), to: (2, Some(3)), len: 4 }),
    row(8, "seek in", Seek),
    row(9, "map", Map),
    row(25, "remap", Remap),
    row(10, "protect", Remap),
    row(76, "truncate", Change(&[Path(0)], Repeatable)),
    row(77, "truncate", Change(&[Descriptor(0)], Repeatable)),
    row(285, "allocate in", Change(&[Descriptor(0)], Repeatable)),
    row(74, "sync", Examine(Descriptor(0), Nothing)),
    row(75, "sync", Examine(Descriptor(0), Nothing)),
    row(277, "sync", Examine(Descriptor(0), Nothing)),
    row(306, "sync", Examine(Descriptor(0), Nothing)),
    row(221, "advise on", Examine(Descriptor(0), Nothing)),
    row(187, "advise on", Examine(Descriptor(0), Nothing)),
    row(209, "io_submit", Kind::Queue(Queue::Submit)),
    row(425, "io_uring_setup", Kind::Queue(Queue::Create)),
    row(426, "io_uring_enter", Kind::Queue(Queue::Enter)),
    // Names.
    row(82, "rename", Change(&[Path(0), Path(1)], Moves)),
    row(264, "rename", Change(&[At(0), At(2)], Moves)),
    row(316, "rename", Change(&[At(0), At(2)], Moves)),
    row(83, "mkdir", Change(&[Path(0)], Creates)),
    row(258, "mkdir", Change(&[At(0)], Creates)),
    row(133, "mknod", Change(&[Path(0)], Creates)),
    row(259, "mknod", Change(&[At(0)], Creates)),
    row(86, "link", Change(&[Path(1)], Creates)),
    row(265, "link", Change(&[At(2)], Creates)),
    row(88, "symlink", Change(&[Path(1)], Creates)),
    row(266, "symlink", Change(&[At(1)], Creates)),
    row(84, "rmdir", Change(&[Path(0)], Removes)),
    row(87, "unlink", Change(&[Path(0)], Removes)),
    row(263, "unlink", Change(&[At(0)], Removes)),
    row(78, "list", List),
    row(217, "list", List),
    row(80, "chdir", Enter(Path(0))),
    row(81, "chdir", Enter(Descriptor(0))),
    row(79, "getcwd", WorkingFolder),
    row(89, "readlink", Examine(Path(0), Counted(1, 2))),
    row(267, "readlink", Examine(At(0), Counted(2, 3))),
    // Attributes.
    row(4, "stat", Examine(Path(0), Fixed(1, STAT))),
    row(6, "stat", Examine(Path(0), Fixed(1, STAT))),
    row(5, "stat", Examine(Descriptor(0), Fixed(1, STAT))),
    row(262, "stat", Examine(At(0), Fixed(2, STAT))),
    row(332, "stat", Examine(At(0), Fixed(4, 256))),
    row(137, "statfs", Examine(Path(0), Fixed(1, STATFS))),
    row(138, "statfs", Examine(Descriptor(0), Fixed(1, STATFS))),
    row(21, "access", Examine(Path(0), Nothing)),
    row(269, "access", Examine(At(0), Nothing)),
    row(439, "access", Examine(At(0), Nothing)),
    row(191, "getxattr", Examine(Path(0), Counted(2, 3))),
    row(192, "getxattr", Examine(Path(0), Counted(2, 3))),
    row(193, "getxattr", Examine(Descriptor(0), Counted(2, 3))),
    row(194, "listxattr", Examine(Path(0), Counted(1, 2))),
    row(195, "listxattr", Examine(Path(0), Counted(1, 2))),
    row(196, "listxattr", Examine(Descriptor(0), Counted(1, 2))),
    row(188, "setxattr", Change(&[Path(0)], Repeatable)),
    row(189, "setxattr", Change(&[Path(0)], Repeatable)),
    row(190, "setxattr", Change(&[Descriptor(0)], Repeatable)),
    row(197, "removexattr", Change(&[Path(0)], Repeatable)),
    row(198, "removexattr", Change(&[Path(0)], Repeatable)),
    row(199, "removexattr", Change(&[Descriptor(0)], Repeatable)),
    row(90, "chmod", Change(&[Path(0)], Repeatable)),
    row(91, "chmod", Change(&[Descriptor(0)], Repeatable)),
    row(268, "chmod", Change(&[At(0)], Repeatable)),
    row(452, "chmod", Change(&[At(0)], Repeatable)),
    row(92, "chown", Change(&[Path(0)], Repeatable)),
    row(94, "chown", Change(&[Path(0)], Repeatable)),
    row(93, "chown", Change(&[Descriptor(0)], Repeatable)),
    row(260, "chown", Change(&[At(0)], Repeatable)),
    row(132, "set the times of", Change(&[Path(0)], Repeatable)),
    row(235, "set the times of", Change(&[Path(0)], Repeatable)),
    row(261, "set the times of", Change(&[At(0)], Repeatable)),
    row(280, "set the times of", Change(&[At(0)], Repeatable)),
    // What processes share apart from files.
    row(30, "System V shared memory", Kind::Ipc(Ipc::Attach)),
    row(64, "a System V semaphore", Kind::Ipc(Ipc::Find)),
    row(65, "a System V semaphore", Kind::Ipc(Ipc::Use)),
    row(66, "a System V semaphore", Kind::Ipc(Ipc::Use)),
    row(220, "a System V semaphore", Kind::Ipc(Ipc::Use)),
    row(68, "a message queue", Kind::Ipc(Ipc::Find)),
    row(69, "a message queue", Kind::Ipc(Ipc::Use)),
    row(70, "a message queue", Kind::Ipc(Ipc::Use)),
    row(240, "a message queue", Kind::Ipc(Ipc::OpenQueue)),
    row(242, "a message queue", Kind::Ipc(Ipc::Use)),
    row(243, "a message queue", Kind::Ipc(Ipc::Use)),
    // Chance, and the machine.
    row(318, "getrandom", Ask(Counted(0, 1))),
    row(63, "uname", Ask(Fixed(0, 390))),
    row(99, "sysinfo", Ask(Fixed(0, 112))),
    row(204, "sched_getaffinity", Ask(Counted(2, 1))).ids(&[0]),
    row(98, "getrusage", Usage),
    row(100, "times", Times),
    // Identity.
    row(39, "getpid", OwnId),
    row(186, "gettid", OwnId),
    row(110, "getppid", ParentId),
    row(111, "getpgrp", Ask(Nothing)),
    row(121, "getpgid", Ask(Nothing)).ids(&[0]),
    row(124, "getsid", Ask(Nothing)).ids(&[0]),
    row(62, "kill", Kill).ids(&[0]),
    row(129, "kill", Kill).ids(&[0]),
    row(200, "tkill", NamesProcess).ids(&[0]),
    row(234, "tgkill", NamesProcess).ids(&[0, 1]),
    row(297, "rt_tgsigqueueinfo", NamesProcess).ids(&[0, 1]),
    row(109, "setpgid", NamesProcess).ids(&[0, 1]),
    row(140, "getpriority", NamesProcess).ids(&[1]),
    row(141, "setpriority", NamesProcess).ids(&[1]),
    row(142, "sched_setparam", NamesProcess).ids(&[0]),
    row(143, "sched_getparam", NamesProcess).ids(&[0]),
    row(144, "sched_setscheduler", NamesProcess).ids(&[0]),
    row(145, "sched_getscheduler", NamesProcess).ids(&[0]),
    row(203, "sched_setaffinity", NamesProcess).ids(&[0]),
    row(302, "prlimit", NamesProcess).ids(&[0]),
    row(310, "process_vm_readv", NamesProcess).ids(&[0]),
    row(311, "process_vm_writev", NamesProcess).ids(&[0]),
    row(434, "pidfd_open", NamesProcess).ids(&[0]),
    row(101, "ptrace", NamesProcess).ids(&[1]),
    // Children.
    row(56, "start a child", Spawn),
    row(57, "start a child", Spawn),
    row(58, "start a child", Spawn),
    row(435, "start a child", Spawn),
    row(61, "wait for a child", Wait),
    row(247, "wait for a child", Wait),
    row(59, "execve", Exec(2)),
    row(322, "execve", Exec(3)),
    row(231, "exit", Exit),
    // Signals and timers.
    row(13, "sigaction", Sigaction),
    row(128, "wait for a signal", AwaitSignal),
    row(127, "sigpending", PendingSignals),
    row(282, "signalfd", SignalDescriptor),
    row(289, "signalfd", SignalDescriptor),
    row(35, "nanosleep", Sleep(Some(1))),
    row(230, "clock_nanosleep", Sleep(Some(3))),
    row(34, "pause", Sleep(None)),
    row(130, "sigsuspend", Sleep(None)),
    row(7, "poll", Polls(Poll::List)),
    row(271, "poll", Polls(Poll::List)),
    row(23, "select", Polls(Poll::Sets)),
    row(270, "select", Polls(Poll::Sets)),
    row(232, "epoll_wait", Polls(Poll::Events)),
    row(281, "epoll_wait", Polls(Poll::Events)),
    row(441, "epoll_wait", Polls(Poll::Events)),
    row(202, "futex", Futex),
    row(37, "alarm", Timer(TimerCall::Alarm)),
    row(38, "setitimer", Timer(TimerCall::SetInterval)),
    row(36, "getitimer", Timer(TimerCall::GetInterval)),
    row(222, "timer_create", Timer(TimerCall::Create)),
    row(223, "timer_settime", Timer(TimerCall::Set)),
    row(224, "timer_gettime", Timer(TimerCall::Get)),
    row(225, "timer_getoverrun", Timer(TimerCall::Overrun)),
    row(226, "timer_delete", Timer(TimerCall::Delete)),
];

/// No row has a number as high.
pub const NUMBERS: usize = 511;

pub fn find(number: u64) -> Option<&'static Row> {
    const PLACES: [u8; NUMBERS] = {
        let (mut places, mut at) = ([u8::MAX; NUMBERS], 0);
        assert!(ROWS.len() < u8::MAX as usize);
        while at < ROWS.len() {
            assert!(places[ROWS[at].number as usize] == u8::MAX);
            places[ROWS[at].number as usize] = at as u8;
            at += 1;
        }
        places
    };
    static BY_NUMBER: [u8; NUMBERS] = PLACES;
    ROWS.get(usize::from(*BY_NUMBER.get(number as usize)?))
}
