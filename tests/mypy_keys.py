"""A mypy plugin that refuses an unknown key in a TypedDict's `.get(key)`, which mypy itself allows.

No plugin can check `key in mapping`, so prefer `.get` to ask whether an optional key is there.
"""

from mypy.nodes import StrExpr
from mypy.options import Options
from mypy.plugin import Plugin
from mypy.plugins.default import DefaultPlugin
from mypy.types import TypedDictType, get_proper_type


class KnownKeys(Plugin):
    def get_method_hook(self, fullname):
        if fullname != "typing.Mapping.get" and not fullname.endswith("._TypedDict.get"):
            return None
        usual = DefaultPlugin(Options()).get_method_hook(fullname)

        def check(context):
            mapping = get_proper_type(context.type)
            key = context.args[0][0] if context.args and context.args[0] else None
            if isinstance(mapping, TypedDictType) and isinstance(key, StrExpr) and key.value not in mapping.items:
                context.api.fail(f'TypedDict "{mapping.fallback.type.name}" has no key "{key.value}"', key)
            return usual(context) if usual else context.default_return_type

        return check


def plugin(version):
    return KnownKeys
