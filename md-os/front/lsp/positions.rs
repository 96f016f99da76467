//! Converts between byte offsets and the protocol's positions, whose columns count UTF-16 units.

use lsp_types::{Position, Range};

pub struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, starts: [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect() }
    }

    pub fn range(&self, span: &std::ops::Range<usize>) -> Range {
        Range::new(self.position(span.start), self.position(span.end))
    }

    fn position(&self, offset: usize) -> Position {
        let line = self.starts.partition_point(|start| *start <= offset) - 1;
        Position::new(line as u32, self.text[self.starts[line]..offset].encode_utf16().count() as u32)
    }

    /// A column past the end of its line means the end, and one inside a character means its start.
    pub fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.starts.get(position.line as usize) else { return self.text.len() };
        let mut units = 0;
        let line = self.text[start..].chars().take_while(|c| {
            units += c.len_utf16();
            *c != '\n' && units <= position.character as usize
        });
        start + line.map(char::len_utf8).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_offset_comes_back_and_every_position_is_at_a_character(text in "[aé📅北\n]{0,12}", line in 0..5u32, column in 0..30u32) {
            let lines = Lines::of(&text);
            for offset in text.char_indices().map(|(at, _)| at).chain([text.len()]) {
                prop_assert_eq!(lines.offset(lines.position(offset)), offset);
            }
            prop_assert!(text.is_char_boundary(lines.offset(Position::new(line, column))));
        }
    }
}
