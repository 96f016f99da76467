//! A real PostgreSQL, which listens only on its socket.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::harness::{eventually, skips_without};

pub struct Postgres {
    folder: TempDir,
    server: Child,
}

impl Postgres {
    /// Its database `postgres` has a table `pets`. `None` if it is not installed.
    pub fn start() -> Option<Self> {
        let versions = mdos_ledger::disk::list("/usr/lib/postgresql".as_ref()).unwrap_or_default();
        let programs = versions.into_iter().map(|version| version.join("bin")).find(|bin| bin.join("initdb").exists());
        if skips_without("PostgreSQL", programs.is_some()) {
            return None;
        }
        let folder = TempDir::new().unwrap();
        let top = folder.path().display();
        // The server refuses to run as root.
        let as_owner = if geteuid().is_root() {
            format!("chown 65534 {top}; exec setpriv --reuid=65534 --regid=65534 --clear-groups")
        } else {
            "exec".into()
        };
        let script = format!(
            "cd {top}; initdb -N -A trust -U \"$0\" data > /dev/null; \
            echo \"create table pets as select 'Rex' as name\" | postgres --single -F -D data postgres > /dev/null; \
            exec postgres -F -D data -k {top} -h ''"
        );
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("user=$(id -un); {as_owner} sh -ec \"$0\" \"$user\""), &script]);
        command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs?.display())).stderr(Stdio::null());
        let postgres = Self { server: command.spawn().unwrap(), folder };
        let status = || std::fs::read_to_string(postgres.folder.path().join("data/postmaster.pid")).unwrap_or_default();
        eventually("PostgreSQL", || status().contains("ready"));
        Some(postgres)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(".s.PGSQL.5432")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.server), Signal::QUIT);
        let _ = self.server.wait();
    }
}
