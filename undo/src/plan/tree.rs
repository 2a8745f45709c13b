//! The file system as it will be once some changes are undone. What none has touched is read from the disk.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::attribute::Attribute;
use crate::error::{OnFile, Result};
use crate::file::{FileId, Status};
use crate::steps::Step;

#[derive(Debug, Default)]
pub struct Node {
    pub what: What,
    /// Where it is now, if it is there already.
    pub real: Option<(PathBuf, Status)>,
    pub access: Access,
    children: BTreeMap<OsString, Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum What {
    #[default]
    Nothing,
    /// Anything but a folder.
    File(FileId),
    Folder,
}

/// What a file or a folder must be given again.
#[derive(Debug, Default)]
pub struct Access {
    pub permissions: Option<u32>,
    attributes: BTreeMap<Option<OsString>, Attribute>,
}

impl Access {
    pub fn set(&mut self, attribute: &Attribute) {
        self.attributes.insert(attribute.key(), attribute.clone());
    }

    pub fn steps(&self, path: &Path) -> Vec<Step> {
        let attributes =
            self.attributes.values().map(|attribute| Step::SetAttribute(path.into(), attribute.clone()));
        attributes
            .chain(self.permissions.map(|permissions| Step::SetPermissions(path.into(), permissions)))
            .collect()
    }
}

impl Node {
    pub fn root() -> Result<Self> {
        Self::found("/".into())
    }

    pub fn new(what: What) -> Self {
        Self { what, ..Self::default() }
    }

    /// `None` if it has no folder to be in.
    pub fn at(&mut self, path: &Path) -> Result<Option<&mut Self>> {
        let mut node = self;
        for name in path.iter().skip(1) {
            if node.what != What::Folder {
                return Ok(None);
            }
            if !node.children.contains_key(name) {
                let child =
                    node.real.as_ref().map(|(folder, _)| Self::found(folder.join(name))).transpose()?;
                node.children.insert(name.into(), child.unwrap_or_default());
            }
            let Some(child) = node.children.get_mut(name) else { return Ok(None) };
            node = child;
        }
        Ok(Some(node))
    }

    /// The name of something that is in this folder.
    pub fn occupant(&self) -> Result<Option<OsString>> {
        let known = self.children.iter().find(|(_, child)| child.what != What::Nothing);
        let Some((path, _)) = self.real.as_ref().filter(|_| known.is_none()) else {
            return Ok(known.map(|(name, _)| name.clone()));
        };
        let mut names =
            std::fs::read_dir(path).on_file("list", path)?.flatten().map(|entry| entry.file_name());
        Ok(names.find(|name| !self.children.contains_key(name)))
    }

    /// A folder comes before what is in it.
    pub fn visit(&self, path: &Path, each: &mut impl FnMut(&Path, &Self)) {
        each(path, self);
        self.children.iter().for_each(|(name, child)| child.visit(&path.join(name), each));
    }

    fn found(path: PathBuf) -> Result<Self> {
        let Some(status) = Status::at(&path).on_file("examine", &path)? else { return Ok(Self::default()) };
        let what = if status.is_folder() { What::Folder } else { What::File(status.id) };
        Ok(Self { what, real: Some((path, status)), ..Self::default() })
    }
}
