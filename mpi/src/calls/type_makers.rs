//! Making and freeing datatypes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use dalsegno_core::{Axis, Block, Datatype};

use super::prelude::*;
use crate::objects::Recipe;
use crate::serialized::Serialized;

pub use type_create_hvector as type_hvector;

/// The types of Fortran's kinds, by combiner and arguments. The program never frees them.
static KINDS: Serialized<RefCell<BTreeMap<Selection, Ref<Type>>>> = Serialized(RefCell::new(BTreeMap::new()));

type Selection = (Combiner, Vec<i32>);

pub fn type_commit(datatype: Out<TypeHandle>) -> Result<()> {
    TYPES.get(datatype.cell()?.get())?.committed.set(true);
    Ok(())
}

pub fn type_free(datatype: Out<TypeHandle>) -> Result<()> {
    let object = TYPES.get_own(datatype.cell()?.get())?;
    let is_kind = [MPI_COMBINER_F90_REAL, MPI_COMBINER_F90_COMPLEX, MPI_COMBINER_F90_INTEGER]
        .contains(&object.recipe.combiner);
    ensure!(!is_kind, MPI_ERR_TYPE, "a predefined datatype cannot be freed");
    if TYPES.holds(&object) == 1 {
        object.attributes.clear(object.handle)?;
    }
    datatype.set(TYPES.release(&object))
}

pub fn type_dup(oldtype: TypeHandle, newtype: Out<TypeHandle>) -> Result<()> {
    let old = TYPES.get(oldtype)?;
    let recipe = Recipe { combiner: MPI_COMBINER_DUP, types: vec![old.clone()], ..Recipe::NAMED };
    let copy =
        Type { committed: old.committed.clone(), number: old.number, ..Type::new(old.map.clone(), recipe) };
    let copy = newtype.set(MPI_DATATYPE_NULL).and(TYPES.insert(copy))?;
    if let Err(failure) = old.attributes.bequeath(oldtype, &copy.attributes) {
        // The first failure is the one to report.
        let _ = copy.attributes.clear(copy.handle);
        TYPES.release(&copy);
        return Err(failure);
    }
    newtype.set(copy.handle)
}

pub fn type_contiguous(count: Noted, oldtype: TypeHandle, newtype: Out<TypeHandle>) -> Result<()> {
    derive(MPI_COMBINER_CONTIGUOUS, &[&[count]], oldtype, newtype, |old| Ok(old.contiguous(natural(count)?)?))
}

pub fn type_vector(
    count: Noted,
    blocklength: Noted,
    stride: Noted,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    derive(MPI_COMBINER_VECTOR, &[&[count, blocklength, stride]], oldtype, newtype, |old| {
        vector(old, count, blocklength, in_bytes(stride, old.extent()))
    })
}

pub fn type_create_hvector(
    count: Noted,
    blocklength: Noted,
    stride: Noted,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    derive(MPI_COMBINER_HVECTOR, &[&[count, blocklength, stride]], oldtype, newtype, |old| {
        vector(old, count, blocklength, in_bytes(stride, 1))
    })
}

pub fn type_indexed(
    count: Noted,
    blocklengths: In<Noted>,
    displacements: In<Noted>,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let (lens, offsets) = (listed(blocklengths, count)?, listed(displacements, count)?);
    derive(MPI_COMBINER_INDEXED, &[&[count], &lens, &offsets], oldtype, newtype, |old| {
        indexed(old, lens.iter().copied(), &offsets, old.extent())
    })
}

pub fn type_create_hindexed(
    count: Noted,
    blocklengths: In<Noted>,
    displacements: In<Noted>,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let (lens, offsets) = (listed(blocklengths, count)?, listed(displacements, count)?);
    derive(MPI_COMBINER_HINDEXED, &[&[count], &lens, &offsets], oldtype, newtype, |old| {
        indexed(old, lens.iter().copied(), &offsets, 1)
    })
}

pub fn type_hindexed(
    count: Noted,
    blocklengths: In<Noted>,
    displacements: In<Noted>,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    type_create_hindexed(count, blocklengths, displacements.narrow_in_fortran(), oldtype, newtype)
}

pub fn type_create_indexed_block(
    count: Noted,
    blocklength: Noted,
    displacements: In<Noted>,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let offsets = listed(displacements, count)?;
    derive(MPI_COMBINER_INDEXED_BLOCK, &[&[count, blocklength], &offsets], oldtype, newtype, |old| {
        indexed(old, std::iter::repeat(blocklength), &offsets, old.extent())
    })
}

pub fn type_create_hindexed_block(
    count: Noted,
    blocklength: Noted,
    displacements: In<Noted>,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let offsets = listed(displacements, count)?;
    derive(MPI_COMBINER_HINDEXED_BLOCK, &[&[count, blocklength], &offsets], oldtype, newtype, |old| {
        indexed(old, std::iter::repeat(blocklength), &offsets, 1)
    })
}

