//! Answers the editor's requests, in the protocol's types.

use std::time::Duration;

use lsp_server::{ErrorCode, Request, RequestId, Response};
use lsp_types::notification::{DidChangeWatchedFiles, Notification as _};
use lsp_types::request::{self as asked, Request as _};
use lsp_types::{
    CodeAction, CodeActionKind, CodeActionParams, CompletionItem, CompletionItemKind, CompletionOptions,
    CompletionParams, CompletionTextEdit, CreateFile, CreateFileOptions, Diagnostic, DiagnosticSeverity,
    DocumentChangeOperation, DocumentChanges, GotoDefinitionParams, Hover, HoverContents, HoverParams,
    InitializeParams, InitializeResult, Location, MarkupContent, MarkupKind, OneOf,
    OptionalVersionedTextDocumentIdentifier, Range, Registration, RegistrationParams, ResourceOp,
    ResourceOperationKind, ServerCapabilities, ServerInfo, TextDocumentEdit, TextDocumentPositionParams,
    TextDocumentSyncKind, TextDocumentSyncOptions, TextEdit, Url, WorkspaceEdit,
};
use mdos_ledger::text::count;
use mdos_workspace::layout::resolve;
use serde::Serialize;
use serde_json::json;

use super::positions::Lines;
use super::{Document, Phase, Server, root_above, transport};
use crate::app::editor::{Choice, ChoiceKind, Editor, FileEdit, Finding, Fix};

/// A hover shows results, so it does not rest on an older reading of the ledger than this.
const MAX_AGE_FOR_HOVER: Duration = Duration::from_secs(1);

pub fn diagnostic(finding: &Finding, lines: &Lines<'_>) -> Diagnostic {
    Diagnostic {
        range: lines.range(&finding.span),
        severity: Some(if finding.is_error { DiagnosticSeverity::ERROR } else { DiagnosticSeverity::WARNING }),
        source: Some("mdos".to_owned()),
        message: finding.message.clone(),
        ..Diagnostic::default()
    }
}

fn refusal(id: RequestId, code: ErrorCode, message: impl ToString) -> Response {
    Response::new_err(id, code as i32, message.to_string())
}

fn one_edit(uri: Url, edit: TextEdit) -> WorkspaceEdit {
    WorkspaceEdit::new([(uri, vec![edit])].into())
}

impl Server {
    pub(super) fn answer(&mut self, request: Request) -> Response {
        match (self.phase, request.method.as_str()) {
            (Phase::Starting, asked::Initialize::METHOD) => self.call(request, Self::initialize),
            (Phase::Starting, _) => refusal(request.id, ErrorCode::ServerNotInitialized, "send `initialize` first"),
            (Phase::ShutDown, _) | (_, asked::Initialize::METHOD) => {
                refusal(request.id, ErrorCode::InvalidRequest, "it is too late for that")
            }
            (_, asked::Shutdown::METHOD) => {
                self.phase = Phase::ShutDown;
                self.documents.clear();
                Response::new_ok(request.id, ())
            }
            (_, asked::Completion::METHOD) => self.call(request, Self::complete),
            (_, asked::HoverRequest::METHOD) => self.call(request, Self::hover),
            (_, asked::GotoDefinition::METHOD) => self.call(request, Self::definition),
            (_, asked::CodeActionRequest::METHOD) => self.call(request, Self::quick_fixes),
            (_, method) => refusal(request.id.clone(), ErrorCode::MethodNotFound, format!("mdos has no `{method}`")),
        }
    }

    fn call<P: serde::de::DeserializeOwned, T: Serialize>(
        &mut self,
        request: Request,
        handler: fn(&mut Self, P) -> T,
    ) -> Response {
        match serde_json::from_value(request.params) {
            Ok(params) => Response::new_ok(request.id, handler(self, params)),
            Err(error) => refusal(request.id, ErrorCode::InvalidParams, error),
        }
    }

