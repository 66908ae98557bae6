//! Gives each client a thread, which logs it in and then answers its commands until it goes.

use std::convert::Infallible;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Fields};
use bytes::BufMut;
use mysql_common::constants::{Command, StatusFlags};
use serde_json::json;
use tideload_base::{DatabaseName, Error, ErrorKind, Result, catch_panic};
use tideload_planner::ast::{ClientStatement, Located, Statement};
use tideload_planner::{Backslashes, MAX_SCRIPT_BYTES, parse_text, standard_text};

use super::clients::Activity;
use super::codes::{self, Code};
use super::commands::{Surroundings, run_statement};
use super::prepared::{Prepared, PreparedStatements};
use super::reply::{Reply, Warning};
use super::rows::Encoding;
use super::wire::{Hangup, Wire, malformed};
use super::{Server, TICK, columns, log, log_statement};
use crate::context::Interruption;
use crate::session::{Session, guarded};

const QUIT: u8 = Command::COM_QUIT as u8;
const INIT_DB: u8 = Command::COM_INIT_DB as u8;
const QUERY: u8 = Command::COM_QUERY as u8;
const FIELD_LIST: u8 = Command::COM_FIELD_LIST as u8;
const PING: u8 = Command::COM_PING as u8;
const PREPARE: u8 = Command::COM_STMT_PREPARE as u8;
const EXECUTE: u8 = Command::COM_STMT_EXECUTE as u8;
const LONG_DATA: u8 = Command::COM_STMT_SEND_LONG_DATA as u8;
const RESET_PREPARED: u8 = Command::COM_STMT_RESET as u8;
const CLOSE_PREPARED: u8 = Command::COM_STMT_CLOSE as u8;
const SET_OPTION: u8 = Command::COM_SET_OPTION as u8;
const RESET: u8 = Command::COM_RESET_CONNECTION as u8;

/// The argument of `COM_SET_OPTION` that allows several statements in a packet.
const MULTI_STATEMENTS_ON: [u8; 2] = [0, 0];

/// Accepts clients for as long as the process lives.
pub(super) fn accept_all(server: &Arc<Server>, listener: &TcpListener) {
    for socket in listener.incoming() {
        match socket {
            Ok(socket) => accept(server, Arc::new(socket)),
            Err(error) => {
                // With no descriptor to spare, accepting fails until one is closed.
                tracing::warn!(%error, "cannot accept a client");
                std::thread::sleep(TICK);
            }
        }
    }
}

/// Starts the thread of a new client, or turns the client away.
fn accept(server: &Arc<Server>, socket: Arc<TcpStream>) {
    if server.stop.check().is_err() {
        turn_away(socket, codes::SERVER_SHUTDOWN, "the server is stopping");
        return;
    }
    let interruption = Interruption::by("KILL, or the server's stop");
    let Some(id) = server.clients.admit(socket.clone(), interruption.clone()) else {
        server.totals.count_refusal();
        let message = "Too many connections: the limit is --max-connections";
        turn_away(socket, codes::CON_COUNT_ERROR, message);
        return;
    };
    let started = server.spawn("connection", move |server| {
        if let Err(panic) = catch_panic(|| serve(server, id, &socket, interruption)) {
            log::failure("connection_failed", &Error::internal(panic));
        }
        server.clients.remove(id);
    });
    if let Err(error) = started {
        tracing::warn!(%error, "cannot serve a client");
        server.clients.remove(id);
    }
}

fn turn_away(socket: Arc<TcpStream>, code: Code, message: &str) {
    if let Err(error) = Wire::new(socket).send_early_error(code, message) {
        tracing::debug!(%error, "cannot tell a client why it is turned away");
    }
}

/// Serves one client until its connection ends.
fn serve(server: &Server, id: u32, socket: &Arc<TcpStream>, interruption: Interruption) {
    let _in_span = tracing::info_span!("connection", id).entered();
    if let Err(error) = configure(socket, server.clients.idle_timeout) {
        tracing::debug!(%error, "cannot set the options of a socket");
    }
    let mut connection = Connection {
        server,
        id,
        wire: Wire::new(socket.clone()),
        session: new_session(server, id, interruption),
        warnings: Vec::new(),
        takes_several_statements: false,
        sends_files: false,
        prepared: PreparedStatements::default(),
    };
    if let Err(Hangup::Refused(code, message)) = connection.converse() {
        server.totals.count_refusal();
        let peer = socket.peer_addr().ok();
        let facts = json!({ "peer": peer, "code": code.number, "message": message });
        log::warning("client_refused", facts);
        if let Err(error) = connection.wire.refuse(code, &message) {
            tracing::debug!(%error, "a refused client did not close its end");
        }
    }
}

fn configure(socket: &TcpStream, idle_timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(idle_timeout))?;
    socket.set_write_timeout(Some(idle_timeout))?;
    socket.set_nodelay(true)
}

