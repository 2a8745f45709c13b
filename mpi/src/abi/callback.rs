//! Calling the program's own functions, each as its language expects.

use std::cell::Cell;
use std::mem::transmute;

use dalsegno_runtime::Turn;

use super::buffer::Address;
use super::caller::Caller;
use super::constants::*;
use super::handle::{Handle, Kind};
use super::opaque::{AttributeValue, Opaque, Width};
use super::status::{Status, Statuses};
use super::value::{HANDLE, INT, Value};

/// The standard ABI's `MPI_COMM_DUP_FN` is this number, and no function.
const DUPLICATE: usize = 1;
/// Where Open MPI's C++ library puts its function in the object of `MPI::ERRORS_THROW_EXCEPTIONS`.
const THROWER_OFFSET: usize = 0x58;

/// Its type is known from the call that took it.
#[derive(Clone, Copy)]
pub struct Function {
    address: usize,
    caller: Caller,
}

/// Those of an attribute key.
pub struct AttributeFunctions {
    pub copy: Function,
    pub delete: Function,
    /// Its width is that of the values which the functions take.
    pub extra: AttributeValue,
    /// MPICH's C++ library calls the two for us.
    pub proxies: Cell<Option<[Function; 2]>>,
}

/// Those of a generalized request.
pub struct RequestFunctions {
    pub query: Function,
    pub free: Function,
    pub cancel: Function,
    pub extra: Opaque,
}

/// Those of a data representation.
pub struct ConversionFunctions {
    pub read: Function,
    pub write: Function,
    pub extent: Function,
    pub extra: AttributeValue,
}

/// An argument that is passed by its address. A narrower one is its first bytes.
struct Variable(Cell<i64>);

impl Variable {
    fn new(number: impl Into<i64>) -> Self {
        Self(Cell::new(number.into()))
    }

    fn address(&self) -> i64 {
        self.0.as_ptr().expose_provenance() as i64
    }
}

impl Function {
    /// # Safety
    /// The promise of [`super`].
    pub unsafe fn new(address: usize, caller: Caller) -> Self {
        Self { address, caller }
    }

    /// The one that Open MPI's C++ library has registered to throw an exception. It is null in any other ABI.
    pub fn thrower(caller: Caller) -> Self {
        let object = (!caller.objects.is_null()).then(|| THROW_EXCEPTIONS.encode(HANDLE, caller) as usize);
        // SAFETY: the object is larger than the offset.
        let read = |object| unsafe { *std::ptr::with_exposed_provenance::<usize>(object + THROWER_OFFSET) };
        Self { address: object.map_or(0, read), caller }
    }

    pub fn is_null(self) -> bool {
        self.address == 0
    }

    /// # Safety
    /// The arrays hold `count` elements of the datatype, and `count` fits the function's type for it.
    pub unsafe fn reduce(
        self,
        proxy: Option<Self>,
        arrays: [*mut u8; 2],
        count: usize,
        datatype: TypeHandle,
    ) {
        let [input, in_out] = arrays.map(|array| array.expose_provenance() as i64);
        let (count, datatype) = (count as i64, datatype.encode(HANDLE, self.caller));
        let (count_variable, type_variable) = (Variable::new(count), Variable::new(datatype));
        match proxy {
            Some(proxy) if self.caller.objects.is_null() => {
                proxy.call_in_turn([input, in_out, count, datatype, self.word()])
            }
            // In Open MPI's C++ library it is the proxy that made the operation.
            other => {
                let own = other.map_or(0, Self::word);
                self.call_in_turn([input, in_out, count_variable.address(), type_variable.address(), own])
            }
        };
    }

    pub fn handle_error<K: Kind>(self, proxy: Option<Self>, object: Handle<K>, code: Code) {
        // As MPICH's C++ library numbers them.
        let kind =
            [CommKind::INDEX, FileKind::INDEX, WinKind::INDEX].iter().position(|&kind| kind == K::INDEX);
        let object = Variable::new(object.encode(HANDLE, self.caller));
        let code = Variable::new(code.encode(INT, self.caller));
        match proxy {
            Some(proxy) => {
                proxy.call([kind.unwrap_or(0) as i64, object.address(), code.address(), self.word()])
            }
            None => self.call([object.address(), code.address()]),
        };
    }

    /// C takes the value, and Fortran its address.
    fn pass(self, variable: &Variable) -> i64 {
        if self.caller.is_fortran { variable.address() } else { variable.0.get() }
    }

    fn word(self) -> i64 {
        self.address as i64
    }

    fn call_for_code<const N: usize>(self, arguments: [i64; N]) -> Code {
        self.call_or(0, arguments)
    }

    /// Fortran's result is one more argument, which is `unset` until the function sets it.
    fn call_or<const N: usize>(self, unset: i32, arguments: [i64; N]) -> Code {
        let (code, mut all) = (Variable::new(unset), [0; 8]);
        all[..N].copy_from_slice(&arguments);
        all[N.min(7)] |= if self.caller.is_fortran { code.address() } else { 0 };
        let returned = self.call(all);
        Code::decode(if self.caller.is_fortran { code.0.get() } else { returned.into() }, INT, self.caller)
    }

    /// Zero if there is no function.
    fn call<const N: usize>(self, arguments: [i64; N]) -> i32 {
        Turn::lend(|| self.call_in_turn(arguments))
    }

