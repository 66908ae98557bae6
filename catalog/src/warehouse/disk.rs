//! What the system says of the file system that holds a path.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// With less room than this, the catalog cannot count on finishing a transaction.
const NEARLY_FULL_BYTES: u64 = 64 << 10;

/// The magic numbers of NFS, SMB, CIFS, SMB2, Lustre, GPFS, BeeGFS, CephFS, AFS, OCFS2, GFS2 and
/// PanFS.
const SHARED_BETWEEN_HOSTS: &[u32] = &[
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0x5346_414f,
    0x7461_636f,
    0x0116_1970,
    0xaad7_aaea,
];

/// The size and the kind of a file system.
pub(crate) struct Disk {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub is_shared_between_hosts: bool,
}

impl Disk {
    /// Describes the file system that holds a path. Returns `None` if the system does not say, as
    /// some file systems in user space do not.
    pub(crate) fn holding(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        let mut facts = MaybeUninit::<libc::statfs>::uninit();
        // SAFETY: the path ends in a zero byte, and the call fills `facts` whenever it returns 0.
        let facts = unsafe {
            if libc::statfs(path.as_ptr(), facts.as_mut_ptr()) != 0 {
                return None;
            }
            facts.assume_init()
        };
        if facts.f_blocks == 0 {
            return None;
        }
        // SAFETY: the call only returns a number.
        let is_root = unsafe { libc::geteuid() } == 0;
        let free_blocks = if is_root {
            facts.f_bfree
        } else {
            facts.f_bavail
        };
        let block_bytes = facts.f_bsize as u64;
        Some(Self {
            total_bytes: facts.f_blocks.saturating_mul(block_bytes),
            free_bytes: free_blocks.saturating_mul(block_bytes),
            is_shared_between_hosts: SHARED_BETWEEN_HOSTS.contains(&(facts.f_type as u32)),
        })
    }
}

/// Returns whether the disk has too little room for a transaction.
pub(crate) fn is_nearly_full(directory: &Path) -> bool {
    Disk::holding(directory).is_some_and(|disk| disk.free_bytes < NEARLY_FULL_BYTES)
}
