"""Git repositories to give to tasks."""

import os
import subprocess

_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "PATH": os.environ["PATH"]}


def git(folder, *arguments, input=None):
    command = ["git", "-C", folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, env=_ENVIRONMENT, check=True).stdout


def commit(folder, files):
    """Write files, by their paths, and commit them. It makes the repository if there is none."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=Work")
    return folder


def tree(folder):
    """Describe every file and link outside `.git`, by its path."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in paths
        if path.is_symlink() or path.is_file()
    }
