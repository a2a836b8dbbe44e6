"""What a report says of the conditions in which the agents worked."""

from tests.report.bench import Bench, rows


def notes(repo, kind):
    return [note["text"] for note in repo.report("exp")["notes"] if note["kind"] == kind]


def test_the_time_waited_is_given(repo):
    bench = Bench(repo, "a", "b", challenges=2)
    bench.fill("a", "P P", step={"waited_seconds": 16})
    bench.fill("b", "P P", step={"starved_seconds": 0.2})
    [note] = notes(repo, "time_given_back")
    assert note.startswith("2 results of a spent 32s waiting for a busy or failing provider.")


def test_a_script_whose_image_changed_between_attempts_has_both_named(repo):
    bench = Bench(repo, "a", "b", challenges=2, attempts=2)
    bench.fill("a", "F- --", image=f"sha256:{'1' * 64}")
    bench.fill("a", "-P PP", image=f"sha256:{'2' * 64}")
    bench.fill("b", "PP --", image=f"sha256:{'1' * 64}")
    bench.fill("b", "-- PP", image=f"sha256:{'2' * 64}")
    [note] = notes(repo, "mixed_images")
    assert "1 on sha256:111111111111 (0 of 1 passed) and sha256:222222222222 (1 of 1" in note


def test_writing_tests_loses_no_tie(repo):
    bench = Bench(repo, "plain", "tested", "older", challenges=1)
    bench.fill("plain", "P", lines_changed=3, source_lines_changed=3)
    bench.fill("tested", "P", lines_changed=40, source_lines_changed=2)
    bench.fill("older", "F")
    assert list(rows(repo.report("exp"))) == ["tested", "plain", "older"]


def test_a_tie_with_a_take_that_has_no_source_lines_goes_by_all_lines(repo):
    bench = Bench(repo, "tested", "older", challenges=1)
    bench.fill("tested", "P", lines_changed=40, source_lines_changed=2)
    bench.fill("older", "P", lines_changed=3)
    assert list(rows(repo.report("exp"))) == ["older", "tested"]
