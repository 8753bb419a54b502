"""Plain help text, with options in groups and the example kept as typed."""

from typing import Any

from typer.core import TyperCommand


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                plain = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or plain
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text((self.help or "").partition("Example:")[0].strip())

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """What follows `Example:` in the command's docstring."""
        write_example(formatter, (self.help or "").partition("Example:")[2])


def write_example(formatter: Any, example: str) -> None:
    formatter.write("\nExample:\n")
    for line in example.strip().splitlines():
        formatter.write(f"  {line.strip()}\n")
