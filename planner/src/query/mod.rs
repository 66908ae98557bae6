//! A SELECT, with the tables and table functions that it reads taken out for the engine to resolve.

mod collect;
mod stars;

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde::Serialize;
use sqlparser::ast::{
    self as sql, BinaryOperator, Expr, SelectItem, SetExpr, TableFactor, VisitMut,
};
use tideload_base::{DatabaseName, Error, ErrorKind, Properties, Result, TableName};
use tideload_formats::Growth;

use self::collect::Collector;
use crate::expr::{
    Expression, FILE_NAME, Size, change_each, literal_text, name_places, printable, rewrite,
    text_literal, try_change_each,
};
use crate::syntax::Qualifier;

/// Names something that a query reads rows from. The serialised form goes into stored digests.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Relation {
    /// The rows are those of a stored table, or describe it.
    Table {
        /// This is the table's name, without the suffix.
        name: TableName,
        /// This is what follows `$` in a name such as `t$files`.
        suffix: Option<String>,
        /// These pick a version or a sample of the table.
        qualifiers: Vec<Qualifier>,
    },
    /// The rows come from a table function, such as `s3(...)`.
    Function {
        /// This is the function's name, in lower case.
        name: String,
        /// These are its arguments, by name.
        arguments: Properties,
    },
    /// The rows are those of a SHOW statement.
    Listing(Listing),
}

impl Relation {
    /// Returns whether this is a table function that reads files.
    pub fn reads_files(&self) -> bool {
        matches!(self, Self::Function { name, .. } if ["s3", "hdfs", "local"].contains(&name.as_str()))
    }
}

/// Says what a SHOW statement selects from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Listing {
    /// There is a row for each load.
    Loads {
        /// The loads are those of this database, or else of the current one.
        database: Option<DatabaseName>,
        /// If there is a label here, the query wants no loads with another.
        label: Option<String>,
    },
    /// There is a row for each setting.
    Variables,
    /// There is a row for each table.
    Tables {
        /// The tables are those of this database, or else of the current one.
        database: Option<DatabaseName>,
        /// Only names that match this pattern are listed.
        like: Option<String>,
    },
    /// There is a row for the one collation.
    Collations,
    /// There is a row for the one character set.
    CharacterSets,
}

/// Holds a parsed SELECT, in which a placeholder stands for each relation.
#[derive(Clone, Debug)]
pub struct Query {
    /// Relation number `n` is the table [`Query::placeholder`]`(n)` here. Names are in lower case.
    ast: Box<sql::Query>,
    /// These are the relations that the query reads, in the order of their placeholders.
    pub relations: Vec<Relation>,
    /// These are the aliases as the user spelt them, by their lower case.
    pub spellings: HashMap<String, String>,
    /// Whether it calls `input_file_name()` or `input_line_number()`.
    pub reads_places: bool,
}

/// Holds a query that only scans, filters and projects, which the dataflow can run by itself.
pub struct SimpleSelect {
    /// These are the selected expressions. `None` stands for `*`.
    pub items: Vec<Option<Expression>>,
    /// This is the condition of WHERE.
    pub filter: Option<Expression>,
}

impl Query {
    pub(crate) fn new(mut ast: Box<sql::Query>) -> Result<Self, String> {
        let mut collector = Collector::default();
        if let ControlFlow::Break(message) = ast.visit(&mut collector) {
            return Err(message);
        }
        Ok(Self {
            reads_places: name_places(&mut ast),
            ast,
            relations: collector.relations,
            spellings: collector.spellings,
        })
    }

    /// Returns the table name that stands for the relation with this index.
    pub fn placeholder(index: usize) -> String {
        format!("relation#{index}")
    }

    /// Makes a query over one stand-in table read a listing instead.
    pub(crate) fn over(mut self, listing: Listing) -> Self {
        self.relations[0] = Relation::Listing(listing);
        self
    }

