//! One cluster as both hub and member.
//!
//! ```sh
//! cargo run --example single_cluster                      # in a local sandbox
//! cargo run --example single_cluster -- --context NAME    # in a cluster of yours
//! ```
//!
//! In your cluster the example installs Fleetcast's CRDs and admission policy, and leaves them there. It creates a
//! namespace to work in, and deletes that namespace at the end.

use std::{
    error::Error,
    process::ExitCode,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Parser;
use fleetcast_actors::{
    Fleet, NativeHub,
    api::{self, MemberCluster, MemberClusterSpec, Work, WorkSpec, WorkStatus, WorkTemplate, annotations, conditions},
    sandbox::{ClusterOptions, Sandbox},
};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        authentication::v1::TokenRequest,
        core::v1::{ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams},
    config::KubeConfigOptions,
    core::NamespaceResourceScope,
    runtime::wait::{await_condition, conditions::is_crd_established},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(120);

/// Delivers a Work to the cluster that holds it, and shows what Fleetcast does for it.
#[derive(Parser)]
struct Args {
    /// Use this kubeconfig context instead of a local sandbox
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let causes = std::iter::successors(Some(&*error), |&error| error.source()).map(ToString::to_string);
            eprintln!("error: {}", causes.collect::<Vec<_>>().join(": "));
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Outcome {
    let (_sandbox, config) = match args.context {
        Some(context) => {
            let options = KubeConfigOptions { context: Some(context), ..KubeConfigOptions::default() };
            (None, Config::from_kubeconfig(&options).await?)
        }
        None => {
            println!("Starting a local cluster. It has no kubelet: Pods are marked running, but no container runs.");
            let sandbox = Sandbox::builder().cluster(ClusterOptions::new("local").controllers()).start().await?;
            let config = sandbox.cluster("local")?.admin().config()?;
            (Some(sandbox), config)
        }
    };
    let client = Client::try_from(config.clone())?;
    install_crds(&client).await?;
    let namespaces = Api::<Namespace>::all(client.clone());
    let namespace = serde_json::from_value(json!({"metadata": {"generateName": "fleetcast-example-"}}))?;
    let namespace = namespaces.create(&Default::default(), &namespace).await?.name_any();

    let fleet = Fleet::builder().start(NativeHub::new(config.clone()).namespaces([&namespace])).await?;
    let tour = Tour { client, namespace, fleet };
    let outcome = tour.run(&config).await;
    namespaces.delete(&tour.namespace, &Default::default()).await?;
    if outcome.is_err() {
        // Clean up before the shutdown, because only a running fleet removes finalizers.
        until("the namespace is gone", async || Ok(namespaces.get_opt(&tour.namespace).await?.is_none())).await.ok();
    }
    tour.fleet.shutdown().await;
    outcome
}

async fn install_crds(client: &Client) -> Outcome {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in api::crds() {
        create_if_missing(client, &crd).await?;
        tokio::time::timeout(PATIENCE, await_condition(crds.clone(), &crd.name_any(), is_crd_established())).await??;
    }
    let (policy, binding) = api::admission_policy();
    create_if_missing(client, &policy).await?;
    create_if_missing(client, &binding).await
}

async fn create_if_missing<K>(client: &Client, object: &K) -> Outcome
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned,
{
    let objects = Api::<K>::all(client.clone());
    if objects.get_opt(&object.name_any()).await?.is_none() {
        objects.create(&Default::default(), object).await?;
    }
    Ok(())
}

fn manifests() -> Vec<Value> {
    let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "nginx:alpine"}]}});
    vec![
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
               "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata,
               "spec": {"selector": labels, "ports": [{"port": 80}]}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"greeting": "hello"}}),
    ]
}

