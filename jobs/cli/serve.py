from typing import Annotated

import typer

from jobs.cli.eval import Model, Overrides, RuleOption


def command(
    model: Model,
    overrides: Overrides = None,
    rule: RuleOption = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="A vLLM server to use in place of an engine.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs a key in CONFSFT_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
) -> None:
    """Serve an OpenAI-compatible endpoint that stops thinking early."""
    import signal
    import time

    from confsft.sampling_settings import ServeSettings
    from jobs.recipe_files import validated

    settings = validated(ServeSettings, {}, overrides or [])

    from jobs.serve import serve

    with serve(model, rule, upstream=upstream, host=host, port=port, settings=settings) as endpoint:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Serving {endpoint.model} at {endpoint.url}", flush=True)
        while True:
            time.sleep(3600)
