//! Gives a job's operators their stores, their input batches and their way to other processes.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use arrow::array::RecordBatch;
use tideload_base::{Error, FileVersion, Output, Result, SourceFile};
use tideload_operators::{Event, Host, Notice, StoreOf};
use tideload_planner::{InputKind, LoadPlan};
use tideload_stores::{Stores, is_remote};
use tokio::sync::mpsc::error::TryRecvError;

use super::link::{Frame, JobId};
use super::{Links, News};

/// `None` ends the batches. A channel that closes without it has lost some.
pub(crate) type Batches = tokio::sync::mpsc::Receiver<Option<Result<RecordBatch>>>;

pub(super) struct JobHost {
    id: JobId,
    sources: Vec<Stores>,
    /// Each with its data location.
    tables: Vec<(Stores, String)>,
    scratch: PathBuf,
    links: Links,
    /// In process 0.
    pub news: Option<Sender<News>>,
    pub batches: Option<Mutex<Batches>>,
}

impl JobHost {
    pub(super) fn new(id: JobId, plan: &LoadPlan, scratch: PathBuf, links: Links) -> Self {
        let sources: Vec<_> = plan
            .sources
            .iter()
            .map(|source| Stores::new(source.store.clone()))
            .collect();
        let tables: Vec<_> = plan
            .tables
            .iter()
            .map(|table| {
                (
                    Stores::new(table.store.clone()),
                    table.data_location.clone(),
                )
            })
            .collect();
        // Clients are built before any request is made. A failure shows again when a worker needs the store.
        tables
            .iter()
            .for_each(|(stores, location)| _ = stores.at(location));
        for input in plan
            .inputs
            .chunk_by(|one, other| one.source == other.source)
            .map(|inputs| &inputs[0])
        {
            if let InputKind::File(file) = &input.kind {
                _ = sources[input.source].at(&file.location);
            }
        }
        Self {
            id,
            sources,
            tables,
            scratch,
            links,
            news: None,
            batches: None,
        }
    }
}

impl Host for JobHost {
    fn open(
        &self,
        store: StoreOf,
        file: &FileVersion,
        ahead: Range<u64>,
    ) -> Result<Arc<dyn SourceFile>> {
        let stores = match store {
            StoreOf::Source(source) => &self.sources[source],
            StoreOf::Table(table) => &self.tables[table].0,
        };
        stores.at(&file.location)?.open(file, ahead)
    }

    fn is_remote(&self, file: &FileVersion) -> bool {
        is_remote(&file.location)
    }

    fn output(&self, table: usize) -> Result<Box<dyn Output>> {
        let (stores, location) = &self.tables[table];
        Ok(stores.at(location)?.output(&self.scratch))
    }

    fn next_batch(&self) -> Poll<Option<Result<RecordBatch>>> {
        match self
            .batches
            .as_ref()
            .and_then(|batches| Some(batches.lock().ok()?.try_recv()))
        {
            Some(Ok(batch)) => Poll::Ready(batch),
            Some(Err(TryRecvError::Empty)) => Poll::Pending,
            _ => Poll::Ready(Some(Err(Error::internal(
                "the source of the rows went away before their end",
            )))),
        }
    }

    fn notify(&self, process: usize, notice: Notice) {
        _ = self.links[&process].send(Frame::Notice(self.id, notice).encode());
    }

    fn report(&self, event: Event) {
        self.news
            .iter()
            .zip([event])
            .for_each(|(news, event)| _ = news.send(News::Event(event)));
    }
}
