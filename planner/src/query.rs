//! A SELECT, with the tables and table functions that it reads taken out for the engine to resolve.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use serde::Serialize;
use sqlparser::ast::{
    self as sql, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, SelectItem, SetExpr,
    TableFactor, VisitMut, VisitorMut,
};
use tideload_base::{DatabaseName, Error, Properties, Result, TableName};

use crate::expr::{Expression, literal_text, printable, rewrite};
use crate::parse::{Qualifier, unfold_qualifiers};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Relation {
    /// `t`, or with a suffix `t$files`.
    Table {
        name: TableName,
        suffix: Option<String>,
        qualifiers: Vec<Qualifier>,
    },
    Function {
        name: String,
        arguments: Properties,
    },
    Listing(Listing),
}

/// What a SHOW statement selects from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Listing {
    /// With `label`, the query wants no others.
    Loads {
        database: Option<DatabaseName>,
        label: Option<String>,
    },
    Variables,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// Relation number `n` is the table [`Query::placeholder`]`(n)` here. Names are in lower case.
    ast: Box<sql::Query>,
    pub relations: Vec<Relation>,
    /// Aliases as the user spelt them, by their lower case.
    pub spellings: HashMap<String, String>,
}

/// A scan, a filter and a projection: what the dataflow can run by itself.
pub struct SimpleSelect {
    /// `None` stands for `*`.
    pub items: Vec<Option<Expression>>,
    pub filter: Option<Expression>,
}

impl Query {
    pub(crate) fn new(mut ast: Box<sql::Query>) -> Result<Self, String> {
        let mut collector = Collector::default();
        if let ControlFlow::Break(message) = ast.visit(&mut collector) {
            return Err(message);
        }
        Ok(Self {
            ast,
            relations: collector.relations,
            spellings: collector.spellings,
        })
    }

    pub fn placeholder(index: usize) -> String {
        format!("relation#{index}")
    }

    /// Of a query over one stand-in table.
    pub(crate) fn over(mut self, listing: Listing) -> Self {
        self.relations[0] = Relation::Listing(listing);
        self
    }

