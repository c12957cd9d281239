//! From what was given to a value for every setting.

use super::rules;
use super::standby_names::SynchronousStandbyNames;
use super::{
    Given, STEADY_DURATION, Scope, Setting, Settings, Story, event_rules, seeding_rules,
    workload_rules,
};
use crate::network::link::{self, HostTcp, LinkKind};
use crate::replication::primary::SynchronousCommit;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{OrAuto, RateLimit};

/// Tells whether a setting was chosen, and not left at its default.
type IsGiven<'a> = &'a dyn Fn(Setting) -> bool;

impl Settings {
    /// Checks what was given as a whole, and fills in all that follows from it. For a lab that includes
    /// choosing the link.
    pub fn resolve(given: &Given, scope: Scope) -> Result<Self> {
        let settings = Self::from_texts(given)?;
        if settings.link == LinkKind::Auto && matches!(scope, Scope::Run | Scope::Sweep) {
            let on_the_model = Self {
                link: LinkKind::Model,
                ..settings.clone()
            };
            let modelled = on_the_model.complete(given, scope);
            if let Some(modelled) = modelled.ok().filter(Self::has_long_story) {
                return Ok(modelled);
            }
        }
        settings.complete(given, scope)
    }

    /// With the elapsed time in place of each clock time. One that has none is refused by the checks.
    pub(super) fn as_played(&self) -> Self {
        self.with_elapsed_times().unwrap_or_else(|_| self.clone())
    }

    fn story(&self) -> Story {
        let settings = self.as_played();
        Story::of(&settings, &settings.topology())
    }

    /// How long the run measures, unless a volume ends it.
    pub(super) fn measured_time(&self, story: &Story) -> Option<std::time::Duration> {
        let asked = self.duration.given();
        let duration = asked.unwrap_or(Some(story.usual_duration()))?;
        Some(story.in_whole_periods(duration))
    }

    fn has_long_story(&self) -> bool {
        let story = self.story();
        let duration = self.measured_time(&story);
        self.base_backup.is_some() || duration.is_some_and(|duration| story.is_long(duration))
    }

    /// Results name the usual 10 s as such, so a run merges with one that asked for them.
    fn name_steady_duration(&mut self) {
        let story = self.story();
        let is_steady =
            story.time_for_losses.is_none() && story.usual_duration() == STEADY_DURATION;
        if self.duration == OrAuto::Auto && is_steady {
            self.duration = OrAuto::Given(Some(STEADY_DURATION));
        }
    }

    fn complete(self, given: &Given, scope: Scope) -> Result<Self> {
        let mut settings = self;
        let is_given = |setting: Setting| given.contains_key(setting.name());
        let has_link = matches!(scope, Scope::Run | Scope::Sweep | Scope::Link);
        rules::check_ranges(&settings)?;
        settings.take_profile(&is_given);
        if has_link {
            let needs_tun = settings.uplink != RateLimit::Unlimited;
            settings.link = link::choose_for_links(settings.link, needs_tun)?.kind;
        }
        settings.imply_failover();
        settings.apply_exclusions(&is_given)?;
        if has_link && settings.link == LinkKind::Loopback && !link::has_private_network() {
            settings.take_hosts_tcp(&HostTcp::read()?, scope, &is_given)?;
        }
        // Whoever names synchronous standbys expects PostgreSQL's default level.
        if matches!(
            settings.synchronous_standby_names,
            SynchronousStandbyNames::List(_)
        ) && !is_given(Setting::SynchronousCommit)
        {
            settings.synchronous_commit = SynchronousCommit::On;
        }
        settings.choose_extent(&is_given)?;
        if has_link {
            settings.complete_link()?;
        }
        if matches!(scope, Scope::Run | Scope::Sweep) {
            settings.check_nodes()?;
            settings.name_steady_duration();
        }
        Ok(settings)
    }

