"""The fixed stage."""

from seamreach.reach.call import Handler, Route


def stage(route: Route, rest: Handler) -> Handler:
    return rest