fn new_session(server: &Server, id: u32, interruption: Interruption) -> Session {
    let mut session = Session::new(server.engine.clone(), server.settings.clone(), interruption);
    let idle_seconds = server.clients.idle_timeout.as_secs();
    session.of_connection = vec![
        ("wait_timeout", idle_seconds.to_string()),
        ("interactive_timeout", idle_seconds.to_string()),
        ("net_write_timeout", idle_seconds.to_string()),
        ("connection_id()", id.to_string()),
    ];
    session
}

struct Connection<'a> {
    server: &'a Server,
    id: u32,
    wire: Wire,
    session: Session,
    /// The notes, warnings and error of the last statement.
    warnings: Vec<Warning>,
    /// Whether a packet may hold several statements. A client that has not asked for that relies
    /// on it being refused.
    takes_several_statements: bool,
    sends_files: bool,
    prepared: PreparedStatements,
}

/// Makes the USE statement for a name that a client sent by itself, as `[catalog.]database`.
fn use_database(name: &str) -> Statement {
    let name = name.to_lowercase();
    let database = match name.split_once('.') {
        Some((catalog, name)) => DatabaseName {
            catalog: Some(catalog.into()),
            name: name.to_owned(),
        },
        None => DatabaseName {
            catalog: None,
            name,
        },
    };
    Statement::Use(database)
}

fn as_text(argument: &[u8]) -> Result<&str> {
    std::str::from_utf8(argument).map_err(|error| {
        Error::new(
            ErrorKind::Syntax,
            format_args!("send statements as UTF-8: {error}"),
        )
    })
}

/// Whether the answer to a command has more results after the one in hand.
#[derive(Clone, Copy, PartialEq)]
enum Results {
    MoreFollow,
    Last,
}

fn status(session: &Session, results: Results) -> StatusFlags {
    let mut status = StatusFlags::empty();
    status.set(
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        session.context.settings.autocommit,
    );
    status.set(
        StatusFlags::SERVER_MORE_RESULTS_EXISTS,
        results == Results::MoreFollow,
    );
    status.set(
        StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES,
        session.context.settings.backslashes == Backslashes::Plain,
    );
    status
}

/// The statements of one packet, with the text that they were parsed from.
struct Script {
    text: String,
    statements: Vec<Located>,
}

/// The answer to a request to prepare a statement.
struct Description {
    head: Vec<u8>,
    parameters: Fields,
    columns: Fields,
}

