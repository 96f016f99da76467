//! Tells an outside monitor that mdos is alive, which is the one thing that mdos cannot report itself when it is not.

use std::time::Duration;

use crate::root::Root;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A monitor that is down is no fault of any job, so this only warns.
pub fn ping(root: &Root, url: &str) {
    // No proxy from the environment, which differs between cron and a terminal.
    let config = ureq::Agent::config_builder().proxy(None).tls_config(mdos_connectors::system_trust());
    let agent = config.timeout_global(Some(TIMEOUT)).max_redirects(3).build().new_agent();
    if let Err(error) = agent.get(url).call() {
        // The address is often the monitor's only password, and cron mails this.
        let cause = mdos_ledger::text::plain(&error.to_string().replace(url, "the address"));
        root.warn(&format!("the heartbeat was not delivered: {cause}"));
    }
}
