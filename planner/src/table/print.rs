//! Prints a table as the statement that would make it.

use tideload_routing::{PartitionField, Transform};

use super::*;

fn listed<T>(items: impl IntoIterator<Item = T>, print: impl Fn(T) -> String) -> String {
    items.into_iter().map(print).collect::<Vec<_>>().join(", ")
}

fn comment(comment: &Option<String>) -> String {
    comment
        .as_ref()
        .map(|text| format!(" COMMENT {}", quote_text(text)))
        .unwrap_or_default()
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
    /// A partition field as CREATE TABLE spells it.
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

    fn column_definition(&self, column: &Column) -> String {
        let default = match &column.default {
            None => String::new(),
            Some(ColumnDefault::Value(value)) => format!(" DEFAULT {}", quote_text(value)),
            Some(ColumnDefault::CurrentDate) => " DEFAULT CURRENT_DATE".into(),
            Some(ColumnDefault::CurrentTimestamp) => " DEFAULT CURRENT_TIMESTAMP".into(),
        };
        let aggregate = self
            .doris
            .as_ref()
            .and_then(|doris| doris.aggregates.get(&column.name));
        let aggregate = aggregate
            .map(|aggregate| format!(" {}", aggregate.name()))
            .unwrap_or_default();
        let null = if column.is_nullable { "" } else { " NOT NULL" };
        format!(
            "{} {}{aggregate}{null}{default}{}",
            quote_name(&column.name),
            column.kind,
            comment(&column.comment)
        )
    }

    fn order_list(&self) -> String {
        listed(&self.order, |key| {
            let nulls = [" NULLS LAST", " NULLS FIRST"][usize::from(key.are_nulls_first)];
            let nulls = if key.are_nulls_first == key.is_descending {
                nulls
            } else {
                ""
            };
            format!(
                "{}{}{nulls}",
                self.describe_field(&key.field),
                if key.is_descending { " DESC" } else { "" }
            )
        })
    }

    pub fn create_statement(&self) -> String {
        let stored = self
            .visible()
            .filter(|column| *column < self.stored_columns());
        let columns: Vec<_> = stored
            .map(|column| format!("  {}", self.column_definition(&self.columns[column])))
            .collect();
        let external = if self.hive.as_ref().is_some_and(|hive| hive.is_external) {
            "EXTERNAL "
        } else {
            ""
        };
        let head = format!(
            "CREATE {external}TABLE {} (\n{}\n){}",
            quote_name(&self.name.table),
            columns.join(",\n"),
            comment(&self.comment)
        );
        let mut properties = self.properties.clone();
        let clauses = match (&self.hive, &self.doris) {
            (Some(hive), _) => self.hive_clauses(hive),
            (_, Some(doris)) => self.doris_clauses(doris, &mut properties),
            _ => self.iceberg_clauses(&self.partitioning, true),
        };
        let properties: Vec<_> = properties
            .0
            .iter()
            .map(|(key, value)| format!("  {} = {}", quote_text(key), quote_text(value)))
            .collect();
        let properties = (!properties.is_empty())
            .then(|| format!("PROPERTIES (\n{}\n)", properties.join(",\n")));
        [head]
            .into_iter()
            .chain(clauses)
            .chain(properties)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn iceberg_clauses(&self, fields: &[PartitionField], shows_order: bool) -> Vec<String> {
        let order = (shows_order && !self.order.is_empty())
            .then(|| format!("ORDER BY ({})", self.order_list()));
        let partitioning = format!(
            "PARTITION BY LIST ({}) ()",
            listed(fields, |field| self.describe_field(field))
        );
        order
            .into_iter()
            .chain((!fields.is_empty()).then_some(partitioning))
            .collect()
    }

    fn hive_clauses(&self, hive: &Hive) -> Vec<String> {
        let byte = |byte: u8| {
            if byte.is_ascii_graphic() {
                quote_text(&char::from(byte).to_string())
            } else {
                format!("'\\{byte:03o}'")
            }
        };
        let (mut clauses, partition_columns) = (Vec::new(), &self.columns[self.stored_columns()..]);
        if !partition_columns.is_empty() {
            clauses.push(format!(
                "PARTITIONED BY ({})",
                listed(partition_columns, |column| self.column_definition(column))
            ));
        }
        if let Some(Bucketing {
            columns, buckets, ..
        }) = &hive.bucketing
        {
            let sorted = if self.order.is_empty() {
                String::new()
            } else {
                format!(" SORTED BY ({})", self.order_list())
            };
            let columns = listed(columns, |column| quote_name(&self.columns[*column].name));
            clauses.push(format!(
                "CLUSTERED BY ({columns}){sorted} INTO {buckets} BUCKETS"
            ));
        }
        let escape = hive
            .text
            .escape
            .map(|escape| format!(" ESCAPED BY {}", byte(escape)))
            .unwrap_or_default();
        let null = quote_text(&hive.text.null);
        clauses.push(format!(
            "ROW FORMAT DELIMITED FIELDS TERMINATED BY {}{escape} NULL DEFINED AS {null}",
            byte(hive.text.separator)
        ));
        clauses.push(format!("STORED AS {:?}", hive.stored_as).to_uppercase());
        clauses
    }

    fn doris_clauses(&self, doris: &Doris, properties: &mut Properties) -> Vec<String> {
        let names = |names: &[String]| listed(names, |name| quote_name(name));
        let mut clauses =
            Vec::from_iter(doris.partitions.as_ref().map(|_| "ENGINE=OLAP".to_owned()));
        clauses.extend((!doris.keys.is_empty()).then(|| {
            format!(
                "{} KEY ({})",
                format!("{:?}", doris.model).to_uppercase(),
                names(&doris.keys)
            )
        }));
        let (plain, bucket) = self.partitioning.split_at(
            self.partitioning
                .len()
                .saturating_sub((!doris.hashed_by.is_empty()).into()),
        );
        clauses.extend(self.iceberg_clauses(
            if doris.partitions.is_some() {
                &[]
            } else {
                plain
            },
            doris.keys.is_empty(),
        ));
        if let Some(partitions) = &doris.partitions {
            let (auto, fields) = match &partitions.on_demand {
                Some(OnDemand::AutoRange(unit)) => (
                    "AUTO ",
                    format!(
                        "date_trunc({}, '{}')",
                        names(&partitions.columns),
                        unit.name()
                    ),
                ),
                Some(OnDemand::AutoList) => ("AUTO ", names(&partitions.columns)),
                _ => ("", names(&partitions.columns)),
            };
            let declared = partitions
                .declared
                .iter()
                .map(|one| format!("\n  PARTITION {} {}", quote_name(&one.name), one.values));
            let (kind, declared) = (
                if partitions.is_range { "RANGE" } else { "LIST" },
                declared.collect::<Vec<_>>().join(","),
            );
            clauses.push(format!("{auto}PARTITION BY {kind} ({fields}) ({declared})"));
        }
        let how = if doris.hashed_by.is_empty() {
            "RANDOM".to_owned()
        } else {
            format!("HASH ({})", names(&doris.hashed_by))
        };
        clauses.extend(
            doris
                .buckets
                .map(|buckets| format!("DISTRIBUTED BY {how} BUCKETS {buckets}")),
        );
        if let ([field], [_, _, ..]) = (bucket, &doris.hashed_by[..]) {
            properties.0.insert(
                "distribution_column".into(),
                self.columns[field.column].name.clone(),
            );
        }
        clauses
    }
}
