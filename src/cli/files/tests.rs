use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::cli::output;

const HEAD: &str = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n";

fn try_read(bytes: impl AsRef<[u8]>) -> Result<Bundle, Error> {
    let mut reader = Reader::default();
    reader.read("app.yaml", bytes.as_ref())?;
    reader.finish()
}

fn value_of(yaml: &str) -> Value {
    try_read(format!("{HEAD}v: {yaml}")).unwrap().manifests[0].value()["v"].clone()
}

fn error_message(bytes: impl AsRef<[u8]>) -> String {
    try_read(bytes).unwrap_err().to_string()
}

fn lines_and_titles(bundle: &Bundle) -> Vec<String> {
    bundle.manifests.iter().map(|manifest| format!("{} {}", manifest.origin.line, manifest.title())).collect()
}

#[test]
fn values_mean_what_they_do_to_kubectl() {
    let cases = [
        ("[0644, '0644', !!str 12, !!int '12', !custom 12, =]", json!([420, "0644", "12", 12, "12", "="])),
        ("!!binary |\n  aG\n  k=", json!("hi")),
        ("{0x10: a, 1.5: b, y: c, '<<': d}", json!({"16": "a", "1.5": "b", "true": "c", "<<": "d"})),
        ("[&x {a: 1}, *x]", json!([{"a": 1}, {"a": 1}])),
        ("{a: 1, <<: {a: 2, b: 2}}", json!({"a": 2, "b": 2})),
        ("{<<: [{a: 1}, {a: 2, b: 2}], b: 3}", json!({"a": 1, "b": 3})),
        ("|\n  no line end\n  --- inside", json!("no line end\n--- inside\n")),
        ("\"it's \\\\'\" #comment", json!("it's \\'")),
        ("[cat, '-', {0.00001: '-'}]", json!(["cat", "-", {"1e-05": "-"}])),
        ("{a: , 'b':, c: d:e, 'f:': '?g'}", json!({"a": null, "b": null, "c": "d:e", "f:": "?g"})),
        ("\n- ?a\n- b:,", json!(["?a", "b:,"])),
        ("[\na,\nb\n]", json!(["a", "b"])),
    ];
    for (yaml, expected) in cases {
        assert_eq!(value_of(yaml), expected, "{yaml}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("# é\n{HEAD}v: |\n  é\n  😀\n---\napiVersion: v1\nkind: Other\nmetadata: {{name: a}}\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let forms = [
        clean.replace('\n', "\r").into_bytes(),
        clean.replace("---", "\u{feff}--- # next").into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        [b"# \xe9", &clean.as_bytes()[4..]].concat(),
        marked.into_bytes(),
    ];
    for form in forms {
        let bundle = try_read(form).unwrap();
        assert_eq!(lines_and_titles(&bundle), ["2 Thing/a", "9 Other/a"]);
        assert_eq!(bundle.manifests[0].value()["v"], "é\n😀\n");
    }
}

#[test]
fn lists_give_their_items_and_empty_documents_give_nothing() {
    let text = "---\n# Source: empty.yaml\n---\nnull\n---\n\
        apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\n---\n\
        apiVersion: v1\nkind: List\nitems:\n---\n\
        apiVersion: example.com/v1\nkind: AllowList\nmetadata: {name: c}\n";
    assert_eq!(lines_and_titles(&try_read(text).unwrap()), ["9 ConfigMap/a", "10 ConfigMap/b", "16 AllowList/c"]);
}

#[test]
fn json_documents_may_follow_one_another() {
    let text = r#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "v": [1.0, "\ud83d\ude00\/"]}
        {"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "B", "metadata": {"name": "b"}}]}"#;
    let bundle = try_read(text).unwrap();
    assert_eq!(lines_and_titles(&bundle), ["1 A/a", "3 B/b"]);
    assert_eq!(bundle.manifests[0].value()["v"], json!([1, "😀/"]));
}

#[test]
fn every_hook_is_read_and_may_have_a_generated_name() {
    let hooks = [("name", "test"), ("generateName", "pre-delete"), ("generateName", "post-upgrade")];
    let jobs = hooks.map(|(field, hook)| {
        format!("apiVersion: batch/v1\nkind: Job\nmetadata: {{{field}: job, annotations: {{helm.sh/hook: {hook}}}}}\n")
    });
    let bundle = try_read(jobs.join("---\n")).unwrap();
    assert_eq!(lines_and_titles(&bundle), ["1 Job/job", "5 Job/job", "9 Job/job"]);
    assert_eq!(bundle.warnings, [""; 0]);
}

#[test]
fn a_repeated_key_or_an_identical_object_is_a_warning() {
    let bundle = try_read(format!("{HEAD}v: 1\nv: 2\n---\n{HEAD}v: 2\n")).unwrap();
    assert_eq!(bundle.manifests[0].value()["v"], 2);
    let expected = [
        "app.yaml:5: the key \"v\" is repeated; its last value counts",
        "app.yaml:7: skipped Thing/a, a copy of the one at app.yaml:1",
    ];
    assert_eq!(bundle.warnings, expected);
}

#[test]
fn known_cluster_scoped_kinds_are_not_reported_as_lacking_a_namespace() {
    let object = |kind: &str, rest: &str| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a{rest}}}\n---\n");
    let definition = object("CustomResourceDefinition", "}, spec: {scope: Cluster, names: {kind: Global}}");
    let others =
        [object("Global", "}"), object("Namespace", "}"), object("Pod", ", namespace: b}"), object("Job", "}")];
    let bundle = try_read(definition + &others.concat()).unwrap();
    let titles: Vec<_> = without_namespace(&bundle.manifests).into_iter().map(Manifest::title).collect();
    assert_eq!(titles, ["Job/a"]);
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let cases = [
        (format!("{HEAD}---\n{HEAD}v:\n\t- 1\n"), "app.yaml:9: invalid YAML"),
        (format!("{HEAD}v: &x 1\n---\n{HEAD}v: *x\n"), "app.yaml:9: invalid YAML"),
        (format!("{HEAD}v: &x [*x]\n"), "app.yaml:4: this alias is inside"),
        (format!("{HEAD}v: {{{{ .Values.v }}}}\n"), "app.yaml:4: this looks like a template"),
        (format!("```yaml\n{HEAD}```"), "app.yaml:1: this is a Markdown fence"),
        (format!("{HEAD}v:\n\u{a0}\u{a0}w: 1\n"), "app.yaml:5: this line has a no-break space"),
        (format!("// web\n{HEAD}"), "app.yaml:1: neither YAML nor JSON has // comments"),
        (HEAD.replace("Thing", "Thing."), "app.yaml:1: kind cannot hold the character '.'"),
        (format!("{HEAD}v: .inf\n"), "app.yaml:4: JSON has no infinity"),
        (format!("{HEAD}v: !!int a\n"), "app.yaml:4: the value does not fit its tag !!int"),
        (format!("{HEAD}v: {{<<: 1}}\n"), "app.yaml:4: `<<` takes a mapping"),
        (format!("{HEAD}~: 1\n"), "app.yaml:4: a key is empty"),
        (format!("{HEAD}v: \u{1b}[0m\n"), "app.yaml:4: YAML cannot hold the character U+001B"),
        (format!("{HEAD}{HEAD}"), "app.yaml:6: the document has a second kind"),
        (format!("{HEAD}...\n{HEAD}"), "app.yaml:5: another object starts here"),
        (format!("{HEAD}---\n{HEAD}v: 1\n"), "app.yaml:5: Thing/a is also at app.yaml:1"),
        (format!("{HEAD}---\nreplicas: 2\n"), "app.yaml:5: the object has no kind"),
        (format!("Pulled chart\n---\n{HEAD}"), "app.yaml:1: expected a Kubernetes object"),
        (HEAD.replace("name: a", "name: 1"), "app.yaml:1: metadata.name is a number"),
        (HEAD.replace("name: a", "name: a, labels: {b: no}"), "app.yaml:1: metadata.labels[\"b\"] is a boolean"),
        (HEAD.replace("name: a", "generateName: a-"), "app.yaml:1: the object has generateName"),
        (HEAD.replace("v1", "kustomize.config.k8s.io/v1beta1"), "app.yaml:1: this is a kustomization"),
        ("{\"kind\": \"A\",\n \"a\": [1}".to_owned(), "app.yaml:2: invalid JSON"),
        ("# nothing\n---\n".to_owned(), "the input has no objects"),
    ];
    for (text, expected) in cases {
        let message = error_message(&text);
        assert!(message.starts_with(expected), "{text}\ngave {message}");
    }
    assert!(error_message([HEAD.as_bytes(), b"v: caf\xe9\n"].concat()).starts_with("app.yaml:4: this is not UTF-8"));
}

