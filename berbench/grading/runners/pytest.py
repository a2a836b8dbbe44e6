"""pytest, asked for JUnit XML through its environment, so that any wrapper passes it on."""

from berbench.grading.runners import junit
from berbench.grading.runners.protocol import NamedOutcomes, Runner

_START = b"<?xml "
_END = "<!-- no more reports -->"

# A pipe, since a command may run pytest twice and a file would keep only the last report.
# pytest expands the variable, which is set only in a pytest that a test started: that one's
# report goes elsewhere.
_PIPE = '"$BERBENCH_REPORTS/pytest/pipe\\$PYTEST_CURRENT_TEST"'
_PREPARE = f"""
mkdir "$BERBENCH_REPORTS/pytest"
mkfifo {_PIPE}
{{ LC_ALL=C sed '/^{_END}$/q' <&8 >"$BERBENCH_REPORTS/all.pytest" & }} 8<>{_PIPE}
"""
# Under the default family of reports, `record_property` warns, which a project may make an error.
_BEFORE = f"""
PYTEST_ADDOPTS="${{PYTEST_ADDOPTS:+$PYTEST_ADDOPTS }}--continue-on-collection-errors"
PYTEST_ADDOPTS="$PYTEST_ADDOPTS --maxfail=0 -o junit_family=xunit1"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS '--junitxml="{_PIPE}"'"
"""
# tox hands on only the variables that it is told to: version 3 in one way, version 4 in another.
_TOX = """
export TOX_TESTENV_PASSENV="${TOX_TESTENV_PASSENV-} PYTEST_ADDOPTS BERBENCH_JUNIT"
for _table in testenv env_run_base tool.tox.env_run_base; do
    for _name in PYTEST_ADDOPTS BERBENCH_JUNIT; do
        export TOX_OVERRIDE="${TOX_OVERRIDE:+$TOX_OVERRIDE;}$_table.pass_env+=$_name"
    done
done
"""
_FINISH = f"printf '\\n%s\\n' '{_END}' 1<>{_PIPE}"


def parse(reports: bytes) -> NamedOutcomes:
    """Yields the tests of all the XML documents that came through the pipe."""
    for document in reports.split(_START)[1:]:
        yield from junit.parse(_START + document)


RUNNER = Runner(
    {".pytest": parse}, (".py",), prepare=_PREPARE, before=_BEFORE + _TOX, finish=_FINISH
)
