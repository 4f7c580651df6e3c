//! The accounts that another hub, or an earlier hub, has on a member.

use fleetcast_actors::api::MemberCluster;
use kube::CustomResourceExt;
use serde_json::json;

use super::{Account, advised_command, as_admin};
use crate::cli_process::{BINARY, Ran, finish, isolated, offline};
use crate::harness::{Fixture, Site, member_cluster, reference};
use crate::roles::Users;

async fn join_from(hub: &Site, name: &str, member: &Site) -> (Ran, Account) {
    let mut command = isolated(BINARY);
    command.args(["join", name, &as_admin(member), "-n", &hub.namespace]);
    command.env("KUBECONFIG", hub.cluster.kubeconfig_path());
    let ran = finish(command, String::new()).await.succeeds();
    (ran, Account::of(hub, name, member).await)
}

#[tokio::test]
async fn join_names_the_accounts_of_other_hubs_and_its_advice_revokes_one() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let lost = Site::open(t.sandbox().add_cluster("earlier-hub").await.unwrap(), &t.namespace).await;
    lost.install(&json!(MemberCluster::crd())).await;
    let (_, noted) = join_from(&lost, "east", &t.a).await;
    let (_, released) = join_from(&lost, "older", &t.a).await;
    released.remove_annotations().await;
    let (_, hostile) = join_from(&lost, "odd", &t.a).await;
    let escape = json!({"metadata": {"annotations": {"fleetcast.io/hub": "\u{1b}[2J"}}});
    hostile.member.patch(&hostile.reference(), escape).await;
    let team = Site::open(t.hub.cluster.clone(), &format!("{}-team", t.namespace)).await;
    let (_, neighbour) = join_from(&team, "east", &t.a).await;

    let (ran, own) = join_from(&t.hub, "east", &t.a).await;
    let expected = json!({
        "fleetcast.io/hub": t.hub.cluster.admin().url(), "fleetcast.io/hub-namespace": t.namespace,
        "fleetcast.io/member": "east", "fleetcast.io/role": "cluster-admin",
    });
    assert_eq!(own.annotations().await, expected);
    let holders = [
        (
            &noted,
            format!("the member \"east\" in namespace {:?} of the hub {}", t.namespace, lost.cluster.admin().url()),
        ),
        (&released, "a hub that it does not name".to_owned()),
    ];
    for (account, holder) in holders {
        let words = format!("{}, with the role cluster-admin on the whole member, for {holder};", account.name);
        assert!(ran.stderr.contains(&words), "{words}: {ran:#?}");
    }
    assert!(ran.stderr.contains(r"\u{1b}[2J") && !ran.stderr.contains('\u{1b}'), "{ran:#?}");
    assert!(!ran.stderr.contains(&neighbour.name), "this hub uses that account: {ran:#?}");

    for account in [&noted, &released] {
        account.assert_valid().await;
        let command = advised_command(&ran.stderr, &account.name).trim_start_matches("fleetcast ");
        assert_eq!(t.cli(command).await.succeeds().stdout, format!("serviceaccount/{} revoked\n", account.name));
        t.cli(command).await.fails_with("the member has no account");
    }
    let revoke = async |name: &str| t.cli(&format!("unjoin east {} --revoke {name}", as_admin(&t.a))).await;
    revoke(&own.name).await.fails_with("this hub uses");
    revoke(&neighbour.name).await.fails_with(&format!("fleetcast unjoin east -n {}", team.namespace));
    own.member.create(&reference("v1", "ServiceAccount", &t.namespace)).await;
    revoke(&t.namespace).await.fails_with("was not made by `fleetcast join`");
    for account in [&noted, &released] {
        account.assert_revoked().await;
    }
    for account in [&own, &neighbour, &hostile] {
        account.assert_valid().await;
    }
}

