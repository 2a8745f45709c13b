//! The table of constants, `constants.txt`.

use crate::abi::Abi;

/// The constants of one type.
pub struct Class {
    pub sort: Sort,
    pub name: &'static str,
    pub constants: Vec<Constant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// The null handle comes first.
    Handles,
    /// An argument may also be any other number.
    Enumeration,
    Sizes,
    /// The same in every ABI.
    Fixed,
}

pub struct Constant {
    pub name: &'static str,
    values: [Option<i32>; 3],
    /// Open MPI's handle is its address.
    pub object: Option<&'static str>,
}

pub fn classes() -> Vec<Class> {
    let mut classes = Vec::<Class>::new();
    for line in include_str!("../constants.txt").lines().filter(|line| !line.starts_with('#')) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [sort, name] => classes.push(Class { sort: Sort::named(sort), name, constants: Vec::new() }),
            [name, mpich, open_mpi, standard, ref object @ ..] => {
                let object = object.first().copied().filter(|&object| object != "-");
                let constant = Constant { name, values: [mpich, open_mpi, standard].map(number), object };
                classes.last_mut().expect("a heading").constants.push(constant);
            }
            _ => panic!("a bad row: {line}"),
        }
    }
    classes
}

pub(crate) fn handle_classes() -> impl Iterator<Item = Class> {
    classes().into_iter().filter(|class| class.sort == Sort::Handles)
}

pub(crate) fn number(text: &str) -> Option<i32> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok().map(|bits| bits as i32),
        None => text.parse().ok(),
    }
}

impl Sort {
    fn named(word: &str) -> Self {
        match word {
            "handles" => Self::Handles,
            "enumeration" => Self::Enumeration,
            "sizes" => Self::Sizes,
            "fixed" => Self::Fixed,
            _ => panic!("a bad heading: {word}"),
        }
    }
}

impl Constant {
    pub fn value(&self, abi: Abi) -> Option<i32> {
        self.values[abi as usize]
    }
}
