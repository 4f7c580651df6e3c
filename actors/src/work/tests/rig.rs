//! Runs the passes of one Work by hand, between a fake hub and a fake member. The clock is paused.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, Handler, MessageResult};
use serde_json::Value;
use tokio::{
    sync::watch,
    task::LocalSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    fake_hub::FakeHub,
    fake_member::FakeMember,
    write_log::{Crash, WriteLog},
};
use crate::{
    api::{Reason, WorkStatus, WorkTemplate},
    client::{Access, Connection, ConnectionState, DiscoveryCache, Outage, Resource, Session},
    context::{MemberContext, RuntimeContext, Settings},
    hub_api::{ConnectionSpec, Credentials, MemberSource, ResourceMeta, WorkSource},
    informer::{Claimant, Consult, Retention},
    object::identity::Key,
    rules::manifest::{Manifest, Spec},
    rules::suspend::request::SuspendRequest,
    runtime::{Metrics, Target, Wake},
    work::{WorkEnvironment, actor::WorkShared, reconcile::Reconciler},
};

/// It is never started. It only gives informers an address.
struct Inbox;

impl Actor for Inbox {
    type Context = Context<Self>;
}

impl Handler<Wake> for Inbox {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {}
}

impl Handler<Consult> for Inbox {
    type Result = MessageResult<Consult>;

    fn handle(&mut self, _: Consult, _: &mut Context<Self>) -> Self::Result {
        MessageResult(Retention::MetadataOnly)
    }
}

pub struct Rig {
    pub hub: Arc<FakeHub>,
    pub member: Rc<FakeMember>,
    pub log: Arc<WriteLog>,
    pub key: Key,
    environment: Rc<WorkEnvironment>,
    /// `None` while no manager runs.
    running: RefCell<Option<(Rc<WorkShared>, Reconciler)>>,
    /// Keeps the real informers from listing, so that nothing is ever dialled.
    _claims_pending: watch::Receiver<()>,
}

fn member_key() -> Key {
    Key::new("fleet", "east")
}

async fn session(cluster_id: &str, serial: u64, metrics: &Metrics) -> ConnectionState {
    let access = Access::from(kube::Config::new("http://127.0.0.1".parse().unwrap()));
    let resources = [
        ("", "ConfigMap", "configmaps"),
        ("", "Pod", "pods"),
        ("apps", "Deployment", "deployments"),
        ("batch", "Job", "jobs"),
    ];
    let resources = resources.map(|(group, kind, plural)| Resource::known(group, "v1", kind, plural, true));
    ConnectionState::Up(Arc::new(Session {
        connection: Connection::open(&access, 1, metrics, Target::Member).await.unwrap(),
        discovery: Arc::new(DiscoveryCache::of(resources)),
        serial,
        incarnation: serial,
        namespaces: Vec::new(),
        cluster_id: Some(cluster_id.to_owned()),
        version: None,
    }))
}

pub fn with_rig<T>(test: impl AsyncFnOnce(&Rig) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async { test(&Rig::new().await).await })
}

/// Runs `test` with each possible crash, and once with none. `test` must call [`Rig::settle_through`].
pub fn with_each_crash(test: impl AsyncFn(&Rig, Crash)) {
    for after_writes in 0.. {
        let was_reached = [false, true].map(|reaches_server| {
            with_rig(async |rig| {
                test(rig, Crash { after_writes, reaches_server }).await;
                rig.log.crash.lock().is_none()
            })
        });
        if was_reached == [false, false] {
            assert!(after_writes > 0, "the test makes no write");
            return;
        }
    }
}

impl Rig {
    async fn new() -> Self {
        let runtime = RuntimeContext::sample(Settings {
            status_budget: 100_000,
            unreachable_after: Duration::from_secs(30),
            member_concurrency: 1,
        });
        let connection_spec =
            ConnectionSpec { credentials: Credentials::Loading, namespaces: Vec::new(), cluster_id: None };
        let meta = ResourceMeta::with_finalizer(member_key(), 1);
        runtime.hub_cache.put_member(MemberSource {
            meta,
            labels: Default::default(),
            values: None,
            connection_spec,
            suspend: Default::default(),
        });
        runtime.hub_cache.set_synced("", true);
        let member_cache = runtime.hub_cache.member_cache(&member_key()).unwrap();
        member_cache.connection_state.send_replace(session("first cluster", 1, &runtime.metrics).await);

        let log = Arc::<WriteLog>::default();
        let hub = FakeHub {
            runtime: runtime.clone(),
            log: log.clone(),
            refuses_records: false.into(),
            refuses_statuses: false.into(),
        };
        let (hub, member) = (Arc::new(hub), Rc::new(FakeMember::new(log.clone())));
        let context = MemberContext::new(runtime, hub.clone(), member_cache.clone());
        context.member.replace(member_cache.member());
        let rig = Self {
            _claims_pending: context.informer_context.claims_pending.subscribe(),
            environment: WorkEnvironment::with_api(context, member.clone()),
            key: Key::new("fleet", "web"),
            running: RefCell::default(),
            hub,
            member,
            log,
        };
        rig.create_work(&rig.key);
        rig
    }

