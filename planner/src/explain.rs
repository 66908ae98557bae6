//! EXPLAIN SHAPE PLAN: one operator a line, root first, under Doris's names.

use crate::{LoadPlan, Mapping, Table};

/// Returns the lines of a plan. `relation` names the operator that scans. If DataFusion runs a query in its place,
/// `query` has that query's lines.
pub fn shape(plan: &LoadPlan, relation: &str, query: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, table) in plan.tables.iter().enumerate() {
        lines.push(format!("Physical{}TableSink", kind_of(&table.table)));
        lines.push(format!(
            "--PhysicalDistribute[{}]",
            distribution(&plan.settings.exchange, &table.table)
        ));
        for source in plan.sources.iter().filter(|source| source.table == index) {
            let mut operators = operators_of(&source.mapping);
            if query.is_empty() {
                operators.push(relation.to_owned());
            }
            for (depth, operator) in operators.iter().enumerate() {
                lines.push("--".repeat(depth + 2) + operator);
            }
            for line in query {
                lines.push(format!("------{line}"));
            }
        }
    }
    lines
}

fn kind_of(table: &Table) -> &'static str {
    if table.hive.is_some() {
        "Hive"
    } else if table.doris.is_some() {
        "Olap"
    } else {
        "Iceberg"
    }
}

fn distribution<'a>(exchange: &'a str, table: &Table) -> &'a str {
    match exchange {
        "auto" | "hash" if !table.key_fields().is_empty() => {
            "DistributionSpecExternalTableSinkHashPartitioned"
        }
        "auto" | "hash" | "gather" => "DistributionSpecGather",
        "random" => "DistributionSpecHiveTableSinkUnPartitioned",
        not_in_doris => not_in_doris,
    }
}

fn operators_of(mapping: &Mapping) -> Vec<String> {
    let mut operators = Vec::new();
    if let Some(filter) = &mapping.filter {
        operators.push(format!("filter({})", filter.sql()));
    }
    operators.push("PhysicalProject".to_owned());
    if let Some(filter) = &mapping.preceding_filter {
        operators.push(format!("filter({})", filter.sql()));
    }
    operators
}
