//! Random datatypes against a model that lists every value.

use proptest::prelude::*;

use super::*;
use crate::Array;

#[derive(Clone, Debug)]
enum Recipe {
    Basic(usize),
    Strided(Box<Recipe>, usize, isize),
    Indexed(Vec<(isize, usize, Recipe)>),
    Resized(Box<Recipe>, isize, isize),
    Along(Box<Recipe>, Axis),
}

/// The offset and size of each value, in order.
type Model = Vec<(isize, usize)>;

fn recipes() -> impl Strategy<Value = Recipe> {
    prop::sample::select(vec![1, 2, 4, 8, 16]).prop_map(Recipe::Basic).prop_recursive(3, 12, 3, |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        let strides = prop_oneof![-40..40isize, Just(4), Just(8)];
        let axes = (0..7usize, 0..7usize, 0..4usize, 0..3usize).prop_map(|(len, first, block, gap)| Axis {
            len,
            first,
            block,
            period: block + gap,
        });
        prop_oneof![
            (boxed(), 0..4usize, strides).prop_map(|(of, count, stride)| Recipe::Strided(of, count, stride)),
            prop::collection::vec((-16..16isize, 0..3usize, inner.clone()), 0..4).prop_map(Recipe::Indexed),
            (boxed(), -8..8isize, -8..40isize).prop_map(|(of, low, extent)| Recipe::Resized(of, low, extent)),
            (boxed(), axes).prop_map(|(of, axis)| Recipe::Along(of, axis)),
        ]
    })
}

fn copies(model: &Model, offsets: impl Iterator<Item = isize>) -> Model {
    offsets.flat_map(|offset| model.iter().map(move |&(at, size)| (at + offset, size))).collect()
}

