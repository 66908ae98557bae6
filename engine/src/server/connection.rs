//! Gives each client a thread, which logs it in and then answers its commands until it goes.

use std::convert::Infallible;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use mysql_common::constants::{Command, StatusFlags};
use serde_json::json;
use tideload_base::{DatabaseName, Error, ErrorKind, Result, catch_panic};
use tideload_planner::ast::{ClientStatement, Located, Statement};
use tideload_planner::{MAX_SCRIPT_BYTES, parse_text};

use super::clients::Activity;
use super::codes::{self, Code};
use super::reply::{Reply, Warning};
use super::wire::{Hangup, Wire, malformed};
use super::{Server, TICK, log, log_statement};
use crate::context::Interruption;
use crate::job::{Listener, Request};
use crate::session::{Session, guarded, texts};

const QUIT: u8 = Command::COM_QUIT as u8;
const INIT_DB: u8 = Command::COM_INIT_DB as u8;
const QUERY: u8 = Command::COM_QUERY as u8;
const FIELD_LIST: u8 = Command::COM_FIELD_LIST as u8;
const PING: u8 = Command::COM_PING as u8;
const PREPARE: u8 = Command::COM_STMT_PREPARE as u8;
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
    status
}

/// The statements of one packet, with the text that they were parsed from.
struct Script<'a> {
    text: &'a str,
    statements: Vec<Located>,
}

impl Connection<'_> {
    /// Logs the client in, and answers its commands. It returns only the reason for the end.
    fn converse(&mut self) -> Result<Infallible, Hangup> {
        let login = self.server.gate.admit(&mut self.wire, self.id)?;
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
            QUERY => self.query(argument)?,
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
            PREPARE => self.wire.send_error(
                codes::UNSUPPORTED_PS,
                "prepared statements are not supported: let the driver fill in the parameters",
            )?,
            CLOSE_PREPARED => {}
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
        self.session = session;
    }

    /// Runs the statements of a packet, up to the first that fails.
    fn query(&mut self, argument: &[u8]) -> Result<(), Hangup> {
        let script = match self.parse(argument) {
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
            let has_succeeded = self.answer(results, |session, reply| {
                log_statement(located, || {
                    run_statement(server, located, script.text, &warnings, session, reply)
                })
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

    fn parse<'a>(&self, argument: &'a [u8]) -> Result<Script<'a>> {
        let text = as_text(argument)?;
        let statements = guarded(|| parse_text(text))?;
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

/// Queues a LOAD LABEL, answers what only the server knows, and leaves the rest to the session.
///
/// `packet_text` is the text that the statement was parsed from. `warnings` are those of the
/// statement before it.
fn run_statement(
    server: &Server,
    located: &Located,
    packet_text: &str,
    warnings: &[Warning],
    session: &mut Session,
    reply: &mut Reply,
) -> Result<()> {
    match &located.statement {
        Statement::Load(load) => {
            let mut notes = Vec::new();
            let request = Request::of_load(load, &session.context, &mut notes);
            // A dry run leaves no job to ask about, so its client waits for it.
            if request.as_ref().is_ok_and(|request| {
                request.settings.dry_run || request.settings.poll_seconds.is_some()
            }) {
                return session.execute(&located.statement, reply);
            }
            for note in notes {
                reply.note(&note);
            }
            server
                .queue
                .submit(load, &request?, located.text(packet_text), session, reply)?;
            session.note_write();
            Ok(())
        }
        Statement::CreateJob(create) => {
            server
                .streams
                .create(create, located.text(packet_text), session, reply)?;
            server.queue.wake();
            Ok(())
        }
        Statement::Client(ClientStatement::Kill {
            connection,
            is_query,
        }) => server.clients.kill(*connection, *is_query),
        Statement::Client(ClientStatement::ShowProcesslist) => {
            send_batch(&server.clients.list()?, session, reply)
        }
        Statement::Client(ClientStatement::ShowWarnings) => {
            send_batch(&list_warnings(warnings)?, session, reply)
        }
        statement => session.execute(statement, reply),
    }
}

fn send_batch(batch: &RecordBatch, session: &Session, reply: &mut Reply) -> Result<()> {
    reply.start_rows(&batch.schema(), session.context.zone())?;
    reply.rows(batch)
}

fn list_warnings(warnings: &[Warning]) -> Result<RecordBatch> {
    let number = u32::from(codes::UNKNOWN_ERROR.number);
    let levels = texts(warnings, |warning| Some(warning.level.to_owned()));
    let numbers: ArrayRef = Arc::new(UInt32Array::from_value(number, warnings.len()));
    let messages = texts(warnings, |warning| Some(warning.message.clone()));
    Ok(RecordBatch::try_from_iter([
        ("Level", levels),
        ("Code", numbers),
        ("Message", messages),
    ])?)
}
