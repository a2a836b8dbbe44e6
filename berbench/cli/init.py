"""`berbench init`."""

import click
import cloup

from berbench.cli import output


@cloup.command("init")
@click.option(
    "--sandbox",
    type=click.Choice(["docker", "local"]),
    help="Where agents and tests run.  [default: docker]",
)
@click.option("--remote", metavar="NAME", help="The remote that has the pull requests.")
def init(sandbox: str | None, remote: str | None) -> None:
    """Set up this repository. It replaces no file, so it is safe to repeat.

    \b
    Example:
      berbench init --remote upstream
    """
    from berbench.agents.lock import write_lock
    from berbench.challenges.scaffold import remote_url, starting_files
    from berbench.config.files import shown, write_atomically
    from berbench.config.project import Project
    from berbench.git import Remote

    project = Project.find()
    url, config = remote_url(project, remote), project.where()
    for path, text in starting_files(project, sandbox, remote).items():
        exists = path.exists() or path.is_symlink()
        if not exists:
            write_atomically(path, text)
        output.say(f"{'Kept' if exists else 'Wrote'} {shown(path)}")
    output.say(f"{'Wrote' if write_lock(project) else 'Kept'} {shown(project.lock_path)}")

    if project.project_file:
        if sandbox and sandbox != project.settings.sandbox:
            output.warn(f"--sandbox was not applied: set `sandbox: {sandbox}` in {config}.")
        if url != project.remote_url:
            output.warn(f"--remote was not applied: set `source` in {config}.")
    elif not Remote.parse(url):
        output.note("No remote on a forge was found, so challenges will come from local history.")
    elif not remote and project.remotes.get("upstream", url) != url:
        output.note(f"If the pull requests are on 'upstream', set `source` to it in {config}.")
    output.next_step("berbench doctor")
