//! A scratch root, and a way to tell stories about it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mdos_ledger::objects::{is_pack, objects_in};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::machines::Machine;

/// CI names a copy when it runs the tests as a user who cannot enter the build folder.
pub static MDOS: LazyLock<String> =
    LazyLock::new(|| std::env::var("MDOS_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_mdos").to_owned()));
pub const HEADER: &str = "| Decision | Source | Capability | Scope |\n|---|---|---|---|\n";
pub const USUAL_ROWS: &str = "\
| allow | `**` | connector | `*` |
| allow | `**` | input | `**` |
| allow | `**` | output | `out/**` |
| allow | `**` | read | `~/**` |
| allow | `**` | write | `~/**` |
";
/// Front matter for a job whose only effect is on `~`.
pub const WRITES_HOME: &str = "needs: {write: ['~/']}\nverify: exit-code";

/// A folder that holds `root/`, and `home/` for what lies outside it.
pub struct Root {
    scratch: TempDir,
    machine: Machine,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Root {
    pub fn absent() -> Self {
        let root = Self { scratch: TempDir::new().unwrap(), machine: Machine::AsItIs };
        fs::create_dir(root.path("")).unwrap();
        fs::create_dir(root.path("~/")).unwrap();
        root
    }

    /// A root with [`USUAL_ROWS`] and no intents.
    pub fn new() -> Self {
        let root = Self::absent();
        root.write("mdos.yaml", "timezone: UTC\n").policy("");
        root
    }

    /// That, in a Git repository with one commit.
    pub fn in_git() -> Self {
        let root = Self::new();
        root.write("~/.gitconfig", "[user]\nname = test\nemail = test@localhost\n[init]\ndefaultBranch = main\n");
        root.shell("mdos init .; git init -q; git add -A; git commit -qm start").exits(0);
        root
    }

    /// [`Self::spawn`] then runs mdos as on that machine.
    pub fn on(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    /// `~/x` is in the home; anything else is in the root.
    pub fn path(&self, name: &str) -> PathBuf {
        let top = self.scratch.path().canonicalize().unwrap();
        name.strip_prefix("~/").map_or_else(|| top.join("root").join(name), |name| top.join("home").join(name))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: &str) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
        self
    }

    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name))).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    /// The usual rows and then these.
    pub fn policy(&self, rows: &str) -> &Self {
        self.write("workspace/policies/default.md", format!("{HEADER}{USUAL_ROWS}{rows}"))
    }

    /// An intent with a `run` block.
    pub fn job(&self, id: &str, keys: &str, script: &str) -> &Self {
        self.intent(id, keys, &block("sh run", script))
    }

    pub fn intent(&self, id: &str, keys: &str, body: &str) -> &Self {
        self.write(&format!("workspace/intents/{id}.md"), format!("---\nmdos: intent\n{keys}\n---\n{body}"))
    }

    /// A job that needs nothing and writes `out/ID`.
    pub fn simple(&self, id: &str) -> &Self {
        self.job(id, &format!("outputs: [out/{id}]"), &format!("echo {id} > out/{id}"))
    }

    /// An intent that any note may call. Each run adds a line to `~/ID`, with its parameters.
    pub fn callable(&self, id: &str, keys: &str) -> &Self {
        let script = format!(r#"env | sed -n 's/^MDOS_PARAM_//p' | sort | paste -sd' ' >> "$MDOS_USER_HOME/{id}""#);
        self.job(id, &format!("when: manual\n{WRITES_HOME}\n{keys}"), &script).policy("| allow | `**` | run | `*` |")
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", Path::new(&*MDOS).parent().unwrap().display());
        command.env_clear().env("HOME", self.path("~/")).env("PATH", path).current_dir(self.path(""));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Arguments are split at spaces.
    pub fn spawn(&self, arguments: &str) -> Child {
        let words: Vec<_> = self.machine.wrapper().into_iter().chain([&**MDOS]).chain(arguments.split(' ')).collect();
        self.command(words[0]).args(&words[1..]).spawn().unwrap()
    }

    pub fn mdos(&self, arguments: &str) -> Ran {
        finish(self.spawn(arguments))
    }

    pub fn cycle(&self) -> Ran {
        self.mdos("run-once")
    }

    /// A cycle at a time in UTC, given to the minute.
    pub fn at(&self, time: &str) -> Ran {
        self.mdos(&format!("run-once --now {time}:00Z"))
    }

    /// Writes a file that has been still for a long time.
    pub fn drop_file(&self, name: &str, content: &str) -> &Self {
        let file = fs::File::open(self.write(name, content).path(name)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        self
    }

    /// Opens a file as a logger does, making it if need be.
    pub fn hold_open(&self, name: &str) -> fs::File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::File::options().append(true).create(true).open(self.path(name)).unwrap()
    }

    /// The intent of each start, in order.
    pub fn starts(&self) -> String {
        let starts = self.events("operation.started");
        starts.iter().map(|entry| entry["payload"]["intent"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn example(name: &str) -> Self {
        let root = Self::absent();
        let example = format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
        root.shell(&format!("cp -r '{example}'/. .; echo 'timezone: UTC' >> mdos.yaml")).exits(0);
        root
    }

    /// Has the files of an example name another port.
    pub fn aim(&self, written: u16, port: u16) -> &Self {
        self.shell(&format!("sed -i s/:{written}/:{port}/g mdos.yaml workspace/intents/* workspace/policies/*"))
            .exits(0);
        self
    }

    pub fn cycle_with_fault(&self, fault: &str) -> Ran {
        finish(self.command(&MDOS).arg("run-once").env("MDOS_FAULT", fault).spawn().unwrap())
    }

    pub fn shell(&self, script: &str) -> Ran {
        finish(self.command("bash").args(["-ec", script]).spawn().unwrap())
    }

    #[track_caller]
    pub fn row(&self, id: &str) -> Value {
        let status = self.mdos("status --json").json();
        status["work"].as_array().unwrap().iter().find(|row| row["intent"] == id).expect(id).clone()
    }

    /// Asserts the state of an intent, and a part of the reason for it.
    #[track_caller]
    pub fn is(&self, id: &str, state: &str, reason: &str) -> &Self {
        stands(&self.row(id), state, reason);
        self
    }

    /// The row of the first agenda item that is on this line of its note.
    #[track_caller]
    pub fn item(&self, line: usize) -> Value {
        let status = self.mdos("status --json").json();
        status["work"].as_array().unwrap().iter().find(|row| row["line"] == line).expect("no such item").clone()
    }

    #[track_caller]
    pub fn item_is(&self, line: usize, state: &str, reason: &str) -> &Self {
        stands(&self.item(line), state, reason);
        self
    }

    pub fn events(&self, event_type: &str) -> Vec<Value> {
        // Not a snapshot, since a running cycle's drafts come and go.
        let mut files = mdos_ledger::disk::list(&self.path("ledger")).unwrap();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "ndjson"));
        let text: String =
            files.iter().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()).collect();
        let entries = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["event_type"] == event_type).collect()
    }

    /// Whether an object has these very bytes.
    pub fn keeps(&self, bytes: impl AsRef<[u8]>) -> bool {
        self.snapshot("ledger/objects").iter().any(|(name, held)| match is_pack(name.as_ref()) {
            true => objects_in(held).any(|(_, object)| object == bytes.as_ref()),
            false => held == bytes.as_ref(),
        })
    }

    pub fn snapshot(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let files =
            walkdir::WalkDir::new(self.path(folder)).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let name = |path: &Path| path.strip_prefix(self.path(folder)).unwrap().display().to_string();
        files.map(|entry| (name(entry.path()), fs::read(entry.path()).unwrap())).collect()
    }

    /// Asserts that a cycle prints nothing and touches nothing.
    #[track_caller]
    pub fn is_idle(&self) -> &Self {
        let times = || {
            let entries =
                ["ledger", "reports"].into_iter().flat_map(|folder| walkdir::WalkDir::new(self.path(folder))).flatten();
            entries
                .map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().modified().unwrap()))
                .collect::<Vec<_>>()
        };
        let before = (self.snapshot("ledger"), self.snapshot("reports"), times());
        let ran = self.cycle();
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "", ""));
        assert!(before == (self.snapshot("ledger"), self.snapshot("reports"), times()), "an idle cycle wrote");
        self
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) -> &Self {
        eventually(name, || self.has(name));
        self
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let json =
            serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}{}", self.stdout, self.stderr));
        crate::codes::assert_each_reason_has_a_code(&json);
        json
    }
}

