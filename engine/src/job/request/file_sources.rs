//! The globs that a request reads, whichever statement it is.

use tideload_base::{Error, Properties, Result};
use tideload_planner::Relation;
use tideload_planner::ast::{DataInfile, Insert, InsertRows};
use tideload_stores::{FileStream, Pipe, Stores, holds_secret, merge_sorted};

use super::{Request, RowSource};
use crate::context::Context;
use crate::query::{find_files, take_glob};

/// One DATA INFILE clause, or one table function of an insert that reads files.
pub(in crate::job) struct FileSource {
    /// The index of the table that it loads.
    pub table: usize,
    pub stores: Stores,
    pub globs: Vec<String>,
}

impl FileSource {
    /// Yields the files that any of the globs matches, in the order of their locations.
    pub(in crate::job) fn walk(&self) -> Result<FileStream> {
        let mut streams = Vec::new();
        for glob in &self.globs {
            if Pipe::at(glob)?.is_some() {
                return Err(Error::statement(format_args!(
                    "{glob} is a pipe, and new_files_only knows a file by its path and its version"
                )));
            }
            streams.push(self.stores.walk(glob)?);
        }
        Ok(merge_sorted(streams))
    }
}

impl Request {
    pub(in crate::job) fn file_sources(&self) -> Result<Vec<FileSource>> {
        let of_clause = |table: usize, infile: &DataInfile, store: &Properties| FileSource {
            table,
            stores: Stores::new(store.clone()),
            globs: infile.patterns.clone(),
        };
        let mut sources = Vec::new();
        match &self.rows {
            RowSource::Files { clauses, store } => {
                sources.extend(
                    clauses
                        .iter()
                        .map(|clause| of_clause(clause.table, &clause.infile, store)),
                );
            }
            RowSource::LikeTable { infile, store } => sources.push(of_clause(0, infile, store)),
            RowSource::Insert(Insert {
                rows: InsertRows::Query(query),
                ..
            }) => {
                for relation in &query.relations {
                    if let Relation::Function { name, arguments } = relation
                        && relation.reads_files()
                    {
                        let (stores, glob) =
                            take_glob(name, &mut arguments.clone(), &mut Vec::new())?;
                        sources.push(FileSource {
                            table: 0,
                            stores,
                            globs: vec![glob],
                        });
                    }
                }
            }
            _ => {}
        }
        Ok(sources)
    }

    /// Returns whether its globs match nothing, and `allow_no_files` makes that a success.
    pub(in crate::job) fn lacks_files(&self, context: &Context) -> Result<bool> {
        if !self.settings.allow_no_files {
            return Ok(false);
        }
        let sources = self.file_sources()?;
        for source in &sources {
            if find_files(&source.stores, &source.globs, context, &mut Vec::new())?.is_some() {
                return Ok(false);
            }
        }
        Ok(!sources.is_empty())
    }

    /// Returns whether its statement or one of its tables needs a secret, which is never stored.
    pub(crate) fn needs_secret(&self) -> Result<bool> {
        let sources = self.file_sources()?;
        let of_sources = sources.iter().map(|source| source.stores.properties());
        let of_tables = self.tables.iter().map(|table| table.stores().properties());
        Ok(of_sources.chain(of_tables).any(holds_secret))
    }
}
