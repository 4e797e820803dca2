//! Finds the preset that would have allowed a refused attempt.

use std::cell::OnceCell;

use clap::ValueEnum;
use jiff::Timestamp;

use super::Loader;
use super::allowlist::Rules;
use crate::policy::{Ask, Profile, is_read};
use crate::preset::Preset;

/// A package preset learns its hosts from the package manager, which is too slow for a hint. These words in a host's
/// name are a good guess, for a company's mirror too.
const WORDS_IN_REGISTRY_NAMES: [(&str, Preset); 5] = [
    ("pypi", Preset::Pip),
    ("npm", Preset::Npm),
    ("crates", Preset::Cargo),
    ("debian", Preset::Apt),
    ("ubuntu", Preset::Apt),
];

/// The presets are read on first use, since most runs need no hint.
#[derive(Default)]
pub struct PresetIndex(OnceCell<Vec<(Preset, Profile)>>);

impl PresetIndex {
    pub fn allowing(&self, ask: &Ask) -> Option<Preset> {
        let mut profiles = self.0.get_or_init(fixed_presets).iter();
        let listed = profiles.find(|(_, profile)| profile.decide(ask, Timestamp::now()).is_ok());
        listed.map(|(preset, _)| *preset).or_else(|| package_preset(ask))
    }
}

fn fixed_presets() -> Vec<(Preset, Profile)> {
    let loader = Loader::new();
    let mut profiles = Vec::new();
    for &preset in Preset::value_variants() {
        if let Some(allowlist) = preset.fixed_allowlist() {
            let mut rules = Rules::default();
            rules.add_preset(&loader, "preset", allowlist.into(), &[]);
            profiles.push((preset, Profile::new("preset", rules.entries, rules.denies)));
        }
    }
    profiles
}

fn package_preset(ask: &Ask) -> Option<Preset> {
    if ask.request().is_some_and(|request| !is_read(&request.method)) {
        return None;
    }
    let name = ask.host().name().filter(|name| !name.starts_with("docs.") && !name.starts_with("www."))?;
    let has_word = |word: &str| name.split(['.', '-']).any(|label| label.starts_with(word));
    WORDS_IN_REGISTRY_NAMES.iter().find(|(word, _)| has_word(word)).map(|(_, preset)| *preset)
}
