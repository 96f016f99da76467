//! `mdos lsp`, with Neovim and with a plain client.

mod answers;
mod neovim;

use std::collections::BTreeMap;
use std::io::BufReader;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use lsp_server::{Message, Notification, Request};
use lsp_types::Url;
use serde_json::{Value, json};

use crate::harness::{MDOS, Root};

/// In a text that a test types, this marks the cursor.
const CURSOR: char = '‸';

struct Client<'a> {
    root: &'a Root,
    child: Child,
    messages: Receiver<Message>,
    texts: BTreeMap<String, String>,
    version: i32,
}

impl<'a> Client<'a> {
    fn start(root: &'a Root) -> Self {
        let mut command = root.command(&MDOS);
        let mut child = command.arg("lsp").current_dir("/").stdin(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            std::iter::from_fn(|| Message::read(&mut stdout).unwrap()).try_for_each(|message| sender.send(message).ok())
        });
        let mut client = Self { root, child, messages, texts: BTreeMap::new(), version: 0 };
        client.ask("initialize", json!({"capabilities": {}, "rootUri": client.uri("")}));
        client.tell("initialized", json!({}));
        client
    }

    fn uri(&self, name: &str) -> Url {
        Url::from_file_path(self.root.path(name)).unwrap()
    }

    fn tell(&mut self, method: &str, params: Value) {
        Message::from(Notification::new(method.into(), params)).write(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    #[track_caller]
    fn wait_for<T>(&self, find: impl Fn(Message) -> Option<T>) -> T {
        loop {
            if let Some(found) =
                find(self.messages.recv_timeout(Duration::from_secs(60)).expect("the server has not said it"))
            {
                return found;
            }
        }
    }

    #[track_caller]
    fn ask(&mut self, method: &str, params: Value) -> Value {
        Message::from(Request::new(1.into(), method.into(), params)).write(self.child.stdin.as_mut().unwrap()).unwrap();
        self.wait_for(|message| match message {
            Message::Response(response) => {
                Some(response.response_result.unwrap_or_else(|error| json!({"error": error.code})))
            }
            _ => None,
        })
    }

    /// Gives a file this text without saving it, and returns the diagnostics that answer that.
    #[track_caller]
    fn type_in(&mut self, name: &str, text: &str) -> Vec<Value> {
        self.version += 1;
        let text = text.replace(CURSOR, "");
        let document = json!({"uri": self.uri(name), "version": self.version, "languageId": "markdown", "text": text});
        match self.texts.insert(name.to_owned(), text.clone()) {
            None => self.tell("textDocument/didOpen", json!({"textDocument": document})),
            Some(_) => self
                .tell("textDocument/didChange", json!({"textDocument": document, "contentChanges": [{"text": text}]})),
        }
        self.diagnostics(name, |params| params["version"] == self.version)
    }

    #[track_caller]
    fn diagnostics(&self, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        self.wait_for(|message| match message {
            Message::Notification(note) if note.params["uri"] == self.uri(name).as_str() && is_wanted(&note.params) => {
                note.params["diagnostics"].as_array().cloned()
            }
            _ => None,
        })
    }

    /// Types the text, and asks about the place of its cursor.
    #[track_caller]
    fn ask_at(&mut self, method: &str, name: &str, text: &str) -> Value {
        self.type_in(name, text);
        let before = text.split(CURSOR).next().unwrap();
        let character = before.rsplit('\n').next().unwrap().encode_utf16().count();
        let position = json!({"line": before.matches('\n').count(), "character": character});
        let range = json!({"start": position, "end": position});
        let context = json!({"diagnostics": [], "triggerKind": 1});
        let document = json!({"uri": self.uri(name)});
        let params = json!({"textDocument": document, "position": position, "range": range, "context": context});
        self.ask(&format!("textDocument/{method}"), params)
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The text before a range, in it, and after it.
fn split(text: &str, range: &Value) -> [String; 3] {
    let units: Vec<_> = text.encode_utf16().collect();
    let offset = |position: &Value| {
        let lines = text.split_inclusive('\n').take(position["line"].as_u64().unwrap() as usize);
        lines.map(|line| line.encode_utf16().count()).sum::<usize>() + position["character"].as_u64().unwrap() as usize
    };
    let [start, end] = [offset(&range["start"]), offset(&range["end"])];
    [&units[..start], &units[start..end], &units[end..]].map(|part| String::from_utf16(part).unwrap())
}

fn edited(text: &str, edit: &Value) -> String {
    let [before, _, after] = split(&text.replace(CURSOR, ""), &edit["range"]);
    before + edit["newText"].as_str().unwrap() + &after
}
