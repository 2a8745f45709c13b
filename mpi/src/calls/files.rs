//! Opening files, their views and pointers, and questions about them.

use dalsegno_core::{Collectives, Communicators, Group};

use super::info::check_hints;
use super::prelude::*;
use crate::failure::share;
use crate::files::{self, FILES, File, FileView, HINTS, Representation, Shared, Storage};
use crate::objects::Hints;

pub use register_datarep as register_datarep_c;

const ACCESSES: [Size; 3] = [MPI_MODE_RDONLY, MPI_MODE_WRONLY, MPI_MODE_RDWR];
const OPTIONS: [Size; 6] = [
    MPI_MODE_CREATE,
    MPI_MODE_EXCL,
    MPI_MODE_DELETE_ON_CLOSE,
    MPI_MODE_UNIQUE_OPEN,
    MPI_MODE_SEQUENTIAL,
    MPI_MODE_APPEND,
];

pub fn file_open(
    comm: CommHandle,
    filename: Text,
    amode: i32,
    info: InfoHandle,
    fh: Out<FileHandle>,
) -> Result<()> {
    let (comm, name, hints) = (COMMS.get(comm)?, filename.stripped()?, Hints::new(&HINTS, info)?);
    fh.set(MPI_FILE_NULL)?;
    let group = runtime()?.duplicate(comm.intra()?)?;
    // Members may have different ABIs.
    let flags = [&ACCESSES[..], &OPTIONS[..]]
        .concat()
        .into_iter()
        .fold(0, |flags, flag| 2 * flags + i64::from(flag.is_in(amode)));
    let checked = check_same(&group, flags, "access modes").and(check_mode(amode));
    let open = |is_first| Storage::open(name, amode, is_first, group.size() > 1);
    let first = share(&group, checked.and_then(|()| (group.me() == 0).then(|| open(true)).transpose()))?;
    let opened = first.map_or_else(|| open(false), Ok).and_then(|storage| {
        let end = if MPI_MODE_APPEND.is_in(amode) { storage.size()? } else { 0 };
        Ok((storage, end, Shared::open(&group, end)?))
    });
    let (storage, position, shared) = share(&group, opened)?;
    let (view, errhandler, (is_atomic, begun)) =
        (FileView::whole()?.into(), files::default_handler()?.clone(), Default::default());
    fh.set(
        FILES
            .insert(File {
                group,
                storage,
                mode: amode,
                view,
                position: position.into(),
                shared,
                is_atomic,
                begun,
                errhandler,
                hints,
            })?
            .handle,
    )
}

pub fn file_close(fh: Out<FileHandle>) -> Result<()> {
    let file = FILES.get_own(fh.cell()?.get())?;
    runtime()?.barrier(&file.group)?;
    let removed = match MPI_MODE_DELETE_ON_CLOSE.is_in(file.mode) {
        true => on_first(&file, || Storage::remove(&file.storage.path)),
        false => Ok(()),
    };
    fh.set(FILES.release(&file)).and(removed)
}

pub fn file_delete(filename: Text, info: InfoHandle) -> Result<()> {
    check_hints(info).and_then(|()| Storage::remove(Storage::path_of(filename.stripped()?)))
}

pub fn file_set_size(fh: FileHandle, size: i64) -> Result<()> {
    resize(fh, size, Storage::set_size)
}

pub fn file_preallocate(fh: FileHandle, size: i64) -> Result<()> {
    resize(fh, size, Storage::reserve)
}

pub fn file_get_size(fh: FileHandle, size: Out<i64>) -> Result<()> {
    size.set(FILES.get(fh)?.storage.size()?)
}

pub fn file_get_group(fh: FileHandle, group: Out<GroupHandle>) -> Result<()> {
    super::groups::give(FILES.get(fh)?.group.members(), group)
}

pub fn file_get_amode(fh: FileHandle, amode: Out<i32>) -> Result<()> {
    amode.set(FILES.get(fh)?.mode)
}

pub fn file_set_info(fh: FileHandle, info: InfoHandle) -> Result<()> {
    FILES.get(fh)?.hints.set(info)
}

pub fn file_get_info(fh: FileHandle, info_used: Out<InfoHandle>) -> Result<()> {
    FILES.get(fh)?.hints.report(info_used)
}

pub fn file_set_view(
    fh: FileHandle,
    disp: i64,
    etype: TypeHandle,
    filetype: TypeHandle,
    datarep: Text,
    info: InfoHandle,
) -> Result<()> {
    let file = FILES.get(fh)?;
    let is_sequential = MPI_MODE_SEQUENTIAL.is_in(file.mode);
    if is_sequential {
        runtime()?.barrier(&file.group)?;
    }
    let make = || {
        let is_current = is_sequential && disp == MPI_DISPLACEMENT_CURRENT.get() as i64;
        let disp = if is_current {
            file.shared.advance(0).and_then(|at| file.view.borrow().byte_offset(at))?
        } else {
            disp
        };
        file.hints.set(info)?;
        let view = FileView::new(disp, etype, filetype, Representation::named(datarep.bytes()?)?)?;
        // Open MPI takes any order.
        if Abi::current() != Abi::OpenMpi {
            view.check_order(!MPI_MODE_RDONLY.is_in(file.mode))?;
        }
        Ok(view)
    };
    file.view.replace(share(&file.group, make())?);
    file.position.set(0);
    on_first(&file, || file.shared.set(0))
}

