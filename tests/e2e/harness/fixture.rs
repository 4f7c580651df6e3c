//! One test's hub namespace, members and manager.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use fleetcast_actors::sandbox::{Access, ClusterOptions, Sandbox};
use serde_json::json;

use super::chart::RightsCheck;
use super::manager::Manager;
use super::manifests::{member_cluster, merged, secret};
use super::servers::{self, grant_manager_rights, shared_sandbox, shared_simulation, shared_workloads};
use super::site::Site;

/// A namespace with the same name on the hub and on each member, and a manager that serves only that namespace. The
/// members are registered there as `a` and `b`.
///
/// The manager has its own users and relays, so faults and request counts do not affect other tests.
pub struct Fixture {
    pub manager: Manager,
    pub namespace: String,
    pub hub: Site,
    pub a: Site,
    b: Option<Site>,
    /// Dropped after the manager, and before the audit log.
    _rights: RightsCheck,
    sandbox: Servers,
}

pub(super) enum Servers {
    Shared(&'static Sandbox),
    Private(Sandbox),
}

impl Servers {
    fn get(&self) -> &Sandbox {
        match self {
            Self::Shared(sandbox) => sandbox,
            Self::Private(sandbox) => sandbox,
        }
    }
}

impl Fixture {
    /// Member `a` on the shared servers, and a running manager.
    pub async fn new() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> FixtureBuilder {
        FixtureBuilder::default()
    }

    pub fn b(&self) -> &Site {
        self.b.as_ref().expect("a fixture built with two_members()")
    }

    /// Each member, with the name under which it is registered.
    pub fn members(&self) -> impl Iterator<Item = (&'static str, &Site)> {
        [("a", &self.a)].into_iter().chain(self.b.as_ref().map(|b| ("b", b)))
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.sandbox.get()
    }

    /// An API group for this test's CRDs.
    pub fn group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    /// A path for a file of this test's, which is removed with the sandbox.
    pub fn file(&self, name: &str) -> PathBuf {
        self.sandbox().dir().join(format!("{}.{name}", self.namespace))
    }

    /// Creates or updates the MemberCluster `name` and its Secret, of the same name.
    pub async fn register(&self, name: &str, access: &Access) {
        let kubeconfig = access.yaml().expect("write a kubeconfig");
        self.hub.apply("tests", &secret(name, json!({"kubeconfig": kubeconfig}))).await;
        self.hub.apply("tests", &merged(member_cluster(name), json!({"spec": {"secretRef": {"name": name}}}))).await;
    }

    /// Starts the manager, which must not be running, and waits until it is ready.
    pub async fn start_manager(&self) {
        self.manager.spawn(self.sandbox()).await;
        self.manager.wait_ready().await;
    }

    /// Kills the manager if it runs, and starts it again.
    pub async fn restart_manager(&self) {
        self.manager.kill();
        self.start_manager().await;
    }
}

#[derive(Default)]
#[must_use]
pub struct FixtureBuilder {
    two_members: bool,
    controllers: bool,
    simulated: bool,
    private: bool,
    hub_controllers: bool,
    etcd_request_limit: Option<usize>,
    manager_stopped: bool,
    flags: Vec<String>,
}

impl FixtureBuilder {
    /// Adds member `b`.
    pub fn two_members(self) -> Self {
        Self { two_members: true, ..self }
    }

    /// Gives member `a` a controller manager, so that it has Pods and collects garbage.
    pub fn controllers(self) -> Self {
        Self { controllers: true, ..self }
    }

    /// Like [`Self::controllers`], and Jobs finish and load balancers get an address by themselves.
    pub fn simulated(self) -> Self {
        Self { simulated: true, ..self }
    }

    /// Starts private servers, which this test may freeze, restart or break. Starting servers is slow, so use a relay
    /// if that is enough.
    pub fn private(self) -> Self {
        Self { private: true, ..self }
    }

    /// Gives the hub a controller manager, on private servers.
    pub fn hub_controllers(self) -> Self {
        Self { hub_controllers: true, ..self.private() }
    }

    /// Lowers etcd's limit, on private servers.
    pub fn etcd_request_limit(self, bytes: usize) -> Self {
        Self { etcd_request_limit: Some(bytes), ..self.private() }
    }

    /// Leaves it to the test to call [`Fixture::start_manager`].
    pub fn manager_stopped(self) -> Self {
        Self { manager_stopped: true, ..self }
    }

    /// More flags for `fleetcast run`.
    pub fn flags(self, flags: &[&str]) -> Self {
        Self { flags: flags.iter().map(ToString::to_string).collect(), ..self }
    }

    pub async fn start(self) -> Fixture {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let namespace = format!("test-{:03}", NEXT.fetch_add(1, Ordering::Relaxed));
        let sandbox = if self.private { self.private_servers().await } else { Servers::Shared(shared_sandbox().await) };
        let cluster = |name| sandbox.get().cluster(name).expect("a cluster that was started");

        let hub = Site::open(cluster("hub"), &namespace).await;
        let rights = grant_manager_rights(&hub).await;
        let a = match (self.simulated, self.controllers && !self.private) {
            (true, _) => shared_simulation().await.clone(),
            (false, true) => shared_workloads().await.clone(),
            (false, false) => cluster("a"),
        };
        let a = Site::open(a, &namespace).await;
        let b = if self.two_members { Some(Site::open(cluster("b"), &namespace).await) } else { None };
        let manager = Manager::new(sandbox.get(), &namespace, &hub.manager_access(), &namespace);
        manager.set_flags(&self.flags);

        let fixture = Fixture { manager, namespace, hub, a, b, _rights: rights, sandbox };
        for (name, member) in fixture.members() {
            member.grant("cluster-admin").await;
            fixture.register(name, &member.manager_access()).await;
        }
        if !self.manager_stopped {
            fixture.start_manager().await;
        }
        fixture
    }

    async fn private_servers(&self) -> Servers {
        let options = |name, controllers| {
            let options = ClusterOptions::new(name);
            if controllers { options.controllers() } else { options }
        };
        let mut builder =
            Sandbox::builder().cluster(options("hub", self.hub_controllers)).cluster(options("a", self.controllers));
        if self.two_members {
            builder = builder.cluster("b");
        }
        if let Some(bytes) = self.etcd_request_limit {
            builder = builder.etcd_request_limit(bytes);
        }
        Servers::Private(servers::start(builder).await)
    }
}
