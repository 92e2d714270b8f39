//! Sorting, selecting and compacting. Elements are moved as bytes, and compared by their keys.

use std::ptr;

use crate::element::{Class, DType};
use crate::ir::{Address, Routine, RoutineCall};
use crate::layout;

/// An element's key, and its distance in elements from the start of its row.
type Keyed = (u64, isize);

/// The key of every NaN.
const NAN: u64 = u64::MAX;

/// Elements of one type, from some address on.
#[derive(Clone, Copy)]
struct Run {
    start: *mut u8,
    dtype: DType,
}

impl Run {
    fn skip(self, count: isize) -> Self {
        Self { start: self.start.wrapping_offset(count * self.dtype.size() as isize), ..self }
    }

    /// A number that orders elements as [`Routine`] says.
    ///
    /// # Safety
    ///
    /// The first element can be read.
    #[inline]
    unsafe fn key(self) -> u64 {
        // SAFETY: the caller's promise. Elements are aligned.
        let (bits, infinity) = unsafe {
            match self.dtype.size() {
                1 => (self.start.read().into(), 0),
                2 => (self.start.cast::<u16>().read().into(), 0x1f << 10),
                4 => (self.start.cast::<u32>().read().into(), 0xff << 23),
                _ => (self.start.cast::<u64>().read(), 0x7ff << 52),
            }
        };
        let sign = 1 << (8 * self.dtype.size() - 1);
        match bits & (sign - 1) {
            _ if self.dtype.class() == Class::Signed => bits ^ sign,
            _ if !self.dtype.is_float() => bits,
            size if size > infinity => NAN,
            size if bits & sign == 0 => sign + size,
            size => sign - size,
        }
    }

    /// Writes the elements of `from` that `picked` names, or without `from` their places.
    ///
    /// # Safety
    ///
    /// As many elements can be written, and those that are picked can be read.
    unsafe fn fill(self, from: Option<Self>, picked: &[Keyed]) {
        for (at, &(_, place)) in (0..).zip(picked) {
            let to = self.skip(at).start;
            // SAFETY: the caller's promise. Places are `i64`.
            unsafe {
                match from {
                    Some(from) => {
                        ptr::copy_nonoverlapping(from.skip(place).start, to, self.dtype.size())
                    }
                    None => to.cast::<i64>().write(place as i64),
                }
            }
        }
    }
}

/// The distance in elements of each index of some axes from the first, in order.
fn offsets(axes: &[(usize, isize)]) -> impl Iterator<Item = isize> {
    let ((len, stride), outer) = (axes[0], &axes[1..]);
    let start = move |number: usize| {
        let step = |(number, sum): (usize, isize), &(len, stride): &(usize, isize)| {
            (number / len, sum + (number % len) as isize * stride)
        };
        outer.iter().fold((number, 0), step).1
    };
    let starts = (0..outer.iter().map(|axis| axis.0).product()).map(start);
    starts.flat_map(move |start| (0..len as isize).map(move |at| start + at * stride))
}

/// # Safety
///
/// That of [`super::run`].
pub(super) unsafe fn run(call: &RoutineCall, at: &[Address]) {
    let ([batch, core], last) = (call.strided_axes(), at.len() - 1);
    let whole =
        |operand: usize| Run { start: at[operand] as *mut u8, dtype: call.operands[operand].dtype };
    let descending = call.routine == Routine::SortDown;
    let mut keys: Vec<Keyed> = Vec::new();
    for (number, start) in offsets(&batch).enumerate() {
        let from = whole(0).skip(start);
        let row = |operand: usize| {
            whole(operand).skip((number * layout::count(call.shape(operand).1)) as isize)
        };
        // SAFETY: the caller's promise. The offsets are those of the argument's elements.
        let keyed = offsets(&core).map(|place| (unsafe { from.skip(place).key() }, place));
        keys.clear();
        match call.routine {
            Routine::Compact { count } => {
                keys.extend(keyed.filter(|&(key, _)| key != 0).take(count));
                keys.resize(count, (0, 0));
            }
            // Whenever there are twice as many keys as are wanted, the worse half is dropped.
            Routine::Largest { count } => {
                keys.reserve_exact(2 * count);
                for (key, place) in keyed {
                    if keys.len() == 2 * count {
                        keys.select_nth_unstable(count - 1);
                        keys.truncate(count);
                    }
                    keys.push((!key, place));
                }
            }
            _ => {
                keys.extend(keyed.map(|(key, place)| (if descending { !key } else { key }, place)))
            }
        }
        // Places tell equal keys apart, so even these sorts are stable.
        match call.routine {
            Routine::Select { skips_nan, .. } => {
                // SAFETY: the caller's promise. A second argument has an `i64` for each row.
                let given = (last == 2).then(|| unsafe { row(1).start.cast::<i64>().read() });
                let end = keys.len() - 1;
                let rank = given.map_or(end / 2, |rank| end.min(rank as usize));
                select(&mut keys, rank, from.dtype.is_float() && !skips_nan);
            }
            Routine::Largest { count } => {
                keys.select_nth_unstable(count - 1);
                keys.truncate(count);
                keys.sort_unstable();
            }
            Routine::Compact { .. } => {}
            _ => keys.sort_unstable(),
        }
        // SAFETY: the caller's promise. `keys` has as many places of the row as a result has room.
        unsafe {
            match call.routine {
                Routine::Sort | Routine::Select { .. } => row(last).fill(Some(from), &keys),
                Routine::SortDown | Routine::Largest { .. } => {
                    row(last - 1).fill(Some(from), &keys);
                    row(last).fill((last == 3).then(|| row(1)), &keys);
                }
                _ => row(last).fill((last == 2).then(|| row(1)), &keys),
            }
        }
    }
}

/// Leaves the two elements that [`Routine::Select`] gives.
fn select(keys: &mut Vec<Keyed>, rank: usize, nan_spreads: bool) {
    let (_, &mut found, above) = keys.select_nth_unstable(rank);
    let next = above.iter().copied().min().unwrap_or(found);
    let nan = keys[rank..].iter().copied().find(|&(key, _)| nan_spreads && key == NAN);
    keys.clear();
    keys.extend([found, next].map(|keyed| nan.unwrap_or(keyed)));
}
