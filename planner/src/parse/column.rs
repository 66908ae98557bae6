//! The column list of CREATE TABLE.

use sqlparser::tokenizer::Token;

use crate::ast::CreateTable;
use crate::syntax::{Cursor, Parsed, column_type, size};
use crate::{Aggregate, Column, ColumnDefault};

/// A column as it is declared, with Doris's aggregate if it has one.
pub(super) struct ColumnDefinition {
    /// The column, with its type, default and comment.
    pub column: Column,
    /// How an AGGREGATE KEY table combines the column's values.
    pub aggregate: Option<Aggregate>,
}

/// Parses one item of the column list, and adds it to `table`.
pub(super) fn add_column_or_index(cursor: &mut Cursor, table: &mut CreateTable) -> Parsed<()> {
    // A column may be called `index`, as in `index DECIMAL(9)`, but no name follows its bracket.
    let is_index = cursor.is_at("INDEX")
        && *cursor.peek(2) == Token::LParen
        && matches!(cursor.peek(3), Token::Word(_));
    if is_index {
        cursor.advance();
        let name = cursor.name()?;
        cursor.list(Cursor::name)?;
        cursor.after("USING", Cursor::name)?;
        cursor.after("PROPERTIES", Cursor::properties)?;
        cursor.after("COMMENT", Cursor::text)?;
        table.without_effect.push(format!("INDEX {name}"));
        return Ok(());
    }
    let ColumnDefinition { column, aggregate } = column_definition(cursor)?;
    if let Some(aggregate) = aggregate {
        let doris = &mut table.doris.get_or_insert_default().definition;
        doris.aggregates.insert(column.name.clone(), aggregate);
    }
    table.columns.push(column);
    Ok(())
}

pub(super) fn column_definition(cursor: &mut Cursor) -> Parsed<ColumnDefinition> {
    let mut column = Column::new(cursor.name()?, column_type(cursor)?);
    cursor.refuse(
        &["HLL_UNION", "BITMAP_UNION", "QUANTILE_UNION"],
        "the aggregates are SUM, MIN, MAX, REPLACE and REPLACE_IF_NOT_NULL",
    )?;
    let aggregate = cursor.eat_choice(&Aggregate::NAMES);
    loop {
        cursor.refuse(
            &["AUTO_INCREMENT", "GENERATED ALWAYS", "AS", "ON UPDATE"],
            "compute the value with SET in the load",
        )?;
        if cursor.eat("NOT NULL") {
            column.is_nullable = false;
        } else if cursor.eat("DEFAULT") {
            column.default = column_default(cursor)?;
        } else if cursor.eat("COMMENT") {
            column.comment = Some(cursor.text()?);
        } else if !cursor.eat("NULL") {
            return Ok(ColumnDefinition { column, aggregate });
        }
    }
}

/// Parses what follows the word DEFAULT. A default of NULL is the same as none.
fn column_default(cursor: &mut Cursor) -> Parsed<Option<ColumnDefault>> {
    if cursor.eat("NULL") {
        Ok(None)
    } else if cursor.eat("CURRENT_DATE") {
        Ok(Some(ColumnDefault::CurrentDate))
    } else if cursor.eat("CURRENT_TIMESTAMP") {
        // A precision is skipped, since the column's own decides.
        if !cursor.eat_empty_list() {
            size(cursor, 0..=6)?;
        }
        Ok(Some(ColumnDefault::CurrentTimestamp))
    } else {
        let value = cursor.text_or_bare("a default value")?;
        Ok(Some(ColumnDefault::Value(value)))
    }
}
