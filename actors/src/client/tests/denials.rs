//! A server that is starting denies everything until it has read its RBAC rules.

use super::*;
use crate::client::Call;

const OBJECT: &str = "/api/v1/namespaces/default/configmaps/web";
const READYZ: &str = "/readyz";
const DISCOVERY: &str = "/api";

fn forbidden(message: &str) -> Reply {
    (403, json!({"kind": "Status", "code": 403, "message": message}).to_string())
}

fn denied() -> Reply {
    forbidden(r#"configmaps "web" is forbidden: User "manager" cannot get resource "configmaps" in API group """#)
}

fn failing(check: &str) -> (&'static str, Reply) {
    (READYZ, (500, format!("[+]ping ok\n[-]{check} failed: reason withheld\nreadyz check failed\n")))
}

/// A server that expects exactly these requests, in this order.
async fn expecting(script: &[(&'static str, Reply)]) -> Server {
    let mut script = Vec::from(script).into_iter();
    Server::start(move |target| match script.next() {
        Some((expected, reply)) if expected == target => reply,
        _ => refused(418),
    })
    .await
}

#[tokio::test]
async fn a_denial_counts_only_when_a_server_with_full_caches_repeats_it() {
    #[derive(Debug, PartialEq)]
    enum Outcome {
        Served,
        Refused,
        NotReady,
    }
    let (first, ready) = ((OBJECT, denied()), (READYZ, ok("ok")));
    let (hidden, discovered) = ((READYZ, refused(403)), (DISCOVERY, ok("{}")));
    let cases = [
        ("no rules yet", vec![first.clone(), hidden.clone(), (DISCOVERY, refused(403))], Outcome::NotReady),
        ("some of the rules", vec![first.clone(), failing("informer-sync")], Outcome::NotReady),
        (
            "admission without its cache",
            vec![(OBJECT, forbidden("web is forbidden: not yet ready to handle request")), failing("informer-sync")],
            Outcome::NotReady,
        ),
        (
            "a missing right, and another fault",
            vec![first.clone(), failing("kms-providers"), first.clone()],
            Outcome::Refused,
        ),
        (
            "rules since the probe began",
            vec![first.clone(), hidden.clone(), discovered.clone(), failing("informer-sync")],
            Outcome::NotReady,
        ),
        ("ready since the denial", vec![first.clone(), ready.clone(), (OBJECT, ok("{}"))], Outcome::Served),
        ("a missing right", vec![first.clone(), ready, first.clone()], Outcome::Refused),
        (
            "a missing right, and hidden readiness",
            vec![first.clone(), hidden.clone(), discovered, hidden, first],
            Outcome::Refused,
        ),
        ("a quota", vec![(OBJECT, forbidden(r#"configmaps "web" is forbidden: exceeded quota"#))], Outcome::Refused),
    ];
    for (case, script, expected) in cases {
        let server = expecting(&script).await;
        let outcome = match server.connection.call(Call::get(OBJECT)).await {
            Ok(_) => Outcome::Served,
            Err(error) if error.code() == Some(403) => Outcome::Refused,
            Err(error) if error.is_unanswered() => Outcome::NotReady,
            Err(error) => panic!("{case}: {error}"),
        };
        assert_eq!(outcome, expected, "{case}");
        assert_eq!(*server.requests.lock(), script.iter().map(|(path, _)| *path).collect::<Vec<_>>(), "{case}");
    }
}

#[tokio::test]
async fn a_server_may_hide_its_readiness_but_not_its_discovery() {
    let hides_readiness = Server::start(|path| if path == READYZ { refused(403) } else { ok("{}") }).await;
    hides_readiness.connection.probe().await.unwrap();

    let denies_all = Server::start(|_| refused(403)).await;
    assert_eq!(denies_all.connection.probe().await.unwrap_err().code(), Some(403));
}
