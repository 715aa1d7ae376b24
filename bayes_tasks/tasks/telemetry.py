"""Importing this module turns Prefect's telemetry off, unless the user has turned it on.

It works through the environment, which the servers and runs that this package starts inherit.
"""

import os

_ANALYTICS_VARIABLE = "PREFECT_SERVER_ANALYTICS_ENABLED"

# Prefect reports its own import, which happens before the user's profile can be read.
_user_set_do_not_track = "DO_NOT_TRACK" in os.environ
os.environ.setdefault("DO_NOT_TRACK", "1")

from prefect.settings import get_current_settings  # noqa: E402

_server_settings = get_current_settings().server
if "analytics_enabled" not in _server_settings.model_fields_set:
    os.environ[_ANALYTICS_VARIABLE] = "false"
elif _server_settings.analytics_enabled and not _user_set_do_not_track:
    del os.environ["DO_NOT_TRACK"]
