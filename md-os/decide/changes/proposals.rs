//! Which of the checkboxes in a job's files are the job's own, and so only proposals.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::event::Proposed;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::agenda::{Signature, Vault, items, requests_in};

/// A note that a job has changed. A note that it has moved appears twice: emptied at its old path, and new at the other.
pub struct NoteVersions {
    pub path: WorkPath,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

/// One line that opts in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    /// Everything about the line but its indentation, so that a changed date or box makes another request.
    text: Vec<u8>,
    signature: Signature,
    /// The line is an item where it stands, and not only when it is read alone.
    is_item: bool,
}

/// Each line is read both where it stands and alone, since an edit around it can hide it or change its fields.
fn requests(note: &WorkPath, bytes: &[u8]) -> Vec<Request> {
    let of_items = items(note, bytes, &Vault::default()).into_iter().filter(|item| item.fields.is_opted_in());
    let mut found: Vec<_> = of_items
        .map(|item| Request {
            text: format!("{}{}", item.status, item.text).into_bytes(),
            signature: Signature::of(&item.fields),
            is_item: true,
        })
        .collect();
    found.extend(requests_in(bytes).into_iter().map(|signature| Request {
        text: Vec::new(),
        signature,
        is_item: false,
    }));
    found
}

fn written(signature: Signature, known: &BTreeSet<Digest>) -> Proposed {
    Proposed { call: signature.call, line: Some(signature.line).filter(|line| !known.contains(line)), from: None }
}

/// For a file that a job wrote whole. A line in `known` exists in a person's note too, and stays theirs there.
pub fn proposals_in_output(note: &WorkPath, bytes: &[u8], known: &BTreeSet<Digest>) -> Vec<Proposed> {
    let signatures: BTreeSet<_> = requests(note, bytes).into_iter().map(|request| request.signature).collect();
    signatures.into_iter().map(|signature| written(signature, known)).collect()
}

/// The requests that are new in each note. One that another of the notes has lost was moved, and not written.
pub fn proposals_in_edits(
    notes: impl Iterator<Item = NoteVersions>,
    known: &BTreeSet<Digest>,
) -> BTreeMap<WorkPath, Vec<Proposed>> {
    let mut added = Vec::new();
    let mut removed = BTreeMap::<Request, Vec<WorkPath>>::new();
    for NoteVersions { path, before, after } in notes {
        let mut counts = BTreeMap::<_, isize>::new();
        requests(&path, &after).into_iter().for_each(|request| *counts.entry(request).or_default() += 1);
        requests(&path, &before).into_iter().for_each(|request| *counts.entry(request).or_default() -= 1);
        for (request, count) in counts {
            let paths = std::iter::repeat_n(path.clone(), count.unsigned_abs());
            match count > 0 {
                true => added.extend(paths.map(|path| (path, request.clone()))),
                false => removed.entry(request).or_default().extend(paths),
            }
        }
    }
    let mut proposals = BTreeMap::<_, Vec<_>>::new();
    for (path, request) in added {
        let from = removed.get_mut(&request).and_then(Vec::pop);
        let proposed = match from {
            None => written(request.signature, known),
            // A line that could not run where it was, as in a template, must not come to run by being moved.
            Some(from) => {
                let Signature { call, line } = request.signature;
                Proposed { call, line: None, from: known.contains(&line).then_some(from) }
            }
        };
        let of_note = proposals.entry(path).or_default();
        if of_note.last() != Some(&proposed) {
            of_note.push(proposed);
        }
    }
    proposals
}
