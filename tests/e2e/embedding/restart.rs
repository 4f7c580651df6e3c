//! The `IntentStore`, and what it preserves across a restart of the host.

use std::collections::BTreeMap;

use fleetcast_actors::api::OnDelete;
use fleetcast_actors::api::conditions::{APPLIED, READY};
use fleetcast_actors::{FileStore, Fleet, InProcessError, InProcessHub, IntentStore, MemoryStore, StoreError};
use serde_json::json;
use tokio::sync::watch;

use super::{Host, in_time, one_member};
use crate::harness::{config_map, deployment, eventually, job, secret, service};

#[tokio::test]
async fn a_restart_keeps_what_is_submitted_again_and_cleans_up_the_rest_only_when_told() {
    let t = one_member().await;
    let start = async || Host::recovering(&t, Fleet::builder(), FileStore::new(t.file("state"))).await;
    let [kept, moved, orphaned, refused] =
        ["kept", "moved", "orphaned", "refused"].map(|name| config_map(name, json!({})));
    let (dropped, forgotten, once) = (secret("dropped", json!({})), service("forgotten"), job("once"));
    let asleep = deployment("asleep", 2);

    let host = start().await;
    host.hub.all_submitted();
    host.deliver("web", &[&kept, &moved, &dropped, &once]).await;
    host.deliver("forgotten", &[&forgotten]).await;
    host.deliver("refused", &[&refused]).await;
    let left = config_map("left", json!({}));
    host.deliver("left", &[&left]).await;
    let mut orphaning = host.spec(&[&orphaned]);
    orphaning.template.on_delete = OnDelete::Orphan;
    host.hub.submit("orphaning", orphaning).await.unwrap();
    host.wait_for("orphaning", APPLIED).await;
    host.hub.submit_suspended("asleep", host.spec(&[&asleep])).await.unwrap();
    host.wait_for("asleep", APPLIED).await;
    host.stop().await;
    // No runtime acts on the call, so this is as if the host had crashed just after the call.
    InProcessHub::open(FileStore::new(t.file("state"))).await.unwrap().abandon("left").await.unwrap();
    t.a.delete(&once).await;
    let uids = async || [&t.a.read(&kept).await, &t.a.read(&moved).await].map(|live| live["metadata"]["uid"].clone());
    let (before, mark) = (uids().await, t.mark());

    let host = start().await;
    host.submit("web", &[&kept, &once]).await;
    host.submit("asleep", &[&asleep]).await;
    let mut elsewhere = host.spec(&[&refused]);
    elsewhere.cluster = "b".into();
    host.hub.submit("refused", elsewhere).await.unwrap_err();
    eventually("the member to answer", async || host.hub.member_status("a"), Option::is_some).await;
    assert!(host.fleet.snapshot().await.members[0].works.is_empty() && !host.fleet.is_synced());
    mark.assert_no_writes();

    host.submit("heir", &[&moved]).await;
    host.hub.all_submitted();
    for work in ["web", "heir", "asleep"] {
        host.wait_for(work, APPLIED).await;
    }
    let remaining = ["asleep", "heir", "refused", "web"];
    eventually("the clean-up", async || host.hub.works(), |works| *works == remaining).await;
    t.a.wait_gone(&dropped).await;
    host.barrier().await;
    assert_eq!(uids().await, before);
    assert_eq!((t.a.get(&forgotten).await, t.a.get(&once).await), (None, None));
    assert!(t.a.get(&orphaned).await.is_some() && t.a.get(&refused).await.is_some());
    t.a.read(&left).await;
    assert_eq!(t.a.read(&asleep).await["spec"]["replicas"], 0);
    host.stop().await;

    let host = start().await;
    host.hub.all_submitted();
    eventually("every Work to go", async || host.hub.works(), Vec::is_empty).await;
    for object in [&kept, &moved, &refused, &asleep] {
        assert_eq!(t.a.get(object).await, None);
    }
    host.stop().await;
    assert_eq!(FileStore::new(t.file("state")).load().await.unwrap(), BTreeMap::new());
}

#[tokio::test]
async fn a_restart_with_nothing_changed_writes_nothing_and_trusts_no_old_status() {
    let t = one_member().await;
    let (store, settings) = (MemoryStore::default(), secret("settings", json!({"password": "hunter2"})));
    let run = async || {
        let host = Host::recovering(&t, Fleet::builder(), store.clone()).await;
        host.submit("web", &[&settings]).await;
        assert_eq!(host.hub.status("web"), None);
        host.hub.all_submitted();
        host.wait_for("web", READY).await;
        host.stop().await;
        store.load().await.unwrap()
    };
    let records = run().await;
    assert!(!records["web"].contains("hunter2"));
    let mark = t.mark();
    assert_eq!(run().await, records);
    mark.assert_no_writes();

    t.a.delete(&settings).await;
    run().await;
    t.a.read(&settings).await;
}

/// Fails each save of a record that contains the text in `refuses`, and counts those failures.
#[derive(Clone, Default)]
struct PickyStore {
    records: MemoryStore,
    refuses: watch::Sender<Option<&'static str>>,
    refusals: watch::Sender<usize>,
}

impl IntentStore for PickyStore {
    async fn load(&self) -> Result<BTreeMap<String, String>, StoreError> {
        self.records.load().await
    }

    async fn save(&self, work: &str, record: &str) -> Result<(), StoreError> {
        assert_ne!(work, "panics", "on purpose");
        if self.refuses.borrow().is_some_and(|text| record.contains(text)) {
            self.refusals.send_modify(|count| *count += 1);
            return Err("the disk is full".into());
        }
        self.records.save(work, record).await
    }

    async fn remove(&self, work: &str) -> Result<(), StoreError> {
        self.records.remove(work).await
    }
}

#[tokio::test]
async fn nothing_is_created_before_the_store_has_its_kind_and_that_alone_finds_it_again() {
    let t = one_member().await;
    let (store, web) = (PickyStore::default(), service("front"));
    let host = Host::recovering(&t, Fleet::builder(), store.clone()).await;
    host.hub.all_submitted();
    assert!(matches!(host.hub.submit("panics", host.spec(&[])).await, Err(InProcessError::Store(_))));

    store.refuses.send_replace(Some("Service"));
    host.submit("web", &[&web]).await;
    in_time("a second try", store.refusals.subscribe().wait_for(|count| *count >= 2)).await.unwrap();
    host.barrier().await;
    assert_eq!(t.a.get(&web).await, None);

    // The host dies between creating the object and storing its name.
    store.refuses.send_replace(Some("front"));
    t.a.wait_exists(&web).await;
    host.stop().await;
    assert!(!store.load().await.unwrap()["web"].contains("front"));

    let host = Host::recovering(&t, Fleet::builder(), store.records.clone()).await;
    host.hub.all_submitted();
    in_time("the clean-up", host.hub.wait_deleted("web")).await;
    assert_eq!(t.a.get(&web).await, None);
}

#[tokio::test]
async fn a_file_store_has_one_user_ignores_stray_files_and_names_a_damaged_record() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || InProcessHub::open(FileStore::new(folder.path())).await;
    for stray in [".pending", "notes.txt", "._web.json"] {
        std::fs::write(folder.path().join(stray), "half a rec").unwrap();
    }
    let first = open().await.unwrap();
    assert!(format!("{:?}", open().await.err()).contains("another hub has it open"));
    drop(first);
    std::fs::write(folder.path().join("web.json"), "half a rec").unwrap();
    assert!(matches!(open().await, Err(InProcessError::Record(work)) if work == "web"));
}
