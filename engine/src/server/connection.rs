//! One thread for each client: it logs in, and then answers commands until the client goes.

use std::convert::Infallible;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use mysql_common::constants::{Command, StatusFlags};
use serde_json::json;
use tideload_base::{DatabaseName, Error, ErrorKind, Result, catch_panic};
use tideload_planner::ast::{ClientStatement, Located, Statement};
use tideload_planner::{MAX_SCRIPT_BYTES, parse_text};

use super::clients::Activity;
use super::reply::{Reply, Warning};
use super::wire::{Code, Hangup, Wire, malformed};
use super::{Server, TICK, log};
use crate::context::Interruption;
use crate::job::Listener;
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

pub(super) fn accept_all(server: &Arc<Server>, listener: &TcpListener) {
    for socket in listener.incoming() {
        // With no descriptor to spare, accepting fails until one is closed.
        let Ok(socket) = socket
            .map(Arc::new)
            .inspect_err(|_| std::thread::sleep(TICK))
        else {
            continue;
        };
        let interruption = Interruption::by("KILL, or the server's stop");
        if server.stop.check().is_err() {
            _ = Wire::new(socket).send_early_error(1053, "the server is stopping");
        } else if let Some(id) = server.clients.admit(socket.clone(), interruption.clone()) {
            let serve = move |server: &Arc<Server>| {
                catch_panic(|| serve(server, id, &socket, interruption)).unwrap_or_else(|panic| {
                    log::failure("connection_failed", &Error::internal(panic))
                });
                server.clients.remove(id);
            };
            server
                .spawn("connection", serve)
                .unwrap_or_else(|_| server.clients.remove(id));
        } else {
            server.totals.count_refusal();
            _ = Wire::new(socket)
                .send_early_error(1040, "Too many connections: the limit is --max-connections");
        }
    }
}

fn serve(server: &Server, id: u32, socket: &Arc<TcpStream>, interruption: Interruption) {
    let idle = Some(server.clients.idle_timeout);
    _ = socket
        .set_nodelay(true)
        .and(socket.set_read_timeout(idle))
        .and(socket.set_write_timeout(idle));
    let (session, wire) = (
        new_session(server, id, interruption),
        Wire::new(socket.clone()),
    );
    let mut connection = Connection {
        server,
        id,
        wire,
        session,
        warnings: Vec::new(),
        takes_several: false,
    };
    if let Err(Hangup::Refused(code, message)) = connection.converse() {
        server.totals.count_refusal();
        log::warning(
            "client_refused",
            json!({ "peer": socket.peer_addr().ok(), "code": code.0, "message": message }),
        );
        _ = connection.wire.refuse(code, &message);
    }
}

fn new_session(server: &Server, id: u32, interruption: Interruption) -> Session {
    let mut session = Session::new(server.engine.clone(), server.settings.clone(), interruption);
    let idle = server.clients.idle_timeout.as_secs().to_string();
    session.of_connection = ["wait_timeout", "interactive_timeout", "net_write_timeout"]
        .map(|name| (name, idle.clone()))
        .into();
    session
        .of_connection
        .push(("connection_id()", id.to_string()));
    session
}

struct Connection<'a> {
    server: &'a Server,
    id: u32,
    wire: Wire,
    session: Session,
    /// Of the last statement.
    warnings: Vec<Warning>,
    /// Whether a packet may hold several statements. A client that has not asked for that relies on it being refused.
    takes_several: bool,
}

fn use_database(name: &str) -> Statement {
    let name = name.to_lowercase();
    let (catalog, name) = name
        .split_once('.')
        .map_or((None, name.as_str()), |(catalog, name)| {
            (Some(catalog.into()), name)
        });
    Statement::Use(DatabaseName {
        catalog,
        name: name.to_owned(),
    })
}

fn status(session: &Session, has_more: bool) -> StatusFlags {
    let mut status = StatusFlags::empty();
    status.set(
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        session.context.settings.autocommit,
    );
    status.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, has_more);
    status
}