#[test]
fn yaml_that_only_kubectl_reads_gives_the_line_and_the_fix() {
    for (yaml, fix) in [
        ("\"a\"#comment", "put a space before the #"),
        ("[cat, -]", "write \"-\""),
        ("{a: -}", "write \"-\""),
        ("[a:]", "ends in a colon"),
        ("{a:, b}", "ends in a colon"),
        ("[x, {c:}]", "ends in a colon"),
        ("[?a]", "begins with a question mark"),
        ("[!t, a]", "has no value"),
        ("\"it\\'s\"", "write \\' as '"),
    ] {
        let message = error_message(format!("{HEAD}v: {yaml}\n"));
        assert!(message.starts_with("app.yaml:4: ") && message.contains(fix), "{yaml} gave {message}");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_not_guessed() {
    for text in [HEAD, "{\"kind\": \"A\"}"] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let message = error_message(text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>());
            assert!(message.starts_with("app.yaml:1: ") && message.ends_with("save the file as UTF-8"), "{message}");
        }
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(value_of(&nested(MAX_DEPTH - 1)).is_array());
    for depth in [MAX_DEPTH, 100_000] {
        assert!(error_message(format!("{HEAD}v: {}", nested(depth))).contains("nested more than 100"));
        assert!(error_message(format!("{{\"v\": {}}}", nested(depth))).contains("nested more than 100"));
    }
    assert!(error_message(format!("{HEAD}a: &a {}\nb: [*a]", nested(MAX_DEPTH - 1))).contains("nested more than 100"));

    let doubling: String = (0..40).map(|n| format!("v{0}: &v{0} [*v{n}, *v{n}]\n", n + 1)).collect();
    assert!(error_message(format!("{HEAD}v0: &v0 {}\n{doubling}", "x".repeat(1000))).contains("aliases expand past"));

    let many: String = (0..=MAX_MANIFESTS).map(|n| HEAD.replace("a}", &format!("a{n}}}\n---"))).collect();
    assert!(error_message(many).starts_with("app.yaml:8001: a bundle can have at most 2000"));
    assert!(matches!(Reader::default().read("endless", io::repeat(b' ')), Err(Error::TooLarge(_))));
}

#[test]
fn the_limits_of_size_hold_for_each_object_and_not_for_a_list() {
    let object = |name: &str, maps: usize| json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": name}, "items": vec![json!({"a": 1}); maps]});
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": items});
    let fitting = [object("a", 25_000), object("b", 25_000)];
    for as_text in [Value::to_string, |value: &Value| format!("# YAML\n{value}")] {
        let read: Vec<Value> =
            try_read(as_text(&list(&fitting))).unwrap().manifests.iter().map(Manifest::value).collect();
        assert!(read == fitting);
        assert!(try_read(as_text(&fitting[0])).unwrap().manifests[0].value() == fitting[0]);
        for oversized in [object("a", 40_001), list(&[object("a", 40_001)])] {
            assert!(error_message(as_text(&oversized)).contains("over the limit of 40000 maps"));
        }
    }
}

#[test]
fn a_folder_is_read_in_order_and_subfolders_only_if_recursive() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    for (file, name) in [("c.yml", "c"), ("a.yaml", "a"), ("b/b.json", "b"), ("notes.md", "notes")] {
        let object = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": name}});
        fs::write(folder.path().join(file), object.to_string()).unwrap();
    }
    let paths = [folder.path().to_owned()];
    assert_eq!(lines_and_titles(&read(&[], &paths, false).unwrap()), ["1 A/a", "1 A/c"]);
    assert_eq!(lines_and_titles(&read(&[], &paths, true).unwrap()), ["1 A/a", "1 A/b", "1 A/c"]);
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn printed_yaml_reads_back_the_same(
        text in "[-+]?[0-9][0-9_.xobeE]{0,4}|y|N|on|Off|~|<<|=|[a \n\t#:'\"|>é\u{1b}\u{85}\u{2028}\r-]{0,8}|( ?[a-z]{9} ){12}",
    ) {
        let object = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "v": [{&text: text}, [text]]});
        let printed = output::yaml(&[&object]).unwrap();
        prop_assert_eq!(&try_read(&printed).unwrap().manifests[0].value(), &object, "{}", printed);
    }

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(text in "([a1 \n:#&*!|>'\"\\\\{}\\[\\],é-]|<<|---|: |\n  ){0,30}") {
        if let Err(Error::At { origin, .. }) = try_read(&text) {
            prop_assert!((1..=text.lines().count() + 1).contains(&origin.line));
        }
    }
}

