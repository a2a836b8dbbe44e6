"""Which steps spend from the same account at a provider, and so share its limits."""

from urllib.parse import urlsplit

from berbench.agents.credentials import find_credentials
from berbench.agents.step import Step
from berbench.config.settings import Settings
from berbench.engine.scheduler import AccountOf, service_of
from berbench.errors import UserError


def account_namer(settings: Settings) -> AccountOf:
    """Returns what names a step's account, as in `api.anthropic.com (ANTHROPIC_API_KEY)`.

    An account is a server with a credential, whichever tools use it and under whichever name.
    """
    by_step: dict[int, tuple[Step, str]] = {}  # the step is kept, so that its id stays its own
    by_credential: dict[tuple[str, object], str] = {}

    def find(step: Step) -> str:
        if step.tool.kind == "control":
            return service_of(step)
        try:
            found = find_credentials(step, settings)
        except UserError:  # on a cluster, only the workers need have them
            return service_of(step)
        if found.api:
            server = found.api.url.rstrip("/")
            secret: object = found.api.key
        elif found.hosts:
            server = f"https://{found.hosts[0]}"
            secret = found.secrets
        else:  # a script that reaches its model by itself
            return service_of(step)
        parts = urlsplit(server)
        name = parts.netloc + parts.path
        if secret:
            name += f" ({found.description})"
        return by_credential.setdefault((server, secret), name)

    def account_of(step: Step) -> str:
        if id(step) not in by_step:
            by_step[id(step)] = step, find(step)
        return by_step[id(step)][1]

    return account_of
