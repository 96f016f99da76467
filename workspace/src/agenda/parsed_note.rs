//! The items of one note, kept from one tick to the next, so that a note with many is not parsed again for each.

use jiff::civil::Date;
use mdos_ledger::WorkPath;

use super::boxes::CheckboxSpans;
use super::item::placed;
use super::marks::Mark;
use super::tick::Line;
use super::{Item, Vault};
use crate::encoding::Decoded;

pub struct ParsedNote {
    bytes: Vec<u8>,
    items: Vec<Item>,
    /// Where each item's checkbox and marks are.
    places: Vec<(CheckboxSpans, Vec<Mark>)>,
}

impl ParsedNote {
    pub fn new(note: &WorkPath, bytes: &[u8], vault: &Vault) -> Self {
        let (items, places) =
            placed(note, &Decoded::new(bytes), vault).map(|(item, found, marks)| (item, (found, marks))).unzip();
        Self { bytes: bytes.to_vec(), items, places }
    }

    /// Whether this still describes a note with these bytes.
    pub fn is_of(&self, bytes: &[u8]) -> bool {
        self.bytes == bytes
    }

    /// An item that was ticked here is closed, and keeps the text and the fields that it had.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// The note with the open item at `index` ticked on `today`, and `result` below it. If that changes no other item,
    /// this value describes the new note afterwards, and otherwise the old one.
    pub fn tick(&mut self, index: usize, vault: &Vault, today: Date, result: Option<&str>) -> Vec<u8> {
        let (found, marks) = &self.places[index];
        let line = Line { item: &self.items[index], found, marks };
        let ticked = line.tick(&Decoded::new(&self.bytes), self.items.len(), vault, today, result);
        if let Some(added) = line.growth_if_plain(today).filter(|_| result.is_none()) {
            self.items[index].status = 'x';
            self.items[index].is_open = vault.is_open('x');
            self.places[index + 1..].iter_mut().for_each(|(found, _)| found.shift(added));
            self.bytes.clone_from(&ticked);
        }
        ticked
    }
}
