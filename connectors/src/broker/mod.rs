//! The message broker between a root and its workers. mdos never relies on the broker to keep its data.

#[cfg(feature = "workers")]
mod nats;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mdos_ledger::{Digest, PoolName};

/// How long the server keeps a file, a claim or a job that nobody takes.
pub const KEPT: Duration = Duration::from_hours(48);

/// The server's addresses and the credentials for it.
#[derive(Default)]
pub struct Access {
    pub urls: Vec<String>,
    pub login: Option<Login>,
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub enum Login {
    Password(String, String),
    Token(String),
    /// The text of a `.creds` file, or the seed of an NKey.
    Credentials(String),
}

pub struct Message {
    pub body: Vec<u8>,
    /// The address to reply to, if the sender expects a reply.
    pub reply: Option<String>,
}

pub enum Source<'a> {
    /// Requests at this address.
    Address(&'a str),
    /// Each new value of this key.
    Key(&'a str),
}

pub trait Inbox: Send {
    fn next(&mut self, timeout: Duration) -> Option<Message>;
}

/// Each call blocks, for a few seconds at most unless it transfers a file.
pub trait Broker: Send + Sync {
    /// Puts a job in a pool's queue, and returns its sequence number.
    fn queue(&self, pool: &PoolName, job: &[u8]) -> io::Result<u64>;
    fn is_queued(&self, place: u64, job: &[u8]) -> io::Result<bool>;
    fn withdraw(&self, place: u64) -> io::Result<()>;
    /// The next job, if one arrives soon. Another worker may receive the same job.
    fn take(&self, pool: &PoolName) -> io::Result<Option<Vec<u8>>>;

    /// Creates `key` if it does not exist, and returns whether this call created it.
    fn create(&self, key: &str, value: &[u8]) -> io::Result<bool>;
    fn put(&self, key: &str, value: &[u8]) -> io::Result<()>;
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// Publishes a worker's presence. The entry expires within seconds unless it is announced again.
    fn announce(&self, worker: &str, value: &[u8]) -> io::Result<()>;
    fn announced(&self) -> io::Result<Vec<Vec<u8>>>;

    /// Uploads a file under its digest. `content` is read only if the server has no recent copy.
    fn put_file(&self, name: Digest, content: &mut dyn Read) -> io::Result<()>;
    /// Downloads at most `most_bytes` of a file. If they do not match the digest `name`, this fails and deletes the
    /// server's copy, so that a good one can be uploaded.
    fn get_file(&self, name: Digest, most_bytes: u64, into: &mut dyn Write) -> io::Result<()>;

    fn listen(&self, sources: &[Source<'_>]) -> io::Result<Box<dyn Inbox>>;
    /// Sends a request and returns the reply. `None` if nobody listens at `address` or replies in time.
    fn ask(&self, address: &str, body: &[u8], timeout: Duration) -> io::Result<Option<Vec<u8>>>;
    fn answer(&self, message: &Message, body: &[u8]) -> io::Result<()>;
}

#[cfg(feature = "workers")]
pub fn connect(access: Access) -> io::Result<Arc<dyn Broker>> {
    Ok(Arc::new(nats::Nats::connect(access)?))
}

#[cfg(not(feature = "workers"))]
pub fn connect(_: Access) -> io::Result<Arc<dyn Broker>> {
    Err(io::Error::other(mdos_workspace::workers::LACKS_FEATURE))
}
