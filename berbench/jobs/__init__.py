"""The work behind each kind of result: validate a challenge, solve it, grade the patch."""
