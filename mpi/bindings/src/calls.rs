//! The table of calls, `include/mpi_calls.h`.

pub struct Call {
    pub section: &'static str,
    pub support: Support,
    pub returns: &'static str,
    /// Without `MPI_`.
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Supported,
    Absent,
    /// Absent, and not in `mpi.h`.
    Undeclared,
}

pub struct Parameter {
    /// As in C.
    pub declaration: &'static str,
    pub name: &'static str,
    /// Its type, or the one that it points to.
    pub base: &'static str,
    pub is_const: bool,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Value(Form),
    /// To one value or an array.
    Pointer(Form),
    /// What Fortran calls a choice argument.
    Buffer,
    /// A value that only the program understands, or the place for one.
    Opaque,
    Text,
    Status,
    Function,
    /// C's command line, and other lists of strings.
    Words,
}

/// How a number is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Int,
    Address,
    Count,
    Handle,
}

pub fn calls() -> Vec<Call> {
    let (mut section, mut calls) = ("", Vec::new());
    let lines = include_str!("../../include/mpi_calls.h").lines();
    for (kind, row) in lines.filter_map(|line| line.strip_prefix("DALSEGNO_")?.split_once('(')) {
        let support = match kind {
            "SECTION" => {
                section = row.trim_matches(['"', ')']);
                continue;
            }
            "CALL" => Support::Supported,
            "ABSENT" => Support::Absent,
            "UNDECLARED" => Support::Undeclared,
            _ => panic!("a bad row: {row}"),
        };
        let [returns, name, list] = row.splitn(3, ", ").collect::<Vec<_>>()[..] else {
            panic!("a bad row: {row}")
        };
        let declared = list.trim_matches(['(', ')']).split(", ").filter(|&its| its != "void" && its != "...");
        calls.push(Call {
            section,
            support,
            returns,
            name,
            parameters: declared.map(Parameter::new).collect(),
        });
    }
    calls
}

impl Call {
    pub fn is_supported(&self) -> bool {
        self.support == Support::Supported
    }

    /// The call of which this is the large-count form.
    pub fn small_form(&self) -> Option<&'static str> {
        self.name.strip_suffix("_c")
    }

    /// The place of the communicator whose handler hears of its errors.
    pub fn comm(&self) -> Option<usize> {
        self.parameters.iter().position(|its| its.base == "MPI_Comm" && its.role == Role::Value(Form::Handle))
    }

    /// Whether its result is an error code.
    pub fn can_fail(&self) -> bool {
        self.returns == "int" && !self.name.ends_with("_toint")
    }

    /// The place of the request that it starts or prepares.
    pub fn new_request(&self) -> Option<usize> {
        let last = self.parameters.len().checked_sub(1)?;
        (self.parameters[last].declaration == "MPI_Request *request").then_some(last)
    }

    pub fn has_buffer(&self) -> bool {
        self.parameters.iter().any(|its| its.role == Role::Buffer)
    }

    /// The places and parameters that it has in Fortran, unless it is only C's.
    pub fn in_fortran(&self) -> Option<Vec<(usize, &Parameter)>> {
        let is_conversion =
            ["_c2f", "_f2c", "_f082c", "_toint", "_fromint"].iter().any(|its| self.name.contains(its));
        let has_command_line = self.parameters.iter().any(|its| its.name == "argc");
        let is_kept =
            |(_, its): &(usize, &Parameter)| !(has_command_line && ["argc", "argv"].contains(&its.name));
        (!is_conversion && !self.name.starts_with("T_"))
            .then(|| self.parameters.iter().enumerate().filter(is_kept).collect())
    }

    /// Whether Fortran adds `ierror`.
    pub fn has_ierror(&self) -> bool {
        self.can_fail() && self.name != "Pcontrol"
    }

    /// MPI-1's calls take addresses as default integers in Fortran.
    pub fn fortran_form(&self, form: Form) -> Form {
        const OLD: [&str; 7] =
            ["Address", "Type_extent", "Type_lb", "Type_ub", "Type_hvector", "Type_hindexed", "Type_struct"];
        if form == Form::Address && OLD.contains(&self.name) { Form::Int } else { form }
    }
}

impl Parameter {
    fn new(declaration: &'static str) -> Self {
        let plain = declaration.trim_start_matches("const ");
        let (base, rest) = plain.split_once(' ').expect("a type and a name");
        let name = rest.trim_matches(['*', ' ']).split('[').next().unwrap_or_default();
        let role = match (base, rest.matches(['*', '[']).count()) {
            _ if base.contains("_function") => Role::Function,
            (_, 0) => Role::Value(Form::of(base)),
            ("void", _) if ["attribute_val", "extra_state", "baseptr", "buffer_addr"].contains(&name) => {
                Role::Opaque
            }
            ("void", _) if name.starts_with("logical_") => Role::Opaque,
            ("void", _) => Role::Buffer,
            ("char", 1) => Role::Text,
            ("char", _) => Role::Words,
            ("MPI_Status" | "MPI_F08_status", _) => Role::Status,
            _ => Role::Pointer(Form::of(base)),
        };
        Self { declaration, name, base, is_const: plain != declaration, role }
    }
}

impl Form {
    pub fn of(c_type: &str) -> Self {
        match c_type {
            "int" | "MPI_Fint" => Self::Int,
            "MPI_Aint" => Self::Address,
            "MPI_Count" | "MPI_Offset" => Self::Count,
            _ => Self::Handle,
        }
    }
}
