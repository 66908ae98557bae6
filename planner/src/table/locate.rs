//! Finds the named partition of each row.
//!
//! Tuples are compared in Arrow's row format, as bytes. It joins the encodings of the columns, so a
//! shorter tuple sorts below all that extend it, and a byte of 0xff above any value.

use std::collections::{HashMap, HashSet};

use arrow::array::{
    Array, ArrayRef, AsArray, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, TimeUnit, TimestampNanosecondType};
use arrow::row::{RowConverter, SortField};
use chrono::{DateTime, NaiveDateTime};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{ColumnBuilder, Zone, to_text, widen};

use super::{
    Dynamic, Limit, NamedPartition, NamedPartitions, OnDemand, PartitionValues, Table, Unit,
};
use crate::expr::Clock;

/// The most bytes in the name of an automatic partition. Doris shortens longer names too.
const MAX_AUTO_NAME: usize = 50;
/// The bytes of the underscore and the 16 hex digits that end a hashed name.
const HASH_SUFFIX: usize = 17;

/// Finds the named partition of each row of a Doris table.
pub struct Locator {
    /// These are the indexes of the partition columns.
    pub columns: Vec<usize>,
    converter: RowConverter,
    declared: Declared,
    on_demand: Option<OnDemand>,
    clock: Clock,
}

/// The declared partitions of a table, in a form that can be searched.
#[derive(Default)]
struct Declared {
    /// The ranges are sorted and do not overlap. A listed tuple is a range of one.
    ranges: Vec<EncodedRange>,
    /// The name of the partition that takes the rows which no other lists.
    catch_all: Option<String>,
}

/// The encoded tuples from `lower` up to but not including `upper`. Ranges sort by `lower` first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EncodedRange {
    lower: Vec<u8>,
    upper: Vec<u8>,
    partition: String,
}

/// Encodes a tuple of a partition's definition as bytes that compare as the values do.
pub(crate) fn encode_tuple(tuple: &[Limit], kinds: &[&ColumnType]) -> Result<Vec<u8>> {
    if tuple.len() > kinds.len() {
        return Err(Error::statement(format_args!(
            "it gives {} values for {} columns",
            tuple.len(),
            kinds.len()
        )));
    }
    let mut bytes = Vec::new();
    for (limit, kind) in tuple.iter().zip(kinds) {
        let text = match limit {
            Limit::Max => {
                bytes.push(0xff);
                return Ok(bytes);
            }
            Limit::Null => None,
            Limit::Value(text) => Some(text.as_str()),
        };
        let value = ColumnBuilder::single(kind, Zone::UTC, text);
        if !value.issues.is_empty() {
            return Err(Error::statement(format_args!(
                "{:?} is not a valid {kind}",
                text.unwrap_or_default()
            )));
        }
        let converter = RowConverter::new(vec![SortField::new(kind.arrow_type())])?;
        let rows = converter.convert_columns(&[widen(&value.array)?])?;
        bytes.extend(rows.row(0).data());
    }
    Ok(bytes)
}

fn refusal(partition: &str, cause: &str) -> Error {
    Error::statement(format_args!("partition {partition} {cause}"))
}

impl Declared {
    fn new(partitions: &NamedPartitions, kinds: &[&ColumnType]) -> Result<Self> {
        let mut declared = Self::default();
        let mut names = HashSet::new();
        for partition in &partitions.declared {
            let name = &partition.name;
            if !names.insert(name.to_lowercase()) {
                return Err(refusal(name, "already exists"));
            }
            let is_range = matches!(partition.values, PartitionValues::Range(..));
            if is_range && !partitions.is_range {
                return Err(refusal(name, "is a range, in a table of lists"));
            }
            if !is_range && partitions.is_range {
                return Err(refusal(name, "is a list, in a table of ranges"));
            }
            declared.add(partition, kinds)?;
        }
        declared.ranges.sort();
        for pair in declared.ranges.windows(2) {
            if pair[0].upper > pair[1].lower {
                return Err(Error::statement(format_args!(
                    "partitions {} and {} overlap",
                    pair[0].partition, pair[1].partition
                )));
            }
        }
        Ok(declared)
    }

    fn add(&mut self, partition: &NamedPartition, kinds: &[&ColumnType]) -> Result<()> {
        let name = &partition.name;
        let encode = |tuple: &[Limit]| {
            encode_tuple(tuple, kinds).map_err(|error| error.at(format_args!("partition {name}")))
        };
        match &partition.values {
            PartitionValues::Range(lower, upper) => {
                let lower = encode(lower)?;
                let upper = encode(upper)?;
                if lower >= upper {
                    return Err(refusal(name, "can hold no value"));
                }
                self.ranges.push(EncodedRange {
                    lower,
                    upper,
                    partition: name.clone(),
                });
            }
            PartitionValues::List(tuples) if tuples.is_empty() => {
                if self.catch_all.is_some() {
                    return Err(refusal(name, "is a second default"));
                }
                self.catch_all = Some(name.clone());
            }
            PartitionValues::List(tuples) => {
                for tuple in tuples {
                    if tuple.len() != kinds.len() || tuple.contains(&Limit::Max) {
                        return Err(refusal(name, "must list a value for each partition column"));
                    }
                    let lower = encode(tuple)?;
                    // Nothing sorts between some bytes and the same bytes with a zero after them.
                    let mut upper = lower.clone();
                    upper.push(0);
                    self.ranges.push(EncodedRange {
                        lower,
                        upper,
                        partition: name.clone(),
                    });
                }
            }
        }
        Ok(())
    }

