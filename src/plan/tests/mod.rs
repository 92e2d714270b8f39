mod cache;
pub(crate) mod passes;
