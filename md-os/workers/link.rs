//! A cycle's connection to the server. It is made when the first job needs it, so an idle cycle makes none.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mdos_connectors::broker::Broker;
use mdos_ledger::PoolName;
use mdos_workspace::keys::{Purpose, SessionKey};
use serde::Serialize;

use super::ServerError;
use super::wire::{self, Signed};
use crate::root::{Root, random, signing};

/// How long a failed connection or a pool check is cached, so that many jobs share one timeout.
const RECENT: Duration = Duration::from_secs(2);
const POOL_ANSWER_TIME: Duration = Duration::from_secs(3);

type Recent<T> = Option<(Instant, Result<T, ServerError>)>;

#[derive(Default)]
pub struct Links(Mutex<Recent<Arc<Link>>>);

pub struct Link {
    pub broker: Arc<dyn Broker>,
    pub lease: Duration,
    session_key: SessionKey,
    certificate: String,
    pools: Mutex<BTreeMap<PoolName, Recent<()>>>,
}

impl Links {
    pub fn get(&self, root: &Root) -> Result<Arc<Link>, ServerError> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((at, known)) if known.is_ok() || at.elapsed() < RECENT => known.clone(),
            stale => {
                let opened = Link::open(root).map(Arc::new);
                *stale = Some((Instant::now(), opened.clone()));
                opened
            }
        }
    }
}

impl Link {
    fn open(root: &Root) -> Result<Self, ServerError> {
        let lease = super::settings(root)?.lease;
        let key = root.layout.signing_key.as_ref().ok_or(ServerError::NoSigningKey)?;
        let session_key = SessionKey::new(random()?);
        let certificate = signing::sign(Purpose::SessionKey, key, &session_key.fingerprint())
            .map_err(|error| ServerError::Signing(Arc::new(error)))?;
        Ok(Self { broker: super::connect(root)?, lease, session_key, certificate, pools: Mutex::default() })
    }

    pub fn signed(&self, message: &impl Serialize) -> io::Result<Vec<u8>> {
        Signed::new(message, &self.session_key, &self.certificate).map(|signed| wire::bytes(&signed))
    }

    /// Whether a worker serves this pool now.
    pub fn check_pool(&self, pool: &PoolName) -> Result<(), ServerError> {
        match self.pools.lock().unwrap_or_else(PoisonError::into_inner).entry(pool.clone()).or_default() {
            Some((at, known)) if at.elapsed() < RECENT => known.clone(),
            stale => {
                let answer = self.broker.ask(&wire::pool_address(pool), b"", POOL_ANSWER_TIME);
                let answer = answer
                    .map_err(ServerError::from)
                    .and_then(|answer| answer.map(drop).ok_or_else(|| ServerError::NoWorker(pool.clone())));
                *stale = Some((Instant::now(), answer.clone()));
                answer
            }
        }
    }
}
