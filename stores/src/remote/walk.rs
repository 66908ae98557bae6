//! Lists remote files in the order of their locations, a few directories ahead of the reader.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::executor::block_on;
use futures::future::RemoteHandle;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStoreExt};
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Result};

use super::{REQUESTS_IN_FLIGHT, Remote};
use crate::runtime::{start, wait};
use crate::s3::NAMELESS;

/// An iterator over the files that match a pattern. `P` is the pattern, or a reference to it.
///
/// Nothing in a directory sorts before the directory's own path. So the first of the files that
/// have been found can be yielded once every directory that sorts before it has been listed.
/// Replies are taken in only until then, which keeps the walk from running far ahead.
pub(super) struct Walk<P> {
    remote: Remote,
    pattern: P,
    has_started: bool,
    /// The path of the pattern's base, once the walk has started.
    base: Path,
    /// The directories that have been found, and not yet requested.
    directories: BTreeSet<Path>,
    /// The listings that have been requested and not yet taken in, oldest first.
    requests: VecDeque<Request>,
    /// The files that have been found, and not yet yielded.
    files: BTreeMap<Path, FileVersion>,
}

struct Request {
    directory: Path,
    reply: RemoteHandle<Result<ListResult>>,
}

impl<P: Borrow<Pattern>> Walk<P> {
    pub(super) fn new(remote: Remote, pattern: P) -> Self {
        Self {
            remote,
            pattern,
            has_started: false,
            base: Path::default(),
            directories: BTreeSet::new(),
            requests: VecDeque::new(),
            files: BTreeMap::new(),
        }
    }

    fn next_file(&mut self) -> Result<Option<FileVersion>> {
        if !self.has_started {
            self.has_started = true;
            self.visit_base()?;
        }
        loop {
            self.request_listings();
            if self.first_file_is_next() {
                return Ok(self.files.pop_first().map(|(_, file)| file));
            }
            let Some(request) = self.requests.pop_front() else {
                return Ok(None);
            };
            let listing = block_on(request.reply)?;
            self.take_in(&request.directory, listing)?;
        }
    }

    /// Finds out whether the pattern's base is a file or has to be listed.
    fn visit_base(&mut self) -> Result<()> {
        let pattern: &Pattern = self.pattern.borrow();
        self.base = self.remote.path(&pattern.base)?;
        let may_be_file = pattern.admits("", false)
            && !pattern.base.ends_with('/')
            && !self.base.as_ref().is_empty();
        if may_be_file && let Some(meta) = wait(head(self.remote.clone(), self.base.clone()))? {
            self.add_file(meta);
        } else {
            self.directories.insert(self.base.clone());
        }
        Ok(())
    }

    fn request_listings(&mut self) {
        while self.requests.len() < REQUESTS_IN_FLIGHT {
            let Some(directory) = self.directories.pop_first() else {
                return;
            };
            let pattern: &Pattern = self.pattern.borrow();
            let name_start = if directory == self.base {
                pattern.name_start()
            } else {
                ""
            };
            let reply = start(list_directory(
                self.remote.clone(),
                directory.clone(),
                name_start.to_owned(),
            ));
            self.requests.push_back(Request { directory, reply });
        }
    }

    /// Returns whether a file has been found that no listing to come can precede.
    fn first_file_is_next(&self) -> bool {
        let Some((file, _)) = self.files.first_key_value() else {
            return false;
        };
        if let Some(directory) = self.directories.first()
            && directory <= file
        {
            return false;
        }
        self.requests
            .iter()
            .all(|request| request.directory > *file)
    }

    fn take_in(&mut self, directory: &Path, listing: ListResult) -> Result<()> {
        for meta in listing.objects {
            // Some tools leave an empty object to mark a directory.
            let is_marker = meta.size == 0 && meta.location == *directory;
            if !is_marker && self.admits(&meta.location, false) {
                self.add_file(meta);
            }
        }
        for below in listing.common_prefixes {
            if !self.admits(&below, true) {
                continue;
            }
            if below.filename() == Some(NAMELESS) {
                return Err(Error::source(format_args!(
                    "some keys start with {}/{directory}//, and a path cannot hold //. Rename them, or leave them \
                     out with a glob such as *.csv",
                    self.remote.root
                )));
            }
            self.directories.insert(below);
        }
        Ok(())
    }

    fn add_file(&mut self, meta: ObjectMeta) {
        let file = self.remote.file_version(&meta);
        self.files.entry(meta.location).or_insert(file);
    }

    fn admits(&self, path: &Path, is_directory: bool) -> bool {
        let pattern: &Pattern = self.pattern.borrow();
        match path.as_ref().strip_prefix(self.base.as_ref()) {
            Some(relative) => !relative.is_empty() && pattern.admits(relative, is_directory),
            None => false,
        }
    }
}

impl<P: Borrow<Pattern>> Iterator for Walk<P> {
    type Item = Result<FileVersion>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_file();
        if next.is_err() {
            self.directories.clear();
            self.requests.clear();
            self.files.clear();
        }
        next.transpose()
    }
}

/// Returns `None` if the path is not a file or may not be seen. Its listing will then say why.
async fn head(remote: Remote, path: Path) -> Result<Option<ObjectMeta>> {
    let error = match remote.client.store.head(&path).await {
        Ok(meta) => return Ok(Some(meta)),
        Err(error) => remote.explain(error),
    };
    if error.kind == ErrorKind::Unavailable {
        return Err(error);
    }
    Ok(None)
}

/// Lists what is right below a directory and has a name that starts with a text.
async fn list_names(
    pages: &dyn PaginatedListStore,
    directory: &Path,
    name_start: &str,
) -> object_store::Result<ListResult> {
    let prefix = format!("{directory}/{name_start}");
    let mut all = ListResult {
        common_prefixes: Vec::new(),
        objects: Vec::new(),
    };
    let mut page_token = None;
    loop {
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            page_token,
            ..Default::default()
        };
        let page = pages
            .list_paginated(Some(prefix.trim_start_matches('/')), options)
            .await?;
        all.common_prefixes.extend(page.result.common_prefixes);
        all.objects.extend(page.result.objects);
        page_token = page.page_token;
        if page_token.is_none() {
            return Ok(all);
        }
    }
}

/// Lists the files and directories right below a directory. One that does not exist is empty. Only
/// names that start with `name_start` are needed.
async fn list_directory(remote: Remote, directory: Path, name_start: String) -> Result<ListResult> {
    let listing = match &remote.client.pages {
        Some(pages) if !name_start.is_empty() => {
            list_names(&**pages, &directory, &name_start).await
        }
        _ => {
            remote
                .client
                .store
                .list_with_delimiter(Some(&directory))
                .await
        }
    };
    match listing {
        Ok(listing) => Ok(listing),
        Err(object_store::Error::NotFound { .. }) => Ok(ListResult {
            common_prefixes: Vec::new(),
            objects: Vec::new(),
        }),
        Err(error) => Err(remote.explain(error)),
    }
}
