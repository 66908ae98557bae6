//! Reads the files that delete rows by the values of some of their columns.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tideload_base::Result;

use super::{InTable, in_deletes, read_batches};
use crate::convert::Zone;
use crate::data_file::{DeleteFile, DeleteKind, DeletedKeys, EqualityDeletes};
use crate::reader::Span;
use crate::spec::{Field, Format, ReadSpec, Wanted};

/// The keys that the last data file needed. The next one usually needs the same.
#[derive(Default)]
pub(crate) struct KeyCache {
    by_location: HashMap<String, DeletedKeys>,
}

/// Reads the equality deletes of a data file, grouped by the columns that they compare.
pub(super) fn read_all(data: InTable, cache: &mut KeyCache) -> Result<Vec<EqualityDeletes>> {
    let mut groups: Vec<EqualityDeletes> = Vec::new();
    let mut used = KeyCache::default();
    for deletes in &data.entry.deletes {
        let DeleteKind::Equality { format, field_ids } = &deletes.kind else {
            continue;
        };
        let known = groups
            .iter()
            .position(|group| group.field_ids == *field_ids);
        let index = match known {
            Some(index) => index,
            None => {
                groups.push(EqualityDeletes::new(field_ids, data.entry)?);
                groups.len() - 1
            }
        };
        let group = &mut groups[index];
        let location = &deletes.file.location;
        let keys = match cache.by_location.get(location) {
            Some(keys) => keys.clone(),
            None => read_keys(group, deletes, format, data)
                .map_err(|error| in_deletes(error, deletes))?,
        };
        used.by_location.insert(location.clone(), keys.clone());
        group.files.push(keys);
    }
    if !groups.is_empty() {
        *cache = used;
    }
    Ok(groups)
}

fn read_keys(
    group: &EqualityDeletes,
    deletes: &DeleteFile,
    format: &Format,
    data: InTable,
) -> Result<DeletedKeys> {
    let mut spec = ReadSpec::new(format.clone(), Zone::UTC);
    for (index, column) in group.columns.iter().enumerate() {
        spec.fields.push(Field {
            in_table: Some(column.clone()),
            ..Field::named(&column.name)
        });
        spec.wanted.push(Wanted {
            field: index,
            kind: None,
        });
    }
    let file = (data.open)(&deletes.file)?;
    let mut keys = HashSet::default();
    read_batches(file, Span::whole(deletes.file.size), spec, |batch| {
        for key in &group.encode(&batch.columns)? {
            keys.insert(key.data().into());
        }
        Ok(())
    })?;
    Ok(Arc::new(keys))
}
