//! A Deployment keeps its Pods when its manifest drops `replicas`.

use super::{steps, terminal, uids};
use crate::harness::Fixture;

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 5
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: 'web:1'}]}
";

#[tokio::test]
async fn no_pod_is_lost_and_a_later_edit_keeps_the_autoscalers_number() {
    let t = Fixture::builder().controllers().start().await;
    let [create, drop_field, scale] = &steps("leave-replicas-to-an-autoscaler.md")
        .map(|step| step.replace("east", "a").replace("shop", &t.a.namespace));
    let mut terminal = terminal(&[("hub", &t.hub), ("a", &t.a)]).await;
    terminal.write("web.yaml", WEB);
    terminal.enter(create).await;
    let pods = uids(&t.a, &[("v1", "Pod")]).await;

    assert_eq!(terminal.enter(drop_field).await.stdout.lines().last(), Some("5"));
    assert_eq!((pods.len(), &uids(&t.a, &[("v1", "Pod")]).await), (5, &pods));

    terminal.enter(scale).await;
    terminal.write("web.yaml", WEB.replace("web:1", "web:2"));
    assert_eq!(terminal.enter(drop_field).await.stdout.lines().last(), Some("8"));
}
