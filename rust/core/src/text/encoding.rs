//! The encoding of a file that does not state one.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use rustc_hash::FxHashSet;

const SAMPLE_CELLS: usize = 4096;
/// A lone `£` or `µ` fits many code pages; this hint settles such ties for the Western one.
const REGION: &[u8] = b"uk";

/// The WHATWG name of the encoding of some lines.
pub fn guess(lines: &[u8]) -> &'static str {
    if let Some((encoding, _)) = Encoding::for_bom(lines) {
        return encoding.name();
    }
    // The detector takes each repeat of a label for new evidence, so it sees each once.
    let mut seen = FxHashSet::default();
    let cells = lines
        .split(|byte| b",;\t\r\n".contains(byte))
        .filter(|cell| !cell.is_ascii() && seen.insert(*cell))
        .take(SAMPLE_CELLS);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    for cell in cells {
        detector.feed(cell, false);
        // Left open, the é of "café" would pass for the start of a UTF-8 character. Only the cell
        // at the very end may have been cut within one.
        if cell.as_ptr_range().end != lines.as_ptr_range().end {
            detector.feed(b" ", false);
        }
    }
    detector.guess(Some(REGION), Utf8Detection::Allow).name()
}
