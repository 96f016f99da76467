//! `notify` in the settings: the channels that are told when something needs a person.

use std::collections::BTreeMap;
use std::time::Duration;

use mdos_ledger::{ChannelId, Digest, Endpoint};
use percent_encoding::percent_decode_str;

use crate::built_in::Address;
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::intent::is_variable_name;
use crate::secrets::{self, Secret};
use crate::yaml::{Node, Value};

const MAX_CHANNELS: usize = 20;
const KINDS: [&str; 4] = ["ntfy", "mail", "webhook", "command"];

#[rustfmt::skip]
pub(crate) const KEYS: Keys = Keys {
    known: &[
        "ntfy", "token", "reply", "reply_token", "mail", "smtp", "password", "from", "webhook", "command", "ca", "remind",
    ],
};

#[derive(Clone, Debug)]
pub struct Channel {
    pub id: ChannelId,
    pub transport: Transport,
    /// A file of the certificates to trust, in place of the machine's.
    pub ca: Option<String>,
    /// How often to repeat what is still open.
    pub remind: Option<Duration>,
}

/// `token`, `reply_token` and `password` are names of secrets.
#[derive(Clone, Debug)]
pub enum Transport {
    Ntfy { topic: Target, token: Option<String>, reply: Option<Target>, reply_token: Option<String> },
    Mail { to: Vec<String>, smtp: Target, password: Option<String>, from: Option<String> },
    Webhook(Target),
    Command(Vec<String>),
}

/// An address, or the name of the secret that holds it.
#[derive(Clone, Debug)]
pub enum Target {
    Written(String),
    Secret(String),
}

/// An ntfy topic.
#[derive(Clone)]
pub struct Topic {
    /// The address without the topic's name, its query and its last `/`.
    server: String,
    pub name: String,
    /// Empty, or with its `?`.
    query: String,
}

pub struct MailServer {
    /// TLS from the first byte, as `smtps://` asks.
    pub is_wrapped: bool,
    pub host: Endpoint,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Topic {
    /// An error never quotes `text`, which may be a secret.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let address = Address::parse(text)?.to_string();
        let (place, query) = address.split_at(address.find('?').unwrap_or(address.len()));
        let is_name = |name: &str| {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        match place.trim_end_matches('/').rsplit_once('/') {
            Some((server, name)) if is_name(name) && !server.ends_with('/') => {
                Ok(Self { server: server.to_owned(), name: name.to_owned(), query: query.to_owned() })
            }
            _ => Err("an ntfy address ends in its topic, which is up to 64 letters, digits, `-` and `_`"),
        }
    }

    /// The topic to which buttons post, unless `reply` names another.
    pub fn usual_reply(&self) -> Self {
        const SUFFIX: &str = "-replies";
        Self { name: format!("{}{SUFFIX}", &self.name[..self.name.len().min(64 - SUFFIX.len())]), ..self.clone() }
    }

    pub fn is_on_server_of(&self, other: &Self) -> bool {
        self.server == other.server
    }

    /// Where a message in JSON is posted.
    pub fn publish_url(&self) -> String {
        format!("{}/{}", self.server, self.query)
    }

    /// The topic's own address. It has no query, since that may hold the channel's token.
    pub fn public_url(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    /// Where all the messages that the server still has are read.
    pub fn poll_url(&self) -> String {
        format!("{}/json?poll=1&since=all{}", self.public_url(), self.query.replacen('?', "&", 1))
    }
}

impl MailServer {
    /// An error never quotes `text`, which may be a secret.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_wrapped, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("smtps") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("smtp") => (false, rest),
            _ => return Err("the address of a mail server starts with `smtps://` or `smtp://`"),
        };
        let (login, host) =
            rest.trim_end_matches('/').rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut login = login.into_iter().flat_map(|login| login.splitn(2, ':')).map(decoded);
        let host = Endpoint::new(host.trim_end_matches('/'))?;
        if host.is_anywhere() {
            return Err("`*` is not a host");
        }
        Ok(Self { is_wrapped, host, user: login.next(), password: login.next() })
    }

