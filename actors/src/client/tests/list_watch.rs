use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{Reply, Server, ok, refused, status};
use crate::client::{ListWatch, ListWatchEvent, RequestError, Resource, body::MAX_BYTES};

fn item(name: &str, revision: u64) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": revision.to_string()}})
}

fn page(items: &[Value], revision: u64, next: &str) -> Reply {
    ok(json!({"items": items, "kind": "List", "metadata": {"resourceVersion": revision.to_string(), "continue": next}}))
}

fn events(events: &[(&str, Value)]) -> Reply {
    ok(events.iter().map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object}))).collect::<String>())
}

fn end_of_list(revision: u64) -> (&'static str, Value) {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    ("BOOKMARK", json!({"metadata": {"resourceVersion": revision.to_string(), "annotations": annotations}}))
}

struct Script {
    server: Server,
    list_watch: ListWatch,
}

impl Script {
    async fn new(replies: impl Into<Vec<Reply>>) -> Self {
        let mut replies = replies.into().into_iter();
        let server = Server::start(move |_| replies.next().expect("a request that the script has no reply for")).await;
        Self { server, list_watch: ListWatch::new(&Resource::of::<ConfigMap>(true), "") }
    }

    /// Runs the list and watch once. Returns what was reported, and how the run ended.
    async fn run(&mut self) -> (String, Result<(), RequestError>) {
        let mut seen = Vec::new();
        let mut report = |change: ListWatchEvent| {
            seen.push(match change {
                ListWatchEvent::ListBegan => "[".to_owned(),
                ListWatchEvent::ListEnded { revision } => format!("]{revision}"),
                ListWatchEvent::Watching => "watching".to_owned(),
                ListWatchEvent::Applied(metadata, _) => format!("+{}", metadata.name()),
                ListWatchEvent::Deleted(metadata) => format!("-{}", metadata.name()),
            });
        };
        let outcome = self.list_watch.run(&self.server.connection, &mut report).await;
        (seen.join(" "), outcome)
    }

    async fn changes(&mut self) -> String {
        let (seen, outcome) = self.run().await;
        outcome.unwrap();
        seen
    }

    fn requests(&self) -> Vec<String> {
        let describe = |target: &String| match (target.split_once("resourceVersion="), target.split_once("continue=")) {
            (Some((_, resource_version)), _) if !target.contains("watch=") => format!("check {resource_version}"),
            (Some((_, resource_version)), _) => format!("watch from {resource_version}"),
            (_, Some((_, token))) => format!("page {token}"),
            _ if target.contains("sendInitialEvents=true") => "stream".to_owned(),
            _ => target.clone(),
        };
        self.server.requests.lock().iter().map(describe).collect()
    }
}

const LIST: &str = "/api/v1/configmaps?limit=500";

#[tokio::test]
async fn a_streaming_list_goes_on_as_a_watch_that_resumes_where_it_stopped() {
    let first = events(&[("ADDED", item("a", 7)), ("ADDED", item("b", 3)), end_of_list(8), ("DELETED", item("a", 9))]);
    let mut script = Script::new([
        first,
        events(&[("DELETED", item("a", 9)), ("BOOKMARK", item("", 20))]),
        events(&[("ERROR", status(410))]),
        refused(404),
        events(&[]),
    ])
    .await;
    script.list_watch = ListWatch::new(&Resource::of::<ConfigMap>(true), "shop");
    assert_eq!(script.changes().await, "[ +a +b ]8 watching -a");
    assert_eq!(script.changes().await, "watching");
    script.changes().await;
    assert_eq!(script.requests(), ["stream", "watch from 8", "watch from 8", "check 20", "watch from 20"]);
}

