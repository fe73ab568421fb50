//! A policy's choices in each row of a batch.

/// A sparse matrix of probabilities by lines, with the line of each row, or −1 for none.
pub struct Choices<'a> {
    pub starts: &'a [i64],
    pub actions: &'a [i32],
    pub chances: &'a [f64],
    pub line: &'a [i64],
}

impl Choices<'_> {
    fn of(&self, line: i64) -> impl Iterator<Item = (i32, f64)> {
        let entries = self.starts[line as usize] as usize..self.starts[line as usize + 1] as usize;
        self.actions[entries.clone()]
            .iter()
            .copied()
            .zip(self.chances[entries].iter().copied())
    }

    /// Gives each row's probability of the action `taken`, or NaN if it has no line. `codes` has the
    /// log's code for each action of the matrix.
    pub fn probability(&self, codes: &[u32], taken: impl Iterator<Item = usize>) -> Vec<f64> {
        let of_row = |(&line, taken): (&i64, usize)| {
            let own = |(action, chance): (i32, f64)| {
                chance * f64::from(u8::from(codes[action as usize] as usize == taken))
            };
            if line < 0 {
                f64::NAN
            } else {
                self.of(line).map(own).fold(0.0, |sum, own| sum + own)
            }
        };
        self.line.iter().zip(taken).map(of_row).collect()
    }

    /// Lists each row's actions and their probabilities, as [rows, breadth] with zeros to fill.
    pub fn listed(&self, breadth: usize) -> (Vec<u32>, Vec<f32>) {
        let (mut actions, mut chances) = (
            vec![0; self.line.len() * breadth],
            vec![0.0; self.line.len() * breadth],
        );
        let rows = actions
            .chunks_exact_mut(breadth)
            .zip(chances.chunks_exact_mut(breadth));
        for ((actions, chances), &line) in rows.zip(self.line) {
            for (place, (action, chance)) in self.of(line).enumerate() {
                (actions[place], chances[place]) = (action as u32, chance as f32);
            }
        }
        (actions, chances)
    }
}

/// Scales each row of `chances` [rows, width] to sum to 1, and gives its number. A row is left as it
/// is, and gets −1, if it has a negative number or its sum is off by more than `tolerance`.
pub fn scale_rows(chances: &mut [f64], width: usize, tolerance: f64) -> Vec<i64> {
    let scale = |(row, chances): (i64, &mut [f64])| {
        let total: f64 = chances.iter().sum();
        if !((total - 1.0).abs() <= tolerance && chances.iter().all(|chance| *chance >= 0.0)) {
            return -1;
        }
        chances.iter_mut().for_each(|chance| *chance /= total);
        row
    };
    (0..)
        .zip(chances.chunks_exact_mut(width))
        .map(scale)
        .collect()
}
