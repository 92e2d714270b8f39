//! DLPack, against structs that are declared here as a C consumer would.

use std::ptr::{null, null_mut};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use ndcuda::prelude::*;
use ndcuda::{Backend, DlpackTensor, Result};

use crate::common::{device, private_device};
use crate::support::driver;

const PATIENCE: Duration = Duration::from_secs(60);

#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    manager: *mut Sender<()>,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    data: *const i32,
    pub device: [i32; 2],
    ndim: i32,
    dtype: [u8; 2],
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

static VALUES: [i32; 6] = [0, 1, 2, 3, 4, 5];

/// A 2×3 CPU tensor of `VALUES`, after `change`, and word of its deletion.
fn produce(change: impl FnOnce(&mut Versioned)) -> (DlpackTensor, Receiver<()>) {
    unsafe extern "C" fn delete(tensor: *mut Versioned) {
        // SAFETY: both boxes are made below.
        let _ = unsafe { Box::from_raw(Box::from_raw(tensor).manager) }.send(());
    }
    let (sender, deleted) = channel();
    let mut tensor = Versioned {
        version: [1, 2],
        manager: Box::into_raw(Box::new(sender)),
        deleter: Some(delete),
        flags: 0,
        data: VALUES.as_ptr(),
        device: [1, 0],
        ndim: 2,
        dtype: [0, 32],
        lanes: 1,
        shape: numbers(&[2, 3]),
        strides: null(),
        byte_offset: 0,
    };
    change(&mut tensor);
    // SAFETY: the tensor is new.
    let tensor = unsafe { DlpackTensor::from_versioned(Box::into_raw(Box::new(tensor)).cast()) };
    (tensor.unwrap(), deleted)
}

fn numbers(list: &'static [i64]) -> *const i64 {
    list.as_ptr()
}

/// Looks at a tensor as its consumer.
pub fn inspect<R>(tensor: DlpackTensor, look: impl FnOnce(&Versioned) -> R) -> R {
    let tensor = tensor.into_versioned().cast::<Versioned>();
    // SAFETY: the tensor is ours until its deleter is called.
    unsafe {
        let seen = look(&*tensor);
        (*tensor).deleter.unwrap()(tensor);
        seen
    }
}

fn export<T: Element>(view: Expr<'static, T>) -> DlpackTensor {
    // SAFETY: no stream is named.
    unsafe { view.into_dlpack(None) }.unwrap()
}

fn import<T: Element>(device: &Device, tensor: DlpackTensor) -> Result<Expr<'static, T>> {
    // SAFETY: the tests' tensors are ready, and valid or else refused.
    Ok(unsafe { Expr::from_dlpack(device, tensor, None) }?)
}

type Change = fn(&mut Versioned);

#[test]
fn any_layout_is_imported_and_deleted_once() -> Result<()> {
    let host = Device::host()?;
    let cases: [(Change, &[i32]); 7] = [
        (|_| (), &VALUES),
        (|t| t.strides = numbers(&[1, 2]), &[0, 2, 4, 1, 3, 5]),
        (|t| (t.strides, t.byte_offset) = (numbers(&[-3, -1]), 20), &[5, 4, 3, 2, 1, 0]),
        // A stride of -1, as some releases of CuPy give it.
        (|t| (t.strides, t.byte_offset) = (numbers(&[0, (1 << 62) - 1]), 8), &[2, 1, 0, 2, 1, 0]),
        (|t| (t.shape, t.strides) = (numbers(&[1, 2]), numbers(&[i64::MIN, 2])), &[0, 2]),
        (|t| (t.ndim, t.shape, t.byte_offset) = (0, null(), 12), &[3]),
        (|t| (t.shape, t.data) = (numbers(&[0, 3]), null()), &[]),
    ];
    for (change, expected) in cases {
        let (tensor, deleted) = produce(change);
        assert!(tensor.holds::<i32>() && !tensor.holds::<u32>() && tensor.cuda_ordinal().is_none());
        let x = import::<i32>(&host, tensor)?;
        assert_eq!(x.to_vec()?, expected);
        assert!(deleted.try_recv().is_err());
        drop(x);
        deleted.recv_timeout(PATIENCE).unwrap();
    }
    drop(import::<i32>(&host, produce(|t| t.deleter = None).0)?);
    Ok(())
}

