//! SHOW LOAD and SHOW LOAD WARNINGS, with Doris's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::json;
use tideload_base::{DatabaseName, Error, ErrorKind, Result};
use tideload_catalog::{LoadRecord, State};
use tideload_formats::convert::Zone;
use tideload_planner::ast::{Privilege, WarningsOf};
use tideload_planner::expr::Clock;

use super::Session;
use super::show::texts;
use crate::context::ROOT;
use crate::job::read_rejects;

/// How many lines SHOW LOAD WARNINGS gives for a label or a job, unless it has a LIMIT.
const DEFAULT_WARNINGS: usize = 100;

impl Session {
    /// Returns the rows that SHOW LOAD selects from.
    pub(super) fn loads(
        &self,
        database: Option<&DatabaseName>,
        label: Option<&str>,
    ) -> Result<RecordBatch> {
        let loads = self.load_records(database, label)?;
        let zone = self.context.zone();
        let text = |value: fn(&LoadRecord) -> String| texts(&loads, |load| Some(value(load)));
        let time = |millis: fn(&LoadRecord) -> Option<i64>| {
            texts(&loads, |load| Some(format_time(millis(load)?, zone)))
        };
        let ids = loads.iter().map(|load| load.id);
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
        Ok(RecordBatch::try_from_iter([
            ("JobId", ids.clone()),
            ("Label", text(|load| load.label.clone())),
            ("State", text(|load| load.state.to_string())),
            ("Progress", text(progress)),
            ("Type", text(load_type)),
            ("EtlInfo", texts(&loads, row_counts)),
            ("TaskInfo", text(task_info)),
            ("ErrorMsg", texts(&loads, error_message)),
            ("CreateTime", time(|load| Some(load.details.created))),
            ("EtlStartTime", time(|load| load.details.started)),
            ("EtlFinishTime", time(|load| load.details.started)),
            ("LoadStartTime", time(|load| load.details.started)),
            ("LoadFinishTime", time(|load| load.details.finished)),
            ("URL", texts(&loads, rejects_url)),
            ("JobDetails", text(job_details)),
            ("TransactionId", ids),
            ("ErrorTablets", text(|_| "{}".to_owned())),
            (
                "User",
                text(|load| load.details.user.clone().unwrap_or(ROOT.to_owned())),
            ),
            ("Comment", text(comment)),
        ])?)
    }

    /// Runs SHOW LOAD WARNINGS: the rejected rows of a job, and then its other warnings.
    pub(super) fn load_warnings(
        &self,
        database: Option<&DatabaseName>,
        of: &WarningsOf,
        limit: Option<usize>,
    ) -> Result<RecordBatch> {
        // A URL is looked up among the jobs, so that it cannot be used to read any other file.
        let is_url = matches!(of, WarningsOf::Url(_));
        let loads = if is_url {
            let mut all = self.context.engine.warehouse.loads(None, None)?;
            all.retain(|load| {
                self.context
                    .rights
                    .has(Privilege::Load, &load.database_name())
            });
            all
        } else {
            self.load_records(database, None)?
        };
        let Some(load) = loads.iter().rfind(|load| is_meant(load, of)) else {
            return Err(Error::statement(
                "job is not exist: SHOW LOAD lists the jobs",
            ));
        };
        let rejects = load.details.rejects.as_deref();
        let mut lines = match rejects {
            Some(path) => read_rejects(path)?,
            None => Vec::new(),
        };
        if is_url {
            lines.truncate(limit.unwrap_or(usize::MAX));
            return warning_rows(-1, None, &lines);
        }
        for warning in &load.details.warnings {
            let only_points_to_rejects = rejects.is_some_and(|path| warning.contains(path));
            if !only_points_to_rejects {
                lines.push(warning.clone());
            }
        }
        lines.truncate(limit.unwrap_or(DEFAULT_WARNINGS));
        warning_rows(load.id, Some(&load.label), &lines)
    }

    fn load_records(
        &self,
        database: Option<&DatabaseName>,
        label: Option<&str>,
    ) -> Result<Vec<LoadRecord>> {
        let database = self.context.database.complete(database);
        self.context.rights.require(Privilege::Load, &database)?;
        if database.external().is_none() {
            let catalog = self.context.catalog(&database)?;
            catalog.require_database(&database.name)?;
        }
        let warehouse = &self.context.engine.warehouse;
        warehouse.loads(Some(&database.to_string()), label)
    }
}

