//! Spells the values of a column, at any depth, as a Hive table's text has them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use tideload_base::Result;

use super::text::{DelimitedText, texts};

/// The bytes of a value, or the reason why it would not read back as itself.
pub(super) type Written = Result<Vec<u8>, &'static str>;

const LIKE_ANOTHER: &str = "would read back as NULL or as an empty value, because text has no brackets. Use STORED AS PARQUET or ORC";

/// Returns how many separators the values of a type need.
pub(super) fn levels(data_type: &DataType) -> usize {
    match data_type {
        DataType::List(part) | DataType::Map(part, _) => 1 + levels(part.data_type()),
        DataType::Struct(members) => {
            1 + members
                .iter()
                .map(|member| levels(member.data_type()))
                .max()
                .unwrap_or(0)
        }
        _ => 0,
    }
}

pub(super) fn write(text: &DelimitedText, array: &ArrayRef) -> Result<Vec<Written>> {
    let mut separators = text.nested_separators();
    separators.truncate(levels(array.data_type()));
    Speller { text, separators }.write(array, 0)
}

struct Speller<'a> {
    text: &'a DelimitedText,
    /// The separators that the column uses.
    separators: Vec<u8>,
}

impl Speller<'_> {
    fn write(&self, array: &ArrayRef, level: usize) -> Result<Vec<Written>> {
        let mut values = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                self.join_items(list.offsets(), list.values(), level)?
            }
            DataType::Map(..) => {
                let map = array.as_map();
                // An entry is written as a struct of its key and its value.
                self.join_items(
                    map.offsets(),
                    &(std::sync::Arc::new(map.entries().clone()) as ArrayRef),
                    level,
                )?
            }
            DataType::Struct(_) => {
                let members = array.as_struct().columns().iter();
                let members = members
                    .map(|member| self.write(member, level + 1))
                    .collect::<Result<Vec<_>>>()?;
                let rows = 0..array.len();
                rows.map(|row| self.join(members.iter().map(|member| &member[row]), level))
                    .collect()
            }
            _ => texts(array)?
                .into_iter()
                .map(|text| self.spell(&text.unwrap_or_default()))
                .collect(),
        };
        for (row, value) in values.iter_mut().enumerate() {
            if array.is_null(row) {
                *value = Ok(self.text.null.clone().into_bytes());
            }
        }
        Ok(values)
    }

    fn spell(&self, text: &str) -> Written {
        let mut bytes = Vec::with_capacity(text.len());
        self.text.push(text, &self.separators, &mut bytes)?;
        Ok(bytes)
    }

    fn join_items(&self, offsets: &[i32], items: &ArrayRef, level: usize) -> Result<Vec<Written>> {
        let first = offsets[0] as usize;
        let items = self.write(
            &items.slice(first, offsets[offsets.len() - 1] as usize - first),
            level + 1,
        )?;
        let mut values = Vec::with_capacity(offsets.len());
        for pair in offsets.windows(2) {
            let own = &items[pair[0] as usize - first..pair[1] as usize - first];
            values.push(match self.join(own.iter(), level) {
                Ok(bytes) if bytes.is_empty() && !own.is_empty() => Err(LIKE_ANOTHER),
                joined => joined,
            });
        }
        Ok(values)
    }

    fn join<'a>(&self, parts: impl Iterator<Item = &'a Written>, level: usize) -> Written {
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend(part.as_ref().map_err(|cause| *cause)?);
            bytes.push(self.separators[level]);
        }
        bytes.pop();
        if bytes == self.text.null.as_bytes() {
            return Err(LIKE_ANOTHER);
        }
        Ok(bytes)
    }
}
