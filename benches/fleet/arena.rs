//! A hub and two members, and the managers that can be run on them.

use std::{collections::HashMap, ops::Range, path::Path, process::Command, time::Duration};

use fleetcast_actors::sandbox::{Access, AuditLog, Cluster, ClusterOptions, Sandbox, SandboxBuilder};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, NotUsed, Object, Patch},
    runtime::watcher,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Options, Outcome,
    dialect::{Dialect, NAMESPACE, deployment, namespace, object},
    process::{Process, until},
    table::Contender,
};

pub const MEMBERS: [&str; 2] = ["a", "b"];
const MANAGER: &str = "system:serviceaccount:default:manager";
const CREATES_AT_ONCE: usize = 16;

/// The administrator of one cluster.
pub struct Admin {
    pub cluster: Cluster,
    client: Client,
    /// The credentials for the manager under measurement. It has its own user, so the audit log separates its requests
    /// from the benchmark's.
    pub manager: Access,
}

fn resource(object: &Value) -> ApiResource {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap_or_default()))
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl Admin {
    async fn open(cluster: Cluster) -> Outcome<Self> {
        let mut admin = Self { client: cluster.admin().client()?, manager: cluster.admin(), cluster };
        admin.create(&object("v1", "ServiceAccount", Some("default"), "manager", json!({}))).await?;
        admin.manager = admin.cluster.service_account("default", "manager").await?;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": MANAGER}],
        });
        admin.create(&object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", None, "manager", binding)).await?;
        admin.create(&namespace(NAMESPACE)).await?;
        Ok(admin)
    }

    fn api(&self, object: &Value) -> Api<DynamicObject> {
        match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource(object)),
            None => Api::all_with(self.client.clone(), &resource(object)),
        }
    }

    /// Creates the object, and writes its status if it has one.
    pub async fn create(&self, object: &Value) -> Outcome {
        let request = kube::core::Request::new(self.api(object).resource_url());
        self.client.request_text(request.create(&Default::default(), serde_json::to_vec(object)?)?).await?;
        if object["status"].get("conditions").is_some() {
            self.patch_status(object, &object["status"]).await?;
        }
        Ok(())
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Outcome {
        let creates = stream::iter(objects).map(async |object| self.create(&object).await);
        creates.buffer_unordered(CREATES_AT_ONCE).try_collect().await
    }

    pub async fn patch(&self, object: &Value) -> Outcome {
        Ok(self.api(object).patch(name(object), &Default::default(), &Patch::Merge(object)).await.map(drop)?)
    }

    pub async fn patch_status(&self, object: &Value, status: &Value) -> Outcome {
        let patch = Patch::Merge(json!({"status": status}));
        Ok(self.api(object).patch_status(name(object), &Default::default(), &patch).await.map(drop)?)
    }

    pub async fn delete(&self, object: &Value) -> Outcome {
        Ok(self.api(object).delete(name(object), &Default::default()).await.map(drop)?)
    }

    async fn read(&self, object: &Value) -> Outcome<Value> {
        Ok(json!(self.api(object).get(name(object)).await?))
    }

    pub async fn find(&self, object: &Value) -> Outcome<Option<Value>> {
        Ok(self.api(object).get_opt(name(object)).await?.map(|found| json!(found)))
    }

    /// The first `limit` objects of this one's kind, in every namespace.
    pub async fn list(&self, of_kind: &Value, limit: u32) -> Outcome<Vec<Value>> {
        let listed = Api::<DynamicObject>::all_with(self.client.clone(), &resource(of_kind))
            .list(&ListParams::default().limit(limit))
            .await?;
        Ok(listed.items.iter().map(|object| json!(object)).collect())
    }

    /// The sum of the API server's samples of a metric whose labels hold `label`.
    pub async fn metric(&self, name: &str, label: &str) -> Outcome<f64> {
        let text = self.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let samples =
            text.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with([' ', '{']));
        let values = samples.filter(|rest| rest.contains(label)).filter_map(|rest| rest.rsplit(' ').next());
        Ok(values.map(str::parse::<f64>).sum::<Result<_, _>>()?)
    }

    /// The size of an object as it is served.
    pub async fn served_bytes(&self, object: &Value) -> Outcome<f64> {
        Ok(self.read(object).await?.to_string().len() as f64)
    }
}

