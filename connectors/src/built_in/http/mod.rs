//! `connector: http`: its settings, and what it declares to the gate.

pub(super) mod run;

use std::ops::RangeInclusive;
use std::time::Duration;

use mdos_ledger::WorkPath;
use mdos_ledger::event::{Basis, Effect, When};
use mdos_workspace::budget::Limit;
use mdos_workspace::built_in::web::{headers, host_of, is_token, url};
use mdos_workspace::built_in::{
    Address, BuiltIn, Data, Fault, Fields, Keys, Mismatch, NamedFile, Node, Placeholders, Profile, Templates, Text,
    UrlError, Value, fixed, one_file_at_most, path, small_count,
};
use mdos_workspace::intent::{Context, Contract, Needs};
use mdos_workspace::manifest::Manifest;
use mdos_workspace::{ValueError, nearest};
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work};

settings! {
    "url" => "The address. Its host needs a `network` row in the policy",
    "method" => "Default: `GET`, or `POST` with a body",
    "query" => "Names and values to add to the address",
    "headers" => "Names and values",
    "basic_auth" => "`{user, password}`",
    "body" => "A body of text",
    "json" => "A body of JSON",
    "form" => "A body of form fields",
    "file" => "A body from a workspace file, or from `$MDOS_EVENT`",
    "expect" => "The statuses that count as success, such as `[200, 404]`. Default: `2xx`",
    "timeout" => "For one try, with its answer. Default: `2m`",
    "max_size" => "Of the answer's body. Default: `100MB`",
    "redirects" => "How many to follow. Default: 5",
    "retries" => "Further tries within the attempt, where they are safe. Default: 2",
    "ca" => "A workspace file of PEM certificates to trust, in place of the system's",
}

/// The methods that change nothing, according to RFC 9110 and WebDAV.
const SAFE_METHODS: [&str; 6] = ["GET", "HEAD", "OPTIONS", "TRACE", "PROPFIND", "REPORT"];
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Http {
    pub url: Text,
    pub method: String,
    pub query: Vec<(String, Text)>,
    pub headers: Vec<(String, Text)>,
    pub basic_auth: Option<(Text, Text)>,
    pub body: Option<Body>,
    pub expect: Vec<RangeInclusive<u16>>,
    pub timeout: Duration,
    pub max_bytes: u64,
    pub redirects: u32,
    pub retries: u32,
    pub ca: Option<WorkPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    Text(Text),
    Json(Data),
    Form(Vec<(String, Text)>),
    File(NamedFile),
}

impl Body {
    pub fn has_secret(&self) -> bool {
        match self {
            Self::Text(text) => text.has_secret(),
            Self::Json(data) => data.has_secret(),
            Self::Form(fields) => fields.iter().any(|(_, text)| text.has_secret()),
            Self::File(_) => false,
        }
    }
}

impl Connector for Http {
    const NAME: &str = "http";
    const SUMMARY: &str = "Sends one HTTP request";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn run(&self, work: &Work, findings: &mut Findings) -> Ended {
        run::run(self, work, findings)
    }

    fn read(with: &Node, _context: &Context<'_>) -> Result<Self, Fault> {
        let fields = Fields::of(with, &KEYS)?;
        let body = fields.one_of(&["body", "json", "form", "file"])?.map(|(key, node)| match (key, &node.value) {
            ("form", _) => Text::read_map(node, Placeholders::Both).map(Body::Form),
            ("file", _) => NamedFile::read(node).map(Body::File),
            ("body", Value::Scalar { .. }) => Text::read(node, Placeholders::Both).map(Body::Text),
            (_, Value::Scalar { text, .. }) if text.trim_start().starts_with("{\"") => {
                Text::read(node, Placeholders::Both).map(Body::Text)
            }
            _ => Data::read(node, Placeholders::Both).map(Body::Json),
        });
        let body = body.transpose()?;
        let method = fields.read("method", |node| method(node, body.is_some()))?;
        let address = fields.read("url", |node| url(node, Placeholders::Both))?;
        Ok(Self {
            url: address.ok_or_else(|| with.fault("`http` needs an address", "add `with: {url: \"https://…\"}`"))?,
            method: method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.to_owned()),
            query: fields.read("query", |node| Text::read_map(node, Placeholders::Both))?.unwrap_or_default(),
            headers: fields.read("headers", |node| headers(node, Placeholders::Both))?.unwrap_or_default(),
            basic_auth: fields.read("basic_auth", basic_auth)?,
            body,
            expect: fields.read("expect", statuses)?.unwrap_or_else(|| Vec::from([200..=299])),
            timeout: fields.read("timeout", Node::duration)?.unwrap_or(Duration::from_mins(2)),
            max_bytes: fields
                .read("max_size", |node| Limit::Output.read(node))?
                .map_or(100_000_000, |size| size.floor()),
            redirects: fields
                .read("redirects", |node| small_count(node).or_else(|fault| none(node).ok_or(fault)))?
                .unwrap_or(5),
            retries: fields.read("retries", small_count)?.unwrap_or(2),
            ca: fields.read("ca", path)?,
        })
    }
}

