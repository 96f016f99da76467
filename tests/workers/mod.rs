//! Workers, over a real `nats-server` on loopback.

mod chaos;
mod guards;
mod jobs;
mod losses;

use std::fs::File;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{MDOS, Root, eventually, lacks, skips_without};

const ROWS: &str =
    "| allow | `**` | pool | `gpu` |\n| allow | `**` | secret | `*` |\n| allow | `**` | memory | `*` |\n";

/// It ends with its test.
pub struct Process(Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(self) {
        let process = std::cell::RefCell::new(self);
        eventually("a process to end", || process.borrow_mut().has_ended());
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A root, a server, and the folder of its workers, which has a home of its own.
pub struct Site {
    pub root: Root,
    pub far: Root,
    pub port: u16,
    pub server: Option<Process>,
}

fn server_program() -> Option<String> {
    let paths = ["/usr/local/bin", "/usr/bin", "/usr/sbin"].map(|folder| format!("{folder}/nats-server"));
    paths.into_iter().find(|path| std::path::Path::new(path).exists())
}

pub fn lacks_workers() -> bool {
    skips_without("the feature `workers`", cfg!(feature = "workers"))
        || skips_without("nats-server", server_program().is_some())
        || lacks("ssh-keygen")
}

impl Site {
    pub fn new() -> Option<Self> {
        Self::with_lease("30s")
    }

    pub fn with_lease(lease: &str) -> Option<Self> {
        if lacks_workers() {
            return None;
        }
        let port = crate::peers::free_port();
        let mut site = Self { root: Root::new(), far: Root::new(), port, server: None };
        site.root.shell("ssh-keygen -qt ed25519 -N '' -f key; touch ~/server.conf").exits(0);
        site.configure(&format!("lease: {lease}"), "");
        site.policy("");
        site.start_server();
        Some(site)
    }

    /// `nats` has more keys for both, and `far` more settings for the workers.
    pub fn configure(&self, nats: &str, far: &str) {
        let nats = format!("nats: {{url: 'nats://127.0.0.1:{}', {nats}}}", self.port);
        self.root.write("mdos.yaml", format!("timezone: Asia/Tokyo\nsigning_key: key\n{nats}\n"));
        let key = self.root.read("key.pub");
        self.far.write("mdos.yaml", format!("{nats}\n{far}\nworker:\n  trusts: ['{}']\n", key.trim()));
    }

    pub fn policy(&self, rows: &str) {
        for root in [&self.root, &self.far] {
            root.policy(&format!("{ROWS}{rows}"));
        }
    }

    pub fn start_server(&mut self) {
        self.server = None;
        let mut command = Command::new(server_program().unwrap());
        command.args(["-js", "-a", "127.0.0.1", "-p", &self.port.to_string(), "-sd"]).arg(self.root.path("~/store"));
        command.arg("-c").arg(self.root.path("~/server.conf"));
        self.server = Some(Process(command.stderr(Stdio::null()).spawn().unwrap()));
        eventually("the server", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// As after a power cut, before its first sync.
    pub fn restart_server_empty(&mut self) {
        self.server = None;
        self.root.remove("~/store");
        self.start_server();
    }

    pub fn worker(&self, name: &str, jobs: u32) -> Process {
        let log = File::create(self.far.path(&format!("{name}.log"))).unwrap();
        let mut command = self.far.command(&MDOS);
        command.args(["worker", "--pool", "gpu", "--name", name, "--jobs", &jobs.to_string()]);
        let worker = Process(command.stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap());
        eventually("a worker", || !self.log(name).is_empty());
        assert!(self.log(name).contains("serving"), "{}", self.log(name));
        worker
    }

    pub fn log(&self, worker: &str) -> String {
        self.far.read(&format!("{worker}.log"))
    }

    pub fn job(&self, id: &str, keys: &str, script: &str) -> &Root {
        self.root.job(id, &format!("runs_on: gpu\n{keys}"), script)
    }

    pub fn cycle(&self) -> Process {
        Process(self.root.command(&MDOS).arg("run-once").stdout(Stdio::null()).spawn().unwrap())
    }
}

#[test]
#[cfg(not(feature = "workers"))]
fn without_the_feature_it_is_named() {
    let root = Root::new();
    root.job("far", "runs_on: gpu\nverify: exit-code", "true")
        .simple("near")
        .cycle()
        .exits(1)
        .says("feature `workers`");
    root.is("near", "done", "").mdos("worker --pool gpu").exits(2).says("--features workers");
}
