//! Sends one channel what is due, and records how that went. A crash between the two sends a message again.

use anyhow::Result;
use mdos_decide::notify::Batch;
use mdos_ledger::event::{Event, Notified};

use super::sender::{ChannelFailure, Sender};
use super::{Exchange, has_buttons, root_name};

impl Exchange<'_> {
    pub(super) fn deliver(&self) -> Result<()> {
        match self.send_due() {
            Err(error) => self.record_failure(false, &error.downcast::<ChannelFailure>()?),
            sent => sent,
        }
    }

    fn send_due(&self) -> Result<()> {
        let due = self.look(|outbox| {
            let batch = outbox.batch(&root_name(self.root));
            let is_reminder = batch.as_ref().is_some_and(|batch| batch.is_reminder);
            let requests = outbox.lacking_buttons(is_reminder).into_iter().filter(|_| outbox.may_send());
            (batch, requests.cloned().collect::<Vec<_>>())
        });
        let (mut batch, mut requests) = due.unwrap_or_default();
        if !requests.is_empty() && !has_buttons(self.root, self.channel) {
            requests.clear();
        }
        if batch.is_none() && requests.is_empty() {
            return Ok(());
        }
        // No promise rests on this sync, but a message should not tell of what a power cut could take back.
        self.cycle.recorder().sync()?;
        let sender = Sender::open(self.root, self.channel)?;
        let requests: Vec<_> = requests.iter().filter_map(|operation| self.describe_request(operation)).collect();
        // The message with the buttons says all that a batch of that one request would.
        let is_covered = |batch: &mut Batch| {
            requests.iter().any(|request| Some(&request.operation) == batch.message.only_request.as_ref())
        };
        let mut covered = batch.take_if(is_covered);
        if let Some(batch) = batch {
            sender.send(&batch.message)?;
            self.record(Event::Notified(self.sent(batch.message.title.clone(), Some(batch))))?;
        }
        for request in &requests {
            let buttons = Some(self.send_with_buttons(&sender, request)?);
            let batch = covered.take_if(|batch| batch.message.only_request.as_ref() == Some(&request.operation));
            self.record(Event::Notified(Notified { buttons, ..self.sent(request.title.clone(), batch) }))?;
        }
        Ok(())
    }

    fn sent(&self, title: String, batch: Option<Batch>) -> Notified {
        Notified {
            channel: self.channel.id.clone(),
            title,
            through: batch.as_ref().map(|batch| batch.through),
            reminder: batch.is_some_and(|batch| batch.is_reminder),
            buttons: None,
        }
    }
}
