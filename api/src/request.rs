//! Non-blocking calls. Their buffers are lent to a scope, which ends every request before it
//! returns. So a request that is dropped or forgotten leaves no dangling buffer.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::rc::Rc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use dalsegno_core::{Completion, Group, Loan, LoanMut, RequestId, SendMode};
use dalsegno_runtime::{RankEngine, Runtime};
use slab::Slab;

use crate::{Communicator, Error, MessagingError, Result, Status, Tag};

/// Runs `body`, in which requests may borrow buffers from outside.
///
/// If it succeeds, requests still pending are waited for. If it fails, their receives are cancelled
/// and their sends left to finish on their own.
///
/// ```
/// # fn main() -> dalsegno::Result<()> {
/// # let job = dalsegno::init()?;
/// # let world = job.world();
/// let (right, left) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
/// let (mine, mut theirs) = ([1.5, 2.5], [0.0; 2]);
/// dalsegno::scope(|scope| {
///     world.irecv(scope, &mut theirs, left, 0)?;
///     world.isend(scope, &mine, right, 0)?;
///     Ok(())
/// })?;
/// assert_eq!(theirs, mine);
/// # job.finalize()
/// # }
/// ```
pub fn scope<'buffers, R>(body: impl FnOnce(&Scope<'buffers>) -> Result<R>) -> Result<R> {
    let scope = Scope { pending: Pending::default(), buffers: PhantomData };
    let result = body(&scope)?;
    let slots = scope.pending.0.borrow().capacity();
    for slot in 0..slots {
        if scope.pending.0.borrow().contains(slot) {
            Handle { pending: &scope.pending, slot }.wait()?;
        }
    }
    Ok(result)
}

/// See [`scope`].
pub struct Scope<'buffers> {
    pending: Pending,
    /// Invariant, so that it cannot be shortened to the life of a buffer inside the scope.
    buffers: PhantomData<&'buffers mut &'buffers ()>,
}

#[derive(Default)]
struct Pending(RefCell<Slab<(Rc<Runtime>, RequestId)>>);

impl Drop for Pending {
    fn drop(&mut self) {
        for (runtime, id) in self.0.get_mut().drain() {
            // This fails only inside another call, where no request can have been started.
            let _ = runtime.with(|engine| {
                if std::thread::panicking() {
                    engine.poison()
                } else {
                    engine.abandon(id)
                }
                Ok(())
            });
        }
    }
}

/// A pending request of any kind, for [`wait_any`] and [`test_any`].
#[derive(Clone, Copy)]
pub struct Handle<'scope> {
    pending: &'scope Pending,
    slot: usize,
}

impl Handle<'_> {
    fn parts(self) -> (Rc<Runtime>, RequestId) {
        self.pending.0.borrow()[self.slot].clone()
    }

    fn with<T>(self, call: impl FnOnce(&mut RankEngine, RequestId) -> dalsegno_core::Result<T>) -> Result<T> {
        let (runtime, id) = self.parts();
        runtime.with(|engine| call(engine, id))
    }

    /// The scope forgets the request only once the engine has it, and `wait` then ends the loan.
    pub(crate) fn wait(self) -> Result<Completion> {
        self.with(|engine, id| {
            self.pending.0.borrow_mut().remove(self.slot);
            engine.wait(id)
        })
    }
}

/// What all requests have in common.
pub trait Request {
    fn handle(&self) -> Handle<'_>;

    /// Whether the request is done, so that waiting for it returns at once.
    fn test(&self) -> Result<bool> {
        self.handle().with(|engine, id| engine.test(id))
    }
}

impl Request for Handle<'_> {
    fn handle(&self) -> Handle<'_> {
        *self
    }
}

/// Waits until one of the requests is done, and returns its index. Then wait for that one.
pub fn wait_any<R: Request>(requests: &[R]) -> Result<usize> {
    let (runtime, ids) = collect(requests)?;
    runtime.with(|engine| engine.wait_any(&ids))
}

/// The index of a request that is done, if any is.
pub fn test_any<R: Request>(requests: &[R]) -> Result<Option<usize>> {
    let (runtime, ids) = collect(requests)?;
    runtime.with(|engine| engine.test_any(&ids))
}

/// Whether all the requests are done.
pub fn test_all<R: Request>(requests: &[R]) -> Result<bool> {
    let (runtime, ids) = collect(requests)?;
    runtime.with(|engine| engine.test_all(&ids))
}

/// Waits until one of the requests is done, and returns the indices of all that are.
pub fn wait_some<R: Request>(requests: &[R]) -> Result<Vec<usize>> {
    let ((runtime, ids), mut done) = (collect(requests)?, Vec::new());
    runtime.with(|engine| engine.wait_some(&ids, &mut done)).map(|()| done)
}

/// The indices of the requests that are done.
pub fn test_some<R: Request>(requests: &[R]) -> Result<Vec<usize>> {
    let ((runtime, ids), mut done) = (collect(requests)?, Vec::new());
    runtime.with(|engine| engine.test_some(&ids, &mut done)).map(|()| done)
}

