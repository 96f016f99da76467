//! The `needs` that can be seen in a crontab's command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mdos_ledger::{Endpoint, disk};
use serde_json::json;

use crate::built_in::Address;
use crate::layout::Layout;
use crate::shell::{self, Simple, file_name};

const MAX_SCRIPT_BYTES: u64 = 256 << 10;
/// What every job can reach.
const OPEN: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/dev", "/proc"];
const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// Programs that take a path and open no file there.
const ONLY_LOOK: [&str; 9] = ["cd", "df", "test", "[", "echo", "printf", "stat", "mountpoint", "logger"];
/// Programs that change each path that they are given, or the folder that it is in.
const CHANGE_FILES: [&str; 6] = ["touch", "tee", "truncate", "chmod", "chown", "git"];
const CHANGE_FOLDERS: [&str; 9] = ["rm", "rmdir", "mv", "mkdir", "gzip", "xz", "zstd", "bzip2", "sqlite3"];
/// Programs whose last argument is where they write.
const COPY: [&str; 6] = ["cp", "rsync", "scp", "install", "ln", "rclone"];
/// Each program with the options after which it names a place that it writes.
const OUTPUT_OPTIONS: [(&str, &[&str]); 7] = [
    ("curl", &["-o", "--output"]),
    ("wget", &["-O", "-P", "-o"]),
    ("sort", &["-o"]),
    ("gpg", &["-o", "--output"]),
    ("pg_dump", &["-f", "--file"]),
    ("pg_dumpall", &["-f", "--file"]),
    ("restic", &["-r", "--repo", "--target", "--cache-dir"]),
];
/// Variables that name a place which is written.
const OUTPUT_VARIABLES: [&str; 2] = ["RESTIC_REPOSITORY", "BORG_REPO"];
const POSTGRES_CLIENTS: [&str; 5] = ["psql", "pg_dump", "pg_dumpall", "vacuumdb", "pg_isready"];
const MYSQL_CLIENTS: [&str; 4] = ["mysql", "mysqldump", "mariadb", "mariadb-dump"];

#[derive(Default)]
pub struct SeenNeeds {
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    pub network: BTreeSet<Endpoint>,
    pub sockets: BTreeSet<PathBuf>,
    pub processes: bool,
}

struct Reader<'a> {
    layout: &'a Layout,
    env: &'a BTreeMap<String, String>,
    home: PathBuf,
    /// The folder that the command is in by now.
    current: PathBuf,
    is_in_script: bool,
    needs: SeenNeeds,
}

impl SeenNeeds {
    pub fn of(script: &str, env: &BTreeMap<String, String>, home: Option<&str>, layout: &Layout) -> Self {
        let home = home.map_or(layout.home.clone(), PathBuf::from);
        let mut reader =
            Reader { layout, env, current: home.clone(), home, is_in_script: false, needs: Self::default() };
        shell::commands(script).iter().for_each(|command| reader.read(command));
        let mut needs = reader.needs;
        needs.processes |= shell::process_lister(script).is_some();
        let is_below =
            |path: &Path, others: &BTreeSet<PathBuf>| path.ancestors().skip(1).any(|above| others.contains(above));
        let read = needs.read.clone();
        let write = needs.write.clone();
        needs.write.retain(|path| !is_below(path, &write));
        needs.read.retain(|path| !is_below(path, &read) && !is_below(path, &write) && !write.contains(path));
        needs
    }

    /// The lines below `needs:`.
    pub fn yaml(&self, layout: &Layout) -> String {
        let paths = |paths: &BTreeSet<PathBuf>| paths.iter().map(|path| layout.from_home(path)).collect::<Vec<_>>();
        let hosts = self.network.iter().map(ToString::to_string).collect();
        let lists = [
            ("read", paths(&self.read)),
            ("write", paths(&self.write)),
            ("network", hosts),
            ("sockets", paths(&self.sockets)),
        ];
        let lines =
            lists.iter().filter(|(_, list)| !list.is_empty()).map(|(key, list)| format!("  {key}: {}\n", json!(list)));
        lines.chain(self.processes.then(|| "  processes: true\n".to_owned())).collect()
    }
}

