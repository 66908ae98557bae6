//! Runs a client's statement: here if only the server can, and otherwise in the session.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use tideload_base::{Error, Result};
use tideload_planner::ast::{AccountStatement, ClientStatement, Located, Statement};

use super::reply::{Reply, Warning};
use super::upload::receive_file;
use super::{Server, codes};
use crate::job::{Listener, Request};
use crate::session::{Session, texts};

/// What a statement may need to know of its connection.
pub(super) struct Surroundings<'a> {
    pub server: &'a Server,
    /// The statement was parsed from this text.
    pub packet_text: &'a str,
    /// These are the warnings of the statement before it.
    pub warnings: &'a [Warning],
    /// Whether the client may be asked for a file.
    pub sends_files: bool,
}

pub(super) fn run_statement(
    located: &Located,
    around: &Surroundings,
    session: &mut Session,
    reply: &mut Reply,
) -> Result<()> {
    let Surroundings {
        server,
        packet_text,
        warnings,
        sends_files,
    } = *around;
    match &located.statement {
        Statement::LoadInfile(infile) if infile.is_local => {
            if !sends_files {
                return Err(Error::statement(
                    "the client sends no files: switch on its option local_infile",
                ));
            }
            session.authorize(&located.statement)?;
            // A slip in the statement shows before a large file has been sent.
            Request::of(&located.statement, &session.context, &mut Vec::new())?;
            let scratch = server.engine.cluster().resources().scratch.clone();
            let file = receive_file(reply.wire, &infile.load.sources[0].patterns[0], &scratch)?;
            session.context.supply_input(file);
            let outcome = session.execute(&located.statement, reply);
            session.context.forget_pipes();
            outcome
        }
        Statement::Account(AccountStatement::CreateUser { .. }) if server.gate.is_open() => {
            reply.warn("root has no password, so anyone can log in as root. Start the server with --password-file");
            session.execute(&located.statement, reply)
        }
        Statement::Load(load) => {
            session.authorize(&located.statement)?;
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
            session.authorize(&located.statement)?;
            server
                .streams
                .create(create, located.text(packet_text), session, reply)?;
            server.queue.wake();
            Ok(())
        }
        Statement::Client(ClientStatement::Kill {
            connection,
            is_query,
        }) => server
            .clients
            .kill(*connection, *is_query, &session.context.rights),
        Statement::Client(ClientStatement::ShowProcesslist) => send_batch(
            &server.clients.list(&session.context.rights)?,
            session,
            reply,
        ),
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
