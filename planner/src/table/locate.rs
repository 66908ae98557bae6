//! Finds the named partition of each row.
//!
//! Tuples are compared in Arrow's row format, as bytes. It joins the encodings of the columns, so a shorter tuple
//! sorts below all that extend it, and a byte of 0xff above any value.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampNanosecondType};
use arrow::row::{RowConverter, SortField};
use chrono::{DateTime, Datelike, Duration, Months, NaiveDate, NaiveDateTime};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{ColumnBuilder, Zone, to_text, widen};

use super::{Dynamic, Limit, NamedPartitions, OnDemand, PartitionValues, Table, Unit};
use crate::expr::Clock;

/// Doris shortens longer names too.
const MAX_AUTO_NAME: usize = 50;

pub struct Locator {
    pub columns: Vec<usize>,
    converter: RowConverter,
    /// In order: the lower bound, the upper bound and the name. A listed tuple is a range of one.
    ranges: Vec<(Vec<u8>, Vec<u8>, String)>,
    catch_all: Option<String>,
    on_demand: Option<OnDemand>,
    clock: Clock,
}

impl Unit {
    fn months(self) -> Option<i64> {
        [(Self::Month, 1), (Self::Quarter, 3), (Self::Year, 12)]
            .into_iter()
            .find(|(unit, _)| *unit == self)
            .map(|(_, months)| months)
    }

    fn seconds(self) -> i64 {
        [1, 60, 3600, 86_400, 7 * 86_400]
            .get(self as usize)
            .copied()
            .unwrap_or(86_400)
    }

    /// The start of the unit that holds `time`. Weeks and months start on `first_day`, from 1.
    pub(crate) fn floor(self, time: NaiveDateTime, first_day: u32) -> Option<NaiveDateTime> {
        let late = Duration::days(i64::from(first_day) - 1);
        let time = time.checked_sub_signed(late)?;
        let start = match self.months() {
            Some(months) => NaiveDate::from_ymd_opt(
                time.year(),
                time.month0() / months as u32 * months as u32 + 1,
                1,
            )?
            .into(),
            None if self == Self::Week => {
                (time.date() - Duration::days(time.weekday().num_days_from_monday().into())).into()
            }
            None => DateTime::from_timestamp(
                time.and_utc().timestamp().div_euclid(self.seconds()) * self.seconds(),
                0,
            )?
            .naive_utc(),
        };
        NaiveDateTime::checked_add_signed(start, late)
    }

    pub(crate) fn add(self, time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        match self
            .months()
            .map(|months| u32::try_from((months * count).unsigned_abs()).map(Months::new))
        {
            Some(months) if count < 0 => time.checked_sub_months(months.ok()?),
            Some(months) => time.checked_add_months(months.ok()?),
            None => {
                time.checked_add_signed(Duration::try_seconds(count.checked_mul(self.seconds())?)?)
            }
        }
    }

    /// How the name of a partition shows its start.
    pub(crate) fn name_format(self) -> &'static str {
        [
            "%Y%m%d%H%M%S",
            "%Y%m%d%H%M",
            "%Y%m%d%H",
            "%Y%m%d",
            "%G_%V",
            "%Y%m",
            "%Y%m",
            "%Y",
        ][self as usize]
    }
}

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
            Limit::Max => return Ok([bytes, vec![0xff]].concat()),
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
        let rows = RowConverter::new(vec![SortField::new(kind.arrow_type())])?
            .convert_columns(&[widen(&value.array)?])?;
        bytes.extend(rows.row(0).data());
    }
    Ok(bytes)
}

impl Locator {
    /// Fails if the partitions do not fit the table, or each other.
    pub fn new(table: &Table, partitions: &NamedPartitions, clock: Clock) -> Result<Self> {
        let columns = partitions
            .columns
            .iter()
            .map(|name| table.require(name))
            .collect::<Result<Vec<_>>>()?;
        let kinds: Vec<&ColumnType> = columns
            .iter()
            .map(|column| &table.columns[*column].kind)
            .collect();
        let (mut ranges, mut catch_all, mut names) =
            (Vec::new(), None, std::collections::HashSet::new());
        for partition in &partitions.declared {
            let name = partition.name.clone();
            let refused =
                |cause: &str| Err(Error::statement(format_args!("partition {name} {cause}")));
            let encode = |tuple: &[Limit]| {
                encode_tuple(tuple, &kinds)
                    .map_err(|error| error.at(format_args!("partition {name}")))
            };
            match &partition.values {
                _ if !names.insert(name.to_lowercase()) => return refused("already exists"),
                PartitionValues::Range(..) if !partitions.is_range => {
                    return refused("is a range, in a table of lists");
                }
                PartitionValues::List(_) if partitions.is_range => {
                    return refused("is a list, in a table of ranges");
                }
                PartitionValues::Range(lower, upper) if encode(lower)? >= encode(upper)? => {
                    return refused("can hold no value");
                }
                PartitionValues::Range(lower, upper) => {
                    ranges.push((encode(lower)?, encode(upper)?, name))
                }
                PartitionValues::List(tuples) if tuples.is_empty() && catch_all.is_some() => {
                    return refused("is a second default");
                }
                PartitionValues::List(tuples) if tuples.is_empty() => catch_all = Some(name),
                PartitionValues::List(tuples) => {
                    for tuple in tuples {
                        if tuple.len() != kinds.len() || tuple.contains(&Limit::Max) {
                            return refused("must list a value for each partition column");
                        }
                        ranges.push((
                            encode(tuple)?,
                            [encode(tuple)?, vec![0]].concat(),
                            name.clone(),
                        ));
                    }
                }
            }
        }
        ranges.sort();
        if let Some(pair) = ranges.windows(2).find(|pair| pair[0].1 > pair[1].0) {
            return Err(Error::statement(format_args!(
                "partitions {} and {} overlap",
                pair[0].2, pair[1].2
            )));
        }
        let converter = RowConverter::new(
            kinds
                .iter()
                .map(|kind| SortField::new(kind.arrow_type()))
                .collect(),
        )?;
        Ok(Self {
            columns,
            converter,
            ranges,
            catch_all,
            on_demand: partitions.on_demand.clone(),
            clock,
        })
    }

