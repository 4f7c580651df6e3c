//! Today's code on what earlier releases stored. `tests/e2e/golden/` has a folder for each stored format version.
//!
//! One test captures the files, by running [`works`] and [`hub_resources`] up to a state of rest. The other tests
//! restore each version's files on real servers, and go on from that state.
#![cfg(test)]

mod golden;
mod hub;
mod hub_resources;
mod restore;
mod workloads;
mod works;

use std::collections::BTreeSet;
use std::fs;

use fleetcast_actors::{FileStore, IntentStore};
use serde_json::{Value, json};

use self::golden::{Dump, Folder};
use self::hub::{Library, Manager};
use self::restore::NewIds;
use crate::harness::{Fixture, Site, reference, secret, widget_crd};

/// Names the version whose folder the capture writes. Without it, the capture is checked and thrown away.
const CAPTURE: &str = "FLEETCAST_CAPTURE";

/// A fixture in the namespace that the folder's owner marks and seals name, and a site for that namespace on `b`.
async fn fixture_for(folder: &Folder) -> (Fixture, Site) {
    let mut t = Fixture::builder().two_members().manager_stopped().start().await;
    t.namespace.clone_from(&folder.namespace);
    for site in [&mut t.hub, &mut t.a] {
        site.namespace.clone_from(&folder.namespace);
        site.apply("tests", &reference("v1", "Namespace", &folder.namespace)).await;
    }
    t.a.install(&widget_crd(&t.group())).await;
    let b = Site::open(t.b().cluster.clone(), &folder.namespace).await;
    (t, b)
}

#[tokio::test]
async fn a_manager_takes_over_from_each_stored_version_and_writes_nothing_to_members() {
    for version in golden::versions() {
        let folder = Folder::checked_in(&version, "manager");
        let (t, b) = fixture_for(&folder).await;
        let mut ids = NewIds::default();
        // The hub comes last, because its statuses hold the UIDs of the members' objects.
        for (name, site) in [("a", &t.a), ("b", &b), ("hub", &t.hub)] {
            ids.restore(site, &folder.read(name)).await;
        }
        for (name, member) in t.members() {
            t.hub.create(&secret(name, json!({"kubeconfig": member.manager_access().yaml().unwrap()}))).await;
        }

        let mark = t.mark();
        let manager = Manager::start(&t).await;
        let assert_no_writes = || assert_eq!([mark.writes_to("a"), mark.writes_to("b")], [[], []], "{version}");
        // A wrong write often keeps a Work from settling. Showing the write explains more than the timeout would.
        t.settle().await;
        assert_no_writes();
        works::wait_at_rest(&manager).await;
        hub_resources::wait_at_rest(&t).await;
        assert_no_writes();
        hub_resources::assert_kept(&t, &folder.read("hub")).await;

        works::resume_and_edit(&t, &manager).await;
        assert_eq!((mark.writes_to("b"), works::unasked(mark.writes_to("a"))), (vec![], vec![]), "{version}");
        works::delete(&t, &manager).await;
        hub_resources::resume_edit_and_delete(&t, &b).await;
    }
}

#[tokio::test]
async fn the_library_takes_over_from_each_stored_version_and_writes_nothing_to_members() {
    for version in golden::versions() {
        let folder = Folder::checked_in(&version, "library");
        let (t, _) = fixture_for(&folder).await;
        let mut ids = NewIds::default();
        ids.restore(&t.a, &folder.read("a")).await;
        fs::create_dir(t.file("store")).unwrap();
        for (name, record) in folder.read_store() {
            fs::write(t.file("store").join(name), ids.replace_in(&record)).unwrap();
        }

        let mark = t.mark();
        let library = Library::start(&t, folder.read("specs")).await;
        library.barrier().await;
        assert_eq!(mark.writes(), [], "{version}");
        works::wait_at_rest(&library).await;
        library.barrier().await;
        assert_eq!(mark.writes(), [], "{version}");

        works::resume_and_edit(&t, &library).await;
        assert_eq!(works::unasked(mark.writes()), [], "{version}");
        works::delete(&t, &library).await;
        library.stop().await;
        assert_eq!(FileStore::new(t.file("store")).load().await.unwrap(), [].into());
    }
}

#[tokio::test]
async fn a_capture_has_every_kind_of_the_earlier_versions_and_no_credentials() {
    let scratch = tempfile::tempdir().unwrap();
    let [manager, library] = ["manager", "library"].map(|part| match std::env::var(CAPTURE) {
        Ok(version) => Folder::checked_in(&version, part),
        Err(_) => Folder::under(scratch.path(), "next", part),
    });
    assert!(!manager.exists() && !library.exists(), "a released version's files never change; name a new version");
    capture_manager(&manager).await;
    capture_library(&library).await;

    let kinds = |dump: Dump| dump.objects.iter().map(|object| object["kind"].to_string()).collect::<BTreeSet<_>>();
    let files = [(&manager, "hub"), (&manager, "a"), (&manager, "b"), (&library, "a")];
    for (captured, cluster) in files {
        assert!(!captured.read::<Value>(cluster).to_string().contains("kubeconfig"), "{cluster}");
        for version in golden::versions() {
            let earlier = Folder::checked_in(&version, captured.part);
            assert!(kinds(captured.read(cluster)).is_superset(&kinds(earlier.read(cluster))), "{version}, {cluster}");
        }
    }
}

async fn capture_manager(folder: &Folder) {
    let (t, b) = fixture_for(folder).await;
    for (name, member) in t.members() {
        t.register(name, &member.manager_access()).await;
    }
    let manager = Manager::start(&t).await;
    works::create(&t, &manager).await;
    hub_resources::create(&t, &b).await;
    t.settle().await;
    assert!(t.manager.terminate().await.success());
    folder.write("hub", &Dump::of_hub(&t.hub).await);
    folder.write("a", &Dump::of_member(&t.a, &t.group()).await);
    folder.write("b", &Dump::of_member(&b, &t.group()).await);
}

async fn capture_library(folder: &Folder) {
    let (t, _) = fixture_for(folder).await;
    let library = Library::start(&t, [].into()).await;
    works::create(&t, &library).await;
    library.barrier().await;
    folder.write("specs", &library.stop().await);
    folder.write_store(&t.file("store"));
    folder.write("a", &Dump::of_member(&t.a, &t.group()).await);
}