pub fn type_create_struct(
    count: Noted,
    blocklengths: In<Noted>,
    displacements: In<Noted>,
    types: In<TypeHandle>,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let (lens, offsets) = (listed(blocklengths, count)?, listed(displacements, count)?);
    let types =
        types.list(lens.len())?.values().map(|handle| TYPES.get(handle)).collect::<Result<Vec<_>>>()?;
    let blocks = (0..lens.len()).map(|at| {
        Ok(Block { offset: in_bytes(offsets[at], 1), count: length(lens[at])?, datatype: &types[at].map })
    });
    // MPICH departs from the standard here, and its programs have come to rely on that.
    let join =
        if Abi::current() == Abi::OpenMpi { Datatype::structure_keeping_bounds } else { Datatype::structure };
    let map = join(&blocks.collect::<Result<Vec<_>>>()?)?;
    let recipe =
        Recipe { combiner: MPI_COMBINER_STRUCT, numbers: [vec![count], lens, offsets].concat(), types };
    newtype.set(TYPES.insert(Type::new(map, recipe))?.handle)
}

pub fn type_struct(
    count: Noted,
    blocklengths: In<Noted>,
    displacements: In<Noted>,
    types: In<TypeHandle>,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    type_create_struct(count, blocklengths, displacements.narrow_in_fortran(), types, newtype)
}

pub fn type_create_resized(
    oldtype: TypeHandle,
    lb: Noted,
    extent: Noted,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    derive(MPI_COMBINER_RESIZED, &[&[lb, extent]], oldtype, newtype, |old| {
        Ok(old.resized(in_bytes(lb, 1), in_bytes(extent, 1))?)
    })
}

pub fn type_create_subarray(
    ndims: i32,
    sizes: In<Noted>,
    subsizes: In<Noted>,
    starts: In<Noted>,
    order: Order,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let dims = dimensions(ndims)?;
    let (sizes, subsizes, starts) = (listed(sizes, ndims)?, listed(subsizes, ndims)?, listed(starts, ndims)?);
    let axis = |at: usize| {
        let (len, block, first) = (length(sizes[at])?, length(subsizes[at])?, length(starts[at])?);
        ensure!(first + block <= len, MPI_ERR_ARG, "the subarray leaves the array in dimension {at}");
        Ok(Axis { len, first, block, period: len })
    };
    let numbers: [&[Noted]; 5] =
        [&[ndims.into()], &sizes, &subsizes, &starts, &[order.number(Abi::current()).into()]];
    derive(MPI_COMBINER_SUBARRAY, &numbers, oldtype, newtype, |old| grid(old, (0..dims).map(axis), order))
}

