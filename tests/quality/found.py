import berbench
from berbench.quality.stored import terms_of
from berbench.report.quality import assessment_reader
from berbench.store import Store


def qualities(repo, experiment):
    """By config, for an experiment with one cell for each. None where nothing is stored."""
    bench = berbench.open(repo.path)
    read = assessment_reader(Store(bench.project.results), terms_of(bench.project.settings))
    found = {cell.config: read(cell.grader, cell.take) for cell in bench.report(experiment).cells}
    return {config: each and each.quality for config, each in found.items()}
