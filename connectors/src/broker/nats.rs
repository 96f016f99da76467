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

const TIMEOUT: Duration = Duration::from_secs(5);
const PULL: Duration = Duration::from_secs(1);
const ANNOUNCED: Duration = Duration::from_secs(10);
const CHUNK_BYTES: u64 = 128 << 10;
const JOBS: &str = "MDOS_JOBS";
const CLAIMS: &str = "mdos_claims";
const WORKERS: &str = "mdos_workers";
const FILES: &str = "mdos_files";

pub struct Nats {
    client: Client,
    /// Cached handles. They are dropped after any error, since the server may have restarted without its data.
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

async fn with_timeout<T, E: Display>(work: impl IntoFuture<Output = Result<T, E>>) -> io::Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| failed("it does not answer"))?.map_err(failed)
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
    with_timeout(context.get_or_create_stream(config)).await?;
    with_timeout(context.get_key_value(name)).await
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
            match with_timeout(context.get_object_store(FILES)).await {
                Err(_) => with_timeout(context.create_object_store(config)).await,
                found => found,
            }
        };
        let claims = bucket(&context, CLAIMS, KEPT);
        let workers = bucket(&context, WORKERS, ANNOUNCED);
        let opened = futures_util::try_join!(with_timeout(context.get_or_create_stream(jobs)), claims, workers, files);
        let (jobs, claims, workers, files) =
            opened.map_err(|error| failed(format!("JetStream must be on (`-js`), and open to this user: {error}")))?;
        Ok(Self { context, jobs, claims, workers, files, consumer: Default::default() })
    }
}

impl Nats {
    pub fn connect(Access { urls, login, authority, identity }: Access) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let options = ConnectOptions::new().name("mdos").connection_timeout(TIMEOUT).ping_interval(TIMEOUT);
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
        let client = runtime.block_on(with_timeout(options.connect(urls)))?;
        let nats = Self { client, stores: Mutex::default(), runtime: Arc::new(runtime) };
        nats.with(async |_| Ok(())).map(|()| nats)
    }

    fn with<T>(&self, work: impl AsyncFnOnce(&Stores) -> io::Result<T>) -> io::Result<T> {
        // While disconnected, the client would buffer a message and deliver it whenever the server returns.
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
    /// Replaces the client's own `put`. That one leaves the chunks of a failed upload on the server, and deletes the
    /// chunks of an earlier upload while a reader may still need them.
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
                chunks.push(
                    with_timeout(with_timeout(self.context.publish(subject.clone(), chunk.into())).await?)
                        .await?
                        .sequence,
                );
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
            with_timeout(
                with_timeout(self.context.publish_with_headers(place, headers, about.to_string().into())).await?,
            )
            .await
            .map(drop)
        };
        let sent = sent.await;
        if sent.is_err()
            && let Ok(stream) = with_timeout(self.context.get_stream(format!("OBJ_{FILES}"))).await
        {
            // Delete the chunks one by one, since nats-server 2.9 still counts what a purge by subject has removed.
            for place in chunks {
                // A server that restarted empty may have reused this sequence number for another message.
                if !with_timeout(stream.direct_get(place)).await.is_ok_and(|held| *held.subject == *subject) {
                    break;
                }
                let _ = with_timeout(stream.delete_message(place)).await;
            }
        }
        sent
    }
}

struct Download<'a>(&'a Runtime, object_store::Object);

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.block_on(async { with_timeout(self.1.read(buffer)).await })
    }
}

impl Broker for Nats {
    fn queue(&self, pool: &PoolName, job: &[u8]) -> io::Result<u64> {
        self.with(async |stores| {
            let sent = with_timeout(stores.context.publish(format!("mdos.jobs.{pool}"), job.to_vec().into())).await?;
            Ok(with_timeout(sent).await?.sequence)
        })
    }

    fn is_queued(&self, place: u64, job: &[u8]) -> io::Result<bool> {
        self.with(async |stores| match stores.jobs.get_raw_message(place).await {
            // Compare the payload, since a server that lost its data reuses sequence numbers.
            Ok(message) => Ok(message.payload == job),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(failed(error)),
        })
    }

    fn withdraw(&self, place: u64) -> io::Result<()> {
        self.with(async |stores| with_timeout(stores.jobs.delete_message(place)).await.map(drop))
    }