#[tokio::test]
async fn abandon_says_that_the_token_stays_valid_and_its_advice_revokes_it_with_no_hub() {
    let t = Fixture::builder().controllers().start().await;
    t.cli(&format!("join east {} --namespaces {} --wait", as_admin(&t.a), t.namespace)).await.succeeds();
    let account = Account::of(&t.hub, "east", &t.a).await;
    let ran = t.cli(&format!("unjoin east {} --abandon --wait", as_admin(&t.a))).await.succeeds();
    account.assert_valid().await;

    offline(advised_command(&ran.stderr, "stays valid").trim_start_matches("fleetcast "), "").await.succeeds();
    account.assert_revoked().await;
}

#[tokio::test]
async fn an_account_of_the_first_release_keeps_its_token_and_its_role() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let join = format!("join east {}", as_admin(&t.a));
    t.cli(&format!("{join} --role view")).await.succeeds();
    let account = Account::of(&t.hub, "east", &t.a).await;
    account.remove_annotations().await;
    let before = t.hub.read(&member_cluster("east")).await;

    t.cli(&join).await.succeeds();
    assert_eq!(t.hub.read(&member_cluster("east")).await, before);
    assert_eq!(account.bindings().await, ["*:view"]);
    assert_eq!(account.annotations().await["fleetcast.io/member"], "east");
    account.assert_valid().await;

    // A hub that is restored at another address has the lost hub's account and token.
    let moved = json!({"metadata": {"annotations": {"fleetcast.io/hub": "https://lost.example.com"}}});
    account.member.patch(&account.reference(), moved).await;
    let ran = t.cli(&join).await.succeeds();
    assert!(ran.stderr.contains("the hub https://lost.example.com was given the same account"), "{ran:#?}");
    account.member.delete(&reference("v1", "Secret", &format!("{}-token", account.name))).await;
    t.cli(&join).await.succeeds();
    let rotated = Account::of(&t.hub, "east", &t.a).await;
    // The sandbox's signatures are random. Most clusters sign with an RSA key, and then equal claims give an equal
    // token.
    assert_ne!(rotated.claims, account.claims);
    rotated.assert_valid().await;
    assert_eq!(rotated.bindings().await, ["*:view"]);
    account.wait_status("GET", "/api/v1/namespaces/kube-system", 401).await;
}

#[tokio::test]
async fn a_member_that_is_edited_to_name_anothers_account_neither_gets_nor_revokes_it() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let team = Site::open(t.hub.cluster.clone(), &format!("{}-team", t.namespace)).await;
    let (_, theirs) = join_from(&team, "east", &t.a).await;
    join_from(&t.hub, "east", &t.a).await;
    let annotations = json!({"fleetcast.io/account": theirs.name});
    t.hub.patch(&member_cluster("east"), json!({"metadata": {"annotations": annotations}})).await;
    let forged = json!({"metadata": {"annotations": {"fleetcast.io/hub": "x\nforged line"}}});
    theirs.member.patch(&theirs.reference(), forged).await;
    for command in ["join", "unjoin"] {
        let ran = t.cli(&format!("{command} east {}", as_admin(&t.a))).await;
        assert!(!ran.stderr.contains("\nforged"), "{ran:#?}");
        ran.fails_with("which was made for the member \"east\"");
    }
    assert_eq!(t.hub.get(&reference("v1", "Secret", &theirs.name)).await, None);
    theirs.assert_valid().await;
}

#[tokio::test]
async fn an_admin_of_one_hub_namespace_is_not_led_to_revoke_the_account_of_another() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let team = Site::open(t.hub.cluster.clone(), &format!("{}-team", t.namespace)).await;
    let (_, theirs) = join_from(&team, "east", &t.a).await;
    let admin = Users::bind(&t.hub).await.admin;

    let ran = t.cli_as(&admin, &format!("join east {}", as_admin(&t.a)), &[]).await.succeeds();
    assert!(!ran.stderr.contains(&theirs.name), "{ran:#?}");
    let revoke = format!("unjoin east {} --revoke {}", as_admin(&t.a), theirs.name);
    t.cli_as(&admin, &revoke, &[]).await.fails_with("so it may be in use");
    theirs.assert_valid().await;
}
