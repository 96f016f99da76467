//! Enables or pauses an intent, by changing that one key in its file.

use anyhow::Result;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::switch::with_enabled;
use serde::Serialize;

use super::lookup::{find_intent, intent_gone};
use crate::cycle::DryRun;
use crate::observe::RunContext;
use crate::publish::edit_note;
use crate::root::{Root, usage};

#[derive(Serialize)]
pub struct Switched {
    pub intent: IntentId,
    pub source: WorkPath,
    pub enabled: bool,
    /// `false` if the intent was in that state already.
    pub changed: bool,
}

pub fn switch(root: &Root, id: &str, enabled: bool) -> Result<Switched> {
    let context = RunContext::new(root, None);
    let DryRun { scan, recorder, .. } = DryRun::of(&context)?;
    let (id, _) = find_intent(root, &recorder.state, id)?;
    let intent = scan.workspace.intents.get(id);
    let broken = scan.workspace.broken.iter().find(|broken| broken.id == *id).map(|broken| &broken.source);
    let source = intent.map(|intent| &intent.source).or(broken);
    let source = source.ok_or_else(|| intent_gone(id))?;
    let mut switched = Switched { intent: id.clone(), source: source.clone(), enabled, changed: false };
    if intent.is_none_or(|intent| intent.enabled != enabled) {
        switched.changed =
            edit_note(&root.layout, &root.layout.workspace.join(source), |bytes| with_enabled(bytes, enabled))?;
        if !switched.changed {
            let cause = format!("the front matter of {source} cannot be changed safely");
            return Err(usage(cause, format!("write `enabled: {enabled}` there yourself")));
        }
    }
    Ok(switched)
}
