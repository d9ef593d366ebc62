"""`nllb-serve`: turn its flags into the server's, and become the server."""

from __future__ import annotations

import argparse
import os
import sys

from flambeau import extras
from flambeau.commands.nllb import flags
from flambeau.commands.nllb.program import find_program


def main() -> None:
    arguments = _parser().parse_args()
    if shortage := extras.shortage(extras.TRANSLATION, "translation"):
        sys.exit(f"nllb-serve: {shortage}")
    program = find_program()
    if program is None:
        sys.exit("nllb-serve: the program `flambeau` is not on PATH. Install Flambeau again.")
    os.execv(program, [program, "_translate", *_server_flags(arguments), arguments.model])


def _server_flags(arguments: argparse.Namespace) -> list[str]:
    host = arguments.host or "0.0.0.0"
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    settings = {
        "inference_address": f"http://{host}:{arguments.port}",
        "metrics_address": arguments.metrics_port and f"http://{host}:{arguments.metrics_port}",
        "translation_base": arguments.base,
        "translation_max_source_tokens": arguments.max_src_len,
        "workers": arguments.workers,
        "log_level": "debug" if arguments.debug else None,
        **{f"translation_{name}": value for name, value in flags.decoding(arguments).items()},
    }
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, value in settings.items()
        if value is not None
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nllb-serve", description="Serve a translation model over HTTP, with a web page."
    )
    port = flags.whole_number(1, 65535)
    flags.add_model(parser, "--model_id")
    parser.add_argument("-p", "--port", type=port, default=6060, help="(default: %(default)s)")
    parser.add_argument(
        "-ho",
        "--host",
        default="0.0.0.0",
        help="the address to listen on; 127.0.0.1 serves only this machine (default: %(default)s)",
    )
    parser.add_argument("-b", "--base", help="a prefix, such as /nllb, for every route")
    parser.add_argument(
        "-msl",
        "--max-src-len",
        type=flags.whole_number(1, 65536),
        metavar="N",
        help="a sentence of more tokens is translated in parts (default: 256)",
    )
    parser.add_argument("-d", "--debug", action="store_true", help="log in more detail")
    parser.add_argument(
        "--workers",
        type=flags.whole_number(1),
        metavar="N",
        help="processes that each hold a copy of the model",
    )
    parser.add_argument(
        "--metrics-port", type=port, metavar="PORT", help="serve Prometheus /metrics on this port"
    )
    flags.add_decoding(parser)
    return parser
