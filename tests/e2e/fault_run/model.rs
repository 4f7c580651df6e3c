//! What the run has asked for, kept apart from anything that the manager says.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::MEMBERS;
use crate::harness::*;

const SLOTS: usize = 12;
pub const SET: &str = "everywhere";

#[derive(Clone, Default)]
pub struct Bundle {
    pub manifests: Vec<Value>,
    pub suspended: bool,
}

/// A member, and an object's kind and name.
pub type Place = (usize, String, String);

pub fn place(member: usize, object: &Value) -> Place {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap().to_owned());
    (member, kind, name)
}

#[derive(Default)]
pub struct Model {
    /// By slot. A slot's Work is always for the same member.
    works: BTreeMap<usize, Bundle>,
    pub set: Bundle,
    edits: u32,
    /// The objects that have had a cause to be replaced since the last check.
    pub replaceable: BTreeSet<Place>,
}

impl Model {
    pub async fn start(t: &Fixture) -> Self {
        let spec = json!({"clusterSelector": {}, "template": {"defaultNamespace": t.namespace}});
        t.hub.create(&merged(work_set(SET), json!({"spec": spec}))).await;
        Self::default()
    }

    /// Each Work's name, member and bundle.
    pub fn works(&self) -> impl Iterator<Item = (String, usize, &Bundle)> {
        self.works.iter().map(|(slot, bundle)| (format!("work-{slot}"), slot % MEMBERS.len(), bundle))
    }

    /// Each object that should exist, its manifest, and whether it should be suspended.
    pub fn objects(&self) -> BTreeMap<Place, (Value, bool)> {
        let of_works = self.works().map(|(_, member, bundle)| (member, bundle));
        let bundles = of_works.chain((0..MEMBERS.len()).map(|member| (member, &self.set)));
        let objects = bundles.flat_map(|(member, bundle)| {
            bundle.manifests.iter().map(move |manifest| (place(member, manifest), (manifest.clone(), bundle.suspended)))
        });
        objects.collect()
    }

    /// Most of the same objects as last time, with new contents.
    fn manifests(&mut self, prefix: &str, random: &mut Rng) -> Vec<Value> {
        self.edits += 1;
        let data = json!({format!("key-{}", random.u8(..2)): self.edits.to_string()});
        let mut manifests = vec![
            config_map(&format!("{prefix}-1"), data.clone()),
            config_map(&format!("{prefix}-2"), data),
            merged(reference("v1", "ServiceAccount", prefix), json!({"automountServiceAccountToken": random.bool()})),
            deployment(prefix, 1 + self.edits % 5),
        ];
        manifests.retain(|_| random.u8(..5) > 0);
        manifests
    }

    /// Creates, edits, suspends, resumes or deletes one Work, or changes the set.
    pub async fn change(&mut self, t: &Fixture, random: &mut Rng) {
        let before = self.objects();
        let slot = random.usize(..=SLOTS);
        let (name, is_set) = (format!("work-{slot}"), slot == SLOTS);
        let (target, manifests) = (if is_set { work_set(SET) } else { work(&name) }, self.manifests(&name, random));
        let bundle = if is_set { Some(&mut self.set) } else { self.works.get_mut(&slot) };
        match (bundle, random.u8(..10)) {
            (None, _) => {
                let spec = json!({"cluster": MEMBERS[slot % MEMBERS.len()], "manifests": manifests});
                match t.hub.try_create(&t.new_work(&name, spec)).await {
                    Ok(_) => drop(self.works.insert(slot, Bundle { manifests, suspended: false })),
                    // Its namesake is still being deleted.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    Err(error) => panic!("cannot create {name}: {error}"),
                }
            }
            (Some(_), 0) if !is_set => {
                t.hub.delete(&target).await;
                self.works.remove(&slot);
            }
            (Some(bundle), 1..=3) => {
                bundle.suspended = !bundle.suspended;
                let annotations = json!({"fleetcast.io/suspended": bundle.suspended.then_some("true")});
                t.hub.patch(&target, json!({"metadata": {"annotations": annotations}})).await;
            }
            (Some(bundle), _) => {
                let spec = json!({"manifests": manifests});
                t.hub.patch(&target, json!({"spec": if is_set { json!({"template": spec}) } else { spec }})).await;
                bundle.manifests = manifests;
            }
        }
        let after = self.objects();
        self.replaceable.extend(before.into_keys().filter(|place| !after.contains_key(place)));
    }

    /// Scales or deletes one of the member's objects by hand.
    pub async fn tamper(&mut self, member: usize, site: &Site, random: &mut Rng) {
        let objects: Vec<_> = self.objects().into_iter().filter(|(place, _)| place.0 == member).collect();
        let Some((place, (manifest, _))) = random.choice(objects) else { return };
        if manifest["kind"] == "Deployment" && random.bool() {
            // It may not have arrived yet.
            site.try_patch(&manifest, Some("scale"), json!({"spec": {"replicas": 9}})).await.ok();
        } else {
            site.delete(&manifest).await;
            self.replaceable.insert(place);
        }
    }
}
