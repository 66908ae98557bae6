//! Builds a mapping: what feeds each column of the table, and so which fields are decoded as what.

use std::collections::{HashMap, HashSet};

use chrono::Timelike;
use tideload_base::{ColumnType, Error, Result, suggestion};
use tideload_formats::{Field, FieldFilter, Format, Growth, NewFields, ReadSpec, Wanted};

use super::partitions::Chosen;
use super::pushdown::field_filters;
use crate::ast::Action;
use crate::expr::{Clock, Expression, FILE_NAME, FIXED_VALUE_BYTES, LINE_NUMBER, Size, is_place};
use crate::{Column, ColumnDefault, Feed, Mapping, Step, Table};

/// No name of a directory is longer.
pub const PATH_VALUE_BYTES: usize = 255;

/// Holds a mapping, with what it needs of the decoder.
#[derive(Default)]
pub struct Bound {
    /// These are the fields of the source, in order.
    pub fields: Vec<Field>,
    /// These are the columns that the decoder makes from the fields.
    pub wanted: Vec<Wanted>,
    /// Every loaded row passes these, so a reader may skip the parts of a file where none does.
    pub filters: Vec<FieldFilter>,
    /// This says how the decoded columns become the table's.
    pub mapping: Mapping,
    /// This says what becomes of a file's other fields, if the statement does not choose its own.
    pub new_fields: Option<NewFields>,
    /// The index of each field, by its name in lower case.
    field_indexes: HashMap<String, usize>,
    /// The indexes of the decoded columns that are made from each field.
    wanted_of: HashMap<usize, Vec<usize>>,
}

impl Bound {
    /// Starts a mapping in which every column has its default.
    pub(super) fn new(
        table: &Table,
        fields: Vec<Field>,
        path_keys: &[String],
        clock: Clock,
    ) -> Self {
        let mut mapping = Mapping::default();
        for column in &table.columns {
            mapping
                .feeds
                .push(Feed::Constant(default_text(column, clock)));
        }
        for key in path_keys {
            mapping.path_keys.push(key.to_lowercase());
        }
        let mut field_indexes = HashMap::new();
        for (index, field) in fields.iter().enumerate() {
            field_indexes
                .entry(field.name.to_lowercase())
                .or_insert(index);
        }
        Self {
            fields,
            mapping,
            field_indexes,
            ..Self::default()
        }
    }

    /// Completes the spec of one of the source's formats with the fields to decode.
    pub fn complete(&self, spec: ReadSpec) -> Result<ReadSpec> {
        if let Format::Json(json) = &spec.format
            && !json.paths.is_empty()
            && json.paths.len() != self.fields.len()
        {
            let paths = json.paths.len();
            let fields = self.fields.len();
            return Err(Error::statement(format_args!(
                "jsonpaths has {paths} paths for {fields} fields: they pair up by position"
            )));
        }
        if let Some(spellings) = &spec.spellings {
            let names: Vec<&str> = self
                .fields
                .iter()
                .map(|field| field.name.as_str())
                .collect();
            spellings.check_names(&names)?;
        }
        Ok(ReadSpec {
            fields: self.fields.clone(),
            wanted: self.wanted.clone(),
            filters: self.filters.clone(),
            new_fields: self.new_fields.clone(),
            ..spec
        })
    }

    /// Returns the index of the source's field with this name.
    pub(super) fn field(&self, name: &str) -> Option<usize> {
        self.field_indexes.get(&name.to_lowercase()).copied()
    }

    /// Asks the decoder for a field as a type, and returns the index of that decoded column.
    fn want(&mut self, field: usize, kind: Option<ColumnType>) -> usize {
        let wanted = Wanted { field, kind };
        let indexes = self.wanted_of.entry(field).or_default();
        if let Some(index) = indexes.iter().find(|index| self.wanted[**index] == wanted) {
            return *index;
        }
        indexes.push(self.wanted.len());
        self.wanted.push(wanted);
        self.wanted.len() - 1
    }

    /// Has a field decoded straight into a column of the table.
    pub(super) fn decode_into(&mut self, field: usize, table: &Table, column: usize) {
        let decoded = self.want(field, Some(table.columns[column].kind.clone()));
        self.mapping.feeds[column] = Feed::Decoded(decoded);
    }

    /// Has the fields that an expression reads decoded. `is_defined` says which names mean
    /// something other than a field. `kinds` gives the fields' types, if they are known.
    pub(super) fn provide(
        &mut self,
        expression: &Expression,
        is_defined: impl Fn(&str) -> bool,
        kinds: &[ColumnType],
    ) -> Result<()> {
        for name in expression.columns() {
            self.mapping.reads_file_name |= name == FILE_NAME;
            self.mapping.reads_line_number |= name == LINE_NUMBER;
            let is_provided =
                is_place(name) || self.mapping.named.iter().any(|(known, _)| known == name);
            if is_provided || is_defined(name) || self.mapping.path_keys.contains(name) {
                continue;
            }
            let Some(field) = self.field(name) else {
                let hint = suggestion(name, self.fields.iter().map(|field| field.name.as_str()));
                return Err(Error::statement(format_args!(
                    "{} reads {name}, which is not a field of the source{hint}",
                    expression.sql()
                )));
            };
            let wanted = self.want(field, kinds.get(field).cloned());
            self.mapping.named.push((name.clone(), wanted));
        }
        Ok(())
    }