pub fn file_get_view(
    fh: FileHandle,
    disp: Out<i64>,
    etype: Out<TypeHandle>,
    filetype: Out<TypeHandle>,
    datarep: TextOut,
) -> Result<()> {
    let view = FILES.get(fh)?.view.borrow().clone();
    let (etype, filetype) = (etype.cell()?, filetype.cell()?);
    disp.set(view.displacement).and(datarep.set(MPI_MAX_DATAREP_STRING.get(), view.representation.name()))?;
    etype.set(TYPES.share(&view.etype));
    filetype.set(TYPES.share(&view.filetype));
    Ok(())
}

pub fn file_seek(fh: FileHandle, offset: i64, whence: Whence) -> Result<()> {
    let file = seekable(fh)?;
    sought(&file, offset, whence, || Ok(file.position.get())).map(|position| file.position.set(position))
}

pub fn file_seek_shared(fh: FileHandle, offset: i64, whence: Whence) -> Result<()> {
    let file = seekable(fh)?;
    check_same(&file.group, offset, "offsets")?;
    on_first(&file, || file.shared.set(sought(&file, offset, whence, || file.shared.advance(0))?))
}

pub fn file_get_position(fh: FileHandle, offset: Out<i64>) -> Result<()> {
    offset.set(seekable(fh)?.position.get())
}

pub fn file_get_position_shared(fh: FileHandle, offset: Out<i64>) -> Result<()> {
    offset.set(FILES.get(fh)?.shared.advance(0)?)
}

pub fn file_get_byte_offset(fh: FileHandle, offset: i64, disp: Out<i64>) -> Result<()> {
    disp.set(FILES.get(fh)?.view.borrow().byte_offset(offset)?)
}

pub fn file_get_type_extent(fh: FileHandle, datatype: TypeHandle, extent: Out<i64>) -> Result<()> {
    let representation = FILES.get(fh)?.view.borrow().representation.clone();
    extent.set(representation.lay_out(&*TYPES.get(datatype)?)?.extent() as i64)
}

pub fn file_set_atomicity(fh: FileHandle, flag: i32) -> Result<()> {
    let file = FILES.get(fh)?;
    check_same(&file.group, (flag != 0).into(), "flags").map(|()| file.is_atomic.set(flag != 0))
}

pub fn file_get_atomicity(fh: FileHandle, flag: Out<i32>) -> Result<()> {
    flag.set(FILES.get(fh)?.is_atomic.get().into())
}

pub fn file_sync(fh: FileHandle) -> Result<()> {
    FILES.get(fh)?.storage.sync()
}

pub fn register_datarep(
    datarep: Text,
    read: Function,
    write: Function,
    extent: Function,
    extra: Opaque,
) -> Result<()> {
    files::register(
        datarep.bytes()?,
        ConversionFunctions { read, write, extent, extra: extra.value(Width::Address)? },
    )
}

/// For a call that uses the rank's own pointer, or an offset.
pub(super) fn seekable(fh: FileHandle) -> Result<Ref<File>> {
    let file = FILES.get(fh)?;
    ensure!(
        !MPI_MODE_SEQUENTIAL.is_in(file.mode),
        MPI_ERR_UNSUPPORTED_OPERATION,
        "the file is open for sequential access"
    );
    Ok(file)
}

/// Collective: the first member does the work, and all wait for its result.
fn on_first(file: &File, work: impl FnOnce() -> Result<()>) -> Result<()> {
    share(&file.group, if file.group.me() == 0 { work() } else { Ok(()) })
}

fn sought(file: &File, offset: i64, whence: Whence, current: impl FnOnce() -> Result<i64>) -> Result<i64> {
    let base = match whence {
        MPI_SEEK_SET => 0,
        MPI_SEEK_CUR => current()?,
        MPI_SEEK_END => file.storage.size().and_then(|size| file.view.borrow().end_at(size))?,
        Whence::Number(_) => return Err(failure!(MPI_ERR_ARG, "{whence} is no place to seek from")),
    };
    base.checked_add(offset)
        .filter(|&sum| sum >= 0)
        .ok_or_else(|| failure!(MPI_ERR_ARG, "the offset {offset} leads out of the view"))
}

fn resize(fh: FileHandle, size: i64, change: fn(&Storage, i64) -> Result<()>) -> Result<()> {
    let file = seekable(fh)?;
    check_same(&file.group, size, "sizes")?;
    ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
    ensure!(!MPI_MODE_RDONLY.is_in(file.mode), MPI_ERR_READ_ONLY, "the file is open only for reading");
    on_first(&file, || change(&file.storage, size))
}

/// Collective, and no member leaves it before all have come.
fn check_same(group: &Group, value: i64, what: &str) -> Result<()> {
    let mut range = [[value, value]];
    runtime()?.allreduce(group, &mut range, |one, other| [one[0].min(other[0]), one[1].max(other[1])])?;
    ensure!(range[0][0] == range[0][1], MPI_ERR_NOT_SAME, "the ranks have given different {what}");
    Ok(())
}

fn check_mode(mode: i32) -> Result<()> {
    let has = |flag: Size| flag.is_in(mode);
    ensure!(
        Size::cover(&[&ACCESSES[..], &OPTIONS[..]].concat(), mode),
        MPI_ERR_AMODE,
        "{mode} is no access mode"
    );
    ensure!(
        ACCESSES.into_iter().filter(|&flag| has(flag)).count() == 1,
        MPI_ERR_AMODE,
        "the mode needs exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
    );
    ensure!(
        !(has(MPI_MODE_RDONLY) && (has(MPI_MODE_CREATE) || has(MPI_MODE_EXCL))),
        MPI_ERR_AMODE,
        "a file that is only read cannot be created"
    );
    ensure!(
        !(has(MPI_MODE_RDWR) && has(MPI_MODE_SEQUENTIAL)),
        MPI_ERR_AMODE,
        "a sequential file cannot be both read and written"
    );
    Ok(())
}
