//! `mpif.h` and the modules `mpi` and `mpi_f08`, with MPICH's binary interface.

use crate::calls::{Call, Form, Parameter, Role, Support, calls};
use crate::header::{Defined, fortran_constants};

/// The template's repeated parts, and what takes the place of `#` in each. `$` is the name before a colon.
const REPEATED: [(&str, &str); 4] = [
    ("@EACH_TYPE\n", "Comm Datatype Errhandler File Group Info Message Op Request Session Win"),
    ("@EACH_HOLDER\n", "Comm:Comm Type:Datatype Win:Win"),
    ("@EACH_REPORTER\n", "Comm:Comm File:File Session:Session Win:Win"),
    (
        "@EACH_KIND\n",
        "text:character(*) logical:logical i1:integer(1) i2:integer(2) i4:integer(4) i8:integer(8) r4:real(4) \
         r8:real(8) r16:real(16) c4:complex(4) c8:complex(8) c16:complex(16)",
    ),
];
const LOGICALS: [&str; 7] = ["flag", "commute", "reorder", "periods", "remain_dims", "weighted", "high"];
/// Beside the `const` ones, and those that are named as arrays.
const ARRAYS: [&str; 11] = [
    "dims",
    "periods",
    "coords",
    "edges",
    "neighbors",
    "sources",
    "sourceweights",
    "destinations",
    "destweights",
    "ranks2",
    "f_status",
];
/// Their attribute values are default integers.
const OLD_ATTRIBUTES: [&str; 3] = ["Keyval_create", "Attr_put", "Attr_get"];

/// It is valid in both source forms.
pub fn header() -> String {
    let constants: String =
        fortran_constants().map(|its| format!("      {}\n", integer_constant(&its))).collect();
    include_str!("../mpif.h.in").replace("@CONSTANTS@\n", &constants)
}

pub fn modules() -> String {
    let calls: Vec<_> = calls().into_iter().filter(|call| call.support != Support::Undeclared).collect();
    let typed_constant = |its: Defined| match its.handle {
        Some(kind) => format!("type({kind}), parameter :: {} = {kind}({})\n", its.name, its.value),
        None => integer_constant(&its) + "\n",
    };
    let is_subroutine = |call: &&Call| call.has_ierror() || call.name == "Pcontrol";
    let plain = calls.iter().filter(is_subroutine).filter(|call| call.small_form().is_none());
    let modern = calls.iter().filter(is_subroutine).filter(|call| is_distinct(call, &calls));
    REPEATED
        .into_iter()
        .fold(include_str!("../modules.f90.in").to_owned(), repeat)
        .replace("@INTERFACES@\n", &plain.filter_map(plain_interfaces).collect::<String>())
        .replace("@F08_CONSTANTS@\n", &fortran_constants().map(typed_constant).collect::<String>())
        .replace("@F08_INTERFACES@\n", &modern.filter_map(modern_interfaces).collect::<String>())
}

fn repeat(mut source: String, (mark, items): (&str, &str)) -> String {
    while let Some((before, rest)) = source.split_once(mark) {
        let (part, after) = rest.split_once("@END\n").expect("the end of a repeated part");
        let fill = |item: &str| {
            let (name, text) = item.split_once(':').unwrap_or(("", item));
            part.replace('$', name).replace('#', text)
        };
        source = [before, &items.split(' ').map(fill).collect::<String>(), after].concat();
    }
    source
}

fn integer_constant(constant: &Defined) -> String {
    let kind = if constant.name == "MPI_DISPLACEMENT_CURRENT" { "(8)" } else { "" };
    format!("integer{kind}, parameter :: {} = {}", constant.name, constant.value)
}

/// An address and a large count are of one kind, so some large-count forms are no other procedure.
fn is_distinct(call: &Call, all: &[Call]) -> bool {
    let ints = |call: &Call| call.parameters.iter().filter(|its| its.base == "int").count();
    call.name == "Op_create_c"
        || !all.iter().any(|its| Some(its.name) == call.small_form() && ints(its) == ints(call))
}