    /// Replaces each `@@name`, and each call without arguments that `value_of` knows as `name()`.
    pub fn with_session_values(&self, value_of: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut query = self.clone();
        try_change_each(&mut query.ast, |expr| put_session_value(expr, &value_of))?;
        Ok(query)
    }

    /// Makes a query over one stand-in table into SHOW LOAD.
    pub(crate) fn over_loads(mut self, database: Option<DatabaseName>) -> Self {
        let mut label = None;
        if let Some(select) = self.ast.body.as_select()
            && let Some(filter) = &select.selection
        {
            label = required_label(filter);
        }
        change_each(&mut self.ast, loosen_load_condition);
        self.over(Listing::Loads { database, label })
    }

    /// Returns the query with a LIMIT, unless it has one.
    pub fn with_default_limit(&self, rows: u64) -> Self {
        let mut query = self.clone();
        let rows = Expr::value(sql::Value::Number(rows.to_string(), false));
        match &mut query.ast.limit_clause {
            Some(sql::LimitClause::LimitOffset { limit, .. }) => drop(limit.get_or_insert(rows)),
            Some(sql::LimitClause::OffsetCommaLimit { .. }) => {}
            absent => {
                *absent = Some(sql::LimitClause::LimitOffset {
                    limit: Some(rows),
                    offset: None,
                    limit_by: Vec::new(),
                });
            }
        }
        query
    }

    /// Returns the query as DataFusion plans it.
    pub fn statement(&self) -> Result<sql::Statement> {
        let mut ast = self.ast.clone();
        if self.reads_places {
            stars::hide_places(&mut ast, &self.relations);
        }
        rewrite(&mut ast)?;
        Ok(sql::Statement::Query(ast))
    }

    /// Returns whether one of the query's results is just `input_file_name()`.
    pub fn selects_file_name(&self) -> bool {
        let Some(select) = self.ast.body.as_select() else {
            return false;
        };
        select.projection.iter().any(|item| {
            matches!(item, SelectItem::ExprWithAlias { expr: Expr::Identifier(name), .. } if name.value == FILE_NAME)
        })
    }

    /// Returns the query with `input_file_name()` as one more result, unless it is a UNION or the
    /// like.
    pub fn with_file_name(&self) -> Option<Self> {
        let mut query = self.clone();
        let SetExpr::Select(select) = &mut *query.ast.body else {
            return None;
        };
        let name = sql::Ident::with_quote('`', FILE_NAME);
        select.projection.push(SelectItem::ExprWithAlias {
            expr: Expr::Identifier(name.clone()),
            alias: name,
        });
        query.reads_places = true;
        Some(query)
    }

    /// Estimates what the query's expressions add to each row that it reads.
    pub fn growth(&self) -> Growth {
        Size::of(&self.ast, &HashMap::new()).growth()
    }

