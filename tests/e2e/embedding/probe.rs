//! A reconciler that hands each call to the test, which looks at it and says how it ends.

use std::sync::Arc;

use fleetcast_actors::{Cluster, Controller, ControllerSnapshot, Fleet, Objects};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, core::Expression, runtime::controller::Action};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::in_time;
use crate::harness::{Fixture, config_map, eventually, merged};

/// A ConfigMap that [`selected_config_maps`] selects.
pub fn selected(name: &str) -> Value {
    merged(config_map(name, json!({})), json!({"metadata": {"labels": {"probe": "yes"}}}))
}

pub fn selected_config_maps(t: &Fixture) -> Objects<ConfigMap> {
    Objects::all().namespaces([&t.namespace]).labels(Expression::Exists("probe".into()))
}

pub enum Ending {
    With(Action),
    Error,
    Panic,
}

/// One call of the reconciler. If this is dropped, the call succeeds.
pub struct Call<K> {
    pub cluster: Cluster,
    pub object: Arc<K>,
    ending: oneshot::Sender<Ending>,
}

impl<K: Resource> Call<K> {
    /// Such as `a/settings`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.cluster.name(), self.object.name_any())
    }

    pub fn end(self, ending: Ending) {
        assert!(self.ending.send(ending).is_ok(), "the reconcile was cancelled");
    }

    pub async fn wait_cancelled(&mut self) {
        in_time("the reconcile to be cancelled", self.ending.closed()).await;
    }
}

/// A running controller. Dropping this stops it.
pub struct Probe<K> {
    calls: mpsc::UnboundedReceiver<Call<K>>,
    fleet: Fleet,
    pub task: AbortOnDropHandle<()>,
}

impl Probe<ConfigMap> {
    pub fn of_config_maps(t: &Fixture, fleet: &Fleet) -> Self {
        Self::run(Controller::new("probe", selected_config_maps(t)), fleet)
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Probe<K> {
    pub fn run(controller: Controller<K>, fleet: &Fleet) -> Self {
        let (report, calls) = mpsc::unbounded_channel();
        let running = controller.run(fleet, move |cluster, object| {
            let (ending, ended) = oneshot::channel();
            report.send(Call { cluster, object, ending }).ok();
            async move {
                match ended.await.unwrap_or(Ending::With(Action::await_change())) {
                    Ending::With(action) => Ok(action),
                    Ending::Error => Err("the test asked for an error"),
                    Ending::Panic => panic!("the test asked for a panic"),
                }
            }
        });
        Self { calls, fleet: fleet.clone(), task: AbortOnDropHandle::new(tokio::spawn(running)) }
    }

    pub async fn next(&mut self) -> Call<K> {
        in_time("a reconcile", self.calls.recv()).await.unwrap()
    }

    /// The next call, which must be for this path.
    pub async fn expect(&mut self, path: &str) -> Call<K> {
        let call = self.next().await;
        assert_eq!(call.path(), path);
        call
    }

    /// The next calls, which must be for these paths, in any order. They are returned in the order of `paths`.
    pub async fn expect_all<const N: usize>(&mut self, paths: [&str; N]) -> [Call<K>; N] {
        let mut calls = Vec::new();
        for _ in paths {
            calls.push(self.next().await);
        }
        let seen: Vec<String> = calls.iter().map(Call::path).collect();
        paths.map(|path| {
            let position = calls.iter().position(|call| call.path() == path);
            calls.swap_remove(position.unwrap_or_else(|| panic!("{path} is not among {seen:?}")))
        })
    }

    /// Lets the calls for other paths succeed.
    pub async fn skip_to(&mut self, path: &str) -> Call<K> {
        loop {
            let call = self.next().await;
            if call.path() == path {
                return call;
            }
        }
    }

    pub fn has_call(&self) -> bool {
        !self.calls.is_empty()
    }

    pub async fn wait_snapshot(&self, member: &str, accept: impl Fn(&ControllerSnapshot) -> bool) {
        let read = async || {
            let members = self.fleet.snapshot().await.members;
            members.into_iter().find(|found| found.name == member)?.controllers.pop()
        };
        eventually("the controller's snapshot", read, |found| found.as_ref().is_some_and(&accept)).await;
    }
}
