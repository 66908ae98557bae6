//! Numbers the partitions that rows fall into.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tideload_base::vectorised;

use crate::transform::{bucket, uuid_bucket};
use crate::{PartitionKey, Transform, Value};

/// One part of a table's partition key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionField {
    /// The index of the column that the value comes from.
    pub column: usize,
    /// The function that is applied to the column's value.
    pub transform: Transform,
}

/// Marks a slot of a lookup table whose value has no number yet.
const UNSEEN: u32 = u32::MAX;

/// Numbers the distinct values of one field.
#[derive(Default)]
struct Numbering {
    /// The value that each number stands for.
    values: Vec<Value>,
    /// The numbers of all values but text and binary ones.
    others: HashMap<Value, u32>,
    /// Text and binary values have their own map, so that looking one up needs no copy.
    bytes: HashMap<Vec<u8>, u32>,
}

struct NumberedField {
    field: PartitionField,
    numbering: Numbering,
}

/// The start of a key, as the numbers of its last value and of all that precedes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair {
    prefix: u32,
    value: u32,
}

/// Numbers the distinct pairs that end with one field.
#[derive(Default)]
struct PairNumbering {
    numbers: HashMap<Pair, u32>,
    /// The pair that each number stands for.
    pairs: Vec<Pair>,
}

impl PairNumbering {
    #[inline]
    fn number(&mut self, pair: Pair) -> u32 {
        *self.numbers.entry(pair).or_insert_with(|| {
            self.pairs.push(pair);
            self.pairs.len() as u32 - 1
        })
    }
}

/// Gives each partition a small number, which lasts as long as the partitioner does.
pub struct Partitioner {
    fields: Vec<NumberedField>,
    /// There is one of these for each field after the first. The last one numbers whole keys.
    pairings: Vec<PairNumbering>,
    keys: Vec<PartitionKey>,
}

impl Partitioner {
    /// Creates a partitioner. Without fields, all rows are in one partition, whose key is empty.
    pub fn new(fields: &[PartitionField]) -> Self {
        let mut partitioner = Self {
            fields: Vec::new(),
            pairings: Vec::new(),
            keys: Vec::new(),
        };
        for field in fields {
            if !partitioner.fields.is_empty() {
                partitioner.pairings.push(PairNumbering::default());
            }
            partitioner.fields.push(NumberedField {
                field: field.clone(),
                numbering: Numbering::default(),
            });
        }
        if fields.is_empty() {
            partitioner.keys.push(PartitionKey::default());
        }
        partitioner
    }

    /// Returns the keys that have been met so far. A key's index is its number.
    pub fn keys(&self) -> &[PartitionKey] {
        &self.keys
    }

    /// Returns the number of each row's partition.
    pub fn assign(&mut self, batch: &RecordBatch) -> Result<Vec<u32>, ArrowError> {
        let Some((first, others)) = self.fields.split_first_mut() else {
            return Ok(vec![0; batch.num_rows()]);
        };
        let mut numbers = first.assign(batch)?;
        for (field, pairing) in others.iter_mut().zip(&mut self.pairings) {
            let values = field.assign(batch)?;
            for (number, value) in numbers.iter_mut().zip(values) {
                *number = pairing.number(Pair {
                    prefix: *number,
                    value,
                });
            }
        }
        let partitions = match self.pairings.last() {
            Some(pairing) => pairing.pairs.len(),
            None => first.numbering.values.len(),
        };
        for number in self.keys.len()..partitions {
            self.keys.push(self.build_key(number));
        }
        Ok(numbers)
    }

    /// Follows the pairs of a partition from its last field back to its first.
    fn build_key(&self, mut number: usize) -> PartitionKey {
        let mut backwards = Vec::with_capacity(self.fields.len());
        for (field, pairing) in self.fields[1..].iter().zip(&self.pairings).rev() {
            let pair = pairing.pairs[number];
            backwards.push(field.numbering.values[pair.value as usize].clone());
            number = pair.prefix as usize;
        }
        backwards.push(self.fields[0].numbering.values[number].clone());
        PartitionKey(backwards.into_iter().rev().collect())
    }
}

