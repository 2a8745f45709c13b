//! How many of the job's GPUs a step asks for: `--gpus`, `--gpus-per-node` and `--gres`.

use dalsegno_launcher::failure::{Failure, Result};

use super::resources::sum_of_types;
use super::words::Words;

/// Among variables, and on the line, the earlier stands.
const OPTIONS: [&str; 3] = ["gres", "gpus-per-node", "gpus"];

#[derive(Clone, Copy)]
pub struct GpuCount<'a> {
    words: &'a Words,
    option: &'static str,
    /// In all for `--gpus`, or else on each node.
    count: usize,
}

impl<'a> GpuCount<'a> {
    /// The job's variables give way to a request that `is_by_task`, unless they say `none`.
    pub fn read(words: &'a Words, is_by_task: bool) -> Result<Option<Self>> {
        let on_the_line = OPTIONS.into_iter().find(|name| words.is_on_the_line(name));
        let stands = |text: String| !is_by_task || text.eq_ignore_ascii_case("none");
        let of_variable = OPTIONS.into_iter().find(|name| words.text(name).is_some_and(stands));
        on_the_line.or(of_variable).map(|option| Self::of(words, option)).transpose()
    }

    fn of(words: &'a Words, option: &'static str) -> Result<Self> {
        let text = words.text(option).unwrap_or_default();
        let count = if option == "gres" { in_gres(&text) } else { sum_of_types(&text) };
        let count = count.ok_or_else(|| words.wrong(option, format_args!("{text} cannot be honoured")))?;
        Ok(Self { words, option, count })
    }

    /// Whether it only repeats what the job has on its nodes. An exclusive job may have more than its variables say.
    pub fn is_needless(self, of_job: &[usize]) -> bool {
        let is_all = match self.option {
            "gpus" => of_job.iter().sum::<usize>() == self.count,
            _ => of_job.iter().all(|&gpus| gpus == self.count),
        };
        is_all && (!self.words.is_on_the_line(self.option) || self.count == 0)
    }

    pub fn is_zero(self) -> bool {
        self.count == 0
    }

    /// The tasks that `--gpus` stands for if each has so many.
    pub fn tasks_with(self, each: usize) -> Result<Option<usize>> {
        if self.option != "gpus" && !self.is_zero() && self.words.is_on_the_line("gpus") {
            return Self::of(self.words, "gpus")?.tasks_with(each);
        } else if self.option != "gpus" || self.is_zero() {
            return Ok(None);
        }
        if !self.count.is_multiple_of(each) {
            return Err(self.wrong(format!("{} is no multiple of a task's {each} GPUs", self.count)));
        }
        Ok(Some(self.count / each))
    }

    /// For one of so many nodes.
    pub fn share(self, nodes: usize) -> usize {
        if self.option == "gpus" { self.count / nodes } else { self.count }
    }

    /// How many it gets on each of its nodes, where the job has these.
    pub fn on_each(self, of_job: &[usize]) -> Result<Vec<usize>> {
        let (count, nodes, all) = (self.count, of_job.len(), of_job.iter().sum());
        let fewest = of_job.iter().copied().min().unwrap_or(0);
        match self.option {
            "gpus" if count == all || (count > all && !self.words.is_on_the_line("gpus")) => {
                Ok(of_job.into())
            }
            "gpus" if count > all => Err(self.wrong(format!("the job has {all} GPUs on the step's nodes"))),
            "gpus" if count % nodes != 0 || count / nodes > fewest => {
                Err(self
                    .wrong(format!("{count} cannot be honoured, as {nodes} nodes cannot have equal shares")))
            }
            _ if self.share(nodes) > fewest => {
                Err(self.wrong(format!("the job has {fewest} GPUs on one of the step's nodes")))
            }
            _ => Ok(vec![self.share(nodes); nodes]),
        }
    }

    pub fn wrong(self, why: String) -> Failure {
        self.words.wrong(self.option, why)
    }
}

/// The GPUs in a list such as `gpu:a100:2,gpu:v100`. `None` if it has other resources.
fn in_gres(list: &str) -> Option<usize> {
    let item = |item: &str| {
        let item = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
        match item.split(':').collect::<Vec<_>>()[..] {
            ["gpu"] => Some(1),
            ["gpu", kind] if !is_a_count(kind) => Some(1),
            ["gpu", count] | ["gpu", _, count] => sum_of_types(count),
            _ => None,
        }
    };
    if list.eq_ignore_ascii_case("none") { Some(0) } else { list.split(',').map(item).sum() }
}

/// To Slurm, `2k` is 2,048.
fn is_a_count(word: &str) -> bool {
    let digits = word.strip_suffix(|letter| "kmgtpKMGTP".contains(letter)).unwrap_or(word);
    digits.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gres_may_lack_its_type_or_its_count() {
        let lists = ["none", "gpu", "gpu:a100", "gres/gpu:2", "gpu:a100:2,gpu:v100:1", "gpu:1,nic:1"];
        assert_eq!(lists.map(in_gres), [Some(0), Some(1), Some(1), Some(2), Some(3), None]);
        assert_eq!(in_gres("gpu:2k"), None);
    }
}
