//! Communicators.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use dalsegno_core::{Context, Filter, Grid, Group, Neighbours, Rank};

use super::attributes::Attributes;
use super::{Handler, Hints, SendBuffer};
use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};
use crate::handles::{Ref, table};

table!(COMMS: Comm, CommKind, "communicator", MPI_ERR_COMM);

/// A program may promise these, and nothing is made of it.
const HINTS: [(&str, &str); 4] = [
    ("mpi_assert_no_any_tag", "false"),
    ("mpi_assert_no_any_source", "false"),
    ("mpi_assert_exact_length", "false"),
    ("mpi_assert_allow_overtaking", "false"),
];

pub struct Comm {
    /// Not to be communicated on, nor is the next: their context may be the parent's.
    pub members: Group,
    /// Those that a message's ranks name: the members, or an intercommunicator's remote group.
    pub peers: Group,
    pub is_inter: bool,
    /// The two in their own context. Empty until `MPI_Comm_idup` has completed.
    pub groups: OnceCell<[Group; 2]>,
    pub errhandler: Handler<CommKind>,
    pub hints: Hints,
    pub buffer: SendBuffer,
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

/// The root of a collective, as this rank sees it.
#[derive(Clone, Copy)]
pub enum Root<'a> {
    Member(usize),
    /// In an intercommunicator: this rank, another of its group, or one of the remote group.
    Here(&'a Group),
    Beside,
    Remote(&'a Group, usize),
}

/// Ranks and weights.
pub type Edges = Vec<(i32, i32)>;

impl Comm {
    /// The largest tag.
    pub const TAG_UB: i32 = (1 << 30) - 1;

    /// It has the context of `members`.
    pub fn new(members: Group, remote: Option<Group>, errhandler: Handler<CommKind>) -> Result<Self> {
        let (is_inter, peers) =
            (remote.is_some(), remote.unwrap_or_else(|| members.clone()).in_context(members.context()));
        Ok(Self {
            groups: [members.clone(), peers.clone()].into(),
            members,
            peers,
            is_inter,
            errhandler,
            hints: Hints::new(&HINTS, MPI_INFO_NULL)?,
            buffer: SendBuffer::default(),
            topology: None,
            attributes: Attributes::default(),
            name: RefCell::default(),
        })
    }

    pub fn child(&self, members: Group, remote: Option<Group>) -> Result<Self> {
        Self::new(members, remote, self.errhandler.clone())
    }

    pub fn set_context(&self, context: Context) {
        self.groups.get_or_init(|| [&self.members, &self.peers].map(|group| group.in_context(context)));
    }

    /// The members.
    #[inline(always)]
    pub fn group(&self) -> Result<&Group> {
        Ok(&self.ready()?[0])
    }

    /// For a call that takes no intercommunicator.
    #[inline(always)]
    pub fn intra(&self) -> Result<&Group> {
        ensure!(!self.is_inter, MPI_ERR_COMM, "this call takes no intercommunicator");
        self.group()
    }

    #[inline(always)]
    pub fn remote(&self) -> Option<&Group> {
        self.is_inter.then_some(&self.peers)
    }

    /// All who take part in its collectives, in an order that they agree on.
    pub fn everyone(&self) -> Result<Group> {
        let group = self.group()?;
        Ok(self.remote().map_or_else(|| group.clone(), |remote| Self::unite(group, remote)))
    }

    /// In the context of `local`.
    pub fn unite(local: &Group, remote: &Group) -> Group {
        let is_first = local.find(0) < remote.find(0);
        let (first, second, before) =
            if is_first { (local, remote, 0) } else { (remote, local, remote.size()) };
        Group::listed(local.context(), first.members().chain(second.members()).collect(), before + local.me())
    }

    #[inline(always)]
    fn ready(&self) -> Result<&[Group; 2]> {
        self.groups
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

    #[inline(always)]
    pub fn root(&self, root: Peer) -> Result<Root<'_>> {
        match (self.remote(), root) {
            (None, _) => self.index(root, MPI_ERR_ROOT).map(Root::Member),
            (Some(remote), MPI_ROOT) => Ok(Root::Here(remote)),
            (Some(_), MPI_PROC_NULL) => Ok(Root::Beside),
            (Some(remote), _) => Ok(Root::Remote(remote, self.index(root, MPI_ERR_ROOT)?)),
        }
    }

    /// Checks a peer's rank, which is of the error `class` if it is wrong.
    #[inline(always)]
    pub fn index(&self, rank: Peer, class: Code) -> Result<usize> {
        match rank {
            Peer::Number(rank) if (rank as usize) < self.peers.size() => Ok(rank as usize),
            _ => Err(failure!(
                class,
                "there is no rank {rank}: the communicator has ranks 0 to {}",
                self.peers.size() - 1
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
            _ => Ok(Some(self.peers.member(self.index(rank, MPI_ERR_RANK)?)?)),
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
        Ok(Some(self.ready()?[1].filter(source, tag)?))
    }

    #[inline(always)]
    pub fn status(&self, message: dalsegno_core::Status) -> Status {
        Status {
            source: Peer::Number(self.peers.index_of(message.source) as i32),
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
