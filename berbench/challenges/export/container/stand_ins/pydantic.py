"""Records without validation: berbench validated them before it exported them."""

from typing import Any, Self

ConfigDict = dict


class BaseModel:
    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)

    @classmethod
    def model_validate(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)
