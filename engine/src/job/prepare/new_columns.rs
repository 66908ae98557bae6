//! `new_columns = add`: finds the fields that a load's files have and its tables lack.

use tideload_base::{ColumnType, Result};
use tideload_formats::text::HeaderMatch;
use tideload_formats::{Format, Header, NewFields, ReadSpec, infer_fields};
use tideload_planner::ast::{DeclaredColumn, ShapeChange};
use tideload_planner::bind::{FormatOptions, reshape};
use tideload_planner::{Column, NewColumns};
use tideload_stores::Stores;

use super::files::{files_of_clause, new_fields};
use crate::context::Context;
use crate::job::request::{Request, RowSource};
use crate::query::{FileListing, add_columns};

/// Whether the fields of such a file are matched to columns by their names.
fn has_names(spec: &ReadSpec) -> bool {
    match &spec.format {
        Format::Text {
            header, dialect, ..
        } => *header != Header::None && dialect.header_match != HeaderMatch::Position,
        Format::Json(json) => json.paths.is_empty(),
        _ => true,
    }
}

/// Adds the new fields of a listing's files to `found`.
fn look_through(
    mut listing: FileListing,
    stores: &Stores,
    fields: &NewFields,
    found: &mut Vec<(String, ColumnType)>,
    context: &Context,
) -> Result<()> {
    while let Some(file) = listing.next_file(&mut Vec::new())? {
        context.interruption.check()?;
        let spec = &listing.specs[file.spec];
        if file.file.size == 0 || !has_names(spec) {
            continue;
        }
        let opened = stores.at(&file.file.location)?.open(&file.file, 0..0)?;
        let mut spec = ReadSpec::clone(spec);
        spec.new_fields = Some(fields.clone());
        let mut columns = match infer_fields(opened, &spec) {
            Ok(columns) => columns,
            Err(error) if error.is_retryable() => return Err(error),
            // The load will say what is wrong with the file, and where.
            Err(_) => continue,
        };
        let all = columns.len();
        columns.retain(|(name, _)| fields.is_new(name));
        // A file that has none of the table's columns is another table's, or has no header.
        if columns.len() < all {
            add_columns(found, columns);
        }
    }
    Ok(())
}

/// Gives the request's tables the columns that its commit is to add. `notes` gets a line for each.
pub(in crate::job) fn add_new_columns(
    request: &mut Request,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<()> {
    let (RowSource::Files { clauses, store }, NewColumns::Add) =
        (&request.rows, request.settings.new_columns)
    else {
        return Ok(());
    };
    let stores = Stores::new(store.clone());
    let mut found = vec![Vec::new(); request.tables.len()];
    for (number, clause) in clauses.iter().enumerate() {
        let infile = &clause.infile;
        let table = &request.tables[clause.table].definition;
        if let Some(fields) = new_fields(infile, table, NewColumns::Add)
            && let Some(files) = files_of_clause(
                request,
                number,
                &stores,
                &infile.patterns,
                context,
                &mut Vec::new(),
            )?
        {
            let options = FormatOptions::take(&mut infile.properties.clone())?;
            let listing = FileListing::new(files, options, &infile.path_keys, request.clock.zone);
            look_through(listing, &stores, &fields, &mut found[clause.table], context)?;
        }
    }
    for (table, columns) in request.tables.iter_mut().zip(found) {
        let mut changes = Vec::new();
        for (name, kind) in columns {
            notes.push(format!(
                "{} gets the column {name} {kind}",
                table.definition.name
            ));
            changes.push(ShapeChange::AddColumn {
                declared: DeclaredColumn {
                    column: Column::new(name, kind),
                    aggregate: None,
                    place: None,
                },
                if_not_exists: true,
            });
        }
        if !changes.is_empty() {
            let reshaped = reshape(&table.definition, &changes, notes)
                .map_err(|error| error.at("new_columns = add"))?;
            *table = table.with_new_columns(&reshaped)?;
        }
    }
    Ok(())
}
