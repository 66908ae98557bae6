//! CREATE TABLE, with the clauses of Iceberg, Doris and Hive tables in any order.

use sqlparser::tokenizer::Token;
use tideload_routing::Transform;

use super::cursor::{Cursor, Fault, Parsed};
use super::partitions::{named_partition, partition_series};
use super::types::{column_type, size};
use crate::ast::{Clustering, CreateTable, DeclaredPartition, OrderKey};
use crate::{Aggregate, Column, ColumnDefault, KeyModel, OnDemand, StoredAs, Unit};

const MAX_BUCKETS: u64 = 100_000;

pub(super) fn create_table(cursor: &mut Cursor) -> Parsed<CreateTable> {
    let is_external = cursor.eat("EXTERNAL");
    cursor.expect("TABLE")?;
    let (if_not_exists, name) = (cursor.eat("IF NOT EXISTS"), cursor.table_name()?);
    let mut table = CreateTable {
        name,
        if_not_exists,
        ..CreateTable::default()
    };
    if is_external {
        table.hive.get_or_insert_default().is_external = true;
    }
    if *cursor.peek(0) == Token::LParen && !cursor.is_at_query() {
        let columns = cursor.list(|cursor| column_or_index(cursor, &mut table))?;
        table.columns = columns.into_iter().flatten().collect();
    }
    let mut seen = Vec::new();
    loop {
        let (place, first_word) = (cursor.place(), cursor.peek(0).to_string().to_uppercase());
        if !(common_clause(cursor, &mut table)?
            || doris_clause(cursor, &mut table)?
            || hive_clause(cursor, &mut table)?)
        {
            break;
        }
        let clause = match first_word.as_str() {
            "AUTO" | "PARTITIONED" => "PARTITION".to_owned(),
            "DUPLICATE" | "UNIQUE" | "AGGREGATE" => "KEY".to_owned(),
            _ => first_word,
        };
        if seen.contains(&clause) {
            return Err(Fault {
                place,
                message: format!("the table has two {clause} clauses"),
            });
        }
        seen.push(clause);
    }
    if table.columns.is_empty() {
        if !cursor.eat("AS") && !cursor.is_at_query() {
            return Err(cursor.expected("columns in brackets, or AS SELECT"));
        }
        table.query = Some(cursor.query()?);
    }
    Ok(table)
}

