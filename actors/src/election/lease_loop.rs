//! Acquires, renews and releases one Lease.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::PostParams};
use tokio::time::{sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    ElectorContext,
    lease::{LeaseDecision, ObservedLease, holder},
};
use crate::runtime::error_chain;

/// If a release takes longer than this, the Lease is left to expire.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// The result of one attempt to acquire or renew the Lease. A result is logged only if it differs from the previous
/// result.
#[derive(PartialEq)]
enum AttemptResult {
    Leading,
    HeldBy(String),
    FlagMismatch(String),
    /// Someone else wrote the Lease first.
    Conflict,
    /// The namespace is missing or being deleted, so it can hold no Lease.
    NamespaceUnavailable,
    Failed(String),
}

pub(super) struct LeaseLoop {
    context: Arc<ElectorContext>,
    namespace: String,
    leases: Api<Lease>,
    /// The Lease as the previous attempt wrote it. A renewal then needs no GET.
    written: Option<Lease>,
    /// Whether the Lease may name this manager as its holder. A write can succeed although its reply is lost.
    may_hold: bool,
    observed: Option<ObservedLease>,
}

impl LeaseLoop {
    pub fn new(context: Arc<ElectorContext>, namespace: String) -> Self {
        let leases = Api::namespaced(context.client.clone(), &namespace);
        Self { context, namespace, leases, written: None, may_hold: false, observed: None }
    }

    /// Runs until `quit`, releases the Lease, and returns the namespace.
    pub async fn run(mut self, quit: CancellationToken) -> String {
        quit.run_until_cancelled(self.acquire_and_renew()).await;
        self.context.terms.step_down(&self.namespace);
        if self.may_hold {
            let namespace = &self.namespace;
            match timeout(RELEASE_TIMEOUT, self.release()).await {
                Ok(Ok(())) => tracing::info!(namespace, "released the Lease"),
                Ok(Err(error)) => tracing::warn!(namespace, error = error_chain(&error), "cannot release the Lease"),
                Err(_) => {
                    tracing::warn!(namespace, error = "the API server does not answer", "cannot release the Lease");
                }
            }
        }
        self.namespace.clone()
    }

    async fn acquire_and_renew(&mut self) {
        let context = self.context.clone();
        let mut last_result = None;
        let mut was_leader = false;
        loop {
            let permit = context.requests.acquire().await;
            let began = Instant::now();
            // If a request hangs, a second attempt must still fit before the renew deadline.
            let outcome = timeout(context.timing.renew_deadline / 2, self.try_acquire_or_renew()).await;
            drop(permit);
            let result = match outcome {
                Ok(Ok(result)) => result,
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => AttemptResult::Conflict,
                // Hub namespaces come and go. The namespace of a process's only Lease must exist.
                Ok(Err(kube::Error::Api(status)))
                    if context.candidate.hub.is_some() && is_namespace_unavailable(&status) =>
                {
                    AttemptResult::NamespaceUnavailable
                }
                Ok(Err(error)) => AttemptResult::Failed(error_chain(&error)),
                Err(_) => AttemptResult::Failed("the API server does not answer".to_owned()),
            };
            match result {
                AttemptResult::Leading => {}
                // Leadership ends at the renew deadline, unless a later attempt succeeds.
                AttemptResult::Failed(_) => {
                    context.failures.inc();
                }
                _ => context.terms.step_down(&self.namespace),
            }
            let is_leader = context.terms.leads(&self.namespace);
            if was_leader && !is_leader {
                tracing::warn!(namespace = self.namespace, "no longer leading");
            }
            was_leader = is_leader;
            if last_result.as_ref() != Some(&result) {
                log(&self.namespace, &result);
            }
            self.wait_after(last_result.insert(result), began).await;
        }
    }

