//! Publishes to an ntfy topic, and reads the topic to which its buttons post. Messages go as JSON, so no text of a job
//! is ever in a header.

use mdos_workspace::notify::Topic;
use serde::Deserialize;
use serde_json::json;

use super::{Http, SendError, bearer};

/// ntfy turns a message of more than 4,096 bytes into an attachment, and limits the JSON around it to twice that.
pub const MAX_BODY_BYTES: usize = 3000;
const MAX_POLL_BYTES: u64 = 8 << 20;

pub struct Ntfy {
    pub http: Http,
    pub topic: Topic,
    pub token: Option<String>,
    pub reply: Topic,
    /// Each button carries this token, so whoever reads the topic has it.
    pub reply_token: Option<String>,
}

pub struct Button<'a> {
    pub label: &'static str,
    /// What the button posts to the reply topic.
    pub body: &'a str,
}

#[derive(Deserialize)]
struct Polled {
    event: String,
    #[serde(default)]
    message: String,
}

impl Ntfy {
    pub fn publish(&self, title: &str, body: &str, is_alert: bool, buttons: &[Button<'_>]) -> Result<(), SendError> {
        let headers: serde_json::Value =
            self.reply_token.iter().map(|token| ("Authorization", bearer(token))).collect();
        let action = |Button { label, body }: &Button<'_>| {
            json!({
                "action": "http",
                "label": label,
                "url": self.reply.public_url(),
                "method": "POST",
                "headers": headers,
                "body": body,
                "clear": true,
            })
        };
        let json = json!({
            "topic": self.topic.name,
            "title": title,
            "message": body,
            "priority": if is_alert { 4 } else { 3 },
            "actions": buttons.iter().map(action).collect::<Vec<_>>(),
        });
        self.http.post(&self.topic.publish_url(), self.token.as_deref(), "application/json", &json.to_string())
    }

    /// Posts to the reply topic as a button would.
    pub fn press(&self, body: &str) -> Result<(), SendError> {
        self.http.post(&self.reply.public_url(), self.reply_token.as_deref(), "text/plain", body)
    }

    /// The text of each message that the server still has in the reply topic.
    pub fn replies(&self) -> Result<Vec<String>, SendError> {
        let token = self.token.as_deref().filter(|_| self.reply.is_on_server_of(&self.topic));
        let lines = self.http.get(&self.reply.poll_url(), token.or(self.reply_token.as_deref()), MAX_POLL_BYTES)?;
        let polled: Result<Vec<Polled>, _> = serde_json::Deserializer::from_str(&lines).into_iter().collect();
        let polled = polled.map_err(|_| SendError::BadAnswer("it is not a list of ntfy messages".to_owned()))?;
        Ok(polled.into_iter().filter(|polled| polled.event == "message").map(|polled| polled.message).collect())
    }
}
