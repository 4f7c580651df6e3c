//! Reads what `-f`, `--values` and `--spec` name, with the meaning that kubectl gives it.

mod error;
mod manifest;
mod scalar;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fleetcast_actors::api::MAX_MANIFESTS;
use fleetcast_actors::api::annotations::nearest_to_unknown;
use serde_json::{Map, Value};

use error::LineError;
pub use error::{Error, Origin};
pub use manifest::{Manifest, without_namespace};
use text::{Document, FileText};

/// The limit on the total size of the input files.
const MAX_INPUT_BYTES: usize = 64 << 20;
/// The deepest nesting in a document. serde_json decodes 128 levels, and the Work around a manifest needs some of them.
const MAX_DEPTH: usize = 100;
/// The most elements of a top-level `items`. That need not be a list of objects, so this is the limit on values.
const MAX_ITEMS: usize = 400_000;
/// The limit on the bytes that anchors and aliases copy.
const MAX_ALIAS_BYTES: usize = 32 << 20;

/// The objects that were read, in order, and the warnings to print.
#[derive(Debug, Default)]
pub struct Bundle {
    pub manifests: Vec<Manifest>,
    pub warnings: Vec<String>,
}

/// What a program such as Helm has printed.
pub struct Rendered {
    /// For messages, in place of a file's name.
    pub name: &'static str,
    pub text: Vec<u8>,
}

/// Reads `rendered`, and then files, folders, and `-` for standard input.
pub fn read(rendered: &[Rendered], paths: &[PathBuf], recursive: bool) -> Result<Bundle, Error> {
    let mut reader = Reader::default();
    for Rendered { name, text } in rendered {
        reader.read(name, &text[..])?;
    }
    read_with(reader, paths, recursive)
}

/// Like [`read`], for objects that are not to be delivered. A name may come several times, and there
/// may be no object.
pub fn read_samples(paths: &[PathBuf]) -> Result<Bundle, Error> {
    read_with(Reader { keeps_all: true, ..Reader::default() }, paths, false)
}

/// Reads a file that is one mapping. Also returns the warnings to print.
pub fn read_mapping(path: &Path) -> Result<(Map<String, Value>, Vec<String>), Error> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|source| Error::Read { file: name.clone(), source })?;
    let (mut reader, mut mapping) = (Reader::default(), None);
    reader.read_documents(&name, file, |_, document| {
        let origin = document.origin.clone();
        match document.into_value()? {
            Value::Null => {}
            Value::Object(fields) if mapping.is_none() => mapping = Some(fields),
            _ => return Err(origin.error(LineError::NotOneMapping)),
        }
        Ok(())
    })?;
    // An empty file is more often a failed export than a wish to drop every value.
    Ok((mapping.ok_or(Error::NoMapping(name))?, reader.bundle.warnings))
}

fn read_with(mut reader: Reader, paths: &[PathBuf], recursive: bool) -> Result<Bundle, Error> {
    for path in paths {
        let name = path.display().to_string();
        if name == "-" {
            let size = reader.read("<stdin>", io::stdin().lock())?;
            if size == 0 {
                return Err(Error::EmptyStdin);
            }
        } else if name.starts_with("http://") || name.starts_with("https://") {
            return Err(Error::Url(name));
        } else if path.is_dir() {
            let files = files_in(path, recursive).map_err(|source| Error::Read { file: name.clone(), source })?;
            if files.is_empty() {
                return Err(Error::EmptyFolder(name));
            }
            files.iter().try_for_each(|file| reader.read_file(file))?;
        } else {
            reader.read_file(path)?;
        }
    }
    reader.finish()
}

/// The manifest files in a folder, sorted by name. Symbolic links to folders are not followed.
fn files_in(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            if recursive {
                files.extend(files_in(&path, recursive)?);
            }
        } else if path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json") {
            files.push(path);
        }
    }
    Ok(files)
}

#[derive(Default)]
struct Reader {
    bundle: Bundle,
    keeps_all: bool,
    bytes_read: usize,
    yaml: yaml::Reader,
    /// The index in `bundle.manifests` of each object, by group, kind, namespace and name.
    positions: HashMap<[String; 4], usize>,
}

impl Reader {
    fn read_file(&mut self, path: &Path) -> Result<(), Error> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|source| Error::Read { file: name.clone(), source })?;
        match self.read(&name, file) {
            Err(Error::At { origin, cause: LineError::Missing(_) })
                if path.file_stem().is_some_and(|stem| stem == "kustomization") =>
            {
                Err(origin.error(LineError::Kustomization))
            }
            result => result.map(drop),
        }
    }

    /// Adds the objects of one file, and returns its size.
    fn read(&mut self, name: &str, input: impl Read) -> Result<usize, Error> {
        self.read_documents(name, input, |found, document| manifest::collect(document, found))
    }

    /// `collect` adds the objects that it finds in a document.
    fn read_documents(
        &mut self,
        name: &str,
        input: impl Read,
        mut collect: impl FnMut(&mut Vec<Manifest>, Document) -> Result<(), Error>,
    ) -> Result<usize, Error> {
        let mut bytes = Vec::new();
        let mut input = input.take((MAX_INPUT_BYTES - self.bytes_read) as u64 + 1);
        self.bytes_read += input.read_to_end(&mut bytes).map_err(|source| Error::Read { file: name.into(), source })?;
        if self.bytes_read > MAX_INPUT_BYTES {
            return Err(Error::TooLarge(name.into()));
        }
        for section in FileText::decode(&bytes).sections(Origin { file: name.into(), line: 1 }) {
            let mut found = Vec::new();
            section.read(&mut self.yaml, |document| collect(&mut found, document))?;
            for (origin, key) in self.yaml.repeated_keys.drain(..) {
                self.bundle.warnings.push(format!("{origin}: the key {key:?} is repeated; its last value counts"));
            }
            found.into_iter().try_for_each(|manifest| self.add(manifest))?;
        }
        Ok(bytes.len())
    }

    fn add(&mut self, manifest: Manifest) -> Result<(), Error> {
        let Bundle { manifests, warnings } = &mut self.bundle;
        let (origin, object) = (&manifest.origin, manifest.title());
        for key in manifest.annotation_keys() {
            if let Some(nearest) = nearest_to_unknown(key) {
                warnings.push(format!(
                    "{origin}: {object} has the unknown annotation {key:?}, which is most like {nearest}"
                ));
            }
        }
        if self.keeps_all {
            manifests.push(manifest);
            return Ok(());
        }
        let name = if manifest.has_generated_name() { manifest.json.get() } else { manifest.name() };
        let identity = [manifest.group(), manifest.kind(), manifest.namespace().unwrap_or_default(), name];
        match self.positions.entry(identity.map(str::to_owned)) {
            Entry::Occupied(position) => {
                let first = &manifests[*position.get()];
                if first.json.get() != manifest.json.get() {
                    return Err(origin.error(LineError::Duplicate { object, first: first.origin.clone() }));
                }
                warnings.push(format!("{origin}: skipped {object}, a copy of the one at {}", first.origin));
            }
            Entry::Vacant(_) if manifests.len() == MAX_MANIFESTS => return Err(origin.error(LineError::TooManyObjects)),
            Entry::Vacant(position) => {
                position.insert(manifests.len());
                manifests.push(manifest);
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Bundle, Error> {
        if self.bundle.manifests.is_empty() && !self.keeps_all { Err(Error::NoObjects) } else { Ok(self.bundle) }
    }
}
