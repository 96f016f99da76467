//! What an item inherits from its note: from the front matter, and from the headings and list items above it.

use std::collections::BTreeMap;

use jiff::civil::{Date, Time};

use super::boxes::Blocks;
use super::marks::{Field, Kind, marks, moment};
use super::plugin_dates::field_named;
use crate::{dates, note};

/// The context of a list item, which the items nested in it inherit.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutlineContext {
    /// The item's page, its own block or a parent block has `template::`, which marks a template in Logseq.
    pub is_template: bool,
    /// A parent block has `template::`.
    pub is_under_template: bool,
    pub is_on_board: bool,
    /// The item is in the archive of a Kanban board.
    pub is_archived: bool,
    /// The latest date that may apply to the item, and where it was found, in words for a message.
    pub date: Option<(Date, &'static str)>,
    /// The time given by a parent Kanban card or by the front matter.
    pub time: Option<Time>,
}

/// The place of each list item, by the number of its line.
pub fn places(text: &str) -> BTreeMap<usize, OutlineContext> {
    let mut page = front_matter(text);
    let text = Blocks::of(text).without_fenced_code();
    // Stacks of the open headings (level, place) and the open list items (indentation, line, place).
    let mut headings = Vec::<(usize, OutlineContext)>::new();
    let mut items = Vec::<(usize, usize, OutlineContext)>::new();
    let mut places = BTreeMap::new();
    let mut is_after_rule = false;
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let content = line.trim_start_matches([' ', '\t', '>']);
        if let Some((level, title)) = heading(line) {
            if page.is_on_board && is_after_rule {
                page.is_archived = true;
                headings.clear();
            }
            headings.retain(|(above, _)| *above < level);
            let mut place = headings.last().map_or(page, |(_, place)| *place);
            place.date = place.date.max(date_alone(title).map(|day| (day, "its heading")));
            headings.push((level, place));
            items.clear();
        } else if is_list_item(content) {
            let indent = line[..line.len() - content.len()].replace('\t', "    ").len();
            items.truncate(items.partition_point(|(above, ..)| *above < indent));
            let within = items.last().map(|(.., place)| place).or(headings.last().map(|(_, place)| place));
            let place = within.copied().unwrap_or(page);
            places.insert(number, place);
            items.push((indent, number, place));
        }
        is_after_rule = line.trim_end() == "***";

        let is_template = content.trim_start_matches(['-', ' ']).starts_with("template:: ");
        match items.last_mut() {
            Some((_, own_line, place)) => {
                place.is_template |= is_template;
                place.is_under_template |= is_template;
                place.take_marks(content);
                places.entry(*own_line).and_modify(|own: &mut OutlineContext| own.is_template |= is_template);
            }
            None => page.is_template |= is_template,
        }
    }
    places
}

/// Reads the note's properties, since Dataview applies them to the note's tasks.
fn front_matter(text: &str) -> OutlineContext {
    let mut place = OutlineContext::default();
    let note::FrontMatter::Closed { yaml, .. } = note::front_matter(text) else { return place };
    for (key, value) in text[yaml].lines().filter_map(|line| line.split_once(':')) {
        place.is_on_board |= key == "kanban-plugin";
        // `date` is the day of a meeting or of the note, and says nothing of its tasks.
        if field_named(key).is_some() && !key.eq_ignore_ascii_case("date") {
            let days = dates::all_in(value).into_iter().map(|(day, _)| (day, "its note's front matter"));
            place.date = place.date.max(days.max());
            let time = moment(value.trim().trim_matches(['"', '\''])).and_then(|moment| moment.time?.ok());
            place.time = place.time.max(time);
        }
    }
    place
}

fn heading(line: &str) -> Option<(usize, &str)> {
    let title = line.trim_start_matches('#');
    (title.len() < line.len() && title.starts_with(' ')).then_some((line.len() - title.len(), title))
}

pub fn is_list_item(content: &str) -> bool {
    let after_number = content.trim_start_matches(|c: char| c.is_ascii_digit());
    let markers: &[char] = if after_number.len() < content.len() { &['.', ')'] } else { &['-', '*', '+'] };
    after_number.strip_prefix(markers).is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

/// The date in a heading that has only a date, and perhaps a weekday.
fn date_alone(title: &str) -> Option<Date> {
    let (day, span) = dates::all_in(title).into_iter().next()?;
    let mut words = [&title[..span.start], &title[span.end..]]
        .into_iter()
        .flat_map(|rest| rest.split(|c: char| !c.is_alphabetic()));
    words.all(|word| word.is_empty() || dates::abbreviated(word, &dates::WEEKDAYS, 2).is_some()).then_some(day)
}

impl OutlineContext {
    /// Takes dates and times from the marks of other plugins in `line`. Dates of the Tasks plugin are skipped, since
    /// nested items do not inherit them.
    fn take_marks(&mut self, line: &str) {
        for mark in marks(line) {
            let value = &line[mark.value];
            match mark.kind {
                Kind::Plugin(Field::At) if line[mark.span].starts_with("@@") => {
                    self.time = self.time.max(dates::leading_time(value).and_then(|(time, _)| time.ok()));
                }
                Kind::Plugin(_) => {
                    let days = dates::all_in(value).into_iter().map(|(day, _)| (day, "the checkbox that it is under"));
                    self.date = self.date.max(days.max());
                }
                _ => {}
            }
        }
    }
}