/// Returns whether there was one, as do the other kinds of clause.
fn common_clause(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<bool> {
    if cursor.eat("ENGINE") || cursor.eat("USING") {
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
        let is_typed = matches!(cursor.peek(2), Token::Word(_));
        match is_typed {
            true => {
                table.hive.get_or_insert_default().partition_columns =
                    cursor.list(|cursor| Ok(column(cursor)?.0))?
            }
            false => table.partitioning = cursor.list(partition_field)?,
        }
    } else if cursor.is_at("PARTITION BY") || cursor.is_at("AUTO PARTITION BY") {
        partition_by(cursor, table)?;
    } else if cursor.eat("LOCATION") {
        table.properties.0.insert("location".into(), cursor.text()?);
    } else if cursor.eat("PROPERTIES") || cursor.eat("TBLPROPERTIES") {
        table.properties.0.extend(cursor.properties()?.0);
    } else {
        return Ok(false);
    }
    Ok(true)
}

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
    if let Some((_, model)) = models.into_iter().find(|(words, _)| cursor.eat(words)) {
        let doris = &mut table.doris.get_or_insert_default().definition;
        (doris.model, doris.keys) = (model, cursor.list(Cursor::name)?);
    } else if cursor.eat("DISTRIBUTED BY") {
        let doris = &mut table.doris.get_or_insert_default().definition;
        if !cursor.eat("RANDOM") {
            cursor.expect("HASH")?;
            doris.hashed_by = cursor.list(Cursor::name)?;
        }
        let is_given = cursor.eat("BUCKETS") && !cursor.eat("AUTO");
        doris.buckets = Some(if is_given {
            cursor.number(1..=MAX_BUCKETS)? as u32
        } else {
            10
        });
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn partition_by(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<()> {
    let is_auto = cursor.eat("AUTO");
    cursor.expect("PARTITION BY")?;
    let is_range = cursor.eat("RANGE");
    _ = is_range || cursor.eat("LIST");
    let (place, mut unit) = (cursor.place(), None);
    let fields = cursor.list(|cursor| {
        if !is_range || *cursor.peek(1) != Token::LParen || !cursor.eat("DATE_TRUNC") {
            return partition_field(cursor);
        }
        cursor.expect_token(Token::LParen)?;
        let column = cursor.name()?;
        cursor.expect_token(Token::Comma)?;
        unit = Some(
            Unit::named(&cursor.text()?)
                .ok_or_else(|| cursor.fault("the unit is one from 'second' to 'year'"))?,
        );
        cursor
            .expect_token(Token::RParen)
            .map(|()| (column, Transform::Identity))
    })?;
    let declare = |cursor: &mut Cursor| match cursor.eat("FROM") {
        true => partition_series(cursor),
        false => cursor
            .expect("PARTITION")
            .and_then(|()| named_partition(cursor))
            .map(|one| vec![one]),
    };
    let declared: Vec<DeclaredPartition> =
        match *cursor.peek(0) == Token::LParen && !cursor.is_at_query() && !cursor.eat_empty_list()
        {
            true => cursor.list(declare)?.concat(),
            false => Vec::new(),
        };
    let are_columns = fields
        .iter()
        .all(|(_, transform)| *transform == Transform::Identity);
    let is_olap = table.doris.as_ref().is_some_and(|doris| doris.is_olap);
    if !(is_auto || is_range || !declared.is_empty() || (is_olap && are_columns)) {
        table.partitioning = fields;
        return Ok(());
    }
    if !are_columns
        || (is_range && (is_auto || unit.is_some()) && (unit.is_none() || fields.len() > 1))
    {
        let message =
            "named partitions are by columns, and automatic ranges by one date_trunc(column, 'unit')".to_owned();
        return Err(Fault { place, message });
    }
    let doris = table.doris.get_or_insert_default();
    let partitions = doris.definition.partitions.get_or_insert_default();
    (partitions.columns, partitions.is_range) = (
        fields.into_iter().map(|(column, _)| column).collect(),
        is_range,
    );
    partitions.on_demand = unit
        .map(OnDemand::AutoRange)
        .or(is_auto.then_some(OnDemand::AutoList));
    doris.declared = declared;
    Ok(())
}

fn hive_clause(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<bool> {
    cursor.refuse(
        &["ROW FORMAT SERDE", "STORED BY", "SKEWED BY"],
        "a Hive table is TEXTFILE with ROW FORMAT DELIMITED, PARQUET or ORC",
    )?;
    if cursor.eat("CLUSTERED BY") {
        let columns = cursor.list(Cursor::name)?;
        table.order = cursor
            .after("SORTED BY", |cursor| cursor.list(order_key))?
            .unwrap_or_default();
        cursor.expect("INTO")?;
        table.hive.get_or_insert_default().clustering = Some(Clustering {
            columns,
            buckets: cursor.number(1..=MAX_BUCKETS)? as u32,
        });
        cursor.expect("BUCKETS")?;
    } else if cursor.eat("ROW FORMAT DELIMITED") {
        let text = &mut table.hive.get_or_insert_default().text;
        text.separator = cursor
            .after("FIELDS TERMINATED BY", hive_byte)?
            .unwrap_or(text.separator);
        text.escape = cursor.after("ESCAPED BY", hive_byte)?;
        cursor.refuse(
            &["COLLECTION ITEMS", "MAP KEYS"],
            "a text table has no nested columns",
        )?;
        let place = cursor.place();
        if cursor
            .after("LINES TERMINATED BY", hive_byte)?
            .is_some_and(|byte| byte != b'\n')
        {
            return Err(Fault {
                place,
                message: "the lines of a Hive table end with '\\n'".into(),
            });
        }
        text.null = cursor
            .after("NULL DEFINED AS", Cursor::text)?
            .unwrap_or(text.null.clone());
    } else if cursor.eat("STORED AS") {
        let formats = [
            ("TEXTFILE", StoredAs::TextFile),
            ("PARQUET", StoredAs::Parquet),
            ("ORC", StoredAs::Orc),
        ];
        let format = formats
            .into_iter()
            .find(|(name, _)| cursor.eat(name))
            .ok_or_else(|| cursor.expected("TEXTFILE, PARQUET or ORC"))?;
        table.hive.get_or_insert_default().stored_as = Some(format.1);
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// One ASCII character, or its code as in `'\001'`, `'\u0001'` or `'1'`.
fn hive_byte(cursor: &mut Cursor) -> Parsed<u8> {
    let (place, text) = (cursor.place(), cursor.text()?);
    let code = match text.strip_prefix("\\u").or(text.strip_prefix("\\x")) {
        Some(hex) => u8::from_str_radix(hex, 16).ok(),
        None => text
            .parse()
            .ok()
            .or(text.bytes().next().filter(|_| text.len() == 1)),
    };
    code.filter(u8::is_ascii).ok_or(Fault {
        place,
        message: "expected one ASCII character, such as ',' or '\\001'".into(),
    })
}

fn order_key(cursor: &mut Cursor) -> Parsed<OrderKey> {
    let field = partition_field(cursor)?;
    let is_descending = !cursor.eat("ASC") && cursor.eat("DESC");
    let are_nulls_first =
        cursor.eat("NULLS FIRST") || (!cursor.eat("NULLS LAST") && !is_descending);
    Ok(OrderKey {
        field,
        is_descending,
        are_nulls_first,
    })
}

fn partition_field(cursor: &mut Cursor) -> Parsed<(String, Transform)> {
    let (place, name) = (cursor.place(), cursor.name()?);
    if !cursor.eat_token(Token::LParen) {
        return Ok((name, Transform::Identity));
    }
    let mut size = || {
        let size = cursor.number(1..=i32::MAX as u64)? as u32;
        cursor.expect_token(Token::Comma).map(|()| size)
    };
    let transform = match name.to_lowercase().as_str() {
        "identity" => Transform::Identity,
        "bucket" => Transform::Bucket(size()?),
        "truncate" => Transform::Truncate(size()?),
        "year" | "years" => Transform::Year,
        "month" | "months" => Transform::Month,
        "day" | "days" | "date" => Transform::Day,
        "hour" | "hours" | "date_hour" => Transform::Hour,
        _ => {
            return Err(Fault {
                place,
                message: format!(
                    "unknown partition transform {name}: there are bucket, truncate, year, month, day and hour"
                ),
            });
        }
    };
    let column = cursor.name()?;
    cursor
        .expect_token(Token::RParen)
        .map(|()| (column, transform))
}

fn column_or_index(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<Option<Column>> {
    if cursor.is_at("INDEX")
        && *cursor.peek(2) == Token::LParen
        && matches!(cursor.peek(3), Token::Word(_))
    {
        cursor.advance();
        table
            .without_effect
            .push(format!("INDEX {}", cursor.name()?));
        cursor.list(Cursor::name)?;
        cursor.after("USING", Cursor::name)?;
        cursor.after("PROPERTIES", Cursor::properties)?;
        return cursor.after("COMMENT", Cursor::text).map(|_| None);
    }
    let (column, aggregate) = column(cursor)?;
    if let Some(aggregate) = aggregate {
        table
            .doris
            .get_or_insert_default()
            .definition
            .aggregates
            .insert(column.name.clone(), aggregate);
    }
    Ok(Some(column))
}

fn column(cursor: &mut Cursor) -> Parsed<(Column, Option<Aggregate>)> {
    let mut column = Column::new(cursor.name()?, column_type(cursor)?);
    cursor.refuse(
        &["HLL_UNION", "BITMAP_UNION", "QUANTILE_UNION"],
        "the aggregates are SUM, MIN, MAX, REPLACE and REPLACE_IF_NOT_NULL",
    )?;
    let aggregate = Aggregate::NAMES
        .into_iter()
        .find(|(name, _)| cursor.eat(name))
        .map(|(_, aggregate)| aggregate);
    loop {
        cursor.refuse(
            &["AUTO_INCREMENT", "GENERATED ALWAYS", "AS", "ON UPDATE"],
            "compute the value with SET in the load",
        )?;
        if cursor.eat("NOT NULL") {
            column.is_nullable = false;
        } else if cursor.eat("DEFAULT") {
            column.default = if cursor.eat("NULL") {
                None
            } else if cursor.eat("CURRENT_DATE") {
                Some(ColumnDefault::CurrentDate)
            } else if cursor.eat("CURRENT_TIMESTAMP") {
                // The column's own precision decides.
                _ = cursor.eat_empty_list() || size(cursor, 0..=6)?.is_some();
                Some(ColumnDefault::CurrentTimestamp)
            } else {
                Some(ColumnDefault::Value(
                    cursor.text_or_bare("a default value")?,
                ))
            };
        } else if cursor.eat("COMMENT") {
            column.comment = Some(cursor.text()?);
        } else if !cursor.eat("NULL") {
            return Ok((column, aggregate));
        }
    }
}
