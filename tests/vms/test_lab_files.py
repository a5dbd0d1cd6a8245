"""The lab's own /etc/pve, as programs on its node meet it."""

import pytest

from kblab import lifecycle

CASES = {
    "its name": (
        "python3 -c \"import json; print(json.load(open('/etc/pve/.members'))['nodename'])\"",
        "pve",
    ),
    "fixed modes": (
        "echo x > a; stat -c '%a %U:%G' a /etc/pve/storage.cfg",
        "600 root:www-data\n640 root:www-data",
    ),
    "appends and renames": ("echo 1 > a; echo 2 >> a; echo old > b; mv a b; sync b; ls; cat b", "b\n1\n2"),
    "an edit by sed": ("echo old > a; sed -i s/old/new/ a; ls; cat a", "a\nnew"),
    "the largest file": (
        "head -c 1M /dev/urandom > $TMP; cp $TMP a; cmp $TMP a; echo x | tee -a a",
        "too large",
    ),
    "no other mode": ("touch a; chmod 600 a; chmod 644 a", "Operation not permitted"),
    "no other owner": ("touch a; chown nobody a", "Operation not permitted"),
    "no hard link": ("touch a; ln a b", "Operation not permitted"),
    "no symbolic link": ("ln -s a b", "Function not implemented"),
    "only root in priv": ("setpriv --reuid 65534 ls /etc/pve/priv", "Permission denied"),
    "a full folder stays": ("mkdir a; touch a/b; rmdir a", "Directory not empty"),
}


@pytest.mark.parametrize(("script", "ending"), CASES.values(), ids=CASES)
def test_it_behaves_as_pmxcfs_does(script, ending):
    printed = lifecycle.run_on_node(
        f"""
        export LC_ALL=C TMP=$(mktemp)
        cd $(mktemp -d -p /etc/pve/priv)
        set +e
        (set -e; {script}) 2>&1
        rm -r $PWD $TMP
        """
    )
    assert printed.strip().endswith(ending), printed
