//! Compares what each role may do with the table in `docs/security.md`.

use std::collections::{BTreeMap, BTreeSet};

use fleetcast_actors::api::{self, PAYLOAD_KEY_SECRET, PAYLOAD_KEY_SECRET_TYPE};
use serde_json::{Value, json};

use super::request::{Target, Verb};
use super::users::{ROLES, Users};
use crate::harness::payloads::payload;
use crate::harness::{Site, annotated, member_cluster, merged, reference, secret, work, work_set};

const PAGE: &str = include_str!("../../../docs/security.md");
const PROBE: &str = "roles-probe";

/// By the title of a row, the verbs of each role in the order of [`ROLES`].
type Table = BTreeMap<String, Vec<BTreeSet<Verb>>>;

/// Tries every verb as each user, in two namespaces. The users have their roles in the namespace of `own`, and none in
/// the namespace of `other`.
///
/// The requests are about a namespace's first member, its payload key and its Lease. Missing objects are created, and
/// deleted afterwards.
pub async fn assert_roles_are_as_documented(own: &Site, other: &Site, users: &Users) {
    users.wait_in_force(own).await;
    let documented = documented();
    let nothing = vec![BTreeSet::new(); ROLES.len()];
    let none: Table = documented.keys().map(|row| (row.clone(), nothing.clone())).collect();
    for (site, expected) in [(own, documented), (other, none)] {
        let rows = rows(site).await;
        let titles: BTreeSet<&str> = rows.iter().map(|(title, _)| *title).collect();
        assert_eq!(titles, expected.keys().map(String::as_str).collect(), "the rows of docs/security.md");
        let created = create_missing(site, &rows).await;
        let mut differences = Vec::new();
        for (column, user) in users.each().into_iter().enumerate() {
            let client = user.client().expect("create a client");
            for (title, target) in &rows {
                let mut allowed = BTreeSet::new();
                for verb in target.verbs() {
                    allowed.extend(target.allows(&client, *verb).await.then_some(*verb));
                }
                let expected = &expected[*title][column];
                if allowed != *expected {
                    let (role, kind) = (ROLES[column], &target.manifest["kind"]);
                    differences.push(format!("{role} on {title} ({kind}): {allowed:?}, and not {expected:?}"));
                }
            }
        }
        assert!(differences.is_empty(), "in namespace {}:\n{}", site.namespace, differences.join("\n"));
        for object in &created {
            site.delete(object).await;
        }
    }
}

fn documented() -> Table {
    let cells = |line: &str| -> Vec<String> {
        line.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect()
    };
    let from_header = PAGE.lines().skip_while(|line| cells(line)[1..] != ROLES);
    let rows = from_header.skip(2).take_while(|line| line.starts_with('|')).map(cells);
    rows.map(|row| (row[0].clone(), row[1..].iter().map(|cell| verbs(cell)).collect())).collect()
}

fn verbs(cell: &str) -> BTreeSet<Verb> {
    let named = |word: &str| {
        let verb = Verb::ALL.into_iter().find(|verb| format!("{verb:?}").to_lowercase() == word);
        verb.unwrap_or_else(|| panic!("{word:?} in docs/security.md is not a verb"))
    };
    match cell {
        "None" => BTreeSet::new(),
        "Read" => [Verb::Get, Verb::List, Verb::Watch].into(),
        "All" => Verb::ALL.into(),
        _ => cell.split(", ").map(named).collect(),
    }
}

async fn rows(site: &Site) -> Vec<(&'static str, Target<'_>)> {
    let with_spec = |object, spec: Value| merged(object, json!({"spec": spec}));
    let nowhere = json!({"matchLabels": {PROBE: "true"}});
    // A new member would get the Works of every set with an empty selector.
    let members = site.list("fleetcast.io/v1alpha1", "MemberCluster").await;
    let text = |pointer| members.first().and_then(|member| member.pointer(pointer)?.as_str()).unwrap_or(PROBE);
    let (member, credentials) = (text("/metadata/name"), text("/spec/secretRef/name"));
    let registry = with_spec(
        reference("fleetcast.io/v1alpha1", "ResourceRegistry", PROBE),
        json!({"clusterSelector": nowhere, "resourceSelectors": [{"apiVersion": "v1", "kind": "Pod"}]}),
    );
    let resources = [
        ("Works", "works", with_spec(work(PROBE), json!({"cluster": "no-such-member"}))),
        ("WorkSets", "worksets", with_spec(work_set(PROBE), json!({"clusterSelector": nowhere, "template": {}}))),
        (
            "MemberClusters",
            "memberclusters",
            with_spec(member_cluster(member), json!({"secretRef": {"name": credentials}})),
        ),
        ("ResourceRegistries", "resourceregistries", registry),
        (
            "KindPolicies",
            "kindpolicies",
            with_spec(reference("fleetcast.io/v1alpha1", "KindPolicy", PROBE), json!({"kind": "Probe"})),
        ),
        (
            "Previews",
            "previews",
            with_spec(
                reference("fleetcast.io/v1alpha1", "Preview", PROBE),
                json!({"name": PROBE, "work": {"cluster": "no-such-member"}}),
            ),
        ),
    ];
    assert_eq!(resources.len(), api::crds().len(), "each resource needs a row");
    let mut rows = Vec::new();
    for (title, plural, manifest) in resources {
        let target = Target::new(site, plural, manifest);
        rows.extend([("The status subresource of those six", target.status()), (title, target)]);
    }

    let key = secret(PAYLOAD_KEY_SECRET, json!({"key": "k".repeat(32)}));
    let key = merged(key, json!({"type": PAYLOAD_KEY_SECRET_TYPE, "immutable": true}));
    let token = annotated(secret("roles-probe-token", json!({})), "kubernetes.io/service-account.name", PROBE);
    let token = merged(token, json!({"type": "kubernetes.io/service-account-token"}));
    let revision = merged(reference("apps/v1", "ControllerRevision", PROBE), json!({"revision": 1, "data": {}}));
    let event = json!({"involvedObject": {"kind": "Work", "namespace": site.namespace, "name": PROBE}});
    rows.extend([
        ("ControllerRevisions", Target::new(site, "controllerrevisions", revision)),
        ("Events", Target::new(site, "events", merged(reference("v1", "Event", PROBE), event))),
        ("Payload Secrets", Target::new(site, "secrets", payload("roles-probe-payload", "[]"))),
        ("The Secret fleetcast-payload-key", Target::new(site, "secrets", key)),
        ("Members' credentials", Target::new(site, "secrets", secret(credentials, json!({"kubeconfig": "{}"})))),
        ("Other Secrets, such as tokens", Target::new(site, "secrets", token)),
        ("The Lease fleetcast", Target::new(site, "leases", reference("coordination.k8s.io/v1", "Lease", "fleetcast"))),
    ]);
    rows
}

/// Returns what it created, in order.
async fn create_missing(site: &Site, rows: &[(&str, Target<'_>)]) -> Vec<Value> {
    // A controller manager deletes a token whose ServiceAccount does not exist.
    let account = reference("v1", "ServiceAccount", PROBE);
    let mut created = Vec::new();
    for manifest in [&account].into_iter().chain(rows.iter().map(|(_, target)| &target.manifest)) {
        match site.try_create(manifest).await {
            Ok(_) => created.push(manifest.clone()),
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {}
            Err(error) => panic!("cannot create {manifest}: {error}"),
        }
    }
    created
}
