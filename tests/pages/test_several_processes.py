"""Pages behind a load balancer that sends each request to the next process."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import pytest
from playwright.sync_api import expect

from support import postgres
from support.browser import Browser, choose_file
from support.servers import CLUSTER_KEY, ServerProcess


def results(score):
    return "case_id,name,score\n" + "".join(f"c{number},Correctness,{score}\n" for number in range(10))


@pytest.fixture
def servers(tmp_path, postgres_url):
    with postgres.database(postgres_url) as url:
        shared = {"database_url": url, "cluster_key": CLUSTER_KEY}
        with ServerProcess(tmp_path / "one.log", data_dir=tmp_path / "one", **shared) as one:
            flags = ("--role", "query", "--writer-url", f"grpc://{one.start().addresses['Writer']}")
            with ServerProcess(tmp_path / "two.log", *flags, data_dir=tmp_path / "two", **shared) as two:
                yield one, two.start()


@contextmanager
def balancer(urls, asked):
    """Notes in `asked` which process got which method."""
    turns = cycle(urls)

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add((url := next(turns), self.command))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(answer.read())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_person_cannot_tell_which_process_answers(chromium, servers):
    urls, asked = [server.addresses["API"] for server in servers], set()
    with balancer(urls, asked) as url:
        browser = Browser(chromium, url)
        page = browser.page
        browser.sign_in(servers[0].key, "/evals/runs")
        for version, score in (("1", 1), ("2", 0)):
            page.goto("/evals/runs")
            dialog = choose_file(page, results(score), version=version)
            dialog.get_by_role("button", name="Upload", exact=True).click()
            expect(dialog).to_contain_text("Stored 10 rows")
        browser.follow("link", "Compare with the previous run")
        for _ in urls:
            expect(page.locator("#verdict")).to_contain_text("2 fails the gate10 cases regressed")
            page.reload()
        browser.follow("link", "c0")
        expect(page.locator(".steps")).to_contain_text("1 of 10")
        page.locator("#account summary").click()
        browser.follow("button", "Sign out")
        for _ in urls:
            page.goto("/evals/runs")
            expect(page.get_by_label("API key")).to_be_visible()
        browser.context.close()
    assert browser.errors == [] and asked == {(url, method) for url in urls for method in ("GET", "POST")}
