//! `jobs("type" = "insert")`, with the columns that Doris has for a streaming job.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::json;
use tideload_base::{Error, Properties, Result};
use tideload_catalog::StreamingJob;
use tideload_planner::expr::Clock;

use crate::context::{Context, ROOT};

pub(super) fn rows(mut arguments: Properties, context: &Context) -> Result<RecordBatch> {
    let kind = arguments.take("type").unwrap_or_default();
    arguments.refuse_rest("an argument of jobs()", &["type"])?;
    if !kind.eq_ignore_ascii_case("insert") {
        return Err(Error::statement(r#"jobs() needs "type" = "insert""#));
    }
    let warehouse = &context.engine.warehouse;
    let mut jobs = warehouse.streaming_jobs()?;
    jobs.retain(|job| context.rights.controls(job.submission.user.as_deref()));
    let texts = |value: &dyn Fn(&StreamingJob) -> Option<String>| -> ArrayRef {
        Arc::new(jobs.iter().map(value).collect::<StringArray>())
    };
    let numbers = |value: fn(&StreamingJob) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(jobs.iter().map(value)))
    };
    let is_served = warehouse.is_served();
    let status = |job: &StreamingJob| match job.is_paused {
        true => "PAUSED",
        false if is_served => "RUNNING",
        false => "PENDING",
    };
    let created = |job: &StreamingJob| {
        let clock = Clock {
            micros: job.created * 1000,
            zone: context.zone(),
        };
        clock.wall_clock().format("%F %T").to_string()
    };
    let statistic = |job: &StreamingJob| json!({"loadedRows": job.rows, "fileNumber": job.files, "fileSize": job.bytes});
    Ok(RecordBatch::try_from_iter([
        ("Id", numbers(|job| job.id)),
        ("Name", texts(&|job| Some(job.name.clone()))),
        (
            "Definer",
            texts(&|job| Some(job.submission.user.clone().unwrap_or(ROOT.to_owned()))),
        ),
        ("ExecuteType", texts(&|_| Some("STREAMING".to_owned()))),
        ("Status", texts(&|job| Some(status(job).to_owned()))),
        ("ExecuteSql", texts(&|job| job.submission.statement.clone())),
        ("CreateTime", texts(&|job| Some(created(job)))),
        ("SucceedTaskCount", numbers(|job| job.succeeded as i64)),
        ("FailedTaskCount", numbers(|job| job.failed as i64)),
        ("Comment", texts(&|job| job.comment.clone())),
        (
            "LoadStatistic",
            texts(&|job| Some(statistic(job).to_string())),
        ),
        (
            "ErrorMsg",
            texts(&|job| Some(job.error.as_ref()?.message.clone())),
        ),
    ])?)
}