fn plain_interfaces(call: &Call) -> Option<String> {
    let parameters = call.in_fortran()?;
    let declare = |&(_, parameter): &(usize, &Parameter)| {
        let (name, of) = (parameter.name, declared_type(call, parameter, false));
        // Programs pass scalars for arrays, integers for logicals, and numbers of all kinds beside buffers.
        match parameter.role {
            Role::Text | Role::Words | Role::Function => {
                format!("{of} :: {name}{}\n", shape(call, parameter))
            }
            _ if call.has_buffer()
                || !shape(call, parameter).is_empty()
                || is_untyped(parameter)
                || of == "logical" =>
            {
                format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*) :: {name}(*)\n")
            }
            _ => format!("{of} :: {name}\n"),
        }
    };
    let body = parameters.iter().map(declare).collect::<String>()
        + if call.has_ierror() { "integer :: ierror\n" } else { "" };
    Some(
        ["MPI", "PMPI"]
            .map(|prefix| subroutine(&format!("{prefix}_{}", call.name), call, &parameters, &body))
            .concat(),
    )
}

fn modern_interfaces(call: &Call) -> Option<String> {
    let parameters = call.in_fortran()?;
    let declare = |&(_, parameter): &(usize, &Parameter)| {
        let is_input = parameter.is_const || matches!(parameter.role, Role::Value(_));
        let intent = if is_input { ", intent(in)" } else { "" };
        format!(
            "{}{intent} :: {}{}\n",
            declared_type(call, parameter, true),
            parameter.name,
            shape(call, parameter)
        )
    };
    let ierror = if call.has_ierror() { "integer, optional, intent(out) :: ierror\n" } else { "" };
    let body = parameters.iter().map(declare).collect::<String>() + ierror;
    let generic = call.small_form().filter(|&small| small != "Op_create").unwrap_or(call.name);
    let suffix = if call.has_buffer() { "f08ts" } else { "f08" };
    let interface = |(prefix, specific): (&str, &str)| {
        let specific = subroutine(&format!("{specific}_{}_{suffix}", call.name), call, &parameters, &body);
        format!("interface {prefix}_{generic}\n{specific}end interface\n")
    };
    Some([("MPI", "MPI"), ("PMPI", "PMPIR")].map(interface).concat())
}

fn subroutine(name: &str, call: &Call, parameters: &[(usize, &Parameter)], body: &str) -> String {
    let names: Vec<_> =
        parameters.iter().map(|(_, its)| its.name).chain(call.has_ierror().then_some("ierror")).collect();
    format!("subroutine {name}( &\n{})\nimport\n{body}end subroutine\n", names.join(", &\n"))
}

/// In `use mpi` these are of more than one type.
fn is_untyped(parameter: &Parameter) -> bool {
    parameter.role == Role::Status || ["baseptr", "buffer_addr"].contains(&parameter.name)
}

fn declared_type(call: &Call, parameter: &Parameter, is_modern: bool) -> String {
    match parameter.role {
        Role::Value(form) | Role::Pointer(form) => match call.fortran_form(form) {
            Form::Int if LOGICALS.contains(&parameter.name) => "logical",
            Form::Handle if is_modern => return format!("type({})", parameter.base),
            Form::Int | Form::Handle => "integer",
            Form::Address | Form::Count => "integer(8)",
        },
        Role::Buffer => "type(*), dimension(..), asynchronous",
        Role::Opaque if is_untyped(parameter) => "type(c_ptr)",
        Role::Opaque if OLD_ATTRIBUTES.contains(&call.name) => "integer",
        Role::Opaque => "integer(8)",
        Role::Text | Role::Words => "character(*)",
        Role::Status => "type(MPI_Status)",
        Role::Function => "external",
    }
    .into()
}

fn shape(call: &Call, parameter: &Parameter) -> &'static str {
    let name = parameter.name;
    let is_named_so = name.starts_with("array_of_")
        || ARRAYS.contains(&name)
        || (call.name, name) == ("Graph_get", "index");
    match parameter.role {
        _ if name == "ranges" => "(3, *)",
        _ if name == "array_of_argv" => "(count, *)",
        Role::Pointer(_) if parameter.is_const => "(*)",
        Role::Pointer(_) | Role::Status if is_named_so => "(*)",
        Role::Words => "(*)",
        _ => "",
    }
}
