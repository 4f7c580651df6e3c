use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

/// What `body` returns as the field `result` of a status. `object` is the function's argument.
fn evaluate(body: &str, object: &Value) -> Result<Value, Failure> {
    let script = format!(
        "local kube = require('kube') local function f(object) {body} end function ReflectStatus(o) return {{result = f(o)}} end"
    );
    run(&script, Operation::Status, std::slice::from_ref(object)).map(|mut status| status["result"].take())
}

fn assert_results(object: &Value, cases: &[(&str, Value)]) {
    for (body, expected) in cases {
        assert_eq!(evaluate(body, object).as_ref(), Ok(expected), "{body}");
    }
}

#[test]
fn a_script_has_the_language_and_the_library_of_karmadas_lua() {
    let object = json!({"number": 3, "list": ["a", null, "b"], "map": {"z": 1, "a": 2, "m": 3}});
    assert_results(
        &object,
        &[
            ("return object.number / 2 .. ' ' .. object.number * 2", json!("1.5 6")),
            ("return {#object.list, table.getn(object.list), table.maxn({[7] = 1})}", json!([2, 2, 7])),
            ("local n = 0 for i = 1, 3 do if i == 2 then goto on end n = n + i ::on:: end return n", json!(4)),
            (
                "local keys = {} for key in pairs(object.map) do table.insert(keys, key) end return keys",
                json!(["a", "m", "z"]),
            ),
            ("local n = 0 for key in pairs(object.map) do object.map.m = nil n = n + 1 end return n", json!(2)),
            ("local list = {3, 1, 2} table.sort(list) return {unpack(list)}", json!([1, 2, 3])),
            (
                "local list = {1, 3, 2} table.sort(list, function(a, b) return a > b end) return table.remove(list, 1)",
                json!(3),
            ),
            ("return {pcall(error, {code = 7})}", json!([false, {"code": 7}])),
            ("return {xpcall(function() error('x', 0) end, function(e) return e .. '!' end)}", json!([false, "x!"])),
            ("local _, e = pcall(kube.resourceAdd, 'x') return 'e: ' .. e", json!("e: \"x\" is not a quantity")),
            ("print('unseen') return require('os').date('!%Y', 0) .. ('%d'):format(math.mod(7, 4))", json!("19703")),
            (
                "local found = {} for k, v in ('a=1,b=2'):gmatch('(%w+)=(%w+)') do found[k] = v end return found",
                json!({"a": "1", "b": "2"}),
            ),
            ("return {('a.b'):find('.', 1, true)}", json!([2, 2])),
        ],
    );
}

#[test]
fn a_script_reaches_no_file_no_code_and_no_other_script() {
    let missing = "io debug package coroutine load loadstring loadfile dofile setmetatable getmetatable rawset \
                   collectgarbage os.execute os.getenv os.remove os.exit string.dump string.rep ('').gsub left";
    assert_results(&Value::Null, &[("left = 1 string.len = nil return left", json!(1))]);
    for name in missing.split_whitespace() {
        assert_results(&Value::Null, &[(&format!("return type({name}) .. ('a'):len()"), json!("nil1"))]);
    }
    assert_eq!(evaluate("require('io')", &Value::Null), Err(Failure::Invalid("there is no module \"io\"".into())));
    assert!(
        matches!(run("\x1bLua", Operation::Health, &[]), Err(Failure::Invalid(why)) if why.contains("binary chunk"))
    );
}

#[test]
fn nothing_lets_a_script_outlast_its_time() {
    let long_text = "local s = 'a' for i = 1, 16 do s = s .. s end";
    let endless = [
        "while true do end".to_owned(),
        "while true do pcall(function() while true do end end) end".to_owned(),
        "local function spin() while true do end end while true do xpcall(spin, spin) end".to_owned(),
        "local function again() pcall(again) pcall(again) end again()".to_owned(),
        "local _, e = pcall(require, 'x') while true do _, e = pcall(xpcall, error, error, e) end".to_owned(),
        "local _, e = pcall(require, 'x') while true do _, e = pcall(table.sort, {1, 2}, function() error(e, 0) end) end"
            .to_owned(),
        format!("{long_text} return s:find('.*.*.*.*.*b')"),
        format!("{long_text} while true do pcall(string.match, s, '(a-)(a-)%1%2b') end"),
        format!("{long_text} for _ in s:gmatch('a*a*a*b') do end"),
    ];
    std::thread::scope(|scope| {
        for body in &endless {
            scope.spawn(move || assert_eq!(evaluate(body, &Value::Null), Err(Failure::TimedOut(TIME_LIMIT)), "{body}"));
        }
    });
}

