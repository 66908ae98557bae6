//! Prints a table as the statement that would make it.

use tideload_base::{ColumnType, Properties};
use tideload_routing::{PartitionField, Transform};

use tideload_formats::encode::DelimitedText;

use super::{
    Column, ColumnDefault, Doris, Hive, Limit, NamedPartitions, OnDemand, PartitionValues, SortKey,
    Table,
};
use crate::syntax::{quote_name, quote_text};

/// Prints each item, with commas between them.
fn listed<T>(items: impl IntoIterator<Item = T>, print: impl Fn(T) -> String) -> String {
    items.into_iter().map(print).collect::<Vec<_>>().join(", ")
}

fn name_list(names: &[String]) -> String {
    listed(names, |name| quote_name(name))
}

/// Returns a COMMENT clause with a space before it, or nothing.
fn comment(comment: &Option<String>) -> String {
    match comment {
        Some(text) => format!(" COMMENT {}", quote_text(text)),
        None => String::new(),
    }
}

/// Spells a separator or an escape of a Hive table, in octal if it does not print.
fn hive_byte(byte: u8) -> String {
    if byte.is_ascii_graphic() {
        quote_text(&char::from(byte).to_string())
    } else {
        format!("'\\{byte:03o}'")
    }
}

fn named_partitions_clause(partitions: &NamedPartitions) -> String {
    let auto = match partitions.on_demand {
        Some(OnDemand::AutoRange(_) | OnDemand::AutoList) => "AUTO ",
        Some(OnDemand::Dynamic(_)) | None => "",
    };
    let kind = if partitions.is_range { "RANGE" } else { "LIST" };
    let mut fields = name_list(&partitions.columns);
    if let Some(OnDemand::AutoRange(unit)) = &partitions.on_demand {
        fields = format!("date_trunc({fields}, '{}')", unit.name());
    }
    let mut declared = Vec::new();
    for partition in &partitions.declared {
        let name = quote_name(&partition.name);
        declared.push(format!("\n  PARTITION {name} {}", partition.values));
    }
    format!(
        "{auto}PARTITION BY {kind} ({fields}) ({})",
        declared.join(",")
    )
}

fn tuple(limits: &[Limit]) -> String {
    let limit = |limit: &Limit| match limit {
        Limit::Null => "NULL".to_owned(),
        Limit::Max => "MAXVALUE".to_owned(),
        Limit::Value(text) => quote_text(text),
    };
    format!("({})", listed(limits, limit))
}

impl std::fmt::Display for PartitionValues {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Range(lower, upper) if lower.is_empty() => {
                write!(out, "VALUES LESS THAN {}", tuple(upper))
            }
            Self::Range(lower, upper) => write!(out, "VALUES [{}, {})", tuple(lower), tuple(upper)),
            Self::List(tuples) if tuples.is_empty() => Ok(()),
            Self::List(tuples) => write!(
                out,
                "VALUES IN ({})",
                listed(tuples, |limits| tuple(limits))
            ),
        }
    }
}

impl Table {
    /// Returns a partition field as CREATE TABLE spells it.
    pub fn describe_field(&self, field: &PartitionField) -> String {
        let column = quote_name(&self.columns[field.column].name);
        match field.transform {
            Transform::Identity => column,
            Transform::Bucket(buckets) | Transform::BucketOfUuid(buckets) => {
                format!("bucket({buckets}, {column})")
            }
            Transform::Truncate(width) => format!("truncate({width}, {column})"),
            other => format!("{other}({column})"),
        }
    }

