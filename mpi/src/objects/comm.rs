//! Communicators.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use dalsegno_core::{Filter, Grid, Group, Neighbours, Rank};

use super::attributes::Attributes;
use super::errhandler::Errhandler;
use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::handles::{Ref, table};

table!(COMMS: Comm, CommKind, "communicator", MPI_ERR_COMM);

pub struct Comm {
    /// Not to be communicated on: its context may be the parent's.
    pub members: Group,
    /// Empty until `MPI_Comm_idup` has completed.
    pub group: OnceCell<Group>,
    pub errhandler: RefCell<Ref<Errhandler>>,
    pub topology: Option<Rc<(Topology, Neighbours)>>,
    pub attributes: Attributes,
    pub name: RefCell<Vec<u8>>,
}

pub enum Topology {
    Grid(Grid),
    /// Each node's edges end at its entry of `ends`.
    Graph {
        ends: Vec<i32>,
        edges: Vec<i32>,
    },
    Distributed {
        sources: Edges,
        destinations: Edges,
        weighted: bool,
    },
}

/// Ranks and weights.
pub type Edges = Vec<(i32, i32)>;

impl Comm {
    /// The largest tag.
    pub const TAG_UB: i32 = (1 << 30) - 1;

    pub fn new(group: Group, errhandler: Ref<Errhandler>) -> Self {
        Self {
            members: group.clone(),
            group: group.into(),
            errhandler: errhandler.into(),
            topology: None,
            attributes: Attributes::default(),
            name: RefCell::default(),
        }
    }

    pub fn child(&self, group: Group) -> Self {
        Self::new(group, self.errhandler.borrow().clone())
    }

    #[inline(always)]
    pub fn group(&self) -> Result<&Group> {
        self.group
            .get()
            .ok_or_else(|| failure!(MPI_ERR_COMM, "the MPI_Comm_idup that makes it has not completed"))
    }

    #[inline]
    pub fn me(&self) -> usize {
        self.members.me()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.size()
    }

    /// Checks a rank, which is of the error `class` if it is wrong.
    #[inline(always)]
    pub fn index(&self, rank: Peer, class: Code) -> Result<usize> {
        match rank {
            Peer::Number(rank) if (rank as usize) < self.size() => Ok(rank as usize),
            _ => Err(failure!(
                class,
                "there is no rank {rank}: the communicator has ranks 0 to {}",
                self.size() - 1
            )),
        }
    }

    /// As `index`, where only a plain rank can stand.
    pub fn member(&self, rank: i32) -> Result<usize> {
        self.index(Peer::Number(rank), MPI_ERR_RANK)
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn destination(&self, rank: Peer) -> Result<Option<Rank>> {
        match rank {
            MPI_PROC_NULL => Ok(None),
            _ => Ok(Some(self.members.member(self.index(rank, MPI_ERR_RANK)?)?)),
        }
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn filter(&self, source: Peer, tag: Tag) -> Result<Option<Filter>> {
        let tag = (tag != MPI_ANY_TAG).then(|| tag.checked()).transpose()?;
        let source = match source {
            MPI_PROC_NULL => return Ok(None),
            MPI_ANY_SOURCE => None,
            _ => Some(self.index(source, MPI_ERR_RANK)?),
        };
        Ok(Some(self.group()?.filter(source, tag)?))
    }

    #[inline(always)]
    pub fn status(&self, message: dalsegno_core::Status) -> Status {
        Status {
            source: Peer::Number(self.members.index_of(message.source) as i32),
            tag: Tag::Number(message.envelope.tag),
            bytes: message.envelope.len as usize,
            is_cancelled: false,
        }
    }
}

impl Failure {
    /// Names the communicator whose handler is to be called.
    #[cold]
    pub fn on(mut self, comm: Option<Ref<Comm>>) -> Self {
        self.0.comm = comm.map(|comm| comm as _);
        self
    }

    pub(super) fn take_comm(&mut self) -> Option<Ref<Comm>> {
        self.0.comm.take()?.downcast().ok()
    }
}

impl Tag {
    /// `None` unless a message can have it.
    #[inline(always)]
    pub fn valid(self) -> Option<i32> {
        match self {
            Self::Number(tag @ 0..=Comm::TAG_UB) => Some(tag),
            _ => None,
        }
    }

    #[inline]
    pub fn checked(self) -> Result<i32> {
        self.valid().ok_or_else(|| failure!(MPI_ERR_TAG, "the tag {self} is not from 0 to {}", Comm::TAG_UB))
    }
}
