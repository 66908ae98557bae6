//! Turns decoded columns into a table's columns, in Doris's order: PRECEDING FILTER, conversion and SET, NOT NULL,
//! WHERE, and the partition.

mod placement;
mod verdicts;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, filter_record_batch, take};
use arrow::datatypes::DataType;
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::{Change, ColumnBuilder, Issue, convert_array};
use tideload_formats::table::missing_values;
use tideload_formats::{Field, abridge, explain_value};
use tideload_planner::ast::Action;
use tideload_planner::expr::{Evaluator, Expression, Prepared};
use tideload_planner::{Column, Feed, KeyModel, LoadPlan, Locator, Step, Table};

use self::verdicts::{Verdicts, show};
use crate::Tally;
use crate::parse::Parsed;

/// A row's place in source order is its split, shifted by this, plus its row in the split.
const SPLIT_SHIFT: u32 = 36;

type Names = HashMap<String, ArrayRef>;

pub(crate) struct Mapper {
    plan: Arc<LoadPlan>,
    evaluator: Evaluator,
    /// By table.
    locators: HashMap<usize, Locator>,
}

/// A value that conversion changed, and the column that it is counted under.
struct Noted<'a> {
    column: &'a str,
    issues: Vec<Issue>,
}

impl Mapper {
    pub(crate) fn new(plan: Arc<LoadPlan>) -> Self {
        Self {
            evaluator: Evaluator::new(plan.clock),
            plan,
            locators: HashMap::new(),
        }
    }

