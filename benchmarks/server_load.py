"""`jaxformer serve` under load, against `jaxformer translate` on the same lines.

    python -m benchmarks.server_load MODEL LINES_FILE --requests 10000 --clients 32

Each client sends one line per request, and waits for the answer before it sends the next. Other
options, such as `--precision float32`, go to both commands. Needs Linux, for the server's memory.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from jaxformer.data.lines import read_lines

COMPILATION_MARKER = "compiled or loaded an executable"
REQUEST_TIMEOUT_SECONDS = 120
RSS_SAMPLE_COUNT = 10


@dataclass
class LoadResult:
    answers: dict[int, str] = field(default_factory=dict)
    """By request index. A failed request has none."""
    latencies: list[float] = field(default_factory=list)
    rss_megabytes: list[int] = field(default_factory=list)


def run_server() -> None:
    """Runs the command line, and prints `COMPILATION_MARKER` for each new executable."""
    import jax
    from jax.experimental import serialize_executable

    from jaxformer.cli import main

    def report_compilation(event: str, *_: object, **__: object) -> None:
        if event.endswith("backend_compile_duration"):
            print(COMPILATION_MARKER, file=sys.stderr)

    def report_load(*arguments: object) -> object:
        print(COMPILATION_MARKER, file=sys.stderr)
        return load_executable(*arguments)

    load_executable = serialize_executable.deserialize_and_load
    serialize_executable.deserialize_and_load = report_load
    jax.monitoring.register_event_duration_secs_listener(report_compilation)
    main(sys.argv[1:], "serve")


@contextmanager
def start_server(options: list[str], log_path: Path) -> Iterator[tuple[int, int]]:
    """Yields the server's process id and port, once it listens."""
    script = "from benchmarks.server_load import run_server; run_server()"
    command = [sys.executable, "-c", script, *options, "--port", "0"]
    environment = os.environ | {"JAXFORMER_API_KEY": ""}
    with log_path.open("w") as log, subprocess.Popen(command, env=environment, stderr=log) as child:
        try:
            while not (match := re.search(r"Listening on \S+:(\d+)\n", log_path.read_text())):
                if child.poll() is not None:
                    sys.exit(f"The server exited:\n{log_path.read_text()}")
                time.sleep(0.2)
            yield child.pid, int(match[1])
        finally:
            child.terminate()


def encode_requests(lines: list[str], port: int, options: list[str]) -> list[bytes]:
    """Returns HTTP requests for the direction of `--from` and `--to`, or the server's default."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/frontend/settings") as file:
        direction = {side: x["code"] for side, x in json.load(file)["language"].items()}
    for side, option in (("source", "--from"), ("target", "--to")):
        if option in options:
            direction[side] = options[options.index(option) + 1]
    head = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    bodies = (json.dumps({"q": line, **direction}).encode() for line in lines)
    return [head + b"Content-Length: %d\r\n\r\n" % len(body) + body for body in bodies]


async def send_requests(
    requests: list[bytes], client_count: int, pid: int, port: int
) -> LoadResult:
    """Uses bare streams: an HTTP library would take CPU time from the server."""
    result, pending = LoadResult(), enumerate(requests)
    sample_interval = max(1, len(requests) // RSS_SAMPLE_COUNT)

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, request in pending:
            if index % sample_interval == 0:
                result.rss_megabytes.append(read_rss_megabytes(pid))
            start_time = time.perf_counter()
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                    writer.write(request)
                    head = await reader.readuntil(b"\r\n\r\n")
                    size = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0])
                    body = await reader.readexactly(size)
                if head.startswith(b"HTTP/1.1 200"):
                    result.answers[index] = json.loads(body)["translatedText"]
            except (OSError, EOFError):
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            result.latencies.append(time.perf_counter() - start_time)
        writer.close()

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    result.rss_megabytes.append(read_rss_megabytes(pid))
    return result


def read_rss_megabytes(pid: int) -> int:
    page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(page_count * os.sysconf("SC_PAGE_SIZE") / 1e6)


def translate_file(lines: list[str], options: list[str]) -> tuple[list[str], float]:
    """Returns the command line's translations, and its wall time."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        command = [sys.executable, "-m", "jaxformer", "translate", *options, "--input", file.name]
        start_time = time.perf_counter()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return output.decode().split("\n")[:-1], time.perf_counter() - start_time


def measure_file(lines: list[str], options: list[str]) -> tuple[list[str], float, float]:
    """Returns the translations, the wall time, and that of one line, which is the start-up time."""
    for _ in range(2):  # The first round fills the compilation cache.
        translations, seconds = translate_file(lines, options)
        _, startup_seconds = translate_file(lines[:1], options)
    return translations, seconds, startup_seconds


def measure_load(lines: list[str], client_count: int, options: list[str]) -> dict:
    expected, file_seconds, file_startup_seconds = measure_file(lines, options)
    with tempfile.NamedTemporaryFile() as log:
        start_time = time.perf_counter()
        with start_server(options, Path(log.name)) as (pid, port):
            startup_seconds = time.perf_counter() - start_time
            requests = encode_requests(lines, port, options)
            start_time, start_cpu_seconds = time.perf_counter(), time.process_time()
            result = asyncio.run(send_requests(requests, client_count, pid, port))
            seconds = time.perf_counter() - start_time
            client_cpu_seconds = time.process_time() - start_cpu_seconds
        startup_log, _, serving_log = Path(log.name).read_text().partition("Listening on")
    differences = [
        {"source": lines[index], "file": expected[index], "server": answer}
        for index, answer in sorted(result.answers.items())
        if answer != expected[index]
    ]
    percentiles = statistics.quantiles(result.latencies, n=100, method="inclusive")
    latencies = {f"p{rank}": percentiles[rank - 1] for rank in (50, 90, 99)}
    latencies["max"] = max(result.latencies)
    return {
        "requests": len(lines),
        "clients": client_count,
        "failures": len(lines) - len(result.answers),
        "different_answers": len(differences),
        "first_differences": differences[:3],
        "compilations_at_startup": startup_log.count(COMPILATION_MARKER),
        "compilations_after_startup": serving_log.count(COMPILATION_MARKER),
        "latency_ms": {name: round(1000 * value) for name, value in latencies.items()},
        "rss_megabytes": result.rss_megabytes,
        "server_startup_seconds": round(startup_seconds, 1),
        "server_seconds": round(seconds, 2),
        "client_cpu_seconds": round(client_cpu_seconds, 2),
        "file_seconds": round(file_seconds, 2),
        "file_startup_seconds": round(file_startup_seconds, 2),
        "requests_per_second": round(len(lines) / seconds, 1),
        "throughput_ratio": round((file_seconds - file_startup_seconds) / seconds, 3),
        "throughput_ratio_with_file_startup": round(file_seconds / seconds, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("lines_file", type=Path, help="Repeated if it has too few lines.")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    arguments, options = parser.parse_known_args()
    lines = list(islice(cycle(filter(None, read_lines(arguments.lines_file))), arguments.requests))
    report = measure_load(lines, arguments.clients, ["--model", arguments.model, *options])
    print(json.dumps(report, indent=2, ensure_ascii=False))
    faults = "failures", "different_answers", "compilations_after_startup"
    sys.exit(int(any(report[name] for name in faults)))


if __name__ == "__main__":
    main()
