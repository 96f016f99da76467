//! One body that suits the incoming webhooks of Slack and Mattermost, which read `text`, and Discord, which reads
//! `content`.

use mdos_ledger::text::clip;
use mdos_workspace::built_in::Address;
use serde_json::json;

use super::{Http, SendError};

/// With its title and its fence, a body of this size fits Discord's 2,000 characters.
pub const MAX_BODY_BYTES: usize = 1700;
const MAX_FENCED_BYTES: usize = 1980;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub fn send(http: &Http, address: &str, title: &str, body: &str) -> Result<(), SendError> {
    let address = Address::parse(address).map_err(SendError::BadAddress)?;
    let content = fenced(&format!("{title}\n{body}"));
    // Slack reads `<…>` as a mention or a link even in a code block.
    let text = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let json = json!({"text": text, "content": content, "allowed_mentions": {"parse": []}});
    http.post(&address.to_string(), None, "application/json", &json.to_string())
}

/// The three chats share no way of escaping markup, but each shows a code block as it is. A zero-width space keeps the
/// text from ending that block, and from calling on a whole channel.
fn fenced(text: &str) -> String {
    let mut inert = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let starts_mention = character == '@' && !inert.ends_with(char::is_alphanumeric);
        inert.push(character);
        if starts_mention || character == '`' && characters.peek() == Some(&'`') {
            inert.push(ZERO_WIDTH_SPACE);
        }
    }
    format!("```\n{}\n```", clip(&inert, MAX_FENCED_BYTES))
}