    fn column_definition(&self, column: &Column, spelling: Spelling) -> String {
        let mut text = format!(
            "{} {}",
            quote_name(&column.name),
            type_name(&column.kind, spelling)
        );
        if let Some(doris) = &self.doris
            && let Some(aggregate) = doris.aggregates.get(&column.name)
        {
            text += &format!(" {}", aggregate.name());
        }
        if !column.is_nullable {
            text += " NOT NULL";
        }
        match &column.default {
            None => {}
            Some(ColumnDefault::Value(value)) => text += &format!(" DEFAULT {}", quote_text(value)),
            Some(ColumnDefault::CurrentDate) => text += " DEFAULT CURRENT_DATE",
            Some(ColumnDefault::CurrentTimestamp) => text += " DEFAULT CURRENT_TIMESTAMP",
        }
        text + &comment(&column.comment)
    }

    fn order_list(&self) -> String {
        listed(&self.order, |key| self.describe_sort_key(key))
    }

    /// NULLs are the least values by default, so only the other order is spelt out.
    fn describe_sort_key(&self, key: &SortKey) -> String {
        let mut text = self.describe_field(&key.field);
        if key.is_descending {
            text += " DESC";
            if key.are_nulls_first {
                text += " NULLS FIRST";
            }
        } else if !key.are_nulls_first {
            text += " NULLS LAST";
        }
        text
    }

    /// Returns the CREATE TABLE statement that would make this table.
    pub fn create_statement(&self) -> String {
        self.create_statement_in(Spelling::Own)
    }

    /// Returns the same statement, with a choice of names for the types.
    pub fn create_statement_in(&self, spelling: Spelling) -> String {
        let mut columns = Vec::new();
        for column in self.visible() {
            if column < self.stored_columns() {
                columns.push(format!(
                    "  {}",
                    self.column_definition(&self.columns[column], spelling)
                ));
            }
        }
        let external = if self.is_external() { "EXTERNAL " } else { "" };
        let mut clauses = vec![format!(
            "CREATE {external}TABLE {} (\n{}\n){}",
            quote_name(&self.name.table),
            columns.join(",\n"),
            comment(&self.comment)
        )];
        let mut properties = self.properties.clone();
        if let Some(hive) = &self.hive {
            clauses.extend(self.hive_clauses(hive));
        } else if let Some(doris) = &self.doris {
            clauses.extend(self.doris_clauses(doris));
            self.add_distribution_column(doris, &mut properties);
        } else {
            self.add_order_clause(&mut clauses);
            self.add_partition_clause(&self.partitioning, &mut clauses);
        }
        if !properties.0.is_empty() {
            let mut lines = Vec::new();
            for (key, value) in &properties.0 {
                lines.push(format!("  {} = {}", quote_text(key), quote_text(value)));
            }
            clauses.push(format!("PROPERTIES (\n{}\n)", lines.join(",\n")));
        }
        if spelling == Spelling::Mysql {
            // SQLAlchemy takes each further line for a column or a key.
            let rest = clauses.split_off(1);
            clauses.extend(rest.iter().map(|clause| clause.replace("\n", "")));
            return clauses.join(" ");
        }
        clauses.join("\n")
    }

    fn add_order_clause(&self, clauses: &mut Vec<String>) {
        if !self.order.is_empty() {
            clauses.push(format!("ORDER BY ({})", self.order_list()));
        }
    }

    fn add_partition_clause(&self, fields: &[PartitionField], clauses: &mut Vec<String>) {
        if !fields.is_empty() {
            let fields = listed(fields, |field| self.describe_field(field));
            clauses.push(format!("PARTITION BY LIST ({fields}) ()"));
        }
    }

