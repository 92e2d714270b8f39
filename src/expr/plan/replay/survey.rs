//! Splitting a call into a key, which decides its plan, and the inputs, which do not.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::super::{Call, home};
use crate::array::View;
use crate::element::Scalar;
use crate::expr::graph::{Kind, NodeRef};
use crate::layout::Layout;
use crate::runtime::Device;

/// Calls past these limits are planned each time. The words allow for some 1,500 nodes.
const MAX_WORDS: usize = 1 << 14;
const MAX_ARRAYS: usize = 64;
const MAX_DEPTH: usize = 128;

/// No kernel or library call depends on a coarser alignment than this.
const ALIGNMENT: u64 = 16;
/// Stands, with its number, for a node that was met before. No node's own words start with it.
const AGAIN: u64 = u64::MAX;

/// What can differ between calls with one key.
#[derive(Default)]
pub(super) struct Inputs<'g> {
    /// The first view of each allocation. The key has the others' distances from it.
    pub arrays: SmallVec<[&'g View; 8]>,
    pub constants: SmallVec<[&'g Scalar; 8]>,
}

/// Buffers that each survey reuses.
#[derive(Default)]
pub(super) struct Survey {
    key: Words,
    /// The nodes that can be met twice, by address, with where their words start.
    shared: FxHashMap<usize, usize>,
}

impl Survey {
    /// The call's device and key, if it can have a script. It fills in `inputs`.
    #[inline]
    pub fn of<'g>(
        &mut self,
        call: &Call<'g>,
        inputs: &mut Inputs<'g>,
    ) -> Option<(&'g Device, &[u64])> {
        self.key.0.clear();
        self.shared.clear();
        (call.destinations.len(), call.roots.len()).hash(&mut self.key);
        call.destinations.iter().try_for_each(|view| self.array(view, inputs))?;
        call.roots.iter().try_for_each(|root| self.node(root, 0, inputs))?;
        let device = call.on.or_else(|| home(inputs.arrays.iter().copied()))?;
        device.serial().hash(&mut self.key);
        let in_reach = inputs.arrays.iter().all(|view| device.reaches(&view.memory));
        in_reach.then_some((device, &self.key.0))
    }

    fn node<'g>(&mut self, node: &'g NodeRef, depth: usize, inputs: &mut Inputs<'g>) -> Option<()> {
        let (key, address) = (&mut self.key, Arc::as_ptr(node).addr());
        if key.0.len() > MAX_WORDS || depth > MAX_DEPTH {
            return None;
        }
        // A node with one owner cannot be met twice.
        if Arc::strong_count(node) > 1 {
            let first = *self.shared.entry(address).or_insert(key.0.len());
            if first < key.0.len() {
                (AGAIN, first).hash(key);
                return Some(());
            }
        }
        discriminant(&node.kind).hash(key);
        key.0.push(
            node.dtype as u64 | (node.shape.len() as u64) << 8 | (node.args.len() as u64) << 16,
        );
        key.0.extend(node.shape.iter().map(|&len| len as u64));
        match &node.kind {
            Kind::Array(_) | Kind::Sharded(_) => self.array(node.elements()?, inputs)?,
            Kind::Scalar(scalar) => inputs.constants.push(scalar),
            Kind::Iota { .. } | Kind::Reshape => {}
            Kind::Map(map) => map.hash(key),
            Kind::View(map) => map.hash(key),
            Kind::Concat { axis } | Kind::Cumsum { axis } => axis.hash(key),
            Kind::Reduce(fold) => fold.hash(key),
            Kind::ArgReduce(extreme) => extreme.hash(key),
            Kind::Fft(fft) => (fft.form, &fft.axes, fft.scale.to_bits()).hash(key),
            // The recorder does not see the wait for a gather's verdict, nor a call to BLAS.
            Kind::Gather | Kind::Matmul => return None,
        }
        node.args.iter().try_for_each(|arg| self.node(arg, depth + 1, inputs))
    }

    fn array<'g>(&mut self, view: &'g View, inputs: &mut Inputs<'g>) -> Option<()> {
        let key = &mut self.key;
        let known = inputs.arrays.iter().position(|first| first.shares_memory(view));
        let number = known.unwrap_or(inputs.arrays.len());
        let place = match known {
            Some(_) => view.address().wrapping_sub(inputs.arrays[number].address()),
            None if number == MAX_ARRAYS => return None,
            None => {
                inputs.arrays.push(view);
                view.address() % ALIGNMENT
            }
        };
        let Layout { shape, strides, offset: _ } = &view.layout;
        let bytes = [number as u8, view.memory.kind() as u8, view.dtype as u8, shape.len() as u8];
        key.0.extend([u32::from_ne_bytes(bytes).into(), place]);
        for (&len, &stride) in shape.iter().zip(strides) {
            key.0.extend([len as u64, stride as u64]);
        }
        Some(())
    }
}

/// Keeps what `Hash` feeds it, so equal words mean equal values.
#[derive(Default)]
struct Words(Vec<u64>);

impl Hasher for Words {
    fn finish(&self) -> u64 {
        unreachable!("the words themselves are used")
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (whole, rest) = bytes.as_chunks::<8>();
        whole.iter().for_each(|&word| self.0.push(u64::from_ne_bytes(word)));
        rest.iter().for_each(|&byte| self.0.push(byte.into()));
    }
}
