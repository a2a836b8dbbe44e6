"""What each axis of the matrix is worth, and each workflow beside a single tool."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat

from berbench.records.run import ConfigLabel
from berbench.report.model import AxisEffect, WorkflowEffect
from berbench.report.sample import Sample, compare

_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_IDENTITY = ("tool", "model", "effort")


def effects_of(
    rivals: Sequence[ConfigLabel], samples: Mapping[str, Sample]
) -> tuple[tuple[AxisEffect, ...], tuple[WorkflowEffect, ...]]:
    """Compares the values of each axis, and each workflow with a single tool, as one family."""
    contrasts = _contrasts(rivals)
    singles = [label for label in rivals if label.kind != "workflow"]
    controls = [
        (label.name, control.name)
        for label in rivals
        if label.kind == "workflow"
        for control in _controls(label, singles)
    ]
    family = len(contrasts) + len(controls)
    axes = tuple(
        AxisEffect(
            axis=axis,
            value=value,
            baseline=baseline,
            pairs=len(pairs),
            gap=compare([(samples[a], samples[b]) for a, b in pairs], family),
        )
        for (axis, value, baseline), pairs in contrasts.items()
    )
    workflows = tuple(
        WorkflowEffect(workflow, control, compare([(samples[workflow], samples[control])], family))
        for workflow, control in controls
    )
    return axes, workflows


def _contrasts(labels: Sequence[ConfigLabel]) -> dict[tuple[str, str, str], list[tuple[str, str]]]:
    """By (axis, value, the value that it is set against): the configs that differ in just that."""
    contrasts = defaultdict(list)
    for axis in dict.fromkeys(axis for label in labels for axis in label.axes if axis != "tool"):
        unset = "base" if axis == "context" else "none"
        values = {label.name: label.axes.get(axis, unset) for label in labels}
        order = list(dict.fromkeys(values.values()))
        if axis.rpartition(".")[2] == "effort":
            order.sort(key=lambda value: _EFFORTS.index(value) if value in _EFFORTS else -1)
        alike: dict[frozenset[tuple[str, str]], dict[str, str]] = defaultdict(dict)
        for label in labels:
            rest = frozenset(item for item in label.axes.items() if item[0] != axis)
            alike[rest].setdefault(values[label.name], label.name)
        for names in alike.values():
            first, *others = sorted(names, key=order.index)
            # Contexts have no order, so each is set against the first.
            baselines = repeat(first) if axis == "context" else [first, *others]
            for baseline, value in zip(baselines, others, strict=False):
                contrasts[axis, value, baseline].append((names[value], names[baseline]))
    return contrasts


def _controls(workflow: ConfigLabel, singles: Sequence[ConfigLabel]) -> list[ConfigLabel]:
    """The single tool most like one of its steps, a later step first. Results play no part."""

    def likeness(single: ConfigLabel) -> tuple[list[bool], int]:
        return max(
            ([workflow.axes.get(f"{step}.{a}") == single.axes.get(a) for a in _IDENTITY], index)
            for index, step in enumerate(workflow.steps)
        )

    return [max(singles, key=likeness)] if singles else []
