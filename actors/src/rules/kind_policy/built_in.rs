//! The built-in policies, from the files in `policies/`.

use std::sync::LazyLock;

use super::{CompiledPolicy, KindPolicies};
use crate::api::KindPolicy;

macro_rules! files {
    ($($name:literal)*) => { &[$(include_str!(concat!("../../../policies/", $name, ".yaml"))),*] };
}

const FILES: &[&str] = files! {
    "3scale" "argo-cd" "argo-events" "argo-rollouts" "argo-workflows" "awx" "cert-manager" "cloudnative-pg"
    "cluster-api" "crossplane" "elastic" "external-secrets" "flagger" "flux" "gateway-api" "gitops-promoter"
    "gloo-edge" "grafana" "istio" "karpenter" "keda" "knative" "kyverno" "mariadb" "minio" "numaplane" "olm"
    "open-cluster-management" "openkruise" "openshift" "opentelemetry" "prometheus-operator" "rabbitmq" "rook"
    "sealed-secrets" "strimzi" "volume-snapshots"
};

fn read(file: &str) -> Result<Vec<KindPolicy>, serde_saphyr::Error> {
    serde_saphyr::from_multiple(file)
}

/// The files are read when the first custom object is judged.
pub(crate) fn built_in_policies() -> &'static KindPolicies {
    static POLICIES: LazyLock<KindPolicies> = LazyLock::new(|| {
        let compile = |policy: KindPolicy| {
            CompiledPolicy::new(format!("built-in policy {}", policy.metadata.name.unwrap_or_default()), policy.spec)
        };
        KindPolicies::new(FILES.iter().flat_map(|file| read(file).unwrap_or_default()).map(compile))
    });
    &POLICIES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_listed_and_every_policy_in_it_is_valid() {
        let mut specs = Vec::new();
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/policies")).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "yaml") {
                let text = std::fs::read_to_string(&path).unwrap();
                assert!(FILES.contains(&text.as_str()), "{path:?} is not listed");
                let policies = read(&text).unwrap_or_else(|error| panic!("{path:?}: {error}"));
                specs.extend(policies.into_iter().map(|policy| (policy.metadata.name.unwrap(), policy.spec)));
            }
        }
        assert_eq!(KindPolicies::checked(specs).unwrap().0.len(), built_in_policies().0.len());
    }
}