    /// Sets the filter that sees the source's fields. `kinds` gives their types, if they are known.
    pub fn set_preceding_filter(
        &mut self,
        filter: &Expression,
        kinds: &[ColumnType],
    ) -> Result<()> {
        self.provide(filter, |_| false, kinds)?;
        self.filters = field_filters(filter, |name| Some((self.field(name)?, None)))?;
        self.mapping.preceding_filter = Some(filter.clone());
        Ok(())
    }

    /// Adds a step, which feeds its column if it has one.
    pub(super) fn add_step(&mut self, step: Step) {
        if let Some(column) = step.column {
            self.mapping.feeds[column] = Feed::Step(self.mapping.steps.len());
        }
        self.mapping.steps.push(step);
    }

    /// Adds a step that feeds a column, and whose value no later expression reads by name.
    pub(super) fn compute_into(&mut self, expression: Expression, column: usize) {
        self.add_step(Step {
            name: String::new(),
            expression,
            column: Some(column),
            is_strict: true,
        });
    }

    /// Applies the PARTITION clause, and checks that every column that needs a value has one.
    pub fn finish(mut self, table: &Table, chosen: &Chosen) -> Result<Self> {
        self.mapping.only_partitions = chosen.names.clone();
        for (column, value) in &chosen.values {
            self.mapping.feeds[*column] = Feed::Constant(value.clone());
        }
        for (column, feed) in table.columns.iter().zip(&self.mapping.feeds) {
            if *feed == Feed::Constant(None) {
                check_unfed(table, column, &self.mapping.action)?;
            }
        }
        self.mapping.growth = growth_of(&self.mapping, table)?;
        Ok(self)
    }
}

/// Estimates what a mapping adds to each decoded row.
fn growth_of(mapping: &Mapping, table: &Table) -> Result<Growth> {
    // The results of steps stay until the batch is done. What leads to one is freed at once.
    let mut kept = Size::of_bytes(mapping.path_keys.len() * PATH_VALUE_BYTES);
    let mut passing = Size::default();
    let mut computed = HashMap::new();
    for key in &mapping.path_keys {
        computed.insert(key.clone(), Size::of_bytes(PATH_VALUE_BYTES));
    }
    if mapping.reads_file_name {
        kept = kept.plus(Size::of_bytes(PATH_VALUE_BYTES));
        computed.insert(FILE_NAME.to_owned(), Size::of_bytes(PATH_VALUE_BYTES));
    }
    for step in &mapping.steps {
        let mut size = Size::of(&step.expression.parsed()?, &computed);
        if let Some(column) = step.column
            && table.columns[column].kind.arrow_type().is_primitive()
        {
            passing = passing.or(size);
            size = Size::of_bytes(FIXED_VALUE_BYTES);
        }
        kept = kept.plus(size.clone());
        computed.insert(step.name.clone(), size);
    }
    let conditions = [
        mapping.preceding_filter.as_ref(),
        mapping.filter.as_ref(),
        mapping.action.condition(),
    ];
    for condition in conditions.into_iter().flatten() {
        passing = passing.or(Size::of(&condition.parsed()?, &computed));
    }
    for feed in &mapping.feeds {
        if let Feed::Constant(text) = feed {
            let length = text.as_ref().map_or(0, String::len);
            kept = kept.plus(Size::of_bytes(FIXED_VALUE_BYTES + length));
        }
    }
    Ok(kept.plus(passing).growth())
}

/// Fails unless the column may be NULL in every row of a source.
fn check_unfed(table: &Table, column: &Column, action: &Action) -> Result<()> {
    let name = &column.name;
    let is_delete = *action == Action::Delete;
    if let Some(doris) = &table.doris {
        if doris.sequence.as_ref() == Some(name) {
            return Err(Error::statement(format_args!(
                "Table {} has sequence column, need to specify the sequence column: feed {name}, or add ORDER BY",
                table.name
            )));
        }
        if is_delete && doris.keys.contains(name) {
            return Err(Error::statement(format_args!(
                "a DELETE needs every key, but nothing feeds {name}"
            )));
        }
    }
    if is_delete || column.is_nullable {
        return Ok(());
    }
    Err(Error::statement(format_args!(
        "column {name} is NOT NULL and has no default, but nothing feeds it"
    )))
}

/// Returns the column's default as text, if it has one.
pub(super) fn default_text(column: &Column, clock: Clock) -> Option<String> {
    let default = column.default.as_ref()?;
    if let ColumnDefault::Value(value) = default {
        return Some(value.clone());
    }
    let mut now = clock.wall_clock();
    if *default == ColumnDefault::CurrentDate || column.kind == ColumnType::Date {
        return Some(now.date().to_string());
    }
    if let ColumnType::DateTime(digits) = column.kind {
        let unit = 10u32.pow(9 - u32::from(digits));
        now = now.with_nanosecond(now.nanosecond() / unit * unit)?;
    }
    Some(now.to_string())
}

/// Fails if two of the names are equal without regard to case. `among` is for the message.
pub(super) fn refuse_repeats<'a>(
    names: impl Iterator<Item = &'a String>,
    among: &str,
) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::statement(format_args!(
                "{name} appears twice in {among}"
            )));
        }
    }
    Ok(())
}