#[test]
fn a_bad_tensor_is_explained_and_given_back() -> Result<()> {
    let host = Device::host()?;
    let cases: [(Change, &str); 17] = [
        (|t| t.version = [2, 0], "DLPack 2.0"),
        (|t| t.dtype = [2, 16], "holds float16, not i32"),
        (|t| t.lanes = 4, "4 lanes"),
        (|t| t.device = [2, 1], "on GPU 1"),
        (|t| t.device = [10, 0], "device type 10"),
        (|t| t.ndim = -1, "-1 axes"),
        (|t| t.ndim = i32::MAX, "limit of 32"),
        (|t| t.shape = null(), "no shape"),
        (|t| t.shape = numbers(&[2, -3]), "negative"),
        (|t| t.shape = numbers(&[i64::MAX, i64::MAX]), "2^60"),
        (|t| t.strides = numbers(&[i64::MIN, 1]), "2^60"),
        (|t| t.strides = numbers(&[1 << 62, 1]), "2^60"),
        (|t| t.byte_offset = 1, "not aligned"),
        (|t| t.byte_offset = u64::MAX - 3, "outside"),
        (|t| (t.data, t.byte_offset) = (null(), 64), "null"),
        (|t| t.flags = 1, "read-only; use `Expr::from_dlpack`"),
        (|t| t.strides = numbers(&[1, 2]), "not row-major"),
    ];
    for (change, expected) in cases {
        let (tensor, deleted) = produce(change);
        // SAFETY: the tensor is refused.
        let refused = unsafe { DeviceArray::<i32>::from_dlpack(&host, tensor, None) }.unwrap_err();
        assert!(refused.to_string().contains(expected), "{refused}");
        assert!(deleted.try_recv().is_err());
        drop(refused);
        deleted.try_recv().unwrap();
    }
    // SAFETY: null is allowed.
    assert!(unsafe { DlpackTensor::from_legacy(null_mut()) }.is_err());
    Ok(())
}

#[test]
fn an_export_describes_its_view() -> Result<()> {
    let device = device();
    let pinned = device.backend() == Backend::Cuda && driver::pins_unified_memory();
    let kinds = [
        (AllocKind::Device, 2),
        (AllocKind::Unified, if pinned { 3 } else { 13 }),
        (AllocKind::HostPinned, 3),
    ];
    for (kind, code) in kinds {
        let x = DeviceArray::from_slice(&device, [2, 3], &VALUES)?.to_kind(kind)?;
        let base = device.with_stream(&x, |_, base| base)?;
        let view = Expr::from(x).t().flip(0);
        inspect(export(view), |t| {
            assert_eq!((t.version[0], t.flags, t.ndim, t.dtype, t.lanes), (1, 0, 2, [0, 32], 1));
            assert_eq!(t.device[0], if device.backend() == Backend::Host { 1 } else { code });
            assert_eq!(t.data.wrapping_byte_add(t.byte_offset as usize), base.wrapping_add(2));
            // SAFETY: there are two axes.
            let lists = [t.shape, t.strides].map(|list| unsafe { *list.cast::<[i64; 2]>() });
            assert_eq!(lists, [[3, 2], [-1, 3]]);
        });
    }
    fn dtype<T: Element>() -> [u8; 2] {
        inspect(export(DeviceArray::<T>::new(&crate::common::device(), []).unwrap().into()), |t| {
            t.dtype
        })
    }
    let dtypes = [dtype::<bool>(), dtype::<u8>(), dtype::<f32>(), dtype::<Complex<f64>>()];
    assert_eq!(dtypes, [[6, 8], [1, 8], [2, 32], [5, 128]]);
    let narrow = [dtype::<i8>(), dtype::<i16>(), dtype::<u16>(), dtype::<ndcuda::f16>()];
    assert_eq!(narrow, [[0, 8], [0, 16], [1, 16], [2, 16]]);
    Ok(())
}

