//! The WAL that a sender serves: synthetic, real, or real and then synthetic.

use crate::replication::primary::Records;
use crate::replication::sender::{Boundary, Extent};
use crate::replication::streaming::Shared;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span, Timeline};
use crate::wal::storage::{SegmentName, WalDirectory, WalWarning};
use crate::wal::{Crashed, Identity, Mix, Synthetic};

const SECOND_TIMELINE: Timeline = Timeline(2);

/// A reader of one timeline. Each clone has its own timeline and open files.
#[derive(Clone)]
pub struct Source {
    identity: Identity,
    timeline: Timeline,
    start: Lsn,
    /// The final end of the WAL, or `None` while more may come.
    end: Option<Lsn>,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Synthetic(Synthetic),
    /// Synthetic WAL that goes on to a second timeline. The same records have other page headers there.
    Switching {
        first: Synthetic,
        switch: Lsn,
        second: Synthetic,
    },
    /// Synthetic WAL that may be cut while it is read. All clones share the positions of the `cuts`.
    Crashed {
        wal: Crashed,
        cuts: Shared<Vec<Lsn>>,
    },
    Real(WalDirectory),
    Continued {
        real: WalDirectory,
        real_end: Lsn,
        synthetic: Synthetic,
    },
}

impl Source {
    pub fn synthetic(identity: Identity, mix: Mix, seed: u64) -> Self {
        let synthetic = Synthetic::new(identity, mix, seed);
        Self {
            identity,
            timeline: identity.timeline,
            start: synthetic.first_position(),
            end: None,
            content: Content::Synthetic(synthetic),
        }
    }

    /// Synthetic WAL whose first timeline ends at `switch`, which must be the end of a record. The
    /// source names the first timeline as its newest until [`Self::promote`] is called.
    pub fn switching(identity: Identity, mix: Mix, seed: u64, switch: Lsn) -> Self {
        let promoted = Identity {
            timeline: SECOND_TIMELINE,
            ..identity
        };
        Self {
            content: Content::Switching {
                first: Synthetic::new(identity, mix, seed),
                switch,
                second: Synthetic::new(promoted, mix, seed),
            },
            ..Self::synthetic(identity, mix, seed)
        }
    }

    /// From now on, a cut in this source or in a clone of it is one in all of them. Only plain synthetic WAL can be cut.
    pub fn allow_crashes(&mut self) {
        if let Content::Synthetic(wal) = &self.content {
            self.content = Content::Crashed {
                wal: Crashed::new(wal.clone()),
                cuts: Shared::default(),
            };
        }
    }

    pub fn promote(&mut self) {
        if let Content::Switching { .. } = self.content {
            self.identity.timeline = SECOND_TIMELINE;
        }
    }

    /// Real WAL. The source follows the directory as it grows.
    pub fn real(directory: WalDirectory) -> Self {
        let (identity, start) = (directory.identity(), directory.span().start);
        Self {
            identity,
            timeline: identity.timeline,
            start,
            end: None,
            content: Content::Real(directory),
        }
    }

    /// The directory's WAL as it is now, and then synthetic records without end.
    pub fn continued(real: WalDirectory, mix: Mix, seed: u64) -> Result<Self> {
        let last = real
            .last_record()
            .ok_or_else(|| Failure::input("wal_dir holds no whole record to continue from"))?;
        let synthetic = Synthetic::continuing(real.identity(), mix, seed, last);
        Ok(Self {
            content: Content::Continued {
                real: real.clone(),
                real_end: last.end,
                synthetic,
            },
            ..Self::real(real)
        })
    }

    /// Stops following the directory, so that the WAL ends where it ends now.
    pub fn freeze(&mut self) {
        if let Content::Real(real) = &self.content {
            self.end = Some(self.end().min(real.span().end));
        }
    }

