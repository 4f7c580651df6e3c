//! The customizations that are compiled into Karmada. Fleetcast reads them from a folder that the user supplies.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::Customization;
use crate::object::{identity::Kind, text::is_one_of};

const MAX_FILE_BYTES: usize = 1 << 20;
/// Karmada's own folder has three levels: group, version and kind.
const MAX_DEPTH: usize = 6;

/// The group, the version and the kinds for which Karmada has a bundled customization.
const KINDS: [(&str, &str, &str); 14] = [
    ("apps.kruise.io", "v1alpha1", "AdvancedCronJob BroadcastJob CloneSet DaemonSet SidecarSet UnitedDeployment"),
    ("apps.kruise.io", "v1beta1", "StatefulSet"),
    ("argoproj.io", "v1alpha1", "Workflow"),
    ("batch.volcano.sh", "v1alpha1", "Job"),
    ("flink.apache.org", "v1beta1", "FlinkDeployment"),
    ("helm.toolkit.fluxcd.io", "v2beta1", "HelmRelease"),
    ("kubeflow.org", "v1", "Notebook PyTorchJob TFJob"),
    ("kubeflow.org", "v2beta1", "MPIJob"),
    ("kustomize.toolkit.fluxcd.io", "v1", "Kustomization"),
    ("kyverno.io", "v1", "ClusterPolicy Policy"),
    ("ray.io", "v1", "RayCluster RayJob RayService"),
    ("source.toolkit.fluxcd.io", "v1", "GitRepository"),
    ("source.toolkit.fluxcd.io", "v1beta2", "Bucket HelmChart HelmRepository OCIRepository"),
    ("sparkoperator.k8s.io", "v1beta2", "SparkApplication"),
];

pub(super) fn exists_for(kind: &Kind, version: &str) -> bool {
    KINDS.iter().any(|(group, of, kinds)| (*group, *of) == (kind.group(), version) && is_one_of(kinds, kind.name()))
}

/// Why a folder of Karmada's bundled customizations cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot load interpreters from {path:?}")]
pub struct InterpreterFolderError {
    path: PathBuf,
    #[source]
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Read(io::Error),
    #[error("it is larger than {} MiB; put each customization in a file of its own", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("it is more than {MAX_DEPTH} folders deep; name Karmada's folder resourcecustomizations itself")]
    TooDeep,
    #[error("it is neither UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error("a customization in it has no spec.target with an apiVersion and a kind; add that")]
    NoTarget,
    #[error(
        "no YAML or JSON file in it has a {}; copy Karmada's folder resourcecustomizations there",
        Customization::KIND
    )]
    Empty,
}

/// Reads the customizations in `folder` and in the folders below it.
pub(in crate::hub::karmada) fn read_folder(folder: &Path) -> Result<Vec<Customization>, InterpreterFolderError> {
    let mut found = Vec::new();
    read_into(folder, 0, &mut found)?;
    if found.is_empty() {
        Err(InterpreterFolderError { path: folder.to_owned(), cause: Cause::Empty })
    } else {
        Ok(found)
    }
}

fn read_into(folder: &Path, depth: usize, found: &mut Vec<Customization>) -> Result<(), InterpreterFolderError> {
    let at = |path: &Path, cause| InterpreterFolderError { path: path.to_owned(), cause };
    if depth > MAX_DEPTH {
        return Err(at(folder, Cause::TooDeep));
    }
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| at(folder, Cause::Read(error)))?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // A mounted ConfigMap has each file again in a hidden folder.
        if name.starts_with('.') || name == "testdata" {
            continue;
        }
        if path.is_dir() {
            read_into(&path, depth + 1, found)?;
        } else if [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension)) {
            found.extend(read_file(&path).map_err(|cause| at(&path, cause))?);
        }
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<Vec<Customization>, Cause> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(Cause::Read)? > MAX_FILE_BYTES {
        return Err(Cause::TooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(Cause::Encoding);
    }
    let first_line = |error: serde_saphyr::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).map_err(|error| Cause::Syntax(first_line(error)))?;
    let objects = documents.iter().flat_map(|document| match document["items"].as_array() {
        Some(items) => items.as_slice(),
        None => std::slice::from_ref(document),
    });
    let customizations = objects.filter(|object| object["kind"] == Customization::KIND);
    customizations.map(|object| Customization::read(object).ok_or(Cause::NoTarget)).collect()
}
