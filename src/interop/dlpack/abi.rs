//! The C structs of DLPack 1, as specified at <https://dmlc.github.io/dlpack/latest/c_api.html>.

use std::ffi::c_void;

use crate::element::{Class, DType};

pub const VERSION: [u32; 2] = [1, 0];
pub const READ_ONLY: u64 = 1;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    pub fn of(dtype: DType) -> Self {
        let code = match dtype.class() {
            Class::Bool => BOOL,
            Class::Signed => INT,
            Class::Unsigned => UINT,
            Class::Real => FLOAT,
            Class::Complex => COMPLEX,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    /// As NumPy and PyTorch spell it.
    pub fn name(self) -> String {
        let Self { code, bits, lanes } = self;
        let name = match code {
            INT => format!("int{bits}"),
            UINT => format!("uint{bits}"),
            FLOAT => format!("float{bits}"),
            BFLOAT => format!("bfloat{bits}"),
            COMPLEX => format!("complex{bits}"),
            BOOL if bits == 8 => "bool".to_owned(),
            _ => format!("type code {code} of {bits} bits"),
        };
        if lanes == 1 { name } else { format!("{name} in {lanes} lanes") }
    }
}

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    /// In elements. Null means row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
pub struct Legacy {
    pub tensor: Tensor,
    pub manager: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`. Under another major version, only the first three fields are sure.
#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub manager: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub flags: u64,
    pub tensor: Tensor,
}
