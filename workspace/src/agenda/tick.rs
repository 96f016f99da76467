//! Ticks an item by splicing bytes into its note, in the style of its line: Tasks emoji or Dataview fields.

use std::ops::Range;

use jiff::civil::Date;

use super::boxes::CheckboxSpans;
use super::marks::{Field, Kind, Mark, is_gap, moment};
use super::{Item, Vault, result};
use crate::encoding::Decoded;

type Edit = (Range<usize>, String);

pub(super) struct Line<'a> {
    pub item: &'a Item,
    pub found: &'a CheckboxSpans,
    pub marks: &'a [Mark],
}

impl Line<'_> {
    /// The note with this item ticked on `today`, and `result` below it. The note has `count` items.
    pub fn tick(
        &self,
        decoded: &Decoded<'_>,
        count: usize,
        vault: &Vault,
        today: Date,
        result: Option<&str>,
    ) -> Vec<u8> {
        let Self { item, found, .. } = *self;
        let note = &item.note;
        let text = &*decoded.text;
        let ending_at = |at: usize| ["\r\n", "\n", "\r"].into_iter().find(|ending| text[at..].starts_with(ending));
        let own_ending = ending_at(found.line.end);
        let ending = own_ending.or_else(|| ending_at(text.find(['\r', '\n'])?)).unwrap_or("\n");
        let next = self.next(today).map(|edits| decoded.edited(found.line.clone(), &edits));
        let ticked = decoded.edited(found.line.clone(), &self.ticked(today));
        let removal = (item.fields.deletes && result.is_none() && self.stands_alone(text)).then(|| match &next {
            Some(next) => decoded.with(found.line.clone(), next),
            None => decoded.with(found.line.start..found.line.end + own_ending.map_or(0, str::len), &[]),
        });
        // If deleting this line would change how many other items are found, tick it and keep it instead.
        let spares_others =
            |removal: &Vec<u8>| super::items(note, removal, vault).len() + usize::from(next.is_none()) == count;
        if let Some(removal) = removal.filter(spares_others) {
            return removal;
        }
        let with_lines_below = |below: &str| {
            let ticked = [ticked.clone(), decoded.encode(below)].concat();
            let mut lines = vec![ticked];
            if let Some(next) = &next {
                lines.insert(usize::from(vault.tasks.repeats_below), next.clone());
            }
            decoded.with(found.line.clone(), &lines.join(&decoded.encode(ending)[..]))
        };
        let plain = with_lines_below("");
        let Some(result) = result else { return plain };
        // In an odd outline, the result could turn a line below into an item, or hide one. It is then left out.
        let texts =
            |bytes: &[u8]| super::items(note, bytes, vault).into_iter().map(|item| item.text).collect::<Vec<_>>();
        let with_result = with_lines_below(&result::as_children(result, text, found, ending));
        if texts(&with_result) == texts(&plain) { with_result } else { plain }
    }

    /// By how many bytes a tick lengthens the note's text, if it is sure to change nothing but this item.
    pub fn growth_if_plain(&self, today: Date) -> Option<usize> {
        let CheckboxSpans { status, has_children, is_cut_short, .. } = self.found;
        let [_, (replaced, stamp)] = self.ticked(today);
        let is_plain = self.item.status == ' ' && status.len() == 1 && !has_children && !is_cut_short;
        let stays_one_line = !self.item.fields.deletes && self.item.fields.repeat.is_none();
        (is_plain && stays_one_line && replaced.is_empty()).then_some(stamp.len())
    }

    /// Makes an edit of the note from a span relative to the item's text.
    fn edit(&self, span: Range<usize>, text: impl ToString) -> Edit {
        (self.found.text.start + span.start..self.found.text.start + span.end, text.to_string())
    }

    /// Each mark that is a date, and the span of the date itself.
    fn dates(&self) -> impl Iterator<Item = (Field, &Mark, Range<usize>)> {
        self.marks.iter().filter_map(|mark| {
            let field = mark.field(&self.item.text).filter(|field| field.is_date())?;
            let date = moment(&self.item.text[mark.value.clone()])?.date_span;
            Some((field, mark, mark.value.start + date.start..mark.value.start + date.end))
        })
    }

    /// Whether the line holds this item and nothing else, and no other line belongs to it.
    fn stands_alone(&self, note: &str) -> bool {
        let CheckboxSpans { line, status, has_children, is_cut_short, .. } = self.found;
        // Without this line, a `---` below would turn the paragraph above into a heading.
        !note[line.end..].trim_start_matches(['\r', '\n', ' ', '>']).starts_with("---")
            && !has_children
            && !is_cut_short
            && note[line.start..status.start].matches(['-', '*', '+', '.', ')']).count() == 1
    }

    fn ticked(&self, today: Date) -> [Edit; 2] {
        let text = &self.item.text;
        let tick = (self.found.status.clone(), "x".to_owned());
        if let Some((.., date)) = self.dates().find(|(field, ..)| *field == Field::Done) {
            return [tick, self.edit(date, today)];
        }
        let is_dataview = self.dates().all(|(_, mark, _)| matches!(mark.kind, Kind::Inline(_)));
        let stamp = match self.dates().last().filter(|_| is_dataview) {
            // Tasks puts two spaces between Dataview fields, or Obsidian would take each pair for a link.
            Some((_, last, _)) if text[..last.span.start].ends_with("  ") => format!("  [completion:: {today}]"),
            Some(_) => format!(" [completion:: {today}]"),
            None => format!(" ✅ {today}"),
        };
        // A block id, and the backslash of a line break, count only at the very end.
        let block_id = self.marks.last().filter(|mark| mark.kind == Kind::BlockId).map(|mark| &text[..mark.span.start]);
        let end = block_id.or(text.strip_suffix(" \\")).unwrap_or(text).trim_end().len();
        [tick, self.edit(end..end, stamp)]
    }

    /// The edits that turn this line into the next occurrence of a repeating item. Like Tasks, they drop the ids, the
    /// dependencies, and the done and cancelled dates.
    fn next(&self, today: Date) -> Option<Vec<Edit>> {
        let text = &self.item.text;
        let mut dates = self.item.fields.next_dates(today)?;
        dates.insert(Field::Created, today);
        let mut edits = vec![(self.found.status.clone(), " ".to_owned())];
        edits.extend(self.dates().filter_map(|(field, _, date)| Some(self.edit(date, dates.get(&field)?))));
        let is_own = |mark: &&Mark| match mark.field(text) {
            Some(Field::Id | Field::DependsOn | Field::Done | Field::Cancelled) => !mark.value.is_empty(),
            Some(Field::Scheduled) => !mark.value.is_empty() && !dates.contains_key(&Field::Scheduled),
            _ => mark.kind == Kind::BlockId,
        };
        let with_gap = |span: &Range<usize>| text[..span.start].trim_end_matches(is_gap).len()..span.end;
        let mut end = 0;
        for cut in self.marks.iter().filter(is_own).map(|mark| with_gap(&mark.span)) {
            edits.push(self.edit(cut.start.max(std::mem::replace(&mut end, cut.end))..cut.end, ""));
        }
        // Code or a comment that runs on below must not be opened twice.
        if self.found.is_cut_short {
            edits.push((self.found.text.end..self.found.line.end, String::new()));
        }
        edits.sort_by_key(|(span, _)| span.start);
        Some(edits)
    }
}
