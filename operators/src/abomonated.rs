//! The `abomonation` wire codec.
//!
//! The crate is unsound in general (RUSTSEC-2021-0120). Here it carries nothing but vectors of bytes, is decoded from
//! aligned memory, and comes only from authenticated peers of the same build. Arrow checks what is made of the bytes.

use arrow::array::{Array, ArrayData, RecordBatch, StructArray};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

/// How to put an array together from the buffers that follow.
#[derive(Serialize, Deserialize)]
struct Layout {
    kind: DataType,
    length: usize,
    offset: usize,
    /// Where the validity bits start, if there are any.
    nulls: Option<usize>,
    buffers: usize,
    children: Vec<Layout>,
}

pub(crate) fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut buffers = vec![Vec::new()];
    let layout = take_apart(&StructArray::from(batch.clone()).to_data(), &mut buffers);
    buffers[0] = serde_json::to_vec(&layout).map_err(Error::internal)?;
    // SAFETY: vectors of bytes have no padding to expose.
    unsafe { abomonation::encode(&buffers, out) }.map_err(Error::internal)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    let mut aligned = MutableBuffer::with_capacity(bytes.len());
    aligned.extend_from_slice(bytes);
    // SAFETY: `encode` of this build wrote the bytes. All the vectors' headers come first, at the start of a buffer
    // that Arrow aligns, and the bytes behind them need no alignment.
    let decoded = unsafe { abomonation::decode::<Vec<Vec<u8>>>(aligned.as_slice_mut()) };
    let (layout, buffers) = decoded
        .and_then(|(buffers, _)| buffers.split_first())
        .ok_or_else(cut_short)?;
    let layout = serde_json::from_slice(layout).map_err(Error::internal)?;
    Ok(StructArray::from(put_together(layout, &mut buffers.iter())?).into())
}

fn cut_short() -> Error {
    Error::internal("an abomonated batch is cut short")
}

fn take_apart(data: &ArrayData, buffers: &mut Vec<Vec<u8>>) -> Layout {
    buffers.extend(
        data.nulls()
            .map(|nulls| nulls.buffer())
            .into_iter()
            .chain(data.buffers())
            .map(|own| own.to_vec()),
    );
    Layout {
        kind: data.data_type().clone(),
        length: data.len(),
        offset: data.offset(),
        nulls: data.nulls().map(|nulls| nulls.offset()),
        buffers: data.buffers().len(),
        children: data
            .child_data()
            .iter()
            .map(|child| take_apart(child, buffers))
            .collect(),
    }
}

fn put_together(layout: Layout, buffers: &mut std::slice::Iter<Vec<u8>>) -> Result<ArrayData> {
    let mut next = || {
        buffers
            .next()
            .map(|bytes| Buffer::from(&bytes[..]))
            .ok_or_else(cut_short)
    };
    let nulls = layout.nulls.map(|start| {
        next().map(|bits| arrow::buffer::BooleanBuffer::new(bits, start, layout.length))
    });
    let builder = ArrayData::builder(layout.kind)
        .len(layout.length)
        .offset(layout.offset);
    let builder = builder.nulls(nulls.transpose()?.map(Into::into));
    let builder = builder.buffers((0..layout.buffers).map(|_| next()).collect::<Result<_>>()?);
    let children = layout
        .children
        .into_iter()
        .map(|child| put_together(child, buffers));
    Ok(builder
        .child_data(children.collect::<Result<_>>()?)
        .build()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, DictionaryArray, ListArray};
    use arrow::datatypes::{Int64Type, UInt16Type};

    use super::*;

    #[test]
    fn a_sliced_batch_decodes_from_an_odd_address_as_it_does_from_arrow() {
        let lists = [Some(vec![Some(1), None]), None, Some(vec![Some(3)])];
        let columns: [ArrayRef; 4] = [
            Arc::new(
                [Some("abc"), None, Some("æ")]
                    .into_iter()
                    .collect::<DictionaryArray<UInt16Type>>(),
            ),
            Arc::new(Decimal128Array::from(vec![
                None,
                Some(i128::from(u64::MAX)),
                Some(-1),
            ])),
            Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)])),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ];
        let batch = RecordBatch::try_from_iter(["a", "b", "c", "d"].into_iter().zip(columns))
            .unwrap()
            .slice(1, 2);
        let (mut ours, mut theirs) = (vec![0], Vec::new());
        encode(&batch, &mut ours).unwrap();
        crate::ipc::encode(&batch, false, &mut theirs).unwrap();
        assert_eq!(
            decode(&ours[1..]).unwrap(),
            crate::ipc::decode(&theirs).unwrap()
        );
        assert!(decode(&ours[1..ours.len() - 1]).is_err());
    }
}
