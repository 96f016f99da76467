//! `mdos lsp`: a language server on stdio.
//!
//! An edit gets a quick check at once, from what was read earlier. Once typing pauses, another thread reads the root
//! again and checks every open file in full.

mod positions;
mod requests;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;
use lsp_server::{Message, Notification};
use lsp_types::notification::{self as told, Notification as _};
use lsp_types::{ClientCapabilities, PublishDiagnosticsParams, Url};
use mdos_workspace::settings;

use super::exit::Exit;
use super::term;
use crate::app::editor::{Baseline, Depth, Editor, Finding, OpenFiles};
use crate::root;

const PAUSE: Duration = Duration::from_millis(300);

enum Input {
    Message(Message),
    /// Standard input has ended, or cannot be read further.
    Closed(std::io::Result<()>),
    Checked(FullCheck),
}

struct FullCheck {
    /// The value of [`Server::changes`] when it began.
    changes: u64,
    baselines: BTreeMap<PathBuf, Baseline>,
    findings: Vec<(Url, Vec<Finding>)>,
}

#[derive(Clone)]
struct Document {
    path: PathBuf,
    /// `None` if the file belongs to no root.
    root: Option<PathBuf>,
    /// With `\n` for every line ending, which changes no line or column.
    text: Arc<str>,
    version: i32,
    findings: Vec<Finding>,
    /// Whether its text mattered to any finding when it was last checked.
    is_relevant: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Serving,
    ShutDown,
}

struct Server {
    phase: Phase,
    client: ClientCapabilities,
    /// The root that `-C` or `MDOS_ROOT` names.
    given_root: Option<PathBuf>,
    /// The root of a file that has no settings above it, as in a vault outside its root.
    usual_root: Option<PathBuf>,
    documents: BTreeMap<Url, Document>,
    baselines: BTreeMap<PathBuf, Baseline>,
    /// The documents that have changed since they were checked. Keystrokes that come at once share one check.
    unchecked: BTreeSet<Url>,
    /// Counts the changes, so that a full check can tell that it is out of date.
    changes: u64,
    needs_full_check: bool,
    is_checking: bool,
}

pub fn serve(given: Option<PathBuf>) -> Result<Exit> {
    let is_named = given.is_some() || std::env::var_os("MDOS_ROOT").is_some_and(|root| !root.is_empty());
    let mut server = Server {
        phase: Phase::Starting,
        client: ClientCapabilities::default(),
        given_root: is_named.then(|| root::find(given)).transpose()?,
        usual_root: root::find(None).ok(),
        documents: BTreeMap::new(),
        baselines: BTreeMap::new(),
        unchecked: BTreeSet::new(),
        changes: 0,
        needs_full_check: false,
        is_checking: false,
    };
    let (sender, inputs) = mpsc::channel();
    transport::read_in_background(sender.clone());
    loop {
        let patience = match server.unchecked.is_empty() {
            false => Duration::ZERO,
            true if server.needs_full_check && !server.is_checking => PAUSE,
            true => Duration::MAX,
        };
        match inputs.recv_timeout(patience) {
            Ok(Input::Message(Message::Request(request))) => transport::send(server.answer(request)),
            Ok(Input::Message(Message::Notification(note))) if note.method == told::Exit::METHOD => break,
            Ok(Input::Message(Message::Notification(note))) => drop(server.take(note)),
            Ok(Input::Message(Message::Response(_))) => {}
            Ok(Input::Checked(check)) => server.finish_full_check(check),
            Ok(Input::Closed(result)) => break result?,
            Err(RecvTimeoutError::Timeout) if patience.is_zero() => server.check_edited(),
            Err(_) => server.start_full_check(sender.clone()),
        }
    }
    Ok(Exit::trouble_if(server.phase != Phase::ShutDown))
}

fn root_above(path: &Path) -> Option<PathBuf> {
    path.ancestors().find(|folder| folder.join(settings::FILE_NAME).exists())?.canonicalize().ok()
}

fn open_files(documents: &BTreeMap<Url, Document>) -> OpenFiles {
    documents.values().map(|document| (document.path.clone(), document.text.clone())).collect()
}

fn params<N: told::Notification>(note: Notification) -> Option<N::Params> {
    note.extract(N::METHOD).map_err(|error| term::warn(&error.to_string())).ok()
}