    fn hive_clauses(&self, hive: &Hive) -> Vec<String> {
        let mut clauses = Vec::new();
        let partition_columns = &self.columns[self.stored_columns()..];
        if !partition_columns.is_empty() {
            let columns = listed(partition_columns, |column| {
                self.column_definition(column, Spelling::Own)
            });
            clauses.push(format!("PARTITIONED BY ({columns})"));
        }
        if let Some(bucketing) = &hive.bucketing {
            let columns = listed(&bucketing.columns, |column| {
                quote_name(&self.columns[*column].name)
            });
            let mut clause = format!("CLUSTERED BY ({columns})");
            if !self.order.is_empty() {
                clause += &format!(" SORTED BY ({})", self.order_list());
            }
            clause += &format!(" INTO {} BUCKETS", bucketing.buckets);
            clauses.push(clause);
        }
        let separator = hive_byte(hive.text.separator);
        let mut row_format = format!("ROW FORMAT DELIMITED FIELDS TERMINATED BY {separator}");
        if let Some(escape) = hive.text.escape {
            row_format += &format!(" ESCAPED BY {}", hive_byte(escape));
        }
        let usual = DelimitedText::default();
        if hive.text.collection_separator != usual.collection_separator {
            row_format += &format!(
                " COLLECTION ITEMS TERMINATED BY {}",
                hive_byte(hive.text.collection_separator)
            );
        }
        if hive.text.map_key_separator != usual.map_key_separator {
            row_format += &format!(
                " MAP KEYS TERMINATED BY {}",
                hive_byte(hive.text.map_key_separator)
            );
        }
        row_format += &format!(" NULL DEFINED AS {}", quote_text(&hive.text.null));
        clauses.push(row_format);
        clauses.push(format!("STORED AS {:?}", hive.stored_as).to_uppercase());
        clauses
    }

    fn doris_clauses(&self, doris: &Doris) -> Vec<String> {
        let mut clauses = Vec::new();
        if doris.partitions.is_some() {
            clauses.push("ENGINE=OLAP".to_owned());
        }
        // A table with a key is sorted by it, and takes no ORDER BY.
        if doris.keys.is_empty() {
            self.add_order_clause(&mut clauses);
        } else {
            let model = format!("{:?}", doris.model).to_uppercase();
            clauses.push(format!("{model} KEY ({})", name_list(&doris.keys)));
        }
        match &doris.partitions {
            Some(partitions) => clauses.push(named_partitions_clause(partitions)),
            None => self.add_partition_clause(self.fields_before_bucket(), &mut clauses),
        }
        if let Some(buckets) = doris.buckets {
            let how = if doris.hashed_by.is_empty() {
                "RANDOM".to_owned()
            } else {
                format!("HASH ({})", name_list(&doris.hashed_by))
            };
            clauses.push(format!("DISTRIBUTED BY {how} BUCKETS {buckets}"));
        }
        clauses
    }

    /// Records which column is bucketed, if DISTRIBUTED BY HASH names several.
    fn add_distribution_column(&self, doris: &Doris, properties: &mut Properties) {
        if doris.hashed_by.len() > 1
            && let Some(bucket) = self.partitioning.last()
        {
            let column = self.columns[bucket.column].name.clone();
            properties.0.insert("distribution_column".into(), column);
        }
    }
}

impl Column {
    /// Returns the default as DESCRIBE shows it.
    pub fn default_text(&self) -> Option<String> {
        match self.default.as_ref()? {
            ColumnDefault::Value(value) => Some(value.clone()),
            ColumnDefault::CurrentDate => Some("CURRENT_DATE".to_owned()),
            ColumnDefault::CurrentTimestamp => Some("CURRENT_TIMESTAMP".to_owned()),
        }
    }
}

/// Says how the types of columns are printed. Both spellings parse back as the same type.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// The types have the names of the manual.
    Own,
    /// A type has MySQL's name, in lower case, if there is one. SQLAlchemy reads only those.
    Mysql,
}

fn type_name(kind: &ColumnType, spelling: Spelling) -> String {
    if spelling == Spelling::Own || kind.is_nested() {
        return kind.to_string();
    }
    let of_mysql = kind.mysql_name();
    if *kind == ColumnType::TimestampTz {
        "timestamp with time zone".to_owned()
    } else if crate::parse_type(&of_mysql).is_ok_and(|parsed| parsed == *kind) {
        of_mysql
    } else {
        kind.to_string().to_lowercase()
    }
}