    /// Returns the rows to load, and the number of bad ones.
    ///
    /// After the table's columns come its named partition or Hive bucket, if it has one; and then, if it has keys,
    /// each row's place in source order and whether it is a retraction: a delete, or a NEGATIVE sum.
    pub(crate) fn map(&mut self, parsed: Parsed, tally: &mut Tally) -> Result<(RecordBatch, u64)> {
        let plan = self.plan.clone();
        let Parsed {
            split,
            rows_before,
            mut decoded,
        } = parsed;
        let input = plan.splits[split].input;
        let (source, spec, rows) = (
            &plan.sources[plan.inputs[input].source],
            plan.spec(input),
            decoded.rows,
        );
        let (mapping, table) = (&source.mapping, &plan.tables[source.table].table);
        let mut verdicts = Verdicts::new(rows);
        let mut names: Names = mapping
            .named
            .iter()
            .map(|(name, wanted)| (name.clone(), decoded.columns[*wanted].array.clone()))
            .collect();
        for (at, (key, value)) in mapping
            .path_keys
            .iter()
            .zip(&plan.inputs[input].path_values)
            .enumerate()
        {
            names.insert(
                key.clone(),
                self.repeat(
                    mapping.path_kinds.get(at).unwrap_or(&ColumnType::String),
                    value.as_deref(),
                    rows,
                )?,
            );
        }
        self.select(mapping.preceding_filter.as_ref(), &names, &mut verdicts)?;

        let mut noted = Vec::new();
        for (index, (wanted, converted)) in spec.wanted.iter().zip(&mut decoded.columns).enumerate()
        {
            let fed = mapping
                .feeds
                .iter()
                .position(|feed| *feed == Feed::Decoded(index));
            let field = &spec.fields[wanted.field].name;
            let column = fed.map_or(field, |column| &table.columns[column].name);
            let kind = wanted
                .kind
                .clone()
                .unwrap_or_else(|| ColumnType::exactly(converted.array.data_type()));
            self.judge(
                &converted.issues,
                (column, field, &kind),
                true,
                &mut verdicts,
            );
            noted.push(Noted {
                column,
                issues: std::mem::take(&mut converted.issues),
            });
        }
        let decoded_columns = noted.len();
        let mut computed = Vec::new();
        for step in &mapping.steps {
            let value = self.compute(step, table, &names, &mut verdicts, &mut noted)?;
            names.insert(step.name.clone(), value.clone());
            computed.push(value);
        }

        let feed = |(column, feed): (&Column, &Feed)| match feed {
            Feed::Decoded(wanted) => Ok(decoded.columns[*wanted].array.clone()),
            Feed::Step(step) => Ok(computed[*step].clone()),
            Feed::Constant(text) => self.repeat(&column.kind, text.as_deref(), rows),
        };
        let mut columns = table
            .columns
            .iter()
            .zip(&mapping.feeds)
            .map(feed)
            .collect::<Result<Vec<_>>>()?;
        if mapping.filter.is_some() || mapping.action.condition().is_some() {
            names.extend(
                table
                    .columns
                    .iter()
                    .map(|column| column.name.to_lowercase())
                    .zip(columns.iter().cloned()),
            );
        }
        let staged = |from_end: usize| {
            decoded.columns[decoded.columns.len() - from_end]
                .array
                .clone()
        };
        let is_retraction = match &mapping.action {
            _ if mapping.is_staged => staged(1).as_boolean().clone(),
            Action::Merge(condition) => self.holds(condition, &names, &mut verdicts)?,
            action => if *action == Action::Append {
                BooleanBuffer::new_unset(rows)
            } else {
                BooleanBuffer::new_set(rows)
            }
            .into(),
        };
        placement::empty_partitions_to_null(table, &mut columns, &mut noted)?;
        let has_deletes = table
            .keyed()
            .is_some_and(|doris| doris.model == KeyModel::Unique);
        let is_delete = |row| has_deletes && is_retraction.value(row);
        refuse_nulls(table, &columns, &noted, is_delete, &mut verdicts);
        refuse_nested_nulls(&plan.tables[source.table].fields, &columns, &mut verdicts);
        self.select(mapping.filter.as_ref(), &names, &mut verdicts)?;
        let place = self.place(source, &columns, &mut verdicts)?;
        columns.extend(place);
        if table.keyed().is_some() {
            let first = ((split as u64) << SPLIT_SHIFT) + rows_before;
            let places = Int64Array::from_iter_values(
                (first..first + rows as u64).map(|position| position as i64),
            );
            columns.push(if mapping.is_staged {
                staged(2)
            } else {
                Arc::new(places)
            });
            columns.push(Arc::new(is_retraction));
        }

        for Noted { column, issues } in &noted {
            for issue in issues.iter().filter(|issue| verdicts.is_kept(issue.row)) {
                tally.count_change(column, issue.change, 1, &issue.value);
            }
        }
        for (converted, noted) in decoded
            .columns
            .iter_mut()
            .zip(noted.drain(..decoded_columns))
        {
            converted.issues = noted.issues;
        }
        let batch = RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|array| ("", array, true)),
        )?;
        let batch = verdicts
            .kept()
            .map_or(Ok(batch.clone()), |kept| filter_record_batch(&batch, &kept))?;
        let filtered = verdicts.settle(input, decoded, plan.clock.zone, tally);
        Ok((batch, filtered))
    }

    fn repeat(&self, kind: &ColumnType, text: Option<&str>, rows: usize) -> Result<ArrayRef> {
        let value = ColumnBuilder::single(kind, self.plan.clock.zone, text).array;
        Ok(take(&value, &UInt32Array::from_value(0, rows), None)?)
    }

    /// Rejects the rows whose values did not fit, if the mode is strict. `is_direct` says that the value is a
    /// field as it was read: an expression may give NULL for what it cannot convert.
    fn judge(
        &self,
        issues: &[Issue],
        (column, field, kind): (&str, &str, &ColumnType),
        is_direct: bool,
        verdicts: &mut Verdicts,
    ) {
        let is_fault = |issue: &&Issue| {
            issue.change == Change::TooLong || (is_direct && issue.change.is_fault())
        };
        for issue in issues
            .iter()
            .filter(|_| self.plan.settings.strict_mode)
            .filter(is_fault)
        {
            verdicts.reject(issue.row, Some(column), || {
                explain_value(&issue.value, issue.change, kind, field)
            });
        }
    }

    fn select(
        &mut self,
        filter: Option<&Expression>,
        names: &Names,
        verdicts: &mut Verdicts,
    ) -> Result<()> {
        let Some(filter) = filter else { return Ok(()) };
        (!self.holds(filter, names, verdicts)?.values())
            .set_indices()
            .for_each(|row| verdicts.unselect(row));
        Ok(())
    }

    /// NULL counts as false.
    fn holds(
        &mut self,
        condition: &Expression,
        names: &Names,
        verdicts: &mut Verdicts,
    ) -> Result<BooleanArray> {
        let holds = cast(
            &self.evaluate(condition, names, (None, false), verdicts)?,
            &DataType::Boolean,
        )?;
        let values = holds.as_boolean().values();
        Ok(holds
            .nulls()
            .map_or_else(|| values.clone(), |nulls| values & nulls.inner())
            .into())
    }

    fn compute<'a>(
        &mut self,
        step: &'a Step,
        table: &'a Table,
        names: &Names,
        verdicts: &mut Verdicts,
        noted: &mut Vec<Noted<'a>>,
    ) -> Result<ArrayRef> {
        let (expression, target) = (
            &step.expression,
            step.column.map(|column| &table.columns[column]),
        );
        let name = target.map_or(&step.name, |column| &column.name);
        let in_doubles = target.is_some_and(|column| column.kind.is_float());
        let value = self.evaluate(expression, names, (Some(name), in_doubles), verdicts)?;
        if expression.as_column().is_none() && !expression.intends_null() {
            noted.push(Noted {
                column: name,
                issues: self.lost_values(&value, expression, names),
            });
        }
        let Some(column) = target else {
            return Ok(value);
        };
        let converted = convert_array(&value, &column.kind, self.plan.clock.zone)?;
        let field = expression.as_column().unwrap_or(name);
        self.judge(
            &converted.issues,
            (name, field, &column.kind),
            step.is_strict,
            verdicts,
        );
        noted.push(Noted {
            column: name,
            issues: converted.issues,
        });
        Ok(converted.array)
    }

    /// The rows where an expression made NULL out of values, as functions do of text that they cannot read.
    fn lost_values(&self, result: &ArrayRef, expression: &Expression, names: &Names) -> Vec<Issue> {
        let Some(nulls) = result
            .logical_nulls()
            .filter(|nulls| nulls.null_count() > 0)
        else {
            return Vec::new();
        };
        let inputs: Vec<&ArrayRef> = expression
            .columns()
            .iter()
            .map(|name| &names[name])
            .collect();
        let lost = |row: usize| {
            let shown = inputs.iter().map(|input| {
                show(input, row, self.plan.clock.zone).filter(|text| !text.trim().is_empty())
            });
            let value = abridge(shown.collect::<Option<Vec<_>>>()?.join(", ").as_bytes());
            Some(Issue {
                row,
                change: Change::Invalid,
                value,
            })
        };
        (!nulls.inner()).set_indices().filter_map(lost).collect()
    }

    /// A row that the expression fails on is rejected, and the others go on.
    fn evaluate(
        &mut self,
        expression: &Expression,
        names: &Names,
        (column, in_doubles): (Option<&str>, bool),
        verdicts: &mut Verdicts,
    ) -> Result<ArrayRef> {
        if let Some(name) = expression.as_column() {
            return Ok(names[name].clone());
        }
        let inputs: Vec<ArrayRef> = expression
            .columns()
            .iter()
            .map(|name| names[name].clone())
            .collect();
        let prepared = self
            .evaluator
            .prepare(expression, &inputs, verdicts.rows(), in_doubles)?;
        let mut pieces = Vec::new();
        bisect(
            &prepared,
            0..verdicts.rows(),
            &mut pieces,
            verdicts,
            &|cause| (column, format!("{} failed: {cause}", expression.sql())),
        )?;
        Ok(concat(
            &pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?)
    }
}

