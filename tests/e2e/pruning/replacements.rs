//! A prune waits until the object's replacement has been applied.

use super::*;

#[tokio::test]
async fn a_renamed_workload_stays_until_its_refused_replacement_is_mended() {
    let t = Fixture::new().await;
    let (web, settings) = (deployment("web", 1), plain("settings"));
    t.deliver("app", &[&web, &settings]).await;
    let before = [t.a.read(&web).await, t.a.read(&settings).await];

    t.edit_work("app", json!({"manifests": [invalid_deployment("web-v2")]})).await;
    t.wait_entry_says("app", "web", &format!("until Deployment {}/web-v2 is applied", t.namespace)).await;
    t.manager.kill();
    t.edit_work("app", json!({"manifests": [invalid_deployment("web-v3")]})).await;
    t.start_manager().await;
    t.wait_entry_says("app", "web", "web-v3 is applied").await;
    for object in &before {
        assert_stays(&t.a, object).await;
    }

    // The new Deployment never becomes Ready here, and the prune does not wait for readiness.
    t.edit_work("app", json!({"manifests": [deployment("web-v2", 1)]})).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!((t.a.get(&web).await, t.a.get(&settings).await), (None, None));
}

#[tokio::test]
async fn a_replacement_that_is_in_conflict_or_has_no_kind_yet_keeps_the_old_object() {
    let t = Fixture::new().await;
    t.deliver("app", &[&plain("old")]).await;
    let old = t.a.read(&plain("old")).await;
    t.a.create(&plain("theirs")).await;
    for (replacement, name) in [(plain("theirs"), "theirs"), (widget(&t.group(), "unserved", json!({})), "unserved")] {
        t.edit_work("app", json!({"manifests": [replacement]})).await;
        t.wait_entry_says("app", "old", &format!("{name} is applied")).await;
        assert_stays(&t.a, &old).await;
    }
    t.edit_work("app", json!({"manifests": [plain("old")]})).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_stays(&t.a, &old).await;
}

#[tokio::test]
async fn a_renamed_service_keeps_its_address_and_port_and_only_a_valid_one_displaces_the_old() {
    let t = Fixture::new().await;
    t.deliver("app", &[&merged(service("web"), json!({"spec": {"type": "NodePort"}}))]).await;
    let old = t.a.read(&service("web")).await;
    let (address, port) = (&old["spec"]["clusterIP"], &old["spec"]["ports"][0]["nodePort"]);
    let spec = json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
    let renamed = merged(service("web-v2"), json!({"spec": spec}));

    // The server reports the address as taken before it validates the rest.
    let invalid = merged(renamed.clone(), json!({"spec": {"sessionAffinity": "Sticky"}}));
    for (manifests, culprit) in
        [(json!([invalid]), "Service"), (json!([renamed, invalid_deployment("bad")]), "Deployment")]
    {
        t.edit_work("app", json!({"manifests": manifests})).await;
        t.wait_entry_says("app", "web", &format!("it is kept until {culprit}")).await;
        assert_stays(&t.a, &old).await;
    }

    t.edit_work("app", json!({"manifests": [renamed]})).await;
    t.wait_condition("app", "Applied", "True").await;
    let new = t.a.read(&renamed).await;
    assert_eq!((&new["spec"]["clusterIP"], &new["spec"]["ports"][0]["nodePort"]), (address, port));
    assert_eq!(t.a.get(&old).await, None);
}

#[tokio::test]
async fn a_dropped_policy_goes_although_it_refuses_the_new_manifest() {
    let t = Fixture::new().await;
    let admission =
        |kind, spec| merged(reference("admissionregistration.k8s.io/v1", kind, &t.namespace), json!({"spec": spec}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": t.namespace}});
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": here});
    let policy = admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]}),
    );
    let binding = admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": t.namespace, "validationActions": ["Deny"]}),
    );
    t.deliver("app", &[&policy, &binding]).await;
    let probe = merged(secret("", json!({})), json!({"metadata": {"generateName": "probe-"}}));
    eventually("the policy to hold", async || t.a.try_create(&probe).await.is_err(), |denied| *denied).await;

    t.edit_work("app", json!({"manifests": [secret("login", json!({}))]})).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(t.a.get(&policy).await, None);
}
