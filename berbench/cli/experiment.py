"""`berbench experiment`."""

import click
import cloup

from berbench.cli import completion, output
from berbench.errors import UserError
from berbench.text import plural


@cloup.group(epilog="Example: berbench experiment create smoke claude-code/opus-5/high gold")
def experiment() -> None:
    """Choose the tools, models and efforts to compare."""


@experiment.command(
    epilog="Example: berbench experiment create smoke claude-code/opus-5/high "
    "codex/gpt-5.6-terra/medium --attempts 1"
)
@cloup.argument("name")
@cloup.argument("specs", nargs=-1, metavar="[TOOL/MODEL/EFFORT]...")
@cloup.option(
    "--attempts", type=click.IntRange(1, 10_000), metavar="N", help="Tries at each challenge."
)
def create(name: str, specs: tuple[str, ...], attempts: int | None) -> None:
    """Write a new experiment's file.

    Without specs, it lists every tool, model and effort for you to delete from.
    """
    from berbench.config.files import shown
    from berbench.config.project import Project
    from berbench.plan.scaffold import create_experiment

    output.say(f"Wrote {shown(create_experiment(Project.find(), name, specs, attempts))}")
    output.next_step(output.command(["experiment", "validate", name, "--verbose"]))


@experiment.command(epilog="Example: berbench experiment validate smoke --verbose")
@cloup.argument("name", shell_complete=completion.experiments)
@cloup.option("--verbose", "-v", is_flag=True, help="List each config as it resolves.")
def validate(name: str, verbose: bool) -> None:
    """Check an experiment's file, and count its cells."""
    from berbench.agents.credentials import model_hosts
    from berbench.config.experiment import load_experiment
    from berbench.config.project import Project
    from berbench.plan.cells import attempts_of, warnings_of
    from berbench.plan.configs import configs_of

    project = Project.find()
    file = load_experiment(project, name)
    configs, attempts = configs_of(project, file), attempts_of(project, file)
    for warning in warnings_of(project, configs):
        output.warn(warning)
    for config in configs if verbose else ():
        output.say(config.name, bold=True)
        hosts = set(config.solver.allow_hosts)
        for step in config.steps:
            recipe = step.recipe
            words = [f"{recipe.tool} {recipe.version}".strip(), recipe.model, recipe.effort]
            options = {k: v for k, v in step.options.items() if v != step.tool.options[k].default}
            words += [f"{option}: {value}" for option, value in options.items()]
            label = f"{step.name}: " if config.label.kind == "workflow" else ""
            output.say(f"  {label}{', '.join(filter(None, words))}")
            hosts.update(model_hosts(step, project.settings))
        output.say(f"  can reach: {', '.join(sorted(hosts)) or 'no host'}")
    output.say(
        f"{file.id or name}: {plural(len(configs), 'config')} × {plural(attempts, 'attempt')} = "
        f"{len(configs) * attempts} cells per challenge"
    )
    output.next_step(output.command(["run", name, "--dry-run"]))


@experiment.command("list", epilog="Example: berbench experiment list")
def list_() -> None:
    """List the experiments, with the size of each."""
    from berbench.config.experiment import ExperimentFile, experiment_paths
    from berbench.config.files import shown
    from berbench.config.project import Project
    from berbench.plan.cells import attempts_of
    from berbench.plan.configs import configs_of

    project = Project.find()
    rows, errors = [], []
    for name, path in sorted(experiment_paths(project).items()):
        try:
            file = ExperimentFile.read(path)
            configs, attempts = len(configs_of(project, file)), attempts_of(project, file)
            rows.append([name, str(configs), str(attempts), str(configs * attempts), shown(path)])
        except UserError as error:
            errors.append(error)
            rows.append([name, "?", "?", "?", shown(path)])
    if not rows:
        output.say("There are no experiments yet.")
        output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")
        return
    output.table(["experiment", "configs", "attempts", "cells per challenge", "file"], rows)
    if errors:
        raise errors[0]
    output.next_step(output.command(["run", rows[0][0], "--dry-run"]))
