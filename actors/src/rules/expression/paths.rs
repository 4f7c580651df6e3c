//! Which part of a variable a node of an expression reads.

use cel::common::ast::{Expr, LiteralValue, operators};

/// A variable, and the fields that lead into it. The expression may read all that is below.
pub(crate) type Path = Vec<String>;

/// The path of a node such as `values.db.host`, `has(values.db)`, `cluster.labels[?'zone']` or `'zone' in cluster.labels`.
pub(super) fn path_of(node: &Expr) -> Option<Path> {
    let (parent, field) = match node {
        Expr::Ident(variable) => return Some(vec![variable.clone()]),
        Expr::Select(select) => (&select.operand.expr, select.field.as_str()),
        Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [parent, key])
            | (operators::IN, [key, parent]) => {
                let Expr::Literal(LiteralValue::String(key)) = &key.expr else { return None };
                (&parent.expr, key.inner())
            }
            _ => return None,
        },
        _ => return None,
    };
    let mut path = path_of(parent)?;
    path.push(field.to_owned());
    Some(path)
}
