//! EXPLAIN of a load: its operators under Doris's names, and where each column comes from.

use crate::{Feed, LoadPlan, Mapping, SourcePlan, Table, TablePlan, quote_text};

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

/// Returns the lines that say how each table is partitioned, and what feeds each of its columns.
pub fn mappings(plan: &LoadPlan) -> Vec<String> {
    let mut lines = Vec::new();
    for source in &plan.sources {
        let target = &plan.tables[source.table];
        let table = &target.table;
        lines.push(format!("table {}: {}", table.name, partitioning(table)));
        for (index, column) in table.columns.iter().enumerate() {
            lines.push(format!(
                "  {} {} <- {}",
                column.name,
                column.kind,
                feed_of(source, target, index)
            ));
        }
    }
    if let Some(name) = &plan.settings.rejects_table {
        lines.push(format!("bad rows go to {name}"));
    }
    lines
}

fn partitioning(table: &Table) -> String {
    let mut keys = Vec::new();
    if let Some(named) = table.named_partitions() {
        keys.push(format!("named partitions of {}", named.columns.join(", ")));
    }
    for field in &table.partitioning {
        keys.push(table.describe_field(field));
    }
    if let Some(bucketing) = table.bucketing() {
        keys.push(format!("{} buckets", bucketing.buckets));
    }
    if keys.is_empty() {
        return "not partitioned".to_owned();
    }
    format!("partitioned by {}", keys.join(", "))
}

fn feed_of(source: &SourcePlan, target: &TablePlan, column: usize) -> String {
    let feed = match &source.mapping.feeds[column] {
        Feed::Decoded(wanted) => {
            let spec = &source.specs[0];
            let field = spec.wanted[*wanted].field;
            format!("field {}, {}", field + 1, spec.fields[field].name)
        }
        Feed::Step(step) => source.mapping.steps[*step].expression.sql().to_owned(),
        Feed::Constant(Some(text)) => quote_text(text),
        Feed::Constant(None) => "NULL".to_owned(),
    };
    if target.partial.kept.contains(&column) {
        return format!("the value that its key has, or else {feed}");
    }
    feed
}
