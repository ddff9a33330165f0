//! The libraries that the CPU backend is compared with, on the same inputs.

mod hash_tables;
mod huge_pages;
mod pytorch;
mod rows;

use std::time::Duration;

use hashaccel::Device;
use hashaccel_benches::tables::Work;
use hashaccel_benches::{Case, Job};
use hashaccel_conformance::Outcome;

/// One side of a comparison.
#[derive(Clone, Copy)]
pub enum Contender {
    /// Another library, or for a case with a [baseline](Case::baseline), ours on that.
    Peer,
    /// A peer's table, with an allocator that asks for huge pages.
    PeerOnHugePages,
    /// The CPU backend with this many threads.
    Ours(usize),
}

impl Contender {
    /// The peer, then ours with as many threads, and for tables, ours with two and the tuned peer.
    pub fn all(case: &Case) -> &'static [Self] {
        match case {
            _ if case.baseline().is_some() => &[Self::Peer, Self::Ours(1)],
            Case::Table(_) | Case::Rows(_) => {
                &[Self::Peer, Self::Ours(1), Self::Ours(2), Self::PeerOnHugePages]
            }
            Case::Attention(_) => &[Self::Peer, Self::Ours(pytorch::THREADS)],
        }
    }

    pub fn name(self, case: &Case) -> String {
        match (self, case) {
            (Self::Ours(threads), _) => format!("hashaccel, threads={threads}"),
            (Self::PeerOnHugePages, _) => format!("{} on huge pages", Self::Peer.name(case)),
            _ if let Some((_, name, _)) = case.baseline() => name.into(),
            (_, Case::Rows(_)) => "by hand".into(),
            (_, Case::Attention(case)) => case.unmasked().map_or("PyTorch", |_| "dense").into(),
            (_, Case::Table(case)) => {
                if case.work == Work::Ids { "indexmap" } else { "hashbrown" }.into()
            }
        }
    }

    /// Says why not, if it cannot run here.
    pub fn is_installed(self, case: &Case) -> Outcome {
        if matches!((self, case), (Self::Peer, Case::Attention(case)) if case.unmasked().is_none())
        {
            pytorch::is_installed()
        } else {
            Ok(())
        }
    }

    pub fn prepare(self, case: &Case) -> Outcome<Box<dyn Job>> {
        match (self, case) {
            (Self::Ours(threads), _) => {
                case.prepare(&Device::open(&format!("{}/threads={threads}", cpu()))?)
            }
            _ if let Some((easier, ..)) = case.baseline() => {
                let factor = match (case, &easier) {
                    (Case::Table(case), Case::Table(easier)) => {
                        case.rows as f64 / easier.rows as f64
                    }
                    _ => 1.0,
                };
                Ok(Box::new(Scaled(Self::Ours(1).prepare(&easier)?, factor)))
            }
            (_, Case::Rows(case)) => {
                Ok(rows::prepare(*case, matches!(self, Self::PeerOnHugePages)))
            }
            (_, Case::Attention(case)) => match case.unmasked() {
                Some(dense) => Self::Ours(pytorch::THREADS).prepare(&Case::Attention(dense)),
                None => pytorch::prepare(case),
            },
            (Self::PeerOnHugePages, Case::Table(case)) => {
                Ok(huge_pages::with_huge_pages(|| hash_tables::prepare(*case)))
            }
            (_, Case::Table(case)) => Ok(hash_tables::prepare(*case)),
        }
    }
}

/// A job with its time multiplied, to be that of as many rows as another has.
struct Scaled(Box<dyn Job>, f64);

impl Job for Scaled {
    fn run(&mut self) -> Outcome<Duration> {
        Ok(self.0.run()?.mul_f64(self.1))
    }

    fn check(&mut self) -> Outcome {
        self.0.check()
    }
}

/// The CPU's name, with the settings that `HASHACCEL_DEVICE` gives it.
pub fn cpu() -> String {
    std::env::var("HASHACCEL_DEVICE")
        .ok()
        .filter(|name| name.starts_with("cpu"))
        .unwrap_or("cpu".into())
}
