//! What the driver and the system say of the way between two GPUs, and opening it.
//!
//! Access goes through `cuCtxEnablePeerAccess` alone, which covers memory from `cuMemAlloc`. Pools
//! are never shared: on some drivers `cuMemPoolSetAccess` turns peers' writes into zeros.

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_P2PAttribute, CUresult};

use super::driver::{Driver, cu};
use crate::backend::{Outcome, PeerLink};

/// A context, as other contexts name it.
pub(super) struct PeerContext {
    pub device: CUdevice,
    pub context: usize,
}

impl PeerContext {
    pub fn raw(&self) -> CUcontext {
        self.context as CUcontext
    }

    pub fn link_to(&self, driver: &Driver, peer: &Self) -> Outcome<PeerLink> {
        let (own, other) = (self.device, peer.device);
        Ok(if own == other {
            PeerLink::SameHardware
        } else if !can_access(driver, own, other)? || !can_access(driver, other, own)? {
            PeerLink::Unavailable
        } else if (is_translated(driver, own)? || is_translated(driver, other)?)
            && !has_nvlink(driver, own, other)?
        {
            PeerLink::BehindIommu
        } else {
            PeerLink::Available
        })
    }

    /// Gives the current context access to this one, and says whether it lacked that before.
    pub fn enable_access(&self, driver: &Driver) -> Outcome<bool> {
        let _relaxed = driver.relax_capture_mode();
        // SAFETY: the context is alive, as its `CudaContext` is borrowed. 0 is the only valid flag.
        match unsafe { (driver.cuCtxEnablePeerAccess)(self.raw(), 0) } {
            code if code == CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32 => Ok(false),
            code => driver.check("cuCtxEnablePeerAccess", code).map(|()| true),
        }
    }

    /// # Safety
    ///
    /// No queued work of the current context uses this one's memory.
    pub unsafe fn disable_access(&self, driver: &Driver) -> Outcome<()> {
        // SAFETY: the caller's promise, and the context is alive.
        unsafe { cu!(driver, cuCtxDisablePeerAccess(self.raw())) }
    }
}

fn can_access(driver: &Driver, device: CUdevice, peer: CUdevice) -> Outcome<bool> {
    let mut can = 0;
    // SAFETY: `can` is a live local.
    unsafe { cu!(driver, cuDeviceCanAccessPeer(&mut can, device, peer)) }.map(|()| can != 0)
}

/// The driver does not name the link, but only NVLink carries native atomics between GPUs.
fn has_nvlink(driver: &Driver, device: CUdevice, peer: CUdevice) -> Outcome<bool> {
    let atomics = CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED as u32;
    let mut native = 0;
    // SAFETY: `native` is a live local.
    unsafe { cu!(driver, cuDeviceGetP2PAttribute(&mut native, atomics, device, peer))? };
    Ok(native != 0)
}

/// Whether Linux has the GPU behind an IOMMU that translates addresses. Its group's type is then
/// `DMA` or `DMA-FQ`; with `iommu=pt` it is `identity`, and with no IOMMU there is no such file.
fn is_translated(driver: &Driver, device: CUdevice) -> Outcome<bool> {
    let domain = driver.attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?;
    let bus = driver.attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
    let slot = driver.attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?;
    let file = format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{slot:02x}.0/iommu_group/type");
    Ok(std::fs::read_to_string(file).is_ok_and(|group| group.starts_with("DMA")))
}
