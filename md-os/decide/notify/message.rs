//! The words of a notification.

use mdos_ledger::event::WorkState;
use mdos_ledger::state::{Notice, NoticeKind};
use mdos_ledger::text::{clip, listing, plain};
use mdos_ledger::{Code, OperationId};

const MAX_TITLE_BYTES: usize = 200;
const MAX_REASON_BYTES: usize = 500;

#[derive(Clone)]
pub struct Message {
    /// One line.
    pub title: String,
    /// The name and the details of each thing.
    items: Vec<(String, String)>,
    /// Something in it needs a person.
    pub is_alert: bool,
    /// Set if all that the message says is that this operation asks for approval.
    pub only_request: Option<OperationId>,
}

/// The word that comes before a notice's subject.
fn label(notice: &Notice) -> String {
    match (notice.kind, notice.state) {
        (NoticeKind::Recovery { from: WorkState::AwaitingApproval }, WorkState::Idle) => "answered".to_owned(),
        (NoticeKind::Recovery { from: WorkState::AwaitingApproval }, state) => state.to_string(),
        (NoticeKind::Recovery { .. }, _) => "recovered".to_owned(),
        (NoticeKind::Alert, _) if notice.code == Code::Overdue => "overdue".to_owned(),
        (NoticeKind::Alert, state) if !state.needs_person() => "look at".to_owned(),
        (_, state) => state.to_string().replace('_', " "),
    }
}

fn item(notice: &Notice, prefix: &str) -> (String, String) {
    let label = label(notice);
    let reason = notice.reason.strip_prefix(&format!("{label}: ")).unwrap_or(&notice.reason);
    let mut details = clip(&plain(reason), MAX_REASON_BYTES);
    // Several requests of one intent may wait, so an answer says which it is for.
    if let (NoticeKind::Recovery { from: WorkState::AwaitingApproval }, Some(operation)) =
        (notice.kind, &notice.operation)
    {
        details += &format!(" (operation {operation})");
    }
    details.extend(notice.result.iter().map(|text| format!("\n{text}")));
    (format!("{prefix}{label} {}", notice.topic.subject), details)
}

impl Message {
    /// A message about one thing that the ledger does not have.
    pub fn single(root: &str, name: &str, details: &str, is_alert: bool) -> Self {
        Self {
            title: Self::title(root, name),
            items: vec![(name.to_owned(), details.to_owned())],
            is_alert,
            only_request: None,
        }
    }

    pub fn title(root: &str, text: &str) -> String {
        clip(&plain(&format!("mdos ({root}): {text}")), MAX_TITLE_BYTES)
    }

    /// `repeats` were told before and are still open. `dropped` did not fit the queue.
    pub(super) fn of(root: &str, news: &[&Notice], repeats: &[&Notice], dropped: usize) -> Self {
        let mut items: Vec<_> = news.iter().map(|notice| item(notice, "")).collect();
        items.extend(repeats.iter().map(|notice| item(notice, "still: ")));
        items.extend((dropped > 0).then(|| (format!("{dropped} earlier notices"), "`mdos log` shows them".to_owned())));
        let number = |is_kind: fn(&NoticeKind) -> bool| news.iter().filter(|notice| is_kind(&notice.kind)).count();
        let alerts = number(|kind| *kind == NoticeKind::Alert);
        let counts = [
            (alerts, if alerts == 1 { "needs you" } else { "need you" }),
            (repeats.len(), "still open"),
            (number(|kind| matches!(kind, NoticeKind::Recovery { .. })), "resolved"),
            (number(|kind| *kind == NoticeKind::Result), "done"),
        ];
        let counts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        let only = news.iter().chain(repeats).next().filter(|_| items.len() == 1);
        let only_request =
            only.filter(|notice| notice.kind == NoticeKind::Alert && notice.state == WorkState::AwaitingApproval);
        Self {
            title: Self::title(root, &if only.is_some() { items[0].0.clone() } else { counts.join(", ") }),
            items,
            is_alert: alerts + repeats.len() > 0,
            only_request: only_request.and_then(|notice| notice.operation.clone()),
        }
    }

    /// A line for each thing, without control characters.
    pub fn body(&self, max_bytes: usize) -> String {
        listing(&self.items, max_bytes)
    }
}