    /// The name of each row's partition, or NULL. `values` has an array for each partition column.
    pub fn locate(&self, values: &[ArrayRef]) -> Result<StringArray> {
        let values = values.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let rows = self.converter.convert_columns(&values)?;
        let is_timed = matches!(
            self.on_demand,
            Some(OnDemand::AutoRange(_) | OnDemand::Dynamic(_))
        );
        let times = is_timed
            .then(|| whole_microseconds(&values[0]))
            .transpose()?;
        let (mut listed, mut timed) = (HashMap::new(), HashMap::new());
        let mut names = arrow::array::StringBuilder::new();
        for (index, row) in rows.iter().map(|row| row.data()).enumerate() {
            let below = self
                .ranges
                .partition_point(|(lower, ..)| lower.as_slice() <= row)
                .checked_sub(1);
            let declared = below
                .map(|at| &self.ranges[at])
                .filter(|(_, upper, _)| row < upper.as_slice())
                .map(|(.., name)| name);
            names.append_option(
                match (
                    declared.or(self.catch_all.as_ref()),
                    &self.on_demand,
                    &times,
                ) {
                    (Some(name), ..) => Some(name),
                    (_, Some(OnDemand::AutoList), _) => Some(
                        &*listed
                            .entry(row)
                            .or_insert_with(|| list_name(&values, index)),
                    ),
                    (
                        _,
                        Some(OnDemand::AutoRange(unit) | OnDemand::Dynamic(Dynamic { unit, .. })),
                        Some(times),
                    ) if times.is_valid(index) => {
                        let step = unit.min(&Unit::Day).seconds();
                        let second = times.value(index).div_euclid(step * 1_000_000) * step;
                        timed
                            .entry(second)
                            .or_insert_with(|| {
                                self.range_name(DateTime::from_timestamp(second, 0)?.naive_utc())
                            })
                            .as_ref()
                    }
                    _ => None,
                },
            );
        }
        Ok(names.finish())
    }

    fn range_name(&self, time: NaiveDateTime) -> Option<String> {
        Some(match self.on_demand.as_ref()? {
            OnDemand::AutoRange(unit) => format!(
                "p{}",
                unit.floor(time, 1)?.format(Unit::Second.name_format())
            ),
            OnDemand::Dynamic(Dynamic {
                unit,
                start,
                end,
                prefix,
                first_day,
                zone,
            }) => {
                let now = Clock {
                    zone: zone.unwrap_or(self.clock.zone),
                    ..self.clock
                }
                .wall_clock();
                let (own, now) = (unit.floor(time, *first_day)?, unit.floor(now, *first_day)?);
                if unit.add(now, *start).is_some_and(|first| own < first)
                    || unit.add(now, *end).is_some_and(|last| own > last)
                {
                    return None;
                }
                format!("{prefix}{}", own.format(unit.name_format()))
            }
            OnDemand::AutoList => return None,
        })
    }
}

/// Nanoseconds are cut towards the past. Arrow's cast cuts towards 1970, which would move a time into the next day.
fn whole_microseconds(times: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    if let Some(nanos) = times.as_primitive_opt::<TimestampNanosecondType>() {
        return Ok(nanos.unary(|value| value.div_euclid(1000)));
    }
    let micros = arrow::compute::cast(times, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    Ok(micros.as_primitive().clone())
}

/// `p`, and then each value with its length, as in Doris. Where two tuples could give the same, a hash follows.
fn list_name(values: &[ArrayRef], row: usize) -> String {
    let texts: Vec<_> = values
        .iter()
        .map(|array| {
            to_text(&array.slice(row, 1), Zone::UTC)
                .ok()
                .and_then(|mut texts| texts.pop()?)
        })
        .collect();
    let spell = |letter: char| {
        if letter.is_ascii_alphanumeric() {
            letter.to_string()
        } else {
            format!("{:02x}", u32::from(letter))
        }
    };
    let part = |text: &String| {
        format!(
            "{}{}",
            text.chars().map(spell).collect::<String>(),
            text.chars().count()
        )
    };
    let name = format!(
        "p{}",
        texts
            .iter()
            .map(|text| text.as_ref().map_or("X".to_owned(), part))
            .collect::<String>()
    );
    let is_plain = texts.len() == 1
        && texts
            .iter()
            .flatten()
            .all(|text| text.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    if is_plain && name.len() <= MAX_AUTO_NAME {
        return name;
    }
    let hash = |salt: u8| {
        tideload_routing::murmur3(serde_json::json!([salt, texts]).to_string().as_bytes())
    };
    format!(
        "{name:.length$}_{:08x}{:08x}",
        hash(0),
        hash(1),
        length = MAX_AUTO_NAME - 17
    )
}
