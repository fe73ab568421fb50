//! Borrowing a column of text or of floats through Arrow's C stream interface, without a copy.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::zeroed;

use fdvf_core::data::singles::NumberChunk;
use fdvf_core::data::views::TextChunk;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

#[repr(C)]
struct ArrowSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *mut *mut Self,
    dictionary: *mut Self,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct ArrowArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const c_void,
    children: *mut *mut Self,
    dictionary: *mut Self,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct ArrowArrayStream {
    get_schema: unsafe extern "C" fn(*mut Self, *mut ArrowSchema) -> c_int,
    get_next: unsafe extern "C" fn(*mut Self, *mut ArrowArray) -> c_int,
    get_last_error: *const c_void,
    release: *const c_void,
    private_data: *mut c_void,
}

impl Drop for ArrowSchema {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the consumer releases what a stream gave it, once.
            unsafe { release(self) }
        }
    }
}

impl Drop for ArrowArray {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the consumer releases what a stream gave it, once.
            unsafe { release(self) }
        }
    }
}

/// The arrays of a column of string or binary views. They outlive their stream.
pub struct TextColumn(Vec<ArrowArray>);

impl<'py> FromPyObject<'_, 'py> for TextColumn {
    type Error = PyErr;

    fn extract(series: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        arrays(series, &[c"vu", c"vz"]).map(Self)
    }
}

/// The arrays of a column of 64-bit floats.
pub struct NumberColumn(Vec<ArrowArray>);

impl<'py> FromPyObject<'_, 'py> for NumberColumn {
    type Error = PyErr;

    fn extract(series: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        arrays(series, &[c"g"]).map(Self)
    }
}

fn arrays(series: Borrowed<'_, '_, PyAny>, formats: &[&CStr]) -> PyResult<Vec<ArrowArray>> {
    let capsule = series.call_method0("__arrow_c_stream__")?;
    let pointer = (capsule.cast::<PyCapsule>()?).pointer_checked(Some(c"arrow_array_stream"))?;
    let stream = pointer.cast::<ArrowArrayStream>().as_ptr();
    let checked = |status: c_int| match status {
        0 => Ok(()),
        _ => Err(PyRuntimeError::new_err("an Arrow stream failed")),
    };
    // SAFETY: a new capsule of this name holds a live stream, and releases it when dropped.
    // All zeros is a released schema or array, and a filled schema has a format.
    unsafe {
        let mut schema: ArrowSchema = zeroed();
        checked(((*stream).get_schema)(stream, &mut schema))?;
        if !formats.contains(&CStr::from_ptr(schema.format)) {
            return Err(PyTypeError::new_err(format!(
                "expected the Arrow formats {formats:?}"
            )));
        }
        let mut arrays = Vec::new();
        loop {
            let mut array: ArrowArray = zeroed();
            checked(((*stream).get_next)(stream, &mut array))?;
            if array.release.is_none() {
                return Ok(arrays);
            }
            arrays.push(array);
        }
    }
}

/// # Safety
/// `start` must point to `count` items that outlive `'a`. It may be null if there are none.
unsafe fn items<'a, T>(start: *const c_void, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        _ => unsafe { std::slice::from_raw_parts(start.cast(), count) },
    }
}

impl TextColumn {
    pub fn chunks(&self) -> Vec<TextChunk<'_>> {
        let filled = self.0.iter().filter(|array| array.length > 0);
        filled.map(ArrowArray::chunk).collect()
    }
}

impl NumberColumn {
    pub fn chunks(&self) -> Vec<NumberChunk<'_>> {
        let filled = self.0.iter().filter(|array| array.length > 0);
        filled.map(ArrowArray::numbers).collect()
    }
}

impl ArrowArray {
    fn numbers(&self) -> NumberChunk<'_> {
        let (first, end) = (self.offset as usize, (self.offset + self.length) as usize);
        // SAFETY: an array of floats has these two buffers, which last until it is released.
        unsafe {
            let buffers = items::<*const c_void>(self.buffers.cast(), 2);
            assert!(
                buffers[1].cast::<f64>().is_aligned(),
                "floats are misaligned"
            );
            NumberChunk {
                values: &items(buffers[1], end)[first..],
                validity: (self.null_count != 0 && !buffers[0].is_null())
                    .then(|| (items(buffers[0], end.div_ceil(8)), first)),
            }
        }
    }

    fn chunk(&self) -> TextChunk<'_> {
        let (first, end) = (self.offset as usize, (self.offset + self.length) as usize);
        // SAFETY: an array of views has these buffers, which last until it is released.
        unsafe {
            let buffers = items::<*const c_void>(self.buffers.cast(), self.n_buffers as usize);
            let &[validity, views, ref data @ .., sizes] = buffers else {
                panic!("an array of views has three buffers or more");
            };
            let sizes = items::<i64>(sizes, data.len());
            let data = data.iter().zip(sizes);
            TextChunk {
                views: &items(views, end)[first..],
                buffers: (data.map(|(&start, &size)| items(start, size as usize))).collect(),
                validity: (self.null_count != 0 && !validity.is_null())
                    .then(|| (items(validity, end.div_ceil(8)), first)),
            }
        }
    }
}
