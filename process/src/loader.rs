//! What the dynamic loader has loaded. Nothing here allocates with `malloc`, or needs glibc's constructor.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use elf::abi::{DT_GNU_HASH, DT_STRTAB, DT_SYMTAB};
use elf::dynamic::DynamicTable;
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::hash::GnuHashTable;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

/// The address of a symbol, or zero. A failed `dlsym` would allocate its complaint.
#[cfg(target_arch = "x86_64")]
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: this only reads an entry that the loader has filled.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $name, "\nmov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack),
            )
        };
        address
    }};
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! weak_symbol {
    ($name:literal) => {
        0usize
    };
}

pub fn has_mpi() -> bool {
    weak_symbol!("dalsegno_restore") != 0
}

/// Where each thread's `rseq` area is from its thread pointer, and its length, if glibc registers one.
pub fn sequence_area() -> Option<(i64, u32)> {
    /// The kernel's smallest. glibc may state only the part that is in use.
    const LEAST: u32 = 32;
    let (offset, len) =
        (weak_symbol!("__rseq_offset") as *const i64, weak_symbol!("__rseq_size") as *const u32);
    // SAFETY: those are the types of the loader's constants, and zero becomes `None`.
    let (offset, len) = unsafe { (offset.as_ref()?, len.as_ref()?) };
    (*len > 0).then_some((*offset, LEAST.max(*len)))
}

/// Whether the executable itself names this symbol.
pub fn program_imports(name: &CStr) -> bool {
    const STRINGS: u64 = 5;
    const STRINGS_LEN: u64 = 10;
    // SAFETY: the loader's `r_debug` is a version and the program's `link_map`: the offset of its addresses, its name, and
    // its dynamic section. That ends with a zero tag, and the loader has relocated it.
    unsafe {
        unsafe extern "C" {
            static _r_debug: [*const [usize; 3]; 2];
        }
        let Some(&[_, _, section]) = _r_debug[1].as_ref() else { return false };
        let entries = (0..).map(|at| *(section as *const [u64; 2]).add(at)).take_while(|&[tag, _]| tag != 0);
        let value = |wanted| entries.clone().find(|&[tag, _]| tag == wanted).map(|[_, value]| value as usize);
        value(STRINGS).zip(value(STRINGS_LEN)).is_some_and(|(start, len)| {
            memchr::memmem::find(
                std::slice::from_raw_parts(start as *const u8, len),
                name.to_bytes_with_nul(),
            )
            .is_some()
        })
    }
}

/// The addresses of C++'s file streams, as the shim has them.
pub fn file_streams() -> Vec<u64> {
    type List = Option<unsafe extern "C" fn(*mut u64, usize) -> usize>;
    let address = weak_symbol!("dalsegno_list_streams");
    // SAFETY: that is the function's type, and zero becomes `None`.
    let list = unsafe { std::mem::transmute::<usize, List>(address) };
    let mut addresses = Vec::new();
    loop {
        // SAFETY: it writes no more than it is given room for.
        let count = list.map_or(0, |list| unsafe { list(addresses.as_mut_ptr(), addresses.len()) });
        let fits = count <= addresses.len();
        addresses.resize(count, 0);
        if fits {
            return addresses;
        }
    }
}

/// The interpreter, in a process that has one.
pub struct Python {
    code: Range<usize>,
    has_turn: extern "C" fn() -> c_int,
    /// The functions that read a clock for the time limit of a lock.
    timekeepers: Vec<Range<usize>>,
}

pub static PYTHON: OnceLock<Python> = OnceLock::new();

impl Python {
    pub fn find() -> Option<Self> {
        let address = weak_symbol!("PyGILState_Check");
        let code =
            objects().into_iter().flat_map(|object| object.code).find(|code| code.contains(&address))?;
        // SAFETY: that is the function's type, and any thread may call it at any time.
        let has_turn = unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(address) };
        // Before 3.11, `time.monotonic` may use the last too.
        let internal =
            if weak_symbol!("Py_Version") == 0 { 0 } else { weak_symbol!("_PyTime_GetMonotonicClock") };
        let functions =
            [weak_symbol!("PyThread_acquire_lock_timed"), weak_symbol!("PyTime_MonotonicRaw"), internal];
        Some(Self { code, has_turn, timekeepers: functions.into_iter().filter_map(function_at).collect() })
    }

    /// Whether `caller` is the interpreter, waiting for a lock or for another thread's turn to end.
    pub fn is_waiting_at(&self, caller: usize) -> bool {
        self.code.contains(&caller)
            && ((self.has_turn)() == 0 || self.timekeepers.iter().any(|function| function.contains(&caller)))
    }
}

fn function_at(start: usize) -> Option<Range<usize>> {
    const WITH_SYMBOL: c_int = 1;
    let (mut about, mut entry) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut());
    // SAFETY: both places are valid, and the entry is null or in a loaded table of symbols.
    let entry = unsafe {
        libc::dladdr1(start as _, about.as_mut_ptr(), &raw mut entry, WITH_SYMBOL);
        entry.cast::<libc::Elf64_Sym>().as_ref()
    };
    entry.map(|entry| start..start + entry.st_size as usize)
}