    /// No other thread gets into the library meanwhile.
    fn call_in_turn<const N: usize>(self, arguments: [i64; N]) -> i32 {
        type Type = Option<unsafe extern "C-unwind" fn(i64, i64, i64, i64, i64, i64, i64, i64) -> i32>;
        let [a, b, c, d, e, f, g, h] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: the methods of this module give each function the arguments of its type. All are words, and a
        // function does not notice further ones.
        unsafe {
            transmute::<usize, Type>(self.address).map_or(0, |function| function(a, b, c, d, e, f, g, h))
        }
    }
}

impl AttributeFunctions {
    /// The value for a duplicate of `owner`, if it is to have one.
    pub fn copy<K: Kind>(
        &self,
        owner: Handle<K>,
        key: KeyHandle,
        value: &AttributeValue,
    ) -> (Code, Option<AttributeValue>) {
        let (function, width, extra) = (self.copy, self.extra.width, self.extra.number);
        if function.address == DUPLICATE {
            return (MPI_SUCCESS, Some(*value));
        }
        let (owner, key) = (owner.encode(HANDLE, function.caller), key.encode(INT, function.caller));
        let (seen, [copy, wanted]) = (value.seen_as(width), [0, 0].map(Variable::new));
        let (out, flag) = (copy.address(), wanted.address());
        let code = match self.proxies.get().filter(|_| !function.is_null()) {
            Some([proxy, _]) => proxy.call_for_code([
                function.word(),
                owner,
                key,
                extra,
                value.width as i64,
                value.number,
                out,
                flag,
            ]),
            None if width == Width::Pointer => function.call_for_code([owner, key, extra, seen, out, flag]),
            None => {
                let variables = [owner, key, extra, seen].map(Variable::new);
                let [owner, key, extra, seen] = variables.each_ref().map(Variable::address);
                function.call_for_code([owner, key, extra, seen, out, flag])
            }
        };
        let number = if width == Width::Integer { (copy.0.get() as i32).into() } else { copy.0.get() };
        // A pointer into the old value would not outlive it.
        let copy =
            if width == Width::Pointer && number == seen { *value } else { AttributeValue { number, width } };
        (code, (wanted.0.get() != 0).then_some(copy))
    }

    pub fn delete<K: Kind>(&self, owner: Handle<K>, key: KeyHandle, value: &AttributeValue) -> Code {
        let (function, width, extra) = (self.delete, self.extra.width, self.extra.number);
        let (owner, key) = (owner.encode(HANDLE, function.caller), key.encode(INT, function.caller));
        let arguments = [owner, key, value.seen_as(width), extra];
        match self.proxies.get().filter(|_| !function.is_null()) {
            Some([_, proxy]) => {
                proxy.call_for_code([function.word(), owner, key, value.width as i64, value.number, extra])
            }
            None if width == Width::Pointer => function.call_for_code(arguments),
            None => function.call_for_code(arguments.map(Variable::new).each_ref().map(Variable::address)),
        }
    }
}

impl RequestFunctions {
    pub fn query(&self) -> (Code, Status) {
        let room = Cell::new([0i64; 4]);
        let address = room.as_ptr().expose_provenance();
        // SAFETY: there is room for a status of any ABI.
        let status = unsafe { Statuses::new(address, self.query.caller) };
        status.report(Status::EMPTY);
        let code = self.query.call_for_code([self.extra(), address as i64]);
        (code, status.get().unwrap_or(Status::EMPTY))
    }

    pub fn cancel(&self, is_complete: bool) -> Code {
        let variable = Variable::new(is_complete);
        let argument = if self.cancel.caller.is_fortran { variable.address() } else { is_complete.into() };
        self.cancel.call_for_code([self.extra(), argument])
    }

    pub fn free(&self) -> Code {
        self.free.call_for_code([self.extra()])
    }

    /// Fortran's is the address of the program's own variable.
    fn extra(&self) -> i64 {
        self.extra.word as i64
    }
}

impl ConversionFunctions {
    pub fn extent(&self, datatype: TypeHandle) -> (Code, i64) {
        let (function, extent) = (self.extent, Variable::new(0));
        let variables = [datatype.encode(HANDLE, function.caller), self.extra.number].map(Variable::new);
        let [datatype, extra] = variables.each_ref().map(|its| function.pass(its));
        (function.call_for_code([datatype, extent.address(), extra]), extent.0.get())
    }

    /// Converts so many basic values. `None` if the function is `MPI_CONVERSION_FN_NULL`, which in Fortran does nothing.
    pub fn convert(
        &self,
        is_write: bool,
        (buffer, datatype, values): (Address, TypeHandle, usize),
        file: &mut [u8],
    ) -> Option<Code> {
        const UNSET: i32 = i32::MIN;
        let function =
            Some(if is_write { self.write } else { self.read }).filter(|function| !function.is_null())?;
        let variables = [datatype.encode(HANDLE, function.caller), values as i64, 0, self.extra.number]
            .map(Variable::new);
        let [datatype, values, position, extra] = variables.each_ref().map(|its| function.pass(its));
        let file = file.as_mut_ptr().expose_provenance() as i64;
        let code = function.call_or(UNSET, [buffer.value(), datatype, values, file, position, extra]);
        (code != Code::Number(UNSET)).then_some(code)
    }
}
