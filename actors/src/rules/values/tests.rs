use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

const PASSWORD: &str = "hunter2";

fn map(values: Value) -> Values {
    serde_json::from_value(values).unwrap()
}

fn secrets(password: &str, unused: &str) -> ValuesSecrets {
    let data = [("password", password.as_bytes()), ("unused", unused.as_bytes()), ("binary", b"\xff")];
    let secret =
        ValuesSecret::new("db".into(), "uid".into(), data.map(|(key, value)| (key.to_owned(), value.to_vec())));
    [("db".to_owned(), Ok(Arc::new(secret)))].into()
}

fn bindings_with(values: Value, secrets: &ValuesSecrets) -> Bindings {
    let labels = [("code", "007"), ("example.com/zone", "b")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let layer = Layer { values: Some(&map(values)), secrets: &[ValuesSource::secret("db")] };
    Bindings::merge(("east", &labels.into()), [layer], secrets).unwrap()
}

fn bindings() -> Bindings {
    let values = json!({
        "replicas": 3, "ratio": 0.5, "on": true, "empty": "", "hosts": ["a", "b"], "db": {"host": "h", "port": 5432},
        "sly": "${{ values.replicas }}\"\nkind: Pod",
    });
    bindings_with(values, &secrets(PASSWORD, ""))
}

fn fill_in(substituter: &mut Substituter, manifest: &mut Value) -> Result<(), error::SubstitutionError> {
    if let Some(template) = Template::read(manifest)? {
        *manifest = substituter.fill(&template)?.parse().unwrap();
    }
    Ok(())
}

fn substituted(bindings: &Bindings, mut manifest: Value) -> Result<(Value, UsedValues), String> {
    let read = bindings.substitute(|with| fill_in(with, &mut manifest)).map_err(|error| error.to_string())?;
    Ok((manifest, read.used))
}

fn field(text: &str) -> Result<Value, String> {
    substituted(&bindings(), json!({"spec": {"field": text}})).map(|(mut manifest, _)| manifest["spec"]["field"].take())
}

fn secret_with(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"key": text}})
}

/// What a preview makes of `manifest`, if the stored Work has computed `stored` with [`bindings`].
fn previewed(mut stored: Value, mut preview: Bindings, manifest: Value) -> Result<Value, String> {
    let read = bindings().substitute(|with| fill_in(with, &mut stored)).unwrap();
    preview.secret_use = SecretUse::Only { entries: read.secret_entries, is_text_secret: false };
    substituted(&preview, manifest).map(|(manifest, _)| manifest)
}

#[test]
fn a_preview_computes_nothing_from_a_secret_value_that_the_stored_work_has_not() {
    let stored = secret_with("${{ values.db.host }}:${{ values.password }}");
    let edited = |patch: Value| {
        let mut manifest = stored.clone();
        json_patch::merge(&mut manifest, &patch);
        manifest
    };
    let entry = |bindings, manifest| {
        previewed(stored.clone(), bindings, manifest).map(|mut found| found["stringData"]["key"].take())
    };
    let with = |values| bindings_with(values, &secrets(PASSWORD, ""));
    let (real, stand_in) = (Ok(json!("h:hunter2")), Ok(json!(StandIn::NewUseOfSecretValue.text())));
    assert_eq!(
        entry(bindings(), edited(json!({"metadata": {"labels": {"a": "b"}}, "stringData": {"new": "1"}}))),
        real
    );
    assert_eq!(entry(with(json!({"db": {"host": "h"}, "replicas": 9})), stored.clone()), real);

    assert_eq!(entry(with(json!({"db": {"host": "\"\\"}})), stored.clone()), stand_in);
    assert_eq!(entry(bindings(), edited(json!({"type": "kubernetes.io/dockerconfigjson"}))), stand_in);
    assert_eq!(entry(bindings(), edited(json!({"metadata": {"name": "other"}}))), stand_in);
    for probe in [
        "values.password",
        "values.password.matches('^h') ? 1 / 0 : 1",
        "int(values.password)",
        "values.password == 'hunter2' ? 'a' : values.unset",
    ] {
        assert_eq!(entry(bindings(), secret_with(&format!("${{{{ {probe} }}}}"))), stand_in, "{probe}");
    }
    let as_base64 = edited(json!({"stringData": null, "data": stored["stringData"]}));
    assert_eq!(
        previewed(stored.clone(), bindings(), as_base64).unwrap()["data"]["key"],
        StandIn::NewUseOfSecretValue.encoded()
    );

    for typo in ["${{ values.usr + values.password }}", "${{ values.password }}${{ values.usr }}"] {
        assert!(entry(bindings(), secret_with(typo)).unwrap_err().contains("values.usr is not set"), "{typo}");
    }
}