impl Connection<'_> {
    /// Logs the client in, and answers its commands. It returns only the reason for the end.
    fn converse(&mut self) -> Result<Infallible, Hangup> {
        let login =
            self.server
                .gate
                .admit(&mut self.wire, self.id, &self.server.engine.warehouse)?;
        self.server.clients.set_user(self.id, &login.rights);
        self.session.context.rights = login.rights;
        self.sends_files = login.sends_files;
        self.takes_several_statements = login.sends_several_statements;
        let is_logged_in = self.answer(Results::Last, |session, reply| match &login.database {
            Some(name) => session.execute(&use_database(name), reply),
            None => Ok(()),
        })?;
        if !is_logged_in {
            return Err(Hangup::Gone);
        }
        tracing::debug!("a client logged in");
        loop {
            self.server.clients.set_activity(self.id, Activity::Sleep);
            let packet = self.wire.receive_command(MAX_SCRIPT_BYTES)?;
            self.server.clients.set_activity(self.id, Activity::Query);
            self.run_command(&packet)?;
        }
    }

    fn run_command(&mut self, packet: &[u8]) -> Result<(), Hangup> {
        let Some((&command, argument)) = packet.split_first() else {
            return Err(malformed("it is empty"));
        };
        let status = status(&self.session, Results::Last);
        match command {
            QUIT => return Err(Hangup::Gone),
            QUERY => {
                let backslashes = self.session.context.settings.backslashes;
                let text = as_text(argument).and_then(|text| standard_text(text, backslashes, &[]));
                self.query(text, Encoding::Text)?;
            }
            INIT_DB => {
                self.answer(Results::Last, |session, reply| {
                    session.execute(&use_database(as_text(argument)?), reply)
                })?;
            }
            PING => self.wire.send_ok(0, status, 0, "")?,
            RESET => {
                self.reset_session();
                self.answer(Results::Last, |_, _| Ok(()))?;
            }
            SET_OPTION => {
                self.takes_several_statements = argument == MULTI_STATEMENTS_ON;
                self.wire.send_eof(status, 0)?;
            }
            // The mysql client asks only in order to complete names, so an empty list will do.
            FIELD_LIST => self.wire.send_eof(status, 0)?,
            PREPARE => self.prepare(argument)?,
            EXECUTE => {
                let text = self.prepared.bind(argument);
                self.query(text, Encoding::Binary)?;
            }
            LONG_DATA => {
                if let Err(error) = self.prepared.add_long_data(argument) {
                    tracing::debug!(%error, "a piece of a parameter is dropped");
                }
            }
            RESET_PREPARED => {
                let outcome = self.prepared.reset(argument);
                self.answer(Results::Last, |_, _| outcome)?;
            }
            CLOSE_PREPARED => self.prepared.close(argument),
            other => self.wire.send_error(
                codes::UNKNOWN_COM_ERROR,
                &format!("command {other} is not supported"),
            )?,
        }
        Ok(())
    }

    /// Starts a new session in the current database.
    fn reset_session(&mut self) {
        let interruption = self.session.context.interruption.clone();
        let mut session = new_session(self.server, self.id, interruption);
        session.context.database = self.session.context.database.clone();
        session.context.rights = self.session.context.rights.clone();
        self.session = session;
        self.prepared = PreparedStatements::default();
    }

    /// Keeps a statement, and tells the client its parameters and its columns.
    fn prepare(&mut self, argument: &[u8]) -> Result<(), Hangup> {
        let packets = match guarded(|| self.describe_and_keep(argument)) {
            Ok(packets) => packets,
            Err(error) => return self.answer(Results::Last, |_, _| Err(error)).map(drop),
        };
        let status = status(&self.session, Results::Last);
        self.wire.send(&packets.head)?;
        for fields in [packets.parameters, packets.columns] {
            for field in &fields {
                self.wire.send(&columns::definition(field))?;
            }
            if !fields.is_empty() {
                self.wire.send_eof(status, 0)?;
            }
        }
        Ok(())
    }

    fn describe_and_keep(&mut self, argument: &[u8]) -> Result<Description> {
        let statement = Prepared::new(
            as_text(argument)?,
            self.session.context.settings.backslashes,
        )?;
        let count = statement.parameters;
        let columns = match self.columns_of(statement.with_nulls()) {
            Ok(columns) => columns,
            Err(error) if count == 0 => return Err(error),
            // NULL cannot stand everywhere. The result of each execution describes itself anyway.
            Err(_) => Fields::empty(),
        };
        let mut head = vec![0];
        head.put_u32_le(self.prepared.add(statement)?);
        head.put_u16_le(columns.len() as u16);
        head.put_u16_le(count);
        // A reserved byte and the count of warnings follow.
        head.put_slice(&[0; 3]);
        let parameters = (0..count)
            .map(|_| Field::new("?", DataType::Utf8, true))
            .collect();
        Ok(Description {
            head,
            parameters,
            columns,
        })
    }

    /// Returns the columns of a query, and none for any other statement.
    fn columns_of(&mut self, text: Result<String>) -> Result<Fields> {
        let script = self.parse(text)?;
        let [
            Located {
                statement: statement @ Statement::Select(query),
                ..
            },
        ] = &script.statements[..]
        else {
            return Ok(Fields::empty());
        };
        self.session.authorize(statement)?;
        let status = status(&self.session, Results::Last);
        let planned = self
            .session
            .plan(query, &mut Reply::new(self.server, &mut self.wire, status))?;
        Ok(planned.schema.fields().clone())
    }

    /// Runs the statements of a packet, up to the first that fails.
    fn query(&mut self, text: Result<String>, encoding: Encoding) -> Result<(), Hangup> {
        let script = match self.parse(text) {
            Ok(script) => script,
            Err(error) => {
                tracing::info!(error = ?error.kind, "a packet of statements was refused");
                self.answer(Results::Last, |_, _| Err(error))?;
                return Ok(());
            }
        };
        if script.statements.is_empty() {
            self.answer(Results::Last, |_, _| Ok(()))?;
            return Ok(());
        }

        let server = self.server;
        for (index, located) in script.statements.iter().enumerate() {
            let results = if index + 1 < script.statements.len() {
                Results::MoreFollow
            } else {
                Results::Last
            };
            let warnings = self.warnings.clone();
            let around = Surroundings {
                server,
                packet_text: &script.text,
                warnings: &warnings,
                sends_files: self.sends_files,
            };
            let has_succeeded = self.answer(results, |session, reply| {
                reply.encoding = encoding;
                log_statement(located, || run_statement(located, &around, session, reply))
            })?;
            // SHOW WARNINGS is the one statement that does not clear them.
            if let Statement::Client(ClientStatement::ShowWarnings) = located.statement {
                self.warnings = warnings;
            }
            if !has_succeeded {
                break;
            }
        }
        Ok(())
    }

    fn parse(&self, text: Result<String>) -> Result<Script> {
        let text = text?;
        let statements = guarded(|| parse_text(&text))?;
        if statements.len() > 1 && !self.takes_several_statements {
            return Err(Error::new(
                ErrorKind::Syntax,
                "the packet has several statements, and the client has not switched on multiple statements",
            ));
        }
        Ok(Script { text, statements })
    }

    /// Does `work`, sends its result or its error to the client, and returns whether it succeeded.
    fn answer(
        &mut self,
        results: Results,
        work: impl FnOnce(&mut Session, &mut Reply) -> Result<()>,
    ) -> Result<bool, Hangup> {
        let mut reply = Reply::new(self.server, &mut self.wire, status(&self.session, results));
        let outcome = guarded(|| {
            self.session.context.interruption.check()?;
            work(&mut self.session, &mut reply)
        });
        // A statement that has panicked still has its place.
        self.session.context.leave_place();
        self.warnings = reply.finish(&outcome, status(&self.session, results))?;
        Ok(outcome.is_ok())
    }
}
