mod cache;
mod compositions;
mod costs;
pub(crate) mod passes;
mod products;
mod spellings;
mod stencils;