/// Before glibc 2.34 this does allocate.
pub fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The program, or a library. It must stay loaded while this is used.
pub struct Object {
    pub path: PathBuf,
    /// What is added to the addresses in its file.
    pub base: usize,
    pub code: Vec<Range<usize>>,
    /// The address of the index of its unwind tables.
    pub unwind_index: Option<usize>,
    readable: Vec<Range<usize>>,
    writable: Vec<Range<usize>>,
    dynamic: Option<Range<usize>>,
}

impl Object {
    /// # Safety
    /// The loader has mapped the file's start at `header`. Linkers put the table of segments right after that.
    pub unsafe fn at(name: &CStr, header: *const libc::Elf64_Ehdr) -> Self {
        // SAFETY: as the caller promises.
        let headers: &[libc::Elf64_Phdr] = unsafe {
            std::slice::from_raw_parts(
                header.byte_add((*header).e_phoff as usize).cast(),
                (*header).e_phnum.into(),
            )
        };
        let first = headers.iter().find(|header| header.p_type == libc::PT_LOAD);
        Self::new(
            name,
            header as usize - first.map_or(0, |first| (first.p_vaddr - first.p_offset) as usize),
            headers,
        )
    }

    fn new(name: &CStr, base: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let segments = |kind, access| {
            let chosen =
                headers.iter().filter(move |header| header.p_type == kind && header.p_flags & access != 0);
            chosen.map(|header| {
                let start = base.wrapping_add(header.p_vaddr as usize);
                start..start + header.p_memsz as usize
            })
        };
        Self {
            path: OsStr::from_bytes(name.to_bytes()).into(),
            base,
            code: segments(libc::PT_LOAD, libc::PF_X).collect(),
            unwind_index: segments(libc::PT_GNU_EH_FRAME, libc::PF_R).next().map(|index| index.start),
            readable: segments(libc::PT_LOAD, libc::PF_R).collect(),
            writable: segments(libc::PT_LOAD, libc::PF_W).collect(),
            dynamic: segments(libc::PT_DYNAMIC, libc::PF_R).next(),
        }
    }

    /// Whether this is among its constants.
    pub fn has_text(&self, text: &str) -> bool {
        let constant = self.readable.iter().filter(|segment| !self.writable.contains(segment));
        let mut segments = constant.filter_map(|segment| self.loaded_from(segment.start));
        segments.any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }

    /// Where it has this function, if it exports it.
    pub fn function(&self, name: &str) -> Option<usize> {
        let table = |tag| self.loaded_from(self.dynamic(tag)?);
        let symbols = SymbolTable::new(LittleEndian, Class::ELF64, table(DT_SYMTAB)?);
        let hashes = GnuHashTable::new(LittleEndian, Class::ELF64, table(DT_GNU_HASH)?).ok()?;
        let (_, symbol) =
            hashes.find(name.as_bytes(), &symbols, &StringTable::new(table(DT_STRTAB)?)).ok()??;
        Some(self.base + symbol.st_value as usize).filter(|_| !symbol.is_undefined())
    }

    /// A value in its dynamic section. The loader has relocated those that point to tables.
    pub fn dynamic(&self, tag: i64) -> Option<usize> {
        let section = self.dynamic.as_ref()?;
        let entries = self.loaded_from(section.start)?.get(..section.len())?;
        let entries = DynamicTable::new(LittleEndian, Class::ELF64, entries);
        entries.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val() as usize)
    }

    /// From this address to the end of its segment.
    pub fn loaded_from(&self, address: usize) -> Option<&[u8]> {
        let segment = self.readable.iter().find(|segment| segment.contains(&address))?;
        // SAFETY: the loader has mapped the segment for reading.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, segment.end - address) })
    }
}

pub fn objects() -> Vec<Object> {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a whole description, and `found` is the vector below.
        let (object, name, headers, found) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object, CStr::from_ptr(object.dlpi_name), headers, &mut *found.cast::<Vec<Object>>())
        };
        found.push(Object::new(name, object.dlpi_addr as usize, headers));
        0
    }
    let mut found = Vec::new();
    // SAFETY: the callback has the right type, and keeps no pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// Replaces the random word that guards stack frames, and returns the old one. Frames leave it behind.
///
/// # Safety
/// No function that checks it may be running.
pub unsafe fn swap_canary(new: Option<u64>) -> u64 {
    let mut word = new.unwrap_or(0);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps it at this place, and the caller rules out frames that hold the old one.
    unsafe {
        match new {
            Some(_) => std::arch::asm!("xchg {}, qword ptr fs:[0x28]", inout(reg) word, options(nostack)),
            None => std::arch::asm!("mov {}, qword ptr fs:[0x28]", out(reg) word, options(nostack)),
        }
    }
    word
}
