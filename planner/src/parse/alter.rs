//! ALTER TABLE, as Doris, Hive and Spark spell it.

use sqlparser::tokenizer::Token;
use tideload_base::Properties;

use super::column::column_definition;
use super::create::partition_field;
use super::partitions::{named_partition, partition_choice, partition_series};
use crate::ast::{Alteration, ColumnPlace, DeclaredColumn, ShapeChange, Statement};
use crate::syntax::{Cursor, Parsed, column_type};

const CHANGES: &str = "ADD, DROP, RENAME or MODIFY COLUMN; ADD or DROP PARTITION KEY; ADD or DROP PARTITION; \
     RENAME, SET, UNSET or EXECUTE";

/// Parses what follows the words ALTER TABLE.
pub(super) fn alter_table(cursor: &mut Cursor) -> Parsed<Statement> {
    let table = cursor.table_name()?;
    Ok(Statement::AlterTable(table, alteration(cursor)?))
}

fn alteration(cursor: &mut Cursor) -> Parsed<Alteration> {
    if let Some(alteration) = of_partitions(cursor)? {
        return Ok(alteration);
    }
    if cursor.eat("SET") {
        cursor.eat_any(&["TBLPROPERTIES", "PROPERTIES"]);
        return Ok(Alteration::SetProperties(cursor.properties()?));
    }
    if cursor.eat("UNSET") {
        cursor.eat_any(&["TBLPROPERTIES", "PROPERTIES"]);
        cursor.eat("IF EXISTS");
        return Ok(Alteration::UnsetProperties(cursor.list(Cursor::text)?));
    }
    if cursor.eat("MODIFY COMMENT") {
        let mut properties = Properties::default();
        properties.0.insert("comment".to_owned(), cursor.text()?);
        return Ok(Alteration::SetProperties(properties));
    }
    if cursor.eat("EXECUTE") {
        return rollback(cursor);
    }
    if !cursor.is_at("RENAME COLUMN") && cursor.eat("RENAME") {
        cursor.eat("TO");
        return Ok(Alteration::Rename(cursor.table_name()?));
    }
    Ok(Alteration::Reshape(
        cursor.separated(shape_changes)?.concat(),
    ))
}

/// Parses the adding or the dropping of partitions, if that comes next.
fn of_partitions(cursor: &mut Cursor) -> Parsed<Option<Alteration>> {
    if cursor.eat("ADD PARTITIONS FROM") {
        return Ok(Some(Alteration::AddPartitions(partition_series(cursor)?)));
    }
    if is_at_partition_key(cursor) {
        return Ok(None);
    }
    if cursor.eat("ADD IF NOT EXISTS PARTITION")
        || (*cursor.peek(2) == Token::LParen && cursor.eat("ADD PARTITION"))
    {
        return Err(cursor.fault(
            "a Hive partition needs no adding: it is there when its directory holds a file",
        ));
    }
    if cursor.eat("ADD PARTITION") {
        return Ok(Some(Alteration::AddPartitions(vec![named_partition(
            cursor,
        )?])));
    }
    // Hive puts IF EXISTS before the word PARTITION, and Doris after it.
    let if_exists = cursor.eat_any(&["DROP IF EXISTS PARTITION", "DROP PARTITION IF EXISTS"]);
    if !if_exists && !cursor.eat("DROP PARTITION") {
        return Ok(None);
    }
    let choice = partition_choice(cursor)?;
    cursor.eat_any(&["FORCE", "PURGE"]);
    Ok(Some(Alteration::DropPartitions { choice, if_exists }))
}

/// A partition may itself be called `key` or `field`, so what follows that word decides.
fn is_at_partition_key(cursor: &Cursor) -> bool {
    let starts = [
        "ADD PARTITION KEY",
        "ADD PARTITION FIELD",
        "DROP PARTITION KEY",
        "DROP PARTITION FIELD",
    ];
    let Token::Word(next) = cursor.peek(3) else {
        return false;
    };
    let ends_partition_name = next.quote_style.is_none()
        && ["VALUES", "FORCE", "PURGE"].contains(&next.value.to_uppercase().as_str());
    starts.iter().any(|start| cursor.is_at(start)) && !ends_partition_name
}

