//! The golden files: where they are, and what goes into them.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::workloads::extra_namespace;
use crate::harness::{Site, reference, uid, widget_crd};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/golden");

const HUB_KINDS: [(&str, &str); 6] = [
    ("v1", "Secret"),
    ("coordination.k8s.io/v1", "Lease"),
    ("fleetcast.io/v1alpha1", "MemberCluster"),
    ("fleetcast.io/v1alpha1", "Work"),
    ("fleetcast.io/v1alpha1", "WorkSet"),
    ("fleetcast.io/v1alpha1", "ResourceRegistry"),
];

const MEMBER_KINDS: [(&str, &str); 9] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "PersistentVolumeClaim"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
];

/// The names of the versions' folders, such as `v1`.
pub fn versions() -> Vec<String> {
    let versions = names_in(GOLDEN.as_ref());
    assert!(versions.iter().any(|version| version == "v1"), "the golden files are missing");
    versions
}

/// Leaves out hidden files, such as a store's lock.
fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

/// What the manager or the library stored at one version.
pub struct Folder {
    path: PathBuf,
    /// `manager` or `library`.
    pub part: &'static str,
    /// The namespace of its objects on every cluster. No other folder or test uses it.
    pub namespace: String,
}

impl Folder {
    pub fn checked_in(version: &str, part: &'static str) -> Self {
        Self::under(GOLDEN.as_ref(), version, part)
    }

    pub fn under(root: &Path, version: &str, part: &'static str) -> Self {
        Self { path: root.join(version).join(part), part, namespace: format!("golden-{version}-{part}") }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> T {
        let path = self.path.join(format!("{name}.json"));
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        serde_json::from_str(&text).unwrap()
    }

    pub fn write(&self, name: &str, contents: &impl Serialize) {
        fs::create_dir_all(&self.path).unwrap();
        let text = serde_json::to_string_pretty(contents).unwrap() + "\n";
        fs::write(self.path.join(format!("{name}.json")), text).unwrap();
    }

    /// The name and text of each file of the `FileStore`.
    pub fn read_store(&self) -> Vec<(String, String)> {
        let store = self.path.join("store");
        let read = |name: String| (name.clone(), fs::read_to_string(store.join(name)).unwrap());
        names_in(&store).into_iter().map(read).collect()
    }

    pub fn write_store(&self, source: &Path) {
        let store = self.path.join("store");
        fs::create_dir_all(&store).unwrap();
        for name in names_in(source) {
            fs::copy(source.join(&name), store.join(&name)).unwrap();
        }
    }
}

/// A cluster's objects, as its API server returned them.
#[derive(Serialize, Deserialize)]
pub struct Dump {
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub objects: Vec<Value>,
}

impl Dump {
    pub async fn of_hub(hub: &Site) -> Self {
        let mut dump = Self::of_kinds(hub, &HUB_KINDS).await;
        // The other Secrets hold the members' credentials.
        dump.objects.retain(|object| object["kind"] != "Secret" || object["type"] == "fleetcast.io/manifests");
        dump
    }

    pub async fn of_member(member: &Site, widget_group: &str) -> Self {
        let mut dump = Self::of_kinds(member, &MEMBER_KINDS).await;
        dump.objects.extend(member.get(&extra_namespace(&member.namespace)).await);
        if member.get(&widget_crd(widget_group)).await.is_some() {
            dump.objects.extend(member.list(&format!("{widget_group}/v1"), "Widget").await);
        }
        dump
    }

    async fn of_kinds(site: &Site, kinds: &[(&str, &str)]) -> Self {
        let mut objects = Vec::new();
        for (api_version, kind) in kinds {
            objects.extend(site.list(api_version, kind).await);
        }
        Self { cluster_id: cluster_id(site).await, objects }
    }
}

pub async fn cluster_id(site: &Site) -> String {
    uid(&site.read(&reference("v1", "Namespace", "kube-system")).await).to_owned()
}
