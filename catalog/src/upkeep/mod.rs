//! The work that spans tables and labels: opening and migrating a warehouse, DROP TABLE, VACUUM and
//! `adopt`.

mod adopt;
mod drop;
mod handover;
mod old_home;
mod vacuum;
mod versions;

pub use self::adopt::Adopted;
pub use self::vacuum::Vacuumed;
