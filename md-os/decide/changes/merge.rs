//! Merges a job's version of a file with what a person has made of it meanwhile, line by line.
//!
//! A plain three-way merge calls two edits a conflict if they touch. In a note that is the usual case, as when both add
//! a line at the end. So there, edits conflict only if they change the same line.

use std::ops::Range;

use mdos_ledger::line::without_ending;
use similar::{Algorithm, DiffTag, MergeRegion, MergeResolution, TextMerge, capture_diff_slices};

/// Comparing costs up to the square of this.
const MAX_LINES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    /// The line is counted from 1, in the person's version.
    #[error("someone changed its line {0} meanwhile, and the job changed that line too")]
    SameLine(usize),
    #[error("it has changed meanwhile, and is not text that can be merged")]
    NotText,
    #[error("it has changed meanwhile, and has more than {MAX_LINES} lines, which is too many to merge")]
    TooLong,
}

pub struct Versions<'a> {
    /// What the job started from.
    pub base: &'a [u8],
    /// What the workspace has now.
    pub person: &'a [u8],
    pub job: &'a [u8],
    pub is_note: bool,
}

/// The lines of one version, each with its ending.
struct Lines<'a>(Vec<&'a [u8]>);

/// One side's replacement of some lines of the base.
struct SideEdit {
    base: Range<usize>,
    own: Range<usize>,
    is_jobs: bool,
}

impl<'a> Lines<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.split_inclusive(|byte| *byte == b'\n').collect())
    }

    /// The text to compare. It has one character for each byte, and the same ending for every line.
    fn comparable(&self) -> String {
        let as_char = |byte: &u8| if *byte == b'\r' { '\u{240d}' } else { char::from(*byte) };
        self.0.iter().flat_map(|line| without_ending(line).iter().map(as_char).chain(['\n'])).collect()
    }

    fn bare(&self, range: Range<usize>) -> Vec<&'a [u8]> {
        self.0[range].iter().map(|line| without_ending(line)).collect()
    }

    fn ending(&self) -> Option<&'static [u8]> {
        let first = self.0.first().filter(|line| line.ends_with(b"\n"))?;
        Some(if first.ends_with(b"\r\n") { b"\r\n" } else { b"\n" })
    }

    /// How many lines the front matter has, with its fences.
    fn front_matter(&self) -> usize {
        let is_fence = |line: &&[u8]| line.trim_ascii_end() == b"---";
        let rest = self.0.split_first().filter(|(first, _)| is_fence(first)).map(|(_, rest)| rest);
        rest.and_then(|rest| rest.iter().position(is_fence)).map_or(0, |closing| closing + 2)
    }
}

struct Merger<'a> {
    base: Lines<'a>,
    person: Lines<'a>,
    job: Lines<'a>,
    merged: Vec<u8>,
}

pub fn merge(Versions { base, person, job, is_note }: Versions<'_>) -> Result<Vec<u8>, MergeError> {
    if person == base || person == job {
        return Ok(job.to_vec());
    } else if [base, person, job].iter().any(|bytes| bytes.contains(&0)) {
        return Err(MergeError::NotText);
    }
    let mut merger =
        Merger { base: Lines::of(base), person: Lines::of(person), job: Lines::of(job), merged: Vec::new() };
    let all = [&merger.base, &merger.person, &merger.job];
    if all.iter().any(|lines| lines.0.len() > MAX_LINES) {
        return Err(MergeError::TooLong);
    }
    let [base, person, job] = all.map(Lines::comparable);
    for region in TextMerge::from_lines(base.as_str(), person.as_str(), job.as_str()).regions() {
        let conflict = MergeError::SameLine(region.ours_range().start + 1);
        match region.resolution() {
            MergeResolution::Conflict if is_note => merger.interleave(region).ok_or(conflict)?,
            MergeResolution::Conflict => return Err(conflict),
            MergeResolution::Theirs => merger.push(region.theirs_range(), true),
            _ => merger.push(region.ours_range(), false),
        }
    }
    Ok(merger.merged)
}

