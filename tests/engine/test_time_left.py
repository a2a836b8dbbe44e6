from berbench.engine.events import Progress


def test_a_step_inside_a_cell_does_not_count_as_another_worker():
    events = []
    progress = Progress(events.append)
    progress.begin("Measuring", ["gold"] * 5)
    with progress.activity("1 gold #1"), progress.activity("1: running the wider suite"):
        pass
    progress.finish("1 gold #1", "passed", "passed", group="gold", seconds=60)
    progress.flush()
    assert events[-1].seconds_left == 4 * 60
