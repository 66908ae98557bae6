//! Sends and receives the packets of one MySQL connection, in the clear or under TLS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::PacketCodec;
use mysql_common::proto::codec::error::PacketCodecError;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::codes::{self, Code};

/// Packets are sent once this much is waiting.
const FLUSH_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 16 << 10;

// The first byte of an answer says what kind of packet it is.
const OK_HEADER: u8 = 0x00;
const EOF_HEADER: u8 = 0xfe;
const ERROR_HEADER: u8 = 0xff;

/// Why a connection ends.
pub(super) enum Hangup {
    /// The client went, or cannot be written to.
    Gone,
    /// The server ends it, and sends the client this error first.
    Refused(Code, String),
}

impl From<io::Error> for Hangup {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock => Self::Refused(
                codes::CLIENT_INTERACTION_TIMEOUT,
                "the connection was idle for too long".into(),
            ),
            _ => Self::Gone,
        }
    }
}

/// Makes the refusal of a packet that does not follow the protocol.
pub(super) fn malformed(what: impl std::fmt::Display) -> Hangup {
    Hangup::Refused(codes::MALFORMED_PACKET, format!("malformed packet: {what}"))
}

/// A socket that first gives back the bytes that were read from it too early. A client may send the
/// start of its TLS handshake right behind its request for TLS.
struct Socket {
    early: BytesMut,
    stream: Arc<TcpStream>,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.early.is_empty() {
            (&*self.stream).read(buffer)
        } else {
            (&mut self.early).reader().read(buffer)
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.stream).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The stream under the packets: the socket itself, or TLS on top of it.
trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

/// One connection, as a stream of packets in each direction.
pub(super) struct Wire {
    socket: Arc<TcpStream>,
    transport: Box<dyn Transport>,
    codec: PacketCodec,
    received: BytesMut,
    unsent: BytesMut,
}

impl Wire {
    /// Starts a connection in the clear.
    pub(super) fn new(socket: Arc<TcpStream>) -> Self {
        let transport = Box::new(Socket {
            early: BytesMut::new(),
            stream: socket.clone(),
        });
        Self {
            socket,
            transport,
            codec: PacketCodec::default(),
            received: BytesMut::new(),
            unsent: BytesMut::new(),
        }
    }

    /// Puts all later packets under TLS.
    pub(super) fn start_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<()> {
        let socket = Socket {
            early: self.received.split(),
            stream: self.socket.clone(),
        };
        let tls = ServerConnection::new(config).map_err(io::Error::other)?;
        self.transport = Box::new(StreamOwned::new(tls, socket));
        Ok(())
    }

    /// Receives the first packet of a command. The packets of each command are numbered from 0.
    pub(super) fn receive_command(&mut self, most_bytes: usize) -> Result<Vec<u8>, Hangup> {
        self.codec.reset_seq_id();
        self.receive(most_bytes)
    }

