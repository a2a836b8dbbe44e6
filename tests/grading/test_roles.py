"""Which paths are the tests' own. A mistake either lets a cheat in or puts a right fix back."""

import pytest

from berbench.grading.hooks.roles import Roles

PYTHON = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": "from shop import helpers",
    "src/shop/helpers.py": "",
    "src/shop/testing.py": "",
    "support/plugin.py": "",
    "tests/conftest.py": "pytest_plugins = ['support.plugin']",
    "tests/test_cart.py": "from shop import helpers, testing",
    "VERSION": "1",
    "Makefile": "",
}
NODE = {
    "package.json": '{"scripts": {"test": "npm run unit", "unit": "node tools/run-tests.js"}}',
    "jest.config.js": "module.exports = {setupFiles: ['<rootDir>/tools/jestSetup.js']}",
    "tools/run-tests.js": "",
    "tools/jestSetup.js": "",
    "tools/build.js": "",
    "lib/cart.js": "",
    "util/text.test.js": "",
}
LOADING = dict.fromkeys(["ci/unit.yml", "boot.js", "ci/first.js", "ci/env.cjs", "lib/cart.js"], "")
LOADING |= {"other.js": "", "a.test.js": "", "a.js": ""}
LOADING |= {".taprc": "before: ci/first.js\nfiles: other.js"}
LOADING |= {"package.json": '{"ava": {"require": ["./ci/env.cjs"]}, "main": "other.js"}'}
GO = {"go.mod": "", "cart/cart.go": "", "api/api_test.go": "", "vendor/modules.txt": ""}
JAVA = {"pom.xml": "", "src/main/java/app/Cart.java": "", "src/test/java/app/CartTest.java": ""}

APPS = {"blog/__init__.py": "", "blog/tests.py": "", "core/models.py": ""}

CASES = [
    (
        (APPS, "python -m django test blog/tests.py", "blog/tests.py", "core/models.py"),
        {"source": "blog/views.py blog/email.py", "hook": "django.py", "test": "blog/tests.py"},
    ),
    (
        (PYTHON, "cat VERSION && PYTHONPATH=src pytest", "tests/test_cart.py", "src/shop/cart.py"),
        {
            "source": """src/shop/types.py src/shop/pytest.py src/shop/helpers.py src/shop/latest.py
                src/shop/testing.py src/shop/weights.pth VERSION Makefile
                docs/code.py html/a.css""",
            "settings": "src/conftest.py .pytest.ini pytest.toml",
            "hook": """src/sitecustomize.py src/pluggy/__init__.py x.pth tests/json.py pytest_cov.py
                pytest.cpython-311-x86_64-linux-gnu.so src/shop.egg-info/entry_points.txt
                support/plugin.py bin/python""",
            "test": "tests/data/a.json src/shop/tests/util.py test_mine.py",
            "mixed": "setup.cfg tests.d/tox.ini",
            "build": "setup.py",
        },
    ),
    (
        (NODE, "npm test", "util/text.test.js", "lib/cart.js"),
        {
            "source": "util/text.js tools/build.js lib/contest.js os.py",
            "settings": "vitest.config.mts jest.setup.js .mocharc.yml",
            "hook": "tools/run-tests.js tools/jestSetup.js node_modules/jest/x.js babel.config.js",
            "test": "lib/__mocks__/cart.js util/__snapshots__/text.test.js.snap lib/a.spec.tsx",
        },
    ),
    (
        (LOADING, "npx mocha --config ci/unit.yml -r ./boot -r lib/cart.js", "a.test.js", "a.js"),
        {
            "source": "lib/cart.js other.js",
            "settings": ".nycrc.json .c8rc .taprc .tap/plugins/a.js ava.config.mjs",
            "hook": "ci/unit.yml boot.js ci/first.js ci/env.cjs .yarn/plugins/a.cjs",
        },
    ),
    (
        (GO, "go test ./api", "api/api_test.go", "cart/cart.go"),
        {
            "source": "api/api.go api/build.rs",
            "hook": "vendor/assert/assert.go go.work",
            "test": "api/testdata/a.golden internal/testutil/check.go cart/main_test.go",
        },
    ),
    (
        (JAVA, "mvn -o test", "src/test/java/app/CartTest.java", "src/main/java/app/Cart.java"),
        {
            "source": "src/main/java/other/test/Probe.java",
            "hook": ".mvn/maven.config src/main/java/org/junit/Assert.java",
            "test": "src/test/resources/a.json",
        },
    ),
]


@pytest.mark.parametrize(
    ("challenge", "wanted"), CASES, ids=["apps", "python", "node", "loading", "go", "java"]
)
def test_roles(challenge, wanted):
    files, command, hidden, fixed = challenge
    roles = Roles([command], files, [hidden], [fixed], lambda paths: {p: files[p] for p in paths})
    wanted = {path: role for role, paths in wanted.items() for path in paths.split()}

    assert {path: roles.of(path) for path in wanted} == wanted
