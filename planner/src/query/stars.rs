//! Keeps the columns that stand for `input_file_name()` and `input_line_number()` out of `*`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self as sql, ExcludeSelectItem, Ident, Select, SelectItem, SetExpr, TableFactor, VisitMut,
    VisitorMut,
};

use super::{Query, Relation};
use crate::expr::{FILE_NAME, LINE_NUMBER};

struct Hider {
    /// The placeholders of the relations that have the two columns, as a query spells them.
    with_places: Vec<String>,
}

pub(super) fn hide_places(query: &mut sql::Query, relations: &[Relation]) {
    let mut with_places = Vec::new();
    for (index, relation) in relations.iter().enumerate() {
        if relation.reads_files() {
            with_places.push(format!("`{}`", Query::placeholder(index)));
        }
    }
    let ControlFlow::Continue(()) = query.visit(&mut Hider { with_places });
}

impl VisitorMut for Hider {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut sql::Query) -> ControlFlow<Infallible> {
        self.hide_in_body(&mut query.body);
        ControlFlow::Continue(())
    }
}

impl Hider {
    fn hide_in_body(&self, body: &mut SetExpr) {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                self.hide_in_body(left);
                self.hide_in_body(right);
            }
            SetExpr::Select(select) => self.hide_in_select(select),
            _ => {}
        }
    }

    /// Returns the aliases of the select's own relations that have the two columns.
    fn aliases_in(&self, select: &Select) -> Vec<String> {
        let mut aliases = Vec::new();
        for from in &select.from {
            let joined = from.joins.iter().map(|join| &join.relation);
            for factor in std::iter::once(&from.relation).chain(joined) {
                if let TableFactor::Table {
                    name,
                    alias: Some(alias),
                    ..
                } = factor
                    && self.with_places.contains(&name.to_string())
                {
                    aliases.push(alias.name.value.clone());
                }
            }
        }
        aliases
    }

    fn hide_in_select(&self, select: &mut Select) {
        let aliases = self.aliases_in(select);
        for item in &mut select.projection {
            let options = match item {
                SelectItem::Wildcard(options) if !aliases.is_empty() => options,
                SelectItem::QualifiedWildcard(table, options) => {
                    let table = table.to_string().to_lowercase().replace('`', "");
                    if !aliases.iter().any(|alias| table == format!("{alias}.*")) {
                        continue;
                    }
                    options
                }
                _ => continue,
            };
            let hidden = [FILE_NAME, LINE_NUMBER].map(|name| Ident::with_quote('`', name));
            if let Some(except) = &mut options.opt_except {
                except.additional_elements.extend(hidden);
            } else {
                options.opt_exclude =
                    Some(ExcludeSelectItem::Multiple(hidden.map(Into::into).into()));
            }
        }
    }
}