#[tokio::test]
async fn a_cut_watch_that_has_had_no_event_resumes_at_its_list_if_the_server_has_reached_its_bookmark() {
    let first = events(&[end_of_list(8), ("BOOKMARK", item("", 20))]);
    let behind = json!({"kind": "Status", "code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}});
    for (checked, next) in [(refused(404), "watch from 8"), ((504, behind.to_string()), "stream")] {
        let mut script = Script::new([first.clone(), checked, events(&[end_of_list(9)])]).await;
        script.changes().await;
        script.changes().await;
        assert_eq!(script.requests(), ["stream", "check 20", next]);
    }
}

#[tokio::test]
async fn a_cut_watch_that_has_had_no_event_lists_again_unless_the_newest_object_of_its_list_is_unchanged() {
    let first = events(&[("ADDED", item("a", 3)), ("ADDED", item("b", 7)), ("ADDED", item("c", 5)), end_of_list(8)]);
    for (newest, next) in [
        (ok(item("b", 7)), "watch from 8"),
        (refused(500), "watch from 8"),
        (ok(item("b", 4)), "stream"),
        (refused(404), "stream"),
    ] {
        let mut script = Script::new([first.clone(), newest, events(&[end_of_list(9)])]).await;
        script.changes().await;
        script.changes().await;
        assert_eq!(script.requests(), ["stream", "check 8", next]);
        assert!(script.server.requests.lock()[1].contains("/configmaps/b?"));
    }
}

#[tokio::test]
async fn a_server_that_has_lost_the_last_event_or_was_down_is_listed_again() {
    let first = events(&[end_of_list(8), ("ADDED", item("a", 9))]);
    for after_restore in [
        events(&[("ADDED", item("b", 12))]),
        events(&[("BOOKMARK", item("", 12))]),
        events(&[]),
        events(&[("ERROR", status(410))]),
        refused(502),
    ] {
        let mut script = Script::new([first.clone(), after_restore, events(&[end_of_list(12)])]).await;
        script.changes().await;
        let seen = match script.run().await {
            (seen, Ok(())) => seen,
            (_, Err(_)) => script.changes().await,
        };
        assert_eq!(
            (seen.as_str(), script.requests()),
            ("[ ]12 watching", ["stream", "watch from 8", "stream"].map(String::from).into())
        );
    }
}

#[tokio::test]
async fn a_server_without_streaming_lists_is_listed_in_pages() {
    for failure in [refused(422), events(&[("ERROR", status(500))]), events(&[("ADDED", item("a", 1))])] {
        let pages = [page(&[item("a", 1)], 5, "x/y=&"), page(&[], 5, "z"), page(&[item("b", 2)], 5, "")];
        let mut script = Script::new([&[failure][..], &pages, &[events(&[("MODIFIED", item("b", 6))])]].concat()).await;
        let seen = script.changes().await;
        assert!(seen.ends_with("[ +a +b ]5 watching +b") && seen.matches(']').count() == 1, "{seen}");
        assert_eq!(script.requests(), ["stream", LIST, "page x%2Fy%3D%26", "page z", "watch from 5"]);
    }
}

#[tokio::test]
async fn a_refusal_of_the_resource_is_not_held_against_streaming_lists() {
    let mut script = Script::new([refused(403), events(&[end_of_list(1)])]).await;
    assert_eq!(script.run().await.1.unwrap_err().code(), Some(403));
    assert_eq!(script.changes().await, "[ ]1 watching");
    assert_eq!(script.requests(), ["stream", "stream"]);
}

#[tokio::test]
async fn an_undecodable_object_is_skipped_alone() {
    let odd = [json!({"metadata": {"name": 7}}), json!("text"), json!(null), json!({})];
    let listed = page(&[&[item("a", 1)][..], &odd, &[item("b", 2)]].concat(), 2, "");
    let watched: Vec<_> = odd.into_iter().chain([item("c", 3)]).map(|object| ("ADDED", object)).collect();
    let mut script = Script::new([refused(400), listed, events(&watched)]).await;
    assert_eq!(script.changes().await, "[ +a +b ]2 watching +c");
}

#[tokio::test]
async fn an_expired_resource_version_lists_again_at_once_but_only_once() {
    for expired in [refused(410), events(&[("ERROR", status(410))])] {
        let relisted = events(&[("ADDED", item("a", 8)), end_of_list(9), ("ERROR", status(410))]);
        let mut script = Script::new([events(&[end_of_list(1)]), refused(404), expired, relisted]).await;
        script.changes().await;
        let (seen, outcome) = script.run().await;
        assert!(seen.ends_with("[ +a ]9 watching"), "{seen}");
        assert_eq!(outcome.unwrap_err().code(), Some(410));
        assert_eq!(script.requests(), ["stream", "check 1", "watch from 1", "stream"]);
    }
}

#[tokio::test]
async fn a_list_that_breaks_off_never_ends_and_starts_over() {
    let cut_short = ok(format!(r#"{{"metadata":{{"resourceVersion":"5"}},"items":[{}"#, item("b", 2)));
    for second_page in [refused(410), cut_short, ok("<html>"), ok(json!({"metadata": {}}))] {
        let replies = [refused(400), page(&[item("a", 1)], 5, "next"), second_page, page(&[], 6, ""), events(&[])];
        let mut script = Script::new(replies).await;
        let (seen, outcome) = script.run().await;
        assert!(outcome.is_err() && !seen.contains(']'), "{seen}");
        assert_eq!(script.changes().await, "[ ]6 watching");
        assert_eq!(script.requests(), ["stream", LIST, "page next", LIST, "watch from 6"]);
    }
}

#[tokio::test]
async fn a_list_is_read_wherever_its_frames_end_within_a_number() {
    let mut large = item("numbers", 1);
    large["data"] = json!(vec![-1.5e-300; 50_000]);
    for padding in 0..10 {
        let listed = page(&[item(&"a".repeat(1 + padding), 1), large.clone()], 2, "");
        assert!(Script::new([refused(400), listed, events(&[])]).await.changes().await.contains("+numbers ]2"));
    }
}

#[tokio::test]
async fn an_oversized_line_or_item_is_refused() {
    let mut huge = item("huge", 3);
    huge["data"] = "x".repeat(MAX_BYTES).into();
    let watched = vec![events(&[end_of_list(1), ("ADDED", item("a", 2)), ("ADDED", huge.clone())])];
    let listed = vec![refused(400), page(&[item("a", 2), huge], 3, "")];
    for replies in [watched, listed] {
        let (seen, outcome) = Script::new(replies).await.run().await;
        assert!(seen.ends_with("+a") && matches!(outcome, Err(RequestError::Oversized)), "{seen} {outcome:?}");
    }
}
