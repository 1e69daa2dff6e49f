"""Which browser pages may call /mcp."""

import httpx
import pytest
from pydantic import ValidationError

from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support.servers import ANY_PORTS


@pytest.mark.lengthy
def test_only_the_servers_own_origin_and_listed_ones_are_answered(tmp_path):
    listed = "HTTPS://Agents.example:443/, vscode-file://vscode-app"
    with Server(Settings(data_dir=tmp_path, mcp_allowed_origins=listed, **ANY_PORTS)) as server:

        def status(*origins, host=None, key=server.first_key, method="POST", path="/mcp"):
            headers = [("Authorization", f"Bearer {key}"), *(("Origin", each) for each in origins)]
            headers += [("Host", host)] if host else []
            ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            url = server.api_url + path
            return httpx.request(method, url, json=ask, headers=headers, verify=False, timeout=60).status_code

        assert status() == status(host="evals.example") == status(server.api_url) == 200
        assert status("https://agents.example", host="evals.example") == 200
        assert status("vscode-file://vscode-app") == 200
        for foreign in ("https://other.example", "null", "http://localhost:1", "http://agents.example"):
            assert status(foreign) == status(foreign, key="sk-guess") == 403
            assert status(foreign, method="GET", path="/mcp/") == status(server.api_url, foreign) == 403
        # After DNS rebinding, a page's origin and the request's host agree.
        for host in ("other.example:3000", "127.0.0.1.other.example", "localhost.other.example"):
            assert status(f"http://{host}", host=host) == 403


@pytest.mark.parametrize(
    "origin", ["*", "null", "agents.example", "https://*.example", "https://a.example/mcp"]
)
def test_a_setting_that_is_no_origin_is_refused(origin):
    with pytest.raises(ValidationError, match="no path or wildcard"):
        Settings(mcp_allowed_origins=origin)
