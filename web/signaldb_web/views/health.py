"""What was rejected or set aside on its way in."""

from starlette.responses import Response

from signaldb_query.operations import ingests
from signaldb_web.page_request import PageRequest


def show(page: PageRequest) -> Response:
    caught_up = page.context.catch_up()
    return page.render("health.html", health=ingests.get_health(page.context), caught_up=caught_up)
