//! Steps that start again within an episode, as at midnight, and so must not be sorted.
//!
//! Rows in any order are welcome, so disorder alone proves nothing. A wrap shows as a leap across
//! much of a day or a year, or as a fall that episodes repeat too faithfully for a shuffle.

use rustc_hash::FxHashMap;

/// Where counts of weekdays, hours, months and their like end, if they start at 0 and at 1.
const LAST_COUNTS: [&[f64]; 2] = [
    &[6., 23., 59.],
    &[7., 12., 24., 28., 29., 30., 31., 52., 53., 365., 366.],
];
/// Of a day or a year: more than office hours, and less than the way back from 12:00 to 1:00.
const LEAP: f64 = 5. / 12.;
const SAMPLED_EPISODES: u32 = 5000;
const MAX_PAIRS: usize = 1 << 16;
const LEAST_REPEATS: usize = 4;
/// What makes up for each pair that comes in both orders, as a row that was added late does.
const REPEATS_PER_STRAY: usize = 10;

/// Two rows that follow each other in an episode.
type Rows = (usize, usize);

/// How often two steps follow each other.
#[derive(Default)]
struct Pair {
    rises: usize,
    falls: usize,
    first_fall: Rows,
}

/// Whether a fall from `high` to `low` may be a step forward, as from 12 to 1 or 1.9 to 1.10.
fn may_wrap(high: f64, low: f64, counted: bool) -> bool {
    // Partitions and sorted text put 10.5 before 2.5.
    let against_text = || high.to_string() > low.to_string();
    if high.fract() != 0. {
        return against_text();
    }
    // A clock such as 2345 falls by most of its value, and a timestamp never does.
    (!counted && low < high / 2. && against_text())
        || ((low == 0. || low == 1.) && LAST_COUNTS[low as usize].contains(&high))
}

/// Two rows between which the steps seem to start again. The rows come in the log's own order, each
/// with the number of its episode. Times without a date and dates without a year have a `period`.
/// Steps are `counted` if they number the rows, and are no times.
pub fn find(
    episodes: &[u32],
    count: usize,
    steps: &[f64],
    period: Option<f64>,
    counted: bool,
) -> Option<Rows> {
    let watched = period.map_or(SAMPLED_EPISODES as usize, |_| count);
    let mut last_rows = vec![None; watched];
    let mut pairs: FxHashMap<[u64; 2], Pair> = FxHashMap::default();
    let (mut rises, mut falls, mut started, mut leap) = (0, 0, 0, None);
    let mut moved = vec![false; watched];
    for (row, &episode) in episodes.iter().enumerate() {
        let last_row = last_rows.get_mut(episode as usize);
        let Some(last) = last_row.and_then(|last| last.replace(row)) else {
            continue;
        };
        let (before, after) = (steps[last], steps[row]);
        started += usize::from(!std::mem::replace(&mut moved[episode as usize], true));
        rises += usize::from(before < after);
        falls += usize::from(before > after);
        if period.is_some_and(|period| (before - after).abs() > LEAP * period) {
            leap.get_or_insert((last, row));
        }
        let key = [before.max(after).to_bits(), before.min(after).to_bits()];
        if pairs.len() < MAX_PAIRS || pairs.contains_key(&key) {
            let pair = pairs.entry(key).or_default();
            pair.rises += usize::from(before < after);
            pair.falls += usize::from(before > after);
            if before > after && pair.falls == 1 {
                pair.first_fall = (last, row);
            }
        }
    }
    // Episodes of two rows that fall may have wrapped; longer ones are just newest first.
    if falls == 0 || (rises == 0 && falls > started) {
        return None;
    }
    leap.or_else(|| {
        pairs.retain(|_, pair| pair.rises + pair.falls > 1);
        let strays: usize = pairs.values().map(|pair| pair.rises.min(pair.falls)).sum();
        let enough = LEAST_REPEATS + REPEATS_PER_STRAY * strays;
        let rising: usize = (pairs.values().map(|pair| pair.rises.saturating_sub(1))).sum();
        pairs.retain(|&[high, low], pair| {
            pair.falls > 1
                && (period.is_some()
                    || may_wrap(f64::from_bits(high), f64::from_bits(low), counted))
        });
        let falling: usize = pairs.values().map(|pair| pair.falls - 1).sum();
        let first = pairs.values().map(|pair| pair.first_fall).min();
        first.filter(|_| rising.min(falling) >= enough)
    })
}
