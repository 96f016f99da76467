//! The broker over NATS JetStream: a work queue, two key-value buckets and an object store.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::object_store::{self, InfoErrorKind, ObjectStore};
use async_nats::jetstream::stream::{self, DiscardPolicy, RawMessageErrorKind, RetentionPolicy, Stream};
use async_nats::jetstream::{self, kv};
use async_nats::{Client, ConnectOptions, HeaderMap, Request, RequestErrorKind, Subscriber};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use futures_util::stream::{SelectAll, select_all};
use futures_util::{StreamExt, TryStreamExt};
use mdos_ledger::{Digest, Hashing, PoolName};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;

use super::{Access, Broker, Inbox, KEPT, Login, Message, Source};

const PATIENCE: Duration = Duration::from_secs(5);
const PULL: Duration = Duration::from_secs(1);
const ANNOUNCED: Duration = Duration::from_secs(10);
const CHUNK_BYTES: u64 = 128 << 10;
const JOBS: &str = "MDOS_JOBS";
const CLAIMS: &str = "mdos_claims";
const WORKERS: &str = "mdos_workers";
const FILES: &str = "mdos_files";

pub struct Nats {
    client: Client,
    /// Looked up again after any error, since the server may have come back empty.
    stores: Mutex<Option<Arc<Stores>>>,
    runtime: Arc<Runtime>,
}

struct Stores {
    context: jetstream::Context,
    jobs: Stream,
    claims: kv::Store,
    workers: kv::Store,
    files: ObjectStore,
    consumer: tokio::sync::OnceCell<PullConsumer>,
}

fn failed(error: impl Display) -> io::Error {
    io::Error::other(error.to_string())
}

async fn soon<T, E: Display>(work: impl IntoFuture<Output = Result<T, E>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| failed("it does not answer"))?.map_err(failed)
}

/// `create_key_value` asks for more than nats-server 2.9 has, so the bucket's stream is made by hand.
async fn bucket(context: &jetstream::Context, name: &str, max_age: Duration) -> io::Result<kv::Store> {
    let config = stream::Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_age,
        max_messages_per_subject: 1,
        allow_rollup: true,
        deny_delete: true,
        allow_direct: true,
        discard: DiscardPolicy::New,
        ..Default::default()
    };
    soon(context.get_or_create_stream(config)).await?;
    soon(context.get_key_value(name)).await
}

impl Stores {
    async fn open(client: &Client) -> io::Result<Self> {
        let context = jetstream::new(client.clone());
        let name = JOBS.to_owned();
        let subjects = vec!["mdos.jobs.*".to_owned()];
        let retention = RetentionPolicy::WorkQueue;
        let jobs = stream::Config { name, subjects, retention, max_age: KEPT, ..Default::default() };
        let files = async {
            let config = object_store::Config { bucket: FILES.to_owned(), max_age: KEPT, ..Default::default() };
            match soon(context.get_object_store(FILES)).await {
                Err(_) => soon(context.create_object_store(config)).await,
                found => found,
            }
        };
        let claims = bucket(&context, CLAIMS, KEPT);
        let workers = bucket(&context, WORKERS, ANNOUNCED);
        let opened = futures_util::try_join!(soon(context.get_or_create_stream(jobs)), claims, workers, files);
        let (jobs, claims, workers, files) =
            opened.map_err(|error| failed(format!("JetStream must be on (`-js`), and open to this user: {error}")))?;
        Ok(Self { context, jobs, claims, workers, files, consumer: Default::default() })
    }
}

impl Nats {
    pub fn connect(Access { urls, login, authority, identity }: Access) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let options = ConnectOptions::new().name("mdos").connection_timeout(PATIENCE).ping_interval(PATIENCE);
        let options = options
            .reconnect_delay_callback(|tries| Duration::from_millis(50 * tries.saturating_sub(1).min(20) as u64));
        let mut options = match login {
            None => options,
            Some(Login::Password(user, password)) => options.user_and_password(user, password),
            Some(Login::Token(token)) => options.token(token),
            Some(Login::Credentials(text)) if text.contains("JWT") && text.contains('\n') => {
                options.credentials(&text)?
            }
            Some(Login::Credentials(seed)) => options.nkey(seed.trim().to_owned()),
        };
        if let Some(authority) = authority {
            options = options.add_root_certificates(authority).require_tls(true);
        }
        if let Some((certificate, key)) = identity {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        let client = runtime.block_on(soon(options.connect(urls)))?;
        let nats = Self { client, stores: Mutex::default(), runtime: Arc::new(runtime) };
        nats.with(async |_| Ok(())).map(|()| nats)
    }

