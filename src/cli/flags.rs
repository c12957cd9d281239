//! A flag for each declared setting.

use std::marker::PhantomData;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::output;
use crate::lab::sweep::Scenario;
use crate::network::link;
use crate::spec::{Choices, DECLARATIONS, Declaration, Kind, RunSpec, Scope, Setting, Settings};
use crate::values::failure::{Context, Result};

/// Names a [`Scope`] in a type, which is how clap's derive passes things in.
pub trait Scoped {
    const SCOPE: Scope;
}

macro_rules! scopes {
    ($($marker:ident = $scope:ident),+) => {$(
        pub struct $marker;

        impl Scoped for $marker {
            const SCOPE: Scope = Scope::$scope;
        }
    )+};
}
scopes!(
    ForRun = Run,
    ForSweep = Sweep,
    ForSender = Sender,
    ForReceiver = Receiver,
    ForLink = Link,
    ForGenerate = Generate
);

/// The settings that apply to one command. Flatten it into that command's arguments.
pub struct SettingFlags<S> {
    pub choices: Choices,
    scope: PhantomData<S>,
}

impl<S: Scoped> SettingFlags<S> {
    /// For a command that takes one value of each setting.
    pub fn resolve(&self) -> Result<Settings> {
        let settings = Settings::resolve(&self.choices.single()?, S::SCOPE)?;
        announce(&self.choices, S::SCOPE)?;
        Ok(settings)
    }

    fn declarations() -> impl Iterator<Item = &'static Declaration> {
        DECLARATIONS
            .iter()
            .filter(|setting| setting.applies_to(S::SCOPE))
    }
}

// What a `[[standby]]` table says in a scenario. A doc comment would become the command's description.
#[derive(clap::Args)]
pub struct StandbyFlags {
    /// Standbys with links of their own (virginia,singapore), or a link, TCP or receiver setting of one
    /// (virginia.rtt=86ms, sydney.upstream=singapore). Repeat it for more
    #[arg(
        long,
        value_name = "NAMES|NAME.SETTING=VALUE",
        help_heading = "Receiver"
    )]
    standby: Vec<String>,
}

impl StandbyFlags {
    /// All the flags that are laid over `scenario`.
    pub fn added_to(&self, flags: &Choices, scenario: Option<&str>) -> Result<Choices> {
        let mut flags = flags.clone();
        if !self.standby.is_empty() {
            let known = Scenario::standby_names(scenario)?;
            flags
                .add_standby_flags(&self.standby, &known)
                .or_refuse("--standby")?;
        }
        Ok(flags)
    }
}

/// Says how the values were read, and which link `auto` chose.
pub fn announce(choices: &Choices, scope: Scope) -> Result<()> {
    announce_link(choices, scope, false)
}

/// The same for a `run` whose story may be too long for any link but the model.
pub fn announce_a_run(choices: &Choices, run: Option<&RunSpec>) -> Result<()> {
    announce_link(choices, Scope::Run, run.is_some_and(RunSpec::is_modelled))
}

fn announce_link(choices: &Choices, scope: Scope, is_modelled: bool) -> Result<()> {
    choices
        .notices
        .iter()
        .chain(&choices.clock_notice())
        .for_each(|notice| output::say(format_args!("note: {notice}")));
    let links = choices.values(Setting::Link);
    let is_auto = links.is_empty() || links.iter().any(|kind| kind == "auto");
    if is_auto && Setting::Link.declaration().applies_to(scope) {
        let needs_tun = choices.has(Setting::Uplink);
        let choice = link::choose_for_links(link::LinkKind::Auto, needs_tun)?;
        if is_modelled && choice.kind != link::LinkKind::Model {
            output::say(format_args!(
                "link: model (the story lasts over two minutes; --link {} plays it in real time)",
                choice.kind
            ));
            return Ok(());
        }
        let why = choice
            .note
            .map(|note| format!(" ({note})"))
            .unwrap_or_default();
        output::say(format_args!("link: {}{why}", choice.kind));
    }
    Ok(())
}

/// Clap suggests flags that are spelled alike. This adds those that mean the same, as `--rtt` for `--latency`.
pub fn suggest_by_meaning(error: &mut clap::Error, mut program: Command) {
    let unknown = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let meant =
        unknown.and_then(|flag| Declaration::known_elsewhere_as(flag.trim_start_matches('-')));
    let Some(setting) = meant.filter(|_| error.kind() == ErrorKind::UnknownArgument) else {
        return;
    };
    program.build();
    let command = std::env::args_os().find_map(|word| program.find_subcommand(word));
    if command.is_some_and(|command| {
        command
            .get_arguments()
            .any(|flag| flag.get_id() == setting.name)
    }) {
        let tip = format!("did you mean '--{}'? {}", setting.flag(), setting.help);
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
}

fn flag(setting: &'static Declaration) -> Arg {
    let flag = Arg::new(setting.name)
        .long(setting.flag())
        .value_name(setting.placeholder)
        .help(format!("{} [default: {}]", setting.help, setting.default))
        .help_heading(setting.group)
        .allow_negative_numbers(true)
        .action(ArgAction::Append);
    let flag = if setting.name.contains('_') {
        flag.alias(setting.name)
    } else {
        flag
    };
    if setting.kind == Kind::Switch {
        flag.num_args(0..=1).default_missing_value("on")
    } else {
        flag
    }
}

impl<S: Scoped> clap::Args for SettingFlags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::declarations().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Scoped> clap::FromArgMatches for SettingFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // The order on the command line is the order of a sweep's axes.
        let mut given: Vec<_> = Self::declarations()
            .filter_map(|setting| Some((matches.index_of(setting.name)?, setting)))
            .collect();
        tiny_sort::stable::sort_by_key(&mut given, |&(index, _)| index);
        let mut choices = Choices::default();
        for (_, setting) in given {
            for text in matches
                .get_many::<String>(setting.name)
                .into_iter()
                .flatten()
            {
                let refuse = |bad| {
                    clap::Error::raw(
                        ErrorKind::ValueValidation,
                        format!("--{}: {bad}", setting.flag()),
                    )
                };
                choices.add(setting, text).map_err(refuse)?;
            }
        }
        Ok(Self {
            choices,
            scope: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// A clap value parser for anything that users spell.
pub fn spelled<T: crate::values::units::Spelling>(
    text: &str,
) -> Result<T, crate::values::units::BadValue> {
    T::parse(text)
}
