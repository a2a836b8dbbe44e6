"""Stored proofs, rewritten as the first release made them."""

import json

_FIRST_FIELDS = {"id", "grader", "created_at", "image", "architecture", "repeats", "reporting"}
_FIRST_FIELDS |= {"fail_to_pass", "pass_to_pass", "flaky", "tolerated", "reference_only"}


def as_first_released(proof, **changes):
    path = proof["path"] / "proof.json"
    path.chmod(0o644)
    path.write_text(json.dumps({name: proof[name] for name in _FIRST_FIELDS} | changes))
