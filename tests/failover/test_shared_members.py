"""Two server processes on one Postgres agree about members from one request to the next."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from signaldb_client import Client
from support.servers import ServerProcess, export, post
from support.visitor import Visitor, words


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgres"])
def test_a_link_a_new_role_and_a_removal_hold_at_once_in_another_process(tmp_path, database_url):
    def server(name):
        return ServerProcess(tmp_path / f"{name}.log", data_dir=tmp_path / name, database_url=database_url)

    with server("one") as one, server("two") as two:
        urls = [each.start().addresses["API"] for each in (one, two)]
        with Client(urls[0], one.key) as admin:
            invited = admin.invite("default", "ana@example.com", role="editor")
            token, browsers = httpx.URL(invited.link).params["token"], [Visitor(url) for url in urls * 3]
            with ThreadPoolExecutor(len(browsers)) as pool:
                pages = list(pool.map(lambda each: each.submit("/join", token=token), browsers))
            assert sorted(page.status_code for page in pages) == [200, *[401] * 5]
            [key] = [word for page in pages for word in words(page).split() if word.startswith("sk-")]
            [invited_browser] = [each for each, page in zip(browsers, pages, strict=True) if page.is_success]
            with_key, headers = Visitor(urls[1], key), {"Authorization": f"Bearer {key}"}

            def in_the_other():
                answers = (
                    post(two.addresses["OTLP/HTTP"], key, export("r", ["a"])),
                    httpx.get(f"{urls[1]}/api/v1/evals/runs", headers=headers),
                    with_key.http.get("/evals/runs"),
                    invited_browser.http.get(f"{urls[1]}/evals/runs"),
                )
                return [each.status_code for each in answers]

            assert in_the_other() == [200, 200, 200, 200]
            admin.change_member("default", invited.member.id, role="viewer")
            assert in_the_other() == [403, 200, 200, 200]
            admin.remove_member("default", invited.member.id)
            assert in_the_other() == [401, 401, 303, 303]
    assert not [each for each in (one, two) for secret in (token, key) if secret in each.log_path.read_text()]