    fn with<T>(&self, work: impl AsyncFnOnce(&Stores) -> io::Result<T>) -> io::Result<T> {
        // The client would keep what is sent now, and deliver it whenever the server is back.
        if self.client.connection_state() != State::Connected {
            return Err(failed("the connection is lost"));
        }
        let held = || self.stores.lock().unwrap_or_else(PoisonError::into_inner);
        let known = held().clone();
        let stores = match known {
            Some(stores) => stores,
            None => {
                let opened = Arc::new(self.runtime.block_on(Stores::open(&self.client))?);
                held().insert(opened).clone()
            }
        };
        self.runtime.block_on(work(&stores)).inspect_err(|_| *held() = None)
    }
}

impl Stores {
    /// As the client's own `put`, which would leave the chunks of a failed one to fill the server, and would take those of
    /// an earlier one from under its reader.
    async fn put_file(&self, name: Digest, content: &mut dyn Read, nuid: &str) -> io::Result<()> {
        let subject = format!("$O.{FILES}.C.{nuid}");
        let mut content = Hashing::new(content);
        let mut chunks = Vec::new();
        let mut size = 0;
        let sent = async {
            loop {
                let mut chunk = Vec::new();
                if content.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                    break;
                }
                size += chunk.len();
                chunks.push(soon(soon(self.context.publish(subject.clone(), chunk.into())).await?).await?.sequence);
            }
            if content.digest() != name {
                return Err(failed("a file changed while it was being sent"));
            }
            let digest = format!("SHA-256={}", URL_SAFE.encode(name.bytes()));
            let now = jiff::Timestamp::now();
            let about = serde_json::json!({
                "name": name, "bucket": FILES, "nuid": nuid, "size": size, "chunks": chunks.len(), "digest": digest, "mtime": now,
            });
            let mut headers = HeaderMap::new();
            let place = format!("$O.{FILES}.M.{}", URL_SAFE.encode(name.hex()));
            headers.insert("Nats-Rollup", "sub");
            soon(soon(self.context.publish_with_headers(place, headers, about.to_string().into())).await?)
                .await
                .map(drop)
        };
        let sent = sent.await;
        if sent.is_err()
            && let Ok(stream) = soon(self.context.get_stream(format!("OBJ_{FILES}"))).await
        {
            // One by one, since nats-server 2.9 goes on counting what a purge by subject has removed.
            for place in chunks {
                // A server that has come back empty may have given the place to another.
                if !soon(stream.direct_get(place)).await.is_ok_and(|held| *held.subject == *subject) {
                    break;
                }
                let _ = soon(stream.delete_message(place)).await;
            }
        }
        sent
    }
}

struct Download<'a>(&'a Runtime, object_store::Object);

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.block_on(async { soon(self.1.read(buffer)).await })
    }
}

impl Broker for Nats {
    fn queue(&self, pool: &PoolName, job: &[u8]) -> io::Result<u64> {
        self.with(async |stores| {
            let sent = soon(stores.context.publish(format!("mdos.jobs.{pool}"), job.to_vec().into())).await?;
            Ok(soon(sent).await?.sequence)
        })
    }

    fn is_queued(&self, place: u64, job: &[u8]) -> io::Result<bool> {
        self.with(async |stores| match stores.jobs.get_raw_message(place).await {
            // A server that has forgotten gives the same places out again.
            Ok(message) => Ok(message.payload == job),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(failed(error)),
        })
    }

    fn withdraw(&self, place: u64) -> io::Result<()> {
        self.with(async |stores| soon(stores.jobs.delete_message(place)).await.map(drop))
    }

    fn take(&self, pool: &PoolName) -> io::Result<Option<Vec<u8>>> {
        self.with(async |stores| {
            let name = pool.to_string();
            let filter_subject = format!("mdos.jobs.{pool}");
            let config = pull::Config {
                durable_name: Some(name.clone()),
                filter_subject,
                ack_wait: PATIENCE,
                ..Default::default()
            };
            let consumer =
                stores.consumer.get_or_try_init(|| soon(stores.jobs.get_or_create_consumer(&name, config))).await?;
            let mut batch = soon(consumer.batch().max_messages(1).expires(PULL).messages()).await?;
            let Some(message) = soon(batch.try_next()).await? else {
                // A consumer that the server has lost looks like one with nothing to give.
                return soon(consumer.get_info()).await.map(|_| None);
            };
            // Should this worker die now, the root finds the job neither queued nor claimed, and offers it again.
            soon(message.ack()).await.map(|()| Some(message.payload.to_vec()))
        })
    }

