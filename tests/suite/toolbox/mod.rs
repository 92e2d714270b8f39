//! Small types, filters, cosine transforms and the other routines that are built from plain nodes.

mod types;
