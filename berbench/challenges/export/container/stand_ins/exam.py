"""`berbench.plan.exam`, without the reading of configuration."""

from pydantic import BaseModel


class Exam(BaseModel):
    pass
