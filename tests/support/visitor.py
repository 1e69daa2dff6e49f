"""The pages over plain HTTP, for what needs no browser."""

import html
import itertools
import re

import httpx

_numbers = itertools.count(1)


def words(answer):
    """A page's text, without its markup."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.text)).split())


def links(answer):
    """Where its links lead, within the pages, without the tenant that each names."""
    return [without_tenant(link) for link in whole_links(answer)]


def whole_links(answer):
    return [html.unescape(href) for href in re.findall(r'<a [^>]*href="(/evals[^"#]*)', answer.text)]


def without_tenant(link):
    return re.sub(r"(?<=[?&])tenant=\w+(&|$)", "", link).rstrip("?&")


def listed_cases(answer):
    return [httpx.URL(link).params["case"] for link in links(answer) if "/case?" in link]


class Visitor:
    def __init__(self, url, key=None):
        # An address of its own, as if behind a proxy, so that its failed sign-ins count against no other.
        address = {"X-Forwarded-For": f"2001:db8:{next(_numbers):x}::1"}
        self.http = httpx.Client(base_url=url, headers=address, timeout=60, verify=False)
        if key:
            assert self.sign_in(key).status_code == 303

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.http.get("/sign-in").text)[1]

    def sign_in(self, key, **params):
        return self.http.post("/sign-in", params=params, data={"csrf": self.csrf, "key": key})

    def get(self, path, status=200, **params):
        answer = self.http.get(path, params=params or None)
        assert answer.status_code == status, (path, words(answer))
        return answer

    def submit(self, path, **fields):
        """As a form does. Gives the page that it leads to."""
        return self.http.post(path, data={"csrf": self.csrf, **fields}, follow_redirects=True)

    def send_file(self, path, content, **params):
        """As a dialog's script does."""
        return self.http.post(path, params=params, content=content, headers={"X-CSRF-Token": self.csrf})