    fn initialize(&mut self, params: InitializeParams) -> InitializeResult {
        #[expect(deprecated, reason = "some editors send nothing else")]
        let mut folders =
            params.workspace_folders.into_iter().flatten().map(|folder| folder.uri).chain(params.root_uri);
        self.usual_root =
            folders.find_map(|folder| root_above(&folder.to_file_path().ok()?)).or(self.usual_root.take());
        self.client = params.capabilities;
        self.phase = Phase::Serving;
        let sync = TextDocumentSyncOptions {
            open_close: Some(true),
            change: Some(TextDocumentSyncKind::FULL),
            save: Some(true.into()),
            ..Default::default()
        };
        let triggers = [":", "[", "{", "|", "`", "."].map(str::to_owned).to_vec();
        let capabilities = ServerCapabilities {
            text_document_sync: Some(sync.into()),
            completion_provider: Some(CompletionOptions { trigger_characters: Some(triggers), ..Default::default() }),
            hover_provider: Some(true.into()),
            definition_provider: Some(OneOf::Left(true)),
            code_action_provider: Some(true.into()),
            ..Default::default()
        };
        let server_info =
            Some(ServerInfo { name: "mdos".to_owned(), version: Some(env!("CARGO_PKG_VERSION").to_owned()) });
        InitializeResult { capabilities, server_info }
    }

    /// Asks to be told when a file changes on the disk, as after `mdos allow` or a cycle.
    pub(super) fn watch_files(&self) -> Option<()> {
        self.client.workspace.as_ref()?.did_change_watched_files?.dynamic_registration.filter(|can| *can)?;
        let watchers = ["**/*.md", "**/mdos.yaml", "**/ledger/HEAD"].map(|glob| json!({"globPattern": glob}));
        let method = DidChangeWatchedFiles::METHOD.to_owned();
        let registrations =
            vec![Registration { id: method.clone(), method, register_options: Some(json!({"watchers": watchers})) }];
        transport::send(Request::new(
            0.into(),
            asked::RegisterCapability::METHOD.to_owned(),
            RegistrationParams { registrations },
        ));
        Some(())
    }

    /// Calls `look` with the offset of the position.
    fn at<T>(
        &mut self,
        place: &TextDocumentPositionParams,
        look: impl FnOnce(&Editor<'_>, &Document, &Lines<'_>, usize) -> Option<T>,
    ) -> Option<T> {
        self.with_editor(&place.text_document.uri, |editor, document| {
            let lines = Lines::of(&document.text);
            look(editor, document, &lines, lines.offset(place.position))
        })?
    }

    fn complete(&mut self, params: CompletionParams) -> Vec<CompletionItem> {
        let items = self.at(&params.text_document_position, |editor, document, lines, at| {
            let (word, choices) = editor.complete(&document.path, at)?;
            let item = |Choice { label, kind, detail, text }| CompletionItem {
                label,
                kind: Some(match kind {
                    ChoiceKind::Key => CompletionItemKind::PROPERTY,
                    ChoiceKind::Value => CompletionItemKind::VALUE,
                    ChoiceKind::Intent => CompletionItemKind::FUNCTION,
                }),
                detail: Some(detail).filter(|detail: &String| !detail.is_empty()),
                text_edit: Some(CompletionTextEdit::Edit(TextEdit::new(lines.range(&word), text))),
                ..CompletionItem::default()
            };
            Some(choices.into_iter().map(item).collect())
        });
        items.unwrap_or_default()
    }

    fn hover(&mut self, params: HoverParams) -> Option<Hover> {
        self.baselines.retain(|_, baseline| !baseline.is_older_than(MAX_AGE_FOR_HOVER));
        self.at(&params.text_document_position_params, |editor, document, lines, at| {
            let (word, value) = editor.hover(&document.path, at)?;
            let contents = HoverContents::Markup(MarkupContent { kind: MarkupKind::Markdown, value });
            Some(Hover { contents, range: (!word.is_empty()).then(|| lines.range(&word)) })
        })
    }