    /// It has no manifests yet.
    pub fn create_work(&self, key: &Key) {
        self.hub.runtime.hub_cache.put_work(WorkSource {
            meta: ResourceMeta { has_finalizer: false, ..ResourceMeta::with_finalizer(key.clone(), 1) },
            member: member_key(),
            spec: Arc::new(Spec::new(&WorkTemplate::default(), Ok(Vec::new()))),
            loading: false,
            suspend: SuspendRequest::Run,
            record: Default::default(),
        });
    }

    pub fn declare(&self, manifests: &[&Value]) {
        self.declare_in(&self.key, &WorkTemplate::default(), manifests);
    }

    pub fn declare_in(&self, work: &Key, settings: &WorkTemplate, manifests: &[&Value]) {
        let manifests = manifests.iter().map(|manifest| Manifest::parse(&manifest.to_string())).collect();
        self.hub.edit(work, |work| {
            work.spec = Arc::new(Spec::new(settings, Ok(manifests)));
            work.meta.generation += 1;
        });
    }

    pub fn edit_work(&self, change: impl FnOnce(&mut WorkSource)) {
        self.hub.edit(&self.key, change);
    }

    pub fn source(&self) -> Option<Arc<WorkSource>> {
        self.hub.runtime.hub_cache.work(&self.key)
    }

    pub fn status(&self) -> WorkStatus {
        self.source().unwrap().meta.status().unwrap()
    }

    pub fn message(&self, condition: &str) -> String {
        self.status().condition(condition).unwrap().message.clone()
    }

    /// The names of the objects that were created since the last call, in order.
    pub fn take_created(&self) -> Vec<String> {
        self.member.created.take()
    }

    pub fn reason(&self, condition: &str) -> Reason {
        Reason::of(self.status().condition(condition).unwrap()).unwrap()
    }

    /// Connects to a cluster of another id at the member's address.
    pub async fn replace_cluster(&self) {
        let connection = session("second cluster", 2, &self.hub.runtime.metrics).await;
        self.environment.member.member_cache.connection_state.send_replace(connection);
    }

    pub async fn settle_during_outage(&self) {
        let connection_state = &self.environment.member.member_cache.connection_state;
        let outage = Outage { reason: Reason::Unreachable, message: "no answer".to_owned(), lasting: true };
        let before = connection_state.send_replace(ConnectionState::Down(Arc::new(outage)));
        self.settle().await;
        connection_state.send_replace(before);
    }

    pub fn new_actor(&self) -> (Rc<WorkShared>, Rc<Claimant>) {
        let work = WorkShared::new(self.environment.clone(), &self.source().unwrap());
        let inbox = Context::<Inbox>::new().address();
        let claimant = work.new_claimant(inbox.clone().recipient(), inbox.recipient());
        (work, claimant)
    }

    /// What the running actor shares with its handle.
    pub fn work(&self) -> Rc<WorkShared> {
        self.running.borrow().as_ref().unwrap().0.clone()
    }

    pub fn kill_manager(&self) {
        self.running.take();
    }

    /// Runs passes, with the waits that they ask for, until one writes nothing and asks for no pass within a second.
    /// Returns early at a crash.
    pub async fn settle(&self) {
        for _ in 0..50 {
            if self.source().is_none() {
                return;
            }
            let (work, mut reconciler) = self.running.take().unwrap_or_else(|| {
                let (work, claimant) = self.new_actor();
                (work.clone(), Reconciler::new(work, claimant))
            });
            let writes_before = self.log.len();
            reconciler.claim_objects();
            let Ok(next_pass) = timeout(Duration::from_secs(3600), reconciler.run()).await else { return };
            self.running.replace(Some((work, reconciler)));
            match next_pass.filter(|time| *time < Instant::now() + Duration::from_secs(1)) {
                Some(time) => sleep_until(time).await,
                None if self.log.len() == writes_before => return,
                None => {}
            }
        }
        panic!("the Work does not settle: {:?}", self.log.take());
    }

    /// Settles up to `crash`, calls `while_down`, and settles again with a new manager.
    pub async fn settle_through(&self, crash: Crash, while_down: impl FnOnce()) {
        self.log.take();
        *self.log.crash.lock() = Some(crash);
        self.settle().await;
        let not_reached = self.log.crash.lock().take();
        self.kill_manager();
        while_down();
        self.settle().await;
        *self.log.crash.lock() = not_reached.map(|crash| Crash { after_writes: usize::MAX, ..crash });
    }
}
