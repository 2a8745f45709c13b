//! An agent's decisions, with one state machine for each of its threads. They talk by [`Message`]s.
//!
//! | machine | how many | its one job |
//! |---|---|---|
//! | [`Dispatcher`] | one | hands the coordinator's orders on, and gathers the answers |
//! | [`Supervisor`](crate::supervisor::Supervisor) | one for each rank | its incarnations and restart points |
//! | [`LogServer`] | one for each rank | serves, trims and mirrors its logs, and never waits for another |
//! | [`Replicator`] | one | which bases go to the buddy next |
//! | [`ReplicaStore`] | one | what is kept of other blocks |

mod dispatcher;
mod due;
mod line_files;
mod log_server;
mod message;
mod replica_store;
mod replicator;
mod routes;
mod sampler;

pub use dispatcher::Dispatcher;
pub use due::DueWords;
pub use line_files::{LineFile, LineStep};
pub use log_server::LogServer;
pub use message::{Answer, Command, LineTask, LogTask, Message, Outbox, ReplicatorTask, UndoTask};
pub use replica_store::{HandedOut, ReplicaStore, Stored};
pub use replicator::{Deposit, DepositEnd, DepositPart, Replicator};
pub use routes::Routes;
pub use sampler::Sampler;
