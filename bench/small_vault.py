"""English notes of the kind that agents write, each with a French question and an identifier.

The notes, questions and pairings are model-written and model-labelled. They show that a thing works, and
are too few to rank models.
"""

from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    title: str
    text: str
    french: str


CASES = [
    Case(
        "Full disk",
        "Nightly backups failed: no space was left on the drive.",
        "plus de place pour les sauvegardes",
    ),
    Case(
        "Lost password",
        "Reset a forgotten password from the admin page.",
        "que faire d'un mot de passe oublié",
    ),
    Case(
        "Slow queries",
        "The database crawled until we added an index.",
        "pourquoi la base de données est lente",
    ),
    Case("Short answers", "The user dislikes long replies and greetings.", "faut-il répondre brièvement"),
    Case(
        "Billing day", "Invoices go out on the first Monday of the month.", "quand envoie-t-on les factures"
    ),
    Case(
        "Memory leak",
        "The worker's RAM use grew until it was killed.",
        "le processus consomme trop de mémoire",
    ),
    Case(
        "Going back",
        "To undo a bad release, redeploy the previous tag.",
        "annuler une mise en production ratée",
    ),
    Case("Summer leave", "The team is away for three weeks in August.", "dates des vacances de l'équipe"),
    Case(
        "Junk folder",
        "Our mail was marked as spam until we signed it.",
        "nos courriels finissent en indésirables",
    ),
    Case(
        "Wrong clock",
        "Logs were two hours off because of the time zone.",
        "décalage horaire dans les journaux",
    ),
    Case(
        "Flaky checks",
        "Some tests fail at random when run in parallel.",
        "échecs aléatoires pendant les essais",
    ),
    Case(
        "Blocked port", "The firewall dropped inbound traffic.", "le pare-feu bloque les connexions entrantes"
    ),
    Case(
        "Heavy pictures",
        "Shrink photos before upload so that pages load fast.",
        "réduire la taille des images",
    ),
    Case("Newcomers", "A new hire gets a laptop and a mentor on day one.", "accueil d'un nouvel employé"),
    Case(
        "Refunds", "Customers get their money back within thirty days.", "délai de remboursement des clients"
    ),
    Case(
        "Power cut",
        "After a blackout the servers must be started by hand.",
        "redémarrer après une panne de courant",
    ),
]


def path_of(number: int) -> str:
    return f"docs/{number}.md"


def identifier_of(number: int) -> str:
    return f"OPS_TICKET_{4100 + number}"


def write_cases(vault: Path) -> Path:
    (vault / "docs").mkdir(parents=True)
    for number, case in enumerate(CASES):
        text = f"# {case.title}\n\n{case.text} See {identifier_of(number)}.\n"
        (vault / path_of(number)).write_text(text, encoding="utf-8")
    return vault


def french_questions() -> dict[str, str]:
    """Each with the note that should come first."""
    return {case.french: path_of(number) for number, case in enumerate(CASES)}


def identifier_questions() -> dict[str, str]:
    """One note's identifier amid the whole text of another, which meaning alone would put first."""
    return {
        f"{CASES[number - 1].text} {identifier_of(number)}": path_of(number) for number in range(len(CASES))
    }
