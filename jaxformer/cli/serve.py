"""`jaxformer serve`"""

import logging
from typing import Annotated

from typer import Context, Option

from jaxformer.cli import options
from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE
from jaxformer.runtime.signals import catch_stop_signals
from jaxformer.server.limits import Limits

logger = logging.getLogger(__name__)

_MODEL_HELP = "A run, model or Hugging Face directory, or hf://OWNER/NAME. Repeat it for several."
_HOST_HELP = "The address to listen on. Any but loopback needs an API key."
_KEY_HELP = "The key that requests must carry. The variable keeps it out of the process list."
_ALLOW_HOST_HELP = "A name to accept in the Host header, as a reverse proxy sends it. Repeatable."


def serve(
    context: Context,
    models: Annotated[list[str], Option("--model", "-m", metavar="MODEL", help=_MODEL_HELP)],
    host: Annotated[str, Option(metavar="ADDRESS", help=_HOST_HELP)] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 5000,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="JAXFORMER_API_KEY", help=_KEY_HELP)
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None, Option("--allow-host", metavar="NAME", help=_ALLOW_HOST_HELP)
    ] = None,
    max_characters: Annotated[
        int, Option(min=1, max=100_000, metavar="N", help="The limit on a request's text.")
    ] = Limits.max_characters,
    max_requests: Annotated[
        int, Option(min=1, metavar="N", help="The limit on open requests; more get status 429.")
    ] = Limits.max_open_requests,
    source_language: options.From = None,
    target_language: options.To = None,
    precision: options.Precision = "auto",
    implementation: options.Implementation = "auto",
    devices: options.Devices = None,
) -> None:
    """Serve LibreTranslate's HTTP API and a web page."""
    try:
        from jaxformer.server.app import create_app
        from jaxformer.server.detection import LanguageDetector
        from jaxformer.server.directions import DirectionIndex
        from jaxformer.server.listener import bind_socket, make_server, start_listening
        from jaxformer.server.security import AccessPolicy
    except ModuleNotFoundError as error:
        raise UserError(
            f"The server needs the serve extra ({error}): pip install 'jaxformer[serve]'"
        ) from None

    policy = AccessPolicy(host, api_key, allowed_hosts or ())
    limits = Limits(max_characters=max_characters, max_open_requests=max_requests)
    with bind_socket(host, port) as listener:
        translators = {name: options.load_translator(name, context) for name in models}
        directions = DirectionIndex(translators)
        for name, translator in translators.items():
            if any(UNDETERMINED_LANGUAGE in pair for pair in translator.directions):
                logger.warning(f"{name} does not declare its languages. Pass --from and --to.")
            logger.info(f"Compiling {name}")
            translator.precompile()
        server = make_server(create_app(directions, LanguageDetector(), policy, limits))
        # uvicorn raises the signal again after its shutdown, which would fail the exit status.
        with catch_stop_signals():
            logger.info(f"Listening on {start_listening(listener)}")
            server.run([listener])
