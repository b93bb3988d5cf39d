"""`boostyard whoami`: prints the project and the role of the API key in use."""

import boostyard
from boostyard.cli import common


def whoami(as_json: common.AsJson = False, url: common.Url = None) -> None:
    """Print the project and the role of your API key."""
    with boostyard.Client(url) as client:
        me = client.me()
    if as_json:
        return common.say_json(me)
    row = me.project, me.role, me.key_id or "none, because authentication is off"
    return common.say_table(("PROJECT", "ROLE", "KEY"), [row])
