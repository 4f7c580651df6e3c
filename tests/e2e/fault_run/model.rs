//! What the run has asked of one hub. The model uses nothing that the hub's manager reports.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::MEMBERS;
use crate::harness::*;

const SLOTS: usize = 12;
/// The slot after those of the Works.
const SET_SLOT: usize = SLOTS;
pub const SET: &str = "everywhere";

#[derive(Clone, Default)]
pub struct Bundle {
    pub name: String,
    pub manifests: Vec<Value>,
    pub suspended: bool,
    /// The hub has an edit that replaces all of `manifests` with one manifest that the member refuses.
    is_refused: bool,
}

/// A member, and an object's kind and name.
pub type MemberObject = (usize, String, String);

pub fn member_object(member: usize, object: &Value) -> MemberObject {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap().to_owned());
    (member, kind, name)
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Creates, edits, suspends, resumes or deletes a Work, or changes the set.
    Ordinary,
    RenameObject,
    RenameWork,
    /// Moves an object to another Work of the same member.
    Move,
    /// The edit stays until the bundle's next change, or the end of the round.
    RefusedEdit,
}

pub struct Model {
    /// By slot. A slot's Work is always for the same member, and has the same name on every hub until it is renamed.
    bundles: BTreeMap<usize, Bundle>,
    /// By slot, the kinds and names from which its bundle is drawn.
    pools: Vec<Vec<(&'static str, String)>>,
    edits: u32,
    /// The objects that have moved to another Work since the last check. Their hand-over may not have happened yet.
    moved: BTreeSet<MemberObject>,
    /// The objects that may rightly have been replaced since the last check.
    pub replaceable: BTreeSet<MemberObject>,
}

impl Model {
    /// The names of its objects start with `prefix`.
    pub async fn start(hub: &Site, prefix: &str) -> Self {
        let spec = json!({"clusterSelector": {}, "template": {"defaultNamespace": hub.namespace}});
        hub.create(&merged(work_set(SET), json!({"spec": spec}))).await;
        let kinds = ["ConfigMap", "ConfigMap", "ServiceAccount", "Deployment"];
        let pool = |slot| kinds.into_iter().zip(1..).map(|(kind, n)| (kind, format!("{prefix}-{slot}-{n}"))).collect();
        Self {
            bundles: [(SET_SLOT, Bundle { name: SET.to_owned(), ..Bundle::default() })].into(),
            pools: (0..=SET_SLOT).map(pool).collect(),
            edits: 0,
            moved: BTreeSet::new(),
            replaceable: BTreeSet::new(),
        }
    }

    pub fn set(&self) -> &Bundle {
        &self.bundles[&SET_SLOT]
    }

    /// Each Work that is not the set's, with its member.
    pub fn works(&self) -> impl Iterator<Item = (usize, &Bundle)> {
        self.bundles.range(..SET_SLOT).map(|(slot, bundle)| (slot % MEMBERS.len(), bundle))
    }

    /// Each object that should exist, its manifest, and whether it should be suspended.
    pub fn objects(&self) -> BTreeMap<MemberObject, (Value, bool)> {
        let bundles = self.works().chain((0..MEMBERS.len()).map(|member| (member, self.set())));
        let objects = bundles.flat_map(|(member, bundle)| {
            bundle
                .manifests
                .iter()
                .map(move |manifest| (member_object(member, manifest), (manifest.clone(), bundle.suspended)))
        });
        objects.collect()
    }

    pub fn note_check(&mut self) {
        self.moved.clear();
        self.replaceable.clear();
    }

