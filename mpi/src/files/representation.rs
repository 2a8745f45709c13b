//! How values are written in a file.

use std::cell::RefCell;
use std::rc::Rc;

use dalsegno_core::{Datatype, View};

use super::{Direction, Transfer};
use crate::abi::*;
use crate::failure::{Result, check_callback, ensure, failure, length};
use crate::objects::predefined::number_of;
use crate::objects::{Type, external32};
use crate::serialized::Serialized;

static REGISTERED: Serialized<RefCell<Vec<Representation>>> = Serialized(RefCell::new(Vec::new()));

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same, under another name.
    Internal,
    External32,
    Own(Rc<(Vec<u8>, ConversionFunctions)>),
}

pub fn register(name: &[u8], functions: ConversionFunctions) -> Result<()> {
    ensure!(
        (1..MPI_MAX_DATAREP_STRING.get()).contains(&name.len()),
        MPI_ERR_ARG,
        "the name is empty or too long"
    );
    ensure!(!functions.extent.is_null(), MPI_ERR_ARG, "the extent function is a null pointer");
    ensure!(
        Representation::named(name).is_err(),
        MPI_ERR_DUP_DATAREP,
        "{} is taken",
        String::from_utf8_lossy(name)
    );
    REGISTERED.0.borrow_mut().push(Representation::Own(Rc::new((name.into(), functions))));
    Ok(())
}

impl Representation {
    pub fn named(name: &[u8]) -> Result<Self> {
        let predefined = [Self::Native, Self::Internal, Self::External32]
            .into_iter()
            .find(|its| its.name().eq_ignore_ascii_case(name));
        let found =
            predefined.or_else(|| REGISTERED.0.borrow().iter().find(|its| its.name() == name).cloned());
        found.ok_or_else(|| {
            failure!(
                MPI_ERR_UNSUPPORTED_DATAREP,
                "there is no representation {}",
                String::from_utf8_lossy(name)
            )
        })
    }

    pub fn name(&self) -> &[u8] {
        match self {
            Self::Native => b"native",
            Self::Internal => b"internal",
            Self::External32 => external32::NAME,
            Self::Own(own) => &own.0,
        }
    }

    /// The bytes of one element's data.
    pub fn size_of(&self, datatype: &Datatype) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.size()),
            _ => external32::values_of(datatype, 1)
                .into_iter()
                .map(|(kind, count)| Ok(count * self.size_of_value(kind)?))
                .sum(),
        }
    }

    /// The datatype as it lies in a file.
    pub fn lay_out(&self, datatype: &Type) -> Result<Datatype> {
        let (map, size) = (&datatype.map, self.size_of(&datatype.map)?);
        if size == map.size() {
            return Ok(map.clone());
        }
        let is_dense = map.true_bounds() == (0, map.size()) && map.extent() == map.size() as isize;
        if is_dense {
            return Ok(Datatype::basic(0, size, 1));
        }
        let name = String::from_utf8_lossy(self.name());
        Err(failure!(
            MPI_ERR_UNSUPPORTED_DATAREP,
            "a datatype with gaps cannot have values of another size in {name}"
        ))
    }

    /// `access` moves the `len` bytes that the file has for it, and returns how many it could. So does this, for memory.
    pub(super) fn transfer(
        &self,
        transfer: &Transfer,
        len: usize,
        access: impl FnOnce(&View) -> Result<usize>,
    ) -> Result<usize> {
        let (Transfer { direction, given: (buffer, count, datatype), memory, .. }, mut file) =
            (transfer, Vec::new());
        if matches!(self, Self::Native | Self::Internal) || len == 0 {
            return access(&memory.part(0..len));
        }
        let (values, is_write) =
            (external32::values_of(&datatype.map, *count), *direction == Direction::Write);
        let convert = |file: &mut Vec<u8>, values: &[(TypeHandle, usize)]| {
            let count = values.iter().map(|&(_, count)| count).sum();
            let native = values.iter().map(|&(kind, count)| count * number_of(kind).1).sum();
            match self {
                Self::Own(own) => match own.1.convert(is_write, (*buffer, datatype.handle, count), file) {
                    Some(code) => ensure!(
                        code == MPI_SUCCESS,
                        MPI_ERR_CONVERSION,
                        "the program's conversion function failed"
                    ),
                    None if len != memory.len() => {
                        return Err(failure!(
                            MPI_ERR_CONVERSION,
                            "values of another size need a conversion function"
                        ));
                    }
                    None if is_write => memory.read(0, file),
                    None => memory.write(0, &file[..native]),
                },
                _ if is_write => *file = external32::convert(values, &memory.to_vec(), true),
                _ => memory.write(0, &external32::convert(values, file, false)),
            }
            Ok(native)
        };
        file.resize(len, 0);
        let written = is_write.then(|| convert(&mut file, &values)).transpose()?;
        let mut left = access(&Address::of(file.as_mut_ptr()).bytes(len)?)?;
        let whole = |(kind, count): (TypeHandle, usize)| {
            let size = self.size_of_value(kind)?;
            let found = count.min(left / size.max(1));
            left = if found < count { 0 } else { left - count * size };
            Ok((kind, found))
        };
        written.map_or_else(
            || convert(&mut file, &values.into_iter().map(whole).collect::<Result<Vec<_>>>()?),
            Ok,
        )
    }

    fn size_of_value(&self, kind: TypeHandle) -> Result<usize> {
        let Self::Own(own) = self else { return Ok(external32::size_of(kind)) };
        let (code, extent) = own.1.extent(kind);
        check_callback(code, "extent").and(length(extent))
    }
}