    fn take(&self, pool: &PoolName) -> io::Result<Option<Vec<u8>>> {
        self.with(async |stores| {
            let name = pool.to_string();
            let filter_subject = format!("mdos.jobs.{pool}");
            let config = pull::Config {
                durable_name: Some(name.clone()),
                filter_subject,
                ack_wait: TIMEOUT,
                ..Default::default()
            };
            let consumer = stores
                .consumer
                .get_or_try_init(|| with_timeout(stores.jobs.get_or_create_consumer(&name, config)))
                .await?;
            let mut batch = with_timeout(consumer.batch().max_messages(1).expires(PULL).messages()).await?;
            let Some(message) = with_timeout(batch.try_next()).await? else {
                // An empty batch may also mean that the server lost the consumer, so check that it exists.
                return with_timeout(consumer.get_info()).await.map(|_| None);
            };
            // Should this worker die now, the root finds the job neither queued nor claimed, and offers it again.
            with_timeout(message.ack()).await.map(|()| Some(message.payload.to_vec()))
        })
    }

    fn create(&self, key: &str, value: &[u8]) -> io::Result<bool> {
        self.with(async |stores| match stores.claims.create(key, value.to_vec().into()).await {
            Err(error) if error.kind() == kv::CreateErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true).map_err(failed),
        })
    }

    fn put(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.with(async |stores| with_timeout(stores.claims.put(key, value.to_vec().into())).await.map(drop))
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.with(async |stores| Ok(with_timeout(stores.claims.get(key)).await?.map(Vec::from)))
    }

    fn announce(&self, worker: &str, value: &[u8]) -> io::Result<()> {
        self.with(async |stores| with_timeout(stores.workers.put(worker, value.to_vec().into())).await.map(drop))
    }

    fn announced(&self) -> io::Result<Vec<Vec<u8>>> {
        self.with(async |stores| {
            let keys: Vec<_> =
                with_timeout(with_timeout(stores.workers.keys()).await?.take(1000).try_collect()).await?;
            let values =
                futures_util::future::try_join_all(keys.iter().map(|key| with_timeout(stores.workers.get(key))))
                    .await?;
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
        let object = self.with(async |stores| with_timeout(stores.files.get(name.to_string())).await)?;
        let mut download = Hashing::new(Download(&self.runtime, object).take(most_bytes));
        let copied = io::copy(&mut io::BufReader::with_capacity(1 << 17, &mut download), into);
        // The client's own clean-up needs the runtime.
        let inside = self.runtime.enter();
        let digest = download.digest();
        drop(inside);
        if copied.map(|_| digest)? == name {
            return Ok(());
        }
        let _ = self.with(async |stores| with_timeout(stores.files.delete(name.to_string())).await);
        Err(failed("what arrived does not match its hash"))
    }

    fn listen(&self, sources: &[Source<'_>]) -> io::Result<Box<dyn Inbox>> {
        let subject = |source: &Source<'_>| match source {
            Source::Address(address) => format!("mdos.{address}"),
            Source::Key(key) => format!("$KV.{CLAIMS}.{key}"),
        };
        let subscribe = |source| with_timeout(self.client.subscribe(subject(source)));
        let all = self.with(async |_| futures_util::future::try_join_all(sources.iter().map(subscribe)).await)?;
        Ok(Box::new(Subscriptions(Some(select_all(all)), self.runtime.clone())))
    }

    fn ask(&self, address: &str, body: &[u8], timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        let request = Request::new().payload(body.to_vec().into()).timeout(Some(timeout));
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
        self.with(async |_| with_timeout(self.client.publish(reply, body.to_vec().into())).await)
    }
}

struct Subscriptions(Option<SelectAll<Subscriber>>, Arc<Runtime>);

impl Inbox for Subscriptions {
    fn next(&mut self, timeout: Duration) -> Option<Message> {
        let all = self.0.as_mut()?;
        // Once the subscriptions have ended, still wait for the timeout, so that the caller does not spin.
        let mut all = all.chain(futures_util::stream::pending());
        let next = all.next();
        let message = self.1.block_on(async { tokio::time::timeout(timeout, next).await }).ok()??;
        Some(Message { body: message.payload.to_vec(), reply: message.reply.map(|reply| reply.to_string()) })
    }
}

impl Drop for Subscriptions {
    /// Dropping a `Subscriber` spawns a task to unsubscribe, which needs the runtime.
    fn drop(&mut self) {
        let _inside = self.1.enter();
        self.0 = None;
    }
}