impl Connection<'_> {
    fn converse(&mut self) -> Result<Infallible, Hangup> {
        let (server, id) = (self.server, self.id);
        let login = server.gate.admit(&mut self.wire, id)?;
        self.takes_several = login.sends_several_statements;
        let enter = |session: &mut Session, reply: &mut Reply| {
            login
                .database
                .iter()
                .try_for_each(|name| session.execute(&use_database(name), reply))
        };
        if !self.answer(false, enter)? {
            return Err(Hangup::Gone);
        }
        loop {
            server.clients.set_activity(id, Activity::Sleep);
            let packet = self.wire.receive_command(MAX_SCRIPT_BYTES)?;
            server.clients.set_activity(id, Activity::Query);
            self.obey(&packet)?;
        }
    }

    fn obey(&mut self, packet: &[u8]) -> Result<(), Hangup> {
        let (&command, argument) = packet
            .split_first()
            .ok_or_else(|| malformed("it is empty"))?;
        let text = std::str::from_utf8(argument).map_err(|error| {
            Error::new(
                ErrorKind::Syntax,
                format_args!("send statements as UTF-8: {error}"),
            )
        });
        let idle = status(&self.session, false);
        match command {
            QUIT => return Err(Hangup::Gone),
            QUERY => self.query(text)?,
            INIT_DB => {
                _ = self.answer(false, |session, reply| {
                    session.execute(&use_database(text?), reply)
                })?
            }
            PING => self.wire.send_ok(0, idle, 0, "")?,
            RESET => {
                let fresh = new_session(
                    self.server,
                    self.id,
                    self.session.context.interruption.clone(),
                );
                self.session.context.database =
                    std::mem::replace(&mut self.session, fresh).context.database;
                self.answer(false, |_, _| Ok(()))?;
            }
            SET_OPTION => {
                self.takes_several = argument == [0, 0];
                self.wire.send_eof(idle, 0)?;
            }
            // The mysql client asks only in order to complete names.
            FIELD_LIST => self.wire.send_eof(idle, 0)?,
            PREPARE => self.wire.send_error(
                Code(1295, "HY000"),
                "prepared statements are not supported: let the driver fill in the parameters",
            )?,
            CLOSE_PREPARED => {}
            other => self.wire.send_error(
                Code(1047, "08S01"),
                &format!("command {other} is not supported"),
            )?,
        }
        Ok(())
    }

    fn query(&mut self, text: Result<&str>) -> Result<(), Hangup> {
        let parsed = text.and_then(|text| Ok((text, guarded(|| parse_text(text))?))).and_then(|(text, statements)| {
            let refusal = "the packet has several statements, and the client has not switched on multiple statements";
            if statements.len() > 1 && !self.takes_several {
                Err(Error::new(ErrorKind::Syntax, refusal))
            } else {
                Ok((text, statements))
            }
        });
        let (text, statements) = match parsed {
            Ok((text, statements)) if !statements.is_empty() => (text, statements),
            nothing => return self.answer(false, |_, _| nothing.map(drop)).map(drop),
        };
        for (number, located) in (1..).zip(&statements) {
            let (server, earlier) = (self.server, self.warnings.clone());
            let run = |session: &mut Session, reply: &mut Reply| {
                run(server, (located, text), &earlier, session, reply)
            };
            let has_succeeded = self.answer(number < statements.len(), run)?;
            if matches!(
                located.statement,
                Statement::Client(ClientStatement::ShowWarnings)
            ) {
                self.warnings = earlier;
            }
            if !has_succeeded {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether `work` succeeded.
    fn answer(
        &mut self,
        has_more: bool,
        work: impl FnOnce(&mut Session, &mut Reply) -> Result<()>,
    ) -> Result<bool, Hangup> {
        let mut reply = Reply::new(self.server, &mut self.wire, status(&self.session, has_more));
        let outcome = guarded(|| {
            self.session
                .context
                .interruption
                .check()
                .and_then(|()| work(&mut self.session, &mut reply))
        });
        self.warnings = reply.finish(&outcome, status(&self.session, has_more))?;
        Ok(outcome.is_ok())
    }
}

/// `text` is the packet that the statement came in.
fn run(
    server: &Server,
    (located, text): (&Located, &str),
    warnings: &[Warning],
    session: &mut Session,
    reply: &mut Reply,
) -> Result<()> {
    let batch = match &located.statement {
        Statement::Load(load) => {
            return server
                .queue
                .submit(load, located.text(text), session, reply)
                .map(|()| session.note_write());
        }
        Statement::Client(ClientStatement::Kill {
            connection,
            is_query,
        }) => {
            return server.clients.kill(*connection, *is_query);
        }
        Statement::Client(ClientStatement::ShowProcesslist) => server.clients.list()?,
        Statement::Client(ClientStatement::ShowWarnings) => RecordBatch::try_from_iter([
            (
                "Level",
                texts(warnings, |(level, _)| Some(level.to_string())),
            ),
            (
                "Code",
                Arc::new(UInt32Array::from_value(1105, warnings.len())) as ArrayRef,
            ),
            (
                "Message",
                texts(warnings, |(_, message)| Some(message.clone())),
            ),
        ])?,
        statement => return session.execute(statement, reply),
    };
    reply
        .start_rows(&batch.schema(), session.context.zone())
        .and_then(|()| reply.rows(&batch))
}
