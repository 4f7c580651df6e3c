//! The settings of a runtime, and its start.

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Actor, Context};
use tokio::sync::oneshot;

use super::{Fleet, HubIdentity, Member, Running, actor::FleetActor, member_actors::MemberActors};
use crate::{
    api::{
        annotations,
        names::{is_label_value, is_qualified_name},
    },
    context::{HubCache, RuntimeContext, Settings},
    hub::{HubConfig, Started},
    object::identity::Kind,
    rules::{
        dialect::NativeDialect,
        kind_rules::{KindRules, RulesByKind},
        marks::SealedMarks,
        policy::Policy,
        status::trim::DEFAULT_BUDGET,
    },
    runtime::{Leadership, Metrics, Pool, Role, supervise},
};

/// The members share one thread for each core, up to this number. The hub has one more thread.
const MAX_MEMBER_THREADS: usize = 4;
const SMALLEST_BUDGET: usize = 64 << 10;

/// Why a runtime did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is out of range.
    #[error("{setting} must be {expected}")]
    #[non_exhaustive]
    Setting {
        /// The name of the setting.
        setting: &'static str,
        /// The values that are allowed.
        expected: &'static str,
    },
    /// The operating system refused a thread.
    #[error("cannot start a thread")]
    Thread(#[source] std::io::Error),
    /// The hub's settings cannot be used. A hub that does not answer causes no error, and is tried again.
    #[error("cannot set up the hub")]
    Hub(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// The settings of a runtime.
#[must_use]
pub struct FleetBuilder {
    hub_id: String,
    field_manager: String,
    suspend_annotation: String,
    kinds: HashMap<Kind, Arc<dyn KindRules>>,
    actors: MemberActors,
    settings: Settings,
    standby: bool,
    pub(crate) terms: Option<Arc<dyn TermSource>>,
}

/// Gives a runtime its terms as the leader.
pub(crate) trait TermSource: Send + Sync {
    /// Returns false if only the present term is asked for, and there is none.
    fn add_follower(&self, leadership: &Arc<Leadership>, is_for_one_term: bool) -> bool;
}

impl Default for FleetBuilder {
    fn default() -> Self {
        Self {
            hub_id: "fleetcast".to_owned(),
            field_manager: "fleetcast".to_owned(),
            suspend_annotation: annotations::SUSPENDED.to_owned(),
            kinds: HashMap::new(),
            actors: MemberActors::default(),
            settings: Settings {
                status_budget: DEFAULT_BUDGET,
                unreachable_after: Duration::from_secs(30),
                member_concurrency: 16,
            },
            standby: false,
            terms: None,
        }
    }
}

impl FleetBuilder {
    /// Names this hub in the owner marks on member objects. It is `fleetcast` by default.
    ///
    /// Hubs with different ids never mistake each other's objects for their own, even on a shared member. If you change
    /// the id, the hub no longer owns the objects that it has delivered.
    pub fn hub_id(self, hub_id: impl Into<String>) -> Self {
        Self { hub_id: hub_id.into(), ..self }
    }

    /// The field manager of the runtime's writes. It is `fleetcast` by default. Writes that suspend and resume use this
    /// name with the suffix `-suspend`.
    pub fn field_manager(self, field_manager: impl Into<String>) -> Self {
        Self { field_manager: field_manager.into(), ..self }
    }

    /// The annotation that suspends a Work and is copied to its objects. It is `fleetcast.io/suspended` by default.
    pub fn suspend_annotation(self, key: impl Into<String>) -> Self {
        Self { suspend_annotation: key.into(), ..self }
    }

    /// Sets the rules for a kind, in all its versions. The core group is the empty string.
    pub fn kind_rules(mut self, group: &str, kind: &str, rules: impl KindRules) -> Self {
        self.kinds.insert(Kind::new(group, kind), Arc::new(rules));
        self
    }

    /// Runs an actor of your own for each member, from when the member joins until it leaves. The actor also runs in
    /// standby.
    ///
    /// After a panic, `build` makes a new actor, with back-off. An actor that stops itself is not restarted. The actor
    /// shares a thread with the member's other actors, so it must not block. That thread has no actix `System`.
    ///
    /// ```
    /// use fleetcast_actors::actix::{Actor, AsyncContext, Context, StreamHandler};
    /// use fleetcast_actors::{Event, Fleet, Interest, Member, k8s_openapi::api::core::v1::Node};
    ///
    /// struct NodeLog(Member);
    ///
    /// impl Actor for NodeLog {
    ///     type Context = Context<Self>;
    /// }
    ///
    /// impl StreamHandler<Event> for NodeLog {
    ///     fn handle(&mut self, event: Event, _: &mut Context<Self>) {
    ///         println!("{}: {event:?}", self.0.name());
    ///     }
    /// }
    ///
    /// let builder = Fleet::builder().member_actor("node-log", |member, context| {
    ///     context.add_stream(member.subscribe(Interest::metadata_of::<Node>()));
    ///     NodeLog(member)
    /// });
    /// ```
    pub fn member_actor<A: Actor<Context = Context<A>>>(
        mut self,
        name: impl Into<String>,
        build: impl Fn(Member, &mut Context<A>) -> A + Send + Sync + 'static,
    ) -> Self {
        self.actors.add(name.into(), build);
        self
    }

    /// The most bytes that a whole Work may take, status included. It is 90% of etcd's usual limit by default.
    pub fn status_budget(mut self, bytes: usize) -> Self {
        self.settings.status_budget = bytes;
        self
    }

    /// How long a member may be silent before its Works' health is Unknown. It is 30 seconds by default.
    pub fn unreachable_after(mut self, silence: Duration) -> Self {
        self.settings.unreachable_after = silence;
        self
    }

    /// How many of one member's Works may reconcile at once. It is 16 by default. Each has one request in flight, and
    /// they share as many more.
    pub fn member_concurrency(mut self, works: usize) -> Self {
        self.settings.member_concurrency = works;
        self
    }

    /// In standby a runtime watches and serves subscriptions, but runs Works only in the namespaces given to
    /// [`Fleet::lead`].
    pub fn standby(self, standby: bool) -> Self {
        Self { standby, ..self }
    }

    fn check(&self) -> Result<(), StartError> {
        let is_hub_id = !self.hub_id.is_empty() && is_label_value(&self.hub_id);
        let is_key = is_qualified_name(&self.suspend_annotation);
        let is_manager =
            (1..=100).contains(&self.field_manager.len()) && self.field_manager.chars().all(|c| c.is_ascii_graphic());
        let silence = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
        let checks = [
            (is_hub_id, "the hub id", "1 to 63 letters, digits, dashes, dots and underscores"),
            (is_manager, "the field manager", "1 to 100 printable ASCII characters"),
            (is_key, "the suspend annotation", "a valid annotation key, such as example.com/suspended"),
            (self.settings.status_budget >= SMALLEST_BUDGET, "the status budget", "at least 65536 bytes"),
            (
                silence.contains(&self.settings.unreachable_after),
                "the time until a member is unreachable",
                "from 1 second to 24 hours",
            ),
            ((1..=1024).contains(&self.settings.member_concurrency), "the member concurrency", "from 1 to 1024"),
        ];
        for (is_valid, setting, expected) in checks {
            if !is_valid {
                return Err(StartError::Setting { setting, expected });
            }
        }
        Ok(())
    }

    /// Starts the runtime on threads of its own. This does not wait for the hub or any member to answer.
    pub async fn start(self, hub: impl Into<HubConfig>) -> Result<Fleet, StartError> {
        self.check()?;
        let HubConfig(mut adapter) = hub.into();
        adapter.reserve().map_err(|why| StartError::Hub(why.into()))?;
        let identity = HubIdentity { hub_id: self.hub_id.clone(), api: adapter.api() };
        let leadership = Leadership::new(self.standby || self.terms.is_some());
        if self.terms.is_some_and(|terms| !terms.add_follower(&leadership, adapter.reads_state_once())) {
            return Err(StartError::Hub("this process does not lead; open the hub inside `while_leading`".into()));
        }
        let policy = adapter.policy(Policy {
            field_manager: self.field_manager,
            suspend_key: self.suspend_annotation,
            marks: Box::new(SealedMarks { hub_id: self.hub_id }),
            dialect: Box::new(NativeDialect),
            protects_data: true,
            kinds: RulesByKind(self.kinds),
        });
        let runtime = Arc::new(RuntimeContext {
            settings: self.settings,
            policy: Arc::new(policy),
            metrics: Arc::new(Metrics::new()),
            leadership,
            hub_cache: HubCache::default(),
            hub_progress: Default::default(),
            costly_expressions: Arc::default(),
            start_queue: Default::default(),
            guesses: Default::default(),
        });
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_MEMBER_THREADS);
        let pool = Arc::new(Pool::start(threads).map_err(StartError::Thread)?);
        let actors = Arc::new(self.actors);
        let work_state = adapter.work_state();
        let fleet = Fleet(Arc::new(Running {
            runtime: runtime.clone(),
            pool: pool.clone(),
            actors: actors.clone(),
            work_state,
            identity,
        }));

        let (report, started) = oneshot::channel();
        fleet.0.pool.control.spawn(move || async move {
            let Started { hub, children: _hub_tasks } = match adapter.start(runtime.clone()).await {
                Ok(started) => started,
                Err(error) => {
                    report.send(Err(error)).ok();
                    return;
                }
            };
            let restarts = runtime.metrics.restarts(Role::Fleet);
            let _fleet = supervise(restarts, "fleet", move |_| {
                FleetActor::new(runtime.clone(), hub.clone(), pool.clone(), actors.clone())
            });
            report.send(Ok(())).ok();
            std::future::pending::<()>().await;
        });
        match started.await {
            Ok(Ok(())) => Ok(fleet),
            Ok(Err(error)) => Err(StartError::Hub(error.into())),
            Err(_) => {
                Err(StartError::Hub("it panicked; if rustls has two providers or none, install a default one".into()))
            }
        }
    }
}