#[test]
fn a_preview_computes_no_more_copies_of_an_entry_than_the_stored_work() {
    let copies = |bindings: &Bindings, count| {
        let mut copies = vec![secret_with("${{ values.password }}"); count];
        let read = bindings.substitute(|with| copies.iter_mut().try_for_each(|copy| fill_in(with, copy)));
        (Vec::from_iter(copies.iter().map(|copy| copy["stringData"]["key"] == "hunter2")), read.unwrap().secret_entries)
    };
    let mut preview = bindings();
    preview.secret_use = SecretUse::Only { entries: copies(&bindings(), 2).1, is_text_secret: false };
    assert_eq!(copies(&preview, 3).0, [true, true, false]);
}

/// What a preview with `values` makes of `manifests`, if it names the stored payload that has the first of them.
fn previewed_from_payload(mut manifests: Vec<Value>, values: Value) -> Result<Value, String> {
    let (stored, mut preview) = (bindings(), bindings_with(values, &secrets(PASSWORD, "")));
    let read = stored.substitute(|with| fill_in(with, &mut manifests[0].clone())).unwrap();
    preview.secret_use = SecretUse::Only { entries: read.secret_entries, is_text_secret: true };
    let read = preview.substitute(|with| manifests.iter_mut().try_for_each(|found| fill_in(with, found)));
    read.map(|_| manifests[0]["stringData"].take()).map_err(|error| error.to_string())
}

#[test]
fn no_value_of_a_preview_tests_a_literal_in_a_stored_secret() {
    let entry = secret_with("${{ values.empty < 'hunter2' ? 'hunter2' : {'a': 'b'}['hunter2'] }}");
    let preview = |values| previewed_from_payload(vec![entry.clone()], values);
    assert_eq!(preview(json!({"empty": ""})), Ok(json!({"key": PASSWORD})));
    for guess in [json!("a"), json!("z"), json!(1), json!(null)] {
        let stand_in = json!({"key": StandIn::NewUseOfSecretValue.text()});
        assert_eq!(preview(json!({"empty": guess})), Ok(stand_in), "{guess}");
    }

    let whole = "${{ values.empty < 'hunter2' ? {'key': 'hunter2'} : {'key': 1 / 0} }}";
    let all_entries = json!({"apiVersion": "v1", "kind": "Secret", "stringData": whole});
    let preview = |guess| previewed_from_payload(vec![all_entries.clone()], json!({"empty": guess}));
    assert_eq!(preview(""), Ok(json!({"key": PASSWORD})));
    assert_eq!(preview("a"), preview("z"));
    assert!(preview("a").unwrap_err().contains("preview the manifests from their files"));

    let mut of_set = bindings_with(json!({"empty": "z"}), &secrets(PASSWORD, ""));
    of_set.secret_use = SecretUse::NoEntry;
    for manifest in [entry, all_entries] {
        assert_eq!(Value::from(substituted(&of_set, manifest).unwrap().1.values), json!({"empty": "z"}));
    }
}

#[test]
fn no_padding_of_expressions_shows_the_length_of_a_literal_in_a_stored_secret() {
    let padding = |bytes: usize| {
        let expression = |bytes: usize| format!("${{{{ '{}' }}}}", "x".repeat(bytes));
        json!({"a": expression(1998).repeat(bytes / 2000) + &expression(bytes % 2000)})
    };
    let sizes = Vec::from_iter(250 << 10..260 << 10);
    let least_refused = |literal: &str| {
        let stored = secret_with(&format!("${{{{ '{literal}' }}}}"));
        sizes[sizes
            .partition_point(|size| previewed_from_payload(vec![stored.clone(), padding(*size)], json!({})).is_ok())]
    };
    assert!(least_refused("abc") > sizes[0]);
    assert_eq!(least_refused("abc"), least_refused(&"abc".repeat(99)));

    let with_expressions = |count| previewed_from_payload(vec![secret_with(&"${{ 1 }}".repeat(count))], json!({}));
    assert!(with_expressions(1024).is_ok());
    assert!(with_expressions(1025).unwrap_err().contains("at most 1024 expressions in Secrets"));
}

