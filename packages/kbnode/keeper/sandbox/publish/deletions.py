"""Notices that many notes have gone."""

from dataclasses import dataclass

_WINDOW_SECONDS, _SHOWN_SECONDS = 3600, 86400


@dataclass
class DeletionWatch:
    peak: int = 0  # the most notes lately
    since: int = 0  # when the vault last had that many

    def missing(self, notes: int, now: int) -> int:
        """Count the notes lost in a mass deletion, until they are restored or a day has passed."""
        lost = self.peak - notes
        is_mass = lost >= max(10, self.peak / 10) or lost >= max(3, self.peak / 2)
        if lost <= 0 or now - self.since > (_SHOWN_SECONDS if is_mass else _WINDOW_SECONDS):
            self.peak, self.since = notes, now
            return 0
        return lost if is_mass else 0
