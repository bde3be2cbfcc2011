//! Who a rank is.

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 128;

/// Where launchers put a process's rank and the number of ranks, the most trusted first.
const RANK_VARIABLES: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
];
/// Together, these tell one launch from another. `python/tensorweir/_identity.py` reads the same.
const RUN_VARIABLES: [&str; 4] = ["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT"];

/// The name and place of a rank. Ranks with the same name and run are one job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// The job's name.
    pub name: String,
    /// Its rank, if the job has several.
    pub rank: Option<u32>,
    /// How many it has, on all machines.
    pub world_size: Option<u32>,
    /// What all ranks of one launch have in common, or nothing.
    pub run: String,
}

/// What a client says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    /// Its name and rank.
    #[serde(flatten)]
    pub identity: Identity,
    /// Whether the user chose the name. A process that is given another begins another job.
    pub is_named: bool,
    /// The process that it works for, as `BOOT_ID/PID_NAMESPACE/PID`, or any text that no other process has.
    pub process: String,
    /// How many cores it may use.
    pub cores: Option<u32>,
}

impl Identity {
    /// A job that has no ranks.
    pub fn named(name: &str) -> Self {
        Self { name: shortened(name), ..Self::default() }
    }

    /// Whether `other` is another rank of the same job.
    pub fn is_peer_of(&self, other: &Self) -> bool {
        self.rank.zip(other.rank).is_some_and(|(ours, theirs)| ours != theirs)
            && (&self.name, &self.run, self.world_size) == (&other.name, &other.run, other.world_size)
    }

    /// The identity of a process with this environment, whose program is called `name`.
    pub(crate) fn from_variables(name: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let number = |name| variable(name)?.trim().parse().ok();
        let place = RANK_VARIABLES.iter().find_map(|&(rank, size)| Some((number(rank)?, number(size))));
        let place = place.filter(|&(_, size)| size != Some(1));
        let run: Vec<_> = RUN_VARIABLES.into_iter().filter_map(variable).collect();
        Self {
            name: variable("WEIR_JOB").unwrap_or_else(|| name.to_owned()),
            rank: place.map(|(rank, _)| rank),
            world_size: place.and_then(|(_, size)| size),
            run: run.join(":"),
        }
        .bounded()
    }

    pub(crate) fn bounded(self) -> Self {
        let name = Some(self.name.trim()).filter(|name| !name.is_empty()).unwrap_or("unnamed");
        Self { name: shortened(name), run: shortened(&self.run), ..self }
    }
}

pub(crate) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(variables: &[(&str, &str)]) -> Identity {
        let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Identity::from_variables("train.py", lookup)
    }

    #[test]
    fn torchrun_under_slurm_gives_torchruns_rank() {
        let found =
            identity(&[("SLURM_PROCID", "1"), ("SLURM_JOB_ID", "77"), ("RANK", "9"), ("WORLD_SIZE", "16")]);
        assert_eq!((found.rank, found.world_size, &*found.run), (Some(9), Some(16), "77"));
    }

    #[test]
    fn a_lone_task_has_no_rank() {
        let found =
            identity(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "1"), ("RANK", ""), ("WEIR_JOB", " a ")]);
        assert_eq!(found, Identity::named("a"));
    }
}