fn make(recipe: &Recipe) -> (Datatype, Model) {
    match recipe {
        &Recipe::Basic(size) => (Datatype::basic(size as u32, size, size), vec![(0, size)]),
        Recipe::Strided(of, count, stride) => {
            let (of, model) = make(of);
            (of.strided(*count, *stride).unwrap(), copies(&model, (0..*count as isize).map(|at| at * stride)))
        }
        Recipe::Indexed(parts) => {
            let made: Vec<_> = parts.iter().map(|(offset, count, of)| (*offset, *count, make(of))).collect();
            let blocks: Vec<_> = made
                .iter()
                .map(|&(offset, count, (ref datatype, _))| Block { offset, count, datatype })
                .collect();
            let model = made.iter().flat_map(|(offset, count, (of, model))| {
                copies(model, (0..*count as isize).map(|at| offset + at * of.extent()))
            });
            (Datatype::indexed(&blocks).unwrap(), model.collect())
        }
        Recipe::Resized(of, low, extent) => {
            let (of, model) = make(of);
            (of.resized(*low, *extent).unwrap(), model)
        }
        Recipe::Along(of, axis) => {
            let (of, model) = make(of);
            let chosen =
                (axis.first..axis.len).filter(|at| (at - axis.first) % axis.period.max(1) < axis.block);
            (of.grid([*axis]).unwrap(), copies(&model, chosen.map(|at| at as isize * of.extent())))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn packs_and_unpacks_in_pieces_what_the_model_lists(recipe in recipes(), count in 0..4usize, piece in 1..50usize) {
        let (datatype, model) = make(&recipe);
        let model = copies(&model, (0..count as isize).map(|at| at * datatype.extent()));
        let offsets: Vec<_> = model.iter().flat_map(|&(at, size)| at..at + size as isize).collect();
        let low = offsets.iter().copied().min().unwrap_or(0);
        let span = offsets.iter().map(|at| at.abs_diff(low) + 1).max().unwrap_or(0);
        prop_assert_eq!(datatype.contiguous(count).unwrap().true_bounds(), (low, span));

        let mut memory: Vec<u8> = (0..span).map(|at| (at % 251) as u8).collect();
        let mut expected = memory.clone();
        // SAFETY: the memory holds every offset, and is looked at only after the view's last use.
        let view = unsafe { Array::new(memory.as_mut_ptr().wrapping_offset(-low), count, &datatype) }.unwrap().view();
        let mut packed = vec![0; view.len()];
        packed.chunks_mut(piece).enumerate().for_each(|(index, chunk)| view.read(index * piece, chunk));
        prop_assert_eq!(&packed, &offsets.iter().map(|at| expected[at.abs_diff(low)]).collect::<Vec<_>>());

        let fresh: Vec<u8> = (0..offsets.len()).map(|at| (at % 241) as u8 ^ 0x55).collect();
        fresh.chunks(piece).enumerate().for_each(|(index, chunk)| view.part(index * piece..view.len()).write(0, chunk));
        offsets.iter().zip(fresh).for_each(|(at, byte)| expected[at.abs_diff(low)] = byte);
        prop_assert_eq!(memory, expected);
    }

    #[test]
    fn a_pattern_and_its_parts_have_the_places_that_the_model_lists(
        recipe in recipes(), count in 0..4usize, ends: [prop::sample::Index; 2], offsets in [-40..200i64, -40..200i64],
    ) {
        let (datatype, model) = make(&recipe);
        let model = copies(&model, (0..count as isize).map(|at| 5 + at * datatype.extent()));
        let all: Vec<_> = model.iter().flat_map(|&(at, size)| at as i64..at as i64 + size as i64).collect();
        let [one, other] = ends.map(|end| end.index(all.len() + 1));
        let part = one.min(other)..one.max(other);
        let (pattern, expected) = (Pattern::new(5, count, &datatype).unwrap().part(part.clone()), &all[part]);
        let mut places = Vec::new();
        pattern.visit_runs(|run| places.extend(run));
        prop_assert_eq!(&places, expected);
        prop_assert!(places.iter().all(|place| pattern.bounds().contains(place)));
        prop_assert_eq!(pattern.is_ascending(), places.is_sorted_by(|one, next| one < next));
        if pattern.is_ascending() {
            let [start, end] = offsets.map(|offset| places.partition_point(|&place| place < offset));
            prop_assert_eq!(pattern.packed_at(offsets[0]..offsets[1]), start..end);
        }
    }

    #[test]
    fn counts_values_as_the_model_does(recipe in recipes()) {
        let (datatype, model) = make(&recipe);
        let sizes: Vec<_> = model.iter().chain(&model).map(|&(_, size)| size).collect();
        let mut visited = Vec::new();
        datatype.visit_values(2, |kind, count| visited.extend(std::iter::repeat_n(kind as usize, count)));
        prop_assert_eq!(&visited, &sizes);
        let mut bytes = 0;
        for (values, size) in sizes.into_iter().enumerate() {
            prop_assert_eq!((datatype.values_in(bytes), datatype.bytes_of(values)), (Some(values), Some(bytes)));
            prop_assert!(size == 1 || datatype.values_in(bytes + 1).is_none());
            bytes += size;
        }
    }
}

#[test]
fn a_structure_is_padded_unless_a_bound_is_marked() {
    let (double, char) = (Datatype::basic(0, 8, 8), Datatype::basic(1, 1, 1));
    let block = |offset, datatype| Block { offset, count: 1, datatype };
    assert_eq!(Datatype::structure(&[block(0, &double), block(8, &char)]).unwrap().extent(), 16);
    let (lower, upper) = (Datatype::marker(Bound::Lower), Datatype::marker(Bound::Upper));
    let marked = Datatype::structure(&[block(-3, &lower), block(0, &double), block(6, &upper)]).unwrap();
    let twice = marked.contiguous(2).unwrap();
    assert_eq!((twice.lower_bound(), twice.extent(), twice.true_bounds()), (-3, 18, (0, 17)));
}

#[test]
fn a_type_beyond_any_memory_is_refused() {
    let large = Datatype::basic(0, 8, 8).contiguous(1 << 40).unwrap();
    assert_eq!(large.contiguous(1 << 31).unwrap_err(), Error::TooLarge);
    assert_eq!(large.strided(3, isize::MIN).unwrap_err(), Error::TooLarge);
}

#[test]
fn padding_is_packed_as_zeros() {
    let (mut memory, datatype) = ([7u8; 8], Datatype::padded(0, 1, 4, 3));
    // SAFETY: two elements fill the memory.
    let array = unsafe { Array::new(memory.as_mut_ptr(), 2, &datatype) }.unwrap();
    assert_eq!(array.view().to_vec(), [7, 7, 7, 0, 7, 7, 7, 0]);
}
