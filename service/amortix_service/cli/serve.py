from __future__ import annotations

import gc
import logging
from typing import Annotated

from typer import Option

from amortix_service.cli.options import Device, ModelsFolder


def serve(
    host: Annotated[str, Option(envvar="AMORTIX_HOST")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="AMORTIX_PORT", min=0, max=65535)] = 8000,
    models: ModelsFolder = None,
    device: Device = "auto",
    cache_mb: Annotated[int, Option(envvar="AMORTIX_CACHE_MB", min=0, help="Room for encoded contexts.")] = 128,
    context_seconds: Annotated[
        float, Option(envvar="AMORTIX_CONTEXT_SECONDS", min=0.001, help="How long a stored context lasts.")
    ] = 3600.0,
) -> None:
    """Serve the shipped models and your own over HTTP."""
    import uvicorn

    from amortix_model.store import default_folder
    from amortix_service.http.app import create_app
    from amortix_service.service import Service
    from amortix_service.settings import MIB, Settings

    logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
    settings = Settings(models or default_folder(), device, cache_mb * MIB, context_seconds)
    app = create_app(Service(settings))
    # What is loaded by now stays for good; the collector need not walk it again while requests wait.
    gc.freeze()
    uvicorn.run(app, host=host, port=port, access_log=False, server_header=False, proxy_headers=False)