fn collect<R: Request>(requests: &[R]) -> Result<(Rc<Runtime>, Vec<RequestId>)> {
    let (runtime, _) = requests.first().ok_or(MessagingError::NoRequests)?.handle().parts();
    let ids = requests.iter().map(|request| match request.handle().parts() {
        (its, id) if Rc::ptr_eq(&its, &runtime) => Ok(id),
        _ => Err(Error::Misuse("the requests belong to different jobs")),
    });
    let ids = ids.collect::<Result<_>>()?;
    Ok((runtime, ids))
}

pub struct SendRequest<'scope>(Handle<'scope>);

impl SendRequest<'_> {
    pub fn wait(self) -> Result<()> {
        self.0.wait().map(drop)
    }
}

impl Request for SendRequest<'_> {
    fn handle(&self) -> Handle<'_> {
        self.0
    }
}

pub struct ReceiveRequest<'scope, 'buffers, T> {
    handle: Handle<'scope>,
    group: Group,
    buffer: NonNull<[T]>,
    borrow: PhantomData<&'buffers mut [T]>,
}

impl<'buffers, T> ReceiveRequest<'_, 'buffers, T> {
    /// Waits for the message, and gives the whole buffer back.
    pub fn wait(self) -> Result<(&'buffers mut [T], Status)> {
        let (buffer, status) = self.finish()?;
        Ok((buffer, status.ok_or(MessagingError::UnknownRequest)?))
    }

    /// Ends the receive, and gives the buffer back. If it had matched already, its message is
    /// received all the same, and there is a status.
    pub fn cancel(self) -> Result<(&'buffers mut [T], Option<Status>)> {
        self.handle.with(|engine, id| engine.cancel(id))?;
        self.finish()
    }

    fn finish(mut self) -> Result<(&'buffers mut [T], Option<Status>)> {
        let status = match self.handle.wait()? {
            Completion::Received(message) => Some(Status::new(&self.group, message)),
            Completion::Sent | Completion::Cancelled => None,
        };
        // SAFETY: the buffer was borrowed for `'buffers`, and its loan ended with the request.
        Ok((unsafe { self.buffer.as_mut() }, status))
    }
}

impl<T> Request for ReceiveRequest<'_, '_, T> {
    fn handle(&self) -> Handle<'_> {
        self.handle
    }
}

impl Communicator {
    /// Starts a send. It completes when [`Communicator::send`] would return.
    pub fn isend<'scope, 'buffers, T: Pod>(
        &self,
        scope: &'scope Scope<'buffers>,
        data: &'buffers [T],
        to: usize,
        tag: Tag,
    ) -> Result<SendRequest<'scope>> {
        self.start_send(scope, cast_slice(data), to, tag, SendMode::Standard)
    }

    /// Starts a send that completes once a receive has matched it.
    pub fn issend<'scope, 'buffers, T: Pod>(
        &self,
        scope: &'scope Scope<'buffers>,
        data: &'buffers [T],
        to: usize,
        tag: Tag,
    ) -> Result<SendRequest<'scope>> {
        self.start_send(scope, cast_slice(data), to, tag, SendMode::Synchronous)
    }

    /// Starts a receive.
    pub fn irecv<'scope, 'buffers, T: Pod>(
        &self,
        scope: &'scope Scope<'buffers>,
        buffer: &'buffers mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<ReceiveRequest<'scope, 'buffers, T>> {
        let filter = self.group.filter(from.into(), tag.into())?;
        let mut buffer = NonNull::from(buffer);
        // SAFETY: the buffer is ours for `'buffers`, and the scope ends the request before that does.
        let loan = unsafe { LoanMut::new(cast_slice_mut(buffer.as_mut())) };
        let handle = self.track(scope, self.runtime.with(|engine| engine.irecv(loan, filter))?);
        Ok(ReceiveRequest { handle, group: self.group.clone(), buffer, borrow: PhantomData })
    }

    fn start_send<'scope, 'buffers>(
        &self,
        scope: &'scope Scope<'buffers>,
        bytes: &'buffers [u8],
        to: usize,
        tag: Tag,
        mode: SendMode,
    ) -> Result<SendRequest<'scope>> {
        let to = self.group.member(to)?;
        // SAFETY: the bytes are borrowed for `'buffers`, and the scope ends the request before that does.
        let loan = unsafe { Loan::new(bytes) };
        let id = self.runtime.with(|engine| engine.isend(loan, to, self.group.context(), tag, mode))?;
        Ok(SendRequest(self.track(scope, id)))
    }

    pub(crate) fn track<'scope>(&self, scope: &'scope Scope<'_>, id: RequestId) -> Handle<'scope> {
        Handle {
            pending: &scope.pending,
            slot: scope.pending.0.borrow_mut().insert((Rc::clone(&self.runtime), id)),
        }
    }
}