impl Reader<'_> {
    fn read(&mut self, command: &Simple) {
        command.reads.iter().for_each(|word| self.add_read(word));
        command.writes.iter().for_each(|word| self.add_write(word));
        let all = command.unwrapped();
        let wrappers = &command.words[..command.words.len() - all.len()];
        let mut after_flock = wrappers.iter().skip_while(|word| file_name(word) != "flock").skip(1);
        after_flock.find(|word| self.is_path(word)).into_iter().for_each(|lock| self.add_write(lock));
        let assigned = wrappers.iter().filter_map(|word| word.split_once('='));
        let variables: BTreeMap<_, _> =
            self.env.iter().map(|(name, value)| (&**name, &**value)).chain(assigned).collect();
        let Some((first, arguments)) = all.split_first() else { return };
        let program = command.program();
        if let Some(file) = self.own_program(first, variables.get("PATH").copied()) {
            self.add_read(&file);
            self.read_script(&file);
        }
        for (name, value) in
            variables.iter().filter(|(name, _)| name.to_lowercase().starts_with(&format!("{program}_")))
        {
            match OUTPUT_VARIABLES.contains(name) {
                _ if !self.is_path(value) => {}
                true => self.add_write(value),
                false => self.add_read(value),
            }
        }
        // An option's value, and each word of a quoted command such as `.backup FILE`, counts as an argument.
        let split = arguments.iter().flat_map(|word| match word.split_once('=').filter(|_| word.starts_with("--")) {
            Some((option, value)) => vec![option, value],
            None if word.starts_with(".backup ") => {
                word.split(' ').map(|word| word.trim_matches(['\'', '"'])).collect()
            }
            None => vec![word.as_str()],
        });
        let arguments: Vec<_> = split.collect();
        self.read_hosts(program, &arguments, &variables);
        if program == "cd" {
            self.current = arguments.first().and_then(|word| self.path(word)).unwrap_or(self.home.clone());
        } else if matches!(program, "sh" | "bash")
            && let ["-c", script, ..] = arguments[..]
        {
            shell::commands(script).iter().for_each(|inner| self.read(inner));
        } else if !ONLY_LOOK.contains(&program) && program != "ssh" {
            self.read_paths(program, &arguments, &command.patterns);
        }
    }

    /// The program's file, if the command gives its path, or `search_path` finds it outside the system's own folders.
    fn own_program(&self, word: &str, search_path: Option<&str>) -> Option<String> {
        if word.contains('/') {
            return Some(word.to_owned());
        }
        let mut folders = search_path?.split(':').filter(|folder| folder.starts_with('/'));
        let folder = folders.find(|folder| Path::new(folder).join(word).is_file())?;
        (!SYSTEM_PROGRAMS.contains(&folder.trim_end_matches('/'))).then(|| format!("{folder}/{word}"))
    }

    /// Adds what a shell script that the command calls needs. Only paths that exist count, since it may never use the others.
    fn read_script(&mut self, word: &str) {
        let file = Some(self.current.join(self.expand(word))).filter(|_| !self.is_in_script);
        let Some(bytes) = file.and_then(|file| disk::read(&file, MAX_SCRIPT_BYTES).ok()) else { return };
        let script = String::from_utf8_lossy(&bytes);
        let mut interpreter =
            script.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default().split(' ');
        if !interpreter.any(|word| matches!(file_name(word), "sh" | "bash" | "dash")) {
            return;
        }
        let home = self.home.clone();
        let current = self.current.clone();
        let mut inner = Reader { home, current, is_in_script: true, needs: SeenNeeds::default(), ..*self };
        shell::commands(&script).iter().for_each(|command| inner.read(command));
        let SeenNeeds { read, write, network, sockets, .. } = inner.needs;
        self.needs.read.extend(read.into_iter().filter(|path| path.exists()));
        self.needs.write.extend(write.into_iter().filter(|path| path.exists()));
        self.needs.sockets.extend(sockets.into_iter().filter(|path| path.exists()));
        self.needs.network.extend(network);
        self.needs.processes |= shell::process_lister(&script).is_some();
    }

    fn read_paths(&mut self, program: &str, arguments: &[&str], patterns: &[String]) {
        let options = OUTPUT_OPTIONS.iter().find(|(name, _)| *name == program).map_or(&[][..], |(_, options)| options);
        let is_removal = |word: &&str| matches!(*word, "-delete" | "rm" | "mv" | "gzip");
        let changes_all = CHANGE_FILES.contains(&program) || program == "find" && arguments.iter().any(is_removal);
        let makes_archive = program == "tar" && arguments.first().is_some_and(|flags| flags.contains('c'));
        if program == "git" && !arguments.contains(&"-C") && self.current != self.home {
            self.add_write(".");
        }
        for (index, word) in arguments.iter().enumerate() {
            let before = index.checked_sub(1).map_or("", |index| arguments[index]);
            let is_last = index + 1 == arguments.len();
            let is_archive = makes_archive && before.ends_with('f') && !before.contains('/');
            let names_files = || match patterns.iter().any(|pattern| pattern == word) {
                true => self.path(word).is_some_and(|folder| folder.is_dir()),
                false => self.current.join(word).exists(),
            };
            let is_here = || self.current != self.home && !word.starts_with('-') && names_files();
            if options.contains(&before) && !word.contains(':') && *word != "-" || is_archive && *word != "-" {
                self.add_write(word);
            } else if !self.is_path(word) && !is_here() {
                continue;
            } else if changes_all || COPY.contains(&program) && is_last {
                self.add_write(word);
            } else if CHANGE_FOLDERS.contains(&program) {
                let folder = self.path(word).map(|path| if path.is_dir() { path } else { path.with_file_name("") });
                folder.into_iter().for_each(|folder| self.add_write(&folder.to_string_lossy()));
            } else {
                self.add_read(word);
            }
        }
    }

    fn read_hosts(&mut self, program: &str, arguments: &[&str], variables: &BTreeMap<&str, &str>) {
        let after = |options: &[&str]| arguments.windows(2).find(|pair| options.contains(&pair[0])).map(|pair| pair[1]);
        let expanded: Vec<_> = arguments.iter().map(|word| self.expand(word)).collect();
        let addresses = expanded.iter().filter(|_| !ONLY_LOOK.contains(&program)).filter_map(|word| {
            let (scheme, rest) = word.split_once("://")?;
            Address::parse(&format!("{scheme}://{}/", rest.split(['/', '?']).next()?)).ok()
        });
        self.needs.network.extend(addresses.map(|address| address.endpoint()));

        let remote = match program {
            "ssh" => arguments.iter().copied().find(|word| word.contains('@')),
            "scp" | "rsync" | "sftp" => {
                arguments.iter().find_map(|word| Some(word.split_once(':')?.0).filter(|host| !host.contains('/')))
            }
            _ => None,
        };
        let for_postgres = |name| variables.get(name).copied().filter(|_| POSTGRES_CLIENTS.contains(&program));
        let port = after(&["-p", "-P"]).or(for_postgres("PGPORT")).filter(|port| port.parse::<u16>().is_ok());
        let (host, usual_port, socket) = match after(&["-h", "--host"]).or(for_postgres("PGHOST")) {
            host if POSTGRES_CLIENTS.contains(&program) => {
                let folder = host.unwrap_or("/var/run/postgresql");
                (host, "5432", Some(format!("{folder}/.s.PGSQL.{}", port.unwrap_or("5432"))))
            }
            host if MYSQL_CLIENTS.contains(&program) => {
                (host.filter(|host| *host != "localhost"), "3306", Some("/run/mysqld/mysqld.sock".into()))
            }
            _ => (
                remote.and_then(|remote| remote.rsplit('@').next()),
                "22",
                (program == "docker").then(|| "/var/run/docker.sock".into()),
            ),
        };
        match host.filter(|host| !host.starts_with('/')) {
            Some(host) => self.needs.network.extend(Endpoint::new(&format!("{host}:{}", port.unwrap_or(usual_port)))),
            None => self.needs.sockets.extend(socket.map(PathBuf::from)),
        }
    }

    fn expand(&self, word: &str) -> String {
        let home = self.home.to_string_lossy();
        let word = word
            .strip_prefix('~')
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .map_or(word.to_owned(), |rest| format!("{home}{rest}"));
        // The longer of two names that begin alike comes first.
        let variables = self.env.iter().rev().map(|(name, value)| (&**name, &**value)).chain([("HOME", &*home)]);
        variables.fold(word, |word, (name, value)| {
            word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
        })
    }

    fn is_path(&self, word: &str) -> bool {
        ["/", "./", "../"].iter().any(|start| self.expand(word).starts_with(start))
    }

    /// The part of the word's path that is the same in every run. `None` if any job can reach it.
    fn path(&self, word: &str) -> Option<PathBuf> {
        let word = Some(self.expand(word)).filter(|word| !word.starts_with('$'))?;
        let whole = self.current.join(word);
        let mut fixed = PathBuf::new();
        for part in whole.iter().take_while(|part| !part.to_string_lossy().contains(['$', '*', '?', '['])) {
            if part == ".." {
                fixed.pop();
            } else {
                fixed.push(part);
            }
        }
        // A pattern such as `sed`'s `/^#/d` is no path, and nor is the `/` that is left of `/$name`.
        let is_real = fixed.iter().nth(1).is_some_and(|top| Path::new("/").join(top).exists());
        Some(fixed).filter(|path| is_real && !OPEN.iter().any(|open| path.starts_with(open)))
    }

    fn add_read(&mut self, word: &str) {
        let Some(path) = self.path(word) else { return };
        let is_scratch = path.starts_with("/tmp") && !path.starts_with(&self.home) && !path.exists();
        self.needs.read.extend((!is_scratch).then_some(path));
    }

    /// A file that is not there yet is made in its folder. If no job may write that folder, the person must make the file.
    fn add_write(&mut self, word: &str) {
        let Some(path) = self.path(word) else { return };
        let folder = path.parent().filter(|folder| {
            !path.exists() && !self.layout.root.starts_with(folder) && !self.layout.workspace.starts_with(folder)
        });
        // A job has a `/tmp` of its own.
        let is_scratch = path.parent() == Some("/tmp".as_ref()) && !path.is_dir() || path == Path::new("/tmp");
        self.needs.write.extend((!is_scratch).then(|| folder.unwrap_or(&path).to_owned()));
    }
}
