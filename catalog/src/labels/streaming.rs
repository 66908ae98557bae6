//! The streaming jobs of the server. They are in the catalog, so they outlive it. What a job has
//! loaded is not here, but in the ledger of its label.

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use super::Submission;
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, Connection, select_column};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, details TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS tideload_writers_of_job ON tideload_writers (job);";

/// What CREATE JOB has made. It is stored as JSON, so a field may be added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamingJob {
    /// No other streaming job has had this number.
    #[serde(skip)]
    pub id: i64,
    /// No other streaming job has this name now.
    pub name: String,
    /// This has the CREATE JOB statement, and the session that sent it.
    pub submission: Submission,
    /// This is the statement's COMMENT.
    pub comment: Option<String>,
    /// The job was created this many milliseconds after 1970.
    pub created: i64,
    /// This is true while the job waits for RESUME JOB.
    pub is_paused: bool,
    /// This error paused the job, or made its last run fail.
    pub error: Option<Error>,
    /// This many runs have loaded files.
    pub succeeded: u64,
    /// This many runs have failed.
    pub failed: u64,
    /// The job has loaded this many files.
    pub files: u64,
    /// Those had this many bytes.
    pub bytes: u64,
    /// The job has loaded this many rows.
    pub rows: u64,
}

fn select(sql: &Connection) -> Attempt<Vec<StreamingJob>> {
    let mut jobs = Vec::new();
    for row in sql.query("SELECT id, details FROM tideload_jobs ORDER BY id", ())? {
        let details: String = row.get(1)?;
        jobs.push(StreamingJob {
            id: row.get(0)?,
            ..serde_json::from_str(&details)?
        });
    }
    Ok(jobs)
}

impl Warehouse {
    /// Returns the streaming jobs, oldest first.
    pub fn streaming_jobs(&self) -> Result<Vec<StreamingJob>> {
        self.db.read(select)
    }

    /// Records a streaming job, and returns its number.
    pub fn create_streaming_job(&self, job: &StreamingJob) -> Result<i64> {
        self.db.write(|sql| {
            let insert = "INSERT INTO tideload_jobs (name, details) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING id";
            match select_column(sql, insert, (&job.name, serde_json::to_string(job)?))?.pop() {
                Some(id) => Ok(id),
                None => Err(Error::statement(format_args!("job {} already exists", job.name)).into()),
            }
        })
    }

    /// Changes the record of a streaming job, if it is still there.
    pub fn change_streaming_job(
        &self,
        id: i64,
        change: impl FnOnce(&mut StreamingJob),
    ) -> Result<()> {
        self.db.write(|sql| {
            if let Some(mut job) = select(sql)?.into_iter().find(|job| job.id == id) {
                change(&mut job);
                sql.execute(
                    "UPDATE tideload_jobs SET details = ? WHERE id = ?",
                    (serde_json::to_string(&job)?, id),
                )?;
            }
            Ok(())
        })
    }

    /// Forgets a streaming job. Its rows and its ledger stay.
    pub fn drop_streaming_job(&self, id: i64) -> Result<()> {
        self.db.write(|sql| {
            sql.execute("DELETE FROM tideload_jobs WHERE id = ?", [id])?;
            Ok(())
        })
    }
}
