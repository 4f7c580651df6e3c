//! Compares the servers with the model. The check reads the members directly, and trusts no status.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    MEMBERS, World,
    model::{Bundle, MemberObject, Model, SET, member_object},
};
use crate::harness::*;

const KINDS: [(&str, &str); 3] = [("v1", "ConfigMap"), ("v1", "ServiceAccount"), ("apps/v1", "Deployment")];

type Objects = BTreeMap<MemberObject, Value>;

async fn live_objects(world: &World) -> Objects {
    let mut objects = Objects::new();
    for member in 0..MEMBERS.len() {
        for (api_version, kind) in KINDS {
            let found = world.member(member).list(api_version, kind).await;
            objects.extend(found.into_iter().map(|object| (member_object(member, &object), object)));
        }
    }
    objects
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

pub struct Checker {
    bystanders: Objects,
    /// As they were at the last check.
    delivered: Objects,
}

impl Checker {
    pub async fn start(world: &World) -> Self {
        for member in 0..MEMBERS.len() {
            // A controller can copy marks to its children in this way.
            let owner = format!("fleetcast/{}/work-{member}", world.t.namespace);
            let copied = annotated(config_map("copied-mark", json!({})), "fleetcast.io/owner", &owner);
            for bystander in [copied, deployment("bystander", 1), reference("v1", "ServiceAccount", "bystander")] {
                world.member(member).create(&bystander).await;
            }
        }
        Self { bystanders: live_objects(world).await, delivered: Objects::new() }
    }

    pub async fn check(&mut self, world: &World, models: &mut [Model; 2]) {
        retry("the members and the statuses to be right", async || self.compare(world, models).await).await;
        world.t.settle_via(&MEMBERS).await;
        let live = retry("all to be right still", async || self.compare(world, models).await).await;
        let had_cause =
            |member_object: &MemberObject| models.iter().any(|model| model.replaceable.contains(member_object));
        for (member_object, before) in self.delivered.iter().filter(|(member_object, _)| !had_cause(member_object)) {
            assert_eq!(uid(&live[member_object]), uid(before), "{member_object:?} was replaced without a cause");
        }
        models.iter_mut().for_each(Model::note_check);
        self.delivered = live;
    }

    async fn compare(&self, world: &World, models: &[Model; 2]) -> Result<Objects, String> {
        let mut live = live_objects(world).await;
        let wanted: BTreeMap<_, _> = models.iter().flat_map(Model::objects).collect();
        for (member_object, bystander) in &self.bystanders {
            assert_eq!(live.remove(member_object).as_ref(), Some(bystander), "a bystander was touched");
        }
        for (member_object, (manifest, suspended)) in &wanted {
            let object = live.get_mut(member_object).ok_or_else(|| format!("{member_object:?} is missing"))?;
            let replicas =
                if *suspended && manifest["kind"] == "Deployment" { &json!(0) } else { &manifest["spec"]["replicas"] };
            let right = ["data", "automountServiceAccountToken"].iter().all(|field| object[field] == manifest[field])
                && object["metadata"]["labels"]["lost"].is_null()
                && object["spec"]["replicas"] == *replicas
                && (object["metadata"]["annotations"]["fleetcast.io/suspended"] == "true") == *suspended;
            require(right, || {
                format!("{member_object:?} is {object}, and should be {manifest}, suspended: {suspended}")
            })?;
            if manifest["kind"] == "Deployment"
                && object["status"]["observedGeneration"] != object["metadata"]["generation"]
            {
                *object = world.member(member_object.0).mark_ready(manifest).await;
            }
        }
        // This comes after the workloads are marked as rolled out, since a prune waits for the rollout.
        if let Some(leaked) = live.keys().find(|member_object| !wanted.contains_key(*member_object)) {
            let owner = live[leaked]["metadata"]["annotations"]["fleetcast.io/owner"].as_str().unwrap_or_default();
            let owner = work(owner.rsplit('/').next().unwrap_or_default());
            let mut owners = Vec::new();
            for hub in world.hubs() {
                owners.push(hub.get(&owner).await);
            }
            return Err(format!("{leaked:?} has leaked: {}\nThe hubs have: {}", live[leaked], json!(owners)));
        }
        for (hub, model) in world.hubs().into_iter().zip(models) {
            compare_statuses(hub, model, &live).await?;
        }
        Ok(live)
    }
}

async fn compare_statuses(hub: &Site, model: &Model, live: &Objects) -> Result<(), String> {
    let mut works = hub.list("fleetcast.io/v1alpha1", "Work").await;
    works.retain(|work| work["metadata"]["labels"]["fleetcast.io/work-set"] != super::release::SET);
    let of_set = MEMBERS.iter().enumerate().map(|(member, name)| (format!("{SET}-{name}-"), member, model.set()));
    let expected: Vec<_> =
        model.works().map(|(member, bundle)| (bundle.name.clone(), member, bundle)).chain(of_set).collect();
    require(works.len() == expected.len(), || {
        let states = works.iter().map(|work| (&work["metadata"]["name"], &work["status"]["conditions"][0]));
        format!("{} has {:?}", hub.cluster.name(), states.collect::<Vec<_>>())
    })?;
    let own = model.objects();
    for (name, member, bundle) in expected {
        let is_it = |found: &str| found == name || name.ends_with('-') && found.starts_with(&name);
        let work = works.iter().find(|work| work["metadata"]["name"].as_str().is_some_and(is_it));
        let work = work.ok_or_else(|| format!("the Work {name} is missing"))?;
        let entries = work["status"]["manifests"].as_array().map_or(&[][..], Vec::as_slice);
        let (listed, unrecorded) = entries.split_at(bundle.manifests.len().min(entries.len()));
        let entry_is_true = |(entry, manifest): (&Value, &Value)| {
            let object = &live[&member_object(member, manifest)];
            entry["uid"] == uid(object) && entry["applied"] == true && entry["status"] == object["status"]
        };
        let owner = format!("fleetcast/{}/{}", hub.namespace, work["metadata"]["name"].as_str().unwrap());
        let of_the_other_hub = live.iter().filter(|(member_object, object)| {
            member_object.0 == member
                && !own.contains_key(member_object)
                && object["metadata"]["annotations"]["fleetcast.io/owner"] == owner
        });
        // A Work watches only the kinds that it has listed at some time, so it may not see every object.
        let of_the_other_hub: Vec<&Value> = of_the_other_hub.map(|(_, object)| &object["metadata"]["name"]).collect();
        let is_true = listed.len() == bundle.manifests.len()
            && listed.iter().zip(&bundle.manifests).all(entry_is_true)
            && unrecorded.iter().all(|entry| of_the_other_hub.contains(&&entry["name"]) && entry["uid"].is_null())
            && unrecorded.is_empty() == condition(work, "UnrecordedObjects").is_null()
            && has_true_conditions(work, bundle);
        require(is_true, || format!("{name} on {} says {}", hub.cluster.name(), work["status"]))?;
    }
    let set = hub.read(&work_set(SET)).await;
    require(has_true_conditions(&set, model.set()), || format!("the set says {}", set["status"]))
}

fn has_true_conditions(resource: &Value, bundle: &Bundle) -> bool {
    let holds = |kind| condition(resource, kind)["status"] == "True";
    resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
        && (holds("Applied"), holds("Drifted"), holds("Suspended"), holds("Ready"))
            == (true, false, bundle.suspended, !bundle.suspended)
}
