"""The words that are written into notes, in a workspace's language."""

import time

_FRENCH = {
    "Previous state": "État précédent",
    "Earlier history": "Historique antérieur",
    "history": "historique",
    "done": "terminé",
    "Hot notes": "Notes chaudes",
    "Projects": "Projets",
    "Latest changes": "Dernières modifications",
    "Folders": "Dossiers",
    "Agent profiles": "Profils d'agents",
    "Active": "Actifs",
    "Stable": "Stables",
    "Candidates for archiving": "Candidats à l'archivage",
    "Used often: pick by domain.": "Souvent utilisés : à choisir selon le domaine.",
    "On request.": "Sur demande.",
    "Experimental, and unused for {} agent sessions.": "Expérimentaux, et inutilisés depuis {} sessions.",
    "None.": "Rien pour l'instant.",
    "… and {} more": "… et {} de plus",
    "Archived notes: {}": "Notes archivées : {}",
}


def phrase(english: str, language: str) -> str:
    return _FRENCH.get(english, english) if language == "fr" else english


def day_of(epoch: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(min(max(epoch, 0), 2**35)))
