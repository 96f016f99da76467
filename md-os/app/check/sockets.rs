//! Warns of the sockets whose servers run any command for whoever connects.

use std::path::Path;

use mdos_workspace::Diagnostic;
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::Layout;

/// The names of such sockets, and of the folders that hold them.
#[rustfmt::skip]
const NAMES: [&str; 19] = [
    "docker.sock", "docker", "podman.sock", "podman", "containerd.sock", "containerd", "crio.sock", "lxd", "incus", "libvirt",
    "bus", "system_bus_socket", "dbus", "systemd", "snapd.socket", ".X11-unix", "wayland-0", "screen", "emacs",
];
/// Sockets that only take messages for a log.
const HARMLESS: [&str; 1] = ["/run/systemd/journal"];

fn is_strong(path: &Path) -> bool {
    let is_listed =
        |name: &std::ffi::OsStr| name.to_str().is_some_and(|name| NAMES.contains(&name) || name.starts_with("tmux-"));
    let holds_all =
        Path::new("/run/user").starts_with(path) || path.parent() == Some("/run/user".as_ref()) || path == "/tmp";
    !HARMLESS.iter().any(|folder| path.starts_with(folder)) && (holds_all || path.iter().rev().take(2).any(is_listed))
}

pub fn strong_sockets(intent: &Intent, layout: &Layout) -> Vec<Diagnostic> {
    let sockets =
        intent.needs().sockets.into_iter().filter(|path| is_strong(path.as_ref()) || is_strong(&layout.place(path)));
    let warning = |path| {
        let cause =
            format!("the socket `{path}` is as strong as `unconfined`, since its server runs any command for the job");
        Diagnostic::new(&intent.source, cause, "grant it only to a job that you would let run without a sandbox")
    };
    sockets.map(warning).collect()
}