    /// Returns whether the query does nothing but count all the rows of one relation.
    pub fn is_plain_count(&self) -> bool {
        let Some(select) = self.ast.body.as_select() else {
            return false;
        };
        let is_count = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { expr, .. } => {
                matches!(&*expr.to_string().to_lowercase(), "count(*)" | "count(1)")
            }
            _ => false,
        };
        select.projection.iter().all(is_count)
            && self
                .as_simple()
                .is_some_and(|simple| simple.filter.is_none())
    }

    /// Makes a plain count into the query that gives this answer, and reads nothing.
    pub fn with_count(&self, count: u64) -> Self {
        let mut query = self.clone();
        query.relations.clear();
        if let SetExpr::Select(select) = &mut *query.ast.body {
            select.from.clear();
            for item in &mut select.projection {
                if let SelectItem::ExprWithAlias { expr, .. } = item {
                    *expr = Expr::value(sql::Value::Number(count.to_string(), false));
                }
            }
        }
        query
    }

    /// Returns the query's text without its relations, and so without credentials.
    pub fn text(&self) -> String {
        printable(&self.ast).to_string()
    }

    /// Returns the parts of the query, if it reads one relation and has no clause but WHERE. It may
    /// still aggregate.
    pub fn as_simple(&self) -> Option<SimpleSelect> {
        let SetExpr::Select(select) = &*self.ast.body else {
            return None;
        };
        if self.relations.len() != 1 || select.from.len() != 1 {
            return None;
        }
        let relation = &select.from[0].relation;
        let TableFactor::Table {
            alias: Some(alias),
            sample: None,
            ..
        } = relation
        else {
            return None;
        };
        // Any other clause, known today or not, shows in the text.
        let projection: Vec<String> = select
            .projection
            .iter()
            .map(SelectItem::to_string)
            .collect();
        let mut simple_text = format!("SELECT {} FROM {relation}", projection.join(", "));
        if let Some(filter) = &select.selection {
            simple_text += &format!(" WHERE {filter}");
        }
        if self.ast.to_string() != simple_text || !alias.columns.is_empty() {
            return None;
        }
        let table = &alias.name.value;
        let mut items = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    items.push(Some(Expression::without_table(expr, table)));
                }
                wildcard if wildcard.to_string().ends_with('*') => items.push(None),
                _ => return None,
            }
        }
        let filter = select
            .selection
            .as_ref()
            .map(|filter| Expression::without_table(filter, table));
        Some(SimpleSelect { items, filter })
    }
}

/// Replaces the expression with its value, if it is `@@name` or a call that `value_of` knows.
fn put_session_value(expr: &mut Expr, value_of: impl Fn(&str) -> Option<String>) -> Result<()> {
    let value = match &*expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
            let Some(name) = variable_name(&expr.to_string()) else {
                return Ok(());
            };
            let Some(value) = value_of(&name) else {
                return Err(Error::new(
                    ErrorKind::MissingSetting,
                    format_args!("unknown setting {name}"),
                ));
            };
            value
        }
        Expr::Function(call) if call.args.to_string().len() <= "()".len() => {
            let Some(value) = value_of(&format!("{}()", call.name).to_lowercase()) else {
                return Ok(());
            };
            value
        }
        _ => return Ok(()),
    };
    if value.parse::<u32>().is_ok() {
        *expr = Expr::value(sql::Value::Number(value, false));
    } else {
        *expr = text_literal(value);
    }
    Ok(())
}

/// Applies SHOW LOAD's rules: a state ignores case, and a LIKE without `%` means "contains".
fn loosen_load_condition(expr: &mut Expr) {
    match expr {
        Expr::BinaryOp { left, right, .. } => {
            if let Expr::Identifier(name) = &**left
                && name.value.eq_ignore_ascii_case("state")
                && let Some(state) = literal_text(right)
            {
                **right = text_literal(state.to_uppercase());
            }
        }
        Expr::Like { pattern, .. } => {
            if let Some(part) = literal_text(pattern)
                && !part.contains('%')
            {
                **pattern = text_literal(format!("%{part}%"));
            }
        }
        _ => {}
    }
}

/// Returns the name in `@@name` or `@@session.name`, in lower case.
pub(crate) fn variable_name(text: &str) -> Option<String> {
    let name = text.strip_prefix("@@")?.to_lowercase();
    for scope in ["session.", "local."] {
        if let Some(unscoped) = name.strip_prefix(scope) {
            return Some(unscoped.to_owned());
        }
    }
    Some(name)
}

/// Returns the label that a filter demands with `label = '...'`, if it does.
fn required_label(filter: &Expr) -> Option<String> {
    let Expr::BinaryOp { left, op, right } = filter else {
        return None;
    };
    if *op == BinaryOperator::And {
        return required_label(left).or(required_label(right));
    }
    if *op == BinaryOperator::Eq
        && left.to_string().eq_ignore_ascii_case("label")
        && right.to_string().starts_with('\'')
    {
        return literal_text(right);
    }
    None
}
