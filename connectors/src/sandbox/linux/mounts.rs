//! A job's own view of the file system: read-only but for its grants. Landlock lets `chmod`, `chown` and `utime`
//! through, and a read-only mount does not.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::checked;
use super::files::open;
use crate::{Grants, PrivateTmp};

const SHARED_MEMORY: &str = "/dev/shm";

/// The mounts for a job. They are planned before `fork`, so that [`Self::enter`] need not allocate.
pub struct Mounts {
    /// The source, the target, and a slot for a clone of the source mount, taken while that is still writable.
    binds: Vec<(CString, CString, Option<OwnedFd>)>,
    /// The job's own `/tmp`, and where the machine's is to be seen.
    tmp: Option<(CString, Option<CString>)>,
    folder: CString,
}

/// Sets attributes and propagation on every mount of this namespace.
pub fn set_attributes(set: u64, propagation: libc::c_ulong) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: set, attr_clr: 0, propagation: propagation as _, userns_fd: 0 };
    // SAFETY: the kernel only reads the path, which ends in a zero, and as many bytes of `attributes` as it has.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            c"/".as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    checked(result).map(drop)
}

fn clone_mounts(path: &CStr) -> io::Result<OwnedFd> {
    let whole = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(open(path)?, c"", whole | OpenTreeFlags::AT_EMPTY_PATH)?)
}

fn attach(mounts: OwnedFd, path: &CStr) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mounts, c"", open(path)?, c"", by_descriptor)?)
}

impl Mounts {
    pub fn plan(grants: &Grants, folder: &Path) -> io::Result<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        // The stage is one mount, so that a file can be renamed from `TMPDIR` into place.
        let outside = grants.write.iter().filter(|path| !path.starts_with(&grants.stage));
        let mut binds: Vec<_> = outside.chain([&grants.stage]).map(|path| (path.clone(), path.clone())).collect();
        binds.sort();
        let mut granted = grants.write.iter().chain(&grants.read).chain(&grants.programs);
        let shared = Path::new(SHARED_MEMORY).canonicalize().ok();
        binds.extend(
            shared
                .filter(|shared| !granted.any(|path| path.starts_with(shared)))
                .map(|shared| (grants.scratch.clone(), shared)),
        );
        binds.extend(grants.hosts.clone().zip(Path::new("/etc/hosts").canonicalize().ok()));
        let binds = binds.iter().map(|(from, to)| Ok((text(from)?, text(to)?, None)));
        let tmp =
            |tmp: &PrivateTmp| io::Result::Ok((text(&tmp.folder)?, tmp.machines_at.as_deref().map(text).transpose()?));
        Ok(Self {
            binds: binds.collect::<io::Result<_>>()?,
            tmp: grants.tmp.as_ref().map(tmp).transpose()?,
            folder: text(folder)?,
        })
    }

    pub fn enter(&mut self) -> io::Result<()> {
        // SAFETY: the call takes a number, and this flag does not unshare the table of descriptors.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into())?;
        for (from, _, copy) in &mut self.binds {
            *copy = Some(clone_mounts(from)?);
        }
        set_attributes(libc::MOUNT_ATTR_RDONLY, libc::MS_PRIVATE)?;
        for (_, to, copy) in &mut self.binds {
            copy.take().map(|copy| attach(copy, to)).transpose()?;
        }
        // This comes last, since it hides the paths of all that is below the machine's `/tmp`.
        if let Some((own, machines_at)) = &self.tmp {
            machines_at.as_ref().map(|at| attach(clone_mounts(c"/tmp")?, at)).transpose()?;
            attach(clone_mounts(own)?, c"/tmp")?;
        }
        // The working directory still refers to the old, covered mount, so enter it again.
        Ok(rustix::process::chdir(self.folder.as_c_str())?)
    }
}