impl Server {
    /// `None` if the notification changes nothing.
    fn take(&mut self, note: Notification) -> Option<()> {
        let line_feeds = |text: String| Arc::from(text.replace("\r\n", "\n").replace('\r', "\n"));
        match note.method.as_str() {
            _ if self.phase != Phase::Serving => return None,
            told::Initialized::METHOD => return self.watch_files(),
            told::DidOpenTextDocument::METHOD => {
                let opened = params::<told::DidOpenTextDocument>(note)?.text_document;
                let path = opened.uri.to_file_path().ok().filter(|_| opened.uri.scheme() == "file")?;
                let root = self.given_root.clone().or_else(|| root_above(&path)).or(self.usual_root.clone());
                let text = line_feeds(opened.text);
                let document =
                    Document { path, root, text, version: opened.version, findings: Vec::new(), is_relevant: false };
                self.documents.insert(opened.uri.clone(), document);
                self.unchecked.insert(opened.uri);
                self.baselines.clear();
            }
            told::DidChangeTextDocument::METHOD => {
                let changed = params::<told::DidChangeTextDocument>(note)?;
                let document = self.documents.get_mut(&changed.text_document.uri)?;
                document.text = line_feeds(changed.content_changes.into_iter().next_back()?.text);
                document.version = changed.text_document.version;
                self.unchecked.insert(changed.text_document.uri);
            }
            told::DidCloseTextDocument::METHOD => {
                let uri = params::<told::DidCloseTextDocument>(note)?.text_document.uri;
                self.needs_full_check |= self.documents.remove(&uri)?.is_relevant;
                self.unchecked.remove(&uri);
                transport::notify::<told::PublishDiagnostics>(PublishDiagnosticsParams::new(uri, Vec::new(), None));
            }
            told::DidSaveTextDocument::METHOD | told::DidChangeWatchedFiles::METHOD => self.needs_full_check = true,
            _ => return None,
        }
        self.changes += 1;
        Some(())
    }

    /// Calls `look` with the editor of a document's root.
    fn with_editor<T>(&mut self, uri: &Url, look: impl FnOnce(&Editor<'_>, &Document) -> T) -> Option<T> {
        let document = self.documents.get(uri)?;
        let root = document.root.as_ref()?;
        let baseline = self.baselines.entry(root.clone()).or_default();
        Some(look(&Editor::open(root, &open_files(&self.documents), baseline, term::notify), document))
    }

    fn check_edited(&mut self) {
        while let Some(uri) = self.unchecked.pop_first() {
            let checked = self.with_editor(&uri, |editor, Document { path, .. }| {
                (editor.findings(&[path], Depth::Quick).concat(), editor.is_concerned_with(path))
            });
            let (findings, is_relevant) = checked.unwrap_or_default();
            let Some(document) = self.documents.get_mut(&uri) else { continue };
            self.needs_full_check |= std::mem::replace(&mut document.is_relevant, is_relevant) || is_relevant;
            document.publish(&uri, findings);
        }
    }

    fn start_full_check(&mut self, results: Sender<Input>) {
        self.needs_full_check = false;
        self.is_checking = true;
        let documents = self.documents.clone();
        let mut check = FullCheck { changes: self.changes, baselines: BTreeMap::new(), findings: Vec::new() };
        std::thread::spawn(move || {
            let files = open_files(&documents);
            for root in documents.values().filter_map(|document| document.root.as_ref()).collect::<BTreeSet<_>>() {
                let own = || documents.iter().filter(|(_, document)| document.root.as_ref() == Some(root));
                let paths: Vec<_> = own().map(|(_, document)| document.path.as_path()).collect();
                let baseline = check.baselines.entry(root.clone()).or_default();
                let findings = Editor::open(root, &files, baseline, term::notify).findings(&paths, Depth::Full);
                check.findings.extend(own().map(|(uri, _)| uri.clone()).zip(findings));
            }
            let _ = results.send(Input::Checked(check));
        });
    }

    fn finish_full_check(&mut self, FullCheck { changes, baselines, findings }: FullCheck) {
        self.is_checking = false;
        self.baselines = baselines;
        if changes != self.changes {
            return self.needs_full_check = true;
        }
        for (uri, findings) in findings {
            if let Some(document) = self.documents.get_mut(&uri).filter(|document| document.findings != findings) {
                document.publish(&uri, findings);
            }
        }
    }
}

impl Document {
    fn publish(&mut self, uri: &Url, findings: Vec<Finding>) {
        let lines = positions::Lines::of(&self.text);
        let diagnostics = findings.iter().map(|finding| requests::diagnostic(finding, &lines)).collect();
        transport::notify::<told::PublishDiagnostics>(PublishDiagnosticsParams::new(
            uri.clone(),
            diagnostics,
            Some(self.version),
        ));
        self.findings = findings;
    }
}
