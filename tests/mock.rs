//! An HTTP server on the loopback that answers from a script, and remembers what it was asked.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

pub struct Mock {
    pub address: SocketAddr,
    heard: Arc<Mutex<Vec<ModelResponse>>>,
}

#[derive(Clone, Debug)]
pub struct ModelResponse {
    /// The method and the target.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub at: Instant,
}

#[derive(Clone)]
pub enum Answer {
    /// Sends these bytes, and closes.
    Bytes(Vec<u8>),
    /// Says nothing, for as long as the client stays.
    Stall,
    /// Sends the first bytes, and the rest after a pause.
    Paused(Vec<u8>, Duration, Vec<u8>),
    /// A 200 whose body never ends.
    Flood,
}

impl Answer {
    /// Each of `headers` ends its line.
    pub fn with(status: u16, headers: &str, body: impl ToString) -> Self {
        let body = body.to_string();
        let head =
            format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        Self::Bytes((head + &body).into_bytes())
    }

    pub fn ok(body: impl ToString) -> Self {
        Self::status(200, body)
    }

    pub fn status(status: u16, body: impl ToString) -> Self {
        Self::with(status, "Content-Type: application/json\r\n", body)
    }

    pub fn redirect(status: u16, to: &str) -> Self {
        Self::with(status, &format!("Location: {to}\r\n"), "")
    }

    /// Server-sent events, each named after its `type` if it has one.
    pub fn events(events: &[Value]) -> Self {
        let name = |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        let body: String = events.iter().map(|event| format!("{}data: {event}\n\n", name(event))).collect();
        Self::with(200, "Content-Type: text/event-stream\r\n", body)
    }

    /// It takes the request, and drops the connection.
    pub fn dropped() -> Self {
        Self::Bytes(Vec::new())
    }

    /// A 200 that ends halfway through its body.
    pub fn cut() -> Self {
        Self::Bytes(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{\"half\":".to_vec())
    }
}

impl ModelResponse {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn read(client: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(client);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let line = head.first()?.trim_end_matches(" HTTP/1.1").to_owned();
        let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        Some(Self { line, headers, body: String::from_utf8_lossy(&body).into_owned(), at: Instant::now() })
    }
}

impl Mock {
    /// Gives the answers in turn, and the last one from then on.
    pub fn script(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = answers.into();
        Self::serve(move |_, turn| answers[turn.min(answers.len() - 1)].clone())
    }

    /// `answer` gets each request, and the number of those before it.
    pub fn serve(answer: impl Fn(&ModelResponse, usize) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let answer = Arc::new(answer);
        let mock = Self { address: listener.local_addr().unwrap(), heard: Arc::default() };
        let all = mock.heard.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let all = all.clone();
                let answer = answer.clone();
                std::thread::spawn(move || {
                    let heard = ModelResponse::read(&client)?;
                    let turn = all.lock().map(|mut all| (all.len(), all.push(heard.clone())).0).unwrap();
                    match answer(&heard, turn) {
                        Answer::Bytes(bytes) => client.write_all(&bytes).ok(),
                        Answer::Paused(first, pause, rest) => {
                            client.write_all(&first).ok()?;
                            std::thread::sleep(pause);
                            client.write_all(&rest).ok()
                        }
                        Answer::Stall => client.read(&mut [0]).ok().map(drop),
                        Answer::Flood => {
                            client.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").ok()?;
                            std::iter::repeat([b' '; 1 << 16]).try_for_each(|part| client.write_all(&part)).ok()
                        }
                    }
                });
            }
        });
        mock
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn heard(&self) -> Vec<ModelResponse> {
        self.heard.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.heard().into_iter().map(|heard| heard.line).collect()
    }
}
