//! The real programs that `install`, beside this file, puts in `target/peers`.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Root, eventually, finish, lacks, lacks_namespaces, skips_without};

/// The `options` without which the small model may talk until its context is full.
pub const ONE_SENTENCE: &str = "temperature: 0, stop: ['.']";

/// A server that ends with its test.
pub struct Running {
    child: Child,
    pub port: u16,
    /// The folder in which it keeps its files.
    home: Option<Root>,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers").join(name)
}

/// Whether a test must be skipped for want of `mcp`, `agents` or `model.gguf`.
pub fn lacks_peer(name: &str) -> bool {
    skips_without(&format!("target/peers/{name}, from tests/peers/install"), path(name).exists())
        || lacks("node")
        || lacks_namespaces()
}

/// The `tools` setting for the programs of an npm folder.
pub fn tools(name: &str) -> String {
    format!("tools: ['{0}/node_modules/.bin', '{0}']\n", path(name).display())
}

/// The `tools` setting for a Python environment, and the installation that it was made from.
pub fn python_tools(name: &str) -> String {
    let interpreter = path(name).join("bin/python").canonicalize().unwrap();
    let installation = interpreter.ancestors().nth(2).unwrap();
    format!("tools: ['{0}/bin', '{0}', '{1}']\n", path(name).display(), installation.display())
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Makes `~/cert.pem` and `~/key.pem`, for `localhost`.
pub fn certificate(root: &Root) {
    let names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ~/key.pem";
    root.shell(&format!("openssl req -x509 {key} -out ~/cert.pem -days 2 {names}")).exits(0);
}

impl Running {
    /// `command` gets a free port.
    pub fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = free_port();
        Self::on(port, command(port))
    }

    pub fn on(port: u16, mut command: Command) -> Self {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let running = Self { child, port, home: None };
        eventually("a server", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        running
    }

    /// llama.cpp, once it has loaded the small model.
    pub fn model() -> Self {
        let running = Self::start(|port| {
            let mut command = Command::new(path("llama/bin/llama-server"));
            command.arg("--model").arg(path("model.gguf"));
            command.args(["--host", "127.0.0.1", "--port", &port.to_string(), "--ctx-size", "4096", "--threads", "1"]);
            command
        });
        let health = format!("http://127.0.0.1:{}/health", running.port);
        eventually("the model", || {
            ureq::Agent::config_builder().proxy(None).build().new_agent().get(&health).call().is_ok()
        });
        running
    }

    /// Ollama, with the same model under the name `small`, and a context of 512 tokens.
    pub fn ollama() -> Self {
        let home = Root::absent();
        let ollama = |port: u16, arguments: &[&str]| {
            let mut command = home.command(path("ollama/bin/ollama").to_str().unwrap());
            command.args(arguments).env("OLLAMA_HOST", format!("127.0.0.1:{port}")).env("OLLAMA_NO_CLOUD", "1");
            command.env("OLLAMA_CONTEXT_LENGTH", "512");
            command
        };
        let mut running = Self::start(|port| ollama(port, &["serve"]));
        home.write("Modelfile", format!("FROM {}\nPARAMETER num_thread 1\n", path("model.gguf").display()));
        finish(ollama(running.port, &["create", "small"]).spawn().unwrap()).exits(0);
        running.home = Some(home);
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Ollama ends the process that runs its model only if it is asked to stop.
        if self.home.is_some() && kill_process(Pid::from_child(&self.child), Signal::TERM).is_ok() {
            let _ = self.child.wait();
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