impl Http {
    pub fn is_safe(&self) -> bool {
        SAFE_METHODS.contains(&self.method.as_str())
    }

    /// Whether the URL's host depends on a filled-in value or a secret.
    pub fn has_open_host(&self) -> bool {
        !self.url.is_fixed() && Address::from_prefix(self.url.opening()).is_none()
    }
}

impl BuiltIn for Http {
    fn profile(&self) -> Profile<'_> {
        Profile {
            uses_listed_hosts_for_redirects: true,
            is_free_offline: true,
            has_variable_host: self.has_open_host(),
            ..Profile::default()
        }
    }

    fn mismatch(&self, contract: &Contract) -> Option<Mismatch> {
        one_file_at_most(contract, "the body of the answer")
    }

    fn warning(&self, contract: &Contract) -> Option<ValueError> {
        let uses_inputs = self.body.is_some() || self.ca.is_some() || contract.timing.when == When::Changed;
        let ignores_inputs = !self.is_safe() && !contract.inputs.is_empty() && !uses_inputs;
        ignores_inputs.then(|| ValueError::new("its inputs are not sent", "name the body with `file`"))
    }

    fn templates(&mut self) -> Templates<'_> {
        let mut parts =
            Templates { texts: vec![&mut self.url], inputs: self.ca.iter_mut().collect(), ..Templates::default() };
        parts.texts.extend(self.query.iter_mut().chain(&mut self.headers).map(|(_, text)| text));
        parts.texts.extend(self.basic_auth.iter_mut().flat_map(|(user, password)| [user, password]));
        match &mut self.body {
            Some(Body::Text(text)) => parts.texts.push(text),
            Some(Body::Json(data)) => parts.texts.extend(data.texts()),
            Some(Body::Form(fields)) => parts.texts.extend(fields.iter_mut().map(|(_, text)| text)),
            Some(Body::File(file)) => parts.inputs.extend(file.input()),
            None => {}
        }
        parts
    }

    fn manifest(&self, own: &Needs) -> Result<Manifest, UrlError> {
        let effect = Some(if self.is_safe() { Effect::Read } else { Effect::Write });
        let mut manifest = Manifest { effect, basis: Basis::Observed, ..Manifest::strictest() };
        let Some(address) = host_of(&self.url, own)? else { return Ok(manifest) };
        // If the intent lists hosts in `needs.network`, a caller's value may select only one of those.
        let is_listed = own.has_open_network() || own.network.iter().any(|granted| granted.admits(&address.endpoint()));
        if self.has_open_host() && !own.network.is_empty() && !is_listed {
            return Err(UrlError::UnlistedHost(address.endpoint()));
        }
        manifest.needs.network.push(address.endpoint());
        manifest.needs.network.extend(address.secured().filter(|_| self.redirects > 0 && !is_listed));
        Ok(manifest)
    }
}

fn method(node: &Node, has_body: bool) -> Result<String, Fault> {
    let method = fixed(node)?.trim().to_uppercase();
    match nearest(&method, ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"]) {
        Some(meant) if meant != method => {
            Err(node.fault(format!("unknown method `{method}`"), format!("did you mean `{meant}`?")))
        }
        _ if !is_token(&method) || method == "CONNECT" => {
            Err(node.fault("this is not a method", "write one such as `POST`"))
        }
        _ if has_body && matches!(&*method, "GET" | "HEAD" | "TRACE") => {
            Err(node.fault(format!("a {method} has no body"), "use `query`, or another method"))
        }
        _ => Ok(method),
    }
}

fn basic_auth(node: &Node) -> Result<(Text, Text), Fault> {
    let fields = Fields::of(node, &Keys { known: &["user", "password"] })?;
    let part = |key| fields.read(key, |node| Text::read(node, Placeholders::Both)).map(Option::unwrap_or_default);
    Ok((part("user")?, part("password")?))
}

fn none(node: &Node) -> Option<u32> {
    (node.boolean().ok() == Some(false)).then_some(0)
}

fn statuses(node: &Node) -> Result<Vec<RangeInclusive<u16>>, Fault> {
    let unfit = |node: &Node| node.fault("this is not a status", "write one such as `200`, or a class such as `2xx`");
    let status = |node: &Node| {
        let text = node.text()?.to_lowercase();
        let bound = |digit| text.replace('x', digit).parse().ok().filter(|status| (200..600).contains(status));
        let is_whole_class = !text.trim_end_matches('x').contains('x');
        bound("0").zip(bound("9")).filter(|_| is_whole_class).map(|(low, high)| low..=high).ok_or_else(|| unfit(node))
    };
    Some(node.each(status)?).filter(|all| !all.is_empty()).ok_or_else(|| unfit(node))
}