pub struct Arena<'a> {
    options: &'a Options,
    pub sandbox: Sandbox,
    pub hub: Admin,
    pub members: [Admin; 2],
}

impl<'a> Arena<'a> {
    pub async fn start(options: &'a Options, audit: bool) -> Outcome<Self> {
        let cluster = |name| if audit { ClusterOptions::new(name) } else { ClusterOptions::new(name).without_audit() };
        let sandbox = ["hub", "a", "b"]
            .map(cluster)
            .into_iter()
            .fold(Sandbox::builder(), SandboxBuilder::cluster)
            .start()
            .await?;
        let open = async |name| Admin::open(sandbox.cluster(name)?).await;
        let (hub, a, b) = tokio::try_join!(open("hub"), open("a"), open("b"))?;
        Ok(Self { options, sandbox, hub, members: [a, b] })
    }

    pub async fn install(&self, dialect: Dialect) -> Outcome {
        let crds = dialect.crds();
        self.hub.create_all(crds.clone()).await?;
        for crd in crds {
            let is_established = |found: &Value| found["type"] == "Established" && found["status"] == "True";
            until("a CRD to be established", async || {
                let crd = self.hub.read(&crd).await?;
                Ok(crd["status"]["conditions"].as_array().and_then(|all| all.iter().any(is_established).then_some(())))
            })
            .await?;
        }
        if dialect == Dialect::Karmada {
            self.hub.create(&namespace("karmada-system")).await?;
        }
        Ok(())
    }

    /// Installs the API, and registers both members.
    pub async fn register(&self, dialect: Dialect) -> Outcome {
        self.install(dialect).await?;
        for (name, member) in MEMBERS.into_iter().zip(&self.members) {
            for object in dialect.member(name, &member.manager, None)? {
                self.hub.create(&object).await?;
            }
        }
        Ok(())
    }

    /// Registers the members `member-N`. They share the two servers, where each is limited to a namespace of its name.
    /// One member in ten has the label `ring: canary`, and three have `ring: early`.
    pub async fn add_members(&self, numbers: Range<usize>) -> Outcome {
        for number in numbers {
            let (name, server) = (format!("member-{number}"), &self.members[number % 2]);
            server.create(&namespace(&name)).await?;
            for mut object in Dialect::Native.member(&name, &server.manager, Some(&name))? {
                let ring = match number % 10 {
                    0 => "canary",
                    1..=3 => "early",
                    _ => "late",
                };
                object["metadata"]["labels"] = json!({"ring": ring});
                self.hub.create(&object).await?;
            }
        }
        Ok(())
    }

    pub fn run_fleetcast(&self, flags: &[&str]) -> Outcome<Process> {
        self.run_replica(&[&["--leader-elect=false"], flags].concat())
    }

    /// With leader election, unless the flags turn it off.
    pub fn run_replica(&self, flags: &[&str]) -> Outcome<Process> {
        let mut command = Command::new(&self.options.fleetcast);
        command.args(["run", "--http-addr=127.0.0.1:0", "--actors-endpoint"]).args(flags);
        self.run_on_hub(command)
    }

    fn run_peer(&self, program: &Path) -> Outcome<Process> {
        let mut command = Command::new(program);
        command.args(["--controllers=execution,workStatus", "--leader-elect=false"]);
        command.args(["--metrics-bind-address=0", "--health-probe-bind-address=127.0.0.1:0"]);
        // Otherwise Karmada's manager would also cache everything else on the hub, as templates to propagate.
        command.arg(
            "--skipped-propagating-apis=v1/Secret,Event;events.k8s.io;apiextensions.k8s.io;rbac.authorization.k8s.io",
        );
        for limit in [
            "kube-api-qps",
            "kube-api-burst",
            "cluster-api-qps",
            "cluster-api-burst",
            "rate-limiter-qps",
            "rate-limiter-bucket-size",
        ] {
            command.arg(format!("--{limit}=10000"));
        }
        self.run_on_hub(command)
    }