/// A delete needs only its keys.
fn refuse_nulls(
    table: &Table,
    columns: &[ArrayRef],
    noted: &[Noted],
    is_delete: impl Fn(usize) -> bool,
    verdicts: &mut Verdicts,
) {
    for (column, array) in table
        .columns
        .iter()
        .zip(columns)
        .filter(|(column, _)| !column.is_nullable)
    {
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            continue;
        };
        let is_needed = |row| {
            !is_delete(row)
                || table
                    .keyed()
                    .is_some_and(|doris| doris.keys.contains(&column.name))
        };
        let issues = noted
            .iter()
            .filter(|noted| noted.column == column.name)
            .flat_map(|noted| &noted.issues);
        for issue in issues.filter(|issue| issue.change == Change::Invalid && is_needed(issue.row))
        {
            verdicts.reject(issue.row, Some(&column.name), || {
                format!("{:?} becomes NULL, and the column is NOT NULL", issue.value)
            });
        }
        for row in (!nulls.inner()).set_indices().filter(|row| is_needed(*row)) {
            verdicts.reject(row, Some(&column.name), || {
                "the value is NULL, and the column is NOT NULL".into()
            });
        }
    }
}

/// Other engines can make a member, an element or a map's value required.
fn refuse_nested_nulls(fields: &[Field], columns: &[ArrayRef], verdicts: &mut Verdicts) {
    for (field, array) in fields.iter().zip(columns) {
        let Some(in_table) = &field.in_table else {
            continue;
        };
        for missing in missing_values(in_table, array) {
            verdicts.reject(missing.row, Some(&field.name), || {
                format!("{} is NULL, and it is required", missing.name)
            });
        }
    }
}

fn bisect<'a>(
    prepared: &Prepared,
    rows: Range<usize>,
    pieces: &mut Vec<ArrayRef>,
    verdicts: &mut Verdicts,
    explain: &dyn Fn(&str) -> (Option<&'a str>, String),
) -> Result<()> {
    match rows
        .clone()
        .any(|row| verdicts.is_kept(row))
        .then(|| prepared.evaluate(rows.clone()))
    {
        Some(Ok(values)) => pieces.push(values),
        Some(Err(_)) if rows.len() > 1 => {
            let middle = rows.start + rows.len() / 2;
            bisect(prepared, rows.start..middle, pieces, verdicts, explain)?;
            bisect(prepared, middle..rows.end, pieces, verdicts, explain)?;
        }
        failed => {
            if let Some(Err(error)) = failed {
                let (column, reason) = explain(&error.message);
                verdicts.reject(rows.start, column, || reason);
            }
            pieces.push(new_null_array(&prepared.data_type()?, rows.len()));
        }
    }
    Ok(())
}
