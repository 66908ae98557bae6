//! Turns decoded columns into a table's columns.
//!
//! The steps come in Doris's order: PRECEDING FILTER, conversion and SET, NOT NULL, WHERE, and the
//! partition.

mod expressions;
mod nulls;
mod placement;
mod rejects;
mod verdicts;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take};
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::{Change, ColumnBuilder, Issue, convert_array};
use tideload_formats::{Decoded, Misfit, ReadSpec};
use tideload_planner::ast::Action;
use tideload_planner::expr::{Evaluator, FILE_NAME, LINE_NUMBER};
use tideload_planner::{Feed, Input, LoadPlan, Mapping, Step, Table};

use self::expressions::{Names, Target, apply_filter, evaluate, holds, lost_values};
use self::placement::Placer;
use self::rejects::Kept;
use self::verdicts::{ColumnIssues, Verdicts};
use crate::Tally;
use crate::messages::Parsed;

/// A row's place in source order is its split, shifted by this, plus its row in the split.
const SPLIT_SHIFT: u32 = 36;

/// Maps the batches of one worker.
pub(crate) struct Mapper {
    plan: Arc<LoadPlan>,
    evaluator: Evaluator,
    placer: Placer,
}

/// What has become of the rows of a batch.
pub(crate) struct Mapped {
    /// The rows to load.
    pub batch: RecordBatch,
    pub has_bad_rows: bool,
    /// The bad rows as rows of the plan's table of rejects, if there are both.
    pub rejected: Option<RecordBatch>,
}

/// The state of one batch on its way through the steps.
struct BatchState<'a> {
    mapping: &'a Mapping,
    table: &'a Table,
    names: Names,
    verdicts: Verdicts,
    /// The values that were changed. Those of the decoded columns come first, in their order.
    noted: Vec<ColumnIssues<'a>>,
}

impl Mapper {
    pub(crate) fn new(plan: Arc<LoadPlan>) -> Self {
        Self {
            evaluator: Evaluator::new(plan.clock, plan.settings.losses()),
            plan,
            placer: Placer::default(),
        }
    }

    /// Returns the rows to load, and the bad ones.
    ///
    /// After the table's columns comes its named partition or Hive bucket, if it has one. A table
    /// with keys then gets two more columns: each row's place in source order, and whether the row
    /// is a retraction, which is a delete or a NEGATIVE sum.
    pub(crate) fn map(&mut self, parsed: Parsed, tally: &mut Tally) -> Result<Mapped> {
        let plan = self.plan.clone();
        let split = &parsed.split;
        let input = split.input_number;
        let source = &plan.sources[split.input.source];
        let spec = split.input.spec(&plan.sources);
        let first_position = ((split.number as u64) << SPLIT_SHIFT) + parsed.rows_before;

        let mut decoded = parsed.decoded;
        let mapping = &source.mapping;
        let table = &plan.tables[source.table].table;
        let kept = if plan.rejects.is_some() {
            Kept::All
        } else {
            Kept::Samples
        };
        let mut state = BatchState {
            mapping,
            table,
            names: self.source_names(mapping, &decoded, &split.input)?,
            verdicts: Verdicts::new(decoded.rows, kept),
            noted: Vec::new(),
        };
        if let Some(filter) = &mapping.preceding_filter {
            apply_filter(
                &mut self.evaluator,
                filter,
                &state.names,
                &mut state.verdicts,
            )?;
        }
        self.judge_decoded(spec, &mut decoded, &mut state);
        let mut columns = self.table_columns(&decoded, &mut state)?;
        let is_retraction = self.retractions(&decoded, &mut state)?;

        let verdicts = &mut state.verdicts;
        placement::empty_partitions_to_null(table, &mut columns, &mut state.noted)?;
        nulls::refuse_nulls(table, &columns, &state.noted, &is_retraction, verdicts);
        nulls::refuse_nested_nulls(&plan.tables[source.table].fields, &columns, verdicts);
        if let Some(filter) = &mapping.filter {
            apply_filter(&mut self.evaluator, filter, &state.names, verdicts)?;
        }
        if let Some(place) = self.placer.place(&plan, source, &columns, verdicts)? {
            columns.push(place);
        }
        if table.keyed().is_some() {
            columns.push(source_positions(mapping, &decoded, first_position));
            columns.push(Arc::new(is_retraction));
        }

        count_changes(&state.noted, verdicts, tally);
        // A rejected row is shown with its values as they were read, which the issues hold.
        let decoded_issues = state.noted.into_iter().take(spec.wanted.len());
        for (converted, noted) in decoded.columns.iter_mut().zip(decoded_issues) {
            converted.issues = noted.issues;
            converted.issues.sort_by_key(|issue| issue.row);
        }
        let batch = kept_rows(columns, verdicts)?;
        let filtered_before = tally.filtered;
        let bad_rows = state.verdicts.settle(input, decoded, spec, tally);
        let mut rejected = None;
        if let Some(target) = &plan.rejects
            && !bad_rows.is_empty()
        {
            rejected = Some(rejects::table_rows(
                &target.label,
                split.input.name(),
                &bad_rows,
            )?);
        }
        tally.add_rejects(rejects::samples(bad_rows));
        Ok(Mapped {
            batch,
            has_bad_rows: tally.filtered > filtered_before,
            rejected,
        })
    }

