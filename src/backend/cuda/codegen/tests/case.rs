//! A kernel with the memory that it runs on.

use crate::backend::host::interpret::Compiled;
use crate::element::{Complex, DType, Scalar, f16, nearest_f16};
use crate::ir::{Address, IndexFault, Kernel, KernelOperand, Op, Output, Slot, Value};

use DType::*;

/// `re + im·i` as nearly as the type can hold it. Whole numbers wrap into integer types.
pub fn number(dtype: DType, re: f64, im: f64) -> Scalar {
    match dtype {
        Bool => Scalar::new(re > 0.0),
        U8 => Scalar::new(re as i128 as u8),
        I8 => Scalar::new(re as i128 as i8),
        U16 => Scalar::new(re as i128 as u16),
        I16 => Scalar::new(re as i128 as i16),
        I32 => Scalar::new(re as i128 as i32),
        U32 => Scalar::new(re as i128 as u32),
        I64 => Scalar::new(re as i128 as i64),
        U64 => Scalar::new(re as i128 as u64),
        F16 => Scalar::new(nearest_f16(re)),
        F32 => Scalar::new(re as f32),
        F64 => Scalar::new(re),
        C32 => Scalar::new(Complex::new(re as f32, im as f32)),
        C64 => Scalar::new(Complex::new(re, im)),
    }
}

/// The parts of a float.
pub fn parts(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    let part = |bytes: &[u8]| match dtype.real() {
        F16 => f16::from_bits(bytemuck::pod_read_unaligned(bytes)).into(),
        F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    };
    bytes.chunks(dtype.real().size()).map(part).collect()
}

/// Where one operand's elements lie.
pub struct OperandBytes {
    pub slot: Slot,
    pub dtype: DType,
    pub bytes: std::ops::Range<usize>,
}

/// The kernel's addresses are offsets into `memory`, which starts with the `IndexFault`.
pub struct Case {
    pub name: String,
    pub kernel: Kernel,
    pub memory: Vec<u8>,
    pub regions: Vec<OperandBytes>,
}

impl Case {
    pub fn new(name: String, shape: &[usize], inner: usize) -> Self {
        let kernel = Kernel { shape: shape.into(), inner, ..Kernel::default() };
        Self { name, kernel, memory: vec![0; size_of::<IndexFault>()], regions: Vec::new() }
    }

    pub fn push(&mut self, op: Op, dtype: DType) -> Value {
        self.kernel.program.push(op, dtype)
    }

    pub fn output(&mut self, output: Output) {
        self.kernel.program.outputs.push(output);
    }

    pub fn scalar(&mut self, scalar: Scalar) -> Value {
        self.kernel.scalars.push(scalar);
        self.push(Op::Scalar(self.kernel.scalars.len() as Slot - 1), scalar.dtype)
    }

    pub fn operand(&mut self, base: Address, strides: &[isize]) -> Slot {
        self.kernel.operands.push(KernelOperand::strided(base, strides));
        self.kernel.operands.len() as Slot - 1
    }

    pub fn index(&mut self, first: i64, strides: &[isize]) -> Value {
        let slot = self.operand(first as Address, strides);
        self.push(Op::Index(slot), I64)
    }

    /// A new operand between guard bytes. It starts `skew` elements past a multiple of 16 bytes,
    /// has `spare` elements past its last, and takes its contents from `fill`.
    pub fn array(
        &mut self,
        dtype: DType,
        strides: &[isize],
        (skew, spare): (usize, usize),
        fill: impl FnMut(usize) -> Scalar,
    ) -> Slot {
        let spans = self.kernel.shape.iter().zip(strides).map(|(&len, by)| (len as isize - 1) * by);
        let below = spans.clone().filter(|&span| span < 0).sum::<isize>().unsigned_abs();
        let count = spans.map(isize::unsigned_abs).sum::<usize>() + 1 + spare;
        let start = (self.memory.len() + 32).next_multiple_of(16) + skew * dtype.size();
        self.memory.resize(start, 0xa5);
        (0..count).map(fill).for_each(|value| self.memory.extend_from_slice(value.bytes()));
        let bytes = start..self.memory.len();
        self.memory.extend([0xa5; 32]);
        let slot = self.operand((start + below * dtype.size()) as Address, strides);
        self.regions.push(OperandBytes { slot, dtype, bytes });
        slot
    }

