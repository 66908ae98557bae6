//! Walks a query to take out the relations that it reads, and to name its columns as MySQL does.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use sqlparser::ast::{
    self as sql, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, SelectItem, SetExpr,
    TableFactor, VisitorMut,
};
use tideload_base::{Properties, TableName};

use super::{Query, Relation};
use crate::expr::{literal_text, lower};
use crate::syntax::{Qualifier, unfold_qualifiers};

const MISPLACED_QUALIFIER: &str = "TABLESAMPLE and AS OF follow the name of a stored table";

/// Replaces each relation of a query with a placeholder, and keeps what it replaced.
#[derive(Default)]
pub(super) struct Collector {
    /// The relations, in the order of their placeholders.
    pub relations: Vec<Relation>,
    /// Aliases as the user spelt them, by their lower case.
    pub spellings: HashMap<String, String>,
    /// The names that WITH defines, which are no relations.
    common_tables: HashSet<String>,
}

impl VisitorMut for Collector {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut sql::Query) -> ControlFlow<String> {
        if let Some(with) = &mut query.with {
            for common in &mut with.cte_tables {
                lower(&mut common.alias.name);
                self.common_tables.insert(common.alias.name.value.clone());
            }
        }
        self.name_columns(&mut query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<String> {
        match self.collect_relation(factor) {
            Ok(()) => ControlFlow::Continue(()),
            Err(message) => ControlFlow::Break(message),
        }
    }
}

impl Collector {
    /// Gives each computed column its text as a name, and drops FROM DUAL, as MySQL does.
    fn name_columns(&mut self, body: &mut SetExpr) {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                self.name_columns(left);
                self.name_columns(right);
            }
            SetExpr::Select(select) => {
                select
                    .from
                    .pop_if(|from| from.to_string().eq_ignore_ascii_case("dual"));
                let mut taken = HashSet::new();
                for item in &mut select.projection {
                    add_alias(item, &mut taken);
                    if let SelectItem::ExprWithAlias { alias, .. } = item {
                        self.spellings
                            .entry(alias.value.to_lowercase())
                            .or_insert_with(|| alias.value.clone());
                        lower(alias);
                    }
                }
            }
            _ => {}
        }
    }

    /// Replaces one item of a FROM clause with a placeholder, if it is a table or a table function.
    fn collect_relation(&mut self, factor: &mut TableFactor) -> Result<(), String> {
        let mut qualifiers = Vec::new();
        if let TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } = factor
            && let Some(alias) = alias
        {
            qualifiers = unfold_qualifiers(&mut alias.name.value);
            lower(&mut alias.name);
        }
        let TableFactor::Table {
            name,
            alias,
            args,
            sample,
            partitions,
            ..
        } = factor
        else {
            if !qualifiers.is_empty() {
                return Err(MISPLACED_QUALIFIER.into());
            }
            return Ok(());
        };
        if sample.is_some() || !partitions.is_empty() {
            return Err(
                "SAMPLE and PARTITION are not supported in a query: select rows with WHERE".into(),
            );
        }
        let table = table_name(name, &mut qualifiers)?;
        let last_part = table.table.clone();
        let is_common = table.database.is_none() && self.common_tables.contains(&last_part);
        if !qualifiers.is_empty() && (args.is_some() || is_common) {
            return Err(MISPLACED_QUALIFIER.into());
        }
        let relation = if let Some(arguments) = args.take() {
            Relation::Function {
                name: last_part.clone(),
                arguments: function_arguments(&arguments.args)?,
            }
        } else if is_common {
            *name = vec![Ident::with_quote('`', last_part)].into();
            return Ok(());
        } else {
            stored_table(table, qualifiers)
        };
        let placeholder = Query::placeholder(self.relations.len());
        *name = vec![Ident::with_quote('`', placeholder)].into();
        // The rest of the query still calls the relation by its own name.
        alias.get_or_insert(sql::TableAlias {
            explicit: true,
            name: Ident::with_quote('`', last_part),
            columns: Vec::new(),
            at: None,
        });
        self.relations.push(relation);
        Ok(())
    }
}

/// Gives an item without an alias one, unless it is a column whose name is not `taken` yet.
fn add_alias(item: &mut SelectItem, taken: &mut HashSet<String>) {
    let SelectItem::UnnamedExpr(expr) = item else {
        return;
    };
    let column = column_name(expr);
    let is_column = column.is_some();
    let mut name = column.unwrap_or_else(|| expr.to_string());
    let is_repeat = taken.contains(&name.to_lowercase());
    while !taken.insert(name.to_lowercase()) {
        name.push('_');
    }
    if is_repeat || !is_column {
        *item = SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: Ident::with_quote('`', name),
        };
    }
}

/// Returns the column's name, if the expression is just a column. `@@name` is a setting.
fn column_name(expr: &Expr) -> Option<String> {
    let name = match expr {
        Expr::Identifier(name) => name,
        Expr::CompoundIdentifier(parts) => parts.last()?,
        _ => return None,
    };
    if expr.to_string().starts_with("@@") {
        return None;
    }
    Some(name.value.clone())
}

/// Reads a name in lower case, and adds the qualifiers that were folded into it to `qualifiers`.
fn table_name(
    name: &sql::ObjectName,
    qualifiers: &mut Vec<Qualifier>,
) -> Result<TableName, String> {
    let mut parts = Vec::new();
    for part in &name.0 {
        if let Some(ident) = part.as_ident() {
            let mut part = ident.value.clone();
            qualifiers.extend(unfold_qualifiers(&mut part));
            parts.push(part.to_lowercase());
        }
    }
    TableName::from_parts(parts).ok_or_else(|| "a table is named catalog.database.table".into())
}

/// Makes the relation of a name such as `t` or `t$files`.
fn stored_table(mut name: TableName, qualifiers: Vec<Qualifier>) -> Relation {
    let mut suffix = None;
    if let Some(dollar) = name.table.find('$') {
        suffix = Some(name.table[dollar + 1..].to_owned());
        name.table.truncate(dollar);
    }
    Relation::Table {
        name,
        suffix,
        qualifiers,
    }
}

fn function_arguments(arguments: &[FunctionArg]) -> Result<Properties, String> {
    let mut properties = Properties::default();
    for argument in arguments {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(pair)) = argument
            && let Expr::BinaryOp { left, op, right } = pair
            && *op == BinaryOperator::Eq
            && let Some(key) = name_or_literal(left)
            && let Some(value) = name_or_literal(right)
        {
            properties.0.insert(key, value);
        } else {
            let message = r#"the arguments of a table function are pairs such as "format" = "csv""#;
            return Err(message.to_owned());
        }
    }
    Ok(properties)
}

fn name_or_literal(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        _ => literal_text(expr),
    }
}
