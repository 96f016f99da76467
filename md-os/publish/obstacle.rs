//! Why a file of the workspace is left as it is.

use mdos_ledger::Code;
use mdos_workspace::append::AppendRefusal;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("it was edited while the job ran, and the edit stays")]
    Edited,
    #[error(
        "it is a person's file that the job was not shown, so it stays; \
to let the job replace it, name it in `inputs` or delete it"
    )]
    NotShown,
    #[error("it is there already, and `mode: create` never replaces a file")]
    Exists,
    #[error("the job's edits conflict, so none of its files is published")]
    SetConflicts,
    #[error("{0}")]
    AppendRefused(AppendRefusal),
    #[error("it has changed since")]
    ChangedSince,
    #[error("its earlier bytes are not among the objects")]
    EarlierBytesMissing,
    #[error("the text that was added is not among the objects")]
    AddedTextMissing,
    #[error("the added text has been edited, or is in several places in the note; remove it by hand")]
    AddedTextChanged,
    #[error("it has changed since, or its old place is taken")]
    CannotMoveBack,
}

impl Obstacle {
    pub fn code(self) -> Code {
        match self {
            Self::Edited | Self::ChangedSince | Self::AddedTextChanged | Self::CannotMoveBack => Code::FileEdited,
            Self::NotShown => Code::FileNotShown,
            Self::Exists => Code::FileExists,
            Self::SetConflicts => Code::Conflict,
            Self::AppendRefused(_) => Code::AppendRefused,
            Self::EarlierBytesMissing | Self::AddedTextMissing => Code::ObjectMissing,
        }
    }
}
