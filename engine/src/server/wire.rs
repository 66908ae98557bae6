//! The packets of one MySQL connection, in the clear or under TLS.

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

const FLUSH_BYTES: usize = 64 << 10;

/// MySQL's number for an error, and its SQLSTATE.
#[derive(Clone, Copy)]
pub(super) struct Code(pub u16, pub &'static str);

/// Why a connection ends.
pub(super) enum Hangup {
    /// The client went, or cannot be written to.
    Gone,
    /// The client is told.
    Refused(Code, String),
}

impl From<io::Error> for Hangup {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock => Self::Refused(
                Code(4031, "HY000"),
                "the connection was idle for too long".into(),
            ),
            _ => Self::Gone,
        }
    }
}

pub(super) fn malformed(what: impl std::fmt::Display) -> Hangup {
    Hangup::Refused(Code(1835, "HY000"), format!("malformed packet: {what}"))
}

/// A socket, behind what was read from it too early.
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

trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub(super) struct Wire {
    socket: Arc<TcpStream>,
    transport: Box<dyn Transport>,
    codec: PacketCodec,
    received: BytesMut,
    unsent: BytesMut,
}

impl Wire {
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

    pub(super) fn start_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<()> {
        let socket = Socket {
            early: self.received.split(),
            stream: self.socket.clone(),
        };
        self.transport = Box::new(StreamOwned::new(
            ServerConnection::new(config).map_err(io::Error::other)?,
            socket,
        ));
        Ok(())
    }

    /// The client starts each command, and numbers its packets from 0.
    pub(super) fn receive_command(&mut self, most_bytes: usize) -> Result<Vec<u8>, Hangup> {
        self.codec.reset_seq_id();
        self.receive(most_bytes)
    }

    /// Sends what is waiting first.
    pub(super) fn receive(&mut self, most_bytes: usize) -> Result<Vec<u8>, Hangup> {
        self.flush()?;
        self.codec.max_allowed_packet = most_bytes;
        let (mut packet, mut chunk) = (Vec::new(), [0; 16 << 10]);
        let refusal = loop {
            match self.codec.decode(&mut self.received, &mut packet) {
                Ok(true) => return Ok(packet),
                Ok(false) => {}
                Err(PacketCodecError::PacketTooLarge) => {
                    break Hangup::Refused(
                        Code(1153, "08S01"),
                        format!("a packet is at most {most_bytes} bytes long"),
                    );
                }
                Err(error) => break malformed(error),
            }
            match self.transport.read(&mut chunk) {
                Ok(0) => return Err(Hangup::Gone),
                Ok(count) => self.received.put_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        };
        // The client counts the packet that was refused.
        _ = self.codec.encode(&mut &[][..], &mut BytesMut::new());
        Err(refusal)
    }

    pub(super) fn send(&mut self, mut packet: &[u8]) -> io::Result<()> {
        self.codec.max_allowed_packet = usize::MAX;
        self.codec
            .encode(&mut packet, &mut self.unsent)
            .map_err(io::Error::other)?;
        if self.unsent.len() >= FLUSH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub(super) fn send_value(&mut self, value: &impl MySerialize) -> io::Result<()> {
        let mut packet = Vec::new();
        value.serialize(&mut packet);
        self.send(&packet)
    }

    pub(super) fn send_ok(
        &mut self,
        rows: u64,
        status: StatusFlags,
        warnings: u16,
        info: &str,
    ) -> io::Result<()> {
        let mut packet = vec![0];
        [rows, 0]
            .into_iter()
            .for_each(|number| packet.put_lenenc_int(number));
        [status.bits(), warnings]
            .into_iter()
            .for_each(|number| packet.put_u16_le(number));
        if !info.is_empty() {
            packet.put_lenenc_str(info.as_bytes());
        }
        self.send(&packet)
    }

    pub(super) fn send_eof(&mut self, status: StatusFlags, warnings: u16) -> io::Result<()> {
        self.send(
            &[
                &[0xfe][..],
                &warnings.to_le_bytes(),
                &status.bits().to_le_bytes(),
            ]
            .concat(),
        )
    }

    pub(super) fn send_error(
        &mut self,
        Code(number, state): Code,
        message: &str,
    ) -> io::Result<()> {
        self.send(
            &[
                &[0xff][..],
                &number.to_le_bytes(),
                b"#",
                state.as_bytes(),
                message.as_bytes(),
            ]
            .concat(),
        )
    }

    /// In place of a greeting. The client does not know yet that we send a SQLSTATE.
    pub(super) fn send_early_error(&mut self, number: u16, message: &str) -> io::Result<()> {
        self.send(&[&[0xff][..], &number.to_le_bytes(), message.as_bytes()].concat())
            .and_then(|()| self.flush())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        if let Err(error) = self
            .transport
            .write_all(&self.unsent.split())
            .and_then(|()| self.transport.flush())
        {
            // Part of a packet may have gone, so nothing may follow it.
            _ = self.socket.shutdown(Shutdown::Both);
            return Err(io::Error::other(error));
        }
        Ok(())
    }

    /// Closing a socket with unread bytes resets it, and the client would lose the error.
    pub(super) fn refuse(&mut self, code: Code, message: &str) -> io::Result<()> {
        let (patience, began) = (Duration::from_secs(1), Instant::now());
        self.socket
            .set_write_timeout(Some(patience))
            .and_then(|()| self.socket.set_read_timeout(Some(patience)))?;
        self.send_error(code, message)
            .and_then(|()| self.flush())
            .and_then(|()| self.socket.shutdown(Shutdown::Write))?;
        while began.elapsed() < patience && (&*self.socket).read(&mut [0; 16 << 10])? > 0 {}
        Ok(())
    }
}
