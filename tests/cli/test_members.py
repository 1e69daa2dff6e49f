"""The commands for members, keys and the audit log."""

from datetime import UTC, datetime, timedelta

from support.tenant import ADMIN_KEY


def test_a_member_from_invitation_to_removal(cli, tenant):
    def admin(line, *more):
        command, verb, *rest = line.split()
        return cli("admin", command, verb, tenant.id, *rest, *more)

    assert "--role must be one of" in admin("member invite ana@example.com --role owner").err
    link = admin("member invite ana@example.com --role editor --expires 2d").out.strip()
    assert link.startswith(f"{tenant.server.api_url}/join?token=")
    own = ("--api-key", tenant.server.store.accounts.join(link.partition("=")[2])[1].key)
    assert "ana@example.com (editor)" in cli("whoami", *own).words
    laptop = cli("personal-key", "create", "--name", "laptop", "--scope", "evals:read", "--json", *own).json
    newer = cli("personal-key", "rotate", laptop["id"], "--grace", "0", "--json", *own).json
    assert cli("personal-key", "revoke", laptop["id"], *own).code == 0
    assert newer["id"] in (listed := cli("personal-key", "list", *own).out) and laptop["id"] not in listed

    assert admin("member change Ana@example.com --role viewer --json").json["role"] == "viewer"
    assert "Removed ana@example.com" in admin("member remove ana@example.com").words
    assert cli("whoami", *own).code == 2 and "removed" in admin("member list").words
    assert "invited" in admin("member restore ana@example.com").words
    for key in ((), (tenant.id, "--admin-key", ADMIN_KEY)):
        shown = cli("admin", "audit", *key, "--action", "member", "--limit", "2")
        assert "member.remove" in shown.out and "3 more: add --offset 2" in shown.err


def test_a_key_is_given_an_expiry_and_rotated(cli, tenant):
    def admin(verb, *rest):
        return cli("admin", "api-key", verb, tenant.id, *rest, "--json")

    def days_left(key):
        return round((datetime.fromisoformat(key["expires_at"]) - datetime.now(UTC)) / timedelta(days=1))

    old = admin("create", "--scope", "evals:upload", "--expires", "90d").json
    new = admin("rotate", old["id"], "--grace", "2d").json
    assert [days_left(key) for key in admin("list").json["api_keys"][1:]] == [2, 90]
    assert admin("change", new["id"], "--expires", "never").json["expires_at"] is None
    assert admin("change", new["id"], "--expires", "2099-01-01").json["expires_at"].startswith("2099")
    assert "not a duration" in admin("rotate", new["id"], "--grace", "soon").err
