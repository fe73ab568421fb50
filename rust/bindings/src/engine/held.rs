//! Borrowing the arrays of a nested request for as long as a call lasts.

use std::cell::RefCell;

use fdvf_core::Matrix;
use fdvf_core::shard::Codes;
use numpy::{
    Element, PyArray1, PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub type Object<'py> = Bound<'py, PyAny>;

trait Guard {}
impl<T: Element> Guard for PyReadonlyArrayDyn<'_, T> {}

#[derive(Default)]
pub struct Held<'py> {
    guards: RefCell<Vec<Box<dyn Guard + 'py>>>,
}

impl<'py> Held<'py> {
    /// The entries of an array in C order.
    pub fn slice<T: Element + 'py>(&self, array: &Object<'py>) -> PyResult<&[T]> {
        let guard: PyReadonlyArrayDyn<'py, T> = array.extract()?;
        if !guard.is_c_contiguous() {
            return Err(PyValueError::new_err("an array is not in C order"));
        }
        let entries: *const [T] = guard.as_slice()?;
        self.guards.borrow_mut().push(Box::new(guard));
        // SAFETY: the guard keeps the array alive and borrowed until `self` is dropped, and the
        // entries belong to the array, so moving the guard does not move them.
        Ok(unsafe { &*entries })
    }

    pub fn get<T: Element + 'py>(&self, owner: &Object<'py>, name: &str) -> PyResult<&[T]> {
        self.slice(&owner.getattr(name)?)
    }

    pub fn maybe<T: Element + 'py>(
        &self,
        owner: &Object<'py>,
        name: &str,
    ) -> PyResult<Option<&[T]>> {
        optional(owner, name)?
            .map(|array| self.slice(&array))
            .transpose()
    }

    pub fn codes(&self, array: &Object<'py>) -> PyResult<Codes<'_>> {
        Ok(if array.cast::<PyArray1<u8>>().is_ok() {
            Codes::U8(self.slice(array)?)
        } else if array.cast::<PyArray1<u16>>().is_ok() {
            Codes::U16(self.slice(array)?)
        } else {
            Codes::U32(self.slice(array)?)
        })
    }
}

pub fn field<'py, T: FromPyObjectOwned<'py>>(owner: &Object<'py>, name: &str) -> PyResult<T> {
    owner.getattr(name)?.extract().map_err(Into::into)
}

pub fn optional<'py>(owner: &Object<'py>, name: &str) -> PyResult<Option<Object<'py>>> {
    Ok(Some(owner.getattr(name)?).filter(|value| !value.is_none()))
}

/// The length of an array's last axis.
pub fn last_axis(owner: &Object, name: &str) -> PyResult<usize> {
    owner
        .getattr(name)?
        .getattr("shape")?
        .get_item(-1)?
        .extract()
}

pub fn matrix(array: &Object) -> PyResult<Matrix> {
    let (rows, columns) = array.getattr("shape")?.extract()?;
    Ok(Matrix::new(
        rows,
        columns,
        Held::default().slice(array)?.to_vec(),
    ))
}

pub fn array<'py, T: Element>(
    py: Python<'py>,
    values: Vec<T>,
    shape: &[usize],
) -> PyResult<Bound<'py, PyArrayDyn<T>>> {
    PyArray1::from_vec(py, values).reshape(shape)
}

pub fn from_matrix(py: Python<'_>, matrix: Matrix) -> PyResult<Bound<'_, PyArrayDyn<f64>>> {
    array(py, matrix.values, &[matrix.rows, matrix.columns])
}

/// Matrices of one shape, along a new first axis.
pub fn stacked(py: Python<'_>, matrices: Vec<Matrix>) -> PyResult<Bound<'_, PyArrayDyn<f64>>> {
    let shape = [matrices.len(), matrices[0].rows, matrices[0].columns];
    array(
        py,
        matrices
            .into_iter()
            .flat_map(|matrix| matrix.values)
            .collect(),
        &shape,
    )
}