#[test]
fn a_failure_names_its_cause() {
    let shared = "local s = 'a' for i = 1, 20 do s = s .. s end return {s, s, s, s}";
    for (body, cause) in [
        ("return object.status.ready", "line:1: attempt to index"),
        ("return (", "unexpected symbol"),
        ("local s = 'a' while true do s = s .. s end", "more than 64 MiB"),
        ("local s = 'a' pcall(function() while true do s = s .. s end end) return s .. s .. s", "more than 64 MiB"),
        ("local t = {} for i = 1, 30 do t[2 ^ (30 - i)] = 1 end t[3] = 1 table.insert(t, 1, 0)", "a list is too long"),
        (shared, "larger than 3 MiB"),
        ("local s = '1' for i = 1, 8 do s = s .. s end return kube.resourceAdd(s)", "longer than 253 bytes"),
        ("local s = 'a' for i = 1, 8 do s = s .. s end return kube.getPodDependencies({}, s)", "longer than 253 bytes"),
        ("error({})", "an error that is not a string"),
        ("local t = {} t.t = t return t", "holds itself"),
        ("local t = {1} for i = 1, 200 do t = {t} end return t", "nested more than 100"),
        ("return {1, nil, 3}", "has a gap"),
        ("return {1, a = 2}", "a key that is a string"),
        ("return 0 / 0", "not finite"),
        ("return type", "holds a function"),
        ("return ('a'):find('(a')", "not both opened and closed"),
        ("return kube.resourceAdd('much')", "is not a quantity"),
    ] {
        let failure = evaluate(body, &json!({}));
        assert!(matches!(&failure, Err(Failure::Invalid(why)) if why.contains(cause)), "{body}: {failure:?}");
    }
    let health = |script| run(script, Operation::Health, &[]).map_err(|failure| failure.to_string());
    assert_eq!(
        health("function InterpretHealth() end"),
        Err("InterpretHealth must return true or false, and not nil".into())
    );
    assert_eq!(health(""), Err("the script has no function InterpretHealth".into()));
}

#[test]
fn an_empty_table_becomes_what_an_input_has_there_or_is_left_out() {
    let desired = json!({"spec": {"map": {}, "list": [], "rules": [{}, {"from": []}], "full": {"a": 1}}});
    let observed = json!({"spec": {"kept": {}}});
    let script = "function Retain(d, o) d.spec.kept, d.spec.new, d.spec.full.a = o.spec.kept, {}, nil return d end";
    let expected = json!({"spec": {"map": {}, "list": [], "rules": [{}, {"from": []}], "kept": {}}});
    assert_eq!(run(script, Operation::Retain, &[desired.clone(), observed]), Ok(expected));
    assert_results(&desired, &[("return object.spec", json!({"rules": [{}], "full": {"a": 1}}))]);
    assert_eq!(run("function ReflectStatus() return {} end", Operation::Status, &[]), Ok(json!({})));
}

#[test]
fn the_kube_module_adds_quantities_and_reads_pod_templates() {
    let container = |resources: Value| json!({"resources": resources, "envFrom": [{"secretRef": {"name": "login"}}]});
    let template = json!({"spec": {
        "serviceAccountName": "default", "nodeSelector": {"disk": "ssd"}, "overhead": {"cpu": "10m"},
        "volumes": [{"projected": {"sources": [{"configMap": {"name": "settings"}}]}}],
        "initContainers": [container(json!({"requests": {"cpu": "100m", "memory": "2Gi"}}))],
        "containers": [container(json!({"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"cpu": 0.25}})),
                       container(json!({"requests": {"cpu": "250m"}}))],
    }});
    let used = |kind, name| json!({"apiVersion": "v1", "kind": kind, "namespace": "default", "name": name});
    let needs =
        json!({"nodeClaim": {"nodeSelector": {"disk": "ssd"}}, "resourceRequest": {"cpu": "510m", "memory": "2Gi"}});
    assert_results(
        &template,
        &[
            ("return kube.resourceAdd('500m', nil, '1.5')", json!("2")),
            ("return kube.resourceAdd('0', '1Gi', '512Mi')", json!("1536Mi")),
            ("return kube.resourceAdd('1Ki', '1m')", json!("1024001m")),
            ("return kube.resourceAdd('1e3', '2k')", json!("3e3")),
            ("return kube.resourceAdd()", json!("0")),
            ("return {kube.getResourceQuantity('1Mi'), kube.getResourceQuantity('250m')}", json!([1_048_576, 0.25])),
            ("return kube.accuratePodRequirements(object)", needs),
            ("return kube.accuratePodRequirements({})", Value::Null),
            (
                "return kube.getPodDependencies(object, nil)",
                json!([used("ConfigMap", "settings"), used("Secret", "login")]),
            ),
        ],
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(26), ..ProptestConfig::default() })]

    #[test]
    fn a_pattern_matches_as_it_does_in_luas_own_library(
        text in "[ab1 ()-]{0,8}",
        pattern in r"\^?((a|b|\.|%d|%W|%-|\[a-b1\]|\[\^a\]|\[%s-\])[*+?-]?|%b\(\)|\(\)|\((a|\.)[*+-]?\)(%1)?){1,4}\$?",
        from in -3..2_i64,
    ) {
        let script = "function ReflectStatus(o) local all = {} \
            if o.pattern:sub(1, 1) ~= '^' then for first in o.text:gmatch(o.pattern) do all[#all + 1] = first end end \
            return {find = {o.text:find(o.pattern, o.from)}, match = {o.text:match(o.pattern, o.from)}, all = all} end";
        let (object, plain) = (json!({"text": text, "pattern": pattern, "from": from}), Lua::new());
        plain.load(script).exec().unwrap();
        let function: Function = plain.globals().get("ReflectStatus").unwrap();
        let expected = convert::to_json(&function.call(convert::to_lua(&plain, &object).unwrap()).unwrap(), &[]);
        prop_assert_eq!(run(script, Operation::Status, &[object]), Ok(expected.unwrap()));
    }
}