/// Whether SHOW LOAD WARNINGS asks about this load.
fn is_meant(load: &LoadRecord, of: &WarningsOf) -> bool {
    match of {
        WarningsOf::Label(label) => load.label == *label,
        WarningsOf::Job(id) => load.id == *id,
        WarningsOf::Url(url) => {
            load.details.rejects.as_deref() == Some(url.trim_start_matches("file://"))
        }
    }
}

fn warning_rows(job: i64, label: Option<&str>, lines: &[String]) -> Result<RecordBatch> {
    let ids: ArrayRef = Arc::new(Int64Array::from_value(job, lines.len()));
    Ok(RecordBatch::try_from_iter([
        ("JobId", ids),
        ("Label", texts(lines, |_| label.map(str::to_owned))),
        ("ErrorMsgDetail", texts(lines, |line| Some(line.clone()))),
    ])?)
}

fn format_time(millis: i64, zone: Zone) -> String {
    let clock = Clock {
        micros: millis * 1000,
        zone,
    };
    clock.wall_clock().format("%F %T").to_string()
}

fn progress(load: &LoadRecord) -> String {
    let details = &load.details;
    match load.state {
        State::Cancelled | State::Partial => "ETL:N/A; LOAD:N/A".to_owned(),
        State::Finished => "ETL:100%; LOAD:100%".to_owned(),
        _ if details.started.is_none() => "ETL:0%; LOAD:0%".to_owned(),
        _ => {
            let percent = details.bytes_read * 100 / details.input_bytes.max(1);
            format!("ETL:100%; LOAD:{}%", percent.min(99))
        }
    }
}

fn load_type(load: &LoadRecord) -> String {
    if load.details.is_insert {
        "INSERT".to_owned()
    } else {
        "BROKER".to_owned()
    }
}

fn row_counts(load: &LoadRecord) -> Option<String> {
    let rows = load.details.report.get("rows")?;
    Some(format!(
        "unselected.rows={}; dpp.abnorm.ALL={}; dpp.norm.ALL={}",
        rows["unselected"], rows["filtered"], rows["loaded"]
    ))
}

fn task_info(load: &LoadRecord) -> String {
    format!(
        "cluster:N/A; timeout(s):{}; max_filter_ratio:{:?}",
        load.details.timeout, load.details.max_filter_ratio
    )
}

fn error_message(load: &LoadRecord) -> Option<String> {
    let error = load.details.error.as_ref()?;
    let message = &error.message;
    Some(match error.kind {
        ErrorKind::Quality => format!(
            "type:ETL_QUALITY_UNSATISFIED; msg:quality not good enough to cancel. {}",
            message.replace('\n', ". ")
        ),
        ErrorKind::Cancelled | ErrorKind::Interrupted => format!("type:USER_CANCEL; msg:{message}"),
        ErrorKind::Timeout => format!("type:TIMEOUT; msg:{message}"),
        _ if load.details.started.is_none() => format!("type:ETL_RUN_FAIL; msg:{message}"),
        _ => format!("type:LOAD_RUN_FAIL; msg:{message}"),
    })
}

fn rejects_url(load: &LoadRecord) -> Option<String> {
    let path = load.details.rejects.as_ref()?;
    Some(format!("file://{path}"))
}

fn job_details(load: &LoadRecord) -> String {
    let details = &load.details;
    let loaded_bytes = if load.state == State::Finished {
        details.input_bytes
    } else {
        details.bytes_read
    };
    let processes: Vec<usize> = (0..details.processes).collect();
    let unfinished: &[usize] = if load.state == State::Loading {
        &processes
    } else {
        &[]
    };
    let object = json!({
        "ScannedRows": details.rows_read,
        "LoadBytes": loaded_bytes,
        "FileNumber": details.input_files,
        "FileSize": details.input_bytes,
        "TaskNumber": 1,
        "Unfinished backends": unfinished,
        "All backends": processes,
    });
    object.to_string()
}

fn comment(load: &LoadRecord) -> String {
    load.details.comment.clone().unwrap_or_default()
}
