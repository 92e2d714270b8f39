mod cache;
mod filters;
mod routines;
