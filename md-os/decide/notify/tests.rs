//! Tables of what a channel is told, and when.

use std::time::Duration;

use mdos_ledger::event::{Ended, Event, Invalid, Notified, Overdue, Runner, SessionStart};
use mdos_ledger::{ChannelId, Code, Digest, Reason};
use mdos_workspace::notify::{Channel, Transport};

use super::{Outbox, problems};
use crate::fixture::{Fixture, at, path};

struct Case {
    fixture: Fixture,
    channel: Channel,
}

impl Case {
    fn new(remind: Option<Duration>) -> Self {
        let transport = Transport::Command(vec!["true".to_owned()]);
        let channel = Channel { id: ChannelId::new("command-1").unwrap(), transport, ca: None, remind };
        let mut case = Self { fixture: Fixture::new(""), channel };
        let start = SessionStart {
            version: String::new(),
            runner: Runner { name: String::new(), machine: None },
            timezone: String::new(),
            utc_offset: 0,
            now_given: false,
            reports: 0,
            channels: vec![case.channel.id.clone()],
        };
        case.record(Event::SessionStart(start));
        case
    }

    fn record(&mut self, event: Event) {
        self.fixture.record(&Digest::of_json(&self.fixture.state.head.seq).into(), event);
    }

    fn outbox(&self) -> Outbox<'_> {
        Outbox::of(&self.channel, &self.fixture.state, self.fixture.now).unwrap()
    }

    /// Plays one step, and returns the names in the message if the step is `send`.
    fn play(&mut self, step: &str) -> Option<String> {
        let intent = self.fixture.intent.id.clone();
        let ended = Ended::because(&intent, Reason::new(Code::ExitCode, "why"));
        let event = match step {
            "fail" => Event::Failed(ended),
            "lie" => Event::Unverified(ended),
            "late" => Event::IntentOverdue(Overdue { intent, reason: "late".to_owned() }),
            "break" => {
                Event::IntentInvalid(Invalid { intent, source: path("intents/job.md"), reason: "typo".to_owned() })
            }
            "mend" | "pause" => {
                let seen = self.fixture.state.intents[&intent].seen.clone().unwrap();
                Event::IntentSeen(mdos_ledger::event::Seen { enabled: step == "mend", ..seen })
            }
            "down" => Event::NotifyFailed(self.outbox().failure(false, "down")),
            "send" => return Some(self.send().unwrap_or_default()),
            time => {
                self.fixture.now = at(time);
                return None;
            }
        };
        self.record(event);
        None
    }

    fn send(&mut self) -> Option<String> {
        let batch = self.outbox().batch("root")?;
        let sent = Notified {
            channel: self.channel.id.clone(),
            title: String::new(),
            through: Some(batch.through),
            reminder: batch.is_reminder,
            buttons: None,
        };
        self.record(Event::Notified(sent));
        let body = batch.message.body(1000);
        Some(body.lines().map(|line| line.rsplit_once(": ").unwrap().0).collect::<Vec<_>>().join(", "))
    }
}

#[test]
fn a_channel_is_told_of_what_is_new() {
    for (steps, messages) in [
        ("fail send fail send", ["failed job", ""]),
        ("fail send lie send", ["failed job", "unverified job"]),
        ("fail late send send", ["failed job, overdue job", ""]),
        ("break send mend send", ["invalid job", "recovered job"]),
        ("fail send pause send", ["failed job", "recovered job"]),
        ("break mend send send", ["invalid job, recovered job", ""]),
        ("break send mend break send", ["invalid job", "invalid job"]),
        ("late send pause mend send", ["overdue job", "overdue job"]),
        ("fail down send 07:01 send", ["", "failed job"]),
        ("fail 09:00 down 07:00 send send", ["failed job", ""]),
    ] {
        let mut case = Case::new(None);
        assert_eq!(steps.split(' ').filter_map(|step| case.play(step)).collect::<Vec<_>>(), messages, "{steps}");
    }
}

#[test]
fn a_reminder_repeats_what_has_been_open_for_its_period() {
    let mut case = Case::new(Some(Duration::from_hours(2)));
    let steps = "08:00 fail send 09:59 send 10:00 send 11:00 late send 12:00 send pause send 20:00 send";
    let messages: Vec<_> = steps.split(' ').filter_map(|step| case.play(step)).collect();
    let both = "still: failed job, still: overdue job";
    assert_eq!(
        messages,
        ["failed job", "", "still: failed job", "overdue job", both, "recovered job, recovered job", ""]
    );
}

#[test]
fn the_pause_doubles_up_to_an_hour_and_a_lasting_failure_needs_a_person() {
    let mut case = Case::new(None);
    case.play("fail");
    let mut pauses = Vec::new();
    for _ in 0..9 {
        let failed = case.outbox().failure(false, "down");
        let retry_at = failed.retry_at;
        case.record(Event::NotifyFailed(failed));
        let found = problems(std::slice::from_ref(&case.channel), &case.fixture.state, case.fixture.now);
        pauses.push((retry_at.duration_since(case.fixture.now).as_secs(), found.len()));
        case.fixture.now = retry_at;
    }
    assert_eq!(pauses, [(30, 0), (60, 0), (120, 0), (240, 0), (480, 0), (960, 1), (1920, 1), (3600, 1), (3600, 1)]);
}
