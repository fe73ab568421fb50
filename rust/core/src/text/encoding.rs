//! The encoding of a file that does not state one.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use rustc_hash::FxHashSet;

const SAMPLE_WORDS: usize = 4096;
/// A lone `£` or `µ` fits many code pages; this hint settles such ties for the Western one.
const REGION: &[u8] = b"uk";

/// The WHATWG name of the encoding of some whole lines.
pub fn guess(lines: &[u8]) -> &'static str {
    if let Some((encoding, _)) = Encoding::for_bom(lines) {
        return encoding.name();
    }
    // The detector takes each repeat of a label for new evidence, so it sees each once.
    let mut seen = FxHashSet::default();
    let words: Vec<&[u8]> = lines
        .split(|byte| b",;\t\r\n".contains(byte))
        .filter(|word| !word.is_ascii() && seen.insert(*word))
        .take(SAMPLE_WORDS)
        .collect();
    // One damaged character must be reported, and not garble all the others.
    let sound = words.iter().filter(|word| str::from_utf8(word).is_ok());
    if 2 * sound.count() >= words.len() {
        return UTF_8.name();
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&words.join(&b' '), false);
    detector.feed(b" ", true);
    detector.guess(Some(REGION), Utf8Detection::Deny).name()
}
