//! Reads and writes the messages.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::Sender;

use lsp_server::{Message, Notification};
use mdos_ledger::text::clip;

use super::Input;
use crate::front::term;

/// Room for the largest note, with every character escaped.
const MAX_MESSAGE_BYTES: u64 = 256 << 20;
const MAX_HEADER_BYTES: u64 = 8 << 10;

pub fn send(message: impl Into<Message>) {
    // If the editor has gone, standard input ends too.
    let _ = message.into().write(&mut io::stdout().lock());
}

pub fn notify<N: lsp_types::notification::Notification>(params: N::Params) {
    send(Notification::new(N::METHOD.to_owned(), params));
}

pub fn read_in_background(inputs: Sender<Input>) {
    std::thread::spawn(move || {
        let result = read_all(&mut io::stdin().lock(), &inputs);
        inputs.send(Input::Closed(result)).ok()
    });
}

fn read_all(stdin: &mut impl BufRead, inputs: &Sender<Input>) -> io::Result<()> {
    // The header is read apart, since the library would allocate whatever length it names.
    while let Some(header) = read_header(stdin)? {
        match Message::read(&mut header.as_bytes().chain(&mut *stdin)) {
            Ok(message) => drop(message.map(|message| inputs.send(Input::Message(message)))),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => term::warn(&clip(&error.to_string(), 300)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn read_header(stdin: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut limited = stdin.take(MAX_HEADER_BYTES);
    let mut length = None;
    let mut line = String::new();
    while limited.read_line(&mut line)? > 0 && !line.trim().is_empty() {
        let value = line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case("Content-Length"));
        length = value.and_then(|(_, value)| value.trim().parse::<u64>().ok()).or(length);
        line.clear();
    }
    match length {
        None if limited.limit() == MAX_HEADER_BYTES => Ok(None),
        Some(length @ ..=MAX_MESSAGE_BYTES) => Ok(Some(format!("Content-Length: {length}\r\n\r\n"))),
        _ => Err(io::Error::other(
            "a message must begin with a `Content-Length` of up to 256 MiB; have an editor start `mdos lsp`",
        )),
    }
}