impl Merger<'_> {
    /// Adds lines of one side. The job's lines get the line endings that the person's version has.
    fn push(&mut self, range: Range<usize>, is_jobs: bool) {
        let ending = self.person.ending().or(self.job.ending()).unwrap_or(b"\n");
        for line in &if is_jobs { &self.job } else { &self.person }.0[range] {
            if self.merged.last().is_some_and(|last| *last != b'\n') {
                self.merged.extend(ending);
            }
            match is_jobs && line.ends_with(b"\n") {
                true => self.merged.extend([without_ending(line), ending].concat()),
                false => self.merged.extend(*line),
            }
        }
    }

    fn edits(&self, region: &MergeRegion, is_jobs: bool) -> Vec<SideEdit> {
        let (side, own) =
            if is_jobs { (&self.job, region.theirs_range()) } else { (&self.person, region.ours_range()) };
        let base = region.base_range();
        let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        let mut edits = Vec::new();
        // The positions are counted here, since a diff's own are not exact on the side where a step is empty.
        let mut at_base = 0;
        let mut at_own = 0;
        for step in capture_diff_slices(Algorithm::Myers, &self.base.bare(base.clone()), &side.bare(own.clone())) {
            let in_base = at_base..at_base + step.old_range().len();
            let in_own = at_own..at_own + step.new_range().len();
            at_base = in_base.end;
            at_own = in_own.end;
            if step.tag() != DiffTag::Equal {
                edits.push(SideEdit { base: shifted(in_base, base.start), own: shifted(in_own, own.start), is_jobs });
            }
        }
        edits
    }

    /// Makes both sides' edits of a region, with the person's lines first where both add some. `None` if they overlap.
    fn interleave(&mut self, region: &MergeRegion) -> Option<()> {
        let mut edits = self.edits(region, false);
        edits.extend(self.edits(region, true));
        edits.sort_by_key(|edit| (edit.base.start, edit.base.end, edit.is_jobs));
        // Two additions to the front matter could give it one key twice.
        let is_in_front_matter =
            |edit: &SideEdit| edit.own.start < if edit.is_jobs { &self.job } else { &self.person }.front_matter();
        let clash = |pair: &[SideEdit]| {
            pair[0].base.end > pair[1].base.start || pair[0].base == pair[1].base && pair.iter().any(is_in_front_matter)
        };
        if edits.windows(2).any(clash) {
            return None;
        }
        let mut at_base = region.base_range().start;
        let mut at_person = region.ours_range().start;
        for edit in edits {
            let unchanged = edit.base.start - at_base;
            self.push(at_person..at_person + unchanged, false);
            at_person += unchanged + if edit.is_jobs { edit.base.len() } else { edit.own.len() };
            at_base = edit.base.end;
            self.push(edit.own, edit.is_jobs);
        }
        self.push(at_person..region.ours_range().end, false);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn merged(base: &str, person: &str, job: &str) -> Result<String, MergeError> {
        let versions =
            Versions { base: base.as_bytes(), person: person.as_bytes(), job: job.as_bytes(), is_note: true };
        merge(versions).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn edits_of_a_note_conflict_only_on_the_same_line() {
        for (base, person, job, expected) in [
            ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", Ok("A\nb\nC\n")),
            ("a\nb\n", "A\nb\n", "a\nB\n", Ok("A\nB\n")),
            ("a\n", "a\ntyped", "a\nadded\n", Ok("a\ntyped\nadded\n")),
            ("a", "a more", "a\nadded\n", Ok("a more\nadded\n")),
            ("", "typed\n", "added\n", Ok("typed\nadded\n")),
            ("a\nb\n", "a\nb\ntyped\n", "a\n", Ok("a\ntyped\n")),
            ("a\nb\n", "a\r\nb\r\nc\r\n", "x\na\nb\n", Ok("x\r\na\r\nb\r\nc\r\n")),
            ("a\n", "a\nsame\nb\n", "a\nsame\nb\n", Ok("a\nsame\nb\n")),
            ("a\nb\n", "a\nB\n", "a\n", Err(MergeError::SameLine(2))),
            ("a\nb\n", "a\nB\n", "a\nbb\n", Err(MergeError::SameLine(2))),
            ("a\nb\nc\n", "a\nb\ntyped\nc\n", "a\n", Err(MergeError::SameLine(2))),
            ("---\n---\n", "---\nk: 1\n---\n", "---\nk: 2\n---\n", Err(MergeError::SameLine(2))),
            ("a\0", "b\0", "c\0", Err(MergeError::NotText)),
        ] {
            assert_eq!(merged(base, person, job), expected.map(str::to_owned), "{base:?} {person:?} {job:?}");
        }
    }

    /// Each line of the base is kept, removed, replaced, or followed by a new one. New lines begin with `mark`.
    fn edited(base: &[String], choices: &[u8], mark: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, (line, choice)) in base.iter().zip(choices).enumerate() {
            lines.extend((*choice > 1).then(|| line.clone()));
            lines.extend(matches!(choice, 1 | 2).then(|| format!("{mark} {index}")));
        }
        lines
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn no_line_that_a_person_typed_is_lost(
            base in prop::collection::vec(prop::sample::select(vec!["", "- [ ] a", "b", "c", "d", "## e"]), 1..10),
            of_person in prop::collection::vec(0..7u8, 10),
            of_job in prop::collection::vec(0..7u8, 10),
            ending in prop::sample::select(vec!["", "\n"]),
        ) {
            let base: Vec<_> = base.into_iter().map(str::to_owned).collect();
            let [person, job] = [edited(&base, &of_person, "typed"), edited(&base, &of_job, "added")];
            let Ok(text) = merged(&(base.join("\n") + "\n"), &(person.join("\n") + ending), &(job.join("\n") + "\n")) else {
                return Ok(());
            };
            for (side, mark) in [(&person, "typed"), (&job, "added")] {
                let own: Vec<_> = side.iter().filter(|line| line.starts_with(mark)).collect();
                prop_assert_eq!(text.lines().filter(|line| line.starts_with(mark)).collect::<Vec<_>>(), own);
            }
            // An older line goes only as often as the two sides have removed it.
            let times = |lines: &[String], line: &str| lines.iter().filter(|other| *other == line).count();
            for line in base.iter().filter(|line| !line.is_empty()) {
                let left = text.lines().filter(|other| other == line).count();
                let removed_by_job = base.iter().zip(&of_job).filter(|(other, choice)| *other == line && **choice < 2).count();
                prop_assert!(left + removed_by_job >= times(&person, line), "{line:?} in {text:?}");
            }
        }
    }
}
