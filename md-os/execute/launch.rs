//! Starts one process of an attempt, with the environment and the grants of its role.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Instant;

use mdos_connectors::gateway::Gateway;
use mdos_connectors::proxy::Proxy;
use mdos_connectors::{Blocked, Exit, Finished, Grants, Logging, PrivateTmp, Profile, ShortPath};
use mdos_ledger::Endpoint;
use mdos_ledger::event::Access;
use mdos_workspace::budget::Limit;
use mdos_workspace::calendar::Period;
use mdos_workspace::intent::{Contract, Inputs};

use super::JobRunner;
use super::answers::{MOVE_TO, RESULT};
use super::blocks::Role;
use super::repo::{Checkout, copy_caches};
use crate::observe::default_search_path;
use crate::root::{random, shutdown};

/// What differs between a block and a connector.
pub struct Program {
    pub command: Vec<String>,
    /// The program's own files, which it may read.
    pub reads: Vec<PathBuf>,
    /// The request file, for a connector.
    pub stdin: Option<PathBuf>,
    /// The program is mdos itself.
    pub is_built_in: bool,
}

impl JobRunner<'_> {
    pub(super) fn launch(
        &mut self,
        role: Role,
        Program { command, mut reads, stdin, is_built_in }: Program,
    ) -> io::Result<Finished> {
        let gateway = self.open_gateway(role)?;
        let granted = &self.clearance.granted;
        let budget = &self.clearance.allowance.budget;
        // Each role has a `HOME` of its own, so that the job cannot leave settings there for its verifier.
        let home = if granted.home && role.acts() {
            self.persistent_home.clone()
        } else {
            self.stage.beside(&format!("{role}-home"))
        };
        let tmp = self.stage.beside(&format!("{role}-tmp"));
        let mut writes = vec![home.clone(), tmp.clone()];
        writes.extend((role == Role::Run).then(|| self.stage.beside("signals")));
        writes.iter().try_for_each(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;

        let mut env = self.environment();
        // A variable such as `LD_PRELOAD` would let an intent put code of its own in the connector's place.
        if !is_built_in {
            env.extend(self.job.due.intent.contract.env.clone());
        }
        env.extend(self.checkout.iter().flat_map(Checkout::variables));
        env.extend(gateway.iter().flat_map(Gateway::env));
        let mut paths = vec![("MDOS_SKIP", self.signal_file("skip")), ("MDOS_USAGE", self.signal_file("usage"))];
        paths.extend(granted.memory.contains(&Access::Write).then(|| ("MDOS_REMEMBER", self.signal_file("remember"))));
        let values = &self.job.due.values;
        paths.extend(self.has_result().then(|| ("MDOS_RESULT", self.signal_file(RESULT))));
        paths.extend(values.item.as_ref().map(|_| ("MDOS_MOVE_TO", self.signal_file(MOVE_TO))));
        if role == Role::Verify && !self.job.due.intent.contract.edits.is_empty() {
            fs::create_dir_all(self.stage.originals())?;
            reads.push(self.stage.originals());
            paths.push(("MDOS_BEFORE", self.stage.originals()));
        }
        if role == Role::Verify && granted.home && self.persistent_home.is_dir() {
            reads.push(self.persistent_home.clone());
            paths.push(("MDOS_JOB_HOME", self.persistent_home.clone()));
            self.checkout.iter().try_for_each(|_| copy_caches(&self.persistent_home, &home))?;
        }
        for (variable, file) in self.write_job_context()? {
            reads.push(file.clone());
            paths.push((variable, file));
        }
        env.extend(paths.into_iter().map(|(name, path)| (name.to_owned(), path.display().to_string())));

        let (mut grants, profile) = self.confinement(role, reads, writes, tmp.clone())?.unzip();
        if let Some(grants) = &mut grants {
            grants.runs_mdos = is_built_in;
        }
        let private_tmp = grants.as_ref().and_then(|grants| grants.tmp.clone());
        let short = ShortPath::to(&self.stage.folder, grants.as_ref());
        // A `HOME` that lasts keeps its path, since programs store that in their files.
        let shortened =
            |path: PathBuf| path.strip_prefix(&self.stage.folder).map_or(path.clone(), |below| short.seen.join(below));
        let home = shortened(home);
        env.extend(
            [("HOME", &home), ("TMPDIR", &shortened(tmp))]
                .map(|(name, path)| (name.to_owned(), path.display().to_string())),
        );
        env.extend(profile.and_then(resolver_options).map(|options| ("RES_OPTIONS".to_owned(), options)));

        // The log shows stage paths short: they are long, and the stage is gone by the time anyone reads it.
        let stage = self.stage.beside("");
        let moved = private_tmp.and_then(|tmp| Some(tmp.moved(&stage)?.join("")));
        let stages = moved.into_iter().chain([stage, short.seen.join("")]).map(|path| (path, ""));
        let short_paths = [(home, "$HOME")].into_iter().chain(stages);
        let heading = format!("--- {role}\n");
        let logging = Logging {
            file: self.transcript.log.file().cloned(),
            heading: heading.clone(),
            short_paths: short_paths.map(|(path, short)| (path.display().to_string(), short.to_owned())).collect(),
        };
        let supervisor = self.supervisors.get(profile, &self.job.host.lock.jobs)?;
        let gateway_address = gateway.as_ref().map(Gateway::endpoint).transpose()?;
        let hosts: Vec<_> = granted.network.iter().chain(&gateway_address).cloned().collect();
        let has_proxy = profile.is_some_and(|profile| {
            role != Role::Check && !profile.open_network && (profile.traces || !hosts.is_empty())
        });
        let token = (has_proxy && profile.is_some_and(Profile::is_routed)).then(random).transpose()?;
        let proxy = has_proxy.then(|| Proxy::open(supervisor, &hosts, token)).transpose()?;
        let names = proxy.as_ref().map(|proxy| proxy.names.clone()).unwrap_or_default();
        let mut hosts_written = Ok(());
        if let Some((proxy, grants)) = proxy.as_ref().zip(grants.as_mut()) {
            env.extend(proxy.env.clone());
            grants.proxy_token = token;
            hosts_written = fs::write(grants.hosts.insert(self.stage.beside("hosts")), &proxy.hosts);
        }
        let process = mdos_connectors::Job {
            command,
            env,
            secrets: self.secrets.values.clone(),
            folder: self.stage.work(),
            replies: stdin.is_some() || role == Role::Reconcile,
            stdin,
            grants,
            time: budget.time(),
            ram_bytes: budget.whole(Limit::Ram),
            disk_bytes: budget.whole(Limit::Disk),
            max_processes: budget.processes(),
            logging,
        };

        let must_stop = || shutdown::is_urgent() || self.job.gatekeeper.must_stop(self.job.due);
        let deadline = Instant::now() + budget.time();
        let is_over_budget = || self.meter.as_ref().is_some_and(|meter| meter.must_stop_job());
        let finished = hosts_written.and_then(|()| supervisor.run(process, &|| must_stop() || is_over_budget()));
        let has_exited = finished.as_ref().is_ok_and(|finished| matches!(finished.exit, Exit::Code(_)));
        let may_wait = || has_exited && Instant::now() < deadline && !must_stop();
        // The gateway goes first, so that no call which the proxy still holds is made for a dead job.
        let refused_calls = gateway.map(|gateway| gateway.close(&|| !must_stop())).unwrap_or_default();
        let used_up = self.meter.as_ref().and_then(|meter| meter.used_up()).filter(|_| !must_stop());
        let (mut connections, is_delivered) = proxy.map_or((Vec::new(), true), |proxy| proxy.close(&may_wait));
        let undelivered = if must_stop() { Exit::Stopped } else { Exit::TimedOut(budget.time()) };
        connections.retain(|made| gateway_address.as_ref().is_none_or(|address| address.to_string() != made.to));
        connections.into_iter().for_each(|made| self.note_connections(made));

        let mut finished = finished?;
        let mut blocked = std::mem::take(&mut finished.blocked);
        // No grant gives a `check` block a connection or a write.
        blocked.retain(|(blocked, _)| role != Role::Check || matches!(blocked, Blocked::Read(_) | Blocked::Processes));
        self.note_blocked(blocked, &names);
        // An exit code does not show success while bytes that the job sent are still in the proxy.
        if has_exited && !is_delivered {
            finished.exit = undelivered;
        }
        // The job may have ended by itself after the refusal, but its work is no more complete for that.
        if let Some(used_up) = used_up {
            finished.exit = self.over_budget(used_up);
        }
        self.transcript.was_stopped |= finished.exit == Exit::Stopped;
        if !finished.log.is_empty() && self.transcript.log.file().is_none() {
            let text = finished.log.strip_suffix('\n').unwrap_or(&finished.log);
            self.transcript.log.append(&format!("{heading}{text}\n"));
        }
        for cause in refused_calls {
            self.transcript
                .log
                .append(&self.redact(&format!("--- mdos\nA call of a model was not answered: {cause}\n")));
        }
        Ok(finished)
    }

    /// Writes the event, the context pack and the memory to files, if the job has them. Returns each file's variable.
    fn write_job_context(&self) -> io::Result<Vec<(&'static str, PathBuf)>> {
        let job_context = &self.clearance.job_context;
        let event = self.job.due.occasion.facts.as_ref().map(|facts| format!("{}\n", facts.to_json()));
        let mut files =
            Vec::from_iter(self.job.due.values.delivery.as_ref().map(|_| ("MDOS_EVENT", self.stage.webhook_body())));
        for (variable, name, text) in [
            ("MDOS_EVENT", "event.json", &event),
            ("MDOS_CONTEXT", "context.txt", &job_context.context),
            ("MDOS_MEMORY", "memory.ndjson", &job_context.memory),
        ] {
            if let Some(text) = text {
                let file = self.stage.beside(name);
                fs::write(&file, text)?;
                files.push((variable, file));
            }
        }
        Ok(files)
    }

    /// The grants and the supervisor's profile for `role`, or `None` if it runs unconfined. Only `run` and `reconcile`
    /// can write the granted paths, and the working directory unless that is a verifier's own clone. `check` has no network and no sockets.
    fn confinement(
        &self,
        role: Role,
        mut read: Vec<PathBuf>,
        mut write: Vec<PathBuf>,
        scratch: PathBuf,
    ) -> io::Result<Option<(Grants, Profile)>> {
        let layout = self.layout();
        let granted = &self.clearance.granted;
        let support =
            self.job.host.context.sandbox().as_ref().ok().filter(|_| !granted.unconfined || role == Role::Check);
        if granted.unconfined && support.is_none() {
            return Ok(None);
        }
        read.extend(
            self.job.resolved.read.iter().map(|place| place.path.clone()).chain(granted.unconfined.then(|| "/".into())),
        );
        let granted_writes = self.job.resolved.write.iter().map(|place| place.path.clone());
        if role.acts() { &mut write } else { &mut read }.extend(granted_writes);
        let builds_in_clone = role == Role::Verify && self.checkout.is_some();
        if role.acts() || builds_in_clone { &mut write } else { &mut read }.push(self.stage.work());
        let mut private = vec![layout.root.join(".git")];
        private.extend([&layout.workspace, &layout.ledger.folder, &layout.reports, &layout.local].map(PathBuf::clone));
        private.extend(layout.secret_files.iter().map(|(_, file)| file.clone()));
        let is_online = role != Role::Check;
        let namespaces = support.is_some_and(|support| support.enforced.namespaces);
        let open_network = is_online && granted.network.iter().any(Endpoint::is_anywhere);
        let traces = self.job.due.occasion.trace;
        let has_names = traces || granted.network.iter().any(|host| host.address().is_none());
        let serves_hosts = is_online && has_names && !namespaces && !open_network;
        let profile = Profile { namespaces, open_network, sees_processes: granted.processes, serves_hosts, traces };
        let mut grants = Grants {
            read,
            write,
            sockets: self.job.resolved.sockets.iter().filter(|_| is_online).map(|place| place.path.clone()).collect(),
            programs: layout.tools.clone(),
            private,
            jobs: layout.local.clone(),
            stage: self.stage.folder.clone(),
            scratch,
            ..Grants::default()
        };
        if namespaces {
            grants.tmp = PrivateTmp::make(self.stage.beside(&format!("{role}-slash-tmp")), &grants, &layout.home)?;
            grants.write.extend(grants.tmp.as_ref().map(|tmp| tmp.folder.clone()));
        }
        Ok(Some((grants, profile)))
    }

    /// The job's environment. Nothing is inherited, so it is the same under cron as in a terminal.
    fn environment(&self) -> BTreeMap<String, String> {
        let intent = &self.job.due.intent;
        let values = &self.job.due.values;
        let zone = intent.contract.timing.timezone.as_ref().unwrap_or(&self.job.host.context.clock.zone);
        let variables = [
            ("PATH", Some(default_search_path(self.layout()))),
            ("LANG", Some("C.UTF-8".to_owned())),
            ("TZ", zone.iana_name().map(str::to_owned)),
            ("MDOS_DATE", Some(values.date.to_string())),
            ("MDOS_IDEMPOTENCY_KEY", Some(self.job.attempt.idempotency_key.clone())),
            ("MDOS_USER_HOME", Some(self.layout().home.display().to_string())),
            ("MDOS_SLOT", values.slot.clone()),
            ("MDOS_ITEM", values.item.as_ref().map(ToString::to_string)),
            ("MDOS_NOTE", values.note.as_ref().map(ToString::to_string)),
            ("MDOS_DELIVERY", values.delivery.as_ref().and_then(|delivery| delivery.id.clone())),
            ("MDOS_EVENT_TYPE", values.delivery.as_ref().and_then(|delivery| delivery.event.clone())),
        ];
        let variables = variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let params = values
            .params
            .iter()
            .map(|(name, value)| (format!("MDOS_PARAM_{}", name.to_uppercase()), value.to_string()));
        let periodic = Period::WORDS.iter().filter_map(|(name, period)| {
            let note = values.vault.calendar.note(*period, values.date).ok()?;
            Some((format!("MDOS_{}", name.to_uppercase()), note.path.to_string()))
        });
        variables.chain(params).chain(periodic).chain(listed_paths(&intent.contract)).collect()
    }
}

