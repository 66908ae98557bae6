//! The sources of LOAD LABEL, and of Hive's LOAD DATA.

use std::sync::Arc;

use tideload_base::{ColumnType, Properties, Result};
use tideload_formats::text::BlankRows;
use tideload_formats::{Format, NewFields, ReadSpec, infer_fields};
use tideload_planner::ast::DataInfile;
use tideload_planner::bind::{
    Bound, FORMAT_PROPERTIES, FormatOptions, bind_infile, check_mapping, choose_partitions,
};
use tideload_planner::expr::Clock;
use tideload_planner::{Input, InputSpec, NewColumns, Table};
use tideload_stores::{FileStream, Stores};

use super::sources::{Feed, Sources, input_of};
use crate::context::Context;
use crate::job::request::{Clause, Request};
use crate::query::{FileListing, ScanFile, find_files, no_files};

/// A plan is made from this many files of a clause at most. The others are listed while the load runs.
const FILES_LISTED_FIRST: usize = 10_000;

/// Checks a DATA INFILE clause against its table, without asking a store.
pub(crate) fn bind_clause(
    infile: &DataInfile,
    table: &Table,
    clock: Clock,
    notes: &mut Vec<String>,
) -> Result<(FormatOptions, Bound)> {
    let mut properties = infile.properties.clone();
    let options = FormatOptions::take(&mut properties)?;
    properties.refuse_rest("a property of DATA INFILE", FORMAT_PROPERTIES)?;
    let chosen = choose_partitions(table, &infile.partitions)?;
    Ok((options, bind_infile(infile, table, &chosen, clock, notes)?))
}

