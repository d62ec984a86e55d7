"""The `graphkiln` command."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Compiles serialized graphs to native kernels."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000")] = None,
    redis_url: Annotated[str | None, typer.Option(help="A Redis to cache in and share with other replicas.")] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="Where to cache without Redis.", show_default="~/.cache/graphkiln")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Processes that compile, and as many that run.", show_default="cores, 2 to 8")
    ] = None,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Listen beyond loopback without API keys.")] = False,
) -> None:
    """Run the service. Each option is also an environment variable, such as GRAPHKILN_REDIS_URL."""
    from graphkiln_service import server

    flags = {
        "host": host,
        "port": port,
        "redis_url": redis_url,
        "cache_dir": cache_dir,
        "workers": workers,
        "no_auth": no_auth or None,
    }
    try:
        server.serve(**{name: value for name, value in flags.items() if value is not None})
    except server.StartError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


def main() -> None:
    app()
