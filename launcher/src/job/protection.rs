//! What a job survives, and what it lacks for the rest.

use dalsegno_recovery::coordinator::{Protection, RankDeath, Replicas};
use dalsegno_recovery::enrolment::NO_JOURNAL;
use dalsegno_recovery::undo::covers_all_files;

use crate::cluster::{Launcher, is_this_machine, slurm};
use crate::settings::Settings;

const ALL_GO_BACK: &str = "by taking all ranks back";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outlook {
    pub words: String,
    /// More is better.
    pub strength: usize,
    /// Whether a rank that dies is replayed alone.
    pub replays_alone: bool,
}

struct Mishap {
    name: String,
    /// What the job would need in order to survive it.
    needs: Vec<&'static str>,
    /// Set if all ranks would go back.
    price: Option<String>,
    condition: Option<&'static str>,
}

impl Outlook {
    /// `hosts` are those that run ranks now.
    pub fn new<'a>(
        settings: &Settings,
        protection: &Protection,
        hosts: impl Iterator<Item = &'a str>,
    ) -> Self {
        if settings.log.is_none() {
            let words = "this job survives no failure, as --log is off".into();
            return Self { words, strength: 0, replays_alone: false };
        }
        let records_files = !covers_all_files(&settings.unrecorded);
        if matches!(&protection.rank_death, RankDeath::Unrepeatable(_, why) if why.starts_with(NO_JOURNAL))
            && records_files
        {
            let words = "this job survives no failure, as a rank has no journal".into();
            return Self { words, strength: 0, replays_alone: false };
        }
        let mishaps = [
            rank_death(settings, protection),
            node_loss(settings, protection, hosts),
            stop(settings, protection),
        ];
        let (mut survived, mut rest, mut strength) = (Vec::new(), String::new(), 0);
        for Mishap { name, needs, price, condition } in mishaps {
            let condition = condition.map(|words| format!(" ({words})")).unwrap_or_default();
            if needs.is_empty() {
                strength += if price.is_some() { 1 } else { 2 };
                survived.push(format!(
                    "{name}{condition}{}",
                    price.map(|how| format!(" ({how})")).unwrap_or_default()
                ));
            } else {
                rest += &format!("; {name} needs {}{condition}", needs.join(" and "));
            }
        }
        let survived = if survived.is_empty() { "no failure".into() } else { survived.join(", ") };
        let replays_alone = protection.rank_death == RankDeath::ReplayedAlone && settings.max_restarts > 0;
        Self { words: format!("this job survives {survived}{rest}"), strength, replays_alone }
    }
}

fn rank_death(settings: &Settings, protection: &Protection) -> Mishap {
    let price = match &protection.rank_death {
        RankDeath::ReplayedAlone => None,
        RankDeath::Unrepeatable(rank, why) => Some(format!("{ALL_GO_BACK} if it is rank {rank}: {why}")),
        RankDeath::Unprotected { .. } => Some(format!("{ALL_GO_BACK}, as its logs were full")),
    };
    let is_fatal = protection.rank_death == RankDeath::Unprotected { has_line: false };
    let needs =
        missing([(is_fatal, "a larger --log-disk"), (settings.max_restarts == 0, "--max-restarts above 0")]);
    Mishap { name: "the death of a rank".into(), needs, price, condition: None }
}

fn node_loss<'a>(
    settings: &Settings,
    protection: &Protection,
    mut hosts: impl Iterator<Item = &'a str>,
) -> Mishap {
    let Protection { rank_death, has_restart_points, replicas } = protection;
    let (has_shared_dir, is_copying) = (settings.shared_dir.is_some(), *replicas == Replicas::BeingMade);
    let needs = missing([
        (!has_restart_points, "snapshots or checkpoint calls"),
        (*replicas == Replicas::None, "ranks on a second node"),
        (is_copying && !has_shared_dir, "the copies that are still being made"),
        // The lines on the nodes' own disks would lack the lost one's share.
        (*rank_death != RankDeath::ReplayedAlone && !has_shared_dir, "--shared-dir"),
    ]);
    let price = match is_copying {
        true => Some(format!("{ALL_GO_BACK}, until the nodes have copied their ranks again")),
        false => (*rank_death != RankDeath::ReplayedAlone).then(|| ALL_GO_BACK.into()),
    };
    // The job stops with this command.
    let own = hosts
        .find(|host| is_this_machine(host) || slurm::own_node().as_deref() == Some(host))
        .filter(|_| needs.is_empty());
    let name = own.map_or("the loss of a node".into(), |own| format!("the loss of a node other than {own}"));
    // Slurm does not show whether an allocation has the flag.
    let may_be_killed =
        settings.cluster.remote.as_ref().is_some_and(|remote| remote.launcher == Launcher::Slurm)
            && std::env::var_os("SBATCH_NO_KILL").is_none();
    Mishap { name, needs, price, condition: may_be_killed.then_some("if the allocation has --no-kill") }
}

fn stop(settings: &Settings, protection: &Protection) -> Mishap {
    let in_allocation = slurm::is_allocated();
    let has_state = protection.has_restart_points || settings.resume_command.is_some();
    let needs_shared = settings.shared_dir.is_none() && (in_allocation || settings.cluster.remote.is_some());
    let needs = missing([
        (!has_state, "snapshots, checkpoint calls or --resume-command"),
        (needs_shared, "--shared-dir"),
    ]);
    let name = if in_allocation { "the end of its allocation" } else { "being stopped" };
    // From any other line the rank would have to repeat its work.
    let condition = matches!(protection.rank_death, RankDeath::Unrepeatable(..))
        .then_some("if it has a clean recovery line");
    Mishap { name: name.into(), needs, price: None, condition }
}

fn missing<const N: usize>(needs: [(bool, &'static str); N]) -> Vec<&'static str> {
    needs.into_iter().filter(|need| need.0).map(|need| need.1).collect()
}
