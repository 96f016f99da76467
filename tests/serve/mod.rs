//! `mdos serve`, over its socket and in a browser.

mod api;
mod browser;
mod guards;
mod hooks;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::Value;

use crate::harness::Root;
pub use browser::{lacks_browser, tell};

/// It ends with its test.
pub struct Served {
    child: Child,
    pub url: String,
    pub address: String,
    pub token: String,
    /// The address at which webhooks are served.
    pub hooks: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Served {
    pub fn start(root: &Root, flags: &str) -> Self {
        Self::command(root, format!("serve --json --listen 0 {flags}").trim_end())
    }

    pub fn command(root: &Root, arguments: &str) -> Self {
        let mut child = root.spawn(arguments);
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let said: Value = serde_json::from_str(&line).expect(&line);
        let text = |member: &str| said[member].as_str().map(str::to_owned);
        let token = text("token").unwrap_or_else(|| root.read(&text("token_file").unwrap()).trim().to_owned());
        Self {
            child,
            url: text("url").unwrap(),
            address: text("base").unwrap().replace("http://", ""),
            token,
            hooks: text("hooks").unwrap_or_default().replace("http://", ""),
        }
    }

    pub fn raw(&self, request: &str) -> Reply {
        Self::raw_at(&self.address, request)
    }

    /// Calls a webhook. Each of `headers` ends its line.
    pub fn hook(&self, id: &str, headers: &str, body: &str) -> Reply {
        let length = body.len();
        Self::raw_at(
            &self.hooks,
            &format!(
                "POST /hooks/{id} HTTP/1.1\r\nHost: any.example\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
            ),
        )
    }

    fn raw_at(address: &str, request: &str) -> Reply {
        let mut stream = TcpStream::connect(address).unwrap();
        let mut text = String::new();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect(&text);
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    /// With the token, and these lines beside it.
    pub fn send(&self, line: &str, headers: &str, body: &str) -> Reply {
        let Self { address, token, .. } = self;
        let length = body.len();
        self.raw(&format!(
            "{line} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        ))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "", "")
    }

    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        self.get(&format!("/api/v1/{path}")).is(200).json()
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send(&format!("POST /api/v1/{path}"), "", &body.to_string())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.body.contains(text) || self.head.contains(text), "no `{text}` in:\n{}\n{}", self.head, self.body);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }
}

/// An intent that asks before it writes `out/ID`.
fn asking(root: &Root, id: &str, word: &str) {
    root.job(id, &format!("approval: required\noutputs: [out/{id}]"), &format!("echo {word} > out/{id}"));
}

fn inbox(root: &Root) -> usize {
    root.snapshot("ledger/inbox").keys().filter(|name| name.ends_with(".json")).count()
}