    /// Ends the WAL after `volume`, rounded up to the next position at which a message may end.
    pub fn limit(&mut self, volume: Size, boundary: Boundary) -> Result<()> {
        let mut end = (self.start + volume + (PAGE_SIZE - Size(1))).page_start();
        let is_there = !matches!(&self.content, Content::Real(real) if end > real.span().end);
        if boundary == Boundary::Record && is_there {
            end = self.record_at(Lsn(end.0 - 1))?.end;
        }
        self.end = Some(end.min(self.end()));
        Ok(())
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn start(&self) -> Lsn {
        self.start
    }

    /// The final end of the WAL, or [`Lsn::MAX`] while more may come.
    pub fn end(&self) -> Lsn {
        self.end.unwrap_or(Lsn::MAX)
    }

    /// Where the WAL that a run measures begins: after the real WAL if that is continued.
    pub fn fresh_start(&self) -> Lsn {
        match self.content {
            Content::Continued { real_end, .. } => real_end,
            _ => self.start,
        }
    }

    pub fn warnings(&self) -> Vec<WalWarning> {
        self.directory()
            .map(WalDirectory::warnings)
            .unwrap_or_default()
    }

    pub fn has_real_wal(&self) -> bool {
        self.directory().is_some()
    }

    fn directory(&self) -> Option<&WalDirectory> {
        match &self.content {
            Content::Synthetic(_) | Content::Switching { .. } | Content::Crashed { .. } => None,
            Content::Real(real) | Content::Continued { real, .. } => Some(real),
        }
    }

    /// Takes in new WAL and new timelines of a live directory.
    pub fn refresh(&mut self) -> Result<()> {
        if let Content::Real(real) = &mut self.content {
            real.refresh()?;
            (self.identity, self.start) = (real.identity(), real.span().start);
        }
        Ok(())
    }

    pub fn timeline_at(&self, at: Lsn) -> Timeline {
        if let Content::Switching { switch, .. } = self.content {
            return if at < switch {
                Timeline::FIRST
            } else {
                SECOND_TIMELINE
            };
        }
        self.directory()
            .map_or(self.identity.timeline, |real| real.timeline_at(at))
    }

    /// Where a past timeline ends, and the one that follows it.
    pub fn timeline_end(&self, timeline: Timeline) -> Option<(Lsn, Timeline)> {
        if let Content::Switching { switch, .. } = self.content {
            return (timeline == Timeline::FIRST).then_some((switch, SECOND_TIMELINE));
        }
        self.directory()?.timeline_end(timeline)
    }

    /// The file that PostgreSQL would look for in vain, if the selected synthetic timeline begins in a
    /// later segment than `at`.
    pub fn missing_segment(&self, at: Lsn) -> Option<SegmentName> {
        let size = self.identity.segment_size;
        let is_missing = matches!(self.content, Content::Switching { switch, .. }
            if self.timeline == SECOND_TIMELINE && at < switch.segment_start(size));
        is_missing.then(|| SegmentName::new(self.timeline, at, size))
    }

    pub fn history_file(&self, timeline: Timeline) -> Result<Vec<u8>> {
        if let (Content::Switching { switch, .. }, SECOND_TIMELINE) = (&self.content, timeline) {
            return Ok(format!("1\t{switch}\tno recovery target specified\n").into_bytes());
        }
        let real = self
            .directory()
            .ok_or_else(|| Failure::input("synthetic WAL has one timeline, and no history file"))?;
        real.history_file(timeline)
    }

    pub fn select(&mut self, timeline: Timeline) {
        self.timeline = timeline;
    }

    /// How far the selected timeline goes, for a sender that has got to `sent`.
    pub fn extent(&mut self, sent: Lsn) -> Result<Extent> {
        if let Content::Real(real) = &self.content
            && (real.span().end..self.end()).contains(&sent)
        {
            self.refresh()?;
        }
        Ok(match (self.timeline_end(self.timeline), &self.content) {
            (Some((switch, _)), _) if switch < self.end() => Extent::TimelineEndsAt(switch),
            (_, Content::Real(real)) if real.span().end < self.end() => {
                Extent::SoFar(real.span().end)
            }
            _ => self.end.map_or(Extent::Endless, Extent::EndsAt),
        })
    }

    pub fn read(&mut self, start: Lsn, out: &mut [u8]) -> Result<()> {
        match &mut self.content {
            Content::Synthetic(synthetic) => synthetic.fill(start, out),
            Content::Switching {
                first,
                switch,
                second,
            } => {
                let (old, new) = out.split_at_mut((*switch - start).min(Size::of(out)).as_usize());
                first.fill(start, old);
                second.fill(start.max(*switch), new);
            }
            Content::Crashed { wal, cuts } => with_all_cuts(wal, cuts).fill(start, out),
            Content::Real(real) => real.read(self.timeline, start, out)?,
            Content::Continued {
                real,
                real_end,
                synthetic,
            } => {
                let (old, new) =
                    out.split_at_mut((*real_end - start).min(Size::of(out)).as_usize());
                if !old.is_empty() {
                    real.read(self.timeline, start, old)?;
                }
                synthetic.fill(start.max(*real_end), new);
            }
        }
        Ok(())
    }
}

fn with_all_cuts<'a>(wal: &'a mut Crashed, cuts: &Shared<Vec<Lsn>>) -> &'a mut Crashed {
    for &cut in &cuts.lock()[wal.cuts()..] {
        wal.cut_near(cut);
    }
    wal
}

impl Records for Source {
    fn cut_near(&mut self, earliest: Lsn) -> Option<Lsn> {
        let Content::Crashed { wal, cuts } = &mut self.content else {
            return None;
        };
        let cut = with_all_cuts(wal, cuts).cut_near(earliest)?;
        cuts.lock().push(cut);
        Some(cut)
    }

    fn available(&mut self, wanted: Lsn) -> Result<Lsn> {
        match &mut self.content {
            Content::Real(real) if wanted > real.span().end => Ok(wanted.min(real.refresh()?)),
            _ => Ok(wanted),
        }
    }

    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        match &mut self.content {
            Content::Continued {
                real_end,
                synthetic,
                ..
            } if at >= *real_end => Ok(synthetic.record_at(at)),
            Content::Synthetic(synthetic)
            | Content::Switching {
                first: synthetic, ..
            } => Ok(synthetic.record_at(at)),
            Content::Crashed { wal, cuts } => Ok(with_all_cuts(wal, cuts).record_at(at)),
            Content::Real(real) | Content::Continued { real, .. } => {
                real.record_at(self.timeline, at)
            }
        }
    }
}
