//! Receives the file of a LOAD DATA LOCAL INFILE.

use std::io::{self, Cursor, Read};
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};
use tideload_stores::Piped;

use super::wire::Wire;

/// The first byte of the packet that asks a client for a file.
const FILE_REQUEST: u8 = 0xfb;
const MAX_PIECE_BYTES: usize = 64 << 20;

/// The bytes of a client's file. An empty packet ends them.
struct Upload<'a> {
    wire: &'a mut Wire,
    piece: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for Upload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.piece.read(buffer)?;
            if count > 0 || self.has_ended || buffer.is_empty() {
                return Ok(count);
            }
            let Ok(piece) = self.wire.receive(MAX_PIECE_BYTES) else {
                self.has_ended = true;
                self.wire.close();
                return Err(io::Error::other(
                    "the client stopped before the end of its file",
                ));
            };
            self.has_ended = piece.is_empty();
            self.piece = Cursor::new(piece);
        }
    }
}

/// Asks the client for a file, and keeps all of it below `scratch`.
pub(super) fn receive_file(wire: &mut Wire, name: &str, scratch: &Path) -> Result<Piped> {
    let gone = |error: io::Error| Error::new(ErrorKind::Interrupted, error);
    wire.send(&[&[FILE_REQUEST], name.as_bytes()].concat())
        .map_err(gone)?;
    let mut upload = Upload {
        wire,
        piece: Cursor::default(),
        has_ended: false,
    };
    let kept = Piped::of_client(&mut upload, scratch);
    // The client hears of a failure only after it has sent everything.
    io::copy(&mut upload, &mut io::sink()).map_err(gone)?;
    kept
}
