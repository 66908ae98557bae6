//! A remote file that one writer sends part by part, while it is still being written.

use futures::channel::mpsc::{Receiver, Sender, channel};
use futures::executor::block_on;
use futures::future::RemoteHandle;
use futures::stream::FuturesOrdered;
use futures::{SinkExt, StreamExt, TryStreamExt};
use object_store::MultipartUpload;
use object_store::path::Path;
use tideload_base::{Error, Result};

use super::Remote;
use super::staging::{PartMemory, Staged};
use super::upload::PARTS_IN_FLIGHT;
use crate::runtime::start;

enum Message {
    Part(Staged),
    End,
}

/// The writer's end of an upload.
pub(super) struct Streamed {
    messages: Sender<Message>,
    outcome: RemoteHandle<Result<()>>,
}

impl Streamed {
    pub(super) fn begin(remote: &Remote, location: &str, memory: &PartMemory) -> Result<Self> {
        let (messages, received) = channel(1);
        let work = upload(
            remote.clone(),
            remote.path(location)?,
            received,
            memory.clone(),
        );
        Ok(Self {
            messages,
            outcome: start(work),
        })
    }

    /// Waits only if earlier parts are still queued. If the upload has failed, its outcome says so.
    pub(super) fn send(&mut self, part: Staged) {
        self.post(Message::Part(part));
    }

    fn post(&mut self, message: Message) {
        if block_on(self.messages.feed(message)).is_err() {
            tracing::debug!("an upload has ended before its file");
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.messages.is_closed()
    }

    /// Has the file appear once its parts are sent.
    pub(super) fn complete(mut self) -> RemoteHandle<Result<()>> {
        self.post(Message::End);
        self.outcome
    }

    /// Has the store drop the parts. The outcome is an error.
    pub(super) fn abort(self) -> RemoteHandle<Result<()>> {
        self.outcome
    }
}

async fn upload(
    remote: Remote,
    path: Path,
    messages: Receiver<Message>,
    memory: PartMemory,
) -> Result<()> {
    let at_file = |error: Error| error.at(format_args!("writing {path}"));
    let begun = remote
        .client
        .store
        .put_multipart_opts(&path, remote.origin_of(&path).into());
    let mut upload = begun
        .await
        .map_err(|error| at_file(remote.explain(error)))?;
    let outcome = send_parts(&remote, upload.as_mut(), messages, &memory).await;
    if outcome.is_err()
        && let Err(error) = upload.abort().await
    {
        let error = remote.explain(error);
        tracing::debug!("cannot abort the upload of {path}: {error}");
    }
    outcome.map_err(at_file)
}

async fn send_parts(
    remote: &Remote,
    upload: &mut dyn MultipartUpload,
    mut messages: Receiver<Message>,
    memory: &PartMemory,
) -> Result<()> {
    let mut in_flight = FuturesOrdered::new();
    loop {
        let staged = match messages.next().await {
            Some(Message::Part(staged)) => staged,
            Some(Message::End) => break,
            None => return Err(Error::internal("the file was given up")),
        };
        if in_flight.len() == PARTS_IN_FLIGHT {
            in_flight.try_next().await?;
        }
        // Permits are taken in the order of the parts, since a part may wait for the one before.
        let room = memory.reserve().await;
        let sending = upload.put_part(staged.read()?.into());
        let own = remote.clone();
        in_flight.push_back(start(async move {
            let _room = room;
            sending.await.map_err(|error| own.explain(error))
        }));
    }
    in_flight.try_collect::<()>().await?;
    upload
        .complete()
        .await
        .map_err(|error| remote.explain(error))?;
    Ok(())
}