    /// Waits until the next attempt is due. `began` is the start of the attempt that gave `result`.
    async fn wait_after(&mut self, result: &AttemptResult, began: Instant) {
        let context = &*self.context;
        let AttemptResult::HeldBy(other) = result else {
            context.of_others.forget(&self.namespace);
            let renewal_period = context.timing.renewal_period(context.leases.load(Ordering::Relaxed));
            let period = if *result == AttemptResult::Leading { renewal_period } else { context.timing.retry_period };
            return sleep_until((began + period).into()).await;
        };
        let (mut versions, mut read_at) =
            (context.of_others.follow(&self.namespace), began + context.timing.retry_period);
        while let Ok(Ok(())) = timeout_at(read_at.into(), versions.changed()).await {
            let (lease, now) = (versions.borrow_and_update().clone(), Instant::now());
            if self.observed.as_ref().zip(lease.as_ref()).is_some_and(|(observed, lease)| observed.includes(lease)) {
                continue;
            }
            let is_renewal = lease.as_ref().and_then(holder) == Some(other)
                && matches!(context.candidate.decide(lease.as_ref(), &mut self.observed, now), LeaseDecision::Wait(_));
            let Some(observed) = self.observed.as_ref().filter(|_| is_renewal) else { return };
            // A holder renews well within a third of its Lease's duration.
            read_at = now + observed.expires.saturating_duration_since(now) / 3;
        }
    }

    async fn try_acquire_or_renew(&mut self) -> kube::Result<AttemptResult> {
        if let Some(lease) = self.written.take() {
            match self.write(Some(lease)).await {
                // Someone has edited or deleted the Lease. This manager may still be the leader, so read the Lease.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                outcome => return outcome,
            }
        }
        let lease = self.leases.get_opt(&self.context.candidate.lease_name).await?;
        self.may_hold = lease.as_ref().and_then(holder) == Some(&self.context.candidate.identity);
        match self.context.candidate.decide(lease.as_ref(), &mut self.observed, Instant::now()) {
            LeaseDecision::Acquire => self.write(lease).await,
            LeaseDecision::Wait(holder) => Ok(AttemptResult::HeldBy(holder)),
            LeaseDecision::FlagMismatch(flag) => Ok(AttemptResult::FlagMismatch(flag)),
        }
    }

    /// The write is conditional on the resourceVersion of `old`. If two candidates write, one of them fails.
    async fn write(&mut self, old: Option<Lease>) -> kube::Result<AttemptResult> {
        let exists = old.is_some();
        let lease = self.context.candidate.acquired(old.unwrap_or_default(), jiff::Timestamp::now());
        // This leader counts its deadline from before the request. Other managers count from after the request, so they
        // take over only after this leader has stopped.
        let sent = Instant::now();
        self.may_hold = true;
        let written = if exists {
            self.leases.replace(&self.context.candidate.lease_name, &params(), &lease).await?
        } else {
            self.leases.create(&params(), &lease).await?
        };
        self.written = Some(written);
        self.context.terms.lead(&self.namespace, sent + self.context.timing.renew_deadline);
        Ok(AttemptResult::Leading)
    }

    async fn release(&self) -> kube::Result<()> {
        let _permit = self.context.requests.acquire().await;
        let is_ours = |lease: &Lease| holder(lease) == Some(&self.context.candidate.identity);
        while let Some(mut lease) = self.leases.get_opt(&self.context.candidate.lease_name).await?.filter(is_ours) {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.leases.replace(&self.context.candidate.lease_name, &params(), &lease).await {
                // A renewal that was cancelled reached the server after all. Read the Lease again.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }
}

/// The election is dropped, or has panicked.
impl Drop for LeaseLoop {
    fn drop(&mut self) {
        self.context.terms.step_down(&self.namespace);
        self.context.of_others.forget(&self.namespace);
    }
}

fn params() -> PostParams {
    PostParams { field_manager: Some("fleetcast".to_owned()), ..PostParams::default() }
}

fn is_namespace_unavailable(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 404 || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

fn log(namespace: &str, result: &AttemptResult) {
    match result {
        AttemptResult::Leading => tracing::info!(namespace, "leading"),
        AttemptResult::HeldBy(holder) => tracing::info!(namespace, holder, "standing by"),
        AttemptResult::FlagMismatch(theirs) => tracing::error!(
            namespace,
            theirs,
            fix = "use the same flag, or stop those managers and delete their Lease there",
            "not leading a namespace that belongs to managers with other flags"
        ),
        AttemptResult::Conflict => {}
        AttemptResult::NamespaceUnavailable => {
            tracing::info!(namespace, "not leading a namespace that is missing or being deleted");
        }
        AttemptResult::Failed(error) => tracing::warn!(namespace, error, "cannot take or renew the Lease"),
    }
}