    fn run_on_hub(&self, mut command: Command) -> Outcome<Process> {
        let kubeconfig = self.sandbox.dir().join("manager.kubeconfig");
        self.hub.manager.write(&kubeconfig)?;
        Process::spawn(&self.sandbox, command.arg("--kubeconfig").arg(kubeconfig).env("NO_COLOR", "1"))
    }

    pub fn run(&self, contender: Contender) -> Outcome<Process> {
        match contender {
            Contender::Fleetcast => self.run_fleetcast(&[]),
            Contender::OnKarmadaApi => self.run_fleetcast(&["--api=karmada"]),
            Contender::Peer => self.run_peer(self.options.peer.as_deref().ok_or("no peer was given")?),
            Contender::KubeRs | Contender::KubeRsWithSelector => {
                self.run_on_members(&mut Command::new(std::env::current_exe()?))
            }
        }
    }

    /// Runs a child of the benchmark with the kubeconfigs of both members.
    pub fn run_on_members(&self, command: &mut Command) -> Outcome<Process> {
        for member in &self.members {
            command.arg("--member").arg(member.cluster.kubeconfig_path());
        }
        Process::spawn(&self.sandbox, command)
    }

    /// Counts the manager's write requests from now on.
    pub fn audit(&self) -> Outcome<Audit> {
        let logs = self.members.iter().chain([&self.hub]).map(|admin| Ok(admin.cluster.audit()?.for_user(MANAGER)));
        logs.collect::<Outcome<_>>().map(Audit)
    }

    /// Follows the hub's Works.
    pub fn observe(&self, dialect: Dialect) -> Observer {
        let works = Api::<Object<NotUsed, Value>>::all_with(
            self.hub.client.clone(),
            &resource(&dialect.work("", "", Vec::new())),
        );
        let (publish, applied) = watch::channel(HashMap::new());
        let follow = watcher(works, watcher::Config::default()).for_each(move |event| {
            let failed = event.is_err();
            publish.send_modify(|applied| match event {
                Ok(watcher::Event::Apply(work) | watcher::Event::InitApply(work)) => {
                    match work.status.as_ref().and_then(|status| dialect.entry(status)) {
                        Some(entry) => drop(applied.insert(work.name_any(), entry["status"]["replicas"].as_u64())),
                        None => drop(applied.remove(&work.name_any())),
                    }
                }
                Ok(watcher::Event::Delete(work)) => drop(applied.remove(&work.name_any())),
                _ => {}
            });
            async move {
                if failed {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        });
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(follow));
        Observer { applied, _stop: stop.drop_guard() }
    }
}

pub struct Audit(Vec<AuditLog>);

impl Audit {
    /// The writes since the last call.
    pub fn writes(&mut self) -> Outcome<f64> {
        self.0.iter_mut().map(|log| Ok(log.read()?.iter().filter(|event| event.is_write()).count() as f64)).sum()
    }
}

/// The applied Works, each with the `replicas` in its mirrored status.
type Applied = HashMap<String, Option<u64>>;

pub struct Observer {
    applied: watch::Receiver<Applied>,
    _stop: DropGuard,
}

impl Observer {
    /// Fails if `manager` ends first.
    pub async fn wait(&mut self, manager: &Process, holds: impl FnMut(&Applied) -> bool) -> Outcome {
        tokio::select! {
            seen = self.applied.wait_for(holds) => Ok(seen.map(drop)?),
            ended = until("Works to be applied", async || manager.rss().map(|_| None)) => ended,
        }
    }
}

/// A Work with one Deployment of the same name, for member `a` or `b`.
pub fn simple_work(dialect: Dialect, member: usize, name: &str) -> Value {
    dialect.work(MEMBERS[member % 2], name, vec![deployment(NAMESPACE, name)])
}
