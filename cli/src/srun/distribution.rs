//! `--distribution`: the order of the tasks over nodes, sockets and cores.

use dalsegno_launcher::failure::{Failure, Result};

use super::words::Words;

pub struct Distribution<'a> {
    words: &'a Words,
    /// For as many of the three levels as are given, with the default in place of `*`.
    methods: Vec<String>,
    /// `pack` or `nopack`.
    packing: Option<String>,
}

impl<'a> Distribution<'a> {
    pub fn read(words: &'a Words) -> Result<Self> {
        let text = words.text("distribution").unwrap_or_default().to_lowercase();
        let (levels, packing) = match text.split_once(',') {
            None if text == "pack" || text == "nopack" => ("", &text[..]),
            parts => parts.unwrap_or((&text, "")),
        };
        let mut methods = Vec::<String>::new();
        for method in levels.split(':').filter(|method| !method.is_empty()) {
            methods.push(match (method, &methods[..]) {
                ("*", []) => "block".into(),
                ("*", [_]) => "cyclic".into(),
                ("*", [.., over_sockets]) => over_sockets.clone(),
                _ => method.into(),
            });
        }
        if methods.len() > 3 || !["", "pack", "nopack"].contains(&packing) {
            return Err(words.wrong("distribution", format_args!("{text} is none that srun takes")));
        }
        Ok(Self { words, methods, packing: (!packing.is_empty()).then(|| packing.into()) })
    }

    pub fn check_over_nodes(&self, nodes: usize, ranks: usize) -> Result<()> {
        match self.methods.first().map(String::as_str) {
            _ if nodes > 1 && self.packing.as_deref() == Some("pack") => {
                Err(self.wrong("pack cannot be honoured".into()))
            }
            None | Some("block") => Ok(()),
            Some("cyclic") if nodes == 1 || nodes == ranks => Ok(()),
            Some(other) => {
                Err(self.wrong(format!("{other} cannot be honoured, as ranks fill the nodes in blocks")))
            }
        }
    }

    /// Whether it overrules a site that fills one node after the other.
    pub fn is_spread(&self) -> bool {
        self.packing.as_deref() == Some("nopack")
    }

    /// Whether a node's ranks take one socket after the other. The site may prefer blocks.
    pub fn is_across_sockets(&self, site_has_blocks: bool) -> Result<bool> {
        let within_node = self.methods.get(1..).unwrap_or_default();
        if let Some(other) = within_node.iter().find(|method| !["block", "cyclic"].contains(&method.as_str()))
        {
            return Err(self.wrong(format!("{other} within a node cannot be honoured")));
        }
        match within_node {
            [] => Ok(!site_has_blocks),
            [sockets, cores] if sockets != cores => {
                Err(self.wrong(format!("{cores} over cores cannot be honoured with {sockets} over sockets")))
            }
            [sockets, ..] => Ok(sockets == "cyclic"),
        }
    }

    /// As a task is told of it.
    pub fn spelled(&self, nodes: usize, ranks: usize) -> String {
        let unasked = if ranks > nodes { "block" } else { "cyclic" };
        let methods = if self.methods.is_empty() { unasked.into() } else { self.methods.join(":") };
        self.packing.iter().fold(methods, |methods, packing| format!("{methods},{packing}"))
    }

    fn wrong(&self, why: String) -> Failure {
        self.words.wrong("distribution", why)
    }
}
