//! Standard input and named pipes. A load may have to read its source again, so what comes through
//! one is first kept in a scratch file that has no name.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use ring::digest;
use tideload_base::{Error, FileVersion, Result};

use crate::confinement::is_imposed;
use crate::errors::write_error;
use crate::location::{local_path, location_of};

pub(crate) const STANDARD_INPUT: &str = "standard input";
/// How often the wait for a pipe's end looks whether the statement has been stopped.
const TICK: Duration = Duration::from_millis(100);

/// The scratch files of this process, by the version of their content.
static KEPT: LazyLock<Mutex<HashMap<String, Weak<File>>>> = LazyLock::new(Mutex::default);

/// All that came through a pipe. Its `file` can be opened for as long as this lives.
pub struct Piped {
    /// Stands for the content, whose digest is its version.
    pub file: FileVersion,
    _content: Arc<File>,
}

/// Something that can be read only once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pipe {
    /// The standard input of this process.
    StandardInput,
    /// A named pipe, such as a shell's `<(...)` gives.
    Named(PathBuf),
}

impl Pipe {
    /// Returns the pipe that a source's path names, if it names one. A server reads none.
    pub fn at(path: &str) -> Result<Option<Self>> {
        if ["-", "/dev/stdin"].contains(&path) {
            if is_imposed() {
                return Err(Error::statement(
                    "the server does not read its standard input",
                ));
            }
            return Ok(Some(Self::StandardInput));
        }
        let is_pipe = |path: &&Path| {
            !is_imposed()
                && path
                    .metadata()
                    .is_ok_and(|found| found.file_type().is_fifo())
        };
        Ok(local_path(path)
            .filter(is_pipe)
            .map(|path| Self::Named(path.to_owned())))
    }

    /// Reads the pipe to its end, into a file in `scratch`. It gives up once `check` fails.
    pub fn drain(&self, scratch: &Path, check: &dyn Fn() -> Result<()>) -> Result<Piped> {
        let (sender, receiver) = mpsc::channel();
        let pipe = self.clone();
        let scratch = scratch.to_owned();
        // Nothing can end a read that waits, so it is left to a thread of its own.
        let thread = std::thread::Builder::new().name("pipe".to_owned());
        thread
            .spawn(move || sender.send(pipe.copy_to(&scratch)).is_ok())
            .map_err(Error::internal)?;
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => return check().and(outcome),
                Err(RecvTimeoutError::Timeout) => check()?,
                Err(error) => return Err(Error::internal(error)),
            }
        }
    }

    fn copy_to(&self, scratch: &Path) -> Result<Piped> {
        let location = match self {
            Self::StandardInput => STANDARD_INPUT.to_owned(),
            Self::Named(path) => location_of(&std::path::absolute(path).map_err(Error::source)?)?,
        };
        let unreadable =
            |error: io::Error| Error::source(format_args!("cannot read {location}: {error}"));
        let input: Box<dyn Read> = match self {
            Self::StandardInput if io::stdin().is_terminal() => {
                return Err(Error::statement(
                    "standard input is a terminal: pipe the rows into the command",
                ));
            }
            Self::StandardInput => Box::new(io::stdin()),
            Self::Named(path) => Box::new(File::open(path).map_err(unreadable)?),
        };
        Piped::keep(input, location, scratch)
    }
}

impl Piped {
    /// Keeps what a client of the server sends, in place of standard input.
    pub fn of_client(input: impl Read, scratch: &Path) -> Result<Self> {
        Self::keep(input, STANDARD_INPUT.to_owned(), scratch)
    }

    fn keep(mut input: impl Read, location: String, scratch: &Path) -> Result<Self> {
        let unreadable =
            |error: io::Error| Error::source(format_args!("cannot read {location}: {error}"));
        let unwritable = |error: io::Error| write_error(scratch, error);
        std::fs::create_dir_all(scratch).map_err(unwritable)?;
        let mut content = tempfile::tempfile_in(scratch).map_err(unwritable)?;
        let mut sum = digest::Context::new(&digest::SHA256);
        let mut size = 0;
        let mut block = Vec::new();
        while input
            .by_ref()
            .take(1 << 20)
            .read_to_end(&mut block)
            .map_err(unreadable)?
            > 0
        {
            sum.update(&block);
            content.write_all(&block).map_err(unwritable)?;
            size += block.len() as u64;
            block.clear();
        }
        let version = format!("{}{}", FileVersion::PIPED, hex::encode(sum.finish()));
        let mut kept = KEPT.lock().expect("no holder panics");
        kept.retain(|_, file| file.strong_count() > 0);
        let content = kept
            .get(&version)
            .and_then(Weak::upgrade)
            .unwrap_or(Arc::new(content));
        kept.insert(version.clone(), Arc::downgrade(&content));
        Ok(Piped {
            file: FileVersion {
                location,
                size,
                version,
            },
            _content: content,
        })
    }
}

/// Opens the scratch file that holds some piped content.
pub(super) fn open(file: &FileVersion) -> io::Result<File> {
    let kept = KEPT
        .lock()
        .expect("no holder panics")
        .get(&file.version)
        .and_then(Weak::upgrade);
    kept.ok_or_else(|| io::Error::other("only process 0 has what came through a pipe"))?
        .try_clone()
}
