//! The statements about Doris's streaming jobs.

use sqlparser::tokenizer::Token;

use super::insert::insert;
use super::label::check_label;
use super::load::load;
use crate::ast::{CreateJob, JobControl, Statement};
use crate::syntax::{Cursor, Fault, Parsed};

/// Parses CREATE, PAUSE, RESUME or DROP JOB, if one comes next.
pub(super) fn job_statement(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    if cursor.eat("CREATE JOB") {
        return Ok(Some(Statement::CreateJob(Box::new(create_job(cursor)?))));
    }
    let control = if cursor.eat("PAUSE JOB") {
        JobControl::Pause
    } else if cursor.eat("RESUME JOB") {
        JobControl::Resume
    } else if cursor.eat("DROP JOB") {
        JobControl::Drop {
            if_exists: cursor.eat("IF EXISTS"),
        }
    } else {
        return Ok(None);
    };
    if cursor.eat("WHERE") {
        cursor.expect("JOBNAME")?;
        cursor.expect_token(Token::Eq)?;
    }
    Ok(Some(Statement::ControlJob(job_name(cursor)?, control)))
}

fn job_name(cursor: &mut Cursor) -> Parsed<String> {
    let place = cursor.place();
    let name = cursor.text_or_bare("the name of a job")?;
    match check_label(&name) {
        Ok(()) => Ok(name),
        Err(error) => Err(Fault::at(
            place,
            format!("a job's name is its label, and {error}"),
        )),
    }
}

fn create_job(cursor: &mut Cursor) -> Parsed<CreateJob> {
    let name = job_name(cursor)?;
    let mut properties = cursor.after("PROPERTIES", Cursor::properties)?;
    cursor.refuse(
        &["ON SCHEDULE"],
        "have cron or Airflow run the statement, with new_files_only",
    )?;
    cursor.expect("ON STREAMING")?;
    if properties.is_none() {
        properties = cursor.after("PROPERTIES", Cursor::properties)?;
    }
    let comment = cursor.after("COMMENT", Cursor::text)?;
    cursor.expect("DO")?;
    let statement = if cursor.eat("INSERT") {
        Statement::Insert(insert(cursor)?)
    } else if cursor.eat("LOAD LABEL") {
        Statement::Load(load(cursor)?)
    } else {
        return Err(cursor.expected("INSERT or LOAD LABEL"));
    };
    Ok(CreateJob {
        name,
        properties: properties.unwrap_or_default(),
        comment,
        statement,
    })
}
