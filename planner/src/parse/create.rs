//! CREATE TABLE, with the clauses of Iceberg, Doris and Hive tables in any order.

use sqlparser::tokenizer::Token;
use tideload_formats::encode::DelimitedText;
use tideload_routing::Transform;

use super::column::{add_column_or_index, column_definition};
use super::embedded::query;
use super::partitions::{named_partition, partition_series};
use crate::ast::{Clustering, CreateTable, DeclaredPartition, OrderKey, TransformedColumn};
use crate::syntax::{Cursor, Fault, Parsed};
use crate::{KeyModel, OnDemand, StoredAs, Unit};

const MAX_BUCKETS: u64 = 100_000;

/// The number of buckets of a Doris table that gives none, or says BUCKETS AUTO.
const DEFAULT_BUCKETS: u32 = 10;

/// Parses `[EXTERNAL] TABLE` and all that follows it.
pub(super) fn create_table(cursor: &mut Cursor) -> Parsed<CreateTable> {
    let is_external = cursor.eat("EXTERNAL");
    cursor.expect("TABLE")?;
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.table_name()?;
    let mut table = CreateTable {
        name,
        if_not_exists,
        ..CreateTable::default()
    };
    if is_external {
        table.hive.get_or_insert_default().is_external = true;
    }
    if *cursor.peek(0) == Token::LParen && !cursor.is_at_query() {
        cursor.list(|cursor| add_column_or_index(cursor, &mut table))?;
    }
    clauses(cursor, &mut table)?;
    if table.columns.is_empty() {
        if !cursor.eat("AS") && !cursor.is_at_query() {
            return Err(cursor.expected("columns in brackets, or AS SELECT"));
        }
        table.query = Some(query(cursor)?);
    }
    Ok(table)
}

