//! Windows, over the engine's one-sided calls.

mod accumulate;
mod epochs;
mod memory;

use std::cell::RefCell;

pub use accumulate::{operation, update};
use bytemuck::{bytes_of, cast_slice_mut};
use dalsegno_core::{Collectives, Communicators, Context, Group, Rank};
pub use epochs::{Epochs, Permission};
pub use memory::Memory;

use crate::abi::*;
use crate::failure::{Result, ensure, failure};
use crate::handles::table;
use crate::objects::attributes::Attributes;
use crate::objects::{Comm, Handler, Hints};
use crate::process::{engine, runtime};

table!(WINDOWS: Window, WinKind, "window", MPI_ERR_WIN);

/// Only the last changes anything.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

pub struct Window {
    /// It has a context of its own.
    pub group: Group,
    pub flavor: Flavor,
    /// Each member's size and unit of displacement.
    pub extents: Vec<[i64; 2]>,
    pub memory: Memory,
    pub epochs: RefCell<Epochs>,
    pub predefined: [(KeyHandle, AttributeValue); 5],
    pub attributes: Attributes,
    pub errhandler: Handler<WinKind>,
    pub hints: Hints,
    pub name: RefCell<Vec<u8>>,
}

impl Window {
    /// Collective. `base` counts only for `MPI_Win_create`.
    pub fn open(
        comm: &Comm,
        flavor: Flavor,
        (base, size, unit): (Address, i64, i64),
        info: InfoHandle,
    ) -> Result<Self> {
        let (parent, hints) = (comm.intra()?, Hints::new(&HINTS, info)?);
        ensure!(size >= 0, MPI_ERR_SIZE, "the size {size} is negative");
        ensure!(unit > 0, MPI_ERR_DISP, "the unit of displacement, {unit}, is not positive");
        ensure!(
            flavor != MPI_WIN_FLAVOR_CREATE || size == 0 || base != Address::NULL,
            MPI_ERR_ARG,
            "the base is a null pointer"
        );
        let (group, mut extents) = (runtime()?.duplicate(parent)?, vec![[0; 2]; parent.size()]);
        runtime()?.allgather(&group, bytes_of(&[size, unit]), cast_slice_mut(&mut extents))?;
        let memory = match flavor {
            MPI_WIN_FLAVOR_SHARED if group.size() > 1 => {
                Memory::share(&group, &extents, hints.get("alloc_shared_noncontig") == Some(true))
            }
            MPI_WIN_FLAVOR_SHARED | MPI_WIN_FLAVOR_ALLOCATE => Memory::allocate(size),
            _ => Ok(Memory::Programs(base)),
        };
        let (context, base) =
            (group.context(), memory.as_ref().map_or(Address::NULL, |memory| memory.base(group.me())));
        engine(|engine| {
            engine.open_window(context, base.pointer(), update);
            // SAFETY: the memory lives as long as the window, or the program promises that.
            (memory.is_ok() && size > 0).then(|| unsafe { engine.attach(context, 0..size) }).transpose()
        })?;
        let served =
            if group.size() > 1 { runtime()?.start_progress_thread().map_err(Into::into) } else { Ok(()) };
        // No member goes on before all have opened it.
        let memory = crate::failure::share(&group, served.and(memory)).inspect_err(|_| _ = close(context))?;
        let value = |number: i64, width| AttributeValue { number, width };
        let constant = |number: i32| value(number.into(), Width::Integer);
        Ok(Self {
            predefined: [
                (MPI_WIN_BASE, value(base.value(), Width::Pointer)),
                (MPI_WIN_SIZE, value(size, Width::Address)),
                (MPI_WIN_DISP_UNIT, value(unit, Width::Integer)),
                (MPI_WIN_CREATE_FLAVOR, constant(flavor.number(Abi::current()))),
                (MPI_WIN_MODEL, constant(MPI_WIN_UNIFIED.number(Abi::current()))),
            ],
            errhandler: Handler::new(MPI_ERRORS_ARE_FATAL)?,
            epochs: RefCell::default(),
            attributes: Attributes::default(),
            name: RefCell::default(),
            group,
            flavor,
            extents,
            memory,
            hints,
        })
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.group.context()
    }

    /// Its index and its rank in the job, or `None` for `MPI_PROC_NULL`.
    #[inline]
    pub fn target(&self, rank: Peer) -> Result<Option<(usize, Rank)>> {
        let found = match rank {
            MPI_PROC_NULL => return Ok(None),
            Peer::Number(index) => self.group.find(index as usize).map(|rank| (index as usize, rank)),
            _ => None,
        };
        found.map(Some).ok_or_else(|| {
            failure!(
                MPI_ERR_RANK,
                "there is no rank {rank}: the window has ranks 0 to {}",
                self.group.size() - 1
            )
        })
    }
}

pub fn close(window: Context) -> Result<()> {
    engine(|engine| {
        engine.close_window(window);
        Ok(())
    })
}