#[test]
fn expressions_in_secrets_have_a_budget_of_their_own() {
    let bindings = bindings_with(json!({"large": "x".repeat(1 << 20)}), &secrets("", ""));
    let copies = |count| "${{ values.large }}".repeat(count);
    let most = (1..).find(|count| substituted(&bindings, json!({"a": copies(count + 1)})).is_err()).unwrap();
    let mut both = secret_with(&copies(1));
    both["metadata"] = json!({"annotations": {"padding": copies(most)}});
    assert!(substituted(&bindings, both).is_ok());
}

#[test]
fn a_whole_expression_keeps_its_type_and_text_stays_text() {
    for (text, expected) in [
        ("${{ values.replicas }}", json!(3)),
        ("${{values.on}}", json!(true)),
        ("${{ values.hosts }}", json!(["a", "b"])),
        ("${{ values.db }}", json!({"host": "h", "port": 5432})),
        ("${{ values.empty }}", json!("")),
        ("${{ values.empty }}${{ values.replicas }}", json!("3")),
        ("${{ string(values.replicas) }}", json!("3")),
        ("${{ cluster.labels.code }}", json!("007")),
        ("${{ cluster.name }}.${{ cluster.labels['example.com/zone'] }}:${{ values.db.port }}", json!("east.b:5432")),
        (" ${{ values.ratio }} ${{ values.on }}\n", json!(" 0.5 true\n")),
        ("${{ values.sly }}", json!("${{ values.replicas }}\"\nkind: Pod")),
        ("${HOME} $(A) $$ {{ a }} $", json!("${HOME} $(A) $$ {{ a }} $")),
        ("é$${{ github.ref }} ${{ 1 }}", json!("é${{ github.ref }} 1")),
        ("${{ '$' }}${{ '}}' + \"\\\"}}\" }}", json!("$}}\"}}")),
        ("${{ {'a': {'b': 1}}}}", json!({"a": {"b": 1}})),
        ("${{ values.?absent.orValue(1) }}", json!(1)),
        ("${{ cluster.labels[?'absent'].orValue('none') }}", json!("none")),
        ("${{ {'c': 1, 'a': 1, 'd': 1, 'b': 1, 'e': 1}.map(key, key) }}", json!(["a", "b", "c", "d", "e"])),
        ("db: ${{ json.encode(values.db) }}", json!(r#"db: {"host":"h","port":5432}"#)),
        ("${{ base64.encode(values.db.host) }}", json!("aA==")),
    ] {
        assert_eq!(field(text), Ok(expected), "{text}");
    }
}

#[test]
fn an_error_names_the_path_and_the_cause() {
    for (text, expected) in [
        ("${{ values.absent }}", "at /spec/field: values.absent is not set"),
        ("x${{ values.cache.host }}", "values.cache.host is not set"),
        ("${{ has(values.a) ? 1 : values.db.user }}", "values.db.user is not set"),
        ("${{ cluster.labels['a/b'] }}", "the member has no label a/b"),
        ("${{ values.?absent }}", "it must give a string"),
        ("${{ null }}", "it must give a string"),
        ("${{ 1.0 / 0.0 }}", "it must give a string"),
        ("hosts: ${{ values.hosts }}", "json.encode()"),
        ("${{ values.replicas }", "no closing }}"),
        ("${{ github.ref }}", "no variable github; there are only values"),
        ("${{ }}", "write $${{"),
        ("${{ values.password }}", "values.password is secret"),
        ("${{ values.?password.orValue('') }}", "values.password is secret"),
        (&"${{ 1 }}".repeat(10_001), "over 10000 expressions"),
    ] {
        let error = field(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let error = substituted(&bindings(), json!({"data": [{"${{ 1 }}": 1}]})).unwrap_err();
    assert!(error.starts_with("at /data/0/${{ 1 }}: a key cannot"), "{error}");
}

#[test]
fn a_large_value_cannot_be_copied_without_bound() {
    let bindings = bindings_with(json!({"large": "x".repeat(1 << 20)}), &secrets("", ""));
    let error = substituted(&bindings, json!({"a": "${{ values.large }}".repeat(100)})).unwrap_err();
    assert!(error.contains("too costly"), "{error}");
}

#[test]
fn a_manifest_can_be_exempt() {
    let with =
        |setting: Value| json!({"metadata": {"annotations": {"fleetcast.io/substitute": setting}}, "a": "$${{ x }}"});
    let text = |setting| substituted(&bindings(), with(setting)).map(|(manifest, _)| manifest["a"].clone());
    assert_eq!([text(json!("false")), text(json!("true"))], [Ok(json!("$${{ x }}")), Ok(json!("${{ x }}"))]);
    assert!(text(json!(false)).unwrap_err().contains("in quotes"));
}

#[test]
fn an_expression_makes_no_map_or_list_in_a_secrets_entry_and_stands_in_none() {
    let with_data = |data: Value| substituted(&bindings(), json!({"apiVersion": "v1", "kind": "Secret", "data": data}));
    for data in [
        json!({"key": "${{ [values.password] }}"}),
        json!({"key": {"word": "${{ values.password }}"}}),
        json!(["${{ 'a' }}"]),
        json!("${{ {'key': {'word': 'a'}} }}"),
    ] {
        assert!(with_data(data.clone()).unwrap_err().contains("must be a string"), "{data}");
    }
    assert_eq!(with_data(json!("${{ {'key': 'a'} }}")).unwrap().0["data"], json!({"key": "a"}));
}

#[test]
fn kubectls_copy_of_a_manifest_is_not_evaluated() {
    let mut secret = secret_with("plain");
    let copy = secret_with("${{ values.password }}${{ {'a': 1}['hunter2'] }}").to_string();
    crate::object::pointer::annotate(&mut secret, crate::object::metadata::LAST_APPLIED, copy);
    assert_eq!(substituted(&bindings(), secret.clone()).unwrap().0, secret);
}

#[test]
fn a_secret_value_reaches_only_the_entries_of_a_secret_and_no_error() {
    let (secret, used) = substituted(&bindings(), secret_with("db://${{ values.password }}")).unwrap();
    assert_eq!(secret["stringData"]["key"], "db://hunter2");
    assert!(!format!("{used:?}").contains(PASSWORD) && used.pinned.secrets[0].keys == ["password"], "{used:?}");

    let password = "${{ values.password }}";
    for manifest in [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": password}}),
        json!({"apiVersion": "example.com/v1", "kind": "Secret", "data": {"key": password}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"annotations": {"data": password}}}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": "${{ {values.password: ''} }}"}),
        secret_with("${{ values.db[values.password] }}"),
        secret_with("${{ int(values.password) }}"),
        secret_with("${{ values.password + 1 }}"),
        secret_with("${{ values.binary }}"),
        secret_with("a${{hunter2}}"),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"config": {"words": ["${{ hunter2 }}"]}}}),
        json!({"apiVersion": "v1", "kind": "Secret", "data": ["${{ {'a': 1}['hunter2'] }}"]}),
        secret_with("${{ 'hunter2' in values.unset ? 'a' : 'b' }}"),
        secret_with("${{ {'a': 1}['hunter2'] }}"),
        secret_with("${{ values.hosts[0] + {'a': 'b'}['hunter' + '2'] }}"),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": "${{ {'key': hunter2} }}"}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": "${{ {'a': {}}['hunter2'] }}"}),
        json!({"apiVersion": "v1", "kind": "${{ 'Secret' }}"}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"word": {"${{ a ? 'hunter2'": "b }}"}}}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"${{ a ? {'word':'hunter2'}": "b }}"}}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"users": {"hunter2": "${{ values.on }}"}}}),
        json!({"apiVersion": "v1", "kind": "Secret", "data": [{"hunter2": "${{ values.on }}"}]}),
    ] {
        let error = substituted(&bindings(), manifest).unwrap_err();
        assert!(!error.contains(PASSWORD), "{error}");
    }
    assert!(!field("${{ json.encode(values) }}").unwrap().to_string().contains(PASSWORD));
    assert!(field("${{ values['pass' + 'word'] }}").is_err());
}

