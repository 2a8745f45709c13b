//! The library's own constants, and the entry points that every front end calls.

use crate::abi::Abi;
use crate::calls::{Call, Form, Parameter, Role, calls};
use crate::constants::{Class, Constant, Sort, classes, handle_classes};

/// Their entry points have all the work inlined. The others share one copy of the code around it.
const FREQUENT: [&str; 12] = [
    "Send",
    "Recv",
    "Isend",
    "Irecv",
    "Wait",
    "Waitall",
    "Test",
    "Sendrecv",
    "Barrier",
    "Bcast",
    "Allreduce",
    "Alltoall",
];

pub fn constants() -> String {
    let kinds: Vec<_> = handle_classes().collect();
    let mut code: String = kinds.iter().enumerate().map(handles).collect();
    let numbers: String = kinds.iter().map(|kind| format!("&{:?},", columns(kind))).collect();
    code += &format!("pub const NUMBERS: [&[[Option<i32>; 3]]; {}] = [{numbers}];\n", kinds.len());
    for class in classes() {
        code += &match class.sort {
            Sort::Handles => continue,
            Sort::Enumeration => enumeration(&class),
            Sort::Sizes => class.constants.iter().zip(columns(&class)).map(size).collect(),
            Sort::Fixed => class.constants.iter().zip(columns(&class)).map(fixed).collect(),
        };
    }
    code
}

pub fn entry_points() -> String {
    let calls = calls();
    calls.iter().filter(|call| call.is_supported()).map(|call| entry_point(call, &calls)).collect()
}

fn columns(class: &Class) -> Vec<[Option<i32>; 3]> {
    class.constants.iter().map(|constant| Abi::ALL.map(|abi| constant.value(abi))).collect()
}

fn in_every_abi(values: [Option<i32>; 3]) -> [i32; 3] {
    values.map(|value| value.expect("a value in every ABI"))
}

fn handles((index, class): (usize, &Class)) -> String {
    let kind = class.name;
    let constants = class.constants.iter().enumerate();
    let constants =
        constants.map(|(slot, its)| format!("pub const {}: {kind}Handle = Handle::at({slot});\n", its.name));
    format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)] pub enum {kind}Kind {{}}
        impl Kind for {kind}Kind {{ const INDEX: usize = {index}; }}
        pub type {kind}Handle = Handle<{kind}Kind>;\n{}",
        constants.collect::<String>()
    )
}

fn enumeration(class: &Class) -> String {
    let rows = class.constants.iter().zip(columns(class));
    let rows: String =
        rows.map(|(constant, values)| format!("{} = {:?},", constant.name, in_every_abi(values))).collect();
    format!("enumeration! {{ {}: {rows} }}\n", class.name)
}

fn size((constant, values): (&Constant, [Option<i32>; 3])) -> String {
    format!("pub const {}: Size = Size({:?});\n", constant.name, in_every_abi(values))
}

fn fixed((constant, values): (&Constant, [Option<i32>; 3])) -> String {
    let [value, others @ ..] = in_every_abi(values);
    assert_eq!(others, [value; 2]);
    format!("pub const {}: i32 = {value};\n", constant.name)
}

/// It takes each argument as a machine word, and then the front end's description of its caller.
fn entry_point(call: &Call, all: &[Call]) -> String {
    let (name, work) = (call.name, implementation(call, all));
    let words: String = (0..call.parameters.len()).map(|place| format!("p{place}: usize, ")).collect();
    let blame = blame(call);
    let (returns, body) = match call.returns {
        "double" => ("f64", work),
        _ if !call.can_fail() => {
            ("i64", format!("result::<{}, _>({work}, caller)", mask(Form::of(call.returns))))
        }
        _ if FREQUENT.contains(&name) => {
            ("i32", format!("guarded(\"MPI_{name}\", caller, {blame}, || {work})"))
        }
        _ => ("i32", format!("guarded_apart(\"MPI_{name}\", caller, {blame}, &|| {work})")),
    };
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C-unwind\" fn dalsegno_mpi_{name}({words}caller: Caller) -> {returns} \
         {{ unsafe {{ {body} }} }}\n"
    )
}