#[test]
fn an_empty_tensor_has_no_pointer() -> Result<()> {
    let device = device();
    let views = || -> Result<_> {
        let full = Expr::from(DeviceArray::from_slice(&device, [2, 3], &VALUES)?);
        Ok([DeviceArray::<i32>::new(&device, [0, 3])?.into(), full.slice(s![1..1, ..])])
    };
    for (shown, taken_back) in views()?.into_iter().zip(views()?) {
        assert_eq!(inspect(export(shown), |t| (t.data, t.byte_offset)), (null(), 0));
        assert_eq!(import::<i32>(&device, export(taken_back))?.eval()?.shape(), [0, 3]);
    }
    Ok(())
}

#[test]
fn only_sole_owners_export_for_writing() -> Result<()> {
    let owned = || Expr::from(DeviceArray::from_slice(&device(), [2, 3], &VALUES).unwrap());
    let (kept, lent) = (owned(), import::<i32>(&Device::host()?, produce(|t| t.flags = 1).0)?);
    let (repeated, overlapping) = (owned().broadcast([2, 2, 3]), owned().windows(1, 2, 1));
    let (computed, sparse) = (&kept + 1, owned().slice(s![.., ..;2]));
    let views = [kept.clone(), kept.t(), lent, repeated, overlapping, computed, sparse];
    assert_eq!(views.map(|view| inspect(export(view), |t| t.flags)), [1, 1, 1, 1, 1, 0, 0]);
    assert!(export(kept.t()).into_legacy().unwrap_err().to_string().contains("read-only"));
    Ok(())
}

#[test]
fn a_round_trip_keeps_the_memory_and_the_order() -> Result<()> {
    let (device, len) = (device(), 1 << 18);
    for (legacy, stream) in [(false, None), (false, Some(null_mut())), (true, Some(2 as _))] {
        let mut x = DeviceArray::<i32>::new(&device, [len])?;
        let address = device.with_stream(&x, |_, address| address)?;
        (0..20).try_for_each(|_| x.update(|x| x + 1))?;
        // SAFETY: the default streams always exist, and each pointer is taken back once.
        let mut back = unsafe {
            let mut tensor = x.into_dlpack(stream)?;
            if legacy {
                tensor = DlpackTensor::from_legacy(tensor.into_legacy()?)?;
            }
            let tensor = DlpackTensor::from_versioned(tensor.into_versioned())?;
            DeviceArray::<i32>::from_dlpack(&device, tensor, stream)?
        };
        assert_eq!(back.to_vec()?, vec![20; len]);
        back.fill(1)?;
        assert_eq!(device.with_stream(&back, |_, address| address)?, address);
    }
    Ok(())
}

#[test]
fn a_transform_leaves_imported_memory_as_it_was() -> Result<()> {
    let device = device();
    let bins: Vec<_> = (0..9).map(|bin| Complex::new(f64::from(bin), 1.0)).collect();
    let x = DeviceArray::from_slice(&device, [9], &bins)?;
    let expected = x.irfft(0, 16).to_vec()?;
    let x = Expr::from(x);
    assert_eq!(
        import::<Complex<f64>>(&device, export(x.clone()))?.irfft(0, 16).to_vec()?,
        expected
    );
    assert_eq!(x.to_vec()?, bins);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_refuses_plain_host_memory_and_further_contexts() -> Result<()> {
    let text = import::<i32>(&device(), produce(|_| ()).0).unwrap_err().to_string();
    assert!(text.contains("not memory that the driver knows"), "{text}");
    let x = DeviceArray::from_slice(&private_device(), [6], &VALUES)?;
    // SAFETY: no stream is named.
    let refused = unsafe { x.into_dlpack(None) }.unwrap_err();
    assert!(refused.to_string().contains("primary context"));
    assert_eq!(refused.value.to_vec()?, VALUES);
    Ok(())
}
