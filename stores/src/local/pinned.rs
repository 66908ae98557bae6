//! Paths that cannot leave a server's folders, even if a link is swapped after they were checked.
//!
//! The kernel finds the file once, and gives a descriptor that can neither read nor write it. We
//! ask where that file really is, and then reach it only through the descriptor.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::confinement::Folders;

/// A path that is valid for as long as this lives.
pub(super) struct Pinned {
    path: PathBuf,
    _descriptor: Option<File>,
}

impl AsRef<Path> for Pinned {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Pinned {
    /// Pins a file or a directory that exists, to read or change its content.
    pub(super) fn file(path: &Path) -> io::Result<Self> {
        Self::new(Folders::imposed(), path, None)
    }

    /// Pins a name in its directory, to create, rename or remove it. None of those follows a link.
    pub(super) fn name(path: &Path) -> io::Result<Self> {
        match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) => {
                Self::new(Folders::imposed(), directory, Some(name.as_ref()))
            }
            _ => Self::file(path),
        }
    }

    fn new(folders: Option<&Folders>, existing: &Path, name: Option<&Path>) -> io::Result<Self> {
        let with_name = |path: PathBuf| match name {
            Some(name) => path.join(name),
            None => path,
        };
        let Some(folders) = folders else {
            return Ok(Self {
                path: with_name(existing.to_owned()),
                _descriptor: None,
            });
        };
        let descriptor = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(existing)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", descriptor.as_raw_fd()));
        if !folders.admits(&with_name(fs::read_link(&by_descriptor)?)) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it is outside the server's --local-root folders",
            ));
        }
        Ok(Self {
            path: with_name(by_descriptor),
            _descriptor: Some(descriptor),
        })
    }
}

/// Makes a directory and those above it, each by its pinned name.
pub(super) fn create_directories(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = path
        .ancestors()
        .take_while(|above| !above.is_dir())
        .collect();
    for directory in missing.into_iter().rev() {
        match fs::create_dir(Pinned::name(directory)?) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && directory.is_dir() => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_swapped_link_leads_nowhere_else() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name: &str| directory.path().join(name);
        for name in ["root/in", "outside"] {
            fs::create_dir_all(at(name)).unwrap();
            fs::write(at(name).join("file"), name).unwrap();
        }
        let folders = Folders::new(&[at("root")], &at("warehouse")).unwrap();
        let pin = |name: Option<&str>, path: &str| {
            Pinned::new(Some(&folders), &at(path), name.map(Path::new))
        };
        let file = pin(None, "root/in/file").unwrap();
        let new = pin(Some("new"), "root/in").unwrap();

        fs::rename(at("root/in"), at("root/moved")).unwrap();
        symlink(at("outside"), at("root/in")).unwrap();
        assert_eq!(fs::read_to_string(file).unwrap(), "root/in");
        File::create_new(new).unwrap();
        assert!(at("root/moved/new").exists());
        assert!(pin(None, "root/in/file").is_err());
        assert!(pin(Some("new"), "root/in").is_err());
    }
}