/// Parses the clauses after the column list. Each kind may come once.
fn clauses(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<()> {
    let mut seen = Vec::new();
    loop {
        let place = cursor.place();
        let first_word = cursor.peek(0).to_string().to_uppercase();
        let was_clause = common_clause(cursor, table)?
            || doris_clause(cursor, table)?
            || hive_clause(cursor, table)?;
        if !was_clause {
            return Ok(());
        }
        let clause = match first_word.as_str() {
            "AUTO" | "PARTITIONED" => "PARTITION".to_owned(),
            "DUPLICATE" | "UNIQUE" | "AGGREGATE" => "KEY".to_owned(),
            _ => first_word,
        };
        if seen.contains(&clause) {
            let message = format!("the table has two {clause} clauses");
            return Err(Fault::at(place, message));
        }
        seen.push(clause);
    }
}

/// Parses a clause that is not only Doris's or only Hive's. Returns whether there was one.
fn common_clause(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<bool> {
    if cursor.eat_any(&["ENGINE", "USING"]) {
        cursor.eat_token(Token::Eq);
        if cursor.eat("HIVE") {
            table.hive.get_or_insert_default().is_doris_style = true;
        } else if cursor.eat("OLAP") {
            table.doris.get_or_insert_default().is_olap = true;
        } else if !cursor.eat("ICEBERG") {
            return Err(cursor.expected("ICEBERG, OLAP or HIVE"));
        }
    } else if cursor.eat("COMMENT") {
        table.comment = Some(cursor.text()?);
    } else if cursor.eat("ORDER BY") {
        table.order = cursor.list(order_key)?;
    } else if cursor.eat("PARTITIONED BY") {
        // Hive declares new columns here, each with a type. Iceberg names existing ones.
        let has_types = matches!(cursor.peek(2), Token::Word(_));
        if has_types {
            let columns = cursor.list(|cursor| Ok(column_definition(cursor)?.column))?;
            table.hive.get_or_insert_default().partition_columns = columns;
        } else {
            table.partitioning = cursor.list(partition_field)?;
        }
    } else if cursor.is_at("PARTITION BY") || cursor.is_at("AUTO PARTITION BY") {
        partition_by(cursor, table)?;
    } else if cursor.eat("LOCATION") {
        table.properties.0.insert("location".into(), cursor.text()?);
    } else if cursor.eat_any(&["PROPERTIES", "TBLPROPERTIES"]) {
        table.properties.0.extend(cursor.properties()?.0);
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Parses Doris's key or distribution. Returns whether there was one.
fn doris_clause(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<bool> {
    let models = [
        ("DUPLICATE KEY", KeyModel::Duplicate),
        ("UNIQUE KEY", KeyModel::Unique),
        ("AGGREGATE KEY", KeyModel::Aggregate),
    ];
    cursor.refuse(
        &["ROLLUP", "CLUSTER BY"],
        "a table is stored once, in the order of its key",
    )?;
    if let Some(model) = cursor.eat_choice(&models) {
        let doris = &mut table.doris.get_or_insert_default().definition;
        doris.model = model;
        doris.keys = cursor.list(Cursor::name)?;
    } else if cursor.eat("DISTRIBUTED BY") {
        let doris = &mut table.doris.get_or_insert_default().definition;
        if !cursor.eat("RANDOM") {
            cursor.expect("HASH")?;
            doris.hashed_by = cursor.list(Cursor::name)?;
        }
        if cursor.eat("BUCKETS") && !cursor.eat("AUTO") {
            doris.buckets = Some(cursor.number(1..=MAX_BUCKETS)? as u32);
        } else {
            doris.buckets = Some(DEFAULT_BUCKETS);
        }
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Parses `[AUTO] PARTITION BY`, which gives either Iceberg's fields or Doris's named partitions.
fn partition_by(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<()> {
    let is_auto = cursor.eat("AUTO");
    cursor.expect("PARTITION BY")?;
    let is_range = cursor.eat("RANGE");
    if !is_range {
        cursor.eat("LIST");
    }
    let place = cursor.place();
    let mut unit = None;
    let fields = if is_range {
        cursor.list(|cursor| range_field(cursor, &mut unit))?
    } else {
        cursor.list(partition_field)?
    };
    let mut declared = Vec::new();
    if *cursor.peek(0) == Token::LParen && !cursor.is_at_query() && !cursor.eat_empty_list() {
        declared = cursor.list(partition_or_series)?.concat();
    }

    let are_columns = fields
        .iter()
        .all(|field| field.transform == Transform::Identity);
    let is_olap = table.doris.as_ref().is_some_and(|doris| doris.is_olap);
    let are_named = is_auto || is_range || !declared.is_empty() || (is_olap && are_columns);
    if !are_named {
        table.partitioning = fields;
        return Ok(());
    }
    let is_auto_range = is_range && (is_auto || unit.is_some());
    let is_one_date_trunc = unit.is_some() && fields.len() == 1;
    if !are_columns || (is_auto_range && !is_one_date_trunc) {
        let message = "named partitions are by columns, and automatic ranges by one date_trunc(column, 'unit')";
        return Err(Fault::at(place, message));
    }

    let doris = table.doris.get_or_insert_default();
    let partitions = doris.definition.partitions.get_or_insert_default();
    partitions.columns = fields.into_iter().map(|field| field.column).collect();
    partitions.is_range = is_range;
    partitions.on_demand = match unit {
        Some(unit) => Some(OnDemand::AutoRange(unit)),
        None if is_auto => Some(OnDemand::AutoList),
        None => None,
    };
    doris.declared = declared;
    Ok(())
}

/// Parses a field of PARTITION BY RANGE. If it is `date_trunc(column, 'unit')`, this sets `unit`.
fn range_field(cursor: &mut Cursor, unit: &mut Option<Unit>) -> Parsed<TransformedColumn> {
    if *cursor.peek(1) != Token::LParen || !cursor.eat("DATE_TRUNC") {
        return partition_field(cursor);
    }
    cursor.expect_token(Token::LParen)?;
    let column = cursor.name()?;
    cursor.expect_token(Token::Comma)?;
    *unit = Unit::named(&cursor.text()?);
    if unit.is_none() {
        return Err(cursor.fault("the unit is one from 'second' to 'year'"));
    }
    cursor.expect_token(Token::RParen)?;
    Ok(TransformedColumn {
        column,
        transform: Transform::Identity,
    })
}

fn partition_or_series(cursor: &mut Cursor) -> Parsed<Vec<DeclaredPartition>> {
    if cursor.eat("FROM") {
        return partition_series(cursor);
    }
    cursor.expect("PARTITION")?;
    Ok(vec![named_partition(cursor)?])
}

/// Parses one of Hive's clauses about storage. Returns whether there was one.
fn hive_clause(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<bool> {
    cursor.refuse(
        &["ROW FORMAT SERDE", "STORED BY", "SKEWED BY"],
        "a Hive table is TEXTFILE with ROW FORMAT DELIMITED, PARQUET or ORC",
    )?;
    if cursor.eat("CLUSTERED BY") {
        let columns = cursor.list(Cursor::name)?;
        let order = cursor.after("SORTED BY", |cursor| cursor.list(order_key))?;
        cursor.expect("INTO")?;
        let buckets = cursor.number(1..=MAX_BUCKETS)? as u32;
        cursor.expect("BUCKETS")?;
        table.order = order.unwrap_or_default();
        table.hive.get_or_insert_default().clustering = Some(Clustering { columns, buckets });
    } else if cursor.eat("ROW FORMAT DELIMITED") {
        row_format(cursor, &mut table.hive.get_or_insert_default().text)?;
    } else if cursor.eat("STORED AS") {
        let formats = [
            ("TEXTFILE", StoredAs::TextFile),
            ("PARQUET", StoredAs::Parquet),
            ("ORC", StoredAs::Orc),
        ];
        let Some(format) = cursor.eat_choice(&formats) else {
            return Err(cursor.expected("TEXTFILE, PARQUET or ORC"));
        };
        table.hive.get_or_insert_default().stored_as = Some(format);
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Parses what follows the words ROW FORMAT DELIMITED.
fn row_format(cursor: &mut Cursor, text: &mut DelimitedText) -> Parsed<()> {
    if cursor.eat("FIELDS TERMINATED BY") {
        text.separator = hive_byte(cursor)?;
    }
    text.escape = cursor.after("ESCAPED BY", hive_byte)?;
    if cursor.eat("COLLECTION ITEMS TERMINATED BY") {
        text.collection_separator = hive_byte(cursor)?;
    }
    if cursor.eat("MAP KEYS TERMINATED BY") {
        text.map_key_separator = hive_byte(cursor)?;
    }
    let place = cursor.place();
    if cursor.eat("LINES TERMINATED BY") && hive_byte(cursor)? != b'\n' {
        return Err(Fault::at(place, "the lines of a Hive table end with '\\n'"));
    }
    if cursor.eat("NULL DEFINED AS") {
        text.null = cursor.text()?;
    }
    Ok(())
}

/// Parses one ASCII character, or its code as in `'\001'`, `'\u0001'` or `'1'`.
fn hive_byte(cursor: &mut Cursor) -> Parsed<u8> {
    let place = cursor.place();
    let text = cursor.text()?;
    let code = if let Some(hex) = text.strip_prefix("\\u").or(text.strip_prefix("\\x")) {
        u8::from_str_radix(hex, 16).ok()
    } else if let Ok(decimal) = text.parse::<u8>() {
        Some(decimal)
    } else if let [byte] = text.as_bytes() {
        Some(*byte)
    } else {
        None
    };
    match code {
        Some(code) if code.is_ascii() => Ok(code),
        _ => Err(Fault::at(
            place,
            "expected one ASCII character, such as ',' or '\\001'",
        )),
    }
}

fn order_key(cursor: &mut Cursor) -> Parsed<OrderKey> {
    let field = partition_field(cursor)?;
    let is_descending = !cursor.eat("ASC") && cursor.eat("DESC");
    let given = cursor.eat_choice(&[("NULLS FIRST", true), ("NULLS LAST", false)]);
    // NULLs are the least values, unless the key says otherwise.
    let are_nulls_first = given.unwrap_or(!is_descending);
    Ok(OrderKey {
        field,
        is_descending,
        are_nulls_first,
    })
}

/// Parses a column, or a transform of one such as `bucket(16, id)`.
pub(super) fn partition_field(cursor: &mut Cursor) -> Parsed<TransformedColumn> {
    let place = cursor.place();
    let name = cursor.name()?;
    if !cursor.eat_token(Token::LParen) {
        return Ok(TransformedColumn {
            column: name,
            transform: Transform::Identity,
        });
    }
    let transform = match name.to_lowercase().as_str() {
        "identity" => Transform::Identity,
        "bucket" => Transform::Bucket(transform_size(cursor)?),
        "truncate" => Transform::Truncate(transform_size(cursor)?),
        "year" | "years" => Transform::Year,
        "month" | "months" => Transform::Month,
        "day" | "days" | "date" => Transform::Day,
        "hour" | "hours" | "date_hour" => Transform::Hour,
        _ => {
            let message = format!(
                "unknown partition transform {name}: there are bucket, truncate, year, month, day and hour"
            );
            return Err(Fault::at(place, message));
        }
    };
    let column = cursor.name()?;
    cursor.expect_token(Token::RParen)?;
    Ok(TransformedColumn { column, transform })
}

/// Parses the first argument of `bucket` or `truncate`, and the comma after it.
fn transform_size(cursor: &mut Cursor) -> Parsed<u32> {
    let size = cursor.number(1..=i32::MAX as u64)? as u32;
    cursor.expect_token(Token::Comma)?;
    Ok(size)
}
