//! The part of a file that a rank sees.

use dalsegno_core::{Datatype, Pattern};
use serde::{Deserialize, Serialize};

use super::Representation;
use crate::abi::*;
use crate::failure::{Result, ensure, failure};
use crate::handles::Ref;
use crate::objects::Type;

#[derive(Clone)]
pub struct FileView {
    pub displacement: i64,
    pub etype: Ref<Type>,
    pub filetype: Ref<Type>,
    pub representation: Representation,
    /// The file type and the size of the elementary type, as they are in the file.
    tile: Datatype,
    unit: usize,
}

/// As a checkpoint keeps it.
#[derive(Serialize, Deserialize)]
pub struct SavedView {
    displacement: i64,
    tile: Pattern,
    extent: isize,
    unit: usize,
    representation: Vec<u8>,
}

impl FileView {
    pub fn whole() -> Result<Self> {
        Self::new(0, MPI_BYTE, MPI_BYTE, Representation::Native)
    }

    pub fn new(
        displacement: i64,
        etype: TypeHandle,
        filetype: TypeHandle,
        representation: Representation,
    ) -> Result<Self> {
        let (etype, filetype) = (Type::ready(etype)?, Type::ready(filetype)?);
        ensure!(displacement >= 0, MPI_ERR_ARG, "the displacement {displacement} is negative");
        let (tile, unit) = (representation.lay_out(&filetype)?, representation.size_of(&etype.map)?);
        ensure!(
            tile.size().is_multiple_of(unit),
            MPI_ERR_TYPE,
            "the file type is not made of elementary types"
        );
        ensure!(
            tile.size() == 0 || tile.true_bounds().0 as i64 >= -displacement,
            MPI_ERR_IO,
            "the file type reaches before the file's start"
        );
        Ok(Self { displacement, etype, filetype, representation, tile, unit })
    }

    /// The standard wants displacements that are not negative and never fall, and no overlap in a file that is written.
    pub fn check_order(&self, is_written: bool) -> Result<()> {
        for datatype in [&self.etype, &self.filetype] {
            let pattern = Pattern::new(0, 1, &datatype.map)?;
            let (mut is_in_order, mut least) = (pattern.size() == 0 || pattern.bounds().start >= 0, 0);
            if !pattern.is_ascending() {
                pattern.visit_runs(|run| {
                    is_in_order &= run.start >= least;
                    least = if is_written { run.end } else { run.start };
                });
            }
            ensure!(
                is_in_order,
                MPI_ERR_IO,
                "a type of the view has displacements that are negative, fall or overlap"
            );
        }
        Ok(())
    }

    /// How many elementary types so many bytes of the file are.
    pub fn span_of(&self, bytes: usize) -> Result<i64> {
        ensure!(
            bytes.is_multiple_of(self.unit),
            MPI_ERR_IO,
            "{bytes} bytes are no whole number of elementary types, of {} each",
            self.unit
        );
        Ok((bytes / self.unit.max(1)) as i64)
    }

    /// Where so many elementary types lie, from this one on. A view without data has none.
    pub fn pattern(&self, offset: i64, span: i64) -> Result<Pattern> {
        ensure!(offset >= 0, MPI_ERR_ARG, "the offset {offset} is negative");
        let (size, len) = (self.tile.size(), span as usize * self.unit);
        if size == 0 || len == 0 {
            return Ok(Pattern::new(0, 0, &self.tile)?);
        }
        let too_far = || failure!(MPI_ERR_ARG, "the offset {offset} is beyond any file");
        let start = (offset as usize).checked_mul(self.unit).ok_or_else(too_far)?;
        let origin = ((start / size) as i64)
            .saturating_mul(self.tile.extent() as i64)
            .saturating_add(self.displacement);
        let tiles =
            Pattern::new(origin, (start % size + len).div_ceil(size), &self.tile).map_err(|_| too_far())?;
        ensure!(tiles.bounds().start >= 0, MPI_ERR_TYPE, "the file type reaches before the file's start");
        Ok(tiles.part(start % size..start % size + len))
    }

    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        let first = self.pattern(offset, 1)?;
        Ok(if first.size() == 0 { self.displacement } else { first.part(0..1).bounds().start })
    }

    /// The first elementary type that begins at or beyond the end of a file of this size.
    pub fn end_at(&self, size: i64) -> Result<i64> {
        // Each takes at least a byte.
        let (mut low, mut high) = (0, if self.tile.size() == 0 { 0 } else { size });
        while low < high {
            let middle = low + (high - low) / 2;
            if self.byte_offset(middle).is_ok_and(|at| at < size) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    pub fn saved(&self) -> Result<SavedView> {
        let Self { displacement, unit, tile, .. } = self;
        let representation = self.representation.name().into();
        Ok(SavedView {
            displacement: *displacement,
            tile: Pattern::new(0, 1, tile)?,
            extent: tile.extent(),
            unit: *unit,
            representation,
        })
    }

    /// It places every byte as the saved one did. The datatypes that it names stay, since handles are not state.
    pub fn restored(&self, saved: SavedView) -> Result<Self> {
        let SavedView { displacement, tile, extent, unit, representation } = saved;
        let (tile, representation) =
            (tile.into_datatype().resized(0, extent)?, Representation::named(&representation)?);
        Ok(Self { displacement, tile, unit, representation, ..self.clone() })
    }
}
