//! SHOW LOAD and SHOW LOAD WARNINGS, with Doris's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::json;
use tideload_base::{DatabaseName, Error, ErrorKind, Result};
use tideload_catalog::{LoadRecord, State};
use tideload_planner::ast::WarningsOf;
use tideload_planner::expr::Clock;

use super::Session;
use super::show::texts;
use crate::job::read_rejects;

const DEFAULT_WARNINGS: usize = 100;

fn progress(load: &LoadRecord) -> String {
    let details = &load.details;
    match load.state {
        State::Cancelled | State::Partial => "ETL:N/A; LOAD:N/A".to_owned(),
        State::Finished => "ETL:100%; LOAD:100%".to_owned(),
        _ if details.started.is_none() => "ETL:0%; LOAD:0%".to_owned(),
        _ => format!(
            "ETL:100%; LOAD:{}%",
            (details.bytes_read * 100 / details.input_bytes.max(1)).min(99)
        ),
    }
}

fn row_counts(load: &LoadRecord) -> Option<String> {
    let rows = load.details.report.get("rows")?;
    Some(format!(
        "unselected.rows={}; dpp.abnorm.ALL={}; dpp.norm.ALL={}",
        rows["unselected"], rows["filtered"], rows["loaded"]
    ))
}

fn error_message(load: &LoadRecord) -> Option<String> {
    let Error { kind, message } = load.details.error.as_ref()?;
    Some(match kind {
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

fn job_details(load: &LoadRecord) -> String {
    let (details, is_finished) = (&load.details, load.state == State::Finished);
    let processes: Vec<usize> = (0..details.processes).collect();
    let details = json!({
        "ScannedRows": details.rows_read,
        "LoadBytes": if is_finished { details.input_bytes } else { details.bytes_read },
        "FileNumber": details.input_files,
        "FileSize": details.input_bytes,
        "TaskNumber": 1,
        "Unfinished backends": if load.state == State::Loading { &processes[..] } else { &[] },
        "All backends": processes,
    });
    details.to_string()
}

impl Session {
    fn load_records(
        &self,
        database: Option<&DatabaseName>,
        label: Option<&str>,
    ) -> Result<Vec<LoadRecord>> {
        let database = self.context.database.complete(database);
        if database.external().is_none() {
            self.context
                .catalog(&database)?
                .require_database(&database.name)?;
        }
        self.context
            .engine
            .warehouse
            .loads(Some(&database.to_string()), label)
    }

    pub(crate) fn loads(
        &self,
        database: Option<&DatabaseName>,
        label: Option<&str>,
    ) -> Result<RecordBatch> {
        let loads = self.load_records(database, label)?;
        let text = |value: &dyn Fn(&LoadRecord) -> String| texts(&loads, |load| Some(value(load)));
        let time = |of: fn(&LoadRecord) -> Option<i64>| {
            texts(&loads, |load| {
                Some(
                    Clock {
                        micros: of(load)? * 1000,
                        zone: self.context.zone(),
                    }
                    .wall_clock()
                    .format("%F %T")
                    .to_string(),
                )
            })
        };
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(
            loads.iter().map(|load| load.id),
        ));
        let task = |load: &LoadRecord| {
            format!(
                "cluster:N/A; timeout(s):{}; max_filter_ratio:{:?}",
                load.details.timeout, load.details.max_filter_ratio
            )
        };
        Ok(RecordBatch::try_from_iter([
            ("JobId", ids.clone()),
            ("Label", text(&|load| load.label.clone())),
            ("State", text(&|load| load.state.to_string())),
            ("Progress", text(&progress)),
            (
                "Type",
                text(&|load| {
                    if load.details.is_insert {
                        "INSERT"
                    } else {
                        "BROKER"
                    }
                    .into()
                }),
            ),
            ("EtlInfo", texts(&loads, row_counts)),
            ("TaskInfo", text(&task)),
            ("ErrorMsg", texts(&loads, error_message)),
            ("CreateTime", time(|load| Some(load.details.created))),
            ("EtlStartTime", time(|load| load.details.started)),
            ("EtlFinishTime", time(|load| load.details.started)),
            ("LoadStartTime", time(|load| load.details.started)),
            ("LoadFinishTime", time(|load| load.details.finished)),
            (
                "URL",
                texts(&loads, |load| {
                    load.details
                        .rejects
                        .as_ref()
                        .map(|path| format!("file://{path}"))
                }),
            ),
            ("JobDetails", text(&job_details)),
            ("TransactionId", ids),
            ("ErrorTablets", text(&|_| "{}".into())),
            ("User", text(&|_| "root".into())),
            (
                "Comment",
                text(&|load| load.details.comment.clone().unwrap_or_default()),
            ),
        ])?)
    }

    /// The rejected rows of a job, and then its other warnings. A URL is looked up among the jobs, never opened as it is.
    pub(super) fn load_warnings(
        &self,
        database: Option<&DatabaseName>,
        of: &WarningsOf,
        limit: Option<usize>,
    ) -> Result<RecordBatch> {
        let loads = match of {
            WarningsOf::Url(_) => self.context.engine.warehouse.loads(None, None)?,
            _ => self.load_records(database, None)?,
        };
        let is_chosen = |load: &&LoadRecord| match of {
            WarningsOf::Label(label) => load.label == *label,
            WarningsOf::Job(id) => load.id == *id,
            WarningsOf::Url(url) => {
                load.details.rejects.as_deref() == Some(url.trim_start_matches("file://"))
            }
        };
        let load = loads
            .iter()
            .rfind(is_chosen)
            .ok_or_else(|| Error::statement("job is not exist: SHOW LOAD lists the jobs"))?;
        let mut lines = load
            .details
            .rejects
            .as_deref()
            .map(read_rejects)
            .transpose()?
            .unwrap_or_default();
        let is_url = matches!(of, WarningsOf::Url(_));
        // The last warning only points to the rejected rows.
        let is_pointer = |warning: &String| {
            load.details
                .rejects
                .as_ref()
                .is_some_and(|path| warning.contains(path))
        };
        lines.extend(
            load.details
                .warnings
                .iter()
                .filter(|warning| !is_url && !is_pointer(warning))
                .cloned(),
        );
        lines.truncate(limit.unwrap_or(if is_url { usize::MAX } else { DEFAULT_WARNINGS }));
        Ok(RecordBatch::try_from_iter([
            (
                "JobId",
                Arc::new(Int64Array::from_value(
                    if is_url { -1 } else { load.id },
                    lines.len(),
                )) as ArrayRef,
            ),
            (
                "Label",
                texts(&lines, |_| (!is_url).then(|| load.label.clone())),
            ),
            ("ErrorMsgDetail", texts(&lines, |line| Some(line.clone()))),
        ])?)
    }
}
