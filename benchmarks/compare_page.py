"""Time the Compare page against the API's comparison, for two runs of 10,000 cases by five evaluators.

The page does more: it also runs the gate, counts each tab and, where there are spans, marks tool calls.
Each read is a first one, of runs that the server does not remember.
"""

import argparse
import re
import statistics
import sys

import httpx
import seeded
from senders import over_http, send_all, wait_until_idle, wait_until_queryable
from server_process import ServerProcess, serving
from targets import Targets, seconds

SIZE, ROUNDS = 500, 15
PAIRS = {
    "with 80,000 spans": (seeded.run_id(0), seeded.run_id(1)),
    "without spans": (seeded.run_id(2), seeded.run_id(3)),
}


def fill(server: ServerProcess, headers: dict[str, str]) -> None:
    cases = seeded.CASES_PER_RUN
    for signal, bodies in (
        ("logs", seeded.result_exports(4 * cases * len(seeded.EVALUATORS) // SIZE, SIZE)),
        ("traces", seeded.span_exports(2 * cases * 4 // SIZE, SIZE)),
    ):
        send_all(over_http(server.otlp_http_url, signal, headers), list(bodies))
    wait_until_queryable(server, headers)
    wait_until_idle(server)


def sign_in(browser: httpx.Client, key: str) -> None:
    [csrf] = re.findall(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)
    if browser.post("/sign-in", data={"csrf": csrf, "key": key}).status_code != 303:
        raise SystemExit("could not sign in")


def weight(browser: httpx.Client, page: httpx.Response) -> int:
    """Uncompressed, with nothing cached: the page, and every file that it or its stylesheet names."""
    files = [browser.get(path) for path in set(re.findall(r'"(/static/[^"]+)"', page.text))]
    files += [
        browser.get(file.url.join(name)) for file in files for name in re.findall(r'url\("(.+?)"', file.text)
    ]
    return sum(len(answer.raise_for_status().content) for answer in (page, *files))


def measure(
    server: ServerProcess, headers: dict[str, str], browser: httpx.Client, name: str, targets: Targets
) -> None:
    pair = dict(zip(("baseline", "candidate"), PAIRS[name], strict=True))
    page = browser.get("/evals/compare", params=pair).raise_for_status()
    regressions = server.get("/evals/compare", headers, **pair)["counts"]["regressions"]
    if f"{regressions:,} cases regressed" not in page.text or page.text.count("<tr data-row>") != 50:
        raise SystemExit("the page does not show the API's regressions")

    def timed(client: httpx.Client) -> tuple[float, float]:
        server.forget_lineups(headers)
        started = server.cpu_seconds()
        took = seconds(lambda: client.get("/evals/compare", params=pair, headers=headers).raise_for_status())
        return took, server.cpu_seconds() - started

    # In turns, so that a busy spell slows both alike.
    rounds = [(*timed(browser), *timed(server.api)) for _ in range(ROUNDS)]
    by_page, page_cpu, by_api, api_cpu = map(statistics.median, zip(*rounds, strict=True))
    print(f"Two runs {name}: the page {by_page * 1000:,.0f} ms, the API {by_api * 1000:,.0f} ms")
    print(f"  the server's CPU time: {page_cpu * 1000:,.0f} ms and {api_cpu * 1000:,.0f} ms")
    targets.at_most("the page against the API", by_page / by_api, 1.5)
    targets.at_most("the page with its style and scripts", weight(browser, page) / 1000, 300, " KB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    targets = Targets()
    with serving(parser.parse_args().database_url) as server:
        headers = server.new_tenant()
        fill(server, headers)
        with httpx.Client(base_url=server.api.base_url.join("/"), timeout=300) as browser:
            sign_in(browser, headers["authorization"].split()[1])
            for name in PAIRS:
                measure(server, headers, browser, name, targets)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
