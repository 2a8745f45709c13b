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
    let comm = call.comm().map_or("None".into(), |place| format!("Some(p{place})"));
    let (returns, body) = match call.returns {
        "double" => ("f64", work),
        _ if !call.can_fail() => {
            ("i64", format!("result::<{}, _>({work}, caller)", mask(Form::of(call.returns))))
        }
        _ if FREQUENT.contains(&name) => {
            ("i32", format!("guarded(\"MPI_{name}\", caller, {comm}, || {work})"))
        }
        _ => ("i32", format!("guarded_apart(\"MPI_{name}\", caller, {comm}, &|| {work})")),
    };
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C-unwind\" fn dalsegno_mpi_{name}({words}caller: Caller) -> {returns} \
         {{ unsafe {{ {body} }} }}\n"
    )
}

fn implementation(call: &Call, all: &[Call]) -> String {
    // A large-count form is the same function, unless more than the width of its numbers differs.
    let is_alike = |small: &&str| {
        all.iter().any(|its| its.name == *small && its.parameters.len() == call.parameters.len())
            && call.parameters.iter().all(|its| its.role != Role::Function)
    };
    let mut function = call.small_form().filter(is_alike).unwrap_or(call.name).to_lowercase();
    let mut arguments: Vec<_> = call.parameters.iter().enumerate().map(argument).collect();
    // So are a collective's blocking and non-blocking forms.
    if call.section == "Collectives" {
        let request = arguments.pop_if(|_| call.new_request().is_some());
        function = function.split_off(usize::from(request.is_some()));
        arguments.push(request.map_or("None".into(), |request| format!("Some({request})")));
    }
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
