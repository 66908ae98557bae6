//! Deletion vectors: bitmaps of deleted rows, each a blob in a Puffin file.
//!
//! A blob is its length, a magic number, a 64-bit Roaring bitmap, and a CRC-32 of the magic number
//! and the bitmap.

use std::ops::Range;

use bytes::Bytes;
use roaring::RoaringTreemap;
use serde_json::json;
use tideload_base::{Error, Result, SourceFile};

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];
/// The field id that Iceberg reserves for the position of a row.
const ROW_POSITION_ID: i32 = 2_147_483_645;

/// The positions of deleted rows.
pub type Rows = RoaringTreemap;

/// Reads the deletion vector that lies in `range` of a Puffin file.
pub fn read(file: &dyn SourceFile, range: &Range<u64>) -> Result<RoaringTreemap> {
    // The length, the magic number and the checksum take four bytes each.
    if range.end > file.size() || range.end < range.start.saturating_add(12) {
        return Err(corrupt("it does not lie within its file"));
    }
    let blob = file.ranges(std::slice::from_ref(range))?.remove(0);
    let (content, checksum) = blob[4..].split_at(blob.len() - 8);
    if crc32fast::hash(content).to_be_bytes() != checksum {
        return Err(corrupt("its checksum is wrong"));
    }
    let Some(bitmap) = content.strip_prefix(VECTOR_MAGIC) else {
        return Err(corrupt("its magic number is wrong"));
    };
    RoaringTreemap::deserialize_from(bitmap).map_err(|error| corrupt(&error.to_string()))
}

fn corrupt(cause: &str) -> Error {
    Error::source(format_args!("the deletion vector is corrupt ({cause})"))
}

/// A Puffin file that holds one deletion vector.
pub struct VectorFile {
    /// The whole file.
    pub bytes: Bytes,
    /// Where the vector lies in the file.
    pub blob: Range<u64>,
}

/// Encodes a Puffin file whose one vector deletes `rows` of `data_file`.
pub fn write(data_file: &str, rows: &RoaringTreemap) -> Result<VectorFile> {
    let mut content = VECTOR_MAGIC.to_vec();
    rows.serialize_into(&mut content).map_err(Error::internal)?;

    let mut bytes = PUFFIN_MAGIC.to_vec();
    let start = bytes.len() as u64;
    bytes.extend((content.len() as u32).to_be_bytes());
    bytes.extend(&content);
    bytes.extend(crc32fast::hash(&content).to_be_bytes());
    let blob = start..bytes.len() as u64;

    // The snapshot is not known yet, which the format writes as -1.
    let footer = json!({"blobs": [{
        "type": "deletion-vector-v1",
        "fields": [ROW_POSITION_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": blob.start,
        "length": blob.end - blob.start,
        "properties": {"referenced-data-file": data_file, "cardinality": rows.len().to_string()},
    }]});
    let footer = footer.to_string();
    let no_flags = [0; 4];
    bytes.extend(PUFFIN_MAGIC);
    bytes.extend(footer.as_bytes());
    bytes.extend((footer.len() as u32).to_le_bytes());
    bytes.extend(no_flags);
    bytes.extend(PUFFIN_MAGIC);
    Ok(VectorFile {
        bytes: bytes.into(),
        blob,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_reads_back_and_any_flipped_bit_is_noticed() {
        let rows = RoaringTreemap::from([0, 7, 70_000, 1 << 33]);
        let file = write("data.parquet", &rows).unwrap();
        assert_eq!(read(&file.bytes, &file.blob).unwrap(), rows);

        for place in file.blob.start + 4..file.blob.end {
            let mut damaged = file.bytes.to_vec();
            damaged[place as usize] ^= 1;
            let error = read(&Bytes::from(damaged), &file.blob).unwrap_err();
            assert!(error.message.contains("checksum"), "{error}");
        }
    }
}