/// The function in `entry::blame` that finds whose error handler hears of a failure, and its argument.
fn blame(call: &Call) -> String {
    let of = |kind: &str| {
        let is_it = |its: &Parameter| {
            its.base.strip_prefix("MPI_").is_some_and(|base| base.eq_ignore_ascii_case(kind))
        };
        let place =
            call.parameters.iter().position(|its| is_it(its) && its.role == Role::Value(Form::Handle));
        let is_freed =
            matches!(&call.parameters[..], [only] if is_it(only) && only.role == Role::Pointer(Form::Handle));
        let freed = (is_freed && kind != "comm").then(|| format!("(blame::{kind}_at, p0)"));
        place.map(|place| format!("(blame::{kind}, p{place})")).or(freed)
    };
    let found = match call.section {
        "The tool interface" => Some("(blame::nobody, 0)".into()),
        "MPI-IO" => of("file").or(Some("(blame::no_file, 0)".into())),
        "Sessions" => of("session").or(of("errhandler").filter(|_| call.name != "Session_create_errhandler")),
        _ => ["comm", "win", "session"].into_iter().find_map(of),
    };
    found.unwrap_or("(blame::process, 0)".into())
}

/// The library has no variables, events or categories. So a call of the tool interface that names one is wrong.
fn tool_refusal(call: &Call) -> Option<&'static str> {
    let first = call.parameters.first().filter(|_| call.name.starts_with("T_"))?;
    match (first.role, first.name) {
        _ if ["T_pvar_start", "T_pvar_stop", "T_pvar_reset"].contains(&call.name)
            || call.name.contains("_session_") =>
        {
            None
        }
        (Role::Text, _) => Some("NAME"),
        _ if first.name.ends_with("_index") || call.name == "T_pvar_handle_alloc" => Some("INDEX"),
        (Role::Value(Form::Handle) | Role::Pointer(Form::Handle), _) => Some("HANDLE"),
        _ => None,
    }
}

fn implementation(call: &Call, all: &[Call]) -> String {
    if let Some(what) = tool_refusal(call) {
        return format!("calls::t_refuse(MPI_T_ERR_INVALID_{what})");
    }
    // A large-count form is the same function, unless more than the width of its numbers differs.
    let is_alike = |small: &&str| {
        all.iter().any(|its| its.name == *small && its.parameters.len() == call.parameters.len())
            && call.parameters.iter().all(|its| its.role != Role::Function)
    };
    let mut function = call.small_form().filter(is_alike).unwrap_or(call.name).to_lowercase();
    let mut arguments: Vec<_> = call.parameters.iter().enumerate().map(argument).collect();
    // So are a collective's blocking, non-blocking and persistent forms.
    let mut last = |count: usize| arguments.split_off(arguments.len() - count).join(", ");
    let form = match (call.section, call.new_request()) {
        ("Collectives", None) => Some("Manner::Blocking".into()),
        ("Collectives", Some(_)) => {
            function.remove(0);
            Some(format!("Manner::Started({})", last(1)))
        }
        ("Persistent collectives", _) => {
            function.truncate(function.len() - "_init".len());
            Some(format!("Manner::Prepared({})", last(2)))
        }
        _ => None,
    };
    arguments.extend(form);
    format!("calls::{function}({})", arguments.join(", "))
}

fn argument((place, parameter): (usize, &Parameter)) -> String {
    let maker = match (parameter.role, parameter.is_const) {
        (Role::Value(form), _) => format!("argument::<{}, _>", mask(form)),
        (Role::Pointer(form), true) => format!("In::new::<{}>", mask(form)),
        (Role::Pointer(form), false) => format!("Out::new::<{}>", mask(form)),
        (Role::Buffer, _) => "Address::new".into(),
        (Role::Opaque | Role::Words, _) => "Opaque::new".into(),
        (Role::Text, true) => "Text::new".into(),
        (Role::Text, false) => "TextOut::new".into(),
        (Role::Status, _) => "Statuses::new".into(),
        (Role::Function, _) => "Function::new".into(),
    };
    format!("{maker}(p{place}, caller)")
}

fn mask(form: Form) -> String {
    format!("{form:?}").to_uppercase()
}
