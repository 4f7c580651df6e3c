//! The order in which kinds are applied. They are removed in the reverse order.

use crate::object::identity::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Namespaces, CRDs and classes, which other objects belong to.
    Foundation,
    /// Accounts, roles, quotas and policies, which must exist before a Pod is admitted.
    Policy,
    Binding,
    Configuration,
    Service,
    Workload,
    Other,
    Custom,
    /// Webhooks, admission policies and APIServices. These come last, because they can make the server depend on a
    /// workload that is not running yet.
    Interception,
}

pub(crate) fn rank(kind: &Kind) -> Rank {
    if kind.is_custom() {
        return Rank::Custom;
    }
    match kind.name() {
        "Namespace"
        | "CustomResourceDefinition"
        | "PriorityClass"
        | "StorageClass"
        | "IngressClass"
        | "RuntimeClass" => Rank::Foundation,
        "ServiceAccount" | "ClusterRole" | "Role" | "ResourceQuota" | "LimitRange" | "NetworkPolicy"
        | "PersistentVolume" => Rank::Policy,
        "ClusterRoleBinding" | "RoleBinding" => Rank::Binding,
        "ConfigMap" | "Secret" | "PersistentVolumeClaim" | "PodDisruptionBudget" => Rank::Configuration,
        "Service" => Rank::Service,
        "Deployment"
        | "StatefulSet"
        | "DaemonSet"
        | "ReplicaSet"
        | "ReplicationController"
        | "Job"
        | "CronJob"
        | "Pod" => Rank::Workload,
        _ if matches!(kind.group(), "admissionregistration.k8s.io" | "apiregistration.k8s.io") => Rank::Interception,
        _ => Rank::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_follows_what_it_depends_on() {
        let kinds = [
            "CustomResourceDefinition.apiextensions.k8s.io",
            "ServiceAccount",
            "RoleBinding.rbac.authorization.k8s.io",
            "Secret",
            "Service",
            "Deployment.apps",
            "HorizontalPodAutoscaler.autoscaling",
            "Service.serving.knative.dev",
            "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
        ];
        assert!(kinds.map(|kind| rank(&Kind::parse(kind))).is_sorted_by(|a, b| a < b));
    }
}