    /// Sends what is waiting, and then receives a packet of at most `most_bytes`.
    pub(super) fn receive(&mut self, most_bytes: usize) -> Result<Vec<u8>, Hangup> {
        self.flush()?;
        self.codec.max_allowed_packet = most_bytes;
        let mut packet = Vec::new();
        let mut chunk = [0; READ_BYTES];
        loop {
            match self.codec.decode(&mut self.received, &mut packet) {
                Ok(true) => return Ok(packet),
                Ok(false) => {}
                Err(error) => {
                    self.skip_sequence_number();
                    return Err(refusal_of(error, most_bytes));
                }
            }
            match self.transport.read(&mut chunk) {
                Ok(0) => return Err(Hangup::Gone),
                Ok(count) => self.received.put_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The client has counted a packet that was refused, so the answer needs the number after it.
    fn skip_sequence_number(&mut self) {
        let mut empty: &[u8] = &[];
        if let Err(error) = self.codec.encode(&mut empty, &mut BytesMut::new()) {
            tracing::debug!(%error, "cannot skip a packet's number");
        }
    }

    /// Adds a packet to those that wait to be sent.
    pub(super) fn send(&mut self, mut packet: &[u8]) -> io::Result<()> {
        self.codec.max_allowed_packet = usize::MAX;
        self.codec
            .encode(&mut packet, &mut self.unsent)
            .map_err(io::Error::other)?;
        if self.unsent.len() >= FLUSH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Sends a packet that mysql_common can write.
    pub(super) fn send_value(&mut self, value: &impl MySerialize) -> io::Result<()> {
        let mut packet = Vec::new();
        value.serialize(&mut packet);
        self.send(&packet)
    }

    /// Sends the packet that ends a command without a result. `rows` is how many it changed.
    pub(super) fn send_ok(
        &mut self,
        rows: u64,
        status: StatusFlags,
        warnings: u16,
        info: &str,
    ) -> io::Result<()> {
        let last_insert_id = 0;
        let mut packet = vec![OK_HEADER];
        packet.put_lenenc_int(rows);
        packet.put_lenenc_int(last_insert_id);
        packet.put_u16_le(status.bits());
        packet.put_u16_le(warnings);
        if !info.is_empty() {
            packet.put_lenenc_str(info.as_bytes());
        }
        self.send(&packet)
    }

    /// Sends the packet that ends the columns or the rows of a result.
    pub(super) fn send_eof(&mut self, status: StatusFlags, warnings: u16) -> io::Result<()> {
        let mut packet = vec![EOF_HEADER];
        packet.put_u16_le(warnings);
        packet.put_u16_le(status.bits());
        self.send(&packet)
    }

    /// Sends the packet that ends a command that has failed.
    pub(super) fn send_error(&mut self, code: Code, message: &str) -> io::Result<()> {
        let mut packet = vec![ERROR_HEADER];
        packet.put_u16_le(code.number);
        packet.put_u8(b'#');
        packet.put_slice(code.sql_state.as_bytes());
        packet.put_slice(message.as_bytes());
        self.send(&packet)
    }

    /// Sends an error in place of the greeting. It has no SQLSTATE, since the client does not know
    /// yet that this server sends them.
    pub(super) fn send_early_error(&mut self, code: Code, message: &str) -> io::Result<()> {
        let mut packet = vec![ERROR_HEADER];
        packet.put_u16_le(code.number);
        packet.put_slice(message.as_bytes());
        self.send(&packet)?;
        self.flush()
    }

    /// Sends the packets that are waiting. A failure closes the connection.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let Err(error) = self.write_unsent() else {
            return Ok(());
        };
        // Part of a packet may have gone, so nothing may follow it.
        self.close();
        // The kind is hidden, so that a write that timed out is not taken for an idle client.
        Err(io::Error::other(error))
    }

    /// Closes the connection, so that nothing more is sent or received.
    pub(super) fn close(&mut self) {
        self.received.clear();
        if let Err(error) = self.socket.shutdown(Shutdown::Both) {
            tracing::debug!(%error, "cannot close a connection");
        }
    }

    fn write_unsent(&mut self) -> io::Result<()> {
        self.transport.write_all(&self.unsent.split())?;
        self.transport.flush()
    }

    /// Sends a last error, and gives the client a moment to read it.
    pub(super) fn refuse(&mut self, code: Code, message: &str) -> io::Result<()> {
        let patience = Duration::from_secs(1);
        let start = Instant::now();
        self.socket.set_write_timeout(Some(patience))?;
        self.socket.set_read_timeout(Some(patience))?;
        self.send_error(code, message)?;
        self.flush()?;
        self.socket.shutdown(Shutdown::Write)?;
        // Closing a socket with unread bytes resets it, and the client would lose the error.
        let mut discarded = [0; READ_BYTES];
        while start.elapsed() < patience {
            if (&*self.socket).read(&mut discarded)? == 0 {
                break;
            }
        }
        Ok(())
    }
}

fn refusal_of(error: PacketCodecError, most_bytes: usize) -> Hangup {
    match error {
        PacketCodecError::PacketTooLarge => Hangup::Refused(
            codes::NET_PACKET_TOO_LARGE,
            format!("a packet is at most {most_bytes} bytes long"),
        ),
        error => malformed(error),
    }
}