impl NumberedField {
    fn assign(&mut self, batch: &RecordBatch) -> Result<Vec<u32>, ArrowError> {
        let array = batch.column(self.field.column);
        self.numbering.assign(array, self.field.transform)
    }
}

fn widened<T: ArrowPrimitiveType>(array: &ArrayRef, widen: impl Fn(T::Native) -> i64) -> Vec<i64> {
    let values = array.as_primitive::<T>().values();
    values.iter().map(|value| widen(*value)).collect()
}

/// Returns the bits of a float. All NaNs get the same bits, and so the same partition.
#[inline]
fn float_bits(value: f64) -> i64 {
    let canonical = if value.is_nan() { f64::NAN } else { value };
    canonical.to_bits() as i64
}

/// Reads a column as the 64-bit integers that `transform` takes.
fn integers_of(array: &ArrayRef, transform: Transform) -> Result<Vec<i64>, ArrowError> {
    let integers = match array.data_type() {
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
        other => {
            return Err(ArrowError::NotYetImplemented(format!(
                "partitioning by {other}"
            )));
        }
    };
    Ok(integers)
}

impl Numbering {
    fn number(&mut self, value: Value) -> u32 {
        *self.others.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    fn number_bytes(&mut self, value: &[u8]) -> u32 {
        if let Some(number) = self.bytes.get(value) {
            return *number;
        }
        let number = self.values.len() as u32;
        self.bytes.insert(value.to_vec(), number);
        self.values.push(Value::Bytes(value.to_vec()));
        number
    }

    /// Returns the number of each row's transformed value.
    fn assign(&mut self, array: &ArrayRef, transform: Transform) -> Result<Vec<u32>, ArrowError> {
        if transform == Transform::Void {
            return Ok(vec![self.number(Value::Null); array.len()]);
        }
        match array.data_type() {
            DataType::Decimal128(..) => Ok(self.assign_wide(array, transform)),
            DataType::Utf8 => {
                let texts = array.as_string::<i32>().iter();
                let values = texts.map(|text| text.map(str::as_bytes));
                Ok(self.assign_bytes(values, transform, true))
            }
            DataType::Binary => {
                Ok(self.assign_bytes(array.as_binary::<i32>().iter(), transform, false))
            }
            DataType::Dictionary(..) => self.assign_dictionary(array, transform),
            _ => self.assign_narrow(array, transform),
        }
    }

    fn assign_wide(&mut self, array: &ArrayRef, transform: Transform) -> Vec<u32> {
        let number = |value: Option<i128>| match value {
            Some(unscaled) => self.number(transform.apply_to_wide(unscaled)),
            None => self.number(Value::Null),
        };
        let decimals = array.as_primitive::<Decimal128Type>();
        decimals.iter().map(number).collect()
    }

    fn assign_dictionary(
        &mut self,
        array: &ArrayRef,
        transform: Transform,
    ) -> Result<Vec<u32>, ArrowError> {
        let dictionary = array.as_dictionary::<UInt16Type>();
        let entries = self.assign(dictionary.values(), transform)?;
        if dictionary.null_count() == 0 {
            let codes = dictionary.keys().values().iter();
            return Ok(codes.map(|code| entries[usize::from(*code)]).collect());
        }
        let number = |code: Option<u16>| match code {
            Some(code) => entries[usize::from(code)],
            None => self.number(Value::Null),
        };
        Ok(dictionary.keys().iter().map(number).collect())
    }

    /// Numbers a column whose values fit in 64 bits.
    fn assign_narrow(
        &mut self,
        array: &ArrayRef,
        transform: Transform,
    ) -> Result<Vec<u32>, ArrowError> {
        let mut integers = integers_of(array, transform)?;
        let is_time = matches!(array.data_type(), DataType::Timestamp(..));
        let is_decimal = matches!(array.data_type(), DataType::Decimal64(..));
        transform.apply_to_integers(&mut integers, is_time, is_decimal);
        let mut numbers = self.assign_integers(&integers);
        if let Some(nulls) = array.nulls()
            && nulls.null_count() > 0
        {
            let null = self.number(Value::Null);
            let is_null = !nulls.inner();
            for row in is_null.set_indices() {
                numbers[row] = null;
            }
        }
        Ok(numbers)
    }

    fn assign_integers(&mut self, values: &[i64]) -> Vec<u32> {
        let mut least = values.first().copied().unwrap_or(0);
        let mut greatest = least;
        vectorised(
            #[inline(always)]
            || {
                for &value in values {
                    least = least.min(value);
                    greatest = greatest.max(value);
                }
            },
        );
        let range = greatest.wrapping_sub(least) as u64;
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
        (0..result.len())
            .map(|row| value_at(&result, row))
            .collect()
    }

    fn value_at(array: &ArrayRef, row: usize) -> Value {
        if array.is_null(row) {
            return Value::Null;
        }
        match array.data_type() {
            DataType::Utf8 => Value::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Decimal128(..) => {
                Value::Wide(array.as_primitive::<Decimal128Type>().value(row))
            }
            _ => {
                let integer = cast(&array.slice(row, 1), &DataType::Int64).unwrap();
                Value::Int(integer.as_primitive::<Int64Type>().value(0))
            }
        }
    }

    /// Returns integers of many magnitudes below `limit`, of which about a tenth are NULL.
    fn random_integers(random: &mut fastrand::Rng, limit: i64) -> Int64Array {
        let mut values = Vec::new();
        for _ in 0..500 {
            if random.u8(..10) == 0 {
                values.push(None);
            } else {
                values.push(Some(random.i64(-limit..limit) >> random.u32(..20)));
            }
        }
        Int64Array::from(values)
    }

    /// Partitions by one transform of each of the columns `sources`, and compares the keys.
    fn check(batch: &RecordBatch, sources: &[usize], transform: Transform, theirs: Theirs) {
        let fields: Vec<_> = sources
            .iter()
            .map(|&column| PartitionField { column, transform })
            .collect();
        let mut partitioner = Partitioner::new(&fields);
        let numbers = partitioner.assign(batch).unwrap();
        for (field, column) in sources.iter().enumerate() {
            let ours: Vec<_> = numbers
                .iter()
                .map(|number| partitioner.keys()[*number as usize].0[field].clone())
                .collect();
            assert_eq!(
                ours,
                their_values(batch.column(*column), theirs),
                "{transform} of column {column}"
            );
        }
    }

    #[test]
    fn keys_agree_with_the_iceberg_crate() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut integers = |limit| random_integers(&mut random, limit);
        let words: StringArray = integers(1 << 30)
            .iter()
            .map(|value| value.map(|value| format!("{value}æ").replace('1', "ø")))
            .collect();
        let columns: [ArrayRef; 5] = [
            Arc::new(integers(1 << 60)),
            Arc::new(integers(700_000).unary::<_, Date32Type>(|days| days as i32)),
            // The crate puts the last second before a midnight of the past in the next day, so
            // none is offered.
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
        check(
            &batch,
            &[0, 1, 2, 3, 4],
            Transform::Bucket(7),
            Theirs::Bucket(7),
        );
        check(
            &batch,
            &[0, 3, 4],
            Transform::Truncate(3),
            Theirs::Truncate(3),
        );
        check(&batch, &[0, 1, 3, 4], Transform::Identity, Theirs::Identity);
        check(&batch, &[1, 2], Transform::Year, Theirs::Year);
        check(&batch, &[1, 2], Transform::Month, Theirs::Month);
        check(&batch, &[1, 2], Transform::Day, Theirs::Day);
        check(&batch, &[2], Transform::Hour, Theirs::Hour);
    }
}
