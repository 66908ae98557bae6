//! Shows an HDFS client as an object store, so that HDFS and S3 share the code that reads, writes
//! and lists.
//!
//! The published adaptor takes its user from the environment alone, which a library cannot safely
//! set.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use futures::channel::oneshot;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    RenameTargetMode, Result, UploadPart,
};

const DIRECTORY_MODE: u32 = 0o755;
const DELETES_IN_FLIGHT: usize = 16;

/// An HDFS client that implements `ObjectStore`.
#[derive(Clone)]
pub(super) struct HdfsObjects {
    client: Arc<Client>,
}

impl HdfsObjects {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client: Arc::new(client),
        }
    }

    async fn start_upload(&self, target: &Path) -> Result<Upload> {
        let target = absolute(target);
        let (directory, name) = target.rsplit_once('/').expect("the path is absolute");
        // Readers pass over a name that starts with a dot.
        let unfinished = format!("{directory}/.{name}.tmp");
        let options = WriteOptions::default().overwrite(true);
        let writer = self
            .client
            .create(&unfinished, options)
            .await
            .map_err(translate)?;
        let (sender, receiver) = oneshot::channel();
        sender
            .send(writer)
            .map_err(|_| failure("the upload was dropped"))?;
        Ok(Upload {
            client: self.client.clone(),
            unfinished,
            target,
            writer: receiver,
        })
    }
}

impl fmt::Debug for HdfsObjects {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("HDFS")
    }
}

impl fmt::Display for HdfsObjects {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("HDFS")
    }
}

fn absolute(path: &Path) -> String {
    format!("/{path}")
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic {
        store: "HDFS",
        source: cause.into(),
    }
}

fn translate(error: HdfsError) -> Error {
    match &error {
        HdfsError::FileNotFound(path) => Error::NotFound {
            path: path.clone(),
            source: error.into(),
        },
        HdfsError::RPCError(exception, detail) if exception == "java.io.FileNotFoundException" => {
            Error::NotFound {
                path: detail.clone(),
                source: error.into(),
            }
        }
        HdfsError::AlreadyExists(path) => Error::AlreadyExists {
            path: path.clone(),
            source: error.into(),
        },
        _ => failure(error),
    }
}

fn describe(status: &FileStatus) -> Result<ObjectMeta> {
    Ok(ObjectMeta {
        location: Path::parse(&status.path)?,
        last_modified: DateTime::from_timestamp_millis(status.modification_time as i64)
            .unwrap_or_default(),
        size: status.length as u64,
        // A resumed load compares this with what it recorded, so its spelling must not change.
        e_tag: Some(format!(
            "{:x}-{:x}",
            status.modification_time, status.length
        )),
        version: None,
    })
}

async fn delete_file(client: Arc<Client>, location: Path) -> Result<Path> {
    client
        .delete(&absolute(&location), false)
        .await
        .map_err(translate)?;
    Ok(location)
}

#[async_trait]
impl ObjectStore for HdfsObjects {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        _options: PutOptions,
    ) -> Result<PutResult> {
        let mut upload = self.start_upload(location).await?;
        if let Err(error) = upload.put_part(payload).await {
            // The first failure is the one to report.
            if let Err(abort_error) = upload.abort().await {
                tracing::debug!("cannot abort the upload of {location}: {abort_error}");
            }
            return Err(error);
        }
        upload.complete().await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(self.start_upload(location).await?))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let path = absolute(location);
        let status = self.client.get_file_info(&path).await.map_err(translate)?;
        if status.isdir {
            return Err(Error::NotFound {
                path,
                source: "it is a directory".into(),
            });
        }
        let mut meta = describe(&status)?;
        let mut range = 0..0;
        let mut bytes = futures::stream::empty().boxed();
        if !options.head {
            let reader = self.client.read(&path).await.map_err(translate)?;
            // The file may have changed since its status was read, which its size will show.
            meta.size = reader.file_length() as u64;
            range = match options.range {
                Some(wanted) => wanted.as_range(meta.size).unwrap_or(0..0),
                None => 0..meta.size,
            };
            let length = range.end - range.start;
            bytes = reader
                .read_range_stream(range.start as usize, length as usize)
                .map_err(translate)
                .boxed();
        }
        Ok(GetResult {
            payload: GetResultPayload::Stream(bytes),
            meta,
            range,
            attributes: Default::default(),
        })
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let client = self.client.clone();
        let deletions = locations.map_ok(move |location| delete_file(client.clone(), location));
        deletions.try_buffered(DELETES_IN_FLIGHT).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let directory = absolute(&prefix.cloned().unwrap_or_default());
        let statuses = self
            .client
            .list_status_iter(&directory, true)
            .into_stream()
            .map_err(translate);
        let files = statuses.try_filter(|status| std::future::ready(!status.isdir));
        files
            .and_then(|status| std::future::ready(describe(&status)))
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let directory = absolute(&prefix.cloned().unwrap_or_default());
        let mut listed = ListResult {
            common_prefixes: Vec::new(),
            objects: Vec::new(),
        };
        let statuses = self
            .client
            .list_status(&directory, false)
            .await
            .map_err(translate)?;
        for status in statuses {
            // HDFS answers the listing of a file with that file.
            if status.path == directory {
                continue;
            }
            if status.isdir {
                listed.common_prefixes.push(Path::parse(&status.path)?);
            } else {
                listed.objects.push(describe(&status)?);
            }
        }
        Ok(listed)
    }

    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        Err(Error::NotSupported {
            source: "HDFS renames files, and does not copy them".into(),
        })
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        let target = absolute(to);
        let (directory, _) = target.rsplit_once('/').expect("the path is absolute");
        if !directory.is_empty() {
            self.client
                .mkdirs(directory, DIRECTORY_MODE, true)
                .await
                .map_err(translate)?;
        }
        let may_replace = options.target_mode == RenameTargetMode::Overwrite;
        self.client
            .rename(&absolute(from), &target, may_replace)
            .await
            .map_err(translate)
    }
}

/// A file that is written under a hidden name, and gets its own when it is whole.
struct Upload {
    client: Arc<Client>,
    unfinished: String,
    target: String,
    /// Each part hands the writer to the next, which keeps the parts in order.
    writer: oneshot::Receiver<FileWriter>,
}

impl fmt::Debug for Upload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the upload of {}", self.target)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (to_next, for_next) = oneshot::channel();
        let from_previous = std::mem::replace(&mut self.writer, for_next);
        async move {
            let mut writer = from_previous
                .await
                .map_err(|_| failure("an earlier part failed"))?;
            for piece in data {
                writer.write_bytes(piece).await.map_err(translate)?;
            }
            to_next
                .send(writer)
                .map_err(|_| failure("the upload was dropped"))
        }
        .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let mut writer = (&mut self.writer)
            .await
            .map_err(|_| failure("a part failed"))?;
        writer.close().await.map_err(translate)?;
        self.client
            .rename(&self.unfinished, &self.target, true)
            .await
            .map_err(translate)?;
        Ok(PutResult {
            e_tag: None,
            version: None,
        })
    }

    async fn abort(&mut self) -> Result<()> {
        self.client
            .delete(&self.unfinished, false)
            .await
            .map_err(translate)?;
        Ok(())
    }
}
