"""Prepare signatures and docstrings for mkdocstrings, which reads the source without running it.

It would show `**options` in place of the options. It would also take the first of `{"a", "b"}` for
the default, and give all of `a, b` the default of `a`.
"""

import re
from dataclasses import fields

from griffe import Extension, Function, Object, Parameter, ParameterKind, Parameters

from sunlayer.options import Options

_CHOICES = re.compile(r" : \{(.*?)\}", re.DOTALL)
_PARAMETERS = re.compile(r"^Parameters\n-+\n.*?(?=\n\n|\Z)", re.DOTALL | re.MULTILINE)
_GROUP = re.compile(r"^(\w+(?:, \w+)+)((?: : .*)?(?:\n    .*)*)$", re.MULTILINE)


class Respell(Extension):
    def on_instance(self, *, obj: Object, **_) -> None:
        if obj.docstring:
            obj.docstring.value = _PARAMETERS.sub(_respell_section, obj.docstring.value)

    def on_function_instance(self, *, func: Function, **_) -> None:
        if "sunlayer.options.add_options" in [each.callable_path for each in func.decorators]:
            options = [
                Parameter(x.name, kind=ParameterKind.keyword_only, default=repr(x.default))
                for x in fields(Options)
                if x.name not in func.parameters
            ]
            func.parameters = Parameters(*list(func.parameters)[:-1], *options)


def _respell_section(section: re.Match) -> str:
    text = _CHOICES.sub(lambda match: " : " + re.sub(r",\s+", " or ", match[1]), section[0])
    return _GROUP.sub(lambda match: "\n".join(n + match[2] for n in match[1].split(", ")), text)
