//! `element_at`, which takes an element of an array by its position, or a value of a map by its key.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tideload_base::ColumnType;

use super::Conversions;

pub(super) const ELEMENT_AT: &str = "element_at";

#[derive(Debug, PartialEq, Eq, Hash)]
struct ElementAt {
    conversions: Conversions,
    signature: Signature,
}

pub(super) fn function(conversions: &Conversions) -> ScalarUDF {
    ScalarUDF::from(ElementAt {
        conversions: conversions.clone(),
        signature: Signature::any(2, Volatility::Immutable),
    })
}

impl ElementAt {
    /// Positions count from 1, or from the end if they are negative.
    fn of_array(&self, arrays: &ArrayRef, positions: &ArrayRef) -> Result<ArrayRef> {
        let list = arrays.as_list::<i32>();
        let positions = self.conversions.convert(positions, &ColumnType::BigInt)?;
        let mut indices = Vec::with_capacity(list.len());
        for (row, position) in positions.as_primitive::<Int64Type>().iter().enumerate() {
            let own = i64::from(list.offsets()[row])..i64::from(list.offsets()[row + 1]);
            let index = match position {
                Some(position @ 1..) => own.start.saturating_add(position - 1),
                Some(position) => own.end + position,
                None => -1,
            };
            indices.push((list.is_valid(row) && own.contains(&index)).then_some(index as u32));
        }
        Ok(take(list.values(), &UInt32Array::from(indices), None)?)
    }

    fn of_map(&self, maps: &ArrayRef, wanted: &ArrayRef) -> Result<ArrayRef> {
        let map = maps.as_map();
        let kind = ColumnType::exactly(map.key_type());
        let keys = self.conversions.convert(map.keys(), &kind)?;
        let wanted = self.conversions.convert(wanted, &kind)?;
        let compare = make_comparator(&keys, &wanted, SortOptions::default())?;
        let mut indices = Vec::with_capacity(map.len());
        for row in 0..map.len() {
            let mut entries = map.offsets()[row] as u32..map.offsets()[row + 1] as u32;
            indices.push(
                entries.rfind(|entry| map.is_valid(row) && compare(*entry as usize, row).is_eq()),
            );
        }
        Ok(take(map.values(), &UInt32Array::from(indices), None)?)
    }
}

impl ScalarUDFImpl for ElementAt {
    fn name(&self) -> &str {
        ELEMENT_AT
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match &types[0] {
            DataType::List(element) => Ok(element.data_type().clone()),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                Ok(pair[1].data_type().clone())
            }
            _ => plan_err!("{ELEMENT_AT} takes an array or a map"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let containers = call.args[0].to_array(call.number_rows)?;
        let places = call.args[1].to_array(call.number_rows)?;
        let found = match containers.data_type() {
            DataType::List(_) => self.of_array(&containers, &places)?,
            _ => self.of_map(&containers, &places)?,
        };
        Ok(found.into())
    }
}
