//! The `abomonation` wire codec.
//!
//! The crate is unsound in general (RUSTSEC-2021-0120). Here it carries nothing but vectors of
//! bytes, is decoded from aligned memory, and comes only from authenticated peers of the same
//! build. Arrow checks what is made of the bytes.

use arrow::array::{Array, ArrayData, RecordBatch, StructArray};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer};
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

/// Appends a batch to `out`, as its layout followed by its buffers.
pub(crate) fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    // The first buffer is kept free for the layout.
    let mut buffers = vec![Vec::new()];
    let layout = take_apart(&StructArray::from(batch.clone()).to_data(), &mut buffers);
    buffers[0] = serde_json::to_vec(&layout).map_err(Error::internal)?;
    // SAFETY: vectors of bytes have no padding to expose.
    unsafe { abomonation::encode(&buffers, out) }.map_err(Error::internal)
}

/// Decodes a batch that [`encode`] wrote.
pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    let mut aligned = MutableBuffer::with_capacity(bytes.len());
    aligned.extend_from_slice(bytes);
    // SAFETY: `encode` of this build wrote the bytes. All the vectors' headers come first, at the
    // start of a buffer that Arrow aligns, and the bytes behind them need no alignment.
    let decoded = unsafe { abomonation::decode::<Vec<Vec<u8>>>(aligned.as_slice_mut()) };
    let (buffers, _rest) = decoded.ok_or_else(cut_short)?;
    let (layout, buffers) = buffers.split_first().ok_or_else(cut_short)?;
    let layout = serde_json::from_slice(layout).map_err(Error::internal)?;
    Ok(StructArray::from(put_together(layout, &mut buffers.iter())?).into())
}

fn cut_short() -> Error {
    Error::internal("an abomonated batch is cut short")
}

/// Appends copies of an array's buffers to `buffers`, and returns how they fit together.
fn take_apart(data: &ArrayData, buffers: &mut Vec<Vec<u8>>) -> Layout {
    if let Some(nulls) = data.nulls() {
        buffers.push(nulls.buffer().to_vec());
    }
    for buffer in data.buffers() {
        buffers.push(buffer.to_vec());
    }
    let mut children = Vec::with_capacity(data.child_data().len());
    for child in data.child_data() {
        children.push(take_apart(child, buffers));
    }
    Layout {
        kind: data.data_type().clone(),
        length: data.len(),
        offset: data.offset(),
        nulls: data.nulls().map(|nulls| nulls.offset()),
        buffers: data.buffers().len(),
        children,
    }
}

/// Builds an array from the next of `buffers`, in the order in which `take_apart` wrote them.
fn put_together(layout: Layout, buffers: &mut std::slice::Iter<Vec<u8>>) -> Result<ArrayData> {
    let mut builder = ArrayData::builder(layout.kind)
        .len(layout.length)
        .offset(layout.offset);
    if let Some(start) = layout.nulls {
        let is_valid = BooleanBuffer::new(next_buffer(buffers)?, start, layout.length);
        builder = builder.nulls(Some(is_valid.into()));
    }
    for _ in 0..layout.buffers {
        builder = builder.add_buffer(next_buffer(buffers)?);
    }
    for child in layout.children {
        builder = builder.add_child_data(put_together(child, buffers)?);
    }
    Ok(builder.build()?)
}

fn next_buffer(buffers: &mut std::slice::Iter<Vec<u8>>) -> Result<Buffer> {
    let bytes = buffers.next().ok_or_else(cut_short)?;
    Ok(Buffer::from(&bytes[..]))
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
        let mut ours = vec![0];
        let mut theirs = Vec::new();
        encode(&batch, &mut ours).unwrap();
        crate::ipc::encode(&batch, false, &mut theirs).unwrap();
        assert_eq!(
            decode(&ours[1..]).unwrap(),
            crate::ipc::decode(&theirs).unwrap()
        );
        assert!(decode(&ours[1..ours.len() - 1]).is_err());
    }
}
