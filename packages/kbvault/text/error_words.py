"""The words in which programs report trouble, in English and French. Folded, as by `normalize.plain`."""

import errno


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They say that something went wrong, and not why.
FAILURE = _words("""
    error errors err exception fatal fail failed fails failure failures failing panic panicked abort aborted
    aborting cannot can't couldn't unable exited crashed critical severe problem
    erreur erreurs echec echoue impossible
""")
# They say why.
REASON = _words("""
    no not never none nothing without isn't doesn't don't didn't wasn't aren't won't hasn't non
    denied refused refusing exists rejected declined forbidden unauthorized unauthenticated prohibited blocked
    disallowed invalid illegal bad wrong incorrect malformed corrupt corrupted damaged broken improper
    missing unknown undefined undeclared unresolved unrecognized unrecognised unbound uninitialized unmet
    unexpected unexpectedly expected expecting unsupported unavailable unreachable unhandled uncaught unused
    unterminated unclosed unmatched unbalanced untrusted unsafe insecure unsatisfied unmerged unrelated
    incompatible inconsistent insufficient incomplete ambiguous mismatch mismatched conflict conflicts
    conflicting duplicate duplicated redefinition redeclared multiple already exceeded exceeds exhausted
    overflow underflow too timeout timed expired revoked deadlock locked busy stale killed oomkilled fault
    segfault violation violates violated dumped reset lost closed must required requires needs deprecated
    obsolete circular cyclic cycle diverged read-only readonly outside out assert assertion
    introuvable refuse refusee invalide inconnu inconnue aucun aucune manquant manquante interdit inattendu
    inattendue deja trop expire pas
""")
# Alone they are too common to mark a line as an error.
WEAK = _words("""
    no not never none nothing without non isn't doesn't don't didn't wasn't aren't won't hasn't multiple out
    outside must required requires needs already too reset closed cycle unsafe timeout expected assert
    readonly exists pas deja trop
""")
# After `could not` or `unable to`, they too say why.
LOOKUP = _words("find found locate resolve trouver")
# Dropped from a signature: one error is printed with them and without.
FILLER = _words("""
    error err e fatal exception critical severe warning warn uncaught unhandled caused a an the command
    erreur le la les l un une commande
""")
GRAMMAR = _words("""
    of to in on at for from by with as is are was were be been has have had do does did could can will would
    it its this that these those and or but if so due because while during when there some one more any all
    de du des d a au en pour par avec est sont ne n et ou
""")
# What any failed run says at its end, whatever its cause.
SUMMARY = _words("""
    exit exits exiting status code codes returned returns return non-zero nonzero zero signal process
    subprocess child script job task step stage target recipe goal run running ran execute executing execution
    build building built compile compiling compilation compiled link linking linker ld make test tests suite
    suites passed skipped total finished completed complete successfully success terminated stopped stop
    stopping previous above below following other another occurred occured encountered generated emitted
    detected warnings problems log logs output details information info see full found result summary
    handling direct cause originates likely traceback stack trace backtrace most recent last call
    bin lib file files line lifecycle elifecycle went something unsuccessful time ms s path cwd
    subprocess-exited-with-error calledprocesserror syscall now here help lines
    assert assertion assertionerror
""")
# The operating system's own phrases, which say little until they name what they are about.
STOCK = _words("""
    such file directory permission operation permitted access connection connect open found find exist exists
    errno argument fichier dossier repertoire ce type
""")
# After an error, they start what a person adds to it.
ASIDE = _words("""
    when while whenever after before since during how what why any anyone i we my our but so even every
    again please help quand lorsque lors apres depuis pendant comment pourquoi que je mais
""")
# With no message, they are raised for any reason.
VAGUE_EXCEPTIONS = _words("""
    nullpointerexception nullreferenceexception runtimeexception runtimeerror illegalstateexception
    illegalargumentexception ioexception oserror valueerror typeerror keyerror notimplementederror
""")
ERRNO_NAMES = frozenset(name.lower() for name in errno.errorcode.values())
TROUBLE = FAILURE | REASON
COMMON = TROUBLE | LOOKUP | FILLER | GRAMMAR | STOCK
