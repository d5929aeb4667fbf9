"""The `amortix` command, whose jobs are forked from a process that has torch, so that each need not import it anew."""

import multiprocessing
from unittest import mock

from amortix_service.cli import main

if __name__ == "__main__":
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(["amortix_service.cli", "amortix_model.publishing.local", "scipy.stats"])
    # The first process waits for those imports, and a job that waits does not renew its lease.
    (first := forking.Process()).start()
    first.join()
    with mock.patch("amortix_service.jobs.attempt.multiprocessing", get_context=lambda _: forking):
        main()
