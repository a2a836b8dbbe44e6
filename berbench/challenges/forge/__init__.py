"""The forges' APIs. A new forge is one file, and a line in `Harvester._forge`."""
