use super::{offline::OfflineJudge, *};
use crate::{
    api::{
        Health::{Failed, Progressing, Ready, Unknown},
        KindPolicySpec,
    },
    rules::kind_rules::KindRules,
};

const DATABASE: &str = "Database.example.com";

fn databases() -> KindPolicySpec {
    KindPolicySpec::new("example.com", "Database")
        .failed_when("self.status.state == 'broken'")
        .ready_when("self.status.state == 'serving'")
        .message("self.status.detail")
        .stopped_when("self.status.running == 0")
}

fn question(
    kind: &str,
    ready_when: Option<&str>,
    failed_when: Option<&str>,
    policy: Option<KindPolicySpec>,
) -> Question {
    let policy = policy.map(|spec| CompiledPolicy::new("KindPolicy own".to_owned(), spec));
    Question {
        kind: Kind::parse(kind),
        annotations: HealthAnnotations {
            ready_when: ready_when.map(Into::into),
            failed_when: failed_when.map(Into::into),
        },
        suspend_policy: policy.clone(),
        policy,
        expects_status: true,
    }
}

fn answer(question: &Question, status: &Value) -> Verdict {
    question.answer(&RulesByKind::default(), &json!({"metadata": {"generation": 2}, "status": status})).unwrap()
}

#[test]
fn the_first_source_with_an_answer_decides() {
    struct AlwaysUnknown;
    impl KindRules for AlwaysUnknown {
        fn health(&self, _: &Value) -> Option<(Health, Option<String>)> {
            Some((Unknown, None))
        }
    }
    let kind = "ScaledObject.keda.sh";
    let embedder = RulesByKind([(Kind::parse(kind), Arc::new(AlwaysUnknown) as _)].into());
    let policy = || Some(KindPolicySpec::new("keda.sh", "ScaledObject").ready_when("false"));
    let only_failed = || Some(KindPolicySpec::new("keda.sh", "ScaledObject").failed_when("false"));
    for (question, rules, expected) in [
        (question(kind, Some("true"), None, policy()), &embedder, "the manifest's annotations"),
        (question(kind, None, Some("true"), policy()), &embedder, "the manifest's annotations"),
        (question(kind, None, Some("false"), policy()), &embedder, "KindPolicy own"),
        (question(kind, None, None, only_failed()), &embedder, "the embedder's KindRules"),
        (question(kind, None, None, None), &RulesByKind::default(), "built-in policy keda-scaled-object"),
        (question(DATABASE, None, None, None), &embedder, "conventions"),
        (question("Job.batch", None, None, None), &embedder, "the built-in rule"),
    ] {
        assert_eq!(question.answer(rules, &json!({})).unwrap().decided_by.to_string(), expected);
    }
}

#[test]
fn a_policy_says_not_yet_for_a_missing_field_or_an_older_generation() {
    let question = question(DATABASE, None, None, Some(databases()));
    for (status, health, message) in [
        (json!({"state": "serving"}), Ready, ""),
        (json!({"state": "broken", "detail": "disk full"}), Failed, "disk full"),
        (json!({"state": "broken"}), Failed, "status.state is broken"),
        (json!({"state": "warming"}), Progressing, "health.ready is false"),
        (Value::Null, Progressing, "health.ready is not true yet: there is no field status"),
        (
            json!({"state": "serving", "observedGeneration": 1}),
            Progressing,
            "has not reported on its current generation",
        ),
        (
            json!({"state": "broken", "observedGeneration": 1}),
            Progressing,
            "has not reported on its current generation",
        ),
    ] {
        let assessment = answer(&question, &status).assessment;
        assert_eq!(assessment.health, health, "{status}");
        assert!(assessment.message.clone().unwrap_or_default().ends_with(message), "{assessment:?}");
    }
    let stops =
        [json!({"running": 0}), json!({"running": 1}), json!({}), json!({"running": 0, "observedGeneration": 1})];
    assert_eq!(stops.map(|status| answer(&question, &status).stop.unwrap().is_ok()), [true, false, false, false]);
}

#[test]
fn a_condition_of_an_older_generation_is_neither_true_nor_false() {
    let (ready, failed) = (
        "self.status.parents[0].conditions.all(c, c.status == 'True')",
        "self.status.parents[0].conditions.exists(c, c.status == 'False')",
    );
    let question = question(DATABASE, Some(ready), Some(failed), None);
    for (status, generation, expected) in
        [("True", 2, Ready), ("False", 2, Failed), ("True", 1, Progressing), ("False", 1, Progressing)]
    {
        let condition = json!({"type": "Accepted", "status": status, "observedGeneration": generation});
        assert_eq!(answer(&question, &json!({"parents": [{"conditions": [condition]}]})).assessment.health, expected);
    }
}

#[test]
fn a_manifest_can_opt_out_of_every_check() {
    let status = json!({"phase": "Failed", "observedGeneration": 1});
    assert_eq!(
        answer(&question(DATABASE, Some("true"), None, Some(databases())), &status).assessment,
        Assessment::READY
    );
}

