import json


def get_assert(output, _context):
    return json.loads(output)["total"] > 0
