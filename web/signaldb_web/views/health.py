"""What was rejected or set aside on its way in."""

from starlette.responses import Response

from signaldb_core.access import READ_RESULTS
from signaldb_query.operations import ingests
from signaldb_web.page_request import PageRequest


def show(page: PageRequest) -> Response:
    context = page.context
    context.principal.require(*READ_RESULTS)
    caught_up = context.catch_up()
    return page.render("health.html", health=ingests.get_health(context), caught_up=caught_up)