    fn create(&self, key: &str, value: &[u8]) -> io::Result<bool> {
        self.with(async |stores| match stores.claims.create(key, value.to_vec().into()).await {
            Err(error) if error.kind() == kv::CreateErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true).map_err(failed),
        })
    }

    fn put(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.with(async |stores| soon(stores.claims.put(key, value.to_vec().into())).await.map(drop))
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.with(async |stores| Ok(soon(stores.claims.get(key)).await?.map(Vec::from)))
    }

    fn announce(&self, worker: &str, value: &[u8]) -> io::Result<()> {
        self.with(async |stores| soon(stores.workers.put(worker, value.to_vec().into())).await.map(drop))
    }

    fn announced(&self) -> io::Result<Vec<Vec<u8>>> {
        self.with(async |stores| {
            let keys: Vec<_> = soon(soon(stores.workers.keys()).await?.take(1000).try_collect()).await?;
            let values =
                futures_util::future::try_join_all(keys.iter().map(|key| soon(stores.workers.get(key)))).await?;
            Ok(values.into_iter().flatten().map(Vec::from).collect())
        })
    }

    fn put_file(&self, name: Digest, content: &mut dyn Read) -> io::Result<()> {
        let recently = std::time::SystemTime::now() - KEPT / 2;
        let nuid = self.client.new_inbox().replace("_INBOX.", "");
        self.with(async |stores| match stores.files.info(name.to_string()).await {
            Ok(held) if !held.deleted && held.modified.is_some_and(|time| time > recently) => Ok(()),
            Err(error) if error.kind() != InfoErrorKind::NotFound => Err(failed(error)),
            _ => stores.put_file(name, content, &nuid).await,
        })
    }

    fn get_file(&self, name: Digest, most_bytes: u64, into: &mut dyn Write) -> io::Result<()> {
        let object = self.with(async |stores| soon(stores.files.get(name.to_string())).await)?;
        let mut download = Hashing::new(Download(&self.runtime, object).take(most_bytes));
        let copied = io::copy(&mut io::BufReader::with_capacity(1 << 17, &mut download), into);
        // The client's own clean-up needs the runtime.
        let inside = self.runtime.enter();
        let digest = download.digest();
        drop(inside);
        if copied.map(|_| digest)? == name {
            return Ok(());
        }
        let _ = self.with(async |stores| soon(stores.files.delete(name.to_string())).await);
        Err(failed("what arrived does not match its hash"))
    }

    fn listen(&self, sources: &[Source<'_>]) -> io::Result<Box<dyn Inbox>> {
        let subject = |source: &Source<'_>| match source {
            Source::Address(address) => format!("mdos.{address}"),
            Source::Key(key) => format!("$KV.{CLAIMS}.{key}"),
        };
        let subscribe = |source| soon(self.client.subscribe(subject(source)));
        let all = self.with(async |_| futures_util::future::try_join_all(sources.iter().map(subscribe)).await)?;
        Ok(Box::new(Subscriptions(Some(select_all(all)), self.runtime.clone())))
    }

    fn ask(&self, address: &str, body: &[u8], patience: Duration) -> io::Result<Option<Vec<u8>>> {
        let request = Request::new().payload(body.to_vec().into()).timeout(Some(patience));
        self.with(async |_| match self.client.send_request(format!("mdos.{address}"), request).await {
            Ok(answer) => Ok(Some(answer.payload.to_vec())),
            Err(error) if matches!(error.kind(), RequestErrorKind::NoResponders | RequestErrorKind::TimedOut) => {
                Ok(None)
            }
            Err(error) => Err(failed(error)),
        })
    }

    fn answer(&self, message: &Message, body: &[u8]) -> io::Result<()> {
        let Some(reply) = message.reply.clone() else { return Ok(()) };
        self.with(async |_| soon(self.client.publish(reply, body.to_vec().into())).await)
    }
}

struct Subscriptions(Option<SelectAll<Subscriber>>, Arc<Runtime>);

impl Inbox for Subscriptions {
    fn next(&mut self, patience: Duration) -> Option<Message> {
        let all = self.0.as_mut()?;
        // Ended subscriptions must not turn a caller's wait into a spin.
        let mut all = all.chain(futures_util::stream::pending());
        let next = all.next();
        let message = self.1.block_on(async { tokio::time::timeout(patience, next).await }).ok()??;
        Some(Message { body: message.payload.to_vec(), reply: message.reply.map(|reply| reply.to_string()) })
    }
}

impl Drop for Subscriptions {
    /// A subscriber takes its leave in a task.
    fn drop(&mut self) {
        let _inside = self.1.enter();
        self.0 = None;
    }
}