pub fn type_create_darray(
    size: i32,
    rank: i32,
    ndims: i32,
    gsizes: In<Noted>,
    distribs: In<Distribution>,
    dargs: In<BlockLength>,
    psizes: In<i32>,
    order: Order,
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let (dims, abi) = (dimensions(ndims)?, Abi::current());
    let (sizes, distribs, dargs, psizes) =
        (listed(gsizes, ndims)?, distribs.list(dims)?, dargs.list(dims)?, psizes.slice(dims)?);
    ensure!((0..size).contains(&rank), MPI_ERR_RANK, "there is no rank {rank} among {size}");
    let processes =
        psizes.iter().try_fold(1i32, |product, &count| product.checked_mul(count).filter(|_| count > 0));
    ensure!(processes == Some(size), MPI_ERR_ARG, "a grid of {psizes:?} does not have {size} processes");
    let axis = |at: usize| {
        let (len, processes) = (length(sizes[at])?, psizes[at] as usize);
        let place = (rank / psizes[at + 1..].iter().product::<i32>() % psizes[at]) as usize;
        let block = match (distribs.get(at), dargs.get(at)) {
            (MPI_DISTRIBUTE_NONE, _) | (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => {
                len.div_ceil(processes)
            }
            (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (MPI_DISTRIBUTE_CYCLIC, BlockLength::Number(given @ 1..)) => given as usize,
            (MPI_DISTRIBUTE_BLOCK, BlockLength::Number(given @ 1..)) if given as usize * processes >= len => {
                given as usize
            }
            _ => return Err(failure!(MPI_ERR_ARG, "the distribution of dimension {at} is wrong")),
        };
        Ok(Axis { len, first: place * block, block, period: block * processes })
    };
    let rest = distribs.values().map(|its| its.number(abi)).chain(dargs.values().map(|its| its.number(abi)));
    let rest: Vec<_> =
        rest.chain(psizes.iter().copied()).chain([order.number(abi)]).map(Noted::from).collect();
    let numbers: [&[Noted]; 3] = [&[size, rank, ndims].map(Noted::from), &sizes, &rest];
    derive(MPI_COMBINER_DARRAY, &numbers, oldtype, newtype, |old| grid(old, (0..dims).map(axis), order))
}

pub fn type_create_f90_integer(r: i32, newtype: Out<TypeHandle>) -> Result<()> {
    let kinds = [(2, MPI_INTEGER1), (4, MPI_INTEGER2), (9, MPI_INTEGER4), (18, MPI_INTEGER8)];
    kind(
        MPI_COMBINER_F90_INTEGER,
        &[r],
        kinds.into_iter().find(|&(range, _)| r <= range).map(|its| its.1),
        newtype,
    )
}

pub fn type_create_f90_real(p: i32, r: i32, newtype: Out<TypeHandle>) -> Result<()> {
    kind(
        MPI_COMBINER_F90_REAL,
        &[p, r],
        precise_enough(p, r, [MPI_REAL4, MPI_REAL8, MPI_LONG_DOUBLE, MPI_REAL16]),
        newtype,
    )
}

pub fn type_create_f90_complex(p: i32, r: i32, newtype: Out<TypeHandle>) -> Result<()> {
    let kinds = [MPI_COMPLEX8, MPI_COMPLEX16, MPI_C_LONG_DOUBLE_COMPLEX, MPI_COMPLEX32];
    kind(MPI_COMBINER_F90_COMPLEX, &[p, r], precise_enough(p, r, kinds), newtype)
}

/// As gfortran's `selected_real_kind` chooses.
fn precise_enough(digits: i32, range: i32, kinds: [TypeHandle; 4]) -> Option<TypeHandle> {
    let mut limits = [(6, 37), (15, 307), (18, 4931), (33, 4931)].into_iter().zip(kinds);
    limits.find(|&((most, widest), _)| digits <= most && range <= widest).map(|(_, kind)| kind)
}

fn kind(
    combiner: Combiner,
    arguments: &[i32],
    like: Option<TypeHandle>,
    newtype: Out<TypeHandle>,
) -> Result<()> {
    let like =
        TYPES.get(like.ok_or_else(|| failure!(MPI_ERR_ARG, "no type has this precision and range"))?)?;
    let (mut kinds, key) = (KINDS.0.borrow_mut(), (combiner, arguments.to_vec()));
    if !kinds.contains_key(&key) {
        let made = Type::new(
            like.map.clone(),
            Recipe {
                combiner,
                numbers: arguments.iter().copied().map(Noted::from).collect(),
                ..Recipe::NAMED
            },
        );
        kinds.insert(
            key.clone(),
            TYPES.insert(Type {
                committed: true.into(),
                number: like.number,
                element: like.element,
                ..made
            })?,
        );
    }
    newtype.set(kinds[&key].handle)
}

/// Makes a type from one other.
fn derive(
    combiner: Combiner,
    numbers: &[&[Noted]],
    oldtype: TypeHandle,
    newtype: Out<TypeHandle>,
    make: impl FnOnce(&Datatype) -> Result<Datatype>,
) -> Result<()> {
    let old = TYPES.get(oldtype)?;
    let map = make(&old.map)?;
    let recipe = Recipe { combiner, numbers: numbers.concat(), types: vec![old] };
    newtype.set(TYPES.insert(Type::new(map, recipe))?.handle)
}

fn listed(numbers: In<Noted>, count: impl Into<i64>) -> Result<Vec<Noted>> {
    Ok(numbers.list(natural(count)?)?.values().collect())
}

fn in_bytes(units: Noted, unit: isize) -> isize {
    (units.value as isize).saturating_mul(unit)
}

fn vector(old: &Datatype, count: Noted, len: Noted, stride: isize) -> Result<Datatype> {
    let (count, len) = (natural(count)?, length(len)?);
    Ok(old.contiguous(len)?.strided(if len == 0 { 0 } else { count }, stride)?)
}

/// The offsets count in so many bytes.
fn indexed(
    datatype: &Datatype,
    lens: impl Iterator<Item = Noted>,
    offsets: &[Noted],
    unit: isize,
) -> Result<Datatype> {
    let block = |(&offset, len)| Ok(Block { offset: in_bytes(offset, unit), count: length(len)?, datatype });
    Ok(Datatype::indexed(&offsets.iter().zip(lens).map(block).collect::<Result<Vec<_>>>()?)?)
}

fn dimensions(ndims: i32) -> Result<usize> {
    ensure!(ndims > 0, MPI_ERR_DIMS, "the number of dimensions, {ndims}, is not positive");
    Ok(ndims as usize)
}

fn grid(old: &Datatype, axes: impl Iterator<Item = Result<Axis>>, order: Order) -> Result<Datatype> {
    let axes = axes.collect::<Result<Vec<_>>>()?;
    match order {
        MPI_ORDER_FORTRAN => Ok(old.grid(axes)?),
        MPI_ORDER_C => Ok(old.grid(axes.into_iter().rev())?),
        _ => Err(failure!(MPI_ERR_ARG, "{order} is no order of an array")),
    }
}
