//! The enums whose names appear in files, ledger entries and messages.

use borsh::{BorshDeserialize, BorshSerialize};

/// Defines an enum whose variants each have one fixed string, for serialization and display.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),*];
        }

        $crate::described!($name, {"enum": [$($word),*]});

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    };
}

words! {
    /// Where an intent or an operation stands.
    #[derive(BorshSerialize, BorshDeserialize)]
    WorkState {
        Idle = "idle",
        Waiting = "waiting",
        Invalid = "invalid",
        Denied = "denied",
        AwaitingApproval = "awaiting_approval",
        /// `operation.started` is durable, and no end is.
        Running = "running",
        /// Gated, executed, verified and committed.
        Done = "done",
        Failed = "failed",
        /// The job claimed success, and the evidence did not bear it out.
        Unverified = "unverified",
        /// An outside effect may or may not have happened.
        Unknown = "unknown",
        Cancelled = "cancelled",
    }
}

impl WorkState {
    /// The states behind exit code 1.
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Invalid | Self::Denied | Self::Failed | Self::Unverified | Self::Unknown)
    }

    pub fn needs_person(self) -> bool {
        self.is_trouble() || self == Self::AwaitingApproval
    }
}

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    When {
        Once = "once",
        Manual = "manual",
        Changed = "changed",
        Attention = "attention",
        Schedule = "schedule",
        Each = "each",
    }
}

words! {
    /// What an operation does to the world beyond its stage, mildest first.
    #[derive(BorshSerialize, BorshDeserialize)]
    Effect {
        None = "none",
        Read = "read",
        Write = "write",
    }
}

words! {
    /// Where an artifact's content came from, most certain first.
    #[derive(BorshSerialize, BorshDeserialize)]
    Basis {
        Stated = "stated",
        Observed = "observed",
        Inferred = "inferred",
    }
}

words! {
    /// The evidence that an operation is `done`.
    #[derive(BorshSerialize, BorshDeserialize)]
    Evidence {
        Outputs = "outputs",
        Schema = "schema",
        VerifyBlock = "verify",
        ExitCode = "exit-code",
        Person = "person",
        Reconcile = "reconcile",
        Changes = "changes",
        Branch = "branch",
    }
}

words! {
    /// The check that holds an operation back, in the order in which they are made.
    #[derive(BorshSerialize, BorshDeserialize)]
    Check {
        Semantic = "semantic",
        Policy = "policy",
        /// An input taken from another intent must be that intent's verified output.
        Epistemic = "epistemic",
        State = "state",
        Approval = "approval",
        Capability = "capability",
        /// The intent's own `check` block.
        Precondition = "precondition",
    }
}

words! {
    /// What the proxy did with a connection.
    #[derive(BorshSerialize, BorshDeserialize)]
    ConnectionOutcome {
        Connected = "connected",
        NotGranted = "not_granted",
        /// A public name led to a local address.
        LocalAddress = "local_address",
        Unreachable = "unreachable",
        TooMany = "too_many",
    }
}

impl ConnectionOutcome {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Connected => "it is granted",
            Self::NotGranted => "it is not in `needs.network`",
            Self::LocalAddress => "its name leads to a local address",
            Self::Unreachable => "it cannot be reached",
            Self::TooMany => "too many are open at once",
        }
    }
}
