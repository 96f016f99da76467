//! Names that end up in paths. Each is checked when it is made, also when it is read from a ledger or an inbox.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::Digest;

// Each entry of the ledger has several names, and `SmolStr` parses and copies a short one without allocating.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $check:path) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
        #[serde(try_from = "SmolStr")]
        pub struct $name(SmolStr);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Result<Self, &'static str> {
                Self::try_from(SmolStr::new(text))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<SmolStr> for $name {
            type Error = &'static str;

            fn try_from(text: SmolStr) -> Result<Self, Self::Error> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// The name of an intent, and of its page among the reports.
    IntentId, check_intent
);
checked_name!(
    /// One occurrence of an intent: the `trace_id` of its events.
    OperationId, check_token
);
checked_name!(
    /// One cycle.
    SessionId, check_token
);
checked_name!(
    /// A relative path with `/` between its parts, which cannot escape the workspace.
    WorkPath, check_path
);

checked_name!(
    /// What follows `agent:` in the source of a policy row.
    AgentName, check_agent
);
checked_name!(
    /// One entry of the memory.
    MemoId, check_token
);

checked_name!(
    /// The pool of workers that an intent `runs_on`.
    PoolName, check_pool
);
checked_name!(
    /// The display name of a worker.
    WorkerName, check_worker
);
checked_name!(
    /// A random name for an offer, a claim or a worker.
    Ticket, check_token
);
checked_name!(
    /// One entry of `notify` in the settings: its kind, and a short digest of its address.
    ChannelId, check_token
);

checked_name!(
    /// A branch of a Git repository, without `refs/heads/`.
    BranchName, check_branch
);
checked_name!(
    /// The hash by which Git names a commit.
    CommitId, check_commit
);

const MAX_ID_BYTES: usize = 240;
const MAX_PATH_BYTES: usize = 2048;

fn check_intent(text: &str) -> Result<(), &'static str> {
    if text.is_empty() || text.len() > MAX_ID_BYTES {
        Err("an id is 1 to 240 bytes long")
    } else if text.starts_with('.') || text.contains(['/', '\\']) || text.contains(char::is_control) {
        Err("an id cannot start with `.` or contain a slash or a control character")
    } else {
        Ok(())
    }
}

fn check_token(text: &str) -> Result<(), &'static str> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if plain && (1..=64).contains(&text.len()) { Ok(()) } else { Err("an id is 1 to 64 letters, digits and hyphens") }
}

fn check_pool(text: &str) -> Result<(), &'static str> {
    check_token(&text.replace('_', "-")).map_err(|_| "a pool's name is 1 to 64 ASCII letters, digits, `-` and `_`")
}

fn check_worker(text: &str) -> Result<(), &'static str> {
    check_token(&text.replace(['_', '.'], "-"))
        .map_err(|_| "a worker's name is 1 to 64 ASCII letters, digits, `-`, `_` and `.`")
}

fn check_agent(text: &str) -> Result<(), &'static str> {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "-_ ".contains(c)) && text.trim() == text;
    if plain && (1..=100).contains(&text.len()) {
        Ok(())
    } else {
        Err("an agent's name is 1 to 100 bytes of letters, digits, spaces, `-` and `_`")
    }
}

fn check_path(text: &str) -> Result<(), &'static str> {
    if text.starts_with('/') {
        Err("the path is absolute")
    } else if text.len() > MAX_PATH_BYTES {
        Err("the path is longer than 2048 bytes")
    } else if text.contains('\0') {
        Err("the path contains a NUL character")
    } else if text.split('/').any(|part| part == "..") {
        Err("the path contains `..`")
    } else if text.split('/').any(|part| part.is_empty() || part == ".") {
        Err("the path has an empty part")
    } else {
        Ok(())
    }
}

/// The rules of `git check-ref-format --branch`.
fn check_branch(text: &str) -> Result<(), &'static str> {
    let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    if text.len() > MAX_ID_BYTES {
        Err("the name of a branch is at most 240 bytes long")
    } else if text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || text.contains("..")
        || text.contains("@{")
    {
        Err("the name of a branch cannot have a space, `..`, `@{` or any of `~^:?*[\\`")
    } else if text.split('/').any(is_bad_part)
        || text.starts_with('-')
        || text.ends_with('.')
        || matches!(text, "HEAD" | "@")
    {
        Err("Git does not allow this name for a branch")
    } else {
        Ok(())
    }
}

fn check_commit(text: &str) -> Result<(), &'static str> {
    let is_hash = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { Ok(()) } else { Err("the id of a commit is 40 or 64 hexadecimal digits") }
}

impl BranchName {
    pub fn reference(&self) -> String {
        format!("refs/heads/{self}")
    }
}

impl IntentId {
    /// The nearest valid id, so that a file whose name cannot be one is still listed as invalid.
    pub fn nearest(text: &str) -> Self {
        let text = text.replace(|c: char| c.is_control() || c == '/' || c == '\\', "_");
        Self::new(&text[..text.floor_char_boundary(MAX_ID_BYTES)])
            .unwrap_or_else(|_| Self(Digest::of(&text).short().into()))
    }
}

impl From<Digest> for OperationId {
    fn from(digest: Digest) -> Self {
        Self(digest.short().into())
    }
}

impl From<Digest> for Ticket {
    fn from(digest: Digest) -> Self {
        Self(digest.to_string()[..32].into())
    }
}

impl From<Digest> for MemoId {
    fn from(digest: Digest) -> Self {
        Self(digest.short().into())
    }
}

impl AgentName {
    pub const PREFIX: &str = "agent:";

    /// The agent that answers unless another is named.
    pub fn usual() -> Self {
        Self("default".into())
    }

    /// The source by which policy rows match this agent: `agent:NAME`.
    pub fn source(&self) -> WorkPath {
        WorkPath(format!("{}{self}", Self::PREFIX).into())
    }
}

impl From<Digest> for SessionId {
    fn from(digest: Digest) -> Self {
        Self(digest.short().into())
    }
}

impl WorkPath {
    /// The path for a file whose own name is taken: that name, with a part of its digest.
    pub fn with_digest(&self, digest: crate::Digest) -> Self {
        let path: &Path = self.as_ref();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("{}-{}", &stem[..stem.floor_char_boundary(200)], digest.short());
        let unique = path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default());
        Self::new(unique.to_string_lossy()).unwrap_or_else(|_| self.clone())
    }

    /// `path` relative to the folder `base`.
    pub fn below(base: &Path, path: &Path) -> Result<Self, &'static str> {
        let relative = path.strip_prefix(base).map_err(|_| "the path is outside the workspace")?;
        Self::new(relative.to_str().ok_or("the name is not UTF-8")?)
    }

    pub fn is_within(&self, folder: &WorkPath) -> bool {
        self.as_ref().starts_with(folder)
    }
}

impl AsRef<Path> for WorkPath {
    fn as_ref(&self) -> &Path {
        Path::new(self.as_str())
    }
}