/// Has the C library ask the supervisor's name server in a way that shows which host a job wants.
fn resolver_options(profile: Profile) -> Option<String> {
    let over_tcp = profile.is_routed().then_some("use-vc");
    let without_search_domain = (profile.traces && !profile.open_network).then_some("ndots:0");
    Some(over_tcp.into_iter().chain(without_search_domain).collect::<Vec<_>>().join(" "))
        .filter(|options| !options.is_empty())
}

/// `MDOS_INPUT_1` and so on: each entry of `inputs`, `edits` and `outputs`, with its values filled in.
fn listed_paths(contract: &Contract) -> Vec<(String, String)> {
    // The kernel limits the size of the environment, and nobody counts further.
    const MAX_NUMBERED: usize = 100;
    let of_globs = |globs: &Inputs| globs.include.iter().map(|glob| glob.as_str().to_owned()).collect::<Vec<_>>();
    let outputs = contract.outputs.iter().map(|output| output.path.to_string()).collect();
    let mut variables = Vec::new();
    for (key, paths) in
        [("INPUT", of_globs(&contract.inputs)), ("EDIT", of_globs(&contract.edits)), ("OUTPUT", outputs)]
    {
        variables.extend((1..=MAX_NUMBERED).zip(paths).map(|(number, path)| (format!("MDOS_{key}_{number}"), path)));
    }
    variables
}
