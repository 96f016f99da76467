//! Gives a job a clone to work in, and turns what it leaves there into a branch.
//!
//! mdos never runs Git in the job's own `.git`, whose settings and hooks could start any program outside the sandbox. It
//! keeps a private repository beside the working directory, and takes only objects and refs from the job's.

mod collect;
mod files;
mod private;

use std::io;
use std::path::{Path, PathBuf};

use mdos_decide::hold::Hold;
use mdos_decide::plan::Purpose;
use mdos_ledger::event::Branch;
use mdos_ledger::text::size;
use mdos_ledger::{BranchName, Code, CommitId, Reason, WorkPath};

pub(super) use files::copy_caches;
use private::PrivateRepo;

use super::JobRunner;
use crate::observe::repo::{self, SourceError};

/// The bundle is an object of the ledger, which people commit to Git.
const MAX_BUNDLE_BYTES: u64 = 64 << 20;
/// mdos reads all new objects for the patch and for secrets, however well they compress.
const MAX_NEW_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum RepoError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("`{0}` cannot be the branch: {1}")]
    BadName(String, &'static str),
    #[error("`{0}` is one of its `inputs` or `outputs`, and is in the repository too; give that file another path")]
    SharedPath(WorkPath),
    #[error("the job has removed or replaced the clone's `.git`")]
    CloneGone,
    #[error("the job's commits do not build on {0}, from which it started")]
    HistoryRewritten(CommitId),
    #[error(
        "the job committed on the branch `{0}`, and then left that; only what it has checked out at the end is taken"
    )]
    LeftBehind(String),
    #[error("the job has left a merge, a rebase or the like unfinished")]
    Unfinished,
    #[error("its new files take {} before compression, and {} is the limit", size(*.0), size(MAX_NEW_BYTES))]
    TooLargeUnpacked(u64),
    #[error("its commits take {}, and {} is the limit; have `.gitignore` leave out what a build makes", size(*.0), size(MAX_BUNDLE_BYTES))]
    TooLarge(u64),
    #[error("its commits hold the secret `{0}`")]
    HoldsSecret(String),
    #[error("its clone cannot be used: {0:#}")]
    Git(#[from] anyhow::Error),
    #[error("its clone cannot be used: {0}")]
    Io(#[from] io::Error),
}

impl From<RepoError> for Reason {
    fn from(error: RepoError) -> Self {
        let code = match error {
            RepoError::Source(SourceError::BranchExists { .. }) => Code::BranchExists,
            RepoError::TooLarge(_) | RepoError::TooLargeUnpacked(_) | RepoError::HoldsSecret(_) => Code::OutputRefused,
            _ => Code::RepoUnusable,
        };
        Self::new(code, error)
    }
}

/// The clone of one attempt.
pub struct Checkout {
    /// The real repository.
    source: PathBuf,
    name: BranchName,
    base: CommitId,
    private: PrivateRepo,
    /// What the job has made, once it is collected. `None` if it changed nothing.
    pub branch: Option<Branch>,
}

impl Checkout {
    /// The file that holds one of [`Branch::objects`].
    pub fn file(&self, name: &str) -> PathBuf {
        self.private.beside(name)
    }

    pub(super) fn variables(&self) -> [(String, String); 2] {
        [("MDOS_BRANCH".into(), self.name.to_string()), ("MDOS_BASE".into(), self.base.to_string())]
    }

    /// A person may have made the branch while the job ran.
    pub(super) fn require_free_name(&self) -> Result<(), RepoError> {
        Ok(repo::require_free_name(&self.source, &self.name)?)
    }
}

impl JobRunner<'_> {
    /// Makes the working directory a clone, if the intent has a `repo`.
    pub(super) fn stage_repo(&mut self) -> Result<(), Hold> {
        let due = self.job.due;
        let is_run = due.purpose == Purpose::Run && due.occasion.accepted().is_none();
        let Some((wanted, place)) = due.intent.contract.repo.as_ref().zip(self.job.resolved.repo.as_ref()) else {
            return Ok(());
        };
        let checkout = is_run.then(|| self.clone_repo(&place.path, &wanted.branch, wanted.base.as_deref()));
        self.checkout = checkout.transpose().map_err(|error| Hold::RepoUnusable(error.into()))?;
        Ok(())
    }

    fn clone_repo(&self, source: &Path, branch: &str, base: Option<&str>) -> Result<Checkout, RepoError> {
        let name = BranchName::new(branch).map_err(|cause| RepoError::BadName(branch.to_owned(), cause))?;
        let base = repo::find_base(source, base, &self.layout().workspace)?;
        repo::require_free_name(source, &name)?;
        let private = PrivateRepo::fetch(self.stage.beside("repo"), source, &base, &name)?;
        private.check_out(&self.stage.work(), &self.declared_paths())?;
        Ok(Checkout { source: source.to_owned(), name, base, private, branch: None })
    }

    /// The job's outputs and inputs. They lie in the clone, and are no part of the branch.
    fn declared_paths(&self) -> Vec<&WorkPath> {
        let outputs = self.job.due.intent.contract.outputs.iter().map(|output| &output.path);
        outputs.chain(self.stage.inputs.keys()).collect()
    }

    /// Commits what the job has left in its clone. Afterwards the working directory holds only its inputs and outputs.
    pub(super) fn collect_branch(&mut self) -> Result<(), RepoError> {
        let Some(checkout) = &self.checkout else { return Ok(()) };
        let left = checkout.private.beside("left-by-job");
        files::move_all_but(&self.stage.work(), &self.declared_paths(), &left)?;
        let due = self.job.due;
        let message = collect::Message { title: &self.redact(&due.intent.title), operation: &due.operation };
        let work = collect::commit_work(checkout, &left, &message, &self.declared_paths())?;
        let Some(collect::Work { commit, flaw }) = work else { return Ok(()) };
        let branch = collect::pack(checkout, &commit, &self.secrets)?;
        self.checkout.iter_mut().for_each(|checkout| checkout.branch = Some(branch.clone()));
        flaw.map_or(Ok(()), Err)
    }

    /// Gives the verifier a new clone, so that it judges the branch and nothing that the job has left beside it.
    pub(super) fn check_out_for_verifier(&self) -> Result<(), RepoError> {
        let Some(checkout) = &self.checkout else { return Ok(()) };
        checkout.private.check_out(&self.stage.work(), &self.declared_paths())
    }

    pub(super) fn remove_verifiers_clone(&self) -> Result<(), RepoError> {
        let Some(checkout) = &self.checkout else { return Ok(()) };
        let left = checkout.private.beside("left-by-verifier");
        Ok(files::move_all_but(&self.stage.work(), &self.declared_paths(), &left)?)
    }

    pub fn branch(&self) -> Option<&Branch> {
        self.checkout.as_ref()?.branch.as_ref()
    }
}
