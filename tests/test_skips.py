"""CI fails where a test skips for a reason that is not expected."""

import re
import shutil
import subprocess
import sys

from helpers import ROOT, environment


def test_an_unexpected_skip_fails_in_ci(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('keras_capsules.missing')")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        "def test_expected(shared): pass\n"
        "@pytest.mark.skip(reason='needs the kernel')\n"
        "def test_marked(): pass\n"
        "def test_called(): pytest.skip('needs the kernel')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    env = environment(CI="true", KERAS_CAPSULES_TEST_DATA="")
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert re.search("1 failed, 1 skipped, .*2 errors", printed), printed