async fn until(what: &str, holds: impl AsyncFn() -> Outcome<bool>) -> Outcome {
    let began = Instant::now();
    while !holds().await? {
        if began.elapsed() > PATIENCE {
            return Err(format!("gave up waiting until {what}").into());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    println!("  ✓ {what} ({:.2} s)", began.elapsed().as_secs_f64());
    Ok(())
}

/// A namespaced type that the tour reads and writes.
trait Kind:
    kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + std::fmt::Debug
    + Serialize
    + DeserializeOwned
{
}
impl<K> Kind for K where
    K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + std::fmt::Debug
        + Serialize
        + DeserializeOwned
{
}

struct Tour {
    client: Client,
    namespace: String,
    fleet: Fleet,
}

impl Tour {
    async fn run(&self, config: &Config) -> Outcome {
        self.register(config).await?;
        self.deliver().await?;
        self.repair_drift().await?;
        self.show_memory().await?;
        self.suspend_and_resume().await?;
        self.trim().await?;
        self.prune_and_delete().await
    }

    async fn register(&self, config: &Config) -> Outcome {
        println!("\nThe cluster registers itself as the member `local`, with rights in {} only.", self.namespace);
        let named = json!({"name": "local"});
        self.create::<ServiceAccount>(json!({"metadata": named})).await?;
        let rules = json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "services", "pods", "deployments"],
                            "verbs": ["get", "list", "watch", "create", "patch", "delete"]}]);
        self.create::<Role>(json!({"metadata": named, "rules": rules})).await?;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "local"});
        let account = json!({"kind": "ServiceAccount", "name": "local", "namespace": self.namespace});
        self.create::<RoleBinding>(json!({"metadata": named, "roleRef": role, "subjects": [account]})).await?;
        let request = TokenRequest::default();
        let token = self.api::<ServiceAccount>().create_token_request("local", &Default::default(), &request).await?;

        let pem = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
        let authority =
            config.root_cert.as_ref().map(|chain| STANDARD.encode(chain.iter().map(pem).collect::<String>()));
        let server = json!({"server": config.cluster_url.to_string(), "certificate-authority-data": authority,
                            "tls-server-name": config.tls_server_name});
        let kubeconfig = json!({
            "clusters": [{"name": "local", "cluster": server}],
            "users": [{"name": "local", "user": {"token": json!(token.status)["token"]}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        });
        self.create::<Secret>(json!({"metadata": named, "stringData": {"kubeconfig": kubeconfig.to_string()}})).await?;
        let mut spec = MemberClusterSpec::new("local");
        spec.namespaces = vec![self.namespace.clone()];
        self.create::<MemberCluster>(json!(MemberCluster::new("local", spec))).await?;
        until("the member is Ready", async || {
            let status = self.api::<MemberCluster>().get("local").await?.status.unwrap_or_default();
            Ok(status.conditions.iter().any(|found| found.type_ == conditions::READY && found.status == "True"))
        })
        .await
    }

    async fn deliver(&self) -> Outcome {
        println!("\nThe Work `web` lists a Deployment, a Service and a ConfigMap.");
        let mut template = WorkTemplate::new(manifests());
        template.default_namespace = Some(self.namespace.clone());
        self.create::<Work>(json!(Work::new("web", WorkSpec::new("local", template)))).await?;
        for entry in self.until_true(conditions::READY).await?.manifests {
            println!("    {} {}: {:?}", entry.kind, entry.name, entry.health);
        }
        Ok(())
    }

    async fn repair_drift(&self) -> Outcome {
        println!("\nSomeone scales the Deployment to 5 by hand, and deletes the Service.");
        self.patch::<Deployment>(json!({"spec": {"replicas": 5}})).await?;
        self.api::<Service>().delete("web", &Default::default()).await?;
        until("the Deployment asks for 2 replicas again", async || {
            Ok(json!(self.api::<Deployment>().get("web").await?)["spec"]["replicas"] == 2)
        })
        .await?;
        until("the Service is back", async || self.exists::<Service>().await).await
    }

    async fn show_memory(&self) -> Outcome {
        const BYSTANDERS: usize = 50;
        println!("\nSomeone else creates {BYSTANDERS} ConfigMaps of 20 KB each. Fleetcast keeps only their metadata.");
        for number in 0..BYSTANDERS {
            let data = json!({"text": "x".repeat(20_000)});
            self.create::<ConfigMap>(json!({"metadata": {"name": format!("other-{number}")}, "data": data})).await?;
        }
        let informers = async || self.fleet.snapshot().await.members.into_iter().flat_map(|member| member.informers);
        until("the informers have seen them", async || {
            Ok(informers().await.any(|informer| informer.full == 1 && informer.metadata >= BYSTANDERS))
        })
        .await?;
        for informer in informers().await {
            println!("    {}: {} in full, {} as metadata", informer.kind, informer.full, informer.metadata);
        }
        Ok(())
    }

    async fn suspend_and_resume(&self) -> Outcome {
        let pods = async || Ok::<_, kube::Error>(self.api::<Pod>().list(&Default::default()).await?.items.len());
        println!("\nThe annotation {} stops the Work's workloads.", annotations::SUSPENDED);
        self.patch::<Work>(json!({"metadata": {"annotations": {annotations::SUSPENDED: "true"}}})).await?;
        self.until_true(conditions::SUSPENDED).await?;
        until("no Pod is left", async || Ok(pods().await? == 0)).await?;

        println!("\nRemoving it brings them back as they were.");
        self.patch::<Work>(json!({"metadata": {"annotations": {annotations::SUSPENDED: null}}})).await?;
        self.until_true(conditions::READY).await?;
        until("2 Pods run", async || Ok(pods().await? == 2)).await
    }

    async fn trim(&self) -> Outcome {
        println!(
            "\nThe Work now only reports drift, and someone puts 900 KB into its ConfigMap: too much for a status."
        );
        self.patch::<Work>(json!({"spec": {"onDrift": "Report"}})).await?;
        self.until_true(conditions::APPLIED).await?;
        self.patch::<ConfigMap>(json!({"data": {"greeting": "x".repeat(900_000)}})).await?;
        for entry in self.until_true(conditions::STATUS_TRIMMED).await?.manifests {
            for diff in entry.diffs {
                println!(
                    "    {} {} differs at {}; trimmed: {}",
                    entry.kind,
                    entry.name,
                    diff.path,
                    json!(entry.trimmed)
                );
            }
        }
        Ok(())
    }

    async fn prune_and_delete(&self) -> Outcome {
        println!("\nThe ConfigMap is dropped from the Work.");
        self.patch::<Work>(json!({"spec": {"manifests": manifests()[..2]}})).await?;
        until("it is pruned", async || Ok(!self.exists::<ConfigMap>().await?)).await?;

        println!("\nThe Work and the member are deleted.");
        self.api::<Work>().delete("web", &Default::default()).await?;
        until("the Work is gone, and so are its objects", async || {
            Ok(!(self.exists::<Work>().await?
                || self.exists::<Deployment>().await?
                || self.exists::<Service>().await?))
        })
        .await?;
        let members = self.api::<MemberCluster>();
        members.delete("local", &Default::default()).await?;
        until("the member has left", async || Ok(members.get_opt("local").await?.is_none())).await
    }

    /// Waits until the condition is true for the Work's current generation.
    async fn until_true(&self, condition: &str) -> Outcome<WorkStatus> {
        let status = async || {
            let work = self.api::<Work>().get("web").await?;
            let is_current = |status: &WorkStatus| Some(status.observed_generation) == work.metadata.generation;
            Outcome::Ok(work.status.filter(is_current).unwrap_or_default())
        };
        until(&format!("the Work says {condition}=True"), async || Ok(status().await?.is_true(condition))).await?;
        status().await
    }

    fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn create<K: Kind>(&self, object: Value) -> Outcome {
        self.api::<K>().create(&Default::default(), &serde_json::from_value(object)?).await?;
        Ok(())
    }

    async fn patch<K: Kind>(&self, patch: Value) -> Outcome {
        self.api::<K>().patch("web", &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn exists<K: Kind>(&self) -> Outcome<bool> {
        Ok(self.api::<K>().get_opt("web").await?.is_some())
    }
}