    /// Resolves the settings of a run again, with only `changes` counting as given. They hold for every standby.
    pub(super) fn changed(&self, changes: &[(Setting, String)]) -> Result<Self> {
        let mut settings = self.clone();
        for (setting, text) in changes {
            settings.set(*setting, text)?;
            settings.named.inherit(*setting);
        }
        rules::check_ranges(&settings)?;
        settings.apply_exclusions(&|setting| changes.iter().any(|(it, _)| *it == setting))?;
        settings.choose_extent(&|_| true)?;
        settings.complete_link()?;
        settings.check_nodes()?;
        settings.name_steady_duration();
        Ok(settings)
    }

    pub(super) fn take_profile(&mut self, is_given: IsGiven) {
        let Some(profile) = self.profile else { return };
        if !is_given(Setting::Rtt) {
            self.rtt = profile.rtt();
        }
        if let Some((down, up)) = profile.bandwidths() {
            if !is_given(Setting::Bandwidth) {
                self.bandwidth = RateLimit::At(down);
            }
            self.return_bandwidth =
                OrAuto::Given(self.return_bandwidth.given().unwrap_or(RateLimit::At(up)));
        }
    }

    pub(super) fn apply_exclusions(&mut self, is_given: IsGiven) -> Result<()> {
        for exclusion in rules::all_exclusions() {
            if !(exclusion.holds)(self) {
                continue;
            }
            for &setting in exclusion.settings {
                let neutral = rules::neutral(setting);
                if is_given(setting) && self.get(setting) != neutral {
                    return Err(rules::cannot_obey(self, setting, exclusion.reason));
                }
                self.set(setting, neutral)?;
            }
        }
        Ok(())
    }

    /// A run lasts for a duration or a volume. Real WAL is a volume in itself.
    fn choose_extent(&mut self, is_given: IsGiven) -> Result<()> {
        let duration_given =
            is_given(Setting::Duration) && matches!(self.duration, OrAuto::Given(Some(_)));
        if duration_given && self.volume.is_some() {
            return Err(Failure::input("give duration or volume, not both"));
        }
        if workload_rules::catches_up(self) {
            if duration_given {
                let reason = "without clients, the run lasts until the standby has replayed the \
                              workload's WAL; give a volume, or add --clients";
                return Err(rules::cannot_obey(self, Setting::Duration, reason));
            }
            self.volume = self.volume.or(Some(workload_rules::DEFAULT_VOLUME));
        }
        if !duration_given && (self.volume.is_some() || self.wal_dir.is_some()) {
            self.duration = OrAuto::Given(None);
        } else if self.duration == OrAuto::Given(None) {
            return Err(Failure::input(
                "without a duration the run would never end; give a duration or a volume",
            ));
        }
        Ok(())
    }

    fn complete_link(&mut self) -> Result<()> {
        let impairments = self.impairments();
        impairments.check()?;
        // A named standby may have a bandwidth of its own, which `auto` must still follow.
        if self.named.is_empty() {
            self.return_bandwidth = OrAuto::Given(impairments.return_bandwidth);
        }
        Ok(())
    }

    fn check_nodes(&self) -> Result<()> {
        for (name, path) in [
            ("wal_dir", &self.wal_dir),
            ("postgres", &self.postgres),
            ("init_sql", &self.init_sql),
        ] {
            if let Some(path) = path {
                path.metadata()
                    .or_refuse(format_args!("{name} {}", path.display()))?;
            }
        }
        workload_rules::check(self)?;
        seeding_rules::check(self)?;
        super::pg_wal_rules::check(self)?;
        if self.named.is_empty() {
            self.check_pair()?;
        } else {
            self.check_named_standbys()?;
        }
        event_rules::check(self)?;
        super::crash_rules::check(self)?;
        self.check_sync_rule()
    }

    pub(super) fn check_pair(&self) -> Result<()> {
        event_rules::check_standby(self)?;
        self.impairments().check()?;
        if self.link == LinkKind::Model {
            rules::check_model(self)?;
        }
        if self.postgres.is_some() {
            rules::check_postgres(self)?;
        }
        Ok(())
    }
}