    pub fn port(&self, has_password: bool) -> u16 {
        let usual = if has_password { 587 } else { 25 };
        self.host.port.unwrap_or(if self.is_wrapped { 465 } else { usual })
    }
}

impl Transport {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Ntfy { .. } => "ntfy",
            Self::Mail { .. } => "mail",
            Self::Webhook(_) => "webhook",
            Self::Command(_) => "command",
        }
    }

    /// The channel in words. It has no path of an address, since a topic or a webhook's path is as good as a password.
    pub fn describe(&self) -> String {
        match self {
            Self::Ntfy { topic: target, .. } | Self::Webhook(target) => match target {
                Target::Written(url) => {
                    format!("{} at {}", self.kind(), Address::parse(url).map(|url| url.origin()).unwrap_or_default())
                }
                Target::Secret(name) => format!("{} at the address in {name}", self.kind()),
            },
            Self::Mail { to, .. } => format!("mail to {}", to.join(", ")),
            Self::Command(words) => format!("your command, run by `{}`", words[0]),
        }
    }

    /// Covers only where messages go, so that a channel keeps its queue when its password is corrected.
    fn id(&self) -> Result<ChannelId, &'static str> {
        let destination = match self {
            Self::Ntfy { topic: target, .. } | Self::Webhook(target) => {
                let (Target::Written(text) | Target::Secret(text)) = target;
                std::slice::from_ref(text)
            }
            Self::Mail { to: words, .. } | Self::Command(words) => words,
        };
        ChannelId::new(format!("{}-{}", self.kind(), &Digest::of_json(&destination).to_string()[..8]))
    }
}

/// `remind` is the period of a channel that has none of its own.
pub(crate) fn read(
    node: &Node,
    secrets: &BTreeMap<String, Secret>,
    remind: Option<Duration>,
) -> Result<Vec<Channel>, Fault> {
    let mut channels = Vec::<Channel>::new();
    node.each(|item| {
        let channel = ChannelReader { secrets }.channel(item, remind)?;
        if channels.iter().any(|earlier| earlier.id == channel.id) {
            return Err(item.fault("this channel is given twice", "keep one").private());
        } else if channels.len() == MAX_CHANNELS {
            return Err(item.fault(format!("there are more than {MAX_CHANNELS} channels"), "remove some").private());
        }
        channels.push(channel);
        Ok(())
    })?;
    Ok(channels)
}

/// Says what is wrong with an address that is written out.
type Check = fn(&str) -> Result<(), &'static str>;

struct ChannelReader<'a> {
    secrets: &'a BTreeMap<String, Secret>,
}