    /// Replaces each `@@name`, and each call without arguments that `value_of` knows as `name()`.
    pub fn with_session_values(&self, value_of: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut query = self.clone();
        let unknown = sql::visit_expressions_mut(&mut query.ast, |expr| {
            let value = match expr {
                Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                    match variable_name(&expr.to_string()) {
                        Some(name) => Some(
                            value_of(&name)
                                .map_or(ControlFlow::Break(name), ControlFlow::Continue)?,
                        ),
                        None => None,
                    }
                }
                Expr::Function(call) if call.args.to_string().len() <= "()".len() => {
                    value_of(&format!("{}()", call.name).to_lowercase())
                }
                _ => None,
            };
            match value {
                Some(digits) if digits.parse::<u32>().is_ok() => {
                    *expr = Expr::value(sql::Value::Number(digits, false))
                }
                Some(text) => *expr = Expr::value(sql::Value::SingleQuotedString(text)),
                None => {}
            }
            ControlFlow::Continue(())
        });
        unknown.break_value().map_or(Ok(query), |name| {
            Err(Error::statement(format_args!("unknown setting {name}")))
        })
    }

    /// Makes a query over one stand-in table into SHOW LOAD, where a state ignores case and a LIKE without `%` means "contains".
    pub(crate) fn over_loads(mut self, database: Option<DatabaseName>) -> Self {
        let filter = self
            .ast
            .body
            .as_select()
            .and_then(|select| select.selection.as_ref());
        self.relations[0] = Relation::Listing(Listing::Loads {
            database,
            label: filter.and_then(required_label),
        });
        let _ = sql::visit_expressions_mut(&mut self.ast, |expr| {
            let text = |value: String| Box::new(Expr::value(sql::Value::SingleQuotedString(value)));
            match expr {
                Expr::BinaryOp { left, right, .. } if matches!(&**left, Expr::Identifier(name) if name.value.eq_ignore_ascii_case("state")) =>
                {
                    *right = literal_text(right)
                        .map_or(right.clone(), |state| text(state.to_uppercase()));
                }
                Expr::Like { pattern, .. } => {
                    *pattern = literal_text(pattern)
                        .filter(|part| !part.contains('%'))
                        .map_or(pattern.clone(), |part| text(format!("%{part}%")));
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        self
    }

    /// The query as DataFusion plans it.
    pub fn statement(&self) -> Result<sql::Statement> {
        let mut ast = self.ast.clone();
        rewrite(&mut ast)?;
        Ok(sql::Statement::Query(ast))
    }

    /// The text without its relations, and so without credentials.
    pub fn text(&self) -> String {
        printable(&self.ast).to_string()
    }

    /// The parts of the query if it reads one relation and has no clause but WHERE. It may still aggregate.
    pub fn as_simple(&self) -> Option<SimpleSelect> {
        let SetExpr::Select(select) = &*self.ast.body else {
            return None;
        };
        let ([_], [from]) = (&self.relations[..], &select.from[..]) else {
            return None;
        };
        let TableFactor::Table {
            alias: Some(alias),
            sample: None,
            ..
        } = &from.relation
        else {
            return None;
        };
        // Any other clause, known today or not, shows in the text.
        let items: Vec<String> = select
            .projection
            .iter()
            .map(SelectItem::to_string)
            .collect();
        let filter = select
            .selection
            .as_ref()
            .map(|filter| format!(" WHERE {filter}"))
            .unwrap_or_default();
        if self.ast.to_string()
            != format!("SELECT {} FROM {}{filter}", items.join(", "), from.relation)
            || !alias.columns.is_empty()
        {
            return None;
        }
        let unqualified = |expr: &Expr| {
            let mut expr = expr.clone();
            let _ = sql::visit_expressions_mut(&mut expr, |expr| {
                if let Expr::CompoundIdentifier(parts) = expr
                    && parts[0].value.to_lowercase() == alias.name.value
                {
                    parts.remove(0);
                    if let [only] = &parts[..] {
                        *expr = Expr::Identifier(only.clone());
                    }
                }
                ControlFlow::<()>::Continue(())
            });
            Expression::new(&expr)
        };
        let items = select.projection.iter().map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                Some(Some(unqualified(expr)))
            }
            wildcard => wildcard.to_string().ends_with('*').then_some(None),
        });
        Some(SimpleSelect {
            items: items.collect::<Option<_>>()?,
            filter: select.selection.as_ref().map(unqualified),
        })
    }
}

/// The name in `@@name` or `@@session.name`.
pub(crate) fn variable_name(text: &str) -> Option<String> {
    let name = text.strip_prefix("@@")?.to_lowercase();
    Some(
        name.strip_prefix("session.")
            .or(name.strip_prefix("local."))
            .unwrap_or(&name)
            .to_owned(),
    )
}

fn required_label(filter: &Expr) -> Option<String> {
    match filter {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => required_label(left).or(required_label(right)),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } if left.to_string().eq_ignore_ascii_case("label") => {
            literal_text(right).filter(|_| right.to_string().starts_with('\''))
        }
        _ => None,
    }
}

#[derive(Default)]
struct Collector {
    relations: Vec<Relation>,
    spellings: HashMap<String, String>,
    common_tables: HashSet<String>,
}

fn lower(name: &mut Ident) {
    name.value = name.value.to_lowercase();
}