#[test]
fn a_later_layer_wins_whether_it_is_secret_or_not() {
    let maps = [
        json!({"password": "default", "db": {"host": "a", "port": 1, "tls": true}, "list": [1, 2]}),
        json!({"unused": "plain", "db": {"host": "b", "tls": null}, "list": [3]}),
    ]
    .map(map);
    let sources = [ValuesSource::secret("db")];
    let layers = [Layer { values: Some(&maps[0]), secrets: &sources }, Layer { values: Some(&maps[1]), secrets: &[] }];
    let bindings = Bindings::merge(("east", &BTreeMap::new()), layers, &secrets(PASSWORD, "secret")).unwrap();
    assert_eq!(bindings.plain, json!({"unused": "plain", "db": {"host": "b", "port": 1}, "list": [3]}));
    assert_eq!(substituted(&bindings, secret_with("${{ values.password }}")).unwrap().0, secret_with(PASSWORD));
}

#[test]
fn a_pin_has_a_fixed_format_and_notices_only_the_keys_that_are_used() {
    let (_, used) = substituted(&bindings(), secret_with("${{ values.password }}${{ values.db.port }}")).unwrap();
    assert_eq!(Value::from(used.values.clone()), json!({"db": {"port": 5432}}));
    assert_eq!(
        (used.pinned.secrets[0].version.as_str(), used.version().as_str()),
        ("2b0584ca798136c16c2f9b5ad9529062", "4913e52e7e3b29ee")
    );
    let is_ahead = |password, unused| {
        let own = Layer { values: Some(&used.values), secrets: &[] };
        Bindings::pinned("east", own, &used.pinned, &secrets(password, unused)).unwrap().is_ahead_of_rollout
    };
    assert_eq!([is_ahead(PASSWORD, "changed"), is_ahead("changed", "")], [false, true]);
}

