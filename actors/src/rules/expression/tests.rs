use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

fn object() -> Value {
    let conditions =
        json!([{"type": "Synced", "status": "True"}, {"type": "Ready", "status": "False", "reason": "Lag"}]);
    json!({
        "metadata": {"labels": {"a.io/tier": "web"}},
        "spec": {"replicas": 3, "share": 0.5, "items": Vec::from_iter(0..1000), "text": "x".repeat(100_000)},
        "status": {"phase": "Running", "ready": 3.0, "gone": null, "conditions": conditions},
    })
}

fn test(source: &str) -> Result<bool, EvaluationError> {
    let expression = Expression::compile(source).unwrap_or_else(|error| panic!("{source}: {error}"));
    Evaluator::new(&object(), Budget::Full).test(&expression)
}

#[test]
fn the_charges_change_no_result() {
    for source in [
        "self.status.ready == self.spec.replicas && self.spec.share < 1 && self.spec.replicas / 2 == 1",
        "self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')",
        "self.status.conditions.exists(c, c.reason == 'Lag')",
        "self.status.conditions.filter(c, c.status == 'True').map(c, c.type) == ['Synced']",
        "self.status.conditions.map(c, has(c.reason), c.reason) == ['Lag']",
        "self.status.conditions.exists_one(c, c.status == 'True') && self.metadata.labels.all(key, key != '')",
        "self.spec.items.map(item, item * 2).all(item, item % 2 == 0)",
        "self.spec.items.all(item, self.spec.items[item] == item && self.?status.?phase.orValue('') != '')",
        "self.metadata.labels['a.io/tier'] in ['web', 'db'] && !('b' in self.metadata.labels)",
        "!has(self.status.gone) && self.status.?nothing.?deeper.orValue(7) == 7",
        "self.status.nothing == 1 || self.status.phase.lowerAscii().startsWith('run')",
        "self.status.phase.matches('^Run+ing$') && !matches(self.status.phase, '^ing')",
        "'1/2'.split('/').map(part, int(part)) == [1, 2] && string(self.spec.replicas) + 'x' == '3x'",
        "type(self.status.phase) == string && {'a': size(self.status.conditions)}.a == 2 ? true : false",
    ] {
        assert_eq!(test(source), Ok(true), "{source}");
    }
}

#[test]
fn a_missing_field_is_told_from_a_mistake() {
    for source in ["self.status.state == 'x'", "self.status.gone.deeper", "self.status.conditions[5].type == 'x'"] {
        assert!(matches!(test(source), Err(EvaluationError::Missing(_))), "{source}");
    }
    for source in
        ["self.status.phase", "self.status.phase > 1", "self.status.phase + 1 == 2", "int(self.status.phase) > 0"]
    {
        let Err(EvaluationError::Invalid(why)) = test(source) else { panic!("{source} is not invalid") };
        assert!(!why.contains("Running"), "{why}");
    }
}

#[test]
fn what_cannot_work_is_refused_before_it_is_evaluated() {
    let (long_sum, brackets) = ("1+".repeat(2000) + "1", "[".repeat(2000));
    for (source, expected) in [
        ("status.phase == 'x'", "there is no variable status"),
        ("self.status.phase == Running", "there is no variable Running"),
        ("[1].all(a, true) && a == 1", "there is no variable a"),
        ("self.a.replace('', self.a) == ''", "there is no function replace"),
        ("self.status.phase = 'x'", "line 1, column"),
        ("", "Syntax error"),
        (&"é ".repeat(50), "line 1, column 1"),
        (&long_sum, "nested more than"),
        (&brackets, "nested more than"),
        (&("[1]".to_owned() + &".map(x,x)".repeat(400)), "pairs of parentheses"),
        (&"self.a".repeat(700), "longer than"),
    ] {
        let error = Expression::compile(source).err().unwrap_or_else(|| panic!("{source} compiles"));
        assert!(error.to_string().contains(expected), "{source}: {error}");
    }
}

#[test]
fn every_way_to_be_costly_meets_the_limit() {
    let doubling = "['xxxxxxxx']".to_owned() + &".map(s, s + s + s + s + s + s + s + s)".repeat(12) + ".size() > 0";
    let nesting = "[1]".to_owned() + &".map(l, [l, l, l, l, l, l, l, l])".repeat(12) + ".size() > 0";
    let literal_loops = "[0,1,2,3,4,5,6,7,8,9].all(n, ".repeat(9) + "true" + &")".repeat(9);
    for source in [
        "self.spec.items.all(a, self.spec.items.all(b, self.spec.items.all(c, a + b + c >= 0)))",
        "self.spec.items.exists(a, self.spec.items.exists(b, self.nothing)) || true",
        "self.spec.items.map(item, self.spec.text).size() > 0",
        "self.spec.items.all(item, self == self)",
        "self.spec.items.all(item, self.?spec.hasValue())",
        "(self.spec.text + self.spec.text + self.spec.text).split('').size() > 0",
        "self.spec.items.exists(item, self.?spec.?nothing.value())",
        "self.spec.text.matches('(x+x+)+y')",
        &doubling,
        &nesting,
        &literal_loops,
    ] {
        assert_eq!(test(source), Err(EvaluationError::TooCostly), "{source}");
    }
}

#[test]
fn the_expressions_over_one_object_share_its_budget() {
    let (object, scan) = (object(), Expression::compile("!(-1 in self.spec.items)").unwrap());
    let evaluator = Evaluator::new(&object, Budget::Small);
    assert_eq!([evaluator.test(&scan), evaluator.test(&scan)], [Ok(true), Err(EvaluationError::TooCostly)]);
}

#[test]
fn the_deepest_expressions_fit_a_threads_stack() {
    for (open, close) in [("[", "][0]"), ("dyn(", ")"), ("[1].all(n, ", ")"), ("{'a': ", "}.a")] {
        let sources = (1..).map(|depth| open.repeat(depth) + "true" + &close.repeat(depth));
        let deepest = sources.take_while(|source| Expression::compile(source).is_ok()).last().unwrap();
        let half_a_stack = std::thread::Builder::new().stack_size(4 << 20);
        assert_eq!(half_a_stack.spawn(move || test(&deepest)).unwrap().join().unwrap(), Ok(true));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(21), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_the_crate_panic(
        words in prop::collection::vec(prop::sample::select(vec![
            "self", ".status", ".?x", ".phase", "[", "]", "(", ")", "{", "}", ",", ":", "?", "-", "!", "+", "%", "==", "&&",
            " in ", "1", "0u", "1e999", "-9223372036854775808", "'é'", "b'\\xff'", "null", ".all(x, ", "x", "has(", ".substring(",
        ]), 0..8),
    ) {
        if let Ok(expression) = Expression::compile(&words.concat()) {
            let outcome = Evaluator::new(&json!({"status": {"phase": "é"}}), Budget::Small).test(&expression);
            prop_assert_ne!(outcome, Err(EvaluationError::Invalid("it cannot be evaluated".to_owned())));
        }
    }
}
