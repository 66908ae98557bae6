//! Keeps a user from reading, as files, the tables that their grants do not show.

use std::path::{Path, PathBuf};

use tideload_base::paths::Pattern;
use tideload_base::{Properties, Result};
use tideload_planner::ast::Privilege;
use tideload_stores::{Stores, local_path, needs_own_identity, resolved};

use crate::context::Context;

/// Fails if a glob could reach a table that the user may not read.
pub(super) fn check_glob(glob: &str, store: &Properties, context: &Context) -> Result<()> {
    let rights = &context.rights;
    if rights.reads_everything() {
        return Ok(());
    }
    let stores = Stores::new(store.clone());
    for mut pattern in Pattern::parse(glob)? {
        pattern.base = stores.absolute(&pattern.base)?;
        if needs_own_identity(&pattern.base, store) {
            return Err(rights.denial(
                "the server's own credentials need SELECT_PRIV on *.*.*. Give keys of your own in the statement",
            ));
        }
        let Some(written) = local_path(&pattern.base) else {
            continue;
        };
        let base = resolved(written).unwrap_or(written.to_owned());
        for directory in closed_directories(context)? {
            // A link may lead out of the warehouse, so the path counts as it is written too.
            if reaches(&pattern, &base, &directory) || reaches(&pattern, written, &directory) {
                return Err(rights.denial(format_args!(
                    "{glob} could reach the files of tables. Name a narrower folder"
                )));
            }
        }
    }
    Ok(())
}

/// Returns the warehouse's directory, and those of the tables outside it that the user may not read.
fn closed_directories(context: &Context) -> Result<Vec<PathBuf>> {
    let warehouse = &context.engine.warehouse;
    let mut directories = vec![warehouse.directory().to_owned()];
    for (name, location) in warehouse.table_directories()? {
        if !context.rights.has(Privilege::Select, name.database())
            && let Some(path) = local_path(&location)
            && let Some(path) = resolved(path)
            && !path.starts_with(warehouse.directory())
        {
            directories.push(path);
        }
    }
    Ok(directories)
}

fn reaches(pattern: &Pattern, base: &Path, directory: &Path) -> bool {
    match directory.strip_prefix(base) {
        Ok(below) if !below.as_os_str().is_empty() => {
            pattern.admits(&format!("/{}", below.display()), true)
        }
        _ => base.starts_with(directory),
    }
}
