//! Plans LOAD LABEL.

use tideload_catalog::store::{STORE_PROPERTIES, Stores, take_store_properties};
use tideload_formats::{ColumnType, Result, infer_fields};
use tideload_planner::Properties;
use tideload_planner::ast::{DataInfile, Load};
use tideload_planner::bind::{FORMAT_PROPERTIES, FormatOptions, bind_infile, check_mapping};

use super::request::{Prepared, Request, Rows};
use crate::query::list_files;
use crate::session::Session;

impl Request {
    pub(crate) fn of_load(load: &Load, session: &Session, notes: &mut Vec<String>) -> Result<Self> {
        let (mut with, mut properties) = (load.store.clone(), load.properties.clone());
        // Doris's own examples put format options beside the job's and the store's.
        let mut formats = properties.take_if(|key| FORMAT_PROPERTIES.contains(&key));
        formats.fill_from(&with.take_if(|key| FORMAT_PROPERTIES.contains(&key)));
        let store = take_store_properties(&mut with, notes)?;
        with.refuse_rest("a property of a store", STORE_PROPERTIES)?;
        session.lend(&store);
        let comment = load.comment.clone().or(properties.take("comment"));
        let mut settings = session.settings.clone();
        for (name, value) in &properties.0 {
            notes.extend(settings.set(name, value)?);
        }
        let database = load.database.clone().unwrap_or_else(|| session.database.clone());
        session.engine.warehouse.require_database(&database)?;
        let (mut tables, mut sources) = (Vec::<tideload_catalog::StoredTable>::new(), Vec::new());
        for source in &load.sources {
            let mut source = source.clone();
            source.properties.fill_from(&formats);
            let name = source.table.in_database(&database);
            let known = tables.iter().position(|table| table.definition.name == name);
            if known.is_none() {
                tables.push(session.table(&name)?);
            }
            sources.push((known.unwrap_or(tables.len() - 1), source));
        }
        let (label, clock) = (load.label.clone(), Session::clock(settings.timezone));
        Ok(Self { database, label, comment, settings, clock, tables, rows: Rows::Files(sources, store) })
    }
}

pub(super) fn prepare(
    sources: &[(usize, DataInfile)],
    store: &Properties,
    prepared: &mut Prepared,
    notes: &mut Vec<String>,
) -> Result<()> {
    let (stores, clock) = (Stores::new(store.clone()), prepared.plan.clock);
    for (index, source) in sources {
        let (table, mut properties) = (&prepared.plan.tables[*index].table, source.properties.clone());
        let options = FormatOptions::take(&mut properties)?;
        properties.refuse_rest("a property of DATA INFILE", FORMAT_PROPERTIES)?;
        let bound = bind_infile(source, table, clock, notes)?;
        let (specs, files) = list_files(&stores, &source.patterns, &options, &source.path_keys, clock.zone, notes)?;
        // An expression sees a field of a columnar file in the file's own type.
        let typed = files
            .iter()
            .find(|file| !bound.mapping.named.is_empty() && specs[file.spec].is_columnar() && file.file.size > 0);
        let found = typed.map(|file| {
            let opened = stores.at(&file.file.location)?.open(&file.file, 0..0);
            opened
                .and_then(|opened| infer_fields(opened, &specs[file.spec]))
                .map_err(|error| error.at(file.file.name()))
        });
        let found = found.transpose()?.unwrap_or_default();
        check_mapping(&bound, table, clock, |field| {
            let column = found.iter().find(|(name, _)| name.to_lowercase() == field.name.to_lowercase());
            column.map_or(ColumnType::String, |(_, kind)| kind.clone())
        })?;
        prepared.add_source(*index, store, &specs, bound)?;
        prepared.add_files(files);
    }
    prepared.relation = "PhysicalFileScan";
    Ok(())
}