#[test]
fn an_expression_may_stand_for_a_name_or_the_labels_and_needs_quotes_in_flow_style() {
    let computed = "apiVersion: v1\nkind: Thing\nmetadata:\n  name: ${{ cluster.labels['a/b'] }}\n  labels: ${{ values.labels }}\n";
    assert_eq!(lines_and_titles(&try_read(computed).unwrap()), ["1 Thing/${{ cluster.labels['a/b'] }}"]);
    for line in ["v: {replicas: ${{ values.replicas }}}", "v: ${{ values.on ? 1 : 2 }}"] {
        let message = error_message(format!("{HEAD}{line}\n"));
        assert!(message.starts_with("app.yaml:4: an expression needs quotes"), "{message}");
    }
}

#[test]
fn a_file_of_values_is_exactly_one_mapping() {
    let read = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        read_mapping(file.path()).map(|(mapping, _)| Value::from(mapping)).map_err(|error| error.to_string())
    };
    assert_eq!([read("{}"), read("---\nitems: [1]\n---\n")], [Ok(json!({})), Ok(json!({"items": [1]}))]);
    for (text, expected) in
        [("", "is empty"), ("# none\n", "is empty"), ("- 1", "one mapping"), ("a: 1\n---\nb: 1", "one mapping")]
    {
        assert!(read(text).unwrap_err().contains(expected), "{text}");
    }
}