impl ChannelReader<'_> {
    /// Every fault is private, since its line may hold an address or a password that cron would mail.
    fn channel(&self, node: &Node, remind: Option<Duration>) -> Result<Channel, Fault> {
        self.read_channel(node, remind).map_err(Fault::private)
    }

    fn read_channel(&self, node: &Node, remind: Option<Duration>) -> Result<Channel, Fault> {
        let no_kind = || {
            node.fault(
                "this names no channel",
                "write `{ntfy: URL}`, `{mail: ADDRESS, smtp: URL}`, `{webhook: URL}` or `{command: [PROGRAM, …]}`",
            )
        };
        if !matches!(node.value, Value::Map(_)) {
            return Err(no_kind());
        }
        let fields = Fields::of(node, &KEYS)?;
        let (kind, value) = fields.one_of(&KINDS)?.ok_or_else(no_kind)?;
        let own: &[&str] = match kind {
            "ntfy" => &["token", "reply", "reply_token", "ca"],
            "mail" => &["smtp", "password", "from", "ca"],
            "webhook" => &["ca"],
            _ => &[],
        };
        let is_stray = |key: &&&str| ![kind, "remind"].contains(*key) && !own.contains(*key);
        if let Some((key, stray)) = KEYS.known.iter().filter(is_stray).find_map(|key| Some((key, fields.get(key)?))) {
            return Err(stray.fault(format!("`{key}` means nothing beside `{kind}`"), "remove it"));
        }
        // The line is not shown, so each message names its key.
        let of_key = |key: &str, fault: Fault| Fault { cause: format!("`{key}`: {}", fault.cause), ..fault };
        let secret = |key| fields.read(key, |name| self.secret(name).map_err(|fault| of_key(key, fault)));
        let target = |key, node, check: Check| self.target(node, check).map_err(|fault| of_key(key, fault));
        let topic = |key, node| target(key, node, |text| Topic::parse(text).map(drop));
        let transport = match kind {
            "ntfy" => Transport::Ntfy {
                topic: topic(kind, value)?,
                token: secret("token")?,
                reply: fields.read("reply", |reply| topic("reply", reply))?,
                reply_token: secret("reply_token")?,
            },
            "mail" => Transport::Mail {
                to: Some(value.each(mailbox)?).filter(|to| !to.is_empty()).ok_or_else(no_kind)?,
                smtp: fields
                    .read("smtp", |smtp| target("smtp", smtp, written_server))?
                    .ok_or_else(|| value.fault("mail needs a server", "add `smtp: \"smtps://USER@HOST\"`"))?,
                password: secret("password")?,
                from: fields.read("from", mailbox)?,
            },
            "webhook" => Transport::Webhook(target(kind, value, |text| Address::parse(text).map(drop))?),
            _ => Transport::Command(
                Some(secrets::command(value)?).filter(|words| !words.is_empty()).ok_or_else(no_kind)?,
            ),
        };
        Ok(Channel {
            id: transport.id().map_err(|cause| node.fault(cause, "correct it"))?,
            transport,
            ca: fields.read("ca", |file| file.text().map(str::to_owned))?,
            remind: fields.read("remind", Node::duration)?.or(remind),
        })
    }

    /// A secret's name: `NAME`, `${secrets.NAME}` or `{secret: NAME}`.
    fn secret(&self, node: &Node) -> Result<String, Fault> {
        let name = match node.value {
            Value::Map(_) => {
                Fields::of(node, &Keys { known: &["secret"] })?.read("secret", Node::text)?.unwrap_or_default()
            }
            _ => node.text()?,
        };
        let name = name.strip_prefix("${secrets.").and_then(|rest| rest.strip_suffix('}')).unwrap_or(name);
        // The message does not quote the name, since a person may have written the value itself.
        let fix = "name one that is under `secrets`, such as `NAME: {file: ~/.config/name}`";
        self.secrets
            .contains_key(name)
            .then(|| name.to_owned())
            .ok_or_else(|| node.fault("this is not the name of a secret", fix))
    }

    fn target(&self, node: &Node, check: Check) -> Result<Target, Fault> {
        if matches!(node.value, Value::Map(_))
            || node.text().is_ok_and(|text| is_variable_name(text) || text.starts_with("${"))
        {
            let fix = "write the whole address, with its `://`, or define this name under `secrets`";
            return self.secret(node).map(Target::Secret).map_err(|fault| Fault { fix: fix.to_owned(), ..fault });
        }
        let text = node.text()?;
        let checked = if text.contains("${") { Err("a secret can only be the whole address") } else { check(text) };
        checked.map_err(|cause| node.fault(cause, "correct it, or name a secret that holds the address"))?;
        Ok(Target::Written(text.to_owned()))
    }
}

fn written_server(text: &str) -> Result<(), &'static str> {
    match MailServer::parse(text)?.password {
        Some(_) => Err("a password does not belong in this file; `password` names its secret"),
        None => Ok(()),
    }
}

fn mailbox(node: &Node) -> Result<String, Fault> {
    let text = node.text()?;
    let is_address =
        text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty() && !host.contains('@'));
    if is_address && !text.contains(char::is_control) {
        Ok(text.to_owned())
    } else {
        Err(node.fault("this is not one mail address", "write one such as `me@example.org`, or a list of them"))
    }
}
