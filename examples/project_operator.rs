//! An operator whose `Project` becomes one Work on each of its clusters, and shows their combined status.
//!
//! ```sh
//! cargo run --example project_operator -- east=east.kubeconfig west=west.kubeconfig
//! kubectl apply -f - <<< '{"apiVersion": "example.com/v1", "kind": "Project", "metadata": {"name": "shop"},
//!     "spec": {"clusters": ["east", "west"], "image": "nginx:alpine", "replicas": 2}}'
//! kubectl annotate project shop example.com/suspended=true
//! ```
//!
//! The example installs the CRD for Projects in your current context, and leaves the CRD there. It keeps its state in
//! `./project-state`.

use std::{sync::Arc, time::Duration};

use fleetcast_actors::{
    FileStore, Fleet, InProcessError, InProcessHub, MemberConfig,
    api::{CombinedStatus, WorkSpec, WorkTemplate, conditions},
};
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::Action,
        finalizer::{Event, finalizer},
        wait::{await_condition, conditions::is_crd_established},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const NAME: &str = "project-operator";
const SUSPENDED: &str = "example.com/suspended";
const FINALIZER: &str = "example.com/works";

/// A namespace with one Deployment, on several clusters.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Project", status = "ProjectStatus")]
struct ProjectSpec {
    clusters: Vec<String>,
    image: String,
    replicas: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProjectStatus {
    observed_generation: i64,
    ready: bool,
    suspended: bool,
    objects: Vec<CombinedStatus>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Hub(#[from] InProcessError),
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("its Works are still being removed")]
    WorksRemain,
}

struct Operator {
    projects: Api<Project>,
    hub: InProcessHub,
    fleet: Fleet,
}

/// A Project's name is also the name of a namespace, so the name has no dot.
fn work_name(project: &Project, cluster: &str) -> String {
    format!("{}.{cluster}", project.name_any())
}

fn template(project: &Project) -> WorkTemplate {
    let (name, ProjectSpec { image, replicas, .. }) = (project.name_any(), &project.spec);
    let labels = json!({"app": "app"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}});
    WorkTemplate::new([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": name, "name": "app"},
               "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod}}),
    ])
}

impl Operator {
    /// If one cluster fails, the other clusters still get their Works.
    async fn submit(&self, project: &Project) -> Result<(), InProcessError> {
        let suspended = project.annotations().get(SUSPENDED).is_some_and(|value| value == "true");
        let mut outcome = Ok(());
        for cluster in &project.spec.clusters {
            let (work, spec) = (work_name(project, cluster), WorkSpec::new(cluster, template(project)));
            outcome = outcome.and(match suspended {
                true => self.hub.submit_suspended(&work, spec).await,
                false => self.hub.submit(&work, spec).await.and(self.hub.resume(&work).await),
            });
        }
        outcome
    }

    /// Deletes the Project's Works on every cluster that is not in this list. Returns how many of those Works still
    /// exist.
    fn keep_only(&self, project: &Project, clusters: &[String]) -> usize {
        let (mut works, prefix) = (self.hub.works(), work_name(project, ""));
        works.retain(|work| work.strip_prefix(&prefix).is_some_and(|on| !clusters.iter().any(|kept| kept == on)));
        works.iter().for_each(|work| self.hub.delete(work));
        works.len()
    }

    /// `None` until each Work has a status, so that a restart of the operator changes no Project's status.
    fn status(&self, project: &Project) -> Option<ProjectStatus> {
        let clusters = project.spec.clusters.iter();
        let statuses = clusters.map(|cluster| Some((cluster.as_str(), self.hub.status(&work_name(project, cluster))?)));
        let statuses = statuses.collect::<Option<Vec<_>>>()?;
        let everywhere = |condition| statuses.iter().all(|(_, status)| status.is_true(condition));
        Some(ProjectStatus {
            observed_generation: project.metadata.generation?,
            ready: everywhere(conditions::READY),
            suspended: everywhere(conditions::SUSPENDED),
            objects: self.fleet.combine_statuses(statuses.iter().map(|(cluster, status)| (*cluster, Some(status)))),
        })
    }

    async fn reconcile(&self, event: Event<Project>) -> Result<Action, Error> {
        match event {
            Event::Apply(project) => {
                self.keep_only(&project, &project.spec.clusters);
                self.submit(&project).await?;
                if let Some(status) = self.status(&project).filter(|status| project.status.as_ref() != Some(status)) {
                    let patch = Patch::Merge(json!({"status": status}));
                    self.projects.patch_status(&project.name_any(), &PatchParams::default(), &patch).await?;
                }
            }
            Event::Cleanup(project) if self.keep_only(&project, &[]) > 0 => return Err(Error::WorksRemain),
            Event::Cleanup(_) => {}
        }
        Ok(Action::await_change())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::try_default().await?;
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    crds.patch(Project::crd_name(), &PatchParams::apply(NAME), &Patch::Apply(Project::crd())).await?;
    await_condition(crds, Project::crd_name(), is_crd_established()).await?;

    let hub = InProcessHub::open(FileStore::new("project-state")).await?;
    let fleet = Fleet::builder().hub_id(NAME).field_manager(NAME).suspend_annotation(SUSPENDED).start(&hub).await?;
    for argument in std::env::args().skip(1) {
        let (name, kubeconfig) = argument.split_once('=').ok_or("give each cluster as NAME=KUBECONFIG")?;
        hub.add_member(name, MemberConfig::from_file(kubeconfig).await?)?;
    }
    let operator = Arc::new(Operator { projects: Api::all(client), hub, fleet });

    // Submit every Project's Works before any Work runs. The Works that remain from an earlier run are then deleted.
    for project in operator.projects.list(&Default::default()).await? {
        if project.metadata.deletion_timestamp.is_none()
            && let Err(error) = operator.submit(&project).await
        {
            eprintln!("{}: {error}", project.name_any());
        }
    }
    operator.hub.all_submitted();

    let reconcile = |project, operator: Arc<Operator>| async move {
        finalizer(&operator.projects, FINALIZER, project, |event| operator.reconcile(event)).await
    };
    let retry = |project: Arc<Project>, error: &_, _| {
        eprintln!("{}: {error}", project.name_any());
        Action::requeue(Duration::from_secs(5))
    };
    Controller::new(operator.projects.clone(), Default::default())
        .reconcile_all_on(operator.hub.status_changes().map(drop))
        .shutdown_on_signal()
        .run(reconcile, retry, operator.clone())
        .for_each(async |_| ())
        .await;
    operator.fleet.shutdown().await;
    Ok(())
}
