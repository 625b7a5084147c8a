"""Argument parsing that rejects a repeated option instead of dropping its first value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{'/'.join(option.opts)} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)