fn rollback(cursor: &mut Cursor) -> Parsed<Alteration> {
    if !cursor.eat("ROLLBACK_TO_SNAPSHOT") {
        return Err(
            cursor.expected("rollback_to_snapshot. OPTIMIZE and VACUUM do the other upkeep")
        );
    }
    let mut arguments = cursor.properties()?;
    let id = arguments.take("snapshot_id");
    if let Some(id) = id.and_then(|id| id.trim().parse().ok())
        && arguments.0.is_empty()
    {
        return Ok(Alteration::RollBack(id));
    }
    Err(cursor.fault(r#"rollback_to_snapshot takes one argument, as in ("snapshot_id" = "123")"#))
}

/// Parses one clause about columns or partition keys, which may make several changes.
fn shape_changes(cursor: &mut Cursor) -> Parsed<Vec<ShapeChange>> {
    if cursor.eat_any(&["ADD PARTITION KEY", "ADD PARTITION FIELD"]) {
        return Ok(vec![ShapeChange::AddPartitionKey(partition_field(cursor)?)]);
    }
    if cursor.eat_any(&["DROP PARTITION KEY", "DROP PARTITION FIELD"]) {
        return Ok(vec![ShapeChange::DropPartitionKey(partition_field(
            cursor,
        )?)]);
    }
    if cursor.eat_any(&["REPLACE PARTITION KEY", "REPLACE PARTITION FIELD"]) {
        let dropped = ShapeChange::DropPartitionKey(partition_field(cursor)?);
        cursor.expect("WITH")?;
        return Ok(vec![
            dropped,
            ShapeChange::AddPartitionKey(partition_field(cursor)?),
        ]);
    }
    if cursor.eat_any(&["ADD COLUMN", "ADD COLUMNS"]) {
        return add_columns(cursor);
    }
    if cursor.eat("DROP COLUMN") {
        let if_exists = cursor.eat("IF EXISTS");
        let name = column_name(cursor)?;
        return Ok(vec![ShapeChange::DropColumn { name, if_exists }]);
    }
    if cursor.eat("RENAME COLUMN") {
        let old = column_name(cursor)?;
        if matches!(cursor.peek(1), Token::Word(_)) {
            cursor.eat("TO");
        }
        return Ok(vec![ShapeChange::RenameColumn(old, cursor.name()?)]);
    }
    if cursor.eat_any(&["CHANGE COLUMN", "CHANGE"]) {
        let old = column_name(cursor)?;
        let declared = declared_column(cursor)?;
        let renamed = ShapeChange::RenameColumn(old, declared.column.name.clone());
        return Ok(vec![renamed, ShapeChange::ModifyColumn(declared)]);
    }
    if cursor.eat_any(&["MODIFY COLUMN", "ALTER COLUMN"]) {
        return Ok(vec![modify_column(cursor)?]);
    }
    Err(cursor.expected(CHANGES))
}

fn add_columns(cursor: &mut Cursor) -> Parsed<Vec<ShapeChange>> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let added = |cursor: &mut Cursor| {
        Ok(ShapeChange::AddColumn {
            declared: declared_column(cursor)?,
            if_not_exists,
        })
    };
    if *cursor.peek(0) == Token::LParen {
        return cursor.list(added);
    }
    Ok(vec![added(cursor)?])
}

fn modify_column(cursor: &mut Cursor) -> Parsed<ShapeChange> {
    let word = cursor.peek(1).to_string().to_uppercase();
    if word != "COMMENT" && word != "TYPE" {
        return Ok(ShapeChange::ModifyColumn(declared_column(cursor)?));
    }
    let name = cursor.name()?;
    cursor.advance();
    if word == "COMMENT" {
        return Ok(ShapeChange::SetComment(name, cursor.text()?));
    }
    Ok(ShapeChange::SetType(name, column_type(cursor)?))
}

fn refuse_member(cursor: &Cursor) -> Parsed<()> {
    if *cursor.peek(1) == Token::Period {
        return Err(
            cursor.fault("ALTER TABLE changes whole columns, and not the members of a struct")
        );
    }
    Ok(())
}

fn column_name(cursor: &mut Cursor) -> Parsed<String> {
    refuse_member(cursor)?;
    cursor.name()
}

fn declared_column(cursor: &mut Cursor) -> Parsed<DeclaredColumn> {
    refuse_member(cursor)?;
    let definition = column_definition(cursor)?;
    cursor.refuse(&["KEY"], "the key of a table cannot change")?;
    let place = if cursor.eat("FIRST") {
        Some(ColumnPlace::First)
    } else {
        cursor.after("AFTER", Cursor::name)?.map(ColumnPlace::After)
    };
    Ok(DeclaredColumn {
        column: definition.column,
        aggregate: definition.aggregate,
        place,
    })
}