    fn definition(&mut self, params: GotoDefinitionParams) -> Option<Location> {
        let file = self.at(&params.text_document_position_params, |editor, document, _, at| {
            editor.definition(&document.path, at)
        })?;
        Some(Location::new(self.uri_of(&file)?, Range::default()))
    }

    /// An editor tells its buffers apart by address, so a file that is open keeps the one that it was opened by.
    fn uri_of(&self, file: &std::path::Path) -> Option<Url> {
        let open = self.documents.iter().find(|(_, document)| resolve(&document.path) == resolve(file));
        open.map(|(uri, _)| uri.clone()).or_else(|| Url::from_file_path(file).ok())
    }

    fn quick_fixes(&mut self, params: CodeActionParams) -> Vec<CodeAction> {
        self.check_edited();
        let uri = &params.text_document.uri;
        let Some(Document { text, findings, .. }) = self.documents.get(uri).cloned() else { return Vec::new() };
        let lines = Lines::of(&text);
        let mut actions = Vec::<CodeAction>::new();
        for finding in &findings {
            let diagnostic = diagnostic(finding, &lines);
            let is_near = diagnostic.range.start.line <= params.range.end.line
                && params.range.start.line <= diagnostic.range.end.line;
            let fixed = match finding.fix.as_ref().filter(|_| is_near) {
                Some(Fix::Replace { span, text }) => Some((
                    format!("Change to `{text}`"),
                    one_edit(uri.clone(), TextEdit::new(lines.range(span), text.clone())),
                )),
                Some(Fix::AddRows(rows)) => self.adding_rows(uri, rows),
                None => None,
            };
            let fixed = fixed.filter(|(_, edit)| actions.iter().all(|action| action.edit.as_ref() != Some(edit)));
            actions.extend(fixed.map(|(title, edit)| CodeAction {
                title,
                kind: Some(CodeActionKind::QUICKFIX),
                diagnostics: Some(vec![diagnostic]),
                edit: Some(edit),
                // An editor may apply a preferred fix unasked, and a row should be read first.
                is_preferred: Some(matches!(finding.fix, Some(Fix::Replace { .. }))),
                ..CodeAction::default()
            }));
        }
        actions
    }

    fn adding_rows(&mut self, uri: &Url, rows: &[String]) -> Option<(String, WorkspaceEdit)> {
        let operations =
            self.client.workspace.as_ref().and_then(|can| can.workspace_edit.as_ref()?.resource_operations.as_ref());
        let can_create = operations.is_some_and(|operations| operations.contains(&ResourceOperationKind::Create));
        let FileEdit { path, old, from, text } =
            self.with_editor(uri, |editor, _| editor.edit_for_rows(rows, can_create))??;
        let title = format!("Add {} to policies/{}", count(rows.len(), "policy row"), path.file_name()?.display());
        let uri = self.uri_of(&path)?;
        let Some(old) = old else {
            let options = Some(CreateFileOptions { overwrite: Some(false), ignore_if_exists: Some(true) });
            let create = DocumentChangeOperation::Op(ResourceOp::Create(CreateFile {
                uri: uri.clone(),
                options,
                annotation_id: None,
            }));
            let fill = DocumentChangeOperation::Edit(TextDocumentEdit {
                text_document: OptionalVersionedTextDocumentIdentifier { uri, version: None },
                edits: vec![OneOf::Left(TextEdit::new(Range::default(), text))],
            });
            let document_changes = Some(DocumentChanges::Operations(vec![create, fill]));
            return Some((title, WorkspaceEdit { document_changes, ..WorkspaceEdit::default() }));
        };
        Some((title, one_edit(uri, TextEdit::new(Lines::of(&old).range(&(from..old.len())), text))))
    }
}
