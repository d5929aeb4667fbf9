"""The `amortix` command, without the warm-up of every model before a server listens."""

from unittest import mock

from amortix_service.cli import main

if __name__ == "__main__":
    from amortix_service.engine.catalog import Catalog

    with mock.patch.object(Catalog, "warm_up"):
        main()