#[test]
fn a_key_that_is_pinned_twice_is_refused() {
    let (_, used) = substituted(&bindings(), secret_with("${{ values.password }}")).unwrap();
    let (mut twice_in_one, mut in_two) = (used.pinned.clone(), used.pinned);
    twice_in_one.secrets[0].keys.push("password".to_owned());
    in_two.secrets.push(in_two.secrets[0].clone());
    for pinned in [twice_in_one, in_two] {
        let bindings = Bindings::pinned("east", Layer { values: None, secrets: &[] }, &pinned, &secrets(PASSWORD, ""));
        assert!(bindings.is_err_and(|error| error.contains("lists a key twice")));
    }
}

const EXPRESSIONS: [&str; 14] = [
    "values.db.host",
    "values.db",
    "has(values.db.user)",
    "has(values.db)",
    "values.?db.?port.orValue(0)",
    "'port' in values.db",
    "'a' in values.hosts",
    "values.hosts[0]",
    "values[cluster.labels.code == '007' ? 'on' : 'ratio']",
    "values.hosts.map(values, values + cluster.name)",
    "size(cluster.labels)",
    "'absent' in cluster.labels",
    "cluster",
    "values.password",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_stays_text_as_a_key_as_a_string_and_as_a_value(text in r#"(\PC|["\\\n$]|\$\{\{|\}\}){0,12}"#) {
        let bindings = bindings_with(json!({"text": text}), &secrets("", ""));
        let escaped = text.replace("${{", "$${{");
        let with = |text: &str, computed: &str| json!({"a": [{text: text}, [], {}, 1.5, null, computed], "b": computed});
        let written = with(&escaped, "${{ values.text }}");
        prop_assert_eq!(substituted(&bindings, written).unwrap().0, with(&text, &text));
    }

    #[test]
    fn the_used_values_alone_give_the_same_manifest(chosen in prop::sample::subsequence(&EXPRESSIONS, 0..5)) {
        let entry = |source: &&str| ((*source).to_owned(), json!(format!("${{{{ json.encode({source}) }}}}")));
        let manifest = json!({"apiVersion": "v1", "kind": "Secret", "data": Values::from_iter(chosen.iter().map(entry))});
        let mut all = bindings();
        all.secret.remove("binary");
        let (expected, used) = substituted(&all, manifest.clone()).unwrap();
        let own = Layer { values: Some(&used.values), secrets: &[] };
        let pinned = Bindings::pinned("east", own, &used.pinned, &secrets(PASSWORD, "")).unwrap();
        prop_assert_eq!(substituted(&pinned, manifest).unwrap(), (expected, used));
    }
}
