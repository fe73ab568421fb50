//! Row-major matrices over faer. It is a crate of its own so that faer's generic code is compiled
//! once. Everything runs on the calling thread, so the thread count changes no bit.

use std::ops::{Index, IndexMut};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor as pivoted;
use faer::linalg::matmul::matmul;
use faer::linalg::solvers::Solve;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Accum, MatMut, MatRef, Par, Side};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<f64>,
}

impl Index<usize> for Matrix {
    type Output = [f64];

    #[inline]
    fn index(&self, row: usize) -> &[f64] {
        &self.values[row * self.columns..][..self.columns]
    }
}

impl IndexMut<usize> for Matrix {
    #[inline]
    fn index_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.columns..][..self.columns]
    }
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, values: Vec<f64>) -> Self {
        assert_eq!(rows * columns, values.len(), "a matrix has the wrong size");
        Self {
            rows,
            columns,
            values,
        }
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, vec![0.0; rows * columns])
    }

    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            values.extend((0..columns).map(|column| entry(row, column)));
        }
        Self::new(rows, columns, values)
    }

    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, |i, j| f64::from(i == j))
    }

    pub fn column(values: &[f64]) -> Self {
        Self::new(values.len(), 1, values.to_vec())
    }

    pub fn transposed(&self) -> Self {
        Self::copied(self.view().transpose())
    }

    pub fn select(&self, rows: &[usize], columns: &[usize]) -> Self {
        Self::from_fn(rows.len(), columns.len(), |i, j| self[rows[i]][columns[j]])
    }

    pub fn select_rows(&self, rows: &[usize]) -> Self {
        let values = rows.iter().flat_map(|&row| &self[row]).copied().collect();
        Self::new(rows.len(), self.columns, values)
    }

    /// These rows, then those of `other`.
    pub fn above(mut self, other: &Self) -> Self {
        assert_eq!(self.columns, other.columns);
        self.values.extend_from_slice(&other.values);
        Self::new(self.rows + other.rows, self.columns, self.values)
    }

    /// The first `rows` rows, and the rest.
    pub fn split(mut self, rows: usize) -> (Self, Self) {
        let rest = Self::new(
            self.rows - rows,
            self.columns,
            self.values.split_off(rows * self.columns),
        );
        (Self::new(rows, self.columns, self.values), rest)
    }

    pub fn scaled(mut self, factor: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value *= factor);
        self
    }

    /// `self + factor·other`
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        assert_eq!((self.rows, self.columns), (other.rows, other.columns));
        for (value, other) in self.values.iter_mut().zip(&other.values) {
            *value += factor * other;
        }
        self
    }

    pub fn is_finite(&self) -> bool {
        self.values.iter().all(|value| value.is_finite())
    }

    pub fn times(&self, right: &Self) -> Self {
        product(self.view(), right.view())
    }

    /// `selfᵀ·right`
    pub fn transposed_times(&self, right: &Self) -> Self {
        product(self.view().transpose(), right.view())
    }

    /// `self·rightᵀ`
    pub fn times_transposed(&self, right: &Self) -> Self {
        product(self.view(), right.view().transpose())
    }

    /// `self⁻¹·right`; not finite if `self` is singular.
    pub fn solve(&self, right: &Self) -> Self {
        Self::copied(self.view().partial_piv_lu().solve(right.view()).as_ref())
    }

    /// Eigenvalues of a symmetric matrix, largest first, and their vectors as columns. There are
    /// none if it is not finite.
    pub fn symmetric_eigen(&self) -> (Vec<f64>, Self) {
        let usable = self.rows > 0 && self.is_finite();
        match usable.then(|| self.view().self_adjoint_eigen(Side::Lower)) {
            Some(Ok(eigen)) => {
                let values = eigen.S().column_vector().iter().rev().copied().collect();
                (values, Self::copied(eigen.U().reverse_cols()))
            }
            _ => (Vec::new(), Self::zeros(self.rows, 0)),
        }
    }

    pub fn spectral_radius(&self) -> f64 {
        match self.is_finite().then(|| self.view().eigenvalues()) {
            Some(Ok(values)) => values.iter().map(|z| z.re.hypot(z.im)).fold(0.0, f64::max),
            _ => f64::INFINITY,
        }
    }

    fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.values, self.rows, self.columns)
    }

    fn view_mut(&mut self) -> MatMut<'_, f64> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.columns)
    }

    fn copied(view: MatRef<'_, f64>) -> Self {
        Self::from_fn(view.nrows(), view.ncols(), |i, j| view[(i, j)])
    }
}

fn product(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Matrix {
    let mut out = Matrix::zeros(left.nrows(), right.ncols());
    matmul(out.view_mut(), Accum::Replace, left, right, 1.0, Par::Seq);
    out
}

/// An upper-triangular U with `UᵀU = symmetric[kept, kept]`.
#[derive(Clone, Debug)]
pub struct Cholesky {
    pub kept: Vec<usize>,
    pub upper: Matrix,
}

impl Cholesky {
    /// Pivots until no diagonal entry is left above `tolerance`.
    pub fn pivoted(mut symmetric: Matrix, tolerance: f64) -> Self {
        let size = symmetric.rows;
        let (mut order, mut inverse) = (vec![0_usize; size], vec![0_usize; size]);
        let room =
            pivoted::cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default());
        let found = pivoted::cholesky_in_place(
            symmetric.view_mut().transpose_mut(),
            &mut order,
            &mut inverse,
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(room)),
            Default::default(),
        );
        // faer stops only at rounding error, and its pivots fall, so the rest is cut here.
        let reached = found.map_or(0, |(info, _)| info.rank);
        let rank = (0..reached)
            .take_while(|&k| symmetric[k][k].powi(2) > tolerance)
            .count();
        order.truncate(rank);
        let upper = Matrix::from_fn(rank, rank, |i, j| if j < i { 0.0 } else { symmetric[i][j] });
        Self { kept: order, upper }
    }

    /// `U⁻ᵀ·right`
    pub fn divide_transposed(&self, mut right: Matrix) -> Matrix {
        solve_lower_triangular_in_place(self.upper.view().transpose(), right.view_mut(), Par::Seq);
        right
    }

    /// `U⁻¹·right`
    pub fn divide(&self, mut right: Matrix) -> Matrix {
        solve_upper_triangular_in_place(self.upper.view(), right.view_mut(), Par::Seq);
        right
    }
}
