//! Numbers the partitions that rows fall into.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::transform::{bucket, uuid_bucket};
use crate::{PartitionKey, Transform, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionField {
    pub column: usize,
    pub transform: Transform,
}

type Pair = (u32, u32);

const UNSEEN: u32 = u32::MAX;

/// Numbers the distinct values of one field.
#[derive(Default)]
struct Numbering {
    values: Vec<Value>,
    others: HashMap<Value, u32>,
    bytes: HashMap<Vec<u8>, u32>,
}

/// Gives each partition a small number, which lasts as long as the partitioner does.
pub struct Partitioner {
    fields: Vec<(PartitionField, Numbering)>,
    /// For each field after the first: the number of (the fields before it, its value).
    pairs: Vec<(HashMap<Pair, u32>, Vec<Pair>)>,
    keys: Vec<PartitionKey>,
}

impl Partitioner {
    pub fn new(fields: &[PartitionField]) -> Self {
        Self {
            fields: fields
                .iter()
                .map(|field| (field.clone(), Numbering::default()))
                .collect(),
            pairs: fields.iter().skip(1).map(|_| Default::default()).collect(),
            keys: if fields.is_empty() {
                vec![PartitionKey::default()]
            } else {
                Vec::new()
            },
        }
    }

    /// The keys met so far, by number.
    pub fn keys(&self) -> &[PartitionKey] {
        &self.keys
    }

    /// The number of each row's partition.
    pub fn assign(&mut self, batch: &RecordBatch) -> Result<Vec<u32>, ArrowError> {
        let mut fields = self.fields.iter_mut().map(|(field, numbering)| {
            numbering.assign(batch.column(field.column), field.transform)
        });
        let Some(mut numbers) = fields.next().transpose()? else {
            return Ok(vec![0; batch.num_rows()]);
        };
        for (values, (known, pairs)) in fields.zip(&mut self.pairs) {
            for (number, value) in numbers.iter_mut().zip(values?) {
                *number = *known.entry((*number, value)).or_insert_with(|| {
                    pairs.push((*number, value));
                    pairs.len() as u32 - 1
                });
            }
        }
        let count = self
            .pairs
            .last()
            .map_or(self.fields[0].1.values.len(), |(_, pairs)| pairs.len());
        for mut number in self.keys.len()..count {
            let mut key = Vec::with_capacity(self.fields.len());
            for ((_, numbering), (_, pairs)) in self.fields[1..].iter().zip(&self.pairs).rev() {
                key.push(numbering.values[pairs[number].1 as usize].clone());
                number = pairs[number].0 as usize;
            }
            key.push(self.fields[0].1.values[number].clone());
            self.keys
                .push(PartitionKey(key.into_iter().rev().collect()));
        }
        Ok(numbers)
    }
}

impl Numbering {
    fn number(&mut self, value: Value) -> u32 {
        *self.others.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    fn number_bytes(&mut self, value: &[u8]) -> u32 {
        self.bytes.get(value).copied().unwrap_or_else(|| {
            self.bytes.insert(value.to_vec(), self.values.len() as u32);
            self.values.push(Value::Bytes(value.to_vec()));
            self.values.len() as u32 - 1
        })
    }

    fn assign(&mut self, array: &ArrayRef, transform: Transform) -> Result<Vec<u32>, ArrowError> {
        fn widened<T: ArrowPrimitiveType>(
            array: &ArrayRef,
            widen: impl Fn(T::Native) -> i64,
        ) -> Vec<i64> {
            array
                .as_primitive::<T>()
                .values()
                .iter()
                .map(|value| widen(*value))
                .collect()
        }
        let float_bits =
            |value: f64| if value.is_nan() { f64::NAN } else { value }.to_bits() as i64;
        let data_type = array.data_type();
        let mut integers = match data_type {
            _ if transform == Transform::Void => {
                return Ok(vec![self.number(Value::Null); array.len()]);
            }
            DataType::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
            DataType::Int32 => widened::<Int32Type>(array, i64::from),
            DataType::Date32 => widened::<Date32Type>(array, i64::from),
            DataType::Int64 => widened::<Int64Type>(array, i64::from),
            DataType::Decimal64(..) => widened::<Decimal64Type>(array, i64::from),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                widened::<TimestampMicrosecondType>(array, i64::from)
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) if transform == Transform::Identity => {
                widened::<TimestampNanosecondType>(array, i64::from)
            }
            // Iceberg puts a time in the same bucket whichever unit it has.
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                widened::<TimestampNanosecondType>(array, |nanos| nanos.div_euclid(1000))
            }
            DataType::Time64(TimeUnit::Microsecond) => {
                widened::<Time64MicrosecondType>(array, i64::from)
            }
            DataType::Float32 => widened::<Float32Type>(array, |value| float_bits(value.into())),
            DataType::Float64 => widened::<Float64Type>(array, float_bits),
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().iter();
                return Ok(values
                    .map(|value| {
                        self.number(
                            value.map_or(Value::Null, |value| transform.apply_to_wide(value)),
                        )
                    })
                    .collect());
            }
            DataType::Utf8 => {
                return Ok(self.assign_bytes(
                    array
                        .as_string::<i32>()
                        .iter()
                        .map(|text| text.map(str::as_bytes)),
                    transform,
                    true,
                ));
            }
            DataType::Binary => {
                return Ok(self.assign_bytes(array.as_binary::<i32>().iter(), transform, false));
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_dictionary::<UInt16Type>();
                let entries = self.assign(dictionary.values(), transform)?;
                let codes = dictionary.keys().iter();
                return Ok(codes
                    .map(|code| {
                        code.map_or_else(
                            || self.number(Value::Null),
                            |code| entries[usize::from(code)],
                        )
                    })
                    .collect());
            }
            other => {
                return Err(ArrowError::NotYetImplemented(format!(
                    "partitioning by {other}"
                )));
            }
        };
        transform.apply_to_integers(
            &mut integers,
            matches!(data_type, DataType::Timestamp(..)),
            matches!(data_type, DataType::Decimal64(..)),
        );
        let mut numbers = self.assign_integers(&integers);
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            let null = self.number(Value::Null);
            (!nulls.inner())
                .set_indices()
                .for_each(|row| numbers[row] = null);
        }
        Ok(numbers)
    }

    fn assign_integers(&mut self, values: &[i64]) -> Vec<u32> {
        let least = values.iter().copied().min().unwrap_or(0);
        let range = values
            .iter()
            .copied()
            .max()
            .unwrap_or(0)
            .wrapping_sub(least) as u64;
        if range > 4 * values.len() as u64 {
            return values
                .iter()
                .map(|value| self.number(Value::Int(*value)))
                .collect();
        }
        // Values that lie close are hashed once each, and then looked up in a table.
        let mut table = vec![UNSEEN; range as usize + 1];
        let number = |value: &i64| {
            let slot = &mut table[(value - least) as usize];
            if *slot == UNSEEN {
                *slot = self.number(Value::Int(*value));
            }
            *slot
        };
        values.iter().map(number).collect()
    }

    fn assign_bytes<'a>(
        &mut self,
        values: impl Iterator<Item = Option<&'a [u8]>>,
        transform: Transform,
        is_text: bool,
    ) -> Vec<u32> {
        let number = |value: Option<&[u8]>| match (value, transform) {
            (None, _) => self.number(Value::Null),
            (Some(value), Transform::Bucket(buckets)) => {
                self.number(Value::Int(bucket(value, buckets)))
            }
            (Some(text), Transform::BucketOfUuid(buckets)) => {
                self.number(Value::Int(uuid_bucket(text, buckets)))
            }
            (Some(value), _) => self.number_bytes(transform.prefix(value, is_text)),
        };
        values.map(number).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::compute::cast;
    use iceberg::spec::Transform as Theirs;

    use super::*;

    fn their_values(array: &ArrayRef, transform: Theirs) -> Vec<Value> {
        let result = iceberg::transform::create_transform_function(&transform)
            .unwrap()
            .transform(array.clone())
            .unwrap();
        let value = |row| match result.data_type() {
            _ if result.is_null(row) => Value::Null,
            DataType::Utf8 => Value::Bytes(result.as_string::<i32>().value(row).into()),
            DataType::Decimal128(..) => {
                Value::Wide(result.as_primitive::<Decimal128Type>().value(row))
            }
            _ => Value::Int(
                cast(&result.slice(row, 1), &DataType::Int64)
                    .unwrap()
                    .as_primitive::<Int64Type>()
                    .value(0),
            ),
        };
        (0..result.len()).map(value).collect()
    }

    #[test]
    fn keys_agree_with_the_iceberg_crate() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut integers = |limit: i64| {
            (0..500)
                .map(|_| {
                    (random.u8(..10) > 0).then(|| random.i64(-limit..limit) >> random.u32(..20))
                })
                .collect::<Int64Array>()
        };
        let words: StringArray = integers(1 << 30)
            .iter()
            .map(|value| value.map(|value| format!("{value}æ").replace('1', "ø")))
            .collect();
        let columns: [ArrayRef; 5] = [
            Arc::new(integers(1 << 60)),
            Arc::new(integers(700_000).unary::<_, Date32Type>(|days| days as i32)),
            // The crate puts the last second before a midnight of the past in the next day, so none is offered.
            Arc::new(
                integers(1 << 30)
                    .unary::<_, TimestampMicrosecondType>(|minutes| minutes * 60_000_000),
            ),
            Arc::new(
                integers(1 << 60)
                    .unary::<_, Decimal128Type>(|value| i128::from(value) * 1001)
                    .with_precision_and_scale(30, 2)
                    .unwrap(),
            ),
            Arc::new(words),
        ];
        let batch =
            RecordBatch::try_from_iter(columns.iter().map(|column| ("", column.clone()))).unwrap();
        let cases = [
            (
                &[0, 1, 2, 3, 4][..],
                Transform::Bucket(7),
                Theirs::Bucket(7),
            ),
            (&[0, 3, 4], Transform::Truncate(3), Theirs::Truncate(3)),
            (&[0, 1, 3, 4], Transform::Identity, Theirs::Identity),
            (&[1, 2], Transform::Year, Theirs::Year),
            (&[1, 2], Transform::Month, Theirs::Month),
            (&[1, 2], Transform::Day, Theirs::Day),
            (&[2], Transform::Hour, Theirs::Hour),
        ];
        for (sources, transform, theirs) in cases {
            let fields: Vec<_> = sources
                .iter()
                .map(|&column| PartitionField { column, transform })
                .collect();
            let mut partitioner = Partitioner::new(&fields);
            let numbers = partitioner.assign(&batch).unwrap();
            for (field, column) in sources.iter().enumerate() {
                let ours: Vec<_> = numbers
                    .iter()
                    .map(|number| partitioner.keys()[*number as usize].0[field].clone())
                    .collect();
                assert_eq!(
                    ours,
                    their_values(&columns[*column], theirs),
                    "{transform} of column {column}"
                );
            }
        }
    }
}