    /// Has an array move by `jump` elements for each step of a position.
    pub fn add_move(&mut self, slot: Slot, by: Value, jump: isize) {
        let base = self.kernel.operands[usize::from(slot)].base as isize;
        let region =
            self.regions.iter().rfind(|region| region.bytes.start as isize <= base).unwrap();
        let place = |byte: usize| (byte as isize - base) / region.dtype.size() as isize;
        self.kernel.add_move(slot, by, jump, place(region.bytes.start)..place(region.bytes.end));
    }

    /// Another operand in the same array, this many elements further on.
    pub fn neighbour(&mut self, slot: Slot, dtype: DType, by: isize) -> Slot {
        let first = &mut self.kernel.operands[usize::from(slot)];
        first.allocation = Some(slot.into());
        let base = first.base.wrapping_add_signed((by * dtype.size() as isize) as i64);
        let own = KernelOperand {
            allocation: first.allocation,
            ..KernelOperand::strided(base, &first.strides)
        };
        self.kernel.operands.push(own);
        self.kernel.operands.len() as Slot - 1
    }

    /// The kernel for a copy of the memory at `address`.
    pub fn kernel_at(&self, address: Address) -> Kernel {
        let mut kernel = Kernel { fault: address, ..self.kernel.clone() };
        let values = &self.kernel.program.values;
        for (slot, operand) in kernel.operands.iter_mut().enumerate() {
            let gives_indices =
                |op: Op| !matches!(op, Op::Load(_)) && op.operand() == Some(slot as Slot);
            if !values.iter().any(|instr| gives_indices(instr.op)) {
                operand.base += address;
            }
        }
        kernel
    }

    /// The memory after the host interpreter has run the kernel.
    pub fn expected(&self) -> Vec<u8> {
        let mut aligned = vec![0u128; self.memory.len().div_ceil(16)];
        let memory = &mut bytemuck::cast_slice_mut(&mut aligned)[..self.memory.len()];
        memory.copy_from_slice(&self.memory);
        let kernel = self.kernel_at(memory.as_mut_ptr() as Address);
        let compiled = Compiled::new(&kernel.program);
        let compiled = compiled.unwrap_or_else(|failure| panic!("{}: {failure:?}", self.name));
        // SAFETY: `array` made room for every element of every operand.
        unsafe { compiled.run(&kernel) };
        memory.to_vec()
    }

    /// The first few differences between two results in each operand. Floats are compared by
    /// `agree(region, position, got, expected)`, and every other byte must be the same.
    pub fn differences(
        &self,
        mut got: Vec<u8>,
        expected: &[u8],
        agree: impl Fn(&OperandBytes, usize, &[f64], &[f64]) -> Result<(), String>,
    ) -> Vec<String> {
        let mut found = Vec::new();
        for region in &self.regions {
            let OperandBytes { slot, dtype, ref bytes } = *region;
            let [ours, theirs] =
                [&got, expected].map(|all| all[bytes.clone()].chunks(dtype.size()));
            let unequal = ours.zip(theirs).enumerate().filter(|(_, (a, b))| a != b);
            let wrong = unequal.filter_map(|(at, (a, b))| {
                let problem = if dtype.is_float() {
                    let (a, b) = (parts(dtype, a), parts(dtype, b));
                    format!("{a:?}, not {b:?} {}", agree(region, at, &a, &b).err()?)
                } else {
                    format!("{a:?}, not {b:?}")
                };
                Some(format!("{}: element {at} of operand {slot} is {problem}", self.name))
            });
            found.extend(wrong.take(4));
            got[bytes.clone()].copy_from_slice(&expected[bytes.clone()]);
        }
        if let Some(at) = got.iter().zip(expected).position(|(a, b)| a != b) {
            found.push(format!("{}: byte {at}, outside every operand, is wrong", self.name));
        }
        found
    }
}