#[test]
fn an_outdated_status_holds_back_only_a_test_that_needs_a_status() {
    let object = json!({"metadata": {"generation": 2}, "spec": {"paused": true}, "status": {"observedGeneration": -1, "ok": true}});
    for (ready, expected) in [
        ("self.spec.paused || self.status.ok", Ready),
        ("self.status.ok || self.spec.paused", Ready),
        ("self.spec.paused && self.status.ok", Progressing),
        ("self.?status.?ok.orValue(true)", Progressing),
        ("!has(self.status) || self.status.ok", Progressing),
    ] {
        let verdict = question(DATABASE, Some(ready), None, None).answer(&RulesByKind::default(), &object).unwrap();
        assert_eq!(verdict.assessment.health, expected, "{ready}");
    }
}

#[test]
fn an_outdated_status_does_not_get_an_object_past_its_test_for_failure() {
    let object = json!({"metadata": {"generation": 2}, "spec": {"paused": true}, "status": {"observedGeneration": 1}});
    for (ready, failed, expected) in [
        ("true", "self.status.broken", Progressing),
        ("self.spec.paused", "self.status.broken", Progressing),
        ("self.spec.paused || self.status.ok", "self.spec.paused", Progressing),
        ("self.spec.paused || self.status.ok", "self.status.broken", Ready),
    ] {
        let verdict = question(DATABASE, Some(ready), Some(failed), None).answer(&RulesByKind::default(), &object);
        assert_eq!(verdict.unwrap().assessment.health, expected, "{ready}, {failed}");
    }
}

#[test]
fn a_rule_that_cannot_be_used_never_lets_an_object_pass() {
    let status = json!({"state": "serving", "items": Vec::from_iter(0..1000)});
    let costly = "self.status.items.all(a, self.status.items.all(b, a != -b - 1))";
    for (question, health, message) in [
        (question(DATABASE, Some("self.("), None, None), Failed, "fleetcast.io/ready-when is invalid"),
        (question(DATABASE, None, Some("self.status.state > 1"), None), Failed, "failed-when fails on this object"),
        (question(DATABASE, Some(costly), None, None), Failed, "too costly"),
        (
            question(DATABASE, None, None, Some(databases().ready_when("status.ok"))),
            Unknown,
            "KindPolicy own, health.ready is invalid",
        ),
    ] {
        let assessment = answer(&question, &status).assessment;
        assert_eq!(assessment.health, health);
        assert!(assessment.message.as_ref().unwrap().contains(message), "{assessment:?}");
    }
}

#[test]
fn what_is_too_costly_for_an_actors_thread_gets_no_quick_answer() {
    let question = question(DATABASE, Some("self.status.items.all(item, item >= 0)"), None, None);
    let quickly = |count| {
        question.answer_quickly(&RulesByKind::default(), &json!({"status": {"items": Vec::from_iter(0..count)}}))
    };
    assert!(quickly(10).unwrap().is_some() && quickly(5000).unwrap().is_none());
    assert_eq!(answer(&question, &json!({"items": Vec::from_iter(0..5000)})).assessment, Assessment::READY);
}

#[test]
fn no_expression_sees_a_secrets_values() {
    let secret = json!({"metadata": {"annotations": {"copy": "hunter2"}}, "data": {"password": "hunter2"}});
    let leaks = KindPolicySpec::new("", "Secret").ready_when("!has(self.data.password)");
    let leaks = leaks.message("'values: ' + self.data.password + self.metadata.annotations.copy");
    let verdict = question("Secret", None, None, Some(leaks)).answer(&RulesByKind::default(), &secret).unwrap();
    assert_eq!(verdict.assessment.message.unwrap(), "values: ");
}

/// A sample's name begins with its health, as in `failed-aborted`.
#[test]
fn each_sample_has_its_health_and_each_built_in_policy_has_a_sample() {
    let judge = OfflineJudge::new(Vec::new(), std::iter::empty()).unwrap();
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("policies");
    let read = |path: std::path::PathBuf| {
        serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(path).unwrap()).unwrap()
    };
    let mut rules = std::collections::BTreeSet::new();
    for entry in std::fs::read_dir(folder.join("samples")).unwrap() {
        for sample in read(entry.unwrap().path()) {
            let (verdict, name) = (judge.judge(&sample), sample["metadata"]["name"].as_str().unwrap());
            assert!(
                name.starts_with(&format!("{:?}", verdict.health).to_lowercase()),
                "{} {name}: {verdict:?}",
                sample["kind"]
            );
            rules.insert(verdict.rule);
        }
    }
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    for policy in files.flat_map(read) {
        let title = format!("built-in policy {}", policy["metadata"]["name"].as_str().unwrap());
        assert!(rules.contains(&title), "the {title} decides no sample");
    }
}