    /// Most of the same objects as last time, with new contents.
    fn draw(&mut self, slot: usize, random: &mut Rng) -> Vec<Value> {
        let edition = self.edits;
        let manifest = |(kind, name): &(&str, String), random: &mut Rng| match *kind {
            "ConfigMap" => config_map(name, json!({format!("key-{}", random.u8(..2)): edition.to_string()})),
            "Deployment" => deployment(name, 1 + edition % 5),
            _ => merged(reference("v1", kind, name), json!({"automountServiceAccountToken": random.bool()})),
        };
        let mut manifests: Vec<Value> = self.pools[slot].iter().map(|item| manifest(item, random)).collect();
        manifests.retain(|_| random.u8(..5) > 0);
        manifests
    }

    pub async fn change(&mut self, change: Change, hub: &Site, random: &mut Rng) {
        self.edits += 1;
        let before = self.objects();
        let slot = random.usize(..=SET_SLOT);
        match change {
            _ if !self.bundles.contains_key(&slot) => {
                let bundle =
                    Bundle { name: format!("work-{slot}"), manifests: self.draw(slot, random), ..Bundle::default() };
                self.create(hub, slot, bundle).await;
            }
            Change::RenameObject => {
                let index = random.usize(..self.pools[slot].len());
                self.pools[slot][index].1 += &format!("-{}", self.edits % 10);
                self.edit(hub, slot, random).await;
            }
            Change::RenameWork if slot != SET_SLOT => self.rename_work(hub, slot).await,
            Change::Move if slot != SET_SLOT => self.move_object(hub, slot, random).await,
            Change::RefusedEdit => self.refuse(hub, slot).await,
            _ => self.change_ordinarily(hub, slot, random).await,
        }
        let after = self.objects();
        self.replaceable.extend(before.into_keys().filter(|member_object| !after.contains_key(member_object)));
    }

    /// Labels every manifest on the hub, and leaves the model as it is.
    pub async fn make_edits_to_lose(&self, hub: &Site) {
        for (slot, bundle) in &self.bundles {
            let label = |manifest: &Value| merged(manifest.clone(), json!({"metadata": {"labels": {"lost": "true"}}}));
            if !bundle.is_refused {
                self.put_manifests(hub, *slot, &bundle.manifests.iter().map(label).collect::<Vec<_>>()).await;
            }
        }
    }

    /// Reverts each refused edit. The check then shows whether such an edit caused an object to be deleted.
    pub async fn mend(&mut self, hub: &Site) {
        let refused: Vec<usize> = self.bundles.iter().filter(|(_, it)| it.is_refused).map(|(slot, _)| *slot).collect();
        for slot in refused {
            self.write(hub, slot).await;
        }
    }

    fn bundle(&mut self, slot: usize) -> &mut Bundle {
        self.bundles.get_mut(&slot).unwrap()
    }

    fn resource(&self, slot: usize) -> Value {
        if slot == SET_SLOT { work_set(SET) } else { work(&self.bundles[&slot].name) }
    }

    /// Returns whether the name was free.
    async fn create(&mut self, hub: &Site, slot: usize, bundle: Bundle) -> bool {
        let spec = json!({"cluster": MEMBERS[slot % MEMBERS.len()], "defaultNamespace": hub.namespace, "manifests": bundle.manifests});
        match hub.try_create(&merged(work(&bundle.name), json!({"spec": spec}))).await {
            Ok(_) => drop(self.bundles.insert(slot, bundle)),
            // An earlier Work of this name is still being deleted.
            Err(kube::Error::Api(status)) if status.code == 409 => return false,
            Err(error) => panic!("cannot create {}: {error}", bundle.name),
        }
        true
    }

    async fn put_manifests(&self, hub: &Site, slot: usize, manifests: &[Value]) {
        let spec = json!({"manifests": manifests});
        hub.patch(
            &self.resource(slot),
            json!({"spec": if slot == SET_SLOT { json!({"template": spec}) } else { spec }}),
        )
        .await;
    }

    async fn write(&mut self, hub: &Site, slot: usize) {
        self.bundle(slot).is_refused = false;
        self.put_manifests(hub, slot, &self.bundles[&slot].manifests).await;
    }

