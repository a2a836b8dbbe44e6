import random
import re
from urllib.parse import unquote

import pytest

from berbench.challenges.export.container import swebench_id
from berbench.challenges.export.dockerfile import standalone
from berbench.challenges.export.tasks import slug
from berbench.errors import UserError

STAGE = "FROM scratch AS berbench-tree\nADD tree.tar.gz /\n\n"
FROM = "--from=berbench-tree"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("copy --chown=a:b a* ./", f"COPY {FROM} --chown=a:b a* ./"),
        ('COPY ["a b", "/c"]', f'COPY {FROM} ["a b", "/c"]'),
        ("COPY a \\\n# why\n\n b /c/", f"COPY {FROM} a  b /c/"),
        ("ADD . /workspace", f"COPY {FROM} . /workspace"),
        ("COPY --from=0 /a /b", "COPY --from=1 /a /b"),
        ("RUN --mount=target=/s make", "RUN --mount=target=/s,from=berbench-tree make"),
        ("RUN echo 'a <<B'\nCOPY a b", f"RUN echo 'a <<B'\nCOPY {FROM} a b"),
        ("# a comment \\\nCOPY a b", f"# a comment \\\nCOPY {FROM} a b"),
        ('ARG OTHER="a PY b" PY=3', 'ARG OTHER="a PY b" PY=3\nARG PY="\\$3"'),
        ("ARG PYTHON", None),
        ("COPY --from=tools /a /b", None),
        ("ADD https://example.invalid/a.tgz /a", None),
        ("RUN --mount=type=cache,target=/c make", None),
        ("RUN psql <<'SQL'\nCOPY a FROM b\nSQL", None),
        ("RUN cat <<-END\n\tCOPY a b\n\tEND", None),
        ("RUN echo \\\nCOPY a b", None),
        ("COPY <<END /a\nADD a.tar b\nEND", None),
    ],
)
def test_a_dockerfile_reads_the_tree_from_a_stage(before, after):
    head = "# syntax=docker/dockerfile:1\nARG BASE\n"
    written = standalone(f"{head}FROM $BASE\n{before}", {"PY": "$3"})
    assert written == f"{head}{STAGE}FROM $BASE\n{after or before}\n"


@pytest.mark.parametrize(
    "text", ["FROM a\nADD deps.tar.gz /", "FROM a\nADD $FILE /", "# escape=`\nFROM a", ""]
)
def test_a_dockerfile_that_would_change_its_meaning_is_refused(text):
    with pytest.raises(UserError, match="its Dockerfile"):
        standalone(text, {})


def test_any_test_id_survives_a_log_and_any_name_a_file_system():
    generator = random.Random(1)
    pieces = [*"aA ./%>\t\u00a0\u2028é_-", "[0m", ">>>>>", "%20"]
    names = {"".join(generator.choices(pieces, k=generator.randint(1, 6))) for _ in range(3000)}
    for name in names:
        id = swebench_id(name)
        assert unquote(id) == name and " ".join(id.split()) == id
        assert not re.search(r">>|\[\d+m", id)
        assert re.fullmatch(r"[a-z0-9](?!.*\.\.)[a-z0-9._-]*", slug(name))
    assert len(set(map(slug, names))) == len(names)
