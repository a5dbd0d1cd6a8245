"""A repository or files go in, and a patch or files come out."""

import functools
import io
import os
import random
import tarfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.errors import KbfleetError, NotFoundError, UsageError
from kbfleet.tasks import inputs
from kbfleet.tasks.inputs import TaskInputs
from kbfleet.tasks.out_folder import unpack
from kbguest.tasks.repository import Checkout
from kbwire.programs import ProgramSettings
from tests.support.checkouts import commit, git, tree
from tests.support.gateway import serving

FILES = {
    ".gitignore": "*.log\n.env\n",
    "src/été.py": "".join(f"line {number}\n" for number in range(50)),
    "dos.txt": "un\r\ndeux\r\n",
    "logo.png": b"\x89PNG\0\1\2",
    "gone.txt": "x",
    "becomes-folder": "x",
    "becomes-link/file": "x",
    "run.sh": "true",
}
WORK = r"""set -e
git mv src/été.py "src/l'hiver.py"; git rm -q gone.txt; git commit -qm "Half of it"
printf 'trois\r\n' >> dos.txt; printf '\0\377' >> logo.png; chmod +x run.sh
rm becomes-folder; mkdir becomes-folder; echo y > becomes-folder/file
mv becomes-link moved; ln -s moved becomes-link
printf 'caf\351  \n\n' > 'new file'; touch empty; echo kept > forced.log; git add -f forced.log
git init -q vendored; echo z > vendored/lib.py
"""


@pytest.fixture
def checkout(tmp_path):
    return commit(tmp_path / "checkout", FILES)


def workplace(agent):
    (folder,) = (agent.home / "tasks").glob("[!.]*")
    return folder


def test_the_patch_holds_every_change_committed_or_not_and_applies(agent, tasks, checkout):
    task = agent.run("fix/1", WORK, repo=checkout)
    assert (task.outcome, task.commit) == ("done", git(checkout, "rev-parse", "HEAD").decode().strip())
    git(checkout, "apply", "--whitespace=nowarn", input=(patch := tasks.patch("lab", "fix/1")))
    assert tree(checkout) == tree(workplace(agent))
    assert b"rename to src/l'hiver.py" in patch


def test_a_resumed_task_goes_on_in_its_folder_even_with_no_git_folder_left(agent, tasks, checkout):
    agent.run("first", "echo 1 > one; echo noise > build.log; rm -rf .git", repo=checkout)
    tasks.run("lab", "cat one > two", detach=True, task_id="second", resume="first")
    assert agent.work().wait() == 0
    git(checkout, "apply", input=tasks.patch("lab", "second"))
    assert tree(checkout).keys() - FILES.keys() == {"one", "two"}


def test_work_in_a_submodule_is_said_to_be_missing(agent, checkout):
    git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{'a' * 40},lib")
    git(checkout, "commit", "--quiet", "--message=A submodule")
    assert agent.run("job", "touch lib/new", repo=f"{checkout}@HEAD").notices == (
        "Submodules are sent as empty folders: lib.",
        "Its patch has nothing of the submodules lib.",
    )


def test_only_the_commits_files_leave(agent, tasks, tmp_path):
    checkout = commit(commit(tmp_path / "checkout", {"old": "a past secret", **FILES}), {"old": "mended"})
    for name in (".env", "notes.txt"):
        (checkout / name).write_text("a secret")
    task = agent.run("job", "git cat-file --batch-all-objects --batch; ls -A", repo=checkout)
    assert ("mended" in task.answer, "secret" in task.answer, "notes.txt" in task.answer) == (
        True,
        False,
        False,
    )
    assert (task.notices, tasks.patch("lab", "job")) == (
        ("Files that Git does not track are not sent: notes.txt.",),
        b"",
    )