    /// Returns the name of the partition that holds an encoded row.
    #[inline]
    fn find(&self, row: &[u8]) -> Option<&String> {
        let started = self
            .ranges
            .partition_point(|range| range.lower.as_slice() <= row);
        if let Some(range) = self.ranges[..started].last()
            && row < range.upper.as_slice()
        {
            return Some(&range.partition);
        }
        self.catch_all.as_ref()
    }
}

impl Locator {
    /// Makes a locator. Fails if the partitions do not fit the table, or each other.
    pub fn new(table: &Table, partitions: &NamedPartitions, clock: Clock) -> Result<Self> {
        let mut columns = Vec::new();
        let mut kinds = Vec::new();
        for name in &partitions.columns {
            let column = table.require(name)?;
            columns.push(column);
            kinds.push(&table.columns[column].kind);
        }
        let declared = Declared::new(partitions, &kinds)?;
        let fields = kinds.iter().map(|kind| SortField::new(kind.arrow_type()));
        Ok(Self {
            columns,
            converter: RowConverter::new(fields.collect())?,
            declared,
            on_demand: partitions.on_demand.clone(),
            clock,
        })
    }

    /// Returns the name of each row's partition, or NULL for a row that has none. `values` has an
    /// array for each partition column.
    pub fn locate(&self, values: &[ArrayRef]) -> Result<StringArray> {
        let values = values.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let rows = self.converter.convert_columns(&values)?;
        let unit = self.on_demand.as_ref().and_then(OnDemand::unit);
        let times = match unit {
            Some(_) => Some(whole_microseconds(&values[0])?),
            None => None,
        };
        // Names are costly to make, so each is made once a batch.
        let mut names_by_row = HashMap::new();
        let mut names_by_second = HashMap::new();
        let mut names = StringBuilder::new();
        for (index, row) in rows.iter().enumerate() {
            let row = row.data();
            if let Some(name) = self.declared.find(row) {
                names.append_value(name);
            } else if let Some(OnDemand::AutoList) = self.on_demand {
                let name = names_by_row
                    .entry(row)
                    .or_insert_with(|| list_name(&values, index));
                names.append_value(name.as_str());
            } else if let Some(unit) = unit
                && let Some(times) = &times
                && times.is_valid(index)
            {
                // All the times within one step have the same partition.
                let step = unit.min(Unit::Day).seconds();
                let second = times.value(index).div_euclid(step * 1_000_000) * step;
                let name = names_by_second
                    .entry(second)
                    .or_insert_with(|| self.range_name(second));
                names.append_option(name.as_ref());
            } else {
                names.append_null();
            }
        }
        Ok(names.finish())
    }

    /// Names the partition made on demand for a time, which is given in seconds since 1970.
    fn range_name(&self, second: i64) -> Option<String> {
        let time = DateTime::from_timestamp(second, 0)?.naive_utc();
        match self.on_demand.as_ref()? {
            OnDemand::AutoRange(unit) => {
                let start = unit.floor(time, 1)?;
                Some(format!("p{}", start.format(Unit::Second.name_format())))
            }
            OnDemand::Dynamic(dynamic) => self.dynamic_name(dynamic, time),
            OnDemand::AutoList => None,
        }
    }

    /// Names the dynamic partition of a time. Returns `None` if the time is outside the window.
    fn dynamic_name(&self, dynamic: &Dynamic, time: NaiveDateTime) -> Option<String> {
        let unit = dynamic.unit;
        let clock = Clock {
            zone: dynamic.zone.unwrap_or(self.clock.zone),
            ..self.clock
        };
        let start = unit.floor(time, dynamic.first_day)?;
        let present = unit.floor(clock.wall_clock(), dynamic.first_day)?;
        if let Some(first) = unit.add(present, dynamic.start)
            && start < first
        {
            return None;
        }
        if let Some(last) = unit.add(present, dynamic.end)
            && start > last
        {
            return None;
        }
        Some(format!(
            "{}{}",
            dynamic.prefix,
            start.format(unit.name_format())
        ))
    }
}

/// Converts times to microseconds, cutting nanoseconds towards the past. Arrow's cast cuts towards
/// 1970, which would move a time into the next day.
fn whole_microseconds(times: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    if let Some(nanos) = times.as_primitive_opt::<TimestampNanosecondType>() {
        return Ok(nanos.unary(|value| value.div_euclid(1000)));
    }
    let micros = arrow::compute::cast(times, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    Ok(micros.as_primitive().clone())
}

/// Names an automatic list partition as Doris does: `p`, and then each value with its length.
/// Where two tuples could get the same name, a hash follows.
fn list_name(values: &[ArrayRef], row: usize) -> String {
    let texts: Vec<Option<String>> = values.iter().map(|array| text_at(array, row)).collect();
    let mut name = "p".to_owned();
    let mut is_unambiguous = texts.len() == 1;
    for text in &texts {
        let Some(text) = text else {
            name.push('X');
            continue;
        };
        for letter in text.chars() {
            if letter.is_ascii_alphanumeric() {
                name.push(letter);
            } else {
                name += &format!("{:02x}", u32::from(letter));
                is_unambiguous = false;
            }
        }
        name += &text.chars().count().to_string();
    }
    if is_unambiguous && name.len() <= MAX_AUTO_NAME {
        return name;
    }
    let hash = |salt: u8| {
        tideload_routing::murmur3(serde_json::json!([salt, texts]).to_string().as_bytes())
    };
    let kept = MAX_AUTO_NAME - HASH_SUFFIX;
    format!("{name:.kept$}_{:08x}{:08x}", hash(0), hash(1))
}

/// Returns one value as text, or `None` if it is NULL or has no text.
fn text_at(array: &ArrayRef, row: usize) -> Option<String> {
    let mut texts = to_text(&array.slice(row, 1), Zone::UTC).ok()?;
    texts.pop()?
}
