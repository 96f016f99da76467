//! The payloads that a state holds, as a snapshot has them. Those that are rare go as JSON.

use super::*;
use crate::occasion::{Alert, Checkbox, Facts, ItemKey, Occasion};
use crate::{Endpoint, stow};

stow!(json Param, Held, Packed, Append, Move, Proposed, Connections, Withheld, Endpoint, Facts, Alert);
stow!(json Runner, Problem, Invalid, Undoing, Undone, Grant, ToolSeen, Reading, Memo, Lease);

stow! {
    Seen {
        intent, source, title, when, enabled, contract, behaviour, script, renamed_from, schedule, project, from, on_failure,
        on_recovery,
    }
}
stow!(Occasion { cause, params, slot, file, facts, checkbox, agent });
stow!(Checkbox { key, line, text, closed, also_in });
stow!(ItemKey { what, note });
stow! {
    Started {
        intent, source, occasion, date, slot, once_key, moves, attempt, idempotency_key, contract, connector, params, effect,
        idempotent, reconciles, inputs, context, memory_sha256, allowed_by, approval, granted, reserved, enforced,
        worker,
    }
}
stow!(Granted { read, write, network, secrets, memory, home, unconfined });
stow!(Inputs { count, digest, basis, files, list });
stow!(FileDigest { path, sha256 });
stow!(Enforced { landlock_abi, seccomp, signals, namespaces });
stow!(Committed { intent, evidence, artifacts, moves, run });
stow!(Artifact { path, sha256, bytes, basis, executable, replaces, replaces_edit, spares_existing, append, proposes });
stow!(Run { duration_ms, log, message, usage, spent, connections, worker, killed_processes });
stow!(Spent { amount, how });
stow!(Published { intent, displaced, withheld, moved_to });
stow!(Ended { intent, reason, code, retryable, retry_at, not_before, run });