    async fn edit(&mut self, hub: &Site, slot: usize, random: &mut Rng) {
        self.bundle(slot).manifests = self.draw(slot, random);
        self.write(hub, slot).await;
    }

    async fn change_ordinarily(&mut self, hub: &Site, slot: usize, random: &mut Rng) {
        match random.u8(..10) {
            0 if slot != SET_SLOT => {
                hub.delete(&self.resource(slot)).await;
                self.bundles.remove(&slot);
            }
            1..=3 => {
                self.bundle(slot).suspended ^= true;
                let annotations = json!({"fleetcast.io/suspended": self.bundles[&slot].suspended.then_some("true")});
                hub.patch(&self.resource(slot), json!({"metadata": {"annotations": annotations}})).await;
            }
            _ => self.edit(hub, slot, random).await,
        }
    }

    async fn rename_work(&mut self, hub: &Site, slot: usize) {
        let (old, manifests) = (self.resource(slot), self.bundles[&slot].manifests.clone());
        let member_objects: Vec<MemberObject> =
            manifests.iter().map(|manifest| member_object(slot % MEMBERS.len(), manifest)).collect();
        let suffix = if self.bundles[&slot].name.ends_with("-renamed") { "" } else { "-renamed" };
        if self.create(hub, slot, Bundle { name: format!("work-{slot}{suffix}"), manifests, ..Bundle::default() }).await
        {
            hub.delete(&old).await;
            self.moved.extend(member_objects);
        }
    }

    async fn move_object(&mut self, hub: &Site, from: usize, random: &mut Rng) {
        let member = from % MEMBERS.len();
        let neighbours = self.bundles.range(..SET_SLOT).map(|(slot, _)| *slot);
        let neighbours: Vec<usize> =
            neighbours.filter(|slot| *slot != from && slot % MEMBERS.len() == member).collect();
        let (Some(to), Some(manifest)) =
            (random.choice(neighbours), random.choice(self.bundles[&from].manifests.clone()))
        else {
            return;
        };
        if self.pools[from].len() == 1 {
            return;
        }
        let index = self.pools[from].iter().position(|(_, name)| manifest["metadata"]["name"] == *name).unwrap();
        let item = self.pools[from].remove(index);
        self.pools[to].push(item);
        self.moved.insert(member_object(member, &manifest));
        self.bundle(from).manifests.retain(|other| *other != manifest);
        self.bundle(to).manifests.push(manifest);
        self.write(hub, to).await;
        self.write(hub, from).await;
    }

    async fn refuse(&mut self, hub: &Site, slot: usize) {
        self.bundle(slot).is_refused = true;
        // The old Work owns an object until the hand-over. If this Work stops listing the object before then, the old
        // Work may prune it.
        let member_objects =
            self.bundles[&slot].manifests.iter().map(|manifest| member_object(slot % MEMBERS.len(), manifest));
        self.replaceable.extend(member_objects.filter(|member_object| self.moved.contains(member_object)));
        // The fault is in a field that a suspension does not rewrite.
        let name = format!("{}-refused", self.pools[slot][0].1);
        let invalid = merged(deployment(&name, 1), json!({"spec": {"minReadySeconds": -1}}));
        self.put_manifests(hub, slot, &[invalid]).await;
    }

    /// Scales or deletes one of the member's objects by hand.
    pub async fn tamper(&mut self, member: usize, site: &Site, random: &mut Rng) {
        let objects: Vec<_> =
            self.objects().into_iter().filter(|(member_object, _)| member_object.0 == member).collect();
        let Some((member_object, (manifest, _))) = random.choice(objects) else { return };
        if manifest["kind"] == "Deployment" && random.bool() {
            // The object may not have been created yet.
            site.try_patch(&manifest, Some("scale"), json!({"spec": {"replicas": 9}})).await.ok();
        } else {
            site.delete(&manifest).await;
            self.replaceable.insert(member_object);
        }
    }
}