#[track_caller]
fn stands(row: &Value, state: &str, reason: &str) {
    assert!(
        row["state"] == state && row["reason"].as_str().unwrap().contains(reason),
        "not {state}, `{reason}`: {row}"
    );
}

/// Outside test data, if it lies beside the repository. In CI, that folder must have it.
pub fn corpus(name: &str) -> Option<Vec<Value>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    match fs::read(folder.join("corpus").join(name)) {
        Ok(bytes) => Some(serde_json::from_slice(&bytes).ok().filter(|cases: &Vec<_>| !cases.is_empty()).expect(name)),
        Err(error) => {
            let is_required = std::env::var_os("CI").is_some() && folder.symlink_metadata().is_ok();
            assert!(!is_required, "CI must be able to read ../shared/corpus/{name}: {error}");
            note_skip(&format!("../shared/corpus/{name}"));
            None
        }
    }
}

/// A hang must fail one test, and not hold up the suite.
#[track_caller]
pub fn finish(child: Child) -> Ran {
    let pid = Pid::from_child(&child);
    let (done, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(child.wait_with_output()));
    let Ok(output) = ended.recv_timeout(Duration::from_secs(180)) else {
        let _ = kill_process(pid, Signal::KILL);
        panic!("gave up waiting for a process to end");
    };
    let Output { status, stdout, stderr } = output.unwrap();
    Ran { code: status.code(), stdout: String::from_utf8(stdout).unwrap(), stderr: String::from_utf8(stderr).unwrap() }
}

pub fn block(info: &str, code: &str) -> String {
    format!("```{info}\n{code}\n```\n")
}

/// Shell that says that it has begun, and then waits for the test to create `~/go`.
pub const PAUSE: &str = r#"touch "$MDOS_USER_HOME/begun"; until [ -e "$MDOS_USER_HOME/go" ]; do sleep 0.02; done"#;

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a test must be skipped for want of `program`. In CI that is a failure.
pub fn lacks(program: &str) -> bool {
    let is_there = ["/usr/local/bin", "/usr/bin", "/bin"].iter().any(|folder| Path::new(folder).join(program).exists());
    skips_without(program, is_there)
}

pub fn lacks_namespaces() -> bool {
    let tried = Root::absent().shell("unshare --map-root-user --net --pid --fork --mount-proc true");
    skips_without("user namespaces", tried.code == Some(0))
}

pub fn skips_without(what: &str, is_there: bool) -> bool {
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "CI must have {what}");
        note_skip(what);
    }
    !is_there
}

fn note_skip(what: &str) {
    // Written directly, since the test runner hides what `eprintln!` prints.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: this test needs {what}\n").as_bytes()).unwrap();
}
