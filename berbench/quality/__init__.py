"""Would a patch be merged? Its size, its own tests and the project's checks, beside its verdict."""
