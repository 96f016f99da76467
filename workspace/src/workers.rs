//! `nats` and `worker` in the settings, and `runs_on` in an intent.

use std::collections::BTreeSet;
use std::time::Duration;

use mdos_ledger::PoolName;

use crate::budget::Limit;
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::secrets::{self, Secret};
use crate::yaml::Node;

pub const HAS_FEATURE: bool = cfg!(feature = "workers");
pub const LACKS_FEATURE: &str = "this mdos was built without the feature `workers`";
pub const GET_FEATURE: &str = "install a release package, or build with `--features workers`";

pub(crate) const OF_NATS: Keys =
    Keys { known: &["url", "user", "password", "token", "credentials", "ca", "cert", "key", "lease"] };
pub(crate) const OF_WORKER: Keys = Keys { known: &["trusts", "cache"] };
const USUAL_LEASE: Duration = Duration::from_secs(30);
const USUAL_CACHE_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug)]
pub struct Nats {
    pub urls: Vec<String>,
    pub login: Option<Login>,
    /// The paths of PEM files.
    pub ca: Option<String>,
    pub cert_and_key: Option<(String, String)>,
    /// How long a worker may be silent before it counts as lost.
    pub lease: Duration,
}

#[derive(Clone, Debug)]
pub enum Login {
    Password(String, Secret),
    Token(Secret),
    Credentials(Secret),
}

#[derive(Clone, Debug)]
pub struct Worker {
    /// The fingerprints of the `signing_key`s of roots.
    pub trusts: BTreeSet<String>,
    pub cache_bytes: u64,
}

impl Nats {
    /// The files that hold credentials for NATS.
    pub fn private_files(&self) -> impl Iterator<Item = &String> {
        let of_login = self.login.iter().filter_map(|login| match login {
            Login::Password(_, secret) | Login::Token(secret) | Login::Credentials(secret) => secret.file(),
        });
        of_login.chain(self.cert_and_key.iter().map(|(_, key)| key))
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Fault> {
        let fields = Fields::of(node, &OF_NATS)?;
        let text = |key| fields.read(key, |node| node.text().map(str::to_owned));
        let lacks = |one, other| node.fault(format!("`{one}` and `{other}` go together"), "give both, or neither");
        let urls = fields.read("url", |node| node.each(url))?.filter(|urls| !urls.is_empty());
        let login = match (fields.one_of(&["password", "token", "credentials"])?, text("user")?) {
            (Some(("password", node)), Some(user)) => Some(Login::Password(user, secrets::source(node)?)),
            (Some(("password", _)), None) | (_, Some(_)) => return Err(lacks("user", "password")),
            (Some(("token", node)), _) => Some(Login::Token(secrets::source(node)?)),
            (Some((_, node)), _) => Some(Login::Credentials(match node.text() {
                Ok(path) if path.contains(['.', '/']) && !path.contains('\n') => Secret::File(path.to_owned()),
                _ => secrets::source(node)?,
            })),
            (None, None) => None,
        };
        let cert_and_key = match (text("cert")?, text("key")?) {
            (Some(_), None) | (None, Some(_)) => return Err(lacks("cert", "key")),
            (cert, key) => cert.zip(key),
        };
        let lease = fields.read("lease", |node| {
            let lease = Some(node.duration()?).filter(|lease| (1..=3600).contains(&lease.as_secs()));
            lease.ok_or_else(|| node.fault("a lease lasts from a second to an hour", "write one such as `30s`"))
        })?;
        Ok(Self {
            urls: urls.ok_or_else(|| node.fault("`nats` has no `url`", "add one such as \"nats://127.0.0.1:4222\""))?,
            login,
            ca: text("ca")?,
            cert_and_key,
            lease: lease.unwrap_or(USUAL_LEASE),
        })
    }
}

fn url(node: &Node) -> Result<String, Fault> {
    match node.text()? {
        url if url.contains('@') => Err(node
            .fault("a password does not belong in this file", "use `user` and `password`, or `token`")
            .private()),
        url if url
            .split_once("://")
            .is_none_or(|(scheme, host)| matches!(scheme, "nats" | "tls") && !host.is_empty()) =>
        {
            Ok(url.to_owned())
        }
        _ => Err(node.fault("this is not the address of a NATS server", "start it with `nats://` or `tls://`")),
    }
}

impl Worker {
    pub(crate) fn read(node: &Node) -> Result<Self, Fault> {
        let fields = Fields::of(node, &OF_WORKER)?;
        let trusts = fields.read("trusts", |node| node.each(crate::keys::read))?.unwrap_or_default();
        let cache = fields.read("cache", |node| Limit::Output.read(node))?;
        Ok(Self {
            trusts: trusts.into_iter().collect(),
            cache_bytes: cache.map_or(USUAL_CACHE_BYTES, |size| size.floor()),
        })
    }
}

pub(crate) fn pool(node: &Node) -> Result<PoolName, Fault> {
    if !HAS_FEATURE {
        return Err(node.fault(format!("`runs_on` is not supported: {LACKS_FEATURE}"), GET_FEATURE));
    }
    PoolName::new(node.text()?).map_err(|cause| node.fault(cause, "name a pool as `mdos worker --pool` does"))
}