def test_uncommitted_changes_are_named_and_nothing_is_queued(tasks, queue, checkout):
    (checkout / "src/été.py").write_text("changed")
    with pytest.raises(UsageError, match=r"uncommitted changes.*src/été\.py") as refusal:
        queue("job", repo=checkout)
    assert (f"--repo {checkout}@HEAD" in refusal.value.hint, tasks.list("lab")) == (True, [])
    assert queue("job", repo=f"{checkout}@HEAD").outcome == "queued"
    commit(checkout, {})
    with pytest.raises(UsageError, match="exists, with another"):
        queue("job", repo=checkout)


def test_files_lie_beside_the_repository_and_stay_out_of_the_patch(agent, tasks, checkout, tmp_path):
    (specs := tmp_path / "spécs [1]").mkdir()
    (specs / "a.txt").write_text("A")
    (specs / "link").symlink_to("/etc/hostname")
    task = agent.run(
        "job", "cat sp*/a.txt; readlink sp*/link; git status --short", repo=checkout, files=[specs]
    )
    assert (task.answer, tasks.patch("lab", "job")) == ("A/etc/hostname\n", b"")
    clash = agent.run("clash", "true", repo=checkout, files=[checkout / "dos.txt"])
    assert (clash.outcome, "has its own dos.txt" in clash.answer) == ("failed", True)


def test_a_repository_is_cloned_from_a_service_at_its_ref(agent, tasks, checkout, tmp_path):
    git(checkout, "tag", "v1")
    git(commit(checkout, {"later": "x"}), "clone", "--quiet", "--bare", ".", tmp_path / "forge/acme/site.git")
    git(tmp_path / "forge/acme/site.git", "update-server-info")
    files = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), files)) as forge:
        agent.declare(ProgramSettings(command="bash", gateway=f"http://127.0.0.1:{forge.server_port}"))
        task = agent.run("job", "test ! -e later && echo y > gone.txt", repo="forge:acme/site.git@v1")
        missing = agent.run("missing", "touch ~/ran", repo="forge:acme/other.git")
    assert (task.outcome, task.commit) == ("done", git(checkout, "rev-parse", "v1").decode().strip())
    assert b"+y\n" in tasks.patch("lab", "job")
    assert (missing.outcome, "not found" in missing.answer, (agent.home / "ran").exists()) == (
        "failed",
        True,
        False,
    )


def test_what_a_task_leaves_is_saved_once_and_with_no_link(agent, tasks, tmp_path):
    work = "cd $KB_OUT; mkdir -p a/b; printf '\\0é' > a/b/$'\\377'\n"
    work += "echo x > go; chmod 4755 go; ln go twin; ln -s /etc l"
    task = agent.run("job", work)
    assert "1 left out, such as l." in task.notices[0]
    tasks.save_files("lab", "job", out := tmp_path / "out")
    assert tree(out) == {"a/b/\udcff": ("\0é".encode(), False), "go": (b"x\n", True), "twin": (b"x\n", True)}
    assert ((out / "go").stat().st_mode & 0o7000, (out / "go").stat().st_nlink) == (0, 1)
    (out / "go").unlink()
    with pytest.raises(UsageError, match="exists already"):
        tasks.save_files("lab", "job", out)
    assert not (out / "go").exists()
    with pytest.raises(NotFoundError, match="has no patch"):
        tasks.patch("lab", "job")


