//! Tells the channels of `notify` what needs a person, and takes in the answers that come back.

mod buttons;
pub mod channels;
mod delivery;
pub mod failed_cycle;
mod sender;

use anyhow::Result;
use mdos_decide::notify::{self, Outbox};
use mdos_ledger::event::Event;
use mdos_workspace::notify::{Channel, Transport};
use mdos_workspace::policy::{DecisionPlace, Policy};

use crate::cycle::{Cycle, Notifier};
use crate::root::Root;
use sender::ChannelFailure;

pub struct ChannelNotifier;

/// One channel in one cycle. The ledger is not locked while a server is asked.
struct Exchange<'a> {
    cycle: &'a Cycle<'a>,
    root: &'a Root,
    channel: &'a Channel,
}

impl Notifier for ChannelNotifier {
    fn collect_replies(&self, cycle: &Cycle<'_>) -> Result<bool> {
        Ok(for_each_channel(cycle, Exchange::collect_replies)?.contains(&true))
    }

    fn deliver(&self, cycle: &Cycle<'_>) -> Result<()> {
        let channels = &cycle.context.root.settings.notify;
        if notify::has_uninformed_channel(channels, &cycle.recorder().state) {
            cycle.recorder().trace()?;
        }
        for_each_channel(cycle, Exchange::deliver)?;
        let problems = notify::problems(channels, &cycle.recorder().state, cycle.context.clock.now());
        if !problems.is_empty() {
            problems.into_iter().try_for_each(|event| cycle.recorder().record_session_event(event))?;
            // The other channels are told at once that one has begun or ceased to fail.
            for_each_channel(cycle, Exchange::deliver)?;
        }
        Ok(())
    }
}

/// Serves the channels at the same time, so that one which hangs does not delay the others.
fn for_each_channel<'a, T: Send>(cycle: &'a Cycle<'a>, serve: fn(&Exchange<'a>) -> Result<T>) -> Result<Vec<T>> {
    let root = cycle.context.root;
    let exchanges = root.settings.notify.iter().map(|channel| Exchange { cycle, root, channel });
    std::thread::scope(|scope| {
        let threads: Vec<_> = exchanges.map(|exchange| scope.spawn(move || serve(&exchange))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow::anyhow!("a channel met a bug in mdos"))))
            .collect()
    })
}

/// The name by which a reader tells this root from others.
fn root_name(root: &Root) -> String {
    root.layout.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn has_buttons(root: &Root, channel: &Channel) -> bool {
    matches!(channel.transport, Transport::Ntfy { .. }) && Policy::load(&root.layout).decides_from(DecisionPlace::Ntfy)
}

impl Exchange<'_> {
    /// `None` if the ledger does not know the channel yet, and so has nothing for it.
    fn look<T>(&self, look: impl FnOnce(&Outbox<'_>) -> T) -> Option<T> {
        Outbox::of(self.channel, &self.cycle.recorder().state, self.cycle.context.clock.now())
            .map(|outbox| look(&outbox))
    }

    fn record(&self, event: Event) -> Result<()> {
        Ok(self.cycle.recorder().record_session_event(event)?)
    }

    fn record_failure(&self, polling: bool, ChannelFailure(reason): &ChannelFailure) -> Result<()> {
        let what = if polling { "reading the replies of" } else { "a notification by" };
        self.root
            .warn(&format!("{what} {} failed, and will be tried again: {reason}", self.channel.transport.describe()));
        self.look(|outbox| outbox.failure(polling, reason))
            .map_or(Ok(()), |failed| self.record(Event::NotifyFailed(failed)))
    }
}
