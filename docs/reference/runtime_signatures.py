"""A Griffe extension that completes statically parsed functions from the imported objects.

Option records add keywords to signatures and docstrings at import time, where static analysis misses them.
"""

import ast
import inspect
import pkgutil
import re
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import griffe


class RuntimeSignatures(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name in pkgutil.resolve_name(f"{pkg.name}:__all__"):
            target = pkg[name].final_target if pkg[name].is_alias else pkg[name]
            for member in target.members.values() if target.is_class else [target]:
                if member.is_function and member.decorators:
                    _update_function(member)


def _update_function(function: griffe.Function) -> None:
    runtime_function = pkgutil.resolve_name(function.path)
    if not hasattr(runtime_function, "__signature__"):
        return
    parameters = []
    for name, runtime_parameter in runtime_function.__signature__.parameters.items():
        if name in function.parameters:
            parameter = function.parameters[name]
        else:
            syntax_tree = ast.parse(_format_annotation(runtime_parameter.annotation), mode="eval")
            annotation = griffe.get_expression(syntax_tree.body, function.module, parse_strings=False)
            parameter = griffe.Parameter(name, annotation=annotation, kind=griffe.ParameterKind.keyword_only)
        default = runtime_parameter.default
        if default is not runtime_parameter.empty and not callable(default):
            parameter.default = repr(default)  # the value, not the name of a constant
        parameters.append(parameter)
    function.parameters = griffe.Parameters(*parameters)
    if function.docstring:
        function.docstring.value = inspect.getdoc(runtime_function)


def _format_annotation(annotation: Any) -> str:
    """Return the annotation's source text, with `|` for unions and without module names."""
    if get_origin(annotation) in (Union, UnionType):
        return " | ".join(map(_format_annotation, get_args(annotation)))
    if annotation is NoneType:
        return "None"
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Za-z])", "", inspect.formatannotation(annotation))