_NAMES = st.lists(
    st.sampled_from(["a", "link", "..", ".", "", ".git", ".GiT", "kept", "x" * 300]), min_size=1, max_size=3
)
_KINDS = st.sampled_from(
    [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
)


@given(st.lists(st.tuples(_NAMES.map("/".join), _KINDS), max_size=6))
def test_no_archive_writes_outside_the_folder_makes_a_link_or_overwrites(tmp_path_factory, members):
    root = tmp_path_factory.mktemp("unpack")
    for folder in ("out", "outside"):
        (root / folder).mkdir()
    (root / "out/link").symlink_to("../outside")
    (root / "out/kept").write_text("mine")
    before, archive = tree(root), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind in members:
            member = tarfile.TarInfo(
                name.replace("/", f"{root}/outside/", 1) if name.startswith("/") else name
            )
            member.type, member.linkname = kind, "../outside"
            tar.addfile(member, io.BytesIO())
    archive.seek(0)
    try:
        saved = {f"out/{name}": (b"", False) for name in unpack(archive, root / "out").files}
    except KbfleetError:
        saved = {}
    assert (tree(root), list((root / "outside").iterdir())) == (before | saved, [])
    assert not (saved.keys() & before.keys() or list(root.rglob(".[gG]i[tT]")))


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_edits_comes_back_as_a_patch_that_applies(tmp_path, seed):
    chance, work = random.Random(seed), tmp_path / "work"
    names = ["a", "b/c", "b/d é", "-e", 'q"\n', "f/g/h"]

    def content():
        return b"".join(
            chance.choices([b"x\n", b"y\r\n", b"\0", b" \n", b"\xe9", b"z" * 99], k=chance.randrange(30))
        )

    checkout = commit(tmp_path / "checkout", {name: content() for name in chance.sample(names, 4)})
    with (tmp_path / "pack").open("w+b") as pack:
        (given := TaskInputs(pack, [])).add_repository(str(checkout), [])
    work.mkdir()
    (copy := Checkout(work, tmp_path / "base", lambda: False)).make(given.repository, tmp_path / "pack", "")
    copy.keep_base()
    for _ in range(8):
        (file := work / chance.choice(names)).parent.mkdir(parents=True, exist_ok=True)
        if not file.exists() or chance.random() < 0.4:
            file.write_bytes(content())
        elif chance.random() < 0.5:
            file.replace(work / "a")
        else:
            file.unlink()
        git(work, *chance.choice([("status",), ("add", "--all"), ("commit", "-qam.", "--allow-empty")]))
    copy.write_patch(tmp_path / "patch")
    git(checkout, "apply", "--whitespace=nowarn", "--allow-empty", tmp_path / "patch")
    assert tree(checkout) == tree(work)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repo": "nowhere"}, "no folder 'nowhere'"),
        ({"repo": "https://example.org/x.git"}, "SERVICE:PATH"),
        ({"repo": "plain"}, "finds no commit"),
        ({"repo": "checkout@no-such-ref"}, "finds no commit"),
        ({"repo": "froge:a.git"}, "no service froge"),
        ({"repo": "forge:a/../b"}, "not SERVICE:PATH"),
        ({"repo": "forge:a.git@--upload-pack=x"}, "not SERVICE:PATH"),
        ({"files": ["nothing"]}, "cannot be sent"),
        ({"files": ["plain/pipe"]}, "not a file"),
        ({"files": ["checkout/gone.txt", "checkout/./gone.txt"]}, "Two inputs are named gone.txt"),
        ({"files": ["checkout"]}, "over the limit"),
        ({"files": ["checkout/gone.txt"], "resume": "first"}, "takes no new input"),
    ],
)
def test_inputs_that_cannot_be_sent_are_named(tasks, queue, checkout, monkeypatch, options, cause):
    monkeypatch.chdir(checkout.parent)
    monkeypatch.setattr(inputs, "MAX_INPUT_BYTES", 20_000)
    os.mkdir("plain")
    os.mkfifo("plain/pipe")
    with pytest.raises(UsageError) as refusal:
        queue("job", **options)
    assert (cause in f"{refusal.value.message} {refusal.value.hint}", tasks.list("lab")) == (True, [])


def test_the_fleets_token_is_sent_neither_in_a_folder_nor_in_a_commit(checkout):
    for send in (
        lambda given: given.add_files([checkout]),
        lambda given: given.add_repository(str(checkout), []),
    ):
        with pytest.raises(UsageError, match="is a credential of this fleet"):
            send(TaskInputs(io.BytesIO(), [checkout / "gone.txt"]))
