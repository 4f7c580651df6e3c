//! Leader election in an operator: alone, with controllers, and with a hub.

use std::time::Duration;

use fleetcast_actors::{ElectionError, Fleet, InProcessHub, Leader, LeaderElection, MemoryStore};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config};
use serde_json::json;

use super::{
    Host, in_time, one_member,
    probe::{Probe, selected},
};
use crate::harness::{Fixture, Site, config_map, eventually, reference};

fn election(t: &Fixture, config: Config) -> LeaderElection {
    let mut config = config;
    config.default_namespace = t.namespace.clone();
    LeaderElection::new(config, "operator")
        .lease_duration(Duration::from_secs(8))
        .renew_deadline(Duration::from_secs(6))
        .retry_period(Duration::from_millis(200))
}

/// A replica that reaches the Lease through the hub's relay.
async fn behind_relay(t: &Fixture) -> Leader {
    t.hub.grant("cluster-admin").await;
    let leader = election(t, t.hub.manager_access().config().unwrap()).start().await.unwrap();
    wait_leading(&leader, true).await;
    leader
}

async fn rival(t: &Fixture) -> Leader {
    election(t, t.hub.cluster.admin().config().unwrap()).start().await.unwrap()
}

async fn wait_leading(leader: &Leader, leads: bool) {
    eventually("the leadership to change", async || leader.is_leading(), |now| *now == leads).await;
}

async fn holder(hub: &Site) -> serde_json::Value {
    hub.read(&reference("coordination.k8s.io/v1", "Lease", "operator")).await["spec"]["holderIdentity"].take()
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_its_work_before_the_next_one_starts() {
    let t = one_member().await;
    let (first, second) = (behind_relay(&t).await, rival(&t).await);
    let first_holder = holder(&t.hub).await;
    let work = first.while_leading(async {
        t.hub.relay.hold();
        std::future::pending::<()>().await;
    });
    let takeover = second.while_leading(async { first.is_leading() });
    assert_eq!(in_time("the takeover", async { tokio::join!(work, takeover) }).await, (None, Some(false)));
    assert_ne!(holder(&t.hub).await, first_holder);

    t.hub.relay.restore();
    second.release().await;
    in_time("the first replica to lead again", first.while_leading(async {})).await.unwrap();
    assert_eq!(holder(&t.hub).await, first_holder);
    first.release().await;
    assert!(holder(&t.hub).await.is_null());
}

#[tokio::test]
async fn a_reconcile_ends_with_the_term_and_its_client_writes_only_in_a_term() {
    let t = one_member().await;
    let leader = behind_relay(&t).await;
    let members = vec![("a".to_owned(), t.a.manager_access().config().unwrap().into())];
    let fleet = Fleet::builder().leader(&leader).start(members).await.unwrap();
    let mut probe = Probe::of_config_maps(&t, &fleet);
    t.a.create(&selected("app")).await;
    let mut call = probe.expect("a/app").await;

    let rival = rival(&t).await;
    t.hub.relay.hold();
    call.wait_cancelled().await;
    let maps = Api::<ConfigMap>::namespaced(call.cluster.client(), &t.namespace);
    let late = serde_json::from_value(config_map("late", json!({}))).unwrap();
    let refused = maps.create(&Default::default(), &late).await.unwrap_err();
    assert!(refused.to_string().contains("may not write now"), "{refused}");
    assert_eq!(maps.get_opt("late").await.unwrap(), None);

    wait_leading(&rival, true).await;
    t.hub.relay.restore();
    t.a.create(&selected("meanwhile")).await;
    probe.wait_snapshot("a", |found| found.state == "Standby" && found.objects == 2).await;
    assert!(!probe.has_call());
    rival.release().await;
    probe.expect_all(["a/app", "a/meanwhile"]).await;
    maps.create(&Default::default(), &late).await.unwrap();
}

#[tokio::test]
async fn an_in_process_hub_writes_only_in_the_term_in_which_it_was_started() {
    let t = one_member().await;
    let (leader, standby) = (behind_relay(&t).await, rival(&t).await);
    let hub = InProcessHub::open(MemoryStore::default()).await.unwrap();
    let refused = Fleet::builder().leader(&standby).start(&hub).await.err().unwrap();
    assert!(format!("{refused:?}").contains("while_leading"), "{refused:?}");

    let host = Host::with(&t, Fleet::builder().leader(&leader)).await;
    host.deliver("app", &[&config_map("app", json!({}))]).await;
    t.hub.relay.hold();
    wait_leading(&standby, true).await;
    t.hub.relay.restore();
    standby.release().await;
    wait_leading(&leader, true).await;
    // The other replica may have changed the store since this hub read it.
    let stopped = host.hub.submit("other", host.spec(&[])).await;
    assert!(matches!(stopped, Err(fleetcast_actors::InProcessError::WritesStopped)), "{stopped:?}");
    assert!(!host.fleet.snapshot().await.members[0].leading);
}

#[tokio::test]
async fn settings_that_could_give_two_leaders_or_none_are_refused() {
    let t = one_member().await;
    let config = || t.hub.cluster.admin().config().unwrap();
    let too_short = election(&t, config()).lease_duration(Duration::from_secs(1)).start().await;
    assert!(matches!(too_short, Err(ElectionError::Durations)));
    assert!(matches!(LeaderElection::new(config(), "../other").start().await, Err(ElectionError::Name(_))));
    let fleet = Fleet::builder().start(Vec::new()).await.unwrap();
    let unfenced = election(&t, config()).start_in_namespaces(&fleet, Default::default).await;
    assert!(matches!(unfenced, Err(ElectionError::NotInStandby)));
}