    /// Returns the fields that have names, and the values from the file's path and each row's place.
    fn source_names(&self, mapping: &Mapping, decoded: &Decoded, input: &Input) -> Result<Names> {
        let mut names = Names::with_capacity(mapping.named.len());
        for (name, wanted) in &mapping.named {
            names.insert(name.clone(), decoded.columns[*wanted].array.clone());
        }
        for (at, (key, value)) in mapping.path_keys.iter().zip(&input.path_values).enumerate() {
            let kind = mapping.path_kinds.get(at).unwrap_or(&ColumnType::String);
            let column = self.repeat(kind, value.as_deref(), decoded.rows)?;
            names.insert(key.clone(), column);
        }
        if mapping.reads_file_name {
            let column = self.repeat(&ColumnType::String, Some(input.name()), decoded.rows)?;
            names.insert(FILE_NAME.to_owned(), column);
        }
        if mapping.reads_line_number {
            names.insert(LINE_NUMBER.to_owned(), Arc::new(decoded.line_numbers()));
        }
        Ok(names)
    }

    /// Returns a column that has the same value in every row.
    fn repeat(&self, kind: &ColumnType, text: Option<&str>, rows: usize) -> Result<ArrayRef> {
        let value = ColumnBuilder::single(kind, self.plan.clock.zone, text).array;
        Ok(take(&value, &UInt32Array::from_value(0, rows), None)?)
    }

