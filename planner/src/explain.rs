//! EXPLAIN SHAPE PLAN: one operator a line, root first, under Doris's names.

use crate::LoadPlan;

/// `relation` names the operator that scans, and `query` has the lines of a query that DataFusion runs beneath it.
pub fn shape(plan: &LoadPlan, relation: &str, query: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, table) in plan.tables.iter().enumerate() {
        let distribution = match plan.settings.exchange.as_str() {
            "auto" | "hash" if !table.table.key_fields().is_empty() => {
                "DistributionSpecExternalTableSinkHashPartitioned"
            }
            "auto" | "hash" | "gather" => "DistributionSpecGather",
            "random" => "DistributionSpecHiveTableSinkUnPartitioned",
            not_in_doris => not_in_doris,
        };
        let kind = table.table.hive.as_ref().map(|_| "Hive").or(table
            .table
            .doris
            .as_ref()
            .map(|_| "Olap"));
        lines.push(format!("Physical{}TableSink", kind.unwrap_or("Iceberg")));
        lines.push(format!("--PhysicalDistribute[{distribution}]"));
        for source in plan.sources.iter().filter(|source| source.table == index) {
            let filter = |filter: &Option<crate::expr::Expression>| {
                filter
                    .as_ref()
                    .map(|filter| format!("filter({})", filter.sql()))
            };
            let scan = query.is_empty().then(|| relation.to_owned());
            let chain = [
                filter(&source.mapping.filter),
                Some("PhysicalProject".into()),
                filter(&source.mapping.preceding_filter),
                scan,
            ];
            lines.extend(
                chain
                    .into_iter()
                    .flatten()
                    .enumerate()
                    .map(|(depth, operator)| "--".repeat(depth + 2) + &operator),
            );
            lines.extend(query.iter().map(|line| format!("------{line}")));
        }
    }
    lines
}
