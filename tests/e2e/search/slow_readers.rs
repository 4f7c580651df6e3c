//! A slow list reads to its end, and keeps no old object in memory.

use std::time::{Duration, Instant};

use futures::AsyncReadExt;
use serde_json::{Value, json};

use super::{Search, origins, text};
use crate::harness::{config_map, eventually};

#[tokio::test]
async fn a_steady_reader_gets_every_object_although_all_are_replaced_meanwhile() {
    const OBJECTS: usize = 20;
    /// Longer than a client may read nothing.
    const SLOW_FOR: Duration = Duration::from_secs(20);
    let t = Search::one_member().await;
    let write_all = async |round: &str| {
        for number in 0..OBJECTS {
            let data = json!({"round": round, "filler": "x".repeat(700 << 10)});
            t.a.apply("tests", &config_map(&format!("n{number:02}"), data)).await;
        }
    };
    write_all("first").await;
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let (me, path) = (t.admin().await, t.path("configmaps"));
    let list = me.client.request_stream(http::Request::get(&path).body(Vec::new()).unwrap()).await;
    let (mut list, mut body, began) = (Box::pin(list.unwrap()), Vec::new(), Instant::now());

    let replace = async {
        for round in ["second", "third", "last"] {
            write_all(round).await;
        }
        let last = async || me.get(&format!("{path}/n19")).await.body["data"]["round"].take();
        eventually("the last round", last, |round| round == "last").await;
    };
    let mut replace = std::pin::pin!(futures::future::maybe_done(replace));
    let mut pace = tokio::time::interval(Duration::from_millis(250));
    while began.elapsed() < SLOW_FOR || replace.as_mut().output_mut().is_none() {
        tokio::select! {
            () = &mut replace, if matches!(*replace, futures::future::MaybeDone::Future(_)) => {}
            _ = pace.tick() => drop((&mut list).take(8 << 10).read_to_end(&mut body).await.unwrap()),
        }
    }
    list.read_to_end(&mut body).await.unwrap();

    let list: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(origins(&list), Vec::from_iter((0..OBJECTS).map(|number| format!("a/n{number:02}"))));
    assert_eq!([0, OBJECTS - 1].map(|index| list["items"][index]["data"]["round"] == "first"), [true, false]);
    let from_list = format!("{path}?resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
    assert_eq!(me.watch(&from_list).await.take(1).await, ["ERROR 410"]);
}