pub(super) fn of_clauses(
    request: &Request,
    clauses: &[Clause],
    store: &Properties,
    tables: &[Table],
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Sources> {
    let mut sources = Sources::new("PhysicalFileScan", Feed::Nothing);
    for (number, clause) in clauses.iter().enumerate() {
        let target = Target {
            request,
            clause: number,
            index: clause.table,
            table: &tables[clause.table],
            dictates_dialect: false,
        };
        add_clause(&mut sources, &clause.infile, store, target, context, notes)?;
    }
    Ok(sources)
}

pub(super) fn like_table(
    request: &Request,
    infile: &DataInfile,
    store: &Properties,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Sources> {
    let mut sources = Sources::new("PhysicalFileScan", Feed::Nothing);
    let target = Target {
        request,
        clause: 0,
        index: 0,
        table: &request.tables[0].definition,
        dictates_dialect: true,
    };
    add_clause(&mut sources, infile, store, target, context, notes)?;
    Ok(sources)
}

/// The table that a clause loads.
struct Target<'a> {
    request: &'a Request,
    /// The number of the clause in its statement.
    clause: usize,
    index: usize,
    table: &'a Table,
    /// Whether text is read as the Hive table's own files are.
    dictates_dialect: bool,
}

/// Yields the files of the clause with this number. Returns `None` if it has none, and may have none.
pub(super) fn files_of_clause(
    request: &Request,
    clause: usize,
    stores: &Stores,
    globs: &[String],
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Option<FileStream>> {
    if let Some(lists) = &request.chosen_files {
        if lists[clause].count() == 0 {
            return Ok(None);
        }
        return Ok(Some(Box::new(lists[clause].files()?)));
    }
    let found = find_files(stores, globs, context, notes)?;
    if found.is_none() && !request.settings.allow_no_files {
        return Err(no_files(globs));
    }
    Ok(found)
}

/// Says what becomes of the fields that the table lacks. A list of fields has chosen its own.
pub(super) fn new_fields(
    infile: &DataInfile,
    table: &Table,
    new_columns: NewColumns,
) -> Option<NewFields> {
    if infile.fields.is_some() {
        return None;
    }
    let names = table
        .columns
        .iter()
        .map(|column| &column.name)
        .chain(&infile.path_keys);
    let refusal = match new_columns {
        NewColumns::Warn => None,
        NewColumns::Fail => Some("and new_columns is fail"),
        NewColumns::Add => Some(
            "which new_columns = add did not find at the start of the file. Add it with ALTER TABLE",
        ),
    };
    Some(NewFields {
        known: names.map(|name| name.to_lowercase()).collect(),
        refusal: refusal.map(str::to_owned),
    })
}

fn add_clause(
    sources: &mut Sources,
    infile: &DataInfile,
    store: &Properties,
    target: Target,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<()> {
    let request = target.request;
    let clock = request.clock;
    let stores = Stores::new(store.clone());
    let (options, mut bound) = bind_clause(infile, target.table, clock, notes)?;
    if !target.dictates_dialect {
        bound.new_fields = new_fields(infile, target.table, request.settings.new_columns);
    }
    let Some(found) = files_of_clause(
        request,
        target.clause,
        &stores,
        &infile.patterns,
        context,
        notes,
    )?
    else {
        return Ok(());
    };
    let mut listing = FileListing::new(found, options, &infile.path_keys, clock.zone);
    let files = listing.take_files(FILES_LISTED_FIRST, notes)?;
    let dialect_of = target.dictates_dialect.then(|| target.table.clone());
    let specs: Vec<ReadSpec> = listing
        .specs
        .iter()
        .map(|spec| in_dialect(spec, dialect_of.as_ref()))
        .collect();

    // An expression sees a field of a columnar file in the file's own type.
    let mut found = Vec::new();
    if !bound.mapping.named.is_empty()
        && let Some(typed) = files
            .iter()
            .find(|file| specs[file.spec].is_columnar() && file.file.size > 0)
    {
        let opened = stores.at(&typed.file.location)?.open(&typed.file, 0..0);
        let inferred = opened.and_then(|opened| infer_fields(opened, &specs[typed.spec]));
        found = inferred.map_err(|error| error.at(typed.file.name()))?;
    }
    check_mapping(&bound, target.table, clock, |field| {
        let spellings = specs.first().and_then(|spec| spec.spellings.as_ref());
        if let Some(kind) = spellings.and_then(|spellings| spellings.implied_kind(&field.name)) {
            return kind;
        }
        let column = found
            .iter()
            .find(|(name, _)| name.to_lowercase() == field.name.to_lowercase());
        column.map_or(ColumnType::String, |(_, kind)| kind.clone())
    })?;

    let source = sources.add(target.index, store, &specs, &bound)?;
    sources.add_files(source, files);
    if listing.has_more() {
        let planned_specs = specs.len();
        sources.add_unlisted(Box::new(LaterFiles {
            listing,
            source,
            planned_specs,
            bound,
            dialect_of,
        }));
    }
    Ok(())
}

/// The spec, changed to read text as a Hive table does if one is given.
fn in_dialect(spec: &ReadSpec, table: Option<&Table>) -> ReadSpec {
    let mut spec = spec.clone();
    if let Some(table) = table
        && let Some(hive) = &table.hive
        && let Format::Text {
            dialect,
            skip_lines,
            ..
        } = &mut spec.format
    {
        *dialect = hive.text.dialect();
        dialect.blank_rows = BlankRows::Skipped;
        spec.spellings = None;
        *skip_lines = table.header_lines();
    }
    spec
}

/// The files of a clause that are listed while the load runs.
struct LaterFiles {
    listing: FileListing,
    source: usize,
    /// How many of the listing's specs the plan has.
    planned_specs: usize,
    bound: Bound,
    dialect_of: Option<Table>,
}

impl LaterFiles {
    fn input(&self, file: ScanFile) -> Result<Input> {
        let spec = file.spec;
        let mut input = input_of(self.source, file);
        if spec >= self.planned_specs {
            let own = in_dialect(&self.listing.specs[spec], self.dialect_of.as_ref());
            input.spec = InputSpec::Own(Arc::new(self.bound.complete(own)?));
        }
        Ok(input)
    }
}

impl Iterator for LaterFiles {
    type Item = Result<Input>;

    fn next(&mut self) -> Option<Result<Input>> {
        let mut notes = Vec::new();
        let file = self.listing.next_file(&mut notes).transpose()?;
        for note in notes {
            tracing::warn!("{note}");
        }
        Some(file.and_then(|file| self.input(file)))
    }
}
