//! Tells an outside monitor that mdos is alive, which is the one thing that mdos cannot report itself when it is not.

use std::time::Duration;

use crate::root::Root;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Requests `url`. A failure only warns, since a monitor that is down is not the fault of any job.
pub fn ping(root: &Root, url: &str) {
    // No proxy from the environment, which differs between cron and a terminal.
    let config = ureq::Agent::config_builder().proxy(None).tls_config(mdos_connectors::system_trust());
    let agent = config.timeout_global(Some(TIMEOUT)).max_redirects(3).build().new_agent();
    if let Err(error) = agent.get(url).call() {
        // Hide the URL: it is often the monitor's only credential, and cron mails this warning.
        let cause = mdos_ledger::text::plain(&error.to_string().replace(url, "the address"));
        root.warn(&format!("the heartbeat was not delivered: {cause}"));
    }
}