impl Collector {
    /// Gives each computed column its text as a name, and drops FROM DUAL, as MySQL does.
    fn name_columns(&mut self, body: &mut SetExpr) {
        match body {
            SetExpr::SetOperation { left, right, .. } => [left, right]
                .into_iter()
                .for_each(|side| self.name_columns(side)),
            SetExpr::Select(select) => {
                select
                    .from
                    .pop_if(|from| from.to_string().eq_ignore_ascii_case("dual"));
                let mut taken = HashSet::new();
                for item in &mut select.projection {
                    if let SelectItem::UnnamedExpr(expr) = item {
                        let (mut name, is_column) = match expr {
                            Expr::Identifier(_) | Expr::CompoundIdentifier(_)
                                if expr.to_string().starts_with("@@") =>
                            {
                                (expr.to_string(), false)
                            }
                            Expr::Identifier(name) => (name.value.clone(), true),
                            Expr::CompoundIdentifier(parts) => {
                                (parts[parts.len() - 1].value.clone(), true)
                            }
                            _ => (expr.to_string(), false),
                        };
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
}

fn function_arguments(arguments: &[FunctionArg]) -> Result<Properties, String> {
    let text = |expr: &Expr| {
        if let Expr::Identifier(name) = expr {
            Some(name.value.clone())
        } else {
            literal_text(expr)
        }
    };
    let pair = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        })) => text(left).zip(text(right)),
        _ => None,
    };
    let pairs = arguments.iter().map(pair).collect::<Option<_>>();
    pairs.map(Properties).ok_or_else(|| {
        r#"the arguments of a table function are pairs such as "format" = "csv""#.to_owned()
    })
}

impl VisitorMut for Collector {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut sql::Query) -> ControlFlow<String> {
        for common in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            lower(&mut common.alias.name);
            self.common_tables.insert(common.alias.name.value.clone());
        }
        self.name_columns(&mut query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<String> {
        let mut qualifiers = Vec::new();
        if let TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } = factor
        {
            qualifiers = unfold_qualifiers(&mut alias.name.value);
            lower(&mut alias.name);
        }
        let misplaced = || {
            ControlFlow::Break("TABLESAMPLE and AS OF follow the name of a stored table".to_owned())
        };
        let TableFactor::Table {
            name,
            alias,
            args,
            sample,
            partitions,
            ..
        } = factor
        else {
            return if qualifiers.is_empty() {
                ControlFlow::Continue(())
            } else {
                misplaced()
            };
        };
        if sample.is_some() || !partitions.is_empty() {
            return ControlFlow::Break(
                "SAMPLE and PARTITION are not supported in a query: select rows with WHERE".into(),
            );
        }
        let parts = name
            .0
            .iter()
            .filter_map(|part| Some(part.as_ident()?.value.clone()))
            .map(|mut part| {
                qualifiers.extend(unfold_qualifiers(&mut part));
                part.to_lowercase()
            });
        let Some(TableName {
            database,
            table: last,
        }) = TableName::from_parts(parts.collect())
        else {
            return ControlFlow::Break("a table is named catalog.database.table".into());
        };
        if !qualifiers.is_empty()
            && (args.is_some() || (database.is_none() && self.common_tables.contains(&last)))
        {
            return misplaced();
        }
        let relation = match args.take() {
            Some(arguments) => match function_arguments(&arguments.args) {
                Ok(arguments) => Relation::Function {
                    name: last.clone(),
                    arguments,
                },
                Err(message) => return ControlFlow::Break(message),
            },
            None if database.is_none() && self.common_tables.contains(&last) => {
                *name = vec![Ident::with_quote('`', last)].into();
                return ControlFlow::Continue(());
            }
            None => {
                let (table, suffix) = last
                    .split_once('$')
                    .map_or((last.as_str(), None), |(table, suffix)| {
                        (table, Some(suffix.to_owned()))
                    });
                Relation::Table {
                    name: TableName {
                        database,
                        table: table.to_owned(),
                    },
                    suffix,
                    qualifiers,
                }
            }
        };
        *name = vec![Ident::with_quote(
            '`',
            Query::placeholder(self.relations.len()),
        )]
        .into();
        alias.get_or_insert(sql::TableAlias {
            explicit: true,
            name: Ident::with_quote('`', last),
            columns: Vec::new(),
            at: None,
        });
        self.relations.push(relation);
        ControlFlow::Continue(())
    }
}
