//! An orthonormal basis for features that may be collinear.

use fdvf_linalg::Cholesky;

use crate::Matrix;

/// A feature is dropped when the others explain all but this share of its mean square.
pub const RANK_CUT: f64 = 1e-10;

#[derive(Clone)]
pub struct Whitener {
    factor: Cholesky,
    width: usize,
}

impl Whitener {
    /// Of the features that `usable` allows.
    pub fn new(gram: &Matrix, usable: impl Fn(usize) -> bool) -> Self {
        let present = Vec::from_iter((0..gram.rows).filter(|&k| gram[k][k] > 0.0 && usable(k)));
        let scale = Vec::from_iter(present.iter().map(|&k| gram[k][k].sqrt()));
        let inverse = Vec::from_iter(scale.iter().map(|scale| 1.0 / scale));
        let unit = |i: usize, j: usize| gram[present[i]][present[j]] * inverse[j] * inverse[i];
        let mut factor = Cholesky::pivoted(
            Matrix::from_fn(present.len(), present.len(), unit),
            RANK_CUT,
        );
        let scale = Vec::from_iter(factor.kept.iter().map(|&k| scale[k]));
        for row in factor.upper.values.chunks_exact_mut(scale.len().max(1)) {
            row.iter_mut()
                .zip(&scale)
                .for_each(|(entry, scale)| *entry *= scale);
        }
        factor.kept.iter_mut().for_each(|k| *k = present[*k]);
        Self {
            factor,
            width: gram.rows,
        }
    }

    pub fn rank(&self) -> usize {
        self.factor.kept.len()
    }

    /// Moments against the features [width, k], as moments against the basis [rank, k].
    pub fn whiten(&self, moments: &Matrix) -> Matrix {
        self.factor
            .divide_transposed(moments.select_rows(&self.factor.kept))
    }

    /// Coefficients of the basis [rank, k], as coefficients of the features [width, k].
    pub fn unwhiten(&self, coordinates: Matrix) -> Matrix {
        let kept = self.factor.divide(coordinates);
        let mut coefficients = Matrix::zeros(self.width, kept.columns);
        for (index, &feature) in self.factor.kept.iter().enumerate() {
            coefficients[feature].copy_from_slice(&kept[index]);
        }
        coefficients
    }
}

/// Least squares from Σxxᵀ and Σxyᵀ, in which each slope is shrunk by a `ridge` of its own variance.
/// The first feature is a constant.
pub fn regression(gram: &Matrix, moments: &Matrix, ridge: f64) -> Matrix {
    let mut gram = gram.clone();
    for k in 1..gram.rows {
        gram[k][k] += ridge * (gram[k][k] - gram[0][k].powi(2) / gram[0][0]).max(0.0);
    }
    let whitener = Whitener::new(&gram, |_| true);
    whitener.unwhiten(whitener.whiten(moments))
}
