//! A channel with its secrets fetched, ready to send.

use std::collections::BTreeMap;
use std::io;

use mdos_connectors::Redactor;
use mdos_connectors::notify::mail::{self, Mailer};
use mdos_connectors::notify::ntfy::{self, Ntfy};
use mdos_connectors::notify::{Http, SendError, chat};
use mdos_decide::notify::Message;
use mdos_ledger::disk;
use mdos_ledger::text::plain;
use mdos_workspace::layout::expand;
use mdos_workspace::notify::{Channel, MailServer, Target, Topic, Transport};

use crate::execute::command::{self, CommandError};
use crate::execute::{SecretError, fetch_secrets};
use crate::root::{Root, random};

const MAX_CA_BYTES: u64 = 4 << 20;
/// The program may pass the text on to a chat, whose limits are low.
const MAX_COMMAND_BYTES: usize = 3000;

/// Why a channel failed, on one line and without secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ChannelFailure(pub String);

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Sender<'a> {
    root: &'a Root,
    connection: Connection<'a>,
    redactor: Redactor,
}

enum Connection<'a> {
    Ntfy(Box<Ntfy>),
    Mail(Mailer),
    Chat(Http, String),
    Command(&'a [String]),
}

/// Fetches secrets by name, and keeps them for redacting.
struct Secrets<'a> {
    root: &'a Root,
    fetched: BTreeMap<String, String>,
}

impl Secrets<'_> {
    fn get(&mut self, name: &Option<String>) -> Result<Option<String>, SecretError> {
        self.fetched.extend(fetch_secrets(self.root, name.as_slice())?);
        Ok(name.as_ref().and_then(|name| self.fetched.get(name).cloned()))
    }

    fn address(&mut self, target: &Target) -> Result<String, SecretError> {
        match target {
            Target::Written(address) => Ok(address.clone()),
            Target::Secret(name) => Ok(self.get(&Some(name.clone()))?.unwrap_or_default()),
        }
    }

    fn topic(&mut self, target: &Target) -> Result<Topic, ChannelError> {
        Ok(Topic::parse(&self.address(target)?).map_err(SendError::BadAddress)?)
    }
}

impl<'a> Sender<'a> {
    pub fn open(root: &'a Root, channel: &'a Channel) -> Result<Self, ChannelFailure> {
        let mut secrets = Secrets { root, fetched: BTreeMap::new() };
        let opened = Connection::open(channel, &mut secrets)
            .and_then(|connection| Ok(Self { root, connection, redactor: Redactor::new(&secrets.fetched)? }));
        opened.map_err(|error| ChannelFailure(plain(&error.to_string())))
    }

    pub fn send(&self, message: &Message) -> Result<(), ChannelFailure> {
        self.checked(self.connection.send(self.root, message))
    }

    pub fn ntfy(&self) -> Option<&Ntfy> {
        if let Connection::Ntfy(ntfy) = &self.connection { Some(ntfy) } else { None }
    }

    /// Takes the secrets out of an error, since a server may echo what it was sent.
    pub fn checked<T>(&self, result: Result<T, impl Into<ChannelError>>) -> Result<T, ChannelFailure> {
        result.map_err(|error| ChannelFailure(plain(&self.redactor.redact(error.into().to_string().as_bytes()))))
    }
}

impl<'a> Connection<'a> {
    fn open(channel: &'a Channel, secrets: &mut Secrets<'_>) -> Result<Self, ChannelError> {
        let layout = &secrets.root.layout;
        let ca_file = channel.ca.as_ref().map(|file| expand(file, &layout.root, &layout.home));
        let read = |file: &std::path::PathBuf| {
            disk::read(file, MAX_CA_BYTES).map_err(|error| disk::failed("read", file, &error))
        };
        let ca = ca_file.as_ref().map(read).transpose()?;
        Ok(match &channel.transport {
            Transport::Ntfy { topic, token, reply, reply_token } => {
                let topic = secrets.topic(topic)?;
                Self::Ntfy(Box::new(Ntfy {
                    http: Http::new(ca.as_deref())?,
                    token: secrets.get(token)?,
                    reply: reply.as_ref().map_or_else(|| Ok(topic.usual_reply()), |reply| secrets.topic(reply))?,
                    reply_token: secrets.get(reply_token)?,
                    topic,
                }))
            }
            Transport::Mail { to, smtp, password, from } => Self::Mail(Mailer {
                server: MailServer::parse(&secrets.address(smtp)?).map_err(SendError::BadAddress)?,
                password: secrets.get(password)?,
                ca,
                from: from.clone(),
                to: to.clone(),
            }),
            Transport::Webhook(address) => Self::Chat(Http::new(ca.as_deref())?, secrets.address(address)?),
            Transport::Command(words) => Self::Command(words),
        })
    }

    fn send(&self, root: &Root, message: &Message) -> Result<(), ChannelError> {
        let title = &message.title;
        match self {
            Self::Ntfy(ntfy) => ntfy.publish(title, &message.body(ntfy::MAX_BODY_BYTES), message.is_alert, &[])?,
            Self::Mail(mailer) => mailer.send(title, &message.body(mail::MAX_BODY_BYTES), random()?)?,
            Self::Chat(http, address) => chat::send(http, address, title, &message.body(chat::MAX_BODY_BYTES))?,
            Self::Command(words) => {
                command::feed(&root.layout, words, format!("{title}\n{}\n", message.body(MAX_COMMAND_BYTES)))?
            }
        }
        Ok(())
    }
}
