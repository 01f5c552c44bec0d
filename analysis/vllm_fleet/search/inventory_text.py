"""The text of an inventory that a search writes for `serve`."""

import yaml


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Mark a text with braces as unsafe, or Ansible would take it for a template."""
        if any(opening in text for opening in ("{{", "{%", "{#")):
            return self.represent_scalar("!unsafe", text, style='"')
        return self.represent_str(text)


_Dumper.add_representer(str, _Dumper.represent_text)


def inventory_text(of_all: dict[str, object]) -> str:
    return yaml.dump({"all": of_all}, Dumper=_Dumper, allow_unicode=True)
