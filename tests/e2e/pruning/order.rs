//! An object is deleted only after the objects that need it.

use super::*;

#[tokio::test]
async fn a_secret_goes_after_the_custom_object_whose_finalizer_may_need_it() {
    let t = Fixture::new().await;
    let (database, login) = (widget(&t.serve_widgets().await, "database", json!({})), secret("login", json!({})));
    t.deliver("app", &[&database, &login]).await;
    t.a.patch(&database, finalizers(&["example.com/drop"])).await;
    let before = t.a.read(&login).await;

    t.hub.delete(&work("app")).await;
    t.wait_entry_says("app", "login", &format!("it goes after Widget {}/database", t.namespace)).await;
    t.assert_quiet_across_restart().await;
    assert_stays(&t.a, &before).await;
    t.a.patch(&database, finalizers(&[])).await;
    t.hub.wait_gone(&work("app")).await;
    assert_eq!(t.a.get(&login).await, None);
}

#[tokio::test]
async fn a_namespace_stays_while_any_work_has_something_in_it() {
    let t = Fixture::builder().controllers().start().await;
    let name = format!("{}-shop", t.namespace);
    let namespace = annotated(reference("v1", "Namespace", &name), ON_DELETE, "Delete");
    let [own, theirs] = ["own", "theirs"].map(|object| in_namespace(plain(object), &name));
    t.deliver("app", &[&namespace, &own]).await;
    t.deliver("tenant", &[&theirs]).await;
    let before = t.a.read(&namespace).await;

    t.edit_work("app", json!({"manifests": [own]})).await;
    t.wait_entry_says("app", &name, &format!("while the Work app has ConfigMap {name}/own")).await;
    t.a.patch(&theirs, finalizers(&["example.com/hold"])).await;
    t.hub.delete(&work("tenant")).await;
    t.hub.delete(&work("app")).await;
    t.wait_entry_says("app", &name, "while the Work tenant has").await;
    assert_stays(&t.a, &before).await;

    t.a.patch(&theirs, finalizers(&[])).await;
    t.hub.wait_gone(&work("app")).await;
    assert_eq!(t.a.get(&namespace).await, None);
}

#[tokio::test]
async fn a_crd_stays_while_any_work_has_an_object_of_it() {
    let t = Fixture::new().await;
    let crd = annotated(widget_crd(&t.group()), ON_DELETE, "Delete");
    t.deliver("operator", &[&crd]).await;
    t.deliver("app", &[&widget(&t.group(), "database", json!({}))]).await;
    let before = t.a.read(&crd).await;

    t.hub.delete(&work("operator")).await;
    t.wait_verdict("operator", "Applied", "Deleting", "while the Work app has Widget").await;
    assert_stays(&t.a, &before).await;
    t.remove_work("app").await;
    t.hub.wait_gone(&work("operator")).await;
    assert_eq!(t.a.get(&crd).await, None);
}

#[tokio::test]
async fn a_namespace_is_not_deleted_around_an_object_that_asks_to_be_kept() {
    let t = Fixture::new().await;
    let name = format!("{}-shop", t.namespace);
    let namespace = annotated(reference("v1", "Namespace", &name), ON_DELETE, "Delete");
    let kept = annotated(in_namespace(plain("kept"), &name), ON_DELETE, "Orphan");
    for (own, of_another_work) in [(vec![&namespace, &kept], vec![]), (vec![&namespace], vec![&kept])] {
        t.deliver("app", &own).await;
        t.create_work("tenant", json!({"manifests": of_another_work, "onConflict": "Adopt"})).await;
        t.wait_condition("tenant", "Applied", "True").await;
        let before = [t.a.read(&namespace).await, t.a.read(&kept).await];
        t.remove_work("app").await;
        t.remove_work("tenant").await;
        for object in &before {
            assert_stays(&t.a, object).await;
        }
    }
}