    /// Judges the values that the decoder changed, and moves their issues to `state`.
    fn judge_decoded<'a>(
        &self,
        spec: &'a ReadSpec,
        decoded: &mut Decoded,
        state: &mut BatchState<'a>,
    ) {
        let table = state.table;
        let mut fed_columns = vec![None; spec.wanted.len()];
        for (column, feed) in table.columns.iter().zip(&state.mapping.feeds) {
            if let Feed::Decoded(index) = feed {
                fed_columns[*index].get_or_insert(&column.name);
            }
        }
        for (index, (wanted, converted)) in spec.wanted.iter().zip(&mut decoded.columns).enumerate()
        {
            let field = &spec.fields[wanted.field].name;
            let column = fed_columns[index].unwrap_or(field);
            let kind = match &wanted.kind {
                Some(kind) => kind.clone(),
                None => ColumnType::exactly(converted.array.data_type()),
            };
            let misfit = Misfit {
                column,
                kind: &kind,
                read_as: Some((spec, wanted.field)),
            };
            let issues = std::mem::take(&mut converted.issues);
            if self.plan.settings.strict_mode {
                judge(&issues, Change::is_fault, misfit, &mut state.verdicts);
            }
            state.noted.push(ColumnIssues { column, issues });
        }
    }

    /// Runs the SET steps, and returns the values of each of the table's columns.
    fn table_columns(
        &mut self,
        decoded: &Decoded,
        state: &mut BatchState,
    ) -> Result<Vec<ArrayRef>> {
        let mapping = state.mapping;
        let table = state.table;
        let mut computed = Vec::new();
        for step in &mapping.steps {
            let value = self.compute(step, state)?;
            state.names.insert(step.name.clone(), value.clone());
            computed.push(value);
        }
        let mut columns = Vec::new();
        for (column, feed) in table.columns.iter().zip(&mapping.feeds) {
            columns.push(match feed {
                Feed::Decoded(wanted) => decoded.columns[*wanted].array.clone(),
                Feed::Step(step) => computed[*step].clone(),
                Feed::Constant(text) => self.repeat(&column.kind, text.as_deref(), decoded.rows)?,
            });
        }
        // WHERE and the condition of a delete can name the table's columns.
        if mapping.filter.is_some() || mapping.action.condition().is_some() {
            for (column, array) in table.columns.iter().zip(&columns) {
                state
                    .names
                    .insert(column.name.to_lowercase(), array.clone());
            }
        }
        Ok(columns)
    }

    /// Evaluates one SET step, and converts the result to the type of its column, if it has one.
    fn compute<'a>(&mut self, step: &'a Step, state: &mut BatchState<'a>) -> Result<ArrayRef> {
        let zone = self.plan.clock.zone;
        let table = state.table;
        let expression = &step.expression;
        let column = step.column.map(|index| &table.columns[index]);
        let name = match column {
            Some(column) => &column.name,
            None => &step.name,
        };
        let target = Target {
            column: Some(name),
            in_doubles: column.is_some_and(|column| column.kind.is_float()),
        };
        let value = evaluate(
            &mut self.evaluator,
            expression,
            &state.names,
            target,
            &mut state.verdicts,
        )?;
        if expression.as_column().is_none() && !expression.intends_null() {
            state.noted.push(ColumnIssues {
                column: name,
                issues: lost_values(&value, expression, &state.names, zone),
            });
        }
        let Some(column) = column else {
            return Ok(value);
        };
        let converted = convert_array(&value, &column.kind, zone)?;
        let misfit = Misfit {
            column: name,
            kind: &column.kind,
            read_as: None,
        };
        let settings = &self.plan.settings;
        let is_fault = |change: Change| match change {
            Change::Invalid => {
                settings.strict_expressions || (settings.strict_mode && step.is_strict)
            }
            _ => settings.strict_mode && change.is_fault(),
        };
        judge(&converted.issues, is_fault, misfit, &mut state.verdicts);
        state.noted.push(ColumnIssues {
            column: name,
            issues: converted.issues,
        });
        Ok(converted.array)
    }

    /// Returns whether each row is a delete or a NEGATIVE sum.
    fn retractions(&mut self, decoded: &Decoded, state: &mut BatchState) -> Result<BooleanArray> {
        if state.mapping.is_staged {
            // A staged file has this as its last column.
            let staged = &decoded.columns[decoded.columns.len() - 1];
            return Ok(staged.array.as_boolean().clone());
        }
        match &state.mapping.action {
            Action::Merge(condition) => holds(
                &mut self.evaluator,
                condition,
                &state.names,
                &mut state.verdicts,
            ),
            Action::Append => Ok(BooleanBuffer::new_unset(decoded.rows).into()),
            _ => Ok(BooleanBuffer::new_set(decoded.rows).into()),
        }
    }
}

/// Rejects the rows whose values had a change that is a fault.
fn judge(
    issues: &[Issue],
    is_fault: impl Fn(Change) -> bool,
    misfit: Misfit,
    verdicts: &mut Verdicts,
) {
    for issue in issues.iter().filter(|issue| is_fault(issue.change)) {
        verdicts.reject(issue.row, Some(misfit.column), || misfit.explain(issue));
    }
}

/// Returns each row's place in source order, given that of the batch's first row.
fn source_positions(mapping: &Mapping, decoded: &Decoded, first: u64) -> ArrayRef {
    if mapping.is_staged {
        // A staged file has the places that its rows first had, as its last column but one.
        return decoded.columns[decoded.columns.len() - 2].array.clone();
    }
    let positions = (first..first + decoded.rows as u64).map(|position| position as i64);
    Arc::new(Int64Array::from_iter_values(positions))
}

/// Counts the changed values of the rows that are loaded.
fn count_changes(noted: &[ColumnIssues], verdicts: &Verdicts, tally: &mut Tally) {
    for ColumnIssues { column, issues } in noted {
        for issue in issues {
            if verdicts.is_kept(issue.row) || issue.change == Change::MemberDropped {
                tally.count_change(column, issue.change, 1, &issue.value);
            }
        }
    }
}

/// Makes a batch of the rows that no step has dropped.
fn kept_rows(columns: Vec<ArrayRef>, verdicts: &Verdicts) -> Result<RecordBatch> {
    let unnamed = columns.into_iter().map(|array| ("", array, true));
    let batch = RecordBatch::try_from_iter_with_nullable(unnamed)?;
    match verdicts.kept() {
        Some(kept) => Ok(filter_record_batch(&batch, &kept)?),
        None => Ok(batch),
    }
}
