//! `connector: files`. The same inputs always give the same bytes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::{Files, Template};
use mdos_ledger::{WorkPath, disk};
use mdos_workspace::document;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::json;

use crate::built_in::Ended;
use crate::built_in::task::{Wanted, Work, read, write};
use crate::failure::Failure;

/// Rendering holds all inputs in memory.
const MAX_RENDERED_INPUT_BYTES: u64 = 64 << 20;

pub(super) fn run(with: &Files, work: &Work) -> Ended {
    let output = work.task.outputs.first().ok_or_else(|| Failure::permanent("there is no output"))?;
    let inputs: Vec<_> = work.task.inputs.iter().map(|input| &input.path).collect();
    match with {
        Files::Copy { .. } | Files::Concat { .. } if inputs.is_empty() => {
            return Err(Failure::permanent("no file matches its `inputs`"));
        }
        Files::Copy { base } => copy(&inputs, base.as_ref(), output)?,
        Files::Concat { separator } => concat(&inputs, &separator.plain(&work.secrets), &output.path)?,
        Files::Render(template) => write(&output.path, render(template, work, output)?)?,
    }
    Ok(None)
}

fn copy(inputs: &[&WorkPath], base: Option<&WorkPath>, output: &Wanted) -> Result<(), Failure> {
    if !output.tree && inputs.len() > 1 {
        let cause = format!("{} inputs cannot be copied to one file; end the output with `/`", inputs.len());
        return Err(Failure::permanent(cause));
    }
    for input in inputs {
        let below = base.map_or(Ok(input.as_ref()), |base| Path::new(input.as_str()).strip_prefix(base));
        let below = below.map_err(|_| Failure::permanent(format!("the input `{input}` is not below `base`")))?;
        let to = if output.tree { output.path.as_ref().join(below) } else { output.path.as_ref().to_owned() };
        // Copied onto itself, a file would be emptied.
        if to != input.as_ref() {
            let copied = fs::create_dir_all(to.parent().unwrap_or(&to)).and_then(|()| fs::copy(input, &to));
            copied.map_err(|error| disk::failed("write", &to, &error))?;
        }
    }
    Ok(())
}

fn concat(inputs: &[&WorkPath], separator: &str, output: &WorkPath) -> io::Result<()> {
    // The output may be one of the inputs.
    let draft = std::env::temp_dir().join("joined");
    let mut joined = File::create(&draft)?;
    for (index, input) in inputs.iter().enumerate() {
        joined.write_all(if index > 0 { separator } else { "" }.as_bytes())?;
        io::copy(&mut disk::open(input.as_ref())?, &mut joined)?;
    }
    fs::rename(draft, output)
}

fn render(template: &Template, work: &Work, output: &Wanted) -> Result<String, Failure> {
    let (name, source) = match template {
        Template::Inline(text) => ("with.text", Some(text.clone())),
        Template::File(path) => (path.as_str(), document::text(&read(path, MAX_RENDERED_INPUT_BYTES)?)),
    };
    let source = source.ok_or_else(|| Failure::permanent(format!("the template `{name}` is not text")))?;
    let mut inputs = Vec::new();
    let mut files = BTreeMap::new();
    let mut texts = BTreeMap::new();
    for (input, text) in
        work.texts(MAX_RENDERED_INPUT_BYTES)?.into_iter().filter(|(input, _)| input.path.as_str() != name)
    {
        let path = input.path.as_str();
        let stem = input.path.as_ref().file_stem().and_then(|stem| stem.to_str());
        let parsed = text.as_deref().map(|text| document::parse(path, text)).transpose().map_err(Failure::permanent)?;
        let (data, body) = parsed.unzip();
        let mut file = json!({"path": path, "name": stem, "text": text, "body": body, "data": data});
        file.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        let file = Value::from(Serde(file));
        inputs.push(file.clone());
        files.insert(path.to_owned(), file);
        texts.extend(text.map(|text| (path.to_owned(), text)));
    }
    let mut context = BTreeMap::from([("params", Value::from(Serde(&work.task.params))), ("files", files.into())]);
    context.extend(work.values().map(|(name, value)| (name, value.into())));
    let event = work.event().and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
    context.extend(event.map(|event| ("event", Serde(event).into())));
    if let [only] = &inputs[..] {
        context.insert("input", only.clone());
    }
    context.insert("inputs", inputs.into());

    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.map_err(Failure::permanent)?);
    // A misspelt name must not become an empty place in a report.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_debug(true);
    let is_markup = matches!(&*output.ending(), "html" | "htm" | "xhtml" | "xml" | "svg" | "rss" | "atom");
    environment.set_auto_escape_callback(move |_| if is_markup { AutoEscape::Html } else { AutoEscape::None });
    environment.set_loader(move |name| Ok(texts.get(name).cloned()));
    let rendered = environment.render_named_str(name, &source, context).map_err(|error| explain(&error))?;
    if output.ending() == "json" {
        let fix = "put each value through `| tojson`";
        document::parse(output.path.as_str(), &rendered)
            .map_err(|cause| Failure::permanent(format!("{cause}; {fix}")))?;
    }
    Ok(rendered)
}

fn explain(error: &minijinja::Error) -> Failure {
    let marked = error.template_source().zip(error.range()).and_then(|(source, range)| source.get(range));
    Failure::permanent(format!("{error}{}", marked.map(|marked| format!(", at `{marked}`")).unwrap_or_default()))
}
