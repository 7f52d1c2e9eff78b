"""A command that refuses an option given twice with different values. The parser would keep the last."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from tvmflow.errors import InputError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parameters = [copy.copy(each) for each in self.params]
        single = [each for each in parameters if isinstance(each, TyperOption) and not each.multiple]
        for option in single:
            option.multiple = True
        given = TyperCommand(self.name, params=parameters).make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1:
                # No value is repeated here, since it may be an address with a password.
                raise InputError(
                    f"{' or '.join([*option.opts, *option.secondary_opts])} is given twice, with different "
                    "values. Give one, and run the command again for the other."
                )
        return super().parse_args(ctx, args)
