mod cache;
mod filters;
